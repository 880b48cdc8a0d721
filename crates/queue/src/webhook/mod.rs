//! What the API server asks of the queue before it stores a job.
//!
//! The hooks fail closed for what is meant for the queue, so nothing slips past quota while Roadstead is down. They are
//! not called, or fail open, for everything else. Roadstead's own updates skip them, so an admission is one round trip.

mod host_names;
mod job;
mod kueue;
mod review;
mod training;
mod unqueued;
mod wrapper;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::post;
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use roadstead_access::{Authors, Identity};
use roadstead_api::names;
use roadstead_api::training::Framework;
use roadstead_runtime::{FailurePolicy, Hook, HookCall, HookKind, Resource};
use serde_json::json;

pub use self::kueue::{CONVERSION_PATH, conversion_patch, conversion_rights, leads_elsewhere, serve_v1beta1};
use self::review::{Review, Verdict};
use crate::Queue;
use crate::live::require_sync;
use crate::workload::Kind;

const MUTATE_JOB: &str = "/mutate-batch-v1-job";
const VALIDATE_JOB: &str = "/validate-batch-v1-job";
const MUTATE_TRAINING: &str = "/mutate-training";
const VALIDATE_TRAINING: &str = "/validate-training";
const MUTATE_HOST_NAME: &str = "/mutate-host-name";
const MUTATE_WRAPPER: &str = "/mutate-workload-codeflare-dev-v1beta2-appwrapper";
const VALIDATE_WRAPPER: &str = "/validate-workload-codeflare-dev-v1beta2-appwrapper";

/// One kind for each API group of wrappers.
const WRAPPERS: &[Kind] = &[Kind::AppWrapper, Kind::LegacyAppWrapper];

/// The hooks to register, for a controller that the hub knows as `username`.
pub fn hooks(username: &str) -> Vec<Hook> {
    let with_queue_label = |operator| with_label(names::QUEUE_NAME_LABEL, operator);
    let not_ours = Hook::condition("not-roadstead", format!("request.userInfo.username != {}", json!(username)));
    let not_our_update =
        Hook::condition("not-roadstead", format!("request.operation == 'CREATE' || {}", not_ours.expression));
    // The garbage collector must be able to remove its finalizers while Roadstead is down.
    let not_deleting = Hook::condition("not-being-deleted", "!has(object.metadata.deletionTimestamp)");
    let joins = format!("!oldObject.metadata.?labels[?'{}'].hasValue()", names::QUEUE_NAME_LABEL);
    let needs_author = Hook::condition("needs-an-author", format!("{} || {joins}", Authors::EDITED));
    let hook = |kind, name: &str, path: &str, rules| Hook {
        kind,
        name: format!("{name}.queue.roadstead.dev"),
        path: path.to_owned(),
        rules,
        match_conditions: vec![not_our_update.clone(), not_deleting.clone()],
        ..Hook::default()
    };
    let by_label = |name: &str, kinds: &[Kind], mutate, validate| {
        vec![
            Hook {
                object_selector: with_queue_label("Exists"),
                match_conditions: vec![not_our_update.clone(), needs_author.clone()],
                ..hook(HookKind::Mutating, name, mutate, rules(kinds, &["CREATE", "UPDATE"]))
            },
            Hook {
                object_selector: with_queue_label("DoesNotExist"),
                match_conditions: vec![not_ours.clone()],
                failure_policy: FailurePolicy::Ignore,
                ..hook(HookKind::Mutating, &format!("unlabelled-{name}"), mutate, rules(kinds, &["CREATE"]))
            },
            Hook {
                object_selector: with_queue_label("Exists"),
                ..hook(HookKind::Validating, name, validate, rules(kinds, &["UPDATE"]))
            },
        ]
    };
    let mut hooks = by_label("jobs", &[Kind::Job], MUTATE_JOB, VALIDATE_JOB);
    hooks.extend(by_label("training", &Framework::ALL.map(Kind::Training), MUTATE_TRAINING, VALIDATE_TRAINING));
    hooks.extend([
        Hook {
            object_selector: with_label(names::KNOWN_AS_LABEL, "Exists"),
            ..hook(HookKind::Mutating, "host-names", MUTATE_HOST_NAME, vec![Hook::rule(Resource::PODS, &["CREATE"])])
        },
        hook(HookKind::Mutating, "appwrappers", MUTATE_WRAPPER, rules(WRAPPERS, &["CREATE", "UPDATE"])),
        hook(HookKind::Validating, "appwrappers", VALIDATE_WRAPPER, rules(WRAPPERS, &["CREATE", "UPDATE"])),
    ]);
    hooks.extend(unqueued::hooks());
    hooks
}

fn rules(kinds: &[Kind], operations: &[&str]) -> Vec<RuleWithOperations> {
    // A wrapper is read at whichever version it comes in. The API server converts the others.
    let any_version = |kind: &Kind| Resource { version: "*".into(), ..kind.resource() };
    let resources = kinds.iter().map(|kind| if kind.is_wrapper() { any_version(kind) } else { kind.resource() });
    resources.map(|resource| Hook::rule(resource, operations)).collect()
}

fn with_label(key: &str, operator: &str) -> Option<LabelSelector> {
    let requirement = LabelSelectorRequirement { key: key.into(), operator: operator.into(), values: None };
    Some(LabelSelector { match_expressions: Some(vec![requirement]), match_labels: None })
}

/// Serves the [`hooks`], and the conversion of Kueue's objects.
pub fn router(queue: Arc<Queue>) -> Router {
    let route = |check: Check| post(move |State(queue): State<Arc<Queue>>, call: HookCall| answer(queue, check, call));
    Router::new()
        .route(MUTATE_JOB, route(Check::MutateJob))
        .route(VALIDATE_JOB, route(Check::ValidateJob))
        .route(MUTATE_TRAINING, route(Check::MutateTraining))
        .route(VALIDATE_TRAINING, route(Check::ValidateTraining))
        .route(MUTATE_HOST_NAME, route(Check::MutateHostName))
        .route(MUTATE_WRAPPER, route(Check::MutateWrapper))
        .route(VALIDATE_WRAPPER, route(Check::ValidateWrapper))
        .route(unqueued::PATH, route(Check::ValidateGpus))
        // A failure and not a refusal, so that the hook which fails open does.
        .route_layer(from_fn_with_state(queue.clone(), require_sync))
        .route(CONVERSION_PATH, post(kueue::convert))
        .with_state(queue)
}

#[derive(Clone, Copy)]
enum Check {
    MutateJob,
    ValidateJob,
    MutateTraining,
    ValidateTraining,
    MutateHostName,
    MutateWrapper,
    ValidateWrapper,
    ValidateGpus,
}

async fn answer(queue: Arc<Queue>, check: Check, mut call: HookCall) -> Response {
    let mut review = Review {
        user: Identity::from(&call.user),
        namespace: call.namespace.clone(),
        object: call.object.clone(),
        old: call.old.take(),
        warnings: Vec::new(),
    };
    let verdict = match check {
        _ if !call.object.is_object() => Err("the request holds no object".to_owned()),
        Check::MutateJob => job::mutate(&queue, &mut review),
        Check::ValidateJob => job::validate(&queue, &review),
        Check::MutateTraining => training::mutate(&queue, &mut review),
        Check::ValidateTraining => training::validate(&queue, &review),
        Check::MutateHostName => {
            host_names::restore(&mut review.object);
            Ok(())
        }
        Check::MutateWrapper => wrapper::mutate(&queue, &mut review).await,
        Check::ValidateWrapper => wrapper::validate(&queue, &mut review),
        Check::ValidateGpus => unqueued::validate(&queue, &review).await,
    };
    call.warn(review.warnings);
    call.answer(verdict.map(|()| review.object))
}
