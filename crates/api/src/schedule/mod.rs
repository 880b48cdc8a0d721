//! `roadstead.dev/v1alpha1` Schedule and ScheduleRun: work on a calendar, and the record of each slot.

mod run;
mod status;
mod target;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

pub use self::run::*;
pub use self::status::*;
pub use self::target::*;
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::reservation::ReservedPodSet;
use crate::schema::{object_name, rule};
use crate::{CustomResourceDefinition, TypeOf};

/// On a run and on what it makes: the name of its schedule, cut to the length of a label's value.
pub const SCHEDULE_LABEL: &str = "roadstead.dev/schedule";
/// On a schedule: any text. Each new value asks for one run now.
pub const RUN_NOW_ANNOTATION: &str = "roadstead.dev/run-now";
/// On what a run makes: the name of the attempt, which for the first is that of the run.
pub const RUN_ANNOTATION: &str = "roadstead.dev/schedule-run";
/// On what a run makes: its slot, in RFC 3339.
pub const SLOT_TIME_ANNOTATION: &str = "roadstead.dev/slot-time";

/// Runs a Job, SQL, a backup or a check of one on a calendar. Each slot is claimed once, as a ScheduleRun.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"], "x-kubernetes-validations" = [
    rule("size(self.metadata.name) <= 63", "the name is used as a label value, so it may have at most 63 characters"),
]))]
pub struct Schedule {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// What to run, and when.
    #[schemars(extend("x-kubernetes-validations" = [
        rule(
            "!has(self.catchUp) || self.catchUp != 'All' || (has(self.overlap) && self.overlap == 'Queue')",
            "with catchUp All, runs wait for each other: set overlap to Queue",
        ),
        rule(
            "!(has(self.queueName) || has(self.reservation)) || has(self.target.job) || has(self.target.sql) || has(self.target.verifyRestore)",
            "queueName and reservation are for the targets that run a Job: job, sql and verifyRestore",
        ),
    ]))]
    pub spec: ScheduleSpec,
    /// When it runs next, and how it has gone.
    pub status: Option<ScheduleStatus>,
}
resource!(Schedule, "roadstead.dev" / "v1alpha1", "schedules", NamespaceResourceScope);

/// What a schedule runs, and when.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["schedule", "target"]))]
pub struct ScheduleSpec {
    /// Five cron fields such as `30 2 * * *`, a descriptor such as `@daily`, or `@every 90m`.
    #[schemars(length(max = 1024))]
    pub schedule: String,
    /// The zone whose clock the schedule follows, such as `Europe/Stockholm`. Absent means UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// Claims no slots. Those that pass meanwhile are neither made up for nor counted as missed.
    pub suspend: bool,
    /// Delays every slot by an amount below this, such as `10m`, which is fixed for each schedule.
    #[schemars(transform = duration)]
    pub jitter: Option<String>,
    /// A slot that could not be claimed within this long of its time is missed. Absent means no limit.
    #[schemars(transform = duration)]
    pub starting_deadline: Option<String>,
    /// Which slots run when several are due: `Latest`, the default, or `All`.
    pub catch_up: CatchUp,
    /// What a slot does while an earlier run is unfinished: `Forbid`, the default, `Queue` or `Replace`.
    pub overlap: Overlap,
    /// How long each attempt may take, time in a queue included. Absent means no limit.
    #[schemars(transform = duration)]
    pub timeout: Option<String>,
    /// How many more attempts follow one that failed.
    #[schemars(range(max = 20))]
    pub retries: u32,
    /// The pause before the second attempt. It doubles for each one after, up to an hour. Absent means `10s`.
    #[schemars(transform = duration)]
    pub retry_delay: Option<String>,
    /// How many finished runs are kept, with their Jobs.
    pub history: History,
    /// The LocalQueue that each Job goes to, so that it may run on any cluster.
    #[schemars(transform = object_name)]
    pub queue_name: Option<String>,
    /// Room to book for each slot.
    pub reservation: Option<SlotReservation>,
    /// What to run. Give exactly one.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
    pub target: Target,
}

/// Which slots run when several are due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CatchUp {
    /// The newest. The others are missed.
    #[default]
    Latest,
    /// Each in turn, up to 100.
    All,
}

/// What a slot does while an earlier run is unfinished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Overlap {
    /// It is missed.
    #[default]
    Forbid,
    /// It waits.
    Queue,
    /// It stops the earlier run, and then starts.
    Replace,
}

/// How many finished runs are kept.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// Of those that succeeded. Absent means 3.
    #[schemars(range(min = 1, max = 100))]
    pub succeeded: Option<u32>,
    /// Of all others. Absent means 3.
    #[schemars(range(min = 1, max = 100))]
    pub failed: Option<u32>,
}

/// Room for one slot. It is booked when that slot becomes the next, and given up when its run ends.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["length", "podSets"]))]
pub struct SlotReservation {
    /// How long the room is held from the slot's time on, such as `1h`.
    #[schemars(transform = duration)]
    pub length: String,
    /// The pods to keep room for.
    #[schemars(length(min = 1, max = 8))]
    pub pod_sets: Vec<ReservedPodSet>,
}

/// Declares that a string is a duration in Go's syntax.
fn duration(schema: &mut Schema) {
    schema.insert("maxLength".into(), 32.into());
    schema.insert("pattern".into(), r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$".into());
}

/// The definitions of Schedule and ScheduleRun.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let condition = |kind: &str, field: &str| format!(r#".status.conditions[?(@.type=="{kind}")].{field}"#);
    // A column of type `date` shows an age, which a time to come does not have.
    let schedule = Version::of::<Schedule>()
        .with_status_subresource()
        .column("Schedule", "string", ".spec.schedule")
        .column("State", "string", &condition(READY_CONDITION, "reason"))
        .column("Next", "string", ".status.nextTime")
        .column("Last Success", "date", ".status.lastSuccessTime")
        .column("Healthy", "string", &condition(HEALTHY_CONDITION, "status"))
        .column("Missed", "integer", ".status.missed")
        .wide_column("Zone", "string", ".spec.timeZone")
        .wide_column("Message", "string", &condition(HEALTHY_CONDITION, "message"));
    // With no status subresource, one write both claims a slot and records that its first attempt begins.
    let run = Version::of::<ScheduleRun>()
        .column("Schedule", "string", ".spec.scheduleName")
        .column("Slot", "string", ".spec.slot")
        .column("Phase", "string", ".status.phase")
        .column("Duration", "string", ".status.duration")
        .wide_column("Attempts", "integer", ".status.attempts")
        .wide_column("Message", "string", ".status.message");
    vec![define::<Schedule>(&[], [schedule]), define::<ScheduleRun>(&[], [run])]
}
