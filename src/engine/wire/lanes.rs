//! Sends a large payload over several channels at once, each compressed if that saves time.
//!
//! OpenSSH lets 2 MiB be in flight on a channel, which holds one to 40 MB/s on a 50 ms link.

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::greeting::start_unix_channel;
use super::gzip;
use super::payload::Payload;
use super::upload::Upload;
use crate::engine::compile::posix::{self, LANE_ALIGNMENT};
use crate::transport::{Connection, Exit, Output, Process};

/// Below these, the two further round trips cost more than the lanes save.
const SMALLEST_PAYLOAD: u64 = 8 << 20;
const SMALLEST_TO_COMPRESS: u64 = 1 << 20;
const SMALLEST_SHARE: u64 = 2 << 20;
/// OpenSSH allows ten sessions unless set otherwise.
const MOST_LANES: u64 = 8;

pub fn should_use(payload: &Payload) -> bool {
    let size = payload.size();
    size >= SMALLEST_PAYLOAD || size >= SMALLEST_TO_COMPRESS && gzip::is_worthwhile(payload)
}

/// False if the host would not take it this way. An error is one of reading the payload.
pub(super) async fn store(
    connection: &dyn Connection,
    payload: &Payload,
    mut stage: watch::Receiver<String>,
    upload: &Upload<'_>,
) -> Result<bool> {
    let size = payload.size();
    let opening =
        (0..(size / SMALLEST_SHARE).clamp(1, MOST_LANES)).map(|_| start_unix_channel(connection, false));
    let lanes: Vec<Process> = join_all(opening).await.into_iter().flatten().collect();
    let Some(stage) = stage
        .wait_for(|path| !path.is_empty())
        .await
        .ok()
        .map(|path| path.clone())
        .filter(|_| !lanes.is_empty())
    else {
        return Ok(false);
    };

    let share = size.div_ceil(lanes.len() as u64).next_multiple_of(LANE_ALIGNMENT);
    let sending = (0..).zip(lanes).map(|(index, Process { input, mut output })| {
        let (offset, stage) = (index * share, &stage);
        let part = payload.slice(offset..offset + share);
        // The lane's input ends when this does.
        let send = async move {
            let part = spawn_blocking(|| Payload { is_gzipped: gzip::is_worthwhile(&part), ..part }).await?;
            let is_open = input.send(posix::lane_input(stage, offset, part.is_gzipped).into()).await.is_ok();
            Ok(is_open && upload.send(part, &input).await?)
        };
        let exit = async move {
            while let Some(output) = output.recv().await {
                if let Output::Exit(exit) = output {
                    return anyhow::Ok(exit == Exit::Code(0));
                }
            }
            Ok(false)
        };
        async { tokio::try_join!(send, exit).map(|(is_sent, is_stored)| is_sent && is_stored) }
    });
    Ok(try_join_all(sending).await?.into_iter().all(|is_stored| is_stored))
}
