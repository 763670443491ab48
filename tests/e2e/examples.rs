//! The folders under `examples`.

use crate::lab::chef::{CLIENT, GOIARDI_PORT};
use crate::lab::{Host, Lab, Outcome, SSH_PORT};

pub fn apply_example(lab: &Lab, name: &str, user: &str, variables: &str) -> Outcome {
    lab.copy_example(name);
    let connection =
        lab.login_at(user, SSH_PORT).replace("private_key = file(\"id\")", "private_key_path = \"id\"");
    lab.write("terraform.tfvars", connection + variables);
    lab.apply(&[])
}

#[test]
fn quickstart_renders_installs_runs_and_logs() {
    let (lab, host) = Lab::with_host();
    apply_example(&lab, "quickstart", "plain", "").succeeds();
    assert_eq!(
        lab.read("logs/web-1.log"),
        "Installed the greeter\nweb-1 is configured, with ports [80,443]\n"
    );
    assert_eq!(host.access("/home/plain/greeter/greeter.conf"), "640 5003:5003");
}

#[test]
fn real_puppet_is_installed_and_applies_its_manifest() {
    let (lab, host) = Lab::with_host();
    host.sh("rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*; dpkg --purge puppet-agent 2>&1");
    host.write("/etc/apt/sources.list", "deb [trusted=yes] file:/mnt/image/repository ./\n");
    for folder in ["/etc/facter", "/etc/puppetlabs/facter"] {
        host.write(
            &format!("{folder}/facter.conf"),
            "facts: { blocklist: [\"EC2\", \"az_metadata\", \"gce\", \"cloud\", \"networking\"] }\n",
        );
    }
    apply_example(&lab, "puppet", "deploy", "")
        .succeeds()
        .says("Setting up puppet-agent")
        .says("Applied catalog");
    assert_eq!(host.read("/etc/node-role"), "web, managed by Puppet\n");
}

/// A host, and goiardi as the default profile's server.
fn with_profile() -> (Lab, Host, Host) {
    let (lab, host) = Lab::with_host();
    let (server, chef) = (lab.goiardi(), lab.home().join(".chef"));
    lab.write(chef.join("admin.pem"), lab.read("admin.pem"));
    lab.write(chef.join("trusted_certs/server.crt"), lab.read("server.crt"));
    let profile = format!(
        "[default]\nclient_name = 'admin'\nclient_key = 'admin.pem'\nchef_server_url = 'https://localhost:{GOIARDI_PORT}'\n"
    );
    lab.write(chef.join("credentials"), profile);
    (lab, host, server)
}

fn install_cinc(host: &Host) {
    host.write_program("/opt/cinc/bin/cinc-client", CLIENT);
}

#[test]
fn chef_server_registers_and_joins_a_vault() {
    let (lab, host, server) = with_profile();
    host.install_chef();
    server.ask("create_vault('passwords', 'database', 'default')");
    let variables = r#"
        license_id   = "lab-licence"
        chef_license = "accept"
    "#;
    apply_example(&lab, "chef-server", "deploy", variables).succeeds();
    assert_eq!(server.ask("api(:get, '/data/passwords/database_keys')['clients']")[0], "web-1");
}

#[test]
fn chef_policyfile_runs_its_named_list() {
    let (lab, host) = Lab::with_host();
    install_cinc(&host);
    lab.write(lab.home().join(".chef/acme-validator.pem"), "the validator's key");
    apply_example(&lab, "chef-policyfile", "deploy", r#"server_url = "https://chef.lab.invalid""#).succeeds();
    assert!(host.chef_arguments(1).ends_with("-n first_boot"));
}

#[test]
fn chef_local_mode_uploads_its_cookbook() {
    let (lab, host) = Lab::with_host();
    install_cinc(&host);
    apply_example(&lab, "chef-local-mode", "deploy", "").succeeds();
    assert_eq!(host.sh("ruby -c /srv/chef/1/etc/repo/cookbooks/motd/recipes/default.rb"), "Syntax OK\n");
}

#[test]
fn cinc_offline_installs_its_package() {
    let (lab, host, _server) = with_profile();
    let (deb, hash) = crate::chef_install::package(&host, "cinc", "18.5.0");
    lab.write("cinc.deb", deb);
    apply_example(
        &lab,
        "cinc-offline",
        "deploy",
        &format!("package_path = \"cinc.deb\"\npackage_sha256 = \"{hash}\""),
    )
    .succeeds();
    assert!(host.exists("/srv/chef/1/etc/client.pem"));
}

#[test]
fn chef_destroy_removes_the_node_of_a_host_that_is_gone() {
    let (lab, host, server) = with_profile();
    install_cinc(&host);
    apply_example(&lab, "chef-destroy", "deploy", "").succeeds();
    assert_eq!(server.ask("api(:get, '/nodes').size"), 1);
    drop(host);
    lab.apply(&["-destroy"]).succeeds();
    assert_eq!(
        server.ask("[api(:get, '/nodes/web-1'), api(:get, '/clients/web-1')]"),
        serde_json::json!([404, 404])
    );
}

/// The real programs come from the test tools, since the host has no way to PyPI.
fn install_from_tools(host: &Host, program: &str) {
    host.write_program(
        &format!("/usr/local/bin/{program}"),
        &format!("#!/bin/sh\nexec /mnt/python/bin/python /mnt/python/bin/{program} \"$@\"\n"),
    );
}

#[test]
fn real_salt_applies_its_state() {
    let (lab, host) = Lab::with_host();
    install_from_tools(&host, "salt-call");
    host.write("/etc/salt/minion.d/lab.conf", "metadata_server_grains: false\n");
    apply_example(&lab, "salt", "deploy", "").succeeds().says("Succeeded: 1");
    assert_eq!(host.read("/etc/node-role"), "web, managed by Salt\n");
}

#[test]
fn real_ansible_runs_its_playbook() {
    let (lab, host) = Lab::with_host();
    install_from_tools(&host, "ansible-playbook");
    apply_example(&lab, "ansible", "deploy", "").succeeds().says("changed=1");
    assert_eq!(host.read("/etc/node-role"), "web, managed by Ansible\n");
}

#[test]
fn the_rust_example_applies_a_folder() {
    let mut lab = Lab::new();
    lab.set_variable("PATH", format!("{}:/bin", lab.tool.program().parent().unwrap().display()));
    lab.configure(r#"provisioner "local-exec" { command = "echo hello" }"#);
    // `cargo test` builds the examples beside the programs.
    let program = std::path::Path::new(crate::lab::TFBOOT).with_file_name("examples/apply");
    lab.start(lab.command(program).arg(".")).finish().succeeds().says("terraform_data.it: hello");
}
