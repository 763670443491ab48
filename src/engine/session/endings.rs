//! What a session makes of an execution's ending: a pass, a retry or an error.

use anyhow::{Result, bail};
use humantime::format_duration;
use regex::Regex;
use tokio::time::Instant;

use super::Session;
use crate::engine::compile::SyntaxCheck;
use crate::engine::policy::{self, Attempts, Decision};
use crate::engine::wire::{Ending, Loss, StepExit};
use crate::engine::{Report, errors, package_lock};
use crate::output::{Event, Verdict};
use crate::plan::{Outline, Plan};

impl Session {
    /// The step and the exit that the policy must judge, if the execution did not simply complete.
    pub(super) async fn find_exit(
        &mut self,
        ending: Ending,
        plan: &Plan,
        outlines: &[Outline<'_>],
        report: &mut Report,
    ) -> Result<Option<(usize, StepExit)>> {
        let label = |step: Option<usize>| step.map(|index| outlines[index].label);
        Err(match ending {
            Ending::Completed => return Ok(None),
            Ending::Exited { step, exit } => return Ok(Some((step, exit))),
            Ending::Broken { step, loss } => {
                if let Some(index) = step {
                    if let Some(exit) = policy::exit_of_lost_step(&outlines[index].policy, &loss) {
                        self.has_rebooted = loss == Loss::Rebooted;
                        return Ok(Some((index, exit)));
                    }
                    self.events.emit(report.end_step(index, Verdict::Unknown, None)).await;
                    if let Plan::Steps { steps, .. } = plan
                        && matches!(loss, Loss::Rebooted | Loss::RunnerKilled)
                    {
                        for file in steps[index].command().iter().flat_map(|command| &command.temporary_files)
                        {
                            self.events
                                .warn(format!("The host may still have the temporary file {}", file.path));
                        }
                    }
                }
                self.login.close().await;
                errors::unknown_outcome(label(step), &loss, &mut self.transcript)
            }
            Ending::Asked { step, listing } => {
                let step_report = &mut report.steps[step];
                step_report.is_suspended = true;
                let learnt =
                    step_report.findings.learn(plan, step, listing.as_deref(), self.settings.platform);
                return learnt.map(|()| None);
            }
            Ending::Unsaved { step, cause } => {
                self.events.emit(report.end_step(step, Verdict::Failed, None)).await;
                bail!("\"{}\" failed\n{cause}", outlines[step].label)
            }
            Ending::Unreachable(cause) => bail!(cause),
            Ending::Failed { step, cause } => {
                self.events.emit(report.end_step(step, Verdict::Failed, None)).await;
                let cause = self.transcript.mask(&cause);
                self.transcript.failure(format!("\"{}\" failed", outlines[step].label), &cause)
            }
            Ending::Stopped { reason, step, is_confirmed } => {
                // No event: a reader that has stalled must not hold up the end.
                if let Some(index) = step {
                    report.end_step(index, Verdict::Unknown, None);
                    self.has_stopped_step = is_confirmed;
                }
                errors::stopped(&reason, label(step), is_confirmed, &mut self.transcript)
            }
            Ending::Invalid { script } => {
                errors::invalid_syntax(&SyntaxCheck::all_of(plan)[script], &mut self.transcript)
            }
            Ending::ShellRefused(cause) => {
                self.transcript.failure("The login shell did not run our command", &cause)
            }
            Ending::SudoRefused => errors::sudo_refused(self.elevation(true), &mut self.transcript),
            Ending::StagingFailed => self.transcript.failure("Cannot stage files on the host", ""),
            Ending::NotStarted(cause) => {
                bail!(
                    "Cannot start on the host within {}\n{cause}",
                    format_duration(self.login.dialer.timeout)
                )
            }
        })
    }

    /// True if the step has passed, and false if it is to run again now.
    pub(super) async fn judge(
        &mut self,
        index: usize,
        step: &Outline<'_>,
        exit: StepExit,
        attempts: &mut Attempts,
        report: &mut Report,
    ) -> Result<bool> {
        let Outline { policy, label, .. } = step;
        if let Some(pattern) = policy.boilerplate {
            self.transcript.leave_out(&Regex::new(pattern)?);
        }
        let place = exit.locate(step.entries);
        let command = place.map_or("", |(_, text)| text);
        let is_locked =
            package_lock::is_cause(&self.transcript.last_lines(), exit.code, command, policy.has_diagnosis);
        let decision = policy::decide(policy, exit, is_locked, attempts, Instant::now());
        let retry_notice = format!(
            "Exit code {}: running again (retry {} of {})",
            exit.code, attempts.retries, policy.max_retries
        );
        match decision {
            Decision::WaitForLock(pause) => {
                self.login
                    .dialer
                    .announce_wait("another program holds the package manager's lock", &self.events)
                    .await;
                self.pause(pause).await?;
            }
            Decision::RetryAfterPause(pause) => {
                self.events.notice(retry_notice).await;
                self.pause(pause).await?;
            }
            Decision::RetryAfterReboot => {
                self.events.notice(retry_notice).await;
                self.await_reboot().await?;
            }
            Decision::Pass => {
                if let Some(meaning) = policy.meaning(exit.code) {
                    self.events.warn(meaning);
                }
                if let Some((position, _)) = place.filter(|_| exit.is_early) {
                    self.events.warn(format!(
                        "The reboot cut \"{label}\" short\nThe commands after inline {position} did not run."
                    ));
                }
                self.events.emit(report.end_step(index, Verdict::Done, Some(exit.code))).await;
                return Ok(true);
            }
            Decision::Fail => {
                if let Some((position, text)) = place {
                    // A whole line or none: a secret that is cut in two is not masked.
                    let text = if text.len() < 1000 { text.trim() } else { "" };
                    self.events.emit(Event::EntryFailed { position, text: text.into() }).await;
                }
                self.events.emit(report.end_step(index, Verdict::Failed, Some(exit.code))).await;
                return Err(errors::exit_code(
                    step,
                    exit,
                    attempts.retries,
                    self.settings.platform,
                    &mut self.transcript,
                ));
            }
        }
        Ok(false)
    }
}
