//! Runs commands on a device that has no shell to script: each is sent as it is.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Ending, Execution, Loss, StepExit};
use crate::engine::stop;
use crate::output::Verdict;
use crate::plan::{Entries, ExitPolicy, OutputTarget};
use crate::transport::{Exit, Output, Process};

/// How long a command's children may hold its output after it has ended.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

impl Execution<'_> {
    pub async fn run_raw(mut self, Entries(entries): &Entries, policy: &ExitPolicy) -> Ending {
        if let Some(started) = self.report.start_step(0, Instant::now()) {
            self.events.emit(started).await;
        }
        self.transcript.begin_step(&OutputTarget::Console).await;
        self.transcript.begin_users_output();
        let (mut line, mut last_code) = (1, 0);
        for (number, entry) in (1..).zip(entries) {
            let exit = match self.stop.guard(self.send(entry)).await {
                Ok(exit) => exit,
                Err(error) => {
                    return Ending::Stopped { reason: format!("{error:#}"), step: None, is_confirmed: false };
                }
            };
            self.transcript.finish().await;
            match exit {
                Exit::Code(code) if policy.passing_codes().contains(&code) => last_code = code,
                Exit::Code(code) => {
                    let exit = StepExit {
                        code,
                        line: Some(line),
                        is_early: number < entries.len(),
                        is_from_check: false,
                    };
                    return Ending::Exited { step: 0, exit };
                }
                other => return Ending::Broken { step: Some(0), loss: Loss::Session(other.to_string()) },
            }
            line += entry.split('\n').count();
        }
        self.end_step(0, Verdict::Done, Some(last_code)).await;
        Ending::Completed
    }

    async fn send(&mut self, line: &str) -> Result<Exit> {
        let Process { input, mut output } = self.connection.start(line, self.settings.pty).await?;
        drop(input);
        let idle = self.settings.idle_timeout.unwrap_or(Duration::MAX);
        let exit = loop {
            match timeout(idle, output.recv()).await {
                Ok(Some(Output::Stdout(bytes) | Output::Stderr(bytes))) => self.transcript.push(&bytes).await,
                Ok(Some(Output::Interrupted(cause))) => {
                    self.events.notice(format!("Some output may be missing here, because {cause}")).await;
                }
                Ok(Some(Output::Resumed)) => {}
                Ok(Some(Output::Exit(exit))) => break exit,
                Ok(None) | Err(_) => return Err(anyhow!(stop::idle_for(idle))),
            }
        };
        let deadline = Instant::now() + DRAIN_GRACE;
        while Instant::now() < deadline
            && let Ok(Some(Output::Stdout(bytes) | Output::Stderr(bytes))) =
                timeout_at(deadline, output.recv()).await
        {
            self.transcript.push(&bytes).await;
        }
        Ok(exit)
    }
}
