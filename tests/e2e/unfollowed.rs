//! What a host does with a run that nobody follows.

use std::thread::sleep;
use std::time::Duration;

use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::{Host, Lab, Relay, SSH_PORT, wait_until};
use crate::lost_links::BACK;
use crate::outcomes::HOLD;

const SPOOL_KIB: u64 = 16 * 1024;

fn is_abandoned(host: &Host) -> bool {
    !host.sh("find /tmp -name abandoned").is_empty()
}

fn spooled_kib(host: &Host) -> u64 {
    host.sh("du -sk /tmp 2>/dev/null | cut -f1").trim().parse().unwrap()
}

#[test]
fn an_abandoned_run_finishes_its_step_starts_no_other_and_holds_up_a_later_run() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let arguments = format!(
        r#"
            sudo = true
            install {{ inline = ["echo began >>/srv/log", "{HOLD}", "echo ended >>/srv/log"] }}
            inline = ["echo next >>/srv/log"]
        "#
    );
    let mut running = lab.start_bootstrap(&(lab.login_at("deploy", relay.port) + "timeout = 5"), &arguments);
    running.wait_for("HELD");
    relay.go_away();
    running.finish().fails().says("is unknown").says("did not come back in time");
    wait_until("the run is abandoned", || is_abandoned(&host));

    lab.bootstrap(&lab.login("deploy"), r#"inline = ["true"]"#).succeeds().never_says("Waiting");
    let mut later = lab.start_bootstrap(&lab.login("deploy"), &arguments);
    later.wait_for("an earlier run of the same plan is still at work");
    host.write("/srv/released", "");
    later.finish().succeeds();
    assert_eq!(host.read("/srv/log"), "began\nended\nbegan\nended\nnext\n");
    host.wait_until_clean();
}

#[test]
fn the_host_enforces_run_timeout_by_itself_and_removes_the_validation_key() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/hook", "echo STARTED; sleep 600");
    let relay = Relay::plain(SSH_PORT);
    let connection = lab.login_at("deploy", relay.port) + "timeout = 5";
    lab.configure_one("chef-client", &connection, &format!("{NODE}{VALIDATOR} run_timeout = 15"));
    let mut running = lab.start_apply(&[]);
    running.wait_for("STARTED");
    relay.go_away();
    running.finish().fails();
    assert!(host.is_running("sleep 600") && host.exists("/etc/chef/validation.pem"));
    host.wait_until_clean();
    assert!(!host.is_running("sleep 600") && !host.exists("/etc/chef/validation.pem"));
}

/// Starts a step that prints this much while the link is away.
fn flood(lab: &Lab, host: &Host, relay: &Relay, timeout: u32, bytes: u64) -> crate::lab::Running {
    let print = format!("yes $(printf %01023d 0) | head -c {bytes}");
    let connection = lab.login_at("root", relay.port) + &format!("timeout = {timeout}");
    let mut running =
        lab.start_bootstrap(&connection, &format!(r#"inline = ["{HOLD}", "{print}", "touch /srv/done"]"#));
    running.wait_for("HELD");
    relay.go_away();
    host.write("/srv/released", "");
    running
}

#[test]
fn at_the_spools_bound_a_step_pauses_for_its_follower() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let running = flood(&lab, &host, &relay, 120, 40 << 20);
    wait_until("the spool is full", || spooled_kib(&host) > SPOOL_KIB * 3 / 4);
    sleep(Duration::from_secs(2));
    assert!(spooled_kib(&host) < SPOOL_KIB + 200 && !host.exists("/srv/done"));
    assert_eq!(host.sh("stat -c %a /tmp/tfboot-*"), "700\n700\n");
    relay.come_back();
    assert_eq!(running.finish().succeeds().says_once(BACK).host_lines().len(), 1 + (40 << 10));
    host.wait_until_clean();
}

#[test]
fn a_gigabyte_that_nobody_follows_is_dropped() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let running = flood(&lab, &host, &relay, 5, 1 << 30);
    wait_until("the step has ended", || {
        assert!(spooled_kib(&host) < SPOOL_KIB + 200);
        sleep(Duration::from_millis(200));
        host.exists("/srv/done")
    });
    running.finish().fails();
    host.wait_until_clean();
}

#[test]
fn a_run_that_is_abandoned_at_sudos_prompt_ends() {
    let (lab, host) = Lab::with_host();
    host.write_program("/usr/local/bin/sudo", &format!("#!/bin/sh\n{HOLD}\nexec /usr/bin/sudo \"$@\"\n"));
    let relay = Relay::plain(SSH_PORT);
    let arguments = "sudo = true\nsudo_password = \"unheard\"\ninline = [\"true\"]";
    let running = lab.start_bootstrap(&(lab.login_at("ops", relay.port) + "timeout = 3"), arguments);
    wait_until("sudo has started", || host.processes().iter().any(|line| line.contains("/local/bin/sudo")));
    relay.go_away();
    host.write("/srv/released", "");
    running.finish().fails();
    host.wait_until_clean();
}
