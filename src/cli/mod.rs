//! The `tfboot` command.
//!
//! [`install`] and [`doctor`] deal with the [`plugins`] on disk. [`drive`] has the four subcommands
//! that run Terraform, which share all their steps but the last.

mod doctor;
mod drive;
mod install;
mod passed;
mod plugins;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::base::os;
use crate::ui::printer;
use drive::{Applying, Driver, Goal};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
/// How long an interrupted run waits for its last words to be read.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Installs the bootstrap and chef-client provisioners, and runs Terraform or OpenTofu with a view
/// of each host.
#[derive(Parser)]
#[command(
    name = "tfboot",
    version,
    after_help = "Exit status: 0 for success, 1 for failure, 2 for bad usage, 130 if interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put both plugins where Terraform and OpenTofu look for them
    Install(install::Scope),
    /// Remove both plugins
    Uninstall(install::Scope),
    /// Say which Terraform is found, which plugins it would load, and what to mend
    Doctor(Program),
    /// Initialise this folder, and show what an apply would change
    Plan(drive::Arguments),
    /// Initialise, plan, ask, and apply that plan
    Apply(Applying),
    /// As apply, with a plan to destroy everything
    Destroy(Applying),
    /// List the resources, their instance ids and what is attached to each
    Inventory {
        /// List them as a new plan would leave them, not as the state has them
        #[arg(long)]
        planned: bool,
        #[command(flatten)]
        arguments: drive::Arguments,
    },
    /// Print a script that completes tfboot's arguments in your shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Program {
    /// The program to run [default: terraform on the PATH, or else tofu]
    #[arg(long, value_name = "PROGRAM", env = "TFBOOT_TERRAFORM")]
    terraform: Option<std::path::PathBuf>,
}

impl Program {
    fn workspace_here(&self) -> crate::workspace::Builder {
        let builder = crate::workspace::Workspace::builder(".");
        match &self.terraform {
            Some(program) => builder.program(program),
            None => builder,
        }
    }
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system can poll");
    let status = runtime.block_on(async {
        let status = run(command).await.map_or_else(report_failure, |()| 0);
        let patience = if status == INTERRUPTED { LAST_WORDS } else { Duration::MAX };
        tokio::select! {
            _ = tokio::time::timeout(patience, printer::drained()) => status,
            Some(()) = async { os::interrupts().ok()?.recv().await } => INTERRUPTED,
            Ok(()) = os::terminated() => INTERRUPTED,
        }
    });
    // A question may still be waiting on stdin.
    runtime.shutdown_background();
    status.into()
}

fn report_failure(error: anyhow::Error) -> u8 {
    printer::complain(format_args!("tfboot: {error:#}"));
    match error.downcast_ref() {
        Some(crate::workspace::Error::Cancelled { .. }) => INTERRUPTED,
        _ => 1,
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Install(scope) => install::install(&scope),
        Command::Uninstall(scope) => install::uninstall(&scope),
        Command::Doctor(program) => doctor::examine(&program).await,
        Command::Plan(arguments) => Driver::run(arguments, Goal::Plan).await,
        Command::Apply(Applying { auto_approve, arguments }) => {
            Driver::run(arguments, Goal::Apply { asks: !auto_approve, destroys: false }).await
        }
        Command::Destroy(Applying { auto_approve, arguments }) => {
            Driver::run(arguments, Goal::Apply { asks: !auto_approve, destroys: true }).await
        }
        Command::Inventory { planned, arguments } => {
            Driver::run(arguments, Goal::Inventory { planned }).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tfboot", &mut script);
            printer::say(String::from_utf8(script)?.trim_end());
            Ok(())
        }
    }
}
