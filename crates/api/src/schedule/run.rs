//! The record of one slot.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TypeOf;
use crate::object::{is_default, resource};

/// One slot of a Schedule, or one request to run it now. Roadstead creates it before anything acts, under a name that
/// follows from the slot, so no slot is claimed twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleRun {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Which slot it is.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: RunSpec,
    /// How far it has come.
    pub status: RunStatus,
}
resource!(ScheduleRun, "roadstead.dev" / "v1alpha1", "scheduleruns", NamespaceResourceScope);

/// Which slot a run is for.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunSpec {
    /// The schedule, which is in the same namespace.
    pub schedule_name: String,
    /// The time on the calendar, without jitter. For a request, when it was seen.
    pub slot: Option<Time>,
    /// Whether somebody asked for it, and not the calendar.
    pub requested: bool,
}

/// How far a run has come.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    /// Pending, Starting or Running, and then Succeeded, Failed, Replaced or Skipped.
    #[serde_with(skip_apply)]
    pub phase: RunPhase,
    /// One word for what failed or stands in the way.
    pub reason: String,
    /// The same for people, or what it waits for.
    pub message: String,
    /// How many attempts have begun.
    pub attempts: u32,
    /// When the last of them began.
    pub start_time: Option<Time>,
    /// When the next may begin.
    pub retry_time: Option<Time>,
    /// When the run ended.
    pub finish_time: Option<Time>,
    /// How long the last attempt took.
    pub duration: String,
    /// What the last attempt was handed to.
    pub work: Option<Work>,
    /// The label of the backup that was made or restored.
    pub backup: String,
    /// How long it took to restore that backup and start PostgreSQL on it.
    pub restore_duration: String,
    /// What the query of a restore verification returned, up to 1,000 bytes.
    pub result: String,
}

/// Where a run is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RunPhase {
    /// It waits for its turn, or for its next attempt.
    #[default]
    Pending,
    /// An attempt has begun, and its work may exist.
    Starting,
    /// The work exists.
    Running,
    /// The work ended well.
    Succeeded,
    /// The last attempt failed.
    Failed,
    /// It was stopped for a later run.
    Replaced,
    /// The database was in no state for it, by its own account.
    Skipped,
}

impl RunPhase {
    /// Whether nothing more will happen.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Starting | Self::Running)
    }

    /// Whether an attempt is under way.
    pub fn is_attempting(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }

    /// The name, as it is written in a status.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Starting => "Starting",
            Self::Running => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Replaced => "Replaced",
            Self::Skipped => "Skipped",
        }
    }
}

/// The object that does an attempt's work. It is in the run's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    /// Its kind.
    pub kind: WorkKind,
    /// Its name.
    pub name: String,
}

/// The kinds of object that do work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkKind {
    /// A Job.
    Job,
    /// The pod in which pgBackRest runs.
    Pod,
    /// A Backup of CloudNativePG.
    Backup,
    /// A PostgresCluster of PGO v5.
    PostgresCluster,
    /// A task for PGO v4.
    Pgtask,
}
