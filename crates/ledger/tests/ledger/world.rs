//! A hub with a running ledger, and a tenant that only takes notes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::rbac::v1::Subject;
use parking_lot::Mutex;
use roadstead_fleet::{Fleet, FleetOptions};
use roadstead_ledger::{Change, Ledger, LedgerOptions, Tenant, job_key, now};
use roadstead_planner::{Decision, Demand, Job, JobKey, PodSet, Reason, Resources};
use roadstead_runtime::{ClientOptions, Connection, Events, Fence, Metrics, ObjectKey, Resource, Shutdown, Watches};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};

pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

pub struct World {
    pub ledger: Arc<Ledger>,
    pub notes: Arc<Notes>,
    pub metrics: Metrics,
    pub hub: Admin,
    _plane: ControlPlane,
}

impl World {
    pub async fn start() -> Self {
        let (plane, hub) = Admin::start().await;
        for definition in roadstead_api::crds() {
            hub.0.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", definition).await.unwrap();
        }
        let rights = roadstead_ledger::rights("default")
            .and(roadstead_fleet::rights("default"))
            .and(roadstead_runtime::rights("default"));
        let subject = Subject { kind: "User".into(), name: "ledger".into(), ..Subject::default() };
        rights.grant(&hub.0, "ledger", &subject).await.unwrap();
        let kubeconfig = plane.kubeconfig_for("ledger", &[]).unwrap();
        let own = Connection::infer(Some(&kubeconfig), None, ClientOptions::default()).await.unwrap();
        eventually("the rights hold", async || own.get_json::<Value>("/api/v1/nodes").await.is_ok()).await;

        let (metrics, shutdown, notes) = (Metrics::new("test"), Shutdown::new(), Arc::new(Notes::default()));
        let events = Events::start(own.clone(), "test", &shutdown);
        let fleet = Fleet::start(Watches::new(own), Fence::always(), &metrics, &shutdown, FleetOptions::default())
            .await
            .unwrap();
        let ledger = Ledger::start(fleet, events, &metrics, &shutdown, LedgerOptions::default());
        ledger.attach(notes.clone());
        eventually("the ledger is synced", async || ledger.is_synced()).await;
        ledger.open();
        Self { ledger, notes, metrics, hub, _plane: plane }
    }

    pub fn submit(&self, name: &str, queue: Option<&str>, cpu: &str, priority: i32) -> JobKey {
        let pod_set = PodSet { count: 1, requests: Resources::parse([("cpu", cpu)]).unwrap(), ..PodSet::default() };
        let (key, demand) = (job_key("team", name), Demand { pod_sets: vec![pod_set], ..Demand::default() });
        let job =
            Job { queue: queue.map(str::to_owned), priority, ..Job::new(key.clone(), "team", name, now(), demand) };
        self.ledger.change(|planner| planner.submit(job));
        key
    }

    pub fn finish(&self, job: &JobKey) {
        self.ledger.change(|planner| planner.remove(job));
    }

    pub fn set_appetite(&self, appetite: usize) {
        self.notes.appetite.store(appetite, Ordering::SeqCst);
        self.ledger.wake();
    }

    /// Waits until the tenant has been given `job`, and returns its cluster.
    pub async fn admitted(&self, job: &JobKey) -> String {
        let cluster = || self.notes.admitted.lock().iter().find(|(key, _)| key == job).map(|(_, at)| at.clone());
        eventually(&format!("{job} is admitted"), async || cluster().is_some()).await;
        cluster().unwrap()
    }

    pub async fn waits(&self, job: &JobKey, code: &str) {
        let reason = || self.ledger.read(|planner| planner.reason(job));
        eventually(&format!("{job} waits with {code}"), async || reason().as_ref().map(Reason::code) == Some(code))
            .await;
    }

    pub async fn told(&self, change: Change) {
        eventually(&format!("the tenant hears of {change:?}"), async || self.notes.changes.lock().contains(&change))
            .await;
        self.notes.changes.lock().retain(|heard| *heard != change);
    }
}

/// An administrator's view of a cluster. Namespaced objects are in `team`.
pub struct Admin(pub Connection);

impl Admin {
    pub async fn start() -> (ControlPlane, Self) {
        let plane = ControlPlane::start(Components::ApiServer).await.unwrap();
        let connection = Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await.unwrap();
        (plane, Self(connection))
    }

    pub async fn put(&self, api_version: &str, kind: &str, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        let (resource, key) = self.locate(api_version, kind, name).await;
        object["metadata"]["name"] = key.name.as_str().into();
        self.0.apply(&resource, &key, object).await.unwrap();
    }

    pub async fn put_node(&self, name: &str, cpu: &str) {
        let status =
            json!({"allocatable": {"cpu": cpu, "pods": "100"}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.0.create(&Resource::NODES, "", json!({"metadata": {"name": name}, "status": status})).await.unwrap();
    }

    pub async fn delete(&self, api_version: &str, kind: &str, name: &str) {
        let (resource, key) = self.locate(api_version, kind, name).await;
        self.0.delete(&resource, &key, None, roadstead_runtime::Propagation::Background).await.unwrap();
    }

    /// Waits until the object has `expected` at `pointer`, and returns it.
    pub async fn shows(&self, (api_version, kind, name): (&str, &str, &str), pointer: &str, expected: Value) -> Value {
        let (resource, key) = self.locate(api_version, kind, name).await;
        let read = async || self.0.get(&resource, &key).await.unwrap().parse::<Value>().unwrap();
        let what = format!("{kind} `{name}` has {expected} at {pointer}");
        eventually(&what, async || read().await.pointer(pointer) == Some(&expected)).await;
        read().await
    }

    async fn locate(&self, api_version: &str, kind: &str, name: &str) -> (Resource, ObjectKey) {
        let (namespace, name) = name.split_once('/').unwrap_or(("team", name));
        let resolve = async || self.0.resolve(api_version, kind).await.unwrap();
        eventually(&format!("{kind} is served"), async || resolve().await.is_some()).await;
        (resolve().await.unwrap(), ObjectKey::new(namespace, name))
    }
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("it never held that {what}"));
}

#[derive(Default)]
pub struct Notes {
    appetite: AtomicUsize,
    pub admitted: Mutex<Vec<(JobKey, String)>>,
    pub pods_changed: Mutex<Vec<JobKey>>,
    changes: Mutex<Vec<Change>>,
}

impl Tenant for Notes {
    fn appetite(&self) -> usize {
        self.appetite.load(Ordering::SeqCst)
    }

    fn decided(&self, decision: Decision) {
        self.appetite.fetch_sub(1, Ordering::SeqCst);
        if let Decision::Admit { job, allocation } = decision {
            self.admitted.lock().push((job, allocation.cluster.to_string()));
        }
    }

    fn pods_changed(&self, job: &JobKey) {
        self.pods_changed.lock().push(job.clone());
    }

    fn reasons_changed(&self) {}

    fn changed(&self, change: &Change) {
        self.changes.lock().push(change.clone());
    }
}
