//! The kinds by which a source names its targets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TypeOf;
use crate::object::{is_default, resource};
use crate::schema::keyed_by;

/// A cluster that the pods of this namespace may be offloaded to.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Target {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// How to reach it.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: TargetSpec,
    /// What Roadstead last saw of it.
    pub status: Option<TargetStatus>,
}
resource!(Target, "multicluster.admiralty.io" / "v1alpha1", "targets", NamespaceResourceScope);

/// A cluster that the pods of any namespace may be offloaded to.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterTarget {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// How to reach it.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: ClusterTargetSpec,
    /// What Roadstead last saw of it.
    pub status: Option<TargetStatus>,
}
resource!(ClusterTarget, "multicluster.admiralty.io" / "v1alpha1", "clustertargets", ClusterResourceScope);

/// How to reach a namespace's target.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetSpec {
    /// The target is this cluster. Set either this or `kubeconfigSecret`.
    #[serde(rename = "self")]
    pub is_self: bool,
    /// The Secret that holds the target's kubeconfig.
    pub kubeconfig_secret: Option<KubeconfigSecret>,
    /// The labels of the target's nodes whose `key=value` matches this are kept off the virtual node.
    pub excluded_labels_regexp: Option<String>,
}

/// How to reach a target of the whole cluster.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterTargetSpec {
    /// The target is this cluster. Set either this or `kubeconfigSecret`.
    #[serde(rename = "self")]
    pub is_self: bool,
    /// The Secret that holds the target's kubeconfig.
    pub kubeconfig_secret: Option<ClusterKubeconfigSecret>,
    /// The labels of the target's nodes whose `key=value` matches this are kept off the virtual node.
    pub excluded_labels_regexp: Option<String>,
}

/// A kubeconfig in a Secret of the Target's own namespace.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeconfigSecret {
    /// The Secret's name.
    pub name: String,
    /// The key that holds the kubeconfig. By default, `config`.
    pub key: String,
    /// The context to use. By default, the current one.
    pub context: String,
}

/// A kubeconfig in a Secret of any namespace.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterKubeconfigSecret {
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
    /// The key that holds the kubeconfig. By default, `config`.
    pub key: String,
    /// The context to use. By default, the current one.
    pub context: String,
}

/// What Roadstead last saw of a target.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetStatus {
    /// `Ready` says whether it takes pods, and if not, what to mend.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// The name of its virtual node.
    pub node: String,
}
