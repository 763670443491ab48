//! The parts of a step that places files, and what lets it go back to the old ones.

use std::collections::BTreeMap;

use anyhow::Result;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Serialize;

use super::{Command, File, Tree};
use crate::base::local;

/// What one source puts on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Part {
    pub tree: Tree,
    /// The folder that takes the tree, if the source is a folder.
    pub root: Option<String>,
    /// Removes what else is under `root`, apart from this.
    pub purge: Option<Exclusions>,
    /// Must accept each new file, which it finds in [`Part::FILE_VARIABLE`], before that is placed.
    pub check: Option<Command>,
    /// The name under which the host records this part's changes, and keeps the old files.
    pub journal: Option<String>,
    /// For a part with no journal, the one that an earlier run may have left. Going back by it would
    /// undo this run too, so it is removed.
    pub obsolete_journal: Option<String>,
}

/// Patterns in the syntax of `.gitignore`. An entry may hold several lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Exclusions(pub Vec<String>);

/// Steps that change files, check them and act on them. If one fails, the old files come back.
///
/// The journals outlive an interrupted run, so the next run still counts their files as changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Transaction {
    /// In the order in which their parts are placed.
    pub journals: Vec<String>,
    /// After this step, the changes are final.
    pub is_last: bool,
}

/// Makes a command run only if one of these journals has a change.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trigger {
    pub journals: Vec<String>,
    /// Whether the command may put the new files to use. Going back is then a change too.
    pub is_reload: bool,
}

impl Part {
    pub const FILE_VARIABLE: &str = "TFBOOT_FILE";

    /// The files of all parts by their paths, each with its part. Of two for one path, the later wins.
    pub fn files_of(parts: &[Part]) -> Vec<(&Part, &File)> {
        let files = parts.iter().flat_map(|part| part.tree.files.iter().map(move |file| (part, file)));
        files.map(|entry| (&entry.1.path, entry)).collect::<BTreeMap<_, _>>().into_values().collect()
    }
}

impl Exclusions {
    /// Takes paths that start at the folder to which the patterns apply.
    pub fn matcher(&self, ignores_case: bool) -> Result<Gitignore> {
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(ignores_case)?;
        for line in self.0.iter().flat_map(|entry| local::without_bom(entry).lines()) {
            builder.add_line(None, line)?;
        }
        Ok(builder.build()?)
    }
}
