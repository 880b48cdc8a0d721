//! The proxy, through sshd to a service on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{Method, StatusCode};
use axum::response::{Redirect, Response};
use axum::routing::any;
use futures::{SinkExt as _, StreamExt as _};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use reqwest::RequestBuilder;
use roadstead_labs_shell::Options;
use roadstead_runtime::{Shutdown, serve_http};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::task::AbortOnDropHandle;

use crate::lab::{Lab, soon, stored};
use crate::sshd::Sshd;

const PAGE: &str = "text/html,*/*";

/// `/echo` echoes a body or a WebSocket, a path that ends in `/moved` redirects, and the rest describe the request.
pub struct Service {
    pub port: u16,
}

impl Service {
    pub async fn start() -> Self {
        Self { port: serve_http(([127, 0, 0, 1], 0).into(), routes(), &Shutdown::new()).await.unwrap().port() }
    }

    /// With a certificate that it has signed itself.
    async fn with_tls() -> (Self, AbortOnDropHandle<()>) {
        let made = rcgen::generate_simple_self_signed(["lab.example".to_owned()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let config = rustls::ServerConfig::builder_with_provider(roadstead_runtime::crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key);
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = tokio::spawn(async move {
            let stream = TokioIo::new(acceptor.accept(listener.accept().await.unwrap().0).await.unwrap());
            let _ = hyper::server::conn::http1::Builder::new()
                .serve_connection(stream, TowerToHyperService::new(routes()))
                .await;
        });
        (Self { port }, AbortOnDropHandle::new(task))
    }
}

fn routes() -> Router {
    let moved = async |request: Request| Redirect::to(&request.uri().path().replace("moved", "here"));
    Router::new().route("/echo", any(echo)).route("/p/{machine}/{port}/moved", any(moved)).fallback(describe)
}

async fn describe(request: Request) -> String {
    let headers = request.headers().iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
    let mut seen = Map::from_iter(headers);
    seen.insert("uri".into(), json!(request.uri().to_string()));
    seen.insert("peer".into(), json!(request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0)));
    json!(seen).to_string()
}

async fn echo(mut request: Request) -> Response {
    let Some(key) = request.headers().get("sec-websocket-key") else { return Response::new(request.into_body()) };
    let accept = derive_accept_key(key.as_bytes());
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let mut socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.unwrap()), Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            let _ = socket.send(message).await;
        }
    });
    let response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header("sec-websocket-accept", accept);
    response.header("connection", "upgrade").header("upgrade", "websocket").body(Body::empty()).unwrap()
}

/// What the service was sent.
async fn seen(request: RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    let (status, body) = (response.status(), response.text().await.unwrap());
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Where a redirect leads, and the cookie that it sets.
async fn redirected(request: RequestBuilder) -> (String, String) {
    let response = request.send().await.unwrap();
    assert!(response.status().is_redirection(), "{response:?}");
    let header = |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
    (header("location"), header("set-cookie"))
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn list(lab: &Lab, services: Value) {
    let template = stored(&lab.records.templates, "plain").await;
    let settings = [("webinterfaces".to_owned(), services.to_string())].into();
    lab.records.templates.swap(&template, |it| it.spec.config_map = settings).await.unwrap();
}

pub async fn pages_never_see_a_token(lab: Lab) {
    let (sshd, port, mounted) = (Sshd::start().await, Service::start().await.port, Service::start().await.port);
    tokio::join!(lab.host("vm", &sshd), lab.host("other", &sshd));
    let switches = ["noRewriteRootPath", "rewriteHostHeader", "rewriteOriginHeader", "disableAuthorizationHeader"];
    let mut service = json!({"name": "notebook", "port": mounted, "path": null});
    switches.iter().for_each(|switch| service[switch] = json!(true));
    list(&lab, json!([service])).await;
    let (replica, second) = (lab.replica(Options::default()).await, lab.replica(Options::default()).await);
    let (token, host) = (&lab.ada, replica.address.to_string());

    // The UI's frame, which needs no cookie. Any replica takes the ticket, for that machine's services alone.
    let (framed, cookie) = redirected(replica.get(&format!("/pa/{token}/vm/{port}/a%20b?c=d"))).await;
    let ticket = framed.split('/').nth(2).unwrap();
    assert_eq!((&framed, cookie.as_str()), (&format!("/pa/{ticket}/vm/{port}/a%20b?c=d"), ""));
    let probe = second.get(&framed).bearer_auth(token).header("cookie", format!("jwt={token}; own=1"));
    let sent = seen(probe.header("referer", format!("http://{host}/pa/{token}/vm/{port}/"))).await;
    assert_eq!([&sent["uri"], &sent["host"], &sent["cookie"]], ["/a%20b?c=d", &format!("127.0.0.1:{port}"), "own=1"]);
    assert!(!sent.to_string().contains(token) && !sent.to_string().contains(ticket), "{sent}");
    assert_eq!(seen(replica.get(&framed).bearer_auth("its-own")).await["authorization"], "Bearer its-own");
    assert_eq!(status(replica.get(&framed.replace("/vm/", "/other/"))).await, 403);
    assert_eq!(replica.refusal("vm", ticket).await.0, 403);

    // A tab of its own.
    let (tab, cookie) = redirected(replica.get(&format!("/auth/{token}/p/vm/{mounted}/lab?a"))).await;
    let (cookie, attributes) = cookie.split_once("; ").unwrap();
    assert_eq!(
        (&tab, attributes),
        (&format!("/p/vm/{mounted}/lab?a"), "HttpOnly; SameSite=None; Partitioned; Secure; Path=/p/vm/")
    );
    let with_cookie = || replica.get(&tab).header("cookie", format!("jwt=tossed; {cookie}"));
    let sent = seen(with_cookie().header("origin", format!("https://{host}")).bearer_auth("its-own")).await;
    assert_eq!([&sent["uri"], &sent["host"], &sent["origin"]], [&tab, &host, &format!("http://127.0.0.1:{mounted}")]);
    assert_eq!([&sent["cookie"], &sent["authorization"]], [&Value::Null; 2]);
    assert_eq!(status(with_cookie().header("origin", "https://elsewhere.example")).await, 403);

    // A service that lives under `/p/`: its page gets the cookie, and the UI's probe follows its redirects without one.
    let framed = format!("/pa/{token}/vm/{mounted}/moved");
    let (page, cookie) = redirected(replica.get(&framed).header("accept", PAGE)).await;
    assert!(page == format!("/p/vm/{mounted}/moved") && cookie.starts_with("jwt=") && !cookie.contains(token));
    let moved = redirected(replica.get(&redirected(replica.get(&framed)).await.0)).await.0;
    assert_eq!(seen(replica.get(&moved)).await["uri"], format!("/p/vm/{mounted}/here"));

    // Staff get no cookie, since every other machine's pages could use it.
    for path in [format!("/auth/{}/p/vm/{mounted}/", lab.tutor), format!("/pa/{}/vm/{mounted}/", lab.tutor)] {
        let (page, cookie) = redirected(replica.get(&path).header("accept", PAGE)).await;
        assert!(cookie.is_empty() && !page.contains(&lab.tutor), "{page} {cookie}");
        assert_eq!(seen(replica.get(&page).header("accept", PAGE)).await["uri"], format!("/p/vm/{mounted}/"));
    }
    assert_eq!(status(replica.get(&format!("/auth/{token}//elsewhere.example/"))).await, 400);
}

pub async fn bodies_and_sockets_stream(lab: Lab) {
    let (sshd, port, (secure, _server)) = (Sshd::start().await, Service::start().await.port, Service::with_tls().await);
    let machine = lab.host("vm", &sshd).await;
    list(&lab, json!([{"port": secure.port, "protocol": "https"}])).await;
    let replica = lab.replica(Options::default()).await;
    let root = redirected(replica.get(&format!("/pa/{}/vm/{port}/", lab.ada))).await.0;
    let on_port = |other: u16| root.replace(&format!("/{port}/"), &format!("/{other}/"));

    let mut peers = Vec::new();
    for _ in 0..6 {
        peers.push(seen(replica.get(&root)).await["peer"].to_string());
    }
    assert!(peers.windows(2).any(|pair| pair[0] == pair[1]), "{peers:?}");
    assert_eq!(seen(replica.get(&on_port(secure.port))).await["uri"], "/");
    // Bound, so that nothing else can listen there.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_eq!(status(replica.get(&on_port(closed.local_addr().unwrap().port()))).await, 502);
    assert_eq!(sshd.accepted(), 1);
    futures::future::join_all((0..100).map(|_| seen(replica.get(&root)))).await;

    let mut socket = replica.socket(&format!("{root}echo"), &[]).await.unwrap();
    socket.send("ahoy").await;
    socket.until("ahoy").await;
    let large = Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8));
    let echoed = replica.request(Method::PUT, &format!("{root}echo")).body(large.clone()).send().await.unwrap();
    assert!(echoed.bytes().await.unwrap() == large);

    // Each piece comes back before the next is sent, until access ends.
    let (mut pieces, body) = futures::channel::mpsc::channel::<std::io::Result<&str>>(1);
    pieces.send(Ok("1")).await.unwrap();
    let request = replica.request(Method::POST, &format!("{root}echo")).body(reqwest::Body::wrap_stream(body));
    let mut response = soon("the response begins", request.send()).await.unwrap();
    assert_eq!(soon("the first piece returns", response.chunk()).await.unwrap().unwrap(), "1");
    pieces.send(Ok("2")).await.unwrap();
    assert_eq!(soon("the second piece returns", response.chunk()).await.unwrap().unwrap(), "2");
    lab.records.machines.delete(&machine).await.unwrap();
    assert!(soon("the response is cut", response.chunk()).await.is_err());
}

pub async fn each_machine_can_be_an_origin(lab: Lab) {
    let (sshd, port) = (Sshd::start().await, Service::start().await.port);
    lab.host("vm", &sshd).await;
    list(&lab, json!([{"port": port, "noRewriteRootPath": true}])).await;
    let replica = lab.replica(Options { machine_domain: Some("labs.example".into()), ..Options::default() }).await;
    let at = |host: &str, path: &str| replica.get(path).header("host", host).header("accept", PAGE);

    let (moved, cookie) = redirected(at("shell.example", &format!("/auth/{}/p/vm/{port}/", lab.tutor))).await;
    let ticketed = moved.strip_prefix("//vm.labs.example").unwrap();
    assert_eq!(redirected(at("other.labs.example", ticketed)).await, (moved.clone(), cookie));
    let (page, cookie) = redirected(at("vm.labs.example", ticketed)).await;
    let with_cookie = || at("vm.labs.example", &page).header("cookie", cookie.split(';').next().unwrap());
    assert_eq!(seen(with_cookie()).await["uri"], format!("/p/vm/{port}/"));
    assert_eq!(status(with_cookie().header("origin", "https://other.labs.example")).await, 403);
}
