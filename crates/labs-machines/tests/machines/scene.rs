//! A labs namespace with the controllers running in it.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::Subject;
use roadstead_fleet::{Fleet, FleetOptions};
use roadstead_labs_core::Records;
use roadstead_labs_machines::{Context, Options};
use roadstead_runtime::{
    ClientOptions, Connection, Events, Fence, Metrics, ObjectKey, Propagation, Resource, Scope, Shutdown, Watches,
};
use roadstead_sandbox::Sandbox;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(180);

pub async fn install(sandbox: &Sandbox) {
    let hub = connect(sandbox.kubeconfig()).await;
    let own = roadstead_api::crds().into_iter().filter(|it| json!(it)["spec"]["group"] == "roadstead.dev");
    for definition in own.chain(roadstead_api::hobbyfarm::crds()) {
        hub.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", definition).await.unwrap();
    }
}

pub async fn connect(kubeconfig: &std::path::Path) -> Connection {
    Connection::infer(Some(kubeconfig), None, ClientOptions::default()).await.unwrap()
}

/// An administrator's view of one namespace. Objects are named by kind.
pub struct Place {
    pub admin: Connection,
    pub namespace: &'static str,
}

pub struct Scene {
    place: Place,
    /// The controllers' connection.
    own: Connection,
    shutdown: Shutdown,
}

impl Scene {
    pub async fn start(sandbox: &Sandbox, namespace: &'static str, options: Options) -> Self {
        Self::open(sandbox, namespace, options, false).await
    }

    pub async fn with_fleet(sandbox: &Sandbox, namespace: &'static str) -> Self {
        Self::open(sandbox, namespace, Options::default(), true).await
    }

    async fn open(sandbox: &Sandbox, namespace: &'static str, options: Options, has_fleet: bool) -> Self {
        let scene = Self::idle(sandbox, namespace, &options, has_fleet).await;
        scene.run(options, has_fleet).await;
        scene
    }

    /// With no controllers yet.
    pub async fn idle(sandbox: &Sandbox, namespace: &'static str, options: &Options, has_fleet: bool) -> Self {
        let place = Place { admin: connect(sandbox.kubeconfig()).await, namespace };
        place.put("Namespace", namespace, json!({})).await;
        let mut rights = roadstead_labs_machines::rights(namespace);
        if options.run_terraform {
            rights = rights.and(roadstead_labs_machines::tofu_rights(namespace));
        }
        if has_fleet {
            rights = rights.and(roadstead_fleet::rights(namespace));
        }
        let subject = Subject { kind: "User".into(), name: namespace.into(), ..Subject::default() };
        rights.grant(&place.admin, namespace, &subject).await.unwrap();
        let own = connect(&sandbox.kubeconfig_for(namespace, &[]).unwrap()).await;
        let pods = Scope::all(Resource::PODS).in_namespace(namespace);
        eventually("the rights hold", async || own.list(&pods).await.is_ok()).await;
        place.until("ServiceAccount", "default", Value::is_object).await;
        Self { place, own, shutdown: Shutdown::new() }
    }

    pub async fn run(&self, options: Options, has_fleet: bool) {
        let (namespace, own, shutdown) = (self.namespace, self.own.clone(), self.shutdown.clone());
        let (metrics, watches) = (Metrics::new("test"), Watches::new(own.clone()));
        let (fence, mut fleet) = (Fence::always(), None);
        if has_fleet {
            let started = Fleet::start(watches.clone(), fence.clone(), &metrics, &shutdown, FleetOptions::default());
            fleet = Some(started.await.unwrap());
        }
        let (records, events) = (Records::new(&watches, namespace), Events::start(own, "test", &shutdown));
        let context = Context { records, fleet, watches, events, fence, metrics, shutdown };
        roadstead_labs_machines::start(context, options);
    }

    /// Makes a template, and an Environment of the same name that offers it. Each is one write, so that a cache that
    /// lags has all of it or nothing.
    pub async fn template(&self, name: &str, mut settings: Value) {
        settings["memory"] = json!("64Mi");
        self.put("VirtualMachineTemplate", name, json!({"spec": {"image": "busybox", "config_map": settings}})).await;
        let spec = json!({"template_mapping": {name: {}}, "ip_translation_map": {"192.0.2": "198.51.100"}});
        self.put("Environment", name, json!({"spec": spec})).await;
    }

    /// Makes a machine as the controllers of classes do, from a template of its own name that has `settings`.
    pub async fn machine(&self, name: &str, settings: Value, more: Value) {
        self.template(name, settings).await;
        self.put("VirtualMachine", name, json!({"spec": {"vm_template_id": name, "provision": true}})).await;
        self.patch("VirtualMachine", name, more).await;
        let status = json!({"status": "readyforprovisioning", "environment_id": name, "ws_endpoint": "shell.example"});
        self.set_status("VirtualMachine", name, status).await;
    }

    pub async fn runs(&self, name: &str) -> Value {
        let is_ready = |machine: &Value| machine["metadata"]["labels"]["ready"] == "true";
        let machine =
            self.until("VirtualMachine", name, |it| is_ready(it) || it["status"]["failure"].is_string()).await;
        assert!(is_ready(&machine) && machine["status"]["status"] == "running", "{}", machine["status"]);
        machine
    }

    pub async fn fails(&self, name: &str, cause: &str) -> String {
        let has_failed =
            |it: &Value| it["status"]["failure"].is_string() && it["metadata"]["labels"]["ready"] != "true";
        let failure = text(&self.until("VirtualMachine", name, has_failed).await["status"]["failure"]).to_owned();
        assert!(failure.contains(cause), "{failure}");
        failure
    }

    pub async fn waits(&self, name: &str, what: &str) {
        let machine = self.until("VirtualMachine", name, |it| text(&it["status"]["message"]).contains(what)).await;
        assert!(machine["status"]["failure"].is_null());
    }

    /// Deletes a machine as the HTTP API does, without waiting for anybody.
    pub async fn force_out(&self, name: &str) {
        self.delete("VirtualMachine", name).await;
        let (resource, key) = self.locate("VirtualMachine", name).await;
        let stripped = self.admin.merge_patch(&resource, &key, json!({"metadata": {"finalizers": null}})).await;
        assert!(stripped.err().is_none_or(|error| error.is_not_found()));
    }
}

impl std::ops::Deref for Scene {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.shutdown.request();
    }
}

impl Place {
    pub async fn put(&self, kind: &str, name: &str, mut object: Value) -> Value {
        let (resource, key) = self.locate(kind, name).await;
        (object["apiVersion"], object["kind"]) = (resource.api_version().into(), kind.into());
        object["metadata"]["name"] = name.into();
        self.admin.create(&resource, &key.namespace, object).await.unwrap().parse().unwrap()
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        let (resource, key) = self.locate(kind, name).await;
        self.admin.merge_patch(&resource, &key, patch).await.unwrap();
    }

    pub async fn set_status(&self, kind: &str, name: &str, status: Value) {
        let (resource, key) = self.locate(kind, name).await;
        self.admin.merge_patch_status(&resource, &key, json!({"status": status})).await.unwrap();
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        let (resource, key) = self.locate(kind, name).await;
        self.admin.delete(&resource, &key, None, Propagation::Background).await.unwrap();
    }

    /// `null` if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        let (resource, key) = self.locate(kind, name).await;
        self.admin.get_opt(&resource, &key).await.unwrap().map_or(Value::Null, |object| object.parse().unwrap())
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        let scope = Scope::all(self.locate(kind, "").await.0).in_namespace(self.namespace);
        self.admin.list(&scope).await.unwrap().iter().map(|object| object.parse().unwrap()).collect()
    }

    pub async fn until(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        let has_held = poll(async || {
            last = self.get(kind, name).await;
            holds(&last)
        });
        assert!(has_held.await, "{kind} `{}/{name}` stayed {last:#}", self.namespace);
        last
    }

    pub async fn gone(&self, kind: &str, name: &str) {
        self.until(kind, name, Value::is_null).await;
    }

    /// Waits for an object of a kind that `matches`.
    pub async fn find(&self, kind: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let mut all = Vec::new();
        let is_found = poll(async || {
            all = self.list(kind).await;
            all.iter().any(&matches)
        });
        assert!(is_found.await, "no such {kind} came to `{}`: {:#}", self.namespace, json!(all));
        all.into_iter().find(matches).unwrap()
    }

    pub async fn locate(&self, kind: &str, name: &str) -> (Resource, ObjectKey) {
        let api_version = match kind {
            "Environment" | "ScheduledEvent" | "User" | "VirtualMachine" | "VirtualMachineTemplate" => {
                "hobbyfarm.io/v1"
            }
            "Execution" | "Module" | "State" => "terraformcontroller.cattle.io/v1",
            "MemberCluster" | "Reservation" => "roadstead.dev/v1alpha1",
            "NetworkPolicy" => "networking.k8s.io/v1",
            "Job" => "batch/v1",
            _ => "v1",
        };
        let resolve = async || self.admin.resolve(api_version, kind).await.unwrap();
        eventually(&format!("{kind} is served"), async || resolve().await.is_some()).await;
        (resolve().await.unwrap(), ObjectKey::new(self.namespace, name))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    assert!(poll(holds).await, "it never held that {what}");
}

async fn poll(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.is_ok()
}
