//! The kubelet endpoint of the virtual nodes, through which `kubectl logs`, `exec`, `attach`, `cp` and `port-forward`
//! on a proxy reach its delegate.
//!
//! ```text
//! kubectl ──> hub's API server ──> here ──> target's API server ──> its kubelet
//! ```
//!
//! Every replica serves it, from the moment that there is a target. Until then no port is open and nothing is signed.

mod call;
mod certificate;
mod server;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use roadstead_access::Authenticator;
use roadstead_runtime::{Backoff, Certificates, Connection, Resource, Rights, TlsOptions, TlsServer};
use tokio::net::UdpSocket;
use tokio::sync::Notify;

pub use self::certificate::DEFAULT_SIGNER;
use crate::Context;

/// How long callers are kept waiting for a signed certificate, before they get the one that signs itself.
const SIGNING_HEAD_START: Duration = Duration::from_secs(5);

/// Where the endpoint listens, and what it shows.
#[derive(Clone, Debug)]
pub struct Options {
    /// The address to bind.
    pub listen: SocketAddr,
    /// The address at which the hub's API server reaches it, if that is another.
    pub address: Option<IpAddr>,
    /// A folder with `tls.crt` and `tls.key`, in place of a certificate that the hub signs.
    pub cert_dir: Option<PathBuf>,
    /// Who is asked to sign.
    pub signer: String,
}

/// What the endpoint needs in the hub.
pub fn rights() -> Rights {
    Authenticator::rights().and(certificate::rights()).and(member_rights())
}

/// What it needs in a cluster where delegates run.
pub fn member_rights() -> Rights {
    Rights::new().allow(&Resource::PODS, &["list"]).allow_subresource(&Resource::PODS, "log", &["get"]).allow_group(
        "",
        &["pods/exec", "pods/attach", "pods/portforward"],
        &["get", "create"],
    )
}

/// Serves the endpoint once there is a target. It fails only if a supplied certificate cannot be used.
pub async fn start(context: &Arc<Context>, options: Options) -> anyhow::Result<()> {
    let supplied = match &options.cert_dir {
        Some(folder) => Some(Certificates::from_folder(folder, &context.shutdown).await?),
        None => None,
    };
    let needed = Arc::new(Notify::new());
    let (bell, shared) = (needed.clone(), context.clone());
    context.targets.observe(move |_, _| bell.notify_one());
    context.shutdown.spawn_cancellable(async move {
        needed.notified().await;
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
        while let Err(error) = serve(&shared, &options, supplied.as_ref()).await {
            tracing::warn!("logs and exec do not reach offloaded pods; check `--kubelet-listen`: {error:#}");
            backoff.wait().await;
        }
    });
    Ok(())
}

async fn serve(context: &Arc<Context>, options: &Options, supplied: Option<&Certificates>) -> anyhow::Result<()> {
    let server = TlsServer::bind(options.listen).await?;
    let address = match options.address {
        Some(address) => address,
        None if options.listen.ip().is_unspecified() => address_towards(context.hub())
            .await
            .context("cannot tell this machine's address; give it with `--kubelet-address`")?,
        None => options.listen.ip(),
    };
    let authenticator = Authenticator::start(context.hub(), context.watches());
    let certificates = supplied.cloned().map_or_else(|| certificate::self_signed(address), Ok)?;
    tracing::info!(listener = "kubelet", address = %server.address(), "listening");
    context.kubelet_address.send_replace(Some(SocketAddr::new(address, server.address().port())));

    if supplied.is_none() {
        let tried = Arc::new(Notify::new());
        let (hub, signer) = (context.hub().unfenced(), options.signer.clone());
        let (renewed, bell) = (certificates.clone(), tried.clone());
        context.shutdown.spawn_cancellable(async move {
            certificate::keep_signed(&hub, &signer, address, &renewed, || bell.notify_one()).await;
        });
        let _ = tokio::time::timeout(SIGNING_HEAD_START, tried.notified()).await;
    }
    authenticator.synced().await;
    let tls = TlsOptions { ask_for_client_certificate: true, ..TlsOptions::default() };
    server.serve(server::router(context.clone(), authenticator), &certificates, tls, &context.shutdown);
    Ok(())
}

/// The address from which this machine calls `hub`. Connecting a UDP socket picks a route, and sends nothing.
async fn address_towards(hub: &Connection) -> anyhow::Result<IpAddr> {
    let host = hub.config().cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let server = tokio::net::lookup_host((host, 443)).await?.next().context("the hub has no address")?;
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?.ip())
}
