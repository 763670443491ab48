//! Sends a step's output where it belongs, and remembers its last lines for an error.

use std::fmt::Display;

use anyhow::{Error, anyhow};
use regex::Regex;

use super::compile::SUDO_PROMPT;
use crate::output::{Assembler, Event, Events, Excerpts, Lines, LogFile, Tail};
use crate::plan::OutputTarget;

/// Small events keep the queue small too.
const EVENT_BYTES: usize = 32 * 1024;

pub struct Transcript {
    assembler: Assembler,
    excerpts: Excerpts,
    events: Events,
    /// Gets a copy of every step's output.
    log: Option<LogFile>,
    destination: Destination,
    /// Whether the output is that of our own commands, and so a diagnosis that an error may quote.
    is_ours: bool,
    tail: Tail,
}

enum Destination {
    /// Outside steps, where login banners and sudo speak, output is shown only in an error.
    Nowhere,
    Console,
    Log(LogFile),
}

impl Transcript {
    pub fn new(excerpts: Excerpts, events: Events, log: Option<LogFile>) -> Self {
        let assembler = Assembler::new(events.secrets.masker());
        Self {
            assembler,
            excerpts,
            events,
            log,
            destination: Destination::Nowhere,
            is_ours: true,
            tail: Tail::default(),
        }
    }

    /// Starts on the output that comes before any step.
    pub async fn begin_login(&mut self) {
        self.begin_diagnosis().await;
        self.destination = Destination::Nowhere;
    }

    /// Starts on the output of our own commands, and leaves the destination as it is.
    async fn begin_diagnosis(&mut self) {
        self.finish().await;
        self.tail = Tail::default();
        self.is_ours = true;
    }

    /// Starts on the output of a step.
    pub async fn begin_step(&mut self, target: &OutputTarget) {
        self.begin_diagnosis().await;
        self.destination = Destination::Console;
        if let OutputTarget::LogFile(path) = target {
            match LogFile::open(path) {
                Ok(log) => {
                    self.events.notice(format!("Output goes to {}", log.path().display())).await;
                    self.destination = Destination::Log(log);
                }
                Err(error) => self.fall_back_to_console(&error),
            }
        }
    }

    /// From here on, the output may hold the user's values.
    pub fn begin_users_output(&mut self) {
        self.is_ours = false;
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        self.assembler.set_masker(self.events.secrets.masker());
        for piece in bytes.chunks(EVENT_BYTES) {
            self.assembler.push(piece);
            self.deliver().await;
        }
    }

    /// Lets go of an unterminated line.
    pub async fn finish(&mut self) {
        self.assembler.finish();
        self.deliver().await;
    }

    /// The last lines, one of them perhaps unterminated.
    pub fn last_lines(&mut self) -> String {
        self.assembler.finish();
        self.record();
        self.tail.last_lines()
    }

    /// Leaves lines out of the last ones, so that earlier ones move up among them.
    pub fn leave_out(&mut self, lines: &Regex) {
        self.tail.leave_out(lines);
    }

    /// The rest of the last line, if that starts with `prefix`.
    pub fn diagnosis(&mut self, prefix: &str) -> Option<String> {
        let lines = self.last_lines();
        Some(self.mask(lines.lines().next_back()?.strip_prefix(prefix)?))
    }

    /// Replaces the arguments' text in words of our own.
    pub fn mask(&self, text: &str) -> String {
        self.excerpts.mask(text)
    }

    /// An error whose first line is its summary, and which quotes the last lines or says where they are.
    pub fn failure(&mut self, summary: impl Display, detail: &str) -> Error {
        let last_lines = self.last_lines().replace(SUDO_PROMPT, "");
        let excerpt = self.excerpts.describe(&last_lines, &self.tail, self.is_ours);
        let message = format!("{summary}\n{detail}");
        anyhow!(format!("{}\n{excerpt}", message.trim_end()).trim_end().to_owned())
    }

    async fn deliver(&mut self) {
        if let Some(console) = self.record() {
            self.events.emit(Event::Output(console)).await;
        }
    }

    /// Takes the finished lines into the tail and the logs. Returns what is for the console.
    fn record(&mut self) -> Option<String> {
        let Lines { console, plain } = self.assembler.take();
        self.tail.push(&plain);
        if plain.is_empty() || matches!(self.destination, Destination::Nowhere) {
            return None;
        }

        // A full disk here is no reason to stop a command half-way.
        if let Some(Err(error)) = self.log.as_ref().map(|log| log.append(&plain)) {
            self.events.warn(format!("The log is incomplete\n{error:#}"));
            self.log = None;
        }
        if let Destination::Log(log) = &self.destination {
            let error = log.append(&plain).err()?;
            self.fall_back_to_console(&error);
        }
        Some(console)
    }

    fn fall_back_to_console(&mut self, error: &Error) {
        self.events.warn(format!("The log is incomplete; the rest is on the console\n{error:#}"));
        self.destination = Destination::Console;
    }
}
