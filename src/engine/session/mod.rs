//! Takes a plan through its executions, retries and reboots.

mod endings;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::compile::{self, CompileInput, Elevation, SyntaxCheck, Terminal};
use super::login::Login;
use super::policy::Attempts;
use super::report::{Report, StepReport};
use super::stop::Stop;
use super::transcript::Transcript;
use super::wire::{Ending, Execution, HostFacts};
use super::{placing, schedule};
use crate::base::{Platform, Secret, random_name};
use crate::output::{Events, Excerpts, LogFile, Verdict};
use crate::plan::Plan;
use crate::transport::{Connection, Dialer};

const REBOOT_POLL: Duration = Duration::from_millis(500);
/// A host that is going down may stop answering at any point of a probe.
const PROBE_DEADLINE: Duration = Duration::from_secs(30);
/// A plan with no step only learns the host's boot id.
const PROBE: Plan = Plan::Steps { elevated: false, steps: Vec::new() };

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
}

/// One block's dealings with one host.
pub struct Session {
    login: Login,
    settings: Settings,
    transcript: Transcript,
    facts: HostFacts,
    sudo_wants_terminal: bool,
    /// Whether the reboot that is to be waited for has been seen already.
    has_rebooted: bool,
    has_stopped_step: bool,
    /// The steps of every plan so far.
    history: Vec<StepReport>,
    pub events: Events,
    pub stop: Arc<Stop>,
}

impl Session {
    pub fn new(
        dialer: Dialer,
        settings: Settings,
        excerpts: Excerpts,
        log: Option<LogFile>,
        events: Events,
        cancel: CancellationToken,
    ) -> Self {
        Self {
            login: Login::new(dialer),
            transcript: Transcript::new(excerpts, events.clone(), log),
            facts: HostFacts::default(),
            sudo_wants_terminal: false,
            has_rebooted: false,
            has_stopped_step: false,
            history: Vec::new(),
            stop: Stop::new(cancel, settings.run_timeout).into(),
            settings,
            events,
        }
    }

    /// The connection, made now if there is none.
    pub async fn connect(&mut self) -> Result<Arc<dyn Connection>> {
        self.connect_by(Instant::now() + self.login.dialer.timeout).await
    }

    /// Runs a plan to its end, or to its first failure.
    pub async fn run(&mut self, plan: &Plan) -> Report {
        tracing::debug!("running this plan:\n{plan}");
        let mut report = Report::new(plan);
        report.error = self.run_steps(plan, &mut report).await.err();
        self.history.extend_from_slice(&report.steps);
        report
    }

    /// Whether a step has failed or been stopped on a host that can still be asked for something.
    pub fn can_go_on_after_failure(&self) -> bool {
        let has_failed = self.history.iter().any(|step| step.verdict == Some(Verdict::Failed));
        (has_failed || self.has_stopped_step) && !self.stop.is_due()
    }

    /// Logs out, and returns what became of the steps of every plan.
    pub async fn close(mut self) -> Vec<StepReport> {
        if let Some(stage) = self.facts.stage.as_ref().filter(|_| self.facts.is_stage_left) {
            let outlook = match self.settings.platform {
                Platform::Unix => format!("The host removes {stage} once the step has ended."),
                Platform::Windows => {
                    format!("Windows may leave {stage} behind, until a later run removes it.")
                }
            };
            self.events.warn(format!("Clean-up on the host is unconfirmed\n{outlook}"));
        }
        self.login.close().await;
        self.history
    }

    async fn run_steps(&mut self, plan: &Plan, report: &mut Report) -> Result<()> {
        let outlines = plan.outlines();
        let mut attempts = vec![Attempts::default(); outlines.len()];
        loop {
            if schedule::needs_new_login(plan, report) {
                self.login.log_out().await;
            }
            let ending = self.execute(plan, report).await?;
            let has_asked = matches!(ending, Ending::Asked { .. });
            let has_passed = match self.find_exit(ending, plan, &outlines, report).await? {
                Some((index, exit)) => {
                    self.judge(index, &outlines[index], exit, &mut attempts[index], report).await?
                }
                None => true,
            };
            // An execution ends with the step that reboots the host.
            if has_passed
                && !has_asked
                && let Some(last) = report.next_step().checked_sub(1)
                && report.steps[last].exit_code.is_some_and(|code| outlines[last].policy.reboots_after(code))
            {
                self.await_reboot().await?;
            }
            if report.next_step() == outlines.len() {
                return Ok(());
            }
        }
    }

    /// Executes the next steps, and tries again for as long as none of them can have started.
    async fn execute(&mut self, plan: &Plan, report: &mut Report) -> Result<Ending> {
        let mut deadline = Instant::now() + self.login.dialer.timeout;
        let mut setbacks = 0_u32;
        loop {
            let cause = match self.execute_once(plan, report, deadline).await? {
                Ending::SudoRefused if self.sudo_needs_terminal() => {
                    self.sudo_wants_terminal = true;
                    continue;
                }
                Ending::NotStarted(cause) => cause,
                ending => return Ok(ending),
            };
            // A long upload or wait may outlast the timeout before it breaks.
            if setbacks == 0 || schedule::is_still_waiting(plan, report) {
                deadline = Instant::now() + self.login.dialer.timeout;
            }
            let pause = Duration::from_millis(100) * 2_u32.pow(setbacks.min(5));
            setbacks += 1;
            self.login.cut();
            if Instant::now() + pause >= deadline {
                return Ok(Ending::NotStarted(cause));
            }
            self.login.dialer.announce_wait(&cause, &self.events).await;
            self.pause(pause).await?;
        }
    }

    fn sudo_needs_terminal(&mut self) -> bool {
        let complaint = self.transcript.last_lines();
        !self.sudo_wants_terminal && (complaint.contains("tty") || complaint.contains("terminal"))
    }

    async fn execute_once(&mut self, plan: &Plan, report: &mut Report, deadline: Instant) -> Result<Ending> {
        let elevated = match plan {
            Plan::Steps { elevated, .. } => *elevated,
            Plan::Raw { entries, policy } => {
                let connection = self.connect_by(deadline).await?;
                return Ok(self.execution(connection, report).run_raw(entries, policy).await);
            }
        };
        let input = Arc::new(self.next_input(plan, elevated, report));
        // Compiling reads files, and goes on while we connect.
        let compiling = tokio::task::spawn_blocking({
            let (input, platform) = (input.clone(), self.settings.platform);
            move || compile::compile(&input, platform)
        });
        let connection = self.connect_by(deadline).await?;
        let program = compiling.await?;
        for notice in &program.notices {
            self.events.notice_once(notice).await;
        }
        let command = compile::command(&input, self.settings.platform, &input.greeting(0));
        let process =
            match self.stop.guard(async { Ok(self.login.start(&*connection, &command).await) }).await? {
                Ok(process) => process,
                Err(cause) => return Ok(Ending::NotStarted(format!("{cause:#}"))),
            };
        if self.settings.platform == Platform::Unix && schedule::expects_sequel(plan, &input) {
            let next = CompileInput::new();
            let command = compile::command(&next, Platform::Unix, &next.greeting(0));
            self.login.start_spare(next.id, command);
        }
        Ok(self.execution(connection, report).run(&input, &program, process).await)
    }

    /// `elevated` is the plan's setting.
    fn next_input(&mut self, plan: &Plan, elevated: bool, report: &Report) -> CompileInput {
        let is_first = report.steps.iter().all(|step| step.runs == 0);
        let steps = schedule::next_steps(plan.steps(), elevated, report);
        let elevated = steps.first().and_then(|step| step.elevated).unwrap_or(elevated);
        let reports = report.steps.iter().skip(report.next_step()).take(steps.len());
        let mut input = CompileInput {
            first_index: report.next_step(),
            findings: reports.map(|step| step.findings.clone()).collect(),
            anchors: placing::anchors(plan),
            steps,
            syntax_checks: if is_first { SyntaxCheck::all_of(plan) } else { Vec::new() },
            has_login_shell: self.settings.has_login_shell,
            elevation: self.elevation(elevated),
            staging_folder: self.settings.staging_folder.clone(),
            waited: report.time_in_next_step(),
            follow_timeout: self.login.dialer.timeout,
            fingerprint: plan.fingerprint(),
            stale_stage: self.facts.stage.clone(),
            id: self.login.spare_id().unwrap_or_else(random_name),
            ..CompileInput::new()
        };
        if self.settings.pty && !input.is_download() {
            input.terminal = Terminal::ForCommands;
        } else if elevated && self.sudo_wants_terminal {
            input.terminal = Terminal::ForSudo;
        }
        input
    }

    fn execution<'a>(&'a mut self, connection: Arc<dyn Connection>, report: &'a mut Report) -> Execution<'a> {
        let Self { login, settings, events, stop, transcript, facts, .. } = self;
        Execution {
            login,
            connection,
            settings,
            events,
            stop,
            transcript,
            facts,
            report,
            downloads: Default::default(),
        }
    }

    fn elevation(&self, elevated: bool) -> Elevation {
        match &self.settings.sudo_password {
            _ if !elevated => Elevation::None,
            Some(_) => Elevation::SudoWithPassword,
            None => Elevation::Sudo,
        }
    }

    /// Waits until the host answers with another boot id, so nothing resumes on the dying system.
    async fn await_reboot(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_rebooted) {
            self.events.notice("The host is back").await;
            return Ok(());
        }
        let before = self.facts.boot_id.clone();
        let deadline = Instant::now() + self.login.dialer.timeout;
        self.login.dialer.announce_wait("the host is to reboot", &self.events).await;
        loop {
            self.connect_by(deadline).await?;
            let probe =
                timeout(PROBE_DEADLINE, self.execute_once(&PROBE, &mut Report::new(&PROBE), deadline)).await;
            if self.facts.boot_id != before {
                self.events.notice("The host is back").await;
                return Ok(());
            }
            if !matches!(probe, Ok(Ok(Ending::Completed))) {
                self.login.cut();
            }
            self.pause(REBOOT_POLL).await?;
            if Instant::now() >= deadline {
                let timeout = format_duration(self.login.dialer.timeout);
                bail!("The host did not reboot within {timeout}\nIts boot id has not changed.");
            }
        }
    }

    async fn connect_by(&mut self, deadline: Instant) -> Result<Arc<dyn Connection>> {
        let connection = self.stop.guard(self.login.connect(deadline, &self.events)).await?;
        self.stop.start_clock();
        Ok(connection)
    }

    async fn pause(&self, duration: Duration) -> Result<()> {
        let pause = async {
            sleep(duration).await;
            Ok(())
        };
        self.stop.guard(pause).await
    }
}
