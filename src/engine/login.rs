//! A session's login on its host, which is made when it is needed and made again when it is lost.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::output::Events;
use crate::transport::{Connection, Dialer, Process, SessionRefused};

/// Lets a farewell reach the socket, since our process may end as soon as the run is reported.
const TIME_TO_LEAVE: Duration = Duration::from_millis(4);
const REFUSED_SESSIONS: u32 = 4;
const SESSION_PAUSE: Duration = Duration::from_millis(20);
/// A server may end a session that waits for longer.
const SPARE_LIFE: Duration = Duration::from_secs(5);

pub struct Login {
    pub dialer: Dialer,
    connection: Option<Arc<dyn Connection>>,
    /// Ends when the host has acted on our last message.
    farewell: Option<JoinHandle<()>>,
    spare: Option<Spare>,
}

/// A session that is started while the one before it runs, which saves its execution two round trips.
struct Spare {
    /// That of the execution whose command it runs.
    id: String,
    starting: AbortOnDropHandle<Result<Process>>,
    began: Instant,
}

impl Login {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, connection: None, farewell: None, spare: None }
    }

    /// The connection, made now if there is none.
    pub async fn connect(&mut self, deadline: Instant, events: &Events) -> Result<Arc<dyn Connection>> {
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        let connection = self.dialer.connect(deadline, events).await?;
        Ok(self.connection.insert(connection.into()).clone())
    }

    /// Cuts the connection, and makes another in silence.
    pub async fn reconnect(&mut self, deadline: Instant, events: &Events) -> Result<Arc<dyn Connection>> {
        self.cut();
        let connection = self.dialer.reconnect(deadline, events).await?;
        Ok(self.connection.insert(connection.into()).clone())
    }

    pub fn start_spare(&mut self, id: String, command: String) {
        self.spare = self.connection.clone().map(|connection| {
            let starting = tokio::spawn(async move { connection.start(&command, false).await });
            Spare { id, starting: AbortOnDropHandle::new(starting), began: Instant::now() }
        });
    }

    /// The id that the next execution must have, if a session is waiting for it.
    pub fn spare_id(&mut self) -> Option<String> {
        self.spare.take_if(|spare| spare.began.elapsed() > SPARE_LIFE);
        self.spare.as_ref().map(|spare| spare.id.clone())
    }

    pub async fn start(&mut self, connection: &dyn Connection, command: &str) -> Result<Process> {
        if let Some(spare) = self.spare.take()
            && let Ok(Ok(process)) = spare.starting.await
        {
            return Ok(process);
        }
        // A server that allows one session at a time refuses this one until the last has ended.
        for _ in 0..REFUSED_SESSIONS {
            match connection.start(command, false).await {
                Err(error) if error.is::<SessionRefused>() => self.await_farewell().await,
                started => return started,
            }
            sleep(SESSION_PAUSE).await;
        }
        Err(SessionRefused.into())
    }

    /// Ends the login, so that the next connection is a new one.
    pub async fn log_out(&mut self) {
        self.await_farewell().await;
        self.close().await;
    }

    async fn await_farewell(&mut self) {
        if let Some(farewell) = self.farewell.take() {
            let _ = farewell.await;
        }
    }

    pub fn cut(&mut self) {
        self.connection = None;
        self.spare = None;
    }

    pub fn set_farewell(&mut self, farewell: JoinHandle<()>) {
        self.farewell = Some(farewell);
    }

    /// sshd drops a channel's unread input when we log out, so that follows the farewell. Waiting
    /// for the host's answer here would cost every run a round trip.
    pub async fn close(&mut self) {
        self.spare = None;
        let Some(connection) = self.connection.take() else { return };
        if let Some(mut farewell) = self.farewell.take()
            && timeout(TIME_TO_LEAVE, &mut farewell).await.is_err()
        {
            tokio::spawn(async move {
                let _ = farewell.await;
                connection.close().await;
            });
        } else {
            connection.close().await;
        }
    }
}
