//! `inline` on Unix: the failures that `sh -e` lets through, syntax errors, and the scratch folder.

use crate::lab::web::{Web, ok};
use crate::lab::{Lab, Outcome, check_each, hcl};

fn inline(entries: &[&str]) -> String {
    format!("inline = [{}]\n", entries.iter().map(|entry| hcl(entry)).collect::<Vec<_>>().join(", "))
}

fn apply(lab: &Lab, entries: &[&str]) -> Outcome {
    lab.bootstrap(&lab.login("root"), &inline(entries))
}

#[test]
fn a_failure_inside_a_list_stops_the_run_and_the_error_says_how_to_allow_it() {
    let (lab, host) = Lab::with_host();
    apply(&lab, &["sshd -t -f /absent && echo reloaded", "touch /srv/ran"])
        .fails()
        .says("In the command that starts at inline entry 1.")
        .says("end the statement with `|| true`");
    assert!(!host.exists("/srv/ran"));
}

#[test]
fn a_refused_download_into_a_shell_fails_with_curls_code() {
    let (lab, _host) = Lab::with_host();
    apply(&lab, &["curl -fsS http://127.0.0.1:2999/ | sh"]).fails().says("exit code 7");
}

#[test]
fn real_writers_that_are_cut_off_and_real_questions_pass() {
    let (lab, _host) = Lab::with_host();
    let web = Web::new(|_| ok("line\n".repeat(2_000_000)));
    let entries = [
        &format!("curl -s {} | head -1", web.url("/")),
        "echo ready >/srv/log; tail -f /srv/log | grep -m1 ready",
        "ps ax | grep 'absen[t]' | xargs -r kill",
        "sudo -u plain test -f /absent && echo never",
        "dpkg -s absent 2>/dev/null && echo never",
        "mountpoint -q /srv && echo never",
        "pgrep absent && echo never",
        "echo after",
    ];
    assert_eq!(apply(&lab, &entries).succeeds().host_lines(), ["line", "ready", "after"]);
}

#[test]
fn every_shell_gives_every_case_the_same_verdict() {
    let (lab, host) = Lab::with_host();
    let cases =
        include_str!("../fixtures/inline-cases.txt").split("\n\n").filter(|case| !case.starts_with('#'));
    let cases: Vec<(&str, &str)> = cases.map(|case| case.split_once("\n=> ").unwrap()).collect();
    let mut wrong = Vec::new();
    for shell in ["/bin/busybox sh", "/bin/mksh", "/bin/zsh", "/bin/bash --posix"] {
        let block = |(number, (script, _)): (usize, &(&str, &str))| {
            let arguments = inline(&[&format!("#!{shell}\n{script}")]);
            format!(
                r#"
                    provisioner "bootstrap" {{
                      on_failure = continue
                      {arguments}
                    }}
                    {}
                "#,
                marker(number)
            )
        };
        host.sh("rm -rf /root/*");
        let blocks: String = cases.iter().enumerate().map(block).collect();
        lab.configure(&format!("connection {{\n{}}}\n{blocks}", lab.login("root")));
        let outcome = lab.apply(&[]);
        let outputs: Vec<&str> = outcome.succeeds().output.split("(local-exec): END").collect();
        assert_eq!(outputs.len(), cases.len() + 1);
        for ((script, expected), output) in cases.iter().zip(outputs) {
            let passes = output.contains("Run inline commands: done");
            if passes != expected.starts_with("0:") || output.contains("): never") {
                wrong.push(format!("{shell}:\n{script}\n{output}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

fn marker(number: usize) -> String {
    format!("provisioner \"local-exec\" {{ command = \"echo END {number}\" }}\n")
}

#[test]
fn an_error_names_the_line_within_a_long_entry() {
    let (lab, _host) = Lab::with_host();
    let entry = format!("{}grep -q absent /etc/passwd\n{}", "true\n".repeat(26), "true\n".repeat(13));
    apply(&lab, &["true", &entry])
        .fails()
        .says("Stopped at inline entry 2, line 27: grep -q absent")
        .says("starts at inline entry 2, line 27.");
}

#[test]
fn an_unclosed_quote_is_refused_before_connecting() {
    let (lab, _host) = Lab::with_host();
    apply(&lab, &["touch /srv/ran", "echo 'open", "echo 'a b'"])
        .fails()
        .says("inline: has a syntax error in the command that starts at entry 2")
        .never_says("Connecting");
}

#[test]
fn what_only_the_hosts_shell_refuses_is_found_before_any_step() {
    let (lab, host) = Lab::with_host();
    let earlier = r#"
        file {
          content     = ""
          destination = "/srv/placed"
        }
        install {
          inline        = ["touch /srv/installed"]
          expect_reboot = true
        }
    "#;
    check_each(["list=(a b)", "[[ -f x ]] && echo 'open"], |second| {
        lab.bootstrap(
            &lab.login("root"),
            &format!("{earlier}{}", inline(&["touch /srv/ran", second, "true"])),
        )
        .fails()
        .says(r#""Run inline commands" has a syntax error"#)
        .says("cannot read it from inline entry 2 on");
    });
    assert_eq!(host.sh("ls /srv"), "");
}

#[test]
fn valid_shell_that_the_parser_cannot_read_runs_under_e_with_a_notice() {
    let (lab, _host) = Lab::with_host();
    let outcome = apply(&lab, &["true", "echo $(case a in a) echo ran\nesac)", "false", "echo never"]);
    outcome.fails().says("cannot parse inline from entry 2, line 1 on, so that part has fewer checks");
    assert_eq!(outcome.host_lines(), ["ran"]);
}

#[test]
fn the_checks_hold_after_the_temp_folder_is_cleared_or_filled() {
    let (lab, host) = Lab::with_host();
    host.sh("mount -t tmpfs -o size=1m tmp /tmp");
    check_each(["rm -rf /tmp/*", "cat /dev/zero >$TFBOOT_SCRATCH/fill || true"], |first| {
        apply(&lab, &[first, "yes | head -1", "false | cat", "echo never"])
            .fails()
            .says("inline entry 3")
            .never_says("never");
    });
    assert_eq!(host.leftovers(), "");
}

#[test]
fn the_scratch_folder_is_empty_and_holds_nothing_that_the_run_needs() {
    let (lab, _host) = Lab::with_host();
    let entries = [
        "cd $TFBOOT_SCRATCH; ls -A",
        "for name in in out stop entry group; do echo x >$name; done",
        "rm -f *; echo after",
    ];
    let outcome = lab.bootstrap(&lab.login("root"), &(inline(&entries) + "run_timeout = 20"));
    assert_eq!(outcome.succeeds().host_lines(), ["after"]);
}

#[test]
fn a_script_can_run_itself_again_under_sudo_and_keeps_its_checks() {
    let (lab, _host) = Lab::with_host();
    let again = r#"[ "$(id -u)" = 0 ] || exec sudo -n "$0""#;
    lab.write("script.sh", format!("#!/bin/sh\n{again}\nid -u\n"));
    assert_eq!(lab.bootstrap(&lab.login("deploy"), r#"script = "script.sh""#).succeeds().host_lines(), ["0"]);
    let outcome = lab.bootstrap(&lab.login("deploy"), &inline(&[again, "id -u", "false", "echo never"]));
    assert_eq!(outcome.fails().says("inline entry 3").host_lines(), ["0"]);
}

#[test]
fn a_reader_can_still_end_its_writer_as_a_child_of_the_script() {
    let (lab, _host) = Lab::with_host();
    let follow = "tail -f /srv/log | while read -r line; do echo $line; pkill -P $$ tail; done";
    assert_eq!(apply(&lab, &["echo ready >/srv/log", follow]).succeeds().host_lines()[0], "ready");
}
