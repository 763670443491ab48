//! Decides what a step that places files must send and remove, from what the host has said.
//!
//! Each file goes with its hash, and the host leaves alone those that are right. Large content is
//! at first withheld. If the host lacks some of it, or a folder is to be purged, the host asks: it
//! ends the execution, and the next one carries what [`Findings`] has made of its answers.

mod purge;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};

pub use purge::{Removal, anchors};

use crate::base::Platform;
use crate::plan::{File, Part, Plan};

/// Below this, sending content takes less time than the further execution in which it might follow.
const SMALLEST_WITHHELD: u64 = 2 << 20;
/// Large files are weighed apart, so that a change to a small one beside them costs no execution.
const LARGE_FILE: u64 = 256 * 1024;
/// Half of a SHA-256.
const HASH_DIGITS: usize = 32;
/// Stands for the hash of a file that is not to be compared.
const NO_HASH: &str = "-";
const MOST_NAMED: usize = 5;

/// What is known of one step's files.
#[derive(Clone, Default)]
pub struct Findings {
    hashes: Arc<OnceLock<Vec<String>>>,
    /// The files whose content the host has asked for.
    lacking: BTreeSet<usize>,
    /// The files that the current execution has found to be right.
    pub same: BTreeSet<usize>,
    removals: Option<Arc<[Removal]>>,
}

/// One of a step's files, by the number that the host knows it by.
#[derive(Clone)]
pub struct Item<'a> {
    pub number: usize,
    pub part: &'a Part,
    pub file: &'a File,
    pub hash: &'a str,
    pub is_withheld: bool,
}

impl<'a> Item<'a> {
    /// Files that are sent and written, whatever the host has.
    pub fn all_new(parts: &'a [Part]) -> Vec<Self> {
        let item = |(number, (part, file))| Item { number, part, file, hash: NO_HASH, is_withheld: false };
        Part::files_of(parts).into_iter().enumerate().map(item).collect()
    }

    pub fn is_large(&self) -> bool {
        self.file.content.size() >= LARGE_FILE
    }
}

impl Findings {
    /// The first call reads every file. One that cannot be read is left for the upload to report.
    pub fn items<'a>(&'a self, parts: &'a [Part]) -> Vec<Item<'a>> {
        let mut items = Item::all_new(parts);
        let hash = |item: &Item| {
            item.file.content.sha256().map_or(NO_HASH.into(), |hash| hash[..HASH_DIGITS].into())
        };
        let hashes = self.hashes.get_or_init(|| items.iter().map(hash).collect());
        let withholds = [false, true].map(|is_large| {
            let alike = items.iter().filter(|item| item.is_large() == is_large);
            alike.map(|item| item.file.content.size()).sum::<u64>() >= SMALLEST_WITHHELD
        });
        for item in items.iter_mut().filter(|item| !self.lacking.contains(&item.number)) {
            item.hash = &hashes[item.number];
            item.is_withheld = withholds[usize::from(item.is_large())];
        }
        items
    }

    /// `None` while the host has yet to list the folders that are to be purged.
    pub fn removals(&self, parts: &[Part]) -> Option<&[Removal]> {
        if parts.iter().any(|part| part.purge.is_some()) { self.removals.as_deref() } else { Some(&[]) }
    }

    /// A host seldom lacks what it had when it last asked.
    pub fn may_ask(&self, parts: &[Part]) -> bool {
        self.removals(parts).is_none()
            || self.lacking.is_empty() && self.items(parts).iter().any(|item| item.is_withheld)
    }

    /// Takes in the answers of a host that has asked, at step `index` of the plan.
    pub fn learn(
        &mut self,
        plan: &Plan,
        index: usize,
        listing: Option<&[u8]>,
        platform: Platform,
    ) -> Result<()> {
        let parts = plan.steps()[index].parts();
        let withheld = self.items(parts).into_iter().filter(|item| item.is_withheld).map(|item| item.number);
        let lacking: Vec<usize> = withheld.filter(|number| !self.same.contains(number)).collect();
        if self.removals(parts).is_none() {
            let listing = listing.context("The list of the files to purge did not arrive whole")?;
            self.removals = Some(purge::choose(plan, parts, listing, platform)?.into());
        } else {
            ensure!(!lacking.is_empty(), "The host asks for files that it has been sent");
        }
        self.lacking.extend(lacking);
        Ok(())
    }

    /// Tells how many files have changed, and names them if they are few.
    pub fn summary(&self, parts: &[Part]) -> String {
        let files = Part::files_of(parts);
        let changed = files.iter().enumerate().filter(|(number, _)| !self.same.contains(number));
        let changed: Vec<String> = changed.map(|(_, (_, file))| file.path.clone()).collect();
        let removals = self.removals(parts).unwrap_or_default();
        let removed: Vec<String> = removals.iter().flat_map(Removal::paths).collect();
        let mut summary =
            format!("Files: {}, {} unchanged", count(&changed, "changed"), files.len() - changed.len());
        if !removed.is_empty() {
            summary += &format!(", {}", count(&removed, "removed"));
        }
        summary
    }
}

fn count(paths: &[String], what: &str) -> String {
    let count = format!("{} {what}", paths.len());
    if paths.is_empty() || paths.len() > MOST_NAMED {
        return count;
    }
    format!("{count} ({})", paths.join(", ").replace(char::is_control, "?"))
}
