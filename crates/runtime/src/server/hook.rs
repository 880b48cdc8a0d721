//! Admission webhooks: what the API server is to ask about, one of its questions, and the answer.

use axum::{
    Json,
    extract::{FromRequest, Request},
    response::{IntoResponse, Response},
};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MatchCondition, RuleWithOperations},
        authentication::v1::UserInfo,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Resource;

/// Whether a webhook may change objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HookKind {
    /// It may answer with a patch.
    Mutating,
    /// It only allows or denies.
    #[default]
    Validating,
}

/// What the API server does with a request when the webhook does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum FailurePolicy {
    /// It refuses the request.
    #[default]
    Fail,
    /// It lets the request through.
    Ignore,
}

/// One admission webhook. It must have no side effects, since it is also called for dry runs.
#[derive(Clone, Debug, Default)]
pub struct Hook {
    /// Mutating or validating.
    pub kind: HookKind,
    /// A DNS name of at least three parts, which users see in refusals.
    pub name: String,
    /// Its route, with the leading slash.
    pub path: String,
    /// The requests that it is about.
    pub rules: Vec<RuleWithOperations>,
    /// Narrows those by the object's labels.
    pub object_selector: Option<LabelSelector>,
    /// Narrows those by the namespace's labels.
    pub namespace_selector: Option<LabelSelector>,
    /// Narrows those by CEL expressions.
    pub match_conditions: Vec<MatchCondition>,
    /// What happens while we are down.
    pub failure_policy: FailurePolicy,
}

impl Hook {
    /// A match condition for the updates that change `spec`, other than by setting `spec.suspend`.
    pub const SPEC_EDITED: &str = "!(object.spec == oldObject.spec || (object.spec.?suspend.orValue(false) && \
        object.spec.all(k, k == 'suspend' || (k in oldObject.spec && object.spec[k] == oldObject.spec[k])) && \
        oldObject.spec.all(k, k in object.spec)))";

    /// A rule for `operations`, such as `CREATE`, on a namespaced kind.
    pub fn rule(resource: Resource, operations: &[&str]) -> RuleWithOperations {
        RuleWithOperations {
            api_groups: Some(vec![resource.group.into()]),
            api_versions: Some(vec![resource.version.into()]),
            resources: Some(vec![resource.plural.into()]),
            operations: Some(operations.iter().map(|&operation| operation.to_owned()).collect()),
            scope: Some("Namespaced".to_owned()),
        }
    }

    /// A match condition.
    pub fn condition(name: &str, expression: impl Into<String>) -> MatchCondition {
        MatchCondition { name: name.to_owned(), expression: expression.into() }
    }
}

/// One write that the API server asks about. A handler takes it as its last argument, and returns one of its answers.
pub struct HookCall {
    /// Who writes.
    pub user: UserInfo,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// The object as it was submitted.
    pub object: Value,
    /// Absent when the object is being created.
    pub old: Option<Value>,
    response: AdmissionResponse,
}

impl HookCall {
    /// Adds sentences that the user sees, whatever the answer is.
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            self.response.warnings.get_or_insert_default().push(warning);
        }
    }

    /// Answers with the object as it is to be stored, or with a sentence that tells the user why it is refused.
    pub fn answer(self, outcome: Result<Value, String>) -> Response {
        match outcome.map(|object| json_patch::diff(&self.object, &object)) {
            Ok(patch) => self.allow_with(patch),
            Err(refusal) => reply(self.response.deny(refusal)),
        }
    }

    /// Lets the write through as it is.
    pub fn allow(self) -> Response {
        reply(self.response)
    }

    /// Lets the write through, changed by `patch`.
    pub fn allow_with(self, patch: json_patch::Patch) -> Response {
        if patch.is_empty() {
            return self.allow();
        }
        reply(self.response.clone().with_patch(patch).unwrap_or_else(|error| self.response.deny(error)))
    }

    /// Refuses the write, with the status code and reason that its client is to see.
    pub fn refuse_as(self, code: u16, reason: &str, refusal: impl ToString) -> Response {
        let mut response = self.response.deny(refusal);
        (response.result.code, response.result.reason) = (code, reason.to_owned());
        reply(response)
    }
}

impl<S: Send + Sync> FromRequest<S> for HookCall {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let review = Json::<AdmissionReview<DynamicObject>>::from_request(request, state).await;
        let Json(review) = review.map_err(IntoResponse::into_response)?;
        let request: AdmissionRequest<DynamicObject> = match review.try_into() {
            Ok(request) => request,
            Err(error) => return Err(reply(AdmissionResponse::invalid(error))),
        };
        Ok(Self {
            response: AdmissionResponse::from(&request),
            object: json!(request.object),
            old: request.old_object.map(|old| json!(old)),
            user: request.user_info,
            namespace: request.namespace.unwrap_or_default(),
            subresource: request.sub_resource,
        })
    }
}

/// An answer has the version of its question.
fn reply(response: AdmissionResponse) -> Response {
    Json(response.into_review()).into_response()
}
