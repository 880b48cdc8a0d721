//! A hub with a running fleet, a cluster to enrol as `east`, and ways to look at both.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use parking_lot::Mutex;
use roadstead_api::MemberCluster;
use roadstead_fleet::anchor::{Anchor, AnchorSpec};
use roadstead_fleet::enroll::{DEFAULT_ACCOUNT_NAMESPACE, Enrolment};
use roadstead_fleet::{Cluster, Fleet, FleetObserver, FleetOptions, ProbeTiming};
use roadstead_planner::ClusterName;
use roadstead_runtime::{ClientOptions, Connection, Fence, Metrics, ObjectKey, Resource, Shutdown, Watches};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};

use crate::relay::Relay;

pub const HOME: &str = "roadstead";

pub struct World {
    pub fleet: Arc<Fleet>,
    pub heard: Arc<Heard>,
    /// As an administrator.
    pub hub: Connection,
    /// As an administrator.
    pub member: Connection,
    /// The hub's route to the member.
    pub relay: Relay,
    pub hub_plane: ControlPlane,
    pub member_plane: ControlPlane,
}

impl World {
    pub async fn start() -> Self {
        let planes = (ControlPlane::start(Components::ApiServer), ControlPlane::start(Components::Controllers));
        let (hub_plane, member_plane) = tokio::try_join!(planes.0, planes.1).unwrap();
        let (hub, member) = (connect(hub_plane.kubeconfig()).await, connect(member_plane.kubeconfig()).await);
        for definition in roadstead_api::roadstead::crds() {
            hub.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", definition).await.unwrap();
        }
        for (cluster, name) in [(&hub, HOME), (&hub, "team"), (&member, "team")] {
            cluster.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": name}})).await.unwrap();
        }

        let rights = roadstead_fleet::rights(HOME);
        let grants = [
            (Resource::of::<ClusterRole>(), Resource::of::<ClusterRoleBinding>(), &rights.cluster),
            (Resource::of::<Role>(), Resource::of::<RoleBinding>(), &rights.namespaced[HOME]),
        ];
        for (role, binding, rules) in grants {
            hub.create(&role, HOME, json!({"metadata": {"name": "fleet"}, "rules": rules})).await.unwrap();
            let (subjects, role) =
                (json!([{"kind": "User", "name": "fleet"}]), json!({"kind": role.kind, "name": "fleet"}));
            let object = json!({"metadata": {"name": "fleet"}, "subjects": subjects, "roleRef": role});
            hub.create(&binding, HOME, object).await.unwrap();
        }
        let own = connect(&hub_plane.kubeconfig_for("fleet", &[]).unwrap()).await;
        let path = "/apis/roadstead.dev/v1alpha1/memberclusters";
        eventually("MemberClusters are served", async || own.get_json::<Value>(path).await.is_ok()).await;

        let fleet =
            Fleet::start(Watches::new(own), Fence::always(), &Metrics::new("test"), &Shutdown::new(), options()).await;
        let (fleet, heard) = (fleet.unwrap(), Arc::new(Heard::default()));
        fleet.observe(heard.clone());
        fleet.synced().await;
        Self { fleet, heard, hub, member, relay: Relay::to(&member_plane.url()).await, hub_plane, member_plane }
    }

    pub fn enrolment(&self, name: &str) -> Enrolment {
        Enrolment {
            name: name.to_owned(),
            secret_namespace: HOME.to_owned(),
            account_namespace: DEFAULT_ACCOUNT_NAMESPACE.to_owned(),
            server: Some(self.relay.url()),
            ..Enrolment::default()
        }
    }

    pub fn east(&self) -> Arc<Cluster> {
        self.fleet.cluster("east").unwrap()
    }

    /// The kubeconfig that enrolment stored for `east`.
    pub async fn stored_kubeconfig(&self) -> String {
        let secret = self.hub.get(&Resource::SECRETS, &ObjectKey::new(HOME, "member-east")).await.unwrap();
        String::from_utf8(secret.parse::<Secret>().unwrap().data.unwrap()["kubeconfig"].0.clone()).unwrap()
    }

    pub async fn object(&self, name: &str) -> Option<MemberCluster> {
        let object = self.hub.get_opt(&Resource::of::<MemberCluster>(), &ObjectKey::cluster(name)).await.unwrap();
        object.map(|object| object.parse().unwrap())
    }

    /// Waits until the Ready condition of `name` has `reason`.
    pub async fn condition(&self, name: &str, reason: &str) -> Condition {
        let ready = async || self.object(name).await?.status?.conditions.into_iter().find(|it| it.reason == reason);
        eventually(&format!("`{name}` is {reason}"), async || ready().await.is_some()).await;
        ready().await.unwrap()
    }

    pub async fn anchor(&self, job_uid: &str) -> Anchor {
        Anchor::ensure(&self.east(), "team", spec(job_uid)).await.unwrap()
    }
}

pub fn spec(job_uid: &str) -> AnchorSpec {
    let [job_uid, job_group, job_plural, job_name] = [job_uid, "batch", "jobs", "train"].map(String::from);
    AnchorSpec { job_uid, job_group, job_plural, job_name, attempt: 1 }
}

pub fn options() -> FleetOptions {
    let pause = Duration::from_millis(200);
    let probe = ProbeTiming {
        interval: pause,
        retry: pause,
        deadline: Duration::from_secs(20),
        lost_after: Duration::from_secs(1),
        survey_interval: Duration::from_secs(1),
    };
    FleetOptions { probe, ..FleetOptions::default() }
}

pub async fn connect(kubeconfig: &Path) -> Connection {
    Connection::infer(Some(kubeconfig), None, ClientOptions::default()).await.unwrap()
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("it never held that {what}"));
}

/// What an observer has been told.
#[derive(Default)]
pub struct Heard(Mutex<Vec<String>>);

impl Heard {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    fn note(&self, verb: &str, cluster: &Cluster) {
        let state = if cluster.is_reachable() { "up" } else { "down" };
        self.0.lock().push(format!("{verb} {} {state}", cluster.name()));
    }
}

impl FleetObserver for Heard {
    fn joined(&self, cluster: &Arc<Cluster>) {
        self.note("joined", cluster);
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        self.note("changed", cluster);
    }

    fn left(&self, name: &ClusterName) {
        self.0.lock().push(format!("left {name}"));
    }

    fn anchor_changed(&self, _: &ClusterName, anchor: &Anchor) {
        self.0.lock().push(format!("anchor {}", anchor.spec.job_uid));
    }
}
