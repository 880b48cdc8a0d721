//! What the API server asks before it stores a Schedule: whether its author may do what it does.
//!
//! The hook fails closed. It is not called for an edit that only suspends or relabels, so a schedule can be stopped
//! while Roadstead is down. A mistake in the spec is a warning here, and a condition on the object.

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use jiff::Timestamp;
use roadstead_access::{Authority, Identity, Verdict, delegation};
use roadstead_api::names::{AUTHOR_ANNOTATION, SEAL_ANNOTATION};
use roadstead_api::schedule::{RUN_NOW_ANNOTATION, Schedule, ScheduleSpec};
use roadstead_runtime::{Hook, HookCall, HookKind, Resource};
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::authority;
use crate::definition::Rules;

const PATH: &str = "/mutate-roadstead-dev-v1alpha1-schedule";

/// The hooks to register.
pub fn hooks() -> Vec<Hook> {
    let changes = |key| {
        let [new, old] = ["object", "oldObject"].map(|it| format!("{it}.metadata.?annotations[?'{key}'].orValue('')"));
        format!("{new} != {old}")
    };
    let expression = format!(
        "request.operation == 'CREATE' || {} || {} || {} || {}",
        changes(RUN_NOW_ANNOTATION),
        changes(SEAL_ANNOTATION),
        changes(AUTHOR_ANNOTATION),
        Hook::SPEC_EDITED
    );
    vec![Hook {
        kind: HookKind::Mutating,
        name: "schedules.schedules.roadstead.dev".to_owned(),
        path: PATH.to_owned(),
        rules: vec![Hook::rule(Resource::of::<Schedule>(), &["CREATE", "UPDATE"])],
        match_conditions: vec![Hook::condition("causes-work", expression)],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`]. The seal must be the one that the scheduler was started with.
pub fn router(authority: Authority) -> Router {
    Router::new().route(PATH, post(answer)).with_state(authority)
}

async fn answer(State(authority): State<Authority>, mut call: HookCall) -> Response {
    let mut sealed = call.object.clone();
    let stamped = authority.authors.stamp(&Identity::from(&call.user), &mut sealed, call.old.as_ref());
    let outcome = stamped.and(authorize(&authority, &call).await).map(|(spec, seal)| {
        let annotations = json!({SEAL_ANNOTATION: seal, delegation::ANNOTATION: null});
        json_patch::merge(&mut sealed, &json!({"metadata": {"annotations": annotations}}));
        call.warn(warning(&spec));
        sealed
    });
    call.answer(outcome)
}

/// The spec and its seal, or a sentence that tells the user why they are refused.
async fn authorize(authority: &Authority, call: &HookCall) -> Result<(ScheduleSpec, String), String> {
    let (object, old) = (&call.object, json!(call.old));
    let spec = ScheduleSpec::deserialize(&object["spec"]).map_err(|error| format!("`spec`: {error}"))?;
    if let Some(seal) = kept_seal(&old, object) {
        return Ok((spec, seal));
    }
    let (caller, namespace) = (Identity::from(&call.user), call.namespace.as_str());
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
