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
use super::program::Program;
use crate::event::{Event, Events};
use crate::transport::Connection;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress<'a> {
    events: &'a Events,
    total: u64,
    sent: AtomicU64,
    reported: Mutex<Instant>,
    /// Set before the last byte leaves: from then on, steps may have started.
    is_committed: AtomicBool,
    /// Cancelled once the command has greeted us.
    pub greeted: CancellationToken,
    /// The staging folder, once the host has named it.
    pub stage: watch::Sender<String>,
}

impl<'a> Progress<'a> {
    pub fn new(program: &Program, events: &'a Events) -> Self {
        Self {
            events,
            total: program.input.size() + program.bulk.as_ref().map_or(0, Payload::size),
            sent: AtomicU64::default(),
            reported: Instant::now().into(),
            is_committed: AtomicBool::default(),
            greeted: CancellationToken::new(),
            stage: watch::Sender::default(),
        }
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn is_committed(&self) -> bool {
        self.is_committed.load(Relaxed)
    }

    pub async fn upload(
        &self,
        program: &Program,
        connection: &dyn Connection,
        input: &mpsc::Sender<Bytes>,
    ) -> Result<()> {
        if program.greeting.is_some() {
            self.greeted.cancelled().await;
        }
        let mut last = program.input.clone();
        if let Some(bulk) = &program.bulk {
            self.send(last, input).await?;
            last = match lanes::store(connection, bulk, self.stage.subscribe(), self).await? {
                true => Payload::default().after("stored\n".into()),
                false => {
                    self.sent.store(0, Relaxed);
                    bulk.clone().after("follows\n".into())
                }
            };
        }
        self.send_marking(last, input, &self.is_committed).await.map(drop)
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
