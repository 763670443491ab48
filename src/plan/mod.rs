//! What to do on a host, as plain data. Flavours make plans, and the engine runs them.
//!
//! A [`Plan`] is a list of [`Step`]s. A step's [`Task`] places files, fetches a [`Download`] or runs a
//! [`Command`], whose [`ExitPolicy`] says what its exit code means. A plan holds nothing open, and
//! can be compared. Printing it, also with `{:?}`, shows no file's content, no variable's value and
//! no script's text, since any of those may be secret.

mod command;
mod display;
mod download;
mod files;
mod placement;
mod policy;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use sha2::{Digest, Sha256};

pub use command::{Body, Command, Entries, Environment, OutputTarget, Position, Script};
pub use download::Download;
pub use files::{Access, Content, File, Folder, Tree};
pub use placement::{Exclusions, Part, Transaction, Trigger};
pub use policy::{DIAGNOSIS, ExitPolicy};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Plan {
    /// Ordered steps for a host with a shell.
    Steps {
        /// Whether to become root first, for the steps that do not say.
        elevated: bool,
        steps: Vec<Step>,
    },
    /// Commands for a device with no shell to script, each sent as it is.
    Raw { entries: Entries, policy: ExitPolicy },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    /// What a report knows the step by. No other step of the plan has it.
    pub id: String,
    /// What people know the step by.
    pub label: String,
    pub task: Task,
    /// Whether to become root first, if that differs from the plan.
    pub elevated: Option<bool>,
    /// Whether it needs a new login, such as for a group that the user has just joined.
    pub logs_in_again: bool,
    pub transaction: Option<Transaction>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Task {
    Place(Vec<Part>),
    /// A plan with such a step has no other kind, so no background process can write into its content.
    Fetch(Download),
    Run(Box<Command>),
    /// Waits, for at most this long, until the host's first-boot set-up is over.
    AwaitFirstBoot(Duration),
}

/// What it takes to report and judge a step, in either kind of plan.
pub struct Outline<'a> {
    pub id: &'a str,
    pub label: &'a str,
    pub policy: ExitPolicy,
    /// Its `inline` list, if it has one.
    pub entries: Option<&'a Entries>,
}

impl Plan {
    pub const INLINE_ID: &str = "inline";
    pub const INLINE_LABEL: &str = "Run inline commands";

    pub fn outlines(&self) -> Vec<Outline<'_>> {
        match self {
            Plan::Steps { steps, .. } => steps.iter().map(Step::outline).collect(),
            Plan::Raw { entries, policy } => {
                let (id, label) = (Self::INLINE_ID, Self::INLINE_LABEL);
                vec![Outline { id, label, policy: policy.clone(), entries: Some(entries) }]
            }
        }
    }

    pub fn steps(&self) -> &[Step] {
        if let Plan::Steps { steps, .. } = self { steps } else { &[] }
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.steps().iter().filter_map(Step::command)
    }

    /// A short hash of the steps, their scripts and their destinations. It leaves out content and
    /// variables, which may be large, or new in each run.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        for step in self.steps() {
            hash.update(&step.id);
            match &step.task {
                Task::Place(parts) => {
                    let files = parts.iter().flat_map(|part| &part.tree.files);
                    hash.update(files.map(|file| &*file.path).collect::<String>());
                }
                Task::Fetch(download) => hash.update(&download.source),
                Task::Run(command) => hash.update(command.script.text()),
                Task::AwaitFirstBoot(_) => {}
            }
        }
        hex::encode(&hash.finalize()[..8])
    }

    /// A SHA-256 of all that the plan does. Local files count by their content, so this reads them.
    #[cfg_attr(not(test), expect(dead_code, reason = "no front end keeps a plan between runs yet"))]
    pub fn digest(&self) -> Result<String> {
        Ok(hex::encode(Sha256::digest(serde_json::to_vec(self)?)))
    }
}

impl Step {
    pub fn new(id: impl Into<String>, label: impl Into<String>, task: Task) -> Self {
        Self {
            id: id.into(),
            label: label.into(),
            task,
            elevated: None,
            logs_in_again: false,
            transaction: None,
        }
    }

    pub fn place(id: impl Into<String>, label: impl Into<String>, tree: Tree) -> Self {
        Self::new(id, label, Task::Place(vec![Part { tree, ..Part::default() }]))
    }

    pub fn run(id: impl Into<String>, label: impl Into<String>, command: Command) -> Self {
        Self::new(id, label, Task::Run(command.into()))
    }

    pub fn parts(&self) -> &[Part] {
        if let Task::Place(parts) = &self.task { parts } else { &[] }
    }

    pub fn command(&self) -> Option<&Command> {
        if let Task::Run(command) = &self.task { Some(command) } else { None }
    }

    pub fn policy(&self) -> ExitPolicy {
        match &self.task {
            Task::Place(_) | Task::Fetch(_) => ExitPolicy::default(),
            Task::Run(command) => command.policy.clone(),
            Task::AwaitFirstBoot(_) => ExitPolicy::of_cloud_init(),
        }
    }

    /// How long it may wait, if waiting is all that it does.
    pub fn wait_limit(&self) -> Option<Duration> {
        match &self.task {
            Task::Place(_) | Task::Fetch(_) => None,
            Task::Run(command) => command.repeat_for,
            Task::AwaitFirstBoot(limit) => Some(*limit),
        }
    }

    /// Whether silence is to be expected of it, and it can be begun again.
    pub fn only_waits(&self) -> bool {
        self.wait_limit().is_some()
    }

    fn outline(&self) -> Outline<'_> {
        let entries = self.command().and_then(|command| command.script.entries());
        Outline { id: &self.id, label: &self.label, policy: self.policy(), entries }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(content: Content, value: &str) -> Plan {
        let file = File { path: "/etc/app".into(), content, access: Access::default() };
        let command = Command {
            script: Script {
                interpreter: vec!["sh".into()],
                body: Body::Inline(Entries(vec![value.into()])),
            },
            unless: Some(Script::posix(value.to_owned())),
            environment: [("TOKEN".into(), value.into())].into_iter().collect(),
            ..Command::default()
        };
        let tree = Tree { folders: Vec::new(), files: vec![file] };
        let steps = vec![Step::place("files", "Upload", tree), Step::run("run", "Run", command)];
        Plan::Steps { elevated: false, steps }
    }

    fn text(text: &str) -> Content {
        text.to_owned().into()
    }

    #[test]
    fn printing_shows_no_content_value_or_script() {
        let plan = plan(text("hunter2"), "hunter2");
        let printed = format!("{plan}{plan:?}");
        assert!(printed.contains("TOKEN") && !printed.contains("hunter2"), "{printed}");
    }

    #[test]
    fn the_digest_follows_contents_and_values() {
        let digests = [("a", "a"), ("b", "a"), ("a", "b"), ("a", "a")]
            .map(|(content, value)| plan(text(content), value).digest().unwrap());
        assert!(digests[0] != digests[1] && digests[0] != digests[2] && digests[0] == digests[3]);
    }

    #[test]
    fn a_local_file_counts_by_its_content_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a").unwrap();
        let local = Content::local(file.path().into(), &file.as_file().metadata().unwrap());
        assert_eq!(plan(local, "").digest().unwrap(), plan(text("a"), "").digest().unwrap());
    }
}
