//! What really happens on the machine: which jobs run until when, and whether reservations get their processors.
//!
//! It knows nothing of the planner, and does whatever it is told, so that a broken promise shows.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_planner::{Time, Window};

use crate::TraceJob;

pub(crate) struct Machine {
    processors: u64,
    /// By job.
    running: BTreeMap<usize, Run>,
    ends: BTreeSet<(Time, usize)>,
    /// The windows that have not opened, the next one last.
    ahead: Vec<Promise>,
    open: Vec<Promise>,
    /// How many windows have opened.
    pub windows: usize,
    /// How many of them lacked processors at some instant.
    pub windows_missed: usize,
    /// The processors that jobs run on.
    pub used: u64,
}

struct Run {
    start: Time,
    end: Time,
    processors: u64,
}

/// One window of one reservation.
struct Promise {
    span: Window,
    processors: u64,
    is_missed: bool,
}

impl Machine {
    pub fn new(processors: u32) -> Self {
        let (running, ends, ahead, open) = Default::default();
        Self { processors: processors.into(), running, ends, ahead, open, windows: 0, windows_missed: 0, used: 0 }
    }

    /// Takes note of more windows in which `processors` are reserved.
    pub fn expect(&mut self, processors: u32, windows: impl IntoIterator<Item = Window>) {
        let promise = |span| Promise { span, processors: processors.into(), is_missed: false };
        self.ahead.extend(windows.into_iter().map(promise));
        self.ahead.sort_by_key(|window| std::cmp::Reverse(window.span.start));
    }

    pub fn start(&mut self, index: usize, job: &TraceJob, now: Time) {
        let run = Run { start: now, end: now + job.run_time, processors: job.processors.into() };
        self.used += run.processors;
        self.ends.insert((run.end, index));
        self.running.insert(index, run);
    }

    /// Takes a job off the machine, and says when it had started.
    pub fn stop(&mut self, index: usize) -> Option<Time> {
        let run = self.running.remove(&index)?;
        self.used -= run.processors;
        self.ends.remove(&(run.end, index));
        Some(run.start)
    }

    /// Takes off a job whose time is up, if there is one.
    pub fn finish(&mut self, now: Time) -> Option<(usize, Time)> {
        let &(_, index) = self.ends.first().filter(|(end, _)| *end <= now)?;
        Some((index, self.stop(index)?))
    }

    pub fn jobs(&self) -> usize {
        self.running.len()
    }

    /// The processors that open windows hold.
    pub fn reserved(&self) -> u64 {
        self.open.iter().map(|window| window.processors).sum()
    }

    /// When the next job ends, or a window opens or closes.
    pub fn next_change(&self) -> Option<Time> {
        let closings = self.open.iter().map(|window| window.span.end);
        let opening = self.ahead.last().map(|window| window.span.start);
        closings.chain(opening).chain(self.ends.first().map(|(end, _)| *end)).min()
    }

    /// Opens and closes windows, and notes those that jobs are in the way of. Call it last at each instant.
    pub fn judge(&mut self, now: Time) {
        while let Some(window) = self.ahead.pop_if(|window| window.span.start <= now) {
            self.windows += usize::from(window.span.end > now);
            self.open.push(window);
        }
        self.open.retain(|window| window.span.end > now);
        if self.used + self.reserved() > self.processors {
            for window in &mut self.open {
                self.windows_missed += usize::from(!std::mem::replace(&mut window.is_missed, true));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_window_is_missed_if_a_job_is_in_its_way_at_any_instant() {
        for (start, run_time, processors, missed) in
            [(0, 1000, 7, 0), (0, 1001, 7, 1), (0, 5000, 6, 0), (1999, 1, 7, 1), (2000, 1, 7, 0)]
        {
            let run_time = Duration::from_millis(run_time);
            let (submitted, owner) = Default::default();
            let job = TraceJob { line: 1, submitted, processors, time_limit: None, run_time, owner };
            let mut machine = Machine::new(10);
            machine.expect(4, [Window { start: Time(1000), end: Time(2000) }]);
            for now in (0..3000).map(Time) {
                machine.finish(now);
                if now == Time(start) {
                    machine.start(0, &job, now);
                }
                machine.judge(now);
            }
            assert_eq!((machine.windows, machine.windows_missed), (1, missed), "{job:?} from {start}");
        }
    }
}
