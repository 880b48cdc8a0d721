//! TLS to a service that speaks nothing else.
//!
//! Its certificate is taken unread. The tunnel has proved which machine this is and ends on its loopback, and the
//! services of labs sign their own certificates.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::DuplexStream;
use tokio_rustls::TlsConnector;

use crate::MachineError;

pub type Stream = tokio_rustls::client::TlsStream<DuplexStream>;

pub async fn connect(tunnel: DuplexStream, port: u16, patience: Duration) -> Result<Stream, MachineError> {
    let handshake = async {
        let provider = roadstead_runtime::crypto_provider();
        let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms.supported_schemes()));
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
        let config = config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        TlsConnector::from(Arc::new(config)).connect(IpAddr::from(Ipv4Addr::LOCALHOST).into(), tunnel).await.ok()
    };
    tokio::time::timeout(patience, handshake).await.ok().flatten().ok_or(MachineError::NoService(port))
}

#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
