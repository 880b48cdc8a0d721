//! The parts of an AppWrapper that come from MCAD. The letter case of each field is MCAD's, however uneven.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodCondition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Quantities;
use crate::object::is_default;
use crate::schema::{any_objects, embedded_object};

/// The objects of a wrapper.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    /// The objects, created in this order.
    #[serde(rename = "GenericItems")]
    pub generic_items: Vec<GenericItem>,
    /// No longer supported, and accepted so that old manifests apply. A wrapper fails unless this is empty.
    #[serde(rename = "Items")]
    #[schemars(schema_with = "any_objects")]
    pub items: Vec<Value>,
}

/// One object of a wrapper.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GenericItem {
    /// The object to create, in the wrapper's namespace.
    #[serde(rename = "generictemplate")]
    #[schemars(schema_with = "embedded_object")]
    pub template: Value,
    /// The pods that the object will make. If given, this is counted in place of the template's own pods.
    #[serde(rename = "custompodresources")]
    pub custom_pod_resources: Vec<CustomPodResources>,
    /// The condition types, separated by commas, of which any one means that the object has finished.
    #[serde(rename = "completionstatus")]
    pub completion_status: String,
    /// Has no effect.
    pub replicas: i32,
    /// Has no effect.
    #[serde(rename = "minavailable")]
    pub min_available: Option<i32>,
    /// Has no effect.
    pub allocated: i32,
    /// Has no effect.
    pub priority: i32,
    /// Has no effect.
    #[serde(rename = "priorityslope")]
    pub priority_slope: f64,
}

/// Some pods that each need the same.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["replicas", "requests"]))]
pub struct CustomPodResources {
    /// How many pods.
    #[serde_with(skip_apply)]
    pub replicas: i64,
    /// What each requests.
    #[serde_with(skip_apply)]
    pub requests: Quantities,
    /// Each one's limits. A limit stands in for a request that is zero or absent.
    pub limits: Quantities,
}

/// When to requeue a wrapper, and how long it may run.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    /// How many pods must be running or have succeeded, or else the wrapper is requeued. 0 asks for none.
    pub min_available: i64,
    /// How long the pods have to start, and how often the wrapper may be requeued.
    pub requeuing: Requeuing,
    /// How long the wrapper may run.
    pub dispatch_duration: DispatchDuration,
    /// Has no effect.
    pub node_selector: BTreeMap<String, String>,
}

/// How long pods have to start, and how often a wrapper may be requeued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Requeuing {
    /// The first wait.
    pub time_in_seconds: i64,
    /// How the wait grows with each requeue: `exponential`, `linear`, or any other word for not at all.
    pub growth_type: String,
    /// The longest wait. 0 sets no limit.
    pub max_time_in_seconds: i64,
    /// How many requeues are allowed before the wrapper is given up. 0 sets no limit.
    pub max_num_requeuings: i64,
    /// Has no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub initial_time_in_seconds: i64,
    /// Has no effect: `status.numberOfRequeueings` does the counting.
    pub num_requeuings: i64,
}

impl Default for Requeuing {
    fn default() -> Self {
        Self {
            time_in_seconds: 300,
            growth_type: "exponential".to_owned(),
            max_time_in_seconds: 0,
            max_num_requeuings: 0,
            initial_time_in_seconds: 0,
            num_requeuings: 0,
        }
    }
}

/// How long a wrapper may run.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DispatchDuration {
    /// The seconds after its first admission at which the wrapper fails. 0 sets no limit.
    pub limit: i64,
    /// Has no effect.
    pub expected: i64,
    /// Has no effect.
    pub overrun: bool,
}

/// A pod that cannot be scheduled.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingPod {
    /// The pod's name.
    #[serde(rename = "podname")]
    pub pod_name: String,
    /// The pod's conditions.
    pub conditions: Vec<PodCondition>,
}

/// The value of `status.state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It waits in the queue.
    Pending,
    /// Its items were created.
    Running,
    /// Its items have finished, but some pod has not.
    RunningHoldCompletion,
    /// Its items and pods have finished.
    Completed,
    /// An item was refused, or it ran out of time.
    Failed,
    /// It was requeued too often, and its items were deleted.
    Deleted,
    /// Something else wrote a state that MCAD does not have.
    #[serde(other)]
    Unknown,
}

/// Condition types, which are also the values of `status.queuejobstate`.
pub mod condition {
    /// The wrapper was seen.
    pub const INIT: &str = "Init";
    /// It is in the queue.
    pub const QUEUEING: &str = "Queueing";
    /// It reached the front.
    pub const HEAD_OF_LINE: &str = "HeadOfLine";
    /// It did not fit, or was put back.
    pub const BACKOFF: &str = "Backoff";
    /// Its items were created.
    pub const DISPATCHED: &str = "Dispatched";
    /// A pod runs.
    pub const RUNNING: &str = "Running";
    /// It is about to lose its items.
    pub const PREEMPT_CANDIDATE: &str = "PreemptCandidate";
    /// Its items have finished, but some pod has not.
    pub const RUNNING_HOLD_COMPLETION: &str = "RunningHoldCompletion";
    /// Its items and pods have finished.
    pub const COMPLETED: &str = "Completed";
    /// It cannot run.
    pub const FAILED: &str = "Failed";
}

/// Condition reasons. The dots and spaces are MCAD's.
pub mod reason {
    /// Of `Queueing`.
    pub const AWAITING_HEAD_OF_LINE: &str = "AwaitingHeadOfLine";
    /// Of `HeadOfLine`.
    pub const FRONT_OF_QUEUE: &str = "FrontOfQueue.";
    /// Of `Backoff`: no cluster has room.
    pub const NOT_RUNNABLE: &str = "AppWrapperNotRunnable.";
    /// Of `Backoff`: quota is short.
    pub const QUOTA_LIMIT_EXCEEDED: &str = "quota limit exceeded";
    /// Of `Backoff`: it ran and was put back.
    pub const PREEMPTION_TRIGGERED: &str = "PreemptionTriggered";
    /// Of `Dispatched`.
    pub const RUNNABLE: &str = "AppWrapperRunnable";
    /// Of `Running`.
    pub const PODS_RUNNING: &str = "PodsRunning";
    /// Of `PreemptCandidate`: fewer than `minAvailable` pods started in time.
    pub const MIN_PODS_NOT_RUNNING: &str = "MinPodsNotRunning";
    /// Of `PreemptCandidate`: no pod could be scheduled.
    pub const PODS_FAILED_SCHEDULING: &str = "PodsFailedScheduling";
    /// Of `PreemptCandidate`: it ran past `dispatchDuration.limit`.
    pub const DISPATCH_DEADLINE_EXCEEDED: &str = "DispatchDeadlineExceeded";
    /// Of `RunningHoldCompletion`.
    pub const SOME_ITEMS_COMPLETED: &str = "SomeItemsCompleted";
    /// Of `Completed`.
    pub const PODS_COMPLETED: &str = "PodsCompleted";
    /// Of `Failed`.
    pub const ITEM_CREATION_FAILURE: &str = "ItemCreationFailure.";
}
