//! A busy fleet and its users.
//!
//! Quota adds up to the fleet's size and every queue has a backlog, so jobs wait for quota and for nodes alike. Each
//! queue reuses a dozen templates of its own, and one job in ten is unlike any other.

use std::sync::Arc;

use fastrand::Rng;
use roadstead_planner::*;

pub const NODES_PER_CLUSTER: usize = 500;
pub const QUEUES_PER_CLUSTER: usize = 10;
pub const WAITING_PER_QUEUE: usize = 100;
const QUEUES_PER_COHORT: usize = 20;
const TEMPLATES_PER_QUEUE: usize = 12;
const GIB: u64 = 1 << 30;
const GPU: &str = "nvidia.com/gpu";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn amounts(cpu: u64, gib: u64, gpus: u64) -> Resources {
    [("cpu", cpu * 1000), ("memory", gib * GIB), (GPU, gpus)].into_iter().filter(|(_, amount)| *amount > 0).collect()
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// One node in ten has GPUs and a taint, and two are large.
pub fn node(index: usize) -> Node {
    let (pool, mut allocatable) = match index % 10 {
        0 => ("gpu", amounts(64, 512, 8)),
        1 | 2 => ("cpu", amounts(64, 512, 0)),
        _ => ("cpu", amounts(32, 128, 0)),
    };
    allocatable.set(PODS, 110);
    let (name, zone) = (format!("node-{index}"), format!("zone-{}", index % 3));
    let taint = Taint { key: GPU.into(), value: String::new(), effect: TaintEffect::NoSchedule };
    Node {
        labels: labels([(HOSTNAME, &name), ("zone", &zone), ("pool", pool), ("kubernetes.io/os", "linux")]),
        taints: (pool == "gpu").then_some(taint).into_iter().collect(),
        name,
        allocatable,
        ready: true,
        cordoned: false,
    }
}

/// Two flavors a queue, and one queue in ten is strict. With `preemption`, every other queue preempts.
pub fn quota(queues: usize, preemption: bool) -> QuotaConfig {
    let mut config = QuotaConfig::default();
    let tolerations =
        vec![Toleration { key: GPU.into(), operator: TolerationOperator::Exists, ..Toleration::default() }];
    config.flavors.insert("cpu".into(), Flavor { node_labels: labels([("pool", "cpu")]), ..Flavor::default() });
    config
        .flavors
        .insert("gpu".into(), Flavor { node_labels: labels([("pool", "gpu")]), tolerations, ..Flavor::default() });
    let flavor = |name: &str, nominal: Resources| FlavorQuota {
        name: name.into(),
        borrowing_limit: nominal.times(2),
        nominal,
        ..FlavorQuota::default()
    };
    let group = ResourceGroup {
        covered_resources: ["cpu", "memory", GPU].map(Into::into).into(),
        flavors: vec![flavor("cpu", amounts(1760, 9600, 0)), flavor("gpu", amounts(320, 2560, 40))],
    };
    let preempting = Preemption {
        within_cluster_queue: PreemptionPolicy::LowerPriority,
        reclaim_within_cohort: PreemptionPolicy::Any,
        ..Preemption::default()
    };
    for index in 0..queues {
        let queue = ClusterQueue {
            resource_groups: vec![group.clone()],
            namespace_selector: Some(LabelSelector::default()),
            cohort: Some(format!("cohort-{}", index / QUEUES_PER_COHORT)),
            strategy: if index % 10 == 3 { QueueingStrategy::StrictFifo } else { QueueingStrategy::BestEffortFifo },
            preemption: if preemption && index % 2 == 0 { preempting } else { Preemption::default() },
            ..ClusterQueue::default()
        };
        let name = format!("team-{index}");
        config.cluster_queues.insert(name.clone(), queue);
        config
            .local_queues
            .insert((name.clone(), "main".into()), LocalQueue { cluster_queue: name, ..LocalQueue::default() });
    }
    config
}

/// Makes jobs.
pub struct Users {
    templates: Vec<Vec<Arc<Demand>>>,
    submitted: usize,
}

impl Users {
    pub fn new(queues: usize, rng: &mut Rng) -> Self {
        let of_queue = |_| (0..TEMPLATES_PER_QUEUE).map(|index| demand(rng, &format!("app-{index}"))).collect();
        Self { templates: (0..queues).map(of_queue).collect(), submitted: 0 }
    }

    pub fn job(&mut self, queue: usize, now: Time, rng: &mut Rng) -> Job {
        self.submitted += 1;
        let name = format!("job-{}", self.submitted);
        let demand = match rng.u32(..10) {
            0 => demand(rng, &name),
            _ => self.templates[queue][rng.usize(..TEMPLATES_PER_QUEUE)].clone(),
        };
        let (namespace, created) = (format!("team-{queue}"), Time(now.0 / 1000 * 1000));
        let job = Job::new(format!("{namespace}/{:036}", self.submitted).into(), &namespace, &name, created, demand);
        Job { queue: Some("main".into()), priority: pick(rng, &[0, 0, 0, 0, 0, 0, 0, 10, 10, 100]), ..job }
    }
}

fn demand(rng: &mut Rng, app: &str) -> Arc<Demand> {
    let (gpus, cpu) = (pick(rng, &[1, 1, 2, 4, 8]), pick(rng, &[1, 2, 2, 4, 4, 6, 8, 8, 16, 30]));
    let requests = match rng.u32(..8) {
        0 => amounts(gpus * pick(rng, &[4, 7]), gpus * pick(rng, &[16, 32, 60]), gpus),
        _ => amounts(cpu, cpu * pick(rng, &[1, 2, 3, 4, 6, 8]), 0),
    };
    let count =
        if requests.get(GPU) > 0 { pick(rng, &[1, 1, 1, 2, 4]) } else { pick(rng, &[1, 1, 1, 1, 2, 2, 4, 8, 16, 32]) };
    let mut workers = PodSet { count, requests, ..PodSet::default() };
    let own = labels([("app", app)]);
    workers.constraints.labels = own.clone();
    let mut pod_sets = Vec::new();
    match rng.u32(..20) {
        0 => workers.constraints.pod_anti_affinity.push(PodAffinityTerm {
            label_selector: Some(LabelSelector { match_labels: own, ..LabelSelector::default() }),
            topology_key: HOSTNAME.into(),
            ..PodAffinityTerm::default()
        }),
        1 | 2 => workers.constraints.node_selector = labels([("zone", pick(rng, &["zone-0", "zone-1", "zone-2"]))]),
        3 | 4 => pod_sets.push(PodSet { count: 1, requests: amounts(1, 2, 0), ..PodSet::default() }),
        _ => {}
    }
    pod_sets.push(workers);
    Arc::new(Demand { pod_sets, ..Demand::default() })
}

fn pick<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}
