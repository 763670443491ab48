//! `tfboot plan`, `apply`, `destroy` and `inventory`.

use std::io::{IsTerminal, Write, stderr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::passed::{Passed, TAKEN_OVER};
use super::plugins::{PluginLinks, join_recorded_folders};
use crate::base::os;
use crate::ui::printer::{complain, prompt};
use crate::ui::run::Run;
use crate::ui::view::{Style, View};
use crate::ui::{inventory, report};
use crate::workspace::{Error, Operation, Options, Plan, Workspace};

const FRAME: Duration = Duration::from_millis(100);
const UNATTENDED: Duration = Duration::from_secs(30);
/// Terraform's options that the apply of a saved plan takes too.
const FOR_APPLY: [&str; 4] = ["parallelism", "lock", "lock-timeout", "backup"];
const VARIABLES: [&str; 2] = ["var", "var-file"];
const FOR_INIT_ONLY: [&str; 5] = ["backend-config", "reconfigure", "upgrade", "lockfile", "plugin-dir"];
/// Planned actions that change no real object, and so get no line in the view.
const STATE_ONLY_ACTIONS: [&str; 5] = ["read", "move", "noop", "import", "remove"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    program: Program,
    /// Print JSON: the events one a line, or the inventory
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with the plan, a timeline and each host's output
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Mask the value of this environment variable everywhere; may be repeated
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Arguments for Terraform, such as -var-file=prod.tfvars or -parallelism=30
    #[arg(last = true)]
    terraform_arguments: Vec<String>,
}

#[derive(clap::Args)]
pub struct Applying {
    /// Apply without asking
    #[arg(long)]
    pub auto_approve: bool,
    #[command(flatten)]
    pub arguments: Arguments,
}

#[derive(Clone, Copy)]
pub enum Goal {
    Plan,
    Apply { asks: bool, destroys: bool },
    Inventory { planned: bool },
}

pub struct Driver {
    workspace: Workspace,
    view: Arc<Mutex<View>>,
    arguments: Arguments,
    passed: Passed,
    interrupted: CancellationToken,
    /// The latest plan as it was shown.
    plan_text: String,
}

impl Driver {
    pub async fn run(arguments: Arguments, goal: Goal) -> Result<()> {
        let own_variable = match goal {
            Goal::Apply { destroys: true, .. } => Some("TF_CLI_ARGS_destroy"),
            Goal::Apply { .. } => Some("TF_CLI_ARGS_apply"),
            // Terraform's plan reads its own.
            Goal::Plan | Goal::Inventory { .. } => None,
        };
        let passed = Passed::new(own_variable, &arguments.terraform_arguments)?;
        let view = Arc::new(Mutex::new(View::new(arguments.json)));
        let shown = view.clone();
        let mut builder = arguments
            .program
            .workspace_here()
            .on_event(move |event| shown.lock().expect("no holder panics").show(&event));
        for name in TAKEN_OVER {
            builder = builder.environment(name, "");
        }
        for name in &arguments.secret {
            builder = builder.secret(
                std::env::var(name)
                    .ok()
                    .context("--secret takes the name of an environment variable that is set")?,
            );
        }
        let (interrupted, mut interrupts) = (CancellationToken::new(), os::interrupts()?);
        let signalled = interrupted.clone();
        tokio::spawn(async move {
            tokio::select! { _ = interrupts.recv() => {}, _ = os::terminated() => {} }
            signalled.cancel();
        });
        let workspace = builder.build()?;
        Self { workspace, view, arguments, passed, interrupted, plan_text: String::new() }.pursue(goal).await
    }

    async fn pursue(mut self, goal: Goal) -> Result<()> {
        let is_configuration = |name: &str| {
            [".tf", ".tf.json", ".tofu", ".tofu.json"].iter().any(|ending| name.ends_with(ending))
        };
        let has_configuration = std::fs::read_dir(".")?
            .flatten()
            .any(|entry| is_configuration(&entry.file_name().to_string_lossy()));
        ensure!(has_configuration, "this folder holds no Terraform configuration");
        // A path that will not do must not be found out after the apply.
        let report = self.arguments.report.as_deref().map(report::Destination::new).transpose()?;
        let _plugins = PluginLinks::new(&self.workspace.data_folder())?;

        let result = self.reach(goal).await;
        if let Some(report) = report {
            let view = self.view();
            match report.write(&self.plan_text, view.run.as_ref(), result.as_ref().err()) {
                Ok(path) => view.tell(format_args!("Report: {}", path.display())),
                Err(error) if result.is_ok() => return Err(error),
                Err(error) => complain(format_args!("tfboot: {error:#}")),
            }
        }
        result
    }

    async fn reach(&mut self, goal: Goal) -> Result<()> {
        if let Goal::Inventory { .. } = goal {
            self.view().be_quiet();
        }
        self.finish(self.workspace.init(self.loading_options(&FOR_INIT_ONLY).await?)?).await?;
        join_recorded_folders(&self.workspace.data_folder())?;
        match goal {
            Goal::Plan => self.plan_and_show(false, true).await.map(drop),
            Goal::Apply { asks, destroys } => self.apply_until_done(asks, destroys).await,
            Goal::Inventory { planned } => {
                let plan = if planned { Some(self.plan(false).await?) } else { None };
                let found = self
                    .finish(self.workspace.inventory(plan.as_ref(), self.loading_options(&[]).await?)?)
                    .await?;
                inventory::print(&found, self.arguments.json);
                Ok(())
            }
        }
    }

    async fn apply_until_done(&mut self, asks: bool, destroys: bool) -> Result<()> {
        let can_ask = std::io::stdin().is_terminal() && stderr().is_terminal();
        loop {
            let plan = self.plan_and_show(destroys, asks).await?;
            if !plan.has_changes {
                return Ok(());
            }
            ensure!(
                !asks || can_ask,
                "there is no terminal to ask on; pass --auto-approve to apply this plan"
            );
            ensure!(
                !asks || self.confirm("Apply this plan? Only \"yes\" does: ", &["yes"]).await?,
                "nothing was applied"
            );
            match self.apply(&plan).await {
                // The summary has said what went wrong.
                Err(Error::Failed { diagnostics, .. })
                    if diagnostics.iter().all(|error| self.was_summarised(error))
                        && !diagnostics.is_empty() => {}
                other => return Ok(other?),
            }
            // With --auto-approve nobody may be there to answer.
            let patience = if asks { Duration::MAX } else { UNATTENDED };
            let offer =
                tokio::time::timeout(patience, self.confirm("Plan again and retry? [y/N] ", &["y", "yes"]));
            if !can_ask || !offer.await.unwrap_or(Ok(false))? {
                return Err(anyhow!("the apply failed"));
            }
        }
    }

    fn was_summarised(&self, error: &crate::workspace::Diagnostic) -> bool {
        self.view().run.as_ref().is_some_and(|run| {
            let host = error.address.as_ref().and_then(|address| run.hosts.get(address));
            host.is_some() || run.diagnostics.iter().any(|(_, shown)| shown == error)
        })
    }

    async fn plan(&self, destroys: bool) -> Result<Plan, Error> {
        self.view().planned.clear();
        let mut options = self.passed.options(|name| !FOR_INIT_ONLY.contains(&name));
        options.arguments.extend(destroys.then(|| "-destroy".into()));
        self.finish(self.workspace.plan(options)?).await
    }

    /// The whole plan takes one more run of Terraform, so it is fetched only for a reader.
    async fn plan_and_show(&mut self, destroys: bool, has_reader: bool) -> Result<Plan> {
        let plan = self.plan(destroys).await?;
        let is_json = self.view().style == Style::Json;
        self.plan_text = if !plan.has_changes {
            "No changes.".into()
        } else if has_reader && (!is_json || stderr().is_terminal()) || self.arguments.report.is_some() {
            self.finish(self.workspace.show(&plan, self.loading_options(&[]).await?)?).await?
        } else {
            let lines: Vec<String> =
                self.view().planned.iter().map(|(action, address)| format!("  {action} {address}")).collect();
            let (lines, counts) = (lines.join("\n"), plan.changes);
            format!(
                "{lines}\nPlan: {} to add, {} to change, {} to destroy.",
                counts.add, counts.change, counts.remove
            )
        };
        self.view().tell(&self.plan_text);
        Ok(plan)
    }

    async fn apply(&self, plan: &Plan) -> Result<(), Error> {
        let repeats_variables =
            self.finish(self.workspace.version(Options::default())?).await?.applies_with_variables();
        let options = self
            .passed
            .options(|name| FOR_APPLY.contains(&name) || repeats_variables && VARIABLES.contains(&name));
        {
            let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
            let mut view = self.view();
            let mut run = Run::new(
                self.workspace.data_folder().join("tfboot").join(time),
                self.arguments.report.is_some(),
            );
            run.planned = view
                .planned
                .iter()
                .filter(|(action, _)| !STATE_ONLY_ACTIONS.contains(&action.as_str()))
                .count();
            (view.run, view.is_applying) = (Some(run), true);
        }
        let applied = self.finish(self.workspace.apply(plan, options)?).await;
        self.view().summarise();
        applied.map(drop)
    }

    /// Waits for an operation, redraws meanwhile, and passes Ctrl-C on.
    async fn finish<T>(&self, mut operation: Operation<T>) -> Result<T, Error> {
        let mut frames = tokio::time::interval(FRAME);
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_stopping = self.view().is_stopping;
            if is_stopping {
                operation.cancel();
            }
            tokio::select! {
                biased;
                () = self.interrupted.cancelled(), if !is_stopping => {
                    let mut view = self.view();
                    view.is_stopping = true;
                    if view.style != Style::Live || !view.is_applying {
                        complain("Stopping, once Terraform has saved its state...");
                    }
                }
                outcome = &mut operation => {
                    if let Some(state) = outcome.state.filter(|_| outcome.is_only_copy) {
                        keep_only_copy(&state);
                    }
                    return outcome.result;
                }
                _ = frames.tick() => self.view().draw(),
            }
        }
    }

    async fn confirm(&self, question: &str, agreements: &[&str]) -> Result<bool> {
        prompt(format!("\n{question}"));
        let reading = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
        let answer = self
            .interrupted
            .run_until_cancelled(reading)
            .await
            .ok_or(Error::Cancelled { was_killed: false })??;
        Ok(answer
            .transpose()?
            .is_some_and(|answer| agreements.contains(&answer.trim().to_lowercase().as_str())))
    }

    /// For a command that only loads the configuration. Arguments that no command takes fail here.
    async fn loading_options(&self, more: &[&str]) -> Result<Options, Error> {
        let takes_variables =
            self.finish(self.workspace.version(self.passed.options(|_| true))?).await?.loads_with_variables();
        Ok(self.passed.options(|name| more.contains(&name) || takes_variables && VARIABLES.contains(&name)))
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().expect("no holder panics")
    }
}

fn keep_only_copy(state: &[u8]) {
    let save = || -> std::io::Result<PathBuf> {
        let mut file = tempfile::Builder::new().prefix("errored-").suffix(".tfstate").tempfile()?;
        file.write_all(state)?;
        Ok(file.keep()?.1)
    };
    // Not through the printer, whose queue may never be read.
    let _ = match save() {
        Ok(path) => {
            writeln!(stderr(), "Terraform could not save its state. The only copy is {}", path.display())
        }
        Err(_) => {
            writeln!(stderr(), "Terraform could not save its state:\n{}", String::from_utf8_lossy(state))
        }
    };
}
