//! Groups a step's files, so that those of one folder and one access share the host's commands.

use std::collections::BTreeMap;

use crate::engine::placing::Item;
use crate::plan::{Access, Part};

/// Keeps a command line far below any system's limit.
pub const NAMES_PER_COMMAND: usize = 200;

pub struct Batch<'a> {
    /// Its journal and its check apply to all the files.
    pub part: &'a Part,
    pub folder: &'a str,
    pub access: &'a Access,
    pub items: Vec<Item<'a>>,
}

/// In the order of the journals among `parts`.
pub fn batches<'a>(parts: &[Part], items: impl IntoIterator<Item = Item<'a>>) -> Vec<Batch<'a>> {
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
