//! Follows an execution's markers and output, and works out how it ended.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use humantime::format_duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::clixml::Clixml;
use super::execution::{Ending, Execution, Request};
use super::markers::{Marker, Piece, Scanner};
use super::program::{Elevation, Program, SUDO_PROMPT, Terminal};
use super::upload::Progress;
use super::{greeting, posix, stop};
use crate::event::{Event, Verdict};
use crate::plan::{Action, Audience, Step};
use crate::schema::Secret;
use crate::transport::{Exit, Output, Platform, Process};

/// sudo can stall in PAM, and `df` on a dead mount. Data may still be in flight, too.
const STAGING_DEADLINE: Duration = Duration::from_secs(300);
/// How long the host may take to report its clean-up, once the outcome is known.
const CLEAN_UP_DEADLINE: Duration = Duration::from_secs(20);
/// How long output may trail behind the end, or behind the death of a session.
const DRAIN_GRACE: Duration = Duration::from_millis(300);
/// How long output is still read from a session that has died.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// sshd's exit code while `/etc/nologin` exists.
const LOGINS_DISABLED: i64 = 254;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Staging,
    Running,
}

pub struct Follower<'a> {
    execution: Execution<'a>,
    nonce: &'a str,
    /// Looks for the greeting, and then for the markers.
    scanner: Scanner,
    /// For stdout and for stderr, on Windows.
    clixml: Option<[Clixml; 2]>,
    outputs: SelectAll<BoxStream<'static, Output>>,
    terminal_input: Option<mpsc::Sender<Bytes>>,
    requests: mpsc::UnboundedSender<Request>,
    progress: &'a Progress<'a>,
    started: Instant,
    phase: Phase,
    /// The end of the text before the first step, where sudo's prompt appears.
    preamble: Vec<u8>,
    gave_password: bool,
    step: Option<usize>,
    exited: Option<Ending>,
    exit: Option<Exit>,
    ended: bool,
    drained: bool,
}

impl<'a> Follower<'a> {
    pub fn new(
        execution: Execution<'a>,
        program: &'a Program,
        output: mpsc::Receiver<Output>,
        requests: mpsc::UnboundedSender<Request>,
        progress: &'a Progress<'a>,
    ) -> Self {
        Self {
            clixml: (execution.settings.platform == Platform::Windows).then(Default::default),
            execution,
            scanner: Scanner::new(program.greeting.as_ref().unwrap_or(&program.nonce)),
            nonce: &program.nonce,
            outputs: SelectAll::from_iter([as_stream(output)]),
            terminal_input: None,
            requests,
            progress,
            started: Instant::now(),
            phase: Phase::Starting,
            preamble: Vec::new(),
            gave_password: false,
            step: None,
            exited: None,
            exit: None,
            ended: false,
            drained: false,
        }
    }

    pub async fn follow(&mut self) {
        self.execution.transcript.begin(None).await;
        let (mut over_since, mut settled_since) = (None, None);
        while !(self.drained || self.ended && self.terminal_input.is_some()) {
            let is_over = self.ended || self.exit.as_ref().is_some_and(|exit| *exit != Exit::Code(0));
            // A daemon may never stop printing.
            let trailing = if self.ended { DRAIN_GRACE } else { LAST_WORDS };
            if is_over && over_since.get_or_insert_with(Instant::now).elapsed() > trailing {
                return;
            }
            let is_settled = self.exited.is_some() || self.is_complete();
            if is_settled && settled_since.get_or_insert_with(Instant::now).elapsed() > CLEAN_UP_DEADLINE {
                return;
            }
            let step = self.step.map(|step| &self.execution.order.steps[step]);
            let idle = self.execution.settings.idle_timeout.filter(|_| !step.is_some_and(Step::only_waits));
            let wait_left = step.and_then(|step| self.enforce_wait_limit(step));
            let patience = match self.phase {
                _ if is_over => DRAIN_GRACE,
                _ if is_settled => CLEAN_UP_DEADLINE,
                Phase::Starting => greeting::DEADLINE.min(idle.unwrap_or(Duration::MAX)),
                Phase::Staging => STAGING_DEADLINE.min(idle.unwrap_or(Duration::MAX)),
                Phase::Running => wait_left.or(idle).unwrap_or(Duration::MAX),
            };
            let sent_before = self.progress.sent();
            match timeout(patience, self.outputs.next()).await {
                Ok(Some(output)) => self.receive(output).await,
                Ok(None) => return,
                Err(_) if is_over || is_settled => return,
                Err(_) if wait_left.is_some() || self.progress.sent() != sent_before => {}
                Err(_) if self.phase == Phase::Starting => self.ask_stop(anyhow!(
                    "The login shell did not run our command within {}\nA start-up file such as .bashrc may \
                     start another shell or wait for input. Make it do that only in an interactive session.",
                    format_duration(patience)
                )),
                Err(_) if Some(patience) == idle => self.ask_stop(stop::idle_for(patience)),
                Err(_) => {
                    self.ask_stop(anyhow!(
                        "Staging or sudo made no progress for {}",
                        format_duration(patience)
                    ));
                }
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.phase == Phase::Running && self.execution.facts.passed == self.execution.order.steps.len()
    }

    /// The time that is left for a step that waits for the host. Stops one that has none.
    fn enforce_wait_limit(&self, step: &Step) -> Option<Duration> {
        let limit = step.command()?.awaited_for?;
        let left = limit.checked_sub(self.execution.facts.step_began?.elapsed());
        if left.is_none() {
            self.ask_stop(anyhow!("Stopped after ready_timeout ({})", format_duration(limit)));
        }
        left
    }

    fn ask_stop(&self, reason: Error) {
        let _ = self.requests.send(Request::Stop(reason));
    }

    async fn receive(&mut self, output: Output) {
        match output {
            Output::Stdout(bytes) => {
                for piece in self.scanner.push(&bytes) {
                    match piece {
                        Piece::Text(text) => self.hear(0, &text).await,
                        Piece::Marker(marker) => self.note(marker).await,
                    }
                }
            }
            Output::Stderr(bytes) => self.hear(1, &bytes).await,
            Output::Exit(exit) => {
                if self.exit.as_ref().is_none_or(|known| *known == Exit::Code(0)) {
                    self.exit = Some(exit);
                }
            }
        }
    }

    async fn hear(&mut self, stream: usize, text: &[u8]) {
        let decoded = self.clixml.as_mut().map(|decoders| decoders[stream].push(text));
        self.execution.transcript.push(decoded.as_deref().unwrap_or(text)).await;
        if self.phase != Phase::Staging {
            return;
        }
        self.preamble.extend(text);
        if memchr::memmem::find(&self.preamble, SUDO_PROMPT.as_bytes()).is_none() {
            self.preamble.drain(..self.preamble.len().saturating_sub(SUDO_PROMPT.len()));
            return;
        }
        self.preamble.clear();
        match &self.execution.settings.sudo_password {
            Some(Secret(password)) if !std::mem::replace(&mut self.gave_password, true) => {
                let line = format!("{}\n", password.trim_end_matches(['\r', '\n']));
                let _ = self.requests.send(Request::Send(line.into()));
            }
            _ => self.ask_stop(anyhow!("sudo refused the password; set sudo_password to the right one")),
        }
    }

    async fn note(&mut self, marker: Marker) {
        tracing::debug!("host reports {marker:?}");
        let Execution { order, events, transcript, facts, .. } = &mut self.execution;
        if let Some([stdout, _]) = &mut self.clixml {
            transcript.push(&stdout.finish()).await;
        }
        match marker {
            Marker::Ready => {
                self.scanner = Scanner::new(self.nonce);
                self.progress.greeted.cancel();
            }
            Marker::Invalid(script) => {
                self.exited = Some(Ending::Invalid { script });
                transcript.begin(Some(Audience::User)).await;
            }
            Marker::Hello(boot_id) => (facts.boot_id, self.phase) = (Some(boot_id), Phase::Staging),
            Marker::Stage(stage) => {
                self.progress.stage.send_replace(stage.clone());
                facts.stage = Some(stage);
            }
            Marker::Staged => {
                if let Err(error) = self.open_terminal().await {
                    self.ask_stop(error.context("Cannot get a terminal on the host"));
                }
            }
            Marker::Running => self.phase = Phase::Running,
            Marker::Begin(index) => {
                let Some(step) = order.steps.get(index) else { return };
                // Files are on their way from the start, so the upload is part of their step.
                let includes_upload = index == 0 && matches!(step.action, Action::Place(_));
                facts.step_began = Some(if includes_upload { self.started } else { Instant::now() });
                (self.step, facts.passed) = (Some(index), index);
                transcript.finish().await;
                events.emit(Event::StepStarted { label: step.label.clone() }).await;
                transcript.begin(Some(step.command().map_or(Audience::User, |c| c.audience.clone()))).await;
                transcript.is_ours = step.command().is_none();
            }
            Marker::Skip => self.pass(None).await,
            Marker::Fail => self.exited = self.step.map(|step| Ending::Failed { step }),
            Marker::Exit(exit) => {
                let Some(step) = self.step else { return };
                transcript.finish().await;
                let policy = order.steps[step].policy();
                if exit.is_early || !policy.passing_codes().contains(&exit.code) {
                    self.exited = Some(Ending::Exited { step, exit });
                    return;
                }
                policy.meaning(exit.code).into_iter().for_each(|meaning| events.warn(meaning));
                self.pass(Some(exit.code)).await;
            }
            Marker::Leftover(path) => events.warn(format!("Could not remove {path} from the host")),
            Marker::Ended => (self.ended, facts.stage) = (true, None),
            Marker::Drained => self.drained = true,
        }
    }

    /// A step that was skipped has no code.
    async fn pass(&mut self, code: Option<i64>) {
        let Execution { order, events, facts, .. } = &mut self.execution;
        if let Some(index) = self.step.take() {
            (facts.passed, facts.passing_code) = (index + 1, code);
            let verdict = if code.is_some() { Verdict::Done } else { Verdict::Skipped };
            events.emit(facts.step_ended(&order.steps[index].label, verdict)).await;
        }
    }

    async fn open_terminal(&mut self) -> Result<()> {
        let Execution { connection, order, facts, .. } = &self.execution;
        let Process { input, output } = greeting::start_unix_channel(*connection, true).await?;
        let line = posix::terminal_input(order, self.nonce, facts.stage.as_deref().unwrap_or_default());
        input.send(line.into()).await?;
        self.outputs.push(as_stream(output));
        self.terminal_input = Some(input);
        Ok(())
    }

    pub async fn conclude(self, stop_reason: Option<Error>) -> Result<Ending> {
        let is_complete = self.is_complete();
        let Execution { order, events, transcript, .. } = self.execution;
        // A reader that has stalled must not hold up the end.
        let _ = timeout(DRAIN_GRACE, transcript.finish()).await;

        if let Some(reason) = stop_reason.filter(|_| !is_complete) {
            let during = self.step.map(|step| format!(" during \"{}\"", order.steps[step].label));
            let unconfirmed = match self.step.is_some() && !self.ended {
                true => "The host did not confirm that it stopped.",
                false => "",
            };
            return Err(transcript.failure(format!("{reason:#}{}", during.unwrap_or_default()), unconfirmed));
        }
        if self.ended && !self.drained && self.terminal_input.is_none() {
            events
                .notice("A background process still holds the output; what it prints now is discarded")
                .await;
        }
        if let Some(exited) = self.exited {
            return Ok(exited);
        }
        if is_complete {
            return Ok(Ending::Completed);
        }

        let is_lost = matches!(self.exit, Some(Exit::Lost(_) | Exit::Signal(_))) && !self.ended;
        let only_files = order.steps.iter().all(|step| step.command().is_none());
        let cause = match &self.exit {
            Some(exit) if !self.ended => exit.to_string(),
            _ => "the script that runs the steps ended early".into(),
        };
        match self.phase {
            _ if is_lost && (!self.progress.is_committed() || only_files) => Ok(Ending::NotStarted(cause)),
            Phase::Starting if self.exit == Some(Exit::Code(LOGINS_DISABLED)) => {
                Ok(Ending::NotStarted("the host does not allow logins yet".into()))
            }
            Phase::Starting if !is_lost => {
                Err(transcript.failure("The login shell did not run our command", &cause))
            }
            Phase::Staging if self.ended && order.elevation != Elevation::None => {
                let tail = transcript.tail();
                if order.terminal == Terminal::None && (tail.contains("tty") || tail.contains("terminal")) {
                    return Ok(Ending::NeedsTerminal);
                }
                let hint = match order.elevation {
                    Elevation::Sudo => "If sudo wants a password, set sudo_password.",
                    _ => "",
                };
                Err(transcript.failure("Cannot become root with sudo", hint))
            }
            Phase::Staging if !is_lost => Err(transcript.failure("Cannot stage files on the host", "")),
            _ => Ok(Ending::Broken { step: self.step, cause }),
        }
    }
}

fn as_stream(mut output: mpsc::Receiver<Output>) -> BoxStream<'static, Output> {
    stream::poll_fn(move |cx| output.poll_recv(cx)).boxed()
}
