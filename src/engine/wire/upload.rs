//! Sends a program's input, and says how far it is.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::lanes;
use super::payload::{Chunk, Payload};
use crate::engine::compile::Program;
use crate::output::{Event, Events};
use crate::transport::Connection;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Upload<'a> {
    events: &'a Events,
    total: u64,
    sent: AtomicU64,
    reported: Mutex<Instant>,
    /// Set before the last byte leaves: from then on, steps may have started.
    is_sent: AtomicBool,
    /// Cancelled once it is safe to send.
    may_start: CancellationToken,
    /// The staging folder, once the host has named it.
    pub stage: watch::Sender<String>,
}

impl<'a> Upload<'a> {
    pub fn new(program: &Program, events: &'a Events) -> Self {
        Self {
            events,
            total: program.input.size() + program.bulk.as_ref().map_or(0, Payload::size),
            sent: AtomicU64::default(),
            reported: Instant::now().into(),
            is_sent: AtomicBool::default(),
            may_start: CancellationToken::new(),
            stage: watch::Sender::default(),
        }
    }

    pub fn start(&self) {
        self.may_start.cancel();
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn is_sent(&self) -> bool {
        self.is_sent.load(Relaxed)
    }

    pub async fn send_all(
        &self,
        program: &Program,
        connection: &dyn Connection,
        input: &mpsc::Sender<Bytes>,
    ) -> Result<()> {
        self.may_start.cancelled().await;
        let mut last = program.input.clone();
        if let Some(bulk) = &program.bulk {
            self.send(last, input).await?;
            last = if lanes::store(connection, bulk, self.stage.subscribe(), self).await? {
                Payload::default().after("stored\n".into())
            } else {
                self.sent.store(0, Relaxed);
                bulk.clone().after("follows\n".into())
            };
        }
        self.send_marking(last, input, &self.is_sent).await.map(drop)
    }

    /// False if the command stopped reading.
    pub async fn send(&self, payload: Payload, input: &mpsc::Sender<Bytes>) -> Result<bool> {
        self.send_marking(payload, input, &AtomicBool::default()).await
    }

    async fn send_marking(
        &self,
        payload: Payload,
        input: &mpsc::Sender<Bytes>,
        is_complete: &AtomicBool,
    ) -> Result<bool> {
        let mut left = payload.size();
        let mut chunks = payload.stream();
        while let Some(chunk) = chunks.recv().await {
            let Chunk { bytes, size } = chunk?;
            let Ok(slot) = input.reserve().await else { break };
            left -= size;
            is_complete.store(left == 0, Relaxed);
            self.sent.fetch_add(size, Relaxed);
            slot.send(bytes);
            if self.is_report_due() {
                self.events
                    .emit(Event::Uploading { sent: self.sent().min(self.total), total: self.total })
                    .await;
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
