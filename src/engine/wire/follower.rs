//! Makes one stream of what any number of sessions bring, and hands that to the monitor.
//!
//! Like the monitor, it does no input or output and reads no clock. It knows the position up to
//! which the stream has arrived, so a new session goes on with no byte lost or repeated.

use std::time::Duration;

use tokio::time::Instant;

use super::chunks::{Checked, Chunks};
use super::frames::{Frame, Kept, Position};
use super::greeting::{self, Greeting};
use super::markers::{Marker, Piece, Scanner};
use super::monitor::{DRAIN_GRACE, Monitor};
use super::update::Update;
use super::{Ending, Loss};
use crate::base::Platform;
use crate::engine::compile::{CompileInput, Terminal};
use crate::transport::{Exit, Output};

/// How long ago the payload's last byte left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    NotYet,
    /// So lately that the host must still have its record, if the run has started.
    Recent,
    LongAgo,
}

pub struct Follower<'a> {
    input: &'a CompileInput,
    monitor: Monitor<'a>,
    platform: Platform,
    session: Session,
    /// `None` until some session has brought the stream, which proves that the run has started.
    position: Option<Position>,
    /// Only on Windows, once the stream has begun.
    chunks: Option<Chunks>,
    /// That of the system to which the payload was first offered.
    boot_id: Option<String>,
    delivery: Delivery,
    /// Whether the run needs a terminal that ends with this session's connection.
    needs_terminal: bool,
    /// Whether the transport is trying to get through again, within a time limit of its own.
    is_interrupted: bool,
    has_gap: bool,
    loss: Option<Loss>,
    /// Whether another session would learn nothing more.
    is_finished: bool,
    is_last_session: bool,
}

struct Session {
    number: u32,
    /// `None` once the greeting has come.
    greeting: Option<Scanner<Greeting>>,
    stdout: Scanner<Frame>,
    stderr: Scanner<Frame>,
    boot_id: Option<String>,
    /// Whether the host has said what became of the run.
    is_answered: bool,
    /// How many of the next bytes we have already. `None` until the stream begins.
    repeated: Option<u64>,
    /// How it ended, if that calls for another.
    exit: Option<Exit>,
}

impl Session {
    fn new(input: &CompileInput, number: u32) -> Self {
        Self {
            number,
            greeting: input.has_login_shell.then(|| Scanner::new(&input.greeting(number))),
            stdout: Scanner::new(&input.nonce),
            stderr: Scanner::new(&input.nonce),
            boot_id: None,
            is_answered: number == 0,
            repeated: None,
            exit: None,
        }
    }
}

impl<'a> Follower<'a> {
    pub fn new(input: &'a CompileInput, idle_timeout: Option<Duration>, platform: Platform) -> Self {
        Self {
            input,
            monitor: Monitor::new(input, idle_timeout, platform == Platform::Windows),
            platform,
            session: Session::new(input, 0),
            position: None,
            chunks: None,
            boot_id: None,
            delivery: Delivery::NotYet,
            needs_terminal: false,
            is_interrupted: false,
            has_gap: false,
            loss: None,
            is_finished: false,
            is_last_session: false,
        }
    }

    /// The current session, counted from 0.
    pub fn session(&self) -> u32 {
        self.session.number
    }

    pub fn position(&self) -> Position {
        self.position.unwrap_or_default()
    }

    pub fn boot_id(&self) -> Option<&str> {
        self.boot_id.as_deref()
    }

    pub fn monitor(&self) -> &Monitor<'a> {
        &self.monitor
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        let updates = self.monitor.take_updates();
        for update in &updates {
            match update {
                Update::TerminalWanted => self.needs_terminal = true,
                Update::Release(_) => self.needs_terminal &= self.input.terminal == Terminal::ForCommands,
                _ => {}
            }
        }
        updates
    }

    /// Whether giving up on a silent link costs only a new session.
    pub fn can_spare_link(&self) -> bool {
        self.is_resumable() && !self.needs_terminal
    }

    pub fn set_delivery(&mut self, delivery: Delivery) {
        self.delivery = delivery;
    }

    pub fn receive(&mut self, output: Output, now: Instant) {
        match output {
            Output::Stdout(bytes) if self.session.greeting.is_some() => self.receive_greeting(&bytes, now),
            Output::Stdout(bytes) => {
                for piece in self.session.stdout.push(&bytes) {
                    match piece {
                        Piece::Text(text) => self.receive_text(text, now),
                        Piece::Report(frame) => self.receive_frame(frame, now),
                    }
                }
            }
            Output::Stderr(bytes) => {
                for piece in self.session.stderr.push(&bytes) {
                    match piece {
                        Piece::Text(_) if self.position.is_some() => {}
                        Piece::Text(text) => self.monitor.receive(Output::Stderr(text.into()), now),
                        Piece::Report(frame) => self.receive_frame(frame, now),
                    }
                }
            }
            Output::Interrupted(cause) => {
                self.is_interrupted = true;
                self.monitor.push_update(Update::Interrupted(cause));
                self.ask_for_replay();
            }
            Output::Resumed => {
                self.is_interrupted = false;
                self.monitor.push_update(Update::Following);
                self.ask_for_replay();
            }
            Output::Exit(exit) if self.calls_for_another_session(&exit) => {
                self.session.exit.get_or_insert(exit);
            }
            Output::Exit(exit) => self.monitor.receive(Output::Exit(exit), now),
        }
    }

    /// Takes the output of the channel that supplies a terminal.
    pub fn receive_from_terminal(&mut self, output: Output, now: Instant) {
        match output {
            Output::Exit(Exit::Lost(_)) if self.needs_terminal => self.receive(output, now),
            Output::Exit(_) => {}
            _ => self.monitor.receive(output, now),
        }
    }

    /// How long to wait for more of this session's output, or `None` if it has no more to give.
    pub fn next_wait(&mut self, now: Instant) -> Option<Duration> {
        match &self.session.exit {
            _ if self.is_finished => None,
            Some(Exit::Lost(_)) => None,
            // Output may trail behind the exit.
            Some(_) => Some(self.monitor.next_wait(now)?.min(DRAIN_GRACE)),
            None if !self.session.is_answered => Some(greeting::DEADLINE),
            None if self.is_interrupted && !self.monitor.is_decided() => {
                self.monitor.next_wait(now).map(|_| Duration::MAX)
            }
            None => self.monitor.next_wait(now),
        }
    }

    /// Takes note that a wait has passed with no output and no upload. False if that is the end.
    pub fn receive_silence(&mut self, waited: Duration) -> bool {
        if !self.session.is_answered {
            self.session.exit.get_or_insert(Exit::Lost("the host does not run our command".into()));
        }
        self.session.exit.is_none() && self.monitor.receive_silence(waited)
    }

    /// Why the session ended, if another must follow. The follower then expects that one.
    pub fn end_session(&mut self) -> Option<String> {
        let exit = self.session.exit.take().filter(|_| !self.is_finished && self.has_business())?;
        self.is_last_session = self.monitor.is_over();
        self.session = Session::new(self.input, self.session.number + 1);
        if std::mem::take(&mut self.needs_terminal) {
            if self.monitor.is_held() {
                self.monitor.start_again(exit.to_string());
            }
            self.dismiss(Loss::Terminal);
        }
        Some(exit.to_string())
    }

    /// No further session can be had.
    pub fn give_up(&mut self, cause: String) {
        self.loss.get_or_insert(Loss::Unreachable(cause));
    }

    pub fn into_ending(self, stop_reason: Option<String>) -> Ending {
        let loss = self.loss.or(self.has_gap.then_some(Loss::Gap));
        self.monitor.into_ending(
            stop_reason,
            self.delivery != Delivery::NotYet || self.position.is_some(),
            loss,
        )
    }

    fn is_resumable(&self) -> bool {
        self.platform == Platform::Unix && !self.input.is_probe()
    }

    /// After the run's end, one more session may be needed to have the spool removed.
    fn has_business(&self) -> bool {
        !self.monitor.is_over() || self.position.is_some() && !self.is_last_session
    }

    /// A login that ends by itself before our launcher has spoken would only do so again.
    fn calls_for_another_session(&self, exit: &Exit) -> bool {
        let Session { number, greeting, boot_id, .. } = &self.session;
        let may_have_launched = boot_id.is_some() || greeting.is_none() && !matches!(exit, Exit::Code(_));
        self.is_resumable() && self.has_business() && (*number > 0 || may_have_launched)
    }

    fn receive_greeting(&mut self, bytes: &[u8], now: Instant) {
        let pieces = self.session.greeting.as_mut().map(|scanner| scanner.push(bytes)).unwrap_or_default();
        for piece in pieces {
            match piece {
                Piece::Text(text) => self.receive_text(text, now),
                Piece::Report(Greeting { boot_id }) => {
                    if self.session.number == 0 {
                        self.boot_id = boot_id;
                    }
                    self.session.greeting = None;
                    self.monitor.push_update(Update::Greeted);
                }
            }
        }
    }

    fn receive_text(&mut self, mut text: Vec<u8>, now: Instant) {
        if let Some(chunks) = &mut self.chunks {
            return chunks.push(&text);
        }
        match (&mut self.position, &mut self.session.repeated) {
            (Some(position), Some(repeated)) => {
                let skipped = (*repeated).min(text.len() as u64);
                *repeated -= skipped;
                text.drain(..skipped as usize);
                position.offset += text.len() as u64;
            }
            // What a new login prints is not the run's output.
            (Some(_), None) => return,
            (None, _) => {}
        }
        if !text.is_empty() {
            self.monitor.receive(Output::Stdout(text.into()), now);
        }
    }

    fn receive_frame(&mut self, frame: Frame, now: Instant) {
        tracing::debug!("the session reports {frame:?}");
        match frame {
            Frame::Hello(boot_id) => {
                if self.session.number == 0 {
                    self.boot_id = Some(boot_id.clone());
                }
                let first = self.boot_id.clone().unwrap_or_else(|| boot_id.clone());
                self.monitor.receive_marker(Marker::Hello(first), now);
                self.session.boot_id = Some(boot_id);
            }
            Frame::Kept(kept) => self.receive_kept(kept),
            Frame::Stage(stage) => self.monitor.push_update(Update::Stage(stage)),
            Frame::Storing => self.monitor.push_update(Update::Storing),
            Frame::Failed => {
                if self.loss.is_none() {
                    self.monitor.receive_marker(Marker::Fail(String::new()), now);
                }
                self.monitor.receive_marker(Marker::Ended, now);
                self.monitor.receive_marker(Marker::Drained, now);
            }
            Frame::At(position) if self.platform == Platform::Windows => {
                if self.chunks.get_or_insert_default().skip_to(position.offset) {
                    self.receive_gap();
                }
            }
            Frame::At(position) => self.move_to(position, now),
            Frame::Chunk { start, hash, size } => {
                match self.chunks.get_or_insert_default().end(start, size, &hash) {
                    Checked::Next(bytes) if bytes.is_empty() => {}
                    Checked::Next(bytes) => self.monitor.receive(Output::Stdout(bytes.into()), now),
                    Checked::Missing => self.ask_for_replay(),
                }
            }
            Frame::Gap => self.receive_gap(),
            Frame::Detached => {
                self.session.exit.get_or_insert(Exit::Lost("the host stopped sending the output".into()));
            }
            Frame::Drained => self.monitor.receive_marker(Marker::Drained, now),
            Frame::Gone => {
                let has_rebooted = self.boot_id.is_some() && self.boot_id != self.session.boot_id;
                self.finish(if has_rebooted { Loss::Rebooted } else { Loss::RunnerKilled });
                self.monitor.push_update(Update::CleanedUp);
            }
            Frame::Abandoned => self.finish(Loss::Abandoned),
        }
    }

    /// That the host has no record proves nothing after a reboot, or once it may have cleaned up.
    fn receive_kept(&mut self, kept: Kept) {
        self.session.is_answered = true;
        let is_proof = match self.delivery {
            Delivery::NotYet => true,
            Delivery::Recent => self.boot_id.is_some(),
            Delivery::LongAgo => false,
        };
        if is_proof && self.position.is_none() {
            self.boot_id = self.session.boot_id.clone();
            self.monitor.push_update(Update::Kept(kept));
        } else {
            self.dismiss(Loss::Untraceable);
        }
    }

    fn move_to(&mut self, to: Position, now: Instant) {
        let reached = self.position.get_or_insert_default();
        if to.segment > reached.segment {
            *reached = Position { segment: to.segment, offset: 0 };
            self.monitor.push_update(Update::Segment(to.segment));
        }
        if self.session.repeated.replace(reached.offset.saturating_sub(to.offset)).is_none() {
            self.session.is_answered = true;
            self.monitor.push_update(Update::Following);
            self.monitor.resume(now);
        }
    }

    /// If the runner has not been heard yet, its first frame may be among what was lost.
    fn ask_for_replay(&mut self) {
        let offset = self.chunks.get_or_insert_default().offset();
        self.monitor.push_update(Update::ReplayWanted(offset));
    }

    fn receive_gap(&mut self) {
        self.has_gap = true;
        self.monitor.push_update(Update::Gap);
    }

    fn dismiss(&mut self, loss: Loss) {
        self.loss.get_or_insert(loss);
        self.monitor.push_update(Update::Dismiss);
    }

    fn finish(&mut self, loss: Loss) {
        self.loss.get_or_insert(loss);
        self.is_finished = true;
    }
}
