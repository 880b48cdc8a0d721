//! Keys that need attention, and the workers that give it.
//!
//! A key says where to look, never what changed, so any number of requests for it collapse into one. A key is never
//! worked on twice at once, and one that is added meanwhile is worked on again afterwards. A key that is neither
//! waiting, running nor timed takes no memory.

mod leader;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fmt::Debug,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use anyhow::anyhow;
use futures::FutureExt as _;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::Instant};

pub use self::leader::LeaderQueue;
use crate::{ApiError, Backoff, Shutdown};

const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
/// Routine work gets one worker in this many, so that urgent work always finds some free.
const ROUTINE_SHARE: usize = 4;
/// A longer delay fires early, and the handler asks again. So this is how long a timer can outlive its object.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// How soon a key needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// After all urgent keys, and on at most a quarter of the workers.
    Routine,
    /// As soon as a worker is free.
    Urgent,
}

/// A queue of keys. Clones share it.
pub struct WorkQueue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    keys: HashMap<K, Entry>,
    /// Each line may hold keys that have since been promoted or taken. Their entries tell.
    urgent: VecDeque<K>,
    routine: VecDeque<K>,
    timers: BTreeMap<TimerId, (K, Urgency)>,
    timers_set: u64,
    routine_running: usize,
}

type TimerId = (Instant, u64);

#[derive(Default)]
struct Entry {
    wanted: Option<Urgency>,
    running: bool,
    timer: Option<TimerId>,
    failing: Option<Box<Failing>>,
}

struct Failing {
    backoff: Backoff,
    message: String,
}

type Outcome = anyhow::Result<Option<Duration>>;

impl<K: Clone + Debug + Eq + Hash + Send + 'static> WorkQueue<K> {
    /// An empty queue. Keys may be added before it runs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for `key` to be worked on. An urgent request promotes a routine one.
    pub fn add(&self, key: K, urgency: Urgency) {
        self.0.state.lock().add(key, urgency);
        self.0.changed.notify_one();
    }

    /// Asks for `key` to be worked on after `delay`. A key has one timer, the earliest wins, and none runs for more
    /// than an hour, so a handler should work out its next deadline each time it runs.
    pub fn add_after(&self, key: K, delay: Duration, urgency: Urgency) {
        self.0.state.lock().set_timer(key, delay, urgency);
        self.0.changed.notify_one();
    }

    /// Hands keys to `handler`, at most `workers` at once, until shutdown; then waits for those in flight.
    ///
    /// `Ok(Some(delay))` acts as an urgent [`add_after`](Self::add_after). An error or a panic is logged, and the key is
    /// retried at the same urgency after a delay that grows while it keeps failing.
    pub async fn run<F>(&self, workers: usize, shutdown: &Shutdown, handler: impl Fn(K) -> F)
    where
        F: Future<Output = anyhow::Result<Option<Duration>>> + Send + 'static,
    {
        let workers = workers.max(1);
        let mut running = JoinSet::new();
        while !shutdown.is_requested() {
            let next_timer = self.0.state.lock().fire_timers();
            while running.len() < workers {
                let Some((key, urgency)) = self.0.state.lock().take(workers.div_ceil(ROUTINE_SHARE)) else { break };
                let (queue, work) = (self.clone(), catch_unwind(AssertUnwindSafe(|| handler(key.clone()))));
                running.spawn(async move {
                    let outcome = async { AssertUnwindSafe(work?).catch_unwind().await }.await;
                    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the handler panicked")));
                    queue.0.state.lock().finish(key, urgency, outcome);
                });
            }
            tokio::select! {
                Some(_) = running.join_next() => {}
                () = self.0.changed.notified() => {}
                () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
                () = shutdown.requested() => {}
            }
        }
        while running.join_next().await.is_some() {}
    }
}

impl<K: Clone + Debug + Eq + Hash> State<K> {
    fn add(&mut self, key: K, urgency: Urgency) {
        let entry = self.keys.entry(key.clone()).or_default();
        if entry.wanted < Some(urgency) {
            entry.wanted = Some(urgency);
            if !entry.running {
                self.line(urgency).push_back(key);
            }
        }
    }

    fn line(&mut self, urgency: Urgency) -> &mut VecDeque<K> {
        match urgency {
            Urgency::Urgent => &mut self.urgent,
            Urgency::Routine => &mut self.routine,
        }
    }

    fn set_timer(&mut self, key: K, delay: Duration, mut urgency: Urgency) {
        self.timers_set += 1;
        let mut timer = (Instant::now() + delay.min(LONGEST_DELAY), self.timers_set);
        let entry = self.keys.entry(key.clone()).or_default();
        if let Some((earlier, (_, its_urgency))) = entry.timer.and_then(|set| self.timers.remove_entry(&set)) {
            (timer, urgency) = (timer.min(earlier), urgency.max(its_urgency));
        }
        entry.timer = Some(timer);
        self.timers.insert(timer, (key, urgency));
    }

    /// Queues the keys whose time has come, and returns when the next one's will.
    fn fire_timers(&mut self) -> Option<Instant> {
        let now = Instant::now();
        loop {
            let first = self.timers.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let (key, urgency) = first.remove();
            self.keys.entry(key.clone()).or_default().timer = None;
            self.add(key, urgency);
        }
    }

    fn take(&mut self, routine_workers: usize) -> Option<(K, Urgency)> {
        loop {
            let (key, urgency) = match self.urgent.pop_front() {
                Some(key) => (key, Urgency::Urgent),
                None if self.routine_running < routine_workers => (self.routine.pop_front()?, Urgency::Routine),
                None => return None,
            };
            if let Some(entry) = self.keys.get_mut(&key).filter(|it| it.wanted == Some(urgency) && !it.running) {
                (entry.wanted, entry.running) = (None, true);
                self.routine_running += usize::from(urgency == Urgency::Routine);
                return Some((key, urgency));
            }
        }
    }

    fn finish(&mut self, key: K, urgency: Urgency, outcome: Outcome) {
        self.routine_running -= usize::from(urgency == Urgency::Routine);
        let entry = self.keys.entry(key.clone()).or_default();
        entry.running = false;
        let timer = match outcome {
            Ok(delay) => {
                entry.failing = None;
                delay.map(|delay| (delay, Urgency::Urgent))
            }
            Err(error) => Some((entry.failed(&key, &error), urgency)),
        };
        match entry.wanted {
            Some(wanted) => self.line(wanted).push_back(key.clone()),
            None if entry.timer.is_none() && timer.is_none() => drop(self.keys.remove(&key)),
            None => {}
        }
        if let Some((delay, urgency)) = timer {
            self.set_timer(key, delay, urgency);
        }
    }
}

impl Entry {
    /// Logs a failure, unless it is routine or a repeat, and returns the delay before the next try.
    fn failed(&mut self, key: &dyn Debug, error: &anyhow::Error) -> Duration {
        let failing = self.failing.get_or_insert_with(|| Box::new(Failing { backoff: RETRY, message: String::new() }));
        let message = format!("{error:#}");
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<ApiError>());
        if message == failing.message || causes.any(|cause| cause.is_conflict() || matches!(cause, ApiError::Fenced)) {
            tracing::debug!(?key, "will retry: {message}");
        } else {
            tracing::warn!(?key, "will retry: {message}");
            failing.message = message;
        }
        failing.backoff.next_delay()
    }
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let state = State {
            keys: HashMap::new(),
            urgent: VecDeque::new(),
            routine: VecDeque::new(),
            timers: BTreeMap::new(),
            timers_set: 0,
            routine_running: 0,
        };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests;
