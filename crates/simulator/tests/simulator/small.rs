//! Logs of a few jobs on ten processors.

use anyhow::Result;
use roadstead_simulator::{Policy, Setup, SetupError, Trace};

use crate::{class, replay};

/// Each job is its submit time, run time, processors and time asked.
fn trace(jobs: &[[u64; 4]]) -> Result<Trace> {
    let line = |[submitted, run, processors, asked]: &[u64; 4]| {
        format!("1 {submitted} -1 {run} -1 -1 -1 {processors} {asked} -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    Ok(Trace::parse(&jobs.iter().map(line).collect::<String>())?)
}

fn machine(policy: Policy) -> Setup {
    Setup { processors: 10, policy: Some(policy), ..Setup::default() }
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
