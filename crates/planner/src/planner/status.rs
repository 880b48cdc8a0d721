//! How queues, quota and clusters are used. What is only promised to a preemptor is not counted.

use std::collections::BTreeMap;

use super::Planner;
use crate::quota::{AccountId, BUILT_IN, LineId, QueueId, Share, Tree};
use crate::running::Holding;
use crate::sums::clamp;
use crate::{
    ClusterName, ClusterUsage, Inactive, QueueName, QueueStatus, QuotaKind, QuotaUsage, QuotaView, Resources,
    SubtreeProblem,
};

/// How many jobs wait and run at each account.
type Headcount = BTreeMap<AccountId, (usize, usize)>;

impl Planner {
    /// Every queue.
    pub fn queues(&self) -> Vec<QueueName> {
        let config = &self.quota.config;
        let cluster = config.cluster_queues.keys().cloned().map(QueueName::Cluster);
        let local = config.local_queues.keys().cloned().map(|(namespace, name)| QueueName::Local { namespace, name });
        [QueueName::BuiltIn].into_iter().chain(cluster).chain(local).collect()
    }

    /// The queues whose status may have changed since the last call.
    pub fn take_changed_queues(&mut self) -> Vec<QueueName> {
        std::mem::take(&mut self.changed_queues).into_iter().collect()
    }

    /// The state of a queue, if it exists.
    pub fn queue_status(&self, queue: &QueueName) -> Option<QueueStatus> {
        match queue {
            QueueName::BuiltIn => Some(self.cluster_queue_status(BUILT_IN)),
            QueueName::Cluster(name) => Some(self.cluster_queue_status(self.quota.find_queue(name)?)),
            QueueName::Local { namespace, name } => self.local_queue_status(namespace, name),
        }
    }

    /// With fair sharing, a cohort's weighted share, as [`QueueStatus::weighted_share`] gives a queue's.
    pub fn cohort_share(&self, name: &str) -> Option<u64> {
        self.weighted_share(self.quota.find_cohort(name)?)
    }

    /// Every cohort tree, lone ClusterQueue and quota tree, with its use.
    pub fn quota_view(&self) -> Vec<QuotaView> {
        let accounts = self.quota.accounts.iter().enumerate().skip(BUILT_IN + 1);
        let roots = accounts.filter(|(id, account)| account.parent.is_none() && self.quota.tree_of(*id).is_none());
        let queues = self.waiting.queues.iter().enumerate();
        let headcount = queues.map(|(id, queue)| (id, (queue.length, self.running.count_in(id)))).collect();
        let cohorts = roots.map(|(id, _)| self.account_view(id, &headcount));
        cohorts.chain(self.quota.trees.iter().map(|tree| self.tree_view(tree))).collect()
    }

    /// The QuotaSubtrees that are left out of their tree, in whole or in part.
    pub fn subtree_problems(&self) -> &[SubtreeProblem] {
        &self.quota.subtree_problems
    }

    /// The quota trees in force.
    pub fn tree_names(&self) -> Vec<&str> {
        self.quota.trees.iter().map(|tree| tree.name.as_str()).collect()
    }

    /// The size and use of a cluster. This visits each of its nodes.
    pub fn cluster_usage(&self, cluster: &ClusterName) -> Option<ClusterUsage> {
        let view = self.without_claims(self.fleet.find(cluster)?);
        let (site, room) = (view.site, view.site.room());
        let usable: Vec<_> = site.nodes.iter().filter(|(_, node)| node.is_usable()).map(|(id, _)| id).collect();
        let total = |of: &dyn Fn(usize, usize) -> i128| -> Resources {
            let columns = room.columns().iter().enumerate();
            let sums = columns.map(|(column, name)| (&**name, clamp(usable.iter().map(|it| of(*it, column)).sum())));
            sums.filter(|(_, sum)| *sum > 0).collect()
        };
        let (mut admitted, mut jobs) = (site.admitted.clone(), site.tenants.len());
        for claimant in self.claims.keys().filter_map(|job| site.tenants.get(job)) {
            claimant.demand.pod_sets.iter().for_each(|set| admitted.add(&set.requests, -i64::from(set.count)));
            jobs -= 1;
        }
        Some(ClusterUsage {
            nodes: site.nodes.iter().count(),
            usable_nodes: usable.len(),
            capacity: total(&|node, column| room.offered(node, column).into()),
            used: total(&|node, column| i128::from(room.offered(node, column)) - view.balance(node, column)),
            admitted: admitted.to_resources(),
            jobs,
        })
    }

    fn cluster_queue_status(&self, queue: QueueId) -> QueueStatus {
        QueueStatus {
            inactive: self.quota.accounts[queue].inactive.clone(),
            pending: self.waiting.queues[queue].length,
            admitted: self.running.count_in(queue),
            usage: self.usage(queue),
            weighted_share: self.weighted_share(queue).filter(|_| queue != BUILT_IN),
        }
    }

    fn local_queue_status(&self, namespace: &str, name: &str) -> Option<QueueStatus> {
        let local = self.quota.config.local_queues.get(&(namespace.to_owned(), name.to_owned()))?;
        let queue = self.quota.find_queue(&local.cluster_queue);
        let groups = self.waiting.in_namespace(namespace).map(|id| &self.waiting.groups[id]);
        let is_ours = |it: &&Holding| it.job.namespace == namespace && it.job.queue.as_deref() == Some(name);
        let running: Vec<&Holding> =
            queue.into_iter().flat_map(|id| self.running.in_queue(id)).filter(is_ours).collect();

        let mut used: BTreeMap<LineId, i128> = BTreeMap::new();
        running.iter().flat_map(|it| &it.charge).for_each(|(line, amount)| *used.entry(*line).or_default() += amount);
        let usage = queue.into_iter().flat_map(|id| &self.quota.accounts[id].lines).map(|id| QuotaUsage {
            flavor: self.quota.lines[*id].flavor.clone(),
            resource: self.quota.lines[*id].resource.clone(),
            used: clamp(used.get(id).copied().unwrap_or(0)),
            ..QuotaUsage::default()
        });
        let is_behind_inactive = queue.is_some_and(|id| self.quota.accounts[id].inactive.is_some());
        let inherited = is_behind_inactive.then(|| Inactive::ClusterQueueInactive(local.cluster_queue.clone()));
        Some(QueueStatus {
            inactive: self.quota.local_problem(local).or(inherited),
            pending: groups.filter(|it| it.key.local_queue.as_deref() == Some(name)).map(|it| it.size()).sum(),
            admitted: running.len(),
            usage: usage.collect(),
            weighted_share: None,
        })
    }

    fn weighted_share(&self, account: AccountId) -> Option<u64> {
        let thousandths = self.quota.admitted_books().share(account).div_ceil(1_000_000);
        // Kubernetes stores it as a signed number.
        self.options.fair_sharing.then_some(thousandths.min(i64::MAX as Share) as u64)
    }

    fn usage(&self, account: AccountId) -> Vec<QuotaUsage> {
        let books = self.quota.admitted_books();
        let usage = self.quota.accounts[account].lines.iter().map(|id| {
            let (line, used) = (&self.quota.lines[*id], books.usage(*id));
            QuotaUsage {
                flavor: line.flavor.clone(),
                resource: line.resource.clone(),
                nominal: clamp(line.quota),
                used: clamp(used),
                borrowed: line.parent.map_or(0, |_| clamp(used - line.quota)),
            }
        });
        usage.collect()
    }

    fn account_view(&self, id: AccountId, headcount: &Headcount) -> QuotaView {
        let account = &self.quota.accounts[id];
        let below = || headcount.range(account.subtree.clone()).map(|(_, counts)| counts);
        let mut children: Vec<_> = self.quota.children(id).map(|child| self.account_view(child, headcount)).collect();
        children.sort_by(|a, b| a.name.cmp(&b.name));
        QuotaView {
            name: account.name.clone(),
            kind: account.kind,
            pending: below().map(|(pending, _)| pending).sum(),
            admitted: below().map(|(_, admitted)| admitted).sum(),
            usage: self.usage(id),
            problems: account.inactive.iter().map(Inactive::to_string).collect(),
            children,
        }
    }

    fn tree_view(&self, tree: &Tree) -> QuotaView {
        let mut headcount = Headcount::new();
        for group in self.waiting.queues[BUILT_IN].groups.iter().map(|id| &self.waiting.groups[*id]) {
            headcount.entry(tree.node_of(&group.key.leaves)).or_default().0 += group.size();
        }
        for holding in self.running.in_queue(BUILT_IN) {
            headcount.entry(tree.node_of(&holding.job.quota_labels)).or_default().1 += 1;
        }
        let is_ours = |problem: &&SubtreeProblem| {
            let subtree = self.quota.config.subtrees.get(&(problem.namespace.clone(), problem.name.clone()));
            subtree.is_some_and(|subtree| subtree.tree == tree.name)
        };
        let root = self.account_view(tree.root, &headcount);
        QuotaView {
            name: tree.name.clone(),
            kind: QuotaKind::Tree,
            pending: root.pending,
            admitted: root.admitted,
            usage: Vec::new(),
            problems: self.subtree_problems().iter().filter(is_ours).map(|problem| problem.message.clone()).collect(),
            children: vec![root],
        }
    }
}
