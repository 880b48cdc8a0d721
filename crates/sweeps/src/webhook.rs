//! What the API server asks before it stores a Sweep: who its author is, and whether they may create its Jobs.
//!
//! The hook fails closed. It is not called for an edit that only suspends or relabels, so a sweep can be stopped while
//! Roadstead is down.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use roadstead_access::{Action, Authority, Authors, Identity, Verdict};
use roadstead_api::sweep::{IndexSet, Sweep, SweepSpec};
use roadstead_runtime::{Hook, HookKind, Resource};
use serde::Deserialize as _;
use serde_json::{Value, json};

const PATH: &str = "/mutate-roadstead-dev-v1alpha1-sweep";

type Review = AdmissionReview<DynamicObject>;

/// The hooks to register.
pub fn hooks() -> Vec<Hook> {
    let resource = Resource::of::<Sweep>();
    let only_suspends = "object.spec.?suspend.orValue(false) && \
        object.spec.all(k, k == 'suspend' || (k in oldObject.spec && object.spec[k] == oldObject.spec[k])) && \
        oldObject.spec.all(k, k in object.spec)";
    let expression = format!("{} || !(object.spec == oldObject.spec || ({only_suspends}))", Authors::EDITED);
    vec![Hook {
        kind: HookKind::Mutating,
        name: "sweeps.queue.roadstead.dev".to_owned(),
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

/// Serves the [`hooks`].
pub fn router(authority: Authority) -> Router {
    Router::new().route(PATH, post(answer)).with_state(authority)
}

async fn answer(State(authority): State<Authority>, Json(review): Json<Review>) -> Json<Review> {
    let request: AdmissionRequest<DynamicObject> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    let (response, submitted) = (AdmissionResponse::from(&request), json!(request.object));
    let response = match authorize(&authority, &request, submitted.clone()).await {
        Ok(stamped) => {
            let patch = json_patch::diff(&submitted, &stamped);
            response.clone().with_patch(patch).unwrap_or_else(|error| response.deny(error))
        }
        Err(refusal) => response.deny(refusal),
    };
    Json(response.into_review())
}

/// The sweep with its author, or a sentence that tells the user why they are refused.
async fn authorize(
    authority: &Authority,
    request: &AdmissionRequest<DynamicObject>,
    mut object: Value,
) -> Result<Value, String> {
    let (user, old) = (Identity::from(&request.user_info), request.old_object.as_ref().map(|old| json!(old)));
    authority.authors.stamp(&user, &mut object, old.as_ref())?;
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
        let action =
            Action::new("create", &Resource::JOBS).in_namespace(request.namespace.as_deref().unwrap_or_default());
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
