//! Success is reported only for success: exit codes, lost sessions, retries and reboots.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::{Host, Lab, Outcome, Running, SSH_PORT, check_each, wait_until};

/// Holds a step until [`release`], by when the plugin knows that the step has begun.
pub const HOLD: &str = "echo HELD; until [ -e /srv/released ]; do sleep 0.1; done";

pub fn release(running: &mut Running, host: &Host) {
    running.wait_for("HELD");
    host.write("/srv/released", "");
}

/// Kills the sshd process that serves this session.
pub const DROP_SESSION: &str = "pkill -KILL -f '^sshd: [a-z]*@notty'";

/// Plays a reboot: the dying system still answers for a while, then sshd is away.
pub fn reboot(host: &Host, boot_id: &str) {
    sleep(Duration::from_secs(2));
    host.power_off(boot_id);
    sleep(Duration::from_secs(2));
    host.start_sshd(SSH_PORT, "");
}

#[test]
fn inline_stops_at_the_first_failure_and_names_it() {
    let (lab, host) = Lab::with_host();
    let apply = |inline: &str| lab.bootstrap(&lab.login("root"), &format!("inline = [{inline}]"));
    apply(r#""x=1", "ls /absent", "touch /srv/marker""#)
        .fails()
        .says("exit code 2")
        .says("inline entry 2: ls /absent");
    apply(r##""#!/bin/bash", "a=(1", "2)", "[[ $${a[1]} = 3 ]]", "touch /srv/marker""##)
        .fails()
        .says("inline entry 4");
    apply(r#""true", "if true; then", "false", "fi", "touch /srv/marker""#)
        .fails()
        .says("inline entry 3: false");
    assert!(!host.exists("/srv/marker"));
}

#[test]
fn inline_entries_are_one_script_for_one_shell() {
    let (lab, _host) = Lab::with_host();
    let fragments = r##""x=shared", "echo $x", "cat <<END", "in a", "document", "END", "echo 'two", "lines' \\", "joined &&", "echo on",
        "case a in", "a) echo case;;", "esac", "# comment", "", "[ -e /absent ] && echo never", "set +e", "(exit 4)", "echo $?""##;
    let outcome = lab.bootstrap(&lab.login("root"), &format!("inline = [{fragments}]"));
    assert_eq!(
        outcome.succeeds().host_lines(),
        ["shared", "in a", "document", "two", "lines joined", "on", "case", "4"]
    );
}

#[test]
fn a_run_that_is_killed_on_the_host_fails_and_is_not_run_again() {
    let (lab, host) = Lab::with_host();
    let killed = "the script that runs the steps was killed";
    check_each(
        [
            ("kill -KILL $PPID", killed),
            (
                "setsid sh -c 'while echo chatter; do sleep 0.1; done' & sleep 0.5; kill -KILL $PPID; sleep 600",
                killed,
            ),
            ("sleep 0.5; pkill -KILL -f 'read -r lin[e]'; sleep 600", killed),
            ("kill -KILL $$", "exit code 137"),
        ],
        |(ending, complaint)| {
            host.write("/srv/runs", "");
            lab.bootstrap(&lab.login("root"), &format!(r#"inline = ["echo run >>/srv/runs", "{ending}"]"#))
                .fails()
                .says(complaint);
            assert_eq!(host.read("/srv/runs"), "run\n");
            wait_until("the host is clean", || host.leftovers().is_empty() && !host.is_running("sleep 600"));
        },
    );
}

#[test]
fn a_login_that_exits_0_without_running_anything_is_a_failure() {
    let lab = Lab::new();
    let host = lab.host();
    host.start_sshd(SSH_PORT, "ForceCommand echo 'Please login as the user ubuntu'");
    lab.bootstrap(&lab.login("root"), r#"inline = ["true"]"#)
        .fails()
        .says("did not run our command")
        .says("Please login as the user ubuntu");
}

#[test]
fn codes_are_accepted_or_retried_as_listed() {
    let (lab, host) = Lab::with_host();
    lab.write("first.sh", "echo first >>/srv/runs; exit 2");
    lab.write("flaky.sh", "echo flaky >>/srv/runs; [ $(grep -c flaky /srv/runs) -ge 3 ] || exit 75");
    let apply = |more: &str| {
        host.write("/srv/runs", "");
        let arguments = format!(
            r#"
                scripts        = ["first.sh", "flaky.sh", "first.sh"]
                wait_for_retry = "10ms"
                {more}
            "#
        );
        lab.bootstrap(&lab.login("root"), &arguments)
    };
    apply("accept_exit_codes = [2]\nretry_on_exit_code = [75]").succeeds().says("retry 2 of 3");
    assert_eq!(host.read("/srv/runs"), "first\nflaky\nflaky\nflaky\nfirst\n");
    let one_retry = r"
        accept_exit_codes  = [2]
        retry_on_exit_code = [75]
        max_retries        = 1
    ";
    apply(one_retry).fails().says("exit code 75 after 2 runs");
    apply("retry_on_exit_code = [75]").fails().says("exit code 2");
    assert_eq!(host.read("/srv/runs"), "first\n");
}

#[test]
fn a_run_goes_on_only_after_the_reboot() {
    let (lab, host) = Lab::with_host();
    let arguments = format!(
        r#"
            sudo          = true
            expect_reboot = true
            install {{
              expect_reboot = true
              inline        = ["echo install >>/srv/runs", "{HOLD}", "{DROP_SESSION}", "sleep 600"]
            }}
            file {{
              content       = "late"
              destination   = "/srv/late"
              after_install = true
            }}
            inline = ["cat /srv/late /proc/sys/kernel/random/boot_id >>/srv/runs"]
        "#
    );
    let mut running = lab.start_bootstrap(&lab.login("deploy"), &arguments);
    release(&mut running, &host);
    reboot(&host, "second-boot\n");
    running.wait_for("Run inline commands: done");
    reboot(&host, "third-boot\n");
    assert_eq!(running.finish().succeeds().never_says("Warning").count("The host is back"), 2);
    assert_eq!(
        (host.read("/srv/runs"), host.leftovers()),
        ("install\nlatesecond-boot\n".into(), String::new())
    );
}

#[test]
fn a_reboot_that_does_not_come_is_a_failure() {
    let (lab, _host) = Lab::with_host();
    let apply = |command| {
        let arguments = format!(
            r#"
                expect_reboot = true
                inline        = ["{command}"]
            "#
        );
        lab.bootstrap(&(lab.login("root") + "timeout = 8"), &arguments)
    };
    apply("true").fails().says("did not reboot within 8s");
    apply("exit 1").fails().says("exit code 1");
}

#[test]
fn a_reboot_that_keeps_later_commands_from_running_is_a_warning() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        expect_reboot = true
        inline        = ["echo new >/run/boot_id; kill $$", "true"]
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds().says("after inline entry 1 did not run");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn no_reboot_is_awaited_after_an_install_step_that_was_skipped() {
    let (lab, _host) = Lab::with_host();
    let install = r#"
        install {
          unless        = "true"
          inline        = ["false"]
          expect_reboot = true
        }
    "#;
    let arguments = format!(
        r#"
            {install}
            inline = ["echo on"]
        "#
    );
    lab.bootstrap(&(lab.login("root") + "timeout = 8"), &arguments).succeeds().never_says("to reboot");
}

fn accepting_1(lab: &Lab, more: &str) -> Outcome {
    lab.bootstrap(&lab.login("root"), &format!("accept_exit_codes = [1]\n{more}"))
}

#[test]
fn an_accepted_code_excuses_the_last_command() {
    let (lab, _host) = Lab::with_host();
    accepting_1(&lab, r#"inline = ["true", "if true; then", "false", "fi"]"#).succeeds();
    accepting_1(&lab, r##"inline = ["true\nif true; then\n  false\nfi\n", "# the end"]"##).succeeds();
    accepting_1(&lab, r##"inline = ["#!/bin/bash", "true", "false | cat", "exit $${PIPESTATUS[0]}"]"##)
        .succeeds();
    accepting_1(&lab, r##"inline = ["#!/bin/zsh", "true", "false"]"##).succeeds();
}

#[test]
fn an_accepted_code_does_not_excuse_skipped_commands() {
    let (lab, _host) = Lab::with_host();
    check_each(
        [
            r#""false", "true""#.to_owned(),
            r#""false\ntrue""#.into(),
            r#""true", "false\ntrue""#.into(),
            r##""#!/bin/bash", "false", "mkdir /srv/d", "cd $_""##.into(),
            r##""#!/bin/zsh", "false", "true""##.into(),
            r##""#!/bin/bash", "shopt -s extglob", "echo !(a)", "false", "true""##.into(),
            format!(r#""false", {}"#, r#""true", "#.repeat(300)),
        ],
        |entries| {
            accepting_1(&lab, &format!("inline = [{entries}]")).fails().says("the later ones did not run");
        },
    );
    accepting_1(&lab, r#"inline = ["rm -rf /tmp/*", "false", "true"]"#)
        .fails()
        .says("the later ones did not run");
}

#[test]
fn an_accepted_code_does_not_excuse_our_own_failure() {
    let (lab, host) = Lab::with_host();
    host.sh("mount -t tmpfs -o size=1m tmp /tmp");
    lab.write("long.sh", "true\n".repeat(30_000));
    let fills = r#"install { inline = ["cat /dev/zero >/tmp/fill || true"] }"#;
    accepting_1(&lab, &format!("{fills}\nscript = \"long.sh\"")).fails().says("No space left");
}

#[test]
fn what_a_shell_remembers_of_the_last_entry_survives() {
    let (lab, _host) = Lab::with_host();
    let arguments =
        r##"inline = ["#!/bin/bash", "mkdir /srv/d", "cd $_", "(exit 5) | cat", "exit $${PIPESTATUS[0]}"]"##;
    lab.bootstrap(&lab.login("root"), arguments).fails().says("exit code 5");
}

#[test]
fn a_step_may_clear_the_temp_folder() {
    let (lab, _host) = Lab::with_host();
    let clear = r#"
        install { inline = ["rm -rf /tmp/*"] }
    "#;
    lab.bootstrap(&lab.login("root"), &format!(r#"{clear} inline = ["echo on", "rm -rf /tmp/*"]"#))
        .succeeds()
        .never_says("Warning");
}

#[test]
fn a_step_that_cleared_the_temp_folder_can_still_be_stopped() {
    let (lab, host) = Lab::with_host();
    let hangs = r#"
        run_timeout = 5
        inline      = ["rm -rf /tmp/*", "sleep 600"]
    "#;
    lab.bootstrap(&lab.login("root"), hangs).fails();
    host.wait_until_gone("sleep 600");
}

#[test]
fn a_step_may_kill_the_helper_that_copies_its_output() {
    let (lab, host) = Lab::with_host();
    let kills = format!(r#"inline = ["{HOLD}", "pkill -x -u plain cat", "sleep 1", "echo on"]"#);
    let mut running = lab.start_bootstrap(&lab.login("plain"), &kills);
    release(&mut running, &host);
    assert_eq!(running.finish().succeeds().host_lines(), ["HELD", "on"]);
}

#[test]
fn our_own_failure_to_start_a_command_is_never_its_exit_code() {
    let (lab, host) = Lab::with_host();
    lab.write("absent.sh", "#!/usr/bin/env absent\n");
    host.sh("mount -t tmpfs -o size=1m tmp /tmp; ln -sf bash /usr/bin/sh");
    check_each(
        [
            "environment = { UID = \"1\" }\ninline = [\"true\"]",
            "install { inline = [\"cat /dev/zero >$TFBOOT_SCRATCH/fill || true\"] }\ninline = [\"true\"]",
            "script = \"absent.sh\"",
        ],
        |arguments| {
            lab.bootstrap(&lab.login("root"), &format!("accept_exit_codes = [1, 2, 127]\n{arguments}"))
                .fails()
                .never_says("exit code");
        },
    );
}

#[test]
fn an_install_step_is_retried_on_the_listed_codes() {
    let (lab, _host) = Lab::with_host();
    let arguments = r#"
        retry_on_exit_code = [100]
        wait_for_retry     = 0
        install { inline = ["[ -e tried ] || { touch tried; exit 100; }"] }
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds().says("retry 1 of 3");
}

#[test]
fn a_warning_is_no_failure_under_any_terraform() {
    let (mut lab, host) = Lab::with_host();
    host.install_chef();
    host.write("/srv/exits", "37\n".repeat(3));
    check_each(crate::lab::Tool::ALL, |tool| {
        lab.tool = tool;
        lab.chef(&lab.login("root"), &format!("{}skip_register = true", crate::chef_node::NODE))
            .succeeds()
            .says_once("Warning: A reboot of the node is pending");
    });
}
