//! `mcad.ibm.com/v1beta1` and `ibm.com/v1`: the groups of MCAD up to v1.34.0.
//!
//! They are separate kinds to the API server, with the fields of [`crate::workload`] and [`crate::quota`]. The types
//! there read these objects too; the ones here differ only in where they are stored.

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::definition::{Version, define};
use crate::object::resource;
use crate::quota::{self, QuotaSubtreeSpec, QuotaSubtreeStatus};
use crate::workload::{self, AppWrapperSpec, AppWrapperStatus, v1beta1};
use crate::{CustomResourceDefinition, TypeOf};

/// The API group of AppWrapper and SchedulingSpec.
pub const WORKLOAD_GROUP: &str = "mcad.ibm.com";

/// The API group of QuotaSubtree.
pub const QUOTA_GROUP: &str = "ibm.com";

/// A [`workload::AppWrapper`] with only the fields of v1beta1.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppWrapper {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// What to run.
    pub spec: AppWrapperSpec,
    /// How far it has come.
    pub status: Option<AppWrapperStatus>,
}
resource!(AppWrapper, "mcad.ibm.com" / "v1beta1", "appwrappers", NamespaceResourceScope);

/// A [`workload::SchedulingSpec`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingSpec {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// The settings.
    pub spec: Option<v1beta1::Scheduling>,
}
resource!(SchedulingSpec, "mcad.ibm.com" / "v1beta1", "schedulingspecs", NamespaceResourceScope);

/// A [`quota::QuotaSubtree`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSubtree {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// The nodes and their parent.
    pub spec: QuotaSubtreeSpec,
    /// Accepted for compatibility, and never written.
    pub status: Option<QuotaSubtreeStatus>,
}
resource!(QuotaSubtree, "ibm.com" / "v1", "quotasubtrees", NamespaceResourceScope);

/// The definitions of these groups.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        define::<AppWrapper>(&[], [workload::v1beta1_only_version()]),
        define::<SchedulingSpec>(&[], [Version::of::<workload::SchedulingSpec>()]),
        define::<QuotaSubtree>(&[], [quota::subtree_version().named(QuotaSubtree::VERSION)]),
    ]
}
