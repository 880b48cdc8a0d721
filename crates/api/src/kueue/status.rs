//! What queues and cohorts report. Counts are written even when zero, so that `kubectl get` shows them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;
use crate::object::is_default;
use crate::schema::keyed_by;

/// A ClusterQueue's jobs, and what they use.
pub type ClusterQueueStatus = QueueStatus;

/// A LocalQueue's jobs, and what they use.
pub type LocalQueueStatus = QueueStatus;

/// A queue's jobs, and what they use.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus {
    /// `Active` says whether the queue can admit jobs and, if not, why.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// How many jobs wait.
    #[serde_with(skip_apply)]
    pub pending_workloads: i32,
    /// How many jobs hold quota.
    #[serde_with(skip_apply)]
    pub reserving_workloads: i32,
    /// How many jobs are admitted and have not finished.
    #[serde_with(skip_apply)]
    pub admitted_workloads: i32,
    /// The quota that jobs hold.
    #[schemars(transform = keyed_by("name"))]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The quota that admitted jobs use.
    #[schemars(transform = keyed_by("name"))]
    pub flavors_usage: Vec<FlavorUsage>,
    /// Its share of what is borrowed.
    pub fair_sharing: Option<FairSharingStatus>,
}

/// What a cohort reports.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortStatus {
    /// Its share of what is borrowed.
    pub fair_sharing: Option<FairSharingStatus>,
}

/// The use of one flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "resources"]))]
pub struct FlavorUsage {
    /// The ResourceFlavor.
    pub name: String,
    /// The use of each resource.
    #[schemars(transform = keyed_by("name"))]
    pub resources: Vec<ResourceUsage>,
}

/// The use of one resource in one flavor.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct ResourceUsage {
    /// The resource.
    pub name: String,
    /// How much is used, with what is borrowed.
    pub total: Quantity,
    /// How much of that is beyond the nominal quota. A LocalQueue does not report it.
    pub borrowed: Option<Quantity>,
}

/// A share of what is borrowed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["weightedShare"]))]
pub struct FairSharingStatus {
    /// The largest part of any lendable resource that it borrows, in thousandths, divided by its weight.
    pub weighted_share: i64,
}
