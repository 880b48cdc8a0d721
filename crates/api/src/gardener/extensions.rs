//! `extensions.gardener.cloud/v1alpha1`: what a gardenlet asks of an extension, in a Seed.

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use super::operations::IngressRule;
use super::shoot::Shoot;
use crate::bastion::Grant;
use crate::object::resource;

/// Keeps a Bastion until its extension has let go of it.
pub const FINALIZER: &str = "extensions.gardener.cloud/bastion";

/// The gardenlet's copy of a user's Bastion, in the namespace of the Shoot's control plane.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Bastion {
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// What is asked for. Its `userData`, a script for a root shell, is never read.
    pub spec: BastionSpec,
    /// What the extension reports.
    pub status: BastionStatus,
}
resource!(Bastion, "extensions.gardener.cloud" / "v1alpha1", "bastions", NamespaceResourceScope);

/// What a gardenlet asks for.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BastionSpec {
    /// The provider, which chooses the extension.
    pub r#type: String,
    /// The addresses that may connect.
    pub ingress: Vec<IngressRule>,
}

/// What an extension reports.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BastionStatus {
    /// The jump host's address.
    pub ingress: Option<LoadBalancerIngress>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Why the last operation failed.
    pub last_error: Option<LastError>,
    /// How far the last operation got.
    pub last_operation: Option<LastOperation>,
    /// The part whose shape is the extension's own.
    pub provider_status: Option<ProviderStatus>,
}

/// Why an operation failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastError {
    /// The cause.
    pub description: String,
    /// Its classes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
}

/// How far an operation got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastOperation {
    /// `Create` or `Reconcile`.
    pub r#type: String,
    /// `Processing`, `Succeeded` or `Error`.
    pub state: String,
    /// In percent.
    pub progress: i32,
    /// The same in words.
    pub description: String,
    /// When any of this last changed.
    pub last_update_time: Option<Time>,
}

/// Roadstead's part of the status.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderStatus {
    /// The jump host's public key.
    pub host_key: Option<String>,
    /// What the jump host allows.
    pub grant: Option<Grant>,
}

/// The gardenlet's copy of a Shoot, named like the namespace of its control plane.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// The copies.
    pub spec: ClusterSpec,
}
resource!(Cluster, "extensions.gardener.cloud" / "v1alpha1", "clusters", ClusterResourceScope);

/// Copies of objects in the garden.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClusterSpec {
    /// The Shoot.
    pub shoot: Shoot,
}
