//! What a handle and the supervisor say to each other: lines of JSON, one request and one reply a connection.

use std::{net::SocketAddr, os::fd::RawFd, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};

use crate::{NodeShape, Nodes};

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a [`Description`].
    Describe,
    /// Answered with nothing.
    SetLink { member: String, link: Link },
    /// Answered with the host address that leads to this one, as the hub's control plane sees it.
    Forward { address: SocketAddr },
    /// Answered with nothing, once it is done.
    Operate { cluster: String, operation: Operation },
}

/// What an administrator, or a crash, does to a cluster. Paths are whole.
#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    RestartApiServer,
    RestartControllerManager,
    Compact,
    Snapshot(PathBuf),
    Restore(PathBuf),
}

/// The outcome of a request, or of starting up.
pub(crate) type Reply<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub status: Status,
    /// The supervisor's descriptor for the hub's network namespace, if the hub has its own.
    pub hub_network: Option<RawFd>,
}

/// The state of a running sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// What runs its pods.
    pub nodes: Nodes,
    /// The nodes that each cluster started with.
    pub shape: NodeShape,
    /// The hub, then the members.
    pub clusters: Vec<ClusterStatus>,
}

/// The state of one cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// Its name, which is also its context's.
    pub name: String,
    /// The API server's address, the same on the host and in the hub.
    pub server: SocketAddr,
    /// An address of the API server on the host that a cut does not affect.
    pub direct: SocketAddr,
    /// Whether it is cut off.
    pub link: Link,
    /// Which of its programs has stopped, if one has.
    pub fault: Option<String>,
}

/// Whether a cluster can be reached from outside itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    /// It can.
    Connected,
    /// It cannot, though it keeps running.
    Cut,
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(stream.write_all(&line).await?)
}

/// The next message, or `None` if the other end has gone.
pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<T>> {
    let mut line = String::new();
    if stream.read_line(&mut line).await? == 0 {
        return Ok(None);
    }
    serde_json::from_str(&line).context("the sandbox was started by another version of Roadstead; take it down first")
}
