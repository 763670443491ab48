//! Compiles steps into one PowerShell script, with the files' content behind it.

mod files;

use std::time::Duration;

use base64::prelude::*;

use super::operations::for_each_new_batch;
use super::{CompileInput, Program, compact};
use crate::base::limits;
use crate::base::local::BYTE_ORDER_MARK;
use crate::base::quote::{powershell, powershell_list, powershell_variables};
use crate::engine::wire::Payload;
use crate::plan::{Command, Content, Environment, OutputTarget, Script, Step, Task};

const LAUNCHER: &str = include_str!("../../../../templates/powershell/launcher.ps1");
const RUNNER: &str = include_str!("../../../../templates/powershell/runner.ps1");
const STREAM: &str = include_str!("../../../../templates/powershell/stream.ps1");
const STAGE: &str = include_str!("../../../../templates/powershell/stage.ps1");
const FILES: &str = include_str!("../../../../templates/powershell/files.ps1");
const JOURNAL: &str = include_str!("../../../../templates/powershell/journal.ps1");
const PURGE: &str = include_str!("../../../../templates/powershell/purge.ps1");
const DOWNLOAD: &str = include_str!("../../../../templates/powershell/download.ps1");
const SURVEY: &str = include_str!("../../../../templates/powershell/survey.ps1");
const CHECKS: &str = include_str!("../../../../templates/powershell/checks.ps1");
const STEP: &str = include_str!("../../../../templates/powershell/step.ps1");

/// WinRM may take this long to notice a silent link, and only then does the connection's timeout start.
const REPLY_TIME: Duration = Duration::from_secs(60);

pub fn compile(input: &CompileInput) -> Program {
    let mut steps = Writer::default();
    for (index, step) in input.numbered_steps() {
        steps.line(format!("Send-Marker 'begin {index}'"));
        if let Some(transaction) = &step.transaction {
            steps.line(format!("$run.Undo = {}", powershell_list(transaction.journals.iter().rev())));
        }
        match &step.task {
            Task::Place(parts) => steps.place(parts, &input.findings_at(index), &input.anchors),
            Task::Fetch(download) => {
                steps.line(format!("Send-Download {}; Send-Marker 'exit 0'", powershell(&download.source)));
            }
            Task::Run(command) => steps.command(index, command),
            Task::AwaitFirstBoot(_) => steps.line("Send-Marker skip"),
        }
        if let Some(transaction) = &step.transaction {
            if transaction.is_last {
                steps.line("Remove-Journals $run.Undo");
            }
            steps.line("$run.Undo = @()");
        }
    }

    // Asking for the boot id takes time. An execution without steps asks for nothing else.
    let may_reboot = |step: &Step| step.policy().expect_reboot || step.policy().announces_reboot.is_some();
    let wants_boot_id = input.steps.is_empty() || input.steps.iter().any(may_reboot);
    let variables = powershell_variables(&[
        ("nonce", &input.nonce),
        ("id", &input.id),
        ("tag", &input.tag()),
        ("stepScript", &[SURVEY, CHECKS, STEP].map(compact).concat()),
    ]);
    let parents = powershell_list(&input.staging_folder);
    let script = format!(
        "{variables}$parents = {parents}\n$wantsBootId = ${wants_boot_id}\n$patience = {}\n{}Invoke-Plan {{\n{}}}\n",
        input.follow_timeout.saturating_add(REPLY_TIME).as_secs(),
        functions(input),
        steps.script
    );
    Program {
        launcher: None,
        payload: Payload { parts: steps.data, armoured_script: Some(script.into()), is_gzipped: false },
        notices: Vec::new(),
    }
}

/// The runner, with the functions that these steps need.
fn functions(input: &CompileInput) -> String {
    let any = |test: fn(&Step) -> bool| input.steps.iter().any(test);
    let scripts = [
        (STREAM, true),
        (STAGE, true),
        (RUNNER, true),
        (FILES, true),
        (JOURNAL, any(|step| step.transaction.is_some())),
        (PURGE, any(|step| step.parts().iter().any(|part| part.purge.is_some()))),
        (DOWNLOAD, input.is_download()),
    ];
    scripts.into_iter().filter(|(_, is_needed)| *is_needed).map(|(script, _)| compact(script)).collect()
}

/// It has no quotes, so cmd and PowerShell read it alike. `-InputFormat None` leaves stdin to us.
pub fn command(greeting: Option<&str>) -> String {
    let greet = greeting.map(|greeting| format!("[Console]::Out.Write(\"$([char]30){greeting} ready`n\")\n"));
    let script = greet.unwrap_or_default() + &compact(LAUNCHER);
    let utf16: Vec<u8> = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let options = "-NoProfile -NonInteractive -ExecutionPolicy Bypass -InputFormat None";
    format!("powershell.exe {options} -EncodedCommand {}", BASE64_STANDARD.encode(utf16))
}

#[derive(Default)]
struct Writer {
    script: String,
    data: Vec<Content>,
    size: u64,
    /// What `$variables` holds.
    environment: Option<Environment>,
}

impl Writer {
    fn line(&mut self, line: impl AsRef<str>) {
        self.script.extend([line.as_ref(), "\n"]);
    }

    /// Adds content to the data. Returns its offset and size.
    fn store(&mut self, content: Content) -> (u64, u64) {
        let place = (self.size, content.size());
        self.size += content.size();
        self.data.push(content);
        place
    }

    /// Saves content under a path that starts at the staging folder.
    fn attach(&mut self, name: &str, content: Content) {
        let (offset, size) = self.store(content);
        self.line(format!("Add-Attachment {} {offset} {size}", powershell(name)));
    }

    fn set_surroundings(&mut self, Command { environment, working_directory, .. }: &Command) {
        self.line(format!("$run.Folder = {}", powershell(working_directory.as_deref().unwrap_or_default())));
        if self.environment.replace(environment.clone()).as_ref() == Some(environment) {
            return;
        }
        self.line("$variables = @{}");
        for (name, value) in environment.variables() {
            // Windows copies scripts into its event log, so values travel as data.
            let (offset, size) = self.store(value.clone().into());
            self.line(format!("$variables[{}] = Read-Text {offset} {size}", powershell(name)));
        }
    }

    fn command(&mut self, index: usize, command: &Command) {
        self.set_surroundings(command);
        if command.repeat_for.is_some() {
            let name = self.script(&format!("step-{index}"), &command.script);
            return self.line(format!("Send-Marker launch; Wait-Script {name} $variables {}", index + 1));
        }
        let is_needless = if let Some(trigger) = &command.trigger {
            Some(format!("-not (Test-Changes {})", powershell_list(&trigger.journals)))
        } else {
            let name = command.unless.as_ref().map(|guard| self.script(&format!("guard-{index}"), guard));
            name.map(|name| format!("(Invoke-Script {name} guard $variables $null)[0] -eq 0"))
        };
        self.line(is_needless.map_or("if ($true) {".into(), |test| {
            format!("if ({test}) {{ Send-Marker skip }} else {{\nSend-Marker preparing")
        }));
        if command.trigger.as_ref().is_some_and(|trigger| trigger.is_reload) {
            self.line("Set-Reloaded $run.Undo");
        }
        for (name, content) in &command.scratch_files {
            self.attach(&format!("scratch/{name}"), content.clone());
        }
        self.line(format!(
            "$run.TemporaryFiles = {}",
            powershell_list(command.temporary_files.iter().map(|file| &file.path))
        ));
        for_each_new_batch(&command.temporary_files, |batch| self.place_batch(batch));

        let name = self.script(&format!("step-{index}"), &command.script);
        let kind = if command.script.entries().is_some() { "inline" } else { "file" };
        let passing: Vec<String> = command.policy.passing_codes().iter().map(i64::to_string).collect();
        let run = if command.output == OutputTarget::Captured {
            format!("Invoke-Captured {name} {kind} $variables {}", limits::VALUE_BYTES)
        } else {
            format!("Invoke-Script {name} {kind} $variables $stdout")
        };
        self.line(format!(
            "Send-Marker launch\nif (-not (Complete-Step ({run}) @({}))) {{ return }}\n}}",
            passing.join(", ")
        ));
    }

    /// Stores a script as its interpreter needs it saved. Returns its name.
    fn script(&mut self, stem: &str, script: &Script) -> String {
        let text = script.text();
        let (name, saved) = if script.interpreter == [Script::CMD] {
            // cmd misreads labels in a file without CRLF.
            let lines =
                text.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
            (format!("{stem}.cmd"), lines.collect::<Vec<_>>().join(&b"\r\n"[..]))
        } else {
            // Without the mark, PowerShell 5.1 reads the system's own code page.
            let mark = if str::from_utf8(&text).is_ok() { BYTE_ORDER_MARK } else { "" };
            (format!("{stem}.ps1"), [mark.as_bytes(), &text].concat())
        };
        self.attach(&name, Content::Memory(saved.into()));
        name
    }
}
