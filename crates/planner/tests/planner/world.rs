//! Short ways to write fixtures, and a planner with a clock.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub use roadstead_planner::*;
pub use serde_json::json;

pub const NAMESPACE: &str = "team";

/// Runs a test with each seed that `PLANNER_SEEDS` names, as a count or a range, and says which fail.
pub fn for_each_seed(test: impl Fn(u64)) {
    let seeds = std::env::var("PLANNER_SEEDS").unwrap_or_else(|_| "25".to_owned());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let [first, end] = [first, end].map(|seed| seed.parse::<u64>().expect("PLANNER_SEEDS is a count or a range"));
    let fails = |seed: &u64| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(*seed))).is_err();
    let failing: Vec<u64> = (first..end).filter(fails).take(8).collect();
    assert!(failing.is_empty(), "these seeds fail: {failing:?}");
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap_or(("cpu", pair)))
}

/// `"2 memory=1Gi"`: an amount without a name is CPU.
pub fn resources(text: &str) -> Resources {
    Resources::parse(pairs(text)).expect("valid quantities")
}

pub fn labels(text: &str) -> Labels {
    pairs(text).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn from_json<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).expect("Kubernetes' shape")
}

pub fn node(name: &str, allocatable: &str) -> Node {
    labelled_node(name, allocatable, "")
}

pub fn labelled_node(name: &str, allocatable: &str, more_labels: &str) -> Node {
    Node {
        name: name.to_owned(),
        labels: labels(&format!("kubernetes.io/hostname={name} {more_labels}")),
        allocatable: resources(&format!("pods=110 {allocatable}")),
        ready: true,
        ..Node::default()
    }
}

pub fn pod(name: &str, node: &str, requests: &str) -> Pod {
    let (namespace, name, node) = (NAMESPACE.to_owned(), name.to_owned(), node.to_owned());
    Pod { namespace, name, node, requests: resources(requests), ..Pod::default() }
}

pub fn pod_of(job: &str, name: &str, node: &str, requests: &str) -> Pod {
    Pod { owner: Some(PodOwner { job: job.into(), pod_set: Some(0) }), ..pod(name, node, requests) }
}

pub fn pods(count: u32, requests: &str) -> PodSet {
    PodSet { count, requests: resources(requests), ..PodSet::default() }
}

pub fn constrained(count: u32, requests: &str, constrain: impl FnOnce(&mut Constraints)) -> PodSet {
    let mut set = pods(count, requests);
    constrain(&mut set.constraints);
    set
}

/// A term about the pods labelled `app`.
pub fn term(app: &str, topology_key: &str) -> PodAffinityTerm {
    from_json(json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key}))
}

pub fn gang(name: &str, pod_sets: impl Into<Vec<PodSet>>) -> Job {
    Job::new(name.into(), NAMESPACE, name, Time(0), Demand { pod_sets: pod_sets.into(), ..Demand::default() })
}

/// A job of one pod.
pub fn job(name: &str, requests: &str) -> Job {
    gang(name, [pods(1, requests)])
}

pub trait JobBuilder {
    fn queue(self, queue: &str) -> Job;
    fn priority(self, priority: i32) -> Job;
    fn created(self, second: i64) -> Job;
    fn leaves(self, leaves: &str) -> Job;
    fn filter(self, clusters: ClusterFilter) -> Job;
}

impl JobBuilder for Job {
    fn queue(self, queue: &str) -> Job {
        Job { queue: Some(queue.to_owned()), ..self }
    }

    fn priority(self, priority: i32) -> Job {
        Job { priority, ..self }
    }

    fn created(self, second: i64) -> Job {
        Job { created: Time(second * 1000), ..self }
    }

    fn leaves(self, leaves: &str) -> Job {
        Job { quota_labels: labels(leaves), ..self }
    }

    fn filter(self, clusters: ClusterFilter) -> Job {
        Job { demand: Arc::new(Demand { clusters, ..Demand::clone(&self.demand) }), ..self }
    }
}

/// One resource group, with the nominal quota of each flavor.
pub fn group(flavors: &[(&str, &str)]) -> ResourceGroup {
    let quota = |(name, nominal): &(&str, &str)| FlavorQuota {
        name: (*name).into(),
        nominal: resources(nominal),
        ..FlavorQuota::default()
    };
    let flavors: Vec<_> = flavors.iter().map(quota).collect();
    ResourceGroup { covered_resources: flavors[0].nominal.iter().map(|(name, _)| name.to_owned()).collect(), flavors }
}

/// ClusterQueues of the flavor `any`, each with a LocalQueue of its name. `"lab/a"` is `a` in the cohort `lab`.
pub fn queues(nominal: &[(&str, &str)]) -> QuotaConfig {
    let mut config = QuotaConfig::default();
    config.flavors.insert("any".into(), Flavor::default());
    for (path, quota) in nominal {
        let (cohort, name) =
            path.split_once('/').map_or((None, *path), |(cohort, name)| (Some(cohort.to_owned()), name));
        let (resource_groups, namespace_selector) = (vec![group(&[("any", quota)])], Some(LabelSelector::default()));
        config.cluster_queues.insert(
            name.into(),
            ClusterQueue { resource_groups, namespace_selector, cohort, ..ClusterQueue::default() },
        );
        config.local_queues.insert(
            (NAMESPACE.into(), name.into()),
            LocalQueue { cluster_queue: name.into(), ..LocalQueue::default() },
        );
    }
    config
}

pub trait ConfigBuilder {
    fn edit(self, queue: &str, edit: impl FnOnce(&mut ClusterQueue)) -> QuotaConfig;
    fn edit_local(self, queue: &str, edit: impl FnOnce(&mut LocalQueue)) -> QuotaConfig;
    fn cohort(self, name: &str, parent: &str) -> QuotaConfig;
}

impl ConfigBuilder for QuotaConfig {
    fn edit(mut self, queue: &str, edit: impl FnOnce(&mut ClusterQueue)) -> Self {
        edit(self.cluster_queues.get_mut(queue).expect("a known queue"));
        self
    }

    fn edit_local(mut self, queue: &str, edit: impl FnOnce(&mut LocalQueue)) -> Self {
        edit(self.local_queues.get_mut(&(NAMESPACE.into(), queue.into())).expect("a known queue"));
        self
    }

    fn cohort(mut self, name: &str, parent: &str) -> Self {
        self.cohorts.insert(name.into(), Cohort { parent: Some(parent.into()), ..Cohort::default() });
        self
    }
}

pub fn hub() -> ClusterName {
    "hub".into()
}

/// A planner whose clock moves on a second with each plan.
pub struct World {
    planner: Planner,
    pub now: Time,
    jobs: BTreeMap<String, Job>,
}

impl World {
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        Self::with_options(Options::default(), nodes)
    }

    pub fn with_options(options: Options, nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut world = Self { planner: Planner::new(options), now: Time(0), jobs: BTreeMap::new() };
        world.join(Cluster { is_hub: true, ..Cluster::new("hub") }, nodes);
        world
    }

    /// Where only quota is in the way.
    pub fn roomy(options: Options, config: QuotaConfig) -> Self {
        let mut world = Self::with_options(options, [node("big", "1000 memory=1000Gi gpu=1000")]);
        world.set_quota(config);
        world
    }

    pub fn join(&mut self, cluster: Cluster, nodes: impl IntoIterator<Item = Node>) {
        nodes.into_iter().for_each(|node| self.planner.put_node(&cluster.name, node));
        self.put_cluster(cluster);
    }

    /// Plans, and writes the decisions as `admitted -preempted`.
    pub fn plan(&mut self) -> String {
        self.now.0 += 1000;
        let decisions = self.planner.plan(self.now, usize::MAX).into_iter().map(|decision| match decision {
            Decision::Admit { job, .. } => job.to_string(),
            Decision::Preempt { victim, .. } => format!("-{victim}"),
        });
        decisions.collect::<Vec<_>>().join(" ")
    }

    pub fn run(&mut self, jobs: impl IntoIterator<Item = Job>) -> String {
        for job in jobs {
            self.jobs.insert(job.name.clone(), job.clone());
            self.submit(job);
        }
        self.plan()
    }

    pub fn finish(&mut self, jobs: &str) -> String {
        jobs.split(' ').for_each(|job| self.remove(&job.into()));
        self.plan()
    }

    /// The victims' pods are gone, and they wait again.
    pub fn requeue(&mut self, jobs: &str) -> String {
        self.run(jobs.split(' ').map(|job| self.jobs[job].clone()).collect::<Vec<_>>())
    }

    pub fn why(&self, job: &str) -> &'static str {
        self.reason(&job.into()).map_or("", |reason| reason.code())
    }

    pub fn explanation(&self, job: &str) -> Explanation {
        self.explain(&job.into(), self.now).expect("a waiting job")
    }

    pub fn granted(&self, job: &str) -> &Allocation {
        self.allocation(&job.into()).expect("a running job")
    }

    /// A job's nodes as `a*2 b, c`, with a comma between pod sets. For a waiting job, its reason.
    pub fn placed(&self, job: &str) -> String {
        let Some(allocation) = self.allocation(&job.into()) else { return self.why(job).to_owned() };
        let entry = |(node, pods): &(String, u32)| if *pods == 1 { node.clone() } else { format!("{node}*{pods}") };
        let set = |set: &PodSetAllocation| set.nodes.iter().map(entry).collect::<Vec<_>>().join(" ");
        allocation.pod_sets.iter().map(set).collect::<Vec<_>>().join(", ")
    }

    pub fn status(&self, queue: &str) -> QueueStatus {
        self.queue_status(&QueueName::Cluster(queue.into())).expect("a known queue")
    }
}

impl Deref for World {
    type Target = Planner;

    fn deref(&self) -> &Planner {
        &self.planner
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Planner {
        &mut self.planner
    }
}
