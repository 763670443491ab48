//! `action = "deregister"`: removes a node from the server, whether or not its host still exists.

use std::borrow::Cow;

use anyhow::Result;
use async_trait::async_trait;

use crate::engine::Session;
use crate::flavour::Job;
use crate::flavour::chef::server::registration::Registrar;
use crate::flavour::chef::server::vault::{Item, VaultAdmin};
use crate::flavour::chef::server::{Identity, Server};
use crate::output::Events;
use crate::plan::Plan;

pub struct Deregistration {
    pub server: Server,
    pub user: Identity,
    pub name: String,
    pub vaults: Vec<Item>,
}

#[async_trait]
impl Job for Deregistration {
    fn plan(&self) -> Cow<'_, Plan> {
        Cow::Owned(Plan::Steps { elevated: false, steps: Vec::new() })
    }

    async fn apply(self: Box<Self>, session: &mut Session) -> Result<()> {
        session.stop.guard(self.run(&session.events)).await
    }
}

impl Deregistration {
    async fn run(mut self, events: &Events) -> Result<()> {
        let (server, user, name) = (&mut self.server, &self.user, &self.name);
        server.connect().await?;
        super::enrolment::announce_certificate(server, events).await;
        // The client goes first: it can then read nothing, even if a vault cannot be changed.
        let was_there = Registrar { server, user, name }.remove().await?;
        let outcome = if was_there { "Removed" } else { "Already gone:" };
        events.notice(format!("{outcome} node and client {name} at {}", server.url)).await;
        VaultAdmin { server, user, client: name }.revoke(&self.vaults).await
    }
}
