//! An encrypted session with one server, and russh's callbacks for it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use russh::client::{self, ChannelOpenHandle, DisconnectReason, Handle, Msg, Session};
use russh::keys::PublicKeyOrCertificate;
use russh::keys::agent::AgentSessionBinding;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::{Channel, ChannelOpenFailure, Disconnect};
use tokio_util::sync::CancellationToken;

use super::algorithms;
use super::host_keys::HostKeys;
use crate::base::os;
use crate::net::Address;
use crate::net::Stream;
use crate::transport::Refusal;
use crate::transport::RefusalKind::{Fatal, Login, Unreachable};
use crate::transport::link::{KEEPALIVE, Link, LinkGuard};
use crate::transport::route::plain_reason;

/// How much output may wait for a slow reader, per command.
const WINDOW: u32 = 1 << 20;
/// A window is all that can arrive in one round trip, and a download has no slow reader.
const DOWNLOAD_WINDOW: u32 = 8 << 20;

pub struct Client {
    pub(super) handle: Handle<Callbacks>,
    pub(super) shared: Arc<Shared>,
    pub(super) link: LinkGuard,
}

/// What the callbacks and the rest of the transport tell each other.
#[derive(Default)]
pub(super) struct Shared {
    pub forward_agent: bool,
    binding: OnceLock<AgentSessionBinding>,
    host_key: OnceLock<KeyData>,
    end_reason: OnceLock<String>,
    ended: CancellationToken,
}

pub(super) enum HandshakeError {
    Key(anyhow::Error),
    Certificate(anyhow::Error),
    Other(Refusal),
}

impl Client {
    pub(super) async fn shake_hands(
        stream: Stream,
        host: &str,
        host_keys: &HostKeys,
        certificates: bool,
        forward_agent: bool,
        expects_downloads: bool,
    ) -> Result<Self, HandshakeError> {
        let mut config = client::Config::default();
        config.preferred = algorithms::preferred(&host_keys.algorithms(), certificates);
        config.window_size = if expects_downloads { DOWNLOAD_WINDOW } else { WINDOW };
        config.keepalive_interval = Some(KEEPALIVE);
        // The link does the counting.
        config.keepalive_max = 0;
        // Old servers have no group of russh's 3072 bits.
        config.gex = client::GexParams::for_client_config(2048, 3072, 8192)?;
        let shared = Arc::new(Shared { forward_agent, ..Shared::default() });
        let callbacks =
            Callbacks { host: host.to_owned(), host_keys: host_keys.clone(), shared: shared.clone() };
        let (link, guard) = Link::new(stream);
        let handle = client::connect_stream(config.into(), link, callbacks).await?;
        if let Some(binding) = handle.agent_session_binding() {
            shared.binding.get_or_init(|| binding.clone());
        }
        Ok(Self { handle, shared, link: guard })
    }

    pub(super) fn host_key(&self) -> KeyData {
        self.shared.host_key.get().cloned().expect("a handshake checks the key")
    }

    pub fn is_open(&self) -> bool {
        !self.handle.is_closed()
    }

    /// Has the server connect to `target` for us.
    pub async fn forward(&self, target: &Address) -> Result<Stream, Refusal> {
        let opened = self.handle.channel_open_direct_tcpip(&target.host, target.port.into(), "127.0.0.1", 0);
        match opened.await {
            Ok(channel) => Ok(Box::new(channel.into_stream())),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited)) => {
                // Not fatal: servers before OpenSSH 7.5 also say this of a name that does not resolve.
                Err(Login.because("the SSH server does not allow forwarding to there"))
            }
            Err(russh::Error::ChannelOpenFailure(_)) => {
                Err(Unreachable.because("connection refused or no route"))
            }
            Err(_) => Err(Unreachable.because(self.shared.why_ended().await)),
        }
    }

    pub async fn log_out(&self) {
        let goodbye = async {
            if self.handle.disconnect(Disconnect::ByApplication, "", "").await.is_ok() {
                self.shared.ended.cancelled().await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_millis(100), goodbye).await;
    }
}

impl Shared {
    /// Why a channel stopped without a word.
    pub async fn why_ended(&self) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(100), self.ended.cancelled()).await;
        let reason = self.end_reason.get().cloned();
        reason.unwrap_or_else(|| "the host closed the session without an exit status".into())
    }

    /// The local agent, told which session it serves so that it can apply a key's restrictions.
    pub async fn agent(&self, forwarded: bool) -> std::io::Result<Agent> {
        let mut agent = AgentClient::connect(os::connect_agent().await?);
        let Some(binding) = self.binding.get() else {
            return Ok(agent);
        };
        match agent.bind_session(binding, forwarded).await {
            Ok(()) => Ok(agent),
            // Agents that do not know the request refuse it, and some hang up.
            Err(_) => Ok(AgentClient::connect(os::connect_agent().await?)),
        }
    }
}

pub(super) type Agent = AgentClient<Box<dyn russh::keys::agent::client::AgentStream + Send + Unpin>>;

pub(super) struct Callbacks {
    host: String,
    host_keys: HostKeys,
    shared: Arc<Shared>,
}

impl client::Handler for Callbacks {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let verified = self.host_keys.verify(presented, &self.host);
        let key = verified.map_err(match presented {
            PublicKeyOrCertificate::Certificate(_) => HandshakeError::Certificate,
            PublicKeyOrCertificate::PublicKey { .. } => HandshakeError::Key,
        })?;
        self.shared.host_key.get_or_init(|| key);
        Ok(true)
    }

    async fn server_channel_open_agent_forward(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        if !self.shared.forward_agent {
            reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
            return Ok(());
        }
        reply.accept().await;
        let shared = self.shared.clone();
        tokio::spawn(async move {
            let mut remote = channel.into_stream();
            let mut local = shared.agent(true).await?.into_inner();
            tokio::io::copy_bidirectional(&mut remote, &mut local).await
        });
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Self::Error>) -> Result<(), Self::Error> {
        self.shared.end_reason.get_or_init(|| match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                format!("the host disconnected: {}", info.message.escape_debug())
            }
            DisconnectReason::Error(error) => Refusal::from(error).reason,
        });
        self.shared.ended.cancel();
        Ok(())
    }
}

impl From<russh::Error> for HandshakeError {
    fn from(error: russh::Error) -> Self {
        use russh::Error;
        Self::Other(match error {
            Error::NoCommonAlgo { kind, theirs, .. } => Fatal.because(format_args!(
                "the host offers no {kind:?} algorithm that is supported, only {}",
                theirs.join(", ").escape_debug()
            )),
            Error::IO(error) => Unreachable.because(plain_reason(&error)),
            Error::Disconnect | Error::HUP => Unreachable.because("the host closed the connection"),
            Error::Version => Unreachable.because("the port does not speak SSH"),
            other => Unreachable.because(other),
        })
    }
}

impl From<HandshakeError> for Refusal {
    fn from(error: HandshakeError) -> Self {
        match error {
            // First-boot set-up may yet install the expected key.
            HandshakeError::Key(complaint) | HandshakeError::Certificate(complaint) => {
                Login.because(complaint)
            }
            HandshakeError::Other(refusal) => refusal,
        }
    }
}

impl std::fmt::Debug for HandshakeError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the SSH handshake failed")
    }
}
