//! Sends a step's output where it belongs, and remembers its last lines for an error.

use std::fmt::Display;

use anyhow::{Error, anyhow};
use regex::Regex;

use super::program::SUDO_PROMPT;
use crate::event::{Event, Events};
use crate::output::{Assembler, Excerpts, Lines, LogFile, Masker, Tail};
use crate::plan::Audience;

const LONGEST_ANSWER: usize = 1 << 20;

pub struct Transcript {
    assembler: Assembler,
    excerpts: Excerpts,
    events: Events,
    log: Option<LogFile>,
    /// `None` outside steps, where login banners and sudo speak: that is shown only in an error.
    audience: Option<Audience>,
    /// Whether the output is that of our own commands, and so a diagnosis that an error may quote.
    pub is_ours: bool,
    tail: Tail,
    pub answer: Vec<u8>,
}

impl Transcript {
    pub fn new(masker: Masker, excerpts: Excerpts, events: Events, log: Option<LogFile>) -> Self {
        let assembler = Assembler::new(masker);
        Self {
            assembler,
            excerpts,
            events,
            log,
            audience: None,
            is_ours: true,
            tail: Tail::default(),
            answer: Vec::new(),
        }
    }

    pub fn conceal(&mut self, secret: &str) {
        self.assembler.conceal(secret);
    }

    /// Starts on the output of another step, or of none.
    pub async fn begin(&mut self, audience: Option<Audience>) {
        self.finish().await;
        self.tail = Tail::default();
        self.is_ours = audience.is_none();
        if let Some(Audience::Log(log)) = &audience {
            self.events.notice(format!("Output goes to {}", log.path().display())).await;
        }
        self.audience = audience;
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        if let Some(Audience::Caller) = self.audience {
            let room = LONGEST_ANSWER - self.answer.len();
            return self.answer.extend(&bytes[..bytes.len().min(room)]);
        }
        // Small events keep the queue small too.
        for piece in bytes.chunks(32 * 1024) {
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
    pub fn tail(&mut self) -> String {
        self.assembler.finish();
        self.record();
        self.tail.last_lines()
    }

    /// Leaves lines out of the last ones, so that earlier ones move up among them.
    pub fn forget(&mut self, lines: &Regex) {
        self.tail.leave_out(lines);
    }

    /// The rest of the last line, if that starts with `prefix`.
    pub fn diagnosis(&mut self, prefix: &str) -> Option<String> {
        let tail = self.tail();
        Some(self.excerpts.mask(tail.lines().next_back()?.strip_prefix(prefix)?))
    }

    /// An error whose first line is its summary, and which quotes the last lines or says where they are.
    pub fn failure(&mut self, summary: impl Display, detail: &str) -> Error {
        let last_lines = self.tail().replace(SUDO_PROMPT, "");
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
        if plain.is_empty() || self.audience.is_none() {
            return None;
        }

        // A full disk here is no reason to stop a command half-way.
        if let Some(Err(error)) = self.log.as_ref().map(|log| log.append(&plain)) {
            self.events.warn(format!("The log is incomplete\n{error:#}"));
            self.log = None;
        }
        if let Some(Audience::Log(log)) = &self.audience {
            let Err(error) = log.append(&plain) else {
                return None;
            };
            self.events.warn(format!("The log is incomplete; the rest is on the console\n{error:#}"));
            self.audience = Some(Audience::User);
        }
        Some(console)
    }
}
