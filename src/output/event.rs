//! What a front end shows while a host is provisioned.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;

use super::Secrets;
use crate::plan::Position;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Connecting {
        target: String,
    },
    Waiting {
        reason: String,
    },
    Uploading {
        sent: u64,
        total: u64,
    },
    StepStarted {
        label: String,
    },
    StepEnded {
        label: String,
        verdict: Verdict,
        duration: Duration,
    },
    /// The line of `inline` at which a step failed.
    EntryFailed {
        position: Position,
        text: String,
    },
    Notice(String),
    /// Masked lines from the host, each ended by a newline and shorter than 64 KiB.
    Output(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Done,
    Skipped,
    Failed,
    /// The step began, and no exit code arrived.
    Unknown,
}

/// The queue is short, so a slow reader slows the host down.
pub fn event_channel() -> (mpsc::Sender<Event>, mpsc::Receiver<Event>) {
    mpsc::channel(16)
}

/// Where a run's events and warnings go, with its secrets masked.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    pub secrets: Secrets,
    warnings: Arc<Mutex<Vec<String>>>,
    said_once: Arc<Mutex<HashSet<String>>>,
}

impl Events {
    pub fn new(queue: mpsc::Sender<Event>, secrets: Secrets) -> Self {
        Self { queue, secrets, warnings: Arc::default(), said_once: Arc::default() }
    }

    pub async fn emit(&self, mut event: Event) {
        // These can quote the user, the host, a proxy or a server.
        if let Event::Waiting { reason: text } | Event::EntryFailed { text, .. } | Event::Notice(text) =
            &mut event
        {
            *text = self.secrets.mask(text);
        }
        // A reader that has gone also cancels the run.
        let _ = self.queue.send(event).await;
    }

    pub async fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice(text.into())).await;
    }

    /// A notice that a further attempt does not repeat.
    pub async fn notice_once(&self, text: &str) {
        let is_new = self.said_once.lock().expect("no holder panics").insert(text.into());
        if is_new {
            self.notice(text).await;
        }
    }

    /// Keeps a warning for the end of the run, where people will see it. Its first line is a summary.
    pub fn warn(&self, text: impl Into<String>) {
        self.warnings.lock().expect("no holder panics").push(text.into());
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let warnings = std::mem::take(&mut *self.warnings.lock().expect("no holder panics"));
        warnings.iter().map(|warning| self.secrets.mask(warning)).collect()
    }
}
