//! What `terraform validate` refuses, so that no machine is created and then tainted.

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
