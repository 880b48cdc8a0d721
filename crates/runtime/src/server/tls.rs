//! The TLS server behind webhooks and the aggregated API.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, extract::DefaultBodyLimit};
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{Certificates, accept, bind, converse};
use crate::Shutdown;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// An AdmissionReview holds an object twice, and the API server takes objects of up to 3 MiB.
const LARGEST_BODY: usize = 7 << 20;

/// The certificates that a client presented, its own first: an extension on each of its requests.
///
/// The client has proved that it holds the first one's key. **Nobody has checked who issued it.**
#[derive(Clone, Debug)]
pub struct PeerCertificates(pub Arc<[CertificateDer<'static>]>);

/// How a [`TlsServer`] treats its clients.
#[derive(Clone, Copy, Debug, Default)]
pub struct TlsOptions {
    /// Whether clients are asked for a certificate, as an aggregated API needs. None is required.
    pub ask_for_client_certificate: bool,
    /// How long to go on accepting after shutdown is requested. A Service takes a moment to stop sending to a pod.
    pub linger: Duration,
}

/// A bound port. Binding comes first because the port is part of the [`Endpoint`](super::Endpoint).
#[derive(Debug)]
pub struct TlsServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl TlsServer {
    /// Binds `address`. Port 0 picks a free one.
    pub async fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let (listener, address) = bind(address).await?;
        Ok(Self { listener, address })
    }

    /// The address bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `router` in the background until shutdown. Each handshake uses the certificate of that moment.
    pub fn serve(self, router: Router, certificates: &Certificates, options: TlsOptions, shutdown: &Shutdown) {
        let builder = ServerConfig::builder_with_provider(crate::crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default TLS versions");
        let builder = if options.ask_for_client_certificate {
            let algorithms = builder.crypto_provider().signature_verification_algorithms;
            builder.with_client_cert_verifier(Arc::new(AnyIssuer(algorithms)))
        } else {
            builder.with_no_client_auth()
        };
        let mut config = builder.with_cert_resolver(certificates.resolver());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let router = router.layer(DefaultBodyLimit::max(LARGEST_BODY));

        let stopping = shutdown.clone();
        let stop = async move {
            stopping.requested().await;
            tokio::time::sleep(options.linger).await;
        };
        shutdown.serving().spawn(accept(self.listener, stop, move |socket, watcher| {
            let (handshake, router) = (acceptor.accept(socket), router.clone());
            async move {
                match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
                    Ok(Ok(stream)) => {
                        let peer = stream.get_ref().1.peer_certificates().map(|chain| PeerCertificates(chain.into()));
                        converse(stream, router, peer, watcher).await;
                    }
                    Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                    Err(_) => tracing::debug!("a TLS handshake took too long"),
                }
            }
        }));
    }
}

/// Checks that a client holds its certificate's key, and leaves the issuer to the handler: which authorities count
/// differs by route, and changes while connections stay open.
#[derive(Debug)]
struct AnyIssuer(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyIssuer {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
