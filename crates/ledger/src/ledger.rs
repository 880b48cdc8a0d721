//! The ledger's handle: what a tenant may ask of it, and what it tells the tenant.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use roadstead_access::Seal;
use roadstead_api::Reservation;
use roadstead_fleet::{Fleet, hold};
use roadstead_planner::{ClusterName, Decision, JobKey, Options, Planner};
use roadstead_runtime::{Events, Metrics, ObjectKey, Raw, Shutdown};
use tokio::sync::{Notify, SetOnce};

use crate::holding::{self, Holder};
use crate::inventory::{self, Books, PodRecord};
use crate::metrics::LedgerMetrics;
use crate::observing::Observing;
use crate::past_use::{self, Record};
use crate::planning;
use crate::podspec::Defaults;
use crate::quota::{self, Catalog, UnknownPriorityClass};
use crate::reservations::{self, Register};

/// Whoever submits jobs to the ledger and carries out its decisions.
///
/// Calls are synchronous and must be brief. No lock of the ledger is held, but a watch's may be.
pub trait Tenant: Send + Sync + 'static {
    /// How many more decisions it can take now. Room that is granted long before it can be used is kept from a more
    /// urgent job that arrives meanwhile. After answering 0, call [`Ledger::wake`] when that changes.
    fn appetite(&self) -> usize;

    /// A job is admitted, and already charged, or is to be preempted.
    fn decided(&self, decision: Decision);

    /// [`Ledger::pods_of`] has a new answer for `job`, beyond a resource version.
    fn pods_changed(&self, job: &JobKey);

    /// The planner has run, so waiting jobs may have new reasons.
    fn reasons_changed(&self);

    /// Something that the tenant's jobs may depend on has changed.
    fn changed(&self, change: &Change);
}

struct NoJobs;

impl Tenant for NoJobs {
    fn appetite(&self) -> usize {
        1
    }

    fn decided(&self, _: Decision) {}

    fn pods_changed(&self, _: &JobKey) {}

    fn reasons_changed(&self) {}

    fn changed(&self, _: &Change) {}
}

/// What has changed around the tenant's jobs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// The answers of [`Ledger::priority`].
    PriorityClasses,
    /// The answer of [`Ledger::defaults`].
    Defaults {
        /// For this namespace.
        namespace: String,
    },
    /// The answer of [`Ledger::kueue_is_installed`].
    KueueInstalled,
    /// The answer of [`Ledger::is_fresh`].
    Freshness {
        /// For this cluster.
        cluster: ClusterName,
    },
    /// A node is gone or unusable.
    Stranded {
        /// The admitted jobs that still had pods to start on it.
        jobs: Vec<JobKey>,
    },
}

/// Settings that hold for a ledger's whole life.
#[derive(Clone, Debug)]
pub struct LedgerOptions {
    /// The planner's policies. QuotaSubtrees are watched only if `quota_trees` is on, which by default it is.
    pub planner: Options,
    /// How long start-up waits for members that have neither been listed nor failed.
    pub member_wait: Duration,
    /// Roadstead's own namespace in the hub, for placeholders, past use and the object that confirmations pass through.
    pub namespace: String,
    /// The image of the pods that hold reserved room.
    pub placeholder_image: String,
    /// What the [`webhook`](crate::webhook) signs with. Without it, maintenance is refused.
    pub seal: Option<Seal>,
    /// Set where another controller starts the jobs, and this ledger only follows. Its fence must then stay closed.
    pub observing: Option<Observing>,
}

impl Default for LedgerOptions {
    fn default() -> Self {
        Self {
            planner: Options { quota_trees: true, ..Options::default() },
            member_wait: Duration::from_secs(10),
            namespace: "default".to_owned(),
            placeholder_image: hold::DEFAULT_PLACEHOLDER_IMAGE.to_owned(),
            seal: None,
            observing: None,
        }
    }
}

/// Grants all room in the fleet.
pub struct Ledger {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) options: LedgerOptions,
    pub(crate) books: Mutex<Books>,
    /// Never held together with `books`.
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) register: Register,
    pub(crate) holder: Holder,
    pub(crate) past_use: Record,
    pub(crate) tenant: SetOnce<Arc<dyn Tenant>>,
    pub(crate) signals: Signals,
}

/// What the ledger's tasks wait for. Each `Notify` has one waiter, which looks for itself what has changed.
#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) plan: Notify,
    pub(crate) planned: Notify,
    pub(crate) catalog_changed: Notify,
    pub(crate) sites_changed: Notify,
    pub(crate) quota_applied: Notify,
    pub(crate) queues_changed: Notify,
    pub(crate) usage_changed: Notify,
    pub(crate) room_changed: Notify,
    pub(crate) quota_loaded: SetOnce<()>,
    synced: SetOnce<()>,
    pub(crate) opened: SetOnce<()>,
}

impl Ledger {
    /// Starts to watch the fleet, its quota and its reservations. Nothing is planned until a tenant is attached and calls `open`.
    pub fn start(
        fleet: Arc<Fleet>,
        events: Events,
        metrics: &Metrics,
        shutdown: &Shutdown,
        options: LedgerOptions,
    ) -> Arc<Self> {
        let ledger = Arc::new(Self {
            books: Mutex::new(Books::new(Planner::new(options.planner))),
            catalog: RwLock::default(),
            register: Register::default(),
            holder: Holder::new(),
            past_use: Record::watch(fleet.hub_watches(), &options.namespace),
            tenant: SetOnce::new(),
            signals: Signals::default(),
            fleet,
            options,
        });
        inventory::start(&ledger, shutdown);
        quota::start(&ledger, events.clone(), shutdown);
        reservations::start(&ledger, events.clone(), metrics, shutdown);
        holding::start(&ledger, events, shutdown);
        shutdown.spawn_cancellable(ledger.clone().await_sync());
        shutdown.spawn_cancellable(planning::run(ledger.clone()));
        shutdown.spawn_cancellable(past_use::store_while_leader(ledger.clone()));
        metrics.register_collector(Box::new(LedgerMetrics(Arc::downgrade(&ledger))));
        ledger
    }

    /// Names the tenant. A ledger has one, for good.
    pub fn attach(&self, tenant: Arc<dyn Tenant>) {
        assert!(self.tenant.set(tenant).is_ok(), "a ledger has only one tenant");
    }

    /// Says that every job of the tenant has been submitted or restored, so that what looks free is free.
    pub fn open(&self) {
        let _ = self.signals.opened.set(());
    }

    /// Stands in for [`attach`](Self::attach) and [`open`](Self::open) in a process that queues no jobs.
    pub fn open_without_jobs(&self) {
        self.attach(Arc::new(NoJobs));
        self.open();
    }

    /// Makes the planner run.
    pub fn wake(&self) {
        self.signals.plan.notify_one();
    }

    /// Waits until quota, reservations and the hub are known, and each member is known, has failed or has had its time.
    pub async fn synced(&self) {
        self.signals.synced.wait().await;
    }

    /// Whether [`synced`](Self::synced) would return at once.
    pub fn is_synced(&self) -> bool {
        self.signals.synced.initialized()
    }

    /// Changes the planner, which then runs. `change` must not call the ledger.
    pub fn change<T>(&self, change: impl FnOnce(&mut Planner) -> T) -> T {
        let outcome = self.read(change);
        self.wake();
        outcome
    }

    /// Asks the planner, or takes its news, without making it run. `read` must not call the ledger.
    pub fn read<T>(&self, read: impl FnOnce(&mut Planner) -> T) -> T {
        read(&mut self.books.lock().planner)
    }

    /// A job's pods on every cluster, finished ones included. Trust only those of a cluster that is fresh.
    pub fn pods_of(&self, job: &JobKey) -> Vec<PodRecord> {
        self.books.lock().pods.of(job)
    }

    /// Every Reservation on the hub, in order of namespace and name.
    pub fn reservations(&self) -> Vec<Arc<Reservation>> {
        self.register.objects()
    }

    /// Whether `cluster` answers and the watches on it are up to date.
    pub fn is_fresh(&self, cluster: &str) -> bool {
        self.books.lock().is_fresh(cluster)
    }

    /// Whether the settings of `cluster` let the jobs of `namespace` run there.
    pub fn allows(&self, cluster: &str, namespace: &str) -> bool {
        self.books.lock().allows(cluster, namespace)
    }

    /// Shows the answer to one of our own writes to a pod at once. The tenant is called from within.
    pub fn assume_pod(&self, cluster: &str, pod: &Raw) {
        let watch = self.books.lock().pod_watch(cluster);
        watch.inspect(|watch| watch.assume(pod));
    }

    /// Gives `job` the pods, present and to come, whose only mark of an owner is the wrapper's name `name`.
    ///
    /// The tenant is not called, so it may hold its own locks; it should look at the job's pods afterwards.
    pub fn alias(&self, namespace: &str, name: &str, job: JobKey) {
        if self.books.lock().alias(ObjectKey::new(namespace, name), job) {
            self.wake();
        }
    }

    /// Undoes [`alias`](Self::alias), unless the name has passed to another job.
    pub fn unalias(&self, namespace: &str, name: &str, job: &JobKey) {
        if self.books.lock().unalias(&ObjectKey::new(namespace, name), job) {
            self.wake();
        }
    }

    /// What the hub's LimitRanges give to the containers of `namespace`.
    pub fn defaults(&self, namespace: &str) -> Arc<Defaults> {
        self.catalog.read().defaults(namespace)
    }

    /// A job's priority: that of its WorkloadPriorityClass, else of its pods' PriorityClass, else of the default one.
    pub fn priority(&self, workload_class: Option<&str>, pod_class: Option<&str>) -> Result<i32, UnknownPriorityClass> {
        self.catalog.read().priorities.resolve(workload_class, pod_class)
    }

    /// Whether this LocalQueue exists and is ours to serve.
    pub fn has_local_queue(&self, namespace: &str, name: &str) -> bool {
        self.catalog.read().has_local_queue(namespace, name)
    }

    /// Whether Kueue runs in the hub. Its queues, and the jobs that name them, are then left alone. A ledger that only
    /// observes does not look, and says no.
    pub fn kueue_is_installed(&self) -> bool {
        self.catalog.read().kueue_is_installed
    }

    pub(crate) fn tell(&self, news: impl FnOnce(&dyn Tenant)) {
        if let Some(tenant) = self.tenant.get() {
            news(&**tenant);
        }
    }

    /// Waits until this process may plan, and knows enough to.
    pub async fn leading(&self) {
        self.synced().await;
        self.signals.opened.wait().await;
        self.fleet.fence().opened().await;
    }

    async fn await_sync(self: Arc<Self>) {
        self.fleet.synced().await;
        self.signals.quota_loaded.wait().await;
        self.register.synced().await;
        self.past_use.synced().await;
        self.until(Books::hub_is_known).await;
        if tokio::time::timeout(self.options.member_wait, self.until(Books::members_have_settled)).await.is_err() {
            tracing::warn!("going on without the members that have not been listed yet");
        }
        let _ = self.signals.synced.set(());
    }

    async fn until(&self, holds: fn(&Books) -> bool) {
        while !holds(&self.books.lock()) {
            self.signals.sites_changed.notified().await;
        }
    }
}
