//! Eleven months of the 100 processors of KTH's IBM SP2, from the Parallel Workloads Archive.

use std::io::Write as _;

use anyhow::Result;
use roadstead_simulator::{Booking, Policy, Report, Setup, Trace};

use crate::{class, replay};

const LOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/peer-data/traces/KTH-SP2.swf");
const HOUR: i64 = 3600;

/// The outcome, unless the log is absent.
fn outcome(policy: Policy, bookings: Vec<Booking>) -> Result<Option<Report>> {
    let Ok(text) = std::fs::read_to_string(LOG) else {
        // `eprintln!` would be captured, and so never shown for a test that passes.
        writeln!(std::io::stderr(), "skipped: there is no {LOG}")?;
        return Ok(None);
    };
    let report =
        replay(&Trace::parse(&text)?, &Setup { processors: 100, policy: Some(policy), bookings, ..Setup::default() })?;
    assert_eq!(report.jobs, 28_481);
    Ok(Some(report))
}

#[test]
fn easy_gives_the_published_slowdown() -> Result<()> {
    if let Some(report) = outcome(Policy::Easy, Vec::new())? {
        assert!((report.bounded_slowdown() / 92.6 - 1.0).abs() <= 0.01, "{}", report.bounded_slowdown());
    }
    Ok(())
}

#[test]
fn balanced_does_better_and_starves_no_job() -> Result<()> {
    if let Some(report) = outcome(Policy::Balanced, Vec::new())? {
        assert!(report.bounded_slowdown() <= 55.0, "{}", report.bounded_slowdown());
        assert!(report.max_wait <= (100 * HOUR) as f64, "{}", report.max_wait);
    }
    Ok(())
}

#[test]
fn a_class_on_every_weekday_starts_on_time() -> Result<()> {
    // The log starts at 14:00 on a Monday.
    let mornings = (1..336).filter(|day| day % 7 < 5).map(|day| (day * 24 + 9 - 14) * HOUR);
    let class = class(40, mornings.map(|start| (start, start + 3 * HOUR)));
    if let Some(report) = outcome(Policy::Balanced, vec![class])? {
        assert_eq!((report.windows, report.windows_on_time), (239, 239));
    }
    Ok(())
}
