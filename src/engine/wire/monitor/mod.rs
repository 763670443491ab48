//! Reads the stream of one execution: bytes and time go in, and updates and an ending come out.
//!
//! It does no input or output and reads no clock. A step passes only at a marker that says so.

mod steps;

use std::time::Duration;

use bytes::Bytes;
use humantime::format_duration;
use tokio::time::Instant;

use super::clixml::Clixml;
use super::markers::{Marker, Piece, Scanner};
use super::update::Update;
use super::{Ending, Loss, SILENCE, greeting};
use crate::base::limits;
use crate::engine::compile::{CompileInput, Elevation, SUDO_PROMPT};
use crate::engine::stop;
use crate::plan::Step;
use crate::transport::{Exit, Output};

/// sudo can stall in PAM, and `df` on a dead mount. Data may still be in flight, too.
const STAGING_DEADLINE: Duration = Duration::from_secs(300);
/// How long the host may take to report its clean-up, once the ending is known.
const CLEAN_UP_DEADLINE: Duration = Duration::from_secs(20);
/// How long output may trail behind the clean-up, or pause after the death of the session.
pub const DRAIN_GRACE: Duration = Duration::from_millis(300);
/// How long output is still read from a session that has died.
const DEAD_SESSION_GRACE: Duration = Duration::from_secs(5);
/// Longer than a silent link takes to be noticed.
const PONG_DEADLINE: Duration = SILENCE.saturating_add(Duration::from_secs(5));
/// sshd's exit code while `/etc/nologin` exists.
const LOGINS_DISABLED: i64 = 254;
/// The Windows launcher's exit code for a script that did not arrive whole.
const SCRIPT_DAMAGED: i64 = 75;
const DAMAGED: &str = "the upload was cut short or damaged";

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
    /// Whether a command of the user's runs, whose silence counts as idle.
    is_in_command: bool,
    /// Its value is then a list of the host's files.
    places_files: bool,
    value: Vec<u8>,
    is_value_whole: bool,
}

impl RunningStep {
    fn has_room(&self) -> bool {
        self.value.len() as u64 <= if self.places_files { limits::LISTING_BYTES } else { limits::VALUE_BYTES }
    }

    fn take_value(&mut self) -> Option<Bytes> {
        self.is_value_whole.then(|| std::mem::take(&mut self.value).into())
    }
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
    scanner: Scanner<Marker>,
    /// For stdout and for stderr, on Windows.
    clixml: Option<[Clixml; 2]>,
    phase: Phase,
    /// Whether the host begins no further step until we release it.
    is_held: bool,
    last_output: Option<Instant>,
    /// Whether `idle_timeout` has passed, and only the host's confirmation is missing.
    awaits_pong: bool,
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
            scanner: Scanner::new(&input.nonce),
            clixml: is_windows.then(Default::default),
            phase: Phase::Starting,
            is_held: false,
            last_output: None,
            awaits_pong: false,
            closing: Closing::default(),
            last_wait: None,
            updates: Vec::new(),
        }
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        std::mem::take(&mut self.updates)
    }

    /// Adds one of the follower's updates, so that all keep their order.
    pub fn push_update(&mut self, update: Update) {
        self.updates.push(update);
    }

    pub fn receive(&mut self, output: Output, now: Instant) {
        self.last_output = Some(now);
        match output {
            Output::Stdout(bytes) => {
                for piece in self.scanner.push(&bytes) {
                    match piece {
                        Piece::Text(text) => self.receive_text(0, text),
                        Piece::Report(marker) => self.receive_marker(marker, now),
                    }
                }
            }
            Output::Stderr(bytes) => self.receive_text(1, bytes.into()),
            Output::Exit(exit) => self.closing.session_exit = Some(exit),
            Output::Interrupted(_) | Output::Resumed => {}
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
            Phase::Staging { .. } => STAGING_DEADLINE,
            Phase::InStep(RunningStep { index, began, .. }) if self.step(*index).only_waits() => {
                let command = self.step(*index).command();
                let limit = command.and_then(|command| command.repeat_for).unwrap_or(Duration::MAX);
                let waited = self.input.waited_at(*index) + (now - *began);
                limit.checked_sub(waited).filter(|left| !left.is_zero()).unwrap_or_else(|| {
                    let reason = format!("Stopped after ready_timeout ({})", format_duration(limit));
                    self.updates.push(Update::Stop(reason));
                    Duration::MAX
                })
            }
            _ if self.awaits_pong => PONG_DEADLINE,
            _ if self.is_in_command() => idle,
            _ => Duration::MAX,
        })
    }

    /// Takes note that a wait has passed with no output and no upload. False if that is the end.
    pub fn receive_silence(&mut self, waited: Duration) -> bool {
        if self.closing_limits().is_some() {
            return false;
        }
        let time = format_duration(waited);
        match &self.phase {
            Phase::Starting => self.updates.push(Update::Stop(format!(
                "The login shell did not run our command within {time}\nA start-up file such as .bashrc may \
                 start another shell or wait for input. Make it do that only in an interactive session."
            ))),
            Phase::Staging { .. } => {
                self.updates.push(Update::Stop(format!("Staging or sudo made no progress for {time}")));
            }
            _ if !self.is_in_command() => {}
            // The silence may be that of the link, which a run outlives.
            _ if !self.awaits_pong => self.ask_for_pong(),
            _ => self.stop_as_idle(),
        }
        true
    }

    /// Takes note of a new session. A link that keeps breaking must not put off `idle_timeout`.
    pub fn resume(&mut self, now: Instant) {
        let is_idle =
            self.last_output.zip(self.idle_timeout).is_some_and(|(last, limit)| now - last >= limit);
        if is_idle && self.is_in_command() {
            self.ask_for_pong();
        }
    }

    /// Gives up on a run that is held, and so may be sent again.
    pub fn start_again(&mut self, cause: String) {
        self.phase = Phase::Decided(Ending::NotStarted(cause));
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn is_decided(&self) -> bool {
        matches!(self.phase, Phase::Decided(_))
    }

    /// Whether the host has nothing more to report.
    pub fn is_over(&self) -> bool {
        self.closing.is_cleaned_up || self.closing.is_drained
    }

    /// Whether a process that a step left in the background can still write to the output.
    pub fn is_output_held(&self) -> bool {
        self.closing.is_cleaned_up && !self.closing.is_drained && !self.input.has_terminal()
    }

    /// `is_sent` says that the upload's last byte has left, so that steps may have started.
    pub fn into_ending(self, stop_reason: Option<String>, is_sent: bool, loss: Option<Loss>) -> Ending {
        let may_repeat = !is_sent || self.is_held || self.has_only_repeatable_steps_left();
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
        let last_exit = session_exit.clone().filter(|_| !is_cleaned_up);
        let is_lost = loss.is_some() || matches!(last_exit, Some(Exit::Lost(_) | Exit::Signal(_)));
        let loss =
            loss.or(last_exit.map(|exit| Loss::Session(exit.to_string()))).unwrap_or(Loss::RunnerKilled);
        match (self.phase, loss) {
            (Phase::Decided(ending), _) => ending,
            (_, Loss::Unreachable(cause)) if may_repeat => Ending::Unreachable(cause),
            (_, loss) if is_lost && may_repeat => Ending::NotStarted(loss.to_string()),
            // A shutdown ends the runner before it ends the connection.
            (Phase::InStep(_), loss) if self.is_held => Ending::NotStarted(loss.to_string()),
            (Phase::Starting, _) if session_exit == Some(Exit::Code(LOGINS_DISABLED)) => {
                Ending::NotStarted("the host does not allow logins yet".into())
            }
            (Phase::Starting, _)
                if self.clixml.is_some() && session_exit == Some(Exit::Code(SCRIPT_DAMAGED)) =>
            {
                Ending::NotStarted(DAMAGED.into())
            }
            (Phase::Starting, loss) if !is_lost => Ending::ShellRefused(loss.to_string()),
            (Phase::Staging { .. }, _) if !is_lost => {
                let is_refused = is_cleaned_up && self.input.elevation != Elevation::None;
                if is_refused { Ending::SudoRefused } else { Ending::StagingFailed }
            }
            (_, loss) => Ending::Broken { step, loss },
        }
    }

    /// Placing files and waiting can be done twice.
    fn has_only_repeatable_steps_left(&self) -> bool {
        let next = match &self.phase {
            Phase::Running { next } | Phase::InStep(RunningStep { index: next, .. }) => *next,
            _ => self.input.first_index,
        };
        let left = &self.input.steps[next - self.input.first_index..];
        left.iter().all(|step| step.command().is_none() || step.only_waits())
    }

    fn is_in_command(&self) -> bool {
        matches!(&self.phase, Phase::InStep(step) if step.is_in_command && !self.step(step.index).only_waits())
    }

    fn ask_for_pong(&mut self) {
        self.awaits_pong = true;
        self.updates.push(Update::PingWanted);
    }

    fn stop_as_idle(&mut self) {
        self.awaits_pong = false;
        self.updates.extend(self.idle_timeout.map(|limit| Update::Stop(stop::idle_for(limit))));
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
        self.awaits_pong = false;
        // Outside its step too, text may be a download's, if a marker was lost.
        if self.input.is_download() && !matches!(self.phase, Phase::Starting | Phase::Staging { .. }) {
            let is_content = stream == 0 && matches!(self.phase, Phase::InStep(_));
            return self.updates.extend(is_content.then_some(Update::Content(text)));
        }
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
}
