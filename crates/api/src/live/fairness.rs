//! Who holds what within a queue, and who holds GPUs outside all queues.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::object::resource;
use crate::{List, Quantities, TypeOf};

/// One user of a ClusterQueue that has caps or weighs past use.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaUser {
    /// Absent for the jobs that have no author.
    pub name: Option<String>,
    /// How many of the user's jobs wait.
    pub waiting: usize,
    /// How many are admitted.
    pub admitted: u64,
    /// What those hold.
    pub used: Quantities,
    /// The most that they may. `jobs` counts jobs.
    pub cap: Quantities,
    /// Where past use is weighed: the user's largest mean share of any of the queue's resources, from 0 to 1.
    pub past_use: Option<f64>,
}

/// One entry for each namespace and cluster that has any, among the namespaces whose pods the caller may list.
pub type UnqueuedUseList = List<UnqueuedUse>;

/// The GPUs that one namespace's pods hold on one cluster, although no quota was charged for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnqueuedUse {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The namespace, and the cluster as the name.
    pub metadata: ObjectMeta,
    /// How many pods hold them.
    pub pods: usize,
    /// How many there are, by resource.
    pub gpus: Quantities,
}
resource!(UnqueuedUse, "live.roadstead.dev" / "v1alpha1", "unqueueduses", NamespaceResourceScope);
