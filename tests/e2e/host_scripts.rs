//! The shell code that hosts receive, and the quoting that it rests on.

use crate::quote;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::changes::source;
use crate::chef_node::{NODE, VALIDATOR};
use crate::downloads::download;
use crate::lab::{Lab, SSH_PORT, chef, run, tool};
use crate::main_job::{TEMPLATE, WHOLE_JOB};
use crate::outcomes::DROP_SESSION;

#[test]
fn shellcheck_accepts_every_script_as_the_host_receives_it() {
    let lab = Lab::new();
    let host = lab.host();
    host.sh("mkdir -m 777 /srv/seen");
    host.start_sshd(
        SSH_PORT,
        "ForceCommand exec sh -c \"$SSH_ORIGINAL_COMMAND\" < <(exec tee /srv/seen/input-$$)",
    );
    host.write_program("/usr/local/bin/cloud-init", "#!/bin/sh\n");
    host.write("/srv/hook", "cd \"$TFBOOT_SCRATCH\"/.. && cp step-* guard-* /srv/seen");
    lab.write("app.conf.hbs", TEMPLATE);
    let installer = chef::installer();
    lab.chef(&lab.login("deploy"), &format!("{NODE}{VALIDATOR} installer_url = \"{}\"", installer.url("/")))
        .succeeds();
    host.sh("rm /usr/bin/script");
    lab.bootstrap(&lab.login("deploy"), &format!("{WHOLE_JOB} pty = true\nready_command = \"true\""))
        .succeeds();
    let padding = "#".repeat(100_000);
    lab.bootstrap(&lab.login("root"), &format!("inline = [\"{padding}\", \"{DROP_SESSION}\"]")).succeeds();

    lab.write("tree/a", "");
    let changes = source("tree/", "/srv/tree", "purge = true\nvalidate = \"cat %s\"\non_change = [\"true\"]");
    let more = download("/srv/tree", "saved", "") + "run_as = \"plain\"\ninline = [\"true\"]";
    lab.bootstrap(&lab.login("root"), &(changes + &more)).succeeds();

    let mut scripts = vec![include_str!("../../templates/posix/records.sh").to_owned()];
    for name in host.sh("ls /srv/seen").lines() {
        let text = host.read(&format!("/srv/seen/{name}"));
        match text.split_once('\n').filter(|_| name.starts_with("input")) {
            Some((line, payload)) => {
                let launcher = line.replace("\\\\", "\0").replace("\\n", "\n").replace('\0', "\\");
                // A payload starts with the rest of the launcher, and messages follow it.
                let end = payload.rfind("\nexit 0\n").unwrap_or(0);
                let runner = payload[..end].find("\nnonce=").unwrap_or(0);
                let shared = payload[..runner].split("close_pipes()").next().unwrap();
                let boot = if shared.is_empty() { "" } else { "boot=''" };
                scripts.extend([
                    payload[..runner].to_owned() + "\n" + &launcher,
                    format!("{shared}{boot}{}", &payload[runner..end]),
                ]);
            }
            None => scripts.push(text),
        }
    }
    scripts.retain(|script| !script.is_empty());
    assert_eq!(
        scripts.len(),
        19,
        "six launchers and runners, a terminal, a later session, the records, and Chef's four steps"
    );
    for script in scripts {
        lab.write("script", script);
        // Quoted text holds `$` on purpose (2016), a plan need not use every function, argument and variable
        // (2034, 2119, 2120, 2329), `a && b || c` is meant to reach c when b fails (2015), every sh has
        // `test -O` and `-ef` (3067, 3013), only a number is read from ls (2012), and a named pipe
        // is opened at both ends (2094).
        run(lab.command(tool("lint/bin/shellcheck")).args([
            "--shell=sh",
            "--exclude=2012,2015,2016,2034,2094,2119,2120,2329,3013,3067",
            "script",
        ]));
    }
}

fn any_strings(count: usize) -> Vec<String> {
    let character = prop_oneof![
        3 => prop::sample::select("'\"\\$`#{}()!*?[]~^&|;<>=%@ \t\r\n-ae\u{81}\u{88}\u{2018}é".chars().collect::<Vec<_>>()),
        1 => prop::char::range('\u{1}', '\u{7f}'),
        1 => prop::char::range('\u{80}', char::MAX),
    ];
    let strings =
        prop::collection::vec(prop::collection::vec(character, 0..24).prop_map(String::from_iter), count);
    strings.new_tree(&mut TestRunner::deterministic()).unwrap().current()
}

#[test]
fn any_string_survives_real_shells() {
    let lab = Lab::new();
    let (host, strings) = (lab.host(), any_strings(3000));
    host.write(
        "/srv/script",
        strings.iter().map(|text| format!("printf '%s\\000' {}\n", quote::shell(text))).collect::<String>(),
    );
    for shell in ["dash", "bash", "LC_ALL=C bash", "busybox sh"] {
        let printed = host.sh(&format!("{shell} /srv/script"));
        assert_eq!(printed.split_terminator('\0').collect::<Vec<_>>(), strings, "{shell}");
    }
}

#[test]
fn any_value_survives_real_ruby() {
    let lab = Lab::new();
    let (host, strings) = (lab.host(), any_strings(3000));
    let value = json!({"strings": strings, strings[1].clone(): [null, true, -1.5, "\0"]});
    host.write("/srv/script", format!("require 'json'\nputs JSON.generate({})", quote::ruby(&value)));
    for locale in ["C", "C.UTF-8"] {
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&host.sh(&format!("LC_ALL={locale} ruby /srv/script")))
                .unwrap(),
            value
        );
    }
}
