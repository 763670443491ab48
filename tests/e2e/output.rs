//! What reaches the console and the log file.

use std::os::unix::fs::PermissionsExt;

use crate::lab::Lab;

#[test]
fn lines_arrive_while_the_command_still_runs() {
    let (lab, host) = Lab::with_host();
    let arguments = r#"
        log_file = "log"
        inline   = ["echo EARLY", "until [ -e /srv/go ]; do sleep 0.1; done"]
    "#;
    let mut running = lab.start_bootstrap(&lab.login("root"), arguments);
    running.wait_for("EARLY");
    assert_eq!(lab.read("log"), "EARLY\n");
    host.write("/srv/go", "");
    running.finish().succeeds();
}

#[test]
fn no_line_is_lost_or_reordered() {
    let (lab, _host) = Lab::with_host();
    lab.write(
        "print.sh",
        r#"for n in $(seq 500); do echo out $n; echo err $n >&2; done
           printf 'bad \377 byte\n'
           printf 'split \303'; sleep 0.2; printf '\251 \033[3'; sleep 0.2; printf '1mred\033[0m\r\n'
           head -c 5000000 /dev/zero | tr '\0' x; echo
           printf '10%%\r20%%\r\n\n'
           echo through the device >/dev/stderr
           printf unterminated"#,
    );
    let arguments = r#"
        sudo     = true
        script   = "print.sh"
        log_file = "logs/deep/log"
    "#;
    let outcome = lab.bootstrap(&lab.login("deploy"), arguments);
    let numbered: String = (1..=500).map(|n| format!("out {n}\nerr {n}\n")).collect();
    let long = "x".repeat(5_000_000);
    let expected = format!(
        "{numbered}bad \u{fffd} byte\nsplit é red\n{long}\n10%\n20%\n\nthrough the device\nunterminated\n"
    );
    assert!(lab.read("logs/deep/log") == expected);

    let console = outcome.succeeds().host_lines().concat();
    assert!(console == expected.replace("é red", "é \x1b[31mred\x1b[0m").replace('\n', ""));
}

#[test]
fn the_log_is_private_is_announced_and_keeps_earlier_attempts() {
    let (lab, _host) = Lab::with_host();
    lab.write("log", "earlier\n");
    for code in [1, 0] {
        let arguments = format!(
            r#"
                log_file = "log"
                inline   = ["echo try {code}; exit {code}"]
            "#
        );
        let outcome = lab.bootstrap(&lab.login("root"), &arguments);
        outcome.says(lab.path("log").to_str().unwrap());
    }
    assert_eq!(lab.read("log"), "earlier\ntry 1\ntry 0\n");
    assert_eq!(lab.path("log").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_talkative_login_shell_stays_out_of_the_output() {
    let (lab, host) = Lab::with_host();
    host.write("/home/plain/.bashrc", "echo welcome; printf 'no newline'");
    let outcome = lab.bootstrap(&lab.login("plain"), r#"inline = ["echo ours"]"#);
    assert_eq!(outcome.succeeds().host_lines(), ["ours"]);
}
