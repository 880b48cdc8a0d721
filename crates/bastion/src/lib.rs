//! SSH access that expires.
//!
//! ```text
//!  user ── Bastion ──▶ webhook ──▶ controller ◀── Shoots, members' nodes, BastionPolicies
//!                                      │ status.grant
//!                                      ▼
//!  ssh -J ─────────────────────────▶ jump host ──▶ node
//!                                      │
//!  user ◀── list, delete ──────── BastionConnections
//! ```
//!
//! The [`controller`] decides, and writes all that it decided into a grant. The [`jump`] host enforces grants and reads
//! nothing else, so it needs no credentials for any member, runs in any number of replicas, and goes on cutting
//! connections on time while the API server is down. The two share no memory. What both must agree on is in [`rules`].

#![warn(missing_docs)]

pub mod controller;
pub mod host_key;
pub mod jump;
pub mod rules;

use roadstead_api::gardener::operations::Bastion;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights};
use serde_json::Value;

const API_SERVICES: Resource = Resource::cluster_scoped("apiregistration.k8s.io", "v1", "apiservices", "APIService");
const BASTIONS_API: &str = "v1alpha1.operations.gardener.cloud";

/// Whether Gardener's own API server serves Bastions in this cluster, as opposed to a definition of ours or nothing.
pub async fn is_garden(hub: &Connection) -> Result<bool, ApiError> {
    let Some(service) = hub.get_opt(&API_SERVICES, &ObjectKey::cluster(BASTIONS_API)).await? else { return Ok(false) };
    Ok(service.parse::<Value>()?["spec"]["service"].is_object())
}

/// What the controller and the jump host both need.
fn common_rights() -> Rights {
    Rights::new()
        .allow_named(&API_SERVICES, BASTIONS_API, &["get"])
        .allow(&Resource::of::<Bastion>(), Rights::READ)
        .allow(&Resource::of::<roadstead_api::gardener::extensions::Bastion>(), Rights::READ)
}
