//! The volumes that pods mount, and what each cluster has of them. Data does not move, so the work goes to it.

use serde::{Deserialize, Serialize};

use super::{Demand, NodeSelector};

/// A persistent volume that a pod mounts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Volume {
    /// That of a claim which must exist already, in the pod's namespace.
    Claim { name: String, is_read_only: bool },
    /// One that is claimed as the job starts. An empty `class` stands for the cluster's default.
    New { class: String, outlasts_attempt: bool },
}

impl Volume {
    /// The name of the claim, if that must exist already.
    pub fn claim(&self) -> Option<&str> {
        match self {
            Self::Claim { name, .. } => Some(name),
            Self::New { .. } => None,
        }
    }
}

impl Demand {
    /// What its pods mount. A volume that several pod sets share comes once for each.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.pod_sets.iter().flat_map(|set| &set.constraints.volumes)
    }

    /// Whether an attempt can leave something on its cluster for the next one, such as a checkpoint.
    pub fn leaves_data(&self) -> bool {
        self.volumes().any(|volume| match volume {
            Volume::Claim { is_read_only, .. } => !is_read_only,
            Volume::New { outlasts_attempt, .. } => *outlasts_attempt,
        })
    }
}

/// A PersistentVolumeClaim on one cluster, with what its volume or its class says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeClaim {
    /// Whether it has a volume.
    pub binding: Binding,
    /// The nodes that can reach it, unless all can.
    pub reach: Option<NodeSelector>,
    /// Who may mount it at once.
    pub sharing: Sharing,
}

/// Whether a claim has a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// It has.
    #[default]
    Bound,
    /// It gets one when its first pod is scheduled.
    OnFirstUse,
    /// It has none, and no pod can start until it has.
    Pending,
}

/// Who may mount a claim at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Any pods, anywhere.
    #[default]
    Any,
    /// Any pods of one node: `ReadWriteOnce`.
    OneNode,
    /// One pod: `ReadWriteOncePod`.
    OnePod,
}

/// Why a cluster cannot give a job one of its volumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum VolumeFault {
    /// It has no claim of this name.
    #[error("volume claim `{0}` does not exist there")]
    Missing(String),
    /// The claim of this name is [pending](Binding::Pending).
    #[error("volume claim `{0}` is not bound to a volume there")]
    Unbound(String),
    /// It has no volumes of this class to give.
    #[error("storage class `{0}` does not exist there")]
    NoClass(String),
    /// The same, for a volume that names no class.
    #[error("there is no default storage class there")]
    NoDefaultClass,
    /// Its storage is out of sight.
    #[error("Roadstead cannot watch the volume claims, volumes and storage classes there")]
    Unknown,
}
