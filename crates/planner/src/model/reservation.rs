//! Room that is booked ahead of time. The planner knows no calendars: a repeating rule reaches it as a list of windows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::Length;
use super::{
    ClusterExplanation, ClusterFilter, ClusterName, Exclusion, PodSet, PodSetAllocation, QuotaShortfall, Reason,
    ReservationKey, Resources, Shortfall, Time, Window, list,
};

/// A request for room in some windows of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// Its identity.
    pub key: ReservationKey,
    /// Its namespace. Only work of this namespace can join it.
    pub namespace: String,
    /// The name by which work joins it.
    pub name: String,
    /// The LocalQueue whose quota it is charged to. Without one, and for maintenance, nothing is charged.
    pub queue: Option<String>,
    /// When it holds the room, in any order. Empty windows are dropped, and overlapping ones are joined.
    pub windows: Vec<Window>,
    /// What it holds.
    pub room: ReservedRoom,
}

/// What a reservation holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReservedRoom {
    /// A slot for each of these pods, all on one cluster.
    Pods { pod_sets: Vec<PodSet>, clusters: ClusterFilter },
    /// These nodes, emptied of jobs.
    Maintenance { cluster: ClusterName, nodes: Vec<String> },
}

/// Where a reservation's room is, in all its windows. It is stored on the object, and the ledger is rebuilt from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationPlacement {
    /// The cluster.
    pub cluster: ClusterName,
    /// The ClusterQueue that is charged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    /// One entry for each pod set. Maintenance has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_sets: Vec<PodSetAllocation>,
    /// Set once the unused slots of a window have been given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Release>,
}

/// What is left of one window after its unused slots were given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The start of the window.
    pub window: Time,
    /// By pod set, how many slots are kept on each node.
    pub kept: Vec<Vec<(String, u32)>>,
}

/// Why a reservation cannot be confirmed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// What is wrong, or short.
    pub cause: RefusalCause,
    /// The earliest start of the first window at which it would fit, with every other window moved by as much.
    pub earliest_start: Option<Time>,
}

/// What keeps a reservation from being confirmed. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RefusalCause {
    /// None of its windows is still to come.
    #[error("The reservation has no window that ends in the future")]
    NoWindow,
    /// Its queue would not admit such pods at any time.
    #[error("{0}")]
    Queue(Reason),
    /// A window is longer than the queue allows.
    #[error("ClusterQueue `{queue}` allows windows of at most {}; shorten the reservation", Length(*most))]
    TooLong { queue: String, most: Duration },
    /// A window starts later than the queue allows.
    #[error("ClusterQueue `{queue}` allows windows to start at most {} ahead; book later, or repeat less", Length(*most))]
    TooFarAhead { queue: String, most: Duration },
    /// Nominal quota is short at this instant.
    #[error("There is too little quota: {}", list(shortfalls))]
    Quota { at: Time, shortfalls: Vec<QuotaShortfall> },
    /// No cluster has the nodes.
    #[error("No cluster has room for the whole time: {}", by_cluster(.0))]
    Nodes(Vec<ClusterExplanation>),
    /// Maintenance names a cluster that is not in the fleet.
    #[error("There is no cluster `{0}`; name one of the fleet")]
    UnknownCluster(ClusterName),
    /// Maintenance names a node that does not exist.
    #[error("Cluster `{cluster}` has no node `{node}`; check its name")]
    UnknownNode { cluster: ClusterName, node: String },
    /// Maintenance names a node that cannot be emptied. Reservations and jobs are named as `namespace/name`.
    #[error("Node `{node}` cannot be emptied then: it is promised to {}", list(holders))]
    NodeTaken { node: String, holders: Vec<String> },
}

impl RefusalCause {
    /// A CamelCase name, for conditions and metric labels.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoWindow => "NoWindow",
            Self::Queue(reason) => reason.code(),
            Self::TooLong { .. } => "TooLong",
            Self::TooFarAhead { .. } => "TooFarAhead",
            Self::Quota { .. } => "QuotaShort",
            Self::Nodes(_) => "NoRoom",
            Self::UnknownCluster(_) => "UnknownCluster",
            Self::UnknownNode { .. } => "UnknownNode",
            Self::NodeTaken { .. } => "NodeTaken",
        }
    }
}

fn by_cluster(clusters: &[ClusterExplanation]) -> String {
    const SHOWN: usize = 5;
    let mut parts: Vec<_> =
        clusters.iter().take(SHOWN).map(|it| format!("on `{}`, {}", it.cluster, it.verdict)).collect();
    match clusters.len() {
        0 => parts.push("the fleet has no cluster".to_owned()),
        all if all > SHOWN => parts.push(format!("and {} more", all - SHOWN)),
        _ => {}
    }
    parts.join("; ")
}

/// Why a confirmed reservation may not get its room. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Risk {
    /// Its cluster does not answer, or has left.
    #[error("Cluster `{0}` is unreachable")]
    ClusterUnreachable(ClusterName),
    /// Its cluster would not take the jobs that join, or is no longer one that it selects.
    #[error("Cluster `{cluster}` can no longer be used: {}", closure(cause))]
    ClusterClosed { cluster: ClusterName, cause: Exclusion },
    /// A node is gone, not ready, cordoned, or no longer suits the pods.
    #[error("Node `{0}` is gone or can no longer take the reserved pods")]
    NodeLost(String),
    /// Pods that are not queued, or jobs that do not give way, are in its room. Those of its own namespace are
    /// named as `namespace/name`.
    #[error("On node `{node}`, reserved room is taken by {}", list(by))]
    InTheWay { node: String, by: Vec<String> },
    /// A node offers less than is reserved on it.
    #[error("On node `{node}`, {}", list(shortfalls))]
    NodeShort { node: String, shortfalls: Vec<Shortfall> },
    /// Its ClusterQueue no longer exists.
    #[error("ClusterQueue `{0}` no longer exists")]
    QueueLost(String),
    /// Its queue's nominal quota no longer covers it.
    #[error("There is too little quota: {}", list(.0))]
    QuotaShort(Vec<QuotaShortfall>),
}

fn closure(cause: &Exclusion) -> String {
    match cause {
        Exclusion::NotSelected => "the reservation's `clusterSelector` does not match it".to_owned(),
        cause => cause.to_string(),
    }
}

impl Risk {
    /// A CamelCase name, for conditions and metric labels.
    pub fn code(&self) -> &'static str {
        match self {
            Self::ClusterUnreachable(_) => "ClusterUnreachable",
            Self::ClusterClosed { .. } => "ClusterClosed",
            Self::NodeLost(_) => "NodeLost",
            Self::InTheWay { .. } => "RoomTaken",
            Self::NodeShort { .. } => "NodeShort",
            Self::QueueLost(_) => "QueueLost",
            Self::QuotaShort(_) => "QuotaShort",
        }
    }
}

/// The room of a reservation whose window is open or about to be, which must be guarded against pods that are not queued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldRoom {
    /// The reservation.
    pub reservation: ReservationKey,
    /// Its cluster.
    pub cluster: ClusterName,
    /// The window.
    pub window: Window,
    /// Whether the window has begun.
    pub is_open: bool,
    /// Its nodes, by name.
    pub nodes: Vec<HeldNode>,
}

/// A reservation's part of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldNode {
    /// The node.
    pub node: String,
    /// Whether it is under maintenance, or the slots leave less than a tenth of its CPU or memory to other pods.
    pub is_whole: bool,
    /// Its slots. Maintenance has none.
    pub slots: Vec<HeldSlots>,
    /// Whether the slots that are not filled are free of other pods by now.
    pub is_free: bool,
    /// What the work that has joined leaves of the slots in all.
    pub unused: Resources,
    /// Whether a job that has joined has pods planned here that are not bound yet.
    pub awaits_pods: bool,
}

/// One pod set's slots on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldSlots {
    /// The index of the pod set.
    pub pod_set: usize,
    /// The size of each slot.
    pub requests: Resources,
    /// How many there are.
    pub count: u32,
    /// How many of them work that has joined takes, in whole or in part. Pods that are admitted but not bound count.
    pub filled: u32,
}
