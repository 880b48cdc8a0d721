//! Serves Kueue's objects at v1beta1 too, which clients still ask for, for as long as there is a webhook to convert them.

use anyhow::{Context as _, Result};
use axum::Json;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::WebhookClientConfig;
use kube::core::Status;
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use roadstead_api::kueue;
use roadstead_api::names::{self, PART_OF_VALUE};
use roadstead_runtime::{Connection, ObjectKey, Resource, Rights};
use serde::Deserialize as _;
use serde_json::{Value, json};

/// The route of the conversion webhook.
pub const CONVERSION_PATH: &str = "/convert";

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
/// configuration, or without one takes it away again.
///
/// Objects are stored and watched as v1beta2, so only those who ask for v1beta1 depend on the webhook being up.
pub async fn serve_v1beta1(hub: &Connection, webhook: Option<&Value>) -> Result<()> {
    let config = webhook.map(WebhookClientConfig::deserialize).transpose()?;
    let resource = Resource::CUSTOM_RESOURCE_DEFINITIONS;
    for wanted in config.as_ref().map_or_else(kueue::crds, kueue::crds_with_conversion) {
        let key = ObjectKey::cluster(wanted.metadata.name.unwrap_or_default());
        let Some(raw) = hub.get_opt(&resource, &key).await? else { continue };
        let installed: Value = raw.parse()?;
        let (conversion, versions) = (&installed["spec"]["conversion"], installed["spec"]["versions"].as_array());
        let is_as_wanted = conversion["webhook"]["clientConfig"] == json!(webhook)
            && versions.is_some_and(|versions| versions.len() == wanted.spec.versions.len());
        if is_as_wanted || installed["metadata"]["labels"][names::PART_OF_LABEL] != PART_OF_VALUE {
            continue;
        }
        let conversion = wanted.spec.conversion.map_or_else(|| json!({"strategy": "None"}), |it| json!(it));
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": raw.uid()},
            {"op": "add", "path": "/spec/versions", "value": wanted.spec.versions},
            {"op": "add", "path": "/spec/conversion", "value": conversion},
        ]);
        hub.json_patch(&resource, &key, patch)
            .await
            .with_context(|| format!("cannot update the definition of {key}"))?;
    }
    Ok(())
}

/// What [`serve_v1beta1`] needs.
pub fn conversion_rights() -> Rights {
    let names = kueue::crds().into_iter().filter_map(|definition| definition.metadata.name);
    names.fold(Rights::new(), |rights, name| {
        rights.allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &name, &["get", "patch"])
    })
}
