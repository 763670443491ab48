//! What a front end shows while a host is provisioned.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::mpsc;

use crate::output::Masker;
use crate::plan::Position;

/// Starts every line that is ours and not the host's.
const PREFIX: &str = "==> ";
const FAILED_ENTRY: &str = "Stopped at inline";

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Connecting {
        target: String,
    },
    Waiting {
        reason: String,
    },
    Uploading {
        sent: u64,
        total: u64,
    },
    StepStarted {
        label: String,
    },
    StepEnded {
        label: String,
        verdict: Verdict,
        duration: Duration,
    },
    /// The `inline` entry at which a step failed.
    EntryFailed {
        position: Position,
        text: String,
    },
    Notice(String),
    /// Masked lines from the host, each ended by a newline and shorter than 64 KiB.
    Output(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Done,
    Skipped,
    Failed,
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Event::Connecting { target } => writeln!(f, "{PREFIX}Connecting to {target}"),
            Event::Waiting { reason } => writeln!(f, "{PREFIX}Waiting: {reason}"),
            Event::Uploading { sent, total } => {
                writeln!(f, "{PREFIX}Uploading: {} of {}", ByteSize(*sent), ByteSize(*total))
            }
            Event::StepStarted { label } => writeln!(f, "{PREFIX}{label}..."),
            Event::StepEnded { label, verdict, duration } => {
                let verdict = match verdict {
                    Verdict::Done => "done",
                    Verdict::Skipped => "not needed",
                    Verdict::Failed => "failed",
                };
                writeln!(f, "{PREFIX}{label}: {verdict} ({:.1}s)", duration.as_secs_f64())
            }
            Event::EntryFailed { position, text } => writeln!(f, "{PREFIX}{FAILED_ENTRY} {position}: {text}"),
            Event::Notice(text) => writeln!(f, "{PREFIX}{text}"),
            Event::Output(lines) => f.write_str(lines),
        }
    }
}

/// The label in a line that [`Event::StepStarted`] printed.
pub fn started_step(line: &str) -> Option<&str> {
    let text = line.strip_prefix(PREFIX)?;
    text.starts_with("Connecting to ").then_some("Connect").or(text.strip_suffix("..."))
}

/// Whether a line is ours, and not the host's.
pub fn is_ours(line: &str) -> bool {
    line.starts_with(PREFIX)
}

/// Whether a line only marks the start or the end of a step.
pub fn is_about_steps(line: &str) -> bool {
    let has_verdict = [": done (", ": not needed (", ": failed (", FAILED_ENTRY]
        .iter()
        .any(|verdict| line.contains(verdict));
    line.starts_with(PREFIX) && (has_verdict || line.ends_with("..."))
}

/// Where events go. The queue is short, so a slow reader slows the host down.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    warnings: Arc<Mutex<Vec<String>>>,
    said_once: Arc<Mutex<HashSet<String>>>,
    masker: Masker,
}

impl Events {
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (queue, receiver) = mpsc::channel(16);
        (
            Self { queue, warnings: Arc::default(), said_once: Arc::default(), masker: Masker::default() },
            receiver,
        )
    }

    pub fn masked_by(self, masker: Masker) -> Self {
        Self { masker, ..self }
    }

    pub async fn emit(&self, mut event: Event) {
        // These can quote the user, the host, a proxy or a server.
        if let Event::Waiting { reason: text } | Event::EntryFailed { text, .. } | Event::Notice(text) =
            &mut event
        {
            *text = self.masker.mask(text).into_owned();
        }
        // A reader that has gone also cancels the run.
        let _ = self.queue.send(event).await;
    }

    pub async fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice(text.into())).await;
    }

    /// A notice that a further attempt does not repeat.
    pub async fn notice_once(&self, text: &str) {
        let is_new = self.said_once.lock().expect("no holder panics").insert(text.into());
        if is_new {
            self.notice(text).await;
        }
    }

    /// Keeps a warning for the end of the run, where people will see it.
    pub fn warn(&self, text: impl Into<String>) {
        self.warnings.lock().expect("no holder panics").push(text.into());
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().expect("no holder panics"))
    }
}
