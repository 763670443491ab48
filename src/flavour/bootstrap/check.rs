//! The mistakes that show in the arguments of `bootstrap` alone, some of which may be unknown.

use super::Bootstrap;
use super::destination::Destination;
use crate::flavour::options::check_variable;
use crate::flavour::scripts::{self, Interpreter, LineEndings};
use crate::plan::Script;
use crate::schema::{ArgumentPath, Diagnostics, PathStep};

pub fn check(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    let Bootstrap { inline, script, scripts, options, .. } = arguments;
    options.check(diagnostics);
    check_interpreter(arguments, diagnostics);
    for (name, value) in &arguments.environment {
        let path = ArgumentPath::from("environment").join(PathStep::Key(name.0.clone()));
        diagnostics.check(path, check_variable(&name.0, value));
    }
    for (index, block) in arguments.file.iter().enumerate() {
        diagnostics.within(ArgumentPath::element("file", index), |diagnostics| {
            if diagnostics.are_known(&["destination"]) {
                let is_text = block.content.is_some() || block.template.is_some();
                diagnostics.check("destination", Destination::check(&block.destination, is_text));
            }
        });
    }

    let has_commands =
        inline.is_some() || script.is_some() || scripts.as_ref().is_some_and(|list| !list.is_empty());
    if options.expect_reboot && !has_commands && diagnostics.are_known(&["inline", "script", "scripts"]) {
        diagnostics.error("expect_reboot", "needs inline, script or scripts");
    }
    let retries = options.max_retries.is_some_and(|count| count > 0);
    if retries && options.retry_on_exit_code.is_empty() && diagnostics.are_known(&["retry_on_exit_code"]) {
        diagnostics
            .warn("max_retries", "has no effect without retry_on_exit_code, which lists the codes to retry");
    }
}

fn check_interpreter(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    let Bootstrap { sudo, file, install, environment, inline, options, .. } = arguments;
    match arguments.interpreter {
        Some(Interpreter::Raw) => {
            let needs_shell = *sudo
                || options.expect_reboot
                || options.ready_command.is_some()
                || inline.is_none() && diagnostics.are_known(&["inline"])
                || install.is_some()
                || !(file.is_empty() && environment.is_empty() && options.secret_environment.is_empty());
            if needs_shell {
                let message = "raw runs only inline: no files, install, scripts, sudo, variables, ready_command or reboot";
                diagnostics.error("interpreter", message);
            }
        }
        Some(Interpreter::PowerShell | Interpreter::Cmd) => {
            if options.pty {
                diagnostics.error("pty", "is not available on Windows");
            }
            for (index, _) in file.iter().enumerate().filter(|(_, block)| block.owner.is_some()) {
                diagnostics.error(
                    ArgumentPath::element("file", index).join("owner"),
                    super::files::NO_OWNER_ON_WINDOWS,
                );
            }
        }
        Some(Interpreter::Sh) => check_syntax(arguments, diagnostics),
        None if diagnostics.are_known(&["interpreter"]) => {
            // Validation does not see the connection, so the commands may yet be for PowerShell.
            let is_for_unix = is_for_unix(arguments);
            for (name, script) in shell_scripts(arguments, diagnostics) {
                let check = if is_for_unix { scripts::check_syntax } else { scripts::check_quotes };
                diagnostics.check(name, check(&script));
            }
        }
        None => {}
    }
}

/// Whether the block uses something that only a Unix host has.
fn is_for_unix(arguments: &Bootstrap) -> bool {
    let mut entries =
        arguments.inline.iter().chain(arguments.install.iter().flat_map(|install| &install.inline));
    arguments.options.pty
        || arguments.file.iter().any(|block| block.owner.is_some())
        || entries.any(|entries| entries.first().is_some_and(|first| first.trim_start().starts_with("#!")))
}

/// Checks every command that a Unix shell is to read.
pub fn check_syntax(arguments: &Bootstrap, diagnostics: &mut Diagnostics) {
    for (name, script) in shell_scripts(arguments, diagnostics) {
        diagnostics.check(name, scripts::check_syntax(&script));
    }
}

/// The commands that are known, as a Unix shell would get them, by the names of their arguments.
fn shell_scripts(arguments: &Bootstrap, diagnostics: &mut Diagnostics) -> Vec<(&'static str, Script)> {
    let install = arguments.install.as_ref();
    let lists = [
        ("inline", arguments.inline.as_deref()),
        ("install.inline", install.and_then(|install| install.inline.as_deref())),
        ("install.unless", install.map(|install| install.unless.as_slice())),
        ("ready_command", Some(arguments.options.ready_command.as_slice())),
    ];
    let known = lists.into_iter().filter(|(name, _)| diagnostics.are_known(&[name]));
    known
        .filter_map(|(name, entries)| {
            Some((name, scripts::from_inline(entries?, Interpreter::Sh, LineEndings::Unix)))
        })
        .collect()
}
