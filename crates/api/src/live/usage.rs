//! Resource-hours, added up as asked.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use crate::object::resource;
use crate::{List, TypeOf};

/// Always one report.
pub type UsageReportList = List<UsageReport>;

/// The query of a request for usage.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageOptions {
    /// What to add up by: [`Dimension`]s, separated by commas, such as `day,group`. It is `group` if absent.
    pub by: Option<String>,
    /// The first day, in UTC. If absent, the first of the month of `until`.
    pub since: Option<Date>,
    /// The last day, which is included. If absent, today.
    pub until: Option<Date>,
}

/// What was used in some days, by the groups that the caller may see.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageReport {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, and the namespace if one was asked about.
    pub metadata: ObjectMeta,
    /// What the rows are told apart by.
    pub by: Vec<Dimension>,
    /// The first day. It is earlier than was asked where only a whole month's total is left.
    pub since: Date,
    /// The last day, which is included. It is later than was asked where only a whole month's total is left.
    pub until: Date,
    /// Whether the caller may see every group. If not, the rows hold only those groups that the caller may see.
    pub all_groups: bool,
    /// In order of the fields in `by`. What used nothing has no row.
    pub rows: Vec<UsageRow>,
    /// The sum of the rows' hours.
    pub total: Hours,
    /// The clusters whose latest use is missing, as while they are cut off, each with the time up to which it is known.
    pub behind: BTreeMap<String, Time>,
    /// The UsageRecords that are left out because they cannot be read, each with the cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unreadable: BTreeMap<String, String>,
}
resource!(UsageReport, "live.roadstead.dev" / "v1alpha1", "usagereports", NamespaceResourceScope);

/// Requests times hours, by resource name: `cpu` in core-hours, `memory` and other bytes in GiB-hours, and the rest,
/// such as `nvidia.com/gpu` and `pods`, in hours of one.
pub type Hours = BTreeMap<String, f64>;

/// One sum. It has the fields that the report is `by`; one is empty where the use has no such thing.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageRow {
    /// The namespace.
    pub group: Option<String>,
    /// The author, or `class:EVENT` for the machines and room of a class.
    pub user: Option<String>,
    /// The cluster, or the virtual node of a target outside the fleet.
    pub cluster: Option<String>,
    /// The ResourceFlavor that was charged.
    pub flavor: Option<String>,
    /// `job`, `offloaded`, `class`, `reserved` (a plain pod that joined a reservation), `unqueued` or `idle`.
    pub kind: Option<String>,
    /// Such as `2027-03-02`. A month of which only the total is left has it on its first day.
    pub day: Option<String>,
    /// Such as `2027-03`.
    pub month: Option<String>,
    /// What was used.
    pub hours: Hours,
}

impl UsageRow {
    /// The field for `dimension`.
    pub fn field(&self, dimension: Dimension) -> &str {
        let field = match dimension {
            Dimension::Group => &self.group,
            Dimension::User => &self.user,
            Dimension::Cluster => &self.cluster,
            Dimension::Flavor => &self.flavor,
            Dimension::Kind => &self.kind,
            Dimension::Day => &self.day,
            Dimension::Month => &self.month,
        };
        field.as_deref().unwrap_or_default()
    }
}

/// Something that usage can be added up by: a field of [`UsageRow`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is described at its field")]
pub enum Dimension {
    Group,
    User,
    Cluster,
    Flavor,
    Kind,
    Day,
    Month,
}

impl Dimension {
    /// Every dimension.
    pub const ALL: [Self; 7] =
        [Self::Group, Self::User, Self::Cluster, Self::Flavor, Self::Kind, Self::Day, Self::Month];

    /// The name, as it is written in a query.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::User => "user",
            Self::Cluster => "cluster",
            Self::Flavor => "flavor",
            Self::Kind => "kind",
            Self::Day => "day",
            Self::Month => "month",
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl FromStr for Dimension {
    type Err = String;

    /// Takes any case, plurals, and the other words that people use.
    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase();
        let word = match word.strip_suffix('s').unwrap_or(&word) {
            "namespace" => "group",
            "flavour" => "flavor",
            word => word,
        };
        Self::ALL.into_iter().find(|dimension| dimension.as_str() == word).ok_or_else(|| {
            let (text, known) = (text.chars().take(40).collect::<String>(), Self::ALL.map(Self::as_str).join(", "));
            format!("usage cannot be added up by {text:?}; choose from {known}")
        })
    }
}
