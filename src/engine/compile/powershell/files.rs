//! Compiles a step that places files.

use super::Writer;
use crate::base::limits;
use crate::base::quote::{powershell, powershell_list};
use crate::engine::compile::operations::{Batch, Operation, operations};
use crate::engine::placing::{Findings, Item, Removal};
use crate::plan::Part;

impl Writer {
    pub(super) fn place(&mut self, parts: &[Part], findings: &Findings, anchors: &[String]) {
        for operation in operations(parts, findings) {
            match operation {
                Operation::List(roots) => {
                    let roots = powershell_list(roots.into_iter().map(folder_path));
                    let anchors = powershell_list(anchors.iter().map(|anchor| folder_path(anchor)));
                    self.line(format!("Send-Listing {roots} {anchors} {}", limits::LISTING_BYTES));
                }
                Operation::Expect { batches, always_asks } => {
                    self.line(format!("$lacking = {}", u8::from(always_asks)));
                    for batch in batches {
                        let arguments = self.describe(&batch);
                        self.line(format!("$lacking += @(Compare-Files {arguments}).Count"));
                    }
                    self.line("if ($lacking) { Send-Marker ask; return }");
                }
                Operation::FindJournals(journals) => {
                    self.line(format!(
                        "if (Test-Changes {}) {{ Send-Marker unsettled }}",
                        powershell_list(journals)
                    ));
                }
                Operation::Remove(part, Removal { folder, names, .. }) => {
                    self.use_journal(part);
                    let names = powershell_list(names.iter().map(|name| String::from_utf8_lossy(name)));
                    self.line(format!(
                        "Remove-Names {} {names}",
                        powershell(&String::from_utf8_lossy(folder))
                    ));
                }
                Operation::MakeFolders(part) => {
                    self.use_journal(part);
                    for folder in &part.tree.folders {
                        let path = powershell(&folder_path(&folder.path));
                        self.line(format!(
                            "Add-Folder {path} ${} ${}",
                            folder.is_private,
                            is_private(folder.mode)
                        ));
                    }
                }
                Operation::Place(batch) => self.place_batch(&batch),
                Operation::Finish(obsolete) => {
                    self.line(format!("Remove-Journals {}", powershell_list(obsolete)));
                    self.line("$run.Journal = $null; Send-Marker 'exit 0'");
                }
            }
        }
    }

    fn use_journal(&mut self, part: &Part) {
        if let Some(journal) = &part.journal {
            self.line(format!("$run.Journal = {}", powershell(journal)));
        }
    }

    pub(super) fn place_batch(&mut self, batch: &Batch) {
        self.use_journal(batch.part);
        let check = batch.part.check.as_ref().map(|check| {
            self.set_surroundings(check);
            self.script(&format!("check-{}", self.script.len()), &check.script)
        });
        let arguments = self.describe(batch);
        self.line(format!("Add-Files {arguments} {}", check.unwrap_or_default()));
    }

    /// The folder, whether the files are private, and their list. Their content is added to the data.
    fn describe(&mut self, Batch { folder, access, items, .. }: &Batch) -> String {
        let mut files = Vec::new();
        for Item { number, hash, file, is_withheld, .. } in items {
            let (offset, size) =
                if *is_withheld { (0, file.content.size()) } else { self.store(file.content.clone()) };
            // Windows copies scripts into its event log, and a short secret can be guessed from its hash.
            let (hash_offset, hash_size) = self.store((*hash).to_owned().into());
            files.push(format!(
                "{number}, (Read-Text {hash_offset} {hash_size}), {}, {offset}, {size}",
                powershell(file.location().1)
            ));
        }
        format!("{} ${} @({})", powershell(&folder_path(folder)), is_private(access.mode), files.join("\n"))
    }
}

/// Without its slash, `C:` is the current folder of that drive.
fn folder_path(path: &str) -> String {
    if path.ends_with(':') { format!("{path}/") } else { path.into() }
}

fn is_private(mode: Option<u32>) -> bool {
    mode.is_some_and(|mode| mode & 0o077 == 0)
}
