//! Everything that pods, real or planned, take up on one cluster: room, company and their namespace's quota.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{NodeId, Room};
use crate::sums::Sums;
use crate::{HostPort, Labels, PODS, PodAffinityTerm, Resources};

#[derive(Default)]
pub struct Occupancy {
    pub room: Room,
    /// Pods that can keep away those of any namespace. Every placement must look at these, and they are few.
    repelling_all: Census,
    /// All other pods, by namespace.
    households: HashMap<String, Household>,
    pub namespaces: HashMap<String, NamespaceUse>,
}

/// How many pods of each description are on each node.
type Census = HashMap<Arc<Resident>, BTreeMap<NodeId, i64>>;

#[derive(Default)]
struct Household {
    /// Pods that keep away others of their own namespace.
    repelling: Census,
    /// Only a job with rules of its own looks at these.
    plain: Census,
}

/// Which pods a count has to look at.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    Namespace(&'a str),
    /// Those that could keep away a pod of this namespace, by anti-affinity or a host port.
    Repelling(&'a str),
}

/// A pod as its neighbours see it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resident {
    pub namespace: String,
    pub labels: Labels,
    pub anti_affinity: Vec<PodAffinityTerm>,
    pub host_ports: Vec<HostPort>,
    /// The volume claims that it mounts.
    pub claims: Vec<String>,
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
        if !resident.host_ports.is_empty() || !resident.anti_affinity.iter().all(PodAffinityTerm::is_local) {
            return count(&mut self.repelling_all, node, resident, pods);
        }
        let Household { repelling, plain } = self.households.entry(resident.namespace.clone()).or_default();
        count(if resident.anti_affinity.is_empty() { &mut *plain } else { &mut *repelling }, node, resident, pods);
        if repelling.is_empty() && plain.is_empty() {
            self.households.remove(&resident.namespace);
        }
    }

    /// The pods within `scope`, among a few others, and how many of each are on each node.
    pub fn residents<'a>(
        &'a self,
        scope: Scope,
    ) -> impl Iterator<Item = (&'a Arc<Resident>, &'a BTreeMap<NodeId, i64>)> + use<'a> {
        let (all, own, with_plain) = match scope {
            Scope::All => (Some(self.households.values()), None, true),
            Scope::Namespace(name) => (None, self.households.get(name), true),
            Scope::Repelling(name) => (None, self.households.get(name), false),
        };
        let households = all.into_iter().flatten().chain(own);
        let censuses =
            households.flat_map(move |it| [&it.repelling].into_iter().chain(with_plain.then_some(&it.plain)));
        censuses.chain([&self.repelling_all]).flatten()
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

fn count(census: &mut Census, node: NodeId, resident: &Arc<Resident>, pods: i64) {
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

impl PodAffinityTerm {
    /// Whether it means only pods of its owner's namespace.
    pub(crate) fn is_local(&self) -> bool {
        self.namespaces.is_empty() && self.namespace_selector.is_none()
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
