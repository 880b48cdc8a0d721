//! What the tests stand on.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::Subject;
use roadstead_api::hobbyfarm::{self, User, time};
use roadstead_labs_api::{Options, setup};
use roadstead_labs_core::accounts::{self, Tokens};
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_runtime::{ClientOptions, Connection, Fence, Metrics, Resource, Rights, Shutdown, Watches};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub use crate::client::*;

pub const HOUR: Duration = Duration::from_secs(3600);
/// [`PASSWORD`], hashed by libxcrypt. Its low cost keeps the tests quick.
pub const HASH: &str = "$2a$04$CCCCCCCCCCCCCCCCCCCCC.K7Qr0se1MxuggH4aP4YgB.U2Em1pGSK";
pub const PASSWORD: &str = "U*U";
pub const CODE: &str = "linux-101";

/// A replica of the API in a namespace of its own.
pub struct Scene {
    _plane: Arc<ControlPlane>,
    /// The replica's own tables.
    pub records: Records,
    /// The same tables, written by the cluster's administrator. So the replica sees what a test writes at once.
    pub store: Records,
    pub tokens: Tokens,
    pub metrics: Metrics,
    pub router: Router,
    pub shutdown: Shutdown,
}

impl Scene {
    pub async fn new(namespace: &str) -> Self {
        Self::with(namespace, Options::default()).await
    }

    pub async fn with(namespace: &str, options: Options) -> Self {
        let plane = shared_plane().await;
        create_namespace(&plane, namespace).await;
        Self::open(plane, namespace, options).await
    }

    /// Starts on a namespace that exists.
    pub async fn open(plane: Arc<ControlPlane>, namespace: &str, options: Options) -> Self {
        let hub = account(&plane, namespace, roadstead_labs_api::rights(namespace)).await;
        let records = Records::new(&Watches::new(hub), namespace);
        let (tokens, metrics) = (Tokens::ensure(&records).await.unwrap(), Metrics::new("test"));
        let (router, shutdown) =
            (roadstead_labs_api::router(records.clone(), tokens.clone(), &metrics, options), Shutdown::new());
        setup::start(records.clone(), Fence::always(), &shutdown, setup::Options::default());
        soon("the caches are filled", records.synced()).await;
        soon("the last default is there", records.settings.until("user-token-expiration", |it| it)).await;
        let store = records.through(&administrator(&plane).await);
        Self { _plane: plane, records, store, tokens, metrics, router, shutdown }
    }

    /// Another router on the same caches.
    pub fn reroute(&mut self, options: Options) {
        self.router = roadstead_labs_api::router(self.records.clone(), self.tokens.clone(), &Metrics::new(""), options);
    }

    pub fn stranger(&self) -> Client {
        Client { router: self.router.clone(), token: String::new(), id: String::new(), address: "192.0.2.1" }
    }

    pub fn signed_in(&self, user: &User) -> Client {
        Client { token: self.tokens.issue(user, Timestamp::now(), HOUR), id: user.name().into(), ..self.stranger() }
    }

    pub async fn user(&self, email: &str, codes: &[&str]) -> Client {
        let mut user = accounts::new_user(email, HASH.to_owned());
        user.spec.access_codes = codes.iter().map(|&code| code.to_owned()).collect();
        self.signed_in(&self.store.users.create(&user).await.unwrap())
    }

    pub async fn staff(&self, email: &str, roles: &[&str]) -> Client {
        let client = self.user(email, &[]).await;
        for role in roles {
            let binding = json!({
                "metadata": {"labels": {"rbac.hobbyfarm.io/managed": "true"}},
                "roleRef": {"apiGroup": accounts::RBAC_GROUP, "kind": "Role", "name": role},
                "subjects": [{"kind": "User", "name": client.id}],
            });
            put(&self.store.role_bindings, &format!("{email}-{role}"), binding).await;
        }
        client
    }

    pub async fn admin(&self) -> Client {
        self.staff("admin", &[setup::ADMIN_ROLE]).await
    }

    /// A class that is on, as its controller would leave it: the event `class` with [`CODE`], the scenario `intro`
    /// with the quiz `exam`, the course `basics`, and the template `box` in the environment `lab`.
    pub async fn class(&self) {
        let (store, text) = (&self.store, hobbyfarm::encode);
        let config_map = json!({"webinterfaces": r#"[{"name":"web","port":80}]"#});
        put(&store.templates, "box", json!({"spec": {"name": "Box", "image": "busybox", "config_map": config_map}}))
            .await;
        let spec = json!({"template_mapping": {"box": {"password": "secret"}}, "count_capacity": {"box": 10}});
        put(&store.environments, "lab", json!({"spec": spec})).await;
        put(&store.quizzes, "exam", json!({"spec": quiz()})).await;
        let task =
            json!({"name": "t", "command": "cat a", "expected_output_value": "42", "return_type": "Return_Text"});
        let spec = json!({
            "name": text("Intro"), "description": text("First"), "pauseable": true,
            "steps": [{"title": text("One"), "content": text("Type é"), "quiz": "exam"}],
            "virtualmachines": [{"node": "box"}], "vm_tasks": [{"vm_name": "node", "tasks": [task]}],
        });
        put(&store.scenarios, "intro", json!({"spec": spec})).await;
        put(&store.courses, "basics", json!({"spec": {"name": text("Basics"), "scenarios": ["intro"]}})).await;
        let spec = json!({
            "event_name": "Linux", "start_time": from_now(-1), "end_time": from_now(2), "access_code": CODE,
            "scenarios": ["intro"], "courses": ["basics"], "required_vms": {"lab": {"box": 3}},
        });
        let event = put(&store.events, "class", json!({"spec": spec})).await;
        let labels = json!({"hobbyfarm.io/accesscode": CODE, "hobbyfarm.io/scheduledevent": "class"});
        let spec = json!({"code": CODE, "scenarios": ["intro"], "courses": ["basics"], "printable": true});
        let metadata = json!({"labels": labels, "ownerReferences": [event.as_owner()]});
        put(&store.access_codes, CODE, json!({"metadata": metadata, "spec": spec})).await;
    }

    /// Binds a running machine to a claim, as the controllers would before they fill in the claim.
    pub async fn bind(&self, name: &str, claim: &str, user: &Client) {
        let metadata = json!({
            "labels": {"hobbyfarm.io/scheduledevent": "class"}, "annotations": {"roadstead.dev/machine-name": "node"},
        });
        let spec = json!({"vm_template_id": "box", "vm_claim_id": claim, "user": user.id});
        let machine = put(&self.store.machines, name, json!({"metadata": metadata, "spec": spec})).await;
        self.store.machines.swap_status(&machine, |it| it.status.status = "running".into()).await.unwrap();
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.shutdown.request();
    }
}

/// It runs for as long as some test holds it.
pub async fn shared_plane() -> Arc<ControlPlane> {
    static SHARED: Mutex<Weak<ControlPlane>> = Mutex::const_new(Weak::new());
    let mut shared = SHARED.lock().await;
    let plane = match shared.upgrade() {
        Some(plane) => plane,
        None => {
            let plane = Arc::new(ControlPlane::start(Components::ApiServer).await.unwrap());
            setup::install_crds(&administrator(&plane).await).await.unwrap();
            plane
        }
    };
    *shared = Arc::downgrade(&plane);
    plane
}

pub fn quiz() -> Value {
    let answers = json!([{"title": "yes", "correct": true}, {"title": "no"}]);
    let questions = ["One?", "Two?"].map(|title| json!({"title": title, "weight": 1, "answers": answers}));
    json!({
        "title": "Exam", "pool_size": 2, "max_attempts": 2, "success_threshold": 100, "validation_type": "standard",
        "questions": questions,
    })
}

pub fn from_now(hours: i64) -> String {
    time::format(Timestamp::now() + jiff::SignedDuration::from_hours(hours))
}

pub async fn put<K: Kind>(table: &Table<K>, name: &str, mut object: Value) -> Arc<K> {
    object["metadata"]["name"] = name.into();
    table.create(&serde_json::from_value(object).unwrap()).await.unwrap()
}

pub async fn administrator(plane: &ControlPlane) -> Connection {
    Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await.unwrap()
}

pub async fn create_namespace(plane: &ControlPlane, name: &str) {
    administrator(plane).await.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": name}})).await.unwrap();
}

/// Connects as a user who has exactly `rights`.
pub async fn account(plane: &ControlPlane, name: &str, rights: Rights) -> Connection {
    let admin = administrator(plane).await;
    let subject = Subject { kind: "User".into(), name: name.into(), ..Subject::default() };
    rights.grant(&admin, name, &subject).await.unwrap();
    let roles = rights.namespaced.iter().map(|(namespace, rules)| (namespace.as_str(), rules));
    for (namespace, rules) in roles.chain([("", &rights.cluster)]) {
        let first = |words: &Option<Vec<String>>| words.as_ref().map(|words| words[0].clone());
        let review = json!({"spec": {"user": name, "resourceAttributes": {
            "namespace": namespace, "verb": rules[0].verbs[0], "group": first(&rules[0].api_groups),
            "resource": first(&rules[0].resources),
        }}});
        eventually("the role takes effect", async || {
            let answer = admin.post_json::<Value>("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
            answer.await.unwrap()["status"]["allowed"] == true
        })
        .await;
    }
    Connection::infer(Some(&plane.kubeconfig_for(name, &[]).unwrap()), None, ClientOptions::default()).await.unwrap()
}

/// `../shared/peer-data/labs`. Where it is absent this says that the test is skipped.
pub fn peer_data() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peer-data/labs");
    if !folder.is_dir() {
        // `eprintln!` would be captured, and so never shown for a test that passes.
        let _ = std::io::stderr().write_all(b"skipped: there is no ../shared/peer-data/labs\n");
    }
    folder.is_dir().then_some(folder)
}

/// Waits for `future`, failing the test instead of hanging.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut polls = tokio::time::interval(Duration::from_millis(25));
    polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let wait = async {
        while !holds().await {
            polls.tick().await;
        }
    };
    soon(what, wait).await;
}
