//! Takes a host from nothing to a registered, converged node.
//!
//! The order matters. Nothing on the server changes until the host has answered, another
//! machine's identity is not touched until the client is installed, and a registration whose key
//! never reached the host is undone.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use rsa::{PrivateKey, PublicKey};
use tokio::task::JoinHandle;

use super::access::Access;
use super::arguments::ChefClient;
use super::host::Host;
use super::steps::{CONFIGURATION, Steps};
use crate::engine::{Report, Session, StepReport};
use crate::flavour::Job;
use crate::flavour::chef::server::registration::{Node, Records, Registrar};
use crate::flavour::chef::server::vault::VaultAdmin;
use crate::flavour::chef::server::{self, Identity, Server, Unreachable, generate_key, parse_private_key};
use crate::net::tls;
use crate::output::Events;
use crate::plan::{Command, OutputTarget, Plan, Step};

/// Short enough to fit within an interrupt.
const UNDO_DEADLINE: Duration = Duration::from_secs(5);

pub struct Enrolment {
    access: Access,
    host: Host,
    node: Node,
    steps: Steps,
    skip_register: bool,
    recreate: bool,
    fetch_certificates: bool,
    /// The host's HTTP proxy, HTTPS proxy and bypass list.
    proxies: (Option<String>, Option<String>, Vec<String>),
}

#[async_trait]
impl Job for Enrolment {
    fn plan(&self) -> Cow<'_, Plan> {
        self.steps.plan()
    }

    async fn apply(self: Box<Self>, session: &mut Session) -> Result<()> {
        self.run(session).await
    }
}

impl Enrolment {
    pub fn new(arguments: &ChefClient, access: Access, host: Host, node: Node, steps: Steps) -> Self {
        Self {
            access,
            host,
            node,
            steps,
            skip_register: arguments.skip_register,
            recreate: arguments.recreate_client,
            fetch_certificates: arguments.fetch_chef_certificates,
            proxies: (
                arguments.http_proxy.clone(),
                arguments.https_proxy.clone(),
                arguments.no_proxy.clone(),
            ),
        }
    }

    async fn run(mut self, session: &mut Session) -> Result<()> {
        let Some(user) = self.access.user.clone() else {
            if self.fetch_certificates {
                self.survey(session).await?;
            }
            return Box::new(self.steps).apply(session).await;
        };
        // Making a key takes about as long as connecting.
        let new_key = (!self.skip_register).then(|| tokio::task::spawn_blocking(generate_key));
        let records = self.survey(session).await?.context("a user looks the name up")?;
        self.steps.begin(session).await?;

        let key = match new_key {
            Some(new_key) => self.register(session, &user, &records, new_key).await?,
            None => {
                let key = records.client.and_then(|client| client.key);
                let key = key.with_context(|| {
                    format!("The server has no client {}, yet skip_register is set", self.node.name)
                })?;
                self.set_up(session).await.into_result().map(drop)?;
                key
            }
        };
        if !self.access.vaults.is_empty() {
            self.follow_connection(session).await?;
            let mut admin =
                VaultAdmin { server: &mut self.access.server, user: &user, client: &self.node.name };
            session.stop.guard(admin.grant(&self.access.vaults, &key)).await?;
            session.events.notice(format!("Granted {} vault item(s)", self.access.vaults.len())).await;
            let converge = std::mem::take(&mut self.steps.converge);
            self.steps.run(session, converge).await.into_result().map(drop)?;
        }
        Ok(())
    }

    /// Installs and configures. It converges too, unless vaults must be granted in between.
    async fn set_up(&mut self, session: &mut Session) -> Report {
        let mut steps = self.steps.take_setup();
        if self.access.vaults.is_empty() {
            steps.append(&mut self.steps.converge);
        }
        self.steps.run(session, steps).await
    }

    /// Reads from the server while connecting to the host, and through the host if need be.
    async fn survey(&mut self, session: &mut Session) -> Result<Option<Records>> {
        let stop = session.stop.clone();
        let direct = async {
            match stop.guard(self.read_server()).await {
                Err(error) if error.is::<Unreachable>() => Ok(Err(error)),
                other => other.map(Ok),
            }
        };
        let records = match tokio::try_join!(direct, session.connect())? {
            (Ok(records), _) => records,
            (Err(unreachable), connection) => {
                session
                    .events
                    .notice("This machine cannot reach the Chef Server, so requests go through the host")
                    .await;
                self.go_through(connection);
                stop.guard(self.read_server()).await.map_err(|error| {
                    if error.is::<Unreachable>() { anyhow::anyhow!("{unreachable}\n{error}") } else { error }
                })?
            }
        };
        announce_certificate(&self.access.server, &session.events).await;
        self.steps.files.files.extend(self.host.certificate_files(&self.access.server.fetched));
        Ok(records)
    }

    async fn read_server(&mut self) -> Result<Option<Records>> {
        let Access { server, user, vaults, .. } = &mut self.access;
        server.connect().await?;
        let (Some(user), name) = (&*user, &self.node.name) else {
            return Ok(None);
        };
        let records = Registrar { server, user, name }.look_up().await?;
        VaultAdmin { server, user, client: name }.check(vaults).await?;
        Ok(Some(records))
    }

    fn go_through(&mut self, connection: Arc<dyn crate::transport::Connection>) {
        let (http, https, bypass) = &self.proxies;
        let proxies = server::proxies(&self.access.server.url, http.as_deref(), https.as_deref(), bypass);
        self.access.server.go_through(connection, proxies);
    }

    /// The session may have reconnected since the server was last reached through it.
    async fn follow_connection(&mut self, session: &mut Session) -> Result<()> {
        if !self.access.server.is_direct() {
            self.go_through(session.connect().await?);
        }
        Ok(())
    }

    /// Gives the host its identity and sets it up. Returns the client's key.
    async fn register(
        &mut self,
        session: &mut Session,
        user: &Identity,
        records: &Records,
        new_key: JoinHandle<Result<Arc<PrivateKey>>>,
    ) -> Result<PublicKey> {
        let name = self.node.name.clone();
        if let Some(key) = self.key_on_host(session, records).await? {
            session.events.notice(format!("The host is {name} already, and keeps its key")).await;
            let client = Identity { name: name.clone(), key };
            let saved = records.node.as_ref();
            let record = saved.map_or_else(|| self.node.new_record(), |saved| self.node.applied_to(saved));
            if saved != Some(&record) {
                self.follow_connection(session).await?;
                let mut registrar = Registrar { server: &mut self.access.server, user, name: &name };
                session.stop.guard(registrar.save_node(&client, record, saved)).await?;
            }
            self.set_up(session).await.into_result().map(drop)?;
            return Ok(client.key.to_public_key());
        }
        if records.client.is_some() || records.node.is_some() {
            if !self.recreate {
                let kind = if records.client.is_some() { "client" } else { "node" };
                bail!(
                    "The {kind} {name} belongs to another machine\nSet recreate_client = true to take the name over."
                );
            }
            let install = std::mem::take(&mut self.steps.install);
            if !install.is_empty() {
                self.steps.run(session, install).await.into_result().map(drop)?;
            }
        }

        let client = Identity { name: name.clone(), key: new_key.await?? };
        let public_key = client.key.to_public_key();
        let pem = client.key.to_pkcs1_pem(LineEnding::LF)?.to_string();
        session.events.secrets.add(&pem);
        self.steps.files.files.push(self.host.file("client.pem", pem));
        let result = async {
            self.follow_connection(session).await?;
            session.stop.guard(self.create_records(user, &client, records)).await?;
            session.events.notice(format!("Registered {name} at {}", self.access.server.url)).await;
            anyhow::Ok(self.set_up(session).await)
        };
        let result = result.await;

        let configuration = result.as_ref().ok().and_then(|report| report.step(CONFIGURATION));
        let is_delivered = configuration.is_some_and(StepReport::has_passed);
        if !is_delivered || records.client.is_some() {
            let settle = async {
                // A run that is being stopped makes no new connection, and uses the one it has.
                let _ = self.follow_connection(session).await;
                let mut registrar = Registrar { server: &mut self.access.server, user, name: &name };
                if is_delivered {
                    registrar.delete_further_keys().await
                } else {
                    registrar.restore(records, &public_key).await
                }
            };
            if let Err(error) =
                tokio::time::timeout(UNDO_DEADLINE, settle).await.context("no answer").flatten()
            {
                let risk =
                    if is_delivered { "further keys of the old machine" } else { "a key that no host has" };
                session.events.warn(format!("The client {name} may be left with {risk}\n{error:#}"));
            }
        }
        result?.into_result().map(|_| public_key)
    }

    async fn create_records(&mut self, user: &Identity, client: &Identity, records: &Records) -> Result<()> {
        let mut registrar = Registrar { server: &mut self.access.server, user, name: &client.name };
        match records.client {
            Some(_) => registrar.replace_key(&client.key.to_public_key()).await?,
            None => registrar.create_client(&client.key.to_public_key()).await?,
        }
        registrar.save_node(client, self.node.new_record(), records.node.as_ref()).await
    }

    /// The host's own key, if it is the one that the server knows under our name.
    async fn key_on_host(&self, session: &mut Session, records: &Records) -> Result<Option<Arc<PrivateKey>>> {
        let Some(known) = records.client.as_ref().and_then(|client| client.key.as_ref()) else {
            return Ok(None);
        };
        let read = Command {
            script: self.host.print(&self.host.path("client.pem")),
            output: OutputTarget::Captured,
            ..Command::default()
        };
        let read = Step::run("identity", "Check the host's identity", read);
        let report = self.steps.run(session, vec![read]).await.into_result()?;
        let pem = report.step("identity").and_then(|step| step.value.as_deref());
        let pem = String::from_utf8_lossy(pem.unwrap_or_default());
        session.events.secrets.add(&pem);
        Ok(parse_private_key(&pem).ok().filter(|key| key.to_public_key() == *known))
    }
}

pub async fn announce_certificate(server: &Server, events: &Events) {
    if let Some(certificate) = server.fetched.first() {
        let fingerprint = tls::fingerprint(certificate);
        events
            .notice(format!(
                "Trusting the certificate of {}, not verified: SHA-256 {fingerprint}",
                server.url.address()
            ))
            .await;
    }
}
