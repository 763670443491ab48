//! The reasons to end a run early that do not come from the host.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use humantime::format_duration;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub struct Stop {
    cancel: CancellationToken,
    run_timeout: Option<Duration>,
    started: OnceLock<Instant>,
}

pub fn idle_for(limit: Duration) -> String {
    format!("Stopped after idle_timeout ({}) with no output", format_duration(limit))
}

impl Stop {
    pub fn new(cancel: CancellationToken, run_timeout: Option<Duration>) -> Self {
        Self { cancel, run_timeout, started: OnceLock::new() }
    }

    /// Starts `run_timeout`, unless it is running.
    pub fn start_clock(&self) {
        self.started.get_or_init(Instant::now);
    }

    /// What remains of `run_timeout`.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.run_timeout?.saturating_sub(self.started.get()?.elapsed()))
    }

    pub fn is_due(&self) -> bool {
        self.cancel.is_cancelled() || self.time_left().is_some_and(|left| left.is_zero())
    }

    /// Resolves, with the reason, when the run must end.
    pub async fn due(&self) -> String {
        let Some((started, limit)) = self.started.get().zip(self.run_timeout) else {
            self.cancel.cancelled().await;
            return "Interrupted".into();
        };
        match self.cancel.run_until_cancelled(sleep_until(*started + limit)).await {
            Some(()) => format!("Stopped after run_timeout ({})", format_duration(limit)),
            None => "Interrupted".into(),
        }
    }

    /// Runs work that is safe to abandon.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.due() => Err(anyhow!(reason)),
            result = work => result,
        }
    }
}
