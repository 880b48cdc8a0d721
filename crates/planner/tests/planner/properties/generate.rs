//! Random objects, drawn from few enough values that they collide often.

use std::time::Duration;

use fastrand::Rng;

use crate::trees::subtree;
use crate::world::*;

pub const CLUSTERS: [&str; 3] = ["east", "hub", "west"];
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];

pub fn pick<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

pub fn options(rng: &mut Rng, preemption: bool) -> Options {
    Options {
        fair_sharing: rng.bool(),
        dynamic_priority: one_in(rng, 4),
        quota_trees: rng.bool(),
        preemption,
        ..Options::default()
    }
}

pub fn cluster(rng: &mut Rng, name: &str) -> Cluster {
    Cluster {
        is_hub: name == "hub",
        reachable: !one_in(rng, 8),
        preference: rng.i32(0..2),
        elastic: one_in(rng, 8).then(|| Elastic { ceiling: resources("8") }),
        ..Cluster::new(name)
    }
}

pub fn node(rng: &mut Rng) -> Node {
    let (name, cpu, memory) = (format!("node{}", rng.u32(..5)), pick(rng, &[2, 4, 4, 8]), pick(rng, &[4, 8]));
    let labels = format!("zone={} speed={}", rng.u32(..2), pick(rng, &["fast", "slow"]));
    Node {
        cordoned: one_in(rng, 10),
        taints: from_json(if one_in(rng, 8) { json!([{"key": "special", "effect": "NoSchedule"}]) } else { json!([]) }),
        ..labelled_node(&name, &format!("{cpu} memory={memory}Gi pods=6"), &labels)
    }
}

pub fn foreign_pod(rng: &mut Rng, name: &str) -> Pod {
    let anti_affinity = one_in(rng, 4).then(|| term("x", "zone")).into_iter().collect();
    Pod { labels: labels("app=y"), anti_affinity, ..pod(name, &node(rng).name, "1") }
}

pub fn job(rng: &mut Rng, name: &str, now: Time) -> Job {
    let sets: Vec<_> = (0..pick(rng, &[1, 1, 1, 2, 3])).map(|_| pod_set(rng)).collect();
    let leaves = format!("team={} tier={}", pick(rng, &["red", "blue", "green"]), pick(rng, &["gold", "default"]));
    Job {
        queue: (!one_in(rng, 4)).then(|| pick(rng, &QUEUES).into()),
        author: pick(rng, &[None, Some("ada"), Some("ada"), Some("bob")]).map(Into::into),
        slope: pick(rng, &[0.0, 0.0, 0.1]),
        created: now,
        not_before: one_in(rng, 12).then_some(Time(now.0 + 3000)),
        preemptible: !one_in(rng, 12),
        ..gang(name, sets)
            .priority(rng.i32(0..3))
            .leaves(&leaves)
            .filter(ClusterFilter { hub_only: one_in(rng, 6), ..ClusterFilter::default() })
    }
}

fn pod_set(rng: &mut Rng) -> PodSet {
    let requests = pick(rng, &["1", "1", "1 memory=2Gi", "2 memory=1Gi", "3"]);
    constrained(pick(rng, &[1, 1, 1, 2, 3]), requests, |rules| {
        rules.labels = labels(pick(rng, &["", "", "app=x", "app=y"]));
        match rng.u32(..16) {
            0 => rules.node_selector = labels("zone=1"),
            1 => rules.tolerations = from_json(json!([{"operator": "Exists"}])),
            2 => rules.host_ports = from_json(json!([{"hostPort": 80}])),
            3 => rules.pod_anti_affinity = vec![term("x", "kubernetes.io/hostname")],
            4 => rules.pod_anti_affinity = vec![term("y", "zone")],
            5 => rules.pod_affinity = vec![term("y", "zone")],
            _ => {}
        }
    })
}

pub fn config(rng: &mut Rng, preempts: bool, weighs_past_use: bool) -> QuotaConfig {
    let mut config = queues(&QUEUES.map(|name| (name, "0"))).cohort("left", "top").cohort("right", "top");
    config.flavors.insert("fast".into(), Flavor { node_labels: labels("speed=fast"), ..Flavor::default() });
    for queue in config.cluster_queues.values_mut() {
        queue.cohort = pick(rng, &[None, Some("left"), Some("left"), Some("right"), Some("top")]).map(Into::into);
        queue.resource_groups = resource_groups(rng);
        queue.weight = Weight(pick(rng, &[1000, 1000, 2000, 0]));
        queue.strategy = if one_in(rng, 5) { QueueingStrategy::StrictFifo } else { QueueingStrategy::BestEffortFifo };
        queue.stop_policy = if one_in(rng, 30) { StopPolicy::HoldAndDrain } else { StopPolicy::None };
        queue.users = UserPolicy {
            cap: UserCap(resources(pick(rng, &["", "", "", "jobs=1", "3", "pods=3 memory=3Gi"]))),
            exceptions: one_in(rng, 6).then(|| ("ada".into(), UserCap(resources("jobs=2")))).into_iter().collect(),
            half_life: (weighs_past_use && !one_in(rng, 4)).then_some(Duration::from_secs(20)),
        };
        let searches = [FlavorSearch::MayStopSearch, FlavorSearch::TryNextFlavor];
        queue.flavor_fungibility.when_can_borrow = pick(rng, &searches);
        queue.flavor_fungibility.when_can_preempt = pick(rng, &searches);
        if preempts {
            queue.preemption = from_json(json!({
                "withinClusterQueue": pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "reclaimWithinCohort": pick(rng, &["Never", "LowerPriority", "Any", "Any"]),
                "borrowWithinCohort": {"policy": pick(rng, &["Never", "LowerPriority"])},
            }));
        }
    }
    for cohort in config.cohorts.values_mut() {
        cohort.resource_groups = if rng.bool() { resource_groups(rng) } else { Vec::new() };
    }
    let [red, blue, green, gold] = [(); 4].map(|()| rng.u32(..8).to_string());
    config.subtrees.extend([
        subtree("team", "", &[("all", "10")]),
        subtree("team", "all", &[(pick(rng, &["warm", "warm!"]), "6"), ("blue", &blue)]),
        subtree("team", "warm", &[("red", &red), (pick(rng, &["green", "green!"]), &green)]),
    ]);
    if rng.bool() {
        config.subtrees.extend([
            subtree("tier", "", &[("all", "9")]),
            subtree("tier", "all", &[("gold", &gold), ("default", "0")]),
        ]);
    }
    config
}

fn resource_groups(rng: &mut Rng) -> Vec<ResourceGroup> {
    let mut group = group(&[("fast", "0 memory=0"), ("any", "0 memory=0")][rng.usize(..2)..]);
    for flavor in &mut group.flavors {
        flavor.nominal = resources(&format!("{} memory={}Gi", rng.u32(..6), rng.u32(2..10)));
        flavor.borrowing_limit = resources(pick(rng, &["", "", "2"]));
        flavor.lending_limit = resources(pick(rng, &["", "", "1"]));
    }
    vec![group]
}
