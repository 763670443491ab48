//! go-plugin's mutual TLS: each side pins the other's one-off certificate.

use std::sync::Arc;

use anyhow::{Context, Result};
use p521::ecdsa::signature::Verifier;
use p521::ecdsa::{Signature, VerifyingKey};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

/// An acceptor for the client with this certificate, and our own certificate to tell it.
pub fn acceptor(client_pem: &str) -> Result<(TlsAcceptor, CertificateDer<'static>)> {
    let client =
        CertificateDer::from_pem_slice(client_pem.as_bytes()).context("PLUGIN_CLIENT_CERT is unreadable")?;
    // P-256 is the cheapest key for Go to verify, and every start makes a new one.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let ours = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?.der().clone();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(crate::net::tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(PinnedClient(client)))
        .with_single_cert(vec![ours.clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.send_tls13_tickets = 0;
    Ok((Arc::new(config).into(), ours))
}

/// Terraform's certificate is a P-521 authority, which webpki and ring both turn down.
#[derive(Debug)]
struct PinnedClient(CertificateDer<'static>);

impl PinnedClient {
    fn verify(&self, message: &[u8], signature: &[u8]) -> Result<()> {
        let certificate = x509_cert::Certificate::from_der(&self.0)?;
        let point = certificate.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes();
        Ok(VerifyingKey::from_sec1_bytes(point)?.verify(message, &Signature::from_der(signature)?)?)
    }
}

impl ClientCertVerifier for PinnedClient {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if *presented == self.0 {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.verify(message, signed.signature()) {
            Ok(()) => Ok(HandshakeSignatureValid::assertion()),
            Err(_) => Err(CertificateError::BadSignature.into()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP521_SHA512]
    }
}
