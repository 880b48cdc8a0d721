//! The time to come on each cluster: what running work and reservations will take of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use crate::object::resource;
use crate::{List, Quantities, TypeOf};

/// The calendar of every cluster.
pub type CalendarList = List<Calendar>;

/// The calendar of the cluster that it is named for. All work counts in its `usage`, where none has a name.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Calendar {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// What its usable nodes offer.
    pub capacity: Quantities,
    /// Its use from now on. Each entry holds until the next.
    pub usage: Vec<CalendarUsage>,
    /// The windows of the reservations in the namespace that was asked about, or in all, by start. It is absent if the
    /// caller may not list them.
    pub windows: Option<Vec<CalendarWindow>>,
}
resource!(Calendar, "live.roadstead.dev" / "v1alpha1", "calendars", NamespaceResourceScope);

/// What is taken of a cluster from some time on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CalendarUsage {
    /// From when.
    pub from: Time,
    /// By work that runs now. A job counts until its time limit, and anything that has none counts for ever.
    #[serde(default)]
    pub running: Quantities,
    /// By reservations, with the work that has joined them.
    #[serde(default)]
    pub reserved: Quantities,
}

/// One window of one Reservation.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CalendarWindow {
    /// The Reservation's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// When the window opens.
    pub start: Time,
    /// When it closes.
    pub end: Time,
    /// How many pods it keeps room for. Maintenance has none.
    pub pods: Option<u32>,
    /// How many nodes the room is on.
    pub nodes: usize,
    /// What it holds in all.
    #[serde(default)]
    pub requests: Quantities,
    /// What threatens it, if anything does.
    pub risk: Option<String>,
}

/// The query of a request for calendars.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CalendarOptions {
    /// How far to look: a week if it is absent, and never further than anything is booked.
    pub until: Option<Time>,
}
