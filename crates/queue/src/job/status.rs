//! The status of a Job on the hub, as the API server allows it to be written.
//!
//! The API server refuses a status whose counts go down, whose start time moves, that is finished while pods are
//! active, or that loses a finishing condition. So the finishing conditions are written once, together, and only for
//! an attempt that will not be retried.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{JobCondition, JobStatus};
use roadstead_api::names;
use roadstead_api::timestamp::stored;

const SUSPENDED: &str = "Suspended";
const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
const FAILURE_TARGET: &str = "FailureTarget";

pub(super) fn condition<'a>(status: &'a JobStatus, name: &str) -> Option<&'a JobCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

fn holds(status: &JobStatus, name: &str) -> bool {
    condition(status, name).is_some_and(|condition| condition.status == "True")
}

/// The condition that finished the Job, and whether it says that the Job succeeded.
fn outcome(status: &JobStatus) -> Option<(&JobCondition, bool)> {
    let end = [FAILED, COMPLETE].into_iter().find(|end| holds(status, end))?;
    Some((condition(status, end)?, end == COMPLETE))
}

pub(super) fn is_finished(status: &JobStatus) -> bool {
    outcome(status).is_some()
}

/// The Job's outcome is settled, though its pods may still be terminating.
pub(super) fn is_finishing(status: &JobStatus) -> bool {
    is_finished(status) || holds(status, SUCCESS_CRITERIA_MET) || holds(status, FAILURE_TARGET)
}

/// The Job controller has acted on `spec.suspend` and counted every pod that ended before that.
pub(super) fn is_at_rest(status: &JobStatus) -> bool {
    let is_counting = status
        .uncounted_terminated_pods
        .as_ref()
        .is_some_and(|pods| pods.succeeded.iter().chain(&pods.failed).any(|uids| !uids.is_empty()));
    holds(status, SUSPENDED) && !is_finishing(status) && status.active.unwrap_or(0) == 0 && !is_counting
}

/// How many completions need no further pod: those that succeeded, and the indexes that were given up.
pub(super) fn settled(status: &JobStatus) -> u32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.saturating_add(1))
    };
    let given_up = status.failed_indexes.iter().flat_map(|indexes| indexes.split(',')).filter_map(length);
    given_up.fold(status.succeeded.unwrap_or(0).try_into().unwrap_or(0), u32::saturating_add)
}

/// Sets a condition. Its time moves only with its status, so setting it again changes nothing.
pub(super) fn set(status: &mut JobStatus, name: &str, value: &str, reason: &str, message: &str, now: Timestamp) {
    let since = condition(status, name).filter(|old| old.status == value).map(|old| old.last_transition_time.clone());
    let new = JobCondition {
        type_: name.to_owned(),
        status: value.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        last_transition_time: since.unwrap_or_else(|| Some(stored(now))),
        last_probe_time: None,
    };
    let conditions = status.conditions.get_or_insert_default();
    match conditions.iter_mut().find(|old| old.type_ == name) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// Says that the Job holds room.
pub(super) fn set_admitted(status: &mut JobStatus, message: &str, now: Timestamp) {
    set(status, names::ADMITTED_CONDITION, "True", "Admitted", message, now);
}

/// Says what Kubernetes would, if the Job were its own: kubectl shows any other unfinished Job as running.
pub(super) fn set_suspended(status: &mut JobStatus, now: Timestamp) {
    set(status, SUSPENDED, "True", "JobSuspended", "Job suspended", now);
}

/// The hub's status, brought up to date with that of the Job's copy.
pub(super) fn mirror(hub: &JobStatus, copy: &JobStatus, now: Timestamp) -> JobStatus {
    let mut status = JobStatus {
        conditions: hub.conditions.clone(),
        start_time: (hub.start_time.clone().or_else(|| copy.start_time.clone())).or_else(|| Some(stored(now))),
        active: copy.active,
        ready: copy.ready.map(|ready| ready.min(copy.active.unwrap_or(0))),
        terminating: copy.terminating,
        succeeded: hub.succeeded.max(copy.succeeded),
        failed: hub.failed.max(copy.failed),
        completed_indexes: copy.completed_indexes.clone().or_else(|| hub.completed_indexes.clone()),
        failed_indexes: copy.failed_indexes.clone().or_else(|| hub.failed_indexes.clone()),
        completion_time: None,
        uncounted_terminated_pods: None,
    };
    if holds(hub, SUSPENDED) {
        set(&mut status, SUSPENDED, "False", "JobResumed", "Job resumed", now);
    }
    if let Some((end, has_succeeded)) = outcome(copy) {
        let (reason, message) = (end.reason.as_deref().unwrap_or(&end.type_), end.message.as_deref().unwrap_or(""));
        if !has_succeeded {
            fail(&mut status, reason, message, now);
        } else {
            finish(&mut status, [SUCCESS_CRITERIA_MET, COMPLETE], reason, message, now);
            // The two clusters' clocks may disagree.
            let completed = copy.completion_time.clone().unwrap_or_else(|| stored(now));
            status.completion_time = Some(completed).max(status.start_time.clone());
        }
    }
    status
}

/// Ends the Job as failed.
pub(super) fn fail(status: &mut JobStatus, reason: &str, message: &str, now: Timestamp) {
    finish(status, [FAILURE_TARGET, FAILED], reason, message, now);
}

fn finish(status: &mut JobStatus, conditions: [&str; 2], reason: &str, message: &str, now: Timestamp) {
    for name in conditions {
        set(status, name, "True", reason, message, now);
    }
    status.start_time.get_or_insert_with(|| stored(now));
    clear_pods(status);
}

/// Says that no pod of the Job is left.
pub(super) fn clear_pods(status: &mut JobStatus) {
    (status.active, status.ready, status.terminating) = (None, Some(0), Some(0));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(value: serde_json::Value) -> JobStatus {
        serde_json::from_value(value).unwrap()
    }

    fn noon() -> Timestamp {
        "2030-01-01T12:00:00.5Z".parse().unwrap()
    }

    #[test]
    fn counts_never_fall_and_the_start_never_moves() {
        let hub = status(json!({"succeeded": 3, "failed": 2, "startTime": "2030-01-01T10:00:00Z"}));
        let copy = status(json!({"succeeded": 1, "active": 1, "ready": 2, "startTime": "2030-01-01T11:00:00Z"}));
        let expected =
            json!({"succeeded": 3, "failed": 2, "active": 1, "ready": 1, "startTime": "2030-01-01T10:00:00Z"});
        assert_eq!(mirror(&hub, &copy, noon()), status(expected));
    }

    #[test]
    fn an_outcome_is_mirrored_only_once_it_is_final() {
        let copy = status(json!({"terminating": 1, "conditions": [{"type": "FailureTarget", "status": "True"}]}));
        assert!(!is_finishing(&mirror(&JobStatus::default(), &copy, noon())));
    }

    #[test]
    fn completion_comes_with_all_that_the_api_server_requires() {
        let hub = status(json!({"active": 1, "startTime": "2030-01-01T10:00:00Z"}));
        let copy = status(json!({
            "succeeded": 1,
            "completionTime": "2030-01-01T09:59:00Z",
            "conditions": [{"type": "Complete", "status": "True"}],
        }));
        let mirrored = mirror(&hub, &copy, noon());
        assert!(holds(&mirrored, COMPLETE) && holds(&mirrored, SUCCESS_CRITERIA_MET));
        assert_eq!((mirrored.active, &mirrored.completion_time), (None, &hub.start_time));
    }

    #[test]
    fn indexes_that_were_given_up_need_no_pod() {
        assert_eq!(settled(&status(json!({"succeeded": 2, "failedIndexes": "1,3-5"}))), 6);
        assert_eq!(settled(&status(json!({"failedIndexes": ""}))), 0);
    }

    #[test]
    fn a_job_that_never_ran_can_fail() {
        let mut failed = JobStatus::default();
        fail(&mut failed, "Refused", "no", noon());
        assert!(holds(&failed, FAILED) && holds(&failed, FAILURE_TARGET));
        assert!(failed.start_time.is_some() && failed.completion_time.is_none());
    }

    #[test]
    fn mirroring_what_was_stored_changes_nothing() {
        let hub = status(json!({"conditions": [{"type": "Suspended", "status": "True"}]}));
        let copy = status(json!({"active": 1}));
        let stored = status(serde_json::to_value(mirror(&hub, &copy, noon())).unwrap());
        assert_eq!(mirror(&stored, &copy, Timestamp::MAX), stored);
    }
}
