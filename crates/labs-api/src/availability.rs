//! How many machines an environment has to spare. It is advice: the ledger decides what is booked.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::{Counts, Environment, ScheduledEvent};
use roadstead_api::reservation::{HORIZON, Schedule, Window};
use roadstead_api::timestamp::later;
use roadstead_labs_core::{Meta as _, events};

/// For each template, its capacity less the most that events need at any moment of `wanted` from `now` on.
pub fn spare(environment: &Environment, booked: &[Arc<ScheduledEvent>], wanted: &Schedule, now: Timestamp) -> Counts {
    let Some(first) = wanted.next(now) else { return environment.spec.count_capacity.clone() };
    let from = first.start.max(now);
    // What repeats may do so for ever.
    let horizon = later(from, HORIZON);
    let windows = wanted.between(from, horizon);

    let mut changes: BTreeMap<&str, Vec<(Timestamp, i64)>> = BTreeMap::new();
    for event in booked.iter().filter(|event| events::is_active(event)) {
        let Some(counts) = event.spec.required_vms.get(environment.name()) else { continue };
        let Ok(schedule) = events::schedule(&event.spec) else { continue };
        for window in &windows {
            let (start, end) = (window.start.max(from), window.end);
            for taken in schedule.between(start, if event.spec.repeat.is_some() { end.min(horizon) } else { end }) {
                let overlap = Window { start: taken.start.max(start), end: taken.end.min(end) };
                for (template, &count) in counts.iter().filter(|(_, count)| **count > 0) {
                    changes.entry(template).or_default().extend([(overlap.start, count), (overlap.end, -count)]);
                }
            }
        }
    }

    let mut spare = environment.spec.count_capacity.clone();
    for (template, changes) in changes {
        spare.entry(template.to_owned()).and_modify(|left| *left = left.saturating_sub(peak(changes))).or_insert(0);
    }
    spare
}

fn peak(mut changes: Vec<(Timestamp, i64)>) -> i64 {
    // At one moment, ends sort before starts: a class can follow another on the same machines.
    changes.sort_unstable();
    let sums = changes.into_iter().scan(0i64, |sum, (_, change)| {
        *sum = sum.saturating_add(change);
        Some(*sum)
    });
    sums.max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use roadstead_api::hobbyfarm::{EnvironmentSpec, ScheduledEventSpec, Weekly};

    use super::*;

    /// From and to an hour of a day in March, and whether every week.
    type Times = (u32, u32, u32, bool);

    fn spec((day, from, to, repeats): Times) -> ScheduledEventSpec {
        let [start_time, end_time] = [from, to].map(|hour| format!("2027-03-{day:02}T{hour:02}:00:00Z"));
        ScheduledEventSpec { start_time, end_time, repeat: repeats.then(Weekly::default), ..Default::default() }
    }

    #[test]
    fn only_the_peak_within_the_wanted_times_counts() {
        let count_capacity = [("a".to_owned(), 10)].into();
        let environment = Environment::new("lab", EnvironmentSpec { count_capacity, ..Default::default() });
        let booked = [((2, 8, 10, true), 4), ((2, 10, 12, false), 5), ((16, 9, 11, false), 8), ((1, 1, 2, false), 9)];
        let booked = booked.map(|(times, count)| {
            let required_vms = [("lab".into(), [("a".into(), count), ("b".into(), 1)].into())].into();
            Arc::new(ScheduledEvent::new("event", ScheduledEventSpec { required_vms, ..spec(times) }))
        });
        let table = [
            ((2, 8, 12, false), 5, Some(0)),
            ((9, 9, 12, false), 6, Some(0)),
            ((9, 10, 12, false), 10, None),
            ((9, 9, 12, true), -2, Some(0)),
            ((1, 0, 23, false), 10, None),
        ];
        for (times, a, b) in table {
            let wanted = events::schedule(&spec(times)).unwrap();
            let spare = spare(&environment, &booked, &wanted, "2027-03-01T12:00:00Z".parse().unwrap());
            assert_eq!((spare["a"], spare.get("b").copied()), (a, b), "{times:?}");
        }
    }
}
