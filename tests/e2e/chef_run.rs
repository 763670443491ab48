//! Running the client: its exit codes, its modes, and the removed provisioner's behaviour.

use serde_json::json;

use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::chef::{CLIENT, GOIARDI_PORT};
use crate::lab::{Host, Lab, Outcome, Tool, check_each};
use crate::outcomes::{DROP_SESSION, HOLD, reboot, release};

fn with_client() -> (Lab, Host) {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    (lab, host)
}

/// Applies with a client whose runs end with these codes in turn.
fn apply_with_exits(lab: &Lab, host: &Host, exits: &str, more: &str) -> Outcome {
    host.sh("rm -rf /srv/chef");
    host.write("/srv/exits", exits.replace(' ', "\n"));
    lab.chef(
        &(lab.login("deploy") + "timeout = 20"),
        &format!("{NODE}{VALIDATOR} wait_for_retry = 0\n{more}"),
    )
}

#[test]
fn exit_213_is_followed_by_another_run() {
    let (lab, host) = with_client();
    apply_with_exits(&lab, &host, "213 0", "").succeeds().never_says("Warning").never_says("reboot");
    assert!(host.exists("/srv/chef/2/etc/validation.pem") && !host.exists("/etc/chef/validation.pem"));
}

#[test]
fn exit_37_is_a_warning_of_a_pending_reboot() {
    let (lab, host) = with_client();
    apply_with_exits(&lab, &host, "37 1", "").succeeds().says("Warning: A reboot of the node is pending");
}

#[test]
fn a_node_that_never_converges_fails_the_apply() {
    let (lab, host) = with_client();
    apply_with_exits(&lab, &host, "213 213 213 213 0", "")
        .fails()
        .says("exit code 213 after 4 runs")
        .says("has not converged");
    assert_eq!(host.chef_runs(), 4);
}

#[test]
fn without_retries_a_node_that_has_not_converged_is_a_warning() {
    let (lab, host) = with_client();
    check_each(["35", "213"], |code| {
        apply_with_exits(&lab, &host, code, "max_retries = 0")
            .succeeds()
            .says("Warning: The node has not converged");
    });
}

#[test]
fn the_listed_exit_codes_are_retried() {
    let (lab, host) = with_client();
    apply_with_exits(&lab, &host, "1 37 0", "retry_on_exit_code = [1, 37]").succeeds().never_says("Warning");
}

#[test]
fn the_licence_is_accepted_only_through_chef_license() {
    let (lab, host) = with_client();
    apply_with_exits(&lab, &host, "172", "").fails().says("set chef_license");
    assert!(!host.read("/srv/chef/1/environment").contains("CHEF_LICENSE"));
    apply_with_exits(&lab, &host, "0", r#"chef_license = "accept-no-persist""#).succeeds();
    assert!(host.read("/srv/chef/1/environment").contains("CHEF_LICENSE=accept-no-persist"));
}

#[test]
fn exit_35_waits_for_the_reboot_and_runs_again() {
    let (lab, host) = with_client();
    host.write("/srv/exits", "35\n");
    host.write("/srv/hook", "cat /proc/sys/kernel/random/boot_id >>/srv/boots");
    lab.configure_one("chef-client", &lab.login("deploy"), &format!("{NODE}{VALIDATOR}"));
    let mut running = lab.start_apply(&[]);
    running.wait_for("the host is to reboot");
    assert!(!host.exists("/etc/chef/validation.pem"));
    reboot(&host, "second-boot\n");
    running.finish().succeeds().never_says("Warning");
    assert_eq!(host.read("/srv/boots"), "first-boot\nsecond-boot\n");
}

#[test]
fn an_expected_reboot_that_cuts_the_run_short_is_followed_by_another_run() {
    let (lab, host) = with_client();
    host.write("/srv/hook", format!("rm /srv/hook; {HOLD}; {DROP_SESSION}; sleep 600"));
    lab.configure_one("chef-client", &lab.login("root"), &format!("{NODE}{VALIDATOR} expect_reboot = true"));
    let mut running = lab.start_apply(&[]);
    release(&mut running, &host);
    reboot(&host, "second-boot\n");
    running.finish().succeeds().says("Client finished");
    assert_eq!(host.chef_runs(), 2);
    let unneeded = format!("{NODE}{VALIDATOR} expect_reboot = true");
    lab.chef(&(lab.login("root") + "timeout = 8"), &unneeded).succeeds().never_says("to reboot");
}

fn apply_unregistered(lab: &Lab, more: &str) -> Outcome {
    let arguments = format!(
        r#"
            node_name     = "a"
            server_url    = "https://chef.lab.invalid"
            skip_register = true
            {more}
        "#
    );
    lab.chef(&lab.login("root"), &arguments)
}

#[test]
fn a_policy_needs_its_name_and_group() {
    let (lab, _host) = with_client();
    apply_unregistered(&lab, r#"policy_name = "app""#).fails().says("policy_name: needs policy_group");
    let no_group = r#"
        use_policyfile = true
        policy_name    = "app"
        run_list       = []
    "#;
    apply_unregistered(&lab, no_group).fails().says("policy_group: is required");
    apply_unregistered(&lab, "use_policyfile = true").fails().says("use_policyfile: needs policy_name");
}

#[test]
fn a_policy_takes_the_place_of_the_run_list() {
    let (lab, host) = with_client();
    let list_in_attributes = r#"
        policy_name  = "app"
        policy_group = "prod"
        attributes   = { run_list = ["x"], a = 1 }
    "#;
    apply_unregistered(&lab, list_in_attributes).succeeds();
    assert_eq!(host.chef_arguments(1), "/opt/chef/bin/chef-client -j /etc/chef/first-boot.json");
    assert_eq!(host.json("/etc/chef/first-boot.json"), json!({"a": 1}));
    let empty_list = r#"
        policy_name  = "app"
        policy_group = "prod"
        run_list     = []
    "#;
    apply_unregistered(&lab, empty_list).succeeds();
    assert_eq!(host.chef_settings("/etc/chef/client.rb")["policy_name"], "app");
}

#[test]
fn empty_entries_of_lists_are_left_out() {
    let (lab, host) = with_client();
    let empty_entries = r#"
        run_list   = ["a", ""]
        tags       = [""]
        ohai_hints = [""]
    "#;
    apply_unregistered(&lab, empty_entries).succeeds();
    assert_eq!(host.json("/etc/chef/first-boot.json"), json!({"run_list": ["a"]}));
}

#[test]
fn a_client_that_is_set_to_run_at_intervals_runs_once() {
    let (lab, host) = with_client();
    lab.chef(&lab.login("root"), &format!(r#"{NODE}{VALIDATOR} client_options = ["interval 1800"]"#))
        .succeeds();
    host.write("/etc/chef/client.d/daemon.rb", "interval 1800\n");
    lab.chef(&lab.login("root"), &format!("{NODE}{VALIDATOR}")).succeeds();
    assert!([1, 2].iter().all(|run| host.chef_arguments(*run).ends_with(" --once")));
}

#[test]
fn local_mode_uploads_what_the_client_reads_and_nothing_else() {
    let (lab, host) = with_client();
    for file in [
        "cookbooks/app/recipes/default.rb",
        "cookbooks/app/recipes/old.rb",
        "roles/web.json",
        ".chef/admin.pem",
        "cookbooks/app/.git/config",
        "terraform.tfstate",
    ] {
        lab.write(format!("repo/{file}"), "");
    }
    let apply = |more: &str| lab.chef(&lab.login("deploy"), &format!("node_name = \"a\"\n{more}"));
    let repo = r#"
        chef_repo = "repo"
        run_list  = ["role[web]"]
    "#;
    apply(repo).succeeds();
    std::fs::remove_file(lab.path("repo/cookbooks/app/recipes/old.rb")).unwrap();
    apply(repo).succeeds();
    let uploaded = || host.sh("cd /etc/chef/repo; find . -type f -printf '%m %P\n' | sort");
    assert_eq!(uploaded(), "600 cookbooks/app/recipes/default.rb\n600 roles/web.json\n");
    assert_eq!(
        host.chef_arguments(2),
        "/opt/chef/bin/chef-client -j /etc/chef/first-boot.json -E _default -z -c /etc/chef/client.rb"
    );
    let settings = host.chef_settings("/etc/chef/client.rb");
    assert_eq!(
        (&settings["chef_repo_path"], settings.get("chef_server_url")),
        (&json!("/etc/chef/repo"), None)
    );

    lab.write("export/Policyfile.lock.json", r#"{"name": "base"}"#);
    lab.write("export/cookbook_artifacts/app-1/metadata.json", "{}");
    lab.write("export/policy_groups/local.json", "{}");
    apply(r#"chef_repo = "export""#).succeeds();
    assert_eq!(uploaded(), "600 cookbook_artifacts/app-1/metadata.json\n600 policy_groups/local.json\n");
    let settings = host.chef_settings("/etc/chef/client.rb");
    assert_eq!((&settings["policy_name"], &settings["policy_group"]), (&json!("base"), &json!("local")));
    assert_eq!(settings["node_path"], "/etc/chef/repo/policy_nodes");
    let no_cookbooks = r#"
        chef_repo = "repo/roles"
        run_list  = []
    "#;
    apply(no_cookbooks).fails().says("has no cookbooks folder");
}

#[test]
fn the_same_block_configures_a_node_as_the_removed_provisioner_did() {
    let (mut lab, host) = Lab::with_host();
    lab.tool = Tool::Terraform013;
    let _server = lab.goiardi();
    host.write_program("/usr/bin/chef-client", CLIENT);
    host.write_program("/usr/bin/knife", "#!/bin/sh\n[ \"$2\" != show ]\n");
    lab.write("hints/ec2.json", "{\"a\": 1}\n");
    let everything = r#"
        run_list           = ["role[web]", "app::default"]
        environment        = "staging"
        secret_key         = "bag secret\n"
        attributes_json    = jsonencode({ run_list = ["replaced"], app = { ports = [80, 443], ratio = 0.5, name = "é" } })
        ohai_hints         = ["hints/ec2.json"]
        client_options     = ["log_level :info", "splay 30"]
        disable_reporting  = true
        http_proxy         = "http://proxy.lab.invalid:3128"
        https_proxy        = "http://proxy.lab.invalid:3129"
        no_proxy           = ["a", "b"]
        ssl_verify_mode    = ":verify_peer"
        os_type            = "linux"
        version            = "18.4.2"
        channel            = "stable"
        recreate_client    = true
        max_retries        = 1
        wait_for_retry     = 1
        retry_on_exit_code = [213]
        prevent_sudo       = false
        log_to_file        = false
    "#;
    let policy = r#"
        use_policyfile  = true
        policy_name     = "app"
        policy_group    = "prod"
        named_run_list  = "first"
        environment     = "ignored"
        skip_register   = true
        ssl_verify_mode = "verify_none"
    "#;
    let unused_policy = r#"
        run_list     = ["a"]
        policy_name  = "unused"
        policy_group = ""
        version      = ""
        secret_key   = ""
    "#;

    check_each([everything, policy, unused_policy].into_iter().enumerate(), |(number, arguments)| {
        let block = format!(
            r#"
                node_name               = "n{number}"
                server_url              = "https://localhost:{GOIARDI_PORT}"
                user_name               = "admin"
                user_key                = file("admin.pem")
                fetch_chef_certificates = true
                skip_install            = true
                {arguments}
            "#
        );
        let [theirs, ours] = ["chef", "chef-client"].map(|provisioner| {
            host.sh("rm -rf /etc/chef /srv/chef");
            lab.configure_one(provisioner, &lab.login("deploy"), &block);
            lab.apply(&[]).succeeds();
            let files = host.sh("cd /etc/chef; cat ohai/hints/* encrypted_data_bag_secret 2>/dev/null || :");
            let mut settings = host.chef_settings("/etc/chef/client.rb");
            // The documented differences: we spell out default paths, set both spellings of no_proxy,
            // and leave out the URL's final slash.
            settings
                .as_object_mut()
                .unwrap()
                .retain(|name, _| !["client_key", "encrypted_data_bag_secret"].contains(&name.as_str()));
            settings["chef_server_url"] =
                settings["chef_server_url"].as_str().unwrap().trim_end_matches('/').into();
            settings["ENV"].as_object_mut().unwrap().remove("NO_PROXY");
            (settings, host.json("/etc/chef/first-boot.json"), host.chef_arguments(1), files)
        });
        assert_eq!(ours, theirs);
    });
}
