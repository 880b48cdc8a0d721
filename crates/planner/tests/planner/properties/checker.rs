//! Judges an admission from the plain objects alone, sharing no logic with the planner.

use super::objects::{Objects, Run};
use crate::world::*;

/// A pod that exists, or that a job has been promised.
struct Occupant<'a> {
    node: &'a str,
    requests: &'a Resources,
    labels: &'a Labels,
    anti_affinity: &'a [PodAffinityTerm],
    has_port: bool,
    /// Set for a promised pod.
    planned: Option<(&'a JobKey, usize)>,
}

/// Panics if the job that has just been admitted should not have been.
pub fn check_admission(objects: &Objects, key: &JobKey) {
    let run = &objects.running[key];
    let cluster = &objects.clusters[&run.allocation.cluster];
    assert!(cluster.reachable && (cluster.is_hub || !run.job.demand.clusters.hub_only));
    for (planned, set) in run.allocation.pod_sets.iter().zip(&run.job.demand.pod_sets) {
        let pods: u32 = planned.nodes.iter().map(|(_, pods)| pods).sum();
        assert!(pods == set.count || (pods == 0 && cluster.elastic.is_some()), "{key} is admitted in part");
    }
    if let Some(elastic) = &cluster.elastic {
        let here = objects.running.values().filter(|other| other.allocation.cluster == cluster.name);
        assert!(here.map(|other| use_of(other, "cpu", None)).sum::<u64>() <= elastic.ceiling.get("cpu"));
    }
    check_nodes(objects, run);
    match &run.allocation.cluster_queue {
        Some(queue) => check_queue(objects, run, queue),
        None if objects.options.quota_trees => check_trees(objects, run),
        None => {}
    }
}

fn check_nodes(objects: &Objects, run: &Run) {
    let cluster = &run.allocation.cluster;
    let occupants = occupants(objects, cluster);
    let label = |node: &str, key: &str| objects.nodes.get(&(cluster.clone(), node.to_owned()))?.labels.get(key);
    let applies = |term: &PodAffinityTerm, from: &Occupant, to: &Occupant| {
        let wanted = &term.label_selector.as_ref().expect("a selector").match_labels["app"];
        let (here, there) = (label(from.node, &term.topology_key), label(to.node, &term.topology_key));
        to.labels.get("app") == Some(wanted) && here.is_some() && here == there
    };

    for pod in &occupants {
        let Some((_, set)) = pod.planned.filter(|(job, _)| **job == run.job.key) else { continue };
        let rules = &run.job.demand.pod_sets[set].constraints;
        let node = &objects.nodes[&(cluster.clone(), pod.node.to_owned())];
        let (flavor_labels, _) = objects.config.additions(&run.allocation.pod_sets[set]);
        assert!(node.ready && !node.cordoned && (node.taints.is_empty() || !rules.tolerations.is_empty()));
        assert!(rules.node_selector.iter().chain(&flavor_labels).all(|(key, value)| node.labels[key] == *value));

        let on_node = || occupants.iter().filter(|other| other.node == pod.node);
        assert!(on_node().count() as u64 <= node.allocatable.get("pods"), "too many pods on {}", node.name);
        for (resource, _) in pod.requests.iter() {
            let taken: u64 = on_node().map(|other| other.requests.get(resource)).sum();
            assert!(taken <= node.allocatable.get(resource), "{resource} is overcommitted on {}", node.name);
        }
        assert!(!pod.has_port || on_node().filter(|other| other.has_port).count() == 1, "a port is taken twice");
        for other in occupants.iter().filter(|other| !std::ptr::eq(*other, pod)) {
            let repels = |a: &Occupant, b: &Occupant| a.anti_affinity.iter().any(|term| applies(term, a, b));
            assert!(!repels(pod, other) && !repels(other, pod), "anti-affinity is broken on {}", node.name);
        }
        assert!(rules.pod_affinity.iter().all(|term| occupants.iter().any(|other| applies(term, pod, other))));
    }
}

fn occupants<'a>(objects: &'a Objects, cluster: &ClusterName) -> Vec<Occupant<'a>> {
    let pods = || objects.pods.iter().filter(|((on, _), _)| on == cluster).map(|(_, pod)| pod);
    let real = pods().map(|Pod { node, requests, labels, anti_affinity, host_ports, .. }| Occupant {
        node,
        requests,
        labels,
        anti_affinity,
        has_port: !host_ports.is_empty(),
        planned: None,
    });
    let mut occupants: Vec<_> = real.collect();
    for (job, run) in objects.running.iter().filter(|(_, run)| run.allocation.cluster == *cluster) {
        for (set, PodSet { requests, constraints, .. }) in run.job.demand.pod_sets.iter().enumerate() {
            let own = || pods().filter(|pod| pod.owner == Some(PodOwner { job: job.clone(), pod_set: Some(set) }));
            let unfilled = run.allocation.pod_sets[set].nodes.iter().flat_map(|(node, planned)| {
                std::iter::repeat_n(
                    node,
                    (*planned as usize).saturating_sub(own().filter(|it| it.node == *node).count()),
                )
            });
            occupants.extend(unfilled.take((run.counts[set] as usize).saturating_sub(own().count())).map(|node| {
                Occupant {
                    node,
                    requests,
                    labels: &constraints.labels,
                    anti_affinity: &constraints.pod_anti_affinity,
                    has_port: !constraints.host_ports.is_empty(),
                    planned: Some((job, set)),
                }
            }));
        }
    }
    occupants
}

fn use_of(run: &Run, resource: &str, flavor: Option<&String>) -> u64 {
    let sets = run.job.demand.pod_sets.iter().zip(&run.counts).zip(&run.allocation.pod_sets);
    let in_flavor = sets.filter(|(_, planned)| flavor.is_none() || planned.flavors.get(resource) == flavor);
    in_flavor.map(|((set, count), _)| set.requests.get(resource) * u64::from(*count)).sum()
}

/// A queue or cohort, in one resource of one flavor.
#[derive(Default)]
struct Balance {
    quota: u64,
    used: u64,
    kept: u64,
    borrowing_limit: Option<u64>,
}

fn parent<'a>(config: &'a QuotaConfig, name: &str) -> Option<&'a str> {
    let of_cohort = || config.cohorts.get(name)?.parent.as_deref();
    config.cluster_queues.get(name).map_or_else(of_cohort, |queue| queue.cohort.as_deref())
}

fn balance(objects: &Objects, name: &str, flavor: &String, resource: &str) -> Balance {
    let config = &objects.config;
    let in_queue = objects.running.values().filter(|run| run.allocation.cluster_queue.as_deref() == Some(name));
    let mut total =
        Balance { used: in_queue.map(|run| use_of(run, resource, Some(flavor))).sum(), ..Balance::default() };
    for member in
        config.cluster_queues.keys().chain(config.cohorts.keys()).filter(|it| parent(config, it) == Some(name))
    {
        let member = balance(objects, member, flavor, resource);
        total.quota += member.quota - member.kept;
        total.used += member.used.saturating_sub(member.kept);
    }
    let queue = config.cluster_queues.get(name);
    let groups = queue.map(|it| &it.resource_groups).or(config.cohorts.get(name).map(|it| &it.resource_groups));
    if let Some(own) = groups.into_iter().flatten().flat_map(|group| &group.flavors).find(|it| it.name == *flavor) {
        total.quota += own.nominal.get(resource);
        total.borrowing_limit = own.borrowing_limit.stated(resource);
        let is_stopped = queue.is_some_and(|queue| queue.stop_policy != StopPolicy::None);
        let lent = if is_stopped { 0 } else { own.lending_limit.stated(resource).unwrap_or(u64::MAX) };
        total.kept = total.quota.saturating_sub(lent);
    }
    total
}

fn check_queue(objects: &Objects, run: &Run, queue: &str) {
    assert_eq!(objects.config.cluster_queues[queue].stop_policy, StopPolicy::None);
    check_cap(objects, run, queue);
    for (set, planned) in run.job.demand.pod_sets.iter().zip(&run.allocation.pod_sets) {
        for (resource, _) in set.requests.iter() {
            for name in std::iter::successors(Some(queue), |name| parent(&objects.config, name)) {
                let it = balance(objects, name, &planned.flavors[resource], resource);
                let limit = if parent(&objects.config, name).is_some() { it.borrowing_limit } else { Some(0) };
                assert!(limit.is_none_or(|limit| it.used <= it.quota + limit), "{resource} is overcommitted in {name}");
                if it.used <= it.kept {
                    break;
                }
            }
        }
    }
}

fn check_cap(objects: &Objects, run: &Run, queue: &str) {
    let policy = &objects.config.cluster_queues[queue].users;
    let exception = run.job.author.as_ref().and_then(|author| policy.exceptions.get(author));
    let is_own = |it: &&Run| it.job.author == run.job.author && it.allocation.cluster_queue.as_deref() == Some(queue);
    for resource in ["cpu", "memory", "pods", "jobs"] {
        let held = |run: &Run| match resource {
            "jobs" => 1,
            "pods" => run.counts.iter().copied().map(u64::from).sum(),
            _ => use_of(run, resource, None),
        };
        let cap = exception.and_then(|cap| cap.0.stated(resource)).or(policy.cap.0.stated(resource));
        let total: u64 = objects.running.values().filter(is_own).map(held).sum();
        assert!(held(run) == 0 || cap.is_none_or(|cap| total <= cap), "{} is over its cap of {resource}", run.job.key);
    }
}

fn check_trees(objects: &Objects, run: &Run) {
    let subtrees = || objects.config.subtrees.values();
    let is_below = |run: &Run, tree: &str, node: &str| {
        let parent = |name: &&str| {
            subtrees()
                .find(|it| it.tree == tree && it.children.iter().any(|child| child.name == *name))?
                .parent
                .as_deref()
        };
        std::iter::successors(Some(run.job.quota_labels[tree].as_str()), parent).any(|name| name == node)
    };
    for subtree in subtrees() {
        let limits = subtree.children.iter().filter(|node| node.hard_limit || subtree.parent.as_deref() == Some(""));
        for node in limits.filter(|node| is_below(run, &subtree.tree, &node.name)) {
            let built_in = objects.running.values().filter(|other| other.allocation.cluster_queue.is_none());
            let used: u64 =
                built_in.filter(|it| is_below(it, &subtree.tree, &node.name)).map(|it| use_of(it, "cpu", None)).sum();
            assert!(used <= node.quota.get("cpu"), "{} is overcommitted", node.name);
        }
    }
}
