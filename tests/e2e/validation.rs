//! What `terraform validate` refuses, so that no machine is created and then tainted.

use crate::changes::{file, source};
use crate::downloads::download;
use crate::lab::{Lab, Outcome, Tool, check_each, run};

const NODE: &str = "node_name = \"web-1\"\n";

fn validate(lab: &Lab, provisioner: &str, arguments: &str) -> Outcome {
    lab.configure_one(provisioner, &lab.login("root"), arguments);
    lab.start_terraform(&["validate", "-no-color"]).finish()
}

fn assert_refused(provisioner: &str, cases: &[(&str, &str)]) {
    let lab = Lab::new();
    let first = if provisioner == "chef-client" { NODE } else { "" };
    let mut wrong = Vec::new();
    for (arguments, complaint) in cases {
        let outcome = validate(&lab, provisioner, &format!("{first}{arguments}"));
        if outcome.code != Some(1) || outcome.count(complaint) == 0 {
            wrong.push(format!("{arguments}\n{}", outcome.output));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn mistakes_in_steps_changes_and_downloads_are_refused() {
    let step = |body: &str| format!("step {{\n{body}\n}}");
    let command = |more: &str| step(&format!("inline = [\"true\"]\n{more}"));
    let purge = |from, to| source(from, to, "purge = true");
    let cases = [
        (step("name = \"a\""), "step[0].inline: set one of inline, script"),
        (command("script = \"a\""), "step[0].script: conflicts with inline"),
        (command("name = \"a\\n==> b\""), "step[0].name: must be one line"),
        (command("run_as = \"a:b\""), "is not the name of a user"),
        (command("working_directory = \"$HOME\""), "step[0].working_directory: holds $HOME"),
        (command("environment = { \"a b\" = 1 }"), "is not a variable's name"),
        (
            command("run_as = \"a\"") + "\ninterpreter = \"cmd\"",
            "step[0].run_as: is not available on Windows",
        ),
        (
            command(&file("/a", "", "after_install = true")),
            "step[0].file[0].after_install: is not for a step",
        ),
        (command(&file("/a/", "", "")), "step[0].file[0].destination: must name a file"),
        (step(&(file("/a", "", "") + "unless = \"true\"")), "step[0].unless: needs inline or script"),
        (step("run_as = \"a\"\ninline = [\"if true; then\"]"), "step[0].inline: has a syntax error"),
        (command("") + "\ninterpreter = \"raw\"\ninline = []", "raw runs only inline"),
        (file("/a", "", "on_change = [\"echo 'open\"]"), "file[0].on_change: has a syntax error"),
        (file("/a", "", "validate = \"echo 'open\""), "file[0].validate: has a syntax error"),
        (file("/a/b", "", "purge = true"), "file[0].purge: needs source"),
        (file("/a", "", "exclude = [\"a\"]"), "file[0].exclude: needs source"),
        (source("a", "/a", "exclude = [\"[z-a]\"]"), "file[0].exclude: "),
        (purge("a", "/srv/a"), "needs a source with a trailing slash"),
        (download("", "a", ""), "download[0].source: is required"),
        (download("/var/log/*.log", "a", ""), "download[0].source: holds *"),
    ];
    let roots = ["/", "/etc/", "~", ".", "/home/a", r"C:\\Windows", "C:/Users/a"];
    let cases: Vec<_> =
        cases.into_iter().chain(roots.map(|root| (purge("a/", root), "purge: refuses"))).collect();
    assert_refused(
        "bootstrap",
        &cases.iter().map(|(block, complaint)| (&**block, *complaint)).collect::<Vec<_>>(),
    );
    let deregister = download("/a", "a", "") + "action = \"deregister\"";
    assert_refused("chef-client", &[(&deregister, "download: needs the host")]);
}

#[test]
fn mistakes_in_a_bootstrap_block_are_refused() {
    let text_to = |path: &str| {
        format!(
            r#"
                file {{
                  content     = ""
                  destination = "{path}"
                }}
            "#
        )
    };
    assert_refused(
        "bootstrap",
        &[
            ("interpreter = \"raw\"\nsudo = true\ninline = [\"show\"]", "interpreter: raw runs only inline"),
            ("expect_reboot = true", "expect_reboot: needs inline"),
            ("ready_command = \"true\"\nready_timeout = 0", "ready_timeout: must be more than 0"),
            ("interpreter = \"cmd\"\npty = true", "pty: is not available on Windows"),
            (r#"inline = ["true", "echo 'open"]"#, "entry 2: a quote is never closed"),
            (r##"inline = ["#!/bin/sh", "if true; then"]"##, "entry 2: the command is never finished"),
            (&text_to("/etc/"), "file[0].destination: must name a file"),
            (&text_to("$HOME/keys/a.json"), "holds $HOME, which only a shell would expand. Write ~/"),
            (
                r#"environment = { BIG = format("%140000s", "") }"#,
                "the value of BIG is larger than the limit",
            ),
        ],
    );
}

#[test]
fn mistakes_in_a_chef_block_are_refused() {
    assert_refused(
        "chef-client",
        &[
            ("", "run_list: is required"),
            ("attributes = { id = self.id }", "run_list: is required"),
            ("run_list = []\nattributes = \"oops\"", "attributes: must be an object"),
            ("run_list = []\npolicy_name = \"app\"", "policy_group: is required"),
            ("run_list = []\nuser_key = \"key.pem\"", "user_key: is not a key"),
            ("run_list = []\nuser_name = \"a b\"", "user_name: \"a b\" is not a name"),
            ("run_list = []\nvalidation_key = \"validator.pem\"", "validation_key: is a path"),
            ("run_list = []\ninstaller_url = \"mirror\"", "installer_url: is not an http"),
            ("run_list = []\nos_type = \"windows\"\npty = true", "pty: is not available on Windows"),
        ],
    );
}

#[test]
fn the_error_says_which_block_is_meant() {
    let lab = Lab::new();
    validate(&lab, "chef-client", NODE).fails().says(r#"This is the block whose node_name is "web-1""#);
    validate(&lab, "bootstrap", "interpreter = \"raw\"\nsudo = true\ninline = [\"show MARKER\"]")
        .fails()
        .says(r#"whose inline starts with "show", and that sets inline, interpreter, sudo."#)
        .never_says("MARKER");
}

#[test]
fn what_powershell_could_read_is_not_refused() {
    let arguments = r#"inline = ["cd \"C:\\app\\\"", "if ($a) { 'b' }"]"#;
    validate(&Lab::new(), "bootstrap", arguments).succeeds();
}

#[test]
fn max_retries_with_no_code_to_retry_on_is_a_warning() {
    let mut lab = Lab::new();
    check_each(Tool::ALL, |tool| {
        lab.tool = tool;
        validate(&lab, "bootstrap", "max_retries = 5\ninline = [\"true\"]")
            .succeeds()
            .says("max_retries: has no effect without retry_on_exit_code");
    });
}

#[test]
fn validation_creates_no_file() {
    let lab = Lab::new();
    let arguments = format!("{NODE}run_list = []\nlog_file = \"logs/a\"\nlog_to_file = true");
    validate(&lab, "chef-client", &arguments).succeeds();
    assert_eq!(run(lab.command("ls").arg("-A")), "id\nid.pub\nmain.tf\n");
}
