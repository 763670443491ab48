//! What both compilers make of one plan that uses every kind of step.

use std::time::Duration;

use super::{CompileInput, Elevation, Program, SyntaxCheck, command, compile};
use crate::base::Platform;
use crate::plan::{
    Access, Body, Command, Content, Entries, ExitPolicy, File, Folder, OutputTarget, Plan, Script, Step, Tree,
};

const SECRET: &str = "it's $ecret";

fn program(platform: Platform) -> Program {
    let shell = if platform == Platform::Unix { "/bin/sh" } else { Script::POWERSHELL };
    let script = |body| Script { interpreter: vec![shell.into()], body };
    let whole = |text: &'static str| script(Body::Whole(text.into()));
    let file = |path: &str, content, mode| File {
        path: path.into(),
        content,
        access: Access { mode, ..Access::default() },
    };
    let tree = Tree {
        folders: vec![Folder { path: "/etc/my app".into(), ..Folder::default() }],
        files: vec![
            file("/etc/my app/a", "text".to_owned().into(), None),
            file("/etc/my app/-b", Content::Memory("\0binary".into()), Some(0o600)),
        ],
    };
    let ready =
        Command { script: whole("ready"), repeat_for: Some(Duration::from_secs(9)), ..Command::default() };
    let install = Command {
        script: whole("install"),
        unless: Some(whole("is-installed")),
        scratch_files: vec![("package".into(), Content::Memory("\0package".into()))],
        ..Command::default()
    };
    let run = Command {
        script: script(Body::Inline(Entries(vec!["first".into(), "second".into()]))),
        environment: [("TOKEN".into(), SECRET.into())].into_iter().collect(),
        temporary_files: vec![file("/etc/key", "key".to_owned().into(), Some(0o600))],
        policy: ExitPolicy { accept: vec![2, 3], retry: vec![3], ..ExitPolicy::default() },
        ..Command::default()
    };
    let read = Command { script: whole("read"), output: OutputTarget::Captured, ..Command::default() };
    let commands = [ready, install, run, read].map(|command| Step::run("id", "label", command));
    let steps = [&[Step::place("id", "label", tree)][..], &commands].concat();
    let input = CompileInput {
        syntax_checks: SyntaxCheck::all_of(&Plan::Steps { elevated: true, steps: steps.clone() }),
        steps,
        elevation: Elevation::Sudo,
        nonce: "NONCE".into(),
        id: "ID".into(),
        ..CompileInput::new()
    };
    compile(&input, platform)
}

fn bytes(parts: &[Content]) -> String {
    let mut bytes = Vec::new();
    for part in parts {
        part.write_to(&mut bytes).unwrap();
    }
    String::from_utf8(bytes).unwrap()
}

fn powershell_script() -> String {
    String::from_utf8(program(Platform::Windows).payload.armoured_script.unwrap().into()).unwrap()
}

/// The snapshots leave out what is copied from `templates/`.
#[test]
fn the_steps_in_sh() {
    let text = bytes(&program(Platform::Unix).payload.parts[1..]).replace('\0', "<NUL>");
    let helpers = regex::Regex::new(r"tfboot_name=.*return .\$tfboot_code.; \};").unwrap();
    insta::assert_snapshot!(helpers.replace(&text, "<inline.sh>"));
}

#[test]
fn the_steps_in_powershell() {
    let script = powershell_script();
    insta::assert_snapshot!(&script[script.rfind("Invoke-Plan {").unwrap()..]);
}

#[test]
fn a_command_line_does_not_hold_the_nonce() {
    let input = CompileInput::new();
    for platform in [Platform::Unix, Platform::Windows] {
        assert!(!command(&input, platform, &input.greeting(0)).contains(&input.nonce));
    }
}

#[test]
fn powershell_gets_variables_and_hashes_as_data_since_windows_logs_scripts() {
    assert!(!powershell_script().contains("$ecret"));
    assert!(!powershell_script().contains(&Content::from("text".to_owned()).sha256().unwrap()[..8]));
    assert!(bytes(&program(Platform::Windows).payload.parts).contains(SECRET));
}
