//! The status of a v1beta1 wrapper. Its conditions are a history, newest last, with one entry for each type and reason.
//!
//! Every edit here changes nothing when it is repeated, which is how a turn knows that it has nothing to write.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use roadstead_api::names::{ADMITTED_CONDITION, HUB};
use roadstead_api::workload::v1beta1::{PendingPod, Requeuing, State, condition, reason};
use roadstead_api::workload::{AppWrapperStatus, Condition};
use roadstead_ledger::{PodPhase, PodRecord};

use super::rules::start_wait;
use crate::admission::{Stop, Then};

/// The reason of the [`Stop`] that an item's refusal causes. MCAD's own has a dot, which an Event's should not.
pub(super) const CREATION_FAILED: &str = "ItemCreationFailure";

/// The most unschedulable pods that are listed.
const PENDING_PODS_SHOWN: usize = 32;

pub(super) struct History {
    pub status: AppWrapperStatus,
    now: MicroTime,
}

impl History {
    /// Carries on from `status`, and starts it if the wrapper is new.
    pub fn resume(status: &AppWrapperStatus, priority: i32, now: Timestamp) -> History {
        let now = MicroTime(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now));
        let mut history = History { status: status.clone(), now };
        history.status.conditions.retain(|entry| entry.type_ != ADMITTED_CONDITION);
        history.status.system_priority = priority.into();
        if status.first_seen.is_none() {
            history.status.first_seen = Some(history.now.clone());
            history.status.state = Some(State::Pending);
            history.step(condition::INIT, "", "");
            history.step(condition::QUEUEING, reason::AWAITING_HEAD_OF_LINE, "");
        }
        history
    }

    /// Makes this the current step.
    pub fn step(&mut self, name: &str, reason: &str, message: &str) {
        let is_same = |entry: &Condition| entry.type_ == name && entry.reason == reason;
        let status = &mut self.status;
        name.clone_into(&mut status.queue_job_state);
        message.clone_into(&mut status.message);
        match status.conditions.last_mut().filter(|last| is_same(last)) {
            Some(last) if last.message == message => {}
            Some(last) => (last.message, last.last_update_micro_time) = (message.to_owned(), Some(self.now.clone())),
            None => {
                status.conditions.retain(|entry| !is_same(entry));
                status.conditions.push(entry(name, "True", reason, message, &self.now));
            }
        }
    }

    /// Records that the wrapper has been considered for admission.
    pub fn reach_head(&mut self) {
        if !self.status.conditions.iter().any(|entry| entry.type_ == condition::HEAD_OF_LINE) {
            self.step(condition::HEAD_OF_LINE, reason::FRONT_OF_QUEUE, "");
        }
    }

    /// Records that its items exist.
    pub fn dispatch(&mut self, cluster: &str, message: &str) {
        self.reach_head();
        self.step(condition::DISPATCHED, reason::RUNNABLE, message);
        self.status.first_dispatched.get_or_insert_with(|| self.now.clone());
        (self.status.state, self.status.can_run, self.status.is_dispatched) =
            (Some(State::Running), true, cluster != HUB);
    }

    pub fn count_pods(&mut self, pods: &[PodRecord]) {
        let saturate = |amount: u64| i32::try_from(amount).unwrap_or(i32::MAX);
        let count = |phase| saturate(pods.iter().filter(|pod| pod.phase == phase).count() as u64);
        let total = |resource| {
            let counted = pods.iter().filter(|pod| matches!(pod.phase, PodPhase::Running | PodPhase::Succeeded));
            saturate(counted.map(|pod| pod.requests.get(resource)).fold(0, u64::saturating_add))
        };
        let status = &mut self.status;
        (status.pending, status.running) = (count(PodPhase::Pending), count(PodPhase::Running));
        (status.succeeded, status.failed) = (count(PodPhase::Succeeded), count(PodPhase::Failed));
        (status.total_cpu, status.total_memory, status.total_gpu) =
            (total("cpu"), total("memory"), total("nvidia.com/gpu"));
        status.pending_pod_conditions = pods.iter().filter_map(unschedulable).collect();
        status.pending_pod_conditions.sort_by(|a, b| a.pod_name.cmp(&b.pod_name));
        status.pending_pod_conditions.truncate(PENDING_PODS_SHOWN);
    }

    /// Records that its cluster does not answer. The entry stands first, so the history's end stays the current step.
    pub fn lose_sight(&mut self, message: &str) {
        let since = self.status.conditions.last().and_then(|last| last.last_update_micro_time.as_ref());
        let unknown = entry(ADMITTED_CONDITION, "Unknown", "ClusterUnreachable", message, since.unwrap_or(&self.now));
        self.status.conditions.insert(0, unknown);
    }

    /// Records that its items are being deleted.
    pub fn begin_stop(&mut self, stop: &Stop) {
        if stop.reason != CREATION_FAILED && self.status.can_run {
            self.step(condition::PREEMPT_CANDIDATE, &stop.reason, &stop.message);
        }
    }

    /// Records that its items and pods are gone.
    pub fn finish_stop(&mut self, stop: &Stop, requeuing: &Requeuing) {
        self.begin_stop(stop);
        self.count_pods(&[]);
        let is_its_own_fault = [reason::MIN_PODS_NOT_RUNNING, reason::PODS_FAILED_SCHEDULING].contains(&&*stop.reason);
        match stop.then {
            Then::Fail if is_its_own_fault => {
                let message = format!("{}, and it may not be requeued again", stop.message);
                self.end(State::Deleted, condition::PREEMPT_CANDIDATE, &stop.reason, &message);
            }
            Then::Fail if stop.reason == CREATION_FAILED => {
                self.end(State::Failed, condition::FAILED, reason::ITEM_CREATION_FAILURE, &stop.message);
            }
            Then::Fail => self.end(State::Failed, condition::FAILED, &stop.reason, &stop.message),
            _ => {
                if is_its_own_fault && self.status.can_run {
                    self.status.number_of_requeueings = self.status.number_of_requeueings.saturating_add(1);
                    self.status.requeueing_time_in_seconds = start_wait(requeuing, self.status.number_of_requeueings);
                }
                self.status.is_dispatched = false;
                self.end(State::Pending, condition::BACKOFF, reason::PREEMPTION_TRIGGERED, &stop.message);
            }
        }
    }

    /// Records that it holds no room any more.
    pub fn end(&mut self, state: State, name: &str, reason: &str, message: &str) {
        (self.status.state, self.status.can_run) = (Some(state), false);
        self.step(name, reason, message);
    }
}

fn entry(name: &str, status: &str, reason: &str, message: &str, time: &MicroTime) -> Condition {
    Condition {
        type_: name.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_update_micro_time: Some(time.clone()),
        last_transition_micro_time: Some(time.clone()),
        ..Condition::default()
    }
}

fn unschedulable(pod: &PodRecord) -> Option<PendingPod> {
    let condition = PodCondition {
        type_: "PodScheduled".to_owned(),
        status: "False".to_owned(),
        reason: Some("Unschedulable".to_owned()),
        message: Some(pod.unschedulable.clone()?),
        ..PodCondition::default()
    };
    Some(PendingPod { pod_name: pod.name.clone(), conditions: vec![condition] })
}

#[cfg(test)]
mod tests {
    use roadstead_planner::Resources;

    use super::*;
    use crate::attempt::tests::pod;

    /// Applies an edit twice, through the stored form, and insists that the second time changes nothing.
    fn edit(status: &AppWrapperStatus, change: impl Fn(&mut History)) -> AppWrapperStatus {
        let once = |status: &AppWrapperStatus| {
            let mut history = History::resume(status, 5, Timestamp::now());
            change(&mut history);
            history.status
        };
        let stored: AppWrapperStatus = serde_json::from_value(serde_json::to_value(once(status)).unwrap()).unwrap();
        assert_eq!(once(&stored), stored);
        stored
    }

    fn dispatched(status: &AppWrapperStatus) -> AppWrapperStatus {
        edit(status, |history| history.dispatch(HUB, ""))
    }

    fn stopped(status: &AppWrapperStatus, then: Then, reason: &str) -> AppWrapperStatus {
        edit(status, |history| history.finish_stop(&Stop::new(then, reason, "why"), &Requeuing::default()))
    }

    fn types(status: &AppWrapperStatus) -> Vec<&str> {
        status.conditions.iter().map(|entry| entry.type_.as_str()).collect()
    }

    #[test]
    fn a_wrapper_that_never_waited_still_has_its_whole_history() {
        let status = dispatched(&AppWrapperStatus::default());
        assert_eq!(types(&status), ["Init", "Queueing", "HeadOfLine", "Dispatched"]);
        assert_eq!((status.state, status.can_run, status.system_priority), (Some(State::Running), true, 5.0));
    }

    #[test]
    fn each_requeue_is_counted_once_and_the_history_does_not_grow() {
        let mut status = AppWrapperStatus::default();
        for _ in 0..3 {
            status = stopped(&dispatched(&status), Then::BackOff, reason::MIN_PODS_NOT_RUNNING);
        }
        assert_eq!((status.number_of_requeueings, status.requeueing_time_in_seconds), (3, 1200));
        assert_eq!(types(&status), ["Init", "Queueing", "HeadOfLine", "Dispatched", "PreemptCandidate", "Backoff"]);
    }

    #[test]
    fn the_end_of_an_attempt_decides_the_state() {
        for (then, reason, state) in [
            (Then::Requeue, "Preempted", State::Pending),
            (Then::Fail, reason::MIN_PODS_NOT_RUNNING, State::Deleted),
            (Then::Fail, reason::DISPATCH_DEADLINE_EXCEEDED, State::Failed),
            (Then::Fail, CREATION_FAILED, State::Failed),
        ] {
            let status = stopped(&dispatched(&AppWrapperStatus::default()), then, reason);
            assert_eq!(
                (status.state, status.can_run, status.number_of_requeueings),
                (Some(state), false, 0),
                "{reason}"
            );
        }
    }

    #[test]
    fn losing_sight_leaves_no_trace_afterwards() {
        let seen = dispatched(&AppWrapperStatus::default());
        let lost = edit(&seen, |history| history.lose_sight("gone"));
        assert_eq!(lost.conditions[0].status, "Unknown");
        assert_eq!(edit(&lost, |_| {}), seen);
    }

    #[test]
    fn totals_saturate() {
        let requests = Resources::parse([("cpu", "2"), ("memory", "8Gi")]).unwrap();
        let pods = [
            PodRecord { phase: PodPhase::Running, requests: requests.clone(), ..pod("a") },
            PodRecord { requests, ..pod("b") },
        ];
        let status = edit(&AppWrapperStatus::default(), |history| history.count_pods(&pods));
        assert_eq!((status.running, status.pending, status.total_cpu, status.total_memory), (1, 1, 2000, i32::MAX));
    }
}
