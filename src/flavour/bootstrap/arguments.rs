//! The arguments of `provisioner "bootstrap"`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::flavour::options::{RunOptions, VariableName};
use crate::flavour::scripts::Interpreter;
use crate::schema::{Interval, Json, Scalar, Switch, Verbatim, arguments};

arguments! {
    pub struct Bootstrap {
        /// Places files and runs commands as root.
        sudo: bool,
        /// The variables for templates.
        vars: Option<Json>,
        /// A file or folder to upload.
        file: Vec<FileBlock>,
        /// Installs the client, after the files and before the commands.
        install: Option<InstallBlock>,
        /// Variables for every command.
        environment: BTreeMap<VariableName, String>,
        /// Commands for one shell, which stops at the first failure. A first line with `#!` chooses the interpreter.
        inline: Option<Vec<String>>,
        /// A local script to run on the host.
        script: Option<String>,
        /// Local scripts to run in turn.
        scripts: Option<Vec<String>>,
        /// Further work, in the order written, after `inline` or the scripts.
        step: Vec<StepBlock>,
        /// The user that runs `inline`, the scripts and the steps. Not for Windows.
        run_as: Option<UserName>,
        /// The folder in which they start. A relative path starts at their user's home.
        working_directory: Option<String>,
        /// What reads `inline` and `unless`: `sh`, or on Windows `powershell` or `cmd`. `raw` sends each entry as it is, to a device with no shell.
        interpreter: Option<Interpreter>,
        /// Leaves CRLF in scripts and templates for a Unix host.
        keep_line_endings: bool,
    }
    include {
        options: RunOptions,
    }
    rules(rules) {
        rules.at_most_one(&["inline", "script", "scripts"]);
    }
}

arguments! {
    pub struct FileBlock {
        /// The path on the host; a relative one starts at the login folder. Missing folders are created.
        destination: String,
        /// A local handlebars template, rendered with `vars`.
        template: Option<String>,
        /// The file's content.
        content: Option<Verbatim>,
        /// A local file or folder. Of a folder with a trailing slash, only the contents go.
        source: Option<String>,
        /// Octal permissions, such as `"0640"`. Unless set, a replaced file keeps its own.
        mode: Option<Mode>,
        /// `user`, `user:group` or `:group`, for files and for new folders of `source`.
        owner: Option<Owner>,
        /// Makes the file private, with mode `0600` unless set, and masks its lines in output.
        secret: bool,
        /// Waits until the install step is over.
        after_install: bool,
        /// A command that must succeed, or the old files come back. With `%s`, it checks the new copy before that is placed.
        validate: Option<String>,
        /// Commands that run once the files are placed and checked, if this one has changed.
        on_change: Vec<String>,
        /// Patterns in the syntax of `.gitignore`, for what a folder's upload and `purge` leave alone.
        exclude: Vec<String>,
        /// Removes from the destination what is not in `source`, which must be a folder with a trailing slash.
        purge: bool,
    }
    rules(rules) {
        rules.exactly_one(&["template", "content", "source"]);
        rules.needs("purge", &["source"]);
    }
}

arguments! {
    pub struct StepBlock {
        /// What the output calls the step.
        name: Option<Label>,
        /// Commands, as in the provisioner's `inline`.
        inline: Option<Vec<String>>,
        /// A local script.
        script: Option<String>,
        /// A command whose success means that the step's commands are not needed.
        unless: Option<String>,
        /// Variables beside the provisioner's, or in place of those with the same names.
        environment: BTreeMap<VariableName, String>,
        /// A file or folder to upload just before the step, as in the provisioner's `file`.
        file: Vec<FileBlock>,
        /// As in the provisioner, whose setting is the default.
        sudo: Option<Switch>,
        /// As in the provisioner, whose setting is the default.
        run_as: Option<UserName>,
        /// As in the provisioner, whose setting is the default.
        working_directory: Option<String>,
        /// As in the provisioner, whose setting is the default.
        accept_exit_codes: Option<Vec<i64>>,
        /// As in the provisioner, whose setting is the default.
        retry_on_exit_code: Option<Vec<i64>>,
        /// As in the provisioner, whose setting is the default.
        max_retries: Option<u32>,
        /// As in the provisioner, whose setting is the default.
        wait_for_retry: Option<Interval>,
        /// The step reboots the host: wait until it is back, then go on.
        expect_reboot: bool,
        /// Logs in again first, such as for a group that the user has just joined.
        reconnect: bool,
    }
    rules(rules) {
        rules.at_most_one(&["inline", "script"]);
        rules.needs("unless", &["inline", "script"]);
        rules.needs("expect_reboot", &["inline", "script"]);
    }
}

arguments! {
    pub struct InstallBlock {
        /// A command whose success means that there is nothing to install.
        unless: Option<String>,
        /// Commands, as in the provisioner's `inline`.
        inline: Option<Vec<String>>,
        /// A local script.
        script: Option<String>,
        /// Installing reboots the host: wait until it is back, then go on.
        expect_reboot: bool,
    }
    rules(rules) {
        rules.exactly_one(&["inline", "script"]);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mode(pub u32);

impl Scalar for Mode {
    fn parse(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches("0o");
        let mode = u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o7777 && digits.len() >= 3);
        mode.map(Self).with_context(|| format!(r#"{text:?} is not an octal mode such as "0640""#))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Owner(pub String);

impl Scalar for Owner {
    fn parse(text: &str) -> Result<Self> {
        let is_valid =
            !text.starts_with('-') && text.matches(':').count() <= 1 && !text.contains(char::is_control);
        ensure!(is_valid, r#"{text:?} is not an owner such as "root" or "root:app""#);
        Ok(Self(text.to_owned()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct UserName(pub String);

impl Scalar for UserName {
    fn parse(text: &str) -> Result<Self> {
        let is_valid =
            !text.starts_with('-') && text == text.trim() && !text.contains([':', '/', '\0', '\n', '\r']);
        ensure!(is_valid, r#"{text:?} is not the name of a user, such as "postgres""#);
        Ok(Self(text.to_owned()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Label(pub String);

impl Scalar for Label {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty() && !text.contains(char::is_control), "must be one line of text");
        ensure!(text.len() <= 200, "is longer than the limit of 200 bytes");
        Ok(Self(text.to_owned()))
    }
}
