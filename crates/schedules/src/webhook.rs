//! What the API server asks before it stores a Schedule: whether its author may do what it does.
//!
//! The hook fails closed. It is not called for an edit that only suspends or relabels, so a schedule can be stopped
//! while Roadstead is down. A mistake in the spec is a warning here, and a condition on the object.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use roadstead_access::{Authority, Identity, Verdict, delegation};
use roadstead_api::names::{AUTHOR_ANNOTATION, SEAL_ANNOTATION};
use roadstead_api::schedule::{RUN_NOW_ANNOTATION, Schedule, ScheduleSpec};
use roadstead_runtime::{Hook, HookKind, Resource};
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::authority;
use crate::definition::Rules;

const PATH: &str = "/mutate-roadstead-dev-v1alpha1-schedule";

type Review = AdmissionReview<DynamicObject>;

/// The hooks to register.
pub fn hooks() -> Vec<Hook> {
    let resource = Resource::of::<Schedule>();
    let changes = |key| {
        let [new, old] = ["object", "oldObject"].map(|it| format!("{it}.metadata.?annotations[?'{key}'].orValue('')"));
        format!("{new} != {old}")
    };
    let only_suspends = "object.spec.?suspend.orValue(false) && \
        object.spec.all(k, k == 'suspend' || (k in oldObject.spec && object.spec[k] == oldObject.spec[k])) && \
        oldObject.spec.all(k, k in object.spec)";
    let expression = format!(
        "request.operation == 'CREATE' || {} || {} || {} || !(object.spec == oldObject.spec || ({only_suspends}))",
        changes(RUN_NOW_ANNOTATION),
        changes(SEAL_ANNOTATION),
        changes(AUTHOR_ANNOTATION)
    );
    vec![Hook {
        kind: HookKind::Mutating,
        name: "schedules.schedules.roadstead.dev".to_owned(),
        path: PATH.to_owned(),
        rules: vec![RuleWithOperations {
            api_groups: Some(vec![resource.group.into()]),
            api_versions: Some(vec![resource.version.into()]),
            resources: Some(vec![resource.plural.into()]),
            operations: Some(vec!["CREATE".to_owned(), "UPDATE".to_owned()]),
            scope: Some("Namespaced".to_owned()),
        }],
        match_conditions: vec![MatchCondition { name: "causes-work".to_owned(), expression }],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`]. The seal must be the one that the scheduler was started with.
pub fn router(authority: Authority) -> Router {
    Router::new().route(PATH, post(answer)).with_state(authority)
}

async fn answer(State(authority): State<Authority>, Json(review): Json<Review>) -> Json<Review> {
    let request: AdmissionRequest<DynamicObject> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    let (mut response, submitted) = (AdmissionResponse::from(&request), json!(request.object));
    let (mut sealed, old) = (submitted.clone(), request.old_object.as_ref().map(|old| json!(old)));
    let stamped = authority.authors.stamp(&Identity::from(&request.user_info), &mut sealed, old.as_ref());
    let response = match stamped.and(authorize(&authority, &request, &submitted).await) {
        Err(refusal) => response.deny(refusal),
        Ok((spec, seal)) => {
            let annotations = json!({SEAL_ANNOTATION: seal, delegation::ANNOTATION: null});
            json_patch::merge(&mut sealed, &json!({"metadata": {"annotations": annotations}}));
            response.warnings = warning(&spec).map(|warning| vec![warning]);
            let patch = json_patch::diff(&submitted, &sealed);
            response.clone().with_patch(patch).unwrap_or_else(|error| response.deny(error))
        }
    };
    Json(response.into_review())
}

/// The spec and its seal, or a sentence that tells the user why they are refused.
async fn authorize(
    authority: &Authority,
    request: &AdmissionRequest<DynamicObject>,
    object: &Value,
) -> Result<(ScheduleSpec, String), String> {
    let spec = ScheduleSpec::deserialize(&object["spec"]).map_err(|error| format!("`spec`: {error}"))?;
    let old = json!(request.old_object);
    if let Some(seal) = kept_seal(&old, object) {
        return Ok((spec, seal));
    }
    let (caller, namespace) = (Identity::from(&request.user_info), request.namespace.as_deref().unwrap_or_default());
    let author = delegation::requester(&authority.reviewer, caller, object, &old).await?;
    for action in authority::actions(namespace, &spec) {
        let verdict = authority.reviewer.may(&author, &action).await;
        if let Verdict::Denied(cause) = verdict.map_err(|error| format!("cannot check the author's rights: {error}"))? {
            return Err(format!("a schedule may do only what its author may, and {cause}"));
        }
    }
    let seal = authority::seal_of(&authority.seal, namespace, &spec);
    Ok((spec, seal))
}

/// An edit that causes no work needs no right, and cannot lose the seal, though `kubectl replace` leaves it out.
fn kept_seal(old: &Value, new: &Value) -> Option<String> {
    let mut suspended = old["spec"].clone();
    json_patch::merge(&mut suspended, &json!({"suspend": true}));
    let [old_notes, new_notes] = [old, new].map(|object| &object["metadata"]["annotations"]);
    let asks_for_a_run = new_notes.get(RUN_NOW_ANNOTATION).is_some_and(|it| *it != old_notes[RUN_NOW_ANNOTATION]);
    let causes_work = asks_for_a_run || (new["spec"] != old["spec"] && new["spec"] != suspended);
    old_notes[SEAL_ANNOTATION].as_str().filter(|_| !causes_work).map(str::to_owned)
}

fn warning(spec: &ScheduleSpec) -> Option<String> {
    let now = Timestamp::now();
    match Rules::of_spec(spec, "", now) {
        Err(problem) => Some(format!("the schedule will not run: {}", problem.message)),
        Ok(rules) if rules.calendar.next_after(now).is_none() => {
            Some("the schedule will not run: no date in the next five years matches".to_owned())
        }
        Ok(rules) => rules.advice.map(str::to_owned),
    }
}
