//! Runs a block's downloads once its job has ended.

use std::path::Path;

use anyhow::Result;

use super::claims;
use crate::engine::Session;
use crate::flavour::Fetch;
use crate::plan::{Plan, Step};

pub struct Downloads {
    pub fetches: Vec<Fetch>,
    pub elevated: bool,
}

impl Downloads {
    /// Fails if another host writes one of the destinations.
    pub fn claim(&self, folder: &Path, host: &str) -> Result<()> {
        let mut destinations = self.fetches.iter().flat_map(|fetch| &fetch.destinations);
        destinations.try_for_each(|destination| claims::claim(folder, destination, host))
    }

    /// `result` is the job's. A failure stays the error, whatever becomes of the downloads after it.
    pub async fn run_after(self, mut result: Result<()>, session: &mut Session) -> Result<()> {
        let plan = |steps: Vec<Step>| Plan::Steps { elevated: self.elevated, steps };
        let mut tried = 0;
        if result.is_ok() && !self.fetches.is_empty() {
            let report =
                session.run(&plan(self.fetches.iter().map(|fetch| fetch.step.clone()).collect())).await;
            tried = report.steps.iter().take_while(|step| step.runs > 0).count();
            result = report.into_result().map(drop);
        }
        // Each runs by itself, so that a log that was never written does not cost the others.
        for fetch in self.fetches.iter().skip(tried).filter(|fetch| fetch.follows_failure) {
            if session.can_go_on_after_failure()
                && let Err(error) = session.run(&plan(vec![fetch.step.clone()])).await.into_result()
            {
                session.events.warn(format!("{error:#}"));
            }
        }
        result
    }
}
