//! One execution of a program: carries out what the follower makes of the host's output.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::downloads::Downloads;
use super::follower::Follower;
use super::messages::{self, Outbox, Progress};
use super::monitor::DRAIN_GRACE;
use super::sessions::{Channels, Outage};
use super::update::Update;
use super::upload::Upload;
use super::{Ending, greeting};
use crate::base::Platform;
use crate::engine::compile::{CompileInput, Program, launcher};
use crate::engine::login::Login;
use crate::engine::stop::Stop;
use crate::engine::transcript::Transcript;
use crate::engine::{Report, Settings};
use crate::output::{Events, Verdict};
use crate::plan::{OutputTarget, Task};
use crate::transport::{Connection, Process};

/// How long a stop may take to reach a Unix host, over a new connection if need be.
const STOP_DELIVERY: Duration = Duration::from_secs(5);
/// The step's 10 s between SIGTERM and SIGKILL, and the clean-up.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// There it may take a further login, and programs start slowly.
const WINDOWS_STOP_GRACE: Duration = Duration::from_secs(8);
/// How long the host gets to act on our last message.
const FAREWELL_DEADLINE: Duration = Duration::from_secs(1);

/// What the host has said about itself.
#[derive(Default)]
pub struct HostFacts {
    pub boot_id: Option<String>,
    /// The staging folder of the latest execution.
    pub stage: Option<String>,
    /// Whether that folder may still hold the payload.
    pub is_stage_left: bool,
}

/// The parts of a session that one execution uses.
pub struct Execution<'a> {
    pub login: &'a mut Login,
    pub connection: Arc<dyn Connection>,
    pub settings: &'a Settings,
    pub events: &'a Events,
    pub stop: &'a Stop,
    pub transcript: &'a mut Transcript,
    pub facts: &'a mut HostFacts,
    pub report: &'a mut Report,
    pub downloads: Downloads,
}

/// What the reading side and the sending side share.
pub(super) struct Shared<'a> {
    pub input: &'a CompileInput,
    pub program: &'a Program,
    pub upload: Upload<'a>,
    pub outbox: watch::Sender<Outbox>,
    pub stop: &'a Stop,
    started: Instant,
}

impl Shared<'_> {
    pub async fn await_greeting(&self) {
        if self.input.has_login_shell {
            messages::wait_for(&self.outbox, |outbox| outbox.progress != Progress::Starting).await;
        }
    }

    pub async fn await_stop(&self) {
        messages::wait_for(&self.outbox, |outbox| outbox.is_stopping).await;
    }
}

impl Execution<'_> {
    /// `process` is the first session.
    pub async fn run(mut self, input: &CompileInput, program: &Program, process: Process) -> Ending {
        let platform = self.settings.platform;
        let shared = Shared {
            input,
            program,
            upload: Upload::new(&program.payload, self.events),
            outbox: watch::Sender::default(),
            stop: self.stop,
            started: Instant::now(),
        };
        let mut follower = Follower::new(input, self.settings.idle_timeout, platform);
        let mut channels = Channels::new(process);
        self.transcript.begin_login().await;
        tokio::select! {
            () = stop_in_time(&shared, platform) => {}
            () = self.follow(&shared, &mut follower, &mut channels) => {}
        }

        let Outbox { stop_reason, progress, .. } = shared.outbox.borrow().clone();
        let is_output_held = follower.monitor().is_output_held() && stop_reason.is_none();
        follower.set_delivery(shared.upload.delivery(input.follow_timeout));
        let ending = self.downloads.take_failure().unwrap_or_else(|| follower.into_ending(stop_reason));
        if platform == Platform::Unix && progress == Progress::Following {
            self.say_goodbye(channels, &ending).await;
        }
        // A reader that has stalled must not hold up the end.
        let _ = timeout(DRAIN_GRACE, self.transcript.finish()).await;
        if is_output_held {
            self.events
                .notice("A background process still holds the output; what it prints now is discarded")
                .await;
        }
        ending
    }

    /// Only a run that has not failed does not wait for the host to remove its spool.
    async fn say_goodbye(&mut self, channels: Channels, ending: &Ending) {
        let connection = self.connection.clone();
        let farewell = async move {
            let _ = timeout(FAREWELL_DEADLINE, channels.say_goodbye()).await;
            drop(connection);
        };
        if matches!(ending, Ending::Completed | Ending::Asked { .. }) {
            self.login.set_farewell(tokio::spawn(farewell));
        } else {
            farewell.await;
        }
    }

    pub(super) async fn carry_out(
        &mut self,
        update: Update,
        shared: &Shared<'_>,
        outage: &mut Outage,
        terminal: &mut Option<Terminal>,
    ) {
        let outbox = &shared.outbox;
        match update {
            Update::Greeted => outbox.send_modify(|outbox| outbox.progress = Progress::Greeted),
            Update::BootId(boot_id) => self.facts.boot_id = Some(boot_id),
            Update::Stage(stage) => {
                outbox.send_modify(|outbox| outbox.progress = Progress::Staged(stage.clone()));
                self.facts.stage = Some(stage);
                self.facts.is_stage_left = true;
            }
            Update::Kept(kept) => {
                shared.upload.go_back_to(kept.size);
                if kept != outbox.borrow().kept {
                    outage.note_progress();
                }
                outbox.send_modify(|outbox| outbox.kept = kept);
                outage.end(self.events).await;
            }
            Update::Storing => outage.note_progress(),
            Update::Following => {
                outbox.send_modify(|outbox| outbox.progress = Progress::Following);
                outage.note_progress();
                outage.end(self.events).await;
            }
            Update::Interrupted(cause) => outage.announce(cause, self.events).await,
            Update::Segment(segment) => outbox.send_modify(|outbox| outbox.segment = segment),
            Update::ReplayWanted(offset) => {
                outbox.send_modify(|outbox| outbox.ask_for_replay(offset, Instant::now()));
            }
            Update::Gap => self.events.warn(
                "Some of the output is missing\nThe host could not keep it while the connection was \
                 lost. Its temp folder may have been full, or a step may have cleared it.",
            ),
            Update::Dismiss => outbox.send_modify(|outbox| outbox.is_stopping = true),
            Update::Queued => {
                let reason = "an earlier run of the same plan is still at work on the host";
                self.login.dialer.announce_wait(reason, self.events).await;
            }
            Update::TerminalWanted => match self.open_terminal(shared.input).await {
                Ok(opened) => *terminal = Some(opened),
                Err(error) => outbox.send_modify(|outbox| {
                    outbox.stop(format!("Cannot get a terminal on the host: {error:#}"))
                }),
            },
            Update::PasswordWanted => {
                let password = self.settings.sudo_password.clone().unwrap_or_default();
                outbox.send_modify(|outbox| outbox.password = Some(password));
            }
            Update::Text(text) => self.transcript.push(&text).await,
            Update::SyntaxError => {
                self.transcript.begin_step(&OutputTarget::Console).await;
                self.transcript.begin_users_output();
            }
            Update::StepStarted(_) | Update::StepPassed { .. } if self.downloads.has_failed() => {}
            Update::Content(bytes) => self.downloads.push(&bytes),
            Update::Sum(hash) => self.downloads.hosts_hash = hash,
            Update::Same(step, numbers) => self.report.steps[step].findings.same.extend(numbers),
            Update::Unsettled => {
                self.events.notice_once("Some files still count as changed, since an earlier run did not finish with them").await;
            }
            Update::Restored => {
                self.transcript.finish().await;
                self.events.notice("The old files are back").await;
            }
            Update::Unrestored(journal) => self.events.warn(format!(
                "Not all of the old files could be put back\nThe host keeps them in {journal}, and the next run \
                 that fails tries again."
            )),
            Update::StepStarted(index) => self.start_step(index, shared).await,
            Update::CommandStarted => self.transcript.begin_users_output(),
            Update::StepSkipped(index) => self.end_step(index, Verdict::Skipped, None).await,
            Update::StepPassed { step, code, value } => {
                self.report.steps[step].value = value;
                self.pass_step(step, code, shared.input).await;
            }
            Update::Release(step) => outbox.send_modify(|outbox| outbox.released = Some(step)),
            Update::PingWanted => outbox.send_modify(|outbox| outbox.pings += 1),
            Update::Stopping => outbox.send_modify(|outbox| outbox.is_stop_received = true),
            Update::Leftover(path) => self.events.warn(format!("Could not remove {path} from the host")),
            Update::CleanedUp => self.facts.is_stage_left = false,
            Update::Stop(reason) => outbox.send_modify(|outbox| outbox.stop(reason)),
        }
        if self.downloads.has_failed() {
            outbox.send_if_modified(|outbox| !std::mem::replace(&mut outbox.is_stopping, true));
        }
    }

    async fn pass_step(&mut self, index: usize, code: i64, input: &CompileInput) {
        let Some(step) = input.step(index) else { return };
        if let Some(meaning) = step.policy().meaning(code) {
            self.events.warn(meaning);
        }
        self.transcript.finish().await;
        match &step.task {
            Task::Place(parts) => self.events.notice(self.report.steps[index].findings.summary(parts)).await,
            Task::Fetch(_) => match self.downloads.finish() {
                Some(summary) => self.events.notice(summary).await,
                None => return,
            },
            Task::Run(_) | Task::AwaitFirstBoot(_) => {}
        }
        self.end_step(index, Verdict::Done, Some(code)).await;
    }

    async fn start_step(&mut self, index: usize, shared: &Shared<'_>) {
        let Some(step) = shared.input.step(index) else { return };
        // Files are on their way from the start, so the upload is part of their step.
        let includes_upload = index == shared.input.first_index && matches!(step.task, Task::Place(_));
        let started =
            self.report.start_step(index, if includes_upload { shared.started } else { Instant::now() });
        if let Task::Fetch(download) = &step.task {
            self.downloads.begin(index, download, &shared.input.tag());
        }
        self.transcript.finish().await;
        if let Some(started) = started {
            self.events.emit(started).await;
        }
        self.transcript
            .begin_step(step.command().map_or(&OutputTarget::Console, |command| &command.output))
            .await;
    }

    pub(super) async fn end_step(&mut self, index: usize, verdict: Verdict, code: Option<i64>) {
        let ended = self.report.end_step(index, verdict, code);
        self.transcript.finish().await;
        self.events.emit(ended).await;
    }

    /// A server that allows one session on a connection needs a second login for it.
    async fn open_terminal(&mut self, input: &CompileInput) -> Result<Terminal> {
        let (mut connection, greeting) = (self.connection.clone(), input.greeting(0));
        let mut opened = greeting::start_unix_channel(&*connection, &greeting, true).await;
        if opened.is_err() {
            let deadline = Instant::now() + self.login.dialer.timeout;
            connection = self.login.dialer.connect(deadline, self.events).await?.into();
            opened = greeting::start_unix_channel(&*connection, &greeting, true).await;
        }
        let process = opened?;
        let line = launcher::terminal_line(input, self.facts.stage.as_deref().unwrap_or_default());
        process.input.send(line.into()).await?;
        Ok(Terminal { process, _connection: connection })
    }
}

/// The channel that supplies a terminal, where the host has no `script`.
pub(super) struct Terminal {
    pub process: Process,
    _connection: Arc<dyn Connection>,
}

/// Passes on the reasons to stop that do not come from the host. Returns when a stop has had its time.
async fn stop_in_time(shared: &Shared<'_>, platform: Platform) {
    tokio::select! {
        reason = shared.stop.due() => shared.outbox.send_modify(|outbox| outbox.stop(reason)),
        () = shared.await_stop() => {}
    }
    let received = messages::wait_for(&shared.outbox, |outbox| outbox.is_stop_received);
    if platform == Platform::Windows {
        sleep(WINDOWS_STOP_GRACE).await;
    } else if timeout(STOP_DELIVERY, received).await.is_ok() {
        sleep(STOP_GRACE).await;
    }
}
