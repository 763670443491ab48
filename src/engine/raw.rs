//! Runs commands on a device that has no shell to script: each is sent as it is.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout, timeout_at};

use super::execution::{Ending, Execution};
use super::markers::StepExit;
use super::program::Terminal;
use super::stop;
use crate::event::{Event, Verdict};
use crate::plan::Command;
use crate::transport::{Exit, Output, Process};

/// How long a command's children may hold its output after it has ended.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

impl Execution<'_> {
    pub async fn run_raw(mut self, command: &Command, lines: &[String]) -> Result<Ending> {
        let label = &self.order.steps[0].label;
        self.facts.step_began = Some(Instant::now());
        self.events.emit(Event::StepStarted { label: label.clone() }).await;
        self.transcript.begin(Some(command.audience.clone())).await;
        for (entry, line) in (1..).zip(lines) {
            let exit = self.stop.guard(self.send(line)).await;
            let exit = exit.map_err(|reason| self.transcript.failure(format!("{reason:#}"), ""))?;
            self.transcript.finish().await;
            match exit {
                Exit::Code(code) if command.policy.passing_codes().contains(&code) => {}
                Exit::Code(code) => {
                    let earlier: usize = lines[..entry - 1].iter().map(|text| text.split('\n').count()).sum();
                    let (line, is_early) = (Some(earlier + 1), entry < lines.len());
                    let exit = StepExit { code, line, is_early, is_from_check: false };
                    return Ok(Ending::Exited { step: 0, exit });
                }
                other => return Ok(Ending::Broken { step: Some(0), cause: other.to_string() }),
            }
        }
        self.events.emit(self.facts.step_ended(label, Verdict::Done)).await;
        Ok(Ending::Completed)
    }

    async fn send(&mut self, line: &str) -> Result<Exit> {
        let terminal = self.order.terminal == Terminal::ForCommands;
        let Process { input, mut output } = self.connection.start(line, terminal).await?;
        drop(input);
        let idle = self.settings.idle_timeout.unwrap_or(Duration::MAX);
        let exit = loop {
            match timeout(idle, output.recv()).await {
                Ok(Some(Output::Stdout(bytes) | Output::Stderr(bytes))) => self.transcript.push(&bytes).await,
                Ok(Some(Output::Exit(exit))) => break exit,
                Ok(None) | Err(_) => return Err(stop::idle_for(idle)),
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
