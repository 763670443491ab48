//! Follows an execution over one session after another.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::execution::{Shared, Terminal};
use super::follower::Follower;
use super::messages::{self, Progress};
use super::sending::{UnixSender, send_to_windows};
use super::{Execution, SILENCE};
use crate::engine::compile::launcher::{self, Resumption};
use crate::output::{Event, Events};
use crate::transport::{Exit, Output, Process};

/// A stop that is not answered within this time is sent again over a new connection.
const STOP_ANSWER: Duration = Duration::from_secs(1);
/// How long we try to come back for the clean-up alone, once the ending is known.
const LAST_RETURN: Duration = Duration::from_secs(10);

/// The channels of the current session.
pub(super) struct Channels {
    /// `None` once it is closed.
    input: Option<mpsc::Sender<Bytes>>,
    output: mpsc::Receiver<Output>,
    terminal: Option<Terminal>,
}

/// The time since a session last got the run any further.
#[derive(Default)]
pub(super) struct Outage {
    deadline: Option<Instant>,
    failed_sessions: u32,
    is_announced: bool,
}

impl Channels {
    pub fn new(Process { input, output }: Process) -> Self {
        Self { input: Some(input), output, terminal: None }
    }

    /// Lets the keeper go, and waits for the session to end.
    pub async fn say_goodbye(mut self) {
        if let Some(input) = &self.input
            && input.send("bye\n".into()).await.is_ok()
        {
            while self.output.recv().await.is_some_and(|output| !matches!(output, Output::Exit(_))) {}
        }
    }
}

impl Outage {
    pub fn note_progress(&mut self) {
        self.deadline = None;
        self.failed_sessions = 0;
    }

    pub async fn announce(&mut self, reason: String, events: &Events) {
        if !std::mem::replace(&mut self.is_announced, true) {
            events.emit(Event::Waiting { reason }).await;
        }
    }

    pub async fn end(&mut self, events: &Events) {
        if std::mem::take(&mut self.is_announced) {
            events.notice("The connection is back").await;
        }
    }
}

impl Execution<'_> {
    pub(super) async fn follow(
        &mut self,
        shared: &Shared<'_>,
        follower: &mut Follower<'_>,
        channels: &mut Channels,
    ) {
        let mut outage = Outage::default();
        loop {
            self.follow_session(shared, follower, channels, &mut outage).await;
            let Some(cause) = follower.end_session() else { return };
            shared.outbox.send_modify(|outbox| outbox.progress = Progress::Starting);
            channels.terminal = None;
            for update in follower.take_updates() {
                self.carry_out(update, shared, &mut outage, &mut channels.terminal).await;
            }
            match self.come_back(cause, shared, follower, &mut outage).await {
                Ok(process) => *channels = Channels::new(process),
                Err(error) => return follower.give_up(format!("{error:#}")),
            }
        }
    }

    /// Starts another session, over another connection.
    async fn come_back(
        &mut self,
        mut cause: String,
        shared: &Shared<'_>,
        follower: &Follower<'_>,
        outage: &mut Outage,
    ) -> Result<Process> {
        let is_decided = follower.monitor().is_decided() || follower.monitor().is_over();
        let patience = self.login.dialer.timeout.min(if is_decided { LAST_RETURN } else { Duration::MAX });
        let deadline = *outage.deadline.get_or_insert_with(|| Instant::now() + patience);
        if !is_decided && !shared.outbox.borrow().is_stopping {
            outage.announce(cause.clone(), self.events).await;
        }
        let command = launcher::command(&shared.input.greeting(follower.session()));
        loop {
            let pause = Duration::from_millis(100) * (2_u32.pow(outage.failed_sessions.min(5)) - 1);
            outage.failed_sessions += 1;
            if Instant::now() + pause >= deadline {
                return Err(anyhow!("The host does not keep a session open\nLast cause: {cause}"));
            }
            sleep(pause).await;
            self.connection = self.login.reconnect(deadline, self.events).await?;
            match self.connection.start(&command, false).await {
                Ok(process) => return Ok(process),
                Err(error) => cause = format!("{error:#}"),
            }
        }
    }

    async fn follow_session(
        &mut self,
        shared: &Shared<'_>,
        follower: &mut Follower<'_>,
        Channels { input, output, terminal }: &mut Channels,
        outage: &mut Outage,
    ) {
        let connection = self.connection.clone();
        let (greeting, boot_id) =
            (shared.input.greeting(follower.session()), follower.boot_id().map(str::to_owned));
        let resumption =
            Resumption { greeting: &greeting, boot_id: boot_id.as_deref(), position: follower.position() };
        let resumption = (follower.session() > 0).then_some(&resumption);
        let sending = async {
            match (&shared.program.launcher, &*input) {
                (Some(launcher), Some(input)) => {
                    let sender =
                        UnixSender { shared, launcher, connection: &*connection, greeting: &greeting, input };
                    sender.send_all(resumption).await;
                }
                _ => send_to_windows(shared, input).await,
            }
            pending().await
        };

        // A false alarm before the greeting could repeat for ever, since sshd is silent while PAM works.
        let mut silence = pin!(
            async {
                shared.await_greeting().await;
                connection.silent_for(SILENCE).await;
            }
            .fuse()
        );
        let mut unanswered_stop = pin!(await_unanswered_stop(shared).fuse());
        let reading = async {
            loop {
                let wait = follower.next_wait(Instant::now());
                for update in follower.take_updates() {
                    self.carry_out(update, shared, outage, terminal).await;
                }
                let Some(wait) = wait else { return };
                let sent_before = shared.upload.sent();
                let lost = |cause: &str| Output::Exit(Exit::Lost(cause.into()));
                let received = tokio::select! {
                    biased;
                    received = output.recv() => received,
                    received = receive_from(terminal) => {
                        follower.receive_from_terminal(received, Instant::now());
                        continue;
                    }
                    () = &mut silence, if follower.can_spare_link() => {
                        Some(lost(&format!("the host has not answered for {} seconds", SILENCE.as_secs())))
                    }
                    () = &mut unanswered_stop, if follower.can_spare_link() => Some(lost("the host does not answer")),
                    () = sleep(wait) => {
                        if shared.upload.sent() != sent_before || follower.receive_silence(wait) {
                            continue;
                        }
                        None
                    }
                };
                let Some(received) = received else { return };
                follower.set_delivery(shared.upload.delivery(shared.input.follow_timeout));
                follower.receive(received, Instant::now());
            }
        };
        tokio::select! {
            () = reading => {}
            () = sending => {}
        }
    }
}

async fn receive_from(terminal: &mut Option<Terminal>) -> Output {
    if let Some(Terminal { process, .. }) = terminal
        && let Some(output) = process.output.recv().await
    {
        return output;
    }
    pending().await
}

/// Never resolves in a session that was itself started to deliver the stop.
fn await_unanswered_stop(shared: &Shared<'_>) -> impl Future<Output = ()> {
    let is_for_stop = shared.outbox.borrow().is_stopping;
    async move {
        shared.await_stop().await;
        let received = messages::wait_for(&shared.outbox, |outbox| outbox.is_stop_received);
        if is_for_stop || timeout(STOP_ANSWER, received).await.is_ok() {
            pending::<()>().await;
        }
    }
}
