//! The routes, and what they share.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{MethodRouter, any};
use futures::{SinkExt as _, StreamExt as _};
use roadstead_labs_core::Records;
use roadstead_labs_core::accounts::Tokens;
use roadstead_runtime::{Events, Metrics, Shutdown, host_name};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower_http::cors::{Any, CorsLayer};

use crate::access::Gate;
use crate::meters::Meters;
use crate::reply::Reply;
use crate::seats::Seats;
use crate::websocket::{self, Caller, Farewell, Message};
use crate::{Machines, Options, desktop, proxy, terminal, verify};

const MOST_PROBES: usize = 128;

pub struct Server {
    pub records: Records,
    pub tokens: Tokens,
    pub gate: Arc<Gate>,
    pub machines: Machines,
    pub seats: Arc<Seats>,
    /// Bounds the sockets of [`websocket_test`], which anybody may open.
    probes: Arc<Semaphore>,
    pub terminals: terminal::Named,
    pub services: proxy::Client,
    pub meters: Meters,
    pub shutdown: Shutdown,
    pub options: Options,
}

/// Every route of the shell server. It opens the tables that it reads; serve it once they are synced.
///
/// When `shutdown` is requested, sockets are closed with a code that makes clients connect again.
pub fn router(records: Records, tokens: Tokens, metrics: &Metrics, shutdown: &Shutdown, options: Options) -> Router {
    records.environments.open();
    records.templates.open();
    let events = Events::start(records.hub.unfenced(), host_name(), shutdown);
    let gate = Gate::new(records.clone(), tokens.clone(), events);
    let (machines, meters) = (Machines::new(records.clone(), shutdown, options.clone()), Meters::new(metrics));
    let server = Arc::new(Server {
        seats: Seats::new(&options),
        probes: Arc::new(Semaphore::new(MOST_PROBES)),
        terminals: terminal::Named::default(),
        services: proxy::Client::new(&records, &machines, &meters, &options),
        shutdown: shutdown.clone(),
        records,
        tokens,
        gate,
        machines,
        meters,
        options,
    });

    let named = |name, route: MethodRouter<_>| route.layer(from_fn_with_state((server.clone(), name), attend));
    let cors = CorsLayer::new().allow_origin(Any).allow_headers([AUTHORIZATION, CONTENT_TYPE]).allow_methods([
        Method::GET,
        Method::POST,
        Method::PUT,
        Method::HEAD,
        Method::OPTIONS,
        Method::DELETE,
    ]);
    Router::new()
        .route("/shell/healthz", named("healthz", any(healthz)))
        .route("/shell/websocketTest", named("websocket_test", any(websocket_test)))
        .route("/shell/verify", named("verify", any(verify::verify)))
        .route("/shell/{machine}/connect", named("terminal", any(terminal::connect)))
        .route("/guacShell/{machine}/connect", named("desktop", any(desktop::connect)))
        .route("/auth/{token}/{*rest}", named("proxy", any(proxy::serve)))
        .route("/pa/{*rest}", named("proxy", any(proxy::serve)))
        .route("/p/{*rest}", named("proxy", any(proxy::serve)))
        .layer(cors)
        .with_state(server.clone())
}

/// Counts requests, and turns them away once we are stopping.
async fn attend(State((server, route)): State<(Arc<Server>, &'static str)>, request: Request, next: Next) -> Response {
    let response = match server.shutdown.is_requested() {
        true => Reply(StatusCode::SERVICE_UNAVAILABLE, "error", Farewell::restarting().1).into_response(),
        false => next.run(request).await,
    };
    let labels = [("route", route.to_owned()), ("code", response.status().as_str().to_owned())];
    server.meters.requests.get_or_create(&labels).inc();
    response
}

async fn healthz() -> Reply {
    Reply(StatusCode::OK, "ok", "the shell server is healthy".to_owned())
}

/// Lets a learner see whether their network passes WebSockets.
async fn websocket_test(State(server): State<Arc<Server>>, mut request: Request) -> Result<Response, Reply> {
    let (response, caller) = websocket::accept(&mut request).ok_or_else(Reply::not_a_websocket)?;
    let busy =
        |_| Reply(StatusCode::SERVICE_UNAVAILABLE, "error", format!("{MOST_PROBES} tests are running; try again"));
    let (turn, patience) = (server.probes.clone().try_acquire_owned().map_err(busy)?, server.options.heartbeat);
    server.shutdown.spawn_cancellable(async move {
        let _turn = turn;
        let Some(mut socket) = caller.socket().await else { return };
        let answer = async {
            while let Some(Ok(message)) = socket.next().await {
                if message.into_data() == "ping" {
                    let _ = socket.send(Message::text("pong")).await;
                    break;
                }
            }
        };
        let _ = timeout(patience, answer).await;
        Farewell::for_good("").bid(socket).await;
    });
    Ok(response)
}

impl Server {
    /// Completes a handshake only to say why the socket is closed.
    pub fn turn_away(&self, caller: Caller, farewell: Farewell) {
        self.shutdown.spawn(async move {
            if let Some(socket) = caller.socket().await {
                farewell.bid(socket).await;
            }
        });
    }
}

/// Reads a request's query. The error does not quote it, since it holds a token.
pub fn query<T: DeserializeOwned>(request: &Request) -> Result<T, Reply> {
    let query = request.uri().query().unwrap_or_default();
    serde_urlencoded::from_str(query).map_err(|error| Reply::bad_request(format!("the query cannot be read: {error}")))
}
