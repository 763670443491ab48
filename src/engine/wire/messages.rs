//! What the reading side of an execution knows, and the messages that the host must get because of it.
//!
//! They are kept as state, and not as a queue, so that a new session can repeat what a lost one
//! may have swallowed.

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::frames::Kept;
use crate::base::Secret;
use crate::engine::compile::launcher;
use crate::engine::stop::Stop;

const HEARTBEAT: Duration = Duration::from_secs(2);

/// How far the current session has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Starting,
    Greeted,
    /// The host waits for the payload, in this staging folder.
    Staged(String),
    Following,
}

#[derive(Clone, Default)]
pub struct Outbox {
    pub progress: Progress,
    pub kept: Kept,
    pub segment: u64,
    pub password: Option<Secret>,
    /// The last step that was held back, and may now begin.
    pub released: Option<usize>,
    pub pings: u32,
    /// The offset from which the stream is wanted again, and when it was asked for.
    pub replay: Option<(u64, Instant)>,
    pub is_stopping: bool,
    /// `None` if the run is stopped only because it is of no more use.
    pub stop_reason: Option<String>,
    pub is_stop_received: bool,
}

impl Outbox {
    /// Only the first reason counts.
    pub fn stop(&mut self, reason: String) {
        self.is_stopping = true;
        self.stop_reason.get_or_insert(reason);
    }

    /// Every chunk behind a missing one asks for it, so a request is repeated only after a while.
    pub fn ask_for_replay(&mut self, offset: u64, now: Instant) {
        if self.replay.is_none_or(|(asked, at)| asked != offset || now - at >= HEARTBEAT) {
            self.replay = Some((offset, now));
        }
    }

    /// The messages that a session which was told of `sent` still lacks.
    fn news_since(&self, sent: &Self) -> String {
        let mut lines = String::new();
        if let Some(Secret(password)) = self.password.as_ref().filter(|_| sent.password.is_none()) {
            let _ = writeln!(lines, "password {}", password.lines().next().unwrap_or_default());
        }
        if let Some(step) = self.released.filter(|_| self.released != sent.released && !self.is_stopping) {
            let _ = writeln!(lines, "go {step}");
        }
        if let Some((offset, _)) = self.replay.filter(|_| self.replay != sent.replay) {
            let _ = writeln!(lines, "replay {offset}");
        }
        if self.pings != sent.pings {
            lines += "ping\n";
        }
        if self.is_stopping && !sent.is_stopping {
            lines += "stop\n";
        }
        lines
    }
}

/// Waits until the outbox is as wanted, and returns it.
pub async fn wait_for(outbox: &watch::Sender<Outbox>, is_wanted: impl FnMut(&Outbox) -> bool) -> Outbox {
    outbox.subscribe().wait_for(is_wanted).await.expect("the sender is borrowed").clone()
}

/// Sends messages until the session takes no more. With a `stop`, it also sends a keeper's `ack`.
pub async fn send_all(outbox: &watch::Sender<Outbox>, input: &mpsc::Sender<Bytes>, stop: Option<&Stop>) {
    let (mut changes, mut sent) = (outbox.subscribe(), Outbox::default());
    let mut next_heartbeat = Instant::now() + HEARTBEAT;
    loop {
        let current = changes.borrow_and_update().clone();
        let mut lines = current.news_since(&sent);
        let is_due = Instant::now() >= next_heartbeat;
        if is_due {
            next_heartbeat = Instant::now() + HEARTBEAT;
        }
        if let Some(stop) = stop.filter(|_| is_due || current.segment != sent.segment) {
            let time_left = stop.time_left().map(launcher::hosts_limit).unwrap_or_default();
            let _ = writeln!(lines, "ack {} {time_left}", current.segment);
        }
        if !lines.is_empty() && input.send(lines.into()).await.is_err() {
            return;
        }
        sent = current;
        let _ = timeout_at(next_heartbeat, changes.changed()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_sent_once_in_each_session() {
        let outbox =
            Outbox { password: Some(Secret(" a b\nbye".into())), released: Some(2), ..Outbox::default() };
        assert_eq!(outbox.news_since(&Outbox::default()), "password  a b\ngo 2\n");
        assert_eq!(outbox.news_since(&outbox), "");
    }

    #[test]
    fn a_run_that_is_being_stopped_is_not_released() {
        let outbox = Outbox { released: Some(2), is_stopping: true, ..Outbox::default() };
        assert_eq!(outbox.news_since(&Outbox::default()), "stop\n");
    }
}
