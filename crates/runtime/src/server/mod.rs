//! Serving HTTP: plain for probes and metrics, and over TLS for the API server's calls to us.

mod authority;
mod certificates;
mod changes;
mod hook;
mod registration;
mod tls;

use std::{net::SocketAddr, pin::pin, time::Duration};

use anyhow::Context as _;
use axum::{Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{
        conn::auto,
        graceful::{GracefulShutdown, Watcher},
    },
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tower::ServiceExt as _;

pub use self::{
    certificates::{CertificateFiles, Certificates, SelfMade},
    hook::{FailurePolicy, Hook, HookCall, HookKind},
    registration::{AggregatedApi, Endpoint, Registration},
    tls::{PeerCertificates, TlsOptions, TlsServer},
};
use crate::Shutdown;

/// How long requests in progress get once a server stops. Streams such as followed logs never end by themselves.
const DRAIN_TIME: Duration = Duration::from_secs(3);
/// Longer than Go's clients keep an idle connection, so that they close it first and never send into a closing one.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Serves `router` in the background, and returns the address bound. It goes on answering until `shutdown` has
/// drained, so that probes can see the process stopping. Requests carry the client's address as [`ConnectInfo`].
pub async fn serve_http(address: SocketAddr, router: Router, shutdown: &Shutdown) -> anyhow::Result<SocketAddr> {
    let (listener, address) = bind(address).await?;
    let shutdown = shutdown.clone();
    let stop = async move { shutdown.drained().await };
    tokio::spawn(accept(listener, stop, move |socket, watcher| {
        let client = socket.peer_addr().ok().map(ConnectInfo);
        converse(socket, router.clone(), client, watcher)
    }));
    Ok(address)
}

async fn bind(address: SocketAddr) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Hands each connection to `serve` until `stop`, and then lets them finish.
async fn accept<F>(listener: TcpListener, stop: impl Future<Output = ()>, serve: impl Fn(TcpStream, Watcher) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (graceful, mut connections, mut stop) = (GracefulShutdown::new(), JoinSet::new(), pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    connections.spawn(serve(socket, graceful.watcher()));
                }
                Err(error) => {
                    // Most likely we are out of files, and trying again at once would spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = tokio::time::timeout(DRAIN_TIME, graceful.shutdown()).await;
}

/// Answers the requests on one connection, in HTTP/1.1 or HTTP/2. Each has `peer` among its extensions.
async fn converse<S, P>(socket: S, router: Router, peer: Option<P>, watcher: Watcher)
where
    P: Clone + Send + Sync + 'static,
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let service = router.map_request(move |mut request: http::Request<hyper::body::Incoming>| {
        if let Some(peer) = &peer {
            request.extensions_mut().insert(peer.clone());
        }
        request
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIME);
    let connection = builder.serve_connection_with_upgrades(TokioIo::new(socket), TowerToHyperService::new(service));
    if let Err(error) = watcher.watch(connection.into_owned()).await {
        tracing::debug!("a connection ended badly: {error}");
    }
}
