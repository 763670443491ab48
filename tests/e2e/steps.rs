//! `step` blocks, `run_as` and `working_directory`.

use crate::lab::{Host, Lab, Relay, SSH_PORT, check_each, wait_until};
use crate::outcomes::reboot;

fn sessions(host: &Host) -> usize {
    host.log(SSH_PORT).matches("Starting session").count()
}

fn add_service_account(host: &Host) {
    host.sh("echo app:x:6000:6000::/srv/app:/bin/false >>/etc/passwd; printf 'app:x:6000:\\nextra:x:6001:app\\n' >>/etc/group
             echo 'app:*:19000::::::' >>/etc/shadow; mkdir -p /srv/app/sub; chown -R 6000:6000 /srv/app");
}

#[test]
fn steps_follow_the_blocks_own_commands_in_one_execution() {
    let (lab, host) = Lab::with_host();
    lab.write("third.sh", "echo \"third $A $B $PWD\"; exit 2");
    let arguments = r#"
        sudo              = true
        environment       = { A = "outer", B = "outer" }
        accept_exit_codes = [2]
        working_directory = "/srv"
        step {
          name        = "Say it's second"
          environment = { B = "own" }
          file {
            content     = "placed"
            destination = "/srv/file"
          }
          inline = ["echo second $A $B $(id -u) $(cat file)"]
        }
        step {
          unless = "test -e file"
          inline = ["echo never"]
        }
        step {
          script            = "third.sh"
          working_directory = "~"
        }
        inline = ["test ! -e file", "echo first $PWD"]
    "#;
    let outcome = lab.bootstrap(&lab.login("deploy"), arguments);
    outcome.succeeds().says("Say it's second: done").says("Step 2: not needed");
    assert_eq!(
        outcome.host_lines(),
        ["first /srv", "second outer own 0 placed", "third outer outer /home/deploy"]
    );
    assert_eq!((sessions(&host), host.leftovers()), (1, String::new()));
}

#[test]
fn a_step_has_its_own_sudo_and_exit_codes_and_a_failure_names_it() {
    let (lab, host) = Lab::with_host();
    host.start_sshd(2202, "MaxSessions 1");
    let arguments = r#"
        sudo              = true
        accept_exit_codes = [3]
        step { inline = ["id -un"] }
        step {
          sudo               = false
          retry_on_exit_code = [75]
          wait_for_retry     = 0
          inline             = ["id -un", "rm tried 2>/dev/null || { touch tried; exit 75; }"]
        }
        step {
          name              = "Strict"
          accept_exit_codes = []
          inline            = ["id -un", "exit 3"]
        }
        step { inline = ["echo never"] }
    "#;
    check_each([SSH_PORT, 2202], |port| {
        let relay = Relay::with_round_trip(port, 40);
        let outcome = lab.bootstrap(&lab.login_at("deploy", relay.port), arguments);
        outcome.fails().says(r#""Strict" failed with exit code 3"#).never_says("Waiting");
        assert_eq!(
            (outcome.host_lines(), relay.connections()),
            (vec!["root", "deploy", "deploy", "root"], 1)
        );
    });
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_syntax_error_in_a_later_step_keeps_the_first_from_running() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        step { inline = ["touch /srv/ran"] }
        step { inline = ["a=(1 2)"] }
    "#;
    lab.bootstrap(&lab.login("root"), arguments).fails().says(r#""Step 2" has a syntax error"#);
    assert!(!host.exists("/srv/ran"));
}

const AS_APP: &str = r#"
    secret_environment = ["TOKEN"]
    environment        = { A = "it's $a" }
    run_as             = "app"
    inline = [
      "echo $(id -u) $(id -G) $USER $HOME $PWD \"$A\" $${#TOKEN} >/dev/stderr",
      "touch \"$TFBOOT_SCRATCH/own\"",
      "! grep -qs 'MARKER-toke[n]' /proc/[0-9]*/cmdline",
    ]
    step {
      working_directory = "sub"
      unless            = "test $(id -u) != 6000"
      inline            = ["pwd", "false | cat", "echo never"]
    }
"#;

#[track_caller]
fn assert_runs_as_app(lab: &Lab, host: &Host, login: &str, more: &str) {
    let outcome = lab.bootstrap(&lab.login(login), &format!("{AS_APP}{more}"));
    let lines = outcome.fails().says("inline entry 2").host_lines();
    assert_eq!(lines, ["6000 6000 6001 app /srv/app /srv/app it's $a 12", "/srv/app/sub"]);
    assert_eq!(host.leftovers(), "");
}

#[test]
fn run_as_becomes_an_account_that_has_no_login_shell() {
    let (mut lab, host) = Lab::with_host();
    lab.set_variable("TOKEN", "MARKER-token");
    add_service_account(&host);
    host.set_password("ops", "right-one");
    check_each(
        [("root", ""), ("deploy", ""), ("deploy", "sudo = true"), ("ops", "sudo_password = \"right-one\"")],
        |(login, more)| {
            assert_runs_as_app(&lab, &host, login, more);
        },
    );
    host.sh("ln -sf bash /usr/bin/sh");
    assert_runs_as_app(&lab, &host, "deploy", "pty = true");
    host.sh("rm /usr/bin/setpriv");
    assert_runs_as_app(&lab, &host, "deploy", "");
}

#[test]
fn run_as_works_with_only_busybox() {
    let mut lab = Lab::new();
    lab.set_variable("TOKEN", "MARKER-token");
    let host = lab.host();
    add_service_account(&host);
    host.sh("cp /usr/bin/su /opt/su");
    host.become_minimal();
    lab.bootstrap(&lab.login("root"), AS_APP).fails().says("run_as needs setpriv or su");
    // Debian builds BusyBox without its su.
    host.sh("cp /opt/su /usr/bin/su");
    assert_runs_as_app(&lab, &host, "root", "");
}

#[test]
fn run_as_needs_no_sudo_for_the_login_user_and_no_access_to_the_staging_folder() {
    let (lab, host) = Lab::with_host();
    let who = |user: &str| format!("run_as = \"{user}\"\ninline = [\"id -un\"]");
    assert_eq!(lab.bootstrap(&lab.login("plain"), &who("plain")).succeeds().host_lines(), ["plain"]);
    assert_eq!(lab.bootstrap(&lab.login("deploy"), &who("root")).succeeds().host_lines(), ["root"]);
    let private = lab.login("root") + "script_path = \"/root/t.sh\"";
    assert_eq!(
        lab.bootstrap(&private, &(who("nobody") + "\npty = true")).succeeds().host_lines(),
        ["nobody"]
    );
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_missing_user_or_folder_is_named_and_is_never_an_exit_code() {
    let (lab, host) = Lab::with_host();
    check_each(
        [
            ("run_as = \"absent\"", "The user of run_as does not exist"),
            ("working_directory = \"/absent\"", "The working_directory does not exist"),
            ("run_as = \"plain\"\nworking_directory = \"/root\"", "must be able to enter working_directory"),
        ],
        |(setting, complaint)| {
            for guard in ["", "unless = \"true\""] {
                let step = format!(
                    "step {{\n{setting}\n{guard}\naccept_exit_codes = [1, 2]\ninline = [\"true\"]\n}}"
                );
                lab.bootstrap(&lab.login("root"), &step).fails().says(complaint);
            }
        },
    );
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_step_of_another_user_can_be_stopped() {
    let (lab, host) = Lab::with_host();
    let running = lab.start_bootstrap(&lab.login("deploy"), "run_as = \"plain\"\ninline = [\"sleep 600\"]");
    wait_until("the command runs", || host.is_running("sleep 600"));
    running.interrupt();
    running.finish().fails().never_says("did not confirm");
    assert!(!host.is_running("sleep 600") && host.leftovers().is_empty());
}

#[test]
fn reconnect_logs_in_again_for_a_new_group_also_through_a_bastion() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        step {
          sudo   = true
          inline = ["echo joined:x:7000:deploy >>/etc/group"]
        }
        step { inline = ["id -Gn"] }
        step {
          reconnect = true
          inline    = ["id -Gn"]
        }
    "#;
    check_each(
        [String::new(), format!("bastion_host = \"127.0.0.1\"\nbastion_port = {SSH_PORT}")],
        |route| {
            host.sh("sed -i /^joined/d /etc/group");
            let outcome = lab.bootstrap(&(lab.login("deploy") + &route), arguments);
            assert_eq!(outcome.succeeds().never_says("Waiting").host_lines(), ["deploy", "deploy joined"]);
        },
    );
}

#[test]
fn a_step_may_reboot_the_host_before_the_next() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        step {
          expect_reboot = true
          inline        = ["true"]
        }
        step { inline = ["cat /proc/sys/kernel/random/boot_id"] }
    "#;
    let mut running = lab.start_bootstrap(&lab.login("root"), arguments);
    running.wait_for("the host is to reboot");
    reboot(&host, "second-boot\n");
    assert_eq!(running.finish().succeeds().says_once("The host is back").host_lines(), ["second-boot"]);
}
