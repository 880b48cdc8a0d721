//! The controllers' shared state and their workers. Every replica keeps the state, and only the leader takes tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt as _;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_runtime::{ApiError, Events, Fence, ObjectKey, ObjectRef, Shutdown, Urgency, Watch, WorkQueue};

use crate::line::Line;
use crate::report::{Report, Rush};
use crate::seats::Seats;
use crate::{Context, Options, claim, event, machine, metrics, report, session, set, triggers};

/// As many as the connection has calls in flight.
const WORKERS: usize = 64;
/// Few, since each write takes the API server's time from a learner who waits.
const REPORTERS: usize = 2;
/// How many writes one turn has in flight.
const WRITES_AT_ONCE: usize = 16;
/// How soon a task is tried again that found a watch broken.
const WHILE_STALE: Duration = Duration::from_secs(1);

/// How long the HTTP API is given to write the rest of a session, before a missing part counts as lost.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// A turn has ended, and may want another after a delay.
pub(crate) type Outcome = anyhow::Result<Option<Duration>>;

/// Where to look.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    Event(String),
    Set(String),
    Session(String),
    Claim(String),
    Machine(String),
    Line,
}

/// No lock here is held across an `await`, or together with another.
pub(crate) struct Controller {
    /// Fenced.
    pub records: Records,
    /// Fenced, and on the background lane.
    pub background: Records,
    pub options: Options,
    pub line: Mutex<Line>,
    pub seats: Mutex<Seats>,
    pub event_memory: Mutex<event::Memory>,
    pub rush: Rush,
    pub time_to_ready: Histogram,
    events: Events,
    watches: Vec<Watch>,
    is_leading: AtomicBool,
    tasks: WorkQueue<Task>,
    reports: WorkQueue<Report>,
}

impl Controller {
    pub fn start(Context { records, events, fence, metrics, shutdown }: Context, options: Options) {
        let hub = records.hub.fenced(fence.clone());
        let watches = [
            records.access_codes.open(),
            records.bind_configurations.open(),
            records.claims.open(),
            records.courses.open(),
            records.environments.open(),
            records.events.open(),
            records.machines.open(),
            records.progress.open(),
            records.reservations.open(),
            records.scenarios.open(),
            records.sessions.open(),
            records.sets.open(),
            records.settings.open(),
            records.templates.open(),
        ];
        let controller = Arc::new(Self {
            records: records.through(&hub),
            background: records.through(&hub.background()),
            line: Mutex::default(),
            seats: Mutex::new(Seats::new(options.replacement_delay)),
            options,
            event_memory: Mutex::default(),
            rush: Rush::default(),
            time_to_ready: metrics::register(&metrics, &records),
            events,
            watches: watches.into_iter().flatten().cloned().collect(),
            is_leading: AtomicBool::new(false),
            tasks: WorkQueue::new(),
            reports: WorkQueue::new(),
        });
        triggers::observe(&controller);
        shutdown.spawn(controller.lead(fence, shutdown.clone()));
    }

    async fn lead(self: Arc<Self>, fence: Fence, shutdown: Shutdown) {
        let ready = async {
            fence.opened().await;
            futures::future::join_all(self.watches.iter().map(Watch::fresh)).await;
        };
        if shutdown.unless_requested(ready).await.is_none() {
            return;
        }
        self.is_leading.store(true, Ordering::SeqCst);
        // The whole line forms before anyone is served, so that a new leader keeps its order.
        for claim in self.records.claims.all() {
            claim::line_up(&self, claim.name());
        }
        triggers::wake_all(&self);
        tokio::join!(
            self.tasks.run(WORKERS, &shutdown, |task| self.clone().work(task)),
            self.reports.run(REPORTERS, &shutdown, |report| report::write(self.clone(), report)),
        );
    }

    async fn work(self: Arc<Self>, task: Task) -> Outcome {
        if !self.watches.iter().all(Watch::is_fresh) {
            return Ok(Some(WHILE_STALE));
        }
        let outcome = match task {
            Task::Event(name) => event::turn(&self, &name).await,
            Task::Set(name) => set::turn(&self, &name).await,
            Task::Session(name) => session::turn(&self, &name).await,
            Task::Claim(name) => claim::turn(&self, &name).await,
            Task::Machine(name) => machine::turn(&self, &name).await,
            Task::Line => {
                claim::serve_line(&self);
                Ok(None)
            }
        };
        match outcome {
            // An object went before its watch said so, which is not worth a warning.
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_not_found) => Ok(Some(WHILE_STALE)),
            outcome => outcome,
        }
    }

    /// A standby queues nothing, since it looks at everything when it takes over.
    fn is_leading(&self) -> bool {
        self.is_leading.load(Ordering::SeqCst)
    }

    pub fn wake(&self, task: Task, urgency: Urgency) {
        if self.is_leading() {
            self.tasks.add(task, urgency);
        }
    }

    /// Requests that come within `delay` share one turn.
    pub fn wake_after(&self, task: Task, delay: Duration) {
        if self.is_leading() {
            let urgency = if matches!(task, Task::Event(_)) { Urgency::Urgent } else { Urgency::Routine };
            self.tasks.add_after(task, delay, urgency);
        }
    }

    pub fn report(&self, report: Report) {
        let delay = report.delay();
        self.reports.add_after(report, delay, Urgency::Urgent);
    }

    /// Records a Kubernetes Event.
    pub fn warn<K: Kind>(&self, table: &Table<K>, object: &K, reason: &str, message: &str) {
        let key = ObjectKey::new(&self.records.namespace, object.name());
        self.events.warning(&ObjectRef::new(table.resource(), &key, object.uid()), reason, message);
    }
}

/// Makes every write, several at once, and returns the first failure.
pub(crate) fn each<I, F, T>(writes: I) -> impl Future<Output = Result<(), ApiError>>
where
    I: IntoIterator<Item = F>,
    F: Future<Output = Result<T, ApiError>>,
{
    let mut writes = futures::stream::iter(Vec::from_iter(writes)).buffer_unordered(WRITES_AT_ONCE);
    async move {
        let mut outcome = Ok(());
        while let Some(written) = writes.next().await {
            outcome = outcome.and(written.map(drop));
        }
        outcome
    }
}

/// How long it is until `time`.
pub(crate) fn until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}
