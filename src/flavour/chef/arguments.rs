//! The arguments of `provisioner "chef-client"`.

use anyhow::{Context, Result, bail, ensure};

use crate::base::Secret;
use crate::flavour::RunOptions;
use crate::flavour::chef::server::ServerUrl;
use crate::flavour::chef::server::vault::Item;
use crate::schema::{Json, JsonObject, Scalar, arguments, choice};

arguments! {
    pub struct ChefClient {
        /// The name of the node and of its client.
        node_name: String,
        /// `deregister` removes the node, its client and its vault grants, without connecting to the host.
        action: Goal = "bootstrap",
        /// The Chef Server, with `/organizations/NAME`. Defaults to the profile's.
        server_url: Option<ServerUrl>,
        /// The user who registers the node. Defaults to the profile's.
        user_name: Option<String>,
        /// That user's key, which never leaves this machine. Defaults to the profile's.
        user_key: Option<Secret>,
        /// A local file that holds `user_key`.
        user_key_path: Option<String>,
        /// The section of `~/.chef/credentials`. Defaults to `CHEF_PROFILE`, then `~/.chef/context`, then `default`.
        profile: Option<String>,
        /// The validator's name, for a node that registers itself.
        validation_client_name: Option<String>,
        /// The validator's key, which is on the node only while the client runs.
        validation_key: Option<Secret>,
        /// A local file that holds `validation_key`.
        validation_key_path: Option<String>,
        /// The host already has its `client.pem`.
        skip_register: bool,
        /// Takes the name over from another machine. The node starts anew, from this block alone.
        recreate_client: bool,
        /// Vault items to grant, as JSON: each vault's name with one item or a list.
        vault_json: Option<VaultItems>,
        /// Local certificate files, or folders of them, that we and the node trust.
        trusted_certs: Vec<String>,
        /// Trusts whatever certificate the server first shows, and prints its fingerprint.
        fetch_chef_certificates: bool,
        /// `verify_peer` or `verify_none`, with or without a colon.
        ssl_verify_mode: Option<VerifyMode>,
        /// Recipes and roles. Required unless a policy or the attributes give them.
        run_list: Option<Vec<String>>,
        /// The Chef environment. Ignored with a policy.
        environment: String = "_default",
        /// The node's normal attributes, as an object.
        attributes: Option<Json>,
        /// The same, as JSON text.
        attributes_json: Option<JsonObject>,
        /// Tags for the node.
        tags: Vec<String>,
        /// Uses a policy. Implied by `policy_name` with no `run_list`, or an empty one.
        use_policyfile: bool,
        /// The policy.
        policy_name: Option<String>,
        /// The policy's group.
        policy_group: Option<String>,
        /// Runs this named run list of the policy.
        named_run_list: Option<String>,
        /// A local repository or policy export, to converge in local mode with no server.
        chef_repo: Option<String>,
        /// The secret for encrypted data bags.
        secret_key: Option<Secret>,
        /// A local file that holds `secret_key`.
        secret_key_path: Option<String>,
        /// Local files to install as Ohai hints.
        ohai_hints: Vec<String>,
        /// Lines of Ruby for the end of `client.rb`.
        client_options: Vec<String>,
        /// Turns the client's reporting off.
        disable_reporting: bool,
        /// Your acceptance of Chef's licence: `accept`, `accept-silent` or `accept-no-persist`.
        chef_license: Option<Acceptance>,
        /// `chef` (up to 18), `chef-ice` (from 19) or `cinc`.
        product: Product = "chef",
        /// The client's version, whole or partial. Unless set, any installed client will do.
        version: Option<String>,
        /// The release channel.
        channel: String = "stable",
        /// The licence id that Chef's downloads need.
        license_id: Option<Secret>,
        /// Another address for the install script.
        installer_url: Option<String>,
        /// A package for the host to download, in place of the install script.
        package_url: Option<String>,
        /// A local package to upload, in place of the install script.
        package_path: Option<String>,
        /// The package's SHA-256. Required with `package_url`.
        package_sha256: Option<Sha256Hex>,
        /// The client is installed already.
        skip_install: bool,
        /// The client's path on the host, where it is in none of the usual places.
        client_path: Option<String>,
        /// The HTTP proxy for installing and for the client.
        http_proxy: Option<String>,
        /// The HTTPS proxy for installing and for the client.
        https_proxy: Option<String>,
        /// Hosts to reach without a proxy.
        no_proxy: Vec<String>,
        /// `linux` or `windows`. Defaults to the connection's platform.
        os_type: Option<OsType>,
        /// Runs as the login user, even if that is not root.
        prevent_sudo: bool,
        /// Sends the client's output to the local file `logfiles/<node_name>`, not the console.
        log_to_file: bool,
    }
    include {
        options: RunOptions,
    }
    rules(rules) {
        rules.at_most_one(&["user_key", "user_key_path", "validation_key", "validation_key_path", "chef_repo"]);
        rules.at_most_one(&["secret_key", "secret_key_path"]);
        rules.at_most_one(&["attributes", "attributes_json"]);
        rules.at_most_one(&["installer_url", "package_url", "package_path"]);
        rules.at_most_one(&["chef_repo", "server_url"]);
        for needs_user in ["vault_json", "recreate_client"] {
            rules.at_most_one(&["validation_key", "validation_key_path", "chef_repo", needs_user]);
        }
        rules.needs("package_url", &["package_sha256"]);
        rules.needs("package_sha256", &["package_url", "package_path"]);
        rules.needs("use_policyfile", &["policy_name", "chef_repo"]);
        rules.needs("policy_name", &["policy_group", "chef_repo", "run_list"]);
    }
}

choice! {
    pub enum Goal {
        Bootstrap = "bootstrap",
        Deregister = "deregister",
    }
}

choice! {
    pub enum VerifyMode {
        Peer = "verify_peer" | ":verify_peer",
        Nobody = "verify_none" | ":verify_none",
    }
}

choice! {
    pub enum Acceptance {
        Accept = "accept",
        Silent = "accept-silent",
        NoPersist = "accept-no-persist",
    }
}

choice! {
    pub enum Product {
        Chef = "chef",
        ChefIce = "chef-ice",
        Cinc = "cinc",
    }
}

choice! {
    pub enum OsType {
        Linux = "linux",
        Windows = "windows",
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sha256Hex(pub String);

impl Scalar for Sha256Hex {
    fn parse(text: &str) -> Result<Self> {
        // As `sha256sum` prints it, a file's name may follow.
        let digits = text.split_whitespace().next().unwrap_or_default().trim_start_matches("sha256:");
        ensure!(hex::decode(digits).is_ok_and(|hash| hash.len() == 32), "is not 64 hexadecimal digits");
        Ok(Self(digits.to_lowercase()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct VaultItems(pub Vec<Item>);

impl Scalar for VaultItems {
    fn parse(text: &str) -> Result<Self> {
        let mut items = Vec::new();
        for (vault, names) in JsonObject::parse(text)?.0 {
            for name in names.as_array().map_or(std::slice::from_ref(&names), Vec::as_slice) {
                let name =
                    name.as_str().with_context(|| format!("the items of {vault:?} must be strings"))?;
                check_name(&vault).and(check_name(name))?;
                items.push(Item { vault: vault.clone(), name: name.to_owned() });
            }
        }
        Ok(Self(items))
    }
}

/// Checks a name that goes into a request's path.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.trim_matches('.').is_empty() || !name.chars().all(is_allowed) {
        bail!("{name:?} is not a name that the Chef Server allows: use letters, digits, '.', '_' and '-'");
    }
    Ok(())
}
