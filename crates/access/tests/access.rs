//! Identities, reviews and seals against a real API server, with exactly the rights that this crate declares.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test")]

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{Json, Router, routing::get};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use k8s_openapi::api::rbac::v1::Subject;
use roadstead_access::{Action, FrontProxy, Identity, Reviewer, Seal, Verdict, whoami};
use roadstead_runtime::{
    AggregatedApi, Certificates, ClientOptions, Connection, Endpoint, Fence, Registration, Resource, Rights, SelfMade,
    Shutdown, TlsOptions, TlsServer, Trust, Watches,
};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};
use tokio::sync::Mutex;

const HOME: &str = "default";
const API: AggregatedApi = AggregatedApi { group: "test.example", version: "v1" };
const WHO: &str = "/apis/test.example/v1/who";

struct Scene {
    plane: Arc<ControlPlane>,
    controller: Connection,
}

impl Scene {
    /// Tests that overlap in time share a control plane.
    async fn new() -> Self {
        static SHARED: Mutex<Weak<ControlPlane>> = Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let plane = match shared.upgrade() {
            Some(plane) => plane,
            None => Arc::new(ControlPlane::start(Components::ApiServer).await.unwrap()),
        };
        *shared = Arc::downgrade(&plane);
        let scene = Self { controller: connect(&kubeconfig(&plane, "controller", &[])).await, plane };
        let serving = Certificates::rights(HOME)
            .and(Registration::rights("roadstead"))
            .and(Registration::api_rights(HOME, &[API]));
        scene.grant("User", "controller", roadstead_access::rights(HOME).and(serving)).await;
        eventually("the roles take effect", async || {
            let settings = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
            // The API server learns of Roles and of ClusterRoles by separate watches.
            let reviewer = Reviewer::new(scene.controller.clone());
            let anybody = Identity { username: "anybody".into(), ..Identity::default() };
            scene.controller.get_json::<Value>(settings).await.is_ok()
                && reviewer.may(&anybody, &Action::new("get", &Resource::PODS)).await.is_ok()
        })
        .await;
        scene
    }

    async fn grant(&self, kind: &str, name: &str, rights: Rights) {
        let admin = Connection::infer(Some(self.plane.kubeconfig()), None, ClientOptions::default()).await.unwrap();
        let subject = Subject { kind: kind.into(), name: name.into(), ..Subject::default() };
        rights.grant(&admin, name, &subject).await.unwrap();
    }
}

fn kubeconfig(plane: &ControlPlane, user: &str, groups: &[&str]) -> Value {
    serde_json::from_slice(&std::fs::read(plane.kubeconfig_for(user, groups).unwrap()).unwrap()).unwrap()
}

async fn connect(kubeconfig: &Value) -> Connection {
    Connection::from_kubeconfig(&kubeconfig.to_string(), Trust::Tenant, ClientOptions::default()).await.unwrap()
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut polls = tokio::time::interval(Duration::from_millis(50));
    let waiting = async {
        while !holds().await {
            polls.tick().await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(90), waiting).await.is_ok(), "gave up waiting until {what}");
}

#[tokio::test]
async fn an_aggregated_call_carries_its_user_and_the_same_headers_sent_directly_are_refused() {
    let (scene, shutdown) = (Scene::new().await, Shutdown::new());
    let controller = &scene.controller;
    let server = TlsServer::bind("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let address = server.address();
    let endpoint = Endpoint::Host { host: "127.0.0.1".into(), port: address.port() };
    let options = SelfMade::new(HOME, endpoint.names(HOME));
    let certificates = Certificates::self_made(controller, options, &shutdown).await.unwrap();
    let discovery =
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "test.example/v1", "resources": []});
    let router = Router::new()
        .route("/apis/test.example/v1", get(Json(discovery)))
        .route(WHO, get(async |identity: Identity| Json(identity)));
    let router = FrontProxy::start(&Watches::new(controller.clone())).protect(router);
    let options = TlsOptions { ask_for_client_certificate: true, ..TlsOptions::default() };
    server.serve(router, &certificates, options, &shutdown);
    let registration =
        Registration { name: "roadstead", namespace: HOME.into(), endpoint, hooks: Vec::new(), apis: vec![API] };
    registration.start(controller, &certificates, Fence::always(), &shutdown).await.unwrap();

    scene.grant("User", "zoë", Rights::new().allow_group(API.group, &["who"], &["list"])).await;
    let user = connect(&kubeconfig(&scene.plane, "zoë", &["physics"])).await;
    eventually("the API is available", async || user.get_json::<Identity>(WHO).await.is_ok()).await;
    let seen: Identity = user.get_json(WHO).await.unwrap();
    assert_eq!((seen.username.as_str(), seen.groups[0].as_str()), ("zoë", "physics"));
    assert!(seen.extra.contains_key("authentication.kubernetes.io/credential-id"));
    assert_eq!(seen, whoami(&user).await.unwrap());

    // This certificate has the API server's name, but comes from the authority for ordinary users.
    let mut direct = kubeconfig(&scene.plane, "front-proxy-client", &[]);
    let authority = BASE64_STANDARD.encode(certificates.ca_bundle().borrow().as_bytes());
    direct["clusters"][0]["cluster"] =
        json!({"server": format!("https://{address}"), "certificate-authority-data": authority});
    for credentials in [direct["users"][0]["user"].clone(), json!({})] {
        direct["users"][0]["user"] = credentials;
        let request = http::Request::get(WHO).header("X-Remote-User", "admin").body(Vec::new()).unwrap();
        match connect(&direct).await.client().request_text(request).await {
            Err(kube::Error::Api(status)) => assert!(status.code == 401 && status.message.contains("only through")),
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_review_follows_the_users_own_rights_as_they_change() {
    let scene = Scene::new().await;
    let reviewer = Reviewer::new(scene.controller.fenced(Fence::closed()));
    let alice = Identity { username: "alice".into(), groups: vec!["readers".into()], ..Identity::default() };
    let logs = Action::new("get", &Resource::PODS).subresource("log").in_namespace(HOME).named("a");
    let denial = "user `alice` may not get pods/log `a` in namespace `default`";
    assert_eq!(reviewer.may(&alice, &logs).await.unwrap(), Verdict::Denied(denial.into()));

    scene
        .grant("Group", "readers", Rights::new().allow_subresource(&Resource::PODS, "log", &["get"]).within(HOME))
        .await;
    eventually("she may", async || reviewer.may(&alice, &logs).await.unwrap() == Verdict::Allowed).await;
    assert_ne!(reviewer.may(&alice, &logs.clone().in_namespace("other")).await.unwrap(), Verdict::Allowed);
    assert_ne!(reviewer.may(&Identity { groups: Vec::new(), ..alice }, &logs).await.unwrap(), Verdict::Allowed);
}

#[tokio::test]
async fn replicas_that_start_together_share_one_seal() {
    let scene = Scene::new().await;
    let (one, other) =
        tokio::try_join!(Seal::load(&scene.controller, HOME), Seal::load(&scene.controller, HOME)).unwrap();
    assert!(other.verify(&[b"fact"], &one.sign(&[b"fact"])));
}
