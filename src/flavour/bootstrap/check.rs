//! The mistakes that show in the arguments of `bootstrap` alone, some of which may be unknown.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Bootstrap;
use super::arguments::{FileBlock, StepBlock};
use super::files::means_contents;
use crate::flavour::destination::Destination;
use crate::flavour::options::{VariableName, check_variable};
use crate::flavour::scripts::{self, Interpreter, LineEndings};
use crate::plan::{Exclusions, Script};
use crate::schema::{ArgumentPath, Diagnostics, PathStep};

const NO_OWNER_ON_WINDOWS: &str = "is not available on Windows; call icacls in a command";
const NOT_ON_WINDOWS: &str = "is not available on Windows";

pub fn check(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    let Bootstrap { inline, script, scripts, options, .. } = arguments;
    options.check(diagnostics);
    check_interpreter(arguments, diagnostics);
    check_surroundings(&arguments.environment, arguments.working_directory.as_deref(), diagnostics);
    each_file(arguments, diagnostics, check_file);
    each_step(arguments, diagnostics, |block, diagnostics| check_step(block, arguments, diagnostics));

    let has_commands =
        inline.is_some() || script.is_some() || scripts.as_ref().is_some_and(|list| !list.is_empty());
    if options.expect_reboot && !has_commands && diagnostics.are_known(&["inline", "script", "scripts"]) {
        diagnostics
            .error("expect_reboot", "needs inline, script or scripts; a step has its own expect_reboot");
    }
    let has_codes = !options.retry_on_exit_code.is_empty()
        || arguments.step.iter().any(|block| block.retry_on_exit_code.is_some());
    check_retries(options.max_retries, has_codes, diagnostics);
}

fn each_step(
    arguments: &Bootstrap,
    diagnostics: &mut Diagnostics,
    check: impl Fn(&StepBlock, &mut Diagnostics),
) {
    for (index, block) in arguments.step.iter().enumerate() {
        diagnostics.within(ArgumentPath::element("step", index), |diagnostics| check(block, diagnostics));
    }
}

/// Those of the steps too.
fn each_file(
    arguments: &Bootstrap,
    diagnostics: &mut Diagnostics,
    check: impl Fn(&FileBlock, &mut Diagnostics),
) {
    let each = |blocks: &[FileBlock], diagnostics: &mut Diagnostics| {
        for (index, block) in blocks.iter().enumerate() {
            diagnostics.within(ArgumentPath::element("file", index), |diagnostics| check(block, diagnostics));
        }
    };
    each(&arguments.file, diagnostics);
    each_step(arguments, diagnostics, |block, diagnostics| each(&block.file, diagnostics));
}

fn check_surroundings(
    variables: &BTreeMap<VariableName, String>,
    folder: Option<&str>,
    diagnostics: &mut Diagnostics,
) {
    for (name, value) in variables {
        let path = ArgumentPath::from("environment").join(PathStep::Key(name.0.clone()));
        diagnostics.check(path, check_variable(&name.0, value));
    }
    diagnostics.check("working_directory", folder.map_or(Ok(()), |folder| Destination::check(folder, false)));
}

fn check_retries(max_retries: Option<u32>, has_codes: bool, diagnostics: &mut Diagnostics) {
    if max_retries.is_some_and(|count| count > 0)
        && !has_codes
        && diagnostics.are_known(&["retry_on_exit_code"])
    {
        diagnostics
            .warn("max_retries", "has no effect without retry_on_exit_code, which lists the codes to retry");
    }
}

fn check_step(block: &StepBlock, outer: &Bootstrap, diagnostics: &mut Diagnostics) {
    check_surroundings(&block.environment, block.working_directory.as_deref(), diagnostics);
    let codes = block.retry_on_exit_code.as_ref().unwrap_or(&outer.options.retry_on_exit_code);
    check_retries(block.max_retries, !codes.is_empty(), diagnostics);
    let has_work = block.inline.is_some() || block.script.is_some() || !block.file.is_empty();
    if !has_work && diagnostics.are_known(&["inline", "script", "file"]) {
        diagnostics.error("inline", "set one of inline, script, or give the step a file block");
    }
    for (index, _) in block.file.iter().enumerate().filter(|(_, file)| file.after_install) {
        let path = ArgumentPath::element("file", index).join("after_install");
        diagnostics.error(path, "is not for a step, whose files always come after the install step");
    }
}

fn check_file(block: &FileBlock, diagnostics: &mut Diagnostics) {
    let is_text = block.content.is_some() || block.template.is_some();
    if diagnostics.are_known(&["destination"]) {
        diagnostics.check("destination", Destination::check(&block.destination, is_text));
        if block.purge {
            diagnostics.check("purge", check_purge_root(&block.destination));
        }
    }
    if block.purge && block.source.as_ref().is_some_and(|source| !means_contents(source)) {
        diagnostics.error(
            "purge",
            "needs a source with a trailing slash, so that the destination is the folder to purge",
        );
    }
    if is_text && !block.exclude.is_empty() {
        diagnostics.error("exclude", "needs source");
    }
    diagnostics.check("exclude", Exclusions(block.exclude.clone()).matcher(false));
}

/// Refuses what needs no look at the host, which checks where the path really leads.
fn check_purge_root(destination: &str) -> Result<()> {
    let destination = destination.replace('\\', "/");
    let path = Destination::new(&destination).path;
    let after_drive = path.get(2..).filter(|_| path.get(1..2) == Some(":"));
    let is_absolute = path.is_empty() || path.starts_with('/') || after_drive.is_some();
    let names: Vec<&str> =
        after_drive.unwrap_or(path).split('/').filter(|name| !["", "."].contains(name)).collect();
    let is_refused = match names[..] {
        [] => true,
        [_] | ["home" | "Users", _] => is_absolute,
        _ => false,
    };
    ensure!(!is_refused, "refuses the root, a top-level folder of the system, and a home folder");
    Ok(())
}

fn check_interpreter(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    let Bootstrap { sudo, file, install, environment, inline, options, step, .. } = arguments;
    match arguments.interpreter {
        Some(Interpreter::Raw) => {
            let needs_shell = *sudo
                || options.expect_reboot
                || options.ready_command.is_some()
                || inline.is_none() && diagnostics.are_known(&["inline"])
                || install.is_some()
                || arguments.run_as.is_some()
                || arguments.working_directory.is_some()
                || !(file.is_empty() && step.is_empty() && options.download.is_empty())
                || !(environment.is_empty() && options.secret_environment.is_empty());
            if needs_shell {
                let message = "raw runs only inline: no files, downloads, steps, install, scripts, sudo, run_as, \
                               working_directory, variables, ready_command or reboot";
                diagnostics.error("interpreter", message);
            }
        }
        Some(Interpreter::PowerShell | Interpreter::Cmd) => check_for_windows(arguments, diagnostics),
        Some(Interpreter::Sh) => check_scripts(arguments, scripts::check_syntax, diagnostics),
        // Validation does not see the connection, so the commands may yet be for PowerShell.
        None if diagnostics.are_known(&["interpreter"]) => {
            let check = if is_for_unix(arguments) { scripts::check_syntax } else { scripts::check_quotes };
            check_scripts(arguments, check, diagnostics);
        }
        None => {}
    }
}

pub fn check_for_windows(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    let refuse = |name, is_given, message, diagnostics: &mut Diagnostics| {
        if is_given {
            diagnostics.error(ArgumentPath::from(name), message);
        }
    };
    refuse("pty", arguments.options.pty, NOT_ON_WINDOWS, diagnostics);
    refuse("run_as", arguments.run_as.is_some(), NOT_ON_WINDOWS, diagnostics);
    each_step(arguments, diagnostics, |step, diagnostics| {
        refuse("run_as", step.run_as.is_some(), NOT_ON_WINDOWS, diagnostics)
    });
    each_file(arguments, diagnostics, |file, diagnostics| {
        refuse("owner", file.owner.is_some(), NO_OWNER_ON_WINDOWS, diagnostics)
    });
}

/// Whether the block uses something that only a Unix host has.
fn is_for_unix(arguments: &Bootstrap) -> bool {
    let Bootstrap { inline, install, step, file, .. } = arguments;
    let mut entries = inline
        .iter()
        .chain(install.iter().flat_map(|it| &it.inline))
        .chain(step.iter().flat_map(|it| &it.inline));
    arguments.options.pty
        || arguments.run_as.is_some()
        || step.iter().any(|step| step.run_as.is_some())
        || file.iter().chain(step.iter().flat_map(|step| &step.file)).any(|block| block.owner.is_some())
        || entries.any(|entries| entries.first().is_some_and(|first| first.trim_start().starts_with("#!")))
}

/// Gives `check` every command that is known, as a Unix shell would get it.
pub fn check_scripts(arguments: &Bootstrap, check: fn(&Script) -> Result<()>, diagnostics: &mut Diagnostics) {
    let check_list = |name: &'static str, entries: &[String], diagnostics: &mut Diagnostics| {
        if !entries.is_empty() && diagnostics.are_known(&[name]) {
            diagnostics
                .check(name, check(&scripts::from_inline(entries, Interpreter::Sh, LineEndings::Unix)));
        }
    };
    check_list("inline", arguments.inline.as_deref().unwrap_or_default(), diagnostics);
    if let Some(install) = &arguments.install {
        check_list("install.inline", install.inline.as_deref().unwrap_or_default(), diagnostics);
        check_list("install.unless", install.unless.as_slice(), diagnostics);
    }
    check_list("ready_command", arguments.options.ready_command.as_slice(), diagnostics);
    each_step(arguments, diagnostics, |step, diagnostics| {
        check_list("inline", step.inline.as_deref().unwrap_or_default(), diagnostics);
        check_list("unless", step.unless.as_slice(), diagnostics);
    });
    each_file(arguments, diagnostics, |file, diagnostics| {
        check_list("validate", file.validate.as_slice(), diagnostics);
        check_list("on_change", &file.on_change, diagnostics);
    });
}
