//! `core.gardener.cloud/v1beta1`: the few fields of a Shoot that decide access. The definition keeps all the others.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::CustomResourceDefinition;
use crate::definition::{Version, define};
use crate::object::resource;
use crate::schema::any_object;

/// A cluster that Bastions in its namespace may reach. Whoever may write it chooses the addresses that they reach.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Shoot {
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Roadstead reads `seedName`, `provider` and `networking.nodes`.
    #[schemars(schema_with = "any_object")]
    pub spec: ShootSpec,
    /// Roadstead reads `networking.nodes`.
    #[schemars(schema_with = "any_object")]
    pub status: ShootStatus,
}
resource!(Shoot, "core.gardener.cloud" / "v1beta1", "shoots", NamespaceResourceScope);

/// What a Shoot should be.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShootSpec {
    /// The Seed that hosts its control plane.
    pub seed_name: Option<String>,
    /// Where its machines come from.
    pub provider: Provider,
    /// The ranges asked for.
    pub networking: Networking<Option<String>>,
}

/// What a Shoot is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ShootStatus {
    /// The ranges in use.
    pub networking: Networking<Vec<String>>,
}

/// Where a Shoot's machines come from.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provider {
    /// Such as `aws`.
    pub r#type: Option<String>,
    /// Its pools of nodes.
    pub workers: Vec<IgnoredAny>,
    /// What holds for all pools.
    pub workers_settings: WorkersSettings,
}

/// What holds for all of a Shoot's nodes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkersSettings {
    /// Absent means enabled.
    pub ssh_access: Option<SshAccess>,
}

/// Whether a Shoot's nodes take SSH connections.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SshAccess {
    /// Whether they do.
    pub enabled: bool,
}

/// A Shoot's address ranges.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Networking<Ranges> {
    /// Those of its nodes.
    #[serde(default)]
    pub nodes: Ranges,
}

pub(super) fn crd() -> CustomResourceDefinition {
    let version = Version::of::<Shoot>().with_status_subresource().column("Seed", "string", ".spec.seedName").column(
        "Nodes",
        "string",
        ".spec.networking.nodes",
    );
    define::<Shoot>(&[], [version])
}
