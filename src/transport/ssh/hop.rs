//! One SSH server on the way: the target or the bastion.

use std::fmt::{self, Display};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::timeout;

use super::client::{Client, HandshakeError};
use super::credentials::Credentials;
use super::host_keys::{HostKeys, fingerprint};
use super::login;
use crate::net::{Address, Stream};
use crate::output::Events;
use crate::transport::RefusalKind::{Login, Unreachable};
use crate::transport::{Refusal, SshLogin};

/// Doubled after each stall, twice at most, in case the host is only slow.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(8);
/// A server with broken DNS, or a key that wants a touch, takes long.
const LOGIN_DEADLINE: Duration = Duration::from_secs(40);

pub struct Hop {
    pub address: Address,
    pub user: String,
    credentials: Credentials,
    host_keys: Mutex<HostKeys>,
    forward_agent: bool,
    expects_downloads: bool,
    stalls: AtomicU32,
    /// A server allows few tries, so the next attempt goes on where this one stopped.
    next_agent_key: AtomicUsize,
}

impl Hop {
    pub fn new(
        SshLogin { address, user, credentials, host_keys, forward_agent, expects_downloads }: SshLogin,
    ) -> Self {
        Self {
            address,
            user,
            credentials,
            host_keys: host_keys.into(),
            forward_agent,
            expects_downloads,
            stalls: AtomicU32::default(),
            next_agent_key: AtomicUsize::default(),
        }
    }

    /// Makes one attempt, over a stream from `dial`.
    pub async fn log_in<F>(&self, dial: impl Fn() -> F, events: &Events) -> Result<Client, Refusal>
    where
        F: Future<Output = Result<Stream, Refusal>>,
    {
        let host_keys = self.host_keys.lock().expect("no holder panics").clone();
        let mut shaken = self.shake_hands(dial().await?, &host_keys, host_keys.has_authorities()).await;
        if let Err(HandshakeError::Certificate(complaint)) = shaken {
            // The pin may be one of the host's plain keys.
            shaken = match self.shake_hands(dial().await?, &host_keys, false).await {
                Err(HandshakeError::Key(_)) => Err(HandshakeError::Key(complaint)),
                other => other,
            };
        }
        let mut client = shaken.map_err(Refusal::from)?;

        let login = login::authenticate(&mut client, &self.user, &self.credentials, &self.next_agent_key);
        let answered = timeout(LOGIN_DEADLINE, login).await;
        answered.map_err(|_| Login.because("the host did not answer the login"))??;

        if host_keys.accepts_any() {
            let key = client.host_key();
            let notice = format!("Host key of {}, not verified: {}", self.address, fingerprint(&key));
            self.host_keys.lock().expect("no holder panics").hold(key);
            events.notice(notice).await;
        }
        Ok(client)
    }

    async fn shake_hands(
        &self,
        stream: Stream,
        host_keys: &HostKeys,
        certificates: bool,
    ) -> Result<Client, HandshakeError> {
        let deadline = HANDSHAKE_DEADLINE * (1 << self.stalls.load(Relaxed).min(2));
        let handshake = Client::shake_hands(
            stream,
            &self.address.host,
            host_keys,
            certificates,
            self.forward_agent,
            self.expects_downloads,
        );
        timeout(deadline, handshake).await.unwrap_or_else(|_| {
            self.stalls.fetch_add(1, Relaxed);
            let stalled = Unreachable.because("the port is open, but the SSH handshake stalls");
            Err(HandshakeError::Other(stalled))
        })
    }
}

impl Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{} (SSH: {})", self.user, self.address, self.credentials.describe())
    }
}
