//! Chef's request signatures, protocol version 1.3.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use base64::prelude::*;
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey};
use rsa::{PrivateKey, PublicKey};
use sha2::{Digest, Sha256};

use crate::base::local;

/// A user or client, and its key.
#[derive(Clone)]
pub struct Identity {
    pub name: String,
    pub key: Arc<PrivateKey>,
}

/// No error quotes the key.
pub fn parse_private_key(pem: &str) -> Result<Arc<PrivateKey>> {
    let pem = local::tidy_pem(pem);
    let parsed = PrivateKey::from_pkcs1_pem(&pem).or_else(|_| PrivateKey::from_pkcs8_pem(&pem));
    parsed.map(Arc::new).map_err(|_| {
        anyhow!(if pem.contains("PUBLIC KEY") {
            "is a public key; give the private half"
        } else if pem.contains("ENCRYPTED") {
            "is encrypted; give the key without a passphrase"
        } else if pem.lines().count() == 1 {
            "is not a key in PEM form; a file's path goes in the _path argument"
        } else {
            "is damaged, or is not an RSA private key in PEM form"
        })
    })
}

/// A key of Chef's usual size.
pub fn generate_key() -> Result<Arc<PrivateKey>> {
    Ok(PrivateKey::new(&mut getrandom::SysRng, 2048)?.into())
}

pub fn parse_public_key(pem: &str) -> Option<PublicKey> {
    let pem = local::tidy_pem(pem);
    PublicKey::from_public_key_pem(&pem).or_else(|_| PublicKey::from_pkcs1_pem(&pem)).ok()
}

impl Identity {
    /// The headers that authenticate a request. `path` has no query, and no doubled or final slash.
    pub fn sign(
        &self,
        method: &str,
        path: &str,
        body: &[u8],
        api_version: u8,
    ) -> Result<Vec<(String, String)>> {
        let hash = BASE64_STANDARD.encode(Sha256::digest(body));
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let canonical = format!(
            "Method:{method}\nPath:{path}\nX-Ops-Content-Hash:{hash}\nX-Ops-Sign:version=1.3\n\
             X-Ops-Timestamp:{time}\nX-Ops-UserId:{}\nX-Ops-Server-API-Version:{api_version}",
            self.name
        );
        let signature = BASE64_STANDARD.encode(self.key.pkcs1v15_sign::<Sha256>(canonical.as_bytes())?);
        let pieces = (1..).zip(signature.as_bytes().chunks(60));
        let pieces = pieces.map(|(number, piece)| {
            (format!("X-Ops-Authorization-{number}"), String::from_utf8_lossy(piece).into_owned())
        });
        let fixed = [
            ("X-Ops-Sign", "algorithm=sha256;version=1.3;".to_owned()),
            ("X-Ops-Userid", self.name.clone()),
            ("X-Ops-Timestamp", time),
            ("X-Ops-Content-Hash", hash),
            ("X-Ops-Server-API-Version", api_version.to_string()),
        ];
        Ok(fixed.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(pieces).collect())
    }
}
