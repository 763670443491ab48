//! What the monitor makes of a host's words. No false success rests on this.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::Instant;

use super::monitor::{DRAIN_GRACE, Monitor};
use super::update::Update;
use super::{Ending, StepExit};
use crate::engine::compile::{CompileInput, Elevation, SUDO_PROMPT};
use crate::plan::{Command, ExitPolicy, OutputTarget, Step};
use crate::transport::{Exit, Output};

const STARTED: &str = "@hello b, @running, @begin 0";

/// Commands that accept the code 2.
fn input(count: usize, output: OutputTarget) -> CompileInput {
    let command = Command {
        policy: ExitPolicy { accept: vec![2], ..ExitPolicy::default() },
        output,
        ..Command::default()
    };
    let steps = vec![Step::run("a", "a", command); count];
    CompileInput { steps, nonce: "n".into(), has_login_shell: false, ..CompileInput::new() }
}

fn one_step() -> CompileInput {
    input(1, OutputTarget::Console)
}

/// `words` has commas between markers such as `@skip`, the session's end, and text.
fn after<'a>(input: &'a CompileInput, words: &str) -> Monitor<'a> {
    let mut monitor = Monitor::new(input, None, false);
    for word in words.split(", ") {
        let output = match (word, word.strip_prefix('@')) {
            ("!lost", _) => Output::Exit(Exit::Lost("reset".into())),
            ("!exit", _) => Output::Exit(Exit::Code(0)),
            (_, Some(marker)) => Output::Stdout(format!("\x1en {marker}\n").into()),
            (_, None) => Output::Stdout(word.to_owned().into()),
        };
        monitor.receive(output, Instant::now());
    }
    monitor
}

fn ending(input: &CompileInput, words: &str) -> Ending {
    after(input, words).into_ending(None, true, None)
}

#[test]
fn an_accepted_code_completes_the_run_even_if_the_link_then_breaks() {
    assert_eq!(ending(&one_step(), &format!("{STARTED}, @exit 2, !lost")), Ending::Completed);
}

#[test]
fn an_accepted_code_that_came_early_goes_to_the_policy() {
    let exit = StepExit { code: 2, line: Some(1), is_early: true, is_from_check: false };
    assert_eq!(ending(&one_step(), &format!("{STARTED}, @exit 2 1 early")), Ending::Exited { step: 0, exit });
}

#[test]
fn a_session_that_exits_with_zero_proves_nothing() {
    let ending = ending(&one_step(), &format!("{STARTED}, @ended, !exit"));
    std::assert_matches!(ending, Ending::Broken { step: Some(0), .. });
}

#[test]
fn a_marker_with_another_nonce_is_text() {
    let ending = ending(&one_step(), &format!("{STARTED}, \x1eother exit 0\n, !exit"));
    std::assert_matches!(ending, Ending::Broken { .. });
}

#[test]
fn after_lost_markers_no_step_gets_anothers_exit_and_no_wait_is_endless() {
    let input = input(2, OutputTarget::Console);
    let ending = ending(&input, &format!("{STARTED}, @exit 75 0 in=1, @ended"));
    std::assert_matches!(ending, Ending::Broken { step: Some(0), .. });
    let is_dismissed =
        |words| after(&input, &format!("{STARTED}, {words}")).take_updates().contains(&Update::Dismiss);
    assert_eq!(["@before 1", "@exit 0 0 in=0, @before 1"].map(is_dismissed), [true, false]);
}

#[test]
fn a_failure_is_not_undone_by_later_markers() {
    assert_eq!(
        ending(&one_step(), &format!("{STARTED}, @fail why, @begin 0, @exit 0")),
        Ending::Failed { step: 0, cause: "why".into() }
    );
}

#[test]
fn a_lost_link_is_safe_to_retry_only_until_the_upload_has_left() {
    let input = one_step();
    let endings =
        [false, true].map(|is_sent| after(&input, "@hello b, !lost").into_ending(None, is_sent, None));
    std::assert_matches!(endings, [Ending::NotStarted(_), Ending::Broken { step: None, .. }]);
}

#[test]
fn a_stop_that_comes_after_the_last_step_changes_nothing() {
    let input = one_step();
    let monitor = after(&input, &format!("{STARTED}, @exit 0"));
    assert_eq!(monitor.into_ending(Some("Interrupted".into()), true, None), Ending::Completed);
}

#[test]
fn a_value_that_is_not_whole_fails_its_step() {
    let input = input(1, OutputTarget::Captured);
    let endings = ["@data 61", "@data 61, @value 2", "@data 6x, @value 1", "@data 61, @value 1"]
        .map(|value| ending(&input, &format!("{STARTED}, {value}, @exit 0")) == Ending::Completed);
    assert_eq!(endings, [false, false, false, true]);
}

#[test]
fn the_password_is_sent_once_even_if_the_prompt_comes_in_pieces() {
    let input = CompileInput { elevation: Elevation::SudoWithPassword, ..one_step() };
    let (start, end) = SUDO_PROMPT.split_at(5);
    let mut updates = after(&input, &format!("@hello b, {start}, {end}, {SUDO_PROMPT}")).take_updates();
    updates.retain(|update| !matches!(update, Update::Text(_) | Update::BootId(_)));
    std::assert_matches!(updates[..], [Update::PasswordWanted, Update::Stop(_)]);
}

#[test]
fn a_step_cannot_ask_for_the_password() {
    let input = CompileInput { elevation: Elevation::SudoWithPassword, ..one_step() };
    assert!(
        !after(&input, &format!("{STARTED}, {SUDO_PROMPT}")).take_updates().contains(&Update::PasswordWanted)
    );
}

#[test]
fn a_daemon_that_keeps_printing_does_not_hold_up_the_end() {
    let (input, start) = (one_step(), Instant::now());
    let mut monitor = after(&input, &format!("{STARTED}, @exit 0, @ended"));
    assert_eq!(monitor.next_wait(start), Some(DRAIN_GRACE));
    monitor.receive(Output::Stdout("tick\n".into()), start + DRAIN_GRACE);
    assert_eq!(monitor.next_wait(start + DRAIN_GRACE + Duration::from_millis(1)), None);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_run_completes_only_if_each_step_has_passed_in_turn(
        words in prop::collection::vec(
            prop::sample::select(&["@begin 0", "@begin 1", "@begin 2", "@exit 0", "@exit 0", "@running", "@ended", "!exit"][..]),
            0..20,
        ),
    ) {
        let input = input(2, OutputTarget::Console);
        let mut monitor = after(&input, &format!("@hello b, @running, {}", words.join(", ")));
        let passed: Vec<usize> = monitor
            .take_updates()
            .iter()
            .filter_map(|update| if let Update::StepPassed { step, .. } = update { Some(*step) } else { None })
            .collect();
        prop_assert_eq!(monitor.into_ending(None, true, None) == Ending::Completed, passed == [0, 1]);
    }
}
