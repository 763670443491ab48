//! The mistakes that show in the arguments of `chef-client` alone, some of which may be unknown.

use anyhow::Result;

use super::access::check_validation_key;
use super::arguments::{ChefClient, Goal, OsType, check_name};
use super::install::parse_download_url;
use crate::base::Secret;
use crate::flavour::chef::server::parse_private_key;
use crate::flavour::chef::server::vault::RESERVED_NAMES;
use crate::flavour::scripts::{self, Interpreter, LineEndings};
use crate::plan::Script;
use crate::schema::Diagnostics;

/// The arguments that decide whether a user talks to the server.
const IDENTITY: [&str; 6] =
    ["action", "vault_json", "validation_key", "validation_key_path", "skip_register", "chef_repo"];

pub fn check(arguments: &ChefClient, diagnostics: &mut Diagnostics) {
    arguments.options.check(diagnostics);
    check_identity(arguments, diagnostics);
    if arguments.action == Goal::Deregister && !arguments.options.download.is_empty() {
        diagnostics.error("download", "needs the host, which deregistering does not connect to");
    }
    if arguments.action != Goal::Bootstrap || !diagnostics.are_known(&["action"]) {
        return;
    }
    check_node(arguments, diagnostics);
    if !arguments.skip_install && diagnostics.are_known(&["skip_install"]) {
        for (name, url) in
            [("installer_url", &arguments.installer_url), ("package_url", &arguments.package_url)]
        {
            diagnostics.check(name, url.as_deref().map(parse_download_url).transpose());
        }
    }
    match arguments.os_type {
        Some(OsType::Windows) => check_for_windows(arguments, diagnostics),
        Some(OsType::Linux) => check_ready_command(arguments, scripts::check_syntax, diagnostics),
        None => check_ready_command(arguments, scripts::check_quotes, diagnostics),
    }
}

fn check_identity(arguments: &ChefClient, diagnostics: &mut Diagnostics) {
    if let Some(Secret(pem)) = &arguments.validation_key {
        diagnostics.check("validation_key", check_validation_key(pem));
    }
    let is_local = arguments.chef_repo.is_some() && arguments.action == Goal::Bootstrap;
    if !arguments.needs_user() || is_local || !diagnostics.are_known(&IDENTITY) {
        return;
    }
    if diagnostics.are_known(&["node_name"]) {
        diagnostics.check("node_name", check_name(&arguments.node_name));
    }
    if arguments.has_vaults() && RESERVED_NAMES.contains(&arguments.node_name.as_str()) {
        diagnostics.error("node_name", "is a word that chef-vault keeps for itself");
    }
    diagnostics.check("user_name", arguments.user_name.as_deref().map_or(Ok(()), check_name));
    if let Some(Secret(pem)) = &arguments.user_key {
        diagnostics.check("user_key", parse_private_key(pem));
    }
}

fn check_node(arguments: &ChefClient, diagnostics: &mut Diagnostics) {
    let attributes = arguments.attributes(diagnostics);
    let lacks_run_list = arguments.attributes.is_some() && !attributes.contains_key("run_list");
    let are_attributes_known = lacks_run_list || diagnostics.are_known(&["attributes", "attributes_json"]);
    // A repository may be an export, which brings its own policy.
    let deciding = ["chef_repo", "run_list", "use_policyfile", "policy_name", "policy_group"];
    if arguments.chef_repo.is_none() && are_attributes_known && diagnostics.are_known(&deciding) {
        arguments.node(None, diagnostics);
    }
}

/// The client is a batch file there, and cmd would read other characters as commands.
pub fn check_for_windows(arguments: &ChefClient, diagnostics: &mut Diagnostics) {
    if arguments.options.pty {
        diagnostics.error("pty", "is not available on Windows");
    }
    if diagnostics.are_known(&["environment"]) {
        diagnostics.check("environment", check_name(&arguments.environment));
    }
    diagnostics.check("named_run_list", arguments.named_run_list.as_deref().map_or(Ok(()), check_name));
}

pub fn check_ready_command(
    arguments: &ChefClient,
    check: fn(&Script) -> Result<()>,
    diagnostics: &mut Diagnostics,
) {
    let entries = arguments.options.ready_command.as_slice();
    diagnostics
        .check("ready_command", check(&scripts::from_inline(entries, Interpreter::Sh, LineEndings::Unix)));
}
