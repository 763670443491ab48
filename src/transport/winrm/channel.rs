//! One authenticated HTTP connection to a listener. NTLM belongs to the socket, so nothing is pooled
//! beneath this.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode};
use memchr::memmem;
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::time::timeout;
use x509_cert::der::Decode;

use super::ntlm::{self, SEAL_SIGNATURE_BYTES, Sealing};
use super::soap::{self, Fault, Reply};
use crate::base::Secret;
use crate::net::Address;
use crate::net::http::HttpConnection;
use crate::net::tls::{self, Certificate, Trust, Untrusted};
use crate::output::Events;
use crate::transport::Refusal;
use crate::transport::RefusalKind::{Fatal, Login, Unreachable};
use crate::transport::route::Route;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(15);
const REPLY_DEADLINE: Duration = Duration::from_secs(soap::OPERATION_SECONDS + 20);
const REFUSED: &str = "login refused: the user or the password is wrong, or the user may not use WinRM";
const SOAP: &str = "application/soap+xml;charset=UTF-8";
const SEALED: &str = "application/HTTP-SPNEGO-session-encrypted";
const BOUNDARY: &str = "--Encrypted Boundary";

/// A listener, and how to log in to it.
pub struct Endpoint {
    pub route: Route,
    /// How long a running command's requests are made again after a break.
    pub timeout: Duration,
    pub address: Address,
    /// `None` for plain HTTP.
    pub trust: Option<Trust>,
    pub user: String,
    pub password: Secret,
    pub insecure: bool,
    /// Set by `use_ntlm`, or once the listener has offered Negotiate: Basic is then a downgrade.
    pub insists_on_ntlm: AtomicBool,
}

pub struct Channel {
    http: HttpConnection,
    protection: Protection,
}

enum Protection {
    Sealed(Box<Sealing>),
    /// The socket is authenticated, and TLS does the rest.
    NtlmOverTls,
    Basic(String),
}

impl Endpoint {
    pub fn url(&self) -> String {
        format!("http{}://{}/wsman", if self.trust.is_some() { "s" } else { "" }, self.address)
    }

    pub async fn open(&self, events: &Events) -> Result<Channel, Refusal> {
        let (mut http, certificate) = self.connect(events).await?;
        let offer = self.shake(&mut http, &ntlm::negotiate()).await?;
        let schemes =
            offer.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let schemes: Vec<(&str, &str)> = schemes
            .flat_map(|value| value.split(','))
            .map(|scheme| scheme.trim().split_once(' ').unwrap_or((scheme.trim(), "")))
            .collect();
        let offered = |name: &str| {
            schemes.iter().find(|(scheme, _)| scheme.eq_ignore_ascii_case(name)).map(|(_, token)| *token)
        };

        if let Some(challenge) = offered("Negotiate") {
            self.insists_on_ntlm.store(true, Relaxed);
            let challenge = BASE64_STANDARD.decode(challenge).ok().filter(|challenge| !challenge.is_empty());
            let challenge = challenge.ok_or_else(|| {
                Login.because("the listener does not accept NTLM, and Kerberos is not supported")
            })?;
            let protection = self.answer(&mut http, &challenge, certificate.as_ref()).await?;
            return Ok(Channel { http, protection });
        }
        let names: Vec<&str> = schemes.iter().map(|(scheme, _)| *scheme).collect();
        match offered("Basic") {
            None if names.is_empty() => Err(Unreachable.because(format_args!("the port answers HTTP {}, and not as WinRM does", offer.status()))),
            None => Err(Login.because(format_args!("Negotiate and Basic are both disabled; the listener offers {}", names.join(", ")))),
            Some(_) if self.insists_on_ntlm.load(Relaxed) => Err(Login.because("the listener offers only Basic, and NTLM is required")),
            Some(_) if self.trust.is_none() && !self.insecure => Err(Fatal.because(
                "the listener offers only Basic, which over HTTP would show the password, so it was not sent; set https = true, or insecure = true",
            )),
            Some(_) => {
                if !http.is_usable().await {
                    http = self.connect(events).await?.0;
                }
                let login = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password.0));
                Ok(Channel { http, protection: Protection::Basic(format!("Basic {login}")) })
            }
        }
    }

    async fn connect(&self, events: &Events) -> Result<(HttpConnection, Option<Certificate>), Refusal> {
        let mut stream = self.route.dial(&self.address, &self.user, events).await?;
        let mut certificate = None;
        if let Some(trust) = self.trust.clone() {
            let secured = timeout(HANDSHAKE_DEADLINE, tls::connect(stream, &self.address.host, trust)).await;
            let (secured, chain) = secured
                .unwrap_or_else(|_| Err(anyhow!("the port is open, but TLS stalls")))
                .map_err(|error| {
                    if error.is::<Untrusted>() {
                        Login.because(format_args!("{error}; set cacert, or insecure = true"))
                    } else {
                        Unreachable.because(error)
                    }
                })?;
            (stream, certificate) = (secured, chain.into_iter().next());
        }
        Ok((HttpConnection::over(stream).await.map_err(|error| Unreachable.because(error))?, certificate))
    }

    async fn answer(
        &self,
        http: &mut HttpConnection,
        challenge: &[u8],
        certificate: Option<&Certificate>,
    ) -> Result<Protection, Refusal> {
        let hash = certificate.map(end_point_hash);
        let login = ntlm::Login {
            user: &self.user,
            password: &self.password.0,
            host: &self.address.host,
            certificate_hash: hash.as_deref(),
        };
        let (message, sealing) =
            ntlm::authenticate(challenge, &login).map_err(|error| Fatal.because(error))?;
        match self.shake(http, &message).await?.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Login.because(REFUSED)),
            _ if certificate.is_some() => Ok(Protection::NtlmOverTls),
            _ => Ok(Protection::Sealed(sealing.into())),
        }
    }

    async fn shake(&self, http: &mut HttpConnection, token: &[u8]) -> Result<Response<Bytes>, Refusal> {
        let authorization = format!("Negotiate {}", BASE64_STANDARD.encode(token));
        let exchange = async {
            http.send(self.request(SOAP, Some(&authorization), Vec::new())?, HANDSHAKE_DEADLINE).await
        };
        exchange.await.map_err(|error| {
            Unreachable.because(format_args!("the port is open, but WinRM does not answer: {error}"))
        })
    }

    fn request(
        &self,
        content_type: &str,
        authorization: Option<&str>,
        body: Vec<u8>,
    ) -> Result<Request<Bytes>> {
        let mut request =
            Request::post("/wsman").header(HOST, self.address.to_string()).header(CONTENT_TYPE, content_type);
        // Windows wants a length even of an empty body.
        request = request.header(hyper::header::CONTENT_LENGTH, body.len());
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        Ok(request.body(body.into())?)
    }
}

impl Channel {
    pub async fn is_usable(&mut self) -> bool {
        self.http.is_usable().await
    }

    /// After an error that is no [`Fault`], the channel must not be used again.
    pub async fn post(&mut self, endpoint: &Endpoint, envelope: String) -> Result<Reply> {
        let request = match &mut self.protection {
            Protection::Sealed(sealing) => {
                let content_type =
                    format!(r#"multipart/encrypted;protocol="{SEALED}";boundary="Encrypted Boundary""#);
                endpoint.request(
                    &content_type,
                    None,
                    frame(envelope.len(), &sealing.seal(envelope.as_bytes())),
                )
            }
            Protection::NtlmOverTls => endpoint.request(SOAP, None, envelope.into()),
            Protection::Basic(login) => endpoint.request(SOAP, Some(login), envelope.into()),
        };
        let (head, body) = self.http.send(request?, REPLY_DEADLINE).await?.into_parts();
        match (head.status, &mut self.protection) {
            (StatusCode::UNAUTHORIZED, _) => bail!(Login.because(REFUSED)),
            (StatusCode::PAYLOAD_TOO_LARGE, _) => bail!(Fault::too_large()),
            (StatusCode::INTERNAL_SERVER_ERROR, Protection::Basic(_))
                if body.is_empty() && endpoint.trust.is_none() =>
            {
                bail!("the listener requires encryption, which Basic over HTTP lacks; set https = true")
            }
            (status, _) if body.is_empty() || ![200, 500].contains(&status.as_u16()) => {
                bail!("the listener answered HTTP {status}")
            }
            (_, Protection::Sealed(sealing)) => soap::parse(&sealing.unseal(unframe(&body)?)?),
            _ => soap::parse(&body),
        }
    }
}

fn frame(length: usize, sealed: &[u8]) -> Vec<u8> {
    let head = format!(
        "{BOUNDARY}\r\n\tContent-Type: {SEALED}\r\n\tOriginalContent: type={SOAP};Length={length}\r\n\
         {BOUNDARY}\r\n\tContent-Type: application/octet-stream\r\n"
    );
    // A line break before the last boundary would be taken for ciphertext.
    [head.as_bytes(), &(SEAL_SIGNATURE_BYTES as u32).to_le_bytes(), sealed, BOUNDARY.as_bytes(), b"--\r\n"]
        .concat()
}

/// The signature and the ciphertext.
pub(super) fn unframe(body: &[u8]) -> Result<&[u8]> {
    const DATA: &[u8] = b"application/octet-stream\r\n";
    let start = memmem::find(body, DATA).context("the listener's reply is not sealed")? + DATA.len();
    let (signature_length, rest) =
        body[start..].split_first_chunk().context("a sealed reply is cut short")?;
    ensure!(
        u32::from_le_bytes(*signature_length) as usize == SEAL_SIGNATURE_BYTES,
        "a reply is not sealed by NTLM"
    );
    Ok(&rest[..memmem::rfind(rest, BOUNDARY.as_bytes()).context("a sealed reply is cut short")?])
}

/// RFC 5929: the certificate's own signature hash, but never one weaker than SHA-256.
fn end_point_hash(certificate: &Certificate) -> Vec<u8> {
    let algorithm = x509_cert::Certificate::from_der(certificate)
        .map(|parsed| parsed.signature_algorithm().oid.to_string());
    match algorithm.as_deref() {
        Ok("1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3") => Sha384::digest(certificate).to_vec(),
        Ok("1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4") => Sha512::digest(certificate).to_vec(),
        _ => Sha256::digest(certificate).to_vec(),
    }
}
