//! `quota.codeflare.dev/v1alpha1`: MCAD's quota trees.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::{CustomResourceDefinition, Quantities, TypeOf};

/// The API group.
pub const GROUP: &str = "quota.codeflare.dev";

/// Some nodes of a quota tree, all with one parent. The label `tree` names the tree; without it the object is ignored.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"]))]
pub struct QuotaSubtree {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The nodes and their parent.
    pub spec: QuotaSubtreeSpec,
    /// Accepted for compatibility, and never written.
    pub status: Option<QuotaSubtreeStatus>,
}
resource!(QuotaSubtree, "quota.codeflare.dev" / "v1alpha1", "quotasubtrees", NamespaceResourceScope);

/// Some nodes of a quota tree, and their parent.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSubtreeSpec {
    /// The name of the parent node. Empty makes the one child the root of the tree.
    pub parent: String,
    /// Has no effect: a tree spans all namespaces.
    pub parent_namespace: String,
    /// The nodes.
    pub children: Vec<Child>,
}

/// A node of a quota tree.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Child {
    /// Its name, unique in the tree. A wrapper picks a leaf with the label `<tree>: <name>`.
    pub name: String,
    /// Has no effect.
    pub namespace: String,
    /// Has no effect.
    pub path: String,
    /// What it may use.
    pub quotas: Quotas,
}

/// What a node of a quota tree may use.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Quotas {
    /// The quota by resource name. Of a resource that only other nodes of the tree name, this node has none.
    pub requests: Quantities,
    /// Forbids borrowing from the node's ancestors.
    pub hard_limit: bool,
    /// Has no effect.
    pub disabled: bool,
}

/// The use of a subtree.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSubtreeStatus {
    /// The use of all its nodes together.
    pub total_allocation: NodeAllocation,
    /// The use of each node.
    pub children: Vec<NodeAllocation>,
}

/// The use of one node.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAllocation {
    /// The node's name.
    pub name: String,
    /// The node's namespace.
    pub namespace: String,
    /// The node's place in the tree.
    pub path: String,
    /// What it uses.
    pub allocated: Allocated,
}

/// What a node uses.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocated {
    /// Amounts by resource name.
    pub requests: BTreeMap<String, String>,
}

/// The definitions of this group.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![define::<QuotaSubtree>(&[], [subtree_version()])]
}

pub(crate) fn subtree_version() -> Version {
    Version::of::<QuotaSubtree>().column("Tree", "string", ".metadata.labels.tree").column(
        "Parent",
        "string",
        ".spec.parent",
    )
}
