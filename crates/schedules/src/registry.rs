//! Compact records of schedules, runs, Jobs and Reservations, and the subscribers that keep them.
//!
//! Subscribers only update records and queue tasks. The lock is never held across an `await`, nor while a write is
//! shown to a watch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use roadstead_api::schedule::RunPhase;
use roadstead_api::timestamp::later;
use roadstead_runtime::{LeaderQueue, ObjectKey, ParseError, Raw, Subscriber, Urgency};

use crate::booking::Booking;
use crate::definition::Definition;
use crate::plan::Tally;
use crate::run::Run;
use crate::target::job::JobView;
use crate::{Problem, names};

/// How long a larger backup that is due, but not claimed, holds up the smaller ones.
pub(crate) const RIGHT_OF_WAY: Duration = Duration::from_secs(10);

/// Something to do for one schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    Turn(ObjectKey),
    Report(ObjectKey),
}

#[derive(Default)]
pub(crate) struct Registry {
    records: Mutex<Records>,
    pub tasks: LeaderQueue<Task>,
}

/// Runs and bookings are ordered by name, so those of one schedule are a range.
#[derive(Default)]
pub(crate) struct Records {
    pub schedules: BTreeMap<ObjectKey, Entry>,
    pub runs: BTreeMap<ObjectKey, Arc<Run>>,
    pub bookings: BTreeMap<ObjectKey, Arc<Booking>>,
    pub jobs: HashMap<ObjectKey, Arc<JobView>>,
}

pub(crate) struct Entry {
    pub definition: Arc<Definition>,
    /// Ahead of the status. Absent until this process has given the schedule a turn.
    pub tally: Option<Arc<Tally>>,
    /// Why the last claim failed.
    pub fault: Option<Problem>,
    /// Its database is taken for a run whose record does not say so yet.
    pub is_beginning: bool,
}

/// One schedule and its runs, oldest first, as of one moment.
pub(crate) struct View {
    pub definition: Arc<Definition>,
    pub tally: Option<Arc<Tally>>,
    pub fault: Option<Problem>,
    pub runs: Vec<Arc<Run>>,
}

impl Registry {
    pub fn lock(&self) -> MutexGuard<'_, Records> {
        self.records.lock()
    }

    pub fn wake(&self, schedule: ObjectKey) {
        self.tasks.add(Task::Turn(schedule), Urgency::Urgent);
    }

    /// Changes a schedule's entry, unless its name has passed to another since `definition` was read.
    pub fn update(&self, key: &ObjectKey, definition: &Definition, change: impl FnOnce(&mut Entry)) {
        self.lock().schedules.get_mut(key).filter(|entry| entry.definition.uid == definition.uid).map(change);
    }

    /// Keeps the schedules that `read` makes of a watch's objects.
    pub fn schedules(
        self: &Arc<Self>,
        read: impl Fn(&Raw) -> Result<Definition, ParseError> + Send + Sync + 'static,
    ) -> Arc<dyn Subscriber> {
        self.feed(read, |records, key, definition| {
            let waiting = records.waiting_beside(key);
            match (definition.map(Arc::new), records.schedules.get_mut(key)) {
                (None, _) => drop(records.schedules.remove(key)),
                (Some(definition), Some(entry)) => entry.definition = definition,
                (Some(definition), None) => {
                    let entry = Entry { definition, tally: None, fault: None, is_beginning: false };
                    records.schedules.insert(key.clone(), entry);
                }
            }
            waiting.into_iter().chain([key.clone()]).collect()
        })
    }

    pub fn runs(self: &Arc<Self>, read: fn(&Raw) -> Result<Run, ParseError>) -> Arc<dyn Subscriber> {
        self.feed(read, |records, key, run| {
            let run = run.map(Arc::new).inspect(|run| drop(records.runs.insert(key.clone(), run.clone())));
            let Some(run) = run.or_else(|| records.runs.remove(key)) else { return Vec::new() };
            let schedule = ObjectKey::new(&key.namespace, &run.schedule);
            records.waiting_beside(&schedule).into_iter().chain([schedule]).collect()
        })
    }

    pub fn jobs(self: &Arc<Self>) -> Arc<dyn Subscriber> {
        self.feed(JobView::read, |records, key, job| {
            let job = job.map(Arc::new).inspect(|job| drop(records.jobs.insert(key.clone(), job.clone())));
            let job = job.or_else(|| records.jobs.remove(key));
            Vec::from_iter(job.map(|job| ObjectKey::new(&key.namespace, &job.schedule)))
        })
    }

    pub fn bookings(self: &Arc<Self>) -> Arc<dyn Subscriber> {
        self.feed(Booking::read, |records, key, booking| {
            let booking = booking.map(Arc::new).inspect(|it| drop(records.bookings.insert(key.clone(), it.clone())));
            let booking = booking.or_else(|| records.bookings.remove(key));
            Vec::from_iter(booking.map(|booking| ObjectKey::new(&key.namespace, &booking.schedule)))
        })
    }

    /// Gives a schedule a turn whenever an object changes.
    pub fn bell(self: &Arc<Self>, schedule: ObjectKey) -> Arc<dyn Subscriber> {
        Arc::new(Feed {
            registry: self.clone(),
            read: |_: &Raw| Ok::<_, ParseError>(()),
            keep: move |_: &mut Records, _: &ObjectKey, _: Option<()>| vec![schedule.clone()],
        })
    }

    fn feed<T: 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Raw) -> Result<T, ParseError> + Send + Sync + 'static,
        keep: fn(&mut Records, &ObjectKey, Option<T>) -> Vec<ObjectKey>,
    ) -> Arc<dyn Subscriber> {
        Arc::new(Feed { registry: self.clone(), read, keep })
    }
}

impl Records {
    pub fn view(&self, key: &ObjectKey) -> Option<View> {
        let Entry { definition, tally, fault, .. } = self.schedules.get(key)?;
        let mut runs = Vec::from_iter(owned(&self.runs, key, definition).map(|(_, run)| run.clone()));
        runs.sort_by_key(|run| (run.slot, run.is_requested));
        Some(View { definition: definition.clone(), tally: tally.clone(), fault: fault.clone(), runs })
    }

    /// Takes the database of a backup schedule for its next run, or names the schedule that has or is owed it.
    pub fn take_database(&mut self, key: &ObjectKey, now: Timestamp) -> Result<(), String> {
        let Some(own) = self.schedules.get(key).and_then(|entry| entry.definition.backup()) else { return Ok(()) };
        for (other, entry) in self.sharing_a_database(key) {
            let Ok(rules) = &entry.definition.rules else { continue };
            let statuses = || owned(&self.runs, other, &entry.definition).map(|(_, run)| &run.status);
            let has_it = entry.is_beginning || statuses().any(|status| status.phase.is_attempting());
            let is_waiting = statuses().any(|status| status.phase == RunPhase::Pending)
                && statuses().all(|status| status.retry_time.as_ref().is_none_or(|time| time.0 <= now));
            let due = entry.tally.as_ref().and_then(|tally| tally.next_slot(rules)).map(|slot| rules.due(slot));
            let is_due = due.is_some_and(|due| due <= now && now < later(due, RIGHT_OF_WAY));
            let is_larger = rules.backup.as_ref().is_some_and(|backup| backup.kind < own.kind);
            if has_it || (is_larger && (is_waiting || is_due)) {
                return Err(other.name.clone());
            }
        }
        self.schedules.entry(key.clone()).and_modify(|entry| entry.is_beginning = true);
        Ok(())
    }

    /// Drops all that is known of a namespace, and returns the schedules that were in it.
    pub fn forget(&mut self, namespace: &str) -> Vec<ObjectKey> {
        self.runs.retain(|key, _| key.namespace != namespace);
        self.schedules.extract_if(.., |key, _| key.namespace == namespace).map(|(key, _)| key).collect()
    }

    /// The other schedules that have a run waiting for the same database.
    fn waiting_beside(&self, key: &ObjectKey) -> Vec<ObjectKey> {
        let waiting = self.sharing_a_database(key).filter(|(other, entry)| {
            owned(&self.runs, other, &entry.definition).any(|(_, run)| run.status.phase == RunPhase::Pending)
        });
        waiting.map(|(other, _)| other.clone()).collect()
    }

    fn sharing_a_database<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = (&'a ObjectKey, &'a Entry)> {
        let own = self.schedules.get(key).and_then(|entry| entry.definition.backup());
        own.into_iter().flat_map(move |own| {
            let from_namespace = self.schedules.range(ObjectKey::new(&key.namespace, "")..);
            from_namespace.take_while(move |(other, _)| other.namespace == key.namespace).filter(
                move |(other, entry)| {
                    *other != key && entry.definition.backup().is_some_and(|backup| backup.database == own.database)
                },
            )
        })
    }
}

/// The records that are named for one schedule. Those of an earlier one with its name are not.
pub(crate) fn owned<'a, T>(
    records: &'a BTreeMap<ObjectKey, T>,
    schedule: &ObjectKey,
    definition: &Definition,
) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> + use<'a, T> {
    let first = ObjectKey::new(&schedule.namespace, names::prefix(&schedule.name, &definition.uid));
    let range = records.range(first.clone()..);
    range.take_while(move |(key, _)| key.namespace == first.namespace && key.name.starts_with(&first.name))
}

/// Reads each object, and hands it, or its absence, to `keep`, which says what schedules that concerns.
struct Feed<Read, Keep> {
    registry: Arc<Registry>,
    read: Read,
    keep: Keep,
}

impl<Read, Keep> Feed<Read, Keep> {
    fn set<T>(&self, key: &ObjectKey, record: Option<T>)
    where
        Keep: Fn(&mut Records, &ObjectKey, Option<T>) -> Vec<ObjectKey>,
    {
        let concerned = (self.keep)(&mut self.registry.lock(), key, record);
        concerned.into_iter().for_each(|schedule| self.registry.wake(schedule));
    }
}

impl<T, Read, Keep> Subscriber for Feed<Read, Keep>
where
    Read: Fn(&Raw) -> Result<T, ParseError> + Send + Sync + 'static,
    Keep: Fn(&mut Records, &ObjectKey, Option<T>) -> Vec<ObjectKey> + Send + Sync + 'static,
{
    fn apply(&self, object: &Raw) {
        let record =
            (self.read)(object).inspect_err(|error| tracing::warn!(object = %object.key(), "ignored: {error}"));
        self.set(object.key(), record.ok());
    }

    fn delete(&self, key: &ObjectKey) {
        self.set(key, None::<T>);
    }
}
