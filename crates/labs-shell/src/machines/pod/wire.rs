//! Exec and port-forward over a WebSocket, where each message starts with the number of its stream.
//!
//! kube's own client gives each of these a task, several pipes and 256 KiB of buffers.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode};
use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{FutureExt as _, SinkExt as _, StreamExt as _};
use roadstead_labs_core::machines::CONTAINER;
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::machines::{Channel, Input, MachineError, Output, Size};
use crate::websocket::{self, Message, Socket};

const PROTOCOL: HeaderValue = HeaderValue::from_static("v4.channel.k8s.io");
const LONGEST_REFUSAL: usize = 16 << 10;
/// Keeps a long paste from growing the socket's buffer for good.
const LONGEST_PIECE: usize = 16 << 10;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const PORT_DATA: u8 = 0;
const PORT_ERROR: u8 = 1;

#[derive(Clone, Copy)]
pub enum Mode {
    Terminal,
    Batch,
}

pub struct Pod {
    pub cluster: Connection,
    pub key: ObjectKey,
    pub heartbeat: Duration,
}

impl Pod {
    /// Runs `script` in `sh`, with `argument` as its `$0`.
    pub async fn exec(&self, mode: Mode, script: &str, argument: &str) -> Result<Channel, MachineError> {
        let streams: &[&str] = match mode {
            Mode::Terminal => &["stdin", "stdout", "tty"],
            Mode::Batch => &["stdout", "stderr"],
        };
        let mut query = vec![("container", CONTAINER)];
        query.extend(streams.iter().map(|stream| (*stream, "true")));
        query.extend(["sh", "-c", script, argument].map(|word| ("command", word)));
        Ok(self.channel(self.connect("exec", &query).await?, Decoder::Exec))
    }

    pub async fn forward(&self, port: u16) -> Result<Channel, MachineError> {
        let socket = self.connect("portforward", &[("ports", &port.to_string())]).await?;
        Ok(self.channel(socket, Decoder::Port { is_announced: [false; 2] }))
    }

    async fn connect(&self, subresource: &str, query: &[(&str, &str)]) -> Result<Socket, MachineError> {
        let unsendable = |error: &dyn std::error::Error| MachineError::Refused(format!("it cannot be asked: {error}"));
        let query = serde_urlencoded::to_string(query).map_err(|error| unsendable(&error))?;
        let path = format!("{}/{subresource}?{query}", Resource::PODS.object_path(&self.key)?);
        let request = websocket::offer(&path, Some(&PROTOCOL)).body(kube::client::Body::empty());
        let response = self.cluster.client().send(request.map_err(|error| unsendable(&error))?).await;
        let response = response.map_err(|error| MachineError::Unreachable(error.to_string()))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return websocket::accepted(response).await.map_err(|_| MachineError::Lost);
        }
        // The API server refuses with a `Status`, and the kubelet behind it in plain text.
        let body = axum::body::to_bytes(Body::new(response.into_body()), LONGEST_REFUSAL).await.unwrap_or_default();
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        let plain = String::from_utf8_lossy(&body);
        Err(MachineError::Refused(status["message"].as_str().unwrap_or(plain.trim()).to_owned()))
    }

    fn channel(&self, socket: Socket, decoder: Decoder) -> Channel {
        let (sink, stream) = socket.split();
        let sink = Arc::new(Mutex::new(sink));
        let incoming = Incoming { stream, sink: sink.clone(), decoder, heartbeat: self.heartbeat };
        let input = futures::sink::unfold(sink, |sink, input| async move {
            for message in encode(&input) {
                let _ = sink.lock().await.send(Message::binary(message)).await;
            }
            Ok(sink)
        });
        Channel::new(input, futures::stream::unfold(incoming, |mut it| async move { Some((it.next().await?, it)) }))
    }
}

struct Incoming {
    stream: SplitStream<Socket>,
    sink: Arc<Mutex<SplitSink<Socket, Message>>>,
    decoder: Decoder,
    heartbeat: Duration,
}

impl Incoming {
    async fn next(&mut self) -> Option<Result<Output, MachineError>> {
        let mut silences = 0;
        while silences < 3 {
            let Ok(message) = timeout(self.heartbeat, self.stream.next()).await else {
                silences += 1;
                // Never waited for: if the socket is too full to take it, the silence says enough.
                async { self.sink.lock().await.send(Message::Ping(Bytes::new())).await }.now_or_never();
                continue;
            };
            silences = 0;
            if let Message::Binary(message) = message?.ok()?
                && let Some(output) = self.decoder.decode(message)
            {
                return Some(output);
            }
        }
        None
    }
}

fn encode(input: &Input) -> Vec<Vec<u8>> {
    match input {
        // A port's data has the same number.
        Input::Data(data) => data.chunks(LONGEST_PIECE).map(|piece| [&[STDIN], piece].concat()).collect(),
        Input::Resize(Size { rows, columns }) => {
            vec![[&[RESIZE], json!({"Width": columns, "Height": rows}).to_string().as_bytes()].concat()]
        }
    }
}

enum Decoder {
    Exec,
    /// Each of a port's two streams starts with a message that repeats the port's number.
    Port {
        is_announced: [bool; 2],
    },
}

impl Decoder {
    fn decode(&mut self, message: Bytes) -> Option<Result<Output, MachineError>> {
        let (stream, data) = (*message.first()?, message.slice(1..));
        match (self, stream) {
            _ if data.is_empty() => None,
            (Self::Exec, STDOUT | STDERR) => Some(Ok(Output::Data(data))),
            (Self::Exec, STATUS) => Some(exit_code(&data).map(Output::Exit)),
            (Self::Exec, _) => None,
            (Self::Port { is_announced }, _) => {
                match (std::mem::replace(is_announced.get_mut(usize::from(stream))?, true), stream) {
                    (true, PORT_DATA) => Some(Ok(Output::Data(data))),
                    (true, PORT_ERROR) => Some(Err(MachineError::Refused(String::from_utf8_lossy(&data).into_owned()))),
                    _ => None,
                }
            }
        }
    }
}

fn exit_code(status: &[u8]) -> Result<i64, MachineError> {
    let status: Value = serde_json::from_slice(status).unwrap_or_default();
    if status["status"] == "Success" {
        return Ok(0);
    }
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let code = causes.find(|cause| cause["reason"] == "ExitCode").and_then(|it| it["message"].as_str()?.parse().ok());
    code.ok_or_else(|| MachineError::Refused(status["message"].as_str().unwrap_or("it gave no reason").to_owned()))
}
