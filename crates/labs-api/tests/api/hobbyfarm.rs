//! What HobbyFarm and its users have written.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::hobbyfarm::{self, User};
use roadstead_labs_api::{Options, setup};
use roadstead_labs_core::Records;
use roadstead_runtime::{Connection, ObjectKey, Resource, Scope, Shutdown, Watches};
use roadstead_sandbox::{Components, ControlPlane};
use serde_json::{Value, json};

use crate::scene::*;

const DEFINITIONS: Resource = Resource::CUSTOM_RESOURCE_DEFINITIONS;

async fn create(hub: &Connection, namespace: &str, mut object: Value) {
    object["metadata"]["namespace"] = namespace.into();
    let resource = hub.resolve(&text(&object["apiVersion"]), &text(&object["kind"])).await.unwrap().unwrap();
    hub.create(&resource, namespace, &object).await.unwrap();
}

#[tokio::test]
async fn real_manifests_apply_load_and_serve() {
    let Some(folder) = peer_data() else { return };
    let scene = Scene::new("manifests").await;
    let (admin, records) = (scene.admin().await, &scene.records);
    let files =
        ["scenario-manifests", "gargantua-examples", "environments"].map(|it| folder.join(it).read_dir().unwrap());
    let mut served = 0;
    for file in files.into_iter().flatten() {
        let manifests: Vec<Value> =
            serde_saphyr::from_multiple(&std::fs::read_to_string(file.unwrap().path()).unwrap()).unwrap();
        for manifest in manifests.into_iter().filter(Value::is_object) {
            create(&scene.store.hub, &records.namespace, manifest.clone()).await;
            let (name, spec) = (text(&manifest["metadata"]["name"]), &manifest["spec"]);
            let (path, field) = match manifest["kind"].as_str().unwrap() {
                "Scenario" => ("scenario", "description"),
                "Course" => ("course", "scenarios"),
                "Environment" => ("environment", "template_mapping"),
                "VirtualMachineTemplate" => ("vmtemplate", "image"),
                "ScheduledEvent" => ("scheduledevent", "required_vms"),
                _ => continue,
            };
            assert_eq!(admin.ask(&format!("GET /a/{path}/{name}")).await.ok()[field], spec[field], "{name}");
            served += 1;
            for (number, step) in spec["steps"].as_array().into_iter().flatten().enumerate() {
                assert_eq!(
                    admin.ask(&format!("GET /scenario/{name}/step/{number}")).await.ok()["content"],
                    step["content"]
                );
            }
            if path == "scenario" {
                admin.ask(&format!("GET /a/scenario/{name}/printable")).await.says(200, "## Step 1: ");
                let shown = admin.ask(&format!("GET /a/scenario/{name}")).await.ok();
                admin.form(&format!("PUT /a/scenario/{name}"), shown).await.is(200, "updated");
            }
        }
    }
    assert_eq!(served, 17);
}

/// HobbyFarm's definitions let any field be `null`.
fn allow_nulls(schema: &mut Value) {
    for field in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
    {
        field["nullable"] = true.into();
        allow_nulls(field);
    }
    schema.get_mut("items").into_iter().for_each(allow_nulls);
}

#[tokio::test]
async fn a_namespace_of_hobbyfarms_opens_as_it_is() {
    const NAMESPACE: &str = "hobbyfarm";
    // Definitions are cluster-wide, so this needs its own. The other is held so that it need not start again.
    let _shared = shared_plane().await;
    let plane = Arc::new(ControlPlane::start(Components::ApiServer).await.unwrap());
    let (hub, webhooks) = (administrator(&plane).await, Shutdown::new());
    create_namespace(&plane, NAMESPACE).await;
    let store = Records::new(&Watches::new(hub.clone()), NAMESPACE);
    let (endpoint, certificates) = crate::settings::serve(&store, &store, &webhooks).await;
    let bundle = BASE64_STANDARD.encode(&*certificates.ca_bundle().borrow());
    let client = endpoint.client_config("/conversion/users.hobbyfarm.io", &bundle);

    // Users were first stored as v1, and a later release has added a version of its own.
    for mut crd in hobbyfarm::crds().iter().map(|crd| json!(crd)) {
        if crd["spec"]["names"]["kind"] == "User" {
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
            let versions = crd["spec"]["versions"].as_array_mut().unwrap();
            versions.push(with(&versions[0], json!({"name": "v4alpha1"})));
            versions.iter_mut().for_each(|version| version["storage"] = (version["name"] == "v1").into());
        } else if let Some(spec) = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec") {
            allow_nulls(spec);
        }
        hub.create(&DEFINITIONS, "", &crd).await.unwrap();
    }
    let last = Scope::all(store.executions.resource().clone());
    eventually("they are served", async || hub.list(&last).await.is_ok()).await;
    let object = |kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name});
        json!({"apiVersion": "hobbyfarm.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let user =
        json!({"id": "admin", "admin": true, "email": "Ada@Example.com", "password": HASH, "access_codes": null});
    let steps = json!([{"title": "QQ==", "content": null}]);
    let objects = [
        object("User", "admin", user),
        object("Scenario", "old", json!({"name": "QQ==", "steps": steps, "tags": null, "virtualmachines": null})),
        object("Course", "old", json!({"name": "QQ==", "scenarios": null, "virtualmachines": null})),
    ];
    for object in objects {
        let kind = text(&object["kind"]);
        eventually("it is listed", async || hub.resolve("hobbyfarm.io/v1", &kind).await.unwrap().is_some()).await;
        create(&hub, NAMESPACE, object).await;
    }
    let rules = json!([{"apiGroups": ["hobbyfarm.io"], "resources": ["*"], "verbs": ["*"]}]);
    put(&store.roles, "hobbyfarm-admin", json!({"rules": rules})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "hobbyfarm-admin"});
    put(&store.role_bindings, "admin", json!({"roleRef": role, "subjects": [{"kind": "User", "name": "admin"}]})).await;
    put(&store.settings, "motd-ui", json!({"value": "Kept", "dataType": "string", "valueType": "scalar"})).await;

    let check = async || {
        let scene = Scene::open(plane.clone(), NAMESPACE, Options::default()).await;
        let token = text(&scene.stranger().sign_in("ada@example.com", PASSWORD).await.is(200, "authorized"));
        let ada = Client { token, ..scene.stranger() };
        assert_eq!(ada.ask("GET /a/scenario/list").await.ok()[0]["tags"], json!([]));
        assert_eq!(ada.ask("GET /a/course/list").await.ok()[0]["virtualmachines"], json!([]));
        assert_eq!(ada.ask("GET /scenario/old/step/0").await.ok()["content"], "");
        ada.form("PUT /a/scenario/old", json!({"pauseable": true})).await.is(200, "updated");
        ada.register("ADA@example.com", CODE).await.says(409, "already exists");
        assert_eq!(scene.records.settings.get("motd-ui").unwrap().value, "Kept");
    };
    check().await;

    assert!(webhooks.drain(HOUR).await);
    let (installer, key) =
        (account(&plane, "installer", setup::crd_rights()).await, ObjectKey::cluster("users.hobbyfarm.io"));
    let install = async || {
        setup::install_crds(&installer).await.unwrap();
        hub.get(&DEFINITIONS, &key).await.unwrap().parse::<Value>().unwrap()
    };
    let (first, second) = (install().await, install().await);
    assert_eq!(first["metadata"]["generation"], second["metadata"]["generation"]);
    assert_eq!(second["status"]["storedVersions"], json!(["v1", "v2"]));
    assert_eq!(second["spec"]["versions"][2]["name"], "v4alpha1");
    let users = Scope::all(Resource::of::<User>());
    eventually("no webhook is called", async || hub.list(&users).await.is_ok()).await;
    check().await;
}
