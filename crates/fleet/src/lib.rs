//! The hub and its members: connections, health, and what goes along with a job that runs elsewhere.
//!
//! ```text
//! MemberCluster ─┐                       ┌─> observers (the ledger, the queue)
//! its Secret ────┼─> a task a cluster ─> Fleet
//! probes ────────┘                       └─> status and finalizer, by the leader alone
//! ```
//!
//! Each cluster is looked after by a task of its own, so a dead or misconfigured member delays no other. Nothing here
//! knows what a job is: the queue ties its copies to an [`anchor`], and has their configuration [`follow`] them.

#![warn(missing_docs)]

pub mod anchor;
mod cluster;
mod credentials;
pub mod enroll;
mod fleet;
pub mod follow;
mod furnish;
pub mod hold;
mod kinds;
mod metrics;
mod options;
mod problem;
mod status;
mod supervisor;

use roadstead_api::MemberCluster;
pub use roadstead_api::names::HUB;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights};

pub use crate::cluster::{Cluster, Settings, Stock};
pub use crate::fleet::{Fleet, FleetObserver};
pub use crate::furnish::{FurnishError, furnish, furnishing_rights};
pub use crate::kinds::kind_name;
pub use crate::options::{FleetOptions, ProbeTiming, StaticMember};

/// A cluster is known by the UID of this namespace, which lasts exactly as long as the cluster does.
const IDENTITY_NAMESPACE: &str = "kube-system";

/// Holds a cluster's identity: as an annotation of its MemberCluster, and as a label of a Secret made by enrolment.
const IDENTITY_KEY: &str = "roadstead.dev/cluster-id";

/// What the fleet needs in the hub. `namespace` is Roadstead's own, where members' kubeconfigs are kept.
///
/// A kubeconfig in another namespace works too, but is read again every few seconds instead of being watched.
pub fn rights(namespace: &str) -> Rights {
    let member_clusters = Resource::of::<MemberCluster>();
    Rights::new()
        .allow(&Resource::SECRETS, &["list", "watch"])
        .within(namespace)
        .allow(&member_clusters, &["get", "list", "watch", "patch"])
        .allow_subresource(&member_clusters, "status", &["update"])
        .allow_named(&Resource::NAMESPACES, IDENTITY_NAMESPACE, &["get"])
        .allow(&Resource::SECRETS, &["get"])
        .allow(&Resource::CONFIG_MAPS, &["get"])
}

/// What a fleet that writes nothing needs in the hub. It reads kubeconfigs in `namespace` alone.
pub fn observer_rights(namespace: &str) -> Rights {
    Rights::new()
        .allow(&Resource::SECRETS, Rights::READ)
        .within(namespace)
        .allow(&Resource::of::<MemberCluster>(), Rights::READ)
        .allow_named(&Resource::NAMESPACES, IDENTITY_NAMESPACE, &["get"])
}

/// What it takes to run jobs in the hub or a member. Secrets cannot be listed, and RBAC is out of reach.
pub fn workload_rights() -> Rights {
    const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
    Rights::new()
        .allow_group("", &["pods", "services", "configmaps"], MANAGE)
        .allow_subresource(&Resource::PODS, "log", &["get"])
        .allow(&Resource::SECRETS, &["get", "create", "update", "patch", "delete"])
        .allow(&Resource::JOBS, MANAGE)
        .allow_subresource(&Resource::JOBS, "status", &["patch"])
        .allow_group("apps", &["deployments", "statefulsets", "replicasets"], MANAGE)
        .allow_group("scheduling.x-k8s.io", &["podgroups"], MANAGE)
        .allow_group("scheduling.sigs.k8s.io", &["podgroups"], MANAGE)
        .allow_group("scheduling.volcano.sh", &["podgroups"], MANAGE)
        .allow_group("jobset.x-k8s.io", &["jobsets"], MANAGE)
        .allow_group("kubeflow.org", &["pytorchjobs"], MANAGE)
        .allow_group("ray.io", &["rayclusters", "rayjobs", "rayservices"], MANAGE)
}

/// What it takes to know where volumes are, in the hub or a member.
pub fn storage_rights() -> Rights {
    Rights::new().allow_group("", &["persistentvolumeclaims", "persistentvolumes"], &["list", "watch"]).allow_group(
        "storage.k8s.io",
        &["storageclasses"],
        &["list", "watch"],
    )
}

/// Asks which cluster answers. It is also the health probe: it takes credentials, rights and storage to succeed.
async fn identify(connection: &Connection) -> Result<String, ApiError> {
    Ok(connection.get(&Resource::NAMESPACES, &ObjectKey::cluster(IDENTITY_NAMESPACE)).await?.uid().to_owned())
}

/// The cluster's version of Kubernetes, such as `v1.34.3`.
async fn version(connection: &Connection) -> Result<String, ApiError> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    Ok(connection.get_json::<Version>("/version").await?.git_version)
}
