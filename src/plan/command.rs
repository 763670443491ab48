//! A command, and the script that it runs.

use std::fmt::{self, Debug, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Serialize, Serializer};

use super::{Content, ExitPolicy, File, Trigger};

/// Interpreters that take `-e` and `-n` as `sh` does.
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Command {
    pub script: Script,
    /// The step is skipped when this succeeds.
    pub unless: Option<Script>,
    /// The script is a test, which is repeated until it passes, for at most this long.
    pub repeat_for: Option<Duration>,
    pub trigger: Option<Trigger>,
    pub environment: Environment,
    /// The user that root becomes for the script and for `unless`.
    pub run_as: Option<String>,
    /// A relative path starts at the login folder, or at the home of `run_as`.
    pub working_directory: Option<String>,
    /// Files that are in place only while the command runs.
    pub temporary_files: Vec<File>,
    /// Files for the private folder that the script finds in `TFBOOT_SCRATCH`.
    pub scratch_files: Vec<(String, Content)>,
    pub policy: ExitPolicy,
    pub output: OutputTarget,
}

/// Where a command's output goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub enum OutputTarget {
    #[default]
    Console,
    /// This local file, in place of the console.
    LogFile(PathBuf),
    /// Stdout becomes the step's value in the report, exact and unmasked, and is shown to nobody.
    Captured,
}

/// Names and values. Clones share them.
#[derive(Clone, Default, PartialEq)]
pub struct Environment(Arc<[(String, String)]>);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Script {
    /// The program, with its arguments, that is given the script's path.
    pub interpreter: Vec<String>,
    pub body: Body,
}

#[derive(Clone, PartialEq, Serialize)]
pub enum Body {
    #[serde(serialize_with = "serialize_bytes")]
    Whole(Bytes),
    Inline(Entries),
}

/// The entries of an `inline` list, kept apart so that a failure can name one.
#[derive(Clone, PartialEq, Serialize)]
pub struct Entries(pub Vec<String>);

/// A line of an `inline` list, as its user counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub entry: usize,
    /// `None` in an entry of one line.
    pub line: Option<usize>,
}

impl Script {
    /// The two interpreters of Windows.
    pub const POWERSHELL: &str = "powershell";
    pub const CMD: &str = "cmd";

    pub fn powershell(text: impl Into<Bytes>) -> Self {
        Self { interpreter: vec![Self::POWERSHELL.into()], body: Body::Whole(text.into()) }
    }

    /// A script for POSIX `sh`.
    pub fn posix(text: impl Into<Bytes>) -> Self {
        Self { interpreter: vec!["/bin/sh".into()], body: Body::Whole(text.into()) }
    }

    pub fn entries(&self) -> Option<&Entries> {
        if let Body::Inline(entries) = &self.body { Some(entries) } else { None }
    }

    pub fn text(&self) -> Bytes {
        match &self.body {
            Body::Whole(bytes) => bytes.clone(),
            Body::Inline(entries) => entries.text().into(),
        }
    }

    /// The name of the Unix shell that runs the script, if a shell does.
    pub fn shell(&self) -> Option<&str> {
        let words = self.interpreter.iter().flat_map(|word| word.split_whitespace());
        let mut programs = words.filter_map(|word| word.rsplit('/').next());
        let program = programs.find(|name| !["env", "busybox"].contains(name) && !name.starts_with('-'));
        program.filter(|name| SHELLS.contains(name))
    }

    /// The entries, if this is an `inline` list for a Unix shell.
    pub fn shell_entries(&self) -> Option<&Entries> {
        self.shell().and(self.entries())
    }
}

impl Entries {
    /// The entries as one script.
    pub fn text(&self) -> String {
        self.0.join("\n") + "\n"
    }

    /// Where a line of [`Self::text`] stands among the entries, and that line's text.
    pub fn locate(&self, line: usize) -> Option<(Position, &str)> {
        let mut lines = (1..).zip(&self.0).flat_map(|(number, entry)| {
            let has_several = entry.trim_end().contains('\n');
            let position = move |line| Position { entry: number, line: has_several.then_some(line) };
            (1..).zip(entry.split('\n')).map(move |(line, text)| (position(line), text))
        });
        lines.nth(line.checked_sub(1)?)
    }
}

impl Environment {
    pub fn variables(&self) -> &[(String, String)] {
        &self.0
    }
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(variables: T) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl Serialize for Environment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.variables())
    }
}

fn serialize_bytes<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    Content::Memory(bytes.clone()).serialize(serializer)
}

impl Default for Body {
    fn default() -> Self {
        Body::Whole(Bytes::new())
    }
}

impl Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

impl Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Body::Whole(_) => f.write_str("a script"),
            Body::Inline(entries) => entries.fmt(f),
        }
    }
}

impl Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "inline of {}", self.0.len())
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}", self.entry)?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))
    }
}
