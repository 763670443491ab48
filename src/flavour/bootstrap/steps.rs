//! Turns `step` blocks into steps. What a block does not set comes from the provisioner.

use super::arguments::StepBlock;
use super::changes::FileSteps;
use super::{Planner, Scope};
use crate::plan::{Command, ExitPolicy, Step};
use crate::schema::{ArgumentPath, Diagnostics, Switch};

impl Planner<'_> {
    pub(super) fn step_blocks(&mut self, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let mut steps = Vec::new();
        for (index, block) in self.arguments.step.iter().enumerate() {
            let path = ArgumentPath::element("step", index);
            steps.extend(diagnostics.within(path, |diagnostics| self.step_block(index, block, diagnostics)));
        }
        steps
    }

    fn step_block(&mut self, index: usize, block: &StepBlock, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let scope = Scope {
            prefix: format!("step[{index}]."),
            environment: self.environment(&block.environment),
            elevated: block.sudo.map(|Switch(sudo)| sudo && !self.target.is_root),
            run_as: block.run_as.clone().or(self.arguments.run_as.clone()),
            working_directory: block.working_directory.clone().or(self.arguments.working_directory.clone()),
        };
        let FileSteps { early, late } = self.file_steps(&block.file, &scope, diagnostics);
        let mut steps = [early, late].concat();

        if let Some(script) = self.script(block.script.as_deref(), block.inline.as_deref(), diagnostics) {
            let label = block.name.as_ref().map_or(format!("Step {}", index + 1), |name| name.0.clone());
            let unless = block.unless.as_ref().map(|test| self.inline(std::slice::from_ref(test)));
            let command = Command { script, unless, policy: self.policy(block), ..Command::default() };
            steps.push(self.users_step(scope.id("run"), label, command, &scope));
        }
        if let Some(first) = steps.first_mut() {
            first.logs_in_again = block.reconnect;
        }
        steps
    }

    fn policy(&self, block: &StepBlock) -> ExitPolicy {
        let outer = self.arguments.options.exit_policy();
        ExitPolicy {
            accept: block.accept_exit_codes.clone().unwrap_or(outer.accept),
            retry: block.retry_on_exit_code.clone().unwrap_or(outer.retry),
            max_retries: block.max_retries.unwrap_or(outer.max_retries),
            wait: block.wait_for_retry.map_or(outer.wait, |wait| wait.0),
            expect_reboot: block.expect_reboot,
            ..outer
        }
    }
}
