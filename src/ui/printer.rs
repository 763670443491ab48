//! Prints from a thread of its own. A reader that stalls, such as a pager, must not hold Terraform
//! up: it could then neither stop the hosts nor save its state.

use std::fmt::Display;
use std::io::Write;
use std::sync::{LazyLock, mpsc};

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

static QUEUE: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = mpsc::channel::<Job>();
    std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
    queue
});

/// A closed pipe must not end an apply, so a failure to write is ignored.
fn enqueue<T>(job: impl FnOnce() -> T + Send + 'static) {
    let _ = QUEUE.send(Box::new(|| drop(job())));
}

/// Prints a line, with colours only where they belong.
pub fn say(text: impl Display) {
    let line = format!("{text}\n");
    enqueue(move || anstream::stdout().lock().write_all(line.as_bytes()));
}

pub fn complain(text: impl Display) {
    prompt(format!("{text}\n"));
}

/// Prints on stderr, and leaves the line open.
pub fn prompt(text: String) {
    enqueue(move || anstream::stderr().lock().write_all(text.as_bytes()));
}

/// Writes to the terminal with every escape sequence.
pub fn paint(frame: String) {
    enqueue(move || console::Term::stdout().write_str(&frame));
}

/// Resolves when all that came before is written.
pub async fn drained() {
    let (done, is_done) = oneshot::channel();
    enqueue(move || done.send(()));
    let _ = is_done.await;
}
