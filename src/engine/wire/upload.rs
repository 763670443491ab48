//! Sends a program's payload, or what the host still lacks of it, and says how far it is.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::follower::Delivery;
use super::payload::{Chunk, Payload};
use crate::engine::compile::launcher::BLOCK;
use crate::output::{Event, Events};

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Upload<'a> {
    pub payload: &'a Payload,
    events: &'a Events,
    sent: AtomicU64,
    reported: Mutex<Instant>,
    /// Set before the last byte leaves: from then on, steps may have started. Unlike an `Instant`,
    /// this counts the time for which our machine sleeps.
    completed: Mutex<Option<SystemTime>>,
}

impl<'a> Upload<'a> {
    pub fn new(payload: &'a Payload, events: &'a Events) -> Self {
        Self {
            payload,
            events,
            sent: AtomicU64::default(),
            reported: Instant::now().into(),
            completed: Mutex::default(),
        }
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// The host keeps the record of a run for at least `record_time`.
    pub fn delivery(&self, record_time: Duration) -> Delivery {
        match *self.completed.lock().expect("no holder panics") {
            None => Delivery::NotYet,
            Some(time) if time.elapsed().unwrap_or_default() < record_time => Delivery::Recent,
            Some(_) => Delivery::LongAgo,
        }
    }

    /// Takes note that the host has this much, and has not started.
    pub fn go_back_to(&self, stored: u64) {
        self.sent.store(stored, Relaxed);
        *self.completed.lock().expect("no holder panics") = None;
    }

    /// Sends what follows the first `stored` bytes, after the message that says where it goes.
    pub async fn send_from(&self, stored: u64, input: &mpsc::Sender<Bytes>) -> Result<()> {
        let size = self.payload.size();
        let block = stored.min(size.saturating_sub(1)) / BLOCK;
        self.sent.store(block * BLOCK, Relaxed);
        self.send_last(self.payload.slice(block * BLOCK..size).after(format!("from {block}\n")), input).await
    }

    /// Sends the bytes after which the run may start.
    pub async fn send_last(&self, part: Payload, input: &mpsc::Sender<Bytes>) -> Result<()> {
        self.send_part(part, input, true).await.map(drop)
    }

    /// False if the command stopped reading.
    pub async fn send(&self, part: Payload, input: &mpsc::Sender<Bytes>) -> Result<bool> {
        self.send_part(part, input, false).await
    }

    async fn send_part(&self, part: Payload, input: &mpsc::Sender<Bytes>, is_last: bool) -> Result<bool> {
        let mut left = part.size();
        let mut chunks = part.stream();
        while let Some(chunk) = chunks.recv().await {
            let Chunk { bytes, size } = chunk?;
            let Ok(slot) = input.reserve().await else { break };
            left -= size;
            if is_last && left == 0 {
                *self.completed.lock().expect("no holder panics") = Some(SystemTime::now());
            }
            self.sent.fetch_add(size, Relaxed);
            slot.send(bytes);
            if self.is_report_due() {
                let total = self.payload.size();
                self.events.emit(Event::Uploading { sent: self.sent().min(total), total }).await;
            }
        }
        Ok(left == 0)
    }

    fn is_report_due(&self) -> bool {
        let mut reported = self.reported.lock().expect("no holder panics");
        let is_due = reported.elapsed() >= REPORT_INTERVAL;
        if is_due {
            *reported = Instant::now();
        }
        is_due
    }
}
