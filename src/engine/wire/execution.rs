//! One execution of a program: sends its input, and carries out what the monitor makes of its output.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::greeting;
use super::monitor::{DRAIN_GRACE, Ending, Monitor, Update};
use super::upload::Upload;
use crate::base::{Platform, Secret};
use crate::engine::compile::{CompileInput, Program, posix};
use crate::engine::stop::Stop;
use crate::engine::transcript::Transcript;
use crate::engine::{Report, Settings};
use crate::output::{Events, Verdict};
use crate::plan::{OutputTarget, Task};
use crate::transport::{Connection, Output, Process};

/// How long the host gets to stop a step and clean up.
const STOP_GRACE: Duration = Duration::from_millis(2500);
/// There it may take a further login, and programs start slowly.
const WINDOWS_STOP_GRACE: Duration = Duration::from_secs(8);

/// What the host has said about itself.
#[derive(Default)]
pub struct HostFacts {
    pub boot_id: Option<String>,
    /// A staging folder whose removal has not been confirmed.
    pub stage: Option<String>,
}

/// The parts of a session that one execution uses.
pub struct Execution<'a> {
    pub connection: &'a dyn Connection,
    pub settings: &'a Settings,
    pub events: &'a Events,
    pub stop: &'a Stop,
    pub transcript: &'a mut Transcript,
    pub facts: &'a mut HostFacts,
    pub report: &'a mut Report,
}

/// What the reading side asks of the sending side. It asks for a password once, and only its first
/// reason to stop counts.
enum Request {
    Send(Bytes),
    Stop(String),
}

/// The reading side of an execution.
struct Reader<'a> {
    input: &'a CompileInput,
    upload: &'a Upload<'a>,
    outputs: SelectAll<BoxStream<'static, Output>>,
    /// Keeps the channel of a terminal open.
    terminal_input: Option<mpsc::Sender<Bytes>>,
    requests: mpsc::Sender<Request>,
    started: Instant,
}

impl Execution<'_> {
    pub async fn run(mut self, input: &CompileInput, program: &Program, process: Process) -> Ending {
        let Process { input: stdin, output } = process;
        let is_windows = self.settings.platform == Platform::Windows;
        let upload = Upload::new(program, self.events);
        if input.greeting().is_none() {
            upload.start();
        }
        let (requests, requested) = mpsc::channel(2);
        let mut monitor = Monitor::new(input, self.settings.idle_timeout, is_windows);
        let mut reader = Reader {
            input,
            upload: &upload,
            outputs: SelectAll::from_iter([as_stream(output)]),
            terminal_input: None,
            requests,
            started: Instant::now(),
        };

        let mut stop_reason = None;
        let (connection, stop) = (self.connection, self.stop);
        let sender = async {
            stop_reason = Some(tokio::select! {
                reason = serve(upload.send_all(program, connection, &stdin), requested, &stdin) => reason,
                reason = stop.due() => reason,
            });
            // The end of its input is what stops the host.
            drop(stdin);
            sleep(if is_windows { WINDOWS_STOP_GRACE } else { STOP_GRACE }).await;
        };
        tokio::select! {
            () = sender => {}
            () = self.follow(&mut monitor, &mut reader) => {}
        }

        // A reader that has stalled must not hold up the end.
        let _ = timeout(DRAIN_GRACE, self.transcript.finish()).await;
        if monitor.is_output_held() && stop_reason.is_none() {
            self.events
                .notice("A background process still holds the output; what it prints now is discarded")
                .await;
        }
        monitor.into_ending(stop_reason, upload.is_sent())
    }

    async fn follow(&mut self, monitor: &mut Monitor<'_>, reader: &mut Reader<'_>) {
        self.transcript.begin_login().await;
        while let Some(wait) = monitor.next_wait(Instant::now()) {
            self.carry_out(monitor, reader).await;
            let sent_before = reader.upload.sent();
            match timeout(wait, reader.outputs.next()).await {
                Ok(Some(output)) => monitor.receive(output, Instant::now()),
                Ok(None) => return,
                Err(_) if reader.upload.sent() != sent_before || monitor.receive_silence(wait) => {}
                Err(_) => return,
            }
            self.carry_out(monitor, reader).await;
        }
    }

    async fn carry_out(&mut self, monitor: &mut Monitor<'_>, reader: &mut Reader<'_>) {
        for update in monitor.take_updates() {
            match update {
                Update::Greeted => reader.upload.start(),
                Update::BootId(boot_id) => self.facts.boot_id = Some(boot_id),
                Update::Stage(stage) => {
                    reader.upload.stage.send_replace(stage.clone());
                    self.facts.stage = Some(stage);
                }
                Update::TerminalWanted => {
                    if let Err(error) = self.open_terminal(reader).await {
                        reader
                            .request(Request::Stop(format!("Cannot get a terminal on the host: {error:#}")));
                    }
                }
                Update::PasswordWanted => {
                    let Secret(password) = self.settings.sudo_password.clone().unwrap_or_default();
                    reader.request(Request::Send(
                        format!("{}\n", password.trim_end_matches(['\r', '\n'])).into(),
                    ));
                }
                Update::Text(text) => self.transcript.push(&text).await,
                Update::SyntaxError => {
                    self.transcript.begin_step(&OutputTarget::Console).await;
                    self.transcript.begin_users_output();
                }
                Update::StepStarted(index) => self.start_step(index, reader).await,
                Update::CommandStarted => self.transcript.begin_users_output(),
                Update::StepSkipped(index) => self.end_step(index, Verdict::Skipped, None).await,
                Update::StepPassed { step, code, value } => {
                    let policy = reader.input.step(step).map(|step| step.policy()).unwrap_or_default();
                    if let Some(meaning) = policy.meaning(code) {
                        self.events.warn(meaning);
                    }
                    self.report.steps[step].value = value;
                    self.end_step(step, Verdict::Done, Some(code)).await;
                }
                Update::Leftover(path) => self.events.warn(format!("Could not remove {path} from the host")),
                Update::CleanedUp => self.facts.stage = None,
                Update::Stop(reason) => reader.request(Request::Stop(reason)),
            }
        }
    }

    async fn start_step(&mut self, index: usize, reader: &mut Reader<'_>) {
        let Some(step) = reader.input.step(index) else { return };
        // Files are on their way from the start, so the upload is part of their step.
        let includes_upload = index == reader.input.first_index && matches!(step.task, Task::Place(_));
        let started =
            self.report.start_step(index, if includes_upload { reader.started } else { Instant::now() });
        self.transcript.finish().await;
        self.events.emit(started).await;
        self.transcript
            .begin_step(step.command().map_or(&OutputTarget::Console, |command| &command.output))
            .await;
    }

    pub(super) async fn end_step(&mut self, index: usize, verdict: Verdict, code: Option<i64>) {
        let ended = self.report.end_step(index, verdict, code);
        self.transcript.finish().await;
        self.events.emit(ended).await;
    }

    async fn open_terminal(&self, reader: &mut Reader<'_>) -> Result<()> {
        let Process { input, output } = greeting::start_unix_channel(self.connection, true).await?;
        input
            .send(posix::terminal_input(reader.input, self.facts.stage.as_deref().unwrap_or_default()).into())
            .await?;
        reader.outputs.push(as_stream(output));
        reader.terminal_input = Some(input);
        Ok(())
    }
}

impl Reader<'_> {
    fn request(&self, request: Request) {
        let _ = self.requests.try_send(request);
    }
}

/// Uploads and answers the reading side, until there is a reason to stop.
async fn serve(
    upload: impl Future<Output = Result<()>>,
    mut requests: mpsc::Receiver<Request>,
    stdin: &mpsc::Sender<Bytes>,
) -> String {
    let mut upload = std::pin::pin!(upload.fuse());
    loop {
        tokio::select! {
            Err(error) = &mut upload => return format!("{error:#}"),
            request = requests.recv() => match request {
                // The host asks for nothing until it has the whole upload.
                Some(Request::Send(bytes)) => drop(stdin.send(bytes).await),
                Some(Request::Stop(reason)) => return reason,
                None => unreachable!("the reading side outlives this"),
            },
        }
    }
}

fn as_stream(mut output: mpsc::Receiver<Output>) -> BoxStream<'static, Output> {
    stream::poll_fn(move |cx| output.poll_recv(cx)).boxed()
}
