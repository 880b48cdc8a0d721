//! The controller: ends Bastions, and says in their status what the jump host may allow.
//!
//! | Where it runs | Module | Does |
//! |---|---|---|
//! | With no Gardener | [`standalone`] | admission, heartbeats, grants and deletion |
//! | In a garden | [`garden`] | deletion alone |
//! | In a Seed | [`extension`] | grants alone, for the gardenlet's copies |
//!
//! Watches only add keys to a queue. A turn reads the present state, and every write that it makes has a precondition.

mod bastions;
pub mod extension;
pub mod garden;
mod grant;
mod nodes;
mod policies;
pub mod standalone;
mod status;
pub mod webhook;

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_api::bastion::BastionPolicy;
use roadstead_api::gardener::extensions;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::gardener::shoot::Shoot;
use roadstead_runtime::{
    Connection, Events, Fence, Health, LeaderQueue, Metrics, ObjectKey, Resource, Rights, Shutdown, Watch, Watches,
};

use crate::rules::ceiling::Limits;

/// What the controller takes from its process.
#[derive(Clone)]
pub struct Context {
    /// Fenced.
    pub hub: Connection,
    /// The watches on the hub.
    pub watches: Watches,
    /// Events on the hub.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
    /// Held back until the watches have caught up.
    pub health: Health,
    /// The process's metrics.
    pub metrics: Metrics,
    /// Turns that are under way finish first.
    pub shutdown: Shutdown,
    /// What holds where no policy says less.
    pub limits: Limits,
    /// How many Bastions are worked on at once.
    pub workers: usize,
}

/// How users reach the jump host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entrance {
    /// An address or a host name, and a port. Absent where the operator has not said, and it cannot be inferred.
    pub address: Option<(String, u16)>,
    /// The jump host's public key.
    pub host_key: String,
}

impl Entrance {
    fn ingress(&self) -> Option<LoadBalancerIngress> {
        let (host, _) = self.address.clone()?;
        let (ip, hostname) = if host.parse::<IpAddr>().is_ok() { (Some(host), None) } else { (None, Some(host)) };
        Some(LoadBalancerIngress { ip, hostname, ..LoadBalancerIngress::default() })
    }
}

/// What the controller needs in the hub, in any of its places. Standing alone, it also needs the fleet's rights.
pub fn rights(namespace: &str) -> Rights {
    let (bastions, copies) = (Resource::of::<Bastion>(), Resource::of::<extensions::Bastion>());
    crate::common_rights()
        .allow(&bastions, &["patch", "delete"])
        .allow_subresource(&bastions, "status", &["update"])
        .allow(&Resource::of::<Shoot>(), Rights::READ)
        // An owner reference that blocks its owner's deletion takes this, where the API server enforces it.
        .allow_subresource(&Resource::of::<Shoot>(), "finalizers", &["update"])
        .allow(&Resource::of::<BastionPolicy>(), Rights::READ)
        .allow(&Resource::NODES, Rights::READ)
        .allow(&copies, &["patch"])
        .allow_subresource(&copies, "status", &["update"])
        .allow(&Resource::of::<extensions::Cluster>(), Rights::READ)
        .and(crate::host_key::write_rights(namespace))
}

type Outcome = anyhow::Result<Option<Duration>>;

impl Context {
    /// Gives keys their turns, from when this process leads and `watches` have caught up until it stops.
    /// `wake_all` adds every key, since a standby keeps none.
    fn work<F>(
        &self,
        queue: LeaderQueue<ObjectKey>,
        wake_all: impl FnOnce() + Send + 'static,
        watches: Vec<Watch>,
        turn: impl Fn(ObjectKey) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let running = Gauge::<i64>::default();
        self.metrics.register("bastion_workers", "Workers that the bastion controller runs", running.clone());
        let by_controller = Family::<[(&str, &str); 1], Gauge>::default();
        let under_gardeners_name = by_controller.get_or_create(&[("controller", "bastion")]).clone();
        self.metrics.register_verbatim("garden_cm_worker_amount", "Workers, under Gardener's name", by_controller);
        let show = move |workers: usize| {
            for gauge in [&running, &under_gardeners_name] {
                gauge.set(workers as i64);
            }
        };

        let probed = watches.clone();
        self.health.wait_for("bastions", move || probed.iter().all(Watch::is_synced));
        let Self { fence, shutdown, workers, .. } = self.clone();
        self.shutdown.spawn(async move {
            let start = async {
                fence.opened().await;
                futures::future::join_all(watches.iter().map(Watch::synced)).await;
            };
            if shutdown.unless_requested(start).await.is_some() {
                show(workers);
                let queue = queue.open();
                wake_all();
                queue.run(workers, &shutdown, turn).await;
                show(0);
            }
        });
    }
}
