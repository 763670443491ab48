//! Makes a running command's requests again when they break off, since its shell outlives a socket.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::shell::Shell;
use super::soap::{Fault, Reply, Request};
use crate::transport::{Exit, Output, Refusal, RefusalKind};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Repeater<'a> {
    shell: &'a Shell,
    output: &'a mpsc::Sender<Output>,
}

impl<'a> Repeater<'a> {
    pub fn new(shell: &'a Shell, output: &'a mpsc::Sender<Output>) -> Self {
        Self { shell, output }
    }

    /// An error is a fault, or the last cause once the connection's timeout has passed.
    pub async fn ask(&self, request: Request<'_>) -> Result<Reply> {
        let mut error = match self.shell.ask(request).await {
            Err(error) if Fault::code_of(&error).is_none() => error,
            answer => return answer,
        };
        let _ = self.output.send(Output::Interrupted(Exit::Lost(format!("{error:#}")).to_string())).await;
        let deadline = Instant::now() + self.shell.endpoint.timeout;
        self.shell.reset().await;
        let (mut pause, mut refused_logins) = (Duration::ZERO, 0);
        loop {
            // Windows locks an account after a few refusals.
            refused_logins += u32::from(is_refused_login(&error));
            if refused_logins > 1 || Instant::now() + pause >= deadline {
                return Err(error);
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2 + Duration::from_millis(100));
            // A request for a quiet command's output takes its time, so only the login has a deadline.
            let answer = match timeout_at(deadline, self.shell.channel()).await {
                Ok(Ok(channel)) => self.shell.ask_over(channel, request).await,
                Ok(Err(refusal)) => Err(refusal),
                Err(_) => return Err(error),
            };
            match answer {
                Err(next) if Fault::code_of(&next).is_none() => error = next,
                answer => return self.resume(answer).await,
            }
        }
    }

    async fn resume(&self, answer: Result<Reply>) -> Result<Reply> {
        let fault = answer.as_ref().err().and_then(Fault::code_of);
        let is_shell_alive = matches!(fault, None | Some(Fault::TIMED_OUT | Fault::BUSY | Fault::TOO_LARGE));
        if is_shell_alive {
            let _ = self.output.send(Output::Resumed).await;
        }
        answer
    }
}

fn is_refused_login(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<Refusal>().map(|refusal| refusal.kind);
    matches!(kind, Some(RefusalKind::Login | RefusalKind::Fatal))
}
