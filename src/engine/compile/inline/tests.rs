//! Runs rewritten scripts in this machine's own dash and bash. The end-to-end tests add other shells.

use std::process::Command;

use super::*;

/// Each case is a script, then `=>`, its exit code, the note that it leaves, and its output.
const CASES: &str = include_str!("../../../../tests/fixtures/inline-cases.txt");

fn run(shell: &str, script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (path, note) = (folder.path().join("script"), folder.path().join("note"));
    let checked = add_checks(script, "note");
    assert_eq!(checked.text.lines().count(), script.lines().count());
    std::fs::write(&path, checked.text).unwrap();
    std::fs::write(&note, "0\n").unwrap();
    let output = Command::new(shell).arg("-e").arg(&path).current_dir(&folder).output().unwrap();
    let code = output.status.code().unwrap_or(-1);
    let note = std::fs::read_to_string(note).unwrap();
    let note = if code == 0 { String::new() } else { format!(" at {}", note.lines().next().unwrap()) };
    let printed = String::from_utf8_lossy(&output.stdout).replace('\n', " ");
    format!("{code}{note}: {printed}").trim_end().to_owned()
}

#[test]
fn failures_stop_a_script_and_idioms_do_not() {
    let mut wrong = Vec::new();
    for case in CASES.split("\n\n").filter(|case| !case.starts_with("##")) {
        let (script, expected) = case.split_once("\n=> ").unwrap();
        let shells: &[&str] = if script.starts_with("#!/bin/bash") { &["bash"] } else { &["sh", "bash"] };
        for shell in shells {
            let actual = run(shell, &format!("{script}\n"));
            if actual != expected.trim_end() {
                wrong.push(format!("{shell}:\n{case}\nbut {actual}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn a_trace_shows_only_the_users_commands() {
    let script = "exec 2>&1\nset -x\ntrue && echo a | cat >/dev/null\n";
    for shell in ["sh", "bash"] {
        let printed = run(shell, script);
        assert!(printed.contains("+ echo a") && !printed.contains("tfboot"), "{printed}");
    }
}

#[test]
fn the_last_command_is_the_last_line_at_the_top_level() {
    let last_line = |script: &str| add_checks(script, "note").last_line;
    assert_eq!(last_line("a\nb; c\n# end\n"), 2);
    assert_eq!(last_line("a\nif b; then\nc\nfi\n"), 2);
    assert_eq!(last_line("a\nb | c\nexit ${PIPESTATUS[0]}\n"), 2);
}

#[test]
fn a_syntax_error_is_placed_where_its_command_starts() {
    assert_eq!(syntax_error("true\necho 'open\necho 'a b'\n", "sh"), Some((2, OPEN_QUOTE)));
    assert_eq!(syntax_error("true\n\nif a; then\nb\n", "bash"), Some((3, "the command is never finished")));
    assert_eq!(syntax_error("a\nfi\n", "sh").map(|(line, _)| line), Some(2));
}

#[test]
fn valid_shell_that_the_parser_cannot_read_is_no_error_and_keeps_its_text() {
    let deep = format!("{}true{}", "{ ".repeat(5000), "; }".repeat(5000));
    let nested = format!("echo {}a{}", "$(echo ".repeat(3000), ")".repeat(3000));
    let cases = format!("{}true{}", "case a in a) ".repeat(40), "\nesac".repeat(40));
    for rest in [
        "x=$(case a in a) echo \"it's\";; esac)",
        "echo $(case a in a) b\nesac)",
        "select x in a; do :; done",
        "cat <<END\nopen",
        &deep,
        &cases,
    ] {
        let script = format!("a && b\n{rest}\n");
        let checked = add_checks(&script, "note");
        assert_eq!((syntax_error(&script, "bash"), checked.unchecked_from), (None, Some(2)), "{rest:.60}");
        assert!(
            checked.text.contains("tfboot_check \"$?\" 1") && checked.text.ends_with(&format!("{rest}\n"))
        );
    }
    assert_eq!(syntax_error(&nested, "sh"), None);
    assert_eq!(syntax_error("true 99999999999>file\n", "sh"), None);
}
