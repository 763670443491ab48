//! How to reach one host, with every key already read.

use std::time::Duration;

use super::route::Route;
use super::ssh::Ssh;
use super::winrm::WinRm;
use super::{Credentials, Dialer, HostKeys, Proxy, Transport};
use crate::base::Secret;
use crate::net::Address;
use crate::net::tls::Trust;

pub struct Settings {
    pub protocol: Protocol,
    pub first_hop: FirstHop,
    pub bastion: Option<SshLogin>,
    /// How long to keep trying to connect.
    pub timeout: Duration,
    pub max_login_attempts: Option<u32>,
}

pub enum Protocol {
    Ssh(Box<SshLogin>),
    WinRm(WinRmLogin),
}

/// The way to the bastion, or to the host if there is none.
pub enum FirstHop {
    Direct,
    Proxy(Proxy),
    /// A local command whose stdin and stdout are the stream. `%h`, `%p` and `%r` are replaced.
    Command(String),
}

pub struct SshLogin {
    pub address: Address,
    pub user: String,
    pub credentials: Credentials,
    pub host_keys: HostKeys,
    pub forward_agent: bool,
    /// Lets more data be on its way to us at once.
    pub expects_downloads: bool,
}

pub struct WinRmLogin {
    pub address: Address,
    pub user: String,
    pub password: Secret,
    /// `None` for plain HTTP.
    pub tls: Option<Trust>,
    pub allows_basic_over_http: bool,
    pub requires_ntlm: bool,
}

impl Settings {
    /// The user, and the password that the user logs in with.
    pub fn login(&self) -> (&str, Option<&Secret>) {
        match &self.protocol {
            Protocol::Ssh(login) => (&login.user, login.credentials.password.as_ref()),
            Protocol::WinRm(login) => (&login.user, Some(&login.password)),
        }
    }

    pub fn expect_downloads(&mut self) {
        let target = if let Protocol::Ssh(login) = &mut self.protocol { Some(&mut **login) } else { None };
        for login in target.into_iter().chain(&mut self.bastion) {
            login.expects_downloads = true;
        }
    }

    /// Tells the host from others. Private networks behind different bastions may reuse an address.
    pub fn host_name(&self) -> String {
        let address = match &self.protocol {
            Protocol::Ssh(login) => &login.address,
            Protocol::WinRm(login) => &login.address,
        };
        let bastion = self.bastion.as_ref().map(|bastion| format!(" behind {}", bastion.address));
        format!("{address}{}", bastion.unwrap_or_default())
    }

    /// Whether commands are run by the user's login shell.
    pub fn has_login_shell(&self) -> bool {
        matches!(self.protocol, Protocol::Ssh(_))
    }

    pub fn into_dialer(self) -> Dialer {
        let route = Route::new(self.first_hop, self.bastion);
        // One attempt needs a moment, however short the timeout.
        let timeout = self.timeout.max(Duration::from_secs(1));
        let transport: Box<dyn Transport> = match self.protocol {
            Protocol::Ssh(login) => Box::new(Ssh::new(*login, route)),
            Protocol::WinRm(login) => Box::new(WinRm::new(login, route, timeout)),
        };
        Dialer::new(transport, timeout, self.max_login_attempts)
    }
}
