//! A labs namespace with users and machines, and replicas of the shell server for it.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::Subject;
use roadstead_api::hobbyfarm::names::{MACHINE_NAME_ANNOTATION, SSH_ENDPOINT_ANNOTATION};
use roadstead_api::hobbyfarm::{self, GROUP, VirtualMachine, phase};
use roadstead_labs_core::accounts::{Tokens, new_user};
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_labs_shell::Options;
use roadstead_runtime::{ClientOptions, Connection, Metrics, Resource, Shutdown, Watches, serve_http};
use serde_json::{Value, json};

use crate::sshd::Sshd;

/// Who the shell server is to Kubernetes.
pub const ACCOUNT: &str = "shell";
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Hub {
    pub admin: Connection,
    own: Connection,
    namespaces: AtomicUsize,
}

impl Hub {
    pub async fn new(admin: &Path, own: &Path) -> Self {
        let (admin, own) = (connect(admin).await, connect(own).await);
        for definition in hobbyfarm::crds() {
            admin.create(&Resource::CUSTOM_RESOURCE_DEFINITIONS, "", &definition).await.unwrap();
        }
        for definition in hobbyfarm::crds().into_iter().map(|it| json!(it)["spec"].take()) {
            let mut versions = definition["versions"].as_array().unwrap().iter();
            let version = &versions.find(|version| version["storage"] == true).unwrap()["name"];
            let words = [&definition["group"], version, &definition["names"]["plural"]].map(|it| it.as_str().unwrap());
            let path = format!("/apis/{}", words.join("/"));
            eventually("the kind is served", async || admin.get_json::<Value>(&path).await.is_ok()).await;
        }
        Self { admin, own, namespaces: AtomicUsize::new(0) }
    }
}

pub async fn connect(kubeconfig: &Path) -> Connection {
    roadstead_runtime::install_crypto();
    Connection::infer(Some(kubeconfig), None, ClientOptions::default()).await.unwrap()
}

/// It starts with the template `plain`, and the users' tokens. `ada` owns the machines.
pub struct Lab {
    /// As an administrator.
    pub records: Records,
    own: Connection,
    tokens: Tokens,
    pub ada: String,
    pub bob: String,
    /// Has the three read permissions.
    pub proctor: String,
    /// Has `virtualmachines/shell:create` alone.
    pub tutor: String,
    /// Has two of the three.
    pub clerk: String,
}

impl Lab {
    pub async fn new(hub: &Hub) -> Self {
        let namespace = format!("labs-{}", hub.namespaces.fetch_add(1, Ordering::Relaxed));
        hub.admin.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": namespace}})).await.unwrap();
        let subject = Subject { kind: "User".into(), name: ACCOUNT.into(), ..Subject::default() };
        roadstead_labs_shell::rights(&namespace).grant(&hub.admin, &namespace, &subject).await.unwrap();
        let records = Records::new(&Watches::new(hub.admin.clone()), &namespace);
        let tokens = Tokens::ensure(&records).await.unwrap();

        let user = async |email: &str, resources: &[&str], verb: &str| {
            let user = records.users.create(&new_user(email, "hash".into())).await.unwrap();
            if !resources.is_empty() {
                let rules = json!([{"apiGroups": [GROUP], "resources": resources, "verbs": [verb]}]);
                create(&records.roles, email, json!({"rules": rules})).await;
                let subjects = json!([{"kind": "User", "name": user.name()}]);
                let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": email});
                create(&records.role_bindings, email, json!({"subjects": subjects, "roleRef": role})).await;
            }
            tokens.issue(&user, Timestamp::now(), Duration::from_secs(3600))
        };
        let (ada, bob, proctor, tutor, clerk) = tokio::join!(
            user("ada", &[], ""),
            user("bob", &[], ""),
            user("proctor", &["users", "sessions", "virtualmachines"], "get"),
            user("tutor", &["virtualmachines/shell"], "create"),
            user("clerk", &["users", "virtualmachines"], "get"),
        );
        create(&records.templates, "plain", json!({})).await;
        let own = Records::new(&Watches::new(hub.own.clone()), &namespace);
        let has_rights =
            async || own.machines.fresh("none").await.is_ok() && own.cluster_roles.fresh("none").await.is_ok();
        eventually("the rights hold", has_rights).await;
        Self { records, own: hub.own.clone(), tokens, ada, bob, proctor, tutor, clerk }
    }

    /// A running machine of Ada's, which her claim of the same name calls `node`.
    pub async fn machine(&self, name: &str, edit: impl Fn(&mut VirtualMachine)) -> Arc<VirtualMachine> {
        let spec = json!({"vm_template_id": "plain", "vm_claim_id": name, "user": id("ada"), "protocol": "ssh"});
        let mut machine: VirtualMachine = object(name, json!({"spec": spec, "status": {"status": phase::RUNNING}}));
        machine.set_annotation(MACHINE_NAME_ANNOTATION, "node");
        edit(&mut machine);
        let created = self.records.machines.create(&machine).await.unwrap();
        self.records.machines.swap_status(&created, |it| it.status = machine.status).await.unwrap()
    }

    /// A machine that is `sshd`, with a Secret of the same name.
    pub async fn host(&self, name: &str, sshd: &Sshd) -> Arc<VirtualMachine> {
        self.secret(name, json!({"private_key": sshd.private_key(), "password": "p&ss word"})).await;
        self.machine(name, |machine| {
            machine.set_annotation(SSH_ENDPOINT_ANNOTATION, sshd.address);
            (machine.spec.secret_name, machine.spec.ssh_username) = (name.into(), Sshd::account());
            machine.status.public_ip = "127.0.0.1".into();
        })
        .await
    }

    pub async fn secret(&self, name: &str, data: Value) {
        let key = roadstead_runtime::ObjectKey::new(&self.records.namespace, name);
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.records.hub.apply(&Resource::SECRETS, &key, secret).await.unwrap();
    }

    /// The namespace, with the shell server's rights.
    pub fn own_records(&self) -> Records {
        Records::new(&Watches::new(self.own.clone()), &self.records.namespace)
    }

    /// Starts a replica, which knows of everything that has been made so far.
    pub async fn replica(&self, options: Options) -> Replica {
        let (shutdown, metrics) = (Shutdown::new(), Metrics::new("test"));
        let records = self.own_records();
        Tokens::load(&records).await.unwrap();
        let router = roadstead_labs_shell::router(records.clone(), self.tokens.clone(), &metrics, &shutdown, options);
        soon("the caches are filled", records.synced()).await;
        let address = serve_http(([127, 0, 0, 1], 0).into(), router.merge(metrics.router()), &shutdown).await.unwrap();
        Replica { address, shutdown }
    }
}

pub struct Replica {
    pub address: SocketAddr,
    shutdown: Shutdown,
}

impl Replica {
    pub async fn stop(&self) {
        assert!(self.shutdown.drain(PATIENCE).await);
    }

    pub async fn metrics(&self) -> String {
        self.get("/metrics").send().await.unwrap().text().await.unwrap()
    }

    /// Waits for a line such as `terminals 0`.
    pub async fn shows(&self, metric: &str) {
        let line = format!("\nroadstead_labs_shell_{metric}\n");
        eventually(&line, async || self.metrics().await.contains(&line)).await;
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.shutdown.request();
    }
}

/// The name of a User.
pub fn id(email: &str) -> String {
    new_user(email, String::new()).name().to_owned()
}

fn object<K: Kind>(name: &str, mut fields: Value) -> K {
    fields["metadata"]["name"] = json!(name);
    serde_json::from_value(fields).unwrap()
}

pub async fn create<K: Kind>(table: &Table<K>, name: &str, fields: Value) -> Arc<K> {
    table.create(&object(name, fields)).await.unwrap()
}

pub async fn stored<K: Kind>(table: &Table<K>, name: &str) -> Arc<K> {
    table.fresh(name).await.unwrap().unwrap()
}

/// Waits for `future`, failing the test instead of hanging.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut polls = tokio::time::interval(Duration::from_millis(50));
    polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    soon(what, async {
        while !holds().await {
            polls.tick().await;
        }
    })
    .await;
}
