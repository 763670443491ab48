//! Decides what follows an exit code that is not plain success.

use std::time::Duration;

use tokio::time::Instant;

use super::wire::{Loss, StepExit};
use crate::plan::ExitPolicy;

/// A shell's codes for SIGHUP, SIGKILL and SIGTERM, and Windows' for a program closed at shutdown.
const KILLED_BY_SHUTDOWN: [i64; 5] = [129, 137, 143, 0x4001_0004, 0xC000_013A_u32 as i32 as i64];
const LOCK_PAUSE: Duration = Duration::from_secs(3);

/// What has been spent on one step.
#[derive(Clone, Default)]
pub struct Attempts {
    pub retries: u32,
    /// When a locked package manager first failed it.
    locked_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Pass,
    Fail,
    /// Run it again after this pause, without counting a retry.
    WaitForLock(Duration),
    RetryAfterPause(Duration),
    RetryAfterReboot,
}

/// `is_locked` says that another program's use of the package manager caused the exit.
pub fn decide(
    policy: &ExitPolicy,
    exit: StepExit,
    is_locked: bool,
    attempts: &mut Attempts,
    now: Instant,
) -> Decision {
    if is_locked {
        let pause = LOCK_PAUSE.min(policy.lock_timeout / 2);
        if now - *attempts.locked_since.get_or_insert(now) + pause < policy.lock_timeout {
            return Decision::WaitForLock(pause);
        }
    }
    if policy.retry.contains(&exit.code) && attempts.retries < policy.max_retries {
        attempts.retries += 1;
        let is_rebooting = policy.announces_reboot == Some(exit.code);
        return if is_rebooting {
            Decision::RetryAfterReboot
        } else {
            Decision::RetryAfterPause(policy.wait)
        };
    }
    let is_accepted = policy.accept.contains(&exit.code) && !exit.is_early;
    let is_shutdown =
        policy.expect_reboot && policy.announces_reboot.is_none() && KILLED_BY_SHUTDOWN.contains(&exit.code);
    if is_accepted || is_shutdown { Decision::Pass } else { Decision::Fail }
}

/// The exit that a loss stands for, in a step that is expected to reboot the host.
pub fn exit_of_lost_step(policy: &ExitPolicy, loss: &Loss) -> Option<StepExit> {
    let may_be_reboot =
        matches!(loss, Loss::Rebooted | Loss::RunnerKilled | Loss::Terminal | Loss::Session(_));
    let code = policy.announces_reboot.unwrap_or(KILLED_BY_SHUTDOWN[0]);
    (policy.expect_reboot && may_be_reboot).then_some(StepExit { code, ..StepExit::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(code: i64) -> StepExit {
        StepExit { code, ..StepExit::default() }
    }

    fn decisions(policy: &ExitPolicy, exits: &[StepExit]) -> Vec<Decision> {
        let mut attempts = Attempts::default();
        exits.iter().map(|exit| decide(policy, *exit, false, &mut attempts, Instant::now())).collect()
    }

    #[test]
    fn only_a_listed_code_from_the_last_command_is_accepted() {
        let policy = ExitPolicy { accept: vec![2], ..ExitPolicy::default() };
        let exits = [exit(2), exit(3), StepExit { is_early: true, ..exit(2) }];
        assert_eq!(decisions(&policy, &exits), [Decision::Pass, Decision::Fail, Decision::Fail]);
    }

    #[test]
    fn a_code_in_both_lists_is_accepted_once_the_retries_are_spent() {
        let wait = Duration::from_secs(5);
        let policy =
            ExitPolicy { accept: vec![2], retry: vec![2], max_retries: 1, wait, ..ExitPolicy::default() };
        assert_eq!(decisions(&policy, &[exit(2); 2]), [Decision::RetryAfterPause(wait), Decision::Pass]);
    }

    #[test]
    fn a_code_that_announces_a_reboot_is_retried_after_it() {
        let policy = ExitPolicy {
            retry: vec![35],
            max_retries: 1,
            announces_reboot: Some(35),
            ..ExitPolicy::default()
        };
        assert_eq!(decisions(&policy, &[exit(35); 2]), [Decision::RetryAfterReboot, Decision::Fail]);
    }

    #[test]
    fn a_signal_passes_only_in_a_step_that_is_to_reboot_the_host() {
        let rebooting = ExitPolicy { expect_reboot: true, ..ExitPolicy::default() };
        assert_eq!(decisions(&rebooting, &[exit(143), exit(1)]), [Decision::Pass, Decision::Fail]);
        assert_eq!(decisions(&ExitPolicy::default(), &[exit(143)]), [Decision::Fail]);
        assert_eq!(exit_of_lost_step(&ExitPolicy::default(), &Loss::Rebooted), None);
        assert_eq!(exit_of_lost_step(&rebooting, &Loss::Abandoned), None);
    }

    #[test]
    fn the_wait_for_a_lock_ends_at_a_deadline() {
        let policy = ExitPolicy { lock_timeout: Duration::from_secs(10), ..ExitPolicy::default() };
        let (mut attempts, start) = (Attempts::default(), Instant::now());
        let mut after =
            |seconds| decide(&policy, exit(100), true, &mut attempts, start + Duration::from_secs(seconds));
        assert_eq!([after(0), after(9)], [Decision::WaitForLock(LOCK_PAUSE), Decision::Fail]);
    }
}
