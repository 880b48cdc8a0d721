//! The engine's shared state and its workers. Every replica keeps the records, and only the leader takes tasks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_access::Seal;
use roadstead_api::Reservation;
use roadstead_api::names::DEFAULT_QUEUE;
use roadstead_api::schedule::{SCHEDULE_LABEL, Schedule, ScheduleRun};
use roadstead_runtime::{Connection, Events, Fence, Metrics, ObjectKey, Resource, Scope, Shutdown, Watch, Watches};
use serde::Deserialize;

use crate::definition::Definition;
use crate::metrics::Meters;
use crate::registry::{Registry, Task, View};
use crate::run::Run;
use crate::store::{Format, Handle, Store};
use crate::target::Attachment;
use crate::{LOCAL_QUEUES, legacy, report, turn};

/// As many as the connection has calls in flight.
const WORKERS: usize = 64;

/// How soon a task is tried again that found its watches broken.
const WHILE_STALE: Duration = Duration::from_secs(1);

/// What the scheduler shares with the rest of its process.
#[derive(Clone)]
pub struct Context {
    /// The hub. The scheduler fences its own writes.
    pub hub: Connection,
    /// The watches on the hub.
    pub watches: Watches,
    /// Events on the hub.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
    /// Where its metrics go.
    pub metrics: Metrics,
    /// Ends its tasks.
    pub shutdown: Shutdown,
}

/// Settings for Schedules.
#[derive(Clone, Debug)]
pub struct Options {
    /// The image with psql, for SQL targets that name none.
    pub sql_image: String,
    /// What the webhook seals with. Absent where webhooks are off.
    pub seal: Option<Seal>,
}

/// The running component.
pub struct Scheduler {
    /// Its `hub` is fenced.
    pub(crate) context: Context,
    pub(crate) registry: Arc<Registry>,
    pub(crate) meters: Meters,
    pub(crate) edition: Edition,
    /// By namespace. The empty name stands for all.
    pub(crate) stores: Mutex<HashMap<String, Arc<Store>>>,
    /// By schedule, since each has at most one attempt under way.
    pub(crate) attachments: Mutex<HashMap<ObjectKey, Attachment>>,
    /// An attempt that began earlier may have been started by another process.
    pub(crate) leading_since: Mutex<Timestamp>,
}

/// Which kind of schedules a process serves, and what only that kind needs.
pub(crate) enum Edition {
    Native(Native),
    Legacy(legacy::Config),
}

pub(crate) struct Native {
    pub options: Options,
    pub jobs: Watch,
    pub bookings: Watch,
    default_queues: (Arc<roadstead_runtime::Store<Exists>>, Watch),
}

#[derive(PartialEq, Deserialize)]
struct Exists {}

impl Native {
    /// The queue's webhook puts users' Jobs in the queue `default`, and passes over ours. They must not get around it.
    pub fn default_queue(&self, namespace: &str) -> Option<&'static str> {
        let exists = self.default_queues.0.get(&ObjectKey::new(namespace, DEFAULT_QUEUE)).is_some();
        (exists && self.options.seal.is_some()).then_some(DEFAULT_QUEUE)
    }

    fn is_synced(&self) -> bool {
        [&self.jobs, &self.bookings, &self.default_queues.1].iter().all(|watch| watch.is_synced())
    }
}

impl Scheduler {
    /// Serves the Schedules of every namespace.
    pub fn start(context: Context, options: Options) -> Arc<Self> {
        let (registry, watches, seal) = (Arc::<Registry>::default(), context.watches.clone(), options.seal.clone());
        let ours = |resource| Scope::all(resource).with_labels(SCHEDULE_LABEL);
        let store = Store {
            format: Format::Native,
            schedules: watches.subscribe(
                Scope::all(Resource::of::<Schedule>()),
                registry.schedules(move |object| Definition::of_schedule(object, seal.as_ref())),
            ),
            runs: watches.subscribe(
                Scope::all(Resource::of::<ScheduleRun>()),
                registry.runs(|object| object.parse().map(Run::new)),
            ),
        };
        let queues = roadstead_runtime::Store::new(|_| {});
        let named_default = Scope::all(LOCAL_QUEUES).with_fields(format!("metadata.name={DEFAULT_QUEUE}"));
        let native = Native {
            options,
            jobs: watches.subscribe(ours(Resource::JOBS), registry.jobs()),
            bookings: watches.subscribe(ours(Resource::of::<Reservation>()), registry.bookings()),
            default_queues: (queues.clone(), watches.subscribe(named_default.metadata_only(), queues)),
        };
        let scheduler = Self::launch(context, registry, Edition::Native(native));
        scheduler.stores.lock().insert(String::new(), Arc::new(store));
        scheduler
    }

    /// Starts the workers, with no store yet.
    pub(crate) fn launch(context: Context, registry: Arc<Registry>, edition: Edition) -> Arc<Self> {
        let scheduler = Arc::new(Self {
            meters: Meters::register(&context.metrics, &registry),
            context: Context { hub: context.hub.fenced(context.fence.clone()), ..context },
            registry,
            edition,
            stores: Mutex::default(),
            attachments: Mutex::default(),
            leading_since: Mutex::new(Timestamp::MAX),
        });
        scheduler.context.shutdown.spawn(scheduler.clone().lead());
        scheduler
    }

    /// Whether everything that existed at the start has been seen.
    pub fn is_synced(&self) -> bool {
        let stores = self.stores.lock().values().all(|store| store.schedules.is_synced() && store.runs.is_synced());
        stores && self.native().is_none_or(Native::is_synced)
    }

    pub(crate) fn native(&self) -> Option<&Native> {
        match &self.edition {
            Edition::Native(native) => Some(native),
            Edition::Legacy(_) => None,
        }
    }

    async fn lead(self: Arc<Self>) {
        let Context { fence, shutdown, .. } = &self.context;
        if shutdown.unless_requested(fence.opened()).await.is_some() {
            *self.leading_since.lock() = Timestamp::now();
            let tasks = self.registry.tasks.open();
            let schedules = Vec::from_iter(self.registry.lock().schedules.keys().cloned());
            schedules.into_iter().for_each(|key| self.registry.wake(key));
            tasks.run(WORKERS, shutdown, |task| self.clone().work(task)).await;
        }
    }

    async fn work(self: Arc<Self>, task: Task) -> anyhow::Result<Option<Duration>> {
        let (Task::Turn(key) | Task::Report(key)) = &task;
        let Some(view) = self.registry.lock().view(key) else {
            let attachment = self.attachments.lock().remove(key);
            drop(attachment);
            return Ok(None);
        };
        let Some(handle) = self.handle(key, &view) else { return Ok(Some(WHILE_STALE)) };
        match task {
            Task::Turn(_) => turn::take(&self, handle).await,
            Task::Report(_) => report::write(&self, &handle, view).await.map(|()| None),
        }
    }

    /// Absent while the records may be stale: the schedule could have been suspended, or its slot claimed, unseen.
    fn handle(&self, key: &ObjectKey, view: &View) -> Option<Handle> {
        let stores = self.stores.lock();
        let store = stores.get("").or_else(|| stores.get(&key.namespace))?;
        (store.is_fresh() && self.native().is_none_or(Native::is_synced)).then(|| Handle {
            store: store.clone(),
            key: key.clone(),
            definition: view.definition.clone(),
        })
    }
}
