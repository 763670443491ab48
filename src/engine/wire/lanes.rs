//! Sends a large payload over several channels at once, each compressed if that saves time.
//!
//! OpenSSH lets 2 MiB be in flight on a channel, which holds one to 40 MB/s on a 50 ms link.

use std::ops::Range;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::task::spawn_blocking;

use super::greeting::start_unix_channel;
use super::gzip;
use super::payload::Payload;
use super::upload::Upload;
use crate::engine::compile::launcher::{self, BLOCK};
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

/// Sends all but the ranges that are `stored`, once `stage` has given the staging folder.
/// False if the host would not take it this way. An error is one of reading the payload.
pub(super) async fn store(
    connection: &dyn Connection,
    greeting: &str,
    stage: impl Future<Output = String>,
    stored: &[Range<u64>],
    upload: &Upload<'_>,
) -> Result<bool> {
    let payload = upload.payload;
    let missing = missing_ranges(stored, payload.size());
    let missing_size = missing.iter().map(|range| range.end - range.start).sum::<u64>();
    upload.go_back_to(payload.size() - missing_size);
    let wanted = match missing.len() {
        0 => return Ok(true),
        1 => (missing_size / SMALLEST_SHARE).max(1),
        count => count as u64,
    };
    let opening = (0..wanted.min(MOST_LANES)).map(|_| start_unix_channel(connection, greeting, false));
    let lanes: Vec<Process> = join_all(opening).await.into_iter().flatten().collect();
    if lanes.is_empty() {
        return Ok(false);
    }
    let stage = stage.await;

    let shares = share_out(missing, lanes.len());
    let sending = shares.into_iter().zip(lanes).map(|(share, Process { input, mut output })| {
        let (offset, stage) = (share.start, &stage);
        let part = payload.slice(share);
        // The lane's input ends when this does.
        let send = async move {
            let part = spawn_blocking(|| Payload { is_gzipped: gzip::is_worthwhile(&part), ..part }).await?;
            let is_open =
                input.send(launcher::lane_line(stage, offset, part.is_gzipped).into()).await.is_ok();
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

/// What `stored` does not cover. Each range starts at a whole block.
fn missing_ranges(stored: &[Range<u64>], size: u64) -> Vec<Range<u64>> {
    let mut stored = stored.to_vec();
    stored.sort_by_key(|range| range.start);
    let (mut missing, mut covered) = (Vec::new(), 0);
    for range in stored.into_iter().chain(std::iter::once(size..size)) {
        if range.start > covered {
            missing.push(covered / BLOCK * BLOCK..range.start);
        }
        covered = covered.max(range.end);
    }
    missing
}

/// At most one range for each lane. Together they cover what is missing.
fn share_out(mut missing: Vec<Range<u64>>, lanes: usize) -> Vec<Range<u64>> {
    if let [Range { start, end }] = missing[..] {
        let share = (end - start).div_ceil(lanes as u64).next_multiple_of(BLOCK);
        return (start..end).step_by(share as usize).map(|from| from..end.min(from + share)).collect();
    }
    if missing.len() > lanes {
        missing[lanes - 1].end = missing[missing.len() - 1].end;
        missing.truncate(lanes);
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_that_break_off_again_and_again_still_store_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let size = random.u64(1..40 * BLOCK);
            let mut stored: Vec<Range<u64>> = Vec::new();
            while let missing @ [_, ..] = &missing_ranges(&stored, size)[..] {
                let lanes = random.usize(1..=8);
                let shares = share_out(missing.to_vec(), lanes);
                assert!(shares.len() <= lanes && shares.iter().all(|share| share.start % BLOCK == 0));
                let is_cut = random.u8(..4) > 0;
                let mut reached =
                    |share: &Range<u64>| if is_cut { random.u64(share.clone()) } else { share.end };
                stored.extend(shares.iter().map(|share| share.start..reached(share)));
                assert!(is_cut || missing_ranges(&stored, size).is_empty());
            }
            let edges = stored.iter().map(|range| range.end).chain([0]).filter(|edge| *edge < size);
            assert!(edges.into_iter().all(|edge| stored.iter().any(|range| range.contains(&edge))));
        }
    }
}
