//! `crunchydata.com/v1`: the kinds of Crunchy's PostgreSQL Operator v4 that its scheduler deals with.
//!
//! That operator's own definitions no longer install on Kubernetes. These keep every field, and the types name only
//! those that Roadstead uses.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::any_object;
use crate::{CustomResourceDefinition, TypeOf};

/// The API group.
pub const GROUP: &str = "crunchydata.com";

macro_rules! kind {
    ($(#[$doc:meta])* $kind:ident, $plural:literal, $spec:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct $kind {
            /// The `apiVersion` and `kind`.
            #[serde(flatten, skip_deserializing)]
            #[schemars(skip)]
            pub types: TypeOf<Self>,
            /// The name, labels and the like.
            #[schemars(skip)]
            pub metadata: ObjectMeta,
            /// What is asked for.
            #[serde(skip_serializing_if = "is_default")]
            #[schemars(schema_with = "any_object")]
            pub spec: $spec,
            /// Whether an operator has seen it.
            #[serde(skip_serializing_if = "is_default")]
            #[schemars(schema_with = "any_object")]
            pub status: Status,
        }
        resource!($kind, "crunchydata.com" / "v1", $plural, NamespaceResourceScope);
    };
}

kind! {
    /// A PostgreSQL cluster.
    Pgcluster, "pgclusters", PgclusterSpec
}
kind! {
    /// Named SQL.
    Pgpolicy, "pgpolicies", PgpolicySpec
}
kind! {
    /// Something for the operator to do, such as a backup.
    Pgtask, "pgtasks", PgtaskSpec
}

/// What schedules need to know of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PgclusterSpec {
    /// PostgreSQL's port.
    pub port: String,
    /// Where the images of PostgreSQL are.
    pub ccpimageprefix: String,
    /// Where the operator's images are.
    pub pgoimageprefix: String,
    /// Whether the S3 server's certificate is checked. Empty leaves it to `pgo.yaml`.
    #[serde(rename = "backrestS3VerifyTLS")]
    pub backrest_s3_verify_tls: String,
    /// From v4.6: where backups go.
    #[serde(rename = "backrestStorageTypes")]
    pub backrest_storage_types: Option<Vec<String>>,
    /// From v4.6: the taints that its pods put up with.
    pub tolerations: Option<Vec<Value>>,
    /// Labels for its pods.
    pub userlabels: Option<BTreeMap<String, String>>,
}

/// A policy's content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PgpolicySpec {
    /// The SQL.
    pub sql: String,
}

/// A task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PgtaskSpec {
    /// The same as the object's name.
    pub name: String,
    /// `backrest` for a backup.
    pub tasktype: String,
    /// How the work ended. Empty until then.
    #[serde(skip_serializing_if = "is_default")]
    pub status: String,
    /// The details, which depend on the type.
    pub parameters: Option<BTreeMap<String, String>>,
}

/// What an operator says of any of these objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// `pgtask Processed` for a task that was taken up, which says nothing of its outcome.
    pub state: String,
    /// Words for people.
    pub message: String,
}

/// The definitions of this group.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        define::<Pgcluster>(&[], [Version::of::<Pgcluster>()]),
        define::<Pgpolicy>(&[], [Version::of::<Pgpolicy>()]),
        define::<Pgtask>(&[], [Version::of::<Pgtask>()]),
    ]
}
