//! How queues, quota and clusters are used, for statuses, metrics and listings.

use serde::{Deserialize, Serialize};

use super::{ClusterName, Inactive, Resources};

/// Names a queue of either kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueName {
    /// The queue of jobs that name no LocalQueue.
    BuiltIn,
    /// A ClusterQueue.
    Cluster(String),
    /// A LocalQueue.
    Local { namespace: String, name: String },
}

/// The state of a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStatus {
    /// Why it admits nothing, if so.
    pub inactive: Option<Inactive>,
    /// How many jobs wait.
    pub pending: usize,
    /// How many jobs hold an allocation.
    pub admitted: usize,
    /// Use of each flavor and resource, in the configured order. A LocalQueue has no quota and borrows nothing.
    pub usage: Vec<QuotaUsage>,
    /// With fair sharing, a ClusterQueue's largest borrowed share of a resource, in thousandths, over its weight.
    pub weighted_share: Option<u64>,
}

/// The use of one resource under one quota.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUsage {
    /// The flavor. Quota trees have none.
    pub flavor: Option<String>,
    /// The resource.
    pub resource: String,
    /// The quota. A cohort's includes what its members lend.
    pub nominal: u64,
    /// What admitted jobs hold, here and below.
    pub used: u64,
    /// The part of that which comes from above.
    pub borrowed: u64,
}

/// A cohort, ClusterQueue or quota tree node, with everything below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaView {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: QuotaKind,
    /// How many jobs wait, here and below.
    pub pending: usize,
    /// How many jobs hold an allocation, here and below.
    pub admitted: usize,
    /// Its quota and use.
    pub usage: Vec<QuotaUsage>,
    /// What is wrong with it.
    pub problems: Vec<String>,
    /// What is below it, by name.
    pub children: Vec<QuotaView>,
}

/// What a [`QuotaView`] shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuotaKind {
    /// A Cohort.
    Cohort,
    /// A ClusterQueue.
    ClusterQueue,
    /// A quota tree, whose only child is its root.
    Tree,
    /// A node of a quota tree that may borrow.
    SoftNode,
    /// A node of a quota tree with a hard limit.
    HardNode,
}

/// A QuotaSubtree that is left out of its tree, in whole or in part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubtreeProblem {
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// What is wrong, and how to mend it.
    pub message: String,
}

/// The size and use of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterUsage {
    /// How many nodes it has.
    pub nodes: usize,
    /// How many of them are ready and not cordoned.
    pub usable_nodes: usize,
    /// What the usable nodes offer.
    pub capacity: Resources,
    /// What is taken of that, by pods of any owner and by pods that are planned.
    pub used: Resources,
    /// What the jobs admitted there request.
    pub admitted: Resources,
    /// How many jobs are admitted there.
    pub jobs: usize,
}

/// The GPUs that one namespace uses on one cluster, outside all quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnqueuedUse {
    /// The namespace.
    pub namespace: String,
    /// The cluster.
    pub cluster: ClusterName,
    /// How many pods hold them.
    pub pods: usize,
    /// How many there are of each kind.
    pub gpus: Resources,
}
