//! A fleet that does as the planner says, and reports what follows. A millisecond passes with each event.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash};
use std::time::Duration;

use cpu_time::ThreadTime;
use fastrand::Rng;
use roadstead_planner::*;

use crate::workload::{self, NODES_PER_CLUSTER, QUEUES_PER_CLUSTER, Users, WAITING_PER_QUEUE};
use crate::{Settings, reservations};

pub struct Bench {
    rng: Rng,
    pub now: Time,
    pub planner: Planner,
    users: Users,
    clusters: Vec<ClusterName>,
    pub queues: usize,
    pub jobs: HashMap<JobKey, Job>,
    /// Admitted jobs, some of which may have been preempted since.
    admitted: Vec<JobKey>,
    pods: HashMap<JobKey, (ClusterName, Vec<Pod>)>,
    /// What the clusters and the controller will report next, in order.
    consequences: VecDeque<Event>,
    /// The jobs that have been preempted since the last event that was no consequence of another.
    victims: HashSet<JobKey>,
    pub tally: Tally,
    pub has_limits: bool,
}

/// What the planner has decided.
#[derive(Default)]
pub struct Tally {
    pub admissions: usize,
    pub preemptors: HashSet<JobKey>,
    /// Victims, by reason.
    pub preemptions: BTreeMap<String, usize>,
    /// How many of those had been preempted already for the same cause.
    pub repeats: usize,
    /// Of all decisions, to tell whether a change to the planner has changed any.
    pub digest: DefaultHasher,
}

pub enum Event {
    Submit(Job),
    Requeue(Job),
    Finish(JobKey),
    Bind(ClusterName, Box<Pod>),
    Unbind(ClusterName, String, String),
    Node(ClusterName, Node),
}

impl Event {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Submit(_) => "job submitted",
            Self::Requeue(_) => "job requeued",
            Self::Finish(_) => "job finished",
            Self::Bind(..) => "pod bound",
            Self::Unbind(..) => "pod gone",
            Self::Node(..) => "node changed",
        }
    }
}

impl Bench {
    pub fn new(clusters: usize, preemption: bool, settings: &Settings) -> Self {
        let (mut rng, queues) = (Rng::with_seed(1), clusters * QUEUES_PER_CLUSTER);
        let mut planner = Planner::new(Options { fair_sharing: true, ..Options::default() });
        let clusters: Vec<ClusterName> = (0..clusters).map(|index| format!("cluster-{index}").into()).collect();
        for name in &clusters {
            planner.put_cluster(Cluster::new(name.clone()));
            (0..NODES_PER_CLUSTER).for_each(|index| planner.put_node(name, workload::node(index)));
        }
        let mut quota = workload::quota(queues, preemption);
        if settings.backfill {
            quota.cluster_queues.values_mut().for_each(|queue| queue.time.backfill = Some(Backfill::Balanced));
        }
        planner.set_quota(quota);
        if settings.reservations {
            let started = ThreadTime::now();
            let confirmed = reservations::book(&mut planner, queues, &clusters, &mut rng);
            println!("\n{confirmed} reservations confirmed in {:.1?}", started.elapsed());
        }
        let has_limits = settings.backfill || settings.reservations;
        let users = Users::new(queues, &mut rng);
        let (now, jobs, admitted, pods, consequences, victims, tally) = Default::default();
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
            victims,
            tally,
            has_limits,
        }
    }

    pub fn running(&self) -> usize {
        self.pods.len()
    }

    pub fn waiting(&self) -> usize {
        self.jobs.len() - self.pods.len()
    }

    /// Submits until the fleet is full and the backlog has its length.
    pub fn fill(&mut self) {
        while self.waiting() < self.queues * WAITING_PER_QUEUE || !self.consequences.is_empty() {
            let event = self.consequences.pop_front().unwrap_or_else(|| self.submission());
            self.handle(event);
        }
    }

    pub fn next_event(&mut self) -> Event {
        while self.consequences.is_empty() {
            self.victims.clear();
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
    pub fn handle(&mut self, event: Event) -> Duration {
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
        format!("{decision:?}").hash(&mut self.tally.digest);
        match decision {
            Decision::Admit { job, allocation } => {
                self.tally.admissions += 1;
                let pods = pods_of(&self.jobs[&job], &allocation);
                self.consequences
                    .extend(pods.iter().map(|pod| Event::Bind(allocation.cluster.clone(), pod.clone().into())));
                self.pods.insert(job.clone(), (allocation.cluster, pods));
                self.admitted.push(job);
            }
            Decision::Preempt { victim, by, reason } => {
                self.tally.preemptors.extend(by);
                *self.tally.preemptions.entry(format!("{reason:?}")).or_default() += 1;
                self.tally.repeats += usize::from(!self.victims.insert(victim.clone()));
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

    pub fn use_of_cpu(&self) -> f64 {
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
