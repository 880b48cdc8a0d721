//! The objects that a planner is told about, kept as plainly as possible, and a simulation that changes them at random.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::generate;
use crate::world::*;

#[derive(Default)]
pub struct Objects {
    pub options: Options,
    pub config: QuotaConfig,
    pub clusters: BTreeMap<ClusterName, Cluster>,
    pub nodes: BTreeMap<(ClusterName, String), Node>,
    pub pods: BTreeMap<(ClusterName, String), Pod>,
    pub resource_quotas: BTreeMap<ClusterName, ResourceQuota>,
    pub waiting: BTreeMap<JobKey, Job>,
    pub running: BTreeMap<JobKey, Run>,
}

pub struct Run {
    pub job: Job,
    pub allocation: Allocation,
    pub counts: Vec<u32>,
    pub is_stopping: bool,
}

impl Objects {
    /// A new planner that hears of every object once, in a random order.
    pub fn rebuild(&self, rng: &mut Rng) -> Planner {
        type Event<'a> = Box<dyn FnOnce(&mut Planner) + 'a>;
        let mut events: Vec<Event> = vec![Box::new(|it| it.set_quota(self.config.clone()))];
        for cluster in self.clusters.values() {
            events.push(Box::new(|it| it.put_cluster(cluster.clone())));
        }
        for ((cluster, _), node) in &self.nodes {
            events.push(Box::new(|it| it.put_node(cluster, node.clone())));
        }
        for ((cluster, _), pod) in &self.pods {
            events.push(Box::new(|it| it.put_pod(cluster, pod.clone())));
        }
        for (cluster, quota) in &self.resource_quotas {
            events.push(Box::new(|it| it.put_resource_quota(cluster, quota.clone())));
        }
        for job in self.waiting.values() {
            events.push(Box::new(|it| it.submit(job.clone())));
        }
        for (key, run) in &self.running {
            events.push(Box::new(|it| {
                it.restore(run.job.clone(), run.allocation.clone());
                run.counts.iter().enumerate().for_each(|(set, count)| it.shrink(key, set, *count));
                if run.is_stopping {
                    it.stopping(key);
                }
            }));
        }
        rng.shuffle(&mut events);
        let mut planner = Planner::new(self.options);
        events.into_iter().for_each(|event| event(&mut planner));
        planner
    }

    pub fn apply(&mut self, decision: &Decision) {
        match decision {
            Decision::Admit { job: key, allocation } => {
                let job = self.waiting.remove(key).expect("only a waiting job is admitted");
                let counts = job.demand.pod_sets.iter().map(|set| set.count).collect();
                self.running
                    .insert(key.clone(), Run { job, allocation: allocation.clone(), counts, is_stopping: false });
            }
            Decision::Preempt { victim, .. } => {
                let run = self.running.get_mut(victim).expect("only a running job is preempted");
                assert!(!std::mem::replace(&mut run.is_stopping, true), "{victim} is preempted twice");
            }
        }
    }

    pub fn stopping(&self) -> Vec<JobKey> {
        self.running.iter().filter(|(_, run)| run.is_stopping).map(|(key, _)| key.clone()).collect()
    }
}

/// A planner that hears of each change to the objects as it happens.
pub struct Simulation {
    pub rng: Rng,
    pub now: Time,
    pub objects: Objects,
    pub planner: Planner,
    preempts: bool,
    weighs_past_use: bool,
    names: usize,
}

impl Simulation {
    pub fn new(seed: u64, preempts: bool, weighs_past_use: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let options = generate::options(&mut rng, preempts);
        let mut objects =
            Objects { options, config: generate::config(&mut rng, preempts, weighs_past_use), ..Objects::default() };
        for name in generate::CLUSTERS {
            objects.clusters.insert(name.into(), generate::cluster(&mut rng, name));
            let nodes = (0..3).map(|_| generate::node(&mut rng));
            objects.nodes.extend(nodes.map(|node| ((name.into(), node.name.clone()), node)));
        }
        Self { planner: objects.rebuild(&mut rng), rng, now: Time(0), objects, preempts, weighs_past_use, names: 0 }
    }

    /// Lets a second pass, in which a few things happen.
    pub fn step(&mut self) {
        self.now.0 += 1000;
        (0..self.rng.usize(1..4)).for_each(|_| self.random_event());
    }

    /// A job's pods go, and it waits again.
    pub fn requeue(&mut self, key: &JobKey) {
        self.remove_pods_of(key);
        let job = self.objects.running.remove(key).expect("a running job").job;
        self.submit(job);
    }

    fn random_event(&mut self) {
        let (objects, rng, planner) = (&mut self.objects, &mut self.rng, &mut self.planner);
        self.names += 1;
        let name = format!("n{}", self.names);
        let cluster = ClusterName::from(generate::pick(rng, &generate::CLUSTERS));
        match (rng.u32(..100), rng.choice(objects.running.keys()).cloned()) {
            (0..2, _) => {
                objects.config = generate::config(rng, self.preempts, self.weighs_past_use);
                planner.set_quota(objects.config.clone());
            }
            (2..5, _) => {
                let changed = generate::cluster(rng, cluster.as_str());
                planner.put_cluster(changed.clone());
                objects.clusters.insert(cluster, changed);
            }
            (5..11, _) => {
                let node = generate::node(rng);
                planner.put_node(&cluster, node.clone());
                objects.nodes.insert((cluster, node.name.clone()), node);
            }
            (11..13, _) => {
                let name = generate::node(rng).name;
                planner.remove_node(&cluster, &name);
                objects.nodes.remove(&(cluster, name));
            }
            (13..14, _) => {
                let hard = resources(&format!("requests.cpu={}", rng.u32(4..24)));
                let quota = ResourceQuota { namespace: NAMESPACE.into(), hard, ..ResourceQuota::default() };
                planner.put_resource_quota(&cluster, quota.clone());
                objects.resource_quotas.insert(cluster, quota);
            }
            (14..18, _) => {
                let pod = generate::foreign_pod(rng, &name);
                self.put_pod(cluster, pod);
            }
            (18..24, _) => {
                if let Some((cluster, name)) = rng.choice(objects.pods.keys()).cloned() {
                    planner.remove_pod(&cluster, NAMESPACE, &name);
                    objects.pods.remove(&(cluster, name));
                }
            }
            (24..27, _) => {
                if let Some(key) = rng.choice(objects.waiting.keys()).cloned() {
                    planner.remove(&key);
                    objects.waiting.remove(&key);
                }
            }
            (27..60, Some(key)) => self.job_event(&key, &name),
            (60..68, _) => {
                if let Some(key) = rng.choice(objects.stopping()) {
                    self.requeue(&key);
                }
            }
            _ => self.submit_new(),
        }
    }

    pub fn submit_new(&mut self) {
        self.names += 1;
        let job = generate::job(&mut self.rng, &format!("n{}", self.names), self.now);
        self.submit(job);
    }

    fn job_event(&mut self, key: &JobKey, pod_name: &str) {
        let run = self.objects.running.get_mut(key).expect("a running job");
        let set = self.rng.usize(..run.counts.len());
        match self.rng.u32(..20) {
            0 => self.requeue(key),
            1 => {
                run.is_stopping = true;
                self.planner.stopping(key);
            }
            2..4 => {
                run.counts[set] = self.rng.u32(..=run.counts[set]);
                self.planner.shrink(key, set, run.counts[set]);
            }
            4..12 => {
                let planned = self.planner.open_slots(key, set).pop().filter(|_| self.rng.u32(..5) > 0);
                let node = planned.map_or_else(|| generate::node(&mut self.rng).name, |(node, _)| node);
                let PodSet { requests, constraints, .. } = run.job.demand.pod_sets[set].clone();
                let Constraints { labels, pod_anti_affinity: anti_affinity, host_ports, .. } = constraints;
                let (cluster, owner) =
                    (run.allocation.cluster.clone(), Some(PodOwner { job: key.clone(), pod_set: Some(set) }));
                self.put_pod(
                    cluster,
                    Pod { requests, labels, anti_affinity, host_ports, owner, ..pod(pod_name, &node, "") },
                );
            }
            _ => {
                self.objects.running.remove(key);
                self.planner.remove(key);
                self.remove_pods_of(key);
            }
        }
    }

    fn submit(&mut self, job: Job) {
        self.planner.submit(job.clone());
        self.objects.waiting.insert(job.key.clone(), job);
    }

    fn put_pod(&mut self, cluster: ClusterName, pod: Pod) {
        self.planner.put_pod(&cluster, pod.clone());
        self.objects.pods.insert((cluster, pod.name.clone()), pod);
    }

    fn remove_pods_of(&mut self, job: &JobKey) {
        let gone = self.objects.pods.extract_if(.., |_, pod| pod.owner.as_ref().is_some_and(|it| it.job == *job));
        gone.for_each(|((cluster, name), _)| self.planner.remove_pod(&cluster, NAMESPACE, &name));
    }
}
