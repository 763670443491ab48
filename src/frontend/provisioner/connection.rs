//! Terraform's `connection` block, and our `ssh` block for what that cannot carry.

use anyhow::{Result, ensure};

use crate::base::{Platform, Secret};
use crate::schema::{Interval, Scalar, arguments, choice};
use crate::transport::ProxyScheme;

arguments! {
    /// Terraform fixes these keys, passes them as strings and fills in no default.
    pub struct ConnectionBlock {
        /// The protocol: `ssh`, or `winrm`, which may also be spelled `wsman`.
        r#type: ConnectionType = "ssh",
        /// The host's name or address.
        host: HostName,
        /// 22 for SSH; for WinRM 5985, or 5986 with `https`.
        port: Option<u16>,
        /// `root` for SSH, `Administrator` for WinRM.
        user: Option<String>,
        /// The login password.
        password: Option<Secret>,
        /// How long to keep trying to connect, and to wait for a reboot.
        timeout: Interval = "5m",
        /// Its folder is where files are staged on the host.
        script_path: Option<String>,
        /// `unix` or `windows`. WinRM implies `windows`.
        target_platform: Platform = "unix",
        /// The private key's contents.
        private_key: Option<Secret>,
        /// A signed certificate for `private_key`, or for a key in the agent.
        certificate: Option<String>,
        /// Whether to log in with the SSH agent. On when `SSH_AUTH_SOCK` is set.
        agent: Option<Switch>,
        /// The agent's key to try first: its file or its comment.
        agent_identity: Option<String>,
        /// The host's public key, or that of the authority that signed it.
        host_key: Option<String>,
        /// An SSH host to connect through.
        bastion_host: Option<HostName>,
        /// As `host_key`, for the bastion.
        bastion_host_key: Option<String>,
        /// Defaults to `port` for SSH, and to 22 for WinRM.
        bastion_port: Option<u16>,
        /// Defaults to `user`.
        bastion_user: Option<String>,
        /// Defaults to `password` for SSH.
        bastion_password: Option<Secret>,
        /// Defaults to `private_key`.
        bastion_private_key: Option<Secret>,
        /// Defaults to `certificate`, unless the bastion has a key of its own.
        bastion_certificate: Option<String>,
        /// `http` or `socks5`. As in Terraform, `https` means `http`.
        proxy_scheme: ProxyScheme = "http",
        /// A proxy for the first hop.
        proxy_host: Option<HostName>,
        /// The proxy's port.
        proxy_port: Option<u16>,
        /// The user for the proxy.
        proxy_user_name: Option<String>,
        /// The password for the proxy.
        proxy_user_password: Option<Secret>,
        /// WinRM over TLS.
        https: Switch = "false",
        /// Skips the check of the WinRM certificate, and allows Basic over HTTP.
        insecure: Switch = "false",
        /// Refuses Basic. NTLM is used whenever it is offered, in any case.
        use_ntlm: Switch = "false",
        /// The WinRM listener's certificate, or its authority's, in place of the system's.
        cacert: Option<String>,
    }
    rules(rules) {
        rules.needs("proxy_host", &["proxy_port"]);
    }
}

arguments! {
    pub struct SshBlock {
        /// Decrypts `private_key` and `bastion_private_key`.
        private_key_passphrase: Option<Secret>,
        /// A local `known_hosts` file, which must list each hop that has no pinned key.
        known_hosts_file: Option<String>,
        /// A local command whose stdin and stdout reach the first hop. `%h`, `%p` and `%r` are that hop's host, port and user.
        proxy_command: Option<String>,
        /// Lets commands on the host use the local SSH agent.
        forward_agent: bool,
        /// Gives up after this many refused logins, for hosts that lock accounts. Each sends the password once.
        max_login_attempts: Option<u32>,
    }
}

arguments! {
    /// What a provisioner block takes beside its flavour's arguments.
    pub struct SshArgument {
        /// SSH settings that the `connection` block has no room for.
        ssh: SshBlock,
    }
}

choice! {
    pub enum ConnectionType {
        Ssh = "ssh",
        WinRm = "winrm" | "wsman",
    }
}

choice! {
    /// A bool, as the `connection` block passes it.
    pub enum Switch {
        Off = "false" | "0",
        On = "true" | "1",
    }
}

#[derive(Clone, Debug, Default)]
pub struct HostName(pub String);

impl Scalar for HostName {
    fn parse(text: &str) -> Result<Self> {
        let name = text.trim();
        let is_allowed = |c: char| c.is_alphanumeric() || "-._:[]%".contains(c);
        ensure!(
            !name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed),
            "{text:?} is not a host's name or address"
        );
        ensure!(name.matches(':').count() != 1, "{text:?} holds a port, which has its own argument");
        Ok(Self(name.to_owned()))
    }
}

impl ConnectionBlock {
    pub fn platform(&self) -> Platform {
        if self.r#type == ConnectionType::WinRm { Platform::Windows } else { self.target_platform }
    }

    /// The folder of `script_path`, up to a part that would be random.
    pub fn staging_folder(&self) -> Option<String> {
        let fixed = self.script_path.as_deref()?.split("%RAND%").next()?;
        let folder = fixed.rfind(['/', '\\']).map_or(".", |end| &fixed[..end.max(1)]);
        Some(folder.strip_prefix('~').map_or(folder.to_owned(), |rest| format!(".{rest}")))
    }

    pub fn login_user(&self) -> &str {
        self.user.as_deref().unwrap_or(if self.r#type == ConnectionType::WinRm {
            "Administrator"
        } else {
            "root"
        })
    }

    pub fn login_port(&self) -> u16 {
        self.port.filter(|port| *port != 0).unwrap_or(match (self.r#type, self.https) {
            (ConnectionType::Ssh, _) => 22,
            (ConnectionType::WinRm, Switch::Off) => 5985,
            (ConnectionType::WinRm, Switch::On) => 5986,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::{Arguments, Diagnostics};

    #[test]
    fn defaults_are_terraforms() {
        for (block, expected) in [
            (json!({"host": "h", "port": "0", "user": ""}), ("root", 22, Platform::Unix)),
            (json!({"host": "h", "type": "winrm"}), ("Administrator", 5985, Platform::Windows)),
            (
                json!({"host": "h", "type": "wsman", "https": "true"}),
                ("Administrator", 5986, Platform::Windows),
            ),
        ] {
            let block = ConnectionBlock::decode_fields(&block.into(), &mut Diagnostics::default());
            assert_eq!((block.login_user(), block.login_port(), block.platform()), expected);
            assert_eq!(block.timeout.0.as_secs(), 300);
        }
    }
}
