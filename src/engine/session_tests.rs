//! Sessions with a host in memory, on a clock that jumps over every wait.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::fake_host::FakeHost;
use super::{Report, Session, Settings};
use crate::output::{ErrorOutput, Event, Events, Excerpts, Secrets, Verdict, event_channel};
use crate::plan::{Command, ExitPolicy, OutputTarget, Plan, Script, Step};
use crate::transport::Dialer;

struct Run {
    host: FakeHost,
    report: Report,
    printed: String,
    warnings: Vec<String>,
}

impl Run {
    fn verdicts(&self) -> Vec<Option<Verdict>> {
        self.report.steps.iter().map(|step| step.verdict).collect()
    }

    fn summary(&self) -> Option<String> {
        Some(self.report.error.as_ref()?.to_string().lines().next()?.to_owned())
    }
}

/// One execution on the system with this boot id. The steps' lines are separated by commas.
fn booted(boot_id: &str, steps: &str) -> String {
    format!(
        "#hello {boot_id}\n#stage /tmp/tfboot-1\n#at 0 0\n@running\n{}\n@ended\n#drained",
        steps.replace(',', "\n")
    )
}

fn execution(steps: &str) -> String {
    booted("first", steps)
}

/// A later session that finds the system with this boot id, and no run.
fn gone(boot_id: &str) -> String {
    format!("#hello {boot_id}\n#gone\n?never")
}

fn command(policy: ExitPolicy) -> Command {
    Command { script: Script::posix("true"), policy, ..Command::default() }
}

fn plain() -> Command {
    command(ExitPolicy::default())
}

fn retrying(code: i64) -> Command {
    command(ExitPolicy {
        retry: vec![code],
        max_retries: 1,
        wait: Duration::from_secs(30),
        ..ExitPolicy::default()
    })
}

async fn run(commands: Vec<Command>, executions: &[String]) -> Run {
    run_with(Settings::default(), commands, executions).await
}

/// The steps are called `a`, `b` and so on.
async fn run_with(settings: Settings, commands: Vec<Command>, executions: &[String]) -> Run {
    let host = FakeHost::new(executions);
    let (sender, mut received) = event_channel();
    let reader = tokio::spawn(async move {
        let mut printed = String::new();
        while let Some(event) = received.recv().await {
            if let Event::Output(lines) = event {
                printed += &lines;
            }
        }
        printed
    });
    let events = Events::new(sender, Secrets::default());
    let dialer = Dialer::new(Box::new(host.clone()), Duration::from_secs(5), None);
    let excerpts = Excerpts { mode: ErrorOutput::Full, ..Excerpts::default() };
    let mut session =
        Session::new(dialer, settings, excerpts, None, events.clone(), CancellationToken::new());
    events.secrets.add("hunter2");

    let steps = ('a'..).zip(commands).map(|(name, command)| Step::run(name, name, command)).collect();
    let report = session.run(&Plan::Steps { elevated: false, steps }).await;
    session.close().await;
    let warnings = events.take_warnings();
    drop(events);
    Run { host, report, printed: reader.await.unwrap(), warnings }
}

#[tokio::test(start_paused = true)]
async fn a_plan_takes_one_execution_and_reports_each_step() {
    let run = run(vec![plain(), plain()], &[execution("@begin 0, @skip, @begin 1, hello, @exit 0")]).await;
    assert_eq!(run.summary(), None);
    assert_eq!(run.verdicts(), [Some(Verdict::Skipped), Some(Verdict::Done)]);
    assert_eq!((&*run.printed, run.host.inputs().len()), ("hello\n", 1));
}

#[tokio::test(start_paused = true)]
async fn a_failure_has_its_code_and_leaves_later_steps_unreached() {
    let run = run(vec![plain(), plain()], &[execution("@begin 0, @exit 3")]).await;
    assert_eq!(run.summary().unwrap(), "\"a\" failed with exit code 3");
    assert_eq!(run.verdicts(), [Some(Verdict::Failed), None]);
    assert_eq!(run.report.step("a").unwrap().exit_code, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_send_the_steps_that_have_passed() {
    let executions = [execution("@begin 0, @exit 0, @begin 1, @exit 75"), execution("@begin 1, @exit 0")];
    let run = run(vec![plain(), retrying(75)], &executions).await;
    assert_eq!(run.summary(), None);
    assert_eq!(run.report.steps.iter().map(|step| step.runs).collect::<Vec<_>>(), [1, 2]);
    let second = &run.host.inputs()[1];
    assert!(second.contains("\nbegin 1") && !second.contains("\nbegin 0"));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_skipped_by_its_own_guard() {
    let guarded = Command { unless: Some(Script::posix("test -e /opt/app")), ..retrying(75) };
    let run = run(vec![guarded], &[execution("@begin 0, @exit 75"), execution("@begin 0, @exit 0")]).await;
    let has_guard: Vec<bool> = run.host.inputs().iter().map(|input| input.contains("/opt/app")).collect();
    assert_eq!(has_guard, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn retries_run_out() {
    let run = run(vec![retrying(75)], &vec![execution("@begin 0, @exit 75"); 3]).await;
    assert_eq!(run.summary().unwrap(), "\"a\" failed with exit code 75 after 2 runs");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_loses_its_connection_is_followed_again_and_is_not_sent_again() {
    let sessions =
        [execution("@begin 0, one, !lost"), "!lost".into(), execution("@begin 0, one, two, @exit 0")];
    let run = run(vec![plain()], &sessions).await;
    assert_eq!((run.summary(), &*run.printed, run.host.logins()), (None, "one\ntwo\n", 3));
    let has_plan: Vec<bool> = run.host.inputs().iter().map(|input| input.contains("\nbegin 0")).collect();
    assert_eq!(has_plan, [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_is_unknown_for_one_of_three_causes() {
    for (later, cause) in [
        (vec![gone("second")], "the host rebooted"),
        (vec![gone("first")], "was killed"),
        (Vec::new(), "did not come back in time"),
    ] {
        let run = run(vec![plain()], &[vec![execution("@begin 0, !lost")], later].concat()).await;
        assert_eq!(run.summary().unwrap(), "The outcome of \"a\" is unknown");
        assert_eq!(run.verdicts(), [Some(Verdict::Unknown)]);
        assert!(run.report.error.unwrap().to_string().contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_goes_on_across_a_reboot() {
    let ready = Command { repeat_for: Some(Duration::from_secs(60)), ..plain() };
    let sessions = [
        execution("@begin 0, @held, !lost"),
        gone("second"),
        booted("second", "@begin 0, @held, @exit 0, ?go 1, @begin 1, @exit 0"),
    ];
    assert_eq!(run(vec![ready, plain()], &sessions).await.summary(), None);
}

#[tokio::test(start_paused = true)]
async fn a_staging_folder_that_may_be_left_is_a_warning() {
    let run = run(vec![plain()], &[execution("@begin 0, !lost")]).await;
    assert!(run.warnings[0].contains("/tmp/tfboot-1"), "{:?}", run.warnings);
}

#[tokio::test(start_paused = true)]
async fn the_step_after_a_reboot_waits_for_a_new_boot_id() {
    let rebooting = command(ExitPolicy { expect_reboot: true, ..ExitPolicy::default() });
    let executions = [
        booted("first", "@begin 0, @exit 0"),
        "!lost".into(),
        booted("first", ""),
        booted("second", ""),
        booted("second", "@begin 1, @exit 0"),
    ];
    let run = run(vec![rebooting, plain()], &executions).await;
    assert_eq!(run.summary(), None);
    let has_next: Vec<bool> = run.host.inputs().iter().map(|input| input.contains("\nbegin 1")).collect();
    assert_eq!(has_next, [false, false, false, false, true]);
    assert_eq!(run.host.logins(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_never_reboots_fails_the_run() {
    let rebooting = command(ExitPolicy { expect_reboot: true, ..ExitPolicy::default() });
    let executions = [vec![execution("@begin 0, @exit 0")], vec![execution(""); 20]].concat();
    assert_eq!(
        run(vec![rebooting], &executions).await.summary().unwrap(),
        "The host did not reboot within 5s"
    );
}

#[tokio::test(start_paused = true)]
async fn a_step_is_stopped_once_the_host_confirms_its_silence() {
    let settings = Settings { idle_timeout: Some(Duration::from_secs(60)), ..Settings::default() };
    let run =
        run_with(settings, vec![plain()], &[execution("@begin 0, @launch, ?ping, @pong, ?stop, @stopping")])
            .await;
    let error = run.report.error.unwrap().to_string();
    assert_eq!(error, "Stopped after idle_timeout (1m) with no output during \"a\"");
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_added_later_is_masked_in_output_and_errors() {
    let run = run(vec![plain()], &[execution("@begin 0, key hunter2, @exit 1")]).await;
    let shown = format!("{}{}", run.printed, run.report.error.unwrap());
    assert!(shown.matches("key ").count() == 2 && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_value_arrives_exactly_and_apart_from_the_output() {
    let captured = Command { output: OutputTarget::Captured, ..plain() };
    let run =
        run(vec![captured], &[execution("@begin 0, note, @data 00 ff, @data 0a, @value 3, @exit 0")]).await;
    assert_eq!(run.report.steps[0].value.as_deref(), Some(&b"\0\xff\n"[..]));
    assert_eq!(run.printed, "note\n");
}

#[tokio::test(start_paused = true)]
async fn a_command_that_cannot_start_has_our_cause_and_the_shells_complaint() {
    let run =
        run(vec![plain()], &[execution("@begin 0, @launch, UID is readonly, @fail It did not start.")]).await;
    let error = run.report.error.unwrap().to_string();
    assert_eq!(error, "\"a\" failed\nIt did not start.\nLast output:\n  UID is readonly");
}
