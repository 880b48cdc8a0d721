//! What the API server asks before it stores a Sweep: who its author is, and whether they may create its Jobs.
//!
//! The hook fails closed. It is not called for an edit that only suspends or relabels, so a sweep can be stopped while
//! Roadstead is down.

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use roadstead_access::{Action, Authority, Authors, Identity, Verdict};
use roadstead_api::sweep::{IndexSet, Sweep, SweepSpec};
use roadstead_runtime::{Hook, HookCall, HookKind, Resource};
use serde::Deserialize as _;
use serde_json::Value;

const PATH: &str = "/mutate-roadstead-dev-v1alpha1-sweep";

/// The hooks to register.
pub fn hooks() -> Vec<Hook> {
    let expression = format!("{} || {}", Authors::EDITED, Hook::SPEC_EDITED);
    vec![Hook {
        kind: HookKind::Mutating,
        name: "sweeps.queue.roadstead.dev".to_owned(),
        path: PATH.to_owned(),
        rules: vec![Hook::rule(Resource::of::<Sweep>(), &["CREATE", "UPDATE"])],
        match_conditions: vec![Hook::condition("causes-work", expression)],
        ..Hook::default()
    }]
}

/// Serves the [`hooks`].
pub fn router(authority: Authority) -> Router {
    Router::new().route(PATH, post(answer)).with_state(authority)
}

async fn answer(State(authority): State<Authority>, call: HookCall) -> Response {
    let outcome = authorize(&authority, &call).await;
    call.answer(outcome)
}

/// The sweep with its author, or a sentence that tells the user why they are refused.
async fn authorize(authority: &Authority, call: &HookCall) -> Result<Value, String> {
    let (user, mut object, old) = (Identity::from(&call.user), call.object.clone(), call.old.as_ref());
    authority.authors.stamp(&user, &mut object, old)?;
    let spec = SweepSpec::deserialize(&object["spec"]).map_err(|error| format!("`spec`: {error}"))?;
    let before = old.and_then(|old| SweepSpec::deserialize(&old["spec"]).ok());
    if before.is_none() {
        spec.indexes.parse::<IndexSet>().map_err(|error| format!("`spec.indexes`: {error}"))?;
    }
    if before.as_ref().is_some_and(|before| before.job_template != spec.job_template)
        && let Some(author) = Authors::of(&object).filter(|author| *author != user.username)
    {
        return Err(format!("the tasks are charged to `{author}`, so nobody else may edit `spec.jobTemplate`"));
    }
    // Roadstead's other parts have checked the person for whom they ask.
    if before.is_none_or(|before| causes_work(&before, &spec)) && !authority.authors.is_roadstead(&user) {
        let action = Action::new("create", &Resource::JOBS).in_namespace(&call.namespace);
        let verdict = authority.reviewer.may(&user, &action).await;
        if let Verdict::Denied(cause) = verdict.map_err(|error| format!("cannot check the author's rights: {error}"))? {
            return Err(format!("a sweep may do only what its author may, and {cause}"));
        }
    }
    Ok(object)
}

/// Whoever may edit a sweep may hold it back.
fn causes_work(old: &SweepSpec, new: &SweepSpec) -> bool {
    new.job_template != old.job_template
        || new.reruns > old.reruns
        || new.limit() > old.limit()
        || (old.suspend && !new.suspend)
        || old.cancelled.iter().any(|index| !new.cancelled.contains(index))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_edit_that_holds_a_sweep_back_needs_no_right_to_create_jobs() {
        let old = json!({"limit": 5, "suspend": true, "cancelled": "1", "jobTemplate": {"spec": {}}});
        for (edit, needs_right) in [
            (json!({"limit": 4, "cancelled": "1-2"}), false),
            (json!({"limit": null}), true),
            (json!({"suspend": false}), true),
            (json!({"cancelled": "2"}), true),
            (json!({"reruns": 1}), true),
            (json!({"jobTemplate": {"spec": {"parallelism": 2}}}), true),
        ] {
            let mut new = old.clone();
            json_patch::merge(&mut new, &edit);
            let [old, new] = [&old, &new].map(|spec| SweepSpec::deserialize(spec).unwrap());
            assert_eq!(causes_work(&old, &new), needs_right, "{edit}");
        }
    }
}
