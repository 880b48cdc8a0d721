//! Settings, through the API and through the webhook.

use roadstead_api::hobbyfarm::Setting;
use roadstead_labs_api::webhook;
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{Certificates, Endpoint, Fence, Registration, SelfMade, Shutdown, TlsOptions, TlsServer};
use serde_json::json;

use crate::scene::*;

/// Serves the webhooks on loopback.
pub async fn serve(records: &Records, store: &Records, shutdown: &Shutdown) -> (Endpoint, Certificates) {
    let server = TlsServer::bind("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let (endpoint, home) =
        (Endpoint::Host { host: "127.0.0.1".into(), port: server.address().port() }, &store.namespace);
    let certificates =
        Certificates::self_made(&store.hub, SelfMade::new(home, endpoint.names(home)), shutdown).await.unwrap();
    server.serve(webhook::router(records.clone()), &certificates, TlsOptions::default(), shutdown);
    (endpoint, certificates)
}

#[tokio::test]
async fn a_setting_keeps_its_type_and_rules_whoever_writes_it() {
    let scene = Scene::new("settings").await;
    let (admin, store) = (scene.admin().await, &scene.store);
    let (endpoint, certificates) = serve(&scene.records, store, &scene.shutdown).await;
    let (namespace, hooks) = (store.namespace.clone(), webhook::hooks(&store.namespace));
    let registration = Registration { name: webhook::NAME, namespace, endpoint, hooks, apis: Vec::new() };
    registration.start(&store.hub, &certificates, Fence::closed(), &scene.shutdown).await.unwrap();

    let edit = async |change: fn(&mut Setting)| {
        let hours = store.settings.get("user-token-expiration").unwrap();
        store.settings.update(&hours, change).await.err().map(|error| error.message()).unwrap_or_default()
    };
    eventually("the webhook is called", async || edit(|it| it.value.push('x')).await.contains("of type integer")).await;
    assert!(edit(|it| it.value = "0".into()).await.contains("below the minimum 1"));
    assert_eq!(edit(|it| it.value = "12".into()).await, "");
    assert!(edit(|it| it.property.data_type = "float".into()).await.contains("cannot be changed"));
    assert!(edit(|it| it.set_label("hobbyfarm.io/setting-scope", "absent")).await.contains("no such Scope"));

    let changes = json!([
        {"name": "motd-ui", "value": "<b>\"one\"\ntwo"},
        {"Name": "aboutmodal-buttons", "Value": {"Our Docs": "https://docs.test"}},
        {"name": "user-token-expiration", "value": 0},
        {"name": "registration-disabled", "value": true},
    ]);
    admin.json("PUT /setting/updatecollection", changes.clone()).await.says(400, "`user-token-expiration`");
    assert_eq!(store.settings.get("motd-ui").unwrap().value, changes[0]["value"]);
    assert_eq!(admin.ask("GET /setting/list/user-ui").await.ok()[0]["value"], changes[1]["Value"]);
    let public = scene.stranger().ask("GET /setting/list/public").await.ok();
    let disabled = json!({
        "name": "registration-disabled", "dataType": "boolean", "valueType": "scalar", "value": false,
        "displayName": "Registration Disabled", "scope": "public", "group": "", "weight": 0,
    });
    assert!(public.as_array().unwrap().contains(&disabled), "{public}");
    assert_eq!(admin.ask("GET /scope/list").await.ok()[0], json!({"name": "admin-ui", "displayName": "Admin UI"}));
    admin.json("PUT /setting/update/a", json!({"name": "absent", "value": 1})).await.is(404, "not found");
}
