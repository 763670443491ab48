//! Turns a group of `file` blocks into the steps that place them, check them and act on their changes.

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::arguments::FileBlock;
use super::{Planner, Scope, placeholder};
use crate::plan::{Command, Part, Step, Task, Transaction, Trigger};
use crate::schema::{ArgumentPath, Diagnostics};

/// The steps on each side of the install step.
#[derive(Default)]
pub struct FileSteps {
    pub early: Vec<Step>,
    pub late: Vec<Step>,
}

/// A block and what it places.
type Read<'a> = (&'a FileBlock, Part);

impl FileBlock {
    /// The `validate` that runs once the files are in place.
    fn late_check(&self) -> Option<&String> {
        self.validate.as_ref().filter(|command| !placeholder::is_in(command))
    }
}

impl Planner<'_> {
    pub(super) fn file_steps(
        &mut self,
        blocks: &[FileBlock],
        scope: &Scope,
        diagnostics: &mut Diagnostics,
    ) -> FileSteps {
        let mut read: Vec<Read> = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            let path = ArgumentPath::element("file", index);
            read.push((
                block,
                diagnostics.within(path, |diagnostics| self.read_part(block, scope, diagnostics)),
            ));
        }
        read.sort_by_key(|(block, _)| block.after_install);
        let has_hooks = blocks.iter().any(|block| block.validate.is_some() || !block.on_change.is_empty());
        for (block, part) in &mut read {
            let name = Some(self.name_journal(block, part));
            if has_hooks { part.journal = name } else { part.obsolete_journal = name }
        }
        let journals: Vec<String> = read.iter().filter_map(|(_, part)| part.journal.clone()).collect();
        let hooks = [self.checks(&read, &journals, scope), self.reloads(&read, scope)].concat();

        let (late, early) = read.into_iter().partition(|(block, _)| block.after_install);
        let mut steps = FileSteps {
            early: Vec::from_iter(placement(scope.id("files"), early)),
            late: placement(scope.id("files_after_install"), late).into_iter().chain(hooks).collect(),
        };
        let count = steps.early.len() + steps.late.len();
        for (number, step) in (1..).zip(steps.early.iter_mut().chain(&mut steps.late)) {
            step.elevated = scope.elevated;
            step.transaction = (!journals.is_empty())
                .then(|| Transaction { journals: journals.clone(), is_last: number == count });
        }
        steps
    }

    fn read_part(&mut self, block: &FileBlock, scope: &Scope, diagnostics: &mut Diagnostics) -> Part {
        let no_vars = serde_json::json!({});
        let vars = self.arguments.vars.as_ref().map_or(&no_vars, |vars| &vars.0);
        let block = block.for_platform(self.target.platform);
        let check = block.validate.as_ref().filter(|command| placeholder::is_in(command));
        let check = check.map(|command| self.hook(&[placeholder::replace(command, self.interpreter)], scope));
        Part { check, ..block.read(vars, &mut self.renderer, self.endings, diagnostics) }
    }

    /// A journal is named after its destination, so that a later run with other blocks finds it too.
    /// Several sources may share a folder, unless one of them purges it.
    fn name_journal(&mut self, block: &FileBlock, part: &Part) -> String {
        let place = place_of(part);
        let user = if place.starts_with('/') { "" } else { &self.target.user };
        let source =
            block.source.as_deref().filter(|_| part.root.is_some() && !block.purge).unwrap_or_default();
        let name = format!("{place}\0{user}\0{source}");
        let uses = self.journal_uses.entry(name.clone()).and_modify(|uses| *uses += 1).or_default();
        hex::encode(&Sha256::digest(format!("{name}\0{uses}"))[..10])
    }

    /// A change to any of the files can break what a check reads.
    fn checks(&self, read: &[Read], journals: &[String], scope: &Scope) -> Vec<Step> {
        let mut distinct: IndexMap<&String, &Part> = IndexMap::new();
        for (block, part) in read {
            if let Some(command) = block.late_check() {
                distinct.entry(command).or_insert(part);
            }
        }
        let step = |(number, (command, part)): (usize, (&String, &Part))| {
            let trigger = Some(Trigger { journals: journals.to_vec(), is_reload: false });
            let command =
                Command { trigger, ..self.hook(&[placeholder::replace(command, self.interpreter)], scope) };
            Step::run(scope.id(&format!("validate[{number}]")), format!("Validate {}", shown(part)), command)
        };
        distinct.into_iter().enumerate().map(step).collect()
    }

    fn reloads(&self, read: &[Read], scope: &Scope) -> Vec<Step> {
        let mut distinct: IndexMap<&[String], Vec<&Part>> = IndexMap::new();
        for (block, part) in read.iter().filter(|(block, _)| !block.on_change.is_empty()) {
            distinct.entry(&block.on_change).or_default().push(part);
        }
        let step = |(number, (commands, parts)): (usize, (&[String], Vec<&Part>))| {
            let journals = parts.iter().filter_map(|part| part.journal.clone()).collect();
            let command = Command {
                trigger: Some(Trigger { journals, is_reload: true }),
                ..self.hook(commands, scope)
            };
            let more = if parts.len() > 1 { format!(" and {} more", parts.len() - 1) } else { String::new() };
            let label = format!("Run on_change of {}{more}", shown(parts[0]));
            Step::run(scope.id(&format!("on_change[{number}]")), label, command)
        };
        distinct.into_iter().enumerate().map(step).collect()
    }

    /// It runs as the user that places the files, and no exit code but 0 is accepted.
    fn hook(&self, entries: &[String], scope: &Scope) -> Command {
        Command { script: self.inline(entries), environment: scope.environment.clone(), ..Command::default() }
    }
}

fn placement(id: String, read: Vec<Read>) -> Option<Step> {
    let parts: Vec<Part> = read.into_iter().map(|(_, part)| part).collect();
    let count: usize = parts.iter().map(|part| part.tree.files.len()).sum();
    let label = if count == 1 { "Upload 1 file".into() } else { format!("Upload {count} files") };
    (!parts.is_empty()).then(|| Step::new(id, label, Task::Place(parts)))
}

fn place_of(part: &Part) -> &str {
    part.root.as_deref().or(part.tree.files.first().map(|file| &*file.path)).unwrap_or_default()
}

fn shown(part: &Part) -> String {
    place_of(part).replace(char::is_control, "?")
}
