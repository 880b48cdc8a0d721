//! The live API: positions, estimates, explanations, calendars and logs, answered from memory through the hub's API server.
//!
//! Each answer about a job takes the right that the caller would need to learn it from the hub: `get` or `list` on the
//! job, and `get` on `pods/log`. So users need no rights of their own in this group, nor any in the members.

mod calendar;
mod estimate;
mod explanation;
mod fairness;
mod fleet;
mod jobs;
mod kept;
mod loans;
mod logs;
mod reviews;
mod sweeps;
mod usage;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use roadstead_access::{Action, Identity, Verdict};
use roadstead_api::live::{GROUP, PATH, VERSION};
use roadstead_api::{Quantities, Quantity};
use roadstead_planner::{Resources, quantity};
use roadstead_runtime::{AggregatedApi, ApiError, Rights};
use serde_json::{Value, json};

pub(crate) use self::jobs::as_stored;
pub(crate) use self::loans::announce_loans;
use crate::Queue;

/// What to register.
pub const API: AggregatedApi = AggregatedApi { group: GROUP, version: VERSION };

/// What every authenticated user should be granted, so that the API server passes their questions on.
pub fn user_rights() -> Rights {
    Rights::new().allow_group(
        GROUP,
        &["queuedjobs", "queuedjobs/log", "calendars", "usagereports", "clusters", "quotas", "unqueueduses"],
        &["get", "list"],
    )
}

/// Serves the API. Its handlers need an [`Identity`], so put it behind the front proxy's check.
pub fn router(queue: Arc<Queue>) -> Router {
    let jobs = format!("{PATH}/namespaces/{{namespace}}/queuedjobs");
    Router::new()
        .route(&format!("{PATH}/queuedjobs"), get(jobs::list_all))
        .route(&jobs, get(jobs::list))
        .route(&format!("{jobs}/{{name}}"), get(jobs::get))
        .route(&format!("{jobs}/{{name}}/log"), get(logs::get))
        .route(&format!("{PATH}/calendars"), get(calendar::list_all))
        .route(&format!("{PATH}/namespaces/{{namespace}}/calendars"), get(calendar::list))
        .route(&format!("{PATH}/namespaces/{{namespace}}/reservationreviews"), post(reviews::create))
        .route(&format!("{PATH}/usagereports"), get(usage::list_all))
        .route(&format!("{PATH}/namespaces/{{namespace}}/usagereports"), get(usage::list))
        .route(&format!("{PATH}/clusters"), get(fleet::clusters))
        .route(&format!("{PATH}/quotas"), get(fleet::quotas))
        .route(&format!("{PATH}/unqueueduses"), get(fairness::all_unqueued))
        .route(&format!("{PATH}/namespaces/{{namespace}}/unqueueduses"), get(fairness::unqueued))
        .route_layer(from_fn_with_state(queue.clone(), require_sync))
        .route(PATH, get(discovery))
        .with_state(queue)
}

async fn discovery() -> Json<Value> {
    let resource = |name: &str, kind: &str, namespaced: bool, verbs: &[&str]| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": verbs});
    Json(json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": format!("{GROUP}/{VERSION}"),
        "resources": [
            resource("queuedjobs", "QueuedJob", true, &["get", "list"]),
            resource("queuedjobs/log", "QueuedJob", true, &["get"]),
            resource("calendars", "Calendar", true, &["list"]),
            resource("reservationreviews", "ReservationReview", true, &["create"]),
            resource("usagereports", "UsageReport", true, &["list"]),
            resource("clusters", "Cluster", false, &["list"]),
            resource("quotas", "Quota", false, &["list"]),
            resource("unqueueduses", "UnqueuedUse", true, &["list"]),
        ],
    }))
}

/// Answers 503 until every job is loaded.
pub(crate) async fn require_sync(State(queue): State<Arc<Queue>>, request: Request, next: Next) -> Response {
    if queue.is_synced() {
        return next.run(request).await;
    }
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, "Roadstead is starting; try again in a moment").into_response()
}

/// An answer in the shape of the API server's own refusals.
struct Failure {
    code: StatusCode,
    message: String,
    /// The job that was asked about.
    name: Option<String>,
}

impl Failure {
    fn new(code: StatusCode, message: impl Into<String>) -> Failure {
        Failure { code, message: message.into(), name: None }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure::new(StatusCode::BAD_GATEWAY, format!("cannot ask the hub: {}", error.message()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": self.code.canonical_reason().unwrap_or_default().replace(' ', ""),
            "message": self.message,
            "details": {"group": GROUP, "name": self.name},
        });
        (self.code, Json(status)).into_response()
    }
}

/// Fails unless `user` may do `action`.
async fn authorize(queue: &Queue, user: &Identity, action: Action) -> Result<(), Failure> {
    let unavailable = |message: String| Failure::new(StatusCode::SERVICE_UNAVAILABLE, message);
    let authority = queue.authority.as_ref().ok_or_else(|| unavailable("Roadstead's webhooks are off".to_owned()))?;
    match authority.reviewer.may(user, &action).await {
        Ok(Verdict::Allowed) => Ok(()),
        Ok(Verdict::Denied(message)) => Err(Failure::new(StatusCode::FORBIDDEN, message)),
        Err(error) => Err(unavailable(format!("cannot check the caller's rights: {error}"))),
    }
}

/// Whether `user` may do `action`. Only a review that failed is an error.
async fn may(queue: &Queue, user: &Identity, action: Action) -> Result<bool, Failure> {
    match authorize(queue, user, action).await {
        Err(failure) if failure.code != StatusCode::FORBIDDEN => Err(failure),
        verdict => Ok(verdict.is_ok()),
    }
}

fn amount(resource: &str, amount: u64) -> Quantity {
    Quantity(quantity::format(resource, amount))
}

fn amounts(resources: &Resources) -> Quantities {
    resources.iter().map(|(resource, count)| (resource.to_owned(), amount(resource, count))).collect()
}

fn instant(time: roadstead_planner::Time) -> Option<Time> {
    jiff::Timestamp::from_millisecond(time.0).ok().map(Time)
}

fn named(name: String) -> ObjectMeta {
    ObjectMeta { name: Some(name), ..ObjectMeta::default() }
}
