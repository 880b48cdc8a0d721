//! What the planner decides.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ClusterName, JobKey, Time};

/// Something that the caller must now carry out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Start a job. The allocation is charged already; submit the job again to give it back.
    Admit {
        /// The job.
        job: JobKey,
        /// Where it runs.
        allocation: Allocation,
    },
    /// Stop a running job. It stays charged until it is submitted again or removed, once its pods are gone.
    Preempt {
        /// The job to stop.
        victim: JobKey,
        /// The job that needs its room. There is none when a queue is drained, or a reservation needs it.
        by: Option<JobKey>,
        /// The rule that allows it.
        reason: PreemptionReason,
    },
}

/// The room and quota granted to a job. It is stored on the job, and the ledger is rebuilt from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// The cluster that runs the job.
    pub cluster: ClusterName,
    /// The ClusterQueue that is charged. There is none for the built-in queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    /// One entry for each pod set of the demand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_sets: Vec<PodSetAllocation>,
    /// When it was granted.
    pub start: Time,
    /// When the job's time limit, or else its queue's, runs out. The caller enforces it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
    /// Set if the job runs on room or quota that is reserved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<Loan>,
    /// The reservation of its namespace that the job has joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
}

impl Allocation {
    /// An allocation in the built-in queue, with no nodes planned and no end.
    pub fn new(cluster: ClusterName, start: Time) -> Self {
        Self { cluster, cluster_queue: None, pod_sets: Vec::new(), start, end: None, borrowed: None, reservation: None }
    }
}

/// The terms on which a job borrows reserved room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    /// When the window starts. The job is told to stop its grace period and a margin earlier, if it is still in the way.
    pub until: Time,
    /// The reservation, as `namespace/name`.
    pub reservation: String,
}

/// The part of an [`Allocation`] for one pod set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSetAllocation {
    /// How many pods go on each node. It is empty where an elastic cluster has yet to add the nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<(String, u32)>,
    /// The ResourceFlavor that is charged, by resource.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub flavors: BTreeMap<String, String>,
}

/// Why a running job has been chosen to stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// The job that needs its room. There is none when a queue is drained, or a reservation needs it.
    pub by: Option<JobKey>,
    /// The rule that allows it.
    pub reason: PreemptionReason,
    /// The reservation that it gives way to, as `namespace/name`.
    pub reservation: Option<String>,
}

/// The rule by which a job is preempted. It displays as a clause that follows "preempted".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PreemptionReason {
    /// A job of the same queue outranks it.
    Priority,
    /// It was borrowing quota that the owner now needs.
    Reclaim,
    /// It was borrowing, and so is a job of higher priority in the cohort.
    ReclaimWhileBorrowing,
    /// Its queue had more than a fair share.
    FairSharing,
    /// Its ClusterQueue's stop policy is `HoldAndDrain`.
    ClusterQueueStopped,
    /// Its LocalQueue's stop policy is `HoldAndDrain`.
    LocalQueueStopped,
    /// A reservation needs its room or quota.
    Reservation,
    /// The window that it joined is over, and its own queue has no quota for it.
    WindowOver,
}

impl PreemptionReason {
    /// A CamelCase name, for conditions and metric labels.
    pub fn code(self) -> &'static str {
        match self {
            Self::Priority => "Priority",
            Self::Reclaim => "Reclaim",
            Self::ReclaimWhileBorrowing => "ReclaimWhileBorrowing",
            Self::FairSharing => "FairSharing",
            Self::ClusterQueueStopped => "ClusterQueueStopped",
            Self::LocalQueueStopped => "LocalQueueStopped",
            Self::Reservation => "Reservation",
            Self::WindowOver => "WindowOver",
        }
    }
}

impl fmt::Display for PreemptionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Priority => "to make room for a job that outranks it",
            Self::Reclaim => "to return borrowed quota to its owner",
            Self::ReclaimWhileBorrowing => "to pass borrowed quota to a job of higher priority",
            Self::FairSharing => "because its queue had more than a fair share",
            Self::ClusterQueueStopped => "because its ClusterQueue is being drained",
            Self::LocalQueueStopped => "because its LocalQueue is being drained",
            Self::Reservation => "to make room for a reservation",
            Self::WindowOver => "because its reservation's window is over and its queue has no quota for it",
        })
    }
}
