//! Decides whether a server is the host that was meant.

use anyhow::{Context, Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::known_hosts::HostPatterns;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use wildmatch::WildMatch;

use crate::base::local;
use crate::net::Address;

/// What a host may present. With nothing listed, any key will do.
#[derive(Clone, Default)]
pub struct HostKeys {
    keys: Vec<KeyData>,
    authorities: Vec<KeyData>,
    revoked: Vec<KeyData>,
}

impl HostKeys {
    /// Reads a `host_key`. It serves as the key and as an authority.
    pub fn pinned(text: &str) -> Result<Self> {
        let mut keys = Vec::new();
        for words in entries(text) {
            // `ssh-keyscan` puts the host's name first.
            let key = (0..words.len()).find_map(|start| parse_key(&words[start..]));
            keys.push(key.context(r#"is not a public key such as "ssh-ed25519 AAAA...""#)?);
        }
        ensure!(!keys.is_empty(), "holds no public key");
        Ok(Self { authorities: keys.clone(), keys, revoked: Vec::new() })
    }

    /// Reads the entries of a `known_hosts` file that apply to `address`.
    pub fn known(text: &str, address: &Address) -> Result<Self> {
        let name = match address.port {
            22 => address.host.to_lowercase(),
            port => format!("[{}]:{port}", address.host.to_lowercase()),
        };
        let mut found = Self::default();
        for words in entries(text) {
            let (list, entry) = match &words[..] {
                ["@cert-authority", entry @ ..] => (&mut found.authorities, entry),
                ["@revoked", entry @ ..] => (&mut found.revoked, entry),
                entry => (&mut found.keys, entry),
            };
            // Like OpenSSH, pass over the types of key that we do not know.
            if let [patterns, key @ ..] = entry
                && lists_host(patterns, &name)
            {
                list.extend(parse_key(key));
            }
        }
        ensure!(!found.accepts_any(), "has no key for {name}");
        Ok(found)
    }

    pub fn accepts_any(&self) -> bool {
        self.keys.is_empty() && self.authorities.is_empty()
    }

    pub fn hold(&mut self, key: KeyData) {
        self.keys.push(key);
    }

    pub fn has_authorities(&self) -> bool {
        !self.authorities.is_empty()
    }

    pub fn algorithms(&self) -> Vec<Algorithm> {
        self.keys.iter().map(KeyData::algorithm).collect()
    }

    /// The host's key, or the reason not to trust it.
    pub fn verify(&self, presented: &PublicKeyOrCertificate, host: &str) -> Result<KeyData> {
        let (key, certificate) = match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(signed) => (signed.public_key(), Some(signed)),
        };
        let signer = certificate.map(Certificate::signature_key);
        let is_revoked = self.revoked.iter().any(|bad| bad == key || Some(bad) == signer);
        ensure!(!is_revoked, "the host key {} is revoked", fingerprint(key));
        if self.accepts_any() || self.keys.contains(key) {
            return Ok(key.clone());
        }
        let vouched = certificate.filter(|signed| self.authorities.contains(signed.signature_key()));
        let certificate = vouched.with_context(|| {
            let expected = if self.keys.is_empty() { &self.authorities } else { &self.keys };
            let expected: Vec<String> = expected.iter().map(fingerprint).collect();
            format!(
                "the host key does not match, so no credentials were sent: expected {}, got {}",
                expected.join(" or "),
                fingerprint(key)
            )
        })?;
        check_certificate(certificate, host)?;
        Ok(key.clone())
    }
}

pub fn fingerprint(key: &KeyData) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}

fn check_certificate(certificate: &Certificate, host: &str) -> Result<()> {
    let authority = certificate.signature_key().fingerprint(HashAlg::Sha256);
    ensure!(
        certificate.validate([&authority]).is_ok(),
        "the host's certificate has expired, is not yet valid or is forged"
    );
    ensure!(
        certificate.cert_type() == CertType::Host && certificate.critical_options().is_empty(),
        "the host's certificate is not a plain host certificate"
    );
    let names = certificate.valid_principals();
    ensure!(
        names.is_empty() || names.iter().any(|name| WildMatch::new_case_insensitive(name).matches(host)),
        "the host's certificate is for {}, not {host}",
        names.join(", ").escape_debug()
    );
    Ok(())
}

fn entries(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = local::without_bom(text).lines().map(str::trim);
    let entries = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    entries.map(|line| line.split_whitespace().collect())
}

fn parse_key(words: &[&str]) -> Option<KeyData> {
    let key = PublicKey::from_openssh(&words.get(..2)?.join(" ")).ok()?;
    Some(key.key_data().clone())
}

fn lists_host(patterns: &str, name: &str) -> bool {
    match patterns.parse() {
        Ok(HostPatterns::HashedName { salt, hash }) => Hmac::<sha1::Sha1>::new_from_slice(&salt)
            .is_ok_and(|mac| mac.chain_update(name).verify_slice(&hash).is_ok()),
        Ok(HostPatterns::Patterns(patterns)) => {
            let matches = |pattern: &str| WildMatch::new_case_insensitive(pattern).matches(name);
            let is_excluded = patterns.iter().filter_map(|p| p.strip_prefix('!')).any(matches);
            !is_excluded && patterns.iter().any(|pattern| matches(pattern))
        }
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_have_wildcards_lists_and_negation() {
        assert!(lists_host("db,*.example.com", "web.example.com"));
        assert!(lists_host("[10.0.0.?]:2222", "[10.0.0.7]:2222"));
        assert!(!lists_host("*.example.com,!web.*", "web.example.com"));
        assert!(!lists_host("web", "[web]:2222"));
    }
}
