//! What the tests stand on: a namespace with content, controllers, and an external provisioner.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::rbac::v1::Subject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use roadstead_api::CustomResourceDefinition;
use roadstead_api::hobbyfarm::names::PROVISIONER_KEY;
use roadstead_api::hobbyfarm::*;
use roadstead_labs_classes::{Context, Options};
use roadstead_labs_core::sessions::{self, Change, Request, Started};
use roadstead_labs_core::{Kind, Meta as _, Records, Table, machines};
use roadstead_runtime::{
    ClientOptions, Connection, Events, Fence, Metrics, ObjectKey, Resource, Scope, Shutdown, Watches,
};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tower::ServiceExt as _;

const PATIENCE: Duration = Duration::from_secs(60);
const FINALIZER: &str = "test.example/provisioner";

pub struct Scene {
    plane: Arc<ControlPlane>,
    /// Through an administrator's connection.
    pub records: Records,
    pub metrics: Metrics,
    shutdown: Shutdown,
}

impl Scene {
    /// With controllers that run.
    pub async fn new(namespace: &str) -> Self {
        let scene = Self::idle(namespace).await;
        scene.run(options()).await;
        scene
    }

    pub async fn idle(namespace: &str) -> Self {
        Self::on(shared_plane().await, namespace).await
    }

    /// The provisioner serves `lab`, and fails `broken`. Nobody makes the machines of `pods`.
    pub async fn on(plane: Arc<ControlPlane>, namespace: &str) -> Self {
        let admin = connect(plane.kubeconfig()).await;
        admin.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": namespace}})).await.unwrap();
        let subject = Subject { kind: "User".into(), name: namespace.into(), ..Subject::default() };
        roadstead_labs_classes::rights(namespace).grant(&admin, namespace, &subject).await.unwrap();
        let records = Records::new(&Watches::new(admin), namespace);
        let scene = Self { plane, records, metrics: Metrics::new("test"), shutdown: Shutdown::new() };
        let records = &scene.records;
        macro_rules! open {
            ($($table:ident)*) => { $(let _ = records.$table.open();)* };
        }
        open!(access_codes bind_configurations claims courses events machines one_time_codes progress);
        open!(reservations scenarios sessions sets);
        records.synced().await;

        let spec = json!({"ws_endpoint": "shell.example", "count_capacity": {"small": 3, "broken": 3}});
        let metadata = json!({"name": "lab", "annotations": {PROVISIONER_KEY: "test"}});
        create(&records.environments, json!({"metadata": metadata, "spec": spec})).await;
        create(&records.environments, json!({"metadata": {"name": "pods"}, "spec": spec})).await;
        for name in ["small", "big", "broken"] {
            let spec = json!({"image": "busybox", "config_map": {"ssh_username": "learner"}});
            create(&records.templates, json!({"metadata": {"name": name}, "spec": spec})).await;
        }
        for (name, group) in [
            ("one", json!({"node": "small"})),
            ("two", json!({"left": "small", "right": "small"})),
            ("broken", json!({"node": "broken"})),
        ] {
            let spec = json!({"virtualmachines": [group], "keepalive_duration": "1h", "pauseable": true});
            create(&records.scenarios, json!({"metadata": {"name": name}, "spec": spec})).await;
        }
        scene.shutdown.spawn_cancellable(provide(records.machines.clone()));
        scene
    }

    /// Starts controllers whose fence is open.
    pub async fn run(&self, options: Options) {
        self.run_behind(Fence::always(), options).await;
    }

    pub async fn run_behind(&self, fence: Fence, options: Options) {
        let namespace = &self.records.namespace;
        let hub = connect(&self.plane.kubeconfig_for(namespace, &[]).unwrap()).await;
        let records = Records::new(&Watches::new(hub), namespace);
        let events = Events::start(self.records.hub.clone(), "test", &self.shutdown);
        let (metrics, shutdown) = (self.metrics.clone(), self.shutdown.clone());
        roadstead_labs_classes::start(Context { records: records.clone(), events, fence, metrics, shutdown }, options);
        tokio::time::timeout(PATIENCE, records.synced()).await.expect("the controllers cannot read their tables");
    }

    /// Creates an event that is in session, with `changes` to its spec. Its access code is `NAME-code`.
    pub async fn schedule(&self, name: &str, changes: Value) -> Arc<ScheduledEvent> {
        let mut spec = json!({
            "start_time": from_now(-60), "end_time": from_now(3600), "access_code": format!("{name}-code"),
            "scenarios": ["one", "two", "broken"], "required_vms": {"lab": {"small": 2}},
            "restricted_bind": true, "restricted_bind_value": name,
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        create(&self.records.events, json!({"metadata": {"name": name}, "spec": spec})).await
    }

    pub async fn edit(&self, name: &str, spec: Value) {
        let Records { hub, events, namespace, .. } = &self.records;
        hub.merge_patch(events.resource(), &ObjectKey::new(namespace, name), json!({"spec": spec})).await.unwrap();
        events.fresh(name).await.unwrap();
    }

    /// Waits for a condition of the event's present generation.
    pub async fn condition(&self, event: &str, type_: &str, reason: &str) -> Condition {
        let found = || {
            let event = self.records.events.get(event)?;
            let condition = event.status.conditions.iter().find(|it| it.type_ == type_)?;
            (condition.reason == reason && condition.observed_generation == event.metadata.generation)
                .then(|| condition.clone())
        };
        self.wait(&format!("`{type_}` of `{event}` is {reason}"), found).await
    }

    pub async fn start(&self, learner: &str, event: &str, scenario: &str) -> Arc<Session> {
        self.start_at(&self.records, learner, event, scenario).await
    }

    /// As a replica of the API does that has these `records`.
    pub async fn start_at(&self, records: &Records, learner: &str, event: &str, scenario: &str) -> Arc<Session> {
        let code = format!("{event}-code");
        self.until("the code is there", || self.records.access_codes.get(&code).is_some()).await;
        let mut user = User::new(learner, UserSpec { access_codes: vec![code], ..UserSpec::default() });
        user.metadata.uid = Some(learner.to_owned());
        let request = Request { scenario, claim_prefix: "vmc", ..Request::default() };
        match sessions::start(records, &user, request, Timestamp::now()).await.unwrap() {
            Started::Created(session) | Started::Exists(session) => session,
        }
    }

    pub async fn finish(&self, session: &Arc<Session>) {
        sessions::change(&self.records, session, Change::End, Timestamp::now()).await.unwrap();
    }

    /// Waits until the stored claim of a session is as described.
    pub async fn claim(
        &self,
        session: &Session,
        what: &str,
        holds: impl Fn(&VirtualMachineClaim) -> bool,
    ) -> Arc<VirtualMachineClaim> {
        self.wait(what, || self.records.claims.get(&session.spec.vm_claim[0]).filter(|claim| holds(claim))).await
    }

    /// Waits until a session's claim is ready and says so, and returns its machines.
    pub async fn ready(&self, session: &Session) -> Vec<Arc<VirtualMachine>> {
        let found = || {
            let claim = self.records.claims.get(&session.spec.vm_claim[0]).filter(|claim| claim.status.ready)?;
            let machine =
                |name| self.records.machines.get(name).filter(|it| machines::is_running(it) && it.status.allocated);
            claim.spec.vm.values().map(|it| machine(&it.vm_id)).collect()
        };
        self.wait("the claim is ready", found).await
    }

    pub fn machine_uids(&self) -> BTreeSet<String> {
        self.records.machines.all().iter().map(|it| it.uid().to_owned()).collect()
    }

    pub async fn until_nothing_runs(&self) {
        let Records { sessions, claims, machines, sets, bind_configurations, .. } = &self.records;
        let left = || sessions.all().len() + claims.all().len() + machines.all().len() + sets.all().len();
        self.until("nothing runs", || left() + bind_configurations.all().len() == 0).await;
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        self.wait(what, || holds().then_some(())).await;
    }

    pub async fn wait<T>(&self, what: &str, found: impl Fn() -> Option<T>) -> T {
        let Records { events, claims, machines, .. } = &self.records;
        let state = || json!({"events": events.all(), "claims": claims.all(), "machines": machines.all()});
        poll(|| ready(found())).await.unwrap_or_else(|| panic!("gave up waiting until {what}: {}", state()))
    }

    pub async fn until_metric(&self, line: &str) {
        if poll(|| async move { self.metrics_page().await.contains(line).then_some(()) }).await.is_none() {
            let page = self.metrics_page().await;
            panic!("gave up waiting for `{line}`: {page}");
        }
    }

    async fn metrics_page(&self) -> String {
        let request = axum::http::Request::get("/metrics").body(String::new()).unwrap();
        let body = self.metrics.router().oneshot(request).await.unwrap().into_body();
        String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap()
    }
}

/// What is found before patience runs out.
async fn poll<T, F: Future<Output = Option<T>>>(find: impl Fn() -> F) -> Option<T> {
    let (started, mut polls) = (tokio::time::Instant::now(), tokio::time::interval(Duration::from_millis(20)));
    loop {
        polls.tick().await;
        let found = find().await;
        if found.is_some() || started.elapsed() >= PATIENCE {
            return found;
        }
    }
}

pub fn options() -> Options {
    Options {
        replacement_delay: Duration::from_millis(20),
        booking_patience: Duration::from_secs(3600),
        ..Options::default()
    }
}

pub fn from_now(seconds: i64) -> String {
    time::format(Timestamp::now() + SignedDuration::from_secs(seconds))
}

/// Creates an object, and then gives it its status.
pub async fn create<K: Kind>(table: &Table<K>, object: Value) -> Arc<K> {
    let created = table.create(&from_value(object.clone()).unwrap()).await.unwrap();
    if object["status"].is_null() {
        return created;
    }
    let with_status = |it: &mut K| {
        let mut whole = json!(it);
        whole["status"] = object["status"].clone();
        *it = from_value(whole).unwrap();
    };
    table.update_status(&created, with_status).await.unwrap().unwrap()
}

/// It runs for as long as any test holds it.
pub async fn shared_plane() -> Arc<ControlPlane> {
    static SHARED: Mutex<Weak<ControlPlane>> = Mutex::const_new(Weak::new());
    let mut shared = SHARED.lock().await;
    if let Some(plane) = shared.upgrade() {
        return plane;
    }
    let plane = plane_without_reservations().await;
    serve_reservations(&connect(plane.kubeconfig()).await).await;
    *shared = Arc::downgrade(&plane);
    plane
}

pub async fn plane_without_reservations() -> Arc<ControlPlane> {
    let plane = ControlPlane::start(Components::ApiServer).await.unwrap();
    let needed = crds().into_iter().filter(|crd| crd.spec.group == GROUP).collect();
    install(&connect(plane.kubeconfig()).await, needed).await;
    Arc::new(plane)
}

pub async fn serve_reservations(admin: &Connection) {
    install(admin, roadstead_api::crds().into_iter().filter(|crd| crd.spec.names.kind == "Reservation").collect())
        .await;
}

async fn install(admin: &Connection, crds: Vec<CustomResourceDefinition>) {
    for crd in &crds {
        admin.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", crd).await.unwrap();
    }
    let mut polls = tokio::time::interval(Duration::from_millis(20));
    for CustomResourceDefinition { spec, .. } in crds {
        let (group, version, plural) =
            (spec.group.into(), spec.versions[0].name.clone().into(), spec.names.plural.into());
        let scope = Scope::all(Resource { group, version, plural, kind: spec.names.kind.into(), namespaced: false });
        let served = async {
            while admin.list(&scope).await.is_err() {
                polls.tick().await;
            }
        };
        tokio::time::timeout(PATIENCE, served).await.unwrap();
    }
}

async fn connect(kubeconfig: &std::path::Path) -> Connection {
    Connection::infer(Some(kubeconfig), None, ClientOptions::default()).await.unwrap()
}

/// An external provisioner. It also checks every change that it sees: no machine may pass to another claim.
async fn provide(machines: Table<VirtualMachine>) {
    let (changed, mut names) = mpsc::unbounded_channel();
    machines.observe(move |old, new| {
        let owners = old.zip(new).map(|(old, new)| (&old.spec.vm_claim_id, &new.spec.vm_claim_id));
        if let Some((old, new)) = owners.filter(|(old, new)| !old.is_empty() && old != new) {
            // A panic here would be caught by the watch.
            eprintln!("a machine passed from claim `{old}` to `{new}`");
            std::process::abort();
        }
        let _ = changed.send(new.map(|it| it.name().to_owned()).unwrap_or_default());
    });
    while let Some(name) = names.recv().await {
        let Some(machine) = machines.get(&name).filter(|it| it.label(PROVISIONER_KEY) == "test") else { continue };
        let is_new =
            machine.status.status == phase::READY_FOR_PROVISIONING && !machine.status.environment_id.is_empty();
        let guard = |it: &mut VirtualMachine| it.set_finalizer(FINALIZER, !it.is_deleting());
        let finish = |it: &mut VirtualMachine| match it.spec.vm_template_id.as_str() {
            "broken" => it.status.failure = "no such image".to_owned(),
            _ => it.status.status = phase::RUNNING.to_owned(),
        };
        if (is_new || machine.is_deleting())
            && let Ok(Some(guarded)) = machines.update(&machine, guard).await
            && !guarded.is_deleting()
        {
            machines.update_status(&guarded, finish).await.unwrap();
        }
    }
}
