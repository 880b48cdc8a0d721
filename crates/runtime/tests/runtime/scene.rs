//! What the tests stand on.

use std::{
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::rbac::v1::Subject;
use roadstead_runtime::{
    ClientOptions, Connection, Metrics, ObjectKey, Propagation, Raw, Resource, Rights, Scope, Trust,
};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch},
};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt as _;

const PATIENCE: Duration = Duration::from_secs(90);

/// A namespace, and an administrator's connection.
pub struct Scene {
    plane: Arc<ControlPlane>,
    pub admin: Connection,
    pub namespace: &'static str,
}

impl Scene {
    pub async fn new(namespace: &'static str) -> Self {
        static SHARED: Mutex<Weak<ControlPlane>> = Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let plane = match shared.upgrade() {
            Some(plane) => plane,
            None => Arc::new(ControlPlane::start(Components::ApiServer).await.unwrap()),
        };
        *shared = Arc::downgrade(&plane);
        let admin = Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await.unwrap();
        admin.create(&Resource::NAMESPACES, "", json!({"metadata": {"name": namespace}})).await.unwrap();
        Self { plane, admin, namespace }
    }

    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.namespace, name)
    }

    pub fn config_maps(&self) -> Scope {
        Scope::all(Resource::CONFIG_MAPS).in_namespace(self.namespace)
    }

    /// Creates or changes a ConfigMap.
    pub async fn put(&self, name: &str, value: &str) -> Raw {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"v": value}});
        self.admin.apply(&Resource::CONFIG_MAPS, &self.key(name), object).await.unwrap()
    }

    pub async fn remove(&self, name: &str) {
        self.admin.delete(&Resource::CONFIG_MAPS, &self.key(name), None, Propagation::Background).await.unwrap();
    }

    /// The administrator's kubeconfig, to be edited.
    pub fn kubeconfig(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.plane.kubeconfig()).unwrap()).unwrap()
    }

    /// Connects under the namespace's name, so that [`requests`](Self::requests) counts this test's calls alone.
    pub async fn connect(&self, kubeconfig: &Value) -> anyhow::Result<Connection> {
        let options = ClientOptions { cluster: self.namespace.to_owned(), ..ClientOptions::default() };
        Connection::from_kubeconfig(&kubeconfig.to_string(), Trust::Operator, options).await
    }

    /// Connects as a user who has exactly `rights`.
    pub async fn user_with(&self, rights: Rights) -> Connection {
        let name = self.namespace;
        let subject = Subject { kind: "User".into(), name: name.into(), ..Subject::default() };
        rights.grant(&self.admin, name, &subject).await.unwrap();
        let roles = rights.namespaced.iter().map(|(namespace, rules)| (namespace.as_str(), rules));
        for (namespace, rules) in roles.chain([("", &rights.cluster)]) {
            let Some(rule) = rules.first() else { continue };
            let first = |words: &Option<Vec<String>>| words.as_ref().map(|words| words[0].clone());
            let review = json!({"spec": {"user": name, "resourceAttributes": {
                "namespace": namespace, "verb": rule.verbs[0], "group": first(&rule.api_groups),
                "resource": first(&rule.resources), "name": first(&rule.resource_names),
            }}});
            eventually("the role takes effect", async || {
                let answer =
                    self.admin.post_json::<Value>("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
                answer.await.unwrap()["status"]["allowed"] == true
            })
            .await;
        }
        let kubeconfig = std::fs::read(self.plane.kubeconfig_for(name, &[]).unwrap()).unwrap();
        self.connect(&serde_json::from_slice(&kubeconfig).unwrap()).await.unwrap()
    }

    /// Connects as the administrator, through a link that can be cut.
    pub async fn linked(&self) -> (Connection, Link) {
        let link = Link::to(self.plane.url().trim_start_matches("https://").parse().unwrap()).await;
        let mut kubeconfig = self.kubeconfig();
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", link.address));
        (self.connect(&kubeconfig).await.unwrap(), link)
    }

    /// How many requests with a label such as `verb="POST"` the metrics show for this test's connections.
    pub async fn requests(&self, label: &str) -> u64 {
        let (_, page) = get(Metrics::new("test").router(), "/metrics").await;
        let ours = format!("roadstead_api_requests_total{{cluster=\"{}\"", self.namespace);
        let lines = page.lines().filter(|line| line.starts_with(&ours) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

pub async fn get(router: axum::Router, path: &str) -> (u16, String) {
    let response = router.oneshot(http::Request::get(path).body(String::new()).unwrap()).await.unwrap();
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

/// Waits for `future`, failing the test instead of hanging.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut polls = tokio::time::interval(Duration::from_millis(25));
    polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    soon(what, async {
        while !holds().await {
            polls.tick().await;
        }
    })
    .await;
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkState {
    Up,
    /// Connections are closed.
    Cut,
    /// New connections are accepted, but nothing passes until the link is up again.
    Stalled,
}

/// A TCP relay on loopback.
pub struct Link {
    address: SocketAddr,
    state: watch::Sender<LinkState>,
    accepted: watch::Receiver<usize>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let ((state, states), (count, accepted)) = (watch::channel(LinkState::Up), watch::channel(0));
        let task = tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                count.send_modify(|count| *count += 1);
                let mut states = states.clone();
                tokio::spawn(async move {
                    let _ = states.wait_for(|state| *state != LinkState::Stalled).await;
                    let mut server = TcpStream::connect(server).await.unwrap();
                    tokio::select! {
                        biased;
                        _ = states.wait_for(|state| *state == LinkState::Cut) => {}
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        Self { address, state, accepted, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }

    /// How many connections have been made.
    pub fn accepted(&self) -> usize {
        *self.accepted.borrow()
    }
}
