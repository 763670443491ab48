//! What `chef-client` writes and runs on the node.

use serde_json::json;

use crate::files::AWKWARD;
use crate::lab::web::{Response, Web, ok};
use crate::lab::{Lab, check_each, chef, hcl, wait_until};

pub const NODE: &str = r#"
    node_name  = "web-1"
    server_url = "https://chef.lab.invalid"
    run_list   = ["app"]
"#;
pub const VALIDATOR: &str = r#"
    validation_key = "the validator's key"
"#;

#[test]
fn users_text_stays_text_in_ruby_json_shell_and_the_logs_name() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    let text = hcl(AWKWARD);
    let arguments = format!(
        r#"
            node_name              = {text}
            environment            = {text}
            validation_client_name = {text}
            run_list               = [{text}]
            http_proxy             = {text}
            no_proxy               = [{text}, "b"]
            ssl_verify_mode        = "verify_none"
            log_to_file            = true
            server_url             = "https://chef.lab.invalid/#{{x}}'/"
            {VALIDATOR}
            attributes = {{ ({text}) = {text}, id = 123456789012345678901234567890 }}
        "#
    );
    lab.chef(&lab.login("deploy"), &arguments).succeeds();

    let settings = host.chef_settings("/etc/chef/client.rb");
    check_each(["node_name", "validation_client_name", "http_proxy"], |name| {
        assert_eq!(settings[name], AWKWARD, "{name}");
    });
    assert_eq!(settings["chef_server_url"], "https://chef.lab.invalid/#{x}'");
    assert_eq!(settings["ENV"]["NO_PROXY"], format!("{AWKWARD},b"));
    assert_eq!(settings["ssl_verify_mode"], ":verify_none");
    let first_boot = host.json("/etc/chef/first-boot.json");
    assert_eq!((&first_boot[AWKWARD], &first_boot["run_list"]), (&json!(AWKWARD), &json!([AWKWARD])));
    assert_eq!(first_boot["id"].to_string(), "123456789012345678901234567890");
    assert!(host.read("/srv/chef/1/arguments").ends_with(&format!("-E\n{AWKWARD}\n")));
    assert!(
        lab.read(&format!("logfiles/{}", AWKWARD.replace('%', "%25").replace('/', "%2F")))
            .contains("Converging")
    );
    assert!(!host.exists("/srv/ran"));
}

#[test]
fn the_validation_key_is_removed_after_a_failure_and_an_interrupt() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/exits", "1\n");
    let arguments = format!("{NODE}{VALIDATOR} log_to_file = true\nerror_output = \"full\"");
    lab.chef(&lab.login("deploy"), &arguments)
        .fails()
        .says(r#""Run chef-client" failed with exit code 1"#)
        .says("Client finished");
    assert!(host.exists("/srv/chef/1/etc/validation.pem") && !host.exists("/etc/chef/validation.pem"));

    host.write("/srv/hook", "sleep 600");
    let running = lab.start_apply(&[]);
    wait_until("the client runs", || host.is_running("sleep 600"));
    running.interrupt();
    running.finish().fails();
    assert!(!host.exists("/etc/chef/validation.pem") && !host.is_running("sleep 600"));
    assert_eq!(host.leftovers(), "");
}

#[test]
fn the_clients_closing_words_do_not_push_the_cause_out_of_the_error() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    let closing = "  System Info:\n  ------------\n  chef_version=18\nRunning handlers:\n[0] FATAL: Stacktrace dumped to a\n";
    host.write("/srv/said", format!("Missing Cookbooks:\n* app\n{}[0] FATAL: 412\n", closing.repeat(5)));
    host.write("/srv/hook", "cat /srv/said; exit 1");
    lab.chef(&lab.login("root"), &format!("{NODE}{VALIDATOR} log_to_file = true\nerror_output = \"full\""))
        .fails()
        .says("Last output: Converging Missing Cookbooks: * app [0] FATAL: 412");
    assert!(lab.read("logfiles/web-1").contains(closing));
}

#[test]
fn on_a_terminal_the_client_is_kept_from_asking_about_its_licence() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/hook", "echo \"licence: $CHEF_LICENSE.\"");
    let accepted = r#"
        pty          = true
        chef_license = "accept"
    "#;
    check_each([("", ""), ("pty = true", "not-accepted"), (accepted, "accept")], |(more, value)| {
        lab.chef(&lab.login("root"), &format!("{NODE}{VALIDATOR}{more}"))
            .succeeds()
            .says(&format!("licence: {value}."));
    });
}

#[test]
fn installing_is_skipped_only_for_the_wanted_version() {
    let (lab, host) = Lab::with_host();
    let installer = chef::installer();
    let apply = |more: &str| {
        lab.chef(
            &lab.login("root"),
            &format!("{NODE}{VALIDATOR} installer_url = \"{}\"\n{more}", installer.url("/install.sh")),
        )
    };
    apply("skip_install = true").fails().says("There is no chef-client on the host");
    apply(r#"version = "18.4.2""#).succeeds();
    check_each(["", r#"version = "18""#, r#"version = "18.4.2-1""#, r#"version = "latest""#], |present| {
        apply(present).succeeds().says("Install chef-client: not needed");
    });
    let newer = r#"
        version = "18.4.20"
        channel = "current"
    "#;
    apply(newer).succeeds();
    assert_eq!(host.read("/srv/installs"), "-P chef -c stable -v 18.4.2\n-P chef -c current -v 18.4.20\n");
}

#[test]
fn prevent_sudo_runs_as_the_login_user() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.sh("mkdir /etc/chef; chown plain /etc/chef /srv");
    lab.chef(&lab.login("plain"), &format!("{NODE}{VALIDATOR} prevent_sudo = true")).succeeds();
    assert_eq!(
        (host.read("/srv/chef/1/uid"), host.access("/etc/chef/client.rb")),
        ("5003\n".into(), "600 5003:5003".into())
    );
}

#[test]
fn proxies_reach_the_download_the_installer_and_the_client_through_sudo() {
    let (lab, host) = Lab::with_host();
    let installer = chef::installer();
    let script = host.sh(&format!("curl -s {}", installer.url("/")));
    let proxy =
        Web::new(move |request| match request.headers.get("proxy-authorization").map(String::as_str) {
            Some("Basic dXNlcjpwQHNzdzByZA==") => ok(script.clone()),
            _ => Response::Status(407, Vec::new()),
        });
    host.write("/srv/hook", "env | grep -i _proxy; echo p@ssw0rd");
    let address = format!("http://user:p%40ssw0rd@127.0.0.1:{}", proxy.port);
    let apply = |url: &str, bypass: &str| {
        let proxies = format!(
            r#"
                http_proxy  = "{address}"
                https_proxy = "{address}"
                no_proxy    = ["a.lab.invalid", "{bypass}"]
            "#
        );
        lab.chef(&lab.login("deploy"), &format!("{NODE}{VALIDATOR} installer_url = \"{url}\"\n{proxies}"))
    };

    apply("http://mirror.lab.invalid/install.sh", "b.lab.invalid")
        .succeeds()
        .says("user:[masked]@")
        .never_says("ssw0rd");
    assert_eq!(proxy.requests()[0].target, "http://mirror.lab.invalid/install.sh");
    check_each(["/srv/install-environment", "/srv/chef/1/environment"], |record| {
        let environment = host.read(record);
        assert!(
            environment.contains(&format!("HTTPS_PROXY={address}"))
                && environment.contains("no_proxy=a.lab.invalid,b.lab.invalid")
        );
    });
    assert_eq!(host.chef_settings("/etc/chef/client.rb")["https_proxy"], address);

    host.sh("rm -r /opt/chef");
    apply(&installer.url("/install.sh"), "127.0.0.1").succeeds();
    assert_eq!(proxy.requests().len(), 1);
}
