//! Remote desktops: a relay to the WebSocket tunnel in front of guacd. No Guacamole protocol is read here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header::{HOST, SEC_WEBSOCKET_PROTOCOL};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt as _, StreamExt as _};
use hyper_util::rt::TokioIo;
use roadstead_api::hobbyfarm::VirtualMachine;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::access::{Pass, Standing};
use crate::machines::{Secrets, account};
use crate::reply::Reply;
use crate::server::{Server, query};
use crate::websocket::{self, CloseCode, Farewell, Message, Socket};

const DIAL_TIME: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    auth: String,
    width: String,
    height: String,
}

pub async fn connect(
    State(server): State<Arc<Server>>,
    Path(machine): Path<String>,
    mut request: Request,
) -> Result<Response, Reply> {
    let query: Query = query(&request)?;
    let pass = server.gate.admit(server.gate.user(&query.auth).await?, &machine).await?;
    if pass.standing != Standing::Owner {
        return Err(Reply::forbidden("a desktop is open to its owner alone"));
    }
    let (response, caller) = websocket::accept(&mut request).ok_or_else(Reply::not_a_websocket)?;
    let address = server.options.guacamole.as_ref().ok_or_else(|| Reply::failure("no Guacamole tunnel is set up"))?;
    let seat = match server.seats.take(&pass, &server.meters.desktops) {
        Ok(seat) => seat,
        Err(refusal) => {
            server.turn_away(caller, refusal);
            return Ok(response);
        }
    };

    let secrets = Secrets::of(&server.records, &pass.machine).await?;
    let path = tunnel_path(&pass.machine, secrets.get("password"), &query)?;
    let dialled = timeout(DIAL_TIME, dial(address, &path, response.headers().get(SEC_WEBSOCKET_PROTOCOL))).await;
    let tunnel = dialled.context("it did not answer").flatten().map_err(|error| {
        tracing::warn!(address, "cannot reach the Guacamole tunnel: {error:#}");
        Reply::failure("cannot reach the Guacamole tunnel")
    })?;
    server.shutdown.clone().spawn(async move {
        if let Some(browser) = caller.socket().await {
            relay(&server, &pass, browser, tunnel).await;
        }
        drop(seat);
    });
    Ok(response)
}

fn tunnel_path(machine: &VirtualMachine, password: &str, query: &Query) -> Result<String, Reply> {
    let scheme = machine.spec.protocol.to_lowercase();
    let port = match scheme.as_str() {
        "rdp" => "3389",
        "vnc" => "5900",
        "telnet" => "23",
        "ssh" => "22",
        _ => return Err(Reply::failure(format!("the machine's protocol is `{scheme}`, not rdp, vnc, telnet or ssh"))),
    };
    let query = serde_urlencoded::to_string([
        ("scheme", scheme.as_str()),
        ("hostname", &machine.status.public_ip),
        ("port", port),
        ("username", account(machine)),
        ("password", password),
        ("width", &query.width),
        ("height", &query.height),
        ("ignore-cert", "true"),
        ("security", ""),
    ]);
    Ok(format!("/websocket-tunnel?{}", query.map_err(Reply::failure)?))
}

/// No error quotes `path`, which holds the password.
async fn dial(address: &str, path: &str, protocol: Option<&HeaderValue>) -> anyhow::Result<Socket> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = websocket::offer(path, protocol).header(HOST, address).body(Body::empty())?;
    let handshake = async move {
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::SWITCHING_PROTOCOLS, "it answered {}", response.status());
        Ok(websocket::accepted(response).await?)
    };
    let (socket, ()) = tokio::try_join!(handshake, async { Ok(connection.with_upgrades().await?) })?;
    Ok(socket)
}

async fn relay(server: &Server, pass: &Pass, browser: Socket, tunnel: Socket) {
    let ((mut to_browser, mut from_browser), (mut to_tunnel, mut from_tunnel)) = (browser.split(), tunnel.split());
    let heartbeat = server.options.heartbeat;
    let farewell = tokio::select! {
        farewell = forward(&mut from_browser, &mut to_tunnel, heartbeat) => farewell,
        farewell = forward(&mut from_tunnel, &mut to_browser, heartbeat) => farewell,
        reason = pass.revoked() => Farewell::for_good(reason),
        () = server.shutdown.requested() => Farewell::restarting(),
    };
    let sockets = [to_browser.reunite(from_browser), to_tunnel.reunite(from_tunnel)];
    futures::future::join_all(sockets.into_iter().flatten().map(|socket| farewell.bid(socket))).await;
}

/// Passes messages on until `from` closes, or has answered none of the pings that the other direction sends it.
async fn forward(from: &mut SplitStream<Socket>, to: &mut SplitSink<Socket, Message>, heartbeat: Duration) -> Farewell {
    let lost = || Farewell(CloseCode::Error, "the connection to the desktop was lost".to_owned());
    let (mut pings, mut silences) = (websocket::heartbeats(heartbeat), 0);
    while silences <= 3 {
        let message = tokio::select! {
            _ = pings.tick() => {
                silences += 1;
                Message::Ping(bytes::Bytes::new())
            }
            message = from.next() => {
                silences = 0;
                match message {
                    Some(Ok(Message::Close(Some(frame)))) => return Farewell(frame.code, frame.reason.to_string()),
                    Some(Ok(Message::Close(None))) => return Farewell::for_good(""),
                    Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => message,
                    Some(Ok(_)) => continue,
                    Some(Err(_)) | None => break,
                }
            }
        };
        if !matches!(timeout(heartbeat * 3, to.send(message)).await, Ok(Ok(()))) {
            break;
        }
    }
    lost()
}
