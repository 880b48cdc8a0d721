//! `multicluster.admiralty.io/v1alpha1`: where pods may be offloaded to, who may offload here, and what passes between.
//!
//! | Kind | Lives in | Says |
//! |---|---|---|
//! | [`Target`], [`ClusterTarget`] | the source | how to reach a cluster that takes pods |
//! | [`Source`], [`ClusterSource`] | the target | who may send pods |
//! | [`ClusterSummary`] | the target | its size and its nodes' common labels |
//! | [`PodChaperon`] | the target | a pod that a source asks for, and how it fares |

pub mod keys;
mod source;
mod target;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::source::{ClusterSource, ClusterSourceSpec, ServiceAccountReference, Source, SourceSpec};
pub use self::target::{
    ClusterKubeconfigSecret, ClusterTarget, ClusterTargetSpec, KubeconfigSecret, Target, TargetSpec, TargetStatus,
};
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::any_object;
use crate::{CustomResourceDefinition, Quantities, TypeOf};

/// The API group.
pub const GROUP: &str = "multicluster.admiralty.io";

/// A pod that a source cluster asks for. The pod that is made from it has its name, and belongs to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodChaperon {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The pod's spec.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
    /// The pod's status.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub status: Value,
}
resource!(PodChaperon, "multicluster.admiralty.io" / "v1alpha1", "podchaperons", NamespaceResourceScope);

/// A cluster's size, for sources that may not read its nodes. Its labels are those on which the nodes agree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterSummary {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The sum of the nodes' capacity, by resource name.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: Quantities,
    /// The sum of what the nodes can give to pods, by resource name.
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable: Quantities,
}
resource!(ClusterSummary, "multicluster.admiralty.io" / "v1alpha1", "clustersummaries", ClusterResourceScope);

impl ClusterSummary {
    /// The name of a cluster's only summary.
    pub const NAME: &str = "singleton";
}

/// The definitions of this group.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let target = |version: Version| {
        version
            .with_status_subresource()
            .column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#)
            .column("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#)
            .column("Node", "string", ".status.node")
            .wide_column("Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#)
    };
    let chaperon = Version::of::<PodChaperon>()
        .with_status_subresource()
        .column("Reserved", "string", r".metadata.annotations.multicluster\.admiralty\.io/is-reserved")
        .column("Allowed", "string", r".metadata.annotations.multicluster\.admiralty\.io/is-allowed");
    vec![
        define::<Target>(&["tg"], [target(Version::of::<Target>())]),
        define::<ClusterTarget>(&["ctg"], [target(Version::of::<ClusterTarget>())]),
        define::<Source>(&["src"], [Version::of::<Source>().with_status_subresource()]),
        define::<ClusterSource>(&["csrc"], [Version::of::<ClusterSource>().with_status_subresource()]),
        define::<PodChaperon>(&["chap"], [chaperon]),
        define::<ClusterSummary>(&["mcsum"], [Version::of::<ClusterSummary>().with_status_subresource()]),
    ]
}
