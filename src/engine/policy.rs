//! Decides what follows an exit code that is not plain success.

use std::time::Duration;

use anyhow::{Error, Result};
use regex::Regex;
use tokio::time::Instant;

use super::markers::StepExit;
use super::posix::SYNTAX_CHECK;
use super::{Session, inline, package_lock};
use crate::event::{Event, Verdict};
use crate::plan::{DIAGNOSIS, Script, Step};

const HOW_TO_ALLOW: &str = "A statement fails if any command of its && list or its pipeline fails. To allow \
    this failure, end the statement with `|| true`, or put `set +e` before it.";
/// A shell's codes for SIGHUP, SIGKILL and SIGTERM, and Windows' for a program closed at shutdown.
pub const KILLED_BY_SHUTDOWN: [i64; 5] = [129, 137, 143, 0x4001_0004, 0xC000_013A_u32 as i32 as i64];
const LOCK_PAUSE: Duration = Duration::from_secs(3);

/// What has been spent on one step.
#[derive(Default)]
pub struct Retries {
    step: Option<usize>,
    made: u32,
    /// When a locked package manager first failed it.
    locked_since: Option<Instant>,
}

impl Retries {
    pub fn is_for(&self, step: usize) -> bool {
        self.step == Some(step)
    }

    pub fn count_for(&mut self, step: usize) {
        if !self.is_for(step) {
            *self = Self { step: Some(step), ..Self::default() };
        }
    }
}

impl Session {
    /// True if the step has passed, and false if it is to run again now.
    pub(super) async fn judge(&mut self, step: &Step, exit: StepExit, retries: &mut Retries) -> Result<bool> {
        let (policy, code) = (step.policy(), exit.code);
        let place = exit.line.and_then(|line| step.command()?.script.body.locate(line));
        if let Some(pattern) = policy.boilerplate {
            self.transcript.forget(&Regex::new(pattern)?);
        }
        let command = place.map_or("", |(_, text)| text);
        if package_lock::is_cause(&self.transcript.tail(), code, command, policy.has_diagnosis) {
            let pause = LOCK_PAUSE.min(policy.lock_patience / 2);
            if retries.locked_since.get_or_insert_with(Instant::now).elapsed() + pause < policy.lock_patience
            {
                self.dialer.say_why("another program holds the package manager's lock", &self.events).await;
                self.pause(pause).await?;
                return Ok(false);
            }
        }
        if policy.retry.contains(&code) && retries.made < policy.max_retries {
            retries.made += 1;
            let (made, most) = (retries.made, policy.max_retries);
            self.events.notice(format!("Exit code {code}: running again (retry {made} of {most})")).await;
            if policy.announces_reboot == Some(code) {
                self.await_reboot().await?;
            } else {
                self.pause(policy.wait).await?;
            }
            return Ok(false);
        }
        let is_accepted = policy.accept.contains(&code);
        let is_shutdown =
            policy.expect_reboot && policy.announces_reboot.is_none() && KILLED_BY_SHUTDOWN.contains(&code);
        if is_accepted && !exit.is_early || is_shutdown {
            policy.meaning(code).into_iter().for_each(|meaning| self.events.warn(meaning));
            if let Some((position, _)) = place.filter(|_| exit.is_early) {
                self.events.warn(format!(
                    "The reboot cut \"{}\" short\nThe commands after inline {position} did not run.",
                    step.label
                ));
            }
            self.end_step(step, Verdict::Done).await;
            return Ok(true);
        }

        if let Some((position, text)) = place {
            // A whole line or none: a secret that is cut in two is not masked.
            let text = if text.len() < 1000 { text.trim() } else { "" };
            self.events.emit(Event::EntryFailed { position, text: text.into() }).await;
        }
        self.end_step(step, Verdict::Failed).await;
        let runs = (retries.made > 0).then(|| format!(" after {} runs", retries.made + 1));
        let summary = format!("\"{}\" failed with exit code {code}{}", step.label, runs.unwrap_or_default());
        let skipped = is_accepted.then_some(match place {
            Some(_) => "The code is accepted only from the last command: the later ones did not run.",
            None => "The code is accepted only from the last command, and it is not known which one failed.",
        });
        // Not its text, which may hold a sensitive value: Terraform hides events then, but not errors.
        let place = place.map(|(position, _)| format!("In the command that starts at inline {position}."));
        let check = exit.is_from_check.then_some(HOW_TO_ALLOW);
        let diagnosis = policy.has_diagnosis.then(|| self.transcript.diagnosis(DIAGNOSIS)).flatten();
        let meaning = policy.meaning(code).or(usual_meaning(code).filter(|_| self.is_unix()));
        let detail: Vec<&str> =
            [place.as_deref(), check, skipped, diagnosis.as_deref(), meaning].into_iter().flatten().collect();
        Err(self.transcript.failure(summary, &detail.join("\n")))
    }

    /// The error for a script that the host's shell refuses to read.
    pub(super) fn invalid_syntax(&mut self, checked: Option<&(String, Script)>) -> Error {
        let Some((name, script)) = checked else {
            return self.transcript.failure("A script has a syntax error", "");
        };
        let said = self.transcript.tail();
        let after_name = said.split_once(SYNTAX_CHECK).map_or("", |(_, rest)| rest);
        let number = after_name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        // A shell notices what is left open only later, so our parser's line is the better one.
        let unread = script.shell_inline().and_then(|text| inline::first_unread_line(&text));
        let line = unread.into_iter().chain(number.and_then(|digits| digits.parse().ok())).min();
        let place = line.and_then(|line| script.body.locate(line));
        let place = place.map(|(position, _)| format!(" from inline {position} on")).unwrap_or_default();
        let shell = script.interpreter.join(" ");
        self.transcript.failure(
            format!("{name} has a syntax error"),
            &format!("The host's {shell} cannot read it{place}, so no step was started."),
        )
    }

    fn is_unix(&self) -> bool {
        self.settings.platform == crate::transport::Platform::Unix
    }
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
