//! A remote shell: the requests of one login, over as many channels as are in use at once.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::channel::{Channel, Endpoint};
use super::soap::{Fault, Reply, Request};
use crate::output::Events;

pub struct Shell {
    pub endpoint: Arc<Endpoint>,
    id: String,
    idle: Mutex<Vec<Channel>>,
    events: Events,
}

impl Shell {
    pub async fn create(endpoint: Arc<Endpoint>, mut channel: Channel, events: Events) -> Result<Self> {
        let reply = channel.post(&endpoint, Request::Create.envelope(&endpoint.url(), None)).await?;
        let id = reply.shell_id.context("the listener's reply names no shell")?;
        Ok(Self { endpoint, id, idle: vec![channel].into(), events })
    }

    /// Sends a request once. A channel whose exchange is abandoned is dropped with it.
    pub async fn ask(&self, request: Request<'_>) -> Result<Reply> {
        self.ask_over(self.channel().await?, request).await
    }

    /// After a break, the idle channels and the route may be as dead as the channel that broke.
    pub async fn reset(&self) {
        self.idle.lock().expect("no holder panics").clear();
        self.endpoint.route.reset().await;
    }

    pub async fn ask_over(&self, mut channel: Channel, request: Request<'_>) -> Result<Reply> {
        let reply =
            channel.post(&self.endpoint, request.envelope(&self.endpoint.url(), Some(&self.id))).await;
        // A request that was too large was not unsealed, so the ciphers are out of step.
        if reply
            .as_ref()
            .err()
            .is_none_or(|error| Fault::code_of(error).is_some_and(|code| code != Fault::TOO_LARGE))
        {
            self.idle.lock().expect("no holder panics").push(channel);
        }
        reply
    }

    pub async fn channel(&self) -> Result<Channel> {
        loop {
            let Some(mut channel) = self.idle.lock().expect("no holder panics").pop() else {
                return Ok(self.endpoint.open(&self.events).await?);
            };
            if channel.is_usable().await {
                return Ok(channel);
            }
        }
    }
}
