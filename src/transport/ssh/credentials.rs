//! Reads what proves who we are. No error here quotes a key.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use md5::{Digest, Md5};
use russh::keys::{self, Certificate, PrivateKey, PublicKey};

use crate::base::Secret;
use crate::base::local;

#[derive(Clone, Default)]
pub struct Credentials {
    pub key: Option<Arc<PrivateKey>>,
    pub certificate: Option<Certificate>,
    pub password: Option<Secret>,
    /// The host locks accounts, so a refused password is not sent again by another method.
    pub spares_password: bool,
    pub agent: bool,
    pub agent_identity: Option<String>,
}

impl Credentials {
    /// The methods, in the order in which they are tried.
    pub fn describe(&self) -> String {
        let methods = [
            ("certificate", self.certificate.is_some()),
            ("private key", self.key.is_some()),
            ("password", self.password.is_some()),
            ("SSH agent", self.agent),
        ];
        let present: Vec<&str> = methods.iter().filter(|(_, on)| *on).map(|(name, _)| *name).collect();
        if present.is_empty() { "no credentials".into() } else { present.join(", ") }
    }

    /// Refuses a certificate that cannot work, unless a password may still do.
    pub fn check_certificate(&self) -> Result<()> {
        let Some(certificate) = self.certificate.as_ref().filter(|_| self.password.is_none()) else {
            return Ok(());
        };
        if let Some(expiry) = certificate.valid_before_time().filter(|end| *end < SystemTime::now()) {
            bail!("expired at {}", humantime::format_rfc3339_seconds(expiry));
        }
        let fits = |key: &Arc<PrivateKey>| key.public_key().key_data() == certificate.public_key();
        ensure!(
            self.agent || self.key.as_ref().is_none_or(fits),
            "was signed for another key than the private key that is given"
        );
        Ok(())
    }
}

pub fn parse_private_key(Secret(pasted): &Secret, passphrase: Option<&Secret>) -> Result<Arc<PrivateKey>> {
    let text = local::tidy_pem(pasted);
    // With a passphrase, russh refuses some keys that need none.
    let mut decoded = keys::decode_secret_key(&text, None);
    let is_encrypted = matches!(decoded, Err(keys::Error::KeyIsEncrypted))
        || text.contains("ENCRYPTED")
        || text.contains("\nEncryption: aes");
    if let (true, Some(Secret(passphrase))) = (is_encrypted, passphrase) {
        decoded = match decrypt_traditional(&text, passphrase) {
            Some(plain) => keys::decode_secret_key(&plain, None),
            None => keys::decode_secret_key(&text, Some(passphrase)),
        };
    }
    decoded.map(Arc::new).map_err(|_| {
        anyhow!(if is_encrypted && passphrase.is_none() {
            "is encrypted; set private_key_passphrase in the provisioner's ssh block"
        } else if text.contains("DEK-Info:") && !text.contains("DEK-Info: AES-") {
            "is encrypted in an old way that is not supported; convert it with ssh-keygen -p"
        } else if is_encrypted {
            "cannot be decrypted with ssh.private_key_passphrase"
        } else if text.contains("PUBLIC KEY") || PublicKey::from_openssh(text.trim()).is_ok() {
            "is a public key; give the private half"
        } else if text.lines().count() == 1 && text.len() < 256 {
            "looks like a path; give the key's contents, as in file(\"~/.ssh/id_ed25519\")"
        } else {
            "is damaged, or is not an Ed25519, ECDSA or RSA key in OpenSSH, PEM, PKCS#8 or PuTTY form"
        })
    })
}

/// Undoes OpenSSL's traditional PEM encryption, of which russh knows only RSA under AES-128.
fn decrypt_traditional(text: &str, passphrase: &str) -> Option<String> {
    fn decrypt<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
        let cipher = cbc::Decryptor::<C>::new_from_slices(&key[..C::key_size()], iv).ok()?;
        cipher.decrypt_padded_vec::<Pkcs7>(data).ok()
    }
    let block = pem::parse(text).ok()?;
    let (cipher, iv) = block.headers().get("DEK-Info")?.split_once(',')?;
    let iv = hex::decode(iv).ok()?;
    let salted = [passphrase.as_bytes(), iv.get(..8)?].concat();
    let first = Md5::digest(&salted);
    let key = [first, Md5::new_with_prefix(first).chain_update(&salted).finalize()].concat();
    let plain = match cipher {
        "AES-128-CBC" => decrypt::<aes::Aes128>(&key, &iv, block.contents()),
        "AES-192-CBC" => decrypt::<aes::Aes192>(&key, &iv, block.contents()),
        "AES-256-CBC" => decrypt::<aes::Aes256>(&key, &iv, block.contents()),
        _ => None,
    };
    Some(pem::encode(&pem::Pem::new(block.tag(), plain?)))
}

pub fn parse_certificate(text: &str) -> Result<Certificate> {
    let parsed = Certificate::from_openssh(local::without_bom(text).trim()).ok();
    parsed.context("is not an OpenSSH certificate; give the contents of the -cert.pub file")
}
