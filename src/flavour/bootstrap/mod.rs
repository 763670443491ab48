//! The `bootstrap` flavour: files, an install step and commands, for any client.
//!
//! [`arguments`] declares the block and [`check`] finds its mistakes. The [`Planner`] makes one plan
//! of it, for which [`files`] reads the `file` blocks.

mod arguments;
mod check;
mod destination;
mod files;

pub use arguments::Bootstrap;
pub(super) use files::add_local;

use super::scripts::{self, Interpreter, LineEndings};
use super::{Flavour, Job, RunOptions, Target};
use crate::base::Platform;
use crate::flavour::template::Renderer;
use crate::plan::{Command, Environment, ExitPolicy, Plan, Script, Step, Tree};
use crate::schema::{ArgumentPath, Diagnostics};

impl Flavour for Bootstrap {
    fn options(&self) -> &RunOptions {
        &self.options
    }

    fn check(&self, diagnostics: &mut Diagnostics) {
        check::check(self, diagnostics);
    }

    fn plan(&self, target: &Target, diagnostics: &mut Diagnostics) -> Option<Box<dyn Job>> {
        let keeps_endings = self.keep_line_endings || target.platform == Platform::Windows;
        let endings = if keeps_endings { LineEndings::AsSaved } else { LineEndings::Unix };
        if self.interpreter == Some(Interpreter::Raw) {
            let entries = scripts::entries(self.inline.as_deref()?, endings);
            return Some(Box::new(Plan::Raw { entries, policy: self.options.exit_policy() }));
        }
        let given = self.environment.iter().map(|(name, value)| (name.0.clone(), value.clone()));
        let planner = Planner {
            arguments: self,
            target,
            environment: given.chain(target.secret_environment.clone()).collect(),
            interpreter: self.interpreter.unwrap_or(Interpreter::usual_on(target.platform)),
            endings,
        };
        planner.check_interpreter(diagnostics);
        let mut renderer = Renderer::default();
        let steps = [
            planner.readiness(),
            planner.files(false, &mut renderer, diagnostics),
            planner.install(diagnostics),
            planner.files(true, &mut renderer, diagnostics),
            planner.commands(diagnostics),
        ];
        Some(Box::new(Plan::Steps { elevated: self.sudo && !target.is_root, steps: steps.concat() }))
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
    fn check_interpreter(&self, diagnostics: &mut Diagnostics) {
        let is_for_windows = matches!(self.interpreter, Interpreter::PowerShell | Interpreter::Cmd);
        if is_for_windows != (self.target.platform == Platform::Windows) {
            diagnostics.error(
                "interpreter",
                format!("{} is not for a {} host", self.interpreter, self.target.platform),
            );
        }
        if self.interpreter == Interpreter::Sh {
            check::check_syntax(self.arguments, diagnostics);
        }
    }

    fn readiness(&self) -> Vec<Step> {
        let command =
            |test: &String| self.command(self.inline(std::slice::from_ref(test)), ExitPolicy::default());
        self.arguments.options.ready_steps(command)
    }

    fn files(
        &self,
        after_install: bool,
        renderer: &mut Renderer,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Step> {
        let no_vars = serde_json::json!({});
        let vars = self.arguments.vars.as_ref().map_or(&no_vars, |vars| &vars.0);
        let mut tree = Tree::default();
        for (index, block) in self.arguments.file.iter().enumerate() {
            if block.after_install == after_install {
                diagnostics.within(ArgumentPath::element("file", index), |diagnostics| {
                    block.for_platform(self.target.platform, diagnostics).add_to(
                        &mut tree,
                        vars,
                        renderer,
                        self.endings,
                        diagnostics,
                    )
                });
            }
        }
        let id = if after_install { "files_after_install" } else { "files" };
        match tree.files.len() {
            0 if tree.folders.is_empty() => Vec::new(),
            1 => vec![Step::place(id, "Upload 1 file", tree)],
            count => vec![Step::place(id, format!("Upload {count} files"), tree)],
        }
    }

    fn install(&self, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let Some(install) = &self.arguments.install else {
            return Vec::new();
        };
        let script = match &install.script {
            Some(path) => diagnostics
                .check("install.script", scripts::from_file(path, self.target.platform, self.endings)),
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

    fn commands(&self, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let Bootstrap { inline, script, scripts, options, .. } = self.arguments;
        let listed = scripts
            .iter()
            .flatten()
            .enumerate()
            .map(|(index, path)| (ArgumentPath::element("scripts", index), path));
        let mut commands: Vec<(String, String, Script)> = Vec::new();
        for (argument, path) in script.iter().map(|path| (ArgumentPath::from("script"), path)).chain(listed) {
            let (id, label) = (argument.to_string(), format!("Run {}", path.escape_debug()));
            let script =
                diagnostics.check(argument, scripts::from_file(path, self.target.platform, self.endings));
            commands.extend(script.map(|script| (id, label, script)));
        }
        if let Some(entries) = inline {
            commands.push((Plan::INLINE_ID.into(), Plan::INLINE_LABEL.into(), self.inline(entries)));
        }

        let last = commands.len();
        let step = |(number, (id, label, script))| {
            let policy = ExitPolicy {
                expect_reboot: options.expect_reboot && number == last,
                ..options.exit_policy()
            };
            Step::run(id, label, self.command(script, policy))
        };
        (1..).zip(commands).map(step).collect()
    }

    fn inline(&self, entries: &[String]) -> Script {
        scripts::from_inline(entries, self.interpreter, self.endings)
    }

    fn command(&self, script: Script, policy: ExitPolicy) -> Command {
        Command { script, policy, environment: self.environment.clone(), ..Command::default() }
    }
}
