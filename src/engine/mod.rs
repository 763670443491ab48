//! Runs plans on a host: as few executions as their exit policies allow, over one connection.

mod clixml;
mod execution;
mod follower;
mod greeting;
mod gzip;
mod inline;
mod lanes;
mod markers;
mod package_lock;
mod payload;
mod policy;
mod posix;
mod powershell;
mod program;
mod raw;
mod stop;
mod transcript;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use execution::{Ending, Execution, HostFacts};
pub use inline::{OPEN_QUOTE, syntax_error};
use markers::StepExit;
use policy::{KILLED_BY_SHUTDOWN, Retries};
use program::{Elevation, Order, Terminal};
pub use stop::Stop;
use transcript::Transcript;

use crate::event::{Events, Verdict};
use crate::output::{Excerpts, LogFile, Masker};
use crate::plan::{Action, Body, Plan, Script, Step};
use crate::schema::Secret;
use crate::transport::{Connection, Dialer, Platform};

const REBOOT_POLL: Duration = Duration::from_millis(500);
/// A host that is going down may stop answering at any point of a probe.
const PROBE_DEADLINE: Duration = Duration::from_secs(30);

/// What holds for every plan of a session.
#[derive(Default)]
pub struct Settings {
    pub platform: Platform,
    pub has_login_shell: bool,
    pub sudo_password: Option<Secret>,
    pub pty: bool,
    pub staging_folder: Option<String>,
    pub run_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub log: Option<LogFile>,
}

/// One provisioner's dealings with one host.
pub struct Session {
    dialer: Dialer,
    connection: Option<Arc<dyn Connection>>,
    settings: Settings,
    transcript: Transcript,
    facts: HostFacts,
    terminal: Terminal,
    /// The scripts of the plan whose syntax the host has yet to check.
    syntax_checks: Vec<(String, Script)>,
    /// How many steps of the latest plan are known to be behind it.
    pub steps_passed: usize,
    pub events: Events,
    pub stop: Arc<Stop>,
}

impl Session {
    pub fn new(
        dialer: Dialer,
        settings: Settings,
        masker: Masker,
        excerpts: Excerpts,
        events: Events,
        cancel: CancellationToken,
    ) -> Self {
        Self {
            dialer,
            connection: None,
            transcript: Transcript::new(masker, excerpts, events.clone(), settings.log.clone()),
            facts: HostFacts::default(),
            terminal: if settings.pty { Terminal::ForCommands } else { Terminal::None },
            syntax_checks: Vec::new(),
            steps_passed: 0,
            stop: Stop::new(cancel, settings.run_timeout).into(),
            settings,
            events,
        }
    }

    /// The connection, made now if there is none.
    pub async fn connect(&mut self) -> Result<Arc<dyn Connection>> {
        self.connect_by(Instant::now() + self.dialer.timeout).await
    }

    /// Runs a plan to its end. Returns the output of its steps that are meant for the caller.
    pub async fn run(&mut self, plan: &Plan) -> Result<Vec<u8>> {
        self.steps_passed = 0;
        self.syntax_checks = plan.steps.iter().flat_map(shell_scripts).collect();
        let mut retries = Retries::default();
        loop {
            let first = self.steps_passed;
            let rest = &plan.steps[first..];
            let reboot = rest.iter().position(|step| step.policy().expect_reboot);
            let mut steps = rest[..reboot.map_or(rest.len(), |index| index + 1)].to_vec();
            // A step that is run again may have got far enough to satisfy its guard.
            if let Some(Step { action: Action::Run(command), .. }) =
                steps.first_mut().filter(|_| retries.is_for(first))
            {
                command.unless = None;
            }
            let ending = self.execute(&steps, plan.elevated).await;
            self.steps_passed = first + self.facts.passed;

            let checked = std::mem::take(&mut self.syntax_checks);

            let (index, exit) = match ending? {
                Ending::Invalid { script } => return Err(self.invalid_syntax(checked.get(script))),
                Ending::Exited { step, exit } => (step, Some(exit)),
                Ending::Failed { step } => {
                    self.end_step(&steps[step], Verdict::Failed).await;
                    let detail = steps[step]
                        .command()
                        .map_or("", |_| "tfboot could not start its command, or could not go on after it.");
                    return Err(self.transcript.failure(format!("\"{}\" failed", steps[step].label), detail));
                }
                Ending::Broken { step: Some(step), .. } if reboot == Some(step) => {
                    let code = steps[step].policy().announces_reboot.unwrap_or(KILLED_BY_SHUTDOWN[0]);
                    (step, Some(StepExit { code, ..StepExit::default() }))
                }
                Ending::Broken { step, cause } => {
                    self.disconnect().await;
                    return Err(self.unknown_outcome(step.map(|i| &steps[i]), &cause).await);
                }
                _ if steps.is_empty() => return Ok(Vec::new()),
                _ => (steps.len() - 1, None),
            };
            retries.count_for(first + index);
            if let Some(exit) = exit
                && !self.judge(&steps[index], exit, &mut retries).await?
            {
                continue;
            }
            let code = exit.map(|exit| exit.code).or(self.facts.passing_code);
            if code.is_some_and(|code| steps[index].policy().reboots_after(code)) {
                self.await_reboot().await?;
            }
            self.steps_passed = first + index + 1;
            if self.steps_passed == plan.steps.len() {
                return Ok(std::mem::take(&mut self.transcript.answer));
            }
        }
    }

    /// Masks a secret that has only now become known.
    pub fn conceal(&mut self, secret: &str) {
        self.transcript.conceal(secret);
    }

    pub async fn close(mut self) {
        if let Some(stage) = &self.facts.stage {
            let outlook = match self.settings.platform {
                Platform::Unix => {
                    format!("The host removes {stage} when it notices that the connection has ended.")
                }
                Platform::Windows => format!("Windows may end the session first, and leave {stage} behind."),
            };
            self.events.warn(format!("Clean-up on the host is unconfirmed\n{outlook}"));
        }
        self.disconnect().await;
    }

    async fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    async fn connect_by(&mut self, deadline: Instant) -> Result<Arc<dyn Connection>> {
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        let connection = self.stop.guard(self.dialer.connect(deadline, &self.events)).await?;
        self.stop.start_clock();
        Ok(self.connection.insert(connection.into()).clone())
    }

    /// Executes steps, and tries again for as long as none of them can have started.
    async fn execute(&mut self, steps: &[Step], elevated: bool) -> Result<Ending> {
        let mut deadline = Instant::now() + self.dialer.timeout;
        let mut setbacks = 0_u32;
        loop {
            let cause = match self.execute_once(steps, elevated, deadline).await? {
                Ending::NeedsTerminal => {
                    self.terminal = Terminal::ForSudo;
                    continue;
                }
                Ending::NotStarted(cause) => cause,
                ending => return Ok(ending),
            };
            // A long upload may outlast the timeout before it breaks.
            if setbacks == 0 {
                deadline = Instant::now() + self.dialer.timeout;
            }
            let pause = Duration::from_millis(100) * 2_u32.pow(setbacks.min(5));
            setbacks += 1;
            self.connection = None;
            if Instant::now() + pause >= deadline {
                bail!("Cannot start on the host within {}\n{cause}", format_duration(self.dialer.timeout));
            }
            self.dialer.say_why(&cause, &self.events).await;
            self.pause(pause).await?;
        }
    }

    async fn execute_once(&mut self, steps: &[Step], elevated: bool, deadline: Instant) -> Result<Ending> {
        let order = Arc::new(Order {
            steps: steps.to_vec(),
            syntax_checks: self.syntax_checks.clone(),
            has_login_shell: self.settings.has_login_shell,
            elevation: match &self.settings.sudo_password {
                _ if !elevated => Elevation::None,
                Some(_) => Elevation::SudoWithPassword,
                None => Elevation::Sudo,
            },
            terminal: self.terminal,
            staging_folder: self.settings.staging_folder.clone(),
            stale_stage: self.facts.stage.clone(),
        });
        // Compiling reads files, and goes on while we connect.
        let compiling = tokio::task::spawn_blocking({
            let (order, platform) = (order.clone(), self.settings.platform);
            move || match platform {
                Platform::Unix => posix::compile(&order),
                Platform::Windows => powershell::compile(&order),
            }
        });
        self.facts.passed = 0;
        let connection = self.connect_by(deadline).await?;
        let execution = Execution {
            connection: &*connection,
            order: &order,
            settings: &self.settings,
            events: &self.events,
            stop: &self.stop,
            transcript: &mut self.transcript,
            facts: &mut self.facts,
        };
        if let Some(command) = steps.first().and_then(Step::command)
            && let Body::Raw(lines) = &command.script.body
        {
            return execution.run_raw(command, lines).await;
        }
        let program = compiling.await?;
        for notice in &program.notices {
            self.events.notice_once(notice).await;
        }
        match self.stop.guard(async { Ok(connection.start(&program.command, false).await) }).await? {
            Ok(process) => execution.run(program, process).await,
            Err(cause) => Ok(Ending::NotStarted(format!("{cause:#}"))),
        }
    }

    async fn unknown_outcome(&mut self, step: Option<&Step>, cause: &str) -> Error {
        let summary = match step {
            Some(step) => {
                self.end_step(step, Verdict::Failed).await;
                format!("The outcome of \"{}\" is unknown", step.label)
            }
            None => "The outcome of the run is unknown".into(),
        };
        self.transcript.failure(summary, &format!("No exit status arrived, because {cause}."))
    }

    async fn end_step(&self, step: &Step, verdict: Verdict) {
        self.events.emit(self.facts.step_ended(&step.label, verdict)).await;
    }

    /// Waits until the host answers with another boot id, so nothing resumes on the dying system.
    async fn await_reboot(&mut self) -> Result<()> {
        let (before, deadline) = (self.facts.boot_id.clone(), Instant::now() + self.dialer.timeout);
        self.dialer.say_why("the host is to reboot", &self.events).await;
        loop {
            self.connect_by(deadline).await?;
            let probe = timeout(PROBE_DEADLINE, self.execute_once(&[], false, deadline)).await;
            if self.facts.boot_id != before {
                self.events.notice("The host is back").await;
                return Ok(());
            }
            if !matches!(probe, Ok(Ok(Ending::Completed))) {
                self.connection = None;
            }
            self.pause(REBOOT_POLL).await?;
            if Instant::now() >= deadline {
                let timeout = format_duration(self.dialer.timeout);
                bail!("The host did not reboot within {timeout}\nIts boot id has not changed.");
            }
        }
    }

    async fn pause(&self, duration: Duration) -> Result<()> {
        let pause = async {
            sleep(duration).await;
            Ok(())
        };
        self.stop.guard(pause).await
    }
}

/// The step's `inline` and `unless`, if a Unix shell reads them, each with its name for an error.
fn shell_scripts(step: &Step) -> Vec<(String, Script)> {
    let Some(command) = step.command() else {
        return Vec::new();
    };
    let guard = command.unless.iter().map(|guard| (format!("The unless of \"{}\"", step.label), guard));
    let scripts = guard.chain([(format!("\"{}\"", step.label), &command.script)]);
    let inline = scripts.filter(|(_, script)| script.shell_inline().is_some());
    inline.map(|(name, script)| (name, script.clone())).collect()
}
