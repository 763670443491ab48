//! The SSH transport.
//!
//! A [`Hop`] is one server on the way, with the [`Credentials`] to show it and the [`HostKeys`] to
//! expect of it. Logging in to a hop gives a [`Client`], on which each command has a channel.

mod algorithms;
mod channel;
mod client;
mod credentials;
mod hop;
mod host_keys;
mod login;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use client::Client;
pub use credentials::{Credentials, parse_certificate, parse_private_key};
pub use hop::Hop;
pub use host_keys::HostKeys;

use super::route::Route;
use super::{Connection, Process, Refusal, SshLogin, Transport};
use crate::net::Address;
use crate::net::Stream;
use crate::output::Events;

pub struct Ssh {
    target: Hop,
    route: Arc<Route>,
}

impl Ssh {
    pub fn new(login: SshLogin, route: Route) -> Self {
        Self { target: Hop::new(login), route: route.into() }
    }
}

impl Display for Ssh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.target, self.route)
    }
}

#[async_trait]
impl Transport for Ssh {
    async fn attempt(&self, events: &Events) -> Result<Box<dyn Connection>, Refusal> {
        let dial = || self.route.dial(&self.target.address, &self.target.user, events);
        let client = self.target.log_in(dial, events).await;
        let client = client.map_err(|refusal| self.route.adjust_retry_cost(refusal))?;
        Ok(Box::new(SshConnection { client, route: self.route.clone() }))
    }

    async fn reset(&self) {
        self.route.reset().await;
    }
}

struct SshConnection {
    client: Client,
    route: Arc<Route>,
}

#[async_trait]
impl Connection for SshConnection {
    async fn start(&self, command: &str, terminal: bool) -> Result<Process> {
        channel::start(&self.client, command, terminal).await
    }

    async fn tunnel(&self, target: &Address) -> Result<Stream> {
        Ok(self.client.forward(target).await?)
    }

    async fn silent_for(&self, limit: Duration) {
        self.client.link.silent_for(limit).await;
    }

    async fn close(&self) {
        self.client.log_out().await;
        self.route.close().await;
    }
}
