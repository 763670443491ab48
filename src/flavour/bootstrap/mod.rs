//! `provisioner "bootstrap"`: files, an install step and commands, for any client.

mod arguments;
mod check;
mod destination;
mod files;

use anyhow::Result;

pub use arguments::Bootstrap;
pub(super) use files::add_local;

use super::scripts::{self, Interpreter, LineEndings};
use super::{Flavour, RunOptions, Target};
use crate::engine::Session;
use crate::plan::{Command, Environment, ExitPolicy, Plan, Script, Step, Tree};
use crate::schema::Review;
use crate::template::Renderer;
use crate::transport::Platform;

impl Flavour for Bootstrap {
    const NAME: &'static str = "bootstrap";
    type Job = Plan;

    fn options(&self) -> &RunOptions {
        &self.options
    }

    fn check(&self, review: &mut Review) {
        check::check(self, review);
    }

    fn prepare(&self, target: &Target, review: &mut Review) -> Option<Plan> {
        let given = self.environment.iter().map(|(name, value)| (name.0.clone(), value.clone()));
        let planner = Planner {
            arguments: self,
            target,
            environment: given.chain(target.secret_environment.clone()).collect(),
            interpreter: self.interpreter.unwrap_or(Interpreter::usual_on(target.platform)),
            endings: match target.platform == Platform::Unix && !self.keep_line_endings {
                true => LineEndings::Unix,
                false => LineEndings::AsSaved,
            },
        };
        planner.check_interpreter(review);
        let mut renderer = Renderer::default();
        let steps = [
            planner.readiness(),
            planner.files(false, &mut renderer, review),
            planner.install(review),
            planner.files(true, &mut renderer, review),
            planner.commands(review),
        ];
        Some(Plan { elevated: self.sudo && !target.is_root, steps: steps.concat() })
    }

    async fn provision(plan: Plan, session: &mut Session) -> Result<()> {
        session.run(&plan).await.map(drop)
    }
}

struct Planner<'a> {
    arguments: &'a Bootstrap,
    target: &'a Target,
    environment: Environment,
    interpreter: Interpreter,
    endings: LineEndings,
}

impl Planner<'_> {
    fn check_interpreter(&self, review: &mut Review) {
        let is_for_windows = matches!(self.interpreter, Interpreter::PowerShell | Interpreter::Cmd);
        if self.interpreter != Interpreter::Raw
            && is_for_windows != (self.target.platform == Platform::Windows)
        {
            review.report(
                "interpreter",
                format!("{} is not for a {} host", self.interpreter, self.target.platform),
            );
        }
        if self.interpreter == Interpreter::Sh {
            check::check_syntax(self.arguments, review);
        }
    }

    fn readiness(&self) -> Vec<Step> {
        let command =
            |test: &String| self.command(self.inline(std::slice::from_ref(test)), ExitPolicy::default());
        self.arguments.options.ready_steps(command)
    }

    fn files(&self, after_install: bool, renderer: &mut Renderer, review: &mut Review) -> Vec<Step> {
        let no_vars = serde_json::json!({});
        let vars = self.arguments.vars.as_ref().map_or(&no_vars, |vars| &vars.0);
        let mut tree = Tree::default();
        for (index, block) in self.arguments.file.iter().enumerate() {
            if block.after_install == after_install {
                review.within(&format!("file[{index}]"), |review| {
                    block.for_platform(self.target.platform, review).add_to(
                        &mut tree,
                        vars,
                        renderer,
                        self.endings,
                        review,
                    )
                });
            }
        }
        match tree.files.len() {
            0 if tree.folders.is_empty() => Vec::new(),
            1 => vec![Step::place("Upload 1 file", tree)],
            count => vec![Step::place(format!("Upload {count} files"), tree)],
        }
    }

    fn install(&self, review: &mut Review) -> Vec<Step> {
        let Some(install) = &self.arguments.install else {
            return Vec::new();
        };
        let script = match &install.script {
            Some(path) => {
                review.check("install.script", scripts::from_file(path, self.target.platform, self.endings))
            }
            None => install.inline.as_deref().map(|entries| self.inline(entries)),
        };
        let policy = ExitPolicy {
            expect_reboot: install.expect_reboot,
            accept: Vec::new(),
            ..self.arguments.options.exit_policy()
        };
        let unless = install.unless.as_ref().map(|test| self.inline(std::slice::from_ref(test)));
        let command = Command { unless, ..self.command(script.unwrap_or_default(), policy) };
        self.arguments.options.install_steps("Install", command, self.target)
    }

    fn commands(&self, review: &mut Review) -> Vec<Step> {
        let Bootstrap { inline, script, scripts, options, .. } = self.arguments;
        let listed =
            scripts.iter().flatten().enumerate().map(|(index, path)| (format!("scripts[{index}]"), path));
        let files = script.iter().map(|path| ("script".to_owned(), path)).chain(listed);
        let mut labelled: Vec<(String, Script)> = files
            .filter_map(|(argument, path)| {
                let script =
                    review.check(&argument, scripts::from_file(path, self.target.platform, self.endings))?;
                Some((format!("Run {}", path.escape_debug()), script))
            })
            .collect();
        labelled.extend(inline.iter().map(|entries| ("Run inline commands".into(), self.inline(entries))));

        let last = labelled.len();
        let step = |(number, (label, script))| {
            let policy = ExitPolicy {
                expect_reboot: options.expect_reboot && number == last,
                ..options.exit_policy()
            };
            Step::run(label, self.command(script, policy))
        };
        (1..).zip(labelled).map(step).collect()
    }

    fn inline(&self, entries: &[String]) -> Script {
        scripts::from_inline(entries, self.interpreter, self.endings)
    }

    fn command(&self, script: Script, policy: ExitPolicy) -> Command {
        Command { script, policy, environment: self.environment.clone(), ..Command::default() }
    }
}
