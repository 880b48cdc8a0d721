//! Holds whole jobs until quota and nodes have room for them, then runs them on a cluster of the fleet.
//!
//! ```text
//!  hub watch ──▶ workload ──▶ registry ◀──▶ ledger (decides)
//!                                │             │
//!                                ▼             ▼
//!                             signals ──▶ a turn of lifecycle ──▶ job | wrapper | training ──▶ attempt ──▶ cluster
//! ```
//!
//! Every kind of job is read into one compact `workload` record. The `registry` hands those to the ledger. Whenever
//! anything about a job changes, it gets a `turn`, in which `lifecycle` works out the next step from the record alone.
//! All that must survive a crash is in the job's [admission] annotation, which is written before anything is created.
//!
//! Every replica keeps the records, and serves the `webhook`s and the `live` API. Only the leader takes turns.
//! The [`observer`] reads jobs in the same way, and only says what would be done with them.

mod admission;
mod attempt;
mod charges;
mod clock;
mod ending;
mod job;
mod leftovers;
mod lifecycle;
pub mod live;
mod manifest;
mod metrics;
pub mod observer;
mod reader;
mod registry;
mod signals;
mod training;
mod turn;
pub mod webhook;
mod workload;
mod wrapper;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_access::Authority;
use roadstead_api::sweep::Sweep;
use roadstead_fleet::Fleet;
use roadstead_ledger::Ledger;
use roadstead_planner::{ClusterName, JobKey};
use roadstead_runtime::{
    Events, Fence, Metrics, ObjectKey, Raw, Resource, Rights, Scope, Shutdown, Store, Urgency, Watch, WorkQueue,
};
use roadstead_usage::Usage;
use tokio::sync::Notify;

use crate::attempt::ObjectIndex;
use crate::ending::Endings;
use crate::metrics::QueueMetrics;
use crate::reader::{Reader, Vetting};
use crate::registry::{ORPHANED_AFTER, Registry};
use crate::signals::{JobSignals, Signals};
use crate::workload::{Kind, Stage, Workload};
use crate::wrapper::{NodeAlarms, SettingsStore};

/// Turns that may be under way at once. They spend their time waiting for API servers.
const WORKERS: usize = 64;
/// How long a new leader waits for a broken watch on jobs. It outlasts a watch's longest pause between two tries.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(20);

/// The queue's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// Roadstead's own namespace.
    pub namespace: String,
    /// How long each pod of a Job has to start, unless the Job says.
    pub start_timeout: Duration,
    /// How long a job is held after its first failed start.
    pub requeue_backoff: Duration,
    /// What the hub is called on the pods that it offloads, if not its id. Their use is recorded with that of jobs.
    pub source_name: Option<String>,
}

/// What the queue shares with the rest of the process.
pub struct Context {
    /// The clusters.
    pub fleet: Arc<Fleet>,
    /// The ledger of those clusters.
    pub ledger: Arc<Ledger>,
    /// Events on the hub.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
    /// Absent with webhooks off.
    pub authority: Option<Authority>,
}

/// The running queue.
pub struct Queue {
    options: Options,
    fleet: Arc<Fleet>,
    ledger: Arc<Ledger>,
    usage: Arc<Usage>,
    events: Events,
    fence: Fence,
    authority: Option<Authority>,
    metrics: QueueMetrics,
    started: Timestamp,
    /// When each cluster last left the fleet, as far as this process saw.
    left: Mutex<HashMap<ClusterName, Timestamp>>,
    registry: Registry,
    reader: Reader,
    objects: ObjectIndex,
    alarms: NodeAlarms,
    endings: Endings,
    /// For the live API alone. To the rest of the queue, a sweep's tasks are Jobs like any other.
    sweeps: Arc<Store<Sweep>>,
    kinds: [Kind; Kind::USUAL.len()],
    /// One for each of `kinds`.
    watches: OnceLock<[Watch; Kind::USUAL.len()]>,
    is_synced: AtomicBool,
    /// The fence has opened, and the records hold what the last leader wrote.
    has_taken_over: AtomicBool,
    work: WorkQueue<Task>,
    rereads: WorkQueue<JobKey>,
    /// Wakes those who follow logs, when a job or its pods change.
    activity: Notify,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Turn(JobKey),
    ClearAway(JobKey),
    /// A Job's copy on the hub that has lost its owner, by its name and UID.
    DeleteOrphan(ObjectKey, String),
    ReportReasons,
}

impl Queue {
    /// Starts to load the jobs in the background, and to work on them whenever the fence opens.
    pub async fn start(
        context: Context,
        options: Options,
        metrics: &Metrics,
        shutdown: &Shutdown,
    ) -> Result<Arc<Queue>> {
        let Context { fleet, ledger, events, fence, authority } = context;
        // At once, so that it shares the ledger's first list of pods.
        let usage = Usage::start(fleet.clone(), options.source_name.as_deref(), shutdown);
        let kinds = Kind::served_by(fleet.hub_connection()).await?;
        let vetting = authority.as_ref().map_or(Vetting::Absent, |authority| Vetting::Sealed(authority.seal.clone()));
        let queue = Arc::new_cyclic(|queue| Queue {
            options,
            registry: Registry::new(ledger.clone()),
            reader: Reader::new(ledger.clone(), vetting),
            fleet,
            ledger,
            usage,
            events,
            fence,
            authority,
            metrics: QueueMetrics::register(metrics),
            started: Timestamp::now(),
            left: Mutex::default(),
            objects: ObjectIndex::new(queue.clone()),
            alarms: NodeAlarms::new(queue.clone()),
            endings: Endings::new(),
            sweeps: Store::new(|_| {}),
            kinds,
            watches: OnceLock::new(),
            is_synced: AtomicBool::new(false),
            has_taken_over: AtomicBool::new(false),
            work: WorkQueue::new(),
            rereads: WorkQueue::new(),
            activity: Notify::new(),
        });
        shutdown.spawn(queue.clone().run(shutdown.clone()));
        Ok(queue)
    }

    /// Whether the fleet, the quota and every job are loaded.
    pub fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Acquire)
    }

    async fn run(self: Arc<Self>, shutdown: Shutdown) {
        let Some(_watches) = shutdown.unless_requested(self.load()).await else { return };
        let reading = self.rereads.run(4, &shutdown, |job| {
            let queue = self.clone();
            async move { queue.reread(&job).await.map(|()| None) }
        });
        tokio::join!(reading, ending::run(&self, &shutdown), self.lead(&shutdown));
    }

    /// Loads all that a decision depends on, and returns the watches on the settings and the sweeps.
    async fn load(self: &Arc<Self>) -> [Watch; 2] {
        let (watches, signals) = (self.fleet.hub_watches(), Arc::new(Signals(Arc::downgrade(self))));
        let settings = watches.subscribe(SettingsStore::scope(&self.options.namespace), self.reader.settings.clone());
        let sweeps = watches.subscribe(Scope::all(Resource::of::<Sweep>()), self.sweeps.clone());
        // What a job asks for depends on priority classes, LimitRanges and the settings.
        tokio::join!(settings.synced(), sweeps.synced(), self.ledger.synced());
        self.ledger.attach(signals.clone());
        self.fleet.observe(signals);
        let jobs = self.watches.get_or_init(|| {
            self.kinds.map(|kind| watches.subscribe(kind.scope(), Arc::new(JobSignals(Arc::downgrade(self), kind))))
        });
        futures::future::join_all(jobs.iter().map(Watch::synced)).await;
        let queue = Arc::downgrade(self);
        self.usage.attach(move |namespace, pod| queue.upgrade()?.terms(namespace, pod));
        self.is_synced.store(true, Ordering::Release);
        self.ledger.open();
        [settings, sweeps]
    }

    /// The outage that ends a leader also breaks its successor's watches. An admission that those have yet to show
    /// would have its room given away, or be taken for a late one and undone.
    async fn take_over(&self) {
        self.fence.opened().await;
        let caught_up = futures::future::join_all(self.watches.get().into_iter().flatten().map(Watch::fresh));
        if tokio::time::timeout(TIME_TO_CATCH_UP, caught_up).await.is_err() {
            tracing::warn!("going on although a watch on jobs has not caught up");
        }
        self.has_taken_over.store(true, Ordering::Release);
        self.ledger.wake();
    }

    async fn lead(self: &Arc<Self>, shutdown: &Shutdown) {
        if shutdown.unless_requested(self.take_over()).await.is_none() {
            return;
        }
        // The planner speaks up for the jobs that only wait.
        let only_waits = |job: &Workload| job.stage == Stage::Waiting && job.request.is_ok() && job.requeue.is_none();
        self.registry.select(|job| !only_waits(job)).iter().for_each(|job| self.attend_to(job));
        self.fleet.clusters().iter().for_each(|cluster| self.review(cluster.name()));
        self.registry.departed().into_iter().for_each(|job| self.add(Task::ClearAway(job), Urgency::Routine));
        if self.fleet.has_members() {
            // Copies may have been orphaned while nobody led.
            self.objects.watch(&self.fleet.hub(), self.fleet.hub_id(), &Resource::JOBS);
        }
        let work = |task| {
            let queue = self.clone();
            async move {
                match task {
                    Task::Turn(job) => lifecycle::take_turn(&queue, &job).await,
                    Task::ClearAway(job) => {
                        leftovers::clear_away(&queue, &job).await?;
                        Ok(queue.registry.settle_departed(Some(&job)).then_some(ORPHANED_AFTER))
                    }
                    Task::DeleteOrphan(copy, uid) => leftovers::delete_orphan(&queue, &copy, &uid).await.map(|()| None),
                    Task::ReportReasons => {
                        queue.report_reasons();
                        Ok(None)
                    }
                }
            }
        };
        tokio::join!(self.work.run(WORKERS, shutdown, work), shutdown.unless_requested(live::announce_loans(self)));
    }

    async fn reread(&self, key: &JobKey) -> Result<()> {
        let Some(known) = self.registry.get(key) else { return Ok(()) };
        if let Some(raw) =
            self.fleet.hub_connection().background().get_opt(&known.kind.resource(), &known.object).await?
        {
            let job = Arc::new(Workload::read(&self.reader, known.kind, &raw)?);
            self.registry.correct(&job);
            self.attend_to(&job);
        }
        Ok(())
    }

    fn is_leading(&self) -> bool {
        self.has_taken_over.load(Ordering::Acquire) && self.fence.is_open()
    }

    /// A standby queues nothing: it looks at everything when it takes over.
    fn add(&self, task: Task, urgency: Urgency) {
        if self.is_leading() {
            self.work.add(task, urgency);
        }
    }

    fn give_turn(&self, job: &JobKey, urgency: Urgency) {
        self.add(Task::Turn(job.clone()), urgency);
    }

    /// The kinds that there may be jobs of. An operator's kind comes and goes with its definition.
    fn served_kinds(&self) -> Vec<Kind> {
        let watches = self.kinds.into_iter().zip(self.watches.get().into_iter().flatten());
        let is_served = |(kind, watch): &(Kind, &Watch)| !matches!(kind, Kind::Training(_)) || watch.is_served();
        watches.filter(is_served).map(|(kind, _)| kind).collect()
    }

    /// Shows one of our own writes to a job at once.
    fn assume(&self, kind: Kind, written: &Raw) {
        let mut watches = self.kinds.iter().zip(self.watches.get().into_iter().flatten());
        watches.find(|(watched, _)| **watched == kind).inspect(|(_, watch)| watch.assume(written));
    }
}

/// What the queue needs in the hub, for a controller whose own namespace is `namespace`.
pub fn rights(namespace: &str) -> Rights {
    let own = Rights::new().allow(&Resource::CONFIG_MAPS, Rights::READ).within(namespace);
    let queued = Kind::USUAL.into_iter().map(Kind::resource).fold(Rights::new(), |rights, resource| {
        rights
            .allow(&resource, &["get", "list", "watch", "patch"])
            .allow_subresource(&resource, "status", &["patch"])
            // To be the owner that blocks deletion of what it creates.
            .allow_subresource(&resource, "finalizers", &["update"])
    });
    let queued = queued.allow(&Resource::of::<Sweep>(), Rights::READ);
    own.and(queued)
        .allow(&Resource::JOBS, &["update"])
        .and(roadstead_fleet::workload_rights())
        .and(roadstead_usage::rights())
        .and(roadstead_fleet::furnishing_rights())
}
