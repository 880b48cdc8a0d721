//! The figures of a replay, as data and as text.

use roadstead_simulator::{Dropped, Policy, Report, Setup, Trace};
use serde::Serialize;

use super::{counted, facts, length};

/// What `simulate` reports. Shares are of the machine's time, from 0 to 1.
#[derive(Serialize)]
pub struct Simulation {
    pub(super) jobs: usize,
    pub(super) bounded_slowdown: f64,
    mean_wait_s: f64,
    max_wait_s: f64,
    pub(super) utilization: f64,
    /// It is absent where each ClusterQueue has its own.
    pub(super) policy: Option<String>,
    pub(super) processors: u32,
    jobs_dropped: usize,
    jobs_cut: usize,
    jobs_without_limit: usize,
    jobs_never_started: usize,
    displacements: usize,
    lost_share: f64,
    pub(super) windows: usize,
    windows_on_time: usize,
    reserved_share: f64,
    #[serde(skip)]
    dropped: Dropped,
}

impl Simulation {
    pub fn new(trace: &Trace, setup: &Setup, report: &Report) -> Self {
        Self {
            jobs: report.jobs,
            bounded_slowdown: report.bounded_slowdown(),
            mean_wait_s: report.mean_wait(),
            max_wait_s: report.max_wait,
            utilization: report.utilization(),
            policy: setup.common_policy().as_ref().map(Policy::to_string),
            processors: setup.processors,
            jobs_dropped: trace.dropped.total(),
            jobs_cut: trace.cut + report.cut,
            jobs_without_limit: trace.jobs.iter().filter(|job| job.time_limit.is_none()).count(),
            jobs_never_started: report.unstarted.iter().map(|unstarted| unstarted.jobs).sum(),
            displacements: report.displacements,
            lost_share: report.lost_share(),
            windows: report.windows,
            windows_on_time: report.windows_on_time,
            reserved_share: report.reserved_share(),
            dropped: trace.dropped,
        }
    }

    pub fn text(&self) -> String {
        let time = |seconds: f64| length(seconds.round() as i64);
        let windows = format!("{} of {} on time", self.windows_on_time, counted(self.windows, "window"));
        let reserved = format!("{windows}, holding {} of the machine's time", percent(self.reserved_share));
        let stops = counted(self.displacements, "run");
        let displaced = format!("{stops}, losing {} of the machine's time", percent(self.lost_share));
        facts([
            ("Policy:", Some(self.policy.clone().unwrap_or_else(|| "each ClusterQueue's own".to_owned()))),
            ("Processors:", Some(self.processors.to_string())),
            ("Jobs:", Some(self.jobs.to_string())),
            ("Bounded slowdown:", Some(format!("{:.1}", self.bounded_slowdown))),
            ("Mean wait:", Some(time(self.mean_wait_s))),
            ("Longest wait:", Some(time(self.max_wait_s))),
            ("Utilization:", Some(percent(self.utilization))),
            ("Reservations:", (self.windows > 0).then_some(reserved)),
            ("Displaced:", (self.displacements > 0).then_some(displaced)),
            ("Never started:", (self.jobs_never_started > 0).then(|| counted(self.jobs_never_started, "job"))),
            ("No time asked:", (self.jobs_without_limit > 0).then(|| counted(self.jobs_without_limit, "job"))),
            ("Cut:", (self.jobs_cut > 0).then(|| format!("{}, to the time limit", counted(self.jobs_cut, "job")))),
            ("Dropped:", (self.jobs_dropped > 0).then(|| self.dropped.to_string())),
        ])
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
