//! The path of a request: find its route, prove who asks, check what they may do, and only then read the body.

mod input;
mod openapi;
mod paths;
mod reply;
mod route;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse as _, Response};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_api::hobbyfarm::User;
use roadstead_labs_core::accounts::{Passwords, Permissions, Tokens};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::Metrics;
use tower::ServiceExt as _;
use tower_http::cors::{Any, CorsLayer};

pub use self::input::{Embedded, Fields, Flag, Form, Json, Query};
pub use self::reply::{Content, Csv, Either, Empty, Markdown, Message, Refusal, Result, content, message};
pub use self::route::{Route, route};
use crate::limits::{self, Limits};
use crate::{Options, access};

const DOCUMENT_PATH: &str = "/openapi.json";

/// What all requests share.
pub struct Api {
    pub records: Records,
    pub tokens: Tokens,
    pub options: Options,
    pub passwords: Passwords,
    pub limits: Limits,
    /// Held from the check that an event's code is free until the event is written.
    pub event_turn: tokio::sync::Mutex<()>,
}

impl Api {
    pub fn new(records: Records, tokens: Tokens, options: Options) -> Self {
        let (passwords, limits, event_turn) = Default::default();
        Self { records, tokens, options, passwords, limits, event_turn }
    }
}

/// One request, as a handler sees it.
pub struct Call {
    api: Arc<Api>,
    /// The caller. On a route that is open to all, it is a user with no name.
    pub user: Arc<User>,
    /// Where the caller is, as far as limits go.
    pub address: IpAddr,
    pub now: Timestamp,
    parameters: Vec<String>,
}

impl Call {
    /// The first parameter of the path.
    pub fn id(&self) -> &str {
        self.parameter(0)
    }

    pub fn parameter(&self, index: usize) -> &str {
        self.parameters.get(index).map_or("", String::as_str)
    }

    pub fn permissions(&self) -> Permissions {
        Permissions::of(&self.records, self.user.name())
    }

    /// Reads the caller again, since another replica may have just given them a code. Says whether they had changed.
    pub async fn refresh_user(&mut self) -> Result<bool> {
        let stored = self.records.users.fresh(self.user.name()).await?;
        let changed = stored.filter(|user| user.uid() == self.user.uid() && user.spec != self.user.spec);
        Ok(changed.map(|user| self.user = user).is_some())
    }
}

impl Deref for Call {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

type Labels<const N: usize> = [(&'static str, String); N];

struct Server {
    api: Arc<Api>,
    /// A literal segment sorts before a parameter, so the first route that matches is the right one.
    routes: Vec<Route>,
    document: Bytes,
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram, fn() -> Histogram>,
}

pub fn router(mut api: Api, mut routes: Vec<Route>, metrics: &Metrics) -> Router {
    let fallback = api.options.fallback.take();
    routes.sort_by_cached_key(|route| route.path.split('/').map(paths::is_parameter).collect::<Vec<_>>());
    let server = Arc::new(Server {
        api: Arc::new(api),
        document: openapi::document(&routes).to_string().into(),
        routes,
        requests: Family::default(),
        // From a millisecond to 16 seconds.
        durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
    });
    metrics.register("labs_http_requests", "Requests to the labs API", server.requests.clone());
    metrics.register("labs_http_request_seconds", "How long the labs API took to answer", server.durations.clone());

    let answer = {
        let server = server.clone();
        async move |request: Request| server.answer(request).await
    };
    let ours = Router::new().fallback(answer).layer(cors());
    let Some(theirs) = fallback else { return ours };
    Router::new().fallback(async move |request: Request| {
        let router = if server.knows(request.uri().path()) { ours } else { theirs };
        router.oneshot(request).await
    })
}

/// The UIs are on origins of their own. Any origin is safe, since no route reads a cookie.
fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(Any)
        .allow_headers([AUTHORIZATION, CONTENT_TYPE])
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::HEAD, Method::OPTIONS, Method::DELETE])
        .expose_headers([RETRY_AFTER])
        .max_age(Duration::from_secs(2 * 3600))
}

impl Server {
    fn knows(&self, path: &str) -> bool {
        let path = paths::clean(path);
        path == DOCUMENT_PATH || self.routes.iter().any(|route| paths::matches(route.path, &path))
    }

    async fn answer(&self, request: Request) -> Response {
        let (path, started) = (request.uri().path(), Instant::now());
        let found = self.routes.iter().find(|it| it.method == request.method() && paths::matches(it.path, path));
        let Some(route) = found.filter(|_| paths::clean(path) == path) else {
            let response = self.answer_without_route(&request);
            self.count("", "other", &response);
            return response;
        };
        let response = self.call(route, request).await.unwrap_or_else(|refusal| refusal.respond(route.path));
        self.count(route.method, route.path, &response);
        let labels = [("method", route.method.to_owned()), ("route", route.path.to_owned())];
        self.durations.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        response
    }

    fn answer_without_route(&self, request: &Request) -> Response {
        let (path, clean) = (request.uri().path(), paths::clean(request.uri().path()));
        if clean != path {
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            // To a browser a backslash is a slash, and `/\host` another site.
            let location = clean.replace('\\', "%5C") + &query;
            return (StatusCode::MOVED_PERMANENTLY, [(LOCATION, location)]).into_response();
        }
        if path == DOCUMENT_PATH && request.method() == Method::GET {
            return ([(CONTENT_TYPE, "application/json")], self.document.clone()).into_response();
        }
        let methods: Vec<_> =
            self.routes.iter().filter(|it| paths::matches(it.path, path)).map(|it| it.method).collect();
        match methods.is_empty() {
            true => (StatusCode::NOT_FOUND, "404 page not found\n").into_response(),
            false => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, methods.join(", "))]).into_response(),
        }
    }

    async fn call(&self, route: &Route, request: Request) -> Result<Response> {
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
        let peer = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
        let mut call = Call {
            api: self.api.clone(),
            user: Arc::default(),
            address: limits::client(peer, request.headers(), &self.api.options.trusted_proxies),
            now: Timestamp::now(),
            parameters: paths::parameters(route.path, request.uri().path()),
        };
        if !route.needs.is_open(&call) {
            let user = call.tokens.verify(&call.records, bearer(request.headers())).await?;
            call.user = user.ok_or_else(|| Refusal::denied(route.without_token, "sign in first: no valid token"))?;
            if !access::permits(route.needs, &mut call).await? {
                return Err(Refusal::denied(route.without_right, route.needs.refusal(&call)));
            }
        }
        let input = input::receive(route, request).await?;
        let hidden = if call.options.legacy_replies { route.newer_fields } else { &[] };
        Ok((route.handler)(call, input).await?.respond(hidden))
    }

    fn count(&self, method: &str, route: &str, response: &Response) {
        let labels = [("method", method), ("route", route), ("code", response.status().as_str())]
            .map(|(label, value)| (label, value.to_owned()));
        self.requests.get_or_create(&labels).inc();
    }
}

fn bearer(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()).unwrap_or_default();
    header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |it| it.1.trim())
}
