//! Tries a transport again and again until the connection's timeout.

use std::time::Duration;

use anyhow::{Result, anyhow};
use humantime::format_duration;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Connection, Refusal, RefusalKind, Transport};
use crate::output::{Event, Events};

pub struct Dialer {
    transport: Box<dyn Transport>,
    pub timeout: Duration,
    max_login_attempts: Option<u32>,
    announced: bool,
    last_reason: Option<String>,
}

impl Dialer {
    pub fn new(transport: Box<dyn Transport>, timeout: Duration, logins: Option<u32>) -> Self {
        Self { transport, timeout, max_login_attempts: logins, announced: false, last_reason: None }
    }

    pub async fn connect(&mut self, deadline: Instant, events: &Events) -> Result<Box<dyn Connection>> {
        if !std::mem::replace(&mut self.announced, true) {
            let target = self.transport.to_string();
            events.emit(Event::Connecting { target }).await;
        }
        self.dial(deadline, events, true).await
    }

    /// Connects after a lost link, over a new route and without a word about each attempt.
    pub async fn reconnect(&mut self, deadline: Instant, events: &Events) -> Result<Box<dyn Connection>> {
        self.transport.reset().await;
        self.dial(deadline, events, false).await
    }

    async fn dial(
        &mut self,
        deadline: Instant,
        events: &Events,
        tells_why: bool,
    ) -> Result<Box<dyn Connection>> {
        let (mut attempts, mut refused_logins) = (0_u32, 0);
        let mut cause = String::from("no answer");
        while Instant::now() < deadline {
            attempts += 1;
            let Refusal { kind, reason } = match timeout_at(deadline, self.transport.attempt(events)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(refusal)) => refusal,
                Err(_) => break,
            };
            tracing::debug!("attempt {attempts} failed ({kind:?})");
            refused_logins += u32::from(kind == RefusalKind::Login);
            let out_of_logins = kind == RefusalKind::Login
                && self.max_login_attempts.is_some_and(|most| refused_logins >= most);
            if kind == RefusalKind::Fatal || out_of_logins {
                let limit = if out_of_logins { " within max_login_attempts" } else { "" };
                return Err(anyhow!("Cannot connect to {}{limit}\n{reason}", self.transport));
            }
            if tells_why {
                self.announce_wait(&reason, events).await;
            }
            cause = reason;
            sleep_until(deadline.min(Instant::now() + pause(kind, refused_logins))).await;
        }
        Err(anyhow!(
            "Cannot connect to {} within {}\nAttempts: {attempts}. Last cause: {cause}",
            self.transport,
            format_duration(self.timeout),
        ))
    }

    /// Says why we are waiting, unless that was the last thing said.
    pub async fn announce_wait(&mut self, reason: &str, events: &Events) {
        if self.last_reason.as_deref() != Some(reason) {
            self.last_reason = Some(reason.into());
            events.emit(Event::Waiting { reason: reason.into() }).await;
        }
    }
}

fn pause(kind: RefusalKind, refused_logins: u32) -> Duration {
    let seconds = match kind {
        RefusalKind::Login => f64::from(1 << (refused_logins - 1).min(3)),
        RefusalKind::Costly => 1.0,
        _ => 0.1,
    };
    // Jitter keeps a fleet from knocking on one bastion in step.
    Duration::from_secs_f64(seconds * (1.0 + fastrand::f64() / 4.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// OpenSSH adds five seconds of penalty for a failed login, and refuses a source at fifteen.
    #[test]
    fn refused_logins_stay_under_opensshs_penalty_threshold() {
        let mut penalty = 0.0_f64;
        for refused in 1..100 {
            penalty += 5.0;
            assert!(penalty <= 15.0, "{penalty} after {refused} logins");
            penalty = (penalty - pause(RefusalKind::Login, refused).as_secs_f64()).max(0.0);
        }
    }
}
