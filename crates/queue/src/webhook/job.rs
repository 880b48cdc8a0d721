//! The hooks on Jobs.

use roadstead_api::names;
use roadstead_api::training::is_part_of_a_job;
use roadstead_ledger::podspec::PodTemplate;
use serde_json::Value;

use super::{Review, Verdict};
use crate::Queue;

/// Holds a new Job for the queue and, where there are members, frees it to run on one.
pub(super) fn mutate(queue: &Queue, review: &mut Review) -> Verdict {
    if review.old.is_some() {
        return review.stamp_author(queue);
    }
    review.start_afresh();
    let manager = review.object["spec"]["managedBy"].as_str().map(str::to_owned);
    let is_anothers =
        manager.as_deref().is_some_and(|by| ![names::MANAGED_BY_QUEUE, names::MANAGED_BY_JOB_CONTROLLER].contains(&by));
    if is_anothers || queue.ledger.kueue_is_installed() {
        return Ok(());
    }
    if is_part_of_a_job(&review.object) {
        return review.stamp_outsider(queue);
    }
    if !review.is_part_of_something() {
        review.use_default_queue(queue);
    }
    if review.queue_name(queue).is_some() {
        if let Ok(template) = PodTemplate::from_value(&review.object["spec"]["template"]) {
            template.spec.refuse_claims().map_err(|error| format!("in `spec.template`, {error}"))?;
        }
        review.stamp_author(queue)?;
        review.suspend();
        review.warn_of_wishes();
        if manager.is_none() && queue.fleet.has_members() {
            review.object["spec"]["managedBy"] = names::MANAGED_BY_QUEUE.into();
        }
    } else if manager.as_deref() == Some(names::MANAGED_BY_QUEUE) {
        return Err(format!("only Roadstead can run this Job, so it needs the label `{}`", names::QUEUE_NAME_LABEL));
    }
    Ok(())
}

pub(super) fn validate(queue: &Queue, review: &Review) -> Verdict {
    review.guard_admission()?;
    let manager = review.object["spec"]["managedBy"].as_str().unwrap_or(names::MANAGED_BY_JOB_CONTROLLER);
    match (review.old.as_ref().is_some_and(is_part_of_a_job), is_part_of_a_job(&review.object)) {
        (true, true) if !review.is_admitted() => return Ok(()),
        (false, true) => return Err("a queued Job cannot become a part of another job".to_owned()),
        _ => review.guard_state()?,
    }
    if queue.ledger.kueue_is_installed()
        || ![names::MANAGED_BY_QUEUE, names::MANAGED_BY_JOB_CONTROLLER].contains(&manager)
    {
        return Ok(());
    }
    review.guard_suspension()?;
    if review.is_admitted() && review.changes(&["spec", "parallelism"]) {
        return Err("`spec.parallelism` cannot change once the Job is admitted".to_owned());
    }
    let deadline = |job: &Value| job["spec"]["activeDeadlineSeconds"].as_i64().unwrap_or(i64::MAX);
    if review.is_admitted() && review.old.as_ref().is_some_and(|old| deadline(&review.object) > deadline(old)) {
        return Err("`spec.activeDeadlineSeconds` can only be lowered once the Job is admitted".to_owned());
    }
    Ok(())
}
