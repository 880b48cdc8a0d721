//! The jump host: an SSH server that does nothing but open TCP connections to nodes.
//!
//! ```text
//! accept ─▶ login (a task) ─▶ tunnel (a task a channel) ─▶ node
//!             │                  │   └─▶ register: a BastionConnection, whose deletion cuts the login
//!             └──── permits ─────┘       the grants, as watched
//! ```
//!
//! Every login and tunnel waits on its permit and on that permit's deadline, outside the SSH session. So neither a
//! silent API server nor a client that has stopped reading can delay a cut. Each has a slot in a [`quota`], and none
//! holds a buffer while it is idle.

mod audit;
mod dial;
mod login;
mod permits;
mod proxy;
mod pump;
mod quota;
mod register;
mod tunnel;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use roadstead_api::bastion::BastionConnection;
use roadstead_runtime::{Connection, Health, Metrics, Resource, Rights, Shutdown, Watches};
use tokio::net::TcpListener;
use tokio::sync::SetOnce;

use self::audit::{Audit, Closure};
use self::dial::Dialer;
pub use self::login::peer_in_greeting;
use self::permits::Permits;
use self::quota::Quotas;
use self::register::Register;
use crate::host_key::HostKey;

/// What the jump host takes from its process.
pub struct Context {
    /// Not fenced: every replica serves.
    pub hub: Connection,
    /// The watches on the hub.
    pub watches: Watches,
    /// Held back until the grants are known.
    pub health: Health,
    /// The process's metrics.
    pub metrics: Metrics,
    /// Starts the drain.
    pub shutdown: Shutdown,
}

/// What the operator says about the jump host.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether grants are on a gardenlet's copies, and not on users' Bastions.
    pub is_extension: bool,
    /// Load balancers, which must start each connection with a PROXY header.
    pub proxies: Vec<IpNet>,
    /// Where a node may be even though the address is special, or this machine's.
    pub allowed_targets: Vec<IpNet>,
    /// How long a client has to log in.
    pub login_timeout: Duration,
    /// The most logins, and the most tunnels. One namespace gets a quarter.
    pub max_connections: usize,
    /// How long connections may go on once shutdown has begun.
    pub drain: Duration,
    /// How often this replica shows the others that it is alive, while it has connections.
    pub renew_period: Duration,
}

/// What the jump host needs, where its key is in `namespace`. It can read no other Secret, and change no Bastion.
pub fn rights(namespace: &str) -> Rights {
    crate::common_rights()
        .allow(&Resource::of::<BastionConnection>(), &["list", "watch", "create", "patch", "delete"])
        .and(crate::host_key::read_rights(namespace))
}

/// What all connections share.
struct Host {
    options: Options,
    key: HostKey,
    permits: Permits,
    quotas: Quotas,
    dialer: Dialer,
    register: Arc<Register>,
    audit: Audit,
    shutdown: Shutdown,
    /// Set when the drain is over.
    closed: SetOnce<()>,
}

/// Serves `listener` until shutdown, and then drains.
pub fn start(context: &Context, listener: TcpListener, key: HostKey, options: Options) -> std::io::Result<()> {
    let host = Arc::new(Host {
        key,
        permits: Permits::start(&context.watches, options.is_extension),
        quotas: Quotas::new(options.max_connections),
        dialer: Dialer::new(options.allowed_targets.clone(), listener.local_addr()?.port()),
        register: Register::start(context, options.renew_period),
        audit: Audit::new(&context.metrics),
        shutdown: context.shutdown.clone(),
        closed: SetOnce::new(),
        options,
    });
    let watch = host.permits.watch.clone();
    context.health.wait_for("grants", move || watch.is_synced());
    context.shutdown.spawn(async move {
        host.shutdown.unless_requested(host.accept(listener)).await;
        // The drain ends with the last connection, so it must not wait for this timer.
        tokio::spawn(async move {
            tokio::time::sleep(host.options.drain).await;
            let _ = host.closed.set(());
        });
    });
    Ok(())
}

impl Host {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        self.permits.watch.synced().await;
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => self.shutdown.spawn(login::serve(self.clone(), stream, peer)),
                // Most likely out of descriptors, which only time cures.
                Err(error) => {
                    tracing::warn!("the jump host cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    fn is_proxy(&self, peer: IpAddr) -> bool {
        self.options.proxies.iter().any(|range| range.contains(&peer.to_canonical()))
    }

    async fn closing(&self) -> Closure {
        self.closed.wait().await;
        Closure::Shutdown
    }
}
