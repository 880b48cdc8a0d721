//! Quota as administrators write it: Kueue's queues, cohorts and flavors, and MCAD's trees.
//!
//! Any configuration is accepted. What is wrong with it shows in the statuses, and stops only the queues concerned.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::{LabelSelector, Labels, PodSetAllocation, Resources, Taint, Toleration, UserPolicy};

/// All quota objects of the hub.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaConfig {
    /// ResourceFlavors by name.
    pub flavors: BTreeMap<String, Flavor>,
    /// ClusterQueues by name.
    pub cluster_queues: BTreeMap<String, ClusterQueue>,
    /// LocalQueues by namespace and name.
    pub local_queues: BTreeMap<(String, String), LocalQueue>,
    /// Cohorts by name. One that is only referred to exists too, with no parent and no quota.
    pub cohorts: BTreeMap<String, Cohort>,
    /// QuotaSubtrees by namespace and name.
    pub subtrees: BTreeMap<(String, String), QuotaSubtree>,
}

impl QuotaConfig {
    /// The node labels and tolerations that a pod set's flavors add to its template.
    pub fn additions(&self, pod_set: &PodSetAllocation) -> (Labels, Vec<Toleration>) {
        let names: BTreeSet<_> = pod_set.flavors.values().collect();
        let flavors = || names.iter().filter_map(|name| self.flavors.get(*name));
        (
            flavors().flat_map(|flavor| flavor.node_labels.clone()).collect(),
            flavors().flat_map(|flavor| flavor.tolerations.clone()).collect(),
        )
    }
}

/// A class of nodes. It deserializes from a ResourceFlavor's `spec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Flavor {
    /// The labels of its nodes.
    pub node_labels: Labels,
    /// Taints that a job must tolerate to be given this flavor.
    pub node_taints: Vec<Taint>,
    /// Tolerations that a job is given with this flavor.
    pub tolerations: Vec<Toleration>,
    /// Settings of the object that cannot be honoured. Any makes the queues that use it inactive.
    #[serde(skip)]
    pub unsupported: Vec<String>,
}

/// A pool of quota, and the policy for the jobs that wait for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterQueue {
    /// Its nominal quota and limits.
    pub resource_groups: Vec<ResourceGroup>,
    /// The namespaces that may use it. Without a selector, none may.
    pub namespace_selector: Option<LabelSelector>,
    /// The cohort in which it lends and borrows.
    pub cohort: Option<String>,
    /// Whether a job may pass one that does not fit.
    pub strategy: QueueingStrategy,
    /// Whether it admits.
    pub stop_policy: StopPolicy,
    /// Whom its jobs may preempt.
    pub preemption: Preemption,
    /// When to go on to the next flavor.
    pub flavor_fungibility: FlavorFungibility,
    /// Its weight in fair sharing.
    pub weight: Weight,
    /// Its rules about time.
    pub time: TimePolicy,
    /// Its rules about users.
    pub users: UserPolicy,
    /// What is wrong with the object or cannot be honoured, each as a phrase. Any makes the queue inactive.
    pub unsupported: Vec<String>,
}

/// A ClusterQueue's rules about time. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimePolicy {
    /// If set, this takes the place of the queueing strategy.
    pub backfill: Option<Backfill>,
    /// The limit of a job that states none. Without it, such a job gets the maximum.
    pub default_time_limit: Option<Duration>,
    /// A job that states a longer limit is not admitted.
    pub max_time_limit: Option<Duration>,
    /// The longest window that may be reserved.
    pub max_reservation_length: Option<Duration>,
    /// How far ahead a reserved window may start.
    pub max_reservation_lead: Option<Duration>,
}

/// The order of a queue whose jobs may pass the first only if that does not delay it. Priority comes before either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backfill {
    /// The oldest job is first, and the rest are tried in order of arrival.
    Easy,
    /// The job with the least size times limit is first, unless one has waited a day. The rest are tried shortest first.
    Balanced,
}

/// A namespace's door to a ClusterQueue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalQueue {
    /// The ClusterQueue.
    pub cluster_queue: String,
    /// Whether it admits.
    pub stop_policy: StopPolicy,
    /// Where the ClusterQueue weighs past use, what this queue's is divided by. With 0, its jobs go last.
    pub weight: Weight,
    /// What is wrong with the object or cannot be honoured, each as a phrase. Any makes the queue inactive.
    pub unsupported: Vec<String>,
}

/// A group of ClusterQueues and other cohorts that share unused quota.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cohort {
    /// The cohort above it.
    pub parent: Option<String>,
    /// Quota of its own, and limits on what its whole subtree lends and borrows.
    pub resource_groups: Vec<ResourceGroup>,
    /// Its weight in fair sharing.
    pub weight: Weight,
    /// What is wrong with the object or cannot be honoured, each as a phrase. Any makes the queues below inactive.
    pub unsupported: Vec<String>,
}

/// Resources that a pod set takes from one and the same flavor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceGroup {
    /// The resources.
    pub covered_resources: Vec<String>,
    /// The flavors, in the order in which they are tried.
    pub flavors: Vec<FlavorQuota>,
}

/// The quota of one flavor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlavorQuota {
    /// The flavor.
    pub name: String,
    /// The quota that is owned.
    pub nominal: Resources,
    /// The most that may be used beyond that. A resource that is not stated has no limit.
    pub borrowing_limit: Resources,
    /// The most that others may use of it. A resource that is not stated has no limit.
    pub lending_limit: Resources,
}

/// A weight in fair sharing, in thousandths. The default is 1. With 0, a queue borrows only what nobody else wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight(pub u64);

impl Weight {
    /// Reads a quantity such as `2` or `0.75`.
    pub fn parse(text: &str) -> Result<Self, crate::QuantityError> {
        // CPU is the resource that is read in thousandths.
        crate::quantity::parse("cpu", text)
            .map(Self)
            .map_err(|error| crate::QuantityError { resource: "weight".to_owned(), ..error })
    }
}

impl Default for Weight {
    fn default() -> Self {
        Self(1000)
    }
}

/// Whether a job may pass one that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum QueueingStrategy {
    /// It may.
    #[default]
    #[serde(rename = "BestEffortFIFO")]
    BestEffortFifo,
    /// It may not.
    #[serde(rename = "StrictFIFO")]
    StrictFifo,
}

/// Whether a queue admits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum StopPolicy {
    /// It does.
    #[default]
    None,
    /// It does not, and running jobs go on.
    Hold,
    /// It does not, and running jobs are stopped.
    HoldAndDrain,
}

/// Whom a queue's jobs may preempt. It deserializes from a ClusterQueue's `spec.preemption`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    /// Jobs of the same queue.
    pub within_cluster_queue: PreemptionPolicy,
    /// Jobs of queues that are borrowing.
    pub reclaim_within_cohort: PreemptionPolicy,
    /// Jobs of queues that are borrowing, for a job that must itself borrow.
    pub borrow_within_cohort: BorrowWithinCohort,
}

/// Which running jobs a waiting job may preempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PreemptionPolicy {
    /// None.
    #[default]
    Never,
    /// Those of lower priority.
    LowerPriority,
    /// Those of lower priority, and newer ones of the same.
    LowerOrNewerEqualPriority,
    /// All.
    Any,
}

/// Whom a job may preempt although it must borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    /// `Never`, or else jobs of lower priority.
    pub policy: PreemptionPolicy,
    /// Only jobs of at most this priority.
    pub max_priority_threshold: Option<i32>,
}

/// When to go on to the next flavor. It deserializes from a ClusterQueue's `spec.flavorFungibility`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorFungibility {
    /// What to do at a flavor that fits by borrowing.
    pub when_can_borrow: FlavorSearch,
    /// What to do at a flavor that fits by preempting.
    pub when_can_preempt: FlavorSearch,
    /// Which of the two is better, when the search stopped at no flavor.
    pub preference: Option<FlavorPreference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self {
            when_can_borrow: FlavorSearch::MayStopSearch,
            when_can_preempt: FlavorSearch::TryNextFlavor,
            preference: None,
        }
    }
}

/// What to do at a flavor that fits only at a price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum FlavorSearch {
    /// Take it.
    #[serde(alias = "Borrow", alias = "Preempt")]
    MayStopSearch,
    /// Look for a better one first.
    TryNextFlavor,
}

/// Which price to pay for a flavor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum FlavorPreference {
    /// Borrow sooner than preempt. This is the default.
    BorrowingOverPreemption,
    /// Preempt sooner than borrow.
    PreemptionOverBorrowing,
}

/// Some nodes of a quota tree, all with one parent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaSubtree {
    /// The tree's name.
    pub tree: String,
    /// The parent of the nodes. Without one, the only child is the root.
    pub parent: Option<String>,
    /// The nodes.
    pub children: Vec<TreeNode>,
}

/// A node of a quota tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TreeNode {
    /// Its name, which is unique in the tree.
    pub name: String,
    /// Its quota. It has none of a resource that only other nodes state.
    pub quota: Resources,
    /// Jobs at or below it cannot borrow from above it.
    pub hard_limit: bool,
    /// If set, only jobs of these namespaces may use the leaves at or below it.
    pub namespaces: Option<BTreeSet<String>>,
}
