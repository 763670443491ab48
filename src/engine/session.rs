//! Takes a plan through its executions, retries and reboots.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use humantime::format_duration;
use regex::Regex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::compile::{self, CompileInput, Elevation, SyntaxCheck, Terminal};
use super::login::Login;
use super::policy::{self, Attempts, Decision};
use super::report::{Report, StepReport};
use super::stop::Stop;
use super::transcript::Transcript;
use super::wire::{Ending, Execution, HostFacts, Loss, StepExit};
use super::{errors, package_lock, placing, schedule};
use crate::base::{Platform, Secret, random_name};
use crate::output::{Event, Events, Excerpts, LogFile, Verdict};
use crate::plan::{Outline, Plan};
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

    /// The step and the exit that the policy must judge, if the execution did not simply complete.
    async fn find_exit(
        &mut self,
        ending: Ending,
        plan: &Plan,
        outlines: &[Outline<'_>],
        report: &mut Report,
    ) -> Result<Option<(usize, StepExit)>> {
        let label = |step: Option<usize>| step.map(|index| outlines[index].label);
        Err(match ending {
            Ending::Completed => return Ok(None),
            Ending::Exited { step, exit } => return Ok(Some((step, exit))),
            Ending::Broken { step, loss } => {
                if let Some(index) = step {
                    if let Some(exit) = policy::exit_of_lost_step(&outlines[index].policy, &loss) {
                        self.has_rebooted = loss == Loss::Rebooted;
                        return Ok(Some((index, exit)));
                    }
                    self.events.emit(report.end_step(index, Verdict::Unknown, None)).await;
                    if let Plan::Steps { steps, .. } = plan
                        && matches!(loss, Loss::Rebooted | Loss::RunnerKilled)
                    {
                        for file in steps[index].command().iter().flat_map(|command| &command.temporary_files)
                        {
                            self.events
                                .warn(format!("The host may still have the temporary file {}", file.path));
                        }
                    }
                }
                self.login.close().await;
                errors::unknown_outcome(label(step), &loss, &mut self.transcript)
            }
            Ending::Asked { step, listing } => {
                let step_report = &mut report.steps[step];
                step_report.is_suspended = true;
                let learnt =
                    step_report.findings.learn(plan, step, listing.as_deref(), self.settings.platform);
                return learnt.map(|()| None);
            }
            Ending::Unsaved { step, cause } => {
                self.events.emit(report.end_step(step, Verdict::Failed, None)).await;
                bail!("\"{}\" failed\n{cause}", outlines[step].label)
            }
            Ending::Unreachable(cause) => bail!(cause),
            Ending::Failed { step, cause } => {
                self.events.emit(report.end_step(step, Verdict::Failed, None)).await;
                let cause = self.transcript.mask(&cause);
                self.transcript.failure(format!("\"{}\" failed", outlines[step].label), &cause)
            }
            Ending::Stopped { reason, step, is_confirmed } => {
                // No event: a reader that has stalled must not hold up the end.
                if let Some(index) = step {
                    report.end_step(index, Verdict::Unknown, None);
                    self.has_stopped_step = is_confirmed;
                }
                errors::stopped(&reason, label(step), is_confirmed, &mut self.transcript)
            }
            Ending::Invalid { script } => {
                errors::invalid_syntax(&SyntaxCheck::all_of(plan)[script], &mut self.transcript)
            }
            Ending::ShellRefused(cause) => {
                self.transcript.failure("The login shell did not run our command", &cause)
            }
            Ending::SudoRefused => errors::sudo_refused(self.elevation(true), &mut self.transcript),
            Ending::StagingFailed => self.transcript.failure("Cannot stage files on the host", ""),
            Ending::NotStarted(cause) => {
                bail!(
                    "Cannot start on the host within {}\n{cause}",
                    format_duration(self.login.dialer.timeout)
                )
            }
        })
    }

    /// True if the step has passed, and false if it is to run again now.
    async fn judge(
        &mut self,
        index: usize,
        step: &Outline<'_>,
        exit: StepExit,
        attempts: &mut Attempts,
        report: &mut Report,
    ) -> Result<bool> {
        let Outline { policy, label, .. } = step;
        if let Some(pattern) = policy.boilerplate {
            self.transcript.leave_out(&Regex::new(pattern)?);
        }
        let place = exit.locate(step.entries);
        let command = place.map_or("", |(_, text)| text);
        let is_locked =
            package_lock::is_cause(&self.transcript.last_lines(), exit.code, command, policy.has_diagnosis);
        let decision = policy::decide(policy, exit, is_locked, attempts, Instant::now());
        let retry_notice = format!(
            "Exit code {}: running again (retry {} of {})",
            exit.code, attempts.retries, policy.max_retries
        );
        match decision {
            Decision::WaitForLock(pause) => {
                self.login
                    .dialer
                    .announce_wait("another program holds the package manager's lock", &self.events)
                    .await;
                self.pause(pause).await?;
            }
            Decision::RetryAfterPause(pause) => {
                self.events.notice(retry_notice).await;
                self.pause(pause).await?;
            }
            Decision::RetryAfterReboot => {
                self.events.notice(retry_notice).await;
                self.await_reboot().await?;
            }
            Decision::Pass => {
                if let Some(meaning) = policy.meaning(exit.code) {
                    self.events.warn(meaning);
                }
                if let Some((position, _)) = place.filter(|_| exit.is_early) {
                    self.events.warn(format!(
                        "The reboot cut \"{label}\" short\nThe commands after inline {position} did not run."
                    ));
                }
                self.events.emit(report.end_step(index, Verdict::Done, Some(exit.code))).await;
                return Ok(true);
            }
            Decision::Fail => {
                if let Some((position, text)) = place {
                    // A whole line or none: a secret that is cut in two is not masked.
                    let text = if text.len() < 1000 { text.trim() } else { "" };
                    self.events.emit(Event::EntryFailed { position, text: text.into() }).await;
                }
                self.events.emit(report.end_step(index, Verdict::Failed, Some(exit.code))).await;
                return Err(errors::exit_code(
                    step,
                    exit,
                    attempts.retries,
                    self.settings.platform,
                    &mut self.transcript,
                ));
            }
        }
        Ok(false)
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
