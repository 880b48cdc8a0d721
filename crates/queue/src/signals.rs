//! What the queue hears from the hub, the ledger and the fleet, and which jobs get a turn for it.
//!
//! All of this runs under somebody else's lock. So it only updates records and queues keys, and makes no call.

use std::sync::{Arc, Weak};
use std::time::Duration;

use roadstead_fleet::anchor::Anchor;
use roadstead_fleet::{Cluster, FleetObserver};
use roadstead_ledger::{Change, Tenant, job_key};
use roadstead_planner::{ClusterName, Decision, JobKey, PreemptionReason};
use roadstead_runtime::{ObjectKey, ObjectRef, Raw, Subscriber, Urgency};

use crate::admission::{ELSEWHERE, Stop, Then, name_within, reason};
use crate::manifest::{NAME_LIMIT, shorten};
use crate::workload::{Invalid, Kind, Stage, Workload};
use crate::{Queue, Task, WORKERS};

/// A job that starts within this time is spared the write that would say why it waited.
const SHORT_WAIT: Duration = Duration::from_millis(500);

/// Hears of the jobs of one kind.
pub(crate) struct JobSignals(pub Weak<Queue>, pub Kind);

/// Hears of everything else.
pub(crate) struct Signals(pub Weak<Queue>);

impl Subscriber for JobSignals {
    fn apply(&self, raw: &Raw) {
        let (Some(queue), kind) = (self.0.upgrade(), self.1) else { return };
        let workload = match Workload::read(&queue.reader, kind, raw) {
            Ok(workload) => Arc::new(workload),
            Err(error) => {
                tracing::warn!(job = %raw.key(), "cannot read the job: {error}");
                let message = format!("Roadstead cannot read this job: {error}");
                return queue.events.warning(&ObjectRef::of(&kind.resource(), raw), "Unreadable", message);
            }
        };
        let old = queue.registry.put(&workload, queue.is_leading());
        // A priority class that came between the reading and the record has found no job to read again.
        if matches!(workload.request, Err(Invalid::Setting(_)))
            && Workload::read(&queue.reader, kind, raw).is_ok_and(|again| again.request.is_ok())
        {
            queue.rereads.add(workload.key.clone(), Urgency::Urgent);
        }
        if old.is_none() && kind.is_wrapper() {
            queue.ledger.alias(raw.namespace(), shorten(raw.name(), NAME_LIMIT), workload.key.clone());
        }
        if old.is_some_and(|old| old.admission.is_some() && old.stage != workload.stage) {
            queue.add(Task::ClearAway(workload.key.clone()), Urgency::Routine);
        }
        queue.attend_to(&workload);
    }

    fn delete(&self, object: &ObjectKey) {
        let Some(queue) = self.0.upgrade() else { return };
        let Some(old) = queue.registry.remove(self.1, object) else { return };
        if self.1.is_wrapper() {
            queue.ledger.unalias(&object.namespace, shorten(&object.name, NAME_LIMIT), &old.key);
        }
        if old.attempts() > 0 {
            queue.endings.forget(&old.key);
            queue.add(Task::ClearAway(old.key.clone()), Urgency::Urgent);
        }
        queue.activity.notify_waiters();
    }
}

impl Tenant for Signals {
    /// Enough to keep every worker busy, and few enough that an urgent newcomer is not decided behind a long line.
    fn appetite(&self) -> usize {
        let queue = self.0.upgrade().filter(|queue| queue.is_leading());
        queue.map_or(0, |queue| (2 * WORKERS).saturating_sub(queue.registry.unwritten()))
    }

    fn decided(&self, decision: Decision) {
        let Some(queue) = self.0.upgrade() else { return };
        match decision {
            Decision::Admit { job, .. } => {
                queue.registry.granted(&job);
                queue.give_turn(&job, Urgency::Urgent);
            }
            Decision::Preempt { victim, by, reason } => {
                let job = by.and_then(|by| queue.registry.get(&by)).map(|by| by.object.to_string());
                let reservation = || queue.ledger.read(|planner| planner.preemption(&victim)?.reservation.clone());
                let by = job.map(Preemptor::Job).or_else(|| reservation().map(Preemptor::Reservation));
                let object = queue.registry.get(&victim).map(|victim| victim.object.clone()).unwrap_or_default();
                tracing::info!(job = %object, ?by, %reason, "preempting");
                queue.registry.evict(&victim, preemption(by.map(|by| by.seen_from(&object.namespace)), reason));
                queue.give_turn(&victim, Urgency::Urgent);
            }
        }
    }

    fn pods_changed(&self, job: &JobKey) {
        let Some(queue) = self.0.upgrade() else { return };
        queue.registry.settle_departed(Some(job));
        queue.give_turn(job, Urgency::Urgent);
        queue.activity.notify_waiters();
    }

    fn reasons_changed(&self) {
        self.0.upgrade().inspect(|queue| queue.report_reasons());
    }

    fn changed(&self, change: &Change) {
        let Some(queue) = self.0.upgrade() else { return };
        match change {
            Change::PriorityClasses => queue.read_again(|job| match &job.request {
                Ok(request) => job.stage != Stage::Finished && request.is_misranked(&queue.ledger),
                Err(invalid) => matches!(invalid, Invalid::Setting(_)),
            }),
            Change::Defaults { namespace } => {
                queue.read_again(|job| job.stage == Stage::Waiting && job.object.namespace == *namespace);
            }
            Change::KueueInstalled => queue.read_again(|job| job.stage != Stage::Finished),
            Change::Freshness { cluster } => queue.review(cluster),
            Change::Stranded { jobs } => jobs.iter().for_each(|job| queue.give_turn(job, Urgency::Urgent)),
        }
    }
}

/// What needs a job's room, as `namespace/name`.
#[derive(Debug)]
enum Preemptor {
    Job(String),
    Reservation(String),
}

impl Preemptor {
    /// What the victim's owner is told. It is stored on their job, so it cannot depend on who asks.
    fn seen_from(self, namespace: &str) -> String {
        match self {
            Preemptor::Job(name) if name_within(namespace, &name).is_some() => name,
            Preemptor::Job(_) => format!("a job of {ELSEWHERE}"),
            Preemptor::Reservation(name) if name_within(namespace, &name).is_some() => format!("reservation {name}"),
            Preemptor::Reservation(_) => format!("a reservation of {ELSEWHERE}"),
        }
    }
}

fn preemption(by: Option<String>, why: PreemptionReason) -> Stop {
    let message = match &by {
        Some(by) => format!("Preempted by {by} {why}"),
        None => format!("Preempted {why}"),
    };
    Stop { preempted_by: by, ..Stop::new(Then::Requeue, reason::PREEMPTED, message) }
}

impl FleetObserver for Signals {
    fn joined(&self, cluster: &Arc<Cluster>) {
        self.left(cluster.name());
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        self.0.upgrade().inspect(|queue| queue.review(cluster.name()));
    }

    fn left(&self, cluster: &ClusterName) {
        let Some(queue) = self.0.upgrade() else { return };
        queue.left.lock().insert(cluster.clone(), jiff::Timestamp::now());
        queue.objects.forget(cluster);
        queue.alarms.forget(cluster);
        queue.review(cluster);
    }

    fn anchor_changed(&self, _cluster: &ClusterName, anchor: &Anchor) {
        let job = job_key(&anchor.namespace, &anchor.spec.job_uid);
        self.0.upgrade().inspect(|queue| queue.add(Task::ClearAway(job), Urgency::Routine));
    }
}

impl Queue {
    /// Gives a job the turn that its latest version calls for.
    pub(crate) fn attend_to(&self, job: &Workload) {
        match job.stage {
            Stage::Foreign => {}
            Stage::Waiting if job.request.is_ok() && !self.registry.is_granted(&job.key) => {
                // A new job gets its first turn when the planner has something to say of it.
                if self.is_leading() && (job.requeue.is_some() || self.ledger.read(|it| it.reason(&job.key)).is_some())
                {
                    self.work.add_after(Task::Turn(job.key.clone()), SHORT_WAIT, Urgency::Routine);
                }
            }
            Stage::Unqueued | Stage::Finished => self.give_turn(&job.key, Urgency::Routine),
            _ => self.give_turn(&job.key, Urgency::Urgent),
        }
        self.activity.notify_waiters();
    }

    /// Gives a turn to some of the jobs that wait for a new reason. The planner keeps the rest for when those are done.
    pub(crate) fn report_reasons(&self) {
        const BATCH: usize = 256;
        let changed = self.ledger.read(|planner| planner.take_changed_reasons(BATCH));
        let has_more = changed.len() == BATCH;
        for (job, reason) in changed {
            let delay = if reason.passes_by_itself() { SHORT_WAIT } else { Duration::ZERO };
            self.work.add_after(Task::Turn(job), delay, Urgency::Routine);
        }
        if has_more {
            self.work.add_after(Task::ReportReasons, SHORT_WAIT, Urgency::Routine);
        }
    }

    /// Looks again at everything that depends on a cluster.
    pub(crate) fn review(&self, cluster: &ClusterName) {
        self.registry.settle_departed(None);
        self.give_turns_on(cluster);
        for anchor in self.fleet.cluster(cluster.as_str()).iter().flat_map(|cluster| cluster.anchors()) {
            self.add(Task::ClearAway(job_key(&anchor.namespace, &anchor.spec.job_uid)), Urgency::Routine);
        }
    }

    pub(crate) fn give_turns_on(&self, cluster: &ClusterName) {
        let is_there = |job: &Workload| job.admission.as_ref().is_some_and(|it| it.allocation.cluster == *cluster);
        self.registry.select(is_there).iter().for_each(|job| self.attend_to(job));
    }

    /// A record holds what a job came to under the settings of the time, and not the object that it came from.
    fn read_again(&self, is_affected: impl Fn(&Workload) -> bool) {
        self.registry.select(is_affected).iter().for_each(|job| self.rereads.add(job.key.clone(), Urgency::Urgent));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_victim_is_told_no_name_of_another_namespace() {
        for (by, told) in [
            (Preemptor::Job("lab/urgent".into()), "lab/urgent"),
            (Preemptor::Job("lab-2/urgent".into()), "a job of another namespace"),
            (Preemptor::Reservation("lab/class".into()), "reservation lab/class"),
            (Preemptor::Reservation("school/lab".into()), "a reservation of another namespace"),
        ] {
            assert_eq!(by.seen_from("lab"), told);
        }
    }
}
