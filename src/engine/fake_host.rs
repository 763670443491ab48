//! A host in memory, which answers each session with the next of its scripts.
//!
//! A script has one line for each thing that the host does. `@exit 0` sends that marker, `#at 0 0`
//! sends that frame, `?stop` waits for that message, `!lost` cuts the link, and any other line is
//! printed.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc;

use crate::net::{Address, Stream};
use crate::output::Events;
use crate::transport::{Connection, Exit, Output, Process, Refusal, Transport};

/// Clones are the same host.
#[derive(Clone)]
pub struct FakeHost(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    scripts: VecDeque<String>,
    inputs: Vec<String>,
    logins: u32,
}

impl FakeHost {
    pub fn new(scripts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let scripts = scripts.into_iter().map(Into::into).collect();
        Self(Mutex::new(Record { scripts, ..Record::default() }).into())
    }

    /// The start of what each session was sent, which is all of a small one.
    pub fn inputs(&self) -> Vec<String> {
        self.0.lock().unwrap().inputs.clone()
    }

    pub fn logins(&self) -> u32 {
        self.0.lock().unwrap().logins
    }

    async fn play(self, script: String, mut stdin: mpsc::Receiver<Bytes>, output: mpsc::Sender<Output>) {
        let input = String::from_utf8_lossy(&stdin.recv().await.unwrap_or_default()).into_owned();
        let after_name = input.split_once("nonce=").map_or("", |(_, rest)| rest.trim_start_matches('\''));
        let nonce: String = after_name.chars().take_while(char::is_ascii_hexdigit).collect();
        self.0.lock().unwrap().inputs.push(input);
        for line in script.lines().map(str::trim) {
            let text = match line.split_at_checked(1) {
                Some(("!", _)) => return drop(output.send(Output::Exit(Exit::Lost("reset".into()))).await),
                Some(("?", message)) => {
                    let is_awaited = |bytes: Bytes| String::from_utf8_lossy(&bytes).contains(message);
                    while stdin.recv().await.is_some_and(|bytes| !is_awaited(bytes)) {}
                    continue;
                }
                Some(("@", marker)) => format!("\x1e{nonce} {marker}\n"),
                Some(("#", frame)) => format!("\x1e{nonce}: {frame}\n"),
                Some(_) => format!("{line}\n"),
                None => continue,
            };
            let _ = output.send(Output::Stdout(text.into())).await;
        }
        let _ = output.send(Output::Exit(Exit::Code(0))).await;
    }
}

#[async_trait]
impl Transport for FakeHost {
    async fn attempt(&self, _: &Events) -> Result<Box<dyn Connection>, Refusal> {
        self.0.lock().unwrap().logins += 1;
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Connection for FakeHost {
    async fn start(&self, _: &str, _: bool) -> Result<Process> {
        let script = self.0.lock().unwrap().scripts.pop_front().context("no script is left")?;
        let ((input, stdin), (stdout, output)) = (mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(self.clone().play(script, stdin, stdout));
        Ok(Process { input, output })
    }

    async fn tunnel(&self, _: &Address) -> Result<Stream> {
        bail!("a host in memory has no network")
    }

    async fn close(&self) {}
}

impl Display for FakeHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the fake host")
    }
}
