//! Both provisioners from end to end, with each tool and each kind of login.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::lab::{Lab, Relay, SSH_PORT, Tool, check_each, chef};

pub const WHOLE_JOB: &str = r#"
    sudo = true
    vars = { name = "web-1", ports = [80, 443] }
    file {
      template    = "app.conf.hbs"
      destination = "/etc/app/app.conf"
      mode        = "0640"
      owner       = "root:plain"
    }
    file {
      content       = "late"
      destination   = "/opt/app/late"
      after_install = true
    }
    install {
      unless = "test -e /opt/app/installed"
      inline = ["test -e /etc/app/app.conf", "test ! -e /opt/app/late", "mkdir /opt/app", "echo installing | tee /opt/app/installed"]
    }
    environment = { APP_ENV = "prod" }
    inline      = ["cat /etc/app/app.conf", "echo \"$(id -u) $APP_ENV $(cat /opt/app/late)\""]
    log_file    = "logs/web-1.log"
"#;
pub const TEMPLATE: &str = "{{name}} on {{json ports}}\n";

fn both_provisioners_work_with(tool: Tool) {
    check_each(["root", "deploy"], |user| {
        let (mut lab, host) = Lab::with_host();
        lab.tool = tool;
        lab.write("app.conf.hbs", TEMPLATE);

        let first = lab.bootstrap(&lab.login(user), WHOLE_JOB);
        first
            .succeeds()
            .says_once(&format!("Connecting to {user}@127.0.0.1:{SSH_PORT}"))
            .says("Install: done (");
        assert_eq!(first.host_lines(), ["installing", "web-1 on [80,443]", "0 prod late"]);
        assert_eq!(lab.read("logs/web-1.log"), "installing\nweb-1 on [80,443]\n0 prod late\n");
        assert_eq!(host.access("/etc/app/app.conf"), "640 0:5003");
        lab.bootstrap(&lab.login(user), WHOLE_JOB)
            .succeeds()
            .says("Install: not needed")
            .never_says("installing");

        lab.write(lab.home().join(".chef/acme-validator.pem"), "the validator's key\n");
        let installer = chef::installer();
        let arguments = format!(
            r#"
                node_name              = "web-1"
                server_url             = "https://chef.lab.invalid/organizations/acme"
                run_list               = ["role[web]"]
                environment            = "staging"
                attributes             = {{ app = {{ ports = [80, 443] }} }}
                validation_client_name = "acme-validator"
                validation_key_path    = "~/.chef/acme-validator.pem"
                log_to_file            = true
                installer_url          = "{}"
            "#,
            installer.url("/install.sh")
        );
        let log = lab.path("logfiles/web-1");
        lab.chef(&lab.login(user), &arguments)
            .succeeds()
            .says("Installed")
            .says(log.to_str().unwrap())
            .never_says("Converging");
        assert_eq!(lab.read("logfiles/web-1"), "Converging\nClient finished\n");
        assert_eq!(
            host.chef_arguments(1),
            "/opt/chef/bin/chef-client -j /etc/chef/first-boot.json -E staging"
        );
        assert_eq!(host.read("/srv/chef/1/uid"), "0\n");
        assert_eq!(host.read("/srv/chef/1/etc/validation.pem"), "the validator's key\n");
        check_each(["client.rb", "first-boot.json", "validation.pem"], |name| {
            assert_eq!(host.access(&format!("/srv/chef/1/etc/{name}")), "600 0:0");
        });
        assert_eq!(
            host.json("/etc/chef/first-boot.json"),
            json!({"app": {"ports": [80, 443]}, "run_list": ["role[web]"]})
        );
        assert_eq!(
            host.chef_settings("/etc/chef/client.rb"),
            json!({
                "log_location": "STDOUT", "chef_server_url": "https://chef.lab.invalid/organizations/acme",
                "node_name": "web-1", "client_key": "/etc/chef/client.pem", "validation_key": "/etc/chef/validation.pem",
                "validation_client_name": "acme-validator", "ENV": {},
            })
        );
        assert!(!host.exists("/etc/chef/validation.pem"));
        assert_eq!(host.leftovers(), "");
    });
}

#[test]
fn both_provisioners_work_with_terraform() {
    both_provisioners_work_with(Tool::Terraform);
}

#[test]
fn both_provisioners_work_with_terraform_0_13() {
    both_provisioners_work_with(Tool::Terraform013);
}

#[test]
fn both_provisioners_work_with_opentofu() {
    both_provisioners_work_with(Tool::OpenTofu);
}

#[test]
fn twenty_instances_run_at_once_and_keep_apart() {
    check_each(Tool::ALL, |tool| {
        let (mut lab, host) = Lab::with_host();
        lab.tool = tool;
        host.install_chef();
        // No instance can end before all have begun.
        let meet = "touch /srv/met/$N; until [ $(ls /srv/met | wc -l) = 20 ]; do sleep 0.5; done";
        let body = format!(
            r#"
                count = 20
                connection {{
                  {}
                }}
                provisioner "bootstrap" {{
                  sudo        = true
                  environment = {{ N = count.index }}
                  log_file    = "logs/${{count.index}}"
                  file {{
                    content     = "file ${{count.index}}"
                    destination = "/srv/files/${{count.index}}"
                  }}
                  inline = ["mkdir -p /srv/met", "{meet}", "cat /srv/files/$N"]
                }}
                provisioner "chef-client" {{
                  node_name     = "n${{count.index}}"
                  server_url    = "https://chef.lab.invalid"
                  run_list      = []
                  environment   = "e${{count.index}}"
                  skip_register = true
                  log_to_file   = true
                }}
            "#,
            lab.login("deploy")
        );
        lab.configure(&body);
        lab.apply(&["-parallelism=20"]).succeeds();
        let runs: Vec<String> = (1..=20).map(|run| host.chef_arguments(run)).collect();
        for index in 0..20 {
            assert_eq!(lab.read(&format!("logs/{index}")), format!("file {index}\n"));
            assert!(lab.read(&format!("logfiles/n{index}")).ends_with("Client finished\n"));
            assert!(runs.iter().any(|run| run.ends_with(&format!("-E e{index}"))));
        }
        assert_eq!((host.chef_runs(), host.leftovers()), (20, String::new()));
    });
}

#[test]
fn a_whole_plan_takes_one_connection_one_execution_and_few_round_trips() {
    let (lab, host) = Lab::alone().and_host();
    lab.write("app.conf.hbs", TEMPLATE);
    let relay = Relay::with_round_trip(SSH_PORT, 200);
    lab.bootstrap(&lab.login_at("deploy", relay.port), WHOLE_JOB).succeeds();
    assert_eq!(relay.connections(), 1);
    assert_eq!(host.log(SSH_PORT).matches("Starting session").count(), 1);
    let round_trips = relay.counts.round_trips.load(SeqCst);
    assert!(round_trips <= 8, "{round_trips}");
}

#[test]
fn a_failed_step_names_itself_its_code_and_its_last_lines() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        install {
          inline = ["seq 100", "printf 'no such package' >&2; exit 7"]
        }
        error_output = "masked"
        inline       = ["touch /srv/ran"]
    "#;
    let outcome = lab.bootstrap(&lab.login("root"), arguments);
    outcome
        .fails()
        .says(r#""Install" failed with exit code 7"#)
        .says("Last output: 82 83")
        .says("99 100 no such package");
    assert!(!host.exists("/srv/ran"));
    assert!(lab.read("terraform.tfstate").contains("tainted"));
}

#[test]
fn scripts_run_in_turn_each_with_its_own_interpreter() {
    let (lab, _host) = Lab::with_host();
    lab.write("one.sh", "false\necho \"one in $PWD\"");
    lab.write("two words.rb", "#!/usr/bin/env ruby\nputs 1 + 1\n");
    lab.write("three.sh", "#!/bin/bash -e\nwords=(a b); echo ${words[1]}\nfalse\necho unreachable\n");
    let outcome =
        lab.bootstrap(&lab.login("plain"), r#"scripts = ["one.sh", "two words.rb", "three.sh", "one.sh"]"#);
    outcome.fails().says(r#""Run three.sh" failed with exit code 1"#);
    assert_eq!(outcome.host_lines(), ["one in /home/plain", "2", "b"]);
}

#[test]
fn inline_commands_may_name_their_interpreter() {
    let (lab, _host) = Lab::with_host();
    let ruby =
        lab.bootstrap(&lab.login("plain"), r##"inline = ["#!/usr/bin/ruby", "x = 20", "puts x + 1"]"##);
    assert_eq!(ruby.succeeds().host_lines(), ["21"]);
}

#[test]
fn a_block_with_no_arguments_connects() {
    let (lab, _host) = Lab::with_host();
    lab.bootstrap(&lab.login("plain"), "").succeeds().says("Connecting to");
}

#[test]
fn a_destroy_time_provisioner_runs() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        when   = destroy
        inline = ["touch /srv/destroyed"]
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds();
    assert!(!host.exists("/srv/destroyed"));
    lab.apply(&["-destroy"]).succeeds();
    assert!(host.exists("/srv/destroyed"));
}
