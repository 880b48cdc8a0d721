//! The kinds by which a target admits its sources.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TypeOf;
use crate::object::{is_default, resource};

/// Lets another cluster send pods to this namespace.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Source {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Who it calls as.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: SourceSpec,
}
resource!(Source, "multicluster.admiralty.io" / "v1alpha1", "sources", NamespaceResourceScope);

/// Lets another cluster send pods to any namespace.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterSource {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Who it calls as.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: ClusterSourceSpec,
}
resource!(ClusterSource, "multicluster.admiralty.io" / "v1alpha1", "clustersources", ClusterResourceScope);

/// Who a namespace's source calls as.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceSpec {
    /// A user.
    pub user_name: String,
    /// A ServiceAccount of this namespace. It is created if it is absent.
    pub service_account_name: String,
}

/// Who a source of the whole cluster calls as.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSourceSpec {
    /// A user.
    pub user_name: String,
    /// A ServiceAccount. It is created if it is absent.
    pub service_account: Option<ServiceAccountReference>,
}

/// Names a ServiceAccount.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceAccountReference {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}
