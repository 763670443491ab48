//! Decides which of a plan's steps share the next execution.

use super::Report;
use super::compile::CompileInput;
use crate::plan::{Plan, Step, Task};

/// Those that are left, up to one that may reboot the host, needs another login or user, or must ask.
pub fn next_steps(steps: &[Step], elevated: bool, report: &Report) -> Vec<Step> {
    let first = report.next_step();
    let mut chosen: Vec<Step> = Vec::new();
    for (step, so_far) in steps.iter().zip(&report.steps).skip(first) {
        let is_apart = |head: &Step| {
            step.logs_in_again || step.elevated.unwrap_or(elevated) != head.elevated.unwrap_or(elevated)
        };
        if chosen.first().is_some_and(is_apart) {
            break;
        }
        chosen.push(step.clone());
        if step.policy().expect_reboot || so_far.findings.removals(step.parts()).is_none() {
            break;
        }
    }
    // A step that is run again may have got far enough to satisfy its guard.
    if let Some(Step { task: Task::Run(command), .. }) = chosen.first_mut()
        && report.steps[first].runs > 0
    {
        command.unless = None;
    }
    chosen
}

/// Whether another execution is likely to follow this one on the same login.
pub fn expects_sequel(plan: &Plan, input: &CompileInput) -> bool {
    let may_ask =
        input.steps.iter().zip(&input.findings).any(|(step, findings)| findings.may_ask(step.parts()));
    let reboots = input.steps.last().is_some_and(|step| step.policy().expect_reboot);
    let next = plan.steps().get(input.first_index + input.steps.len());
    may_ask || !reboots && next.is_some_and(|step| !step.logs_in_again)
}

/// Whether the next step wants a login that no earlier step has used.
pub fn needs_new_login(plan: &Plan, report: &Report) -> bool {
    let next = report.next_step();
    plan.steps().get(next).is_some_and(|step| step.logs_in_again && report.steps[next].runs == 0)
}

/// Whether the next step is a wait that has begun, and still has time left.
pub fn is_still_waiting(plan: &Plan, report: &Report) -> bool {
    let limit = plan.steps().get(report.next_step()).and_then(Step::wait_limit);
    let waited = report.time_in_next_step();
    limit.is_some_and(|limit| !waited.is_zero() && waited < limit)
}
