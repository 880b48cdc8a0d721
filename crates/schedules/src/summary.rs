//! What a schedule's status should say, and which of its runs are no longer kept. Pure.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use roadstead_api::schedule::{HEALTHY_CONDITION, READY_CONDITION, RESERVED_CONDITION, RunPhase, ScheduleStatus};
use roadstead_api::timestamp::stored;

use crate::Problem;
use crate::definition::{Definition, Policy};
use crate::plan::Tally;
use crate::run::Run;

/// The status, reason and message of a condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    pub fn new(holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { holds, reason: reason.to_owned(), message: message.into() }
    }
}

/// What the status is made from.
pub(crate) struct Facts<'a> {
    pub definition: &'a Definition,
    pub tally: &'a Tally,
    /// Oldest first.
    pub runs: &'a [Arc<Run>],
    /// Why the last claim failed.
    pub fault: Option<&'a Problem>,
    pub reserved: Option<Verdict>,
}

impl Facts<'_> {
    pub fn status(self, now: Timestamp) -> ScheduleStatus {
        let (old, tally) = (&self.definition.status, self.tally.clone());
        let next = self.definition.in_force().and_then(|rules| Some(rules.due(tally.next_slot(rules)?)));
        let successes = self.runs.iter().map(|run| &run.status).filter(|status| status.phase == RunPhase::Succeeded);
        let successes = successes.map(|status| (status.finish_time.clone(), Some(status.duration.clone())));
        let known = (old.last_success_time.clone(), old.last_success_duration.clone());
        let (last_success_time, last_success_duration) =
            successes.fold(known, |last, other| if other.0 >= last.0 { other } else { last });

        let condition = |kind: &str, Verdict { holds, reason, message }| {
            let status = if holds { "True" } else { "False" }.to_owned();
            let since = old.condition(kind).filter(|old| old.status == status).map(|old| &old.last_transition_time);
            let last_transition_time = since.cloned().unwrap_or_else(|| stored(now));
            Condition {
                type_: kind.to_owned(),
                status,
                reason,
                message,
                last_transition_time,
                observed_generation: None,
            }
        };
        let healthy = self.healthy().map(|verdict| condition(HEALTHY_CONDITION, verdict));
        let conditions = [
            Some(condition(READY_CONDITION, self.ready(next))),
            healthy.or_else(|| old.condition(HEALTHY_CONDITION).cloned()),
            self.reserved.clone().map(|verdict| condition(RESERVED_CONDITION, verdict)),
        ];
        ScheduleStatus {
            observed_generation: self.definition.generation,
            conditions: conditions.into_iter().flatten().collect(),
            next_time: next.map(stored),
            active: self.runs.iter().filter(|run| !run.status.phase.is_finished()).count() as u32,
            last_success_time,
            last_success_duration,
            missed: tally.missed,
            last_miss: tally.last_miss,
            cursor: tally.cursor,
            last_request: tally.last_request,
        }
    }

    fn ready(&self, next: Option<Timestamp>) -> Verdict {
        match (&self.definition.rules, self.fault) {
            (Err(problem), _) | (_, Some(problem)) => Verdict::new(false, problem.reason, &problem.message),
            (Ok(rules), _) if rules.is_suspended => Verdict::new(false, "Suspended", "spec.suspend is true"),
            (Ok(_), _) if next.is_none() => {
                Verdict::new(false, "NeverFires", "No date in the next five years matches; check the day and the month")
            }
            (Ok(rules), _) => Verdict::new(true, "Scheduled", rules.advice.unwrap_or_default()),
        }
    }

    /// By the newest run that has anything to say.
    fn healthy(&self) -> Option<Verdict> {
        self.runs.iter().rev().find_map(|run| match (run.status.phase, run.status.reason.as_str()) {
            (RunPhase::Succeeded, _) => Some(Verdict::new(true, "Succeeded", format!("Run `{}` succeeded", run.name))),
            (_, "") => None,
            (_, reason) => Some(Verdict::new(false, reason, format!("Run `{}`: {}", run.name, run.status.message))),
        })
    }
}

/// The finished runs that are past the limits of history. `runs` has the oldest first.
pub(crate) fn surplus<'a>(runs: &'a [Arc<Run>], policy: &Policy) -> impl Iterator<Item = &'a Arc<Run>> {
    let newest_first = |succeeded: bool| {
        let finished = runs.iter().rev().filter(|run| run.status.phase.is_finished());
        finished.filter(move |run| (run.status.phase == RunPhase::Succeeded) == succeeded)
    };
    let old_successes = newest_first(true).skip(policy.keep_succeeded as usize);
    old_successes.chain(newest_first(false).skip(policy.keep_failed as usize))
}

#[cfg(test)]
mod tests {
    use roadstead_api::schedule::RunPhase::{Failed, Replaced, Running, Succeeded};
    use serde_json::json;

    use super::*;
    use crate::definition::tests::{at, definition};
    use crate::run::tests::run;

    fn status(definition: &Definition, runs: &[Arc<Run>], now: i64) -> ScheduleStatus {
        Facts { definition, tally: &Tally::stored(definition), runs, fault: None, reserved: None }.status(at(now))
    }

    #[test]
    fn readiness_says_why_no_slot_is_claimed() {
        for (spec, reason, next) in [
            (json!({}), "Scheduled", Some(stored(at(10)))),
            (json!({"suspend": true}), "Suspended", None),
            (json!({"schedule": "0 0 30 2 *"}), "NeverFires", None),
            (json!({"schedule": "0 0 32 2 *"}), "InvalidSchedule", None),
        ] {
            let status = status(&definition(spec), &[], 0);
            assert_eq!((&*status.conditions[0].reason, status.next_time), (reason, next));
        }
    }

    #[test]
    fn the_last_success_outlives_its_run_and_time_alone_changes_nothing() {
        let mut definition = definition(json!({}));
        definition.status = status(&definition, &[run(10, Succeeded), run(20, Running)], 21);
        assert_eq!((definition.status.last_success_time.clone(), definition.status.active), (Some(stored(at(11))), 1));
        assert_eq!(status(&definition, &[run(20, Running)], 25), definition.status);
    }

    #[test]
    fn successes_never_push_failures_out_of_the_history() {
        let runs = [(1, Failed), (2, Replaced), (3, Succeeded), (4, Succeeded), (5, Succeeded), (6, Running)];
        let runs = runs.map(|(slot, phase)| run(slot, phase));
        let policy = Policy { keep_succeeded: 2, keep_failed: 1, ..Policy::default() };
        assert_eq!(Vec::from_iter(surplus(&runs, &policy).map(|run| &run.name)), ["run-3", "run-1"]);
    }
}
