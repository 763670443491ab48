//! Registration, vaults and deregistration against real goiardi, with authentication and TLS.

use std::collections::BTreeSet;

use crate::quote;
use serde_json::json;

use crate::lab::chef::{GOIARDI_PORT, registration};
use crate::lab::web::{Response, Web};
use crate::lab::{Host, Lab, SSH_PORT, check_each};
use crate::outcomes::{DROP_SESSION, HOLD, release};
use crate::secrets::watch;

fn setting() -> (Lab, Host, Host) {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    let server = lab.goiardi();
    (lab, host, server)
}

fn key_of(host: &Host) -> String {
    quote::ruby(&json!(host.read("/etc/chef/client.pem")))
}

/// The node as the holder of this key sees it, or the status of the refusal.
fn node_seen_with(server: &Host, key: &str) -> serde_json::Value {
    server.ask(&format!("api(:get, '/nodes/web-1', user: 'web-1', key: {key})"))
}

#[test]
fn a_node_gets_its_own_key_and_keeps_it_on_a_second_run() {
    let (lab, host, server) = setting();
    let arguments = registration("web-1") + r#"tags = ["blue"]"#;
    host.write("/srv/hook", "cat /etc/chef/client.pem");
    let outcome = lab.chef(&lab.login("deploy"), &arguments);
    outcome.succeeds().says("Registered web-1");
    let pem = host.read("/etc/chef/client.pem");
    let start_of_key = pem.lines().nth(1).unwrap();
    outcome.never_says("PRIVATE").never_says(start_of_key);
    let key = key_of(&host);
    let node = node_seen_with(&server, &key);
    assert_eq!(
        (&node["run_list"], &node["normal"]["tags"]),
        (&json!(["recipe[app]", "role[web]"]), &json!(["blue"]))
    );
    assert_eq!(host.access("/etc/chef/client.pem"), "600 0:0");
    let checked = host.sh("openssl rsa -check -text -noout -in /etc/chef/client.pem | sed -n '1p; $p'");
    assert_eq!(checked, "Private-Key: (2048 bit, 2 primes)\nRSA key ok\n");
    assert_eq!(host.sh("cat /etc/chef/trusted_certs/*.crt"), lab.read("server.crt"));

    for more in ["", "recreate_client = true"] {
        lab.chef(&lab.login("deploy"), &format!("{arguments}\n{more}"))
            .succeeds()
            .says("keeps its key")
            .says("[masked]")
            .never_says("PRIVATE")
            .never_says(start_of_key);
        assert_eq!(key_of(&host), key);
    }
    assert_eq!(host.chef_runs(), 3);
}

#[test]
fn another_machines_name_is_taken_only_with_recreate_client() {
    let (lab, host, server) = setting();
    lab.chef(&lab.login("root"), &registration("web-1")).succeeds();
    server.ask("api(:put, '/nodes/web-1', api(:get, '/nodes/web-1').merge('normal' => { 'kept' => 1, 'tags' => ['old'] }))");
    let old_key = key_of(&host);
    host.sh("rm -r /etc/chef");

    lab.chef(&lab.login("root"), &registration("web-1"))
        .fails()
        .says("The client web-1 belongs to another machine");
    // A replacement that cannot be installed, or configured, must leave the old machine its identity.
    let recreate = registration("web-1") + "recreate_client = true\n";
    let mirror = Web::new(|_| Response::Status(404, Vec::new()));
    lab.chef(
        &lab.login("root"),
        &format!("{recreate} version = \"99\"\ninstaller_url = \"{}\"", mirror.url("/")),
    )
    .fails();
    lab.chef(&lab.login("plain"), &format!("{recreate} prevent_sudo = true"))
        .fails()
        .says("Permission denied");
    assert_eq!(node_seen_with(&server, &old_key)["name"], "web-1");

    lab.chef(&lab.login("root"), &format!(r#"{recreate} tags = ["new", "old"]"#)).succeeds();
    assert_eq!(node_seen_with(&server, &old_key), 401);
    assert_eq!(node_seen_with(&server, &key_of(&host))["normal"], json!({"tags": ["new", "old"]}));

    server.ask("api(:delete, '/clients/web-1')");
    lab.chef(&lab.login("root"), &registration("web-1"))
        .fails()
        .says("The node web-1 belongs to another machine");
    lab.chef(&lab.login("root"), &recreate).succeeds();
    assert_eq!(node_seen_with(&server, &key_of(&host))["normal"], json!({}));
}

fn normal_attributes(server: &Host) -> serde_json::Value {
    server.ask("api(:get, '/nodes/web-1')['normal']")
}

#[test]
fn a_machine_that_takes_a_name_over_starts_from_its_own_configuration_alone() {
    let (lab, host, server) = setting();
    lab.chef(&lab.login("root"), &registration("web-1")).succeeds();
    server.ask(
        "api(:put, '/nodes/web-1', api(:get, '/nodes/web-1').merge('normal' => { ports: ['a'], debug: true, tags: ['a'] }))",
    );
    host.sh("rm -r /etc/chef");
    let arguments = registration("web-1") + "recreate_client = true\nattributes = { ports = [\"b\"] }";
    lab.chef(&lab.login("root"), &arguments).succeeds();
    assert_eq!(normal_attributes(&server), json!({"ports": ["b"]}));
}

#[test]
fn on_a_second_run_the_given_keys_replace_the_saved_ones_and_the_others_stay() {
    let (lab, _host, server) = setting();
    lab.chef(&lab.login("root"), &registration("web-1")).succeeds();
    server.ask(
        "api(:put, '/nodes/web-1', api(:get, '/nodes/web-1').merge('normal' => { app: { ports: [1, 2], made: 'x' } }))",
    );
    lab.chef(&lab.login("root"), &(registration("web-1") + "attributes = { app = { ports = [2] } }"))
        .succeeds();
    assert_eq!(normal_attributes(&server), json!({"app": {"ports": [2], "made": "x"}}));
}

#[test]
fn a_node_whose_first_run_fails_is_saved_with_its_attributes() {
    let (lab, host, server) = setting();
    host.write("/srv/exits", "1\n");
    lab.chef(&lab.login("root"), &(registration("web-1") + "attributes = { port = 80 }")).fails();
    assert_eq!(normal_attributes(&server), json!({"port": 80}));
}

#[test]
fn a_bootstrap_that_fails_before_the_key_is_delivered_leaves_nothing_on_the_server() {
    let (lab, host, server) = setting();
    let records = || server.ask("[api(:get, '/clients/web-1'), api(:get, '/nodes/web-1')]");
    lab.chef(&(lab.login_at("root", 2999) + "timeout = 2"), &registration("web-1"))
        .fails()
        .says("Cannot connect");
    assert_eq!(records(), json!([404, 404]));

    let mirror = Web::new(|_| crate::lab::web::ok("touch /srv/installing; sleep 600"));
    lab.configure_one(
        "chef-client",
        &lab.login("root"),
        &format!("{} version = \"99\"\ninstaller_url = \"{}\"", registration("web-1"), mirror.url("/")),
    );
    let running = lab.start_apply(&[]);
    crate::lab::wait_until("the installer runs", || host.exists("/srv/installing"));
    running.interrupt();
    running.finish().fails().says("Registered web-1");
    assert_eq!(records(), json!([404, 404]));
}

#[test]
fn ten_nodes_join_default_and_sparse_vault_items_at_once_then_leave() {
    let (lab, host, server) = setting();
    server.ask("create_vault('db', 'main', 'default'); create_vault('db', 'wide', 'sparse'); create_vault('web', 'tls', 'default')");
    let vaults = r#"vault_json = jsonencode({ db = ["main", "wide"], web = "tls" })"#;
    let machines: Vec<Host> = (0..10).map(|_| lab.host()).collect();
    for (port, machine) in (2300..).zip(&machines) {
        machine.install_chef();
        machine.start_sshd(port, "");
    }
    let block = format!("{}{vaults}\n", registration("n${count.index}"));
    let body = format!(
        r#"
            count = 10
            connection {{
              {}
            }}
            provisioner "chef-client" {{
              {block}
            }}
            provisioner "chef-client" {{
              when   = destroy
              action = "deregister"
              {block}
            }}
        "#,
        lab.login("root").replace(&SSH_PORT.to_string(), "2300 + count.index")
    );
    lab.configure(&body);
    lab.apply(&[]).succeeds();
    let reads_all = |name: &str, machine: &Host| {
        format!(
            "[%w[db main], %w[db wide], %w[web tls]].all? {{ reads_vault?(*_1, '{name}', {}) }}",
            key_of(machine)
        )
    };
    let checks: Vec<String> = machines
        .iter()
        .enumerate()
        .map(|(index, machine)| reads_all(&format!("n{index}"), machine))
        .collect();
    assert_eq!(server.ask(&format!("[{}]", checks.join(","))), json!(vec![true; 10]));
    let state = lab.read("terraform.tfstate");
    let configuration = lab.read("main.tf");

    // A rebuilt machine gets the same secret under its new key, and is no admin.
    lab.chef(&lab.login("root"), &format!("{}{vaults}\nrecreate_client = true", registration("n3")))
        .succeeds();
    assert_eq!(server.ask(&reads_all("n3", &host)), true);
    assert_eq!(
        server.ask("api(:get, '/data/db/main_keys').values_at('admins', 'clients').map(&:size)"),
        json!([1, 10])
    );

    drop(machines);
    for _ in 0..2 {
        lab.write("main.tf", &configuration);
        lab.write("terraform.tfstate", &state);
        lab.apply(&["-destroy"]).succeeds().never_says("Connecting");
    }
    let left =
        "[api(:get, '/nodes').keys, api(:get, '/clients').keys.grep(/^n/), api(:get, '/data/db').keys.sort,
                 api(:get, '/data/db/main_keys').keys.sort, api(:get, '/data/db/wide_keys')['clients']]";
    assert_eq!(
        server.ask(left),
        json!([
            [],
            [],
            ["main_keys", "wide_key_admin", "wide_keys"],
            ["admin", "admins", "clients", "id", "mode", "search_query"],
            []
        ])
    );
}

#[test]
fn a_vault_that_cannot_be_granted_stops_the_run_before_anything_changes() {
    let (lab, host, server) = setting();
    server.ask("api(:post, '/data', { name: 'db' }); api(:post, '/data/db', { id: 'closed_keys', admins: ['other'], clients: [] })");
    let apply = |name: &str, vaults: &str| {
        lab.chef(&lab.login("root"), &format!("{}vault_json = jsonencode({vaults})", registration(name)))
    };
    apply("web-1", r#"{ db = "absent" }"#).fails().says("The vault item db/absent does not exist");
    apply("web-1", r#"{ db = "closed" }"#).fails().says("admin cannot read the vault item db/closed");
    apply("web-1", r#"{ db = ["a", 1] }"#).fails().says(r#"vault_json: the items of "db" must be strings"#);
    apply("admins", r#"{ db = "closed" }"#).fails().says("node_name: is a word that chef-vault keeps");
    apply("../users/admin", "{}").fails().says("is not a name that the Chef Server allows");
    assert_eq!((server.ask("api(:get, '/nodes')"), host.exists("/etc/chef")), (json!({}), false));
}

#[test]
fn the_servers_certificate_must_be_trusted_or_fetched() {
    let (lab, host, server) = setting();
    let untrusting = |name: &str| registration(name).replace("trusted_certs = [\"server.crt\"]\n", "");
    lab.chef(&lab.login("root"), &untrusting("a"))
        .fails()
        .says("certificate is not trusted")
        .says("trusted_certs");
    lab.chef(&lab.login("root"), &(untrusting("a") + "ssl_verify_mode = \":verify_none\"")).succeeds();
    assert!(!host.exists("/etc/chef/trusted_certs"));

    let fingerprint = server.sh("openssl x509 -noout -fingerprint -sha256 -in /srv/server.crt");
    lab.chef(&lab.login("root"), &(untrusting("b") + "fetch_chef_certificates = true"))
        .succeeds()
        .says(fingerprint.split('=').nth(1).unwrap());
    assert_eq!(host.sh("cat /etc/chef/trusted_certs/*"), lab.read("server.crt"));

    // A bundle is split, because the client reads one certificate per file.
    let other =
        server.sh("openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other 2>/dev/null");
    lab.write("server.crt", format!("\u{feff}{other}{}", lab.read("server.crt")).replace('\n', "\r\n"));
    lab.chef(&lab.login("root"), &registration("c")).succeeds();
    assert_eq!(host.sh("grep -c BEGIN /etc/chef/trusted_certs/* | cut -d: -f2"), "1\n1\n");
}

#[test]
fn a_server_that_only_the_host_can_reach_is_reached_through_it_with_tls_verified() {
    let (lab, host, server) = setting();
    server.ask("create_vault('db', 'main', 'default')");
    let at = |name: &str| registration("web-1").replace("localhost", name);
    lab.chef(&lab.login("deploy"), &at("chef.lab.invalid"))
        .fails()
        .says("from this machine")
        .says("from the host");

    host.sh("echo 127.0.0.1 chef.lab.invalid impostor.lab.invalid >>/etc/hosts");
    lab.chef(&lab.login("deploy"), &at("impostor.lab.invalid")).fails().says("not valid for name");
    lab.chef(&lab.login("deploy"), &(at("chef.lab.invalid") + r#"vault_json = "{\"db\":\"main\"}""#))
        .succeeds()
        .says("go through the host");
    assert_eq!(server.ask(&format!("reads_vault?('db', 'main', 'web-1', {})", key_of(&host))), true);

    let proxy = Web::new(|_| Response::Tunnel(GOIARDI_PORT));
    let bypass = format!(
        r#"
            https_proxy = "{}"
            no_proxy    = ["*.LAB.invalid"]
        "#,
        proxy.url("")
    );
    lab.chef(&lab.login("deploy"), &(at("chef.lab.invalid") + &bypass)).succeeds();
    assert!(proxy.requests().is_empty());

    host.sh("sed -i /chef/d /etc/hosts");
    lab.chef(&lab.login("deploy"), &format!("{}https_proxy = \"{}\"", at("chef.lab.invalid"), proxy.url("")))
        .succeeds();
    assert_eq!(proxy.requests()[0].target, format!("chef.lab.invalid:{GOIARDI_PORT}"));
}

#[test]
fn a_registration_through_the_host_is_undone_after_the_connection_is_lost() {
    let (lab, host, server) = setting();
    host.sh("echo 127.0.0.1 chef.lab.invalid >>/etc/hosts");
    let mirror = Web::new(|_| {
        crate::lab::web::ok(format!("{HOLD}; echo new >/run/boot_id; {DROP_SESSION}; sleep 600"))
    });
    let arguments = registration("web-1").replace("localhost", "chef.lab.invalid");
    let install = format!("version = \"99\"\ninstaller_url = \"{}\"", mirror.url("/"));
    lab.configure_one("chef-client", &lab.login("root"), &(arguments + &install));
    let mut running = lab.start_apply(&[]);
    release(&mut running, &host);
    running.finish().fails().says("Registered web-1").says("is unknown").never_says("may be left");
    assert_eq!(server.ask("[api(:get, '/clients/web-1'), api(:get, '/nodes/web-1')]"), json!([404, 404]));
}

#[test]
fn the_credentials_file_stands_in_for_the_server_and_the_user() {
    let (mut lab, _host, server) = setting();
    let chef = lab.home().join(".chef");
    lab.write(chef.join("clé admin.pem"), lab.read("admin.pem").replace('\n', "\r\n"));
    lab.write(chef.join("trusted_certs/server.crt"), lab.read("server.crt"));
    let url = format!("chef_server_url = 'https://localhost:{GOIARDI_PORT}'");
    let profiles = format!(
        "\u{feff}[default]\nclient_name = 'admin'\nclient_key = 'clé admin.pem'\n{url}\n[default.knife]\nx = 1\n\
         ['inline.example']\nnode_name = 'admin'\nclient_key = '''\n{}'''\n{url}\n[stranger]\nclient_name = 'nobody'\nclient_key = 'clé admin.pem'\n{url}",
        lab.read("admin.pem")
    );
    lab.write(chef.join("credentials"), profiles.replace('\n', "\r\n"));
    let apply = |lab: &Lab, name: &str, more: &str| {
        let arguments = format!(
            r#"
                node_name = "{name}"
                run_list  = []
                {more}
            "#
        );
        lab.chef(&lab.login("root"), &arguments)
    };

    apply(&lab, "a", "").succeeds();
    lab.set_variable("CHEF_PROFILE", "stranger");
    apply(&lab, "b", "").fails().says("It does not know nobody by this key");
    apply(&lab, "b", r#"profile = "inline.example""#).succeeds();
    apply(&lab, "c", r#"profile = "absent""#).fails().says("only: default, inline.example, stranger");
    assert_eq!(server.ask("api(:get, '/nodes').keys.sort"), json!(["a", "b"]));

    lab.write(chef.join("credentials"), "[default]\nclient_key = MARKER\n");
    apply(&lab, "c", "").fails().says("credentials, line 2").never_says("MARKER");
}

#[test]
fn an_empty_reply_from_a_wrong_path_is_not_success() {
    let (lab, _host, _server) = setting();
    let wrong = registration("web-1")
        .replace(&format!("{GOIARDI_PORT}"), &format!("{GOIARDI_PORT}/organizations/acme"));
    check_each(["bootstrap", "deregister"], |action| {
        lab.chef(&lab.login("root"), &format!("{wrong}action = \"{action}\""))
            .fails()
            .says("Check server_url");
    });
}

#[test]
fn the_host_never_sees_the_users_key_or_a_secret_that_others_can_read() {
    let (lab, host, server) = setting();
    server.ask("create_vault('db', 'main', 'default')");
    host.sh("rm -r /opt/chef");
    host.write("/srv/hook", "sleep 1");
    let installer = crate::lab::chef::installer();
    let arguments = format!(
        r#"
            {}
            secret_key    = "MARKER-bag"
            license_id    = "MARKER-licence"
            https_proxy   = "http://a:MARKER-proxy@proxy.lab.invalid"
            vault_json    = "{{\"db\":\"main\"}}"
            attributes    = {{ password = "MARKER-attribute" }}
            installer_url = "{}"
        "#,
        registration("web-1"),
        installer.url("/")
    );
    lab.configure_one("chef-client", &lab.login("deploy"), &arguments);
    let users_key = lab.read("admin.pem");
    let users_key: Vec<&str> = users_key.lines().skip(2).take(20).collect();
    let (outcome, exposed) = watch(&host, lab.start_apply(&[]), &["MARKER", "PRIVATE KEY"], &users_key);
    outcome.succeeds();
    assert_eq!(exposed, BTreeSet::new());
    assert_eq!(host.read("/etc/chef/encrypted_data_bag_secret"), "MARKER-bag");
}
