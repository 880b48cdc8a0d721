//! Both sides of the WebSocket handshake, on connections that hyper upgrades.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode, request};
use axum::response::Response;
use futures::{SinkExt as _, StreamExt as _};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
pub use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
pub use tokio_tungstenite::tungstenite::{Error, Message};

/// The longest message that is taken, in bytes.
pub const LONGEST_MESSAGE: usize = 1 << 20;
/// The library's default is 128 KiB each way, which a thousand idle terminals would pay for.
const READ_BUFFER: usize = 4 << 10;
/// How long a peer gets to finish an opening or closing handshake.
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// What the protocol leaves for the reason in a close frame.
const LONGEST_REASON: usize = 123;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Whether a request asks to become a WebSocket.
pub fn is_asked_for(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// A client's connection, which becomes a socket once the response from [`accept`] has been sent.
pub struct Caller(OnUpgrade);

impl Caller {
    /// `None` if the client has left.
    pub async fn socket(self) -> Option<Socket> {
        timeout(HANDSHAKE_TIME * 5, upgrade(self.0, Role::Server)).await.ok()?.ok()
    }
}

/// The answer to a client's handshake, with the first subprotocol that it offers. `None` if this is no handshake.
pub fn accept(request: &mut Request) -> Option<(Response, Caller)> {
    let headers = request.headers();
    if !is_asked_for(headers) || headers.get(SEC_WEBSOCKET_VERSION)? != "13" {
        return None;
    }
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(headers.get(SEC_WEBSOCKET_KEY)?.as_bytes()));
    if let Some(offered) = headers.get(SEC_WEBSOCKET_PROTOCOL) {
        response = response.header(SEC_WEBSOCKET_PROTOCOL, offered.to_str().ok()?.split(',').next()?.trim());
    }
    Some((response.body(Body::empty()).ok()?, Caller(request.extensions_mut().remove()?)))
}

/// Our handshake with a server.
pub fn offer(path: &str, protocol: Option<&HeaderValue>) -> request::Builder {
    let request = Request::get(path)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, generate_key());
    protocol.into_iter().fold(request, |request, protocol| request.header(SEC_WEBSOCKET_PROTOCOL, protocol))
}

/// The socket of a server that has accepted an [`offer`].
pub async fn accepted<B>(response: Response<B>) -> hyper::Result<Socket> {
    upgrade(hyper::upgrade::on(response), Role::Client).await
}

async fn upgrade(connection: OnUpgrade, role: Role) -> hyper::Result<Socket> {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .write_buffer_size(0)
        .max_message_size(Some(LONGEST_MESSAGE))
        .max_frame_size(Some(LONGEST_MESSAGE));
    Ok(Socket::from_raw_socket(TokioIo::new(connection.await?), role, Some(config)).await)
}

/// When to ping.
pub fn heartbeats(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// Why a socket is closed. HobbyFarm's UIs connect again after any code but `Normal`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Farewell(pub CloseCode, pub String);

impl Farewell {
    /// There is nothing to come back to.
    pub fn for_good(reason: impl ToString) -> Self {
        Self(CloseCode::Normal, reason.to_string())
    }

    pub fn restarting() -> Self {
        Self(CloseCode::Restart, "the shell server is restarting".to_owned())
    }

    /// What a client is told when its frames cannot be read.
    pub fn unreadable(error: &Error) -> Self {
        match error {
            Error::Capacity(_) => Self(CloseCode::Size, format!("a message may have {LONGEST_MESSAGE} bytes at most")),
            _ => Self(CloseCode::Protocol, error.to_string()),
        }
    }

    /// Closes `socket`, and waits for its answer, since dropping a connection with unread input can lose our last words.
    pub async fn bid(&self, mut socket: Socket) {
        let Self(code, reason) = self;
        let frame = CloseFrame { code: *code, reason: reason[..reason.floor_char_boundary(LONGEST_REASON)].into() };
        let _ = timeout(HANDSHAKE_TIME, async {
            // If the peer has closed first this fails, and reading sends the reply that is owed.
            let _ = socket.send(Message::Close(Some(frame))).await;
            while let Some(Ok(_)) = socket.next().await {}
        })
        .await;
    }
}
