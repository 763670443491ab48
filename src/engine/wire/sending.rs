//! The sending side of one session: the launcher, the payload, and then messages.

use std::future::pending;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::mpsc;

use super::execution::Shared;
use super::frames::Kept;
use super::messages::{self, Outbox, Progress};
use super::{Payload, lanes};
use crate::engine::compile::launcher::{Launcher, Resumption};
use crate::transport::Connection;

pub struct UnixSender<'a> {
    pub shared: &'a Shared<'a>,
    pub launcher: &'a Launcher,
    pub connection: &'a dyn Connection,
    pub greeting: &'a str,
    pub input: &'a mpsc::Sender<Bytes>,
}

impl UnixSender<'_> {
    pub async fn send_all(&self, resumption: Option<&Resumption<'_>>) {
        let Shared { outbox, stop, upload, .. } = self.shared;
        self.shared.await_greeting().await;
        let line = self.launcher.line(resumption, stop.time_left());
        if resumption.is_none() && !self.launcher.is_bulk {
            send_until_stopped(self.shared, upload.send_last(upload.payload.clone().after(line), self.input))
                .await;
        } else {
            let _ = self.input.send(line.into()).await;
            let answer = if resumption.is_some() { self.await_answer().await } else { Outbox::default() };
            if answer.progress == Progress::Following {
                // The host has all that it needs.
            } else if answer.is_stopping {
                let _ = self.input.send("stop\n".into()).await;
            } else {
                send_until_stopped(self.shared, self.send_rest(&answer.kept)).await;
            }
        }
        messages::wait_for(outbox, |outbox| outbox.progress == Progress::Following).await;
        messages::send_all(outbox, self.input, Some(stop)).await;
    }

    async fn await_answer(&self) -> Outbox {
        let is_answer =
            |outbox: &Outbox| matches!(outbox.progress, Progress::Staged(_) | Progress::Following);
        messages::wait_for(&self.shared.outbox, is_answer).await
    }

    async fn send_rest(&self, kept: &Kept) -> Result<()> {
        let upload = &self.shared.upload;
        let stage = async {
            let Progress::Staged(stage) = self.await_answer().await.progress else { return pending().await };
            stage
        };
        if self.launcher.is_bulk
            && kept.size == 0
            && lanes::store(self.connection, self.greeting, stage, &kept.from_lanes, upload).await?
        {
            return upload.send_last(Payload::default().after("stored\n".into()), self.input).await;
        }
        upload.send_from(kept.size, self.input).await
    }
}

/// On Windows, the end of stdin is what stops the runner.
pub async fn send_to_windows(shared: &Shared<'_>, input: &mut Option<mpsc::Sender<Bytes>>) {
    let Some(stdin) = &*input else { return };
    let sending = async {
        shared.await_greeting().await;
        shared.upload.send_last(shared.upload.payload.clone(), stdin).await?;
        messages::send_all(&shared.outbox, stdin, None).await;
        pending().await
    };
    send_until_stopped(shared, sending).await;
    *input = None;
}

/// No message fits into a payload, so a stop breaks it off. So does a file that cannot be read.
async fn send_until_stopped(shared: &Shared<'_>, sending: impl Future<Output = Result<()>>) {
    tokio::select! {
        biased;
        () = shared.await_stop() => {}
        result = sending => if let Err(error) = result {
            shared.outbox.send_modify(|outbox| outbox.stop(format!("{error:#}")));
        },
    }
}
