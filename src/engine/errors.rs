//! Puts failures into words. No error quotes a command, which may hold a sensitive value.

use anyhow::Error;

use super::compile::posix::SYNTAX_CHECK;
use super::compile::{Elevation, SyntaxCheck, inline};
use super::transcript::Transcript;
use super::wire::{Loss, StepExit};
use crate::base::Platform;
use crate::plan::{DIAGNOSIS, Outline};

const HOW_TO_ALLOW: &str = "A statement fails if any command of its && list or its pipeline fails. To allow \
    this failure, end the statement with `|| true`, or put `set +e` before it.";

pub fn exit_code(
    step: &Outline<'_>,
    exit: StepExit,
    retries: u32,
    platform: Platform,
    transcript: &mut Transcript,
) -> Error {
    let runs = if retries > 0 { format!(" after {} runs", retries + 1) } else { String::new() };
    let summary = format!("\"{}\" failed with exit code {}{runs}", step.label, exit.code);

    let mut detail: Vec<String> = Vec::new();
    let position = exit.locate(step.entries).map(|(position, _)| position);
    detail.extend(position.map(|position| format!("In the command that starts at inline {position}.")));
    if exit.is_from_check {
        detail.push(HOW_TO_ALLOW.into());
    }
    if step.policy.accept.contains(&exit.code) {
        detail.push(match position {
            Some(_) => "The code is accepted only from the last command: the later ones did not run.".into(),
            None => "The code is accepted only from the last command, and it is not known which one failed."
                .into(),
        });
    }
    if step.policy.has_diagnosis {
        detail.extend(transcript.diagnosis(DIAGNOSIS));
    }
    let usual = usual_meaning(exit.code).filter(|_| platform == Platform::Unix);
    detail.extend(step.policy.meaning(exit.code).or(usual).map(str::to_owned));
    transcript.failure(summary, &detail.join("\n"))
}

/// What Unix shells mean by the codes that they give themselves.
fn usual_meaning(code: i64) -> Option<&'static str> {
    Some(match code {
        126 => "This code usually means that a program is not executable.",
        127 => "This code usually means that a command was not found.",
        137 => "This code usually means SIGKILL, which the kernel sends when memory runs out.",
        129..=159 => {
            "This code usually means that a signal ended the command. Its number is the code less 128."
        }
        _ => return None,
    })
}

/// The error for a script that the host's shell refuses to read.
pub fn invalid_syntax(SyntaxCheck { name, script }: &SyntaxCheck, transcript: &mut Transcript) -> Error {
    let complaint = transcript.last_lines();
    let after_name = complaint.split_once(SYNTAX_CHECK).map_or("", |(_, rest)| rest);
    let number = after_name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    // A shell notices what is left open only later, so our parser's line is the better one.
    let unread = script.entries().and_then(|entries| inline::first_unread_line(&entries.text()));
    let line = unread.into_iter().chain(number.and_then(|digits| digits.parse().ok())).min();
    let place = line.and_then(|line| script.entries()?.locate(line));
    let place = place.map(|(position, _)| format!(" from inline {position} on")).unwrap_or_default();
    let shell = script.interpreter.join(" ");
    transcript.failure(
        format!("{name} has a syntax error"),
        &format!("The host's {shell} cannot read it{place}, so no step was started."),
    )
}

pub fn unknown_outcome(label: Option<&str>, loss: &Loss, transcript: &mut Transcript) -> Error {
    let subject = label.map_or("the run".into(), |label| format!("\"{label}\""));
    let more = match loss {
        Loss::Unreachable(cause) => cause,
        Loss::Rebooted => "If the step is meant to reboot the host, set expect_reboot.",
        _ => "",
    };
    transcript.failure(
        format!("The outcome of {subject} is unknown"),
        &format!("No exit status arrived, because {loss}.\n{more}"),
    )
}

pub fn stopped(reason: &str, label: Option<&str>, is_confirmed: bool, transcript: &mut Transcript) -> Error {
    match label {
        Some(label) => {
            // An earlier step's background process may have printed, even if this one has not begun to.
            transcript.begin_users_output();
            let detail = if is_confirmed { "" } else { "The host did not confirm that it stopped." };
            transcript.failure(format!("{reason} during \"{label}\""), detail)
        }
        None => transcript.failure(reason, ""),
    }
}

pub fn sudo_refused(elevation: Elevation, transcript: &mut Transcript) -> Error {
    let hint = if elevation == Elevation::Sudo { "If sudo wants a password, set sudo_password." } else { "" };
    transcript.failure("Cannot become root with sudo", hint)
}
