//! However a stream is cut, the follower makes the same run of it.

use std::ops::Range;

use fastrand::Rng;
use tokio::time::Instant;

use super::chunks::hash_of;
use super::follower::{Delivery, Follower};
use super::update::Update;
use super::{Ending, Loss};
use crate::base::Platform;
use crate::engine::compile::CompileInput;
use crate::plan::{Command, OutputTarget, Step};
use crate::transport::{Exit, Output};

/// A command and one with a value.
fn input(has_login_shell: bool) -> CompileInput {
    let step = |output| Step::run("a", "a", Command { output, ..Command::default() });
    CompileInput {
        steps: vec![step(OutputTarget::Console), step(OutputTarget::Captured)],
        nonce: "nonce".into(),
        has_login_shell,
        ..CompileInput::new()
    }
}

fn frame(words: &str) -> Vec<u8> {
    format!("\x1enonce: {words}\n").into()
}

/// A run's stream, whose output has the starts of frames and markers in it.
fn stream(random: &mut Rng) -> Vec<u8> {
    let pieces = ["line\n", "é", "\r\n", "\x1e", "\x1enon", "\x1enonce", "\x1eother: at 9 9\n", "\0"];
    let code = random.choice([0, 0, 3]).unwrap();
    let mut stream = String::new();
    for marker in [
        "running",
        "begin 0",
        "launch",
        "exit 0",
        "begin 1",
        "data 00 ff",
        "value 2",
        &format!("exit {code}"),
    ] {
        stream += &format!("\x1enonce {marker}\n");
        stream.extend((0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()));
    }
    (stream + "\x1enonce ended\n").into()
}

/// Divides `0..size` at random.
fn divide(random: &mut Rng, size: usize, longest: usize) -> Vec<Range<usize>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < size {
        parts.push(start..size.min(start + random.usize(1..=longest)));
        start = parts[parts.len() - 1].end;
    }
    parts
}

/// What a user sees of a run.
#[derive(Debug, Default, PartialEq)]
struct Seen {
    updates: Vec<Update>,
    ending: Option<Ending>,
}

impl Seen {
    /// Delivers bytes in reads of any size. Returns the offset of the last replay that is asked for.
    fn deliver(&mut self, follower: &mut Follower, bytes: &[u8], random: &mut Rng) -> Option<u64> {
        for read in divide(random, bytes.len(), 40) {
            follower.receive(Output::Stdout(bytes[read].to_vec().into()), Instant::now());
        }
        let mut replay = None;
        for update in follower.take_updates() {
            match (self.updates.last_mut(), update) {
                (Some(Update::Text(text)), Update::Text(more)) => text.extend(more),
                (_, Update::ReplayWanted(offset)) => replay = Some(offset),
                (_, Update::Greeted | Update::Following | Update::Segment(_) | Update::Interrupted(_)) => {}
                (_, Update::Text(text)) if text.is_empty() => {}
                (_, update) => self.updates.push(update),
            }
        }
        replay
    }
}

/// Plays a Unix host, whose first `cuts` sessions each break off at any byte after the first `hello`.
fn follow_unix(stream: &[u8], cuts: u32, random: &mut Rng) -> Seen {
    let (input, segments) = (input(true), divide(random, stream.len(), 60));
    let (mut follower, mut seen) = (Follower::new(&input, None, Platform::Unix), Seen::default());
    follower.set_delivery(Delivery::Recent);
    loop {
        let (session, position) = (follower.session(), follower.position());
        let greeting = format!("\x1e{} ready boot\n", input.greeting(session));
        let mut sent = [greeting.clone().into(), frame("hello boot")].concat();
        let certain = if session == 0 { sent.len() } else { 0 };
        // The spool may lag behind what an earlier session has delivered.
        let mut offset = random.usize(..=position.offset as usize);
        for (number, segment) in segments.iter().enumerate().skip(position.segment as usize) {
            sent.extend(frame(&format!("at {number} {offset}")));
            sent.extend(&stream[segment.start + std::mem::take(&mut offset)..segment.end]);
        }
        sent.extend(frame("drained"));
        if session < cuts {
            let reach = if random.bool() { sent.len() } else { sent.len().min(certain + 120) };
            sent.truncate(random.usize(certain..=reach));
        }
        // The host says no more until the greeting has been answered.
        let (first, rest) = sent.split_at(sent.len().min(greeting.len()));
        seen.deliver(&mut follower, first, random);
        seen.deliver(&mut follower, rest, random);
        let exit = random.choice([Exit::Lost("reset".into()), Exit::Signal("HUP".into()), Exit::Code(0)]);
        follower.receive(Output::Exit(exit.unwrap()), Instant::now());
        if follower.end_session().is_none() {
            return Seen { ending: Some(follower.into_ending(None)), ..seen };
        }
    }
}

/// Plays a Windows host, the first `losses` of whose replies each lose any stretch of their bytes.
fn follow_windows(stream: &[u8], losses: u32, random: &mut Rng) -> Seen {
    let (input, stream) = (input(false), [b"\x1enonce hello boot\n", stream].concat());
    let (mut follower, mut seen) = (Follower::new(&input, None, Platform::Windows), Seen::default());
    let mut chunks = divide(random, stream.len(), 60);
    chunks.push(stream.len()..stream.len());
    let (mut sent, mut from) = (frame("at 0 0"), 0);
    for round in 0..=losses {
        for chunk in chunks.iter().filter(|chunk| chunk.end >= from) {
            sent.extend(&stream[chunk.clone()]);
            let hash = hash_of(&stream[chunk.clone()], chunk.start as u64);
            sent.extend(frame(&format!("chunk {} {hash} {}", chunk.start, chunk.len())));
        }
        let lost_from = if round < losses { random.usize(..sent.len()) } else { sent.len() };
        seen.deliver(&mut follower, &sent[..lost_from], random);
        follower.receive(Output::Interrupted("reset".into()), Instant::now());
        follower.receive(Output::Resumed, Instant::now());
        let rest = &sent[random.usize(lost_from..=sent.len())..];
        from = seen.deliver(&mut follower, rest, random).expect("a break asks for a replay") as usize;
        // The runner's empty chunks end what has been cut short.
        seen.deliver(&mut follower, &frame(&format!("chunk {} 0 0", stream.len())).repeat(2), random);
        sent.clear();
    }
    Seen { ending: Some(follower.into_ending(None)), ..seen }
}

#[test]
fn a_stream_that_is_cut_anywhere_any_number_of_times_gives_the_same_run() {
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let stream = stream(random);
        for follow in [follow_unix, follow_windows] {
            let whole = follow(&stream, 0, random);
            assert!(matches!(whole.ending, Some(Ending::Completed | Ending::Exited { step: 1, .. })));
            assert_eq!(follow(&stream, random.u32(1..30), random), whole, "seed {seed}");
        }
    }
}

/// The follower after a first session that brought these frames, and a second that brought those.
fn after_two_sessions<'a>(input: &'a CompileInput, delivery: Delivery, sessions: [&str; 2]) -> Follower<'a> {
    let mut follower = Follower::new(input, None, Platform::Unix);
    follower.set_delivery(delivery);
    for frames in sessions {
        follower.end_session();
        let bytes: Vec<u8> = frames.split(", ").flat_map(frame).collect();
        follower.receive(Output::Stdout(bytes.into()), Instant::now());
        follower.receive(Output::Exit(Exit::Lost("reset".into())), Instant::now());
    }
    follower
}

#[test]
fn a_plan_is_sent_again_only_on_proof_that_it_has_not_started() {
    let input = input(false);
    let is_sent_again = |delivery, first| {
        let updates = after_two_sessions(&input, delivery, [first, "hello a, kept 0"]).take_updates();
        updates.iter().any(|update| matches!(update, Update::Kept(_)))
    };
    assert!(is_sent_again(Delivery::NotYet, "hello a") && is_sent_again(Delivery::Recent, "hello a"));
    assert!(!is_sent_again(Delivery::LongAgo, "hello a"), "the host may have cleaned up");
    assert!(!is_sent_again(Delivery::Recent, "storing"), "the host may have rebooted");
    assert!(!is_sent_again(Delivery::Recent, "hello a, at 0 0"), "the run has been seen");
}

#[test]
fn a_reboot_before_the_upload_has_left_loses_nothing() {
    let input = input(false);
    let ending =
        |delivery| after_two_sessions(&input, delivery, ["hello a", "hello b, gone"]).into_ending(None);
    assert!(matches!(ending(Delivery::NotYet), Ending::NotStarted(_)));
    assert_eq!(ending(Delivery::Recent), Ending::Broken { step: None, loss: Loss::Rebooted });
}
