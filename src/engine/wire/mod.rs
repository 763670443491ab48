//! The protocol between the engine and its scripts on the host.
//!
//! An [`Execution`] starts a compiled program, uploads its [`Payload`], and reads its output. The
//! scripts report with markers in that output. The monitor is a pure state machine that turns
//! bytes and time into updates and an [`Ending`], and the execution carries those updates out.

mod clixml;
mod execution;
mod greeting;
mod gzip;
pub mod lanes;
mod markers;
mod monitor;
#[cfg(test)]
mod monitor_tests;
mod payload;
mod raw;
mod upload;

pub use execution::{Execution, HostFacts};
pub use markers::StepExit;
pub use monitor::Ending;
pub use payload::{Payload, small_text};

use crate::plan::{Entries, Position};

impl StepExit {
    /// Where among the step's entries it stopped, and the text of that line.
    pub fn locate<'a>(&self, entries: Option<&'a Entries>) -> Option<(Position, &'a str)> {
        entries?.locate(self.line?)
    }
}
