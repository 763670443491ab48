//! One execution of a program: sends its input, and ends that input to stop it.

use std::time::Duration;

use anyhow::{Error, Result};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Settings;
use super::follower::Follower;
use super::markers::StepExit;
use super::program::{Order, Program};
use super::stop::Stop;
use super::transcript::Transcript;
use super::upload::Progress;
use crate::event::{Event, Events, Verdict};
use crate::transport::{Connection, Platform, Process};

/// How long the host gets to stop a step and clean up.
const STOP_GRACE: Duration = Duration::from_millis(2500);
/// There it may take a further login, and programs start slowly.
const WINDOWS_STOP_GRACE: Duration = Duration::from_secs(8);

/// How an execution ended. Steps are counted from its first.
pub enum Ending {
    Completed,
    /// The host stopped at a code that is not simply success.
    Exited {
        step: usize,
        exit: StepExit,
    },
    /// The host's shell refuses this one of the scripts whose syntax it checked.
    Invalid {
        script: usize,
    },
    /// A step could not place its files, or could not start its command.
    Failed {
        step: usize,
    },
    /// Contact ended, in this step if one was known to be running.
    Broken {
        step: Option<usize>,
        cause: String,
    },
    /// No command can have started.
    NotStarted(String),
    NeedsTerminal,
}

/// What the host has said about itself.
#[derive(Default)]
pub struct HostFacts {
    pub boot_id: Option<String>,
    /// A staging folder whose removal has not been confirmed.
    pub stage: Option<String>,
    /// When the latest step began.
    pub step_began: Option<Instant>,
    /// How many of the execution's steps are behind it.
    pub passed: usize,
    /// The exit code of the latest of those, unless it was skipped.
    pub passing_code: Option<i64>,
}

pub struct Execution<'a> {
    pub connection: &'a dyn Connection,
    pub order: &'a Order,
    pub settings: &'a Settings,
    pub events: &'a Events,
    pub stop: &'a Stop,
    pub transcript: &'a mut Transcript,
    pub facts: &'a mut HostFacts,
}

/// What the reading side asks of the sending side.
pub enum Request {
    Send(Bytes),
    Stop(Error),
}

impl Execution<'_> {
    pub async fn run(self, program: Program, Process { input, output }: Process) -> Result<Ending> {
        let (connection, stop, progress) = (self.connection, self.stop, Progress::new(&program, self.events));
        let grace = if self.settings.platform == Platform::Windows { WINDOWS_STOP_GRACE } else { STOP_GRACE };
        let (requests, requested) = mpsc::unbounded_channel();
        let mut follower = Follower::new(self, &program, output, requests, &progress);

        let mut stop_reason = None;
        let sender = async {
            let upload = progress.upload(&program, connection, &input);
            stop_reason = Some(tokio::select! {
                reason = serve(upload, requested, &input) => reason,
                reason = stop.due() => reason,
            });
            // The end of its input is what stops the host.
            drop(input);
            sleep(grace).await;
        };
        tokio::select! {
            () = sender => {}
            () = follower.follow() => {}
        }
        follower.conclude(stop_reason).await
    }
}

/// Uploads and answers the follower, until there is a reason to stop.
async fn serve(
    upload: impl Future<Output = Result<()>>,
    mut requests: mpsc::UnboundedReceiver<Request>,
    input: &mpsc::Sender<Bytes>,
) -> Error {
    let mut upload = std::pin::pin!(upload.fuse());
    loop {
        tokio::select! {
            Err(error) = &mut upload => return error,
            request = requests.recv() => match request {
                // The host asks for nothing until it has the whole upload.
                Some(Request::Send(bytes)) => drop(input.send(bytes).await),
                Some(Request::Stop(reason)) => return reason,
                None => unreachable!("the follower outlives this"),
            },
        }
    }
}

impl HostFacts {
    pub fn step_ended(&self, label: &str, verdict: Verdict) -> Event {
        let duration = self.step_began.map(|began| began.elapsed()).unwrap_or_default();
        Event::StepEnded { label: label.to_owned(), verdict, duration }
    }
}
