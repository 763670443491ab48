//! Runs the program once: reads both of its pipes, and interrupts it when told to.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::state::{self, Handover};
use super::{Changes, Diagnostic, Error, Event, EventKind, Level, Options, Shared};
use crate::base::os;

/// How long a pipe may be silent after the program has ended. A daemon of its making may hold it.
const DRAIN_GRACE: Duration = Duration::from_millis(500);
const STDERR_LINES: usize = 200;

/// Runs the commands of one operation.
pub(super) struct Runner {
    pub workspace: Arc<Shared>,
    pub arguments: Vec<OsString>,
    pub handover: Arc<Handover>,
    pub dumped_state: Arc<OnceLock<Vec<u8>>>,
    deadline: Option<(Instant, Duration)>,
    cancel: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stdout {
    Events,
    /// An answer, which may hold secrets.
    Captured,
}

#[derive(Default)]
pub(super) struct Ran {
    pub exit_code: Option<i32>,
    pub captured: String,
    pub changes: Changes,
    errors: Vec<Diagnostic>,
}

impl Ran {
    pub fn success(self) -> Result<Self, Error> {
        match self.exit_code {
            Some(0) => Ok(self),
            exit_code => Err(Error::Failed { exit_code, diagnostics: self.errors }),
        }
    }

    /// Whether Terraform ended with an error that has this summary.
    pub fn complains(&self, summary: &str) -> bool {
        self.errors.iter().any(|error| error.summary == summary)
    }
}

impl Runner {
    pub fn new(workspace: Arc<Shared>, options: Options, cancel: CancellationToken) -> Self {
        let deadline = options.deadline.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        Self {
            workspace,
            arguments: options.arguments.into_iter().map(Into::into).collect(),
            handover: Handover::new(options.state, options.replace_state).into(),
            dumped_state: Arc::default(),
            deadline,
            cancel,
        }
    }

    /// Writes the state that was handed in. Tells whether that changed anything.
    pub fn store_state(&self) -> Result<bool, Error> {
        self.handover.store(&self.workspace.setup)
    }

    pub async fn run(&self, arguments: Vec<OsString>, mode: Stdout) -> Result<Ran, Error> {
        if self.cancel.is_cancelled() {
            return Err(self.why_stopped(false));
        }
        let setup = &self.workspace.setup;
        let mut command = Command::new(&setup.program);
        command
            .args(&arguments)
            .current_dir(&setup.folder)
            .envs(&setup.environment)
            .env("TF_IN_AUTOMATION", "1");
        if arguments[0] == "version" {
            // It would wait for HashiCorp to say whether there is a newer one.
            command.env("CHECKPOINT_DISABLE", "1");
        }
        if mode == Stdout::Captured {
            // It is meant for a plan or an apply, and these commands refuse what it holds.
            command.env_remove("TF_CLI_ARGS");
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The terminal's Ctrl-C on top of ours would be the second interrupt.
        os::detach_from_terminal(&mut command);
        let mut child =
            command.spawn().map_err(Error::io(format!("cannot start {}", setup.program.display())))?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());

        let (mut ran, mut prose, ended) = (Ran::default(), Vec::new(), CancellationToken::new());
        let read_stdout = each_line(stdout, &ended, |line| {
            if mode == Stdout::Captured {
                return ran.captured.extend([line, "\n"]);
            }
            let event = Event::parse(line, Level::Info, &setup.masker);
            match &event.kind {
                EventKind::Diagnostic(error) if event.level == Level::Error => ran.errors.push(error.clone()),
                EventKind::Summary(changes) => ran.changes = *changes,
                EventKind::Log if event.message == "Emergency state dump" => {
                    if let Some(state) = state::dumped(line) {
                        let _ = self.dumped_state.set(state);
                    }
                }
                _ => {}
            }
            self.notify(event);
        });
        let read_stderr = each_line(stderr, &ended, |line| {
            let event = Event::parse(line, Level::Warning, &setup.masker);
            prose.drain(..prose.len().saturating_sub(STDERR_LINES));
            prose.push(event.message.clone());
            self.notify(event);
        });
        let supervise = async {
            let _ended = ended.drop_guard_ref();
            self.supervise(&mut child).await
        };
        let ((), (), supervised) = tokio::join!(read_stdout, read_stderr, supervise);

        let (status, was_killed) = supervised.map_err(Error::io("cannot wait for Terraform"))?;
        // A run that was finishing anyway has done its work.
        if self.cancel.is_cancelled() && !status.success() {
            return Err(self.why_stopped(was_killed));
        }
        ran.exit_code = status.code();
        if ran.errors.is_empty() {
            ran.errors.extend(from_prose(&prose));
        }
        Ok(ran)
    }

    /// A listener that panics must not take the pipes with it: Terraform would die with its state unsaved.
    fn notify(&self, event: Event) {
        if catch_unwind(AssertUnwindSafe(|| (self.workspace.setup.listener)(event))).is_err() {
            self.cancel.cancel();
        }
    }

    /// Waits for the child. Also tells whether it had to be killed.
    async fn supervise(&self, child: &mut Child) -> std::io::Result<(ExitStatus, bool)> {
        let deadline = async {
            match self.deadline {
                Some((due, _)) => sleep_until(due).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            status = child.wait() => return Ok((status?, false)),
            () = deadline => self.cancel.cancel(),
            () = self.cancel.cancelled() => {}
        }
        os::interrupt(child);
        if let Ok(status) = timeout(self.workspace.setup.grace, child.wait()).await {
            return Ok((status?, false));
        }
        os::kill_tree(child);
        Ok((child.wait().await?, true))
    }

    fn why_stopped(&self, was_killed: bool) -> Error {
        match self.deadline {
            Some((due, deadline)) if due <= Instant::now() => Error::TimedOut { deadline, was_killed },
            _ => Error::Cancelled { was_killed },
        }
    }
}

async fn each_line(
    pipe: Option<impl AsyncRead + Unpin>,
    ended: &CancellationToken,
    mut handle: impl FnMut(&str),
) {
    let mut lines = BufReader::with_capacity(64 * 1024, pipe.expect("it is piped")).split(b'\n');
    let mut waited = Duration::ZERO;
    while waited < DRAIN_GRACE {
        let asked = Instant::now();
        let has_ended = ended.is_cancelled();
        tokio::select! {
            biased;
            line = lines.next_segment() => match line {
                Ok(Some(line)) => {
                    waited += if has_ended { asked.elapsed() } else { Duration::ZERO };
                    handle(String::from_utf8_lossy(&line).trim_end_matches('\r'));
                }
                _ => return,
            },
            () = ended.cancelled(), if !has_ended => {}
            () = sleep_until(asked + DRAIN_GRACE), if has_ended => return,
        }
    }
}

/// For the commands that have no JSON, and for a crash.
fn from_prose(lines: &[String]) -> Option<Diagnostic> {
    let text = lines.join("\n");
    let text = text.split_once("Error: ").map_or(text.as_str(), |(_, error)| error).trim();
    let (summary, detail) = text.split_once('\n').unwrap_or((text, ""));
    (!text.is_empty()).then(|| Diagnostic {
        summary: summary.into(),
        detail: detail.trim().into(),
        ..Diagnostic::default()
    })
}
