//! A connection to one cluster, and the rules that every call on it follows.
//!
//! A call waits for a slot and for the rate limit, and from then on has a deadline. It is sent again only when the
//! API server says that it did nothing: after a 429, a 401 that fresh credentials may cure, and a 403 from a server
//! that was still starting. Any other retry is the caller's decision, since only it knows whether its write is wanted.

mod discovery;
mod kubeconfig;
mod lanes;
mod transport;
mod verbs;

use std::{
    fmt,
    num::{NonZeroU32, NonZeroUsize},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt as _, TryStreamExt as _, stream::BoxStream};
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;
use tokio::time::Instant;

pub use self::{kubeconfig::Trust, verbs::Propagation};
use self::{
    lanes::{Lane, Lanes},
    transport::Transport,
};
pub(crate) use self::{
    transport::{REQUESTS, credential_failure},
    verbs::Page,
};
use crate::{ApiError, Fence, error::Sensitivity};

/// The largest answer that is read into memory: a full page of the largest objects that etcd takes.
const LARGEST_ANSWER: usize = 512 << 20;
/// How often an API server that may be starting is asked whether it is ready.
const START_POLL: Duration = Duration::from_millis(250);

/// A response body that arrives piece by piece.
pub type ByteStream = BoxStream<'static, Result<Bytes, ApiError>>;

/// How a [`Connection`] treats its API server.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The cluster's name in logs and metrics.
    pub cluster: String,
    /// How long a call may take, once its turn has come.
    pub deadline: Duration,
    /// How many calls may be in flight. Each takes a TCP connection, which is kept for the next.
    pub max_in_flight: NonZeroUsize,
    /// A limit on the rate of calls, beside the API server's own.
    pub rate_limit: Option<RateLimit>,
    /// Send nothing but reads. Unlike a [`Fence`], this binds every handle, and none can lift it.
    pub is_read_only: bool,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            cluster: "hub".to_owned(),
            deadline: Duration::from_secs(30),
            max_in_flight: const { NonZeroUsize::new(64).expect("not zero") },
            rate_limit: None,
            is_read_only: false,
        }
    }
}

/// A token bucket.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    /// Calls a second, sustained. Must be above zero.
    pub qps: f64,
    /// Calls that may go at once after a pause.
    pub burst: NonZeroU32,
}

/// A cheap handle on one cluster. Handles made from one another share sockets, limits and discovery.
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    lane: Lane,
    deadline: Duration,
    fence: Option<Fence>,
}

struct Shared {
    cluster: String,
    is_read_only: bool,
    transport: Transport,
    lanes: Lanes,
    discovery: discovery::Cache,
}

impl Connection {
    /// Finds credentials as kubectl does: the given file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's
    /// service account. Nothing is sent yet.
    pub async fn infer(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        options: ClientOptions,
    ) -> anyhow::Result<Self> {
        Self::open(kubeconfig::infer(kubeconfig, context).await?, options).await
    }

    /// The same credentials at another address.
    pub async fn redirected(&self, server: &str, options: ClientOptions) -> anyhow::Result<Self> {
        let cluster_url = server.parse().map_err(|error| anyhow::anyhow!("`{server}` is not a URL: {error}"))?;
        let mut config = self.config().clone();
        config.cluster_url = cluster_url;
        Self::open(config, options).await
    }

    /// Uses the current context of a kubeconfig, or its only one. Nothing is sent yet.
    pub async fn from_kubeconfig(text: &str, trust: Trust, options: ClientOptions) -> anyhow::Result<Self> {
        Self::from_kubeconfig_context(text, None, trust, options).await
    }

    /// Like [`from_kubeconfig`](Self::from_kubeconfig), but uses `context` if it is given.
    pub async fn from_kubeconfig_context(
        text: &str,
        context: Option<&str>,
        trust: Trust,
        options: ClientOptions,
    ) -> anyhow::Result<Self> {
        Self::open(kubeconfig::from_text(text, context, trust).await?, options).await
    }

    async fn open(config: kube::Config, options: ClientOptions) -> anyhow::Result<Self> {
        let shared = Shared {
            lanes: Lanes::new(options.max_in_flight, options.rate_limit)?,
            transport: Transport::new(config).await?,
            cluster: options.cluster,
            is_read_only: options.is_read_only,
            discovery: discovery::Cache::default(),
        };
        Ok(Self { shared: Arc::new(shared), lane: Lane::Foreground, deadline: options.deadline, fence: None })
    }

    /// The cluster's name, from [`ClientOptions`].
    pub fn cluster(&self) -> &str {
        &self.shared.cluster
    }

    /// Whether it sends nothing but reads, from [`ClientOptions`].
    pub fn is_read_only(&self) -> bool {
        self.shared.is_read_only
    }

    /// The context's namespace, or the pod's.
    pub fn default_namespace(&self) -> &str {
        &self.config().default_namespace
    }

    /// The server's address, its authority and the credentials in use.
    pub fn config(&self) -> &kube::Config {
        self.shared.transport.config()
    }

    /// A handle whose writes fail with [`ApiError::Fenced`] unless `fence` is open as their bytes leave.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A handle for what every replica may write, leader or not, such as access reviews.
    pub fn unfenced(&self) -> Self {
        Self { fence: None, ..self.clone() }
    }

    /// A handle whose calls give way to all others. They are slowed, but never starved.
    pub fn background(&self) -> Self {
        Self { lane: Lane::Background, ..self.clone() }
    }

    /// A handle whose calls wait for no slot and no rate limit: for Lease renewals and health probes, which must not
    /// queue behind the work that depends on them.
    pub fn unlimited(&self) -> Self {
        Self { lane: Lane::Unlimited, ..self.clone() }
    }

    /// A handle whose calls have another deadline.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// A client for kube's typed API. Its calls follow this handle's rules until their response begins.
    pub fn client(&self) -> kube::Client {
        let connection = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let connection = connection.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect_bytes().await?);
                Ok::<_, tower::BoxError>(connection.in_turn(connection.exchange(&request)).await?)
            }
        });
        kube::Client::new(service, self.default_namespace())
    }

    /// Sends a request and reads the whole answer.
    async fn call(&self, request: Request<Bytes>) -> Result<Bytes, ApiError> {
        self.in_turn(async { read(self.succeed(&request).await?).await }).await
    }

    /// Sends a request whose answer may never end. The slot and the deadline cover only its beginning.
    async fn open_stream(&self, request: Request<Bytes>) -> Result<ByteStream, ApiError> {
        let response = self.in_turn(self.succeed(&request)).await?;
        let shared = self.shared.clone();
        // A restarted API server listens long before it answers, so this may be all that is seen of its absence.
        let broke = move |error: hyper::Error| {
            shared.transport.note_outage();
            ApiError::unreachable(&error)
        };
        Ok(response.into_body().into_data_stream().map_err(broke).boxed())
    }

    async fn in_turn<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        let _turn = self.shared.lanes.enter(self.lane).await;
        tokio::time::timeout(self.deadline, call).await.unwrap_or_else(|_| {
            self.shared.transport.note_outage();
            Err(ApiError::Timeout(self.deadline))
        })
    }

    async fn succeed(&self, request: &Request<Bytes>) -> Result<Response<Incoming>, ApiError> {
        let response = self.exchange(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let about_secret = request.uri().path().split('/').any(|segment| segment == "secrets");
        let about = if about_secret && !request.method().is_safe() { Sensitivity::Secret } else { Sensitivity::Plain };
        Err(ApiError::from_response(status.as_u16(), &read(response).await?, about))
    }

    async fn exchange(&self, request: &Request<Bytes>) -> Result<Response<Incoming>, ApiError> {
        let is_write = !request.method().is_safe();
        if is_write && self.is_read_only() {
            let (method, path) = (request.method(), request.uri().path());
            return Err(ApiError::BadRequest(format!(
                "the connection is read-only, so `{method} {path}` was not sent"
            )));
        }
        let fence = self.fence.as_ref().filter(|_| is_write);
        let (transport, started) = (&self.shared.transport, Instant::now());
        let mut is_ready = false;
        loop {
            let (sent, was_ready) = (Instant::now(), std::mem::take(&mut is_ready));
            let response = transport.send(self.cluster(), request, fence).await?;
            match response.status() {
                StatusCode::TOO_MANY_REQUESTS => match retry_after(&response) {
                    Some(pause) if pause < self.deadline.saturating_sub(started.elapsed()) => {
                        tokio::time::sleep(pause).await;
                    }
                    _ => return Ok(response),
                },
                StatusCode::UNAUTHORIZED if transport.renew_credentials(sent).await => {}
                // An API server that is starting forbids everything until it has read its roles, and callers take a 403
                // as final. So soon after an outage, one is believed only if the server had just said that it is ready.
                StatusCode::FORBIDDEN if !was_ready && transport.may_be_starting() => {
                    is_ready = transport.is_ready(self.cluster()).await?;
                    if !is_ready {
                        tokio::time::sleep(START_POLL).await;
                    }
                }
                _ => return Ok(response),
            }
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("cluster", &self.cluster()).finish_non_exhaustive()
    }
}

async fn read(response: Response<Incoming>) -> Result<Bytes, ApiError> {
    let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await;
    Ok(body.map_err(|error| ApiError::unreachable(&*error))?.to_bytes())
}

/// The pause that the server asked for, with jitter so that the calls it turned away do not return as one.
fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let seconds: u16 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()) + Duration::from_millis(fastrand::u64(50..250)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::net::TcpListener;

    use super::*;
    use crate::{ObjectKey, Resource};

    #[tokio::test]
    async fn no_handle_on_a_read_only_connection_sends_a_write() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let options = ClientOptions { is_read_only: true, ..ClientOptions::default() };
        let connection = Connection::open(config, options).await.unwrap();
        let (kind, key) = (Resource::CONFIG_MAPS, ObjectKey::new("team", "settings"));

        let writes = async {
            for handle in [connection.unfenced(), connection.fenced(Fence::always()), connection.unlimited()] {
                let typed = Request::delete("/api/v1/nodes/a").body(Vec::new()).unwrap();
                for refusal in [
                    handle.create(&kind, "team", json!({})).await.err().unwrap().to_string(),
                    handle.merge_patch(&kind, &key, json!({})).await.err().unwrap().to_string(),
                    handle.replace(&kind, &key, json!({})).await.err().unwrap().to_string(),
                    handle.client().request_text(typed).await.unwrap_err().to_string(),
                ] {
                    assert!(refusal.contains("read-only"), "{refusal}");
                }
            }
        };
        tokio::select! {
            _ = server.accept() => panic!("a write reached the server"),
            () = writes => {}
        }
        tokio::select! {
            _ = server.accept() => {}
            answer = connection.get(&kind, &key) => panic!("a read was not sent: {:?}", answer.err()),
        }
    }
}
