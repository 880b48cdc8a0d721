//! What Roadstead says of a schedule.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::names::READY_CONDITION;
use crate::object::is_default;
use crate::schema::keyed_by;

/// On a schedule: whether its last run succeeded, and the one under way has met no obstacle.
pub const HEALTHY_CONDITION: &str = "Healthy";
/// On a schedule with a `reservation`: whether the room for its next slot is booked.
pub const RESERVED_CONDITION: &str = "Reserved";

/// When a schedule runs next, and how it has gone.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// `Ready` says whether slots are claimed, `Healthy` how runs go, and `Reserved` whether the next has its room.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// When the next slot is due, jitter included.
    pub next_time: Option<Time>,
    /// How many runs are unfinished.
    pub active: u32,
    /// When a run last succeeded.
    pub last_success_time: Option<Time>,
    /// How long that run took.
    pub last_success_duration: Option<String>,
    /// How many slots have had no run.
    pub missed: u64,
    /// The last of those.
    pub last_miss: Option<Miss>,
    /// How far the calendar has been dealt with. Absent while no slots are claimed.
    pub cursor: Option<Cursor>,
    /// The last value of the annotation `roadstead.dev/run-now` that got its run.
    pub last_request: Option<String>,
}

impl ScheduleStatus {
    /// The condition of the given type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// A slot that had no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Miss {
    /// Its time.
    pub slot: Time,
    /// `Overlap` if an earlier run was unfinished, and `Late` if it was not claimed in time.
    pub reason: MissReason,
}

/// Why a slot had no run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MissReason {
    /// An earlier run was unfinished.
    Overlap,
    /// Its starting deadline had passed, or a later slot was due too.
    Late,
}

/// A place in a calendar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    /// The zone and expression. When they change, slots count from that moment.
    pub calendar: String,
    /// Every slot up to this time was claimed or missed.
    pub time: Time,
}
