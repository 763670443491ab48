//! HTTP/1.1 on one stream that the caller owns: a tunnel, or a socket that NTLM has authenticated.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use crate::base::limits;
use crate::net::Stream;

pub struct HttpConnection {
    sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl HttpConnection {
    pub async fn over(stream: Stream) -> Result<Self> {
        let (sender, driver) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// False once the server has closed it, as servers do to idle connections.
    pub async fn is_usable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub async fn send(&mut self, request: Request<Bytes>, deadline: Duration) -> Result<Response<Bytes>> {
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, limits::REPLY_BYTES as usize).collect().await;
            Ok(Response::from_parts(head, body.map_err(|error| anyhow!(error))?.to_bytes()))
        };
        tokio::time::timeout(deadline, exchange).await.map_err(|_| NoAnswer(deadline.as_secs()))?
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0} seconds")]
struct NoAnswer(u64);
