use std::{collections::BTreeSet, time::Duration};

use axum::{Json, Router, routing::post};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use roadstead_runtime::{
    AggregatedApi, Certificates, Endpoint, Fence, Hook, HookKind, ObjectKey, Propagation, Registration, Resource,
    Rights, SelfMade, Shutdown, TlsOptions, TlsServer,
};
use serde_json::{Value, from_value, json};

use crate::scene::{Scene, eventually};

/// Refuses everything. It closes each connection, so that every call checks the certificate anew.
fn refusing() -> Router {
    let answer = async |Json(review): Json<Value>| {
        let response = json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": "heard you"}});
        let review = json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
        ([("connection", "close")], Json(review))
    };
    Router::new().route("/refuse", post(answer))
}

#[tokio::test]
async fn the_api_server_calls_a_webhook_from_registration_through_a_rotation_to_its_removal() {
    let scene = Scene::new("webhook").await;
    let (admin, home, shutdown) = (&scene.admin, scene.namespace, Shutdown::new());
    let (configurations, ours) = (Resource::of::<MutatingWebhookConfiguration>(), ObjectKey::cluster("roadstead"));
    let connection = scene.user_with(Certificates::rights(home).and(Registration::rights("roadstead"))).await;

    let server = TlsServer::bind("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let endpoint = Endpoint::Host { host: "127.0.0.1".into(), port: server.address().port() };
    let options = SelfMade { lifetime: Duration::from_secs(20), ..SelfMade::new(home, endpoint.names(home)) };
    let certificates = Certificates::self_made(&connection, options, &shutdown).await.unwrap();
    let first_authority = certificates.ca_bundle().borrow().clone();
    server.serve(refusing(), &certificates, TlsOptions::default(), &shutdown);

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let hook = Hook {
        kind: HookKind::Mutating,
        name: "refuse.test.example".into(),
        path: "/refuse".into(),
        rules: vec![from_value(rule).unwrap()],
        namespace_selector: from_value(json!({"matchLabels": {"kubernetes.io/metadata.name": home}})).unwrap(),
        ..Hook::default()
    };
    let registration =
        Registration { name: "roadstead", namespace: home.into(), endpoint, hooks: vec![hook], apis: Vec::new() };
    registration.clone().start(&connection, &certificates, Fence::always(), &shutdown).await.unwrap();
    registration.start(&connection, &certificates, Fence::closed(), &shutdown).await.unwrap();
    assert_eq!(scene.requests(r#"verb="PATCH""#).await, 1, "a second replica has nothing to write");

    let attempt = async || {
        let created = admin.create(&Resource::CONFIG_MAPS, home, json!({"metadata": {"generateName": "a"}})).await;
        created.map_or_else(|error| error.message(), |_| "created".to_owned())
    };
    eventually("the webhook is called", async || attempt().await.ends_with("heard you")).await;
    eventually("the first authority has expired", async || {
        let outcome = attempt().await;
        assert!(outcome.ends_with("heard you"), "{outcome}");
        !certificates.ca_bundle().borrow().contains(&first_authority)
    })
    .await;

    admin.delete(&configurations, &ours, None, Propagation::Background).await.unwrap();
    eventually("it is put back", async || admin.get_opt(&configurations, &ours).await.unwrap().is_some()).await;

    assert!(shutdown.drain(Duration::from_secs(60)).await);
    Registration::unregister(&connection, "roadstead", home, &[]).await;
    eventually("nothing is in the way", async || attempt().await == "created").await;
}

#[tokio::test]
async fn replicas_that_start_together_agree_on_one_authority() {
    let scene = Scene::new("replicas").await;
    let (connection, shutdown) = (scene.user_with(Certificates::rights(scene.namespace)).await, Shutdown::new());
    let start = async |name: &str| {
        let options = SelfMade::new(scene.namespace, BTreeSet::from([name.to_owned()]));
        Certificates::self_made(&connection, options, &shutdown).await.unwrap().ca_bundle().borrow().clone()
    };
    let (one, other) = tokio::join!(start("one.example"), start("other.example"));
    assert_eq!(one, other);
}

#[tokio::test]
async fn unregistering_spares_what_is_not_ours() {
    let scene = Scene::new("foreign").await;
    let service = json!({"metadata": {"name": "roadstead-external"}, "spec": {"clusterIP": "None"}});
    let service = scene.admin.create(&Resource::SERVICES, scene.namespace, service).await.unwrap();
    let services_only = Rights::new().allow(&Resource::SERVICES, &["get", "delete"]).within(scene.namespace);
    let api = AggregatedApi { group: "example.com", version: "v1" };
    Registration::unregister(&scene.user_with(services_only).await, "roadstead", scene.namespace, &[api]).await;
    assert!(scene.admin.get_opt(&Resource::SERVICES, service.key()).await.unwrap().is_some());
}
