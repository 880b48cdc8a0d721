//! What every part of the component shares.

use std::net::SocketAddr;
use std::sync::Arc;

use roadstead_fleet::Fleet;
use roadstead_runtime::{Connection, Events, Shutdown, Watches};
use tokio::sync::watch;

use crate::Options;
use crate::proxy::Proxies;
use crate::target::Targets;

/// The hub, its targets and its proxies. Every replica has them; only the leader may write.
pub struct Context {
    /// The settings.
    pub options: Options,
    /// What this hub is called in [parent marks](crate::marks).
    pub cluster_name: String,
    /// The hub and its members. It also has the fence.
    pub fleet: Arc<Fleet>,
    /// Events in the hub.
    pub events: Events,
    /// Ends every task.
    pub shutdown: Shutdown,
    /// Where pods can go.
    pub targets: Targets,
    /// The pods that go there.
    pub proxies: Proxies,
    /// Where the hub's API server finds the kubelet endpoint, once it listens. Virtual nodes announce it.
    pub kubelet_address: watch::Sender<Option<SocketAddr>>,
}

impl Context {
    /// A context that knows of no target and no proxy yet.
    pub fn new(options: Options, fleet: Arc<Fleet>, events: Events, shutdown: &Shutdown) -> Arc<Self> {
        let cluster_name = options.cluster_name.clone().filter(|name| !name.is_empty());
        Arc::new(Self {
            cluster_name: cluster_name.unwrap_or_else(|| fleet.hub_id().to_owned()),
            options,
            fleet,
            events,
            shutdown: shutdown.clone(),
            targets: Targets::default(),
            proxies: Proxies::default(),
            kubelet_address: watch::Sender::new(None),
        })
    }

    /// The fenced connection to the hub.
    pub fn hub(&self) -> &Connection {
        self.fleet.hub_connection()
    }

    /// The watches on the hub.
    pub fn watches(&self) -> &Watches {
        self.fleet.hub_watches()
    }

    /// Waits until this process may write, and knows every target and every proxy.
    pub async fn leading(&self) {
        self.targets.synced().await;
        self.proxies.synced().await;
        self.fleet.fence().opened().await;
    }
}
