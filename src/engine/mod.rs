//! Runs plans on a host: as few executions as their exit policies allow.
//!
//! A [`Session`] takes a plan and returns a [`Report`]. For each execution, [`compile`] turns the
//! steps that are left into one program, and [`wire`] sends it and follows it to its ending. At an
//! exit code that is not plain success, [`policy`] decides between passing, retrying and failing,
//! and [`errors`] puts a failure into words. All output goes through the session's transcript.

mod compile;
mod download;
mod errors;
#[cfg(test)]
pub mod fake_host;
mod login;
mod package_lock;
mod placing;
mod policy;
mod report;
mod schedule;
mod session;
#[cfg(test)]
mod session_tests;
mod stop;
mod transcript;
mod wire;

pub use compile::inline::{OPEN_QUOTE, syntax_error};
pub use report::{Report, StepReport};
pub use session::{Session, Settings};
