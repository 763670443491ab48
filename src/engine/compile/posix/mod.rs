//! Compiles steps into one `sh` script, with the files' content in it or behind it.

mod files;

use super::launcher::{Launcher, SHARED};
use super::operations::for_each_new_batch;
use super::{CompileInput, Elevation, Program, SUDO_PROMPT, Terminal, compact, flag, inline};
use crate::base::limits;
use crate::base::quote::{shell, shell_variables, shell_words};
use crate::engine::wire::{Payload, small_text};
use crate::plan::{Body, Command, Content, Entries, Environment, OutputTarget, Script, Step, Task};

/// The file that the runner's `check_syntax` reads, which a shell's complaint names.
pub const SYNTAX_CHECK: &str = "syntax-check";

const KEEPER: &str = include_str!("../../../../templates/posix/keeper.sh");
const START: &str = include_str!("../../../../templates/posix/start.sh");
const ELEVATION: &str = include_str!("../../../../templates/posix/elevation.sh");
const STOPPING: &str = include_str!("../../../../templates/posix/stopping.sh");
const COMMANDS: &str = include_str!("../../../../templates/posix/commands.sh");
const RUNNER: &str = include_str!("../../../../templates/posix/runner.sh");
const FILES: &str = include_str!("../../../../templates/posix/files.sh");
const INSPECT: &str = include_str!("../../../../templates/posix/inspect.sh");
const BATCHES: &str = include_str!("../../../../templates/posix/batches.sh");
const JOURNAL: &str = include_str!("../../../../templates/posix/journal.sh");
const PURGE: &str = include_str!("../../../../templates/posix/purge.sh");
const USERS: &str = include_str!("../../../../templates/posix/users.sh");
const DOWNLOAD: &str = include_str!("../../../../templates/posix/download.sh");
const RECORDS: &str = include_str!("../../../../templates/posix/records.sh");
const FIRST_BOOT: &str = include_str!("../../../../templates/posix/first-boot.sh");

/// Text up to this size is written by the shell itself, which saves a process per file.
const LARGEST_EMBEDDED: u64 = 64 * 1024;
/// The script is built in memory, so only this much is embedded in all.
const EMBEDDING_BUDGET: u64 = 8 << 20;

pub fn compile(input: &CompileInput) -> Program {
    // Without its first line, fapolicyd takes it for the Python or Ruby that it carries, and denies it.
    let keeper = format!("#!/bin/sh\n{}", [SHARED, KEEPER, START].map(compact).concat());
    let (payload, notices) = if input.is_probe() { Default::default() } else { payload(input, &keeper) };
    Program { launcher: Some(Launcher::new(input, &payload, keeper.len())), payload, notices }
}

fn payload(input: &CompileInput, keeper: &str) -> (Payload, Vec<String>) {
    let mut steps =
        Writer { note: format!("note-{}", input.tag()), budget: EMBEDDING_BUDGET, ..Writer::default() };
    steps.line(format!("hold_at_start {}", input.first_index));
    for (number, check) in input.syntax_checks.iter().enumerate() {
        steps.check_syntax(number, &check.script);
    }
    for (index, step) in input.numbered_steps() {
        let journals = step.transaction.as_ref().map(|transaction| &transaction.journals);
        if let Some(journals) = journals {
            steps.line(format!("undo={}", shell(&shell_words(journals.iter().rev()))));
        }
        match &step.task {
            Task::Place(parts) => steps.place(index, parts, &input.findings_at(index), &input.anchors),
            Task::Fetch(download) => {
                steps.line(format!("begin {index}"));
                steps.store("\"$stage\"/records", &compact(RECORDS).into());
                steps.line(format!(
                    "TFBOOT_TAG=$tag\nsend_download {}\nfinish 0 0",
                    operand(&download.source)
                ));
            }
            Task::Run(command) if step.only_waits() => steps.wait(index, command),
            Task::Run(command) => steps.command(index, command, journals.map_or(&[], Vec::as_slice)),
            Task::AwaitFirstBoot(limit) => {
                let limit = limit.saturating_sub(input.waited_at(index)).as_secs();
                let script = Script::posix(format!("limit={limit}\n{}", compact(FIRST_BOOT)));
                let wait = Command { script, policy: step.policy(), ..Command::default() };
                let is_over = r#"! command -v cloud-init >/dev/null || grep -qs '"errors": *\[\]' /run/cloud-init/result.json"#;
                steps.unless(is_over, |steps| steps.wait(index, &wait));
            }
        }
        if let Some(transaction) = &step.transaction {
            steps.line("undo=");
            if transaction.is_last {
                steps.line(format!("keep_changes {}", shell_words(&transaction.journals)));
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
    let variables = shell_variables(&[
        ("nonce", &input.nonce),
        ("id", &input.id),
        ("tag", &input.tag()),
        ("pty", pty),
        ("is_download", flag(input.is_download())),
    ]);
    let head = format!("{keeper}{variables}elevate() {{ {elevate}; }}\n{}", functions(input));
    let body = steps.define_environments() + &steps.script + "exit 0\n";
    // The blobs lie behind the script, whose size includes this line: hence the fixed width.
    let seek = |size: usize| format!("take {size:20} >/dev/null || exit 1\n");
    let seek =
        if steps.blobs.is_empty() { String::new() } else { seek(head.len() + seek(0).len() + body.len()) };
    (Payload::raw([vec![(head + &seek).into(), body.into()], steps.blobs].concat()), steps.notices)
}

/// The runner, with the functions that these steps need. A shell takes time to read the others.
fn functions(input: &CompileInput) -> String {
    let any = |test: fn(&Step) -> bool| input.steps.iter().any(test);
    let has_files = any(|step| {
        !step.parts().is_empty() || step.command().is_some_and(|it| !it.temporary_files.is_empty())
    });
    let changes_user = any(|step| step.command().is_some_and(|command| command.run_as.is_some()));
    let scripts = [
        (ELEVATION, true),
        (STOPPING, true),
        (COMMANDS, true),
        (RUNNER, true),
        (INSPECT, has_files || changes_user || input.is_download()),
        (FILES, has_files),
        (BATCHES, has_files),
        (JOURNAL, any(|step| step.transaction.is_some())),
        (PURGE, any(|step| step.parts().iter().any(|part| part.purge.is_some()))),
        (USERS, changes_user),
        (DOWNLOAD, input.is_download()),
    ];
    scripts.into_iter().filter(|(_, is_needed)| *is_needed).map(|(script, _)| compact(script)).collect()
}

/// A path that no program takes for an option, and that `cd` does not search for.
fn operand(path: &str) -> String {
    if path.starts_with('/') { shell(path) } else { shell(&format!("./{path}")) }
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

/// The line that runs one of a command's scripts, which is stored under `name`.
fn launch(command: &Command, script: &Script, name: &str, output: &str) -> String {
    let program = shell(needed_program(&script.interpreter));
    let interpreter = shell_words(&script.interpreter) + if script.entries().is_some() { " -e" } else { "" };
    match &command.run_as {
        Some(user) => format!("launch_as {} {output} {program} {} {name}", shell(user), shell(&interpreter)),
        None => format!("launch {output} {program} {interpreter} \"$stage\"/{name}"),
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
        self.store_with("", path, content);
    }

    /// Calls the function `text` or `blob`, with `prefix` before its name.
    fn store_with(&mut self, prefix: &str, arguments: &str, content: &Content) {
        match small_text(content, LARGEST_EMBEDDED.min(self.budget)) {
            Some(text) => {
                self.budget -= text.len() as u64;
                self.line(format!("{prefix}text {arguments} {}", shell(&text)));
            }
            None => {
                self.line(format!("{prefix}blob {arguments} {}", content.size()));
                self.blobs.push(content.clone());
            }
        }
    }

    fn set_surroundings(&mut self, command: &Command) {
        let known = self.environments.iter().position(|known| *known == command.environment);
        let number = known.unwrap_or_else(|| {
            self.environments.push(command.environment.clone());
            self.environments.len() - 1
        });
        let directory = command.working_directory.as_deref().map_or("''".into(), operand);
        self.line(format!("variables=variables_{number} directory={directory}"));
    }

    /// A step that only waits, and so may be run again after a reboot.
    fn wait(&mut self, index: usize, command: &Command) {
        self.line(format!("begin {index}"));
        self.set_surroundings(command);
        let name = format!("step-{index}");
        self.store_script(&name, &command.script, false);
        let [first, again] =
            ["shown", "hidden"].map(|output| launch(command, &command.script, &name, output));
        self.line("begin_wait\nsay launch");
        self.line(if command.repeat_for.is_some() {
            let repeat = format!("stop_timer; hold; until {again}; do sleep 1; done");
            format!("hold_soon\nif {first}; then stop_timer; else {repeat}; fi\nfinish 0 0")
        } else {
            format!("hold\n{first}\nfinish $? {}", passing_codes(command))
        });
        self.line(format!("end_wait {}", index + 1));
    }

    /// `journals` are those of the step's transaction.
    fn command(&mut self, index: usize, command: &Command, journals: &[String]) {
        self.line(format!("begin {index}"));
        self.set_surroundings(command);
        let is_needless = if let Some(trigger) = &command.trigger {
            format!("! has_changes {}", shell_words(&trigger.journals))
        } else if let Some(guard) = &command.unless {
            let name = format!("guard-{index}");
            self.store_script(&name, guard, false);
            launch(command, guard, &name, "hidden")
        } else {
            return self.unguarded(index, command);
        };
        self.unless(&format!("{is_needless} && {{ say skip || :; }}"), |steps| {
            steps.line("say preparing");
            if command.trigger.as_ref().is_some_and(|trigger| trigger.is_reload) {
                steps.line(format!("mark_reloaded {}", shell_words(journals)));
            }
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
            for_each_new_batch(&command.temporary_files, |batch| self.place_batch(batch));
        }
        let name = format!("step-{index}");
        self.store_script(&name, &command.script, true);
        self.line("say launch");
        if command.output == OutputTarget::Captured {
            self.line(launch(command, &command.script, &name, "value"));
            self.line(format!("send_value $? {}", limits::VALUE_BYTES));
        } else {
            self.line(launch(command, &command.script, &name, "shown"));
        }
        self.line(format!("finish $? {}", passing_codes(command)));
    }

    /// A test gets no checks.
    fn store_script(&mut self, name: &str, script: &Script, is_checked: bool) {
        let path = format!("\"$stage\"/{name}");
        let content = match &script.body {
            Body::Inline(entries) if is_checked => self.checked_inline(entries).into(),
            _ => Content::Memory(script.text()),
        };
        self.store(&path, &content);
        // A script may run itself again, as in `exec sudo "$0"`.
        self.line(format!("chmod u+x {path}"));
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
