//! The work on the host, in the parts that registration comes between.

use std::borrow::Cow;

use anyhow::Result;
use async_trait::async_trait;

use super::install::PACKAGE;
use crate::engine::{Report, Session};
use crate::flavour::Job;
use crate::output::Verdict;
use crate::plan::{Body, Command, Plan, Script, Step, Tree};

/// The id of the step that writes the configuration, and with it the node's key.
pub const CONFIGURATION: &str = "configuration";
const PACKAGE_CHECK: &str = "package_check";

#[derive(Clone)]
pub struct Steps {
    pub elevated: bool,
    pub ready: Vec<Step>,
    pub install: Vec<Step>,
    pub files: Tree,
    pub converge: Vec<Step>,
}

#[async_trait]
impl Job for Steps {
    fn plan(&self) -> Cow<'_, Plan> {
        let mut all = self.clone();
        let steps = [self.ready.clone(), all.take_setup(), all.converge].concat();
        Cow::Owned(Plan::Steps { elevated: self.elevated, steps })
    }

    async fn apply(mut self: Box<Self>, session: &mut Session) -> Result<()> {
        self.begin(session).await?;
        let steps = [self.take_setup(), std::mem::take(&mut self.converge)].concat();
        self.run(session, steps).await.into_result().map(drop)
    }
}

impl Steps {
    pub async fn run(&self, session: &mut Session, steps: Vec<Step>) -> Report {
        session.run(&Plan::Steps { elevated: self.elevated, steps }).await
    }

    /// What is left of installing, and the files.
    pub fn take_setup(&mut self) -> Vec<Step> {
        let files = Step::place(CONFIGURATION, "Write the configuration", std::mem::take(&mut self.files));
        self.install.drain(..).chain([files]).collect()
    }

    /// Waits until the host is ready, and finds out what it needs.
    pub async fn begin(&mut self, session: &mut Session) -> Result<()> {
        if !self.ready.is_empty() {
            self.run(session, self.ready.clone()).await.into_result().map(drop)?;
        }
        self.drop_needless_upload(session).await
    }

    /// One more round trip is cheaper than sending a package that is not needed.
    async fn drop_needless_upload(&mut self, session: &mut Session) -> Result<()> {
        let uploads = |command: &&Command| command.scratch_files.iter().any(|(name, _)| name == PACKAGE);
        let Some(install) = self.install.last().and_then(Step::command).filter(uploads) else {
            return Ok(());
        };
        // Only the guard matters, so the script is an empty line.
        let check = Command {
            script: Script { body: Body::Whole("\n".into()), ..install.script.clone() },
            unless: install.unless.clone(),
            environment: install.environment.clone(),
            ..Command::default()
        };
        let check = Step::run(PACKAGE_CHECK, "Check whether to upload the package", check);
        let report = self.run(session, vec![check]).await.into_result()?;
        if report.step(PACKAGE_CHECK).is_some_and(|step| step.verdict == Some(Verdict::Skipped)) {
            self.install.clear();
        }
        Ok(())
    }
}
