//! What exit codes mean.

use std::time::Duration;

use serde::Serialize;

/// Starts the line in which a script of ours says why it gives up.
pub const DIAGNOSIS: &str = "tfboot: ";
/// The code with which the wait for cloud-init gives up.
const STILL_RUNNING: i64 = 128;

/// What a command's exit code means. Zero is always success.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ExitPolicy {
    /// Further codes that are success. One that is also retried is accepted last of all.
    pub accept: Vec<i64>,
    pub retry: Vec<i64>,
    pub max_retries: u32,
    pub wait: Duration,
    /// The code that announces a reboot, which a retry waits for.
    pub announces_reboot: Option<i64>,
    /// The command reboots the host, and may lose its connection doing so.
    pub expect_reboot: bool,
    /// How long to keep retrying while the package manager is locked.
    pub lock_timeout: Duration,
    /// What codes mean: a hint in an error, or a warning when the code is accepted.
    pub meanings: Vec<(i64, String)>,
    /// A regular expression for lines that an error need not quote.
    pub boilerplate: Option<&'static str>,
    /// The script is ours, and a last line that starts with [`DIAGNOSIS`] says why it failed.
    pub has_diagnosis: bool,
}

impl ExitPolicy {
    /// A failed first boot may not matter to the user's commands, so it is only a warning.
    pub(super) fn of_cloud_init() -> Self {
        let meaning = |code| match code {
            STILL_RUNNING => {
                "cloud-init is still running\nThe run went on without it after ready_timeout.".into()
            }
            _ => format!(
                "cloud-init reports an error, with status {code}\nThe run went on. To see what failed, run \
                 `cloud-init status --long` on the host."
            ),
        };
        // With 2, cloud-init has recovered from its errors.
        let meanings =
            (1..=STILL_RUNNING).filter(|code| *code != 2).map(|code| (code, meaning(code))).collect();
        Self { accept: (1..=STILL_RUNNING).collect(), meanings, ..Self::default() }
    }

    pub fn meaning(&self, code: i64) -> Option<&str> {
        let entry = self.meanings.iter().find(|(known, _)| *known == code);
        entry.map(|(_, meaning)| meaning.as_str())
    }

    /// Whether a reboot must be waited for, once the command has passed with this code.
    pub fn reboots_after(&self, code: i64) -> bool {
        self.expect_reboot && self.announces_reboot.is_none_or(|announcing| announcing == code)
    }

    /// The codes after which the host goes on to the next step unasked.
    pub fn passing_codes(&self) -> Vec<i64> {
        let settled = self.accept.iter().filter(|code| !self.retry.contains(code));
        std::iter::once(0).chain(settled.copied()).collect()
    }
}
