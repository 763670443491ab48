//! Adds to a shell script the checks that `sh -e` lacks, and notes of the line that is running.
//!
//! [`parse`] turns the text into statements with exact places. [`rewrite`] inserts calls to the
//! helpers in `templates/posix/inline.sh` around them, and asks [`questions`] which exit codes are
//! answers and not failures. Nothing is removed and no line is added, so the user's text keeps its
//! meaning and its line numbers.

mod locate;
mod parse;
mod questions;
mod rewrite;
#[cfg(test)]
mod tests;

pub use parse::OPEN_QUOTE;
use parse::Parsed;

/// Shells whose whole syntax the parser is meant to know.
const KNOWN_SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];

/// A script with its checks.
pub struct Checked {
    pub text: String,
    /// The line at which the last command starts. A failure before it kept commands from running.
    pub last_line: usize,
    /// The line from which the parser cannot read the script, which then has only `-e`.
    pub unchecked_from: Option<usize>,
}

/// `note` names the file, beside the script, in which the script notes its line.
pub fn add_checks(script: &str, note: &str) -> Checked {
    let parsed = parse::parse(script);
    let (text, last_line) = rewrite::rewrite(script, &parsed, note);
    Checked { text, last_line, unchecked_from: parsed.unread.map(|unread| unread.line) }
}

/// The line of the first command that the parser cannot read.
pub fn first_unread_line(script: &str) -> Option<usize> {
    parse::parse(script).unread.map(|unread| unread.line)
}

/// A syntax error that is beyond doubt, as the line at which its command starts and its kind.
/// Only the host's own shell can find them all.
pub fn syntax_error(script: &str, shell: &str) -> Option<(usize, &'static str)> {
    let Parsed { unread, .. } = KNOWN_SHELLS.contains(&shell).then(|| parse::parse(script))?;
    unread.and_then(|unread| Some((unread.line, unread.error?)))
}

/// Whether the script may hand itself to another shell, as in `exec bash "$0"`. The shell that
/// starts it then need not be able to read all of it.
pub fn changes_shell(script: &str) -> bool {
    let is_shell = |word: &str| ["bash", "zsh", "ksh"].iter().any(|shell| word.ends_with(shell));
    script
        .lines()
        .any(|line| line.contains("exec ") && line.contains("$0") && line.split_whitespace().any(is_shell))
}
