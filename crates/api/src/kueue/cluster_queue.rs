//! The ClusterQueue: quota, and the policies by which it is shared.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ClusterQueueStatus;
use crate::object::{is_default, resource};
use crate::schema::{keyed_by, object_name, rule};
use crate::{Quantity, TypeOf};

/// A pool of quota over the whole fleet, and the jobs that wait for it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueue {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The quota, and how it is shared.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: ClusterQueueSpec,
    /// Its jobs, and what they use.
    pub status: Option<ClusterQueueStatus>,
}
resource!(ClusterQueue, "kueue.x-k8s.io" / "v1beta2", "clusterqueues", ClusterResourceScope);

/// A ClusterQueue's quota, and how it is shared.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [borrowing_rule("cohortName")]))]
pub struct ClusterQueueSpec {
    /// The quota. A job that requests a resource which no group covers is not admitted.
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// The namespaces whose jobs are admitted. Absent means none, and `{}` means all.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub namespace_selector: Option<LabelSelector>,
    /// The cohort that it lends to and borrows from, which need not exist as an object.
    #[schemars(transform = object_name)]
    pub cohort_name: Option<String>,
    /// With `StrictFIFO`, a job that does not fit holds back those behind it. With `BestEffortFIFO` they may pass.
    #[serde_with(skip_apply)]
    pub queueing_strategy: QueueingStrategy,
    /// `Hold` admits no more jobs; `HoldAndDrain` also puts running ones back in the queue.
    #[serde_with(skip_apply)]
    pub stop_policy: StopPolicy,
    /// Which running jobs a waiting one may displace.
    #[serde_with(skip_apply)]
    pub preemption: Preemption,
    /// Whether to try later flavors before borrowing or preempting in an earlier one.
    #[serde_with(skip_apply)]
    pub flavor_fungibility: FlavorFungibility,
    /// Its weight against the other members of its cohort.
    pub fair_sharing: Option<FairSharing>,
    /// Outside approvals that a job needs. Not supported: it makes the queue inactive.
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    /// Sharing among its LocalQueues, and the users of each, by past use.
    pub admission_scope: Option<AdmissionScope>,
    /// Moving admitted jobs to better flavors. Not supported: it makes the queue inactive.
    pub concurrent_admission_policy: Option<ConcurrentAdmissionPolicy>,
}

/// The rule that only a member of a cohort borrows. The two versions call the cohort's field by different names.
pub(super) fn borrowing_rule(cohort_field: &str) -> serde_json::Value {
    rule(
        &format!(
            "has(self.{cohort_field}) || !has(self.resourceGroups) || self.resourceGroups.all(group, \
             group.flavors.all(flavor, flavor.resources.all(quota, !has(quota.borrowingLimit))))"
        ),
        &format!("borrowingLimit needs a cohort to borrow from: set {cohort_field} or remove the limit"),
    )
}

/// Resources that a pod takes from one and the same flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["coveredResources", "flavors"], "x-kubernetes-validations" = [rule(
    "self.flavors.all(flavor, size(flavor.resources) == size(self.coveredResources))",
    "every flavor must give a quota for each of coveredResources, and for nothing else",
)]))]
pub struct ResourceGroup {
    /// The names of the resources.
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<String>,
    /// The quota in each flavor, in the order that flavors are tried.
    #[schemars(length(min = 1, max = 64), transform = keyed_by("name"))]
    pub flavors: Vec<FlavorQuotas>,
}

/// The quota in one flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "resources"]))]
pub struct FlavorQuotas {
    /// The ResourceFlavor.
    #[schemars(transform = object_name)]
    pub name: String,
    /// The quota of each covered resource.
    #[schemars(length(min = 1, max = 64), transform = keyed_by("name"))]
    pub resources: Vec<ResourceQuota>,
}

/// The quota of one resource in one flavor.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "nominalQuota"]))]
pub struct ResourceQuota {
    /// The resource.
    pub name: String,
    /// How much is its own.
    pub nominal_quota: Quantity,
    /// How much more it may borrow. Absent sets no limit.
    pub borrowing_limit: Option<Quantity>,
    /// How much of its own it lends while unused. Absent means all.
    pub lending_limit: Option<Quantity>,
}

/// Whether jobs may pass one that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    /// They may.
    #[default]
    #[serde(rename = "BestEffortFIFO")]
    BestEffortFifo,
    /// They may not.
    #[serde(rename = "StrictFIFO")]
    StrictFifo,
}

/// Whether a queue is stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    /// It admits jobs.
    #[default]
    None,
    /// It admits none, and lets running ones finish.
    Hold,
    /// It admits none, and puts running ones back.
    HoldAndDrain,
}

/// Which running jobs a waiting one may displace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "self.reclaimWithinCohort != 'Never' || self.borrowWithinCohort.policy == 'Never'",
    "borrowWithinCohort needs reclaimWithinCohort to be LowerPriority or Any",
)]))]
pub struct Preemption {
    /// Which jobs of its own queue.
    pub within_cluster_queue: WithinClusterQueue,
    /// Which jobs of queues that are borrowing, when it fits in its own queue's quota.
    pub reclaim_within_cohort: ReclaimWithinCohort,
    /// Which jobs of queues that are borrowing, when it has to borrow too.
    pub borrow_within_cohort: BorrowWithinCohort,
}

/// Which jobs of its own queue a job may displace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinClusterQueue {
    /// None.
    #[default]
    Never,
    /// Those of lower priority.
    LowerPriority,
    /// Those of lower priority, and newer ones of the same priority.
    LowerOrNewerEqualPriority,
}

/// Which borrowers a job may displace to get its queue's own quota back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimWithinCohort {
    /// None.
    #[default]
    Never,
    /// Those of lower priority.
    LowerPriority,
    /// Any.
    Any,
}

/// Which borrowers a job may displace in order to borrow.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    /// None, or those of lower priority.
    pub policy: BorrowPolicy,
    /// Jobs above this priority are spared.
    pub max_priority_threshold: Option<i32>,
}

/// Whether a job may displace borrowers in order to borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowPolicy {
    /// It may not.
    #[default]
    Never,
    /// It may displace those of lower priority.
    LowerPriority,
}

/// Whether to try later flavors before borrowing or preempting in an earlier one.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!has(self.preference) || (self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor')",
    "preference applies only when whenCanBorrow and whenCanPreempt are both TryNextFlavor",
)]))]
pub struct FlavorFungibility {
    /// What to do when the job fits a flavor by borrowing.
    pub when_can_borrow: FlavorSearch,
    /// What to do when the job fits a flavor by preempting.
    pub when_can_preempt: FlavorSearch,
    /// Which to choose when one flavor needs borrowing and another needs preemption.
    pub preference: Option<FlavorPreference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self {
            when_can_borrow: FlavorSearch::MayStopSearch,
            when_can_preempt: FlavorSearch::TryNextFlavor,
            preference: None,
        }
    }
}

/// What to do with a flavor that fits, but at a cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorSearch {
    /// Take it.
    MayStopSearch,
    /// Look for a later one that fits without that cost.
    TryNextFlavor,
}

/// The lesser of two costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorPreference {
    /// Borrowing.
    BorrowingOverPreemption,
    /// Preemption.
    PreemptionOverBorrowing,
}

/// A claim on what is shared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FairSharing {
    /// Twice the weight earns twice the share. With 0, it gets only what nobody else wants.
    #[schemars(extend("default" = 1))]
    pub weight: Quantity,
}

impl Default for FairSharing {
    fn default() -> Self {
        Self { weight: "1".into() }
    }
}

/// Outside approvals that a job needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["admissionChecks"]))]
pub struct AdmissionChecksStrategy {
    /// The approvals.
    #[schemars(length(min = 1, max = 64), transform = keyed_by("name"))]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

/// One outside approval.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct AdmissionCheckRule {
    /// The AdmissionCheck.
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// The flavors that need it. Empty means all.
    #[schemars(length(max = 64))]
    pub on_flavors: Vec<String>,
}

/// How the LocalQueues of a ClusterQueue share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["admissionMode"]))]
pub struct AdmissionScope {
    /// By past use, or not at all.
    pub admission_mode: AdmissionMode,
}

/// Whether LocalQueues share by past use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdmissionMode {
    /// They do not.
    #[default]
    NoAdmissionFairSharing,
    /// The one that has used least goes first.
    UsageBasedAdmissionFairSharing,
}

/// How a job waits for several flavors at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["migration"]))]
pub struct ConcurrentAdmissionPolicy {
    /// Whether it moves once admitted.
    pub migration: Migration,
}

/// Whether an admitted job moves to a better flavor.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["mode"]))]
pub struct Migration {
    /// It moves, or it stays.
    pub mode: MigrationMode,
    /// Where it may move to.
    pub constraints: Option<MigrationConstraints>,
}

/// Whether an admitted job moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrationMode {
    /// It stays.
    #[default]
    RetainFirstAdmission,
    /// It moves when an earlier flavor has room.
    TryPreferredFlavors,
}

/// Where an admitted job may move to.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MigrationConstraints {
    /// The last flavor in the list that is worth a move.
    #[schemars(transform = object_name)]
    pub last_acceptable_flavor_name: Option<String>,
}
