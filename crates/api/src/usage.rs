//! `roadstead.dev/v1alpha1` UsageRecord: resource-seconds that outlast the work which used them. A stored format.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::{CustomResourceDefinition, TypeOf};

/// The format that this version writes, and the only one that it reads.
pub const FORMAT: u32 = 1;

/// The name of the one record that changes.
pub const JOURNAL: &str = "journal";

/// What was used on one day or in one month, in UTC. Roadstead writes these, and `roadstead usage` adds them up. The one
/// named `journal` holds the latest use, and says how far counting has come; the others never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageRecord {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The version of the layout of the other fields.
    pub format: u32,
    /// The totals, in every record but the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
    /// Only in the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<Journal>,
}
resource!(UsageRecord, "roadstead.dev" / "v1alpha1", "usagerecords", ClusterResourceScope);

/// What was used in one period.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Totals {
    /// A day such as `2027-03-02`, or a month such as `2027-03`.
    pub period: String,
    /// Each is `GROUP KIND USER CLUSTER FLAVOR RESOURCE=SECONDS...`, percent-encoded, with `-` for none. CPU is in
    /// millicores and memory in bytes.
    pub rows: Vec<String>,
}

/// The latest use, and how far counting has come. They are in one object, so neither can be ahead of the other.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Journal {
    /// What is counted of each cluster, by its name.
    pub clusters: BTreeMap<String, Watermark>,
    /// The days that are still being added to.
    pub open: Vec<Totals>,
    /// The days that are about to get records of their own, by the names of those.
    pub closed: BTreeMap<String, Totals>,
}

/// What is counted of one cluster. Times are in Unix seconds.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Watermark {
    /// All use before this is counted.
    pub through: i64,
    /// The pods that were deleted since and are counted already: up to when, by the end of each one's UID.
    pub ahead: BTreeMap<String, i64>,
}

pub(crate) fn crd() -> CustomResourceDefinition {
    define::<UsageRecord>(&[], [Version::of::<UsageRecord>().column("Period", "string", ".totals.period")])
}
