//! `workload.codeflare.dev`: AppWrappers, which hold the objects of one job so that they start and stop together.
//!
//! Two projects own this one definition, MCAD at v1beta1 and AppWrapper at v1beta2, with no field in common but
//! `status.conditions`. Both versions are served with the union of the two schemas and no conversion. An object's
//! `apiVersion` therefore only echoes the request: [`AppWrapperSpec::dialect`] says whose rules apply.

pub mod v1beta1;
pub mod v1beta2;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, MicroTime, ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::{self, any_object, rule};
use crate::{CustomResourceDefinition, TypeOf};

/// The API group.
pub const GROUP: &str = "workload.codeflare.dev";

/// The objects of one job. None is created until all of them fit, and they are removed together.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"]))]
pub struct AppWrapper {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What to run.
    pub spec: AppWrapperSpec,
    /// How far it has come.
    pub status: Option<AppWrapperStatus>,
}
resource!(AppWrapper, "workload.codeflare.dev" / "v1beta1", "appwrappers", NamespaceResourceScope);

/// Whose rules a wrapper follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// MCAD's: it has `spec.resources`.
    V1beta1,
    /// The AppWrapper controller's: it has `spec.components`.
    V1beta2,
}

/// What to run: `resources` in a v1beta1 wrapper, `components` in a v1beta2 one.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "has(self.resources) != has(self.components)",
        "set exactly one of spec.resources (v1beta1) and spec.components (v1beta2)",
    ),
    rule(
        "has(self.components) == has(oldSelf.components)",
        "a wrapper cannot change between spec.resources and spec.components; create a new one",
    ),
]))]
pub struct AppWrapperSpec {
    /// v1beta1: the objects to create.
    pub resources: Option<v1beta1::Resources>,
    /// v1beta1: wrappers of higher priority are admitted first.
    pub priority: i32,
    /// v1beta1: the priority gained for each second of waiting, where dynamic priority is on.
    #[serde(rename = "priorityslope")]
    pub priority_slope: f64,
    /// v1beta1: when to requeue the wrapper, and how long it may run.
    pub scheduling_spec: Option<v1beta1::Scheduling>,
    /// v1beta1: has no effect.
    pub selector: Option<LabelSelector>,
    /// v1beta1: has no effect.
    #[schemars(schema_with = "any_object")]
    pub service: Option<Value>,

    /// v1beta2: the objects to create.
    pub components: Option<Vec<v1beta2::Component>>,
    /// v1beta2: while true, the components do not exist. The queue clears it to admit the wrapper.
    pub suspend: bool,
    /// v1beta2: the controller that runs the wrapper. Roadstead leaves alone one that names another.
    pub managed_by: Option<String>,
}

impl AppWrapperSpec {
    /// Whose rules the wrapper follows.
    pub fn dialect(&self) -> Dialect {
        if self.components.is_some() { Dialect::V1beta2 } else { Dialect::V1beta1 }
    }
}

/// How far a wrapper has come.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppWrapperStatus {
    /// What has happened. In a v1beta1 wrapper this is a history, and a type may appear once for each reason.
    pub conditions: Vec<Condition>,

    /// v1beta1: Pending, Running, RunningHoldCompletion, Completed, Failed or Deleted.
    #[schemars(with = "Option<String>")]
    pub state: Option<v1beta1::State>,
    /// v1beta1: the type of the condition that describes the current step.
    #[serde(rename = "queuejobstate")]
    pub queue_job_state: String,
    /// v1beta1: whether the wrapper holds quota and capacity.
    #[serde(rename = "canrun")]
    pub can_run: bool,
    /// v1beta1: whether the wrapper was sent to another cluster.
    #[serde(rename = "isdispatched")]
    pub is_dispatched: bool,
    /// v1beta1: how many pods are pending.
    pub pending: i32,
    /// v1beta1: how many pods are running.
    pub running: i32,
    /// v1beta1: how many pods have succeeded.
    #[serde(rename = "Succeeded")]
    pub succeeded: i32,
    /// v1beta1: how many pods have failed.
    pub failed: i32,
    /// v1beta1: the priority that orders the queue.
    #[serde(rename = "systempriority")]
    pub system_priority: f64,
    /// v1beta1: when the wrapper was first seen.
    #[serde(rename = "controllerfirsttimestamp")]
    pub first_seen: Option<MicroTime>,
    /// v1beta1: when the wrapper was first admitted.
    #[serde(rename = "controllerfirstdispatchtimestamp")]
    pub first_dispatched: Option<MicroTime>,
    /// v1beta1: the millicores that running and succeeded pods request.
    #[serde(rename = "totalcpu")]
    pub total_cpu: i32,
    /// v1beta1: the bytes of memory that running and succeeded pods request, up to the 2 GiB that the field holds.
    #[serde(rename = "totalmemory")]
    pub total_memory: i32,
    /// v1beta1: the GPUs that running and succeeded pods request.
    #[serde(rename = "totalgpu")]
    pub total_gpu: i32,
    /// v1beta1: how long the pods have to start before the next requeue.
    pub requeueing_time_in_seconds: i64,
    /// v1beta1: how many times the wrapper was requeued.
    pub number_of_requeueings: i64,
    /// v1beta1: the pods that cannot be scheduled.
    #[serde(rename = "pendingpodconditions")]
    pub pending_pod_conditions: Vec<v1beta1::PendingPod>,
    /// v1beta1: the current step, in words.
    pub message: String,
    /// v1beta1: MCAD's own bookkeeping.
    pub sender: String,
    /// v1beta1: MCAD's own bookkeeping.
    #[serde(rename = "filterignore")]
    pub filter_ignore: bool,
    /// v1beta1: MCAD's own bookkeeping.
    pub local: bool,
    /// v1beta1: MCAD's own bookkeeping.
    pub template: i32,

    /// v1beta2: Suspended, Resuming, Running, Resetting, Suspending, Succeeded, Failed or Terminating.
    #[schemars(with = "Option<String>")]
    pub phase: Option<v1beta2::Phase>,
    /// v1beta2: how many times the components were deleted and created again after a fault.
    pub resetting_count: i32,
    /// v1beta2: one entry for each of `spec.components`, in order.
    pub component_status: Vec<v1beta2::ComponentStatus>,
}

/// A condition of either version. Each version fills in its own times.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["type", "status"]))]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// Why, for programs.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// v1beta1: when the condition was last written.
    pub last_update_micro_time: Option<MicroTime>,
    /// v1beta1: when the condition came to hold.
    pub last_transition_micro_time: Option<MicroTime>,
    /// v1beta2: when the status last changed.
    pub last_transition_time: Option<Time>,
    /// v1beta2: the generation of the wrapper that the condition describes.
    pub observed_generation: Option<i64>,
}

/// A wrapper's `schedulingSpec` as an object of its own. It is stored for compatibility, and drives nothing.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingSpec {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The settings.
    pub spec: Option<v1beta1::Scheduling>,
}
resource!(SchedulingSpec, "workload.codeflare.dev" / "v1beta1", "schedulingspecs", NamespaceResourceScope);

/// The definitions of this group.
///
/// Wrappers are stored as v1beta1. With one schema the choice changes nothing, except that MCAD's own checks look for it.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let union = wrapper_version();
    vec![
        define::<AppWrapper>(&["aw"], [union.clone(), union.named("v1beta2")]),
        define::<SchedulingSpec>(&[], [Version::of::<SchedulingSpec>()]),
    ]
}

fn wrapper_version() -> Version {
    Version::of::<AppWrapper>()
        .with_status_subresource()
        .column("Status", "string", ".status['state','phase']")
        .column("Queue", "string", r".metadata.labels.kueue\.x-k8s\.io/queue-name")
        .wide_column("Priority", "integer", ".spec.priority")
        .wide_column("Step", "string", ".status.queuejobstate")
        .wide_column("Retries", "integer", ".status['numberOfRequeueings','resettingCount']")
}

/// The wrapper without the fields of v1beta2, for the group that never had them.
pub(crate) fn v1beta1_only_version() -> Version {
    let mut version = wrapper_version();
    for (parent, fields) in
        [("spec", ["components", "suspend", "managedBy"]), ("status", ["phase", "resettingCount", "componentStatus"])]
    {
        schema::properties(&mut version.schema, &[parent]).retain(|name, _| !fields.contains(&name.as_str()));
    }
    let spec = &mut version.schema["properties"]["spec"];
    spec["x-kubernetes-validations"] = Value::Null;
    spec["required"] = json!(["resources"]);
    version
}
