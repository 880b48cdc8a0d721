//! What Roadstead says of a Reservation. The ledger is rebuilt from `booked` and `placement`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ReservationSpec;
use crate::object::is_default;
use crate::schema::keyed_by;

/// Whether a reservation is booked, and where.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationStatus {
    /// Pending, Confirmed, Refused, Active while a window is open, or Finished.
    #[serde_with(skip_apply)]
    pub phase: Phase,
    /// The generation of the spec that was last confirmed or refused.
    pub observed_generation: Option<i64>,
    /// `Confirmed` says whether the spec is booked and, if not, what is short. `AtRisk` says what threatens a booking.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// When the window that is open, or else the next one, opens.
    pub next_start: Option<Time>,
    /// When that window closes.
    pub next_end: Option<Time>,
    /// After a refusal: the earliest start at which the same request would have fitted.
    pub earliest_start: Option<Time>,
    /// Where the room is, in every window.
    pub placement: Option<Placement>,
    /// The spec that the room is held for. It differs from the spec after an edit that was refused.
    pub booked: Option<ReservationSpec>,
    /// A placement that is about to be confirmed. It promises nothing.
    pub proposal: Option<Placement>,
}

impl ReservationStatus {
    /// The condition of the given type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// Where a reservation is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// Not yet decided.
    #[default]
    Pending,
    /// Booked, with no window open.
    Confirmed,
    /// Not booked. It holds nothing, and is tried again when its spec changes.
    Refused,
    /// A window is open.
    Active,
    /// Its last window has closed.
    Finished,
}

impl Phase {
    /// Every phase.
    pub const ALL: [Self; 5] = [Self::Pending, Self::Confirmed, Self::Refused, Self::Active, Self::Finished];

    /// The name, as it is written in a status.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Confirmed => "Confirmed",
            Self::Refused => "Refused",
            Self::Active => "Active",
            Self::Finished => "Finished",
        }
    }
}

/// Where a reservation's room is.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    /// The cluster.
    pub cluster: String,
    /// The ClusterQueue that is charged.
    pub cluster_queue: Option<String>,
    /// The room of each pod set, in the order of the spec. Maintenance has none: it takes the nodes that it names.
    pub pod_sets: Vec<PodSetPlacement>,
    /// The start of the last window whose unused room was given up.
    pub released_window: Option<Time>,
}

/// Where the room of one pod set is.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetPlacement {
    /// How many of its pods each node keeps room for, by the node's name.
    pub nodes: BTreeMap<String, u32>,
    /// The ResourceFlavor that each resource is charged in.
    pub flavors: BTreeMap<String, String>,
    /// What is left of `nodes` in the released window.
    pub kept: BTreeMap<String, u32>,
}
