//! Hardened, minimal and odd hosts.

use std::sync::atomic::Ordering::SeqCst;

use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::{Lab, Relay, SSH_PORT, check_each, chef, noise, numbered_lines, wait_until};
use crate::main_job::{TEMPLATE, WHOLE_JOB};

#[test]
fn temp_folders_may_be_noexec_read_only_or_small() {
    let (lab, host) = Lab::with_host();
    lab.write("script", "#!/bin/bash\necho ${TFBOOT_SCRATCH%/*/*}\n");
    lab.write("large", noise(3_000_000, 1));
    let staged_in = |connection: &str, more: &str| {
        let outcome =
            lab.bootstrap(&(lab.login("plain") + connection), &format!("script = \"script\"\n{more}"));
        outcome.succeeds().host_lines().concat()
    };
    host.sh("mount -t tmpfs -o noexec,size=1m tmp /tmp; mkdir -m 777 '/srv/my stage'");
    assert_eq!(staged_in("", ""), "/tmp");
    let large = r#"
        file {
          source      = "large"
          destination = "large"
        }
    "#;
    assert_eq!(staged_in("", large), "/var/tmp");
    assert_eq!(staged_in(r#"script_path = "/srv/my stage/terraform_%RAND%.sh""#, ""), "/srv/my stage");
    host.sh("mount -o remount,ro /tmp; mount -t tmpfs -o ro tmp /var/tmp");
    assert_eq!(staged_in("", ""), "/home/plain/.");
    host.sh("chmod 555 /home/plain /dev/shm");
    lab.bootstrap(&lab.login("plain"), "script = \"script\"")
        .fails()
        .says("No folder to work in")
        .says("script_path");
}

#[test]
fn a_full_temp_folder_is_passed_over_even_for_a_small_payload() {
    let (lab, host) = Lab::with_host();
    host.sh("mount -t tmpfs -o size=64k tmp /tmp; cat /dev/zero >/tmp/fill 2>/dev/null || :");
    let outcome = lab.bootstrap(&lab.login("plain"), r#"inline = ["echo $${TFBOOT_SCRATCH%/*/*}"]"#);
    assert_eq!(outcome.succeeds().host_lines(), ["/var/tmp"]);
    assert_eq!(host.leftovers(), "");
}

#[test]
fn any_login_shell_and_any_sh_will_do() {
    let (lab, host) = Lab::with_host();
    lab.write("app.conf.hbs", TEMPLATE);
    check_each(
        [("tcsh", "dash"), ("fish", "bash"), ("zsh", "busybox"), ("dash", "mksh")],
        |(login_shell, sh)| {
            host.sh(&format!("rm -rf /opt/app /etc/app; sed -i '/^deploy/s|[^:]*$|/usr/bin/{login_shell}|' /etc/passwd; ln -sf {sh} /usr/bin/sh"));
            let outcome = lab.bootstrap(&lab.login("deploy"), WHOLE_JOB);
            assert_eq!(
                outcome.succeeds().host_lines(),
                ["installing", "web-1 on [80,443]", "0 prod late"],
                "{login_shell} {sh}"
            );
            let hangs = r#"
                inline      = ["true", "sleep 600"]
                run_timeout = 5
            "#;
            lab.bootstrap(&lab.login("deploy"), hangs).fails().never_says("did not confirm");
            assert!(!host.is_running("sleep 600"), "{sh}");
        },
    );
}

#[test]
fn a_shells_idle_limit_does_not_end_a_step() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("ln -sf bash /usr/bin/sh");
    host.start_sshd(SSH_PORT, "SetEnv TMOUT=3");
    check_each(["", "pty = true"], |more| {
        let arguments = format!(
            r#"
                inline = ["sleep 5"]
                {more}
            "#
        );
        lab.bootstrap(&lab.login("plain"), &arguments).succeeds();
    });
}

#[test]
fn the_main_job_works_on_dropbear_with_only_busybox() {
    let lab = Lab::new();
    let host = lab.host();
    host.become_minimal();

    lab.write("app.conf.hbs", TEMPLATE);
    lab.write("tree/sub/binary", noise(9_500_000, 1));
    let tree = r#"
        file {
          source      = "tree"
          destination = "/srv"
        }
    "#;
    for _ in 0..2 {
        lab.bootstrap(&lab.login("root"), &format!("{WHOLE_JOB}{tree}")).succeeds().says("0 prod late");
    }
    assert!(host.bytes("/srv/tree/sub/binary") == noise(9_500_000, 1));
    assert_eq!(host.access("/etc/app/app.conf"), "640 0:5003");
    lab.write("tree/sub/binary", numbered_lines(300_000));
    let relay = Relay::with_round_trip(SSH_PORT, 0);
    lab.bootstrap(&lab.login_at("root", relay.port), tree).succeeds();
    assert!(host.read("/srv/tree/sub/binary") == numbered_lines(300_000));
    assert!(relay.counts.bytes_up.load(SeqCst) < 2_000_000, "BusyBox's gzip is used");
    assert_eq!(
        lab.bootstrap(&lab.login("root"), r#"inline = ["seq 50000"]"#).succeeds().host_lines().len(),
        50_000
    );

    let installer = chef::installer();
    lab.chef(
        &lab.login("root"),
        &format!("{NODE}{VALIDATOR} version = \"18.1\"\ninstaller_url = \"{}\"", installer.url("/")),
    )
    .succeeds();
    assert!(host.exists("/srv/chef/1/etc/validation.pem") && !host.exists("/etc/chef/validation.pem"));

    let hangs = r#"
        inline      = ["setsid sleep 601 &", "sleep 600"]
        run_timeout = 5
    "#;
    lab.bootstrap(&lab.login("root"), hangs).fails().says("run_timeout");
    wait_until("the host is clean", || host.leftovers().is_empty() && !host.is_running("sleep 600"));
    host.wait_until_gone("sleep 601");
}

#[test]
fn without_setsid_a_shell_with_job_control_still_stops_the_group() {
    let (lab, host) = Lab::with_host();
    host.sh("rm /usr/bin/setsid; ln -sf bash /usr/bin/sh");
    let arguments = r#"
        inline      = ["sleep 601 &", "sleep 600"]
        run_timeout = 5
    "#;
    lab.bootstrap(&lab.login("plain"), arguments).fails().never_says("did not confirm");
    assert!(!host.is_running("sleep 600") && !host.is_running("sleep 601"));
}

#[test]
fn raw_mode_sends_each_entry_to_a_device_with_no_shell() {
    let lab = Lab::new();
    let host = lab.host();
    host.write_program(
        "/opt/cli",
        "#!/bin/sh\necho \"cli: $SSH_ORIGINAL_COMMAND\"\n[ \"$SSH_ORIGINAL_COMMAND\" != bad ]\n",
    );
    host.start_sshd(SSH_PORT, "ForceCommand /opt/cli");
    let apply = |more: &str| lab.bootstrap(&lab.login("root"), &format!("interpreter = \"raw\"\n{more}"));
    assert_eq!(
        apply(r#"inline = ["show 'it'", "save"]"#).succeeds().host_lines(),
        ["cli: show 'it'", "cli: save"]
    );
    apply(r#"inline = ["show", "bad", "save"]"#).fails().says("inline entry 2: bad").never_says("cli: save");
    let with_sudo = r#"
        inline = ["show"]
        sudo   = true
    "#;
    apply(with_sudo).fails().says("interpreter: raw runs only inline");
}

#[test]
fn scripts_and_templates_saved_on_windows_work_and_data_stays_as_it_is() {
    let (lab, host) = Lab::with_host();
    check_each(["", "\u{feff}"], |mark| {
        let saved = format!(
            "{mark}#!/bin/bash\r\ncat <<END >/srv/out\r\n{{{{name}}}}\r\nEND\r\necho last >>/srv/out"
        );
        lab.write("saved", &saved);
        let files = r#"
            vars = { name = "x" }
            file {
              source      = "saved"
              destination = "/srv/data"
            }
            file {
              template    = "saved"
              destination = "/srv/rendered"
            }
        "#;
        check_each(
            [r#"script = "saved""#, r#"inline = [file("saved")]"#, r#"inline = split("\n", file("saved"))"#],
            |commands| {
                host.write("/srv/out", "");
                lab.bootstrap(&lab.login("root"), &format!("{files}\n{commands}")).succeeds();
                assert_eq!(host.read("/srv/out"), "{{name}}\nlast\n", "{commands}");
            },
        );
        assert_eq!(host.read("/srv/data"), saved);
        assert_eq!(
            host.read("/srv/rendered"),
            "#!/bin/bash\ncat <<END >/srv/out\nx\nEND\necho last >>/srv/out"
        );
    });
}

#[test]
fn a_script_with_only_carriage_returns_works() {
    let (lab, host) = Lab::with_host();
    lab.write("saved", "#!/bin/sh\r# a comment\recho old Mac >/srv/out\r");
    lab.bootstrap(&lab.login("root"), r#"script = "saved""#).succeeds();
    assert_eq!(host.read("/srv/out"), "old Mac\n");
}

#[test]
fn line_endings_can_be_kept() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        keep_line_endings = true
        inline            = ["printf 'a\r\n' >/srv/out"]
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds();
    assert_eq!(host.read("/srv/out"), "a\r\n");
}

#[test]
fn a_host_with_no_scp_and_no_sftp_takes_files() {
    let (lab, host) = Lab::with_host();
    host.sh(&format!("rm /usr/bin/scp /usr/bin/tar; sed -i /Subsystem/d /etc/ssh/{SSH_PORT}.conf; kill -HUP $(cat /run/{SSH_PORT}.pid)"));
    lab.write("tree/binary", noise(100_000, 2));
    let arguments = r#"
        file {
          source      = "tree"
          destination = "/srv"
        }
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds();
    assert!(host.bytes("/srv/tree/binary") == noise(100_000, 2));
}
