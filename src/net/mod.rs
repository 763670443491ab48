//! Byte streams, and the protocols that run on any of them.
//!
//! A [`Stream`] may be a socket, a tunnel or a program's pipes. [`tls`] wraps one stream in
//! another, and [`http`] sends requests over one.

pub mod http;
pub mod tls;

use std::fmt::{self, Display};

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub type Stream = Box<dyn Duplex>;

/// A host's name or address, and a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Self {
        let host = host.trim().trim_matches(['[', ']']).to_owned();
        Self { host, port }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
