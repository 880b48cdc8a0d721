//! Everything that pods, real or planned, take up on one cluster: room, company and their namespace's quota.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{NodeId, Room};
use crate::sums::Sums;
use crate::{HostPort, Labels, PODS, PodAffinityTerm, Resources};

#[derive(Default)]
pub struct Occupancy {
    pub room: Room,
    /// Pods that keep others away, by anti-affinity or a host port. Every placement must look at these, and they are few.
    pub repelling: Census,
    /// All other pods. Only a job with rules of its own looks at these.
    pub plain: Census,
    pub namespaces: HashMap<String, NamespaceUse>,
}

/// How many pods of each description are on each node.
pub type Census = HashMap<Arc<Resident>, BTreeMap<NodeId, i64>>;

/// A pod as its neighbours see it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resident {
    pub namespace: String,
    pub labels: Labels,
    pub anti_affinity: Vec<PodAffinityTerm>,
    pub host_ports: Vec<HostPort>,
    /// It is only promised to a preemptor, and may never come. Others make way for it, but cannot rely on it.
    pub is_tentative: bool,
}

/// What a namespace's pods add up to, as a ResourceQuota counts.
#[derive(Default)]
pub struct NamespaceUse {
    pods: i128,
    requests: Sums,
    limits: Sums,
}

impl Occupancy {
    /// Puts `pods` pods on a node, or takes them off if that is negative.
    pub fn seat(&mut self, node: NodeId, resident: &Arc<Resident>, requests: &Resources, pods: i64) {
        self.room.take_pods(node, requests, pods);
        let is_plain = resident.anti_affinity.is_empty() && resident.host_ports.is_empty();
        let census = if is_plain { &mut self.plain } else { &mut self.repelling };
        let nodes = census.entry(resident.clone()).or_default();
        let count = nodes.entry(node).or_default();
        *count += pods;
        if *count == 0 {
            nodes.remove(&node);
        }
        if nodes.is_empty() {
            census.remove(resident);
        }
    }

    /// Counts `pods` pods against their namespace, or discounts them if that is negative.
    pub fn bill(&mut self, namespace: &str, requests: &Resources, limits: &Resources, pods: i64) {
        let used = self.namespaces.entry(namespace.to_owned()).or_default();
        used.add(requests, limits, pods);
        if used.pods == 0 && used.requests.is_empty() && used.limits.is_empty() {
            self.namespaces.remove(namespace);
        }
    }
}

impl NamespaceUse {
    pub fn add(&mut self, requests: &Resources, limits: &Resources, pods: i64) {
        self.pods += i128::from(pods);
        self.requests.add(requests, pods);
        self.limits.add(limits, pods);
    }

    /// The total under a key of a ResourceQuota. A key that is not about pods finds nothing.
    pub fn get(&self, key: &str) -> i128 {
        match key {
            PODS | "count/pods" => self.pods,
            _ => match key.strip_prefix("limits.") {
                Some(resource) => self.limits.get(resource),
                None => self.requests.get(key.strip_prefix("requests.").unwrap_or(key)),
            },
        }
    }
}
