//! What the API server asks before it stores an elected pod.
//!
//! The hook fails closed, but is called only for the elected pods of enabled namespaces.

mod elect;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use roadstead_api::admiralty::keys::{ELECT_ANNOTATION, NAMESPACE_ENABLED, NAMESPACE_LABEL};
use roadstead_runtime::{Hook, HookKind};
use serde_json::json;

pub(crate) use self::elect::{CONSTRAINTS, REPLACED, elect};
use crate::Context;
use crate::target::Origin;

/// Admiralty's chart calls the first up to v0.15, and the second from v0.16.
const PATHS: [&str; 2] = ["/mutate-v1-pod", "/mutate--v1-pod"];

/// The hook to register.
pub fn hooks() -> Vec<Hook> {
    let list = |word: &str| Some(vec![word.to_owned()]);
    let rule = RuleWithOperations {
        api_groups: list(""),
        api_versions: list("v1"),
        resources: list("pods"),
        operations: list("CREATE"),
        scope: Some("Namespaced".to_owned()),
    };
    let enabled = [(NAMESPACE_LABEL.to_owned(), NAMESPACE_ENABLED.to_owned())];
    let expression = format!("has(object.metadata.annotations) && '{ELECT_ANNOTATION}' in object.metadata.annotations");
    vec![Hook {
        kind: HookKind::Mutating,
        name: "pods.offload.roadstead.dev".to_owned(),
        path: PATHS[1].to_owned(),
        rules: vec![rule],
        namespace_selector: Some(LabelSelector { match_labels: Some(enabled.into()), match_expressions: None }),
        match_conditions: vec![MatchCondition { name: "elected".to_owned(), expression }],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`], and those of Admiralty's chart. An answer has the version of its question.
pub fn router(context: Arc<Context>) -> Router {
    PATHS.into_iter().fold(Router::new(), |router, path| router.route(path, post(answer))).with_state(context)
}

type Review = AdmissionReview<DynamicObject>;

async fn answer(State(context): State<Arc<Context>>, Json(review): Json<Review>) -> Json<Review> {
    let request: AdmissionRequest<DynamicObject> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    if context.targets.are_admiraltys() {
        return Json(AdmissionResponse::from(&request).into_review());
    }
    let mut targets = context.targets.all();
    targets.retain(|it| matches!(it.settings.origin, Origin::Target(_)) && it.namespace == request.namespace);
    let finalizers: Vec<_> = targets.iter().map(|target| target.finalizer.as_str()).collect();

    let (mut response, submitted) = (AdmissionResponse::from(&request), json!(request.object));
    let mut pod = submitted.clone();
    let response = match elect(&mut pod, &finalizers) {
        Err(refusal) => response.deny(refusal),
        Ok(warning) if pod == submitted => {
            response.warnings = warning.map(|warning| vec![warning.to_owned()]);
            response
        }
        Ok(_) => {
            let patched = response.clone().with_patch(json_patch::diff(&submitted, &pod));
            patched.unwrap_or_else(|error| response.deny(error))
        }
    };
    Json(response.into_review())
}
