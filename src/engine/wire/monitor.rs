//! Follows one execution: bytes and time go in, and updates and an ending come out.
//!
//! It does no input or output and reads no clock. A step passes only at a marker that says so.

use std::time::Duration;

use bytes::Bytes;
use humantime::format_duration;
use tokio::time::Instant;

use super::clixml::Clixml;
use super::greeting;
use super::markers::{Marker, Piece, Scanner, StepExit};
use crate::base::limits;
use crate::engine::compile::{CompileInput, Elevation, SUDO_PROMPT};
use crate::engine::stop;
use crate::plan::{OutputTarget, Step, Task};
use crate::transport::{Exit, Output};

/// sudo can stall in PAM, and `df` on a dead mount. Data may still be in flight, too.
const STAGING_DEADLINE: Duration = Duration::from_secs(300);
/// How long the host may take to report its clean-up, once the ending is known.
const CLEAN_UP_DEADLINE: Duration = Duration::from_secs(20);
/// How long output may trail behind the clean-up, or pause after the death of the session.
pub const DRAIN_GRACE: Duration = Duration::from_millis(300);
/// How long output is still read from a session that has died.
const DEAD_SESSION_GRACE: Duration = Duration::from_secs(5);
/// sshd's exit code while `/etc/nologin` exists.
const LOGINS_DISABLED: i64 = 254;

/// How an execution ended. Steps are counted from the first of the plan.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    /// The host stopped at a code that is not simply success.
    Exited {
        step: usize,
        exit: StepExit,
    },
    /// A step could not place its files, or could not start its command.
    Failed {
        step: usize,
        cause: String,
    },
    /// The host's shell refuses this one of the scripts whose syntax it checked.
    Invalid {
        script: usize,
    },
    /// We stopped the run, in this step if one was running.
    Stopped {
        reason: String,
        step: Option<usize>,
        is_confirmed: bool,
    },
    /// Contact ended, in this step if one was known to be running.
    Broken {
        step: Option<usize>,
        cause: String,
    },
    /// No command can have started, so it is safe to try again.
    NotStarted(String),
    /// The login ended, for this reason, without running our command.
    ShellRefused(String),
    SudoRefused,
    StagingFailed,
}

/// What the caller must do or record, in this order.
#[derive(Debug, PartialEq)]
pub enum Update {
    /// Our command reads stdin, so the upload may start.
    Greeted,
    BootId(String),
    /// The staging folder exists.
    Stage(String),
    TerminalWanted,
    PasswordWanted,
    Text(Vec<u8>),
    /// What follows is the shell's complaint about a script.
    SyntaxError,
    StepStarted(usize),
    /// The step's command is about to start. What came before was printed by our own.
    CommandStarted,
    StepSkipped(usize),
    StepPassed {
        step: usize,
        code: i64,
        value: Option<Bytes>,
    },
    /// This path could not be removed.
    Leftover(String),
    CleanedUp,
    Stop(String),
}

enum Phase {
    /// The launcher has not spoken yet.
    Starting,
    /// It stores the upload, and sudo may ask for a password.
    Staging {
        recent_text: Vec<u8>,
        was_asked: bool,
    },
    /// Between steps, before this one.
    Running {
        next: usize,
    },
    InStep(RunningStep),
    /// The ending is known, and the clean-up is still to be reported.
    Decided(Ending),
}

struct RunningStep {
    index: usize,
    began: Instant,
    value: Vec<u8>,
    is_value_whole: bool,
}

/// How far the host is with going away.
#[derive(Default)]
struct Closing {
    session_exit: Option<Exit>,
    is_cleaned_up: bool,
    /// No background process holds the output open.
    is_drained: bool,
}

pub struct Monitor<'a> {
    input: &'a CompileInput,
    idle_timeout: Option<Duration>,
    /// Looks for the greeting, and then for the markers.
    scanner: Scanner,
    /// For stdout and for stderr, on Windows.
    clixml: Option<[Clixml; 2]>,
    phase: Phase,
    closing: Closing,
    /// The limit on the wait for the host to go away, and when that wait began.
    last_wait: Option<(Duration, Instant)>,
    updates: Vec<Update>,
}

impl<'a> Monitor<'a> {
    pub fn new(input: &'a CompileInput, idle_timeout: Option<Duration>, is_windows: bool) -> Self {
        Self {
            input,
            idle_timeout,
            scanner: Scanner::new(input.greeting().unwrap_or(&input.nonce)),
            clixml: is_windows.then(Default::default),
            phase: Phase::Starting,
            closing: Closing::default(),
            last_wait: None,
            updates: Vec::new(),
        }
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        std::mem::take(&mut self.updates)
    }

    pub fn receive(&mut self, output: Output, now: Instant) {
        match output {
            Output::Stdout(bytes) => {
                for piece in self.scanner.push(&bytes) {
                    match piece {
                        Piece::Text(text) => self.receive_text(0, text),
                        Piece::Marker(marker) => self.receive_marker(marker, now),
                    }
                }
            }
            Output::Stderr(bytes) => self.receive_text(1, bytes.into()),
            // With a terminal there are two sessions, and either one's failure counts.
            Output::Exit(exit) if !self.has_session_died() => self.closing.session_exit = Some(exit),
            Output::Exit(_) => {}
        }
    }

    /// How long to wait for more output, or `None` if there is nothing left to wait for. Each wait
    /// starts anew, so time spent on a slow reader never counts as the host's silence.
    pub fn next_wait(&mut self, now: Instant) -> Option<Duration> {
        if self.closing.is_drained || self.closing.is_cleaned_up && self.input.has_terminal() {
            return None;
        }
        if let Some((limit, pause)) = self.closing_limits() {
            // A daemon may never stop printing.
            let since =
                self.last_wait.filter(|(earlier, _)| *earlier == limit).map_or(now, |(_, since)| since);
            self.last_wait = Some((limit, since));
            return (now - since <= limit).then_some(pause);
        }
        let idle = self.idle_timeout.unwrap_or(Duration::MAX);
        Some(match &self.phase {
            Phase::Starting => greeting::DEADLINE.min(idle),
            Phase::Staging { .. } => STAGING_DEADLINE.min(idle),
            Phase::InStep(RunningStep { index, began, .. }) if self.step(*index).only_waits() => {
                let limit = self
                    .step(*index)
                    .command()
                    .and_then(|command| command.repeat_for)
                    .unwrap_or(Duration::MAX);
                limit.checked_sub(now - *began).filter(|left| !left.is_zero()).unwrap_or_else(|| {
                    self.updates.push(Update::Stop(format!(
                        "Stopped after ready_timeout ({})",
                        format_duration(limit)
                    )));
                    Duration::MAX
                })
            }
            _ => idle,
        })
    }

    /// Takes note that a wait has passed with no output and no upload. False if that is the end.
    pub fn receive_silence(&mut self, waited: Duration) -> bool {
        if self.closing_limits().is_some() {
            return false;
        }
        let time = format_duration(waited);
        let reason = match &self.phase {
            Phase::InStep(step) if self.step(step.index).only_waits() => return true,
            Phase::Starting => format!(
                "The login shell did not run our command within {time}\nA start-up file such as .bashrc may \
                 start another shell or wait for input. Make it do that only in an interactive session."
            ),
            _ if Some(waited) == self.idle_timeout => stop::idle_for(waited),
            _ => format!("Staging or sudo made no progress for {time}"),
        };
        self.updates.push(Update::Stop(reason));
        true
    }

    /// Whether a process that a step left in the background can still write to the output.
    pub fn is_output_held(&self) -> bool {
        self.closing.is_cleaned_up && !self.closing.is_drained && !self.input.has_terminal()
    }

    /// `is_sent` says that the upload's last byte has left, so that steps may have started.
    pub fn into_ending(self, stop_reason: Option<String>, is_sent: bool) -> Ending {
        let Closing { session_exit, is_cleaned_up, .. } = self.closing;
        let step = match &self.phase {
            Phase::InStep(step) => Some(step.index),
            Phase::Decided(Ending::Exited { step, .. } | Ending::Failed { step, .. }) => Some(*step),
            _ => None,
        };
        if let Some(reason) = stop_reason.filter(|_| !matches!(self.phase, Phase::Decided(Ending::Completed)))
        {
            return Ending::Stopped { reason, step, is_confirmed: is_cleaned_up };
        }
        let is_lost = matches!(session_exit, Some(Exit::Lost(_) | Exit::Signal(_))) && !is_cleaned_up;
        let has_only_files = self.input.steps.iter().all(|step| step.command().is_none());
        let cause = match &session_exit {
            Some(exit) if !is_cleaned_up => exit.to_string(),
            _ => "the script that runs the steps ended early".into(),
        };
        match self.phase {
            Phase::Decided(ending) => ending,
            _ if is_lost && (!is_sent || has_only_files) => Ending::NotStarted(cause),
            Phase::Starting if session_exit == Some(Exit::Code(LOGINS_DISABLED)) => {
                Ending::NotStarted("the host does not allow logins yet".into())
            }
            Phase::Starting if !is_lost => Ending::ShellRefused(cause),
            Phase::Staging { .. } if is_cleaned_up && self.input.elevation != Elevation::None => {
                Ending::SudoRefused
            }
            Phase::Staging { .. } if !is_lost => Ending::StagingFailed,
            _ => Ending::Broken { step, cause },
        }
    }

    /// Once only the host's going away is awaited: the limit on that, and on a pause in its output.
    fn closing_limits(&self) -> Option<(Duration, Duration)> {
        if self.closing.is_cleaned_up {
            Some((DRAIN_GRACE, DRAIN_GRACE))
        } else if self.has_session_died() {
            Some((DEAD_SESSION_GRACE, DRAIN_GRACE))
        } else {
            matches!(self.phase, Phase::Decided(_)).then_some((CLEAN_UP_DEADLINE, CLEAN_UP_DEADLINE))
        }
    }

    fn has_session_died(&self) -> bool {
        self.closing.session_exit.as_ref().is_some_and(|exit| *exit != Exit::Code(0))
    }

    fn step(&self, index: usize) -> &'a Step {
        self.input.step(index).expect("only a step that exists is entered")
    }

    fn receive_text(&mut self, stream: usize, text: Vec<u8>) {
        let mut is_prompt = false;
        if let Phase::Staging { recent_text, .. } = &mut self.phase {
            recent_text.extend(&text);
            is_prompt = memchr::memmem::find(recent_text, SUDO_PROMPT.as_bytes()).is_some();
            let kept = if is_prompt { 0 } else { SUDO_PROMPT.len() };
            recent_text.drain(..recent_text.len().saturating_sub(kept));
        }
        self.updates.push(Update::Text(match &mut self.clixml {
            Some(decoders) => decoders[stream].push(&text),
            None => text,
        }));
        if let (true, Phase::Staging { was_asked, .. }) = (is_prompt, &mut self.phase) {
            let is_refused = std::mem::replace(was_asked, true);
            let refusal = "sudo refused the password; set sudo_password to the right one";
            self.updates.push(if is_refused { Update::Stop(refusal.into()) } else { Update::PasswordWanted });
        }
    }

    fn receive_marker(&mut self, marker: Marker, now: Instant) {
        // A value may be secret.
        if !matches!(marker, Marker::Data(_)) {
            tracing::debug!("host reports {marker:?}");
        }
        if let Some(held) =
            self.clixml.as_mut().map(|[stdout, _]| stdout.finish()).filter(|held| !held.is_empty())
        {
            self.updates.push(Update::Text(held));
        }
        match (marker, &mut self.phase) {
            (Marker::Ready, Phase::Starting) => {
                self.scanner = Scanner::new(&self.input.nonce);
                self.updates.push(Update::Greeted);
            }
            (Marker::Hello(boot_id), Phase::Starting) => {
                self.phase = Phase::Staging { recent_text: Vec::new(), was_asked: false };
                self.updates.push(Update::BootId(boot_id));
            }
            (Marker::Stage(stage), Phase::Staging { .. }) => self.updates.push(Update::Stage(stage)),
            (Marker::Staged, Phase::Staging { .. }) => self.updates.push(Update::TerminalWanted),
            (Marker::Running, Phase::Staging { .. }) => self.go_on_to(self.input.first_index),
            (Marker::Invalid(script), Phase::Running { .. }) if script < self.input.syntax_checks.len() => {
                self.phase = Phase::Decided(Ending::Invalid { script });
                self.updates.push(Update::SyntaxError);
            }
            (Marker::Begin(index), Phase::Running { next }) if may_begin(self.input, index, *next) => {
                self.phase = Phase::InStep(RunningStep {
                    index,
                    began: now,
                    value: Vec::new(),
                    is_value_whole: false,
                });
                self.updates.push(Update::StepStarted(index));
            }
            (Marker::Launch, Phase::InStep(_)) => self.updates.push(Update::CommandStarted),
            (Marker::Skip, Phase::InStep(RunningStep { index, .. })) => {
                let index = *index;
                self.updates.push(Update::StepSkipped(index));
                self.go_on_to(index + 1);
            }
            (Marker::Data(bytes), Phase::InStep(step)) if step.value.len() as u64 <= limits::VALUE_BYTES => {
                step.value.extend(bytes);
            }
            (Marker::Value(size), Phase::InStep(step)) => step.is_value_whole = step.value.len() == size,
            (Marker::Exit(exit), Phase::InStep(_)) => self.receive_exit(exit),
            (Marker::Fail(cause), Phase::InStep(step)) => {
                self.phase = Phase::Decided(Ending::Failed { step: step.index, cause });
            }
            (Marker::Fail(cause), Phase::Staging { .. } | Phase::Running { .. }) => {
                self.phase = Phase::Decided(Ending::StagingFailed);
                self.updates.push(Update::Text(cause.into()));
            }
            (Marker::Leftover(path), _) => self.updates.push(Update::Leftover(path)),
            (Marker::Ended, _) => {
                self.closing.is_cleaned_up = true;
                self.updates.push(Update::CleanedUp);
            }
            (Marker::Drained, _) => self.closing.is_drained = true,
            // A marker that is out of turn proves nothing.
            _ => {}
        }
    }

    fn receive_exit(&mut self, exit: StepExit) {
        let Phase::InStep(RunningStep { index, value, is_value_whole, .. }) = &mut self.phase else {
            return;
        };
        let (index, value) = (*index, is_value_whole.then(|| Bytes::from(std::mem::take(value))));
        let step = self.step(index);
        if exit.is_early || !step.policy().passing_codes().contains(&exit.code) {
            self.phase = Phase::Decided(Ending::Exited { step: index, exit });
        } else if value.is_none()
            && step.command().is_some_and(|command| command.output == OutputTarget::Captured)
        {
            self.phase = Phase::Decided(Ending::Failed { step: index, cause: String::new() });
            self.updates.push(Update::Stop("A value did not arrive whole".into()));
        } else {
            self.updates.push(Update::StepPassed { step: index, code: exit.code, value });
            self.go_on_to(index + 1);
        }
    }

    fn go_on_to(&mut self, index: usize) {
        self.phase = if self.input.step(index).is_some() {
            Phase::Running { next: index }
        } else {
            Phase::Decided(Ending::Completed)
        };
    }
}

/// Steps begin in turn. The host passes in silence only over a wait that it does not need.
fn may_begin(input: &CompileInput, index: usize, next: usize) -> bool {
    let is_wait = |index| input.step(index).is_some_and(|step| matches!(step.task, Task::AwaitFirstBoot(_)));
    index >= next && input.step(index).is_some() && (next..index).all(is_wait)
}
