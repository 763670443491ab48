//! Nothing waits for ever, and stopping stops the host too.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::lab::{Host, Lab, Relay, Rules, SSH_PORT, noise, wait_until};

/// Deaf to SIGTERM, with a child in a session of its own, as the Chef client's commands are.
const STUBBORN: &str = r#"inline = ["trap '' TERM", "setsid sleep 601 &", "sleep 600"]"#;

/// The promise is 3 seconds. The rest allows for a machine that is busy with other tests.
const PROMPTLY: Duration = Duration::from_secs(6);
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);

#[track_caller]
fn assert_stopped(host: &Host, since: Instant) {
    wait_until("the host is clean", || {
        !host.is_running("sleep 600") && !host.is_running("sleep 601") && host.leftovers().is_empty()
    });
    assert!(since.elapsed() < PROMPTLY, "{:?}", since.elapsed());
}

#[test]
fn a_daemon_neither_holds_the_step_nor_dies_with_it() {
    let (lab, host) = Lab::with_host();
    let daemon = "(until [ -e /srv/go ]; do sleep 0.1; done; sleep 1; seq 100000 && touch /tmp/alive-$N; exec sleep 600) &";
    host.write("/etc/sudoers.d/log", "Defaults:ops log_output, !authenticate\n");
    for (index, (user, more)) in [
        ("plain", ""),
        ("deploy", "sudo = true"),
        ("plain", "pty = true"),
        ("deploy", "sudo = true\npty = true"),
        ("ops", "sudo = true"),
        ("ops", "sudo = true\npty = true"),
    ]
    .iter()
    .enumerate()
    {
        let arguments = format!(
            "{more}
                environment = {{ N = {index} }}
                inline = [\"{daemon}\"]"
        );
        let outcome = lab.bootstrap(&lab.login(user), &arguments);
        assert_eq!(
            outcome.succeeds().count("A background process still holds the output"),
            usize::from(!more.contains("pty"))
        );
    }
    host.write("/srv/go", "");
    wait_until("every daemon has written and lives", || {
        (0..6).all(|index| host.exists(&format!("/tmp/alive-{index}")))
    });
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_clean_up_that_never_reports_is_a_warning() {
    let (lab, host) = Lab::with_host();
    host.write_program(
        "/usr/local/bin/rm",
        "#!/bin/sh\n[ \"$1\" != -rf ] || sleep 600\nexec /bin/rm \"$@\"\n",
    );
    lab.bootstrap(&lab.login("root"), r#"inline = ["while echo chatter; do sleep 0.5; done &"]"#)
        .succeeds()
        .says("Clean-up on the host is unconfirmed");
}

#[test]
fn a_host_that_falls_silent_for_good_fails_after_the_timeout() {
    let (lab, host) = Lab::with_host();
    let bastion = Relay::new(SSH_PORT, |_| Rules::default());
    let direct = Relay::new(SSH_PORT, |_| Rules::default());
    let uploading = Relay::new(SSH_PORT, |_| Rules { bytes_per_second: Some(1_000_000), ..Rules::default() });
    lab.write("large", noise(40_000_000, 1));
    lab.configure(&format!(
        r#"count = 3
            connection {{
              host = "127.0.0.1"
              private_key = file("id")
              timeout = 15
              port = [{}, {SSH_PORT}, {}][count.index]
              bastion_host = count.index == 1 ? "127.0.0.1" : null
              bastion_port = {}
            }}
            provisioner "bootstrap" {{
              file {{
                source = count.index == 2 ? "large" : "id.pub"
                destination = "/srv/${{count.index}}"
              }}
              inline = ["echo started ${{count.index}}", "sleep 600"]
            }}"#,
        direct.port, uploading.port, bastion.port
    ));
    let mut running = lab.start_apply(&[]);
    for text in ["started 0", "started 1", "Uploading"] {
        running.wait_for(text);
    }
    for relay in [&bastion, &direct, &uploading] {
        relay.counts.frozen.store(true, SeqCst);
    }
    let frozen = Instant::now();
    let outcome = running.finish();
    assert_eq!(outcome.fails().count(r#"The outcome of "Run inline commands" is unknown"#), 2);
    outcome.says("has not answered for").says("did not come back in time").says("Cannot connect");
    assert!(frozen.elapsed() < Duration::from_secs(60) && !host.exists("/srv/2"));
}

#[test]
fn keepalives_carry_a_quiet_command_over_links_that_drop_idle_connections() {
    let (lab, _host) = Lab::with_host();
    let rules = |_| Rules { idle_limit: Some(Duration::from_secs(5)), ..Rules::default() };
    let (bastion, target) = (Relay::new(SSH_PORT, rules), Relay::new(SSH_PORT, rules));
    let connection = lab.login_at("root", target.port)
        + &format!("bastion_host = \"127.0.0.1\"\nbastion_port = {}", bastion.port);
    lab.bootstrap(&connection, r#"inline = ["sleep 8"]"#).succeeds();
}

#[test]
fn nothing_can_wait_on_a_prompt_unless_a_terminal_is_asked_for() {
    let (lab, _host) = Lab::with_host();
    let outcome = lab.bootstrap(&lab.login("root"), r#"inline = ["cat", "read answer || echo no input", "(read answer </dev/tty) 2>/dev/null || echo no terminal"]"#);
    assert_eq!(outcome.succeeds().host_lines(), ["no input", "no terminal"]);

    let prompt = r#"pty = true
        error_output = "full"
        idle_timeout = 5
        inline = ["test -t 0 -a -t 1", "printf 'Continue? ' >/dev/tty", "read answer"]"#;
    for more in ["", "sudo = true"] {
        lab.bootstrap(&lab.login("deploy"), &format!("{prompt}\n{more}"))
            .fails()
            .says("idle_timeout (5s)")
            .says("Last output: Continue?");
    }
}

#[test]
fn placing_files_is_not_idle() {
    let (lab, host) = Lab::with_host();
    for number in 0..2500 {
        lab.write(format!("tree/{}/{number}", number % 25), noise(100, number));
    }
    host.write_program("/usr/local/bin/mv", "#!/bin/sh\nsleep 0.15\nexec /bin/mv \"$@\"\n");
    let arguments = r#"
        idle_timeout = "2s"
        file {
          source      = "tree"
          destination = "/srv"
        }
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds();
    assert_eq!(host.sh("find /srv/tree -type f | wc -l"), "2500\n");
}

#[test]
fn a_time_limit_stops_the_process_group_and_fails() {
    let (lab, host) = Lab::with_host();
    let chatty = r#"inline = ["sleep 601 &", "while :; do echo tick; sleep 0.3; done"]
        idle_timeout = 5"#;
    for (user, arguments, limit) in [
        ("plain", format!("{chatty}\nrun_timeout = \"8s\""), "run_timeout (8s)"),
        (
            "deploy",
            format!(
                "{STUBBORN}
            sudo = true
            idle_timeout = 5"
            ),
            "idle_timeout (5s)",
        ),
        (
            "deploy",
            r#"inline = ["sudo sh -c 'trap \"\" TERM; sleep 600'"]
                run_timeout = 5"#
                .into(),
            "run_timeout (5s)",
        ),
        (
            "plain",
            r#"inline = ["trap : TERM", "while :; do setsid -w sleep 600 || :; done"]
                run_timeout = 5"#
                .into(),
            "run_timeout (5s)",
        ),
        (
            "root",
            r#"inline = ["trap 'exit 0' TERM", "sleep 600 & wait"]
                run_timeout = 5"#
                .into(),
            "run_timeout (5s)",
        ),
    ] {
        lab.bootstrap(&lab.login(user), &arguments)
            .fails()
            .says(&format!("Stopped after {limit}"))
            .says(r#"during "Run inline commands""#);
        assert_stopped(&host, Instant::now());
    }
}

#[test]
fn ctrl_c_stops_a_command_and_taints_the_resource() {
    let (lab, host) = Lab::with_host();
    for (user, more) in [("plain", ""), ("deploy", "sudo = true"), ("deploy", "sudo = true\npty = true")] {
        let running = lab.start_bootstrap(&lab.login(user), &format!("{STUBBORN}\n{more}"));
        wait_until("the command runs", || host.is_running("sleep 600"));
        let interrupted = Instant::now();
        running.interrupt();
        running.finish().fails().never_says("did not confirm");
        assert_stopped(&host, interrupted + GRACE);
        assert!(lab.read("terraform.tfstate").contains("tainted"));
    }
}

#[test]
fn a_step_has_time_to_clean_up_and_the_stop_returns_when_it_has_ended() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"inline = ["trap 'sleep 4; touch /srv/tidied; exit 1' TERM", "sleep 600 & wait"]"#;
    let running = lab.start_bootstrap(&lab.login("root"), arguments);
    wait_until("the command runs", || host.is_running("sleep 600"));
    let interrupted = Instant::now();
    running.interrupt();
    running.finish().fails().never_says("did not confirm");
    assert!(host.exists("/srv/tidied") && interrupted.elapsed() < GRACE);
}

#[test]
fn ctrl_c_ends_waiting_pausing_and_uploading() {
    let (lab, host) = Lab::alone().and_host();
    lab.write("large", noise(60_000_000, 2));
    let slow = Relay::new(SSH_PORT, |_| Rules { bytes_per_second: Some(3_000_000), ..Rules::default() });
    for (connection, arguments, phase) in [
        (lab.login_at("root", 2999), "", "Waiting: connection refused"),
        (lab.login("nobody-here"), "", "Waiting: login refused"),
        (
            lab.login("root"),
            r#"inline = ["exit 9"]
                retry_on_exit_code = [9]
                wait_for_retry = 600"#,
            "running again",
        ),
        (
            lab.login_at("root", slow.port),
            r#"file {
                  source = "large"
                  destination = "/srv/large"
                }"#,
            "Uploading",
        ),
    ] {
        let mut running = lab.start_bootstrap(&connection, arguments);
        running.wait_for(phase);
        let interrupted = Instant::now();
        running.interrupt();
        running.finish().fails();
        assert_stopped(&host, interrupted);
    }
    assert!(!host.exists("/srv/large"));
}

#[test]
fn the_death_of_terraform_stops_the_host_and_the_plugin() {
    let (lab, host) = Lab::with_host();
    let mut running = lab.start_bootstrap(&lab.login("deploy"), &format!("{STUBBORN}\nsudo = true"));
    wait_until("the command runs", || host.is_running("sleep 600"));
    let plugins = running.child.plugins();
    assert!(!plugins.is_empty());
    running.child.0.kill().unwrap();
    assert_stopped(&host, Instant::now() + GRACE);
    wait_until("the plugin has exited", || {
        plugins.iter().all(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).is_err())
    });
}

#[test]
fn a_stalled_handshake_is_retried_directly_and_behind_a_bastion() {
    let (lab, _host) = Lab::with_host();
    for route in [String::new(), format!("bastion_host = \"127.0.0.1\"\nbastion_port = {SSH_PORT}")] {
        let relay = Relay::new(SSH_PORT, |number| Rules { silent: number == 0, ..Rules::default() });
        lab.bootstrap(&(lab.login_at("root", relay.port) + &route), "")
            .succeeds()
            .says_once("the SSH handshake stalls");
    }
}
