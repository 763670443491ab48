//! Events as lines of text, which is all that Terraform passes on, and what a reader can tell of them.

use std::fmt::Write;

use bytesize::ByteSize;
use memchr::memmem;

use crate::output::{Event, Verdict};

/// Starts every line that is ours. A host's line that starts with it is indented.
const PREFIX: &str = "==> ";
const CONNECTING: &str = "Connecting to ";
const WAITING: &str = "Waiting: ";
const WARNING: &str = "Warning: ";
const FAILED_ENTRY: &str = "Stopped at inline ";
const STARTED: &str = "...";
const VERDICTS: [&str; 3] = [": done (", ": not needed (", ": failed ("];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'a> {
    /// It has the step's label.
    StepStarted(&'a str),
    /// A step's verdict, or the entry at which it failed.
    StepEnded,
    Notice,
    Host,
}

pub fn append(event: &Event, text: &mut String) {
    let line = match event {
        Event::Output(lines) => return append_output(lines, text),
        Event::Connecting { target } => format!("{CONNECTING}{target}"),
        Event::Waiting { reason } => format!("{WAITING}{reason}"),
        Event::Uploading { sent, total } => format!("Uploading: {} of {}", ByteSize(*sent), ByteSize(*total)),
        Event::StepStarted { label } => format!("{label}{STARTED}"),
        Event::StepEnded { label, verdict, duration } => {
            let [done, skipped, failed] = VERDICTS;
            let verdict = match verdict {
                Verdict::Done => done,
                Verdict::Skipped => skipped,
                Verdict::Failed | Verdict::Unknown => failed,
            };
            format!("{label}{verdict}{:.1}s)", duration.as_secs_f64())
        }
        Event::EntryFailed { position, text } => format!("{FAILED_ENTRY}{position}: {text}"),
        Event::Notice(text) => text.clone(),
    };
    // A reason may quote the host, which must not start a line of its own.
    writeln!(text, "{PREFIX}{}", line.replace(['\n', '\r'], " ")).expect("a String grows");
}

pub fn append_warning(warning: &str, text: &mut String) {
    append(&Event::Notice(format!("{WARNING}{}", warning.replace('\n', ". "))), text);
}

fn append_output(lines: &str, text: &mut String) {
    let mut copied = 0;
    for start in memmem::find_iter(lines.as_bytes(), PREFIX) {
        // Terraform ends a line at a CR too.
        if start == 0 || lines[..start].ends_with(['\n', '\r']) {
            text.extend([&lines[copied..start], " "]);
            copied = start;
        }
    }
    text.push_str(&lines[copied..]);
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        match line.strip_prefix(PREFIX) {
            None => Line::Host,
            Some(text) if text.starts_with(CONNECTING) => Line::StepStarted("Connect"),
            Some(text) if text.starts_with(WAITING) || text.starts_with(WARNING) => Line::Notice,
            Some(text) if text.starts_with(FAILED_ENTRY) => Line::StepEnded,
            Some(text) => match text.strip_suffix(STARTED) {
                Some(label) => Line::StepStarted(label),
                None if VERDICTS.iter().any(|verdict| text.contains(verdict)) => Line::StepEnded,
                None => Line::Notice,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Position;

    fn text(event: Event) -> String {
        let mut text = String::new();
        append(&event, &mut text);
        text
    }

    #[test]
    fn a_step_is_read_back() {
        let text = text(Event::StepStarted { label: "Install".into() });
        assert_eq!(Line::parse(text.trim_end()), Line::StepStarted("Install"));
    }

    #[test]
    fn a_host_cannot_pose_as_a_step() {
        let text = text(Event::Output("==> Install...\na ==> b\r==> Install: done (0.1s)\n".into()));
        assert_eq!(text, " ==> Install...\na ==> b\r ==> Install: done (0.1s)\n");
    }

    #[test]
    fn quoted_text_cannot_pose_as_a_step() {
        let quoted = "a\n==> Install...".to_owned();
        let position = Position { entry: 1, line: None };
        let text = text(Event::Waiting { reason: quoted.clone() })
            + &text(Event::EntryFailed { position, text: quoted });
        assert_eq!(text.lines().map(Line::parse).collect::<Vec<_>>(), [Line::Notice, Line::StepEnded]);
    }
}
