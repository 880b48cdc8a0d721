//! Which slots to claim now, and which are missed. Pure.
//!
//! Every slot up to the cursor is either claimed or counted as missed, and never both. The tally may be stored long
//! after the claims, or not at all: planning again from an older one gives the same count.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::schedule::{CatchUp, Cursor, Miss, MissReason, Overlap};
use roadstead_api::timestamp::{later, stored};

use crate::definition::{Definition, Rules};
use crate::run::Run;

/// The most runs of one schedule that may be unfinished.
pub(crate) const LONGEST_BACKLOG: usize = 100;

/// The most slots that one plan looks at, so that years of absence hold up no other schedule.
const SLOTS_A_PLAN: usize = 10_000;

/// How far a schedule's calendar and requests have been dealt with.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub cursor: Option<Cursor>,
    pub missed: u64,
    pub last_miss: Option<Miss>,
    pub last_request: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// In order.
    pub claims: Vec<Timestamp>,
    /// Holds once every claim is made.
    pub tally: Tally,
}

impl Tally {
    /// As the status has it.
    pub fn stored(definition: &Definition) -> Self {
        let status = &definition.status;
        // A ConfigMap has no generation. It counts from when it is loaded, since another scheduler may have had it.
        let is_new = status.conditions.is_empty() && definition.generation == Some(1);
        let start = definition.in_force().filter(|_| is_new).map(|rules| cursor(rules, definition.created));
        Self {
            cursor: status.cursor.clone().or(start),
            missed: status.missed,
            last_miss: status.last_miss.clone(),
            last_request: status.last_request.clone(),
        }
    }

    /// The first slot that has not been dealt with.
    pub fn next_slot(&self, rules: &Rules) -> Option<Timestamp> {
        rules.calendar.next_after(self.cursor.as_ref()?.time.0)
    }
}

pub(crate) fn plan(definition: &Definition, tally: &Tally, runs: &[Arc<Run>], now: Timestamp) -> Plan {
    let mut tally = tally.clone();
    let Some(rules) = definition.in_force() else {
        return Plan { claims: Vec::new(), tally: Tally { cursor: None, ..tally } };
    };
    let place = tally.cursor.as_ref().filter(|cursor| cursor.calendar == rules.calendar_text);
    let from = place.map_or(now, |cursor| cursor.time.0.max(definition.created));
    let due = rules.calendar.times_after(from).take_while(|slot| rules.due(*slot) <= now);
    let mut due = Vec::from_iter(due.take(SLOTS_A_PLAN));
    let has_more = due.len() == SLOTS_A_PLAN;
    due.truncate(if has_more { SLOTS_A_PLAN - LONGEST_BACKLOG } else { SLOTS_A_PLAN });
    tally.cursor = Some(cursor(rules, due.last().copied().unwrap_or(from)));

    let claimed = || runs.iter().filter(|run| !run.is_requested).map(|run| run.slot);
    due.retain(|slot| !claimed().any(|claimed| claimed == *slot));
    let newest = claimed().max();
    let is_in_time = |slot| rules.policy.starting_deadline.is_none_or(|limit| now <= later(rules.due(slot), limit));
    let open = due.iter().filter(|slot| !has_more && Some(**slot) > newest && is_in_time(**slot)).count();

    let in_the_way = runs.iter().filter(|run| !run.status.phase.is_finished() && !rules.policy.gives_up_on(run));
    let room = room(rules, in_the_way.count());
    let claims = due.split_off(due.len() - open.min(room));
    if let Some(slot) = due.last() {
        let reason = if open > 0 && room == 0 { MissReason::Overlap } else { MissReason::Late };
        tally.missed = tally.missed.saturating_add(due.len() as u64);
        tally.last_miss = Some(Miss { slot: stored(*slot), reason });
    }
    Plan { claims, tally }
}

/// How many slots may be claimed beside so many unfinished runs.
fn room(rules: &Rules, unfinished: usize) -> usize {
    match (rules.policy.catch_up, rules.policy.overlap) {
        (CatchUp::All, _) => LONGEST_BACKLOG.saturating_sub(unfinished),
        (CatchUp::Latest, Overlap::Forbid) => usize::from(unfinished == 0),
        (CatchUp::Latest, Overlap::Queue) => usize::from(unfinished < 2),
        (CatchUp::Latest, Overlap::Replace) => usize::from(unfinished < LONGEST_BACKLOG),
    }
}

fn cursor(rules: &Rules, time: Timestamp) -> Cursor {
    Cursor { calendar: rules.calendar_text.clone(), time: stored(time) }
}

#[cfg(test)]
mod tests {
    use roadstead_api::schedule::RunPhase::{self, Pending, Running, Succeeded};
    use serde_json::{Value, json};

    use super::*;
    use crate::definition::tests::{at, definition};
    use crate::run::tests::run;

    #[track_caller]
    fn check(spec: Value, runs: &[(i64, RunPhase)], now: i64, claims: &[i64], missed: Option<(u64, MissReason)>) {
        let (definition, runs) = (definition(spec), Vec::from_iter(runs.iter().map(|&(slot, phase)| run(slot, phase))));
        let plan = plan(&definition, &Tally::stored(&definition), &runs, at(now));
        assert_eq!(plan.claims, Vec::from_iter(claims.iter().copied().map(at)));
        assert_eq!(plan.tally.last_miss.map(|miss| (plan.tally.missed, miss.reason)), missed);
    }

    #[test]
    fn a_slot_is_claimed_once_it_is_due() {
        check(json!({}), &[], 9, &[], None);
        check(json!({}), &[], 10, &[10], None);
        check(json!({}), &[(10, Succeeded)], 15, &[], None);
        check(json!({"suspend": true}), &[], 50, &[], None);
    }

    #[test]
    fn catching_up() {
        check(json!({}), &[], 35, &[30], Some((2, MissReason::Late)));
        check(json!({"startingDeadline": "4s"}), &[], 35, &[], Some((3, MissReason::Late)));
        let all = |deadline| json!({"catchUp": "All", "overlap": "Queue", "startingDeadline": deadline});
        check(all("1h"), &[(10, Running)], 35, &[20, 30], None);
        check(all("15s"), &[], 35, &[20, 30], Some((1, MissReason::Late)));
        check(all("1h"), &[(20, Succeeded)], 35, &[30], Some((1, MissReason::Late)));
    }

    #[test]
    fn overlapping() {
        check(json!({}), &[(10, Running)], 20, &[], Some((1, MissReason::Overlap)));
        check(json!({"overlap": "Queue"}), &[(10, Running)], 20, &[20], None);
        check(json!({"overlap": "Queue"}), &[(10, Running), (20, Pending)], 30, &[], Some((1, MissReason::Overlap)));
        check(json!({"overlap": "Replace"}), &[(10, Running), (20, Pending)], 30, &[30], None);
    }

    #[test]
    fn an_edited_or_resumed_calendar_counts_from_then() {
        let first = definition(json!({}));
        for before in [json!({"schedule": "@every 1h"}), json!({"suspend": true}), json!({"schedule": "bad"})] {
            let before = definition(before);
            let tally = plan(&before, &Tally::stored(&before), &[], at(5)).tally;
            let Plan { claims, tally } = plan(&first, &tally, &[], at(95));
            assert_eq!((claims, tally.missed, tally.next_slot(first.in_force().unwrap())), (vec![], 0, Some(at(100))));
        }
    }

    #[test]
    fn a_long_absence_is_counted_in_steps() {
        let definition = definition(json!({"catchUp": "All", "overlap": "Queue"}));
        let mut step = Plan { claims: Vec::new(), tally: Tally::stored(&definition) };
        while step.claims.is_empty() {
            step = plan(&definition, &step.tally, &[], at(250_000));
        }
        assert_eq!((step.claims.len(), step.claims.last(), step.tally.missed), (100, Some(&at(250_000)), 24_900));
    }

    #[test]
    fn through_any_crashes_each_slot_is_claimed_or_missed_exactly_once() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let policies = [("Latest", "Forbid"), ("Latest", "Queue"), ("Latest", "Replace"), ("All", "Queue")];
            let (catch_up, overlap) = random.choice(policies).unwrap();
            let definition = definition(json!({"catchUp": catch_up, "overlap": overlap, "startingDeadline": "25s"}));
            let (mut saved, mut tally) = (Tally::stored(&definition), Tally::stored(&definition));
            let (mut runs, mut ever, mut now) = (Vec::<Arc<Run>>::new(), Vec::new(), 0);
            for _ in 0..60 {
                now += random.i64(0..45);
                let Plan { claims, tally: planned } = plan(&definition, &tally, &runs, at(now));
                let crashes = random.u8(..4) == 0;
                for slot in &claims[..if crashes { random.usize(..=claims.len()) } else { claims.len() }] {
                    ever.push(*slot);
                    runs.push(run(slot.as_second() - at(0).as_second(), Running));
                }
                tally = if crashes { saved.clone() } else { planned };
                for open in runs.iter_mut().filter(|_| random.bool()) {
                    *open = run(open.slot.as_second() - at(0).as_second(), Succeeded);
                }
                if !crashes && random.bool() {
                    saved = tally.clone();
                    runs.retain(|run| !run.status.phase.is_finished());
                    assert_eq!(ever.len() as u64 + saved.missed, now as u64 / 10, "seed {seed}");
                }
            }
            assert!(ever.is_sorted_by(|earlier, later| earlier < later), "seed {seed}");
        }
    }
}
