//! The load on the machine over time.

use roadstead_planner::{Time, Window};

/// How busy the machine is, at an instant or on average.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// The processors that jobs run on.
    pub used: f64,
    /// The processors that reservations hold.
    pub reserved: f64,
    /// The jobs that wait.
    pub waiting: f64,
}

/// Every change of the [`Load`], from the first submission to the last event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(Vec<(Time, Load)>);

impl History {
    pub(crate) fn record(&mut self, now: Time, load: Load) {
        if self.0.last().is_none_or(|(_, last)| *last != load) {
            self.0.push((now, load));
        }
    }

    /// The average load in each of `parts` equal parts of `span`.
    pub fn averages(&self, span: Window, parts: usize) -> Vec<Load> {
        let part_length = (span.end.0 as f64 - span.start.0 as f64).max(1.0) / parts as f64;
        let place = |time: Time| ((time.0 as f64 - span.start.0 as f64) / part_length).clamp(0.0, parts as f64);
        let ends = self.0.iter().skip(1).map(|(time, _)| *time).chain([span.end]);
        let mut averages = vec![Load::default(); parts];
        for ((start, load), end) in self.0.iter().zip(ends) {
            let (start, end) = (place(*start), place(end));
            for (part, average) in averages.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
                let share = end.min(part as f64 + 1.0) - start.max(part as f64);
                average.used += share * load.used;
                average.reserved += share * load.reserved;
                average.waiting += share * load.waiting;
            }
        }
        averages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_counts_for_as_long_as_it_lasts() {
        let mut history = History::default();
        for (time, used) in [(0, 8.0), (150, 4.0), (175, 0.0), (900, 9.0)] {
            history.record(Time(time), Load { used, ..Load::default() });
        }
        let averages = history.averages(Window { start: Time(0), end: Time(300) }, 3);
        assert_eq!(averages.iter().map(|load| load.used).collect::<Vec<_>>(), [8.0, 5.0, 0.0]);
    }
}
