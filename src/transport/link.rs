//! A byte stream that cannot hang: it fails once its peer falls silent or its owner is gone.
//!
//! russh counts unanswered keepalives only between writes, so a link that dies under a full send
//! buffer would block for the quarter of an hour that TCP takes to give up.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use crate::net::Stream;

pub const KEEPALIVE: Duration = Duration::from_secs(2);
/// Silence is counted in ticks, so time in which this process was suspended is not held
/// against the peer.
const SILENT_TICKS: u32 = 22;

pub struct Link {
    stream: Stream,
    ticks: Interval,
    silent_ticks: Arc<AtomicU32>,
    is_write_blocked: bool,
    abandoned: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// Its link works for as long as this is kept.
pub struct LinkGuard {
    silent_ticks: Arc<AtomicU32>,
    _abandon: DropGuard,
}

impl LinkGuard {
    /// Resolves once the peer has said nothing for this long.
    pub async fn silent_for(&self, limit: Duration) {
        while KEEPALIVE * self.silent_ticks.load(Relaxed) < limit {
            sleep(KEEPALIVE / 4).await;
        }
    }
}

impl Link {
    pub fn new(stream: Stream) -> (Self, LinkGuard) {
        let mut ticks = interval_at(Instant::now() + KEEPALIVE, KEEPALIVE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (token, silent_ticks) = (CancellationToken::new(), Arc::<AtomicU32>::default());
        let abandoned = Box::pin(token.clone().cancelled_owned());
        let guard = LinkGuard { silent_ticks: silent_ticks.clone(), _abandon: token.drop_guard() };
        (Self { stream, ticks, silent_ticks, is_write_blocked: false, abandoned }, guard)
    }

    fn guard<T>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            return poll;
        }
        if self.abandoned.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        while self.ticks.poll_tick(cx).is_ready() {
            self.silent_ticks.fetch_add(1, Relaxed);
        }
        if self.silent_ticks.load(Relaxed) < SILENT_TICKS {
            return Poll::Pending;
        }
        let silence = (KEEPALIVE * SILENT_TICKS).as_secs();
        let message = format!("the host has not answered for {silence} seconds");
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, message)))
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if poll.is_ready() {
            self.silent_ticks.store(0, Relaxed);
        }
        self.guard(cx, poll)
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        // Room in a buffer that was full is an answer too, and russh does not read while it writes.
        if std::mem::replace(&mut self.is_write_blocked, poll.is_pending()) && poll.is_ready() {
            self.silent_ticks.store(0, Relaxed);
        }
        self.guard(cx, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        self.guard(cx, poll)
    }

    /// Dropping the stream closes it. russh would lose a session's own error to one from here.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_takes_data_slowly_is_alive_until_it_stops() {
        let (ours, mut theirs) = duplex(1);
        let (mut link, _guard) = Link::new(Box::new(ours));
        let take = async {
            for _ in 0..20 {
                sleep(Duration::from_secs(10)).await;
                theirs.read_u8().await.unwrap();
            }
            std::future::pending().await
        };
        let send = async {
            link.write_all(&[0; 20]).await.unwrap();
            link.write_all(&[0; 20]).await.unwrap_err()
        };
        let error: io::Error = tokio::select! { error = send => error, never = take => never };
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
