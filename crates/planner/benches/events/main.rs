//! What one event costs, with the plan that follows it, on a full fleet and on a tenth of one.
//!
//! The cost is the thread's CPU time. As arguments, numbers of clusters choose other sizes, and `--preemption` or
//! `--no-preemption` only one of the two policies. `--reservations` books one for each queue, and `--backfill` makes
//! every queue balanced. With either, most jobs have time limits.

mod reservations;
mod workload;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use cpu_time::ThreadTime;
use fastrand::Rng;
use roadstead_planner::*;

use self::workload::{NODES_PER_CLUSTER, QUEUES_PER_CLUSTER, Users, WAITING_PER_QUEUE};

const EVENTS: usize = 100_000;
/// Events before measuring starts, for each cluster, so that the nodes are as fragmented as after long use.
const WARM_UP: usize = 2_000;

struct Bench {
    rng: Rng,
    now: Time,
    planner: Planner,
    users: Users,
    clusters: Vec<ClusterName>,
    queues: usize,
    jobs: HashMap<JobKey, Job>,
    /// Admitted jobs, some of which may have been preempted since.
    admitted: Vec<JobKey>,
    pods: HashMap<JobKey, (ClusterName, Vec<Pod>)>,
    /// What the clusters and the controller will report next, in order.
    consequences: VecDeque<Event>,
    admissions: usize,
    preemptions: usize,
    has_limits: bool,
}

enum Event {
    Submit(Job),
    Requeue(Job),
    Finish(JobKey),
    Bind(ClusterName, Box<Pod>),
    Unbind(ClusterName, String, String),
    Node(ClusterName, Node),
}

impl Bench {
    fn new(clusters: usize, preemption: bool) -> Self {
        let (mut rng, queues) = (Rng::with_seed(1), clusters * QUEUES_PER_CLUSTER);
        let mut planner = Planner::new(Options { fair_sharing: true, ..Options::default() });
        let clusters: Vec<ClusterName> = (0..clusters).map(|index| format!("cluster-{index}").into()).collect();
        for name in &clusters {
            planner.put_cluster(Cluster::new(name.clone()));
            (0..NODES_PER_CLUSTER).for_each(|index| planner.put_node(name, workload::node(index)));
        }
        let mut quota = workload::quota(queues, preemption);
        if has_flag("--backfill") {
            quota.cluster_queues.values_mut().for_each(|queue| queue.time.backfill = Some(Backfill::Balanced));
        }
        planner.set_quota(quota);
        if has_flag("--reservations") {
            let started = ThreadTime::now();
            let confirmed = reservations::book(&mut planner, queues, &clusters, &mut rng);
            println!("\n{confirmed} reservations confirmed in {:.1?}", started.elapsed());
        }
        let has_limits = has_flag("--backfill") || has_flag("--reservations");
        let users = Users::new(queues, &mut rng);
        let (now, jobs, admitted, pods, consequences, admissions, preemptions) = Default::default();
        Self {
            rng,
            now,
            planner,
            users,
            clusters,
            queues,
            jobs,
            admitted,
            pods,
            consequences,
            admissions,
            preemptions,
            has_limits,
        }
    }

    fn waiting(&self) -> usize {
        self.jobs.len() - self.pods.len()
    }

    /// Submits until the fleet is full and the backlog has its length.
    fn fill(&mut self) {
        while self.waiting() < self.queues * WAITING_PER_QUEUE || !self.consequences.is_empty() {
            let event = self.consequences.pop_front().unwrap_or_else(|| self.submission());
            self.handle(event);
        }
    }

    fn next_event(&mut self) -> Event {
        while self.consequences.is_empty() {
            let cluster = self.clusters[self.rng.usize(..self.clusters.len())].clone();
            let node = workload::node(self.rng.usize(..NODES_PER_CLUSTER));
            // Services that Roadstead does not queue come and go, at most one a node.
            let (namespace, name) = ("services".to_owned(), node.name.clone());
            match self.rng.u32(..100) {
                0..2 => return Event::Node(cluster, Node { cordoned: self.rng.u32(..20) == 0, ..node }),
                2..7 => return Event::Unbind(cluster, namespace, name),
                7..12 => {
                    let requests = workload::amounts(1, 1, 0);
                    return Event::Bind(
                        cluster,
                        Pod { namespace, name, node: node.name, requests, ..Pod::default() }.into(),
                    );
                }
                _ if self.waiting() < self.queues * WAITING_PER_QUEUE => return self.submission(),
                _ => {
                    let job = self.admitted.swap_remove(self.rng.usize(..self.admitted.len()));
                    if self.stop_pods(&job) {
                        self.jobs.remove(&job);
                        self.consequences.push_back(Event::Finish(job));
                    }
                }
            }
        }
        self.consequences.pop_front().expect("not empty")
    }

    fn submission(&mut self) -> Event {
        let mut job = self.users.job(self.rng.usize(..self.queues), self.now, &mut self.rng);
        if self.has_limits {
            reservations::add_terms(&mut job);
        }
        self.jobs.insert(job.key.clone(), job.clone());
        Event::Submit(job)
    }

    /// Returns what the planner spent on the event.
    fn handle(&mut self, event: Event) -> Duration {
        self.now.0 += 1;
        let started = ThreadTime::now();
        match event {
            Event::Submit(job) | Event::Requeue(job) => self.planner.submit(job),
            Event::Finish(job) => self.planner.remove(&job),
            Event::Bind(cluster, pod) => self.planner.put_pod(&cluster, *pod),
            Event::Unbind(cluster, namespace, name) => self.planner.remove_pod(&cluster, &namespace, &name),
            Event::Node(cluster, node) => self.planner.put_node(&cluster, node),
        }
        let decisions = self.planner.plan(self.now, usize::MAX);
        std::hint::black_box((self.planner.take_changed_reasons(64), self.planner.take_changed_queues()));
        std::hint::black_box(self.planner.take_changed_reservations());
        let spent = started.elapsed();
        decisions.into_iter().for_each(|decision| self.carry_out(decision));
        spent
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Admit { job, allocation } => {
                self.admissions += 1;
                let pods = pods_of(&self.jobs[&job], &allocation);
                self.consequences
                    .extend(pods.iter().map(|pod| Event::Bind(allocation.cluster.clone(), pod.clone().into())));
                self.pods.insert(job.clone(), (allocation.cluster, pods));
                self.admitted.push(job);
            }
            Decision::Preempt { victim, .. } => {
                self.preemptions += 1;
                if self.stop_pods(&victim) {
                    self.consequences.push_back(Event::Requeue(self.jobs[&victim].clone()));
                }
            }
        }
    }

    /// Returns whether the job was running.
    fn stop_pods(&mut self, job: &JobKey) -> bool {
        let Some((cluster, pods)) = self.pods.remove(job) else { return false };
        self.consequences.extend(pods.into_iter().map(|pod| Event::Unbind(cluster.clone(), pod.namespace, pod.name)));
        true
    }

    fn use_of_cpu(&self) -> f64 {
        let usage = self.clusters.iter().filter_map(|cluster| self.planner.cluster_usage(cluster));
        let (used, capacity) =
            usage.fold((0, 0), |sum, it| (sum.0 + it.used.get("cpu"), sum.1 + it.capacity.get("cpu")));
        100.0 * used as f64 / capacity as f64
    }
}

fn pods_of(job: &Job, allocation: &Allocation) -> Vec<Pod> {
    let mut pods = Vec::new();
    for (index, (set, planned)) in job.demand.pod_sets.iter().zip(&allocation.pod_sets).enumerate() {
        for node in planned.nodes.iter().flat_map(|(node, pods)| std::iter::repeat_n(node, *pods as usize)) {
            pods.push(Pod {
                namespace: job.namespace.clone(),
                name: format!("{}-{}", job.name, pods.len()),
                node: node.clone(),
                requests: set.requests.clone(),
                labels: set.constraints.labels.clone(),
                anti_affinity: set.constraints.pod_anti_affinity.clone(),
                owner: Some(PodOwner { job: job.key.clone(), pod_set: Some(index) }),
                ..Pod::default()
            });
        }
    }
    pods
}

/// Runs one size, prints its table, and returns the 99th percentile over all events.
fn measure(clusters: usize, preemption: bool) -> Duration {
    let mut bench = Bench::new(clusters, preemption);
    bench.fill();
    for _ in 0..WARM_UP * clusters {
        let event = bench.next_event();
        bench.handle(event);
    }

    (bench.admissions, bench.preemptions) = (0, 0);
    let mut costs: BTreeMap<&str, Vec<Duration>> = BTreeMap::new();
    for _ in 0..EVENTS {
        let event = bench.next_event();
        let kind = match event {
            Event::Submit(_) => "job submitted",
            Event::Requeue(_) => "job requeued",
            Event::Finish(_) => "job finished",
            Event::Bind(..) => "pod bound",
            Event::Unbind(..) => "pod gone",
            Event::Node(..) => "node changed",
        };
        let cost = bench.handle(event);
        [kind, "all"].into_iter().for_each(|kind| costs.entry(kind).or_default().push(cost));
    }

    println!(
        "\n{clusters} clusters of {NODES_PER_CLUSTER} nodes, {} queues, {} jobs waiting",
        bench.queues,
        bench.waiting()
    );
    let Bench { admissions, preemptions, .. } = bench;
    println!(
        "{} running on {:.0}% of the CPUs; {admissions} admitted, {preemptions} preempted",
        bench.pods.len(),
        bench.use_of_cpu()
    );
    println!("{:<14}{:>8}{:>10}{:>10}{:>10}{:>10}", "event", "count", "mean µs", "p50 µs", "p99 µs", "max µs");
    costs.values_mut().for_each(|costs| costs.sort_unstable());
    let percentile = |costs: &[Duration], percent: usize| costs[(costs.len() - 1) * percent / 100];
    for (kind, costs) in &costs {
        let mean = costs.iter().sum::<Duration>().as_micros() / costs.len() as u128;
        let [median, high, most] = [50, 99, 100].map(|percent| percentile(costs, percent).as_micros());
        println!("{kind:<14}{:>8}{mean:>10}{median:>10}{high:>10}{most:>10}", costs.len());
    }
    if bench.has_limits {
        let (jobs, started) = (bench.jobs.keys().cloned().collect::<Vec<_>>(), ThreadTime::now());
        let estimates = bench.planner.estimates(&jobs, bench.now).into_iter().flatten();
        let reached = estimates.filter(|it| it.start != ExpectedStart::TooFarBack).count();
        println!("Estimating every job takes {:.1?}, and reaches {reached}.", started.elapsed());
    }
    percentile(&costs["all"], 99)
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !has_flag("--bench") {
        return;
    }
    let asked: Vec<usize> =
        std::env::args().filter_map(|argument| argument.parse().ok()).filter(|it| *it > 0).collect();
    let sizes = if asked.is_empty() { vec![10, 100] } else { asked };
    for (preemption, title, unless) in
        [(false, "No preemption", "--preemption"), (true, "Half of the queues preempt", "--no-preemption")]
    {
        if has_flag(unless) {
            continue;
        }
        println!("\n== {title}");
        let results: Vec<Duration> = sizes.iter().map(|clusters| measure(*clusters, preemption)).collect();
        if let [small, .., large] = results[..] {
            println!("\nAt p99 the last size costs {:.2} times the first.", large.div_duration_f64(small));
        }
    }
}
