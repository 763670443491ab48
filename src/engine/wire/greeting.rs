//! Starts a further channel, and waits until our own command is the one that reads its stdin.
//!
//! A login's start-up files may start another shell, which would run whatever we sent. The greeting
//! costs no round trip with OpenSSH, which takes no input before it has accepted the command.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::markers::{Marker, Piece, Scanner};
use crate::base::random_name;
use crate::engine::compile::posix;
use crate::transport::{Connection, Output, Process};

/// A login shell that waits for input never starts our command.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub async fn start_unix_channel(connection: &dyn Connection, terminal: bool) -> Result<Process> {
    let greeting = random_name();
    let mut process = connection.start(&posix::launch_command(&greeting), terminal).await?;
    let greeted = async {
        let mut scanner = Scanner::new(&greeting);
        loop {
            match process.output.recv().await {
                Some(Output::Stdout(bytes))
                    if scanner.push(&bytes).contains(&Piece::Marker(Marker::Ready)) =>
                {
                    return Ok(());
                }
                Some(Output::Stdout(_) | Output::Stderr(_)) => {}
                Some(Output::Exit(exit)) => bail!("{exit}"),
                None => bail!("the session ended"),
            }
        }
    };
    tokio::time::timeout(DEADLINE, greeted).await.context("the login shell did not run our command")??;
    Ok(process)
}
