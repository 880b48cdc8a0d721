//! A browser's end of a terminal.

use anyhow::{Context as _, Result, bail};
use futures::{SinkExt as _, StreamExt as _};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

use crate::PATIENCE;

/// A WebSocket that carries text.
pub struct Terminal(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Terminal {
    /// Connects.
    pub async fn open(request: impl IntoClientRequest + Unpin) -> Result<Self> {
        let config = WebSocketConfig::default().read_buffer_size(4096);
        Ok(Self(timeout(PATIENCE, connect_async_with_config(request, Some(config), true)).await??.0))
    }

    /// Sends one frame.
    pub async fn send(&mut self, text: &str) -> Result<()> {
        Ok(self.0.send(Message::text(text)).await?)
    }

    /// Reads until `wanted` has come, and returns all that came.
    pub async fn until(&mut self, wanted: &str) -> Result<String> {
        let mut seen = String::new();
        while !seen.contains(wanted) {
            let frame = timeout(PATIENCE, self.0.next()).await;
            match frame.with_context(|| format!("`{wanted}` did not come after {seen:?}"))?.transpose()? {
                Some(Message::Text(text)) => seen.push_str(&text),
                None | Some(Message::Close(_)) => bail!("the terminal closed before `{wanted}`, after {seen:?}"),
                Some(_) => {}
            }
        }
        Ok(seen)
    }

    /// Types a command, and returns the screen once it has ended.
    pub async fn run(&mut self, command: &str) -> Result<String> {
        // The echo of what is typed must not pass for the end.
        self.send(&format!("{command}; echo the-$((40 + 2))nd-end\n")).await?;
        self.until("the-42nd-end").await
    }

    /// Answers pings, as a browser does, until the server closes it.
    pub async fn idle(mut self) {
        while self.0.next().await.is_some_and(|frame| frame.is_ok_and(|frame| !frame.is_close())) {}
    }

    /// Waits until the server closes it.
    pub async fn closed(self) -> Result<()> {
        timeout(PATIENCE, self.idle()).await.context("the terminal stays open")
    }
}
