//! What a browser does.

use axum::http::Method;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::{SinkExt as _, StreamExt as _};
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest as _;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::lab::{Replica, soon};

pub struct Socket(pub WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Replica {
    /// It follows no redirect.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        client.build().unwrap().request(method, format!("http://{}{path}", self.address))
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// The error is the status and the body of a refusal.
    pub async fn socket(&self, path: &str, headers: &[(&'static str, &str)]) -> Result<Socket, (u16, String)> {
        let mut request = format!("ws://{}{path}", self.address).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match soon("the handshake ends", connect_async(request)).await {
            Ok((socket, _)) => Ok(Socket(socket)),
            Err(Error::Http(it)) => {
                Err((it.status().as_u16(), String::from_utf8(it.into_body().unwrap_or_default()).unwrap()))
            }
            Err(error) => panic!("{error}"),
        }
    }

    /// `token` may have more of the query after it.
    pub async fn try_terminal(&self, machine: &str, token: &str) -> Result<Socket, (u16, String)> {
        self.socket(&format!("/shell/{machine}/connect?auth={token}"), &[]).await
    }

    pub async fn terminal(&self, machine: &str, token: &str) -> Socket {
        self.try_terminal(machine, token).await.unwrap()
    }

    /// Why a terminal does not open.
    pub async fn refusal(&self, machine: &str, token: &str) -> (u16, String) {
        self.try_terminal(machine, token).await.err().unwrap()
    }

    /// The status, and the content or else the message.
    pub async fn verify(&self, token: &str, body: impl ToString) -> (u16, Value) {
        let response = self.request(Method::POST, "/shell/verify").bearer_auth(token).body(body.to_string()).send();
        let response = response.await.unwrap();
        let status = response.status().as_u16();
        let mut envelope: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        assert_eq!(envelope["status"], status.to_string());
        match envelope["content"].as_str() {
            Some(content) => (status, serde_json::from_slice(&BASE64_STANDARD.decode(content).unwrap()).unwrap()),
            None => (status, envelope["message"].take()),
        }
    }
}

impl Socket {
    pub async fn send(&mut self, message: impl Into<Message>) {
        self.0.send(message.into()).await.unwrap();
    }

    pub async fn next(&mut self) -> Message {
        loop {
            match soon("a frame arrives", self.0.next()).await.unwrap().unwrap() {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return message,
            }
        }
    }

    /// The output, up to the frame that completes `wanted`.
    pub async fn until(&mut self, wanted: &str) -> String {
        let mut output = String::new();
        loop {
            let from = output.floor_char_boundary(output.len().saturating_sub(wanted.len()));
            match self.next().await {
                Message::Text(text) => output += &text,
                other => panic!("got {other:?} in place of {wanted:?}, after {output:?}"),
            }
            if output[from..].contains(wanted) {
                return output;
            }
        }
    }

    /// Types a command, and returns what it printed. The marks are spelt so that their echo does not match.
    pub async fn ask(&mut self, command: &str) -> String {
        self.send(format!("echo \"<\"\"<$({command})>\"\">\"\n")).await;
        let output = self.until(">>").await;
        output.rsplit_once("<<").unwrap().1.split_once(">>").unwrap().0.to_owned()
    }

    /// Reads on to the close frame, and returns its code and reason.
    pub async fn closed(mut self) -> (u16, String) {
        loop {
            if let Message::Close(frame) = self.next().await {
                let _ = self.0.flush().await;
                return frame.map_or((1005, String::new()), |frame| (frame.code.into(), frame.reason.to_string()));
            }
        }
    }

    pub async fn close(mut self, code: u16) {
        self.0.close(Some(CloseFrame { code: code.into(), reason: "".into() })).await.unwrap();
        self.closed().await;
    }
}
