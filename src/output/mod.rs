//! Turns a host's bytes into masked lines, and a run's progress into events.
//!
//! A run has one registry of [`Secrets`], whose [`Masker`] hides them everywhere. An [`Assembler`]
//! makes lines of bytes, which go out as [`Event`]s through [`Events`], to a [`LogFile`], and into
//! a [`Tail`]. [`Excerpts`] decides what an error may quote of that tail.

mod arguments;
mod event;
mod excerpt;
mod forms;
mod lines;
mod log_file;
mod mask;
mod secrets;
mod tail;

pub use event::{Event, Events, Verdict, event_channel};
pub use excerpt::{ErrorOutput, Excerpts, LAST_OUTPUT};
pub use forms::{passwords_in_url, values_inside};
pub use lines::{Assembler, Lines, plain_text};
pub use log_file::LogFile;
pub use mask::{MASK, Masker};
pub use secrets::Secrets;
pub use tail::Tail;
