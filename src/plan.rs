//! What to do on a host, as plain data. Flavours make plans, and the engine runs them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::Metadata;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::output::LogFile;

/// Interpreters that take `-e` and `-n` as `sh` does.
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];
/// The code with which the wait for cloud-init gives up.
const STILL_RUNNING: i64 = 128;

/// Starts the line in which a script of ours says why it gives up.
pub const DIAGNOSIS: &str = "tfboot: ";

/// Ordered steps for one host.
#[derive(Clone, Default)]
pub struct Plan {
    /// Whether to become root first.
    pub elevated: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Step {
    pub label: String,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Place(Tree),
    Run(Box<Command>),
    /// Waits, for at most this long, until the host's first-boot set-up is over.
    AwaitFirstBoot(Duration),
}

/// Folders and files to put on the host.
#[derive(Clone, Default)]
pub struct Tree {
    pub folders: Vec<Folder>,
    pub files: Vec<File>,
}

#[derive(Clone, Default)]
pub struct Folder {
    pub path: String,
    /// Applied only if the folder is new.
    pub owner: Option<String>,
    /// Applied only if the folder is new.
    pub mode: Option<u32>,
    /// On Windows, where a new folder would let every user add files, keeps it to administrators.
    pub is_private: bool,
}

#[derive(Clone)]
pub struct File {
    /// With `/` between its parts. A relative path starts at the login folder.
    pub path: String,
    pub content: Content,
    pub access: Access,
}

/// Who may use a file. What is unset is kept from the file being replaced.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    pub mode: Option<u32>,
    pub owner: Option<String>,
    /// Adds execute permission where there is no `mode`.
    pub executable: bool,
}

#[derive(Clone)]
pub enum Content {
    Memory(Bytes),
    /// Streamed from the Terraform machine's disk.
    Local {
        path: PathBuf,
        /// What the file must still be once it has been read.
        version: FileVersion,
        range: Range<u64>,
    },
}

/// What changes when a file is written to.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    size: u64,
    modified: Option<SystemTime>,
}

/// Names and values, shared among the commands that have the same ones.
pub type Environment = Arc<[(String, String)]>;

#[derive(Clone, Default)]
pub struct Command {
    pub script: Script,
    /// The step is skipped when this succeeds.
    pub unless: Option<Script>,
    /// The script is a test, which is repeated until it passes, for at most this long.
    pub awaited_for: Option<Duration>,
    pub environment: Environment,
    /// Files that are in place only while the command runs.
    pub lent: Vec<File>,
    /// Files for the private folder that the script finds in `TFBOOT_SCRATCH`.
    pub attachments: Vec<(String, Content)>,
    pub policy: ExitPolicy,
    pub audience: Audience,
}

#[derive(Clone, Default)]
pub struct Script {
    /// The program, with its arguments, that is given the script's path.
    pub interpreter: Vec<String>,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    Whole(Bytes),
    /// The entries of an `inline` list, so that a failure can name one.
    Entries(Vec<String>),
    /// Commands for a device with no shell to script, each sent as it is.
    Raw(Vec<String>),
}

/// A line of an `inline` list, as its user counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub entry: usize,
    /// `None` in an entry of one line.
    pub line: Option<usize>,
}

/// Who gets a command's output.
#[derive(Clone, Default)]
pub enum Audience {
    #[default]
    User,
    /// This file in place of the console.
    Log(LogFile),
    /// The caller alone, unmasked: the output is an answer, and may be secret.
    Caller,
}

/// What a command's exit code means. Zero is always success.
#[derive(Clone, Default)]
pub struct ExitPolicy {
    /// Further codes that are success. One that is also retried is accepted last of all.
    pub accept: Vec<i64>,
    pub retry: Vec<i64>,
    pub max_retries: u32,
    pub wait: Duration,
    /// The code that announces a reboot, which a retry waits for.
    pub announces_reboot: Option<i64>,
    /// The command reboots the host, and may lose its connection doing so.
    pub expect_reboot: bool,
    /// How long to keep retrying while the package manager is locked.
    pub lock_patience: Duration,
    /// What codes mean: a hint in an error, or a warning when the code is accepted.
    pub meanings: Vec<(i64, String)>,
    /// A regular expression for lines that an error need not quote.
    pub boilerplate: Option<&'static str>,
    /// The script is ours, and a last line that starts with [`DIAGNOSIS`] says why it failed.
    pub has_diagnosis: bool,
}

impl Step {
    pub fn place(label: impl Into<String>, tree: Tree) -> Self {
        let (label, action) = (label.into(), Action::Place(tree));
        Self { label, action }
    }

    pub fn run(label: impl Into<String>, command: Command) -> Self {
        let (label, action) = (label.into(), Action::Run(command.into()));
        Self { label, action }
    }

    pub fn policy(&self) -> ExitPolicy {
        match &self.action {
            Action::Place(_) => ExitPolicy::default(),
            Action::Run(command) => command.policy.clone(),
            Action::AwaitFirstBoot(_) => ExitPolicy::of_cloud_init(),
        }
    }

    /// Whether silence is to be expected of it.
    pub fn only_waits(&self) -> bool {
        matches!(self.action, Action::AwaitFirstBoot(_))
            || self.command().is_some_and(|command| command.awaited_for.is_some())
    }

    pub fn command(&self) -> Option<&Command> {
        match &self.action {
            Action::Run(command) => Some(command),
            _ => None,
        }
    }
}

impl File {
    /// Of two files for one path, the later one wins.
    pub fn last_of_each_path(files: &[File]) -> impl Iterator<Item = &File> {
        files.iter().map(|file| (&file.path, file)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// The folder and the name.
    pub fn location(&self) -> (&str, &str) {
        match self.path.rsplit_once('/') {
            Some(("", name)) => ("/", name),
            Some(parts) => parts,
            None => (".", &self.path),
        }
    }
}

impl Content {
    pub fn local(path: PathBuf, metadata: &Metadata) -> Self {
        Content::Local { path, version: metadata.into(), range: 0..metadata.len() }
    }

    pub fn size(&self) -> u64 {
        match self {
            Content::Memory(bytes) => bytes.len() as u64,
            Content::Local { range, .. } => range.end - range.start,
        }
    }
}

impl From<&Metadata> for FileVersion {
    fn from(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Content::Memory(text.into())
    }
}

impl Default for Body {
    fn default() -> Self {
        Body::Whole(Bytes::new())
    }
}

impl Body {
    /// Where a line of the whole script stands among the entries, and that line's text.
    pub fn locate(&self, line: usize) -> Option<(Position, &str)> {
        let (Body::Entries(entries) | Body::Raw(entries)) = self else {
            return None;
        };
        let mut lines = (1..).zip(entries).flat_map(|(number, entry)| {
            let has_several = entry.trim_end().contains('\n');
            let position = move |line| Position { entry: number, line: has_several.then_some(line) };
            (1..).zip(entry.split('\n')).map(move |(line, text)| (position(line), text))
        });
        lines.nth(line.checked_sub(1)?)
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}", self.entry)?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))
    }
}

impl Script {
    /// The two interpreters of Windows.
    pub const POWERSHELL: &str = "powershell";
    pub const CMD: &str = "cmd";

    pub fn powershell(text: impl Into<Bytes>) -> Self {
        Self { interpreter: vec![Self::POWERSHELL.into()], body: Body::Whole(text.into()) }
    }

    /// The name of the Unix shell that runs the script, if a shell does.
    pub fn shell(&self) -> Option<&str> {
        let words = self.interpreter.iter().flat_map(|word| word.split_whitespace());
        let mut programs = words.filter_map(|word| word.rsplit('/').next());
        let program = programs.find(|name| !["env", "busybox"].contains(name) && !name.starts_with('-'));
        program.filter(|name| SHELLS.contains(name))
    }

    /// The text of an `inline` list for a Unix shell.
    pub fn shell_inline(&self) -> Option<String> {
        match &self.body {
            Body::Entries(entries) if self.shell().is_some() => Some(entries.join("\n") + "\n"),
            _ => None,
        }
    }

    /// A script for POSIX `sh`.
    pub fn posix(text: impl Into<Bytes>) -> Self {
        let (interpreter, body) = (vec!["/bin/sh".into()], Body::Whole(text.into()));
        Self { interpreter, body }
    }
}

impl ExitPolicy {
    /// A failed first boot may not matter to the user's commands, so it is only a warning.
    fn of_cloud_init() -> Self {
        let meaning = |code| match code {
            STILL_RUNNING => {
                "cloud-init is still running\nThe run went on without it after ready_timeout.".into()
            }
            _ => format!(
                "cloud-init reports an error, with status {code}\nThe run went on. To see what failed, run \
                 `cloud-init status --long` on the host."
            ),
        };
        // With 2, cloud-init has recovered from its errors.
        let meanings =
            (1..=STILL_RUNNING).filter(|code| *code != 2).map(|code| (code, meaning(code))).collect();
        Self { accept: (1..=STILL_RUNNING).collect(), meanings, ..Self::default() }
    }

    pub fn meaning(&self, code: i64) -> Option<&str> {
        let entry = self.meanings.iter().find(|(known, _)| *known == code);
        entry.map(|(_, meaning)| meaning.as_str())
    }

    /// Whether a reboot must be waited for, once the command has passed with this code.
    pub fn reboots_after(&self, code: i64) -> bool {
        self.expect_reboot && self.announces_reboot.is_none_or(|announcing| announcing == code)
    }

    /// The codes after which the host goes on to the next step unasked.
    pub fn passing_codes(&self) -> Vec<i64> {
        let settled = self.accept.iter().filter(|code| !self.retry.contains(code));
        std::iter::once(0).chain(settled.copied()).collect()
    }
}
