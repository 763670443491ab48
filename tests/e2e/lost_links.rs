//! A run goes on when its connection is lost, and is followed again.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::{Host, Lab, Outcome, Relay, Rules, Running, SSH_PORT, check_each, wait_until};
use crate::logins::start_agent;
use crate::outcomes::{HOLD, reboot, release};

pub const LOST: &str = "Waiting: the connection was lost";
pub const BACK: &str = "The connection is back";

/// Prints on both sides of a hold, and fails with a code of its own.
fn counted() -> String {
    format!(r#"inline = ["echo run >>/srv/runs", "seq 1 20000", "{HOLD}", "seq 20001 40000", "exit 7"]"#)
}

fn start_counted(lab: &Lab, host: &Host, connection: &str, more: &str) -> Running {
    host.sh("rm -f /srv/released; : >/srv/runs; chmod 666 /srv/runs");
    let mut running = lab.start_bootstrap(connection, &format!("{}\n{more}", counted()));
    running.wait_for("HELD");
    running
}

#[track_caller]
fn assert_counted(host: &Host, outcome: &Outcome) {
    let mut lines = outcome.fails().says("exit code 7").never_says("Warning").host_lines();
    assert_eq!(lines.remove(20_000), "HELD");
    assert!(
        lines == (1..=40_000).map(|number| number.to_string()).collect::<Vec<_>>(),
        "{} lines",
        lines.len()
    );
    assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
}

/// Cuts the link twice. The step ends while it is away for the second time.
fn passes_through_cuts(lab: &Lab, host: &Host, user: &str, more: &str) {
    let relay = Relay::plain(SSH_PORT);
    let mut running = start_counted(lab, host, &lab.login_at(user, relay.port), more);
    relay.cut();
    running.wait_for(BACK);
    relay.go_away();
    host.write("/srv/released", "");
    sleep(Duration::from_secs(1));
    relay.come_back();
    let outcome = running.finish();
    assert_counted(host, &outcome);
    assert_eq!((outcome.count(LOST), outcome.count(BACK)), (2, 2));
    host.wait_until_clean();
}

#[test]
fn a_run_passes_through_cuts_in_any_sh() {
    let (lab, host) = Lab::with_host();
    check_each(["dash", "bash", "busybox", "mksh"], |sh| {
        host.sh(&format!("ln -sf {sh} /usr/bin/sh"));
        passes_through_cuts(&lab, &host, "plain", "");
    });
}

#[test]
fn a_run_passes_through_cuts_on_dropbear_with_only_busybox() {
    let lab = Lab::new();
    let host = lab.host();
    host.become_minimal();
    passes_through_cuts(&lab, &host, "root", "");
}

#[test]
fn a_run_passes_through_cuts_under_sudo_and_on_a_terminal() {
    let (lab, host) = Lab::with_host();
    host.set_password("ops", "right-one");
    let with_password = "sudo = true\nsudo_password = \"right-one\"";
    check_each(
        [
            ("deploy", "sudo = true"),
            ("ops", with_password),
            ("plain", "pty = true"),
            ("deploy", "sudo = true\npty = true"),
        ],
        |(user, more)| passes_through_cuts(&lab, &host, user, more),
    );
    host.write("/etc/sudoers.d/tty", "Defaults requiretty\n");
    passes_through_cuts(&lab, &host, "ops", with_password);
    host.sh("rm /usr/bin/script");
    passes_through_cuts(&lab, &host, "ops", with_password);
}

#[test]
fn without_script_a_lost_terminal_is_named() {
    let (lab, host) = Lab::with_host();
    host.sh("rm /usr/bin/script");
    let relay = Relay::plain(SSH_PORT);
    let running = start_counted(&lab, &host, &lab.login_at("plain", relay.port), "pty = true");
    relay.cut();
    running.finish().fails().says("is unknown").says("only if the host has the program `script`");
    host.wait_until_clean();
}

#[test]
fn a_stream_that_is_cut_again_and_again_loses_and_repeats_no_line() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::new(SSH_PORT, |number| Rules {
        cut_after: Some(fastrand::Rng::with_seed(number as u64).usize(3_000..600_000)),
        ..Rules::default()
    });
    let arguments = r#"inline = ["yes $(printf %0200d 0) | head -n 30000 | nl -w1 -s' '"]"#;
    let outcome = lab.bootstrap(&lab.login_at("root", relay.port), arguments);
    let expected: Vec<String> = (1..=30_000).map(|number| format!("{number} {:0200}", 0)).collect();
    assert!(outcome.succeeds().host_lines() == expected && relay.connections() > 10);
    host.wait_until_clean();
}

#[test]
fn a_run_outlasts_30_seconds_of_packet_loss() {
    let (lab, host) = Lab::with_host();
    let mut running = start_counted(&lab, &host, &lab.login("root"), "");
    host.sh(&format!(
        "nft 'add table inet lab; add chain inet lab in {{ type filter hook input priority 0; }};
              add rule inet lab in tcp dport {SSH_PORT} drop; add rule inet lab in tcp sport {SSH_PORT} drop'"
    ));
    let lost = Instant::now();
    running.wait_for(LOST);
    assert!(lost.elapsed() < Duration::from_secs(20));
    host.write("/srv/released", "");
    sleep(Duration::from_secs(30).saturating_sub(lost.elapsed()));
    host.sh("nft delete table inet lab");
    assert_counted(&host, running.finish().says_once(LOST).says_once(BACK));
}

#[test]
fn a_run_outlasts_60_seconds_in_which_sshd_is_stopped() {
    let (lab, host) = Lab::with_host();
    let running = start_counted(&lab, &host, &lab.login("root"), "");
    host.sh("pkill -STOP '^sshd'");
    host.write("/srv/released", "");
    sleep(Duration::from_secs(60));
    host.sh("pkill -CONT '^sshd'");
    assert_counted(&host, running.finish().says_once(LOST).says_once(BACK));
}

#[test]
fn a_run_outlasts_a_bastion_that_is_cut_and_then_falls_silent() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let bastion = format!("bastion_host = \"127.0.0.1\"\nbastion_port = {}", relay.port);
    let mut running = start_counted(&lab, &host, &(lab.login("root") + &bastion), "");
    relay.cut();
    running.wait_for(BACK);
    relay.freeze();
    host.write("/srv/released", "");
    assert_counted(&host, &running.finish());
}

#[test]
fn a_run_outlasts_a_server_that_ends_idle_channels() {
    let lab = Lab::new();
    let host = lab.host();
    host.start_current_sshd(SSH_PORT, "ChannelTimeout *=1s");
    let running = start_counted(&lab, &host, &lab.login("root"), "");
    running.wait_for_count(BACK, 2);
    host.write("/srv/released", "");
    assert_counted(&host, &running.finish());
}

#[test]
fn a_step_may_stop_sshd_and_start_it_again() {
    let (lab, host) = Lab::with_host();
    let arguments = format!(
        r#"
            sudo   = true
            inline = ["pkill '^sshd'", "sleep 3", "/usr/sbin/sshd -f /etc/ssh/{SSH_PORT}.conf", "echo restarted"]
        "#
    );
    let outcome = lab.bootstrap(&lab.login("deploy"), &arguments);
    assert_eq!(outcome.succeeds().says_once(LOST).says_once(BACK).host_lines(), ["restarted"]);
    host.wait_until_clean();
}

#[test]
fn real_dpkg_finishes_a_slow_maintainer_script_through_a_cut() {
    let (lab, host) = Lab::with_host();
    let control = "Package: slow\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: slow\n";
    host.write("/srv/slow/DEBIAN/control", control);
    host.write_program("/srv/slow/DEBIAN/postinst", &format!("#!/bin/sh -e\n{HOLD}\necho configured\n"));
    host.sh("dpkg-deb --build /srv/slow; mkdir -p /var/lib/dpkg/updates");
    let relay = Relay::plain(SSH_PORT);
    let arguments = "sudo = true\ninline = [\"dpkg -i /srv/slow.deb\"]";
    let mut running = lab.start_bootstrap(&lab.login_at("deploy", relay.port), arguments);
    running.wait_for("HELD");
    relay.go_away();
    sleep(Duration::from_secs(2));
    host.write("/srv/released", "");
    relay.come_back();
    running.finish().succeeds().says_once("configured").says_once(BACK);
    assert_eq!(host.sh("dpkg-query -W -f '${Status}' slow"), "install ok installed");
}

#[test]
fn chef_converges_once_through_a_cut() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/hook", HOLD);
    let relay = Relay::plain(SSH_PORT);
    lab.configure_one("chef-client", &lab.login_at("deploy", relay.port), &format!("{NODE}{VALIDATOR}"));
    let mut running = lab.start_apply(&[]);
    running.wait_for("HELD");
    relay.cut();
    host.write("/srv/released", "");
    running.finish().succeeds().says_once("Client finished").says_once(BACK);
    assert!(host.chef_runs() == 1 && !host.exists("/etc/chef/validation.pem"));
}

#[test]
fn a_wait_goes_on_across_a_reboot() {
    let (lab, host) = Lab::with_host();
    let waits = "touch /srv/waiting; until [ -e /srv/ready ]; do sleep 0.1; done";
    host.write_program("/usr/local/bin/cloud-init", &format!("#!/bin/sh\n{waits}\n"));
    let install = r#"install { inline = ["echo run >>/srv/runs"] }"#;
    check_each(
        [("cloud-init", String::new()), ("ready_command", format!("ready_command = \"{waits}\""))],
        |(name, more)| {
            host.sh("rm -f /srv/waiting /srv/ready /srv/runs");
            let running = lab.start_bootstrap(&lab.login("root"), &format!("{install}\n{more}"));
            wait_until("the wait has begun", || host.exists("/srv/waiting"));
            reboot(&host, &format!("boot-for-{name}\n"));
            host.sh("rm /srv/waiting");
            wait_until("the wait goes on", || host.exists("/srv/waiting"));
            host.write("/srv/ready", "");
            running.finish().succeeds().says(&format!("Wait for {name}: done")).never_says("Warning");
            assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
            host.sh("rm -f /usr/local/bin/cloud-init");
        },
    );
}

#[test]
fn a_reboot_during_a_step_is_named_and_the_step_is_not_run_again() {
    let (lab, host) = Lab::with_host();
    let running = start_counted(&lab, &host, &lab.login("root"), "");
    reboot(&host, "second-boot\n");
    running.finish().fails().says("is unknown").says("because the host rebooted").says("set expect_reboot");
    assert_eq!((host.read("/srv/runs"), host.leftovers()), ("run\n".into(), String::new()));
}

#[test]
fn a_stop_takes_a_new_connection_if_the_old_one_is_silent() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let running =
        lab.start_bootstrap(&lab.login_at("deploy", relay.port), "sudo = true\ninline = [\"sleep 600\"]");
    wait_until("the command runs", || host.is_running("sleep 600"));
    relay.freeze();
    running.interrupt();
    running.finish().fails().never_says("did not confirm");
    assert!(!host.is_running("sleep 600") && host.leftovers().is_empty());
}

#[test]
fn an_outage_is_not_idleness() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let arguments = r#"
        idle_timeout = 3
        inline       = ["echo STARTED", "for n in $(seq 24); do echo $n; sleep 0.5; done"]
    "#;
    let mut running = lab.start_bootstrap(&lab.login_at("root", relay.port), arguments);
    running.wait_for("STARTED");
    relay.freeze();
    assert_eq!(running.finish().succeeds().says_once(BACK).host_lines().len(), 25);
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_forwarded_agent_is_reached_over_the_new_connection() {
    let (mut lab, host) = Lab::with_host();
    let _agent = start_agent(&mut lab, &["id"]);
    let relay = Relay::plain(SSH_PORT);
    let arguments = format!("ssh {{ forward_agent = true }}\ninline = [\"{HOLD}\", \"ssh-add -l\"]");
    let mut running = lab.start_bootstrap(&lab.login_at("plain", relay.port), &arguments);
    running.wait_for("HELD");
    relay.cut();
    running.wait_for(BACK);
    release(&mut running, &host);
    running.finish().succeeds().says("id (ED25519)");
}

#[test]
fn a_step_that_has_cleared_the_temp_folder_passes_through_a_cut() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let arguments = format!(r#"inline = ["echo run >>/srv/runs", "rm -rf /tmp/*", "{HOLD}", "echo on"]"#);
    let mut running = lab.start_bootstrap(&lab.login_at("root", relay.port), &arguments);
    running.wait_for("HELD");
    relay.cut();
    release(&mut running, &host);
    assert_eq!(running.finish().succeeds().host_lines(), ["HELD", "on"]);
    assert_eq!(host.read("/srv/runs"), "run\n");
    host.wait_until_clean();
}

#[test]
fn a_step_that_clears_the_temp_folder_while_the_link_is_away_loses_no_line() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let arguments =
        format!(r#"inline = ["{HOLD}", "rm -rf /tmp/*", "seq -f %0200g 20000", "touch /srv/done"]"#);
    let mut running = lab.start_bootstrap(&lab.login_at("root", relay.port), &arguments);
    running.wait_for("HELD");
    relay.go_away();
    host.write("/srv/released", "");
    wait_until("the step has ended", || host.exists("/srv/done"));
    relay.come_back();
    let expected: Vec<String> = (1..=20_000).map(|number| format!("{number:0200}")).collect();
    assert!(running.finish().succeeds().host_lines()[1..] == expected);
}

#[test]
fn a_run_is_found_again_after_its_users_group_has_changed() {
    let (lab, host) = Lab::with_host();
    let relay = Relay::plain(SSH_PORT);
    let running = start_counted(&lab, &host, &lab.login_at("plain", relay.port), "");
    host.sh("sed -i s/^plain:x:5003:5003/plain:x:5003:5002/ /etc/passwd");
    relay.cut();
    running.wait_for_count(BACK, 1);
    host.write("/srv/released", "");
    assert_counted(&host, &running.finish());
}

#[test]
fn a_validation_key_that_a_loss_of_power_leaves_behind_is_a_warning() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/hook", HOLD);
    lab.configure_one("chef-client", &lab.login("root"), &format!("{NODE}{VALIDATOR}"));
    let mut running = lab.start_apply(&[]);
    running.wait_for("HELD");
    reboot(&host, "second-boot\n");
    running.finish().fails().says("may still have the temporary file /etc/chef/validation.pem");
}
