//! What is reserved of one node, or of one cohort's quota, over time.
//!
//! The jobs that run now only ever leave. So the instants that decide whether one more fits are those at which more is
//! reserved than at any earlier one: the *steps*. A year of daily windows has one step, and a question about it costs
//! what one window would.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::{Time, Window};

/// The least time that there is.
pub const INSTANT: Duration = Duration::from_millis(1);

pub type BookingId = usize;

/// Amounts by column of a cluster's room, or by line of quota.
pub type Load = Vec<(usize, i128)>;

/// What one reservation holds in some of its windows.
pub struct Stake {
    pub booking: BookingId,
    /// Sorted and disjoint.
    pub windows: Arc<[Window]>,
    pub load: Load,
}

#[derive(Clone)]
pub struct Step {
    pub at: Time,
    /// All that is held then.
    pub load: Load,
    /// The columns that are higher than at any earlier step.
    pub raised: Vec<usize>,
}

#[derive(Default)]
pub struct Timetable {
    stakes: Vec<Stake>,
    /// The steps from the present on. They hold until a window ends.
    ahead: OnceLock<Vec<Step>>,
}

impl Timetable {
    pub fn stakes(&self) -> &[Stake] {
        &self.stakes
    }

    pub fn add(&mut self, stake: Stake) {
        self.stakes.push(stake);
        self.expire();
    }

    pub fn remove(&mut self, booking: BookingId) {
        self.stakes.retain(|stake| stake.booking != booking);
        self.expire();
    }

    /// Says that a window has ended.
    pub fn expire(&mut self) {
        self.ahead.take();
    }

    /// The steps between the present and `until`. The first may lie before the present.
    pub fn ahead(&self, now: Time, until: Time) -> &[Step] {
        let steps = self.ahead.get_or_init(|| self.during(&[Window { start: now, end: Time::MAX }], None));
        &steps[..steps.partition_point(|step| step.at < until)]
    }

    /// The steps within `window`, which begins at the present or later.
    pub fn within(&self, window: Window, is_present: bool) -> Cow<'_, [Step]> {
        if is_present { self.ahead(window.start, window.end).into() } else { self.during(&[window], None).into() }
    }

    /// The steps within `windows`, leaving out one booking.
    pub fn during(&self, windows: &[Window], except: Option<BookingId>) -> Vec<Step> {
        let stakes = self.stakes.iter().filter(|stake| Some(stake.booking) != except);
        steps(stakes.map(Stake::as_use), windows)
    }

    /// The stakes that hold something at `time`.
    pub fn open_at(&self, time: Time) -> impl Iterator<Item = &Stake> {
        self.stakes.iter().filter(move |it| next_window(&it.windows, time).is_some_and(|window| window.contains(time)))
    }
}

impl Stake {
    pub fn as_use(&self) -> (&[Window], &Load) {
        (&self.windows, &self.load)
    }
}

impl Step {
    /// An instant at which nothing is held.
    pub fn empty(at: Time) -> Self {
        Self { at, load: Load::new(), raised: Vec::new() }
    }

    pub fn amount(&self, column: usize) -> i128 {
        self.load.iter().find(|(it, _)| *it == column).map_or(0, |(_, amount)| *amount)
    }
}

impl Window {
    /// The window that holds only `time`.
    pub(crate) fn at(time: Time) -> Self {
        Self { start: time, end: time + INSTANT }
    }
}

/// The steps of `uses` within `during`. Every list of windows is sorted and disjoint.
pub fn steps<'a>(uses: impl Iterator<Item = (&'a [Window], &'a Load)>, during: &[Window]) -> Vec<Step> {
    let mut changes: Vec<(Time, bool, &Load)> = Vec::new();
    let mut width = 0;
    for (windows, load) in uses {
        width = load.iter().map(|(column, _)| column + 1).fold(width, usize::max);
        for part in intersection(windows, during) {
            changes.extend([(part.start, true, load), (part.end, false, load)]);
        }
    }
    changes.sort_by_key(|(at, ..)| *at);

    let (mut level, mut peak, mut steps) = (vec![0; width], vec![0; width], Vec::new());
    for together in changes.chunk_by(|a, b| a.0 == b.0) {
        for &(_, begins, load) in together {
            load.iter().for_each(|&(column, amount)| level[column] += if begins { amount } else { -amount });
        }
        let mut raised = Vec::new();
        for &(column, _) in together.iter().filter(|(_, begins, _)| *begins).flat_map(|(.., load)| *load) {
            if level[column] > peak[column] {
                peak[column] = level[column];
                raised.push(column);
            }
        }
        if !raised.is_empty() {
            let load = level.iter().copied().enumerate().filter(|(_, amount)| *amount > 0).collect();
            steps.push(Step { at: together[0].0, load, raised });
        }
    }
    steps
}

/// The time that two sorted lists of disjoint windows have in common.
pub fn intersection<'a>(a: &'a [Window], b: &'a [Window]) -> impl Iterator<Item = Window> + 'a {
    let (few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.iter().flat_map(move |one| {
        let part = |other: &Window| Window { start: one.start.max(other.start), end: one.end.min(other.end) };
        overlapping(many, *one).iter().map(part)
    })
}

/// Those of `windows` that overlap `interval`.
pub fn overlapping(windows: &[Window], interval: Window) -> &[Window] {
    let later = &windows[windows.partition_point(|window| window.end <= interval.start)..];
    &later[..later.partition_point(|window| window.start < interval.end)]
}

/// The window that is open at `time`, or else the next.
pub fn next_window(windows: &[Window], time: Time) -> Option<Window> {
    windows.get(windows.partition_point(|window| window.end <= time)).copied()
}

/// Sorts windows, drops the empty ones and joins those that overlap.
pub fn tidy(windows: &[Window]) -> Vec<Window> {
    let mut tidy: Vec<Window> = windows.iter().copied().filter(|window| window.start < window.end).collect();
    tidy.sort_unstable();
    tidy.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    tidy
}
