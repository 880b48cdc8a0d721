//! `roadstead.dev/v1alpha1`: Roadstead's own kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::{keyed_by, object_name, rule};
use crate::{CustomResourceDefinition, Quantities, TypeOf};

/// The API group.
pub const GROUP: &str = "roadstead.dev";

/// A cluster that jobs may run on. The one named `hub` holds the settings of the cluster that Roadstead runs against.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "self.metadata.name == 'hub' || (has(self.spec) && has(self.spec.kubeconfigSecret))",
        "spec.kubeconfigSecret is required, except for the MemberCluster named hub",
    ),
    rule(
        "self.metadata.name != 'hub' || !has(self.spec) || !has(self.spec.kubeconfigSecret)",
        "the name hub stands for this cluster, which needs no spec.kubeconfigSecret; give a member another name",
    ),
    rule("size(self.metadata.name) <= 63", "the name is used as a label value, so it may have at most 63 characters"),
]))]
pub struct MemberCluster {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// How to reach the cluster, and what may run there.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: MemberClusterSpec,
    /// What Roadstead last saw of the cluster.
    pub status: Option<MemberClusterStatus>,
}
resource!(MemberCluster, "roadstead.dev" / "v1alpha1", "memberclusters", ClusterResourceScope);

impl MemberCluster {
    /// A cluster with no labels and no status.
    pub fn new(name: &str, spec: MemberClusterSpec) -> Self {
        Self { metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }, spec, ..Self::default() }
    }
}

/// How to reach a cluster, and what may run there.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// The Secret on the hub that holds the cluster's kubeconfig. Every cluster but `hub` has one.
    pub kubeconfig_secret: Option<KubeconfigSecret>,
    /// The namespaces, chosen by their labels on the hub, whose jobs may run here. Absent means all.
    pub namespace_selector: Option<LabelSelector>,
    /// Makes a group's namespace and service accounts here when its work first needs them.
    pub create_namespaces: bool,
    /// Among the clusters where a job fits, the one with the highest preference runs it.
    #[serde_with(skip_apply)]
    pub preference: i32,
    /// Set when an autoscaler adds nodes as pods need them, so that only quota and the ceiling limit the cluster.
    pub elastic: Option<Elastic>,
    /// Keeps new jobs off the cluster. Those that are running stay.
    pub unschedulable: bool,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KubeconfigSecret {
    /// The Secret's namespace.
    #[schemars(transform = object_name)]
    pub namespace: String,
    /// The Secret's name.
    #[schemars(transform = object_name)]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "KubeconfigSecret::default_key")]
    #[schemars(length(min = 1))]
    pub key: String,
}

impl KubeconfigSecret {
    /// The key that is read when none is named.
    pub const DEFAULT_KEY: &str = "kubeconfig";

    fn default_key() -> String {
        Self::DEFAULT_KEY.to_owned()
    }
}

/// The limits of a cluster that grows.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Elastic {
    /// The most that jobs may request there in all, by resource name.
    pub ceiling: Quantities,
}

/// What Roadstead last saw of a cluster.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// `Ready` says whether the cluster can take jobs and, if not, why.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// Its version of Kubernetes.
    pub version: Option<String>,
    /// How many nodes it has.
    pub nodes: Option<i32>,
    /// What its nodes can give to pods, by resource name.
    pub capacity: Quantities,
    /// What its pods and admitted jobs request, by resource name.
    pub used: Quantities,
}

/// The definitions of this group.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let version = Version::of::<MemberCluster>()
        .with_status_subresource()
        .column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#)
        .column("Version", "string", ".status.version")
        .column("Nodes", "integer", ".status.nodes")
        .column("CPU", "string", ".status.capacity.cpu")
        .column("CPU Used", "string", ".status.used.cpu")
        .wide_column("Memory", "string", ".status.capacity.memory")
        .wide_column("Memory Used", "string", ".status.used.memory")
        .wide_column("Preference", "integer", ".spec.preference")
        .wide_column("Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#);
    vec![define::<MemberCluster>(&[], [version]), crate::reservation::crd(), crate::usage::crd()]
}
