//! A learner's work on a scenario.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind, plain, with_status};
use crate::CustomResourceDefinition;

kind! {
    /// A learner's time in a scenario or course. It is deleted when it ends.
    Session, "sessions", SessionSpec, SessionStatus
}

/// Who works on what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SessionSpec {
    /// The Scenario.
    pub scenario: String,
    /// The Course, if any.
    pub course: String,
    /// Whether the machines last from one scenario to the next.
    pub keep_course_vm: bool,
    /// The User.
    pub user: String,
    /// Its VirtualMachineClaims.
    pub vm_claim: Vec<String>,
    /// Left empty: the code is in the label `hobbyfarm.io/accesscode`.
    pub access_code: String,
}

/// Until when a session lasts. A session with no status has just started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SessionStatus {
    /// Whether it is paused.
    pub paused: bool,
    /// When the pause ends.
    pub paused_time: String,
    /// False once it has been ended.
    pub active: bool,
    /// Whether its machines have been given up.
    pub finished: bool,
    /// When it started.
    pub start_time: String,
    /// When it ends, unless the learner is heard from again.
    pub end_time: String,
}

kind! {
    /// How far a learner came in one scenario. It outlives the session.
    Progress, "progresses", ProgressSpec
}

/// The steps that a learner has seen, counted from 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProgressSpec {
    /// The step that is open.
    pub current_step: i64,
    /// The furthest one.
    pub max_step: i64,
    /// How many there are.
    pub total_step: i64,
    /// The Course, if any.
    pub course: String,
    /// The Scenario.
    pub scenario: String,
    /// The User.
    pub user: String,
    /// When the learner started.
    pub started: String,
    /// When the learner last moved.
    pub last_update: String,
    /// `true` or `false`.
    pub finished: String,
    /// Every move.
    pub steps: Vec<Visit>,
}

/// A move to a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Visit {
    /// The step.
    pub step: i64,
    /// When.
    pub timestamp: String,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        with_status::<Session>(&[
            ("Paused", ".status.paused"),
            ("Active", ".status.active"),
            ("Finished", ".status.finished"),
            ("StartTime", ".status.start_time"),
            ("ExpirationTime", ".status.end_time"),
        ]),
        plain::<Progress>(&[
            ("CurrentStep", ".spec.current_step"),
            ("Course", ".spec.course"),
            ("Scenario", ".spec.scenario"),
            ("User", ".spec.user"),
            ("Started", ".spec.started"),
            ("LastUpdate", ".spec.last_update"),
        ]),
    ]
}
