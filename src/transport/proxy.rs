//! First hops other than plain TCP: HTTP and SOCKS5 proxies, and a local command.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_socks::tcp::Socks5Stream;

use super::Refusal;
use super::RefusalKind::{Fatal, Unreachable};
use crate::base::Secret;
use crate::base::os;
use crate::base::quote;
use crate::net::Address;
use crate::net::Stream;
use crate::schema::choice;

const LONGEST_REPLY: u64 = 64 * 1024;

choice! {
    pub enum ProxyScheme {
        Http = "http" | "https",
        Socks5 = "socks5" | "socks5h",
    }
}

pub struct Proxy {
    pub scheme: ProxyScheme,
    pub address: Address,
    pub login: Option<(String, Secret)>,
}

impl Proxy {
    /// Asks the proxy, which `socket` leads to, for a connection to `target`.
    pub async fn open(&self, socket: Stream, target: &Address) -> Result<Stream, Refusal> {
        match self.scheme {
            ProxyScheme::Http => self.http_connect(socket, target).await,
            ProxyScheme::Socks5 => self.socks_connect(socket, target).await,
        }
    }

    async fn http_connect(&self, socket: Stream, target: &Address) -> Result<Stream, Refusal> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some((user, Secret(password))) = &self.login {
            let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        // The buffer stays with the stream: what follows the reply may be the SSH banner.
        let mut stream = BufReader::new(socket);
        let exchange = async {
            stream.write_all((request + "\r\n").as_bytes()).await?;
            let mut lines = (&mut stream).take(LONGEST_REPLY).lines();
            let status = lines.next_line().await?.unwrap_or_default();
            while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            io::Result::Ok(status)
        };
        let status = exchange.await.map_err(|error| Unreachable.because(error))?;
        match status.split(' ').nth(1).and_then(|code| code.parse::<u16>().ok()) {
            Some(200..300) => Ok(Box::new(stream)),
            Some(407) => Err(refused_login()),
            Some(code) => Err(Unreachable.because(format!("answered HTTP {code} for {target}"))),
            None => Err(Unreachable.because("did not answer in HTTP; check proxy_scheme")),
        }
    }

    async fn socks_connect(&self, socket: Stream, target: &Address) -> Result<Stream, Refusal> {
        use tokio_socks::Error::{AuthorizationRequired, NoAcceptableAuthMethods, PasswordAuthFailure};
        let destination = (target.host.as_str(), target.port);
        let opened = match &self.login {
            Some((user, Secret(password))) => {
                Socks5Stream::connect_with_password_and_socket(socket, destination, user, password).await
            }
            None => Socks5Stream::connect_with_socket(socket, destination).await,
        };
        match opened {
            Ok(stream) => Ok(Box::new(stream)),
            Err(PasswordAuthFailure(_) | NoAcceptableAuthMethods | AuthorizationRequired) => {
                Err(refused_login())
            }
            Err(error) => Err(Unreachable.because(format!("cannot reach {target}: {error}"))),
        }
    }
}

fn refused_login() -> Refusal {
    Fatal.because("refused the login; check proxy_user_name and proxy_user_password")
}

/// Starts a `proxy_command`, whose stdin and stdout are the stream.
pub fn spawn(template: &str, target: &Address, user: &str) -> io::Result<Stream> {
    let [shell, flag] = os::SHELL;
    let mut command = Command::new(shell);
    command.args([flag, &expand_tokens(template, target, user)]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Ctrl-C must not cut the link that the stop is sent over.
    os::detach_from_terminal(&mut command);
    let mut child = command.spawn()?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped");
    };
    let listener = tokio::spawn(async move {
        let mut words = Vec::new();
        let _ = (&mut stderr).take(1024).read_to_end(&mut words).await;
        let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        String::from_utf8_lossy(&words).split_whitespace().collect::<Vec<_>>().join(" ")
    });
    let complaint = Box::pin(async move {
        let words = tokio::time::timeout(Duration::from_secs(1), listener).await;
        words.ok().and_then(Result::ok).unwrap_or_default()
    });
    Ok(Box::new(CommandStream { child, stdin, stdout, complaint: Some(complaint) }))
}

fn expand_tokens(template: &str, target: &Address, user: &str) -> String {
    let expand = |part: &str| {
        let mut tokens = part.split('%');
        let start = tokens.next().unwrap_or_default().to_owned();
        tokens.fold(start, |line, rest| match rest.split_at_checked(1) {
            // A host's name has passed a check, and holds nothing that a shell reads.
            Some(("h", rest)) => line + &target.host + rest,
            Some(("p", rest)) => line + &target.port.to_string() + rest,
            Some(("r", rest)) => line + &quote::shell(user) + rest,
            _ => line + "%" + rest,
        })
    };
    template.split("%%").map(expand).collect::<Vec<_>>().join("%")
}

/// A command's stdin and stdout, whose end is an error that quotes its stderr.
struct CommandStream {
    child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    complaint: Option<Pin<Box<dyn Future<Output = String> + Send>>>,
}

impl AsyncRead for CommandStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stdout).poll_read(cx, buffer))?;
        let has_ended = room > 0 && buffer.remaining() == room;
        let Some(complaint) = self.complaint.as_mut().filter(|_| has_ended) else {
            return Poll::Ready(Ok(()));
        };
        let complaint = ready!(complaint.as_mut().poll(cx));
        self.complaint = None;
        Poll::Ready(Err(io::Error::other(format!("proxy_command ended: {complaint}"))))
    }
}

impl AsyncWrite for CommandStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // If the command has ended, it is the next read that can say why.
        Pin::new(&mut self.stdin).poll_write(cx, bytes).map(|written| written.or(Ok(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdin).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdin).poll_shutdown(cx)
    }
}

impl Drop for CommandStream {
    fn drop(&mut self) {
        os::kill_tree(&mut self.child);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_expand_once_and_the_user_stays_one_word() {
        let target = Address::new("[fe80::1%p]", 2222);
        assert_eq!(
            expand_tokens("go %h %p %r 100%% %%h %x %", &target, "a $(b)"),
            "go fe80::1%p 2222 'a $(b)' 100% %h %x %"
        );
    }
}
