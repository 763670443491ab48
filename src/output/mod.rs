//! Turns a host's bytes into masked lines, for the console and for log files.

mod arguments;
mod excerpt;
mod forms;
mod lines;
mod log_file;
mod mask;
mod tail;

pub use excerpt::{ErrorOutput, Excerpts, LAST_OUTPUT};
pub use forms::{passwords_in_url, values_inside};
pub use lines::{Assembler, Lines, plain_text};
pub use log_file::LogFile;
pub use mask::{MASK, Masker};
pub use tail::Tail;
