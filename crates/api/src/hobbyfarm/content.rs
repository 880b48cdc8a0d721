//! What authors write.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind, plain};
use crate::CustomResourceDefinition;
use crate::object::is_default;

/// Machines that are claimed together: the template of each, by the name that the text calls it.
pub type MachineGroup = BTreeMap<String, String>;

kind! {
    /// A lesson in steps, and the machines that it is done on.
    Scenario, "scenarios", ScenarioSpec
}

/// A scenario's content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScenarioSpec {
    /// The title, in base64.
    pub name: String,
    /// A summary, in base64.
    pub description: String,
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// What a course's queries match.
    pub categories: Vec<String>,
    /// Words for people.
    pub tags: Vec<String>,
    /// The machines. Each element becomes one claim.
    pub virtualmachines: Vec<MachineGroup>,
    /// How long a session lasts after the learner was last heard from, such as `10m`.
    pub keepalive_duration: String,
    /// How long a pause lasts.
    pub pause_duration: String,
    /// Whether a learner may pause.
    pub pauseable: bool,
    /// The checks of the learner's work.
    pub vm_tasks: Vec<MachineTasks>,
}

/// One page of a scenario.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Step {
    /// In base64.
    pub title: String,
    /// Markdown, in base64.
    pub content: String,
    /// The name of a Quiz to show with it.
    pub quiz: String,
}

/// The checks that run on one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MachineTasks {
    /// The machine, as `virtualmachines` names it.
    pub vm_name: String,
    /// The checks.
    pub tasks: Vec<Task>,
}

/// A command whose result shows whether the learner has done something.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Task {
    /// What the text calls it.
    pub name: String,
    /// What to do.
    pub description: String,
    /// A shell command.
    pub command: String,
    /// Its output without the last line ends, or a regular expression that matches.
    pub expected_output_value: String,
    /// Its exit code.
    pub expected_return_code: i64,
    /// What is compared: `Return_Code`, `Return_Text`, `Return_Code_And_Text` or `Match_Regex`.
    pub return_type: String,
}

impl Task {
    /// The most bytes in a regular expression as it is written.
    pub const LONGEST_PATTERN: usize = 4 << 10;
    /// The most bytes in one as it is compiled. With bounded output, these bound the time that a match takes.
    pub const LARGEST_REGEX: usize = 1 << 20;
}

kind! {
    /// Scenarios that are taken together.
    Course, "courses", CourseSpec
}

/// A course's content. Its machines and durations win over those of its scenarios.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CourseSpec {
    /// The title, in base64.
    pub name: String,
    /// A summary, in base64.
    pub description: String,
    /// Scenarios, by name.
    pub scenarios: Vec<String>,
    /// Queries that add scenarios, such as `linux&!advanced`.
    pub categories: Vec<String>,
    /// The machines. Absent or empty means those of the scenario.
    pub virtualmachines: Option<Vec<MachineGroup>>,
    /// How long a session lasts after the learner was last heard from, such as `10m`.
    pub keepalive_duration: String,
    /// How long a pause lasts.
    pub pause_duration: String,
    /// Whether a learner may pause.
    pub pauseable: bool,
    /// Whether the learner keeps the machines from one scenario to the next.
    pub keep_vm: bool,
    /// Whether the scenarios are shown as a path.
    pub is_learnpath: bool,
    /// Whether each must be finished before the next.
    pub is_learnpath_strict: bool,
    /// Whether every user sees it in the catalog.
    pub in_catalog: bool,
    /// The address of a picture for the catalog.
    #[serde(skip_serializing_if = "is_default")]
    pub header_image_path: String,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![plain::<Scenario>(&[]), plain::<Course>(&[])]
}
