//! The loop: go to the next instant at which anything happens, tell the planner all of it, and do as it says.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_planner::{Decision, Demand, Job, JobKey, Planner, PodSet, QueueName, Time, Window};

use crate::diary::Diary;
use crate::machine::Machine;
use crate::setup::cpus;
use crate::{Load, Report, Setup, SetupError, Trace, TraceJob};

const NO_GAP: &str = "The job is too long to fit between the windows of the reservations";

/// Replays `trace`. Now and then `progress` is told how many of its jobs have been dealt with.
///
/// A job that is stopped leaves at once, and later runs again from its start. A job that can never start is reported
/// and taken out of the queue, so that it holds up no other.
pub fn replay(trace: &Trace, setup: &Setup, mut progress: impl FnMut(usize)) -> Result<Report, SetupError> {
    let start = setup.start + trace.jobs.first().map(|job| job.submitted).unwrap_or_default();
    let mut replay = Replay {
        trace,
        setup,
        planner: planner(setup)?,
        machine: Machine::new(setup.processors),
        diary: Diary::new(setup),
        arrived: 0,
        present: BTreeMap::new(),
        report: Report::new(setup.processors, start),
    };
    let mut previous = None;
    while let Some(now) = replay.next_instant(previous) {
        replay.finish_jobs(now);
        replay.diary.extend(now, &mut replay.planner, &mut replay.machine)?;
        replay.submit_jobs(now)?;
        while replay.plan(now) || replay.give_up_on_oldest(now) {}
        replay.observe(now);
        progress(replay.arrived - replay.present.len());
        previous = Some(now);
    }
    Ok(replay.into_report())
}

fn planner(setup: &Setup) -> Result<Planner, SetupError> {
    let planner = setup.planner();
    for queue in planner.queues() {
        if let QueueName::Cluster(name) | QueueName::Local { name, .. } = &queue
            && let Some(cause) = planner.queue_status(&queue).and_then(|status| status.inactive)
        {
            return Err(SetupError::InactiveQueue { queue: name.clone(), cause: cause.to_string() });
        }
    }
    Ok(planner)
}

struct Replay<'a> {
    trace: &'a Trace,
    setup: &'a Setup,
    planner: Planner,
    machine: Machine,
    diary: Diary<'a>,
    /// How many jobs of the trace have been submitted.
    arrived: usize,
    /// The jobs that wait or run.
    present: BTreeMap<JobKey, Present>,
    report: Report,
}

struct Present {
    /// Its place in the trace.
    index: usize,
    /// What the log says of it, within its queue's time limit.
    logged: TraceJob,
    /// What the planner is told.
    job: Job,
    /// For how long it must have its processors to itself in order to finish. A borrower only has to be done in time.
    stretch: Duration,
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
        let next = [arrival, self.machine.next_change(), wake].into_iter().flatten().min()?;
        Some(next.min(self.diary.next_extension()))
    }

    fn finish_jobs(&mut self, now: Time) {
        while let Some((index, start)) = self.machine.finish(now) {
            let key = key(index);
            self.planner.remove(&key);
            if let Some(Present { logged, .. }) = self.present.remove(&key) {
                self.report.count_finished(&logged, self.submitted(&logged), Window { start, end: now });
            }
        }
    }

    fn submit_jobs(&mut self, now: Time) -> Result<(), SetupError> {
        while let Some(logged) = self.trace.jobs.get(self.arrived).filter(|job| self.submitted(job) <= now) {
            let (index, mut logged) = (self.arrived, *logged);
            self.arrived += 1;
            if logged.processors > self.setup.processors {
                let cause = format!("The job is wider than the machine's {} processors", self.setup.processors);
                self.report.count_unstarted(&logged, cause);
                continue;
            }
            let (namespace, queue) = self.setup.queue_for(logged.line, logged.owner)?;
            let limit = logged.time_limit.or_else(|| self.setup.default_limit(namespace, queue));
            self.report.cut += usize::from(logged.cut_to(limit));
            let demand = Demand {
                pod_sets: vec![PodSet { count: 1, requests: cpus(logged.processors), ..PodSet::default() }],
                time_limit: logged.time_limit,
                never_borrows: self.setup.no_borrowing && logged.time_limit.is_some(),
                ..Demand::default()
            };
            let (key, stretch) = (key(index), limit.filter(|_| demand.never_borrows).unwrap_or(logged.run_time));
            let author = self.setup.author(logged.owner);
            let job = Job {
                queue: Some(queue.into()),
                author,
                ..Job::new(key.clone(), namespace, key.as_str(), now, demand)
            };
            self.present.insert(key.clone(), Present { index, logged, job, stretch });
            self.enqueue(&key, now);
        }
        Ok(())
    }

    fn enqueue(&mut self, key: &JobKey, now: Time) {
        if !self.give_up_if_too_long(key, now)
            && let Some(present) = self.present.get(key)
        {
            self.planner.submit(present.job.clone());
        }
    }

    /// A job may have missed the last gap that it fitted. It would wait beside the windows for ever.
    fn give_up_on_oldest(&mut self, now: Time) -> bool {
        let oldest = self.present.keys().next().filter(|_| self.machine.jobs() == 0).cloned();
        oldest.is_some_and(|oldest| self.give_up_if_too_long(&oldest, now))
    }

    fn give_up_if_too_long(&mut self, key: &JobKey, now: Time) -> bool {
        let is_too_long = self.present.get(key).is_some_and(|it| self.diary.leaves_no_gap(&it.job, it.stretch, now));
        is_too_long && self.give_up(key, NO_GAP.to_owned())
    }

    /// Takes a job out of the queue. Returns whether it was there.
    fn give_up(&mut self, key: &JobKey, cause: String) -> bool {
        self.planner.remove(key);
        self.present.remove(key).inspect(|it| self.report.count_unstarted(&it.logged, cause)).is_some()
    }

    /// Carries out one plan. Returns whether that gave the planner something new to work with.
    fn plan(&mut self, now: Time) -> bool {
        let mut has_news = false;
        for decision in self.planner.plan(now, usize::MAX) {
            match decision {
                Decision::Admit { job, .. } => {
                    if let Some(present) = self.present.get(&job) {
                        self.machine.start(present.index, &present.logged, now);
                    }
                }
                Decision::Preempt { victim, .. } => {
                    if let Some(present) = self.present.get(&victim)
                        && let Some(start) = self.machine.stop(present.index)
                    {
                        self.report.count_displaced(&present.logged, Window { start, end: now });
                        self.enqueue(&victim, now);
                        has_news = true;
                    }
                }
            }
        }
        for (job, reason) in self.planner.take_changed_reasons(usize::MAX) {
            has_news |= !reason.passes_by_itself() && self.give_up(&job, reason.to_string());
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
        for present in self.present.values() {
            let cause = "The job still waited when nothing was left to happen".to_owned();
            self.report.count_unstarted(&present.logged, cause);
        }
        self.report.windows = self.machine.windows;
        self.report.windows_on_time = self.machine.windows - self.machine.windows_missed;
        self.report
    }
}
