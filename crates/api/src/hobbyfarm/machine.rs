//! Machines: where they are made, from what, and who has them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, kind, plain, with_status};
use crate::CustomResourceDefinition;
use crate::object::is_default;

/// The values of [`VirtualMachineStatus::status`]. It is text, since external provisioners write words of their own.
pub mod phase {
    /// Nothing has been made for it yet.
    pub const READY_FOR_PROVISIONING: &str = "readyforprovisioning";
    /// It is on its way.
    pub const PROVISIONED: &str = "provisioned";
    /// A learner can use it.
    pub const RUNNING: &str = "running";
}

/// The values of [`VirtualMachineClaimStatus::bind_mode`].
pub mod bind_mode {
    /// Machines are taken from sets.
    pub const STATIC: &str = "static";
    /// Machines are made for the claim.
    pub const DYNAMIC: &str = "dynamic";
}

kind! {
    /// A place where machines are made.
    Environment, "environments", EnvironmentSpec
}

/// How machines are made in an environment, and how many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EnvironmentSpec {
    /// The title.
    pub display_name: String,
    /// What follows a machine's host name.
    pub dnssuffix: String,
    /// Words for people, such as `aws`.
    pub provider: String,
    /// The templates that it offers, each with settings that win over all others.
    pub template_mapping: BTreeMap<String, BTreeMap<String, String>>,
    /// Settings for all of its machines, which win over a template's.
    pub environment_specifics: BTreeMap<String, String>,
    /// The first three octets of public addresses, by those of private ones.
    pub ip_translation_map: BTreeMap<String, String>,
    /// Where browsers reach the shell server, as `HOST[:PORT]`.
    pub ws_endpoint: String,
    /// The most machines at once, by template.
    pub count_capacity: Counts,
}

kind! {
    /// A sort of machine.
    VirtualMachineTemplate, "virtualmachinetemplates", VirtualMachineTemplateSpec
}

/// What a sort of machine is made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineTemplateSpec {
    /// The title.
    pub name: String,
    /// A container image, or an image that the provisioner knows.
    pub image: String,
    /// Settings.
    pub config_map: BTreeMap<String, String>,
}

kind! {
    /// One machine: a pod, or a host that is reached by SSH. It serves one learner and is then destroyed.
    VirtualMachine, "virtualmachines", VirtualMachineSpec, VirtualMachineStatus
}

/// What a machine is, and whose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineSpec {
    /// Its template.
    pub vm_template_id: String,
    /// The account to log in to. Empty means `ubuntu`.
    pub ssh_username: String,
    /// `ssh`, `rdp`, `vnc` or `telnet`.
    pub protocol: String,
    /// The Secret with its key and password.
    pub secret_name: String,
    /// The claim that has it. This field alone decides who does.
    pub vm_claim_id: String,
    /// That claim's user.
    pub user: String,
    /// False if an external provisioner makes it.
    pub provision: bool,
    /// The set that made it.
    pub vm_set_id: String,
}

/// How a machine is, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineStatus {
    /// `readyforprovisioning`, `provisioned`, `running` or `terminating`.
    pub status: String,
    /// Whether a claim has it.
    pub allocated: bool,
    /// Whether it is used up, and so must go.
    pub tainted: bool,
    /// The address to dial.
    pub public_ip: String,
    /// The address by which its neighbours reach it.
    pub private_ip: String,
    /// Its Environment.
    pub environment_id: String,
    /// Its host name.
    pub hostname: String,
    /// Its Terraform State.
    #[serde(skip_serializing_if = "is_default")]
    pub tfstate: String,
    /// Where browsers reach the shell server.
    pub ws_endpoint: String,
    /// Roadstead only: for a pod machine, the cluster that has the pod, whose name and namespace are the machine's.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    /// Roadstead only: what it waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Roadstead only: why it will never run, or runs no more. It is then replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: String,
}

kind! {
    /// A pool of machines that are made ahead.
    VirtualMachineSet, "virtualmachinesets", VirtualMachineSetSpec, VirtualMachineSetStatus
}

/// What a pool holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineSetSpec {
    /// How many machines, those in use included.
    pub count: i64,
    /// Their Environment.
    pub environment: String,
    /// Their template.
    pub vm_template: String,
    /// A prefix for their names.
    pub base_name: String,
    /// Whether machines are kept for the claims that have the same `restricted_bind_value`.
    pub restricted_bind: bool,
    /// Usually the name of the event.
    pub restricted_bind_value: String,
}

/// How full a pool is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineSetStatus {
    /// Never filled.
    pub machines: Vec<SetMember>,
    /// The machines that are neither tainted nor being deleted.
    pub available: i64,
    /// All of its machines.
    pub provisioned: i64,
    /// Roadstead only: why its machines fail.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

/// Accepted for compatibility.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SetMember {
    /// A machine.
    pub vm_name: String,
    /// Its State.
    pub tfc_state: String,
    /// Its ConfigMap.
    pub tfc_cm: String,
}

kind! {
    /// A session's request for machines, which it gets all together.
    VirtualMachineClaim, "virtualmachineclaims", VirtualMachineClaimSpec, VirtualMachineClaimStatus
}

/// The machines that are asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineClaimSpec {
    /// The User.
    pub user: String,
    /// Whether machines are kept for the claims that have the same `restricted_bind_value`.
    pub restricted_bind: bool,
    /// Usually the name of the event.
    pub restricted_bind_value: String,
    /// The machines, by the names that the text calls them.
    pub vm: BTreeMap<String, ClaimedMachine>,
    /// Always true.
    pub dynamic_bind_capable: bool,
    /// A prefix for the names of machines that are made for it.
    pub base_name: String,
}

/// One machine of a claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClaimedMachine {
    /// What is asked for.
    pub template: String,
    /// The VirtualMachine. Empty until the claim is bound.
    pub vm_id: String,
}

/// How far a claim has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VirtualMachineClaimStatus {
    /// `static` or `dynamic`.
    pub bind_mode: String,
    /// Never counted.
    pub static_bind_attempts: i64,
    /// Whether it has its machines.
    pub bound: bool,
    /// Whether they all run.
    pub ready: bool,
    /// Whether its session is over, and so it must go.
    pub tainted: bool,
    /// Whether it can never be met. `message` says why.
    #[serde(skip_serializing_if = "is_default")]
    pub error: bool,
    /// Roadstead only: while it waits for a machine to come free, its place in line, from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub place_in_line: u32,
    /// Roadstead only: what it waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

kind! {
    /// A web service that the admin UI offers to add to a template.
    PredefinedService, "predefinedservices", PredefinedServiceSpec
}

/// A web service on a machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PredefinedServiceSpec {
    /// The title.
    pub name: String,
    /// Where it listens.
    pub port: i64,
    /// Whether it is shown to the learner.
    pub has_webinterface: bool,
    /// Whether it gets a tab of its own.
    pub has_tab: bool,
    /// Its first page.
    pub path: String,
    /// Whether it is sent the proxy's whole path.
    pub no_rewrite_root_path: bool,
    /// Whether it is sent the browser's `Host`.
    pub rewrite_host_header: bool,
    /// Whether it is sent its own address as `Origin`.
    pub rewrite_origin_header: bool,
    /// Whether it must be opened in a window of its own.
    pub disallow_iframe: bool,
    /// What installs it.
    pub cloud_config: String,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        plain::<Environment>(&[]),
        plain::<VirtualMachineTemplate>(&[]),
        with_status::<VirtualMachine>(&[
            ("Status", ".status.status"),
            ("Allocated", ".status.allocated"),
            ("PublicIP", ".status.public_ip"),
            ("PrivateIP", ".status.private_ip"),
        ]),
        with_status::<VirtualMachineSet>(&[("Available", ".status.available"), ("Provisioned", ".status.provisioned")]),
        with_status::<VirtualMachineClaim>(&[
            ("BindMode", ".status.bind_mode"),
            ("Bound", ".status.bound"),
            ("Ready", ".status.ready"),
        ]),
        plain::<PredefinedService>(&[("Name", ".spec.name"), ("Port", ".spec.port")]),
    ]
}
