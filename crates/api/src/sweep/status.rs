//! What has become of a sweep's tasks. This is the only record of those whose Jobs are gone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::IndexSet;
use crate::live::Ending;
use crate::object::is_default;
use crate::schema::keyed_by;

/// On a sweep: whether every task has ended. Its reason is one of [`reason`].
pub const FINISHED_CONDITION: &str = "Finished";

/// The reasons of [`FINISHED_CONDITION`], and that of a task that somebody stopped.
pub mod reason {
    /// Tasks are being run.
    pub const ACTIVE: &str = "Active";
    /// No more tasks are started, at the user's wish.
    pub const SUSPENDED: &str = "Suspended";
    /// A task cannot be created, or the indexes cannot be read.
    pub const BLOCKED: &str = "Blocked";
    /// Every task succeeded.
    pub const SUCCEEDED: &str = "Succeeded";
    /// Every task ended, and some failed.
    pub const FAILED: &str = "Failed";
    /// The task is listed in `spec.cancelled`, or its Job was deleted before it finished.
    pub const CANCELLED: &str = "Cancelled";
}

/// What has become of each task. A set of indexes is ranges or, if it is too irregular for that, `bits:` and a bitmap.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SweepStatus {
    /// `Finished` says whether every task has ended, and how the sweep stands.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// How many tasks there are.
    #[serde_with(skip_apply)]
    pub tasks: u32,
    /// How many wait or run.
    #[serde_with(skip_apply)]
    pub active: u32,
    /// How many succeeded.
    #[serde_with(skip_apply)]
    pub succeeded: u32,
    /// How many failed.
    #[serde_with(skip_apply)]
    pub failed: u32,
    /// The tasks that wait or run.
    pub active_indexes: IndexSet,
    /// The tasks that succeeded.
    pub succeeded_indexes: IndexSet,
    /// The tasks that failed.
    pub failed_indexes: IndexSet,
    /// Those again, by cause, for the first eight causes.
    pub failures: Vec<Failure>,
    /// The failed tasks whose last pod and the end of its log are kept in the sweep's ConfigMap.
    pub recorded_indexes: IndexSet,
    /// The last value of `spec.reruns` that was acted on.
    pub reruns: u32,
}

impl SweepStatus {
    /// Its [`FINISHED_CONDITION`].
    pub fn finished(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == FINISHED_CONDITION)
    }

    /// Whether the task waits, runs or has ended.
    pub fn has_begun(&self, index: u32) -> bool {
        self.active_indexes.contains(index) || self.has_ended(index)
    }

    /// Whether the task has succeeded or failed.
    pub fn has_ended(&self, index: u32) -> bool {
        self.succeeded_indexes.contains(index) || self.failed_indexes.contains(index)
    }
}

/// The tasks that failed in one way.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// Such as `Error`, `OOMKilled`, `DeadlineExceeded` or `Cancelled`.
    pub reason: String,
    /// The exit code, where the reason is `Error`.
    pub exit_code: Option<i32>,
    /// The tasks.
    pub indexes: IndexSet,
}

/// What is kept of a failed task, so that its Job can be removed.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskRecord {
    /// The UID of its Job.
    pub uid: String,
    /// Why its Job ended, as a CamelCase word.
    pub reason: Option<String>,
    /// Why, as a sentence.
    pub message: Option<String>,
    /// The cluster that it ran on.
    pub cluster: Option<String>,
    /// How many times it was admitted.
    pub attempts: u32,
    /// When it was last admitted.
    pub admitted_at: Option<Time>,
    /// When it finished.
    pub finished_at: Option<Time>,
    /// How its pod ended.
    pub ending: Option<Ending>,
    /// The end of that pod's log, encrypted.
    pub log_tail: Option<String>,
}
