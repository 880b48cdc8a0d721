//! Random histories of jobs and reservations on a small fleet, with jobs that end, and stop when they are told.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::super::*;
use super::checker;

/// The longest that a job here takes to stop, in minutes. Nothing is booked at shorter notice.
const LONGEST_NOTICE: u64 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Several queues of any kind, and jobs of any kind.
    Anything,
    /// The same, and nodes are taken down for maintenance.
    WithMaintenance,
    /// One backfill queue, whose jobs all have limits and never borrow.
    OneBackfillQueue,
    /// Three `easy` queues of such jobs, which share the nodes.
    EasyQueues,
}

impl Shape {
    pub fn is_varied(self) -> bool {
        matches!(self, Self::Anything | Self::WithMaintenance)
    }
}

#[derive(Clone)]
pub struct Run {
    pub job: Job,
    pub allocation: Allocation,
    /// When its pods are gone.
    pub until: Time,
    pub is_stopping: bool,
}

pub struct History {
    rng: Rng,
    pub shape: Shape,
    pub options: Options,
    pub config: QuotaConfig,
    pub preempts: bool,
    /// The cluster and CPUs of each node.
    pub nodes: BTreeMap<String, (ClusterName, u64)>,
    pub planner: Planner,
    pub now: Time,
    pub waiting: BTreeMap<JobKey, Job>,
    pub running: BTreeMap<JobKey, Run>,
    /// Each with the time at which it was booked.
    pub reservations: Vec<(Reservation, ReservationPlacement, Time)>,
    pub starts: BTreeMap<JobKey, Time>,
    jobs_end_early: bool,
    names: usize,
}

impl History {
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut rng = Rng::with_seed(seed);
        let is_varied = shape.is_varied();
        let options = match is_varied {
            true => Options { hold_lead: minutes(rng.u64(..3)), margin: minutes(rng.u64(..2)), ..Options::default() },
            false => instant(),
        };
        let cluster = |rng: &mut Rng| ClusterName::from(if is_varied && rng.bool() { "east" } else { "west" });
        let nodes = (0..rng.u32(1..5)).map(|index| (format!("n{index}"), (cluster(&mut rng), rng.u64(4..9)))).collect();

        let preempts = is_varied && rng.u8(..4) == 0;
        let mut config = match shape {
            Shape::Anything | Shape::WithMaintenance => queues(&[("lab/a", "6"), ("lab/b", "8"), ("c", "8")]),
            Shape::OneBackfillQueue => queues(&[("a", if rng.bool() { "12" } else { "100" })]),
            Shape::EasyQueues => queues(&[("a", "9"), ("b", "12"), ("c", "100")]),
        };
        for queue in config.cluster_queues.values_mut() {
            let orders = [Some(Backfill::Easy), Some(Backfill::Balanced), None, None];
            queue.time.backfill = orders[rng.usize(..if is_varied { 4 } else { 2 })];
            if shape == Shape::EasyQueues {
                queue.time.backfill = Some(Backfill::Easy);
            }
            queue.strategy =
                if rng.u8(..4) == 0 { QueueingStrategy::StrictFifo } else { QueueingStrategy::BestEffortFifo };
            if preempts {
                queue.preemption.within_cluster_queue = PreemptionPolicy::LowerPriority;
                queue.preemption.reclaim_within_cohort = PreemptionPolicy::Any;
            }
        }
        // What is printed is shown only if the test fails.
        println!("seed {seed}: {nodes:?}, hold {:?}, margin {:?}", options.hold_lead, options.margin);
        config
            .cluster_queues
            .iter()
            .for_each(|(name, it)| println!("{name}: {:?} {:?}", it.time.backfill, it.strategy));
        let (now, waiting, running, reservations, starts, names) = Default::default();
        let (planner, jobs_end_early) = (Planner::new(options), true);
        let mut history = Self {
            rng,
            shape,
            options,
            config,
            preempts,
            nodes,
            planner,
            now,
            waiting,
            running,
            reservations,
            starts,
            jobs_end_early,
            names,
        };
        history.planner = history.rebuild();
        history
    }

    /// A planner that is told only what is stored on the objects, in an order of its own.
    pub fn rebuild(&mut self) -> Planner {
        let mut planner = Planner::new(self.options);
        let mut parts = [0, 1, 2, 3];
        self.rng.shuffle(&mut parts);
        for part in parts {
            match part {
                0 => planner.set_quota(self.config.clone()),
                1 => self.nodes.iter().for_each(|(name, (cluster, cpus))| {
                    planner.put_cluster(Cluster::new(cluster.clone()));
                    planner.put_node(cluster, node(name, &cpus.to_string()));
                }),
                2 => self
                    .reservations
                    .iter()
                    .for_each(|(it, placement, _)| planner.book(it.clone(), placement.clone(), self.now)),
                _ => self.running.values().for_each(|run| {
                    planner.restore(run.job.clone(), from_json(json!(run.allocation)));
                    if run.is_stopping {
                        planner.stopping(&run.job.key);
                    }
                }),
            }
        }
        self.waiting.values().for_each(|job| planner.submit(job.clone()));
        planner
    }

    /// Lets some time pass, and then something happen.
    pub fn step(&mut self) {
        let until = self.now + minutes(self.rng.u64(..8));
        self.run_until(until);
        self.names += 1;
        match self.rng.u8(..20) {
            0..4 => self.reserve(),
            4 if !self.reservations.is_empty() => {
                let (cancelled, ..) = self.reservations.swap_remove(self.rng.usize(..self.reservations.len()));
                println!("{:?} cancel {}", self.now, cancelled.key);
                self.planner.cancel(&cancelled.key);
            }
            _ => {
                let job = self.job();
                println!("{:?} {}", self.now, describe(&job));
                self.waiting.insert(job.key.clone(), job.clone());
                self.planner.submit(job);
            }
        }
        self.plan();
    }

    /// Books every reservation again with the windows that are not over, as is done when a repeating one is extended.
    pub fn roll(&mut self) {
        for (reservation, placement, _) in &self.reservations {
            let mut rolled = reservation.clone();
            rolled.windows.retain(|window| window.end > self.now);
            self.planner.book(rolled, placement.clone(), self.now);
        }
    }

    pub fn run_to_the_limits(&mut self) {
        self.jobs_end_early = false;
        self.running.values_mut().for_each(|run| run.until = run.allocation.end.expect("a limit"));
        self.run_until(self.now + minutes(10_000));
    }

    fn run_until(&mut self, until: Time) {
        loop {
            let ends = self.running.values().map(|run| run.until);
            let next = ends.chain(self.planner.next_wake()).fold(until, Time::min);
            self.now = self.now.max(next);
            self.plan();
            if next == until {
                break;
            }
        }
    }

    /// Plans until no job has left since the last plan.
    fn plan(&mut self) {
        loop {
            for (key, run) in self.running.extract_if(.., |_, run| run.until <= self.now) {
                println!("{:?} {key} is gone", self.now);
                if run.is_stopping {
                    self.planner.submit(run.job.clone());
                    self.waiting.insert(key, run.job);
                } else {
                    self.planner.remove(&key);
                }
            }
            for decision in self.planner.plan(self.now, usize::MAX) {
                println!("{:?} {decision:?}", self.now);
                checker::check_decision(self, &decision);
                self.carry_out(decision);
            }
            if self.running.values().all(|run| run.until > self.now) {
                return checker::check_the_present(self);
            }
        }
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Admit { job: key, allocation } => {
                let job = self.waiting.remove(&key).expect("a waiting job");
                let early = Some(self.now + minutes(self.rng.u64(1..90))).filter(|_| self.jobs_end_early);
                let until = allocation.end.into_iter().chain(early).min().expect("an end");
                self.starts.insert(key.clone(), self.now);
                self.running.insert(key, Run { job, allocation, until, is_stopping: false });
            }
            Decision::Preempt { victim, .. } => {
                let run = self.running.get_mut(&victim).expect("a running job");
                run.until = run.until.min(self.now + run.job.demand.grace + self.options.margin);
                run.is_stopping = true;
            }
        }
    }

    fn queue(&mut self) -> String {
        self.rng.choice(self.config.cluster_queues.keys()).expect("a queue").clone()
    }

    fn pods(&mut self) -> PodSet {
        pods(self.rng.u32(1..4), &self.rng.u8(1..4).to_string())
    }

    fn job(&mut self) -> Job {
        let job = gang(&format!("j{:03}", self.names), [self.pods()]).queue(&self.queue());
        let mut job = Job { created: self.now, ..job.limit(self.rng.u64(1..60)) };
        if !self.shape.is_varied() {
            return job.never_borrows();
        }
        if let Some((reservation, ..)) = self.rng.choice(&self.reservations).filter(|_| self.rng.u8(..4) == 0) {
            job = Job { queue: reservation.queue.clone().or(job.queue.clone()), ..job.joins(&reservation.name) };
        }
        job.priority(self.rng.i32(0..5) / 4).grace(self.rng.u64(..LONGEST_NOTICE)).with(|demand| {
            demand.never_borrows = self.rng.u8(..3) == 0;
            demand.time_limit = demand.time_limit.filter(|_| self.rng.u8(..3) > 0);
        })
    }

    fn reserve(&mut self) {
        let start = self.now.0.unsigned_abs() / 60_000 + 1 + LONGEST_NOTICE + self.rng.u64(..60);
        let (length, gap) = (self.rng.u64(5..30), self.rng.u64(..40));
        let starts = (0..self.rng.u64(1..4)).map(|index| start + index * (length + gap));
        let (name, windows) =
            (format!("r{}", self.names), starts.map(|start| (start, start + length)).collect::<Vec<_>>());
        let mut reservation = charged(&self.queue(), reservation(&name, self.pods(), &windows));
        if self.shape == Shape::WithMaintenance && self.rng.bool() {
            let (node, (cluster, _)) = self.rng.choice(&self.nodes).expect("a node");
            reservation.room = ReservedRoom::Maintenance { cluster: cluster.clone(), nodes: vec![node.clone()] };
        }
        match self.planner.propose(&reservation, self.now) {
            Ok(placement) => {
                println!("{:?} book {reservation:?} {placement:?}", self.now);
                self.planner.book(reservation.clone(), placement.clone(), self.now);
                self.reservations.push((reservation, placement, self.now));
            }
            Err(Refusal { earliest_start: Some(earliest), .. }) => {
                let shift = earliest.since(at(start));
                let windows =
                    reservation.windows.iter().map(|it| Window { start: it.start + shift, end: it.end + shift });
                let moved = Reservation { windows: windows.collect(), ..reservation.clone() };
                assert!(!shift.is_zero() && self.planner.propose(&moved, self.now).is_ok());
            }
            Err(_) => {}
        }
    }
}

fn describe(job: &Job) -> String {
    let Demand { pod_sets, time_limit, grace, never_borrows, reservation, .. } = &*job.demand;
    let terms = format!("limit {time_limit:?}, grace {grace:?}, never borrows {never_borrows}, joins {reservation:?}");
    format!(
        "{} in {:?} at {}: {}*{}, {terms}",
        job.key, job.queue, job.priority, pod_sets[0].count, pod_sets[0].requests
    )
}
