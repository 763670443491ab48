//! Hosts that are not ready yet.

use std::thread::sleep;
use std::time::Duration;

use crate::chef_node::NODE;
use crate::lab::{Lab, Relay, Rules, SSH_PORT, check_each, wait_until};

#[test]
fn refusals_restarts_and_failed_logins_are_outlasted_and_each_said_once() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("mv /etc/ssh/authorized /etc/ssh/later");
    let mut running = lab.start_bootstrap(&lab.login("deploy"), r#"inline = ["true"]"#);
    running.wait_for("Waiting: connection refused");
    sleep(Duration::from_secs(1));
    host.start_sshd(SSH_PORT, "");
    running.wait_for("Waiting: login refused");
    sleep(Duration::from_secs(2));
    host.stop(SSH_PORT);
    host.sh("mv /etc/ssh/later /etc/ssh/authorized");
    host.start_sshd(SSH_PORT, "");
    running.finish().succeeds().says_once("Connecting to").says_once("Waiting: login refused");
}

#[test]
fn the_final_error_has_the_target_the_methods_and_the_last_cause() {
    let (lab, _host) = Lab::with_host();
    lab.bootstrap(&(lab.login("wrong") + "timeout = 5"), "")
        .fails()
        .says_once("Waiting:")
        .says(&format!("Cannot connect to wrong@127.0.0.1:{SSH_PORT} (SSH: private key) within 5s"))
        .says("Last cause: login refused for wrong; the host takes publickey, password");
}

#[test]
fn the_final_error_says_that_a_name_does_not_resolve() {
    let (lab, _host) = Lab::with_host();
    let unknown = lab.login("root").replace("127.0.0.1", "absent.lab.invalid") + "timeout = \"2s\"";
    lab.bootstrap(&unknown, "").fails().says("the name absent.lab.invalid does not resolve");
}

#[test]
fn a_closed_port_is_tried_several_times_a_second() {
    let lab = Lab::alone();
    let relay = Relay::new(SSH_PORT, |_| Rules::default());
    lab.bootstrap(&(lab.login_at("root", relay.port) + "timeout = 3"), "").fails();
    assert!((12..=31).contains(&relay.connections()), "{}", relay.connections());
}

#[test]
fn a_host_whose_packets_were_dropped_is_noticed_by_a_fresh_dial() {
    let (lab, host) = Lab::with_host();
    host.sh(&format!("nft 'add table inet lab; add chain inet lab in {{ type filter hook input priority 0; }}; add rule inet lab in tcp dport {SSH_PORT} counter drop'"));
    let mut running = lab.start_bootstrap(&lab.login("root"), "");
    running.wait_for("Connecting to");
    sleep(Duration::from_secs(4));
    let rules = host.sh("nft list table inet lab; nft delete table inet lab");
    let dropped: usize = rules.split("packets ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(dropped >= 10, "TCP alone would have sent 5 at most, and we sent {dropped}");
    running.finish().succeeds();
    assert_eq!(host.log(SSH_PORT).matches("Accepted publickey").count(), 1);
}

#[test]
fn a_late_key_does_not_trip_opensshs_penalties() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("mv /etc/ssh/authorized /etc/ssh/later");
    host.start_current_sshd(SSH_PORT, "");
    let mut running = lab.start_bootstrap(&lab.login("root"), "");
    running.wait_for("login refused");
    sleep(Duration::from_secs(20));
    host.sh("mv /etc/ssh/later /etc/ssh/authorized");
    running.finish().succeeds();
    let log = host.log(SSH_PORT);
    assert!(log.contains("deferred penalty") && !log.contains("drop connection"), "{log}");
}

#[test]
fn login_attempts_can_be_capped() {
    let lab = Lab::new();
    let host = lab.host();
    host.start_sshd(SSH_PORT, "KbdInteractiveAuthentication yes");
    host.set_password("ops", "right");
    let connection = format!(
        r#"
            host     = "127.0.0.1"
            port     = {SSH_PORT}
            user     = "ops"
            password = "incorrect"
        "#
    );
    lab.bootstrap(&connection, "ssh { max_login_attempts = 2 }").fails().says("within max_login_attempts");
    let log = host.log(SSH_PORT);
    assert!(log.matches("Failed password").count() == 2 && !log.contains("keyboard-interactive"), "{log}");
}

#[test]
fn a_refused_second_factor_counts_as_a_login_attempt() {
    let lab = Lab::new();
    let host = lab.host();
    host.set_password("ops", "right");
    host.start_sshd(2202, "AuthenticationMethods publickey,password");
    let connection = lab.login_at("ops", 2202) + r#"password = "incorrect""#;
    lab.bootstrap(&connection, "ssh { max_login_attempts = 1 }").fails().says("within max_login_attempts");
    assert_eq!(host.log(2202).matches("Failed password").count(), 1);
}

#[test]
fn installing_waits_for_cloud_init_within_a_bound() {
    let (lab, host) = Lab::with_host();
    host.write_program(
        "/usr/local/bin/cloud-init",
        "#!/bin/sh\n[ \"$*\" = 'status --wait' ] && sleep 7 && touch /srv/booted\nexit 2\n",
    );
    let apply = |more: &str| {
        lab.bootstrap(&lab.login("root"), &format!("{more}\ninstall {{ inline = [\"rm /srv/booted\"] }}"))
    };
    apply("idle_timeout = 5").succeeds().says("Wait for cloud-init: done");
    host.write_program("/usr/local/bin/cloud-init", "#!/bin/sh\nexec sleep 600\n");
    host.write("/srv/booted", "");
    apply("ready_timeout = 1").succeeds().says("cloud-init is still running");
    host.wait_until_gone("sleep 600");
    lab.bootstrap(&lab.login("root"), r#"inline = ["true"]"#).succeeds().never_says("cloud-init");
}

#[test]
fn a_ready_command_is_repeated_before_anything_else() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    let ready = r#"
        ready_command = "echo trying; echo $(id -u) >>/srv/tries; test -e /srv/ready"
        idle_timeout  = 5
    "#;
    let file = r#"
        sudo = true
        file {
          content     = ""
          destination = "/etc/chef/client.rb"
        }
    "#;
    check_each(
        [("bootstrap", file), ("chef-client", &format!("{NODE} skip_register = true"))],
        |(provisioner, arguments)| {
            host.sh("rm -rf /etc/chef /srv/ready; : >/srv/tries");
            lab.configure_one(provisioner, &lab.login("deploy"), &format!("{arguments}\n{ready}"));
            let running = lab.start_apply(&[]);
            wait_until("root has outlasted idle_timeout", || {
                host.read("/srv/tries").starts_with(&"0\n".repeat(8))
            });
            assert!(!host.exists("/etc/chef"));
            host.write("/srv/ready", "");
            running.finish().succeeds().says_once("trying").says("Wait for ready_command: done");
            assert!(host.exists("/etc/chef/client.rb"));
        },
    );
    wait_until("the host is clean", || host.leftovers().is_empty());
}

#[test]
fn the_wait_for_a_ready_command_has_a_deadline() {
    let (lab, host) = Lab::with_host();
    check_each(["absent", "sleep 600", "while sleep 0.1; do echo; done"], |never| {
        let arguments = format!(
            r#"
                ready_command = "echo trying; {never}"
                ready_timeout = 4
                error_output  = "full"
                inline        = ["touch /srv/ran"]
            "#
        );
        lab.bootstrap(&lab.login("root"), &arguments)
            .fails()
            .says("Stopped after ready_timeout (4s)")
            .says("Last output: trying");
    });
    wait_until("the host is clean", || !host.is_running("sleep 600") && host.leftovers().is_empty());
    assert!(!host.exists("/srv/ran"));
}

#[test]
fn a_ready_timeout_of_0_is_refused() {
    let (lab, _host) = Lab::with_host();
    let arguments = r#"
        ready_command = "true"
        ready_timeout = 0
    "#;
    lab.bootstrap(&lab.login("root"), arguments).fails().says("ready_timeout: must be more than 0");
}

#[test]
fn installing_is_retried_while_real_apt_is_locked() {
    let (lab, host) = Lab::with_host();
    let hold = "f = File.open('/var/lib/dpkg/lock-frontend', 'w'); f.fcntl(7, [1, 0, 0, 0, 0].pack('ssx4qqix4')); File.write('/srv/held', ''); sleep 0.1 until File.exist?('/srv/go')";
    host.sh(&format!("ruby -e \"{hold}\" >/dev/null 2>&1 & until [ -e /srv/held ]; do sleep 0.1; done"));
    let arguments = r#"
        install {
          unless = "test -e half"
          inline = ["touch half", "apt-get check"]
        }
    "#;
    lab.bootstrap(&lab.login("plain"), arguments).fails().never_says("Waiting");
    let mut running = lab.start_bootstrap(&lab.login("root"), arguments);
    running.wait_for("holds the package manager's lock");
    host.write("/srv/go", "");
    running.finish().succeeds().says("Install: done");
}

#[test]
fn an_error_of_cloud_init_is_a_warning_with_its_status() {
    let (lab, host) = Lab::with_host();
    let apply = |status: u8| {
        host.write_program("/usr/local/bin/cloud-init", &format!("#!/bin/sh\nexit {status}\n"));
        lab.bootstrap(&lab.login("root"), r#"install { inline = ["echo installed"] }"#)
    };
    apply(2).succeeds().never_says("Warning");
    apply(1).succeeds().says("Warning: cloud-init reports an error, with status 1").says("installed");
    host.write("/run/cloud-init/result.json", r#"{"v1": {"errors": ["failed"]}}"#);
    apply(1).succeeds().says("with status 1");
}

const LOCKED: &str = "echo run >>/srv/runs; echo 'E: Could not get lock /var/lib/dpkg/lock'";

#[test]
fn an_install_that_fails_after_getting_past_a_lock_runs_once() {
    let (lab, host) = Lab::with_host();
    check_each(["false", "echo 'E: Unable to locate package'; exit 100"], |ending| {
        host.write("/srv/runs", "");
        let arguments = format!("ready_timeout = 5\ninstall {{ inline = [\"{LOCKED}\", \"{ending}\"] }}");
        lab.bootstrap(&lab.login("root"), &arguments).fails();
        assert_eq!(host.read("/srv/runs"), "run\n");
    });
}

#[test]
fn the_wait_for_a_lock_has_a_deadline() {
    let (lab, host) = Lab::with_host();
    let arguments =
        format!("ready_timeout = 10\ninstall {{ inline = [\"sleep 6\", \"{LOCKED}\", \"exit 100\"] }}");
    lab.bootstrap(&lab.login("root"), &arguments).fails().says("exit code 100");
    assert_eq!(host.read("/srv/runs"), "run\nrun\n");
}
