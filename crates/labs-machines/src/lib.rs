//! Makes and removes lab machines. Who gets one, and when a failed one is replaced, is decided elsewhere.
//!
//! ```text
//!                  ┌─ pod ───────▶ NetworkPolicies, a home, a Pod, on the hub or a member
//! VirtualMachine ──┼─ terraform ─▶ Secret, ConfigMap, State ─▶ tofu ─▶ Jobs ─▶ Execution
//!        ▲         └─ external      (another controller makes it)
//!        └──────────── Progress: what it waits for, its addresses, or why it failed
//! ```
//!
//! A turn at a machine is never told what changed. It records where the machine will be before making anything, and
//! all that it makes has a name that follows from the machine. What outlives its machine is found by its labels.

#![warn(missing_docs)]

mod controller;
mod external;
mod metrics;
mod pod;
mod progress;
mod terraform;
mod tofu;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::terraform::{Execution, Module, State};
use roadstead_api::hobbyfarm::{Environment, ScheduledEvent, User, VirtualMachine, VirtualMachineTemplate};
use roadstead_fleet::Fleet;
use roadstead_labs_core::{Meta, Records};
use roadstead_runtime::{
    ApiError, Connection, Events, Fence, Metrics, ObjectKey, ObjectRef, Resource, Rights, Shutdown, Watches,
};
use serde_json::Value;

/// The image of OpenTofu Jobs, unless another is chosen.
pub const DEFAULT_TOFU_IMAGE: &str = "ghcr.io/opentofu/opentofu:1.11.5";

/// On what is made for a machine: that machine's UID.
const MACHINE_LABEL: &str = "roadstead.dev/lab-machine";
/// The CustomResourceDefinition of Users.
const USERS_DEFINITION: &str = "users.hobbyfarm.io";

/// What the controllers run on.
pub struct Context {
    /// The labs namespace.
    pub records: Records,
    /// Without one, pod machines run on the hub alone.
    pub fleet: Option<Arc<Fleet>>,
    /// The watches on the hub.
    pub watches: Watches,
    /// For failures.
    pub events: Events,
    /// Nothing is done before it opens.
    pub fence: Fence,
    /// For counts of starts, failures and runs.
    pub metrics: Metrics,
    /// Ends them.
    pub shutdown: Shutdown,
}

/// What an administrator can choose.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long before a class's Reservation opens its images are pulled. Zero means not at all.
    pub pull_ahead: Duration,
    /// How long a pod machine may take to become ready, once it has a node.
    pub pod_deadline: Duration,
    /// How long a Terraform or external machine may take to run, and how long an OpenTofu Job may last.
    pub provision_deadline: Duration,
    /// Whether to carry out State objects. It takes [`tofu_rights`].
    pub run_terraform: bool,
    /// The image that does so. It needs `tofu`, `sh`, and for modules in repositories `git`.
    pub tofu_image: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pull_ahead: Duration::from_mins(30),
            pod_deadline: Duration::from_mins(10),
            provision_deadline: Duration::from_mins(20),
            run_terraform: false,
            tofu_image: DEFAULT_TOFU_IMAGE.to_owned(),
        }
    }
}

/// Opens the tables and watches now, and works from when they are filled and the fence is open.
pub fn start(mut context: Context, options: Options) {
    context.records = context.records.through(&context.records.hub.fenced(context.fence.clone()));
    if options.run_terraform {
        tofu::start(&context, &options);
    }
    controller::start(context, options);
}

/// What machines need in the hub. In a member, the account that `roadstead cluster add` makes has all that they need.
pub fn rights(namespace: &str) -> Rights {
    const WATCH: &[&str] = &["list", "watch"];
    let machines = Resource::of::<VirtualMachine>();
    Rights::new()
        .allow(&machines, &["get", "list", "watch", "patch"])
        .allow_subresource(&machines, "status", &["patch"])
        .allow(&Resource::of::<Environment>(), WATCH)
        .allow(&Resource::of::<VirtualMachineTemplate>(), WATCH)
        .allow(&Resource::of::<ScheduledEvent>(), WATCH)
        .allow(&Resource::of::<Reservation>(), WATCH)
        .allow(&Resource::of::<User>(), &["get", "list", "watch"])
        .allow(&Resource::PODS, &["get", "list", "watch", "create", "patch", "delete"])
        .allow(&Resource::of::<PersistentVolumeClaim>(), &["get", "list", "watch", "create", "delete"])
        .allow(&Resource::of::<NetworkPolicy>(), &["list", "watch", "create", "update"])
        .allow(&Resource::of::<State>(), &["get", "list", "watch", "create", "patch", "delete"])
        .allow(&Resource::of::<Execution>(), WATCH)
        .allow_group("", &["configmaps", "secrets"], &["get", "create", "patch"])
        // Some clusters ask for this before an object's owners may be changed.
        .allow_group("", &["configmaps", "secrets"], &["delete"])
        .allow(&Resource::EVENTS, &["create", "patch"])
        .within(namespace)
        // Its labels say which members it may use.
        .allow_named(&Resource::NAMESPACES, namespace, &["get"])
        // Users that go with their definition keep their homes.
        .allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, USERS_DEFINITION, &["get"])
}

/// What [`Options::run_terraform`] needs beside [`rights`].
pub fn tofu_rights(namespace: &str) -> Rights {
    Rights::new()
        .allow(&Resource::of::<Module>(), &["list", "watch"])
        .allow(&Resource::of::<Execution>(), &["get", "create", "patch"])
        .allow(&Resource::JOBS, &["list", "watch", "create", "delete"])
        .allow(&Resource::SERVICE_ACCOUNTS, &["create"])
        .allow_group("rbac.authorization.k8s.io", &["roles", "rolebindings"], &["create"])
        // A Job is allowed this on one Secret, and nobody can grant what they lack.
        .allow(&Resource::SECRETS, &["update"])
        .within(namespace)
}

/// What is left of `allowed`, counted from `since`.
fn time_left(since: Timestamp, allowed: Duration, now: Timestamp) -> Option<Duration> {
    let spent = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    allowed.checked_sub(spent).filter(|left| !left.is_zero())
}

/// How an Event names `object`.
fn reference(resource: &Resource, object: &impl Meta) -> ObjectRef {
    let namespace = object.metadata().namespace.as_deref().unwrap_or_default();
    ObjectRef::new(resource, &ObjectKey::new(namespace, object.name()), object.uid())
}

/// Creates an object whose name says all that it is, so that one of that name is as good.
async fn create(connection: &Connection, resource: &Resource, namespace: &str, object: Value) -> Result<(), ApiError> {
    match connection.create(resource, namespace, object).await {
        Err(error) if error.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}
