//! The `bootstrap` flavour: files, an install step and commands, for any client.
//!
//! [`arguments`] declares the block and [`check`] finds its mistakes. The [`Planner`] makes one plan
//! of it. For that, [`files`] reads the `file` blocks, [`changes`] surrounds them with their `validate`
//! and `on_change`, and [`steps`] reads the `step` blocks.

mod arguments;
mod changes;
mod check;
mod files;
mod placeholder;
mod steps;

use std::collections::BTreeMap;

pub use arguments::Bootstrap;
use arguments::UserName;
use changes::FileSteps;
pub(super) use files::add_local;

use super::destination::host_path;
use super::options::VariableName;
use super::scripts::{self, Interpreter, LineEndings};
use super::{Flavour, Job, RunOptions, Target};
use crate::base::Platform;
use crate::flavour::template::Renderer;
use crate::plan::{Command, Environment, ExitPolicy, Plan, Script, Step};
use crate::schema::{ArgumentPath, Diagnostics};

impl Flavour for Bootstrap {
    fn options(&self) -> &RunOptions {
        &self.options
    }

    fn uses_sudo(&self) -> bool {
        self.sudo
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
        let mut planner = Planner {
            arguments: self,
            target,
            interpreter: self.interpreter.unwrap_or(Interpreter::usual_on(target.platform)),
            endings,
            renderer: Renderer::new(&target.secret_environment),
            journal_uses: BTreeMap::new(),
        };
        planner.check_platform(diagnostics);
        let scope = Scope {
            prefix: String::new(),
            environment: planner.environment(&BTreeMap::new()),
            elevated: None,
            run_as: self.run_as.clone(),
            working_directory: self.working_directory.clone(),
        };
        let FileSteps { early, late } = planner.file_steps(&self.file, &scope, diagnostics);
        let steps = [
            planner.readiness(&scope),
            early,
            planner.install(&scope, diagnostics),
            late,
            planner.commands(&scope, diagnostics),
            planner.step_blocks(diagnostics),
        ];
        let steps = steps.into_iter().flatten().collect();
        Some(Box::new(Plan::Steps { elevated: self.sudo && !target.is_root, steps }))
    }
}

struct Planner<'a> {
    arguments: &'a Bootstrap,
    target: &'a Target,
    interpreter: Interpreter,
    endings: LineEndings,
    renderer: Renderer,
    /// How many earlier blocks have each destination.
    journal_uses: BTreeMap<String, u32>,
}

/// The settings of the provisioner itself, or of one `step` block.
struct Scope {
    /// Starts the ids of its steps.
    prefix: String,
    environment: Environment,
    elevated: Option<bool>,
    run_as: Option<UserName>,
    working_directory: Option<String>,
}

impl Scope {
    fn id(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Planner<'_> {
    fn check_platform(&self, diagnostics: &mut Diagnostics) {
        let is_for_windows = matches!(self.interpreter, Interpreter::PowerShell | Interpreter::Cmd);
        if is_for_windows != (self.target.platform == Platform::Windows) {
            diagnostics.error(
                "interpreter",
                format!("{} is not for a {} host", self.interpreter, self.target.platform),
            );
        }
        match self.target.platform {
            Platform::Windows => check::check_for_windows(self.arguments, diagnostics),
            Platform::Unix if is_for_windows => {}
            Platform::Unix => check::check_scripts(self.arguments, scripts::check_syntax, diagnostics),
        }
    }

    /// Of two variables with one name, the later wins.
    fn environment(&self, own: &BTreeMap<VariableName, String>) -> Environment {
        let given = |(name, value): (&VariableName, &String)| (name.0.clone(), value.clone());
        let outer =
            self.arguments.environment.iter().map(given).chain(self.target.secret_environment.clone());
        outer.chain(own.iter().map(given)).collect()
    }

    fn readiness(&self, scope: &Scope) -> Vec<Step> {
        self.arguments.options.ready_steps(|test| Command {
            script: self.inline(std::slice::from_ref(test)),
            environment: scope.environment.clone(),
            ..Command::default()
        })
    }

    fn install(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let Some(install) = &self.arguments.install else {
            return Vec::new();
        };
        let script = diagnostics.within("install", |diagnostics| {
            self.script(install.script.as_deref(), install.inline.as_deref(), diagnostics)
        });
        let command = Command {
            script: script.unwrap_or_default(),
            unless: install.unless.as_ref().map(|test| self.inline(std::slice::from_ref(test))),
            environment: scope.environment.clone(),
            policy: ExitPolicy {
                expect_reboot: install.expect_reboot,
                accept: Vec::new(),
                ..self.arguments.options.exit_policy()
            },
            ..Command::default()
        };
        self.arguments.options.install_steps("Install", command, self.target)
    }

    fn commands(&self, scope: &Scope, diagnostics: &mut Diagnostics) -> Vec<Step> {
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
            self.users_step(id, label, Command { script, policy, ..Command::default() }, scope)
        };
        (1..).zip(commands).map(step).collect()
    }

    fn inline(&self, entries: &[String]) -> Script {
        scripts::from_inline(entries, self.interpreter, self.endings)
    }

    /// That of a block which has a `script` or an `inline`.
    fn script(
        &self,
        path: Option<&str>,
        inline: Option<&[String]>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Script> {
        match path {
            Some(path) => {
                diagnostics.check("script", scripts::from_file(path, self.target.platform, self.endings))
            }
            None => inline.map(|entries| self.inline(entries)),
        }
    }

    /// A step that runs as the scope's user, and in its folder.
    fn users_step(&self, id: String, label: String, command: Command, scope: &Scope) -> Step {
        let is_elevated = scope.elevated.unwrap_or(self.arguments.sudo && !self.target.is_root);
        let run_as = scope.run_as.as_ref().map(|user| user.0.clone());
        // Only root can become another user.
        let run_as = run_as.filter(|user| is_elevated || *user != self.target.user);
        let elevated = if run_as.is_some() && !self.target.is_root { Some(true) } else { scope.elevated };
        let working_directory =
            scope.working_directory.as_ref().map(|path| host_path(path, self.target.platform));
        let command =
            Command { environment: scope.environment.clone(), run_as, working_directory, ..command };
        Step { elevated, ..Step::run(id, label, command) }
    }
}
