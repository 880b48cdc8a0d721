//! What the API server asks before it stores an elected pod.
//!
//! The hook fails closed, but is called only for the elected pods of enabled namespaces.

mod elect;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use roadstead_api::admiralty::keys::{ELECT_ANNOTATION, NAMESPACE_ENABLED, NAMESPACE_LABEL};
use roadstead_runtime::{Hook, HookCall, HookKind, Resource};

pub(crate) use self::elect::{CONSTRAINTS, REPLACED, elect};
use crate::Context;
use crate::target::Origin;

/// Admiralty's chart calls the first up to v0.15, and the second from v0.16.
const PATHS: [&str; 2] = ["/mutate-v1-pod", "/mutate--v1-pod"];

/// The hook to register.
pub fn hooks() -> Vec<Hook> {
    let enabled = [(NAMESPACE_LABEL.to_owned(), NAMESPACE_ENABLED.to_owned())];
    let expression = format!("has(object.metadata.annotations) && '{ELECT_ANNOTATION}' in object.metadata.annotations");
    vec![Hook {
        kind: HookKind::Mutating,
        name: "pods.offload.roadstead.dev".to_owned(),
        path: PATHS[1].to_owned(),
        rules: vec![Hook::rule(Resource::PODS, &["CREATE"])],
        namespace_selector: Some(LabelSelector { match_labels: Some(enabled.into()), match_expressions: None }),
        match_conditions: vec![Hook::condition("elected", expression)],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`], and those of Admiralty's chart. An answer has the version of its question.
pub fn router(context: Arc<Context>) -> Router {
    PATHS.into_iter().fold(Router::new(), |router, path| router.route(path, post(answer))).with_state(context)
}

async fn answer(State(context): State<Arc<Context>>, mut call: HookCall) -> Response {
    if context.targets.are_admiraltys() {
        return call.allow();
    }
    let mut targets = context.targets.all();
    targets
        .retain(|it| matches!(it.settings.origin, Origin::Target(_)) && it.namespace.as_ref() == Some(&call.namespace));
    let finalizers: Vec<_> = targets.iter().map(|target| target.finalizer.as_str()).collect();

    let mut pod = call.object.clone();
    let outcome = elect(&mut pod, &finalizers).map(|warning| {
        if pod == call.object {
            call.warn(warning.map(str::to_owned));
        }
        pod
    });
    call.answer(outcome)
}
