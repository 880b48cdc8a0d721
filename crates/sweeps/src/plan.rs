//! Which Jobs to release, delete and create, given a status that is stored already.

use std::collections::BTreeMap;

use roadstead_api::sweep::{IndexSet, SweepSpec, SweepStatus, reason};

use crate::task::{Phase, TaskJob};

/// The most Jobs that one turn creates, so that the first of many start without waiting for the last.
const BATCH: usize = 100;

/// How an API server says that a ResourceQuota is used up. No other refusal is mended by deleting Jobs.
const OVER_QUOTA: &str = "exceeded quota";

/// The Jobs of one sweep, by index.
pub(crate) type Jobs = BTreeMap<u32, TaskJob>;

/// To be carried out in this order, which keeps the Jobs within the limit.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub release: Vec<u32>,
    pub delete: Vec<u32>,
    pub create: Vec<u32>,
}

/// `jobs` must have been seen before `status` was read. A Job that is released and not active has then been counted.
pub(crate) fn plan(indexes: &IndexSet, spec: &SweepSpec, status: &SweepStatus, jobs: &Jobs) -> Plan {
    let (mut plan, mut finished, mut taken) = (Plan::default(), Vec::new(), status.active_indexes.len() as usize);
    let is_to_come = |index| indexes.contains(index) && !status.has_begun(index) && !spec.cancelled.contains(index);
    for (&index, job) in jobs {
        let is_active = status.active_indexes.contains(index);
        match job.phase {
            Phase::Held if is_active && !spec.cancelled.contains(index) => plan.release.push(index),
            _ if is_active => {}
            // A turn died before it counted this one. Only creating it again shows whether it is still there.
            Phase::Held if is_to_come(index) => plan.create.push(index),
            Phase::Deleting => taken += 1,
            Phase::Succeeded | Phase::Settling(_) | Phase::Failed if status.has_ended(index) => finished.push(index),
            _ => plan.delete.push(index),
        }
    }

    let room = (spec.limit() as usize).saturating_sub(taken);
    let wanted = if spec.suspend { 0 } else { room.saturating_sub(plan.create.len()).min(BATCH) };
    plan.create.extend(indexes.iter().filter(|index| is_to_come(*index) && !jobs.contains_key(index)).take(wanted));

    // A finished Job stays, with its whole log, until its place is needed. A ResourceQuota may allow fewer than the limit.
    let lacks_quota =
        status.finished().is_some_and(|it| it.reason == reason::BLOCKED && it.message.contains(OVER_QUOTA));
    let spare = if lacks_quota { 0 } else { room.saturating_sub(plan.create.len()) };
    finished.sort_by_key(|index| status.failed_indexes.contains(*index));
    plan.delete.extend(&finished[..finished.len().saturating_sub(spare)]);
    plan
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::Phase::*;
    use super::*;

    #[track_caller]
    fn check(spec: Value, status: Value, jobs: &[(u32, Phase)], [release, delete, create]: [&[u32]; 3]) {
        let jobs = jobs.iter().map(|&(index, phase)| (index, TaskJob { uid: String::new(), phase })).collect();
        let made = plan(&"0-5".parse().unwrap(), &from_value(spec).unwrap(), &from_value(status).unwrap(), &jobs);
        assert_eq!(made, Plan { release: release.into(), delete: delete.into(), create: create.into() });
    }

    #[test]
    fn the_lowest_indexes_fill_the_limit() {
        check(json!({"limit": 2}), json!({}), &[], [&[], &[], &[0, 1]]);
        check(json!({"limit": 2, "cancelled": "0-2"}), json!({}), &[], [&[], &[], &[3, 4]]);
        check(json!({"limit": 2, "suspend": true}), json!({}), &[], [&[], &[], &[]]);
        check(json!({"limit": 1}), json!({"activeIndexes": "0-1"}), &[(0, Queued), (1, Queued)], [&[], &[], &[]]);
    }

    #[test]
    fn a_job_is_released_only_once_it_is_counted() {
        check(json!({"limit": 3}), json!({"activeIndexes": "0"}), &[(0, Held), (1, Held)], [&[0], &[], &[1, 2]]);
    }

    #[test]
    fn a_job_that_is_late_cancelled_or_from_before_a_rerun_goes() {
        let status = json!({"succeededIndexes": "0,3-5", "failedIndexes": "1"});
        check(json!({}), status, &[(0, Held), (1, Queued), (2, Failed)], [&[], &[0, 1, 2], &[]]);
    }

    #[test]
    fn a_finished_job_stays_until_its_place_is_needed_and_a_failed_one_longest() {
        let (mut status, jobs) =
            (json!({"failedIndexes": "0", "succeededIndexes": "1-4"}), [(0, Failed), (4, Succeeded)]);
        check(json!({"limit": 3}), status.clone(), &jobs, [&[], &[], &[5]]);
        check(json!({"limit": 2}), status.clone(), &jobs, [&[], &[4], &[5]]);
        status["conditions"] = json!([{
            "type": "Finished", "status": "False", "reason": "Blocked", "message": "another Job is named `grid-5`",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        }]);
        check(json!({"limit": 3}), status.clone(), &jobs, [&[], &[], &[5]]);
        status["conditions"][0]["message"] = json!("jobs.batch \"grid-5\" is forbidden: exceeded quota: jobs");
        check(json!({"limit": 3}), status, &jobs, [&[], &[4, 0], &[5]]);
    }
}
