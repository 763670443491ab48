//! Turns the `connection` and `ssh` blocks into a host's settings, and reads the keys in them.

use super::connection::{ConnectionBlock, ConnectionType, SshArgument, SshBlock, Switch};
use crate::base::{Secret, local, os};
use crate::net::Address;
use crate::net::tls::{self, Trust};
use crate::provision::Host;
use crate::schema::{Arguments, Diagnostics, Value};
use crate::transport::{
    Credentials, FirstHop, HostKeys, Protocol, Proxy, Settings, SshLogin, WinRmLogin, parse_certificate,
    parse_private_key,
};

/// Without a `connection`, for a job that needs no host, the settings are never used.
pub fn read(connection: Option<&Value>, ssh: &SshArgument, diagnostics: &mut Diagnostics) -> Host {
    let block = diagnostics.within("connection", |diagnostics| match connection? {
        Value::Null => {
            diagnostics.reject("is missing; add a connection block to the resource or the provisioner")
        }
        given => Some(ConnectionBlock::decode_fields(given, diagnostics)),
    });
    describe(&block.unwrap_or_default(), &ssh.ssh, diagnostics)
}

fn describe(block: &ConnectionBlock, ssh: &SshBlock, diagnostics: &mut Diagnostics) -> Host {
    let first_hop = first_hop(block, ssh, diagnostics);
    let bastion = HopArguments::of_bastion(block).map(|hop| hop.read(block, ssh, diagnostics));
    let protocol = match block.r#type {
        ConnectionType::Ssh => {
            if ssh.forward_agent && os::lacks_agent() {
                diagnostics.error("ssh.forward_agent", "needs an SSH agent, and SSH_AUTH_SOCK is not set");
            }
            let login = HopArguments::of_target(block).read(block, ssh, diagnostics);
            Protocol::Ssh(SshLogin { forward_agent: ssh.forward_agent, ..login }.into())
        }
        ConnectionType::WinRm => Protocol::WinRm(winrm_login(block, diagnostics)),
    };
    let (timeout, max_login_attempts) = (block.timeout.0, ssh.max_login_attempts);
    Host {
        platform: block.platform(),
        staging_folder: block.staging_folder(),
        transport: Settings { protocol, first_hop, bastion, timeout, max_login_attempts },
    }
}

fn first_hop(block: &ConnectionBlock, ssh: &SshBlock, diagnostics: &mut Diagnostics) -> FirstHop {
    if let Some(command) = &ssh.proxy_command {
        if block.proxy_host.is_some() {
            diagnostics.error("ssh.proxy_command", "conflicts with connection.proxy_host; set only one");
        }
        return FirstHop::Command(command.clone());
    }
    let Some(host) = &block.proxy_host else {
        return FirstHop::Direct;
    };
    let password = block.proxy_user_password.clone().unwrap_or_default();
    FirstHop::Proxy(Proxy {
        scheme: block.proxy_scheme,
        address: Address::new(&host.0, block.proxy_port.unwrap_or_default()),
        login: block.proxy_user_name.clone().map(|user| (user, password)),
    })
}

fn winrm_login(block: &ConnectionBlock, diagnostics: &mut Diagnostics) -> WinRmLogin {
    let is_insecure = block.insecure == Switch::On;
    let authorities = block
        .cacert
        .as_ref()
        .and_then(|pem| diagnostics.check("connection.cacert", tls::parse_certificates(pem)));
    let trust = Trust {
        system_roots: authorities.is_none(),
        certificates: authorities.unwrap_or_default(),
        anything: is_insecure,
    };
    if block.password.is_none() {
        diagnostics.error("connection.password", "is required for WinRM");
    }
    WinRmLogin {
        address: Address::new(&block.host.0, block.login_port()),
        user: block.login_user().to_owned(),
        password: block.password.clone().unwrap_or_default(),
        tls: (block.https == Switch::On).then_some(trust),
        allows_basic_over_http: is_insecure,
        requires_ntlm: block.use_ntlm == Switch::On,
    }
}

/// One SSH server's arguments. Those that can be wrong come with their names.
struct HopArguments<'a> {
    address: Address,
    user: &'a str,
    password: Option<&'a Secret>,
    private_key: Option<(&'static str, &'a Secret)>,
    certificate: Option<(&'static str, &'a String)>,
    host_key: Option<(&'static str, &'a String)>,
}

impl<'a> HopArguments<'a> {
    fn of_target(block: &'a ConnectionBlock) -> Self {
        Self {
            address: Address::new(&block.host.0, block.login_port()),
            user: block.login_user(),
            password: block.password.as_ref(),
            private_key: Some("connection.private_key").zip(block.private_key.as_ref()),
            certificate: Some("connection.certificate").zip(block.certificate.as_ref()),
            host_key: Some("connection.host_key").zip(block.host_key.as_ref()),
        }
    }

    fn of_bastion(block: &'a ConnectionBlock) -> Option<Self> {
        let target = Self::of_target(block);
        // A WinRM port and a Windows password mean nothing to a bastion.
        let is_ssh = block.r#type == ConnectionType::Ssh;
        let usual_port = if is_ssh { target.address.port } else { 22 };
        let port = block.bastion_port.filter(|port| *port != 0).unwrap_or(usual_port);
        let own_key = Some("connection.bastion_private_key").zip(block.bastion_private_key.as_ref());
        let own_certificate = Some("connection.bastion_certificate").zip(block.bastion_certificate.as_ref());
        let has_targets_key = own_key.is_none() || block.bastion_private_key == block.private_key;
        Some(Self {
            address: Address::new(&block.bastion_host.as_ref()?.0, port),
            user: block.bastion_user.as_deref().unwrap_or(target.user),
            password: block.bastion_password.as_ref().or(target.password.filter(|_| is_ssh)),
            private_key: own_key.or(target.private_key),
            certificate: own_certificate.or(target.certificate.filter(|_| has_targets_key)),
            host_key: Some("connection.bastion_host_key").zip(block.bastion_host_key.as_ref()),
        })
    }

    fn read(self, block: &ConnectionBlock, ssh: &SshBlock, diagnostics: &mut Diagnostics) -> SshLogin {
        let passphrase = ssh.private_key_passphrase.as_ref();
        let credentials = Credentials {
            key: self
                .private_key
                .and_then(|(name, key)| diagnostics.check(name, parse_private_key(key, passphrase))),
            certificate: self
                .certificate
                .and_then(|(name, text)| diagnostics.check(name, parse_certificate(text))),
            password: self.password.cloned(),
            spares_password: ssh.max_login_attempts.is_some(),
            agent: block.agent.map_or_else(os::has_agent_socket, |agent| agent == Switch::On),
            agent_identity: block.agent_identity.clone(),
        };
        if let Some((name, _)) = self.certificate {
            diagnostics.check(name, credentials.check_certificate());
        }
        let host_keys = match (self.host_key, &ssh.known_hosts_file) {
            (Some((name, text)), _) => diagnostics.check(name, HostKeys::pinned(text)),
            (None, Some(path)) => {
                let known = local::read_text(path).and_then(|text| HostKeys::known(&text, &self.address));
                diagnostics.check("ssh.known_hosts_file", known)
            }
            (None, None) => None,
        };
        let host_keys = host_keys.unwrap_or_default();
        SshLogin {
            address: self.address,
            user: self.user.to_owned(),
            credentials,
            host_keys,
            forward_agent: false,
            expects_downloads: false,
        }
    }
}
