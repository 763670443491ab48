//! Turns steps into one program for the host's shell.
//!
//! [`compile`] takes a [`CompileInput`] and returns a [`Program`]: the payload to send to a
//! session's [`command`]. The same input always gives the same program. [`posix`] and [`powershell`] each
//! write calls to the functions of their runner under `templates/`, and [`inline`] adds checks to
//! the user's own shell text.

pub mod inline;
pub mod launcher;
mod operations;
pub mod posix;
mod powershell;
#[cfg(test)]
mod tests;

use std::time::Duration;

use launcher::Launcher;
use sha2::{Digest, Sha256};

use super::placing::Findings;
use super::wire::Payload;
use crate::base::{Platform, random_name};
use crate::plan::{Plan, Script, Step, Task};

pub fn compile(input: &CompileInput, platform: Platform) -> Program {
    match platform {
        Platform::Unix => posix::compile(input),
        Platform::Windows => powershell::compile(input),
    }
}

/// The command that starts a session. It holds nothing of the user's, and is valid in any login shell.
pub fn command(input: &CompileInput, platform: Platform, greeting: &str) -> String {
    match platform {
        Platform::Unix => launcher::command(greeting),
        Platform::Windows => powershell::command(input.has_login_shell.then_some(greeting)),
    }
}

pub struct CompileInput {
    pub steps: Vec<Step>,
    /// The place of the first of them in the plan, from which the host numbers them.
    pub first_index: usize,
    /// What is known of each step's files. It may be shorter than `steps`.
    pub findings: Vec<Findings>,
    /// The folders whose real places a purge must know, so that it spares the plan's other destinations.
    pub anchors: Vec<String>,
    /// The scripts that the host's shell reads before the first step.
    pub syntax_checks: Vec<SyntaxCheck>,
    /// Whether the command is run by a login shell, whose start-up files may take over its stdin.
    pub has_login_shell: bool,
    pub elevation: Elevation,
    pub terminal: Terminal,
    /// Where the user wants files staged.
    pub staging_folder: Option<String>,
    /// How long the first step, if it only waits, has waited in earlier executions.
    pub waited: Duration,
    /// How long the host goes on with nobody to follow it.
    pub follow_timeout: Duration,
    /// What a later run knows the plan by.
    pub fingerprint: String,
    /// The staging folder of the execution before, which may not have been removed.
    pub stale_stage: Option<String>,
    /// Tags this execution's markers. It is on no command line.
    pub nonce: String,
    /// Names the staging folder, and starts each session's greeting.
    pub id: String,
}

pub struct SyntaxCheck {
    /// What an error calls the script.
    pub name: String,
    pub script: Script,
}

impl CompileInput {
    /// No steps for the login user, with a new nonce and id.
    pub fn new() -> Self {
        Self {
            steps: Vec::new(),
            first_index: 0,
            findings: Vec::new(),
            anchors: Vec::new(),
            syntax_checks: Vec::new(),
            has_login_shell: true,
            elevation: Elevation::None,
            terminal: Terminal::None,
            staging_folder: None,
            waited: Duration::ZERO,
            follow_timeout: Duration::ZERO,
            fingerprint: String::new(),
            stale_stage: None,
            nonce: random_name(),
            id: random_name(),
        }
    }

    /// The step at this place in the plan, if it is one of ours.
    pub fn step(&self, index: usize) -> Option<&Step> {
        self.steps.get(index.checked_sub(self.first_index)?)
    }

    fn numbered_steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        (self.first_index..).zip(&self.steps)
    }

    fn findings_at(&self, index: usize) -> Findings {
        self.findings.get(index - self.first_index).cloned().unwrap_or_default()
    }

    /// As hard to guess as the nonce, for what a user who must not forge markers can see.
    pub fn tag(&self) -> String {
        hex::encode(&Sha256::digest(&self.nonce)[..10])
    }

    pub fn is_download(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.task, Task::Fetch(_)))
    }

    /// What the command of this session, counted from 0, must print before anything is sent to it.
    pub fn greeting(&self, session: u32) -> String {
        format!("{}-{session:06}", self.id)
    }

    /// Whether it only asks for the host's boot id.
    pub fn is_probe(&self) -> bool {
        self.steps.is_empty() && self.elevation == Elevation::None
    }

    pub fn waited_at(&self, index: usize) -> Duration {
        if index == self.first_index { self.waited } else { Duration::ZERO }
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal != Terminal::None
    }
}

impl SyntaxCheck {
    /// Every `inline` and `unless` of the plan that a Unix shell reads.
    pub fn all_of(plan: &Plan) -> Vec<Self> {
        let mut checks = Vec::new();
        for (label, command) in plan.steps().iter().filter_map(|step| Some((&step.label, step.command()?))) {
            let guard = command.unless.iter().map(|guard| (format!("The unless of \"{label}\""), guard));
            for (name, script) in guard.chain([(format!("\"{label}\""), &command.script)]) {
                if script.shell_entries().is_some_and(|entries| !inline::changes_shell(&entries.text())) {
                    checks.push(Self { name, script: script.clone() });
                }
            }
        }
        checks
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Elevation {
    None,
    Sudo,
    /// sudo may ask for a password, with [`SUDO_PROMPT`].
    SudoWithPassword,
}

pub const SUDO_PROMPT: &str = "[tfboot: password for sudo]";

#[derive(Clone, Copy, PartialEq)]
pub enum Terminal {
    None,
    /// For sudo's `requiretty`; commands do not see it.
    ForSudo,
    ForCommands,
}

pub struct Program {
    /// Makes the line that comes before the payload on Unix.
    pub launcher: Option<Launcher>,
    pub payload: Payload,
    /// What to tell the user about the steps before they run.
    pub notices: Vec<String>,
}

fn flag(is_on: bool) -> &'static str {
    if is_on { "yes" } else { "" }
}

/// A host script without its comments, indentation and blank lines.
fn compact(source: &str) -> String {
    let lines = source.lines().map(str::trim_start);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
}
