//! One command on an SSH channel.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Pty};
use tokio::sync::mpsc;

use super::client::{Client, Shared};
use crate::transport::{Exit, Output, Process, SessionRefused};

/// A session can stall in PAM while the server still answers keepalives.
const OPEN_DEADLINE: Duration = Duration::from_secs(60);

pub async fn start(client: &Client, command: &str, terminal: bool) -> Result<Process> {
    let opened = tokio::time::timeout(OPEN_DEADLINE, open(client, terminal)).await;
    let channel = opened.context("the host does not open a session")??;
    // These requests and the input follow each other without waiting for replies.
    if client.shared.forward_agent {
        channel.agent_forward(false).await?;
    }
    channel.exec(true, command).await?;

    let (input, to_send) = mpsc::channel(1);
    let (received, output) = mpsc::channel(1);
    let shared = client.shared.clone();
    tokio::spawn(async move {
        let (mut reader, writer) = channel.split();
        // A writer that waits for window is not woken when the channel closes.
        tokio::select! {
            () = read(&mut reader, &received, &shared) => {}
            () = write(&writer, to_send) => {}
            () = received.closed() => {}
        }
        drop((reader, received));
        let _ = writer.close().await;
    });
    Ok(Process { input, output })
}

async fn open(client: &Client, terminal: bool) -> Result<Channel<Msg>> {
    let mut channel = match client.handle.channel_open_session().await {
        Ok(channel) => channel,
        Err(russh::Error::ChannelOpenFailure(_)) => bail!(SessionRefused),
        Err(_) => bail!(client.shared.why_ended().await),
    };
    if terminal {
        channel.request_pty(true, "xterm", 200, 50, 0, 0, &[(Pty::ECHO, 0)]).await?;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Success) => break,
                Some(ChannelMsg::Failure) | None => bail!("the host refused a terminal"),
                Some(_) => {}
            }
        }
    }
    Ok(channel)
}

/// Never returns: it is the reader that learns how the command ended.
async fn write(writer: &ChannelWriteHalf<Msg>, mut to_send: mpsc::Receiver<Bytes>) {
    while let Some(bytes) = to_send.recv().await {
        if writer.data_bytes(bytes).await.is_err() {
            break;
        }
    }
    drop(to_send);
    let _ = writer.eof().await;
    std::future::pending().await
}

async fn read(reader: &mut ChannelReadHalf, received: &mpsc::Sender<Output>, shared: &Shared) {
    let mut has_exit = false;
    while let Some(message) = reader.wait().await {
        let output = match message {
            ChannelMsg::Data { data } => Output::Stdout(data),
            ChannelMsg::ExtendedData { data, .. } => Output::Stderr(data),
            // Windows sends negative codes as large ones.
            ChannelMsg::ExitStatus { exit_status } => {
                Output::Exit(Exit::Code(exit_status.cast_signed().into()))
            }
            ChannelMsg::ExitSignal { signal_name, .. } => {
                Output::Exit(Exit::Signal(format!("{signal_name:?}")))
            }
            ChannelMsg::Failure => {
                let refusal = "the host refused to run a command".into();
                let _ = received.send(Output::Exit(Exit::Lost(refusal))).await;
                return;
            }
            ChannelMsg::Close => break,
            _ => continue,
        };
        has_exit |= matches!(output, Output::Exit(_));
        let _ = received.send(output).await;
    }
    if !has_exit {
        let _ = received.send(Output::Exit(Exit::Lost(shared.why_ended().await))).await;
    }
}
