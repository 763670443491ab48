//! The files that configure the client, and the step that runs it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::access::Access;
use super::arguments::{ChefClient, Product};
use super::host::Host;
use super::install::conceal_password;
use crate::base::Secret;
use crate::base::local;
use crate::base::os;
use crate::flavour::Target;
use crate::flavour::chef::server::registration::Node;
use crate::flavour::template;
use crate::net::tls::{self, Certificate};
use crate::output::LogFile;
use crate::plan::{Command, Content, Environment, ExitPolicy, File, OutputTarget, Step};
use crate::schema::{ArgumentPath, Diagnostics, Json};

const CLIENT_RB: &str = include_str!("../../../templates/chef/client.rb.hbs");

const REBOOT_SCHEDULED: i64 = 35;
const REBOOT_NEEDED: i64 = 37;
const CLIENT_UPGRADED: i64 = 213;
const MEANINGS: [(i64, &str); 7] = [
    (REBOOT_SCHEDULED, "The node has not converged: the client stopped to reboot it."),
    (REBOOT_NEEDED, "A reboot of the node is pending.\nThe client may have left resources for after it."),
    (41, "The client could not reboot the node."),
    (172, "Chef's licence has not been accepted. If you accept it, set chef_license = \"accept\"."),
    (173, "The licence key does not cover this product. Check license_id."),
    (174, "The client found no licence key. Set license_id."),
    (CLIENT_UPGRADED, "The node has not converged: the client stopped after upgrading itself."),
];

/// What the client prints between the cause of a failure and its own end.
const BOILERPLATE: &str = r"(?x) ^\s*(
      [-=]+$ | System\ Info: | Running\ handlers
    | (chef_version|platform|platform_version|ruby|program_name|executable)=
    | \[.*\]\ (ERROR:\ (Running\ e|E)xception\ handlers | FATAL:\ (Stacktrace\ dumped|-+$|PLEASE\ PROVIDE))
)";

impl Host {
    pub(super) fn file(&self, name: &str, content: impl Into<Content>) -> File {
        File { path: self.path(name), content: content.into(), access: self.private() }
    }

    /// One to a file, since the client reads no further.
    pub(super) fn certificate_files(&self, certificates: &[Certificate]) -> Vec<File> {
        let file = |certificate: &Certificate| {
            let name = &tls::fingerprint(certificate).replace(':', "")[..16];
            let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            self.file(
                &format!("trusted_certs/{name}.crt"),
                pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.to_vec()), style),
            )
        };
        certificates.iter().map(file).collect()
    }
}

impl ChefClient {
    /// What the node is to be. `exported` is the policy of a `chef_repo` that is an export.
    pub(super) fn node(&self, exported: Option<&str>, diagnostics: &mut Diagnostics) -> Node {
        let listed = self.run_list.as_deref().map(without_blanks);
        let uses_policy = self.use_policyfile
            || exported.is_some()
            || self.policy_name.is_some() && listed.as_ref().is_none_or(Vec::is_empty);
        let policy = uses_policy.then(|| {
            // `chef export` always writes this group.
            let group = self.policy_group.as_deref().or(exported.and(Some("local")));
            let name = diagnostics.check(
                "policy_name",
                self.policy_name.as_deref().or(exported).context("is required with a policy"),
            );
            let group = diagnostics.check("policy_group", group.context("is required with a policy"));
            (name.unwrap_or_default().to_owned(), group.unwrap_or_default().to_owned())
        });
        let mut attributes = self.attributes(diagnostics);
        let in_attributes =
            attributes.shift_remove("run_list").and_then(|list| serde_json::from_value(list).ok());
        let run_list = if uses_policy {
            Some(Vec::new())
        } else {
            diagnostics.check(
                "run_list",
                listed.or(in_attributes).context("is required without a policy; it may be []"),
            )
        };
        Node {
            name: self.node_name.clone(),
            environment: if uses_policy { "_default".into() } else { self.environment.clone() },
            run_list: run_list.unwrap_or_default(),
            tags: without_blanks(&self.tags),
            attributes,
            policy,
        }
    }

    pub(super) fn attributes(&self, diagnostics: &mut Diagnostics) -> Map<String, Value> {
        match &self.attributes {
            Some(Json(Value::Object(attributes))) => attributes.clone(),
            Some(_) => diagnostics
                .within("attributes", |diagnostics| {
                    diagnostics.reject("must be an object; JSON text goes in attributes_json")
                })
                .unwrap_or_default(),
            None => self.attributes_json.clone().unwrap_or_default().0,
        }
    }

    fn proxies(&self) -> BTreeMap<&str, String> {
        let bypass = Some(self.no_proxy.join(",")).filter(|list| !list.is_empty());
        let settings = [
            ("http_proxy", self.http_proxy.clone()),
            ("https_proxy", self.https_proxy.clone()),
            ("no_proxy", bypass),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// In both cases, since programs disagree on which to read.
    fn proxy_variables(&self) -> Vec<(String, String)> {
        let spellings =
            |(name, value): (&str, String)| [(name.to_owned(), value.clone()), (name.to_uppercase(), value)];
        self.proxies().into_iter().flat_map(spellings).collect()
    }

    /// For the installer and the client alike.
    pub(super) fn environment(&self, target: &Target, diagnostics: &mut Diagnostics) -> Environment {
        for url in self.proxies().values() {
            conceal_password(url, diagnostics);
        }
        let acceptance = self.chef_license.map(|acceptance| ("CHEF_LICENSE".into(), acceptance.to_string()));
        // Cinc's install script would take it for a sign to ask Chef's own service.
        let licence = self.license_id.as_ref().filter(|_| self.product != Product::Cinc);
        let licence = licence.map(|Secret(id)| ("CHEF_LICENSE_KEY".into(), id.trim().into()));
        self.proxy_variables()
            .into_iter()
            .chain(acceptance)
            .chain(licence)
            .chain(target.secret_environment.clone())
            .collect()
    }

    /// Every file but the node's key and what is fetched from the server.
    pub(super) fn files(
        &self,
        host: &Host,
        node: &Node,
        access: Option<&Access>,
        diagnostics: &mut Diagnostics,
    ) -> Vec<File> {
        let secret = match (&self.secret_key, &self.secret_key_path) {
            (Some(Secret(text)), _) => Some(text.clone().into_bytes()),
            // Byte for byte: any change makes it another key.
            (None, Some(path)) => {
                diagnostics.check("secret_key_path", local::path_of_secret(path).and_then(local::read_bytes))
            }
            (None, None) => None,
        };
        if let Some(bytes) = &secret {
            diagnostics.add_secret(&String::from_utf8_lossy(bytes));
        }

        let settings = json!({
            "server_url": access.map(|access| access.server.url.to_string()),
            "node_name": self.node_name,
            "repository": self.chef_repo.as_ref().map(|_| host.path("repo")),
            // A node that was saved with a policy would refuse a later run list.
            "policy_nodes": host.path("repo/policy_nodes"),
            "client_key": host.path("client.pem"),
            "validation_key": access.and_then(|access| access.validation_key.as_ref()).map(|_| host.path("validation.pem")),
            "validation_client_name": self.validation_client_name,
            "secret": secret.as_ref().map(|_| host.path("encrypted_data_bag_secret")),
            // Cinc's Ohai looks in Chef's folder.
            "hints": (self.product == Product::Cinc && !self.ohai_hints.is_empty()).then(|| [host.path("ohai/hints")]),
            "policy": node.policy,
            "proxies": self.proxies(),
            "proxy_variables": self.proxy_variables(),
            "ssl_verify_mode": self.ssl_verify_mode.map(|mode| mode.to_string()),
            "chef_license": self.chef_license.map(|acceptance| acceptance.to_string()),
            "disable_reporting": self.disable_reporting,
            "client_options": self.client_options,
        });
        let client_rb =
            diagnostics.check("client_options", template::render(CLIENT_RB, &settings)).unwrap_or_default();
        let mut files = vec![
            host.file("client.rb", client_rb),
            host.file("first-boot.json", self.first_boot(node, diagnostics)),
        ];
        files.extend(
            secret.map(|bytes| host.file("encrypted_data_bag_secret", Content::Memory(bytes.into()))),
        );
        for (index, path) in self.ohai_hints.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
            files
                .extend(diagnostics.check(ArgumentPath::element("ohai_hints", index), hint_file(host, path)));
        }
        files
    }

    fn first_boot(&self, node: &Node, diagnostics: &mut Diagnostics) -> String {
        let mut attributes = self.attributes(diagnostics);
        match node.policy {
            // The client refuses a run list beside a policy.
            Some(_) => attributes.shift_remove("run_list"),
            None => attributes.insert("run_list".into(), json!(node.run_list)),
        };
        if !node.tags.is_empty() {
            attributes.insert("tags".into(), json!(node.tags));
        }
        Value::Object(attributes).to_string()
    }

    pub(super) fn run_step(
        &self,
        host: &Host,
        node: &Node,
        access: Option<&Access>,
        environment: Environment,
        diagnostics: &mut Diagnostics,
    ) -> Step {
        let mut arguments = vec!["-j".to_owned(), host.path("first-boot.json")];
        match (&node.policy, &self.named_run_list) {
            (None, _) => arguments.extend(["-E".into(), self.environment.clone()]),
            (Some(_), Some(list)) => arguments.extend(["-n".into(), list.clone()]),
            (Some(_), None) => {}
        }
        if self.chef_repo.is_some() {
            arguments.extend(["-z".into(), "-c".into(), host.path("client.rb")]);
        }
        let log = self.log_to_file.then(|| Path::new("logfiles").join(file_name(&self.node_name)));
        if let Some(path) = &log {
            diagnostics.check("log_to_file", LogFile::check(path));
        }
        let validation_key = access.and_then(|access| access.validation_key.clone());
        let command = Command {
            script: host.run(&arguments),
            environment,
            temporary_files: validation_key.into_iter().map(|pem| host.file("validation.pem", pem)).collect(),
            policy: self.exit_policy(),
            output: log.map_or(OutputTarget::Console, OutputTarget::LogFile),
            ..Command::default()
        };
        Step::run("converge", format!("Run {}", self.product.program()), command)
    }

    fn exit_policy(&self) -> ExitPolicy {
        let mut policy =
            ExitPolicy { expect_reboot: self.options.expect_reboot, ..self.options.exit_policy() };
        if policy.retry.is_empty() {
            policy.retry = [REBOOT_SCHEDULED, CLIENT_UPGRADED]
                .into_iter()
                .filter(|code| !policy.accept.contains(code))
                .collect();
        }
        policy.accept.push(REBOOT_NEEDED);
        if policy.max_retries == 0 {
            policy.accept.extend([REBOOT_SCHEDULED, CLIENT_UPGRADED]);
        }
        policy.boilerplate = Some(BOILERPLATE);
        policy.has_diagnosis = true;
        policy.announces_reboot = Some(REBOOT_SCHEDULED);
        policy.meanings = MEANINGS.iter().map(|(code, meaning)| (*code, (*meaning).to_owned())).collect();
        policy
    }
}

/// `condition ? "role[web]" : ""` is how HCL leaves an item out.
fn without_blanks(items: &[String]) -> Vec<String> {
    items.iter().filter(|item| !item.trim().is_empty()).cloned().collect()
}

fn hint_file(host: &Host, path: &str) -> Result<File> {
    let text = local::read_text(path)?.replace("\r\n", "\n");
    // Ohai reads a hint that is not JSON as an empty one, and says little.
    ensure!(text.trim().is_empty() || serde_json::from_str::<Value>(&text).is_ok(), "{path} is not JSON");
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    Ok(host.file(&format!("ohai/hints/{name}"), text))
}

/// The node's name as one file's name, which no other node's name gives.
fn file_name(node_name: &str) -> String {
    let is_dots = node_name.trim_matches('.').is_empty();
    let is_unsafe = |c: char| is_dots || c == '%' || os::is_reserved_in_file_names(c);
    let escape = |c: char| if is_unsafe(c) { format!("%{:02X}", u32::from(c)) } else { c.to_string() };
    node_name.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_nodes_log_stays_in_its_folder() {
        for (node, file) in
            [("web-1", "web-1"), ("../a/b", "..%2Fa%2Fb"), ("..", "%2E%2E"), ("a%2Fb", "a%252Fb")]
        {
            assert_eq!(super::file_name(node), file);
        }
    }
}
