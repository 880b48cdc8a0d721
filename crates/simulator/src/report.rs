//! How a replay went.

use roadstead_planner::{Time, Window};

use crate::{History, TraceJob};

/// In seconds. Without this floor, the shortest jobs would decide the mean slowdown.
const SLOWDOWN_BOUND: f64 = 10.0;

/// The outcome of a replay. Waits and slowdowns are those of the jobs that finished, and times are in seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// How many jobs finished.
    pub jobs: usize,
    /// The longest time from a job's submission to the start of the run that finished it.
    pub max_wait: f64,
    /// The jobs that could never start.
    pub unstarted: Vec<Unstarted>,
    /// How many jobs stated no limit, and were cut to their queue's.
    pub cut: usize,
    /// How many times a running job was stopped, to run again from its start.
    pub displacements: usize,
    /// How many windows of reservations opened.
    pub windows: usize,
    /// How many of them had all of their processors from their first instant to their last.
    pub windows_on_time: usize,
    /// From the first submission to the end of the last job.
    pub span: Window,
    /// The load over time.
    pub history: History,
    processors: u32,
    total_wait: f64,
    total_slowdown: f64,
    /// In processor-seconds.
    work_done: f64,
    work_lost: f64,
}

/// Some jobs that could never start, for one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unstarted {
    /// Why, as a sentence.
    pub cause: String,
    /// How many.
    pub jobs: usize,
    /// The line of the first.
    pub line: usize,
}

impl Report {
    pub(crate) fn new(processors: u32, start: Time) -> Self {
        Self {
            jobs: 0,
            max_wait: 0.0,
            unstarted: Vec::new(),
            cut: 0,
            displacements: 0,
            windows: 0,
            windows_on_time: 0,
            span: Window { start, end: start },
            history: History::default(),
            processors,
            total_wait: 0.0,
            total_slowdown: 0.0,
            work_done: 0.0,
            work_lost: 0.0,
        }
    }

    /// The mean of `max(1, (wait + run time) / max(run time, 10 s))`.
    pub fn bounded_slowdown(&self) -> f64 {
        ratio(self.total_slowdown, self.jobs as f64)
    }

    /// The mean wait.
    pub fn mean_wait(&self) -> f64 {
        ratio(self.total_wait, self.jobs as f64)
    }

    /// The share of the machine's time, over the span, that went to runs that finished.
    pub fn utilization(&self) -> f64 {
        ratio(self.work_done, self.capacity())
    }

    /// The share that went to runs that were stopped.
    pub fn lost_share(&self) -> f64 {
        ratio(self.work_lost, self.capacity())
    }

    /// The share that reservations held.
    pub fn reserved_share(&self) -> f64 {
        let reserved = self.history.averages(self.span, 1).iter().map(|load| load.reserved).sum();
        ratio(reserved, self.processors.into())
    }

    fn capacity(&self) -> f64 {
        f64::from(self.processors) * self.span.length().as_secs_f64()
    }

    pub(crate) fn count_finished(&mut self, job: &TraceJob, submitted: Time, run: Window) {
        let (wait, run_time) = (run.start.since(submitted).as_secs_f64(), job.run_time.as_secs_f64());
        self.jobs += 1;
        self.total_wait += wait;
        self.max_wait = self.max_wait.max(wait);
        self.total_slowdown += ((wait + run_time) / run_time.max(SLOWDOWN_BOUND)).max(1.0);
        self.work_done += f64::from(job.processors) * run_time;
        self.span.end = run.end;
    }

    pub(crate) fn count_displaced(&mut self, job: &TraceJob, run: Window) {
        self.displacements += 1;
        self.work_lost += f64::from(job.processors) * run.length().as_secs_f64();
    }

    pub(crate) fn count_unstarted(&mut self, job: &TraceJob, cause: String) {
        match self.unstarted.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.jobs += 1,
            None => self.unstarted.push(Unstarted { cause, jobs: 1, line: job.line }),
        }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
