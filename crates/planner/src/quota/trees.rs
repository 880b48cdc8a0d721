//! MCAD's quota trees.
//!
//! A job sits, whole, on the lowest node above its leaf where it fits, and can always slide up as far as the nearest
//! hard limit. So only hard limits and the root decide whether a job is admitted. The other nodes decide who is
//! borrowing, and that is worked out from the running jobs when it is needed, never stored.

use std::collections::{BTreeMap, BTreeSet};

use super::flavors::per_pod;
use super::{AccountId, Charge, MAX_DEPTH, Quota};
use crate::{Demand, Labels, QuotaConfig, QuotaKind, Reason, SubtreeProblem, TreeNode};

const DEFAULT_LEAF: &str = "default";

pub struct Tree {
    pub name: String,
    pub root: AccountId,
    nodes: BTreeMap<String, AccountId>,
    /// The nodes that are kept for some namespaces.
    bindings: BTreeMap<AccountId, BTreeSet<String>>,
}

/// A node as it was declared.
#[derive(Clone, Copy)]
struct Declared<'a> {
    node: &'a TreeNode,
    parent: Option<&'a str>,
    /// The namespace and name of its QuotaSubtree.
    source: &'a (String, String),
}

/// A job in a tree.
pub struct Occupant<'a> {
    pub leaf: AccountId,
    pub charge: &'a Charge,
}

impl Tree {
    /// The node that a job is charged to. Work that runs under a leaf which does not exist is charged to the root.
    pub fn node_of(&self, labels: &Labels) -> AccountId {
        self.nodes.get(self.leaf_name(labels)).copied().unwrap_or(self.root)
    }

    fn leaf_name<'a>(&self, labels: &'a Labels) -> &'a str {
        labels.get(&self.name).map_or(DEFAULT_LEAF, String::as_str)
    }
}

impl Quota {
    pub fn tree_of(&self, account: AccountId) -> Option<&Tree> {
        self.trees.iter().find(|tree| self.accounts[tree.root].subtree.contains(&account))
    }

    /// Whether a job of `namespace` may use the leaves that `labels` name.
    pub fn check_leaves(&self, namespace: &str, labels: &Labels) -> Result<(), Reason> {
        for tree in &self.trees {
            let (name, leaf) = (|| tree.name.clone(), tree.leaf_name(labels));
            let Some(&id) = tree.nodes.get(leaf).filter(|id| self.accounts[**id].subtree.len() == 1) else {
                return Err(Reason::UnknownLeaf { tree: name(), leaf: leaf.to_owned() });
            };
            if self.path(id).filter_map(|node| tree.bindings.get(&node)).any(|allowed| !allowed.contains(namespace)) {
                return Err(Reason::LeafNotAllowed { tree: name(), leaf: leaf.to_owned() });
            }
        }
        Ok(())
    }

    /// What `counts` pods of each set cost in every tree.
    pub fn tree_charge(&self, labels: &Labels, demand: &Demand, counts: &[u32]) -> Charge {
        let total = |resource: &str| {
            let of_one = |set| per_pod(set).find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount);
            demand.pod_sets.iter().zip(counts).map(|(set, count)| i128::from(of_one(set)) * i128::from(*count)).sum()
        };
        let lines = self.trees.iter().flat_map(|tree| &self.accounts[tree.node_of(labels)].lines);
        lines.map(|line| (*line, total(&self.lines[*line].resource))).filter(|(_, amount)| *amount > 0).collect()
    }

    /// The node on which each job of one tree sits. Where they do not all fit, those earlier in `jobs` stay lower.
    pub fn seats(&self, jobs: &[Occupant]) -> Vec<AccountId> {
        let mut seats: Vec<AccountId> = jobs.iter().map(|job| job.leaf).collect();
        let mut is_capped = vec![false; jobs.len()];
        let mut at_or_below: BTreeMap<AccountId, Vec<usize>> = BTreeMap::new();
        jobs.iter().enumerate().for_each(|(job, it)| at_or_below.entry(it.leaf).or_default().push(job));

        // Children have higher numbers than their parent, so this goes from the leaves up.
        while let Some((id, mut members)) = at_or_below.pop_last() {
            let node = &self.accounts[id];
            let Some(parent) = node.parent else { break };
            let mut left: Vec<i128> = node.lines.iter().map(|line| self.lines[*line].quota).collect();
            members.sort_unstable_by_key(|&job| (!is_capped[job], seats[job] == id, job));
            for &job in &members {
                is_capped[job] |= node.kind == QuotaKind::HardNode;
                // Every node of a tree has its lines in the same order.
                let amount = |line| jobs[job].charge.iter().find(|(it, _)| it == line).map_or(0, |(_, amount)| *amount);
                let amounts = || self.accounts[jobs[job].leaf].lines.iter().map(amount);
                if is_capped[job] || amounts().zip(&left).all(|(amount, left)| amount <= *left) {
                    left.iter_mut().zip(amounts()).for_each(|(left, amount)| *left -= amount);
                } else {
                    seats[job] = parent;
                }
            }
            at_or_below.entry(parent).or_default().append(&mut members);
        }
        seats
    }

    pub(super) fn add_trees(&mut self, config: &QuotaConfig) {
        let mut trees: BTreeMap<&str, BTreeMap<&str, Declared>> = BTreeMap::new();
        for (source, subtree) in &config.subtrees {
            let nodes = trees.entry(&subtree.tree).or_default();
            for node in &subtree.children {
                let parent = subtree.parent.as_deref().filter(|parent| !parent.is_empty());
                if nodes.contains_key(node.name.as_str()) {
                    self.report(
                        source,
                        format!("tree `{}` already has a node `{}`; rename it", subtree.tree, node.name),
                    );
                } else {
                    nodes.insert(&node.name, Declared { node, parent, source });
                }
            }
        }
        trees.iter().for_each(|(name, nodes)| self.add_tree(name, nodes));
    }

    /// Builds what can be reached from the first root, and reports the rest.
    fn add_tree(&mut self, name: &str, declared: &BTreeMap<&str, Declared>) {
        let mut children: BTreeMap<Option<&str>, Vec<&TreeNode>> = BTreeMap::new();
        declared.values().for_each(|it| children.entry(it.parent).or_default().push(it.node));

        let mut tree = Tree {
            name: name.to_owned(),
            root: self.accounts.len(),
            nodes: BTreeMap::new(),
            bindings: BTreeMap::new(),
        };
        // If there are several roots, a stray one must not displace the one that has children.
        let root =
            children.get(&None).and_then(|roots| roots.iter().min_by_key(|it| !children.contains_key(&Some(&it.name))));
        let mut unvisited: Vec<_> = root.map(|root| (*root, None, 1)).into_iter().collect();
        let mut built = Vec::new();
        while let Some((node, parent, depth)) = unvisited.pop() {
            let kind = if node.hard_limit { QuotaKind::HardNode } else { QuotaKind::SoftNode };
            let id = self.open_account(&node.name, kind, parent);
            tree.nodes.insert(node.name.clone(), id);
            tree.bindings.extend(node.namespaces.clone().map(|namespaces| (id, namespaces)));
            built.push((id, node));
            let below = children.get(&Some(&node.name)).filter(|_| depth < MAX_DEPTH).into_iter().flatten();
            unvisited.extend(below.rev().map(|child| (*child, Some(id), depth + 1)));
        }
        self.add_tree_lines(&built);

        for (node, it) in declared.iter().filter(|(node, _)| !tree.nodes.contains_key(**node)) {
            let message = match it.parent {
                None => format!("`{node}` would be a second root of tree `{name}`; give it a parent"),
                Some(parent) if !declared.contains_key(parent) => {
                    format!(
                        "the parent `{parent}` of `{node}` is not a node of tree `{name}`; create it, or name another"
                    )
                }
                Some(_) => format!(
                    "`{node}` is not within {MAX_DEPTH} levels of the root of tree `{name}`; check its ancestors"
                ),
            };
            self.report(it.source, message);
        }
        self.trees.extend(root.map(|_| tree));
    }

    fn add_tree_lines(&mut self, nodes: &[(AccountId, &TreeNode)]) {
        let resources: BTreeSet<&str> =
            nodes.iter().flat_map(|(_, node)| node.quota.iter()).map(|(it, _)| it).collect();
        for &(account, node) in nodes {
            for resource in &resources {
                let id = self.find_or_add_line(account, None, resource);
                self.lines[id].parent =
                    self.accounts[account].parent.and_then(|above| self.find_line(above, None, resource));
                self.lines[id].quota = node.quota.get(resource).into();
                self.lines[id].borrowing_limit = node.hard_limit.then_some(0);
            }
        }
    }

    fn report(&mut self, (namespace, name): &(String, String), message: String) {
        self.subtree_problems.push(SubtreeProblem { namespace: namespace.clone(), name: name.clone(), message });
    }
}
