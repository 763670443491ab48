//! Starts a further channel, and waits until our own command is the one that reads its stdin.
//!
//! A login's start-up files may start another shell, which would run whatever we sent. The greeting
//! costs no round trip with OpenSSH, which takes no input before it has accepted the command.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::markers::{Piece, Report, Scanner};
use crate::engine::compile::launcher;
use crate::transport::{Connection, Output, Process};

/// A login shell that waits for input never starts our command.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Our command has stdin, and not some other program of the login's.
#[derive(Debug, PartialEq)]
pub struct Greeting {
    /// Only Linux gives it this early.
    pub boot_id: Option<String>,
}

impl Report for Greeting {
    fn parse(kind: &str, rest: &str) -> Option<Self> {
        (kind == "ready").then(|| Self { boot_id: Some(rest.to_owned()).filter(|id| !id.is_empty()) })
    }
}

pub async fn start_unix_channel(
    connection: &dyn Connection,
    greeting: &str,
    terminal: bool,
) -> Result<Process> {
    let mut process = connection.start(&launcher::command(greeting), terminal).await?;
    let greeted = async {
        let mut scanner = Scanner::<Greeting>::new(greeting);
        loop {
            match process.output.recv().await {
                Some(Output::Stdout(bytes))
                    if scanner.push(&bytes).iter().any(|piece| matches!(piece, Piece::Report(_))) =>
                {
                    return Ok(());
                }
                Some(Output::Exit(exit)) => bail!("{exit}"),
                Some(_) => {}
                None => bail!("the session ended"),
            }
        }
    };
    tokio::time::timeout(DEADLINE, greeted).await.context("the login shell did not run our command")??;
    Ok(process)
}
