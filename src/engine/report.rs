//! What became of each step of a plan.

use std::time::Duration;

use anyhow::{Error, Result};
use bytes::Bytes;
use tokio::time::Instant;

use super::placing::Findings;
use crate::output::{Event, Verdict};
use crate::plan::Plan;

/// It is also the run's one record of how far it has got.
#[must_use = "a failure is in the report"]
pub struct Report {
    /// One for each step of the plan, in its order.
    pub steps: Vec<StepReport>,
    /// Why the run ended early. Its first line is a summary.
    pub error: Option<Error>,
}

#[derive(Clone)]
pub struct StepReport {
    pub id: String,
    pub label: String,
    /// `None` for a step that was not reached, or that was to run again.
    pub verdict: Option<Verdict>,
    pub exit_code: Option<i64>,
    /// How often it began.
    pub runs: u32,
    /// Of its last run.
    pub duration: Duration,
    /// The exact stdout of a step whose output is captured. It may be secret.
    pub value: Option<Bytes>,
    pub(super) findings: Findings,
    /// Whether the host has asked for more, so that its next beginning is not a new run.
    pub(super) is_suspended: bool,
    began: Option<Instant>,
    first_began: Option<Instant>,
}

impl Report {
    pub(super) fn new(plan: &Plan) -> Self {
        let steps = plan.outlines().into_iter().map(|outline| StepReport {
            id: outline.id.into(),
            label: outline.label.into(),
            verdict: None,
            exit_code: None,
            runs: 0,
            duration: Duration::ZERO,
            value: None,
            findings: Findings::default(),
            is_suspended: false,
            began: None,
            first_began: None,
        });
        Self { steps: steps.collect(), error: None }
    }

    pub fn step(&self, id: &str) -> Option<&StepReport> {
        self.steps.iter().find(|step| step.id == id)
    }

    /// The report of a run that succeeded, or else its error.
    pub fn into_result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    /// The first step that has not passed, or the number of steps.
    pub(super) fn next_step(&self) -> usize {
        self.steps.iter().take_while(|step| step.has_passed()).count()
    }

    /// How long ago the first step that has not passed first began.
    pub(super) fn time_in_next_step(&self) -> Duration {
        let began = self.steps.get(self.next_step()).and_then(|step| step.first_began);
        began.map(|began| began.elapsed()).unwrap_or_default()
    }

    pub(super) fn start_step(&mut self, index: usize, began: Instant) -> Option<Event> {
        // The host says nothing of a wait that it does not need.
        for earlier in self.steps[..index].iter_mut().rev().take_while(|step| step.verdict.is_none()) {
            earlier.verdict = Some(Verdict::Skipped);
        }
        let step = &mut self.steps[index];
        step.findings.same.clear();
        if std::mem::take(&mut step.is_suspended) {
            return None;
        }
        step.began = Some(began);
        step.first_began.get_or_insert(began);
        step.verdict = None;
        step.runs += 1;
        Some(Event::StepStarted { label: step.label.clone() })
    }

    pub(super) fn end_step(&mut self, index: usize, verdict: Verdict, exit_code: Option<i64>) -> Event {
        let step = &mut self.steps[index];
        step.verdict = Some(verdict);
        step.exit_code = exit_code;
        step.duration = step.began.map(|began| began.elapsed()).unwrap_or_default();
        Event::StepEnded { label: step.label.clone(), verdict, duration: step.duration }
    }
}

impl StepReport {
    pub fn has_passed(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Done | Verdict::Skipped))
    }
}
