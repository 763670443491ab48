//! The arguments that every flavour takes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::Target;
use super::downloads::DownloadBlock;
use crate::base::limits;
use crate::base::{Platform, Secret};
use crate::output::ErrorOutput;
use crate::plan::{Command, ExitPolicy, Step, Task};
use crate::schema::{ArgumentPath, Diagnostics, Interval, Scalar, arguments};

pub const DEFAULT_MAX_RETRIES: u32 = 3;

arguments! {
    pub struct RunOptions {
        /// A private local file that the output is appended to, without escape sequences.
        log_file: Option<String>,
        /// What an error quotes of the host's output: `none`, `masked` (text from the arguments is replaced) or `full`.
        error_output: ErrorOutput = "none",
        /// Names of local environment variables that commands get too. Their values are masked.
        secret_environment: Vec<VariableName>,
        /// Given to sudo if it asks. Defaults to the login password.
        sudo_password: Option<Secret>,
        /// Gives commands a terminal, for their input too.
        pty: bool,
        /// Stops the run this long after the first login. Off by default.
        run_timeout: Option<Interval>,
        /// Stops a command that prints nothing for this long. Off by default.
        idle_timeout: Option<Interval>,
        /// A command that is repeated until it succeeds, before anything else is done on the host.
        ready_command: Option<String>,
        /// The longest wait for `ready_command`, for cloud-init and for a locked package manager, each.
        ready_timeout: Interval = "10m",
        /// Exit codes that are success, beside 0.
        accept_exit_codes: Vec<i64>,
        /// Exit codes after which the command runs again. For `chef-client`, 35 and 213 unless set.
        retry_on_exit_code: Vec<i64>,
        /// The most further runs of a command: 3 unless set.
        max_retries: Option<u32>,
        /// The pause before a further run.
        wait_for_retry: Interval = "30s",
        /// The last command reboots the host: wait until it is back. Chef waits only when it reboots.
        expect_reboot: bool,
        /// A file or folder to fetch from the host, after everything else.
        download: Vec<DownloadBlock>,
    }
}

impl RunOptions {
    pub fn check(&self, diagnostics: &mut Diagnostics) {
        if self.ready_command.is_some()
            && self.ready_timeout.0.is_zero()
            && diagnostics.are_known(&["ready_timeout"])
        {
            diagnostics.error("ready_timeout", "must be more than 0 for ready_command");
        }
        for (index, block) in self.download.iter().enumerate() {
            diagnostics
                .within(ArgumentPath::element("download", index), |diagnostics| block.check(diagnostics));
        }
    }

    pub fn secret_environment(&self, diagnostics: &mut Diagnostics) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for (index, VariableName(name)) in self.secret_environment.iter().enumerate() {
            // The error of a value that is not Unicode would quote it.
            let value =
                std::env::var(name).ok().with_context(|| format!("{name} is not set on this machine"));
            let value = value.and_then(|value| check_variable(name, &value).map(|()| value));
            if let Some(value) = diagnostics.check(ArgumentPath::element("secret_environment", index), value)
            {
                diagnostics.add_secret(&value);
                variables.push((name.clone(), value));
            }
        }
        variables
    }

    /// The policy for the main commands, apart from a reboot.
    pub fn exit_policy(&self) -> ExitPolicy {
        ExitPolicy {
            accept: self.accept_exit_codes.clone(),
            retry: self.retry_on_exit_code.clone(),
            max_retries: self.max_retries.unwrap_or(DEFAULT_MAX_RETRIES),
            wait: self.wait_for_retry.0,
            ..ExitPolicy::default()
        }
    }

    /// The wait for `ready_command`. `command` makes what the host runs of its text.
    pub fn ready_steps(&self, command: impl FnOnce(&String) -> Command) -> Vec<Step> {
        let (Some(text), Interval(patience)) = (&self.ready_command, self.ready_timeout) else {
            return Vec::new();
        };
        vec![Step::run(
            "ready",
            "Wait for ready_command",
            Command { repeat_for: Some(patience), ..command(text) },
        )]
    }

    /// An install command, made patient with a host that is still setting itself up.
    pub fn install_steps(&self, label: &str, mut command: Command, target: &Target) -> Vec<Step> {
        let Interval(patience) = self.ready_timeout;
        command.policy.lock_timeout = patience;
        let first_boot = Step::new("first_boot", "Wait for cloud-init", Task::AwaitFirstBoot(patience));
        let waits = patience > Duration::ZERO && target.platform == Platform::Unix;
        waits.then_some(first_boot).into_iter().chain([Step::run("install", label, command)]).collect()
    }
}

/// Refuses a variable that the host could not pass to a program.
pub fn check_variable(name: &str, value: &str) -> Result<()> {
    ensure!(
        (name.len() + value.len()) as u64 <= limits::VARIABLE_BYTES,
        "the value of {name} is larger than the limit of {} for one variable; upload it as a file",
        ByteSize(limits::VARIABLE_BYTES)
    );
    Ok(())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableName(pub String);

impl Scalar for VariableName {
    fn parse(text: &str) -> Result<Self> {
        let is_valid = text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // The text is not quoted: it may be the secret, given in place of its name.
        ensure!(is_valid, "is not a variable's name: use letters, digits and _, and start with no digit");
        Ok(Self(text.to_owned()))
    }
}
