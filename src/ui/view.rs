//! What people and programs see of a run: a live view, plain lines, or JSON.

use std::fmt::Display;

use console::{Term, style};

use super::live;
use super::printer::{complain, paint, say};
use super::run::{Run, Status, seconds};
use crate::output::LAST_OUTPUT;
use crate::workspace::{Diagnostic, Event, EventKind, Level, Phase};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Live,
    Lines,
    Json,
}

pub struct View {
    pub style: Style,
    /// The apply that is under way, or the last one.
    pub run: Option<Run>,
    pub is_applying: bool,
    pub is_stopping: bool,
    /// The latest plan, as pairs of an action and an address.
    pub planned: Vec<(String, String)>,
    /// Whether stdout is for an answer alone.
    is_quiet: bool,
    drawn_rows: usize,
}

impl View {
    pub fn new(json: bool) -> Self {
        let style =
            match Term::stdout().is_term() && std::env::var_os("TERM").is_none_or(|name| name != "dumb") {
                _ if json => Style::Json,
                true => Style::Live,
                false => Style::Lines,
            };
        Self {
            style,
            run: None,
            is_applying: false,
            is_stopping: false,
            planned: Vec::new(),
            is_quiet: false,
            drawn_rows: 0,
        }
    }

    pub fn be_quiet(&mut self) {
        self.is_quiet = true;
    }

    /// Words for people, which keep out of the way of JSON and of answers.
    pub fn tell(&self, text: impl Display) {
        if self.style == Style::Json || self.is_quiet { complain(text) } else { say(text) }
    }

    pub fn show(&mut self, event: &Event) {
        match (&event.kind, &mut self.run) {
            (_, Some(run)) if self.is_applying => run.record(event),
            (EventKind::PlannedChange { action }, _) => {
                self.planned.push((action.clone(), event.resource.clone().unwrap_or_default()))
            }
            _ => {}
        }
        let address = event.resource.as_deref().unwrap_or_default();
        match &event.kind {
            _ if self.style == Style::Json && !self.is_quiet => say(serde_json::json!(event)),
            // Errors come with the operation's result, and an apply's warnings with its summary.
            EventKind::Diagnostic(warning) if event.level == Level::Warning && !self.is_applying => {
                self.tell(labelled(event.level, warning))
            }
            _ if self.style != Style::Lines || !self.is_applying => {}
            EventKind::Output { line, .. } => say(format_args!("{address}: {line}")),
            EventKind::Progress { phase, .. } if *phase != Phase::Running => say(&event.message),
            _ => {}
        }
    }

    /// Redraws the live view in place.
    pub fn draw(&mut self) {
        let Some(run) = self.run.as_ref().filter(|_| self.style == Style::Live && self.is_applying) else {
            return;
        };
        let (rows, columns) = Term::stdout().size();
        self.replace_frame(&live::frame(run, self.is_stopping, rows.into(), columns.into()));
    }

    /// In one write, so that it does not flicker.
    fn replace_frame(&mut self, lines: &[String]) {
        let up = if self.drawn_rows > 0 { format!("\x1b[{}A", self.drawn_rows) } else { String::new() };
        let text: String = lines.iter().map(|line| format!("{line}\x1b[K\n")).collect();
        paint(format!("\r{up}{text}\x1b[J"));
        self.drawn_rows = lines.len();
    }

    /// Ends the apply with its summary, failures first.
    pub fn summarise(&mut self) {
        self.is_applying = false;
        if self.style == Style::Live {
            self.replace_frame(&[]);
        }
        self.run.iter_mut().for_each(Run::end);
        let Some(run) = &self.run else { return };
        let now = run.started.elapsed();
        self.tell("");
        for (address, host) in run
            .failures_first()
            .into_iter()
            .filter(|(_, host)| host.has_provisioner || host.status == Status::Failed)
        {
            let time = seconds(host.elapsed(now));
            if host.status == Status::Done {
                self.tell(format_args!("{} {address} in {time}", style("done  ").green()));
                continue;
            }
            self.tell(format_args!(
                "{} {address} after {time}, at: {}",
                style("FAILED").red().bold(),
                host.step()
            ));
            let causes = host
                .causes
                .iter()
                .flat_map(|cause| [cause.summary.as_str()].into_iter().chain(cause.detail.lines()));
            causes.for_each(|line| self.tell(format_args!("    {line}")));
            let is_quoted = host.causes.iter().any(|cause| cause.to_string().contains(LAST_OUTPUT));
            if !is_quoted && !host.last_lines.is_empty() {
                self.tell(format_args!("    {LAST_OUTPUT}"));
                for line in &host.last_lines {
                    self.tell(format_args!("      {line}"));
                }
            }
            host.log_path.iter().for_each(|path| self.tell(format_args!("    Log: {}", path.display())));
        }
        run.diagnostics.iter().for_each(|(level, diagnostic)| self.tell(labelled(*level, diagnostic)));
        let waiting = run.planned.saturating_sub(run.hosts.len());
        let waiting = if waiting > 0 { format!(", {waiting} not started") } else { String::new() };
        self.tell(format_args!(
            "\n{} done, {} failed{waiting}, in {}",
            run.count(Status::Done),
            run.count(Status::Failed),
            seconds(now)
        ));
    }
}

fn labelled(level: Level, diagnostic: &Diagnostic) -> String {
    let label = if level == Level::Error { style("Error:").red() } else { style("Warning:").yellow() };
    format!("{label} {diagnostic}")
}
