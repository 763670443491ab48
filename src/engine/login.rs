//! A session's login on its host, which is made when it is needed and made again when it is lost.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::output::Events;
use crate::transport::{Connection, Dialer};

/// Lets a farewell reach the socket, since our process may end as soon as the run is reported.
const TIME_TO_LEAVE: Duration = Duration::from_millis(4);

pub struct Login {
    pub dialer: Dialer,
    connection: Option<Arc<dyn Connection>>,
    /// Ends when the host has acted on our last message.
    farewell: Option<JoinHandle<()>>,
}

impl Login {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, connection: None, farewell: None }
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

    pub fn cut(&mut self) {
        self.connection = None;
    }

    pub fn set_farewell(&mut self, farewell: JoinHandle<()>) {
        self.farewell = Some(farewell);
    }

    /// sshd drops a channel's unread input when we log out, so that follows the farewell. Waiting
    /// for the host's answer here would cost every run a round trip.
    pub async fn close(&mut self) {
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
