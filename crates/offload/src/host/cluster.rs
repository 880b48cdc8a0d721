//! The task that hosts one cluster. Its watches only ring: each turn reads what it needs afresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use roadstead_api::admiralty::keys::{PARENT_UID_LABEL, PROVIDER, PROVIDER_KEY};
use roadstead_api::admiralty::{ClusterSource, ClusterSummary, PodChaperon, Source};
use roadstead_fleet::{Cluster, Fleet};
use roadstead_ledger::Ledger;
use roadstead_runtime::{Connection, ObjectKey, Resource, Scope, Shutdown, Urgency, WorkQueue};
use tokio::sync::Notify;

use super::reservation::Reservations;
use super::{ADMIRALTY_LEASE, Options, chaperon, is_held, sources, summary};
use crate::target::summary::NodeSize;
use crate::watched::{Version, Watched};

const WORKERS: usize = 16;
const WHILE_ADMIRALTY_RUNS: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    /// Says in the log who serves the cluster.
    Lease,
    Sources,
    Summary,
    Chaperon(ObjectKey),
}

struct Host {
    cluster: Arc<Cluster>,
    connection: Connection,
    options: Options,
    reservations: Reservations,
    nodes: Watched<NodeSize>,
    leases: Watched<Lease>,
    is_standing_by: AtomicBool,
}

/// Runs until it is dropped. A cluster that gains or changes credentials gets a new task.
pub(super) async fn serve(fleet: Arc<Fleet>, cluster: Arc<Cluster>, ledger: Arc<Ledger>, options: Options) {
    let (Some(connection), Some(watches)) = (cluster.connection(), cluster.watches()) else { return };
    fleet.fence().opened().await;
    let (tasks, is_used) = (WorkQueue::new(), Arc::new(Notify::new()));
    let ring = |scope: Scope, task: fn(&ObjectKey) -> Task| {
        let (tasks, is_used) = (tasks.clone(), is_used.clone());
        Watched::<Version>::start(watches, scope.metadata_only(), move |key| {
            tasks.add(task(key), Urgency::Urgent);
            is_used.notify_one();
        })
    };
    let chaperons = ring(Scope::all(Resource::of::<PodChaperon>()), |key| Task::Chaperon(key.clone()));
    let kinds = [Resource::of::<Source>(), Resource::of::<ClusterSource>()].map(Scope::all);
    let _sources = kinds.map(|scope| ring(scope, |_| Task::Sources));
    let _cluster_bindings = ring(sources::granted(sources::CLUSTER_BINDINGS), |_| Task::Sources);
    is_used.notified().await;

    let _granted =
        [sources::BINDINGS, Resource::SERVICE_ACCOUNTS].map(|it| ring(sources::granted(it), |_| Task::Sources));
    let _summary = ring(Scope::all(Resource::of::<ClusterSummary>()), |_| Task::Summary);
    let (for_pods, for_nodes, known) = (tasks.clone(), tasks.clone(), chaperons.store.clone());
    let delegates = Scope::all(Resource::PODS).with_labels(PARENT_UID_LABEL).metadata_only();
    let _pods = Watched::<Version>::start(watches, delegates, move |key| {
        if known.get(key).is_some() {
            for_pods.add(Task::Chaperon(key.clone()), Urgency::Urgent);
        }
    });
    let nodes = Scope::all(Resource::NODES).with_labels(format!("{PROVIDER_KEY}!={PROVIDER}"));
    let nodes = Watched::start(watches, nodes, move |_| for_nodes.add(Task::Summary, Urgency::Routine));
    let leases = Scope::all(Resource::LEASES).with_fields(format!("metadata.name={ADMIRALTY_LEASE}"));
    let leases = {
        let tasks = tasks.clone();
        Watched::start(watches, leases, move |_| tasks.add(Task::Lease, Urgency::Routine))
    };
    tokio::join!(nodes.watch.synced(), leases.watch.synced(), ledger.synced());

    let reservations = Reservations::new(ledger, fleet.hub_id().to_owned(), cluster.name().clone());
    let host = Arc::new(Host {
        cluster: cluster.clone(),
        connection: connection.clone(),
        options,
        reservations,
        nodes,
        leases,
        is_standing_by: AtomicBool::new(false),
    });
    tasks.add(Task::Summary, Urgency::Routine);
    tasks.run(WORKERS, &Shutdown::new(), |task| host.clone().run(task)).await;
}

impl Host {
    async fn run(self: Arc<Self>, task: Task) -> anyhow::Result<Option<Duration>> {
        let runs_admiralty = self.runs_admiralty();
        if self.is_standing_by.swap(runs_admiralty, Ordering::Relaxed) != runs_admiralty {
            let news =
                if runs_admiralty { "runs there, and keeps its sources" } else { "has stopped; serving its sources" };
            tracing::info!(cluster = %self.cluster.name(), "Admiralty {news}");
        }
        match task {
            _ if runs_admiralty => Ok(Some(WHILE_ADMIRALTY_RUNS)),
            Task::Lease => Ok(None),
            Task::Sources => sources::update(&self.connection, &self.options).await.map(|()| None),
            Task::Summary => summary::update(&self.connection, &self.nodes.store.objects()).await.map(|()| None),
            Task::Chaperon(key) => chaperon::turn(&self.connection, &self.reservations, &key).await,
        }
    }

    fn runs_admiralty(&self) -> bool {
        let own = self.options.own_lease.as_ref().filter(|_| self.cluster.is_hub());
        self.leases.store.objects().iter().any(|(key, lease)| Some(key) != own && is_held(lease))
    }
}
