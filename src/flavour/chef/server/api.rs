//! Signed requests, and errors that say what to do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, DATE, HOST, LOCATION};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::path::{Path, ServerUrl};
use super::signing::Identity;
use crate::net::http::HttpConnection;
use crate::net::tls::{self, Certificate, Trust, Untrusted};
use crate::transport::Connection;

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);
const ATTEMPTS: u32 = 5;
/// Servers allow 15 minutes unless set otherwise.
const SUSPICIOUS_SKEW: Duration = Duration::from_secs(5 * 60);

pub struct Server {
    pub url: ServerUrl,
    trust: Trust,
    /// Whether to trust the first certificate that the server shows, and only that from then on.
    trust_first: bool,
    /// The chain that was trusted so.
    pub fetched: Vec<Certificate>,
    path: Path,
    connection: Option<HttpConnection>,
}

/// One request. The resource's parts must be safe in a URL.
pub(super) struct Call<'a> {
    pub signer: &'a Identity,
    pub method: Method,
    pub resource: String,
    pub body: Option<&'a Value>,
    pub api_version: u8,
}

/// The server's answer to a request that it understood.
pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Value,
    /// What to tell the user if the status is unwelcome.
    complaint: String,
}

impl Server {
    pub fn new(url: ServerUrl, trust: Trust, trust_first: bool) -> Self {
        Self { url, trust, trust_first, fetched: Vec::new(), path: Path::direct(), connection: None }
    }

    /// From now on the host opens the connections. TLS still runs from here to the server.
    pub fn go_through(&mut self, host: Arc<dyn Connection>, proxies: Matcher) {
        self.path = Path::through(host, proxies);
    }

    pub fn is_direct(&self) -> bool {
        self.path.is_direct()
    }

    /// Makes sure that there is a connection.
    pub async fn connect(&mut self) -> Result<()> {
        self.connection = Some(self.take_connection().await?);
        Ok(())
    }

    /// A connection is put back only after a whole exchange, so an abandoned one is never reused.
    async fn take_connection(&mut self) -> Result<HttpConnection> {
        if let Some(mut connection) = self.connection.take()
            && connection.is_usable().await
        {
            return Ok(connection);
        }
        let stream = self.path.open(&self.url).await?;
        if !self.url.is_tls() {
            return HttpConnection::over(stream).await;
        }
        let trust = Trust { anything: self.trust.anything || self.trust_first, ..self.trust.clone() };
        let secured =
            timeout(HANDSHAKE_DEADLINE, tls::connect(stream, &self.url.address().host, trust)).await;
        let (stream, chain) = secured.unwrap_or_else(|_| Err(anyhow!("TLS stalls"))).map_err(|error| {
            let hint = error.is::<Untrusted>().then_some(
                "; list its authority's certificate in trusted_certs, or its own if that is self-signed",
            );
            anyhow!(
                "Cannot talk to the Chef Server at {}\n{error:#}{}",
                self.url.address(),
                hint.unwrap_or_default()
            )
        })?;
        if self.trust_first && self.fetched.is_empty() {
            self.fetched = chain;
        } else if self.trust_first && self.fetched.first() != chain.first() {
            return Err(anyhow!(
                "The Chef Server at {} changed its certificate during the run",
                self.url.address()
            ));
        }
        HttpConnection::over(stream).await
    }

    /// `None` if it does not exist. Any other failure is an error, never absence.
    pub(super) async fn get(&mut self, signer: &Identity, resource: String) -> Result<Option<Value>> {
        self.call(signer, Method::GET, resource, None).await?.unless_absent()
    }

    /// Whether it existed.
    pub(super) async fn delete(&mut self, signer: &Identity, resource: String) -> Result<bool> {
        Ok(self.call(signer, Method::DELETE, resource, None).await?.unless_absent()?.is_some())
    }

    pub(super) async fn call(
        &mut self,
        signer: &Identity,
        method: Method,
        resource: String,
        body: Option<&Value>,
    ) -> Result<Reply> {
        self.send(Call { signer, method, resource, body, api_version: 1 }).await
    }

    /// Repeats a request after a server error or a lost connection. A repeated `POST` may be
    /// answered 409 by its own first try.
    pub(super) async fn send(&mut self, call: Call<'_>) -> Result<Reply> {
        let path = self.url.path_of(&call.resource);
        let mut attempt = 1;
        loop {
            let response = self.exchange(&call, &path).await;
            tracing::debug!("{} {path}: {:?}", call.method, response.as_ref().map(Response::status).ok());
            if attempt == ATTEMPTS
                || response.as_ref().is_ok_and(|response| !response.status().is_server_error())
            {
                return interpret(&call, &path, &response?);
            }
            sleep(Duration::from_millis(125) * 2_u32.pow(attempt)).await;
            attempt += 1;
        }
    }

    async fn exchange(&mut self, call: &Call<'_>, path: &str) -> Result<Response<Bytes>> {
        let mut connection = self.take_connection().await?;
        let response = connection.send(self.request(call, path)?, REQUEST_DEADLINE).await;
        let response =
            response.with_context(|| format!("The Chef Server did not answer {} {path}", call.method))?;
        self.connection = Some(connection);
        Ok(response)
    }

    fn request(&self, call: &Call<'_>, path: &str) -> Result<Request<Bytes>> {
        let body = call.body.map(Value::to_string).unwrap_or_default();
        let mut request = Request::builder()
            .method(&call.method)
            .uri(path)
            .header(HOST, self.url.authority())
            .header(ACCEPT, "application/json")
            // Without this, the server takes us for a browser.
            .header("X-Chef-Version", "18.0.0");
        if call.body.is_some() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        for (name, value) in
            call.signer.sign(call.method.as_str(), path, body.as_bytes(), call.api_version)?
        {
            request = request.header(name, value);
        }
        Ok(request.body(body.into())?)
    }
}

impl Reply {
    pub fn success(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.into_error()) }
    }

    pub fn unless_absent(self) -> Result<Option<Value>> {
        match self.status {
            StatusCode::NOT_FOUND => Ok(None),
            _ => self.success().map(Some),
        }
    }

    pub fn into_error(self) -> Error {
        anyhow!(self.complaint)
    }
}

const CHECK_URL: &str = "Check server_url: it usually ends in /organizations/NAME.";

fn interpret(call: &Call<'_>, path: &str, response: &Response<Bytes>) -> Result<Reply> {
    let (status, name) = (response.status(), &call.signer.name);
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let summary = format!("The Chef Server answered {} {path} with {status}", call.method);
    if status.is_redirection() {
        return Err(anyhow!(
            "{summary}\nIt points to {}. {CHECK_URL}",
            header(LOCATION).unwrap_or("nowhere")
        ));
    }
    let body = serde_json::from_slice::<Value>(response.body())
        .ok()
        .filter(|body| body.is_object() || body.is_array());
    if body.is_none() && (status.is_success() || status == StatusCode::NOT_FOUND) {
        let kind = if response.body().is_empty() { "empty" } else { "not JSON" };
        return Err(anyhow!("{summary}\nThe reply is {kind}, so this is not the Chef API. {CHECK_URL}"));
    }
    let body = body.unwrap_or_default();

    let skew = header(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let skew = skew
        .map(|theirs| theirs.duration_since(SystemTime::now()).unwrap_or_else(|behind| behind.duration()));
    let advice = match status.as_u16() {
        401 if skew > Some(SUSPICIOUS_SKEW) => {
            let minutes = skew.unwrap_or_default().as_secs() / 60;
            format!(
                "This machine's clock and the server's are {minutes} minutes apart. Correct the wrong one."
            )
        }
        401 => format!("It does not know {name} by this key. Check user_name and user_key."),
        403 => format!("{name} has no permission for this. Only admins can create or replace clients."),
        404 => CHECK_URL.to_owned(),
        406 => "It does not speak API versions 0 and 1.".to_owned(),
        500.. => format!("It failed {ATTEMPTS} times in a row. Check the server's health."),
        _ => String::new(),
    };
    let error = &body["error"];
    let quoted =
        error.as_str().or(error[0].as_str()).map(|words| format!("\nIt says: {}", words.escape_debug()));
    let complaint = format!("{summary}\n{advice}{}", quoted.unwrap_or_default());
    Ok(Reply { status, body, complaint })
}
