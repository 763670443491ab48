//! The protocol between the engine and its scripts on the host, which `docs/host-protocol.md` describes.
//!
//! An [`Execution`] starts a compiled program, uploads its [`Payload`], and follows it over as many
//! sessions as that takes. Two pure state machines read what the host sends. The follower makes one
//! stream of what the sessions bring, and the monitor turns that stream into updates and an
//! [`Ending`]. The execution carries those updates out.

mod chunks;
mod clixml;
mod downloads;
mod ending;
mod execution;
mod follower;
#[cfg(test)]
mod follower_tests;
mod frames;
mod greeting;
mod gzip;
pub mod lanes;
mod markers;
mod messages;
mod monitor;
#[cfg(test)]
mod monitor_tests;
mod payload;
mod raw;
mod sending;
mod sessions;
mod update;
mod upload;

use std::time::Duration;

pub use ending::{Ending, Loss};
pub use execution::{Execution, HostFacts};
pub use frames::Position;
pub use markers::{Piece, Report, Scanner, StepExit};
pub use payload::{Payload, small_text};

use crate::plan::{self, Entries};

/// After this much silence, each end of a run that can be resumed takes the other for lost.
pub const SILENCE: Duration = Duration::from_secs(10);

impl StepExit {
    /// Where among the step's entries it stopped, and the text of that line.
    pub fn locate<'a>(&self, entries: Option<&'a Entries>) -> Option<(plan::Position, &'a str)> {
        entries?.locate(self.line?)
    }
}
