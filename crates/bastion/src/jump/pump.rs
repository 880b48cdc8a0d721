//! Carrying bytes between a channel and a node.

use std::io::IoSlice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt as _;
use russh::server::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::AsyncWriteExt as _;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, timeout};

use super::audit::Closure;

/// Two of the packets that OpenSSH takes. The buffer is made for each read, so that an idle tunnel has none.
const READ_SIZE: usize = 64 << 10;
/// How many packets may wait for a node, and so how many go out in one write.
pub(super) const BACKLOG: usize = 16;
/// russh reads nothing more from a client while one of its channels is full, so a node that stays deaf must be let go.
const STALL: Duration = Duration::from_secs(60);

/// What a tunnel has carried.
pub(super) struct Traffic {
    opened: Instant,
    to_node: AtomicU64,
    from_node: AtomicU64,
    /// In milliseconds since `opened`.
    last: AtomicU64,
}

impl Traffic {
    pub fn new() -> Self {
        Self { opened: Instant::now(), to_node: 0.into(), from_node: 0.into(), last: 0.into() }
    }

    /// To the node, and from it.
    pub fn bytes(&self) -> (u64, u64) {
        (self.to_node.load(Relaxed), self.from_node.load(Relaxed))
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// How long it has carried nothing.
    pub fn quiet(&self) -> Duration {
        self.age().saturating_sub(Duration::from_millis(self.last.load(Relaxed)))
    }

    fn count(&self, direction: &AtomicU64, bytes: usize) {
        direction.fetch_add(bytes as u64, Relaxed);
        self.last.store(self.age().as_millis() as u64, Relaxed);
    }
}

/// Runs until both sides have finished sending, or either has gone.
pub(super) async fn pump(
    mut from_client: ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
    mut node: TcpStream,
    traffic: &Traffic,
) -> Closure {
    let _ = node.set_nodelay(true);
    let (from_node, to_node) = node.split();
    let mut down = std::pin::pin!(download(from_node, to_client, traffic));
    let first = {
        let mut up = std::pin::pin!(upload(&mut from_client, to_node, traffic));
        tokio::select! {
            sent = &mut up => sent,
            received = &mut down => match received {
                Ok(()) => return up.await.err().unwrap_or(Closure::ByNode),
                Err(closure) => return closure,
            },
        }
    };
    if let Err(closure) = first {
        return closure;
    }
    // The client has finished sending, and may yet close the channel before the node has.
    tokio::select! {
        received = down => received.err().unwrap_or(Closure::ByClient),
        () = async { while from_client.wait().await.is_some() {} } => Closure::ByClient,
    }
}

async fn upload(client: &mut ChannelReadHalf, mut node: WriteHalf<'_>, traffic: &Traffic) -> Result<(), Closure> {
    loop {
        let (mut message, mut packets) = (Some(client.wait().await), Vec::new());
        while let Some(Some(ChannelMsg::Data { data })) = message {
            packets.push(data);
            message = if packets.len() < BACKLOG { client.wait().now_or_never() } else { None };
        }
        write_all(&mut node, &packets, traffic).await?;
        match message {
            Some(Some(ChannelMsg::Eof)) => return node.shutdown().await.map_err(|_| Closure::ByNode),
            Some(Some(ChannelMsg::Close) | None) => return Err(Closure::ByClient),
            _ => {}
        }
    }
}

async fn write_all(node: &mut WriteHalf<'_>, packets: &[Bytes], traffic: &Traffic) -> Result<(), Closure> {
    let mut slices: Vec<_> =
        packets.iter().filter(|packet| !packet.is_empty()).map(|packet| IoSlice::new(packet)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = timeout(STALL, node.write_vectored(rest)).await.map_err(|_| Closure::Stalled)?;
        let written = written.ok().filter(|count| *count > 0).ok_or(Closure::ByNode)?;
        traffic.count(&traffic.to_node, written);
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}

async fn download(node: ReadHalf<'_>, client: &ChannelWriteHalf<Msg>, traffic: &Traffic) -> Result<(), Closure> {
    loop {
        node.readable().await.map_err(|_| Closure::ByNode)?;
        let mut buffer = BytesMut::with_capacity(READ_SIZE);
        let sent = match node.try_read_buf(&mut buffer) {
            Ok(0) => return client.eof().await.map_err(|_| Closure::ByClient),
            Ok(count) => client.data_bytes(buffer).await.map(|()| count),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
            Err(_) => return Err(Closure::ByNode),
        };
        traffic.count(&traffic.from_node, sent.map_err(|_| Closure::ByClient)?);
    }
}
