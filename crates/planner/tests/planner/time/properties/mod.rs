//! What must hold of time after any history. The checker judges every plan of every test here.
//!
//! Each history comes from a seed, which a failure prints. `PLANNER_SEEDS=5000` tries more of them, and
//! `PLANNER_SEEDS=39..40` just one.

mod checker;
mod history;

use self::history::{History, Shape};
use super::*;

const STEPS: usize = 80;

const VARIED: &[Shape] = &[Shape::Anything, Shape::WithMaintenance];

fn for_each_history(shapes: &[Shape], test: impl Fn(&mut History)) {
    for_each_seed(|seed| shapes.iter().for_each(|shape| test(&mut History::new(seed, *shape))));
}

#[test]
fn no_instant_is_overbooked_and_borrowers_go_in_time() {
    for_each_history(VARIED, |it| {
        for _ in 0..STEPS {
            it.step();
            checker::check_windows_to_come(it);
        }
    });
}

#[test]
fn backfill_delays_neither_a_reservation_nor_the_first_job() {
    for_each_history(&[Shape::OneBackfillQueue, Shape::EasyQueues], |it| (0..STEPS).for_each(|_| it.step()));
}

#[test]
fn planning_again_changes_nothing() {
    for_each_history(VARIED, |it| {
        for _ in 0..STEPS {
            it.step();
            assert_eq!(it.planner.plan(it.now, usize::MAX), []);
        }
    });
}

#[test]
fn booking_the_windows_to_come_again_changes_nothing() {
    for_each_history(VARIED, |it| {
        for _ in 0..STEPS {
            it.step();
            let held = it.planner.all_held_room();
            it.roll();
            assert_eq!((it.planner.plan(it.now, usize::MAX), it.planner.all_held_room()), (Vec::new(), held));
        }
    });
}

#[test]
fn a_rebuilt_ledger_equals_the_running_one() {
    for_each_history(VARIED, |it| {
        for _ in 0..STEPS {
            it.step();
            let mut rebuilt = it.rebuild();
            let ledger = |planner: &Planner| {
                let risks: Vec<_> = it.reservations.iter().map(|(r, ..)| planner.risk(&r.key, it.now)).collect();
                let calendar = planner.calendar(Window { start: it.now, end: Time::MAX });
                (planner.all_held_room(), risks, calendar, planner.quota_view())
            };
            assert_eq!(ledger(&rebuilt), ledger(&it.planner));
            // Only the running planner remembers which room a preemptor waits for.
            if !it.preempts {
                assert_eq!(rebuilt.plan(it.now, usize::MAX), []);
            }
        }
    });
}

#[test]
fn estimates_come_true_when_jobs_run_to_their_limits() {
    for_each_history(&[Shape::OneBackfillQueue], |it| {
        (0..STEPS / 2).for_each(|_| it.step());
        let jobs: Vec<JobKey> = it.waiting.keys().cloned().collect();
        let estimates = it.planner.estimates(&jobs, it.now);
        it.run_to_the_limits();
        for (job, estimate) in jobs.iter().zip(estimates) {
            let start = it.starts.get(job).map_or(ExpectedStart::Blocked, |start| ExpectedStart::At(*start));
            assert_eq!(estimate.map(|estimate| estimate.start), Some(start), "{job}");
        }
    });
}
