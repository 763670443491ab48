//! TLS to a Chef Server or a WinRM listener, which often has a self-signed certificate.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsConnector;
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use crate::base::local;
use crate::net::Stream;

pub type Certificate = CertificateDer<'static>;

/// Which servers to believe.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Authorities, or the server's own certificate.
    pub certificates: Vec<Certificate>,
    pub system_roots: bool,
    pub anything: bool,
}

/// The server's certificate was turned down; waiting will not help.
#[derive(Debug, thiserror::Error)]
#[error("its certificate is not trusted ({0})")]
pub struct Untrusted(String);

/// ring, because aws-lc gathers entropy for tens of milliseconds at each of a plugin's many starts.
#[expect(deprecated, reason = "rustls discourages ring for its lack of post-quantum key exchange")]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    crypto::ring::default_provider().into()
}

/// Every certificate in PEM text.
pub fn parse_certificates(pem: &str) -> Result<Vec<Certificate>> {
    let parsed: Result<Vec<Certificate>, _> =
        CertificateDer::pem_slice_iter(local::tidy_pem(pem).as_bytes()).collect();
    let certificates = parsed.unwrap_or_default();
    let are_sound = certificates.iter().all(|der| x509_cert::Certificate::from_der(der).is_ok());
    ensure!(are_sound && !certificates.is_empty(), "holds no PEM certificate, or a damaged one");
    Ok(certificates)
}

/// As `openssl x509 -fingerprint -sha256` prints it.
pub fn fingerprint(certificate: &Certificate) -> String {
    let pairs: Vec<String> = Sha256::digest(certificate).iter().map(|byte| format!("{byte:02X}")).collect();
    pairs.join(":")
}

/// Returns the encrypted stream and the server's chain, its own certificate first.
pub async fn connect(stream: Stream, host: &str, trust: Trust) -> Result<(Stream, Vec<Certificate>)> {
    let provider = provider();
    let verifier = Arc::new(Verifier { trust, algorithms: provider.signature_verification_algorithms });
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned())
        .with_context(|| format!("{host} is not a name that TLS allows"))?;
    let stream =
        TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(Error::InvalidCertificate(cause)) => Untrusted(cause.to_string()).into(),
                Some(Error::InvalidMessage(_)) => anyhow!("the port does not speak TLS"),
                _ => anyhow!("TLS failed: {error}"),
            }
        })?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Ok((Box::new(stream), chain))
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Reading these takes longer than a whole handshake, so it waits until they are needed.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| roots(rustls_native_certs::load_native_certs().certs));

fn roots(certificates: Vec<Certificate>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust.anything {
            return Ok(ServerCertVerified::assertion());
        }
        // webpki reads only version 3, so it is not asked about a certificate that is listed itself.
        let parsed = || ParsedCertificate::try_from(leaf);
        let fields = x509_cert::Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let fields = fields.tbs_certificate();
        let is_signed_by = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, chain, now, self.algorithms.all)
        };

        // Self-signed certificates usually claim to be authorities, which webpki refuses of a server.
        let is_listed = self.trust.certificates.iter().any(|trusted| trusted == leaf);
        let by_given_trust = if is_listed {
            let validity = fields.validity();
            let period = validity.not_before.to_system_time()..=validity.not_after.to_system_time();
            period.contains(&SystemTime::now()).then_some(()).ok_or(CertificateError::Expired.into())
        } else {
            is_signed_by(&roots(self.trust.certificates.clone()))
        };
        match by_given_trust {
            Ok(()) => {
                // Private certificates often have a common name and no alternative name.
                let common_name = fields.subject().common_name().ok().flatten();
                let has_alternative = fields
                    .get_extension::<x509_cert::ext::pkix::SubjectAltName>()
                    .is_ok_and(|found| found.is_some());
                if !has_alternative
                    && common_name.is_some_and(|common| common.value().eq_ignore_ascii_case(&name.to_str()))
                {
                    return Ok(ServerCertVerified::assertion());
                }
            }
            Err(error) if is_listed || !self.trust.system_roots => return Err(as_unknown_issuer(error)),
            Err(error) => is_signed_by(&SYSTEM_ROOTS).map_err(|_| as_unknown_issuer(error))?,
        }
        verify_server_name(&parsed()?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(leaf)?.subject_public_key;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| algorithm.verify_signature(key.raw_bytes(), message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or_else(bad_signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(leaf)?.to_der().map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
            .map_err(|_| bad_signature())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Signatures are checked against the bare key. webpki refuses a certificate of version 1, and
/// x509-cert an overlong serial number, yet servers have both.
fn public_key(leaf: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoOwned, Error> {
    let key = match ParsedCertificate::try_from(leaf) {
        Ok(parsed) => SubjectPublicKeyInfoOwned::from_der(&parsed.subject_public_key_info()),
        Err(_) => x509_cert::Certificate::from_der(leaf)
            .map(|certificate| certificate.tbs_certificate().subject_public_key_info().clone()),
    };
    key.map_err(|_| CertificateError::BadEncoding.into())
}

fn bad_signature() -> Error {
    Error::General("the server's signature is wrong, or its RSA key has fewer than 2048 bits".into())
}

/// webpki's word for a self-signed stranger, `CaUsedAsEndEntity`, would mislead.
fn as_unknown_issuer(error: Error) -> Error {
    match error {
        Error::InvalidCertificate(CertificateError::Other(_)) => CertificateError::UnknownIssuer.into(),
        other => other,
    }
}
