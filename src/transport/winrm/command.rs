//! One command in a shell: its input in envelope-sized pieces, and its output by polling.

use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::repeat::Repeater;
use super::shell::Shell;
use super::soap::{Fault, Request, SMALL_ENVELOPE};
use crate::transport::{Exit, Output};

/// The default from Windows Server 2012 on.
const LARGE_ENVELOPE: usize = 500 * 1024;
/// A refusal costs a new handshake, so larger envelopes are tried only after this much input.
const LONG_INPUT: usize = 2 << 20;
/// Room for the headers and the sealing.
const OVERHEAD: usize = 2048;
/// Input that pauses this long is sent as it is.
const LULL: Duration = Duration::from_millis(50);
/// Gathers output that trickles into fewer requests.
const POLL_PAUSE: Duration = Duration::from_millis(100);
const BUSY_PATIENCE: Duration = Duration::from_secs(60);

pub async fn pump(shell: &Shell, command: &str, input: mpsc::Receiver<Bytes>, output: mpsc::Sender<Output>) {
    // Polling beside the first input would need a second login, and the command is quiet till then.
    let input_paused = CancellationToken::new();
    let shell = &Repeater::new(shell, &output);
    let sending = async {
        let sent = send_all(shell, command, input, &input_paused, &output).await;
        input_paused.cancel();
        match sent {
            // The command has ended, and its output says why.
            Err(error) if Fault::code_of(&error).is_none_or(|code| code == Fault::TOO_LARGE) => {
                Exit::Lost(format!("{error:#}"))
            }
            _ => std::future::pending().await,
        }
    };
    let receiving = async {
        input_paused.cancelled().await;
        receive_all(shell, command, &output).await.unwrap_or_else(|error| Exit::Lost(format!("{error:#}")))
    };
    let exit = tokio::select! {
        biased;
        () = output.closed() => return,
        exit = sending => exit,
        exit = receiving => exit,
    };
    let _ = output.send(Output::Exit(exit)).await;
}

async fn send_all(
    shell: &Repeater<'_>,
    command: &str,
    mut input: mpsc::Receiver<Bytes>,
    paused: &CancellationToken,
    output: &mpsc::Sender<Output>,
) -> Result<()> {
    let mut sender = Sender {
        shell,
        command,
        envelope: SMALL_ENVELOPE,
        may_grow: true,
        sent: 0,
        waiting: BytesMut::new(),
    };
    loop {
        let next = match timeout(LULL, input.recv()).await {
            Ok(next) => next,
            Err(_) if sender.sent + sender.waiting.len() == 0 => input.recv().await,
            Err(_) => {
                sender.flush(1).await?;
                paused.cancel();
                input.recv().await
            }
        };
        let Some(bytes) = next else { break };
        sender.waiting.extend_from_slice(&bytes);
        sender.flush(usize::MAX).await?;
    }
    sender.flush(1).await?;
    // A run that is over drops its input and then its output, and its command needs no telling.
    if timeout(LULL, output.closed()).await.is_err() {
        shell.ask(Request::Send { command, bytes: &[], is_last: true }).await?;
    }
    Ok(())
}

struct Sender<'a> {
    shell: &'a Repeater<'a>,
    command: &'a str,
    envelope: usize,
    may_grow: bool,
    sent: usize,
    waiting: BytesMut,
}

impl Sender<'_> {
    fn capacity(&self) -> usize {
        (self.envelope - OVERHEAD) / 4 * 3
    }

    /// Sends for as long as a full envelope, or at least `least` bytes, are waiting.
    async fn flush(&mut self, least: usize) -> Result<()> {
        let mut busy_since = None;
        while self.waiting.len() >= least.min(self.capacity()) {
            let bytes = &self.waiting[..self.waiting.len().min(self.capacity())];
            let count = bytes.len();
            if let Err(error) =
                self.shell.ask(Request::Send { command: self.command, bytes, is_last: false }).await
            {
                match Fault::code_of(&error) {
                    // It has usually been delivered. The host checks the whole by its hash.
                    Some(Fault::TIMED_OUT) => {}
                    Some(Fault::BUSY)
                        if busy_since.get_or_insert_with(Instant::now).elapsed() < BUSY_PATIENCE =>
                    {
                        sleep(POLL_PAUSE).await;
                        continue;
                    }
                    Some(Fault::TOO_LARGE) if self.envelope > 4 * OVERHEAD => {
                        (self.envelope, self.may_grow) = (SMALL_ENVELOPE.min(self.envelope / 2), false);
                        continue;
                    }
                    _ => return Err(error),
                }
            }
            self.waiting.advance(count);
            (self.sent, busy_since) = (self.sent + count, None);
            if self.may_grow && self.sent > LONG_INPUT {
                self.envelope = LARGE_ENVELOPE;
            }
        }
        Ok(())
    }
}

async fn receive_all(shell: &Repeater<'_>, command: &str, output: &mpsc::Sender<Output>) -> Result<Exit> {
    loop {
        let asked = Instant::now();
        let reply = match shell.ask(Request::Receive { command }).await {
            Ok(reply) => reply,
            // The command was quiet.
            Err(error) if Fault::code_of(&error) == Some(Fault::TIMED_OUT) => {
                tokio::time::sleep_until(asked + POLL_PAUSE).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        let mut size = 0;
        for piece in reply.output {
            if let Output::Stdout(bytes) | Output::Stderr(bytes) = &piece {
                size += bytes.len();
            }
            let _ = output.send(piece).await;
        }
        if reply.is_done {
            return Ok(reply
                .exit_code
                .map_or(Exit::Lost("the command ended without an exit code".into()), Exit::Code));
        }
        if size < 4096 {
            sleep(POLL_PAUSE).await;
        }
    }
}
