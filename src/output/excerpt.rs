//! Decides what an error says of the host's output.
//!
//! Our caller may hide the output when an argument is sensitive, and still show errors. It does
//! not tell us which arguments are sensitive.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use super::tail::KEPT_LINES;
use super::{LogFile, Tail, arguments};
use crate::schema::{Value, choice};

/// The line above the lines that an error quotes.
pub const LAST_OUTPUT: &str = "Last output:";
const QUOTED_LINE_BYTES: usize = 400;

choice! {
    pub enum ErrorOutput {
        None = "none",
        Masked = "masked",
        Full = "full",
    }
}

#[derive(Default)]
pub struct Excerpts {
    pub mode: ErrorOutput,
    /// The block's arguments, any of which may be sensitive.
    pub arguments: Value,
    /// Where the output that an error leaves out is saved.
    pub folder: PathBuf,
}

impl Excerpts {
    /// Replaces what also stands in an argument by that argument's name, unless all may be shown.
    pub fn mask(&self, text: &str) -> String {
        if self.mode == ErrorOutput::Full { text.into() } else { arguments::mask(text, &self.arguments) }
    }

    /// The end of an error. What our own commands print is a diagnosis, and is always quoted.
    pub fn describe(&self, last_lines: &str, tail: &Tail, is_ours: bool) -> String {
        if last_lines.trim().is_empty() {
            return String::new();
        }
        let is_quoted = is_ours || self.mode != ErrorOutput::None;
        let masked = if is_quoted { self.mask(last_lines) } else { String::new() };
        let mut parts = Vec::new();
        if masked != last_lines {
            let reason = if is_quoted {
                "Text from the arguments is masked below"
            } else {
                "The host's output is left out of this error"
            };
            let advice = if is_quoted { r#""full""# } else { r#""masked" or "full""# };
            parts.push(format!(
                "{reason}, since it may be sensitive. To see it here, set error_output = {advice}."
            ));
            parts.push(match self.save(tail.kept()) {
                // An indented line is not wrapped, so the path stays whole.
                Ok(path) => {
                    format!(
                        "Its last lines, up to {KEPT_LINES}, are in this private file:\n  {}",
                        path.display()
                    )
                }
                Err(error) => format!("It could not be saved to a file: {error:#}"),
            });
        }
        if is_quoted {
            parts.push(LAST_OUTPUT.into());
            parts.extend(masked.lines().map(|line| {
                format!(
                    "  {}",
                    &line[line.ceil_char_boundary(line.len().saturating_sub(QUOTED_LINE_BYTES))..]
                )
            }));
        }
        parts.join("\n")
    }

    fn save(&self, lines: &str) -> Result<PathBuf> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let file = LogFile::open(&self.folder.join(format!("{time}-{:08x}.log", fastrand::u32(..))))?;
        file.append(lines)?;
        Ok(file.path().to_owned())
    }
}
