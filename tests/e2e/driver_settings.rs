//! The `tfboot` command among what operators have set up around Terraform.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::driver::{setting, tfboot};
use crate::lab::web::{Response, Web};
use crate::lab::{Daemon, Lab, TFBOOT, Tool, check_each, wait_until};
use crate::workspace::BOTH;

fn configure_counted(lab: &Lab) {
    lab.write("variables.tf", "variable \"n\" { default = 1 }");
    lab.write("three.tfvars", "n = 3");
    lab.configure("count = var.n");
}

fn instances(lab: &Lab) -> usize {
    lab.read("terraform.tfstate").matches("index_key").count()
}

#[test]
fn a_variables_file_that_is_a_pipe_reaches_every_run() {
    check_each(BOTH, |which| {
        let (lab, _host) = setting(which);
        configure_counted(&lab);
        for command in ["$0 $1 -var-file=<(cat three.tfvars)", "$0 $1 -var-file /dev/stdin <three.tfvars"] {
            let arguments = ["-c", command, TFBOOT, "apply --auto-approve --"];
            lab.start(lab.command("bash").args(arguments)).finish().succeeds();
            assert_eq!(instances(&lab), 3, "{command}");
        }
        assert_eq!(lab.temp().read_dir().unwrap().count(), 0);
    });
}

#[test]
fn arguments_in_the_environment_shape_the_plan() {
    check_each(BOTH, |which| {
        let (mut lab, _host) = setting(which);
        configure_counted(&lab);
        lab.set_variable("TF_CLI_ARGS", "-input=false -no-color -lock-timeout=5m");
        lab.set_variable("TF_CLI_ARGS_apply", "-auto-approve -var-file three.tfvars");
        lab.set_variable("TF_CLI_ARGS_destroy", "'-target=terraform_data.it[0]'");
        tfboot(&lab, "apply").fails().says("pass --auto-approve");
        tfboot(&lab, "apply --auto-approve").succeeds();
        assert_eq!(instances(&lab), 3);
        tfboot(&lab, "destroy --auto-approve").succeeds();
        assert_eq!(instances(&lab), 2);
    });
}

#[test]
fn the_plugins_are_found_beside_a_provider_mirror() {
    check_each(BOTH, |which| {
        let (lab, _host) = setting(which);
        lab.write("mirror/empty", "");
        lab.configure_one("bootstrap", &lab.login("root"), "");
        lab.start_terraform(&["init", "-plugin-dir=mirror"]).finish().succeeds();
        for arguments in ["plan", "plan", "plan -- -plugin-dir=mirror -lockfile=readonly"] {
            tfboot(&lab, arguments).succeeds();
            let folders: Vec<String> = serde_json::from_str(&lab.read(".terraform/plugin_path")).unwrap();
            assert_eq!(folders, ["mirror", ".terraform/plugins/linux_amd64"]);
        }
    });
}

#[test]
fn a_state_that_terraform_can_write_nowhere_is_kept() {
    check_each(BOTH, |which| {
        let (lab, _host) = setting(which);
        let backend =
            Web::new(|request| Response::Status(if request.method == "GET" { 404 } else { 403 }, Vec::new()));
        let address = backend.url("/state");
        lab.write("backend.tf", format!("terraform {{\nbackend \"http\" {{ address = \"{address}\" }}\n}}"));
        lab.write("errored.tfstate/in-the-way", "");
        lab.configure(r#"input = "precious""#);
        let outcome = tfboot(&lab, "apply --auto-approve");
        let path = outcome.fails().output.split("The only copy is ").nth(1).unwrap().lines().next().unwrap();
        let state: serde_json::Value = serde_json::from_str(&lab.read(path)).unwrap();
        assert_eq!(state["resources"][0]["instances"][0]["attributes"]["input"]["value"], "precious");
    });
}

#[test]
fn a_signal_stops_the_hosts_while_nobody_reads_the_output() {
    let (lab, host) = setting(Tool::Terraform);
    lab.configure_one("bootstrap", &lab.login("root"), r#"inline = ["seq 30000", "sleep 600"]"#);
    let mut command = lab.command(TFBOOT);
    command.args(["apply", "--auto-approve", "--json"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut driver = Daemon(command.spawn().unwrap());
    wait_until("the command runs", || host.is_running("sleep 600"));
    kill(Pid::from_raw(driver.0.id() as i32), Signal::SIGTERM).unwrap();
    wait_until("tfboot ends", || driver.0.try_wait().unwrap().is_some());
    assert!(lab.read("terraform.tfstate").contains("tainted") && !host.is_running("sleep 600"));
}
