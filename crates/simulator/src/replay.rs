//! The loop: go to the next instant at which anything happens, tell the planner all of it, and do as it says.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_planner::{
    Cluster, ClusterFilter, Decision, Demand, Job, JobKey, Node, Options, PODS, Planner, PodSet, QueueName, Refusal,
    Reservation, ReservedRoom, Time, Window,
};

use crate::machine::Machine;
use crate::setup::cpus;
use crate::{Booking, Load, Report, Setup, SetupError, Trace, TraceJob};

/// The name of the one cluster, and of its one node.
const MACHINE: &str = "machine";

/// Replays `trace`. Now and then `progress` is told how many of its jobs have been dealt with.
///
/// A job that is stopped leaves at once, and later runs again from its start. A job that can never start is reported
/// and taken out of the queue, so that it holds up no other.
pub fn replay(trace: &Trace, setup: &Setup, mut progress: impl FnMut(usize)) -> Result<Report, SetupError> {
    let start = setup.start + trace.jobs.first().map(|job| job.submitted).unwrap_or_default();
    let mut replay = Replay {
        trace,
        setup,
        planner: planner(setup, start)?,
        machine: Machine::new(setup.processors, &setup.bookings),
        arrived: 0,
        present: BTreeMap::new(),
        report: Report::new(setup.processors, start),
    };
    let mut previous = None;
    while let Some(now) = replay.next_instant(previous) {
        replay.finish_jobs(now);
        replay.submit_jobs(now)?;
        while replay.plan(now) {}
        replay.observe(now);
        progress(replay.arrived - replay.present.len());
        previous = Some(now);
    }
    Ok(replay.into_report())
}

fn planner(setup: &Setup, now: Time) -> Result<Planner, SetupError> {
    // A simulated job is gone the moment that it is told to stop.
    let mut planner = Planner::new(Options { margin: Duration::ZERO, ..Options::default() });
    let mut allocatable = cpus(setup.processors);
    allocatable.set(PODS, setup.processors.into());
    planner.put_cluster(Cluster::new(MACHINE));
    planner.put_node(&MACHINE.into(), Node { name: MACHINE.into(), allocatable, ready: true, ..Node::default() });
    planner.set_quota(setup.effective_quota());
    for queue in planner.queues() {
        if let QueueName::Cluster(name) | QueueName::Local { name, .. } = &queue
            && let Some(cause) = planner.queue_status(&queue).and_then(|status| status.inactive)
        {
            return Err(SetupError::InactiveQueue { queue: name.clone(), cause: cause.to_string() });
        }
    }
    for (index, booking) in setup.bookings.iter().enumerate() {
        let reservation = reservation(setup, index, booking);
        let refused = |refusal: Refusal| SetupError::Refused { name: booking.name.clone(), cause: refusal.to_string() };
        let placement = planner.propose(&reservation, now).map_err(refused)?;
        planner.book(reservation, placement, now);
    }
    Ok(planner)
}

fn reservation(setup: &Setup, index: usize, booking: &Booking) -> Reservation {
    let (namespace, queue) = setup.charged_for(booking).unzip();
    let slot = PodSet { count: 1, requests: cpus(booking.processors), ..PodSet::default() };
    Reservation {
        key: index.to_string().into(),
        namespace: namespace.unwrap_or(MACHINE).to_owned(),
        name: booking.name.clone(),
        queue: queue.map(str::to_owned),
        windows: booking.windows.clone(),
        room: ReservedRoom::Pods { pod_sets: vec![slot], clusters: ClusterFilter::default() },
    }
}

struct Replay<'a> {
    trace: &'a Trace,
    setup: &'a Setup,
    planner: Planner,
    machine: Machine,
    /// How many jobs of the trace have been submitted.
    arrived: usize,
    /// The jobs that wait or run, with their places in the trace.
    present: BTreeMap<JobKey, (usize, Job)>,
    report: Report,
}

/// The planner breaks ties by name, so these sort as the trace does.
fn key(index: usize) -> JobKey {
    format!("{index:010}").into()
}

impl Replay<'_> {
    fn submitted(&self, job: &TraceJob) -> Time {
        self.setup.start + job.submitted
    }

    fn next_instant(&self, previous: Option<Time>) -> Option<Time> {
        let arrival = self.trace.jobs.get(self.arrived).map(|job| self.submitted(job));
        let Some(previous) = previous else { return arrival };
        if arrival.is_none() && self.present.is_empty() {
            return None;
        }
        let wake = self.planner.next_wake().filter(|wake| *wake > previous);
        [arrival, self.machine.next_change(), wake].into_iter().flatten().min()
    }

    fn finish_jobs(&mut self, now: Time) {
        while let Some((index, start)) = self.machine.finish(now) {
            let (key, job) = (key(index), &self.trace.jobs[index]);
            self.planner.remove(&key);
            self.present.remove(&key);
            self.report.count_finished(job, self.submitted(job), Window { start, end: now });
        }
    }

    fn submit_jobs(&mut self, now: Time) -> Result<(), SetupError> {
        while let Some(logged) = self.trace.jobs.get(self.arrived).filter(|job| self.submitted(job) <= now) {
            let index = self.arrived;
            self.arrived += 1;
            if logged.processors > self.setup.processors {
                let cause = format!("The job is wider than the machine's {} processors", self.setup.processors);
                self.report.count_unstarted(logged, cause);
                continue;
            }
            let (namespace, queue) = self.setup.queue_for(logged.line, logged.owner)?;
            let pod = PodSet { count: 1, requests: cpus(logged.processors), ..PodSet::default() };
            let demand = Demand {
                pod_sets: vec![pod],
                time_limit: Some(logged.time_limit),
                never_borrows: self.setup.no_borrowing,
                ..Demand::default()
            };
            let key = key(index);
            let job = Job { queue: Some(queue.into()), ..Job::new(key.clone(), namespace, key.as_str(), now, demand) };
            self.planner.submit(job.clone());
            self.present.insert(key, (index, job));
        }
        Ok(())
    }

    /// Carries out one plan. Returns whether that gave the planner something new to work with.
    fn plan(&mut self, now: Time) -> bool {
        let mut has_news = false;
        for decision in self.planner.plan(now, usize::MAX) {
            match decision {
                Decision::Admit { job, .. } => {
                    if let Some(&(index, _)) = self.present.get(&job) {
                        self.machine.start(index, &self.trace.jobs[index], now);
                    }
                }
                Decision::Preempt { victim, .. } => {
                    if let Some((index, job)) = self.present.get(&victim)
                        && let Some(start) = self.machine.stop(*index)
                    {
                        self.report.count_displaced(&self.trace.jobs[*index], Window { start, end: now });
                        self.planner.submit(job.clone());
                        has_news = true;
                    }
                }
            }
        }
        for (job, reason) in self.planner.take_changed_reasons(usize::MAX) {
            if !reason.passes_by_itself()
                && let Some((index, _)) = self.present.remove(&job)
            {
                self.report.count_unstarted(&self.trace.jobs[index], reason.to_string());
                self.planner.remove(&job);
                has_news = true;
            }
        }
        has_news
    }

    fn observe(&mut self, now: Time) {
        let machine = &mut self.machine;
        machine.judge(now);
        let waiting = (self.present.len() - machine.jobs()) as f64;
        self.report
            .history
            .record(now, Load { used: machine.used as f64, reserved: machine.reserved() as f64, waiting });
    }

    fn into_report(mut self) -> Report {
        for (index, _) in self.present.values() {
            let cause = "The job still waited when nothing was left to happen".to_owned();
            self.report.count_unstarted(&self.trace.jobs[*index], cause);
        }
        self.report.windows = self.machine.windows;
        self.report.windows_on_time = self.machine.windows - self.machine.windows_missed;
        self.report
    }
}
