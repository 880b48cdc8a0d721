//! The target's side of Admiralty's protocol, for sources whose credentials may create only PodChaperons.
//!
//! | Module | Turns | Into |
//! |---|---|---|
//! | `sources` | a Source or a ClusterSource | an account and its bindings |
//! | `summary` | the nodes | the ClusterSummary |
//! | `chaperon` | a PodChaperon | a reservation, then a pod, whose status it shows |
//!
//! The hub is always hosted, and a member if it has [`HOST_LABEL`], with no agent there. Nothing is written to a
//! cluster that has neither a source nor a chaperon, or while Admiralty's own controllers run in it.

mod chaperon;
mod cluster;
mod reservation;
mod sources;
mod summary;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use roadstead_api::admiralty::{ClusterSource, ClusterSummary, PodChaperon, Source};
use roadstead_fleet::{Cluster, Fleet, FleetObserver};
use roadstead_ledger::Ledger;
use roadstead_planner::ClusterName;
use roadstead_runtime::{ObjectKey, Resource, Rights, Shutdown};

use crate::{Context, follow, kubelet};

/// On a MemberCluster, as `true`: the hub serves the sources that send pods to that member.
pub const HOST_LABEL: &str = "roadstead.dev/host-sources";
/// The Lease of Admiralty's controllers.
pub const ADMIRALTY_LEASE: &str = "admiralty-controller-manager";
/// Admiralty renews its Lease every 2 s. The rest allows for a restart, and for clocks that differ.
const ADMIRALTY_SILENCE: SignedDuration = SignedDuration::from_secs(60);

const SOURCE_ROLE: &str = "roadstead-source";
const SUMMARY_ROLE: &str = "roadstead-cluster-summary-viewer";
/// The same two, as Admiralty's chart installs them.
const ADMIRALTY_ROLES: [&str; 2] = ["admiralty-source", "admiralty-cluster-summary-viewer"];

/// How sources are served.
#[derive(Clone, Debug)]
pub struct Options {
    /// The ClusterRole that a source gets.
    pub source_role: String,
    /// The ClusterRole that lets it read the ClusterSummary.
    pub summary_role: String,
    /// The [`ADMIRALTY_LEASE`] in the hub, if this process stands for it.
    pub own_lease: Option<ObjectKey>,
}

impl Default for Options {
    fn default() -> Self {
        Self { source_role: SOURCE_ROLE.to_owned(), summary_role: SUMMARY_ROLE.to_owned(), own_lease: None }
    }
}

/// The ClusterRoles that sources are bound to, by name. A source can neither create pods nor read nodes.
pub fn roles() -> [(&'static str, Rights); 2] {
    let chaperons = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
    let source = Rights::new()
        .allow(&Resource::of::<PodChaperon>(), &chaperons)
        .and(follow::member_rights())
        // Admiralty watches them.
        .allow(&Resource::SECRETS, &["list", "watch"])
        .and(kubelet::member_rights());
    [(SOURCE_ROLE, source), (SUMMARY_ROLE, Rights::new().allow(&Resource::of::<ClusterSummary>(), Rights::READ))]
}

/// What it takes to host a cluster, be it the hub or a member.
pub fn rights() -> Rights {
    const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "delete"];
    let chaperons = Resource::of::<PodChaperon>();
    let rights = Rights::new()
        .allow(&Resource::of::<Source>(), Rights::READ)
        .allow(&Resource::of::<ClusterSource>(), Rights::READ)
        .allow(&Resource::of::<ClusterSummary>(), &["get", "list", "watch", "create", "update"])
        .allow(&chaperons, &["get", "list", "watch", "update"])
        .allow_subresource(&chaperons, "status", &["update"])
        .allow_subresource(&chaperons, "finalizers", &["update"])
        .allow(&Resource::PODS, &["get", "list", "watch", "create", "delete"])
        .allow(&Resource::NODES, &["list", "watch"])
        .allow(&Resource::SERVICE_ACCOUNTS, &["get", "list", "watch", "create"])
        .allow(&sources::BINDINGS, MANAGE)
        .allow(&sources::CLUSTER_BINDINGS, MANAGE)
        .allow_named(&Resource::LEASES, ADMIRALTY_LEASE, &["list", "watch"]);
    let roles = [SOURCE_ROLE, SUMMARY_ROLE].into_iter().chain(ADMIRALTY_ROLES);
    roles.fold(rights, |rights, role| rights.allow_named(&sources::CLUSTER_ROLES, role, &["bind"]))
}

/// Whether an [`ADMIRALTY_LEASE`] has a holder that still renews it.
pub(crate) fn is_held(lease: &Lease) -> bool {
    let held = lease.spec.as_ref().filter(|spec| spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty()));
    let renewed = held.and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|at| Timestamp::now().duration_since(at.0) < ADMIRALTY_SILENCE)
}

/// Hosts each cluster that should be, while this process leads.
pub fn start(context: &Arc<Context>, ledger: Arc<Ledger>, options: Options) {
    let (fleet, shutdown) = (context.fleet.clone(), context.shutdown.clone());
    context.fleet.observe(Arc::new(Hosts { fleet, shutdown, ledger, options, running: Mutex::default() }));
}

struct Hosts {
    fleet: Arc<Fleet>,
    shutdown: Shutdown,
    ledger: Arc<Ledger>,
    options: Options,
    /// What stops each cluster's task.
    running: Mutex<HashMap<ClusterName, Shutdown>>,
}

impl FleetObserver for Hosts {
    fn joined(&self, cluster: &Arc<Cluster>) {
        self.left(cluster.name());
        self.changed(cluster);
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        let is_asked = cluster.settings().labels.get(HOST_LABEL).is_some_and(|value| value == "true");
        if !(cluster.is_hub() || is_asked) {
            return self.left(cluster.name());
        }
        self.running.lock().entry(cluster.name().clone()).or_insert_with(|| {
            let stop = Shutdown::new();
            let serving =
                cluster::serve(self.fleet.clone(), cluster.clone(), self.ledger.clone(), self.options.clone());
            let stopped = stop.clone();
            self.shutdown.spawn_cancellable(async move {
                stopped.unless_requested(serving).await;
            });
            stop
        });
    }

    fn left(&self, name: &ClusterName) {
        if let Some(stop) = self.running.lock().remove(name) {
            stop.request();
        }
    }
}
