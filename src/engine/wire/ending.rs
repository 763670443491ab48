//! How an execution ended.

use std::fmt::{self, Display};

use bytes::Bytes;

use super::StepExit;

/// Steps are counted from the first of the plan.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    /// The host stopped at a code that is not simply success.
    Exited {
        step: usize,
        exit: StepExit,
    },
    /// A step could not place its files, or could not start its command.
    Failed {
        step: usize,
        cause: String,
    },
    /// The host must be sent more for this step, which places files. It may have listed some.
    Asked {
        step: usize,
        listing: Option<Bytes>,
    },
    /// This step's download could not be saved.
    Unsaved {
        step: usize,
        cause: String,
    },
    /// The host's shell refuses this one of the scripts whose syntax it checked.
    Invalid {
        script: usize,
    },
    /// We stopped the run, in this step if one was running.
    Stopped {
        reason: String,
        step: Option<usize>,
        is_confirmed: bool,
    },
    /// Contact ended, in this step if one was known to be running.
    Broken {
        step: Option<usize>,
        loss: Loss,
    },
    /// The host did not come back, for this reason, and no command can have been running.
    Unreachable(String),
    /// No command that is still to pass can have started, so it is safe to try again.
    NotStarted(String),
    /// The login ended, for this reason, without running our command.
    ShellRefused(String),
    SudoRefused,
    StagingFailed,
}

/// Why the rest of a run could not be followed.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Rebooted,
    RunnerKilled,
    /// No new session could be had, for this reason.
    Unreachable(String),
    Abandoned,
    /// The terminal ended with its connection.
    Terminal,
    /// Markers may have been among the output that the host could not keep.
    Gap,
    /// The host has no trace of the run, but might have finished it and cleaned up.
    Untraceable,
    /// A session that cannot be resumed ended, for this reason.
    Session(String),
}

/// Completes the words "No exit status arrived, because".
impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Loss::Rebooted => "the host rebooted",
            Loss::RunnerKilled => "the script that runs the steps was killed on the host",
            Loss::Unreachable(_) => "the connection was lost, and the host did not come back in time",
            Loss::Abandoned => {
                "the connection was away for longer than its timeout, so the host gave the run up"
            }
            Loss::Terminal => {
                "the terminal was lost with the connection. With pty = true, a run outlives its \
                 connection only if the host has the program `script`"
            }
            Loss::Gap => "the connection was lost, and the host could not keep the output for that time",
            Loss::Untraceable => "the connection was lost, and the host no longer has a record of the run",
            Loss::Session(cause) => cause,
        })
    }
}
