//! The WinRM transport.
//!
//! An [`Endpoint`] opens channels, each an HTTP connection that NTLM or Basic has authenticated. A
//! [`Shell`] sends SOAP [`Request`]s over them, and a pump turns one command's requests into queues.

mod channel;
mod command;
mod ntlm;
mod repeat;
mod shell;
mod soap;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use channel::Endpoint;
use shell::Shell;
use soap::{Fault, Request};

use super::RefusalKind::{Fatal, Login, Unreachable};
use super::route::Route;
use super::{Connection, Process, Refusal, Transport, WinRmLogin};
use crate::net::Address;
use crate::net::Stream;
use crate::output::Events;

/// A shell that we fail to delete ends at its idle timeout.
const DELETE_DEADLINE: Duration = Duration::from_secs(3);

pub struct WinRm(Arc<Endpoint>);

impl WinRm {
    pub fn new(login: WinRmLogin, route: Route, timeout: Duration) -> Self {
        Self(Arc::new(Endpoint {
            route,
            timeout,
            address: login.address,
            trust: login.tls,
            user: login.user,
            password: login.password,
            insecure: login.allows_basic_over_http,
            insists_on_ntlm: login.requires_ntlm.into(),
        }))
    }
}

impl Display for WinRm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { user, address, trust, route, .. } = &*self.0;
        write!(f, "{user}@{address} (WinRM over {}){route}", if trust.is_some() { "HTTPS" } else { "HTTP" })
    }
}

#[async_trait]
impl Transport for WinRm {
    async fn attempt(&self, events: &Events) -> Result<Box<dyn Connection>, Refusal> {
        let channel = self.0.open(events).await.map_err(|refusal| self.0.route.adjust_retry_cost(refusal))?;
        let shell =
            Shell::create(self.0.clone(), channel, events.clone()).await.map_err(
                |error| match Fault::code_of(&error) {
                    Some(Fault::SHELLS_DISABLED) => {
                        Fatal.because(format_args!("remote shells are disabled on the host ({error})"))
                    }
                    None if error.is::<hyper::Error>() => {
                        Unreachable.because("the host closed the connection")
                    }
                    // A quota, like a refused login, is no reason to hurry.
                    _ => Login.because(error),
                },
            )?;
        Ok(Box::new(WinRmConnection {
            shell: Mutex::new(Some(shell.into())),
            last_command: Mutex::default(),
        }))
    }
}

struct WinRmConnection {
    /// `None` once it is deleted.
    shell: Mutex<Option<Arc<Shell>>>,
    /// Its id, and its pump.
    last_command: Mutex<Option<(String, AbortOnDropHandle<()>)>>,
}

#[async_trait]
impl Connection for WinRmConnection {
    async fn start(&self, line: &str, _terminal: bool) -> Result<Process> {
        let shell = self.shell.lock().await.clone().context("the shell is closed")?;
        let mut last_command = self.last_command.lock().await;
        // A finished command counts against the quota until it is signalled.
        if let Some((command, pump)) = last_command.take() {
            let _ = pump.await;
            let _ = shell.ask(Request::Terminate { command: &command }).await;
        }
        let command = shell
            .ask(Request::Command(line))
            .await?
            .command_id
            .context("the listener's reply names no command")?;
        let ((input, to_send), (received, output)) = (mpsc::channel(1), mpsc::channel(1));
        let id = command.clone();
        let pump = tokio::spawn(async move { command::pump(&shell, &id, to_send, received).await });
        *last_command = Some((command, AbortOnDropHandle::new(pump)));
        Ok(Process { input, output })
    }

    async fn tunnel(&self, _: &Address) -> Result<Stream> {
        bail!("WinRM cannot forward connections")
    }

    async fn close(&self) {
        if let Some((_, pump)) = self.last_command.lock().await.take() {
            let _ = pump.await;
        }
        if let Some(shell) = self.shell.lock().await.take() {
            delete(&shell).await;
            shell.endpoint.route.close().await;
        }
    }
}

impl Drop for WinRmConnection {
    fn drop(&mut self) {
        if let Some(shell) = self.shell.get_mut().take() {
            tokio::spawn(async move { delete(&shell).await });
        }
    }
}

async fn delete(shell: &Shell) {
    let deleted = timeout(DELETE_DEADLINE, shell.ask(Request::Delete)).await;
    tracing::debug!("deleted the shell: {}", matches!(deleted, Ok(Ok(_))));
}
