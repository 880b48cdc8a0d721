//! When a v1beta1 wrapper is complete, and when it is requeued or given up.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::workload::AppWrapperStatus;
use roadstead_api::workload::v1beta1::{Requeuing, Scheduling, reason};
use roadstead_planner::Reason;

use crate::admission::{Stop, Then};
use crate::attempt::Attempt;
use crate::clock::{Clock, Trouble, seconds};
use crate::lifecycle::Why;

/// MCAD looks once a minute, so it overlooks a pod that is replaced within that time. We wait as long on purpose.
const GRACE: Duration = Duration::from_secs(60);

/// The condition types in an item's `completionstatus`.
pub(super) fn endings(completion_status: &str) -> Vec<String> {
    completion_status.split(',').map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty()).collect()
}

/// Whether a true condition is among `endings`. A word that names no condition whole may be the start of one, so that
/// `Complete` serves for kinds that say `Completed`.
pub(super) fn has_ended(endings: &[String], conditions: &[(String, bool)]) -> bool {
    let conditions: Vec<_> = conditions.iter().map(|(name, holds)| (name.to_lowercase(), *holds)).collect();
    endings.iter().any(|word| match conditions.iter().find(|(name, _)| name == word) {
        Some((_, holds)) => *holds,
        None => conditions.iter().any(|(name, holds)| *holds && name.starts_with(word)),
    })
}

/// How long pods have to start after so many requeues: T, T, 2T, 4T, or T, T, 2T, 3T, or always T.
pub(super) fn start_wait(requeuing: &Requeuing, requeues: i64) -> i64 {
    let first =
        if requeuing.time_in_seconds > 0 { requeuing.time_in_seconds } else { Requeuing::default().time_in_seconds };
    let requeues = requeues.max(1);
    let factor = match requeuing.growth_type.as_str() {
        "exponential" => 2_i64.saturating_pow((requeues - 1).try_into().unwrap_or(u32::MAX)),
        "linear" => requeues,
        _ => 1,
    };
    let wait = first.saturating_mul(factor);
    if requeuing.max_time_in_seconds > 0 { wait.min(requeuing.max_time_in_seconds) } else { wait }
}

/// Says so if `dispatchDuration.limit` has passed. Unlike every other limit it counts from the first dispatch, and so
/// can pass while the wrapper waits.
pub(super) fn overrun(scheduling: &Scheduling, status: &AppWrapperStatus, clock: &Clock) -> Option<String> {
    let limit = Some(seconds(scheduling.dispatch_duration.limit)).filter(|limit| !limit.is_zero())?;
    past_limit(clock, status.first_dispatched.as_ref()?.0, limit)
}

fn past_limit(clock: &Clock, since: Timestamp, limit: Duration) -> Option<String> {
    clock.has_passed(since, limit).then(|| format!("The wrapper ran past its limit of {} seconds", limit.as_secs()))
}

/// Why a running wrapper must stop, if it must. Once its items have ended, only its time limit applies.
pub(super) fn verdict(
    scheduling: &Scheduling,
    status: &AppWrapperStatus,
    attempt: &Attempt<'_>,
    has_ended: bool,
) -> Option<Stop> {
    let clock = &attempt.turn.clock;
    let start = Timestamp::from_millisecond(attempt.admission.allocation.start.0).ok();
    // Where the limit of this attempt is just `dispatchDuration.limit` again, it counts from the dispatch.
    let limit = attempt.turn.workload.time_limit(attempt.admission);
    let limit = limit.filter(|limit| *limit != seconds(scheduling.dispatch_duration.limit));
    let this_attempt = || past_limit(clock, start?, limit?);
    if let Some(message) = overrun(scheduling, status, clock).or_else(this_attempt) {
        return Some(Stop::new(Then::Fail, reason::DISPATCH_DEADLINE_EXCEEDED, message));
    }
    if has_ended {
        return None;
    }

    let wait = seconds(start_wait(&scheduling.requeuing, status.number_of_requeueings));
    let (available, wanted) = (i64::from(status.running) + i64::from(status.succeeded), scheduling.min_available);
    let last_step = status.conditions.last().and_then(|step| step.last_transition_micro_time.as_ref());
    let is_unscheduled = wanted <= 0 && available == 0 && !status.pending_pod_conditions.is_empty();
    let (reason, message) = if clock.has_lasted(Trouble::TooFewRunning, available < wanted, wait.min(GRACE))
        && last_step.is_none_or(|since| clock.has_passed(since.0, wait))
    {
        (reason::MIN_PODS_NOT_RUNNING, format!("{available} of the {wanted} pods that it needs are running"))
    } else if clock.has_lasted(Trouble::NoneScheduled, is_unscheduled, wait.min(GRACE)) {
        (reason::PODS_FAILED_SCHEDULING, "None of its pods could be scheduled".to_owned())
    } else {
        // An author who set `minAvailable` has said how few pods will do, and how long to wait for them.
        let message = attempt.stranded().filter(|_| wanted <= 0)?;
        (reason::PODS_FAILED_SCHEDULING, format!("On cluster {}, {message}", attempt.cluster_name()))
    };
    let most = scheduling.requeuing.max_num_requeuings;
    let is_exhausted = most > 0 && status.number_of_requeueings >= most;
    Some(Stop::new(if is_exhausted { Then::Fail } else { Then::BackOff }, reason, message))
}

/// MCAD's word for why a wrapper at the head of the line does not run.
pub(super) fn backoff_reason(why: &Why) -> &'static str {
    match why {
        Why::Planner(
            Reason::QuotaShort { .. }
            | Reason::NeverFitsQuota { .. }
            | Reason::UnknownLeaf { .. }
            | Reason::LeafNotAllowed { .. },
        ) => reason::QUOTA_LIMIT_EXCEEDED,
        _ => reason::NOT_RUNNABLE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_as_asked_up_to_its_cap() {
        for (growth, cap, expected) in [
            ("exponential", 0, [10, 10, 20, 40, 80]),
            ("linear", 0, [10, 10, 20, 30, 40]),
            ("none", 0, [10; 5]),
            ("exponential", 25, [10, 10, 20, 25, 25]),
        ] {
            let requeuing = Requeuing {
                time_in_seconds: 10,
                growth_type: growth.into(),
                max_time_in_seconds: cap,
                ..Requeuing::default()
            };
            assert_eq!([0, 1, 2, 3, 4].map(|requeues| start_wait(&requeuing, requeues)), expected, "{growth}");
        }
        assert_eq!(start_wait(&Requeuing::default(), i64::MAX), i64::MAX);
    }

    #[test]
    fn an_item_ends_on_a_true_condition_of_a_listed_type() {
        for (words, conditions, expected) in [
            ("Complete", vec![("Complete", true)], true),
            ("complete, failed", vec![("Failed", true)], true),
            ("Complete", vec![("Complete", false)], false),
            ("Complete", vec![("Completed", true)], true),
            ("Complete", vec![("Complete", false), ("CompletedSetup", true)], false),
            ("Complete", vec![("Incomplete", true)], false),
            (",", vec![("Complete", true)], false),
        ] {
            let conditions: Vec<_> = conditions.into_iter().map(|(name, holds)| (name.to_owned(), holds)).collect();
            assert_eq!(has_ended(&endings(words), &conditions), expected, "{words} on {conditions:?}");
        }
    }
}
