//! Why a job waits, in figures. Each part displays as a phrase for people.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ClusterName, JobKey, Reason, VolumeFault};
use crate::quantity;

/// Everything that stands between a waiting job and its start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The summary. There is none if the job fits, and only awaits the next plan.
    pub reason: Option<Reason>,
    /// The ClusterQueue that it waits in.
    pub cluster_queue: Option<String>,
    /// Its place there, or in the built-in queue. It has none if its LocalQueue leads nowhere.
    pub position: Option<Position>,
    /// The jobs that it waits on: the first of a strict queue, or its victims.
    pub waiting_on: Vec<JobKey>,
    /// The quota that is short.
    pub quota: Vec<QuotaShortfall>,
    /// Where its author's cap leaves too little.
    pub user_cap: Vec<Shortfall>,
    /// Where its queue weighs past use: its author's largest mean share of any resource, in millionths.
    pub past_use: Option<u64>,
    /// What each cluster says, quota aside, in order of preference.
    pub clusters: Vec<ClusterExplanation>,
}

/// A job's place among those that wait with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// 1 for the first.
    pub place: usize,
    /// How many wait in the queue.
    pub length: usize,
}

/// Too little of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    /// The resource.
    pub resource: String,
    /// How much is needed.
    pub needed: u64,
    /// How much there is.
    pub available: u64,
}

/// Too little quota.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaShortfall {
    /// The ClusterQueue, or the quota tree and its node as `tree/node`.
    pub queue: String,
    /// The flavor, in a ClusterQueue.
    pub flavor: Option<String>,
    /// What is needed and what is left, borrowing included.
    pub shortfall: Shortfall,
    /// What would be left if no job ran.
    pub most: u64,
}

/// What one cluster says to a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterExplanation {
    /// The cluster.
    pub cluster: ClusterName,
    /// Its answer.
    pub verdict: ClusterVerdict,
}

/// Whether a cluster can take a job now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClusterVerdict {
    /// Every pod fits a node.
    Fits,
    /// It is elastic, and would add nodes.
    WouldGrow,
    /// It is ruled out before its nodes are looked at.
    Excluded(Exclusion),
    /// The namespace's ResourceQuota of this name leaves too little.
    NamespaceQuota { name: String, shortfalls: Vec<Shortfall> },
    /// It is elastic, and would exceed its ceiling.
    Ceiling(Vec<Shortfall>),
    /// Some pods have no node.
    NoFit(Misfit),
    /// The pods fit only on room that is reserved.
    Reserved,
    /// The pods fit only on room that the first job of a backfill queue is about to need.
    Promised,
    /// A reservation would fit only by leaving slots that are in use.
    InUse,
}

/// Why a cluster is ruled out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Exclusion {
    /// It does not answer.
    #[error("it is unreachable")]
    Unreachable,
    /// It takes no more work.
    #[error("it takes no new work (it is unschedulable or being removed)")]
    Leaving,
    /// The job runs in place.
    #[error("the job can run only on the hub")]
    HubOnly,
    /// The job's cluster selector does not match.
    #[error("the job's cluster selector does not match it")]
    NotSelected,
    /// The job avoids it by name.
    #[error("the job avoids it")]
    Avoided,
    /// It is not shared with the job's namespace.
    #[error("this namespace may not use it")]
    NamespaceForbidden,
    /// The job's namespace does not exist there.
    #[error("this namespace does not exist there")]
    NamespaceMissing,
    /// It does not serve a kind that the job creates.
    #[error("it does not serve {0}")]
    KindNotServed(String),
    /// The job returns to the cluster of this name.
    #[error("the job returns to `{0}`, where it has written to its volumes")]
    AwayFromData(ClusterName),
    /// It cannot give the job one of its volumes.
    #[error(transparent)]
    Volume(VolumeFault),
}

/// The pod set that does not fit a cluster, once the job's harder pod sets are placed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Misfit {
    /// The index of the pod set.
    pub pod_set: usize,
    /// How many pods it has.
    pub pods: u32,
    /// How many of them fit.
    pub fitting: u32,
    /// What the next pod lacks on the node that comes closest to taking it.
    pub short_on_best_node: Vec<Shortfall>,
    /// What the whole set lacks, summed over the nodes that it may use.
    pub short_in_total: Vec<Shortfall>,
    /// How many nodes the cluster has.
    pub nodes: usize,
    /// How many nodes refuse the next pod, by the first rule that each breaks.
    pub ruled_out: Vec<(NodeRule, usize)>,
}

/// Why a node refuses a pod. It displays as a phrase that follows a number of nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum NodeRule {
    /// The node is not ready.
    #[error("not ready")]
    NotReady,
    /// The node is cordoned.
    #[error("cordoned")]
    Cordoned,
    /// The pod's node selector.
    #[error("outside the node selector")]
    NodeSelector,
    /// The pod's required node affinity.
    #[error("outside the node affinity")]
    NodeAffinity,
    /// The node labels of this flavor.
    #[error("not of flavor `{0}`")]
    Flavor(String),
    /// The volume of this claim cannot be reached from the node.
    #[error("out of reach of volume claim `{0}`")]
    Volume(String),
    /// The class of a new volume makes none for the node.
    #[error("outside the topology of the storage class")]
    StorageClass,
    /// This claim can be mounted on one node only, and has another.
    #[error("not the one node that `ReadWriteOnce` claim `{0}` can be mounted on")]
    VolumeElsewhere(String),
    /// This claim can be mounted by one pod only, and has another.
    #[error("ruled out since another pod mounts `ReadWriteOncePod` claim `{0}`")]
    VolumeTaken(String),
    /// The taint with this key.
    #[error("with the taint `{0}`")]
    Taint(String),
    /// Too little of this resource is free.
    #[error("short of {0}")]
    Short(String),
    /// A host port is taken.
    #[error("with a host port in use")]
    HostPort,
    /// The pod's required affinity.
    #[error("ruled out by pod affinity")]
    PodAffinity,
    /// The pod's required anti-affinity, or another pod's.
    #[error("ruled out by pod anti-affinity")]
    PodAntiAffinity,
    /// The pod's topology spread.
    #[error("ruled out by topology spread")]
    TopologySpread,
}

/// Writes `3 of 12`.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.place, self.length)
    }
}

impl Shortfall {
    /// How much more there would have to be.
    pub fn missing(&self) -> u64 {
        self.needed.saturating_sub(self.available)
    }
}

/// Writes `cpu is short by 1500m (needs 4, has 2500m)`.
impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [missing, needed, available] =
            [self.missing(), self.needed, self.available].map(|amount| quantity::format(&self.resource, amount));
        write!(f, "{} is short by {missing} (needs {needed}, has {available})", self.resource)
    }
}

impl fmt::Display for QuotaShortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in `{}`", self.queue)?;
        if let Some(flavor) = &self.flavor {
            write!(f, ", flavor `{flavor}`")?;
        }
        write!(f, ", {}", self.shortfall)?;
        if self.most < self.shortfall.needed {
            write!(f, ", and it never has more than {}", quantity::format(&self.shortfall.resource, self.most))?;
        }
        Ok(())
    }
}

impl fmt::Display for ClusterVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fits => f.write_str("it has room"),
            Self::WouldGrow => f.write_str("it would add nodes"),
            Self::Excluded(exclusion) => exclusion.fmt(f),
            Self::NamespaceQuota { name, shortfalls } => write!(f, "in ResourceQuota `{name}`, {}", list(shortfalls)),
            Self::Ceiling(shortfalls) => write!(f, "under its ceiling, {}", list(shortfalls)),
            Self::NoFit(misfit) => misfit.fmt(f),
            Self::Reserved => f.write_str("its free room is reserved before the job would end"),
            Self::Promised => f.write_str("its free room is kept for the first job in line"),
            Self::InUse => f.write_str("it has room only if slots are given up that are in use"),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return f.write_str("it has no nodes");
        }
        write!(f, "{} of {} pods fit", self.fitting, self.pods)?;
        if self.pod_set > 0 {
            write!(f, " in pod set {}", self.pod_set)?;
        }
        if !self.short_in_total.is_empty() {
            write!(f, "; in all, {}", list(&self.short_in_total))?;
        } else if !self.short_on_best_node.is_empty() {
            write!(f, "; on the best node, {}", list(&self.short_on_best_node))?;
        }
        if !self.ruled_out.is_empty() {
            write!(f, "; nodes: {}", list(self.ruled_out.iter().map(|(rule, nodes)| format!("{nodes} {rule}"))))?;
        }
        Ok(())
    }
}

pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
