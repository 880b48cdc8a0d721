//! Every job's latest record, kept in step with the planner.
//!
//! The planner is told of a change under this lock, and asked for a grant under it. So a worker never pairs one version
//! of a job with room that was granted to another. Lock order: the registry, then the ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use roadstead_ledger::{Ledger, PodRecord};
use roadstead_planner::{Allocation, JobKey, Time};
use roadstead_runtime::ObjectKey;

use crate::admission::{Stop, Then, reason};
use crate::clock::Onsets;
use crate::manifest::{NAME_LIMIT, shorten};
use crate::workload::{Kind, Stage, Workload};

/// Pods of a deleted job that are not being deleted by then were orphaned, and count as anybody's.
pub(crate) const ORPHANED_AFTER: Duration = Duration::from_mins(1);

pub(crate) struct Registry {
    ledger: Arc<Ledger>,
    jobs: Mutex<Jobs>,
}

#[derive(Default)]
struct Jobs {
    by_key: HashMap<JobKey, Arc<Workload>>,
    by_name: BTreeMap<(ObjectKey, Kind), Arc<Workload>>,
    /// Granted room, with the admission still to be written.
    unwritten: HashSet<JobKey>,
    /// To be stopped, with the stop still to be written.
    evictions: HashMap<JobKey, Stop>,
    /// Deleted, but charged until their pods are gone.
    departed: HashMap<JobKey, Instant>,
    onsets: HashMap<JobKey, Onsets>,
}

/// All that one turn of work on a job starts from.
pub(crate) struct Snapshot {
    pub workload: Arc<Workload>,
    /// The room that the planner holds for a waiting job.
    pub grant: Option<Allocation>,
    pub eviction: Option<Stop>,
    pub onsets: Onsets,
}

impl Registry {
    pub fn new(ledger: Arc<Ledger>) -> Registry {
        Registry { ledger, jobs: Mutex::default() }
    }

    /// Records a newer version of a job, and returns the one before. `is_leading` says that any admission which this
    /// process did not grant is a late write by a deposed leader.
    pub fn put(&self, new: &Arc<Workload>, is_leading: bool) -> Option<Arc<Workload>> {
        self.put_locked(&mut self.jobs.lock(), new, is_leading)
    }

    /// Records a second reading of the same version, unless a newer one has come meanwhile.
    pub fn correct(&self, new: &Arc<Workload>) {
        let mut jobs = self.jobs.lock();
        if jobs.by_key.get(&new.key).is_some_and(|old| old.resource_version == new.resource_version) {
            self.put_locked(&mut jobs, new, false);
        }
    }

    fn put_locked(&self, jobs: &mut Jobs, new: &Arc<Workload>, is_leading: bool) -> Option<Arc<Workload>> {
        let key = &new.key;
        jobs.by_name.insert((new.object.clone(), new.kind), new.clone());
        let old = jobs.by_key.insert(key.clone(), new.clone());
        if let Some(admission) = new.holding() {
            jobs.unwritten.remove(key);
            let priority = |job: &Workload| job.request.as_ref().ok().map(|request| request.priority);
            let is_reranked = old.as_deref().is_some_and(|old| priority(old) != priority(new));
            let is_overbooked = self.ledger.change(|planner| {
                let is_news = planner.allocation(key) != Some(&admission.allocation);
                if is_news || is_reranked {
                    planner.restore(new.for_planner(), admission.allocation.clone());
                }
                if admission.stop.is_some() {
                    planner.stopping(key);
                }
                is_news && is_leading && admission.is_planned() && planner.is_overbooked(key)
            });
            if is_overbooked {
                let message = "An earlier leader admitted it to room that was no longer free";
                jobs.evictions.insert(key.clone(), Stop::new(Then::Requeue, reason::OVERBOOKED, message));
            }
        } else if new.stage == Stage::Waiting && new.request.is_ok() {
            let is_same = |old: &Arc<Workload>| {
                (old.stage, &old.request, &old.author, &old.queue, &old.requeue)
                    == (new.stage, &new.request, &new.author, &new.queue, &new.requeue)
            };
            // Submitting again would give back a grant, and most changes to a waiting job are to its status.
            if !old.as_ref().is_some_and(is_same) {
                jobs.forget(key);
                self.ledger.change(|planner| planner.submit(new.for_planner()));
            }
        } else if let Some(admission) = new.admission.as_ref().filter(|_| new.stage == Stage::Deleting)
            && old.as_ref().is_none_or(|old| old.holding().is_some())
        {
            if old.is_none() {
                self.ledger.change(|planner| planner.restore(new.for_planner(), admission.allocation.clone()));
            }
            self.depart(jobs, key);
        } else if !jobs.departed.contains_key(key) {
            jobs.forget(key);
            self.ledger.change(|planner| planner.remove(key));
        }
        old
    }

    /// Forgets a job that is gone.
    pub fn remove(&self, kind: Kind, object: &ObjectKey) -> Option<Arc<Workload>> {
        let mut jobs = self.jobs.lock();
        let old = jobs.by_name.remove(&(object.clone(), kind))?;
        jobs.by_key.remove(&old.key);
        self.depart(&mut jobs, &old.key);
        Some(old)
    }

    fn depart(&self, jobs: &mut Jobs, key: &JobKey) {
        jobs.forget(key);
        let since = *jobs.departed.entry(key.clone()).or_insert_with(Instant::now);
        let is_going = |pod: &PodRecord| {
            let is_seen = !pod.phase.is_finished() && self.ledger.is_fresh(pod.cluster.as_str());
            is_seen && (pod.is_terminating || since.elapsed() < ORPHANED_AFTER)
        };
        if self.ledger.pods_of(key).iter().any(is_going) {
            self.ledger.change(|planner| planner.stopping(key));
        } else {
            jobs.departed.remove(key);
            self.ledger.change(|planner| planner.remove(key));
        }
    }

    /// Frees the room of a deleted job, or with `None` of every one, if its pods have gone, are out of sight or were
    /// orphaned. Says whether any of those jobs is still charged.
    pub fn settle_departed(&self, key: Option<&JobKey>) -> bool {
        let mut jobs = self.jobs.lock();
        let keys: Vec<JobKey> = match key {
            Some(key) => jobs.departed.contains_key(key).then(|| key.clone()).into_iter().collect(),
            None => jobs.departed.keys().cloned().collect(),
        };
        keys.iter().for_each(|key| self.depart(&mut jobs, key));
        keys.iter().any(|key| jobs.departed.contains_key(key))
    }

    /// The deleted jobs that are still charged.
    pub fn departed(&self) -> Vec<JobKey> {
        self.jobs.lock().departed.keys().cloned().collect()
    }

    /// Notes that the planner granted room to a job.
    pub fn granted(&self, key: &JobKey) {
        let mut jobs = self.jobs.lock();
        if jobs.by_key.get(key).is_some_and(|workload| workload.stage == Stage::Waiting) {
            jobs.evictions.remove(key);
            jobs.unwritten.insert(key.clone());
        }
    }

    /// Notes that the planner wants a job's room back.
    pub fn evict(&self, key: &JobKey, stop: Stop) {
        let mut jobs = self.jobs.lock();
        if jobs.by_key.contains_key(key) {
            jobs.evictions.insert(key.clone(), stop);
        }
    }

    /// Gives back a grant that was not used, and holds the job until `not_before`.
    pub fn decline(&self, key: &JobKey, not_before: Option<Time>) {
        let mut jobs = self.jobs.lock();
        let Some(workload) = jobs.by_key.get(key).filter(|it| it.stage == Stage::Waiting && it.request.is_ok()) else {
            return;
        };
        let mut job = workload.for_planner();
        job.not_before = job.not_before.max(not_before);
        jobs.forget(key);
        self.ledger.change(|planner| planner.submit(job));
    }

    /// Stops counting a grant against the planner's pace, so that a job whose writes keep failing stalls no other.
    pub fn step_aside(&self, key: &JobKey) {
        if self.jobs.lock().unwritten.remove(key) {
            self.ledger.wake();
        }
    }

    /// How many admissions are decided and not yet written.
    pub fn unwritten(&self) -> usize {
        self.jobs.lock().unwritten.len()
    }

    /// Whether the planner holds room for this waiting job.
    pub fn is_granted(&self, key: &JobKey) -> bool {
        self.ledger.read(|planner| planner.allocation(key).is_some())
    }

    /// Begins a turn. [`Self::remember`] ends it.
    pub fn snapshot(&self, key: &JobKey) -> Option<Snapshot> {
        let mut jobs = self.jobs.lock();
        let workload = jobs.by_key.get(key)?.clone();
        let grant = (workload.stage == Stage::Waiting)
            .then(|| self.ledger.read(|planner| planner.allocation(key).cloned()))
            .flatten();
        if grant.is_none() && jobs.unwritten.remove(key) {
            self.ledger.wake();
        }
        let (eviction, onsets) = (jobs.evictions.get(key).cloned(), jobs.onsets.remove(key).unwrap_or_default());
        Some(Snapshot { workload, grant, eviction, onsets })
    }

    /// Keeps the onsets of an admitted job's troubles for its next turn.
    pub fn remember(&self, key: &JobKey, onsets: Onsets) {
        let mut jobs = self.jobs.lock();
        if !onsets.is_empty() && jobs.by_key.get(key).is_some_and(|workload| workload.stage == Stage::Admitted) {
            jobs.onsets.insert(key.clone(), onsets);
        }
    }

    pub fn get(&self, key: &JobKey) -> Option<Arc<Workload>> {
        self.jobs.lock().by_key.get(key).cloned()
    }

    pub fn named(&self, kind: Kind, object: &ObjectKey) -> Option<Arc<Workload>> {
        self.jobs.lock().by_name.get(&(object.clone(), kind)).cloned()
    }

    /// The wrapper that a pod names by a `label`, which may hold only the start of that name.
    pub fn wrapper_labelled(&self, namespace: &str, label: &str) -> Option<Arc<Workload>> {
        wrapper_labelled(&self.jobs.lock().by_name, namespace, label).cloned()
    }

    /// The jobs that `wanted` selects, by namespace and name.
    pub fn select(&self, wanted: impl Fn(&Workload) -> bool) -> Vec<Arc<Workload>> {
        self.jobs.lock().by_name.values().filter(|workload| wanted(workload)).cloned().collect()
    }
}

impl Jobs {
    fn forget(&mut self, key: &JobKey) {
        self.unwritten.remove(key);
        self.evictions.remove(key);
        self.onsets.remove(key);
    }
}

fn wrapper_labelled<'a, T>(by_name: &'a BTreeMap<(ObjectKey, Kind), T>, namespace: &str, label: &str) -> Option<&'a T> {
    let first = (ObjectKey::new(namespace, label), Kind::Job);
    by_name
        .range(first..)
        .take_while(|((object, _), _)| object.namespace == namespace && object.name.starts_with(label))
        .find(|((object, kind), _)| kind.is_wrapper() && shorten(&object.name, NAME_LIMIT) == label)
        .map(|(_, wrapper)| wrapper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_finds_a_wrapper_whose_name_it_cannot_hold() {
        let long = format!("{}-tail", "a".repeat(62));
        let jobs = [("lab", "b", Kind::Job), ("lab", "bb", Kind::AppWrapper), ("lab", long.as_str(), Kind::AppWrapper)];
        let by_name =
            BTreeMap::from(jobs.map(|(namespace, name, kind)| ((ObjectKey::new(namespace, name), kind), name)));
        for (namespace, label, found) in [
            ("lab", "bb", Some("bb")),
            ("lab", &long[..62], Some(long.as_str())),
            ("lab", "a", None),
            ("lab", "b", None),
            ("la", "bb", None),
        ] {
            assert_eq!(wrapper_labelled(&by_name, namespace, label).copied(), found, "{namespace}/{label}");
        }
    }
}
