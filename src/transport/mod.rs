//! Reaches a host and runs commands on it. A transport knows nothing of plans.
//!
//! A front end fills in [`Settings`]. The [`Dialer`] made from them tries its [`Transport`], SSH or
//! WinRM, again and again until that gives a [`Connection`] or a fatal [`Refusal`]. A connection
//! starts a [`Process`], which is a pair of queues. Both transports reach the host's port by a
//! route, which may lead through a proxy, a command and a bastion.

mod link;
mod proxy;
mod retry;
mod route;
mod settings;
mod ssh;
mod winrm;

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc;

pub use proxy::{Proxy, ProxyScheme};
pub use retry::Dialer;
pub use route::dial_tcp;
pub use settings::{FirstHop, Protocol, Settings, SshLogin, WinRmLogin};
pub use ssh::{Credentials, HostKeys, parse_certificate, parse_private_key};

use crate::net::{Address, Stream};
use crate::output::Events;

/// A way to log in to one host.
#[async_trait]
pub trait Transport: Display + Send + Sync {
    /// Tries once, within a deadline of its own.
    async fn attempt(&self, events: &Events) -> Result<Box<dyn Connection>, Refusal>;

    /// Forgets what attempts share, such as a login to a bastion, which may have gone silent.
    async fn reset(&self) {}
}

/// A login on a host. Dropping it cuts the link.
#[async_trait]
pub trait Connection: Send + Sync {
    async fn start(&self, command: &str, terminal: bool) -> Result<Process>;

    /// A TCP connection that the host makes for us.
    async fn tunnel(&self, target: &Address) -> Result<Stream>;

    /// Resolves once the host has not answered for this long, if the transport can tell.
    async fn silent_for(&self, _limit: Duration) {
        std::future::pending().await
    }

    /// Logs out in good order.
    async fn close(&self);
}

/// A running command.
pub struct Process {
    /// Its stdin, which ends when this is dropped.
    pub input: mpsc::Sender<Bytes>,
    /// Always holds one [`Output::Exit`]. A child of the command may write after it.
    pub output: mpsc::Receiver<Output>,
}

#[derive(Debug)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// A request broke off for this reason, and is being made again. Some output may be missing
    /// here or a little later, and some input may arrive twice.
    Interrupted(String),
    /// Requests get through again.
    Resumed,
    Exit(Exit),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i64),
    Signal(String),
    /// No status arrived, for this reason.
    Lost(String),
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "the session ended with exit code {code}"),
            Exit::Signal(name) => write!(f, "the session was killed by signal {name}"),
            Exit::Lost(reason) => write!(f, "the connection was lost: {reason}"),
        }
    }
}

/// The error of a server that allows no further session on the connection.
#[derive(Debug, thiserror::Error)]
#[error("the host refused a session")]
pub struct SessionRefused;

/// Why an attempt failed.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// The same words for the same cause, since each change is shown.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// Nothing is there yet, and asking again costs nothing.
    Unreachable,
    /// Asking again costs a local process.
    Costly,
    /// The host counts such attempts against us.
    Login,
    /// It can never work.
    Fatal,
}

impl RefusalKind {
    fn because(self, reason: impl Display) -> Refusal {
        let reason = format!("{reason:#}");
        Refusal { kind: self, reason }
    }
}

impl Refusal {
    fn at(self, hop: impl Display) -> Self {
        self.kind.because(format_args!("{hop}: {}", self.reason))
    }
}
