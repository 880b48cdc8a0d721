//! The parts of an AppWrapper that come from the AppWrapper controller, MCAD's successor.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSchedulingGate, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Condition;
use crate::object::is_default;
use crate::schema::{embedded_object, keyed_by};

/// One object of a wrapper.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["template"]))]
pub struct Component {
    /// The object to create, in the wrapper's namespace.
    #[schemars(schema_with = "embedded_object")]
    pub template: Value,
    /// Where the object's pod templates are. They are found without this for the well-known kinds.
    pub pod_sets: Vec<PodSet>,
    /// What the queue adds to each pod set, in the order of `podSets`.
    pub pod_set_infos: Vec<PodSetInfo>,
    /// Notes on the component, for tools.
    pub annotations: BTreeMap<String, String>,
}

/// Some pods that are made from one template.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["path"]))]
pub struct PodSet {
    /// The way from the component to the pod template, such as `template.spec.template`.
    #[serde_with(skip_apply)]
    pub path: String,
    /// How many pods. Absent means 1.
    pub replicas: Option<i32>,
    /// Notes on the pod set, for tools.
    pub annotations: BTreeMap<String, String>,
}

/// What is merged into a pod template when its component is created.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetInfo {
    /// Labels to add.
    pub labels: BTreeMap<String, String>,
    /// Annotations to add.
    pub annotations: BTreeMap<String, String>,
    /// Node labels to require.
    pub node_selector: BTreeMap<String, String>,
    /// Tolerations to add.
    pub tolerations: Vec<Toleration>,
    /// Scheduling gates to add.
    pub scheduling_gates: Vec<PodSchedulingGate>,
}

/// The object that was made from a component.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "kind", "apiVersion", "podSets"]))]
pub struct ComponentStatus {
    /// Its name, which is empty until it is created.
    #[serde_with(skip_apply)]
    pub name: String,
    /// Its kind.
    #[serde_with(skip_apply)]
    pub kind: String,
    /// Its group and version.
    #[serde_with(skip_apply)]
    pub api_version: String,
    /// Its pod sets, whether declared or found.
    #[serde_with(skip_apply)]
    pub pod_sets: Vec<PodSet>,
    /// `ResourcesDeployed` says whether it exists.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}

/// The value of `status.phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It waits, and its components do not exist.
    Suspended,
    /// Its components are being created.
    Resuming,
    /// Its components exist.
    Running,
    /// Its components are being deleted, to be created again. It keeps its quota.
    Resetting,
    /// Its components are being deleted, and then it will wait.
    Suspending,
    /// All of its pods succeeded.
    Succeeded,
    /// It will not be tried again.
    Failed,
    /// It is being deleted.
    Terminating,
    /// Something else wrote a phase that the AppWrapper controller does not have.
    #[serde(other)]
    Unknown,
}

impl Phase {
    /// The phase's name, which is also the reason of the conditions that change with it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Suspended => "Suspended",
            Self::Resuming => "Resuming",
            Self::Running => "Running",
            Self::Resetting => "Resetting",
            Self::Suspending => "Suspending",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Terminating => "Terminating",
            Self::Unknown => "Unknown",
        }
    }
}

/// Condition types.
pub mod condition {
    /// The wrapper holds quota.
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    /// Its components exist, or are being created.
    pub const RESOURCES_DEPLOYED: &str = "ResourcesDeployed";
    /// All of its pods run or have succeeded.
    pub const PODS_READY: &str = "PodsReady";
    /// A component or a pod has gone wrong.
    pub const UNHEALTHY: &str = "Unhealthy";
    /// Its components are being deleted.
    pub const DELETING_RESOURCES: &str = "DeletingResources";
}

/// Condition reasons, other than the names of phases.
pub mod reason {
    /// Of `Unhealthy`: a component was deleted.
    pub const MISSING_COMPONENT: &str = "MissingComponent";
    /// Of `Unhealthy`: a component reports that it failed.
    pub const FAILED_COMPONENT: &str = "FailedComponent";
    /// Of `Unhealthy`: a pod failed.
    pub const FOUND_FAILED_PODS: &str = "FoundFailedPods";
    /// Of `Unhealthy` and `PodsReady`: too few pods started.
    pub const INSUFFICIENT_PODS_READY: &str = "InsufficientPodsReady";
    /// Of `PodsReady`.
    pub const SUFFICIENT_PODS_READY: &str = "SufficientPodsReady";
}
