//! The next status of a sweep, from the last one and the news of one turn.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use roadstead_api::sweep::{FINISHED_CONDITION, Failure, IndexSet, Sweep, SweepStatus, TaskRecord, reason};
use roadstead_api::timestamp::stored;

/// How many causes of failure are told apart. Each has a set of indexes, of up to 17 kB.
const MOST_CAUSES: usize = 8;

/// How many failed tasks have a record. Those take up to 7 kB each, of a ConfigMap's megabyte.
pub(crate) const MOST_RECORDS: u32 = 128;

/// How a task ended.
#[derive(Debug)]
pub(crate) enum Outcome {
    Succeeded,
    Failed(Box<TaskRecord>),
    /// Its Job was deleted first.
    Cancelled,
}

/// What a turn has learned.
#[derive(Debug, Default)]
pub(crate) struct News {
    /// The tasks whose Job this turn has created, or found on the hub and still held.
    pub held: Vec<u32>,
    pub outcomes: Vec<(u32, Outcome)>,
    /// Why the next task cannot be created.
    pub problem: Option<String>,
}

pub(crate) fn tally(sweep: &Sweep, indexes: &IndexSet, news: &News, now: Timestamp) -> SweepStatus {
    let (spec, mut status) = (&sweep.spec, sweep.status.clone().unwrap_or_default());
    status.active_indexes.extend(news.held.iter().copied());
    for (index, outcome) in &news.outcomes {
        end(&mut status, *index, outcome);
    }
    if spec.reruns > status.reruns {
        (status.failed_indexes, status.failures, status.recorded_indexes) = Default::default();
        status.reruns = spec.reruns;
    }
    for index in spec.cancelled.iter().filter(|index| indexes.contains(*index)) {
        end(&mut status, index, &Outcome::Cancelled);
    }

    (status.tasks, status.active) = (indexes.len(), status.active_indexes.len());
    (status.succeeded, status.failed) = (status.succeeded_indexes.len(), status.failed_indexes.len());
    let SweepStatus { tasks, succeeded, failed, .. } = status;
    let is_over = tasks > 0 && succeeded + failed >= tasks;
    let (reason, message) = match &news.problem {
        _ if is_over && failed == 0 => (reason::SUCCEEDED, "Every task succeeded".to_owned()),
        _ if is_over => (reason::FAILED, format!("{failed} of its {tasks} tasks did not succeed")),
        Some(problem) => (reason::BLOCKED, problem.clone()),
        None if spec.suspend => (reason::SUSPENDED, "It starts no more tasks while `spec.suspend` is set".to_owned()),
        None => (reason::ACTIVE, format!("Up to {} tasks wait or run at once", spec.limit())),
    };
    let value = if is_over { "True" } else { "False" };
    // A rerun that is over within one turn has still ended anew.
    let has_stood =
        |old: &&Condition| old.status == value && sweep.status.as_ref().is_some_and(|it| it.reruns == status.reruns);
    let since = status.finished().filter(has_stood).map(|old| old.last_transition_time.clone());
    status.conditions = vec![Condition {
        type_: FINISHED_CONDITION.to_owned(),
        status: value.to_owned(),
        reason: reason.to_owned(),
        message,
        last_transition_time: since.unwrap_or_else(|| stored(now)),
        observed_generation: sweep.metadata.generation,
    }];
    status
}

/// A task's first outcome stands.
fn end(status: &mut SweepStatus, index: u32, outcome: &Outcome) {
    if status.has_ended(index) {
        return;
    }
    status.active_indexes.remove(index);
    let (reason, exit_code) = match outcome {
        Outcome::Succeeded => return status.succeeded_indexes.insert(index),
        Outcome::Cancelled => (reason::CANCELLED, None),
        Outcome::Failed(record) => {
            if status.recorded_indexes.len() < MOST_RECORDS {
                status.recorded_indexes.insert(index);
            }
            match &record.ending {
                Some(ending) => (ending.reason.as_str(), ending.bare_exit_code()),
                None => (record.reason.as_deref().unwrap_or(reason::FAILED), None),
            }
        }
    };
    status.failed_indexes.insert(index);
    let has_room = status.failures.len() < MOST_CAUSES;
    match status.failures.iter_mut().find(|failure| failure.reason == reason && failure.exit_code == exit_code) {
        Some(failure) => failure.indexes.insert(index),
        None if has_room => {
            status.failures.push(Failure {
                reason: reason.to_owned(),
                exit_code,
                indexes: IndexSet::from_iter([index]),
            });
        }
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::live::Ending;
    use serde_json::{Value, json};

    use super::*;

    fn exit(code: i32) -> Outcome {
        let ending = Ending { reason: Ending::ERROR.to_owned(), exit_code: Some(code), ..Ending::default() };
        Outcome::Failed(Box::new(TaskRecord { ending: Some(ending), ..TaskRecord::default() }))
    }

    fn after(spec: Value, status: &Value, outcomes: Vec<(u32, Outcome)>) -> Value {
        let sweep: Sweep = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
        let (indexes, news) = (sweep.spec.indexes.parse().unwrap(), News { outcomes, ..News::default() });
        json!(tally(&sweep, &indexes, &news, Timestamp::UNIX_EPOCH))
    }

    #[test]
    fn a_rerun_takes_back_the_failed_tasks_but_not_the_cancelled() {
        let outcomes = vec![(0, Outcome::Succeeded), (1, exit(3)), (2, exit(3))];
        let failed = after(json!({"indexes": "0-3", "cancelled": "0,3-9"}), &json!({"activeIndexes": "0-3"}), outcomes);
        assert_eq!((&failed["succeededIndexes"], &failed["conditions"][0]["reason"]), (&json!("0"), &json!("Failed")));
        let cancelled = json!({"reason": "Cancelled", "indexes": "3"});
        assert_eq!(failed["failures"], json!([{"reason": "Error", "exitCode": 3, "indexes": "1-2"}, cancelled]));

        let spec = json!({"indexes": "0-3", "cancelled": "3", "reruns": 1});
        let again = after(spec.clone(), &failed, vec![]);
        assert_eq!((&again["failures"], &again["conditions"][0]["reason"]), (&json!([cancelled]), &json!("Active")));
        assert_eq!(again.get("recordedIndexes"), None);
        assert_eq!(after(spec, &again, vec![]), again);
    }

    #[test]
    fn causes_and_records_are_bounded_and_the_count_is_not() {
        let status =
            after(json!({"indexes": "0-999"}), &json!({}), (0..1000).map(|it| (it, exit(it as i32))).collect());
        assert_eq!((&status["failed"], &status["recordedIndexes"]), (&json!(1000), &json!("0-127")));
        assert_eq!(status["failures"].as_array().unwrap().len(), MOST_CAUSES);
    }
}
