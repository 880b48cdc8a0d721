//! Logs of a few jobs on ten processors.

use std::sync::Arc;

use anyhow::Result;
use roadstead_planner::{ClusterQueue, FlavorQuota, LocalQueue, QuotaConfig, ResourceGroup, Resources, Time, Window};
use roadstead_simulator::{Booking, Policy, Setup, SetupError, Trace, Windows};

use crate::{class, replay};

const HOUR: u64 = 3600;

/// Each job is its submit time, run time, processors and time asked, which is 0 if it asked for none.
fn trace(jobs: &[[u64; 4]]) -> Result<Trace> {
    let line = |[submitted, run, processors, asked]: &[u64; 4]| {
        format!("1 {submitted} -1 {run} -1 -1 -1 {processors} {asked} -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    Ok(Trace::parse(&jobs.iter().map(line).collect::<String>())?)
}

fn machine(policy: Policy) -> Setup {
    Setup { processors: 10, policy: Some(policy), ..Setup::default() }
}

/// From 09:00 to 12:00 on every day but the first so many, for ever.
#[derive(Debug)]
struct Mornings(i64);

impl Windows for Mornings {
    fn within(&self, span: Window) -> Vec<Window> {
        const HOUR: i64 = 3_600_000;
        let morning = |day| Window { start: Time((day * 24 + 9) * HOUR), end: Time((day * 24 + 12) * HOUR) };
        (self.0..=span.end.0 / (24 * HOUR)).map(morning).filter(|window| window.overlaps(span)).collect()
    }
}

fn with_mornings(from_day: i64, policy: Policy) -> Setup {
    let class = Booking { windows: Arc::new(Mornings(from_day)), ..class(4, []) };
    Setup { bookings: vec![class], no_borrowing: true, ..machine(policy) }
}

#[test]
fn each_policy_has_its_own_order() -> Result<()> {
    let trace = Trace::parse(include_str!("small.swf"))?;
    for (policy, waits, end) in [
        // All wait behind the second job.
        (Policy::Fifo, [0, 90, 180, 170, 210], 400),
        // The third starts at once, and keeps the second out until it ends.
        (Policy::BestEffort, [0, 210, 0, 70, 110], 320),
        // Only the fourth ends before the second is due.
        (Policy::Easy, [0, 90, 180, 0, 160], 400),
        // The fifth is the smallest and so goes first, and the third fits beside it.
        (Policy::Balanced, [0, 270, 60, 0, 60], 380),
    ] {
        let report = replay(&trace, &machine(policy))?;
        let waits = waits.map(f64::from);
        let slowdowns = waits.iter().zip([100.0, 100.0, 200.0, 50.0, 20.0]).map(|(wait, run)| (wait + run) / run);
        assert_eq!((report.jobs, report.mean_wait()), (5, waits.iter().sum::<f64>() / 5.0), "{policy}");
        assert_eq!(report.max_wait, waits.into_iter().fold(0.0, f64::max), "{policy}");
        assert!((report.bounded_slowdown() - slowdowns.sum::<f64>() / 5.0).abs() < 1e-9, "{policy}");
        assert_eq!(report.utilization(), 2470.0 / f64::from(10 * end), "{policy}");
    }
    Ok(())
}

#[test]
fn the_planner_never_learns_a_true_run_time() -> Result<()> {
    // The third job would be gone long before the second is due, but it does not say so.
    let trace = trace(&[[0, 100, 6, 100], [1, 10, 10, 10], [2, 1, 4, 500]])?;
    for policy in [Policy::Easy, Policy::Balanced] {
        assert_eq!(replay(&trace, &machine(policy))?.max_wait, 108.0, "{policy}");
    }
    Ok(())
}

#[test]
fn all_events_of_an_instant_come_before_its_plan() -> Result<()> {
    // Were a plan made after the first end alone, the last job would pass the wide one and hold it up.
    let trace = trace(&[[0, 100, 5, 100], [0, 100, 5, 100], [1, 10, 10, 10], [2, 900, 5, 900]])?;
    assert_eq!(replay(&trace, &machine(Policy::BestEffort))?.max_wait, 108.0);
    Ok(())
}

#[test]
fn a_job_wider_than_the_machine_is_reported_and_holds_up_no_other() -> Result<()> {
    let report = replay(&trace(&[[0, 5, 11, 5], [0, 5, 10, 5], [9, 5, 99, 5]])?, &machine(Policy::Fifo))?;
    let unstarted: Vec<_> = report.unstarted.iter().map(|it| (it.jobs, it.line)).collect();
    assert_eq!((report.jobs, report.max_wait, unstarted), (1, 0.0, vec![(2, 1)]));
    Ok(())
}

#[test]
fn a_borrower_that_is_still_there_runs_again_from_its_start() -> Result<()> {
    for (run_time, no_borrowing, wait, displacements) in
        [(500, false, 0.0, 0), (1500, false, 2000.0, 1), (500, true, 2000.0, 0)]
    {
        let setup = Setup { bookings: vec![class(4, [(1000, 2000)])], no_borrowing, ..machine(Policy::Easy) };
        let report = replay(&trace(&[[0, run_time, 8, 1500]])?, &setup)?;
        assert_eq!((report.max_wait, report.displacements), (wait, displacements), "{run_time} {no_borrowing}");
        assert_eq!(report.windows_on_time, usize::from(wait > 0.0));
        assert_eq!(report.lost_share(), displacements as f64 * 8000.0 / 35_000.0);
    }
    Ok(())
}

#[test]
fn the_class_goes_on_for_as_long_as_the_backlog() -> Result<()> {
    // Two such jobs fit between two mornings, and one of 11 hours. The longer backlog outlasts what is first booked.
    for (jobs, hours, days) in [(40, 10, 20), (800, 11, 800)] {
        let trace = trace(&vec![[0, hours * HOUR, 10, hours * HOUR]; jobs])?;
        let report = replay(&trace, &with_mornings(0, Policy::Fifo))?;
        assert_eq!((report.jobs, report.windows, report.windows_on_time), (jobs, days, days));
    }
    Ok(())
}

#[test]
fn a_job_that_fits_between_no_two_windows_is_reported_and_holds_up_no_other() -> Result<()> {
    let small = [1, HOUR, 1, HOUR];
    let cases = [
        ("it asks for too long", 0, vec![[0, HOUR, 7, 22 * HOUR], small], (1, vec![1])),
        ("it just fits", 0, vec![[0, HOUR, 7, 21 * HOUR], small], (2, vec![])),
        ("it fits beside the class", 0, vec![[0, 99 * HOUR, 6, 99 * HOUR], small], (2, vec![])),
        ("it borrows, and would be stopped every day", 0, vec![[0, 22 * HOUR, 7, 0], small], (1, vec![1])),
        ("it misses its only gap", 1, vec![[0, 30 * HOUR, 10, 30 * HOUR]; 2], (1, vec![2])),
        ("it borrows, and misses its only gap", 1, vec![[0, 30 * HOUR, 10, 0]; 2], (1, vec![2])),
    ];
    for (name, from_day, jobs, expected) in cases {
        for policy in [Policy::Fifo, Policy::BestEffort, Policy::Easy, Policy::Balanced] {
            let report = replay(&trace(&jobs)?, &with_mornings(from_day, policy))?;
            let too_long = report.unstarted.iter().filter(|it| it.cause.contains("between the windows"));
            assert_eq!((report.jobs, too_long.map(|it| it.line).collect()), expected, "{name}, {policy}");
            assert!(report.max_wait <= (12 * HOUR) as f64, "{name}, {policy}: {}", report.max_wait);
        }
    }
    Ok(())
}

#[test]
fn a_long_job_waits_out_a_reservation_that_ends() -> Result<()> {
    let term = class(4, (0..100).map(|day| (day * 86_400, day * 86_400 + 60)));
    let setup = Setup { bookings: vec![term], no_borrowing: true, ..machine(Policy::Balanced) };
    assert_eq!(replay(&trace(&[[0, HOUR, 10, 48 * HOUR]])?, &setup)?.max_wait, 99.0 * 86_400.0 + 60.0);
    Ok(())
}

#[test]
fn a_job_that_asked_for_no_time_has_no_limit() -> Result<()> {
    // The third job would be gone long before the second is due, but nobody can know that.
    let trace = trace(&[[0, 100, 6, 0], [1, 10, 10, 0], [2, 1, 4, 0]])?;
    for policy in [Policy::Easy, Policy::Balanced] {
        let report = replay(&trace, &machine(policy))?;
        assert_eq!((report.jobs, report.max_wait), (3, 108.0), "{policy}");
    }
    Ok(())
}

#[test]
fn reservations_that_overbook_the_machine_are_refused() -> Result<()> {
    let setup = Setup { bookings: vec![class(6, [(10, 30)]), class(5, [(20, 40)])], ..machine(Policy::Easy) };
    assert!(matches!(replay(&trace(&[[0, 1, 1, 1]])?, &setup), Err(SetupError::Refused { .. })));
    Ok(())
}

#[test]
fn the_largest_values_overflow_nothing() -> Result<()> {
    let most = 10_000_000_000;
    let trace = trace(&[[most, most, u32::MAX.into(), most]; 3])?;
    for policy in [Policy::Fifo, Policy::BestEffort, Policy::Easy, Policy::Balanced] {
        let report = replay(&trace, &Setup { processors: u32::MAX, ..machine(policy) })?;
        assert_eq!((report.jobs, report.max_wait), (3, 2e10), "{policy}");
    }
    Ok(())
}

#[test]
fn a_cap_holds_for_each_user_of_the_log() -> Result<()> {
    let flavor = FlavorQuota { name: "any".into(), nominal: Resources::parse([("cpu", "10")])?, ..Default::default() };
    let resource_groups = vec![ResourceGroup { covered_resources: vec!["cpu".into()], flavors: vec![flavor] }];
    let mut queue = ClusterQueue { resource_groups, ..ClusterQueue::default() };
    queue.users.cap = "jobs=1".parse()?;
    let door = LocalQueue { cluster_queue: "q".into(), ..LocalQueue::default() };
    let quota = QuotaConfig {
        flavors: [("any".into(), Default::default())].into(),
        cluster_queues: [("q".into(), queue)].into(),
        local_queues: [(("default".into(), "default".into()), door)].into(),
        ..QuotaConfig::default()
    };
    let mut trace = trace(&[[0, 100, 1, 100]; 3])?;
    trace.jobs[2].owner.user = Some(2);
    let report = replay(&trace, &Setup { quota: Some(quota), ..machine(Policy::BestEffort) })?;
    assert_eq!((report.jobs, report.max_wait), (3, 100.0));
    Ok(())
}
