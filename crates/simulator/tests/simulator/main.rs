//! Whole replays: small logs whose outcomes can be worked out on paper, and a real one with published figures.

mod kth;
mod small;

use std::sync::Arc;

use roadstead_planner::{Time, Window};
use roadstead_simulator::{Booking, Report, Setup, SetupError, Trace};

fn replay(trace: &Trace, setup: &Setup) -> Result<Report, SetupError> {
    roadstead_simulator::replay(trace, setup, |_| {})
}

/// Each window is a start and an end in seconds.
fn class(processors: u32, windows: impl IntoIterator<Item = (i64, i64)>) -> Booking {
    let windows = windows.into_iter().map(|(start, end)| Window { start: Time(start * 1000), end: Time(end * 1000) });
    Booking {
        name: "class".into(),
        queue: Some(("lab".into(), "teaching".into())),
        processors,
        windows: Arc::new(windows.collect::<Vec<_>>()),
    }
}
