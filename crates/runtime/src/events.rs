//! Kubernetes Events, written when the API server has time for them.
//!
//! Recording never blocks and never fails. Events are advice: when the queue is full or a write fails, they are
//! dropped and counted. One costs one write, and its repeats only raise its `count`, now and then.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::{BuildHasher as _, RandomState},
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{StreamExt as _, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use crate::{ApiError, Connection, ObjectKey, Raw, Resource, Shutdown};

const QUEUE_LENGTH: usize = 8192;
const WRITERS: usize = 4;
/// How many written Events are remembered, at least, so that their repeats can be folded in.
const REMEMBERED: usize = 1024;
/// Repeats this soon after a write are counted, and reported with the next one that comes later.
const QUIET_TIME: Duration = Duration::from_secs(10);
/// The API server's limit, in bytes.
const LONGEST_MESSAGE: usize = 1024;
/// Leaves room for a suffix within the 253 characters of a name.
const LONGEST_NAME_PREFIX: usize = 230;
/// On shutdown, how long to go on writing, and how long to wait for last words from work that is draining.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const LAST_CALL: Duration = Duration::from_millis(100);

/// Events that this process could not write.
pub(crate) static DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    api_version: String,
    kind: String,
    key: ObjectKey,
    uid: String,
}

impl ObjectRef {
    /// `kubectl describe` finds an object's Events by its UID.
    pub fn new(resource: &Resource, key: &ObjectKey, uid: &str) -> Self {
        Self {
            api_version: resource.api_version(),
            kind: resource.kind.to_string(),
            key: key.clone(),
            uid: uid.to_owned(),
        }
    }

    /// Refers to an object in hand.
    pub fn of(resource: &Resource, object: &Raw) -> Self {
        Self::new(resource, object.key(), object.uid())
    }
}

/// Records Events in one cluster. Clones share a queue.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Arc<Note>>,
    waiting: Waiting,
}

/// The queued notes: how often each has occurred, and when it last did.
type Waiting = Arc<Mutex<HashMap<Arc<Note>, (u32, Timestamp)>>>;

#[derive(PartialEq, Eq, Hash)]
struct Note {
    object: ObjectRef,
    severity: &'static str,
    reason: String,
    message: String,
}

impl Events {
    /// Starts the writer. `instance` names this replica in the Events.
    pub fn start(connection: Connection, instance: impl Into<String>, shutdown: &Shutdown) -> Self {
        let (queue, notes) = mpsc::channel(QUEUE_LENGTH);
        let waiting = Waiting::default();
        let writer = Writer {
            connection: connection.background(),
            instance: instance.into(),
            waiting: waiting.clone(),
            history: Mutex::default(),
        };
        shutdown.spawn(writer.run(notes, shutdown.clone()));
        Self { queue, waiting }
    }

    /// Records that something went as it should. `reason` is one word in UpperCamelCase.
    pub fn normal(&self, object: &ObjectRef, reason: &str, message: impl AsRef<str>) {
        self.record(object, "Normal", reason, message.as_ref());
    }

    /// Records something that the object's owner may need to mend.
    pub fn warning(&self, object: &ObjectRef, reason: &str, message: impl AsRef<str>) {
        self.record(object, "Warning", reason, message.as_ref());
    }

    fn record(&self, object: &ObjectRef, severity: &'static str, reason: &str, message: &str) {
        let note = Note { object: object.clone(), severity, reason: reason.to_owned(), message: shorten(message) };
        match self.waiting.lock().entry(Arc::new(note)) {
            Entry::Occupied(mut queued) => *queued.get_mut() = (queued.get().0.saturating_add(1), Timestamp::now()),
            Entry::Vacant(new) => match self.queue.try_send(new.key().clone()) {
                Ok(()) => drop(new.insert((1, Timestamp::now()))),
                Err(_) => drop(DROPPED.inc()),
            },
        }
    }
}

fn shorten(message: &str) -> String {
    if message.len() <= LONGEST_MESSAGE {
        return message.to_owned();
    }
    format!("{}...", &message[..message.floor_char_boundary(LONGEST_MESSAGE - "...".len())])
}

struct Writer {
    connection: Connection,
    instance: String,
    waiting: Waiting,
    history: Mutex<History>,
}

impl Writer {
    async fn run(self, notes: mpsc::Receiver<Arc<Note>>, shutdown: Shutdown) {
        let mut writing = pin!(self.report_all(notes, &shutdown));
        if shutdown.unless_requested(&mut writing).await.is_none() {
            let _ = tokio::time::timeout(FLUSH_TIME, writing).await;
        }
    }

    async fn report_all(&self, mut notes: mpsc::Receiver<Arc<Note>>, shutdown: &Shutdown) {
        let mut writes = FuturesUnordered::new();
        loop {
            let last_call = async {
                shutdown.requested().await;
                tokio::time::sleep(LAST_CALL).await
            };
            tokio::select! {
                Some(note) = notes.recv(), if writes.len() < WRITERS => writes.push(self.report(note)),
                Some(()) = writes.next() => {}
                () = last_call, if writes.is_empty() => return,
            }
        }
    }

    async fn report(&self, note: Arc<Note>) {
        let Some((occurrences, at)) = self.waiting.lock().remove(&note) else { return };
        let Some(series) = self.history.lock().count(&note, occurrences, at) else { return };
        if let Err(error) = self.write(&note, series, at).await {
            DROPPED.inc();
            tracing::debug!(object = %note.object.key, reason = note.reason, "cannot record an Event: {error}");
        }
    }

    async fn write(&self, note: &Note, series: Series, at: Timestamp) -> Result<(), ApiError> {
        let ObjectRef { api_version, kind, key: object, uid } = &note.object;
        let prefix = object.name[..object.name.floor_char_boundary(LONGEST_NAME_PREFIX)].trim_end_matches(['.', '-']);
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let key = ObjectKey::new(namespace, format!("{prefix}.{:x}", series.first.as_nanosecond()));

        if series.first != at {
            let patch = json!({"count": series.count, "lastTimestamp": at});
            match self.connection.merge_patch(&Resource::EVENTS, &key, patch).await {
                // Events expire.
                Err(error) if error.is_not_found() => {}
                patched => return patched.map(drop),
            }
        }
        let event = json!({
            "metadata": {"name": key.name},
            "involvedObject": {
                "apiVersion": api_version, "kind": kind, "namespace": object.namespace, "name": object.name, "uid": uid,
            },
            "type": note.severity,
            "reason": note.reason,
            "message": note.message,
            "count": series.count,
            "firstTimestamp": series.first,
            "lastTimestamp": at,
            "source": {"component": "roadstead"},
            "reportingComponent": "roadstead",
            "reportingInstance": self.instance,
        });
        self.connection.create(&Resource::EVENTS, namespace, event).await.map(drop)
    }
}

/// The Events written lately, by the hash of their note. When `recent` fills up it replaces `older`.
#[derive(Default)]
struct History {
    hasher: RandomState,
    recent: HashMap<u64, Series>,
    older: HashMap<u64, Series>,
}

#[derive(Clone, Copy)]
struct Series {
    first: Timestamp,
    count: i32,
    quiet_until: Instant,
}

impl History {
    /// Adds occurrences, and returns the series if it is due to be written.
    fn count(&mut self, note: &Note, occurrences: u32, at: Timestamp) -> Option<Series> {
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let (hash, now) = (self.hasher.hash_one(note), Instant::now());
        let new = Series { first: at, count: 0, quiet_until: now };
        let series = self.recent.entry(hash).or_insert_with(|| self.older.remove(&hash).unwrap_or(new));
        series.count = series.count.saturating_add_unsigned(occurrences);
        (series.quiet_until <= now).then(|| {
            series.quiet_until = now + QUIET_TIME;
            *series
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repeats_are_counted_but_written_seldom() {
        let object = ObjectRef::new(&Resource::JOBS, &ObjectKey::new("n", "a"), "uid");
        let note = Note { object, severity: "Normal", reason: "Waiting".into(), message: String::new() };
        let mut history = History::default();
        let mut count = |occurrences| history.count(&note, occurrences, Timestamp::now()).map(|series| series.count);
        assert_eq!((count(2), count(1)), (Some(2), None));
        tokio::time::advance(QUIET_TIME).await;
        assert_eq!(count(1), Some(4));
    }

    #[test]
    fn a_full_queue_drops_new_notes_but_still_counts_repeats() {
        let (queue, _unread) = mpsc::channel(1);
        let events = Events { queue, waiting: Waiting::default() };
        let object = ObjectRef::new(&Resource::JOBS, &ObjectKey::new("n", "a"), "uid");
        for message in ["first", "second", "first"] {
            events.normal(&object, "Waiting", message);
        }
        let counts: Vec<_> = events.waiting.lock().values().map(|(count, _)| *count).collect();
        assert_eq!((counts, DROPPED.get()), (vec![2], 1));
    }
}
