//! The HTTP client under a connection.
//!
//! It is put together from kube's layers instead of taken whole, because kube's own stack retries any verb for
//! minutes, leaves Nagle's algorithm on, and logs each failure that its caller is about to report.

use std::{
    error::Error,
    pin::Pin,
    sync::{Arc, LazyLock, Once},
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header::USER_AGENT};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{AuthError, ConfigExt as _};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use parking_lot::{Mutex, RwLock};
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{counter::Counter, family::Family},
};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder, ServiceExt as _, util::BoxCloneSyncService};

use crate::{ApiError, Fence};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// A credential plugin is not run again sooner than this, however many calls are turned away.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
/// How long an API server that was unreachable may still be starting.
const LONGEST_START: Duration = Duration::from_secs(30);
/// A socket keeps the largest read buffer that it has needed, and one that carried a list goes on to carry watches for
/// as long as the process lives. hyper's own limit is 408 KiB.
const LARGEST_BUFFER: usize = 32 << 10;

/// Every request sent by this process.
pub(crate) static REQUESTS: LazyLock<Family<RequestLabels, Counter>> = LazyLock::new(Family::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct RequestLabels {
    cluster: String,
    verb: &'static str,
    /// Zero when no answer came.
    code: u16,
}

type Stack = BoxCloneSyncService<Request<FencedBody>, Response<Incoming>, BoxError>;

pub(super) struct Transport {
    config: Arc<kube::Config>,
    stack: RwLock<Stack>,
    /// When the credential plugin last ran because of a 401.
    renewed: tokio::sync::Mutex<Option<Instant>>,
    /// When a request last failed to reach the API server, or a stream broke.
    away: Mutex<Option<Instant>>,
}

impl Transport {
    pub(super) async fn new(mut config: kube::Config) -> anyhow::Result<Self> {
        crate::install_crypto();
        raise_open_file_limit();
        // The API server takes the part before the slash as the default field manager.
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("roadstead/", env!("CARGO_PKG_VERSION")))));
        let config = Arc::new(config);
        let (renewed, away) = Default::default();
        Ok(Self { stack: RwLock::new(build(config.clone()).await?), config, renewed, away })
    }

    pub(super) fn config(&self) -> &kube::Config {
        &self.config
    }

    pub(super) fn note_outage(&self) {
        *self.away.lock() = Some(Instant::now());
    }

    pub(super) fn may_be_starting(&self) -> bool {
        self.away.lock().is_some_and(|at| at.elapsed() < LONGEST_START)
    }

    pub(super) async fn is_ready(&self, cluster: &str) -> Result<bool, ApiError> {
        let mut probe = Request::new(Bytes::new());
        *probe.uri_mut() = Uri::from_static("/readyz");
        Ok(self.send(cluster, &probe, None).await?.status().is_success())
    }

    /// Sends a request once, whatever the answer is.
    pub(super) async fn send(
        &self,
        cluster: &str,
        request: &Request<Bytes>,
        fence: Option<&Fence>,
    ) -> Result<Response<Incoming>, ApiError> {
        let fenced_out = || fence.is_some_and(|fence| !fence.is_open());
        if fenced_out() {
            return Err(ApiError::Fenced);
        }
        let mut counted = Counted(RequestLabels { cluster: cluster.to_owned(), verb: verb(request), code: 0 });
        let stack = self.stack.read().clone();
        match stack.oneshot(request.clone().map(|bytes| FencedBody { bytes, fence: fence.cloned() })).await {
            Ok(response) => {
                counted.0.code = response.status().as_u16();
                Ok(response)
            }
            Err(_) if fenced_out() => Err(ApiError::Fenced),
            Err(error) => {
                self.note_outage();
                Err(ApiError::unreachable(&*error))
            }
        }
    }

    /// Runs the credential plugin or reads the token file again, and says whether there are credentials newer than `sent`.
    ///
    /// kube renews only tokens that state their expiry. Certificates and other tokens are found stale by a 401.
    pub(super) async fn renew_credentials(&self, sent: Instant) -> bool {
        if self.config.auth_info.exec.is_none() && self.config.auth_info.token_file.is_none() {
            return false;
        }
        let mut renewed = self.renewed.lock().await;
        if let Some(at) = *renewed
            && at.elapsed() < RENEWAL_PAUSE
        {
            return at > sent;
        }
        // Noted beforehand too, in case the plugin hangs and this call is abandoned.
        *renewed = Some(Instant::now());
        let stack = build(self.config.clone()).await;
        *renewed = Some(Instant::now());
        match stack {
            Ok(stack) => {
                *self.stack.write() = stack;
                true
            }
            Err(error) => {
                tracing::warn!("cannot renew credentials: {error:#}");
                false
            }
        }
    }
}

/// Counts a request when dropped, so that those abandoned at their deadline are counted too.
struct Counted(RequestLabels);

impl Drop for Counted {
    fn drop(&mut self) {
        REQUESTS.get_or_create(&self.0).inc();
    }
}

fn verb(request: &Request<Bytes>) -> &'static str {
    match *request.method() {
        Method::GET if request.uri().query().is_some_and(|query| query.contains("watch=true")) => "WATCH",
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::PATCH => "PATCH",
        Method::DELETE => "DELETE",
        _ => "OTHER",
    }
}

/// A request body that checks the fence as it goes onto the wire. Fetching a token or opening a connection can take
/// seconds, so a check before those would be too early.
struct FencedBody {
    bytes: Bytes,
    fence: Option<Fence>,
}

impl Body for FencedBody {
    type Data = Bytes;
    type Error = ApiError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ApiError>>> {
        Poll::Ready(match &self.fence {
            _ if self.bytes.is_empty() => None,
            Some(fence) if !fence.is_open() => Some(Err(ApiError::Fenced)),
            _ => Some(Ok(Frame::data(std::mem::take(&mut self.bytes)))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}

/// Runs on the blocking pool, because kube runs credential plugins synchronously.
async fn build(config: Arc<kube::Config>) -> anyhow::Result<Stack> {
    tokio::task::spawn_blocking(move || {
        let config = with_tidy_token(Arc::unwrap_or_clone(config));
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        let stack = match proxy(&config) {
            None if config.proxy_url.is_some() => bail!("the kubeconfig's `proxy-url` must start with `http://`"),
            None => config.rustls_https_connector_with_connector(tcp).and_then(|tls| layer(&config, tls)),
            Some(proxy) => {
                ensure!(proxy.uri().scheme_str() == Some("http"), "only `http://` proxies are supported");
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                config.rustls_https_connector_with_connector(tunnel).and_then(|tls| layer(&config, tls))
            }
        };
        stack.map_err(|error| anyhow!(credential_failure(&error).unwrap_or_else(|| error.to_string())))
    })
    .await?
    .context("cannot use the cluster's credentials")
}

/// kube sends a token file's content as it is, and a file saved by hand ends in a newline, which no header may hold.
fn with_tidy_token(mut config: kube::Config) -> kube::Config {
    let user = &mut config.auth_info;
    if let Some(saved) = user.token_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()) {
        let token = saved.trim_start_matches('\u{feff}').trim();
        if token != saved {
            user.token.get_or_insert_with(|| token.into());
        }
    }
    config
}

fn layer(config: &kube::Config, connector: impl Connect + Clone + Send + Sync + 'static) -> kube::Result<Stack> {
    let mut builder = Client::builder(TokioExecutor::new());
    let client = builder.pool_timer(TokioTimer::new()).http1_max_buf_size(LARGEST_BUFFER).build(connector);
    let stack = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(client);
    Ok(BoxCloneSyncService::new(stack))
}

/// The kubeconfig's proxy, or else the environment's, which as in kubectl never applies to loopback.
fn proxy(config: &kube::Config) -> Option<Intercept> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    match &config.proxy_url {
        Some(url) => Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url),
        None if loopback => None,
        None => Matcher::from_env().intercept(&config.cluster_url),
    }
}

/// Describes a failure to get credentials. kube's own messages quote the plugin's output, which may hold a token.
pub(crate) fn credential_failure(error: &(dyn Error + 'static)) -> Option<String> {
    let failure = std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())?;
    Some(match failure {
        AuthError::AuthExecRun { cmd, out } => {
            format!("the credential plugin `{cmd}` failed with {}; run it by hand to see why", out.status)
        }
        AuthError::AuthExecParse(_) => "the credential plugin did not print an ExecCredential".to_owned(),
        AuthError::AuthExecStart(cause) => format!("cannot start the kubeconfig's credential plugin: {cause}"),
        other => other.to_string(),
    })
}

/// Over HTTP/1.1 each watch and each call in flight takes a socket, and a fleet soon needs more than the usual 1,024.
fn raise_open_file_limit() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        if let Err(error) = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard)) {
            tracing::debug!("cannot raise the open-file limit: {error}");
        }
    });
}
