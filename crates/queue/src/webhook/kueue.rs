//! Serves Kueue's objects at v1beta1 too, which clients still ask for, while there is a webhook to convert them.

use anyhow::{Context as _, Result};
use axum::Json;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::WebhookClientConfig;
use kube::core::Status;
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use roadstead_api::kueue;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights};
use serde_json::{Value, json};

/// The route of the conversion webhook.
pub const CONVERSION_PATH: &str = "/convert";

const V1BETA1: &str = "v1beta1";
const V1BETA2: &str = "v1beta2";

/// Replicas that start together write the same definitions.
const ATTEMPTS: u32 = 5;

pub(super) async fn convert(Json(review): Json<ConversionReview>) -> Json<ConversionReview> {
    let refusal = |message: String| Status::failure(&message, "ConversionFailed");
    let mut request = match ConversionRequest::from_review(review) {
        Ok(request) => request,
        Err(error) => return Json(ConversionResponse::invalid(refusal(error.to_string())).into_review()),
    };
    let objects = std::mem::take(&mut request.objects).into_iter();
    let converted = objects.map(|object| kueue::convert(object, &request.desired_api_version)).collect();
    let response = ConversionResponse::for_request(request);
    Json(
        match converted {
            Ok(objects) => response.success(objects),
            Err(error) => response.failure(refusal(error.to_string())),
        }
        .into_review(),
    )
}

/// Adds v1beta1 to those of Kueue's definitions that are Roadstead's own, given the `webhook`'s client
/// configuration, or without one takes it away again. `namespace` is Roadstead's own.
///
/// Objects are stored and watched as v1beta2, so only those who ask for v1beta1 depend on the webhook being up.
pub async fn serve_v1beta1(hub: &Connection, webhook: Option<&Value>, namespace: &str) -> Result<()> {
    for name in kueue::crds().into_iter().filter_map(|definition| definition.metadata.name) {
        let key = ObjectKey::cluster(name);
        update(hub, &key, webhook, namespace)
            .await
            .with_context(|| format!("cannot update the definition of {key}"))?;
    }
    Ok(())
}

async fn update(hub: &Connection, key: &ObjectKey, webhook: Option<&Value>, namespace: &str) -> Result<(), ApiError> {
    let (resource, mut attempts) = (Resource::CUSTOM_RESOURCE_DEFINITIONS, 1..ATTEMPTS);
    loop {
        let Some(installed) = hub.get_opt(&resource, key).await? else { return Ok(()) };
        let Some(mut patch) = conversion_patch(&installed.parse()?, webhook, namespace) else { return Ok(()) };
        patch["metadata"] = json!({"resourceVersion": installed.resource_version()});
        match hub.merge_patch(&resource, key, patch).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {}
            written => return written.map(drop),
        }
    }
}

/// The merge patch by which [`serve_v1beta1`] changes one definition, if it does.
///
/// The definition may be a later release's, as it is after a rollback. So no schema that is installed is replaced.
pub fn conversion_patch(installed: &Value, webhook: Option<&Value>, namespace: &str) -> Option<Value> {
    let called = &installed["spec"]["conversion"]["webhook"]["clientConfig"];
    if installed["metadata"]["labels"][PART_OF_LABEL] != PART_OF_VALUE || is_anothers(called, webhook, namespace) {
        return None;
    }
    let before = installed["spec"]["versions"].as_array()?;
    let (mut versions, current) = (before.clone(), version(installed, V1BETA2)?);
    let conversion = match webhook {
        None => {
            versions.retain(|version| version["name"] != V1BETA1);
            json!({"strategy": "None", "webhook": null})
        }
        Some(webhook) => {
            if version(installed, V1BETA1).is_none() {
                versions.push(v1beta1_beside(current, installed["metadata"]["name"].as_str()?)?);
            }
            let config = json!({"caBundle": webhook["caBundle"], "service": webhook["service"], "url": webhook["url"]});
            json!({"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]}})
        }
    };
    let is_as_wanted = versions == *before && *called == json!(webhook);
    (!is_as_wanted).then(|| json!({"spec": {"versions": versions, "conversion": conversion}}))
}

/// The namespace of the Service that a webhook's client configuration names, unless it is `namespace`.
pub fn leads_elsewhere<'a>(client_config: &'a Value, namespace: &str) -> Option<&'a str> {
    client_config["service"]["namespace"].as_str().filter(|its| *its != namespace)
}

/// A Kueue that was installed over our definitions has left our label on them, and put its own Service there. One that
/// shares its name or its namespace with the `wanted` one is ours, from before a move.
fn is_anothers(installed: &Value, wanted: Option<&Value>, namespace: &str) -> bool {
    let shares = |field: &str| wanted.is_some_and(|wanted| wanted["service"][field] == installed["service"][field]);
    leads_elsewhere(installed, namespace).is_some() && !shares("name") && !shares("namespace")
}

fn version<'a>(definition: &'a Value, name: &str) -> Option<&'a Value> {
    definition["spec"]["versions"].as_array()?.iter().find(|version| version["name"] == name)
}

/// Our v1beta1, with the fields that the installed v1beta2 has gained since, which a write at v1beta1 would else drop.
fn v1beta1_beside(installed: &Value, name: &str) -> Option<Value> {
    const SCHEMA: &str = "/schema/openAPIV3Schema";
    let definitions = kueue::crds_with_conversion(&WebhookClientConfig::default());
    let ours = json!(definitions.iter().find(|definition| definition.metadata.name.as_deref() == Some(name))?);
    let mut old = version(&ours, V1BETA1)?.clone();
    add_new_fields(old.pointer_mut(SCHEMA)?, version(&ours, V1BETA2)?.pointer(SCHEMA)?, installed.pointer(SCHEMA)?);
    Some(old)
}

/// Adds to `schema` the fields that `installed` has and `known` lacks.
fn add_new_fields(schema: &mut Value, known: &Value, installed: &Value) {
    if let Some(items) = schema.get_mut("items") {
        add_new_fields(items, &known["items"], &installed["items"]);
    }
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    for (name, installed) in installed["properties"].as_object().into_iter().flatten() {
        match known["properties"].get(name) {
            None => drop(fields.insert(name.clone(), installed.clone())),
            Some(known) => fields.get_mut(name).into_iter().for_each(|field| add_new_fields(field, known, installed)),
        }
    }
}

/// What [`serve_v1beta1`] needs.
pub fn conversion_rights() -> Rights {
    let names = kueue::crds().into_iter().filter_map(|definition| definition.metadata.name);
    names.fold(Rights::new(), |rights, name| {
        rights.allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &name, &["get", "patch"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: &str = "/schema/openAPIV3Schema/properties/spec/properties";

    fn patched(installed: &Value, webhook: Option<&Value>) -> Value {
        let mut definition = installed.clone();
        json_patch::merge(&mut definition, &conversion_patch(installed, webhook, "n").unwrap());
        assert_eq!(conversion_patch(&definition, webhook, "n"), None, "a second look finds nothing to do");
        definition
    }

    fn cluster_queues(definitions: Vec<roadstead_api::CustomResourceDefinition>) -> Value {
        json!(definitions.iter().find(|definition| definition.spec.names.kind == "ClusterQueue"))
    }

    #[test]
    fn v1beta1_comes_moves_and_goes() {
        let (direct, service) = (json!({"url": "https://a"}), json!({"service": {"namespace": "n", "name": "s"}}));
        let served = |webhook: &Value| {
            cluster_queues(kueue::crds_with_conversion(&serde_json::from_value(webhook.clone()).unwrap()))
        };
        let plain = cluster_queues(kueue::crds());
        assert_eq!(conversion_patch(&plain, None, "n"), None);
        assert_eq!(patched(&plain, Some(&direct)), served(&direct));
        assert_eq!(patched(&served(&direct), Some(&service)), served(&service));
        let withdrawn = patched(&served(&service), None);
        assert_eq!(withdrawn["spec"]["versions"], plain["spec"]["versions"]);
        assert_eq!(withdrawn["spec"]["conversion"], json!({"strategy": "None"}));

        let at = |namespace: &str, name: &str| served(&json!({"service": {"namespace": namespace, "name": name}}));
        assert_eq!(patched(&served(&service), Some(&direct)), served(&direct));
        assert_eq!(patched(&at("n", "renamed"), Some(&service)), served(&service));
        assert_eq!(patched(&at("former", "s"), Some(&service)), served(&service));
        for webhook in [None, Some(&direct), Some(&service)] {
            assert_eq!(conversion_patch(&at("kueue-system", "kueue-webhook-service"), webhook, "n"), None);
        }

        let mut foreign = served(&direct);
        foreign["metadata"]["labels"] = Value::Null;
        assert_eq!(
            (conversion_patch(&foreign, None, "n"), conversion_patch(&foreign, Some(&service), "n")),
            (None, None)
        );
    }

    #[test]
    fn a_later_releases_fields_stay_in_both_versions() {
        let mut later = cluster_queues(kueue::crds());
        let fields = later["spec"]["versions"][0].pointer_mut(FIELDS).unwrap();
        fields["added"] = json!({"type": "string"});
        fields["resourceGroups"]["items"]["properties"]["nested"] = json!({"type": "integer"});

        let served = patched(&later, Some(&json!({"url": "https://a"})));
        assert_eq!(version(&served, V1BETA2), version(&later, V1BETA2));
        let old = version(&served, V1BETA1).unwrap().pointer(FIELDS).unwrap();
        assert_eq!(old["added"]["type"], "string");
        assert_eq!(old["resourceGroups"]["items"]["properties"]["nested"]["type"], "integer");
        assert!(old["cohort"].is_object() && old["cohortName"].is_null(), "a renamed field is not a new one");

        let moved = patched(&served, Some(&json!({"url": "https://b"})));
        assert_eq!(moved["spec"]["versions"], served["spec"]["versions"]);
        assert_eq!(patched(&moved, None)["spec"]["versions"], later["spec"]["versions"]);
    }
}
