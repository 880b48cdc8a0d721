//! The definitions on a real API server. One server serves every check, since it takes seconds to start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::{Json, Router, routing::post};
use k8s_openapi::ByteString;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::WebhookClientConfig;
use roadstead_api::workload::AppWrapper;
use roadstead_api::{CustomResourceDefinition, kueue, quota};
use roadstead_runtime::{
    Certificates, ClientOptions, Connection, ObjectKey, Resource, SelfMade, Shutdown, TlsOptions, TlsServer,
};
use roadstead_sandbox::{Components, ControlPlane, Program};
use serde_json::{Value, json};

#[tokio::test]
async fn the_definitions_hold_on_a_real_server() -> Result<()> {
    roadstead_runtime::install_crypto();
    let plane = ControlPlane::start(Components::ApiServer).await?;
    let server = Server(Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await?);
    server.install(roadstead_api::crds()).await?;

    upstream_manifests_come_back_whole(&server).await?;
    upstream_fields_are_all_present();
    both_kinds_of_wrapper_share_one_definition(&server, &plane).await?;
    bad_objects_are_refused_with_the_cause(&server).await?;
    v1beta1_of_kueue_is_served_through_conversion(&server).await
}

struct Server(Connection);

impl Server {
    async fn install(&self, definitions: Vec<CustomResourceDefinition>) -> Result<()> {
        for definition in &definitions {
            let key = ObjectKey::cluster(definition.metadata.name.clone().unwrap_or_default());
            self.0.apply(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &key, definition).await.context(key.name)?;
        }
        let mut ticks = tokio::time::interval(Duration::from_millis(50));
        for spec in definitions.iter().map(|definition| &definition.spec) {
            for version in &spec.versions {
                let path = format!("/apis/{}/{}/{}", spec.group, version.name, spec.names.plural);
                let served = async {
                    while self.0.get_json::<Value>(&path).await.is_err() {
                        ticks.tick().await;
                    }
                };
                tokio::time::timeout(Duration::from_secs(60), served).await.context(path.clone())?;
            }
        }
        Ok(())
    }

    /// Creates an object under strict validation, in the default namespace.
    async fn create(&self, object: &Value, query: &str) -> Result<Value> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let definitions = roadstead_api::crds();
        let spec = &definitions.iter().find(|crd| crd.spec.names.kind == kind).context("an unknown kind")?.spec;
        let namespace = if spec.scope == "Namespaced" { "/namespaces/default" } else { "" };
        let path = format!("/apis/{api_version}{namespace}/{}?fieldValidation=Strict{query}", spec.names.plural);
        Ok(self.0.post_json(&path, object).await?)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// Where `whole` lacks something that `part` has.
fn first_loss(part: &Value, whole: &Value) -> Option<String> {
    match part {
        Value::Null => None,
        Value::Object(fields) => {
            fields.iter().find_map(|(name, field)| Some(format!(".{name}{}", first_loss(field, &whole[name])?)))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", first_loss(item, &whole[index])?))),
        _ => (part != whole).then(String::new),
    }
}

/// The YAML files of the projects that these definitions stand in for, if they are at hand.
fn upstream_documents() -> Vec<(PathBuf, Value)> {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peer-data/queue")];
    let mut documents = Vec::new();
    while let Some(path) = paths.pop() {
        if let Ok(entries) = path.read_dir() {
            paths.extend(entries.flatten().map(|entry| entry.path()));
        } else if path.extension().is_some_and(|extension| extension == "yaml") {
            let yaml = std::fs::read_to_string(&path).expect("a readable file");
            let values: Vec<Value> =
                serde_saphyr::from_multiple(&yaml).unwrap_or_else(|error| panic!("{path:?}: {error}"));
            documents.extend(values.into_iter().map(|value| (path.clone(), value)));
        }
    }
    if documents.is_empty() {
        println!("skipped: there is no ../shared/peer-data/queue");
    }
    documents
}

async fn upstream_manifests_come_back_whole(server: &Server) -> Result<()> {
    let kinds: Vec<_> = roadstead_api::crds().into_iter().map(|definition| definition.spec.names.kind).collect();
    for (path, mut manifest) in upstream_documents() {
        let kind = text(&manifest["kind"]).to_owned();
        // One of MCAD's examples has a map where its own schema, too, wants a list.
        let is_malformed = manifest["spec"]["resources"]["GenericItems"].is_object();
        if !kinds.contains(&kind) || is_malformed || path.to_string_lossy().contains("assert") {
            continue;
        }
        manifest["metadata"]["namespace"] = Value::Null;
        // Kueue's v1beta1 is not served yet.
        let manifest = kueue::convert(manifest.clone(), "kueue.x-k8s.io/v1beta2").unwrap_or(manifest);
        let old_group = match kind.as_str() {
            "AppWrapper" if manifest["spec"]["resources"].is_object() => Some("mcad.ibm.com/v1beta1"),
            "QuotaSubtree" => Some("ibm.com/v1"),
            _ => None,
        };
        for api_version in old_group.into_iter().chain([text(&manifest["apiVersion"])]) {
            let mut manifest = manifest.clone();
            manifest["apiVersion"] = api_version.into();
            let stored = server.create(&manifest, "&dryRun=All").await.with_context(|| format!("{path:?}"))?;
            assert_eq!(first_loss(&manifest, &stored), None, "{path:?}");
            match kind.as_str() {
                "AppWrapper" => drop(serde_json::from_value::<AppWrapper>(stored)?),
                "QuotaSubtree" => drop(serde_json::from_value::<quota::QuotaSubtree>(stored)?),
                "ClusterQueue" => drop(serde_json::from_value::<kueue::ClusterQueue>(stored)?),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Every field, default and enum value of the upstream definitions is in ours.
fn upstream_fields_are_all_present() {
    /// Parts of Kueue's status that report on features which Roadstead does not have.
    const NEVER_WRITTEN: [&str; 3] = ["admissionFairSharingStatus", "pendingWorkloadsStatus", "flavors"];

    fn compare(path: &str, theirs: &Value, ours: &Value) {
        if ours["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        assert_eq!(theirs["type"], ours["type"], "{path}");
        assert_eq!(first_loss(&theirs["default"], &ours["default"]), None, "the default of {path}");
        for value in theirs["enum"].as_array().into_iter().flatten() {
            assert!(ours["enum"].as_array().is_none_or(|values| values.contains(value)), "{path} lacks {value}");
        }
        for (name, property) in theirs["properties"].as_object().into_iter().flatten() {
            if !(path.contains(".status") && NEVER_WRITTEN.contains(&name.as_str())) {
                assert!(ours["properties"][name].is_object(), "{path} lacks {name}");
                compare(&format!("{path}.{name}"), property, &ours["properties"][name]);
            }
        }
        for key in ["items", "additionalProperties"].into_iter().filter(|key| theirs[key].is_object()) {
            compare(path, &theirs[key], &ours[key]);
        }
    }

    let ours = kueue::crds_with_conversion(&WebhookClientConfig::default()).into_iter().chain(roadstead_api::crds());
    let ours: Vec<_> = ours.map(|definition| json!(definition)).collect();
    for (_, theirs) in upstream_documents() {
        for version in theirs["spec"]["versions"].as_array().into_iter().flatten() {
            let name = text(&theirs["metadata"]["name"]);
            let definition = ours.iter().find(|ours| ours["metadata"]["name"] == name).expect(name);
            let mut versions = definition["spec"]["versions"].as_array().into_iter().flatten();
            let served = versions.find(|ours| ours["name"] == version["name"]).expect(name);
            let path = format!("{name}/{}", text(&version["name"]));
            compare(&path, &version["schema"]["openAPIV3Schema"], &served["schema"]["openAPIV3Schema"]);
        }
    }
}

async fn both_kinds_of_wrapper_share_one_definition(server: &Server, plane: &ControlPlane) -> Result<()> {
    let template = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": { "any": [1] } });
    let history = ["FrontOfQueue.", "quota limit exceeded"].map(|reason| {
        json!({ "type": "Backoff", "status": "True", "reason": reason, "lastUpdateMicroTime": "2030-01-01T00:00:00.500000Z" })
    });
    let old = (
        json!({ "priority": 5, "resources": { "GenericItems": [{ "generictemplate": template }] } }),
        json!({ "state": "Pending", "canrun": true, "Succeeded": 1, "systempriority": 5.5, "conditions": history }),
    );
    let new = (json!({ "suspend": true, "components": [{ "template": template }] }), json!({ "phase": "Suspended" }));

    let at = |version| Resource::namespaced("workload.codeflare.dev", version, "appwrappers", "AppWrapper");
    for (name, (spec, status), other_spec) in [("v1beta1", old.clone(), &new.0), ("v1beta2", new.clone(), &old.0)] {
        let key = ObjectKey::new("default", name);
        let created = server.create(&object(&at(name).api_version(), "AppWrapper", name, spec.clone()), "").await?;
        let mut wrapper: AppWrapper = serde_json::from_value(created)?;
        wrapper.status = serde_json::from_value(status.clone())?;
        server.0.replace_status(&Resource::of::<AppWrapper>(), &key, &wrapper).await?;

        for version in ["v1beta1", "v1beta2"] {
            let read: Value = server.0.get(&at(version), &key).await?.parse()?;
            assert_eq!((&read["spec"], &read["status"]), (&spec, &status), "{name} read as {version}");
        }
        let swap = json!([{ "op": "replace", "path": "/spec", "value": other_spec }]);
        let refusal = server.0.json_patch(&at(name), &key, swap).await.err().context("the swap was allowed")?;
        assert!(refusal.message().contains("cannot change between"), "{refusal}");
    }

    let mut kubectl = tokio::process::Command::new(Program::Kubectl.fetch().await?);
    let listing = kubectl.args(["get", "aw", "--cache-dir=", "--kubeconfig"]).arg(plane.kubeconfig()).output().await?;
    let listing = String::from_utf8(listing.stdout)?;
    let rows: Vec<Vec<_>> = listing.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [["NAME", "STATUS"], ["v1beta1", "Pending"], ["v1beta2", "Suspended"]]);
    Ok(())
}

async fn bad_objects_are_refused_with_the_cause(server: &Server) -> Result<()> {
    let wrapper = |spec| object("workload.codeflare.dev/v1beta2", "AppWrapper", "a", spec);
    let member = |name: &str, spec| object("roadstead.dev/v1alpha1", "MemberCluster", name, spec);
    let kueue = |kind, spec| object("kueue.x-k8s.io/v1beta2", kind, "a", spec);
    let queue = |quota: Value| {
        let group = json!({ "coveredResources": ["cpu"], "flavors": [{ "name": "any", "resources": [quota] }] });
        kueue("ClusterQueue", json!({ "resourceGroups": [group] }))
    };
    let secret = json!({ "kubeconfigSecret": { "namespace": "a", "name": "b" } });
    for (object, cause) in [
        (wrapper(json!({})), "exactly one of"),
        (wrapper(json!({ "resources": {}, "components": [] })), "exactly one of"),
        (wrapper(json!({ "components": [{ "template": { "apiVersion": "v1" } }] })), "kind: Required"),
        (object("mcad.ibm.com/v1beta1", "AppWrapper", "a", json!({ "components": [] })), "unknown field"),
        (member("east", json!({})), "kubeconfigSecret is required"),
        (member("east", Value::Null), "kubeconfigSecret is required"),
        (member("hub", secret.clone()), "stands for this cluster"),
        (member(&"a".repeat(64), secret.clone()), "at most 63"),
        (queue(json!({ "name": "cpu", "nominalQuota": "lots" })), "should match"),
        (queue(json!({ "name": "cpu" })), "nominalQuota: Required"),
        (queue(json!({ "name": "cpu", "nominalQuota": 1, "borrowingLimit": 1 })), "needs a cohort"),
        (kueue("ClusterQueue", json!({ "stopPolicy": "Drain" })), "HoldAndDrain"),
        (
            kueue("ClusterQueue", json!({ "preemption": { "borrowWithinCohort": { "policy": "LowerPriority" } } })),
            "needs reclaim",
        ),
        (kueue("ResourceFlavor", json!({ "tolerations": [{ "value": "x" }] })), "must be Exists"),
    ] {
        let refusal = server.create(&object, "").await.err().with_context(|| format!("{object} was taken"))?;
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }

    server.create(&member("hub", Value::Null), "").await?;
    assert_eq!(server.create(&member("east", secret), "").await?["spec"]["kubeconfigSecret"]["key"], "kubeconfig");
    let defaulted = server.create(&kueue("ClusterQueue", json!({})), "&dryRun=All").await?;
    assert_eq!(defaulted["spec"], json!(kueue::ClusterQueueSpec::default()));
    Ok(())
}

async fn v1beta1_of_kueue_is_served_through_conversion(server: &Server) -> Result<()> {
    let answer = async |Json(review): Json<Value>| {
        let request = &review["request"];
        let objects = request["objects"].as_array().into_iter().flatten();
        let converted: Vec<_> = objects
            .filter_map(|object| kueue::convert(object.clone(), text(&request["desiredAPIVersion"])).ok())
            .collect();
        let response =
            json!({ "uid": request["uid"], "result": { "status": "Success" }, "convertedObjects": converted });
        Json(json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": response }))
    };
    let shutdown = Shutdown::new();
    let names = SelfMade::new("default", ["127.0.0.1".to_owned()].into());
    let certificates = Certificates::self_made(&server.0, names, &shutdown).await?;
    let webhook = TlsServer::bind(([127, 0, 0, 1], 0).into()).await?;
    let client_config = WebhookClientConfig {
        url: Some(format!("https://{}/convert", webhook.address())),
        ca_bundle: Some(ByteString(certificates.ca_bundle().borrow().clone().into())),
        service: None,
    };
    webhook.serve(Router::new().route("/convert", post(answer)), &certificates, TlsOptions::default(), &shutdown);
    server.install(kueue::crds_with_conversion(&client_config)).await?;

    let spec =
        json!({ "cohort": "lab", "admissionChecks": ["budget"], "flavorFungibility": { "whenCanBorrow": "Borrow" } });
    let old = object("kueue.x-k8s.io/v1beta1", "ClusterQueue", "old", spec);
    let created = server.create(&old, "").await?;
    assert_eq!((first_loss(&old, &created), &created["metadata"]["annotations"]), (None, &Value::Null));

    let stored = server.0.get(&Resource::of::<kueue::ClusterQueue>(), &ObjectKey::cluster("old")).await?;
    let spec = stored.parse::<kueue::ClusterQueue>()?.spec;
    assert_eq!(spec.cohort_name.as_deref(), Some("lab"));
    assert_eq!(spec.admission_checks_strategy.map(|strategy| strategy.admission_checks.len()), Some(1));
    Ok(())
}
