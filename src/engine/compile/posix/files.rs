//! Compiles a step that places files.

use super::{Writer, launch, operand};
use crate::base::limits;
use crate::base::quote::{shell, shell_bytes, shell_words};
use crate::engine::compile::flag;
use crate::engine::compile::operations::{Batch, NAMES_PER_COMMAND, Operation, operations};
use crate::engine::placing::{Findings, Item, Removal};
use crate::plan::{Folder, Part};

impl Writer {
    pub(super) fn place(&mut self, index: usize, parts: &[Part], findings: &Findings, anchors: &[String]) {
        self.line(format!("begin {index}"));
        for operation in operations(parts, findings) {
            match operation {
                Operation::List(roots) => self.list_purged(&roots, anchors),
                Operation::Expect { batches, always_asks } => {
                    self.line(format!("is_lacking={}", flag(always_asks)));
                    for batch in batches {
                        self.line(format!("expect_batch {}", describe(&batch)));
                    }
                    self.line(r#"ask_if "$is_lacking""#);
                }
                Operation::FindJournals(journals) => {
                    self.line(format!("! has_changes {} || say unsettled", shell_words(journals)));
                }
                Operation::Remove(part, removal) => self.remove(part, removal),
                Operation::MakeFolders(part) => {
                    self.use_journal(part);
                    self.make_folders(&part.tree.folders);
                }
                Operation::Place(batch) => self.place_batch(&batch),
                Operation::Finish(obsolete) => {
                    self.line(format!("drop_journals {}", shell_words(obsolete)));
                    self.line("journal='' check_file=''\nfinish 0 0");
                }
            }
        }
    }

    fn use_journal(&mut self, part: &Part) {
        if let Some(journal) = &part.journal {
            self.line(format!("journal={journal} check_file=''"));
        }
    }

    fn list_purged(&mut self, roots: &[&str], anchors: &[String]) {
        let roots: Vec<String> = roots.iter().map(|root| operand(root)).collect();
        let anchors: Vec<String> = anchors.iter().map(|folder| operand(folder)).collect();
        for root in &roots {
            self.line(format!("check_purge_root {root}"));
        }
        self.line(format!("{{\nlist_surroundings {}", anchors.join(" ")));
        for root in &roots {
            self.line(format!("list_folder {root}"));
        }
        // Unlike find, this tells of a full disk.
        self.line(format!("}} | cat >\"$stage/value\" || fail\nsend_value 0 {}", limits::LISTING_BYTES));
    }

    fn remove(&mut self, part: &Part, Removal { folder, names, .. }: &Removal) {
        self.use_journal(part);
        for names in names.chunks(NAMES_PER_COMMAND) {
            let names: Vec<String> =
                names.iter().map(|name| shell_bytes(&[b"./", &name[..]].concat())).collect();
            self.line(format!("remove_from {} {}", shell_bytes(folder), names.join(" ")));
        }
    }

    fn make_folders(&mut self, folders: &[Folder]) {
        for same_access in folders.chunk_by(|a, b| a.owner == b.owner && a.mode == b.mode) {
            for folders in same_access.chunks(NAMES_PER_COMMAND) {
                let paths: Vec<String> = folders.iter().map(|folder| operand(&folder.path)).collect();
                let owner = shell(folders[0].owner.as_deref().unwrap_or_default());
                self.line(format!("folders {owner} {} {}", octal(folders[0].mode), paths.join(" ")));
            }
        }
    }

    pub(super) fn place_batch(&mut self, batch: &Batch) {
        self.use_journal(batch.part);
        if let Some(check) = &batch.part.check {
            self.set_surroundings(check);
            self.store_script("check", &check.script, true);
            self.line(format!("run_check() {{ {}; }}", launch(check, &check.script, "check", "shown")));
            self.line("check_file=run_check");
        }
        self.line("write_batch() {");
        for Item { number, file, .. } in &batch.items {
            self.store_with("put_", &format!("{number} {}", shell(file.location().1)), &file.content);
        }
        self.line(format!("}}\nplace_batch {}", describe(batch)));
    }
}

/// The arguments that `batches.sh` calls a BATCH.
fn describe(Batch { folder, access, items, .. }: &Batch) -> String {
    let size = if items[0].is_large() { items[0].file.content.size().to_string() } else { "''".into() };
    let entry = |item: &Item| shell(&format!("{}:{}/{}", item.number, item.hash, item.file.location().1));
    let words = [
        operand(folder),
        octal(access.mode),
        shell(access.owner.as_deref().unwrap_or_default()),
        shell(flag(access.executable)),
        size,
    ];
    words.into_iter().chain(items.iter().map(entry)).collect::<Vec<_>>().join(" ")
}

/// A mode as one word, which is empty if there is none.
fn octal(mode: Option<u32>) -> String {
    mode.map_or("''".into(), |mode| format!("{mode:04o}"))
}
