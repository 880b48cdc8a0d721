//! The part of a pod's needs that can be judged from one node alone.

use super::room::{Request, pods_in};
use super::{Reach, SiteId};
use crate::model::has_all;
use crate::{
    Constraints, Flavor, Labels, Node, NodeRule, NodeSelector, PodSet, Resources, Taint, TaintEffect, Toleration,
};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// A pod's requests and rules about nodes, with those of its flavors. Many jobs share one kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodKind {
    pub requests: Resources,
    /// The most that one node can take: 1 for pods that repel each other.
    per_node: u32,
    pub rules: NodeRules,
}

/// Which nodes a pod may run on, room aside. Many kinds share one set.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeRules {
    selector: Labels,
    affinity: Option<NodeSelector>,
    flavors: Vec<(String, Labels)>,
    tolerations: Vec<Toleration>,
    volumes: Vec<Reach>,
}

impl PodKind {
    pub fn new(set: &PodSet, flavors: &[(&str, &Flavor)]) -> Self {
        let rules = &set.constraints;
        let with_labels = flavors.iter().filter(|(_, flavor)| !flavor.node_labels.is_empty());
        let added_tolerations = flavors.iter().flat_map(|(_, flavor)| &flavor.tolerations);
        Self {
            requests: set.requests.clone(),
            per_node: if repels_itself(rules) { 1 } else { u32::MAX },
            rules: NodeRules {
                selector: rules.node_selector.clone(),
                affinity: rules.node_affinity.required.clone(),
                flavors: with_labels.map(|(name, flavor)| ((*name).to_owned(), flavor.node_labels.clone())).collect(),
                tolerations: rules.tolerations.iter().chain(added_tolerations).cloned().collect(),
                volumes: Vec::new(),
            },
        }
    }

    /// The same, kept to the nodes that its volumes can reach.
    pub fn within(mut self, volumes: Vec<Reach>) -> Self {
        self.rules.volumes = volumes;
        self
    }

    /// How many such pods a node that passes the rules can take, given what is `free` on it by column.
    pub fn vacancies(&self, request: &Request, free: impl Fn(usize) -> u64) -> u32 {
        pods_in(request, free).min(self.per_node)
    }
}

impl NodeRules {
    /// Whether such a pod may run on `node`, which is one of `site`.
    pub fn accepts(&self, site: SiteId, node: &Node) -> bool {
        node.is_usable()
            && self.barring_taint(node).is_none()
            && self.selects(node)
            && self.out_of_reach(site, node).is_none()
    }

    /// The first rule that keeps such a pod off `node`.
    pub fn objection(&self, site: SiteId, node: &Node) -> Option<NodeRule> {
        Some(if !node.ready {
            NodeRule::NotReady
        } else if node.cordoned {
            NodeRule::Cordoned
        } else if !has_all(&node.labels, &self.selector) {
            NodeRule::NodeSelector
        } else if !self.has_affinity_for(node) {
            NodeRule::NodeAffinity
        } else if let Some(flavor) = self.mismatched_flavor(node) {
            NodeRule::Flavor(flavor.to_owned())
        } else if let Some(reach) = self.out_of_reach(site, node) {
            reach.rule.clone()
        } else {
            NodeRule::Taint(self.barring_taint(node)?.key.clone())
        })
    }

    /// Whether the node's labels will do.
    pub fn selects(&self, node: &Node) -> bool {
        has_all(&node.labels, &self.selector) && self.mismatched_flavor(node).is_none() && self.has_affinity_for(node)
    }

    pub fn barring_taint<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        barring_taint(&node.taints, self.tolerations.iter())
    }

    /// How many of the node's `PreferNoSchedule` taints it does not tolerate.
    pub fn discouragements(&self, node: &Node) -> usize {
        let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        soft.filter(|taint| !self.tolerations.iter().any(|toleration| toleration.tolerates(taint))).count()
    }

    fn has_affinity_for(&self, node: &Node) -> bool {
        self.affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
    }

    fn out_of_reach(&self, site: SiteId, node: &Node) -> Option<&Reach> {
        self.volumes.iter().find(|reach| reach.site == site && !reach.nodes.matches(&node.name, &node.labels))
    }

    fn mismatched_flavor(&self, node: &Node) -> Option<&str> {
        self.flavors.iter().find(|(_, labels)| !has_all(&node.labels, labels)).map(|(name, _)| name.as_str())
    }
}

/// The first of `taints` that keeps out a pod with `tolerations`.
pub fn barring_taint<'a, 'b>(
    taints: &'a [Taint],
    tolerations: impl Iterator<Item = &'b Toleration> + Clone,
) -> Option<&'a Taint> {
    let mut hard = taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    hard.find(|taint| !tolerations.clone().any(|toleration| toleration.tolerates(taint)))
}

/// Recognises the usual ways to ask for one pod a node. Rarer ways are left to the placement itself.
fn repels_itself(rules: &Constraints) -> bool {
    !rules.host_ports.is_empty()
        || rules.pod_anti_affinity.iter().any(|term| {
            term.topology_key == HOSTNAME
                && term.is_local()
                && term.mismatch_label_keys.is_empty()
                && term.label_selector.as_ref().is_some_and(|selector| selector.matches(&rules.labels))
        })
}
