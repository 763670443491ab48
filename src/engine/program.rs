//! A plan compiled for one platform: a fixed command, and what to send to it.

use super::payload::Payload;
use crate::plan::{Script, Step};

/// What a compiler is asked for.
#[derive(Clone)]
pub struct Order {
    pub steps: Vec<Step>,
    /// Scripts whose syntax the host checks before the first step, each with its name for an error.
    pub syntax_checks: Vec<(String, Script)>,
    /// Whether the command is run by a login shell, whose start-up files may take over its stdin.
    pub has_login_shell: bool,
    pub elevation: Elevation,
    pub terminal: Terminal,
    /// Where the user wants files staged.
    pub staging_folder: Option<String>,
    /// The staging folder of an execution that was cut off.
    pub stale_stage: Option<String>,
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
    /// Holds nothing of the user's, and is valid in any login shell.
    pub command: String,
    /// What the command greets us with. Nothing is sent before that.
    pub greeting: Option<String>,
    pub input: Payload,
    /// A large payload, for which the launcher waits to be told whether it is `stored` or `follows`.
    pub bulk: Option<Payload>,
    /// Tags this execution's markers. It is on no command line.
    pub nonce: String,
    /// What to tell the user about the steps before they run.
    pub notices: Vec<String>,
}

/// Unguessable text for a nonce or a folder's name.
pub fn random_name() -> String {
    let mut bytes = [0; 10];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}

/// A host script without its comments, indentation and blank lines.
pub fn compact(source: &str) -> String {
    let lines = source.lines().map(str::trim_start);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
}
