//! The order in which any host works through a step that places files.

use std::collections::BTreeMap;

use crate::engine::placing::{Findings, Item, Removal};
use crate::plan::{Access, File, Part, Tree};

/// Keeps a command line far below any system's limit.
pub const NAMES_PER_COMMAND: usize = 200;

pub enum Operation<'a> {
    /// Lists what these folders hold, for a purge.
    List(Vec<&'a str>),
    /// Compares files whose content is withheld. It asks if one is wrong, or in any case after a list.
    Expect {
        batches: Vec<Batch<'a>>,
        always_asks: bool,
    },
    /// Reports it if an earlier run has left one of these journals.
    FindJournals(Vec<&'a str>),
    Remove(&'a Part, &'a Removal),
    MakeFolders(&'a Part),
    Place(Batch<'a>),
    /// Removes these obsolete journals, and reports that the step has passed.
    Finish(Vec<&'a str>),
}

/// Files of one folder and one access, which share the host's commands.
pub struct Batch<'a> {
    /// Its journal and its check apply to all the files.
    pub part: &'a Part,
    pub folder: &'a str,
    pub access: &'a Access,
    pub items: Vec<Item<'a>>,
}

/// A purge comes first, so that it makes way for the files, and cannot remove one that was found right.
pub fn operations<'a>(parts: &'a [Part], findings: &'a Findings) -> Vec<Operation<'a>> {
    let (withheld, sent): (Vec<Item>, _) =
        findings.items(parts).into_iter().partition(|item| item.is_withheld);
    let withheld = batches(parts, withheld);
    let Some(removals) = findings.removals(parts) else {
        let roots = parts.iter().filter(|part| part.purge.is_some()).filter_map(|part| part.root.as_deref());
        return vec![
            Operation::List(roots.collect()),
            Operation::Expect { batches: withheld, always_asks: true },
        ];
    };
    let journals: Vec<&str> = parts.iter().filter_map(|part| part.journal.as_deref()).collect();
    let mut operations = Vec::from_iter((!journals.is_empty()).then_some(Operation::FindJournals(journals)));
    operations.extend(removals.iter().map(|removal| Operation::Remove(&parts[removal.part], removal)));
    if !withheld.is_empty() {
        operations.push(Operation::Expect { batches: withheld, always_asks: false });
    }
    operations.extend(parts.iter().filter(|part| !part.tree.folders.is_empty()).map(Operation::MakeFolders));
    operations.extend(batches(parts, sent).into_iter().map(Operation::Place));
    operations
        .push(Operation::Finish(parts.iter().filter_map(|part| part.obsolete_journal.as_deref()).collect()));
    operations
}

/// Hands on the batches of files that are written whatever the host has.
pub fn for_each_new_batch(files: &[File], mut place: impl FnMut(&Batch)) {
    let parts = [Part { tree: Tree { folders: Vec::new(), files: files.to_vec() }, ..Part::default() }];
    for batch in batches(&parts, Item::all_new(&parts)) {
        place(&batch);
    }
}

/// In the order of the journals among `parts`.
fn batches<'a>(parts: &[Part], items: impl IntoIterator<Item = Item<'a>>) -> Vec<Batch<'a>> {
    let places: BTreeMap<_, _> =
        parts.iter().enumerate().map(|(place, part)| (&part.journal, place)).collect();
    let mut groups: BTreeMap<_, Vec<Item>> = BTreeMap::new();
    for item in items {
        let (folder, name) = item.file.location();
        // sha256sum escapes such names, and a large file's size is compared before its content.
        let is_alone = name.contains(['\\', '\n', '\r']) || item.is_large();
        let key =
            (places.get(&item.part.journal), folder, &item.file.access, is_alone.then_some(item.number));
        groups.entry(key).or_default().push(item);
    }
    let mut batches = Vec::new();
    for ((_, folder, access, _), items) in groups {
        for items in items.chunks(NAMES_PER_COMMAND) {
            batches.push(Batch { part: items[0].part, folder, access, items: items.to_vec() });
        }
    }
    batches
}
