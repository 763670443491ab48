//! What the follower and the monitor ask of their caller.

use bytes::Bytes;

use super::frames::Kept;

/// What the caller must do or record, in this order.
#[derive(Debug, PartialEq)]
pub enum Update {
    /// Our command reads stdin, so the upload may start.
    Greeted,
    BootId(String),
    /// The staging folder exists.
    Stage(String),
    /// The run has not started, and the upload may go on.
    Kept(Kept),
    /// More of the upload has been stored.
    Storing,
    /// This session brings the stream, so the host now reads messages.
    Following,
    /// The transport has lost its link for this reason, and is trying again by itself.
    Interrupted(String),
    /// No earlier segment of the stream is needed any more.
    Segment(u64),
    /// The stream must be sent again from this offset.
    ReplayWanted(u64),
    /// Some of the stream is lost for good.
    Gap,
    /// The run is of no more use, and is to be stopped.
    Dismiss,
    /// An earlier run of the same plan is still at work.
    Queued,
    TerminalWanted,
    PasswordWanted,
    Text(Vec<u8>),
    /// What follows is the shell's complaint about a script.
    SyntaxError,
    StepStarted(usize),
    /// The step's command is about to start. What came before was printed by our own.
    CommandStarted,
    /// These files of this step are already right.
    Same(usize, Vec<usize>),
    Unsettled,
    Restored,
    Unrestored(String),
    /// The next bytes of a download, which nobody may see.
    Content(Vec<u8>),
    /// The host's hash of that content.
    Sum(String),
    StepSkipped(usize),
    StepPassed {
        step: usize,
        code: i64,
        value: Option<Bytes>,
    },
    /// The host waits to be told that this step may begin.
    Release(usize),
    /// The host is to confirm that it has printed nothing more.
    PingWanted,
    /// The host has received our stop.
    Stopping,
    /// This path could not be removed.
    Leftover(String),
    CleanedUp,
    Stop(String),
}
