//! Why a job waits, in figures. Amounts are formatted quantities, and phrases are ready to show.

use serde::{Deserialize, Serialize};

use crate::Quantity;

/// Everything that stands between a waiting job and its start.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    /// Its place in its queue, from 1. It has none if its LocalQueue leads nowhere.
    pub position: Option<usize>,
    /// How many jobs wait in that queue.
    pub queue_length: usize,
    /// Whether it will wait until someone changes the job, the quota or the fleet.
    pub needs_action: bool,
    /// The jobs that it waits on, as `namespace/name`: the first of a strict queue, or those being stopped for it.
    pub waiting_on: Vec<String>,
    /// The quota that is short.
    pub quota: Vec<QuotaShortfall>,
    /// Where its author's cap leaves too little. `jobs` counts jobs.
    pub user_cap: Vec<Shortfall>,
    /// Where its queue weighs past use: its author's largest mean share of any resource there, from 0 to 1.
    pub past_use: Option<f64>,
    /// What each cluster says, quota aside, in order of preference.
    pub clusters: Vec<ClusterFit>,
}

/// Too little of one resource.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shortfall {
    /// The resource.
    pub resource: String,
    /// How much is needed.
    pub needs: Quantity,
    /// How much there is.
    pub free: Quantity,
    /// The difference.
    pub short: Quantity,
}

/// Too little quota.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaShortfall {
    /// The ClusterQueue, or one of MCAD's trees and its node as `tree/node`.
    pub queue: String,
    /// The flavor, in a ClusterQueue.
    pub flavor: Option<String>,
    /// What is needed and what is left, borrowing included.
    #[serde(flatten)]
    pub shortfall: Shortfall,
    /// What would be left if no job ran. It is given only when even that is too little.
    pub most: Option<Quantity>,
}

/// Whether one cluster can take a job now.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterFit {
    /// The cluster.
    pub name: String,
    /// Whether it can.
    pub fits: bool,
    /// Its answer without the figures below, as a phrase: `it has room`, `1 of 4 pods fit`, `it is unreachable`.
    pub message: String,
    /// What the job lacks in all: over the nodes that it may use, or under a ResourceQuota or ceiling.
    pub shortfalls: Vec<Shortfall>,
    /// What the next pod lacks on the node that comes closest to taking it.
    pub best_node_shortfalls: Vec<Shortfall>,
    /// The nodes that refuse the next pod, by the first rule that each breaks.
    pub ruled_out: Vec<RuledOut>,
}

/// Some nodes that refuse a pod for one cause.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuledOut {
    /// How many.
    pub nodes: usize,
    /// A phrase that follows "2 nodes": `cordoned`, `short of cpu`.
    pub cause: String,
}
