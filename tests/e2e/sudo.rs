//! Real sudo, in its usual configurations.

use crate::lab::{Host, Lab, SSH_PORT, check_each, hcl, noise};

const AS_ROOT: &str = r#"
    sudo   = true
    inline = ["echo $(id -u) $HOME", "cat"]
"#;
const PASSWORD: &str = "it's \"q\" $(x) \\ é";

#[test]
fn a_password_is_given_when_asked_for_and_its_lack_fails_at_once() {
    let (lab, host) = Lab::with_host();
    host.set_password("ops", PASSWORD);
    lab.bootstrap(&lab.login("ops"), AS_ROOT)
        .fails()
        .says("a password is required")
        .says("set sudo_password");
    let with = |password: &str| format!("{AS_ROOT}\nsudo_password = {}", hcl(password));
    lab.bootstrap(&lab.login("ops"), &with("incorrect"))
        .fails()
        .says("sudo refused the password")
        .never_says("tfboot:");
    assert_eq!(lab.bootstrap(&lab.login("ops"), &with(PASSWORD)).succeeds().host_lines(), ["0 /root"]);

    let by_password = format!(
        r#"
            host     = "127.0.0.1"
            port     = {SSH_PORT}
            user     = "ops"
            password = {}
        "#,
        hcl(PASSWORD)
    );
    assert_eq!(lab.bootstrap(&by_password, AS_ROOT).succeeds().host_lines(), ["0 /root"]);
    // sudo does not ask deploy, so the command's `cat` must find nothing.
    assert_eq!(lab.bootstrap(&lab.login("deploy"), &with(PASSWORD)).succeeds().host_lines(), ["0 /root"]);
    assert_eq!(host.leftovers(), "");
}

/// Also adds `toor`, a second name for root.
fn remove_sudo(host: &Host) {
    host.sh("rm /usr/bin/sudo; echo toor:x:0:0::/root:/bin/sh >>/etc/passwd; echo 'toor:*:19000::::::' >>/etc/shadow");
}

#[test]
fn a_user_who_may_not_use_sudo_gets_the_reason() {
    let (lab, host) = Lab::with_host();
    host.set_password("plain", "right-one");
    lab.bootstrap(&lab.login("plain"), &format!("{AS_ROOT}\nsudo_password = \"right-one\""))
        .fails()
        .says("not in the sudoers file");
}

#[test]
fn a_missing_sudo_is_named() {
    let (lab, host) = Lab::with_host();
    remove_sudo(&host);
    lab.bootstrap(&lab.login("deploy"), AS_ROOT).fails().says("Cannot become root").says("sudo: not found");
}

#[test]
fn root_never_needs_sudo() {
    let (lab, host) = Lab::with_host();
    remove_sudo(&host);
    check_each(["root", "toor"], |user| {
        lab.bootstrap(&lab.login(user), AS_ROOT).succeeds();
    });
}

fn with_requiretty() -> (Lab, Host) {
    let (lab, host) = Lab::with_host();
    host.write("/etc/sudoers.d/tty", "Defaults requiretty\n");
    (lab, host)
}

#[test]
fn under_requiretty_neither_data_nor_commands_meet_the_terminal() {
    let (lab, host) = with_requiretty();
    host.set_password("ops", PASSWORD);
    lab.write("binary", noise(300_000, 1));
    check_each(
        [("deploy", String::new()), ("ops", format!("sudo_password = {}", hcl(PASSWORD)))],
        |(user, more)| {
            let arguments = format!(
                r#"
                    sudo = true
                    {more}
                    file {{
                      source      = "binary"
                      destination = "/srv/{user}"
                    }}
                    inline = ["test ! -t 0 -a ! -t 1", "id -u", "exit 3"]
                "#
            );
            assert_eq!(
                lab.bootstrap(&lab.login(user), &arguments).fails().says("exit code 3").host_lines(),
                ["0"]
            );
            assert!(host.bytes(&format!("/srv/{user}")) == noise(300_000, 1));
        },
    );
    assert_eq!(host.leftovers(), "");
}

#[test]
fn under_requiretty_a_stopped_step_or_one_with_a_pty_leaves_nothing_behind() {
    let (lab, host) = with_requiretty();
    let hangs = r#"
        sudo        = true
        run_timeout = 5
        inline      = ["sleep 600"]
    "#;
    lab.bootstrap(&lab.login("deploy"), hangs).fails().never_says("did not confirm");
    assert!(!host.is_running("sleep 600"));
    let own_sudo = r#"
        pty    = true
        inline = ["sudo id -u"]
    "#;
    lab.bootstrap(&lab.login("deploy"), own_sudo).succeeds();
    assert_eq!(host.leftovers(), "");
}

#[test]
fn under_requiretty_only_a_host_without_script_needs_a_terminal_from_the_server() {
    let (lab, host) = with_requiretty();
    host.start_sshd(2202, "PermitTTY no");
    lab.bootstrap(&lab.login_at("deploy", 2202), AS_ROOT).succeeds();
    host.sh("rm /usr/bin/script");
    lab.bootstrap(&lab.login_at("deploy", 2202), AS_ROOT).fails().says("refused a terminal");
}

#[test]
fn sudos_input_and_output_log_sees_no_file_and_no_password() {
    let (lab, host) = Lab::with_host();
    host.write(
        "/etc/sudoers.d/log",
        "Defaults log_input, log_output, !compress_io, logfile=/var/log/sudo.log\n",
    );
    host.set_password("ops", "MARKER-password");
    let arguments = r#"
        sudo          = true
        sudo_password = "MARKER-password"
        environment   = { A = "MARKER-variable" }
        file {
          content     = "MARKER-file"
          destination = "/srv/file"
        }
        inline = ["echo visible"]
    "#;
    lab.bootstrap(&lab.login("ops"), arguments).succeeds();
    assert_eq!(host.sh("grep -rl visible /var/log | wc -l; grep -rl MARKER /var/log || :"), "1\n");
}

#[test]
fn sudo_rs_works_with_and_without_a_pty_and_a_password() {
    let (lab, host) = Lab::with_host();
    host.set_password("ops", PASSWORD);
    host.sh("cp /mnt/sudo-rs/bin/sudo /usr/bin/sudo.new; chmod 4755 /usr/bin/sudo.new; mv /usr/bin/sudo.new /usr/bin/sudo
             sed -i /fqdn/d /etc/sudoers.d/lab");
    assert!(host.sh("sudo --version 2>&1").contains("sudo-rs 0.2.8"));
    check_each([("deploy", false), ("deploy", true), ("ops", false), ("ops", true)], |(user, pty)| {
        let arguments = format!(
            r#"
                sudo          = true
                sudo_password = {}
                pty           = {pty}
                inline        = ["id -u", "(test -t 1 </dev/tty) 2>/dev/null && echo true || echo false"]
            "#,
            hcl(PASSWORD)
        );
        assert_eq!(
            lab.bootstrap(&lab.login(user), &arguments).succeeds().host_lines(),
            ["0", &pty.to_string()]
        );
    });
    host.sh("rm /usr/bin/script");
    lab.bootstrap(&lab.login("deploy"), "sudo = true\npty = true\ninline = [\"test -t 0 -a -t 1\"]")
        .succeeds();
    host.wait_until_clean();
}

#[test]
fn a_server_with_one_session_at_a_time_can_give_a_terminal() {
    let (lab, host) = with_requiretty();
    host.start_sshd(2202, "MaxSessions 1");
    host.sh("tinysshd-makekey /etc/tinyssh/keys; install -D -o deploy /etc/ssh/authorized /home/deploy/.ssh/authorized_keys");
    host.start("tcpserver -HRl0 127.0.0.1 2203 tinysshd /etc/tinyssh/keys", 2203);
    for has_script in [true, false] {
        check_each([(2202, false), (2202, true), (2203, false), (2203, true)], |(port, pty)| {
            let arguments = format!("sudo = true\npty = {pty}\ninline = [\"id -u\"]");
            let outcome = lab.bootstrap(&lab.login_at("deploy", port), &arguments);
            assert_eq!(outcome.succeeds().host_lines(), ["0"], "script: {has_script}");
        });
        host.sh("rm -f /usr/bin/script");
    }
    host.wait_until_clean();
}
