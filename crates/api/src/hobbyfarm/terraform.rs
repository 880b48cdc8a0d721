//! `terraformcontroller.cattle.io/v1`: Terraform runs. They have no status subresource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{kind, plain};
use crate::CustomResourceDefinition;
use crate::object::is_default;

/// The label of an Execution that names its State.
pub const STATE_LABEL: &str = "state";

kind! {
    /// Terraform source.
    Module, "terraformcontroller.cattle.io" / "v1", "modules", Content, ModuleStatus
}

/// Source files, or where to get them.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Content {
    /// The files, by name.
    pub content: BTreeMap<String, String>,
    /// A repository, if there are no files.
    pub git: Git,
}

/// A place in a Git repository.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Git {
    /// The repository.
    pub url: String,
    /// A branch.
    pub branch: String,
    /// A tag.
    pub tag: String,
    /// A commit.
    pub commit: String,
    /// A Secret with credentials.
    pub secret_name: String,
    /// How often to look for new commits.
    pub interval_seconds: i64,
}

/// What was last found of a module.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ModuleStatus {
    /// When the repository was read.
    pub time: String,
    /// What was read.
    pub git_checked: Git,
    /// The source to run.
    pub content: Content,
    /// A digest of it.
    pub content_hash: String,
    /// What has been observed.
    pub conditions: Vec<Condition>,
}

kind! {
    /// What a module makes, given some variables.
    State, "terraformcontroller.cattle.io" / "v1", "states", StateSpec, StateStatus
}

/// What to run, and with what.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StateSpec {
    /// The executor's image.
    pub image: String,
    /// The Module.
    pub module_name: String,
    /// Where the variables are.
    pub variables: Variables,
    /// Further variables.
    pub data: BTreeMap<String, String>,
    /// Whether a plan is applied with nobody's approval.
    pub auto_confirm: bool,
    /// Whether deleting the State destroys what it made.
    pub destroy_on_delete: bool,
    /// Raised to run it again.
    pub version: i64,
}

/// The objects whose keys a run is given.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Variables {
    /// ConfigMaps, as environment variables.
    pub env_config_names: Vec<String>,
    /// Secrets, as environment variables.
    pub env_secret_names: Vec<String>,
    /// ConfigMaps, as Terraform variables.
    pub config_names: Vec<String>,
    /// Secrets, as Terraform variables.
    pub secret_names: Vec<String>,
}

/// A state's latest run.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StateStatus {
    /// A digest of what was run.
    pub last_run_hash: String,
    /// Its Execution.
    pub execution_name: String,
    /// The Execution whose plan awaits approval.
    pub execution_plan_name: String,
    /// What has been observed.
    pub conditions: Vec<Condition>,
}

kind! {
    /// One run of a State.
    Execution, "terraformcontroller.cattle.io" / "v1", "executions", ExecutionSpec, ExecutionStatus
}

/// What was run.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecutionSpec {
    /// Whether the plan is applied with nobody's approval.
    pub auto_confirm: bool,
    /// The source.
    pub content: Content,
    /// A digest of it.
    pub content_hash: String,
    /// A digest of the source and the variables.
    pub run_hash: String,
    /// Further variables.
    pub data: BTreeMap<String, String>,
    /// Its State.
    pub execution_name: String,
    /// That State's version.
    pub execution_version: i64,
    /// The Secret with the variables.
    pub secret_name: String,
}

/// How a run went.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecutionStatus {
    /// Its Job.
    pub job_name: String,
    /// That Job's log.
    pub job_logs: String,
    /// The plan.
    pub plan_output: String,
    /// Whether it was approved.
    pub plan_confirmed: bool,
    /// What applying it printed.
    pub apply_output: String,
    /// The module's outputs, as `terraform output -json` prints them.
    pub outputs: String,
    /// What has been observed.
    pub conditions: Vec<Condition>,
}

/// One fact about a run, in the shape that Rancher's controllers write.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// What it is about.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// When it was last written.
    pub last_update_time: String,
    /// When `status` last changed.
    pub last_transition_time: String,
    /// One word for why.
    pub reason: String,
    /// Words for people.
    pub message: String,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![plain::<Module>(&[]), plain::<State>(&[]), plain::<Execution>(&[])]
}
