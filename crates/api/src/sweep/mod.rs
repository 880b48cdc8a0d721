//! `roadstead.dev/v1alpha1` Sweep: one Job for each of many indexes, a few at a time.

mod indexes;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::indexes::*;
pub use self::status::*;
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schedule::JobTarget;
use crate::schema::rule;
use crate::{CustomResourceDefinition, TypeOf};

/// On a task's Job and its pods: the name of its sweep.
pub const SWEEP_LABEL: &str = "roadstead.dev/sweep";
/// On a task's Job: its index.
pub const TASK_LABEL: &str = "roadstead.dev/task";
/// On a task's Job: the queue leaves it alone until its sweep has counted it, and takes this off.
pub const HELD_ANNOTATION: &str = "roadstead.dev/held";
/// The variable in which each container of a task finds its index.
pub const INDEX_VARIABLE: &str = "ROADSTEAD_TASK_INDEX";

/// How many tasks a sweep has at once, unless it says.
pub const DEFAULT_LIMIT: u32 = 100;
/// The most that it may say.
pub const HIGHEST_LIMIT: u32 = 5000;
/// The most characters in a sweep's name. The names of its tasks and of their pods are made from it.
pub const LONGEST_NAME: usize = 52;

/// Runs one queued Job for each index, with at most `limit` of them at a time.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"], "x-kubernetes-validations" = [
    rule(
        &format!("size(self.metadata.name) <= {LONGEST_NAME}"),
        &format!("tasks are named after the sweep, so its name may have at most {LONGEST_NAME} characters"),
    ),
]))]
pub struct Sweep {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What to run, and how many times.
    pub spec: SweepSpec,
    /// What has become of each task.
    pub status: Option<SweepStatus>,
}
resource!(Sweep, "roadstead.dev" / "v1alpha1", "sweeps", NamespaceResourceScope);

/// What a sweep runs, and how many times.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["indexes", "jobTemplate"]))]
pub struct SweepSpec {
    /// The indexes, from 0 to 99999, as lists, ranges and steps: `0-999`, `1,3,5-7`, `0-90:10`.
    #[schemars(length(min = 1, max = LONGEST_INDEXES), extend("x-kubernetes-validations" = [
        rule("self == oldSelf", "the indexes cannot change; submit another sweep for more"),
    ]))]
    pub indexes: String,
    /// How many tasks may wait or run at once. Absent means 100. Lowering it stops none that runs.
    #[schemars(range(min = 1, max = HIGHEST_LIMIT))]
    pub limit: Option<u32>,
    /// Starts no more tasks. Those that run go on.
    pub suspend: bool,
    /// Each time that this is raised, the tasks that have failed by then are run again.
    #[schemars(range(max = i32::MAX))]
    pub reruns: u32,
    /// The tasks that are to be stopped, or never started. They count as failed, and are not run again while listed here.
    pub cancelled: IndexSet,
    /// The Job of each task. Its author may edit it, for the tasks that are created after that.
    pub job_template: JobTarget,
}

impl SweepSpec {
    /// How many tasks may wait or run at once.
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }
}

/// The name of a task's Job.
pub fn task_name(sweep: &str, index: u32) -> String {
    format!("{sweep}-{index}")
}

/// The sweep and the index that a task's Job would be named after.
pub fn split_task_name(name: &str) -> Option<(&str, u32)> {
    let (sweep, index) = name.rsplit_once('-')?;
    Some((sweep, index.parse().ok()?)).filter(|(sweep, index)| task_name(sweep, *index) == name)
}

/// The name of the ConfigMap that has a [`TaskRecord`] under each of a sweep's `recordedIndexes`.
pub fn records_name(sweep: &str, uid: &str) -> String {
    format!("{sweep}-tasks-{}", uid.get(..8).unwrap_or(uid))
}

/// The definition of Sweep.
pub fn crd() -> CustomResourceDefinition {
    let condition = |field: &str| format!(r#".status.conditions[?(@.type=="{FINISHED_CONDITION}")].{field}"#);
    let version = Version::of::<Sweep>()
        .with_status_subresource()
        .column("State", "string", &condition("reason"))
        .column("Tasks", "integer", ".status.tasks")
        .column("Active", "integer", ".status.active")
        .column("Succeeded", "integer", ".status.succeeded")
        .column("Failed", "integer", ".status.failed")
        .wide_column("Message", "string", &condition("message"));
    define::<Sweep>(&[], [version])
}
