//! The way to the Chef Server: from this machine, or through the host.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::time::timeout;
use wildmatch::WildMatch;

use crate::base::Secret;
use crate::net::Address;
use crate::net::Stream;
use crate::schema::Scalar;
use crate::transport::{self, Connection, Proxy, ProxyScheme};

/// Short, because the way through the host is tried next.
const DIRECT_DEADLINE: Duration = Duration::from_secs(5);
const TUNNEL_DEADLINE: Duration = Duration::from_secs(30);

/// A server's address, with its organization.
#[derive(Clone, Debug, Default)]
pub struct ServerUrl {
    text: String,
    uri: Uri,
}

impl Scalar for ServerUrl {
    fn parse(text: &str) -> Result<Self> {
        // The client would make a final slash part of the validator's default name.
        let text = text.trim().trim_end_matches('/');
        let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("is not a URL such as https://chef.example.com/organizations/acme")?;
        ensure!(url.username().is_empty() && url.password().is_none(), "must not hold a login");
        let uri = url.as_str().parse().context("is not a URL that HTTP allows")?;
        Ok(Self { text: text.into(), uri })
    }
}

impl Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl ServerUrl {
    pub fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    pub fn address(&self) -> Address {
        address_of(&self.uri)
    }

    pub(super) fn authority(&self) -> &str {
        self.uri.authority().map_or("", |authority| authority.as_str())
    }

    /// The canonical path of a resource whose parts are safe in a URL.
    pub(super) fn path_of(&self, resource: &str) -> String {
        let parts = self.uri.path().split('/').chain(resource.split('/'));
        parts.filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
    }
}

fn address_of(uri: &Uri) -> Address {
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    Address::new(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(usual_port))
}

/// No connection to the server could be made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

/// The proxies that the host uses to reach `url`.
pub fn proxies(url: &ServerUrl, http: Option<&str>, https: Option<&str>, bypass: &[String]) -> Matcher {
    // Chef reads wildcards, and the matcher does not.
    let (host, list) = (url.address().host, bypass.join(","));
    if list.split(',').any(|pattern| WildMatch::new_case_insensitive(pattern.trim()).matches(&host)) {
        return Matcher::builder().build_lossy();
    }
    let builder = Matcher::builder().http(http.unwrap_or_default()).https(https.unwrap_or_default());
    builder.no(list).build_lossy()
}

pub(super) struct Path {
    host: Option<Arc<dyn Connection>>,
    proxies: Matcher,
}

impl Path {
    pub fn direct() -> Self {
        Self { host: None, proxies: Matcher::from_env() }
    }

    pub fn through(host: Arc<dyn Connection>, proxies: Matcher) -> Self {
        Self { host: Some(host), proxies }
    }

    pub fn is_direct(&self) -> bool {
        self.host.is_none()
    }

    pub async fn open(&self, url: &ServerUrl) -> Result<Stream, Unreachable> {
        let open = async {
            let Some(proxy) = self.proxy_for(url) else {
                return self.dial(&url.address()).await;
            };
            let through_proxy =
                async { anyhow::Ok(proxy.open(self.dial(&proxy.address).await?, &url.address()).await?) };
            through_proxy.await.with_context(|| format!("proxy {}", proxy.address))
        };
        let (deadline, origin) =
            if self.is_direct() { (DIRECT_DEADLINE, "this machine") } else { (TUNNEL_DEADLINE, "the host") };
        let opened = timeout(deadline, open).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
        opened.map_err(|cause| {
            Unreachable(format!("Cannot reach the Chef Server at {} from {origin}\n{cause:#}", url.address()))
        })
    }

    async fn dial(&self, address: &Address) -> Result<Stream> {
        match &self.host {
            Some(host) => host.tunnel(address).await,
            None => Ok(transport::dial_tcp(address).await?),
        }
    }

    fn proxy_for(&self, url: &ServerUrl) -> Option<Proxy> {
        let proxy = self.proxies.intercept(&url.uri)?;
        let basic = || {
            let encoded = proxy.basic_auth()?.to_str().ok()?.strip_prefix("Basic ")?;
            let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            login.split_once(':').map(|(user, password)| (user.into(), Secret(password.into())))
        };
        Some(Proxy {
            scheme: ProxyScheme::parse(proxy.uri().scheme_str()?).ok()?,
            address: address_of(proxy.uri()),
            login: proxy
                .raw_auth()
                .map(|(user, password)| (user.into(), Secret(password.into())))
                .or_else(basic),
        })
    }
}
