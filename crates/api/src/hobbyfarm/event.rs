//! Classes.

use std::collections::BTreeMap;

use jiff::civil::Date;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind, plain, with_status};
use crate::CustomResourceDefinition;
use crate::object::is_default;
use crate::reservation::Weekday;
use crate::schema::keyed_by;

/// Numbers of machines, by template.
pub type Counts = BTreeMap<String, i64>;

kind! {
    /// A class: a time, content, machines and an access code.
    ScheduledEvent, "scheduledevents", ScheduledEventSpec, ScheduledEventStatus
}

/// What an organiser asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledEventSpec {
    /// The User who made it.
    pub creator: String,
    /// The title.
    pub event_name: String,
    /// Words for people.
    pub description: String,
    /// When it starts, or first starts, such as `Tue Mar  2 08:00:00 UTC 2027`.
    pub start_time: String,
    /// When it ends, or first ends.
    pub end_time: String,
    /// Whether machines are made as learners ask, and not ahead.
    pub on_demand: bool,
    /// The most machines at once, by environment and template.
    pub required_vms: BTreeMap<String, Counts>,
    /// What learners type to join.
    pub access_code: String,
    /// Whether machines are kept for the claims that have the same `restricted_bind_value`.
    pub restricted_bind: bool,
    /// Usually the name of the event.
    pub restricted_bind_value: String,
    /// Whether learners may print the scenarios.
    pub printable: bool,
    /// Scenarios, by name.
    pub scenarios: Vec<String>,
    /// Courses, by name.
    pub courses: Vec<String>,
    /// Roadstead only: repeats it every week.
    #[serde(skip_serializing_if = "is_default")]
    pub repeat: Option<Weekly>,
    /// Roadstead only: the LocalQueue that is charged for its pod machines. Empty means `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub queue_name: String,
}

/// How an event repeats. It keeps its time on the clock across daylight saving.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Weekly {
    /// The zone of that clock, such as `Europe/Stockholm`. Empty means UTC.
    pub time_zone: String,
    /// The days, if not the weekday of `start_time`.
    pub weekdays: Vec<Weekday>,
    /// The last date that it may start on, such as `2027-06-04`. Absent means no end.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub until: Option<Date>,
    /// Dates that are left out.
    #[schemars(with = "Vec<String>", extend("items" = { "type": "string", "format": "date" }))]
    pub except: Vec<Date>,
}

/// How far an event has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledEventStatus {
    /// Its VirtualMachineSets.
    pub vmsets: Vec<String>,
    /// Only `false` has an effect: the event is then neither started nor ended.
    #[serde(skip_serializing_if = "is_default")]
    pub active: Option<bool>,
    /// Whether its sets and its code have been made.
    pub provisioned: bool,
    /// Whether its machines run.
    pub ready: bool,
    /// Whether it is over.
    pub finished: bool,
    /// Roadstead only: `Booked` says whether it has room, and `Ready` what it waits for.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}

kind! {
    /// Lets claims have machines made for them in one environment. Its event makes and owns it.
    DynamicBindConfiguration, "dynamicbindconfigurations", DynamicBindConfigurationSpec
}

/// Where machines may be made on demand, and how many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DynamicBindConfigurationSpec {
    /// The Environment.
    pub environment: String,
    /// A prefix for names.
    pub base_name: String,
    /// Whether machines are kept for the claims that have the same `restricted_bind_value`.
    pub restricted_bind: bool,
    /// Usually the name of the event.
    pub restricted_bind_value: String,
    /// The most machines at once, by template.
    pub burst_count_capacity: Counts,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        with_status::<ScheduledEvent>(&[
            ("AccessCode", ".spec.access_code"),
            ("Active", ".status.active"),
            ("Finished", ".status.finished"),
            ("Booked", r#".status.conditions[?(@.type=="Booked")].status"#),
            ("Ready", ".status.ready"),
        ]),
        plain::<DynamicBindConfiguration>(&[]),
    ]
}
