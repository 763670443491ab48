//! The way to a host's port: straight, or through a proxy, a command and a bastion.

use std::fmt::{self, Display};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::RefusalKind::{Costly, Fatal, Unreachable};
use super::proxy;
use super::ssh::{Client, Hop};
use super::{FirstHop, Refusal, SshLogin};
use crate::net::Address;
use crate::net::Stream;
use crate::output::Events;

const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than any real round trip, so that a host that is up sees one connection.
const FIRST_REDIAL: Duration = Duration::from_secs(1);
const DIRECT_REDIAL: Duration = Duration::from_millis(300);
/// A proxy or bastion keeps a socket for each dial that we abandon.
const RELAYED_REDIAL: Duration = Duration::from_secs(2);

pub struct Route {
    first: FirstHop,
    bastion: Option<Bastion>,
}

struct Bastion {
    hop: Hop,
    /// Kept between attempts, so that waiting for a host costs the bastion one login.
    client: Mutex<Option<Arc<Client>>>,
}

impl Route {
    pub fn new(first: FirstHop, bastion: Option<SshLogin>) -> Self {
        Self {
            first,
            bastion: bastion.map(|login| Bastion { hop: Hop::new(login), client: Mutex::default() }),
        }
    }

    /// Opens a stream to `target`, where `user` will log in.
    pub async fn dial(&self, target: &Address, user: &str, events: &Events) -> Result<Stream, Refusal> {
        let Some(Bastion { hop, client }) = &self.bastion else {
            return self.first.dial(target, user).await;
        };
        let client = match &mut *client.lock().await {
            Some(client) if client.is_open() => client.clone(),
            slot => {
                let login = hop.log_in(|| self.first.dial(&hop.address, &hop.user), events).await;
                let login = login.map_err(|refusal| {
                    self.adjust_retry_cost(refusal).at(format_args!("bastion {}", hop.address))
                });
                slot.insert(login?.into()).clone()
            }
        };
        let forward = || {
            // A task sees the request through, and closes a channel that is granted too late.
            let (client, target) = (client.clone(), target.clone());
            let task = tokio::spawn(async move { client.forward(&target).await });
            async { task.await.unwrap_or_else(|error| Err(Fatal.because(error))) }
        };
        let opened = first_answer(RELAYED_REDIAL, forward).await;
        opened.map_err(|refusal| refusal.at(format_args!("from bastion {} to {target}", hop.address)))
    }

    /// Slows retries down where each one starts a program.
    pub fn adjust_retry_cost(&self, refusal: Refusal) -> Refusal {
        match (&self.first, refusal.kind) {
            (FirstHop::Command(_), Unreachable) => Costly.because(refusal.reason),
            _ => refusal,
        }
    }

    /// Cuts the link to the bastion, once nothing uses it any more.
    pub async fn reset(&self) {
        if let Some(bastion) = &self.bastion {
            bastion.client.lock().await.take();
        }
    }

    pub async fn close(&self) {
        if let Some(bastion) = &self.bastion
            && let Some(client) = bastion.client.lock().await.take()
        {
            client.log_out().await;
        }
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Bastion { hop, .. }) = &self.bastion {
            write!(f, " through bastion {hop}")?;
        }
        match &self.first {
            FirstHop::Direct => Ok(()),
            FirstHop::Proxy(proxy) => write!(f, " through proxy {}", proxy.address),
            FirstHop::Command(_) => write!(f, " through proxy_command"),
        }
    }
}

impl FirstHop {
    async fn dial(&self, target: &Address, user: &str) -> Result<Stream, Refusal> {
        match self {
            FirstHop::Direct => dial_tcp(target).await,
            FirstHop::Proxy(proxy) => {
                let open = || async { proxy.open(dial_tcp(&proxy.address).await?, target).await };
                let opened = first_answer(RELAYED_REDIAL, open).await;
                opened.map_err(|refusal| refusal.at(format_args!("proxy {}", proxy.address)))
            }
            FirstHop::Command(command) => proxy::spawn(command, target, user)
                .map_err(|error| Fatal.because(format_args!("cannot start proxy_command: {error}"))),
        }
    }
}

pub async fn dial_tcp(target: &Address) -> Result<Stream, Refusal> {
    let lookup = timeout(DIAL_DEADLINE, tokio::net::lookup_host((target.host.as_str(), target.port))).await;
    let Ok(Ok(addresses)) = lookup else {
        return Err(Costly.because(format_args!("the name {} does not resolve", target.host)));
    };
    let addresses: Vec<SocketAddr> = addresses.collect();
    let mut turn = 0;
    let dial = || {
        // Each dial leads with another address, in case the first one drops packets.
        let mut addresses = addresses.clone();
        let lead = turn % addresses.len().max(1);
        addresses.rotate_left(lead);
        turn += 1;
        async move {
            let socket = TcpStream::connect(&addresses[..]).await;
            let socket =
                socket.and_then(|socket| socket.set_nodelay(true).map(|()| Box::new(socket) as Stream));
            socket.map_err(|error| Unreachable.because(plain_reason(&error)))
        }
    };
    first_answer(DIRECT_REDIAL, dial).await
}

/// Overlaps dials until one is answered. A booting host drops packets, and TCP's own retries
/// soon come many seconds apart.
async fn first_answer<T, F>(redial: Duration, mut dial: impl FnMut() -> F) -> Result<T, Refusal>
where
    F: Future<Output = Result<T, Refusal>>,
{
    let deadline = Instant::now() + DIAL_DEADLINE;
    let mut next = Instant::now() + FIRST_REDIAL.max(redial);
    let mut dials = FuturesUnordered::from_iter([dial()]);
    while next < deadline {
        tokio::select! {
            Some(answer) = dials.next() => return answer,
            () = sleep_until(next) => dials.push(dial()),
        }
        next += redial;
    }
    Err(Unreachable.because("no answer; is a firewall dropping the connection?"))
}

/// An I/O error in plain words, the same for each way in which a close can show.
pub fn plain_reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
            "the host closed the connection".into()
        }
        kind @ (io::ErrorKind::ConnectionRefused
        | io::ErrorKind::HostUnreachable
        | io::ErrorKind::NetworkUnreachable) => kind.to_string(),
        _ => error.to_string(),
    }
}
