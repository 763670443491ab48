//! Follows the steps by their markers.

use tokio::time::Instant;

use super::{DAMAGED, Monitor, Phase, RunningStep};
use crate::engine::compile::CompileInput;
use crate::engine::wire::markers::{Marker, StepExit};
use crate::engine::wire::update::Update;
use crate::engine::wire::{Ending, Loss};
use crate::plan::{OutputTarget, Step, Task};

impl Monitor<'_> {
    pub fn receive_marker(&mut self, marker: Marker, now: Instant) {
        // A value may be secret.
        if !matches!(marker, Marker::Data(_)) {
            tracing::debug!("host reports {marker:?}");
        }
        if let Some(held) =
            self.clixml.as_mut().map(|[stdout, _]| stdout.finish()).filter(|held| !held.is_empty())
        {
            self.updates.push(Update::Text(held));
        }
        let awaited_pong = std::mem::take(&mut self.awaits_pong);
        match (marker, &mut self.phase) {
            (Marker::Hello(boot_id), Phase::Starting) => {
                self.phase = Phase::Staging { recent_text: Vec::new(), was_asked: false };
                self.updates.push(Update::BootId(boot_id));
            }
            (Marker::Stage(stage), Phase::Staging { .. }) => self.updates.push(Update::Stage(stage)),
            (Marker::Queued, Phase::Staging { .. }) => self.updates.push(Update::Queued),
            (Marker::Staged, Phase::Staging { .. }) => {
                self.is_held = true;
                self.updates.push(Update::TerminalWanted);
            }
            (Marker::Damaged, Phase::Staging { .. }) => {
                self.phase = Phase::Decided(Ending::NotStarted(DAMAGED.into()));
            }
            (Marker::Running, Phase::Staging { .. }) => self.go_on_to(self.input.first_index),
            (Marker::Invalid(script), Phase::Running { .. }) if script < self.input.syntax_checks.len() => {
                self.phase = Phase::Decided(Ending::Invalid { script });
                self.updates.push(Update::SyntaxError);
            }
            (Marker::Begin(index), Phase::Running { next }) if may_begin(self.input, index, *next) => {
                self.phase = Phase::InStep(RunningStep {
                    index,
                    began: now,
                    is_in_command: self.step(index).command().is_some_and(|command| command.unless.is_some()),
                    places_files: matches!(self.step(index).task, Task::Place(_)),
                    value: Vec::new(),
                    is_value_whole: false,
                });
                self.updates.push(Update::StepStarted(index));
            }
            (Marker::Launch, Phase::InStep(step)) => {
                step.is_in_command = true;
                self.updates.push(Update::CommandStarted);
            }
            (Marker::Preparing, Phase::InStep(step)) => step.is_in_command = false,
            (Marker::Held, Phase::InStep(step)) => {
                self.is_held = self.input.step(step.index).is_some_and(Step::only_waits)
            }
            (Marker::Pong, _) if awaited_pong => self.stop_as_idle(),
            (Marker::Stopping, _) => self.updates.push(Update::Stopping),
            (Marker::Unfollowed, Phase::Running { .. }) => {
                self.phase = Phase::Decided(Ending::Broken { step: None, loss: Loss::Abandoned });
            }
            (Marker::Skip, Phase::InStep(RunningStep { index, .. })) => {
                let index = *index;
                self.updates.push(Update::StepSkipped(index));
                self.go_on_to(index + 1);
            }
            (Marker::Same(numbers), Phase::InStep(step)) => {
                self.updates.push(Update::Same(step.index, numbers))
            }
            (Marker::Ask, Phase::InStep(step)) if step.places_files => {
                self.phase = Phase::Decided(Ending::Asked { step: step.index, listing: step.take_value() });
            }
            (Marker::Unsettled, Phase::InStep(_)) => self.updates.push(Update::Unsettled),
            (Marker::Restored, Phase::InStep(_)) => self.updates.push(Update::Restored),
            (Marker::Unrestored(journal), Phase::InStep(_)) => self.updates.push(Update::Unrestored(journal)),
            (Marker::Sum(hash), Phase::InStep(_)) => self.updates.push(Update::Sum(hash)),
            (Marker::Data(bytes), Phase::InStep(step)) if step.has_room() => step.value.extend(bytes),
            (Marker::Value(size), Phase::InStep(step)) => step.is_value_whole = step.value.len() == size,
            (Marker::Exit(exit, index), Phase::InStep(step))
                if index.is_none_or(|index| index == step.index) =>
            {
                self.receive_exit(exit);
            }
            (Marker::Before(index), Phase::Running { next }) if index == *next => {}
            // The markers that would have made us release the run are lost.
            (Marker::Before(_), Phase::Staging { .. } | Phase::Running { .. } | Phase::InStep(_)) => {
                self.updates.push(Update::Dismiss);
            }
            (Marker::Fail(cause), Phase::InStep(step)) => {
                self.phase = Phase::Decided(Ending::Failed { step: step.index, cause });
            }
            (Marker::Fail(cause), Phase::Staging { .. } | Phase::Running { .. }) => {
                self.phase = Phase::Decided(Ending::StagingFailed);
                self.updates.push(Update::Text(cause.into()));
            }
            (Marker::Leftover(path), _) => self.updates.push(Update::Leftover(path)),
            (Marker::Ended, _) => {
                self.closing.is_cleaned_up = true;
                self.updates.push(Update::CleanedUp);
            }
            (Marker::Drained, _) => self.closing.is_drained = true,
            // A marker that is out of turn proves nothing.
            _ => {}
        }
    }

    fn receive_exit(&mut self, exit: StepExit) {
        let Phase::InStep(running) = &mut self.phase else { return };
        let (index, value) = (running.index, running.take_value());
        let step = self.step(index);
        let has_passed = !exit.is_early && step.policy().passing_codes().contains(&exit.code);
        if !has_passed && step.only_waits() {
            self.phase = Phase::Decided(Ending::NotStarted("a signal ended the wait on the host".into()));
        } else if !has_passed {
            self.phase = Phase::Decided(Ending::Exited { step: index, exit });
        } else if value.is_none()
            && step.command().is_some_and(|command| command.output == OutputTarget::Captured)
        {
            self.phase = Phase::Decided(Ending::Failed { step: index, cause: String::new() });
            self.updates.push(Update::Stop("A value did not arrive whole".into()));
        } else {
            self.updates.push(Update::StepPassed { step: index, code: exit.code, value });
            self.go_on_to(index + 1);
        }
    }

    fn release(&mut self, index: usize) {
        if std::mem::take(&mut self.is_held) {
            self.updates.push(Update::Release(index));
        }
    }

    fn go_on_to(&mut self, index: usize) {
        self.release(index);
        self.phase = if self.input.step(index).is_some() {
            Phase::Running { next: index }
        } else {
            Phase::Decided(Ending::Completed)
        };
    }
}

/// Steps begin in turn. The host passes in silence only over a wait that it does not need.
fn may_begin(input: &CompileInput, index: usize, next: usize) -> bool {
    let is_wait = |index| input.step(index).is_some_and(|step| matches!(step.task, Task::AwaitFirstBoot(_)));
    index >= next && input.step(index).is_some() && (next..index).all(is_wait)
}
