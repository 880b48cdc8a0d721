//! TCP relays, which carry connections between network namespaces and are where a member is cut off.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    time::sleep,
};

use crate::{Link, containers::Machine};

const BUFFER_BYTES: usize = 64 * 1024;

/// Where a relay leads.
#[derive(Clone)]
pub(crate) struct Target {
    /// The machine whose address this is, or `None` for the host.
    pub machine: Option<Arc<Machine>>,
    pub address: SocketAddr,
}

/// Relays connections for as long as the runtime lasts. While `link` is cut, open and new connections are dropped.
pub(crate) fn spawn(listener: TcpListener, target: Target, link: Option<watch::Receiver<Link>>) {
    tokio::spawn(async move {
        loop {
            let Ok((near, _)) = listener.accept().await else {
                // Most likely out of descriptors, which only time cures.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (target, link) = (target.clone(), link.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = until_cut(link) => {}
                    // Either end learns of a failure from its closed connection.
                    _ = carry(near, target) => {}
                }
            });
        }
    });
}

async fn until_cut(link: Option<watch::Receiver<Link>>) {
    match link {
        Some(mut link) => drop(link.wait_for(|link| *link == Link::Cut).await),
        None => std::future::pending().await,
    }
}

async fn carry(mut near: TcpStream, target: Target) -> Result<()> {
    let socket = match &target.machine {
        Some(machine) => machine.within(TcpSocket::new_v4)?,
        None => TcpSocket::new_v4()?,
    };
    let mut far = socket.connect(target.address).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(())
}
