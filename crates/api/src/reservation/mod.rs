//! `roadstead.dev/v1alpha1` Reservation: room that is promised for a time.

mod schedule;
mod status;

use std::collections::BTreeMap;

use jiff::civil::Date;
use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::schedule::{HORIZON, Schedule, ScheduleError, Window, time_zone};
pub use self::status::*;
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::{object_name, rule, toleration_rules};
use crate::{CustomResourceDefinition, Quantities, TypeOf};

/// Room on real nodes that is promised for one window of time, or for a repeating one. Jobs and pods in its namespace
/// use it by carrying the label `roadstead.dev/reservation` with its name.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"], "x-kubernetes-validations" = [
    rule("size(self.metadata.name) <= 63", "the name is used as a label value, so it may have at most 63 characters"),
]))]
pub struct Reservation {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What is asked for, and when.
    #[schemars(extend("x-kubernetes-validations" = [
        rule("self.end > self.start", "end must be after start"),
        rule("has(self.podSets) != has(self.maintenance)", "give either podSets or maintenance"),
        rule(
            "!has(self.maintenance) || !(has(self.queueName) || has(self.clusterSelector) || has(self.releaseUnusedAfter))",
            "maintenance names its nodes and is charged to no queue: remove queueName, clusterSelector and releaseUnusedAfter",
        ),
        rule(
            "has(self.maintenance) == has(oldSelf.maintenance)",
            "a reservation cannot change between podSets and maintenance: make a new one",
        ),
    ]))]
    pub spec: ReservationSpec,
    /// Whether it is booked, and where.
    pub status: Option<ReservationStatus>,
}
resource!(Reservation, "roadstead.dev" / "v1alpha1", "reservations", NamespaceResourceScope);

impl Reservation {
    /// A reservation with no status.
    pub fn new(namespace: &str, name: &str, spec: ReservationSpec) -> Self {
        let (namespace, name) = (Some(namespace.to_owned()), Some(name.to_owned()));
        Self { metadata: ObjectMeta { namespace, name, ..ObjectMeta::default() }, spec, ..Self::default() }
    }

    /// The spec that room is held for, and where. It is an earlier spec while an edit is undecided or refused.
    pub fn booking(&self) -> Option<(&ReservationSpec, &Placement)> {
        let status = self.status.as_ref()?;
        status.booked.as_ref().zip(status.placement.as_ref())
    }
}

/// What a reservation asks for, and when.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["start", "end"]))]
pub struct ReservationSpec {
    /// When the first window opens, such as `2027-03-02T09:00:00+01:00`.
    pub start: Option<Time>,
    /// When the first window closes.
    pub end: Option<Time>,
    /// Repeats the window at the same time on the clock.
    pub repeat: Option<Repeat>,
    /// The pods to keep room for. All are on one cluster.
    #[schemars(length(min = 1, max = 8))]
    pub pod_sets: Vec<ReservedPodSet>,
    /// The LocalQueue whose quota is charged during the windows. Absent means the one named `default`, if there is one.
    #[schemars(transform = object_name)]
    pub queue_name: Option<String>,
    /// The clusters that the room may be on. Each has the label `roadstead.dev/cluster` with its name. Absent means all.
    pub cluster_selector: Option<LabelSelector>,
    /// When a window is this old, such as `15m`, the room that no work is using is given up for the rest of it.
    #[schemars(length(max = 32), regex(pattern = r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$"))]
    pub release_unused_after: Option<String>,
    /// In place of `podSets`: nodes to empty. The author must have the right to patch Nodes.
    pub maintenance: Option<Maintenance>,
}

/// Pods of one shape.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["count", "requests"]))]
pub struct ReservedPodSet {
    /// How many pods.
    #[schemars(range(min = 1, max = 10_000))]
    pub count: u32,
    /// What each pod requests, by resource name.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub requests: Quantities,
    /// The labels that their nodes must have.
    #[schemars(extend("maxProperties" = 16))]
    pub node_selector: BTreeMap<String, String>,
    /// The taints that their nodes may have.
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = toleration_rules()))]
    pub tolerations: Vec<Toleration>,
}

/// Nodes to empty.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["nodes"]))]
pub struct Maintenance {
    /// The cluster that the nodes are in. Absent means the hub.
    #[schemars(transform = object_name)]
    pub cluster: Option<String>,
    /// Their names.
    #[schemars(length(min = 1, max = 5_000), inner(length(min = 1, max = 253)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub nodes: Vec<String>,
}

/// How a window repeats.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["every", "timeZone"]))]
pub struct Repeat {
    /// `Day`, or `Week` for the weekday of `start`.
    #[serde_with(skip_apply)]
    pub every: Period,
    /// The days that a window opens on, if not those that `every` gives. The first window, too, must be on one to count.
    #[schemars(length(max = 7), extend("x-kubernetes-list-type" = "set"))]
    pub weekdays: Vec<Weekday>,
    /// The zone whose clock the windows follow across daylight saving, such as `Europe/Stockholm` or `UTC`.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
    /// The last date that a window may open on, such as `2027-06-04`. Absent means no end.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub until: Option<Date>,
    /// Dates on which no window opens.
    #[schemars(with = "Vec<String>", length(max = 366), extend("items" = { "type": "string", "format": "date" }))]
    pub except: Vec<Date>,
}

/// The time from one window to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    /// A day on the calendar.
    #[default]
    Day,
    /// Seven of them.
    Week,
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Weekday {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

impl Weekday {
    /// The week, from Monday.
    pub const ALL: [Self; 7] =
        [Self::Monday, Self::Tuesday, Self::Wednesday, Self::Thursday, Self::Friday, Self::Saturday, Self::Sunday];
}

pub(crate) fn crd() -> CustomResourceDefinition {
    // A column of type `date` shows an age, which a time to come does not have.
    let version = Version::of::<Reservation>()
        .with_status_subresource()
        .column("Phase", "string", ".status.phase")
        .column("Start", "string", ".status.nextStart")
        .column("End", "string", ".status.nextEnd")
        .column("Cluster", "string", ".status.placement.cluster")
        .column("At Risk", "string", r#".status.conditions[?(@.type=="AtRisk")].status"#)
        .wide_column("Repeats", "string", ".spec.repeat.every")
        .wide_column("Queue", "string", ".spec.queueName")
        .wide_column("Earliest", "string", ".status.earliestStart")
        .wide_column("Message", "string", r#".status.conditions[?(@.type=="Confirmed")].message"#);
    define::<Reservation>(&["rsv"], [version])
}
