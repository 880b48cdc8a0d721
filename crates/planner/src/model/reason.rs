//! Why a job waits, in a word. A reason is written to the job's object, so it holds nothing that changes often.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::CapEntry;
use super::time::Length;
use super::{ClusterName, VolumeFault};

/// Why a job waits. It displays as a sentence that says what is wrong and, if someone must act, how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "code", rename_all_fields = "camelCase")]
pub enum Reason {
    /// Its LocalQueue does not exist.
    #[error("LocalQueue `{queue}` does not exist in this namespace; create it, or name another queue")]
    UnknownQueue { queue: String },
    /// Its LocalQueue or ClusterQueue is not set up properly.
    #[error("Queue `{queue}` is inactive: {cause}")]
    InactiveQueue { queue: String, cause: Inactive },
    /// Its LocalQueue or ClusterQueue has a stop policy.
    #[error("Queue `{queue}` is stopped; it admits again once its `stopPolicy` is `None`")]
    QueueStopped { queue: String },
    /// The ClusterQueue does not select its namespace.
    #[error("ClusterQueue `{queue}` does not admit this namespace; its `namespaceSelector` must select it")]
    NamespaceNotAllowed { queue: String },
    /// It requests something that the ClusterQueue has no quota for.
    #[error("ClusterQueue `{queue}` has no quota for {resource}; add it to `coveredResources`, or drop the request")]
    ResourceNotCovered { queue: String, resource: String },
    /// Its node selector, affinity or tolerations rule out every flavor.
    #[error("No flavor of ClusterQueue `{queue}` suits the job; check its node selector, affinity and tolerations")]
    NoMatchingFlavor { queue: String },
    /// It names no leaf of a quota tree.
    #[error("Quota tree `{tree}` has no leaf `{leaf}`; set the label `{tree}` to one of its leaves")]
    UnknownLeaf { tree: String, leaf: String },
    /// Its leaf is bound to other namespaces.
    #[error("Leaf `{leaf}` of quota tree `{tree}` is kept for other namespaces; name another leaf")]
    LeafNotAllowed { tree: String, leaf: String },
    /// Other jobs hold the quota that it needs, of this ClusterQueue or tree.
    #[error("Waiting for quota in `{queue}`")]
    QuotaShort { queue: String },
    /// This ClusterQueue or tree is too small for it even when idle.
    #[error("The job needs more {resource} than `{queue}` can ever grant; ask for less, or raise the quota")]
    NeverFitsQuota { queue: String, resource: String },
    /// Its author's other jobs hold all that the cap allows.
    #[error("Waiting for the same user's other jobs to end: ClusterQueue `{queue}` {cap}")]
    UserCapReached { queue: String, cap: CapEntry },
    /// It alone is more than its author's cap.
    #[error("The job is too large for one user: ClusterQueue `{queue}` {cap}; ask for less, or raise the cap")]
    OverUserCap { queue: String, cap: CapEntry },
    /// A ResourceQuota of its namespace leaves too little.
    #[error("The namespace's ResourceQuota leaves too little for the job; wait for other pods to end, or raise it")]
    NamespaceQuotaShort,
    /// Other pods hold the room that it needs.
    #[error("Waiting for room: no cluster can take all of the job's pods at once")]
    NoRoom,
    /// No cluster could take it even when empty.
    #[error(
        "The job's pods would not fit the nodes of any cluster even if those were empty; \
         check its requests, node selector, affinity and tolerations, or add nodes"
    )]
    NeverFitsNodes,
    /// Every cluster is ruled out before its nodes are looked at.
    #[error(
        "No cluster can take the job: each is unreachable, takes no new work, is closed to this namespace \
         or is ruled out by the job"
    )]
    NoUsableCluster,
    /// No cluster has all of its volumes. This is the one that comes closest.
    #[error("No cluster has the job's volumes. The closest is `{cluster}`, but {cause}")]
    VolumeUnavailable { cluster: ClusterName, cause: VolumeFault },
    /// Its queue lets no job pass the first.
    #[error("Waiting behind an earlier job, which no job of this queue may pass")]
    BehindAnotherJob,
    /// Jobs are being stopped for it.
    #[error("Waiting for preempted jobs to stop")]
    WaitingForVictims,
    /// Its `not_before` has not come.
    #[error("Backing off before the next attempt")]
    BackingOff,
    /// Its time limit is longer than its ClusterQueue allows.
    #[error("ClusterQueue `{queue}` allows a time limit of at most {}; lower the job's", Length(*most))]
    OverTimeLimit { queue: String, most: Duration },
    /// The reservation that it joins is not booked.
    #[error("There is no confirmed Reservation `{reservation}` in this namespace; book it, or drop the label")]
    UnknownReservation { reservation: String },
    /// The reservation that it joins has no window left.
    #[error("Reservation `{reservation}` is over; name another, or drop the label")]
    ReservationOver { reservation: String },
    /// It would not fit the reservation that it joins even if nothing else had.
    #[error(
        "The job's pods do not fit the slots of Reservation `{reservation}`; \
         check its requests, node selector and cluster, or reserve more"
    )]
    ReservationTooSmall { reservation: String },
    /// The reservation that it joins is between windows.
    #[error("Waiting for the next window of Reservation `{reservation}`")]
    WaitingForWindow { reservation: String },
    /// The slots of the reservation that it joins are taken, or were released.
    #[error("Waiting for free slots in Reservation `{reservation}`")]
    ReservationFull { reservation: String },
    /// It fits now, but would still run when the first job of a backfill queue is due to start.
    #[error("Waiting, since starting now would delay the first job in line; a shorter time limit may let it pass")]
    WouldDelayFirstJob,
    /// It fits now, but only on room or quota that is reserved.
    #[error("Waiting for room: what is free is reserved before the job would end")]
    RoomReserved,
}

impl Reason {
    /// A CamelCase name, for conditions and metric labels.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownQueue { .. } => "UnknownQueue",
            Self::InactiveQueue { .. } => "InactiveQueue",
            Self::QueueStopped { .. } => "QueueStopped",
            Self::NamespaceNotAllowed { .. } => "NamespaceNotAllowed",
            Self::ResourceNotCovered { .. } => "ResourceNotCovered",
            Self::NoMatchingFlavor { .. } => "NoMatchingFlavor",
            Self::UnknownLeaf { .. } => "UnknownLeaf",
            Self::LeafNotAllowed { .. } => "LeafNotAllowed",
            Self::QuotaShort { .. } => "QuotaShort",
            Self::NeverFitsQuota { .. } => "NeverFitsQuota",
            Self::UserCapReached { .. } => "UserCapReached",
            Self::OverUserCap { .. } => "OverUserCap",
            Self::NamespaceQuotaShort => "NamespaceQuotaShort",
            Self::NoRoom => "NoRoom",
            Self::NeverFitsNodes => "NeverFitsNodes",
            Self::NoUsableCluster => "NoUsableCluster",
            Self::VolumeUnavailable { .. } => "VolumeUnavailable",
            Self::BehindAnotherJob => "BehindAnotherJob",
            Self::WaitingForVictims => "WaitingForVictims",
            Self::BackingOff => "BackingOff",
            Self::OverTimeLimit { .. } => "OverTimeLimit",
            Self::UnknownReservation { .. } => "UnknownReservation",
            Self::ReservationOver { .. } => "ReservationOver",
            Self::ReservationTooSmall { .. } => "ReservationTooSmall",
            Self::WaitingForWindow { .. } => "WaitingForWindow",
            Self::ReservationFull { .. } => "ReservationFull",
            Self::WouldDelayFirstJob => "WouldDelayFirstJob",
            Self::RoomReserved => "RoomReserved",
        }
    }

    /// Whether the job will start in its turn. Otherwise someone has to change the job, the quota or the fleet.
    pub fn passes_by_itself(&self) -> bool {
        matches!(
            self,
            Self::QuotaShort { .. }
                | Self::UserCapReached { .. }
                | Self::NamespaceQuotaShort
                | Self::NoRoom
                | Self::BehindAnotherJob
                | Self::WaitingForVictims
                | Self::BackingOff
                | Self::WaitingForWindow { .. }
                | Self::ReservationFull { .. }
                | Self::WouldDelayFirstJob
                | Self::RoomReserved
        )
    }
}

/// Why a queue admits nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Inactive {
    /// It has a stop policy.
    #[error("it is stopped by a `stopPolicy`")]
    Stopped,
    /// The ClusterQueue of a LocalQueue does not exist.
    #[error("ClusterQueue `{0}` does not exist; create it")]
    ClusterQueueMissing(String),
    /// The ClusterQueue of a LocalQueue is inactive.
    #[error("ClusterQueue `{0}` is inactive; its status says why")]
    ClusterQueueInactive(String),
    /// A flavor does not exist.
    #[error("ResourceFlavor `{0}` does not exist; create it")]
    FlavorMissing(String),
    /// The cohorts above it form a cycle.
    #[error("Cohort `{0}` is its own ancestor; mend its `parentName`")]
    CohortCycle(String),
    /// A setting is wrong or cannot be honoured.
    #[error("{0}")]
    Unsupported(String),
}

impl Inactive {
    /// A CamelCase name for the `Active` condition. It is Kueue's, where Kueue has one.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Stopped => "Stopped",
            Self::ClusterQueueMissing(_) => "ClusterQueueDoesNotExist",
            Self::ClusterQueueInactive(_) => "ClusterQueueIsInactive",
            Self::FlavorMissing(_) => "FlavorNotFound",
            Self::CohortCycle(_) => "CohortCycle",
            Self::Unsupported(_) => "UnsupportedSetting",
        }
    }
}
