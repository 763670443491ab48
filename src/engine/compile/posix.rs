//! Compiles steps into one `sh` script, with the files' content in it or behind it.

use std::collections::BTreeMap;

use super::launcher::{Launcher, SHARED};
use super::{CompileInput, Elevation, Program, SUDO_PROMPT, Terminal, compact, flag, inline};
use crate::base::limits;
use crate::base::quote::{shell, shell_variables, shell_words};
use crate::engine::wire::{Payload, small_text};
use crate::plan::{
    Access, Body, Command, Content, Entries, Environment, File, OutputTarget, Script, Task, Tree,
};

/// The file that the runner's `check_syntax` reads, which a shell's complaint names.
pub const SYNTAX_CHECK: &str = "syntax-check";

const KEEPER: &str = include_str!("../../../templates/posix/keeper.sh");
const START: &str = include_str!("../../../templates/posix/start.sh");
const RUNNER: &str = include_str!("../../../templates/posix/runner.sh");
const FILES: &str = include_str!("../../../templates/posix/files.sh");
const FIRST_BOOT: &str = include_str!("../../../templates/posix/first-boot.sh");

/// Text up to this size is written by the shell itself, which saves a process per file.
const LARGEST_EMBEDDED: u64 = 64 * 1024;
/// The script is built in memory, so only this much is embedded in all.
const EMBEDDING_BUDGET: u64 = 8 << 20;
/// Keeps a command line far below any system's limit.
const NAMES_PER_COMMAND: usize = 200;

pub fn compile(input: &CompileInput) -> Program {
    // Without its first line, fapolicyd takes it for the Python or Ruby that it carries, and denies it.
    let keeper = format!("#!/bin/sh\n{}", [SHARED, KEEPER, START].map(compact).concat());
    let (payload, notices) = if input.is_probe() { Default::default() } else { payload(input, &keeper) };
    Program { launcher: Some(Launcher::new(input, &payload, keeper.len())), payload, notices }
}

fn payload(input: &CompileInput, keeper: &str) -> (Payload, Vec<String>) {
    let mut steps =
        Writer { note: format!("note-{}", input.nonce), budget: EMBEDDING_BUDGET, ..Writer::default() };
    steps.line(format!("hold_at_start {}", input.first_index));
    for (number, check) in input.syntax_checks.iter().enumerate() {
        steps.check_syntax(number, &check.script);
    }
    for (index, step) in input.numbered_steps() {
        match &step.task {
            Task::Place(tree) => {
                steps.line(format!("begin {index}"));
                steps.place(tree);
                steps.line("finish 0 0");
            }
            Task::Run(command) if step.only_waits() => steps.wait(index, command),
            Task::Run(command) => steps.command(index, command),
            Task::AwaitFirstBoot(limit) => {
                let limit = limit.saturating_sub(input.waited_at(index)).as_secs();
                let script = Script::posix(format!("limit={limit}\n{}", compact(FIRST_BOOT)));
                let wait = Command { script, policy: step.policy(), ..Command::default() };
                let is_over = r#"! command -v cloud-init >/dev/null || grep -qs '"errors": *\[\]' /run/cloud-init/result.json"#;
                steps.unless(is_over, |steps| steps.wait(index, &wait));
            }
        }
    }

    let elevate = match input.elevation {
        Elevation::None => ":".to_owned(),
        Elevation::Sudo => r#"[ "$(id -u)" = 0 ] || exec sudo -H -n "$@""#.to_owned(),
        Elevation::SudoWithPassword => {
            format!(r#"[ "$(id -u)" = 0 ] || exec sudo -H -S -p {} "$@""#, shell(SUDO_PROMPT))
        }
    };
    let pty = flag(input.terminal == Terminal::ForCommands);
    let variables = shell_variables(&[("nonce", &input.nonce), ("id", &input.id), ("pty", pty)]);
    let head =
        format!("{keeper}{variables}elevate() {{ {elevate}; }}\n{}{}", compact(RUNNER), compact(FILES));
    let body = steps.define_environments() + &steps.script + "exit 0\n";
    // The blobs lie behind the script, whose size includes this line: hence the fixed width.
    let seek = |size: usize| format!("take {size:20} >/dev/null || exit 1\n");
    let seek =
        if steps.blobs.is_empty() { String::new() } else { seek(head.len() + seek(0).len() + body.len()) };
    (Payload::raw([vec![(head + &seek).into(), body.into()], steps.blobs].concat()), steps.notices)
}

/// A path that no program takes for an option, and that `cd` does not search for.
fn operand(path: &str) -> String {
    if path.starts_with('/') { shell(path) } else { shell(&format!("./{path}")) }
}

/// A mode as one word, which is empty if there is none.
fn octal(mode: Option<u32>) -> String {
    mode.map_or("''".into(), |mode| format!("{mode:04o}"))
}

fn passing_codes(command: &Command) -> String {
    command.policy.passing_codes().iter().map(i64::to_string).collect::<Vec<_>>().join(" ")
}

/// The program that the host must have: `env` itself would start, and then fail.
fn needed_program(interpreter: &[String]) -> &str {
    match interpreter {
        [env, program]
            if env.ends_with("/env") && !program.contains([' ', '\t', '=']) && !program.starts_with('-') =>
        {
            program
        }
        words => &words[0],
    }
}

#[derive(Default)]
struct Writer {
    script: String,
    /// In the order in which the script takes them.
    blobs: Vec<Content>,
    budget: u64,
    /// The name of the file in which an inline script notes its line.
    note: String,
    /// Each is written once, however many commands have it.
    environments: Vec<Environment>,
    notices: Vec<String>,
}

impl Writer {
    fn line(&mut self, line: impl AsRef<str>) {
        self.script.extend([line.as_ref(), "\n"]);
    }

    /// Writes `content` to `path`, which is quoted already.
    fn store(&mut self, path: &str, content: &Content) {
        match small_text(content, LARGEST_EMBEDDED.min(self.budget)) {
            Some(text) => {
                self.budget -= text.len() as u64;
                self.line(format!("text {path} {}", shell(&text)));
            }
            None => {
                self.line(format!("blob {path} {}", content.size()));
                self.blobs.push(content.clone());
            }
        }
    }

    fn place(&mut self, tree: &Tree) {
        for same_access in tree.folders.chunk_by(|a, b| a.owner == b.owner && a.mode == b.mode) {
            for folders in same_access.chunks(NAMES_PER_COMMAND) {
                let paths: Vec<String> = folders.iter().map(|folder| operand(&folder.path)).collect();
                let owner = shell(folders[0].owner.as_deref().unwrap_or_default());
                self.line(format!("folders {owner} {} {}", octal(folders[0].mode), paths.join(" ")));
            }
        }
        self.place_files(&tree.files);
    }

    /// Files that share a folder and an access share their `chown`, `chmod` and `mv`.
    fn place_files(&mut self, files: &[File]) {
        let mut batches: BTreeMap<(&str, &Access), Vec<&File>> = BTreeMap::new();
        for file in File::last_of_each_path(files) {
            batches.entry((file.location().0, &file.access)).or_default().push(file);
        }
        for ((folder, access), files) in batches {
            let settings =
                format!("{} {}", octal(access.mode), shell(access.owner.as_deref().unwrap_or_default()));
            for batch in files.chunks(NAMES_PER_COMMAND) {
                let names: Vec<String> = batch.iter().map(|file| operand(file.location().1)).collect();
                self.line(format!("open_batch {} {settings} {}", operand(folder), names.join(" ")));
                for (name, file) in names.iter().zip(batch) {
                    self.store(&format!("\"$pending\"/{name}"), &file.content);
                }
                self.line(format!("close_batch {} {}", shell(flag(access.executable)), names.join(" ")));
            }
        }
    }

    fn begin_command(&mut self, index: usize, command: &Command) {
        self.line(format!("begin {index}"));
        let known = self.environments.iter().position(|known| *known == command.environment);
        let number = known.unwrap_or_else(|| {
            self.environments.push(command.environment.clone());
            self.environments.len() - 1
        });
        self.line(format!("variables=variables_{number}"));
    }

    /// A step that only waits, and so may be run again after a reboot.
    fn wait(&mut self, index: usize, command: &Command) {
        self.begin_command(index, command);
        let launch = self.script(&format!("step-{index}"), &command.script, false);
        self.line("begin_wait\nsay launch");
        self.line(if command.repeat_for.is_some() {
            // Only the first try is shown.
            let repeat = format!("stop_timer; hold; until {launch} >/dev/null 2>&1; do sleep 1; done");
            format!("hold_soon\nif {launch}; then stop_timer; else {repeat}; fi\nfinish 0 0")
        } else {
            format!("hold\n{launch}\nfinish $? {}", passing_codes(command))
        });
        self.line(format!("end_wait {}", index + 1));
    }

    fn command(&mut self, index: usize, command: &Command) {
        self.begin_command(index, command);
        let Some(guard) = &command.unless else {
            return self.unguarded(index, command);
        };
        let launch = self.script(&format!("guard-{index}"), guard, false);
        let skips = format!("{launch} >/dev/null 2>&1 && {{ say skip || :; }}");
        self.unless(&skips, |steps| {
            steps.line("say preparing");
            steps.unguarded(index, command);
        });
    }

    fn define_environments(&self) -> String {
        let mut definitions = String::new();
        for (number, environment) in self.environments.iter().enumerate() {
            definitions += &format!("variables_{number}() {{\n");
            for (name, value) in environment.variables() {
                definitions += &format!("export {name}={} &&\n", shell(value));
            }
            definitions += ":\n}\n";
        }
        definitions
    }

    fn check_syntax(&mut self, number: usize, script: &Script) {
        let text = script.entries().map(Entries::text).unwrap_or_default();
        // Parsing alone does not run the `shopt` that turns this syntax on.
        let options = if text.contains("extglob") { "env BASHOPTS=extglob " } else { "" };
        self.store(&format!("\"$stage\"/{SYNTAX_CHECK}"), &text.into());
        self.line(format!("check_syntax {number} {options}{}", shell_words(&script.interpreter)));
    }

    /// Every branch is written by this, since the blobs of one that is skipped must be passed over.
    fn unless(&mut self, condition: &str, branch: impl FnOnce(&mut Self)) {
        self.line(format!("if {condition}; then"));
        let (skipped_at, first_blob) = (self.script.len(), self.blobs.len());
        self.line("else");
        branch(self);
        self.line("fi");
        let unused = self.blobs[first_blob..].iter().map(Content::size).sum::<u64>();
        self.script.insert_str(skipped_at, &format!("take {unused} >/dev/null || exit 1\n"));
    }

    fn unguarded(&mut self, index: usize, command: &Command) {
        for (name, content) in &command.scratch_files {
            self.store(&format!("\"$stage\"/scratch/{}", shell(name)), content);
        }
        if !command.temporary_files.is_empty() {
            let paths: Vec<String> = command.temporary_files.iter().map(|file| operand(&file.path)).collect();
            self.line(format!("temporary_files={}", shell(&paths.join(" "))));
            self.place_files(&command.temporary_files);
        }
        let launch = self.script(&format!("step-{index}"), &command.script, true);
        let passing = passing_codes(command);
        self.line("say launch");
        self.line(if command.output == OutputTarget::Captured {
            format!("{launch} >\"$stage/value\"\nsend_value $? {}\nfinish $? {passing}", limits::VALUE_BYTES)
        } else {
            format!("{launch}\nfinish $? {passing}")
        });
    }

    /// Stores a script, and returns the command that runs it. A test gets no checks.
    fn script(&mut self, name: &str, script: &Script, is_checked: bool) -> String {
        let path = format!("\"$stage\"/{name}");
        let content = match &script.body {
            Body::Inline(entries) if is_checked => self.checked_inline(entries).into(),
            _ => Content::Memory(script.text()),
        };
        self.store(&path, &content);
        // A script may run itself again, as in `exec sudo "$0"`.
        self.line(format!("chmod u+x {path}"));
        let options = if script.entries().is_some() { " -e" } else { "" };
        let (program, interpreter) =
            (shell(needed_program(&script.interpreter)), shell_words(&script.interpreter));
        format!("launch {program} {interpreter}{options} {path}")
    }

    fn checked_inline(&mut self, entries: &Entries) -> String {
        let checked = inline::add_checks(&entries.text(), &self.note);
        if let Some((position, _)) = checked.unchecked_from.and_then(|line| entries.locate(line)) {
            self.notices.push(format!(
                "tfboot cannot parse inline from {position} on, so that part has fewer checks: only those of sh -e"
            ));
        }
        self.line(format!("last_line={}", checked.last_line));
        checked.text
    }
}
