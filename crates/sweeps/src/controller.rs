//! Watches sweeps and their Jobs, and gives a sweep a turn when either changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::sweep::{Sweep, TASK_LABEL, split_task_name};
use roadstead_runtime::{
    Connection, Events, Fence, ObjectKey, Raw, Resource, Scope, Shutdown, Store, Subscriber, Urgency, Watch, Watches,
    WorkQueue,
};

use crate::plan::Jobs;
use crate::task::{Reading, TaskJob};
use crate::turn::take_turn;

const WORKERS: usize = 8;

/// Tasks that end within this time of each other share one write of the status.
const GATHERING: Duration = Duration::from_millis(100);

/// What sweeps share with the rest of the process.
pub struct Context {
    /// The hub, fenced.
    pub hub: Connection,
    /// The watches on the hub.
    pub watches: Watches,
    /// Events on the hub.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
}

/// The running controller of sweeps.
pub struct Sweeps {
    pub(crate) hub: Connection,
    pub(crate) events: Events,
    pub(crate) sweeps: Arc<Store<Sweep>>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) sweep_watch: Watch,
    pub(crate) job_watch: Watch,
}

impl Sweeps {
    /// Starts to load the sweeps in the background, and to work on them once the fence opens.
    pub fn start(Context { hub, watches, events, fence }: Context, shutdown: &Shutdown) -> Arc<Sweeps> {
        let work = WorkQueue::new();
        let tasks = Arc::new(Tasks { by_sweep: Mutex::default(), work: work.clone(), fence: fence.clone() });
        let told = tasks.clone();
        let sweeps = Store::new(move |sweep| told.give_turn(sweep, Duration::ZERO));
        let sweep_watch = watches.subscribe(Scope::all(Resource::of::<Sweep>()), sweeps.clone());
        let job_watch = watches.subscribe(Scope::all(Resource::JOBS).with_labels(TASK_LABEL), tasks.clone());
        let controller = Arc::new(Sweeps { hub, events, sweeps, tasks, sweep_watch, job_watch });
        shutdown.spawn(controller.clone().lead(fence, work, shutdown.clone()));
        controller
    }

    /// Whether every sweep and task is loaded.
    pub fn is_synced(&self) -> bool {
        self.sweep_watch.is_synced() && self.job_watch.is_synced()
    }

    async fn lead(self: Arc<Self>, fence: Fence, work: WorkQueue<ObjectKey>, shutdown: Shutdown) {
        let ready = async { tokio::join!(self.sweep_watch.synced(), self.job_watch.synced(), fence.opened()) };
        if shutdown.unless_requested(ready).await.is_none() {
            return;
        }
        let unreadable = self.sweeps.unreadable().into_iter().map(|(key, _)| key);
        self.sweeps
            .objects()
            .into_iter()
            .map(|(key, _)| key)
            .chain(unreadable)
            .for_each(|key| work.add(key, Urgency::Urgent));
        let led_since = Timestamp::now();
        let turn = |key: ObjectKey| {
            let sweeps = self.clone();
            async move { take_turn(&sweeps, &key, led_since).await.with_context(|| format!("Sweep {key}")) }
        };
        work.run(WORKERS, &shutdown, turn).await;
    }
}

/// The Jobs of every sweep, by the sweep's name.
pub(crate) struct Tasks {
    by_sweep: Mutex<HashMap<ObjectKey, BTreeMap<u32, Owned>>>,
    work: WorkQueue<ObjectKey>,
    fence: Fence,
}

/// A Job, after the UID of its sweep.
type Owned = (String, TaskJob);

impl Tasks {
    /// The Jobs of one sweep, without those that an earlier sweep of its name has left.
    pub fn of(&self, sweep: &ObjectKey, uid: &str) -> Jobs {
        let by_sweep = self.by_sweep.lock();
        let own = by_sweep.get(sweep).into_iter().flatten().filter(|(_, (owner, _))| owner == uid);
        own.map(|(index, (_, job))| (*index, job.clone())).collect()
    }

    /// A standby queues nothing: it looks at everything when it takes over.
    fn give_turn(&self, sweep: &ObjectKey, delay: Duration) {
        if self.fence.is_open() {
            self.work.add_after(sweep.clone(), delay, Urgency::Urgent);
        }
    }

    fn put(&self, job: &ObjectKey, new: Option<Owned>) {
        let Some((sweep, index)) = split_task_name(&job.name) else { return };
        let (sweep, mut by_sweep) = (ObjectKey::new(&job.namespace, sweep), self.by_sweep.lock());
        let jobs = by_sweep.entry(sweep.clone()).or_default();
        let old = match &new {
            Some(new) => jobs.insert(index, new.clone()),
            None => jobs.remove(&index),
        };
        if jobs.is_empty() {
            by_sweep.remove(&sweep);
        }
        drop(by_sweep);
        if old != new {
            self.give_turn(&sweep, GATHERING);
        }
    }
}

impl Subscriber for Tasks {
    fn apply(&self, raw: &Raw) {
        self.put(raw.key(), Reading::of(raw).map(|reading| (reading.owner, reading.job)));
    }

    fn delete(&self, key: &ObjectKey) {
        self.put(key, None);
    }
}
