//! The API that the pages call. `web/src/api/console-types.ts` has the shape of each answer.

mod bastions;
mod bookings;
mod calendar;
mod fleet;
mod job_page;
mod jobs;
mod permissions;
mod schedules;
mod sign_in;
mod sweeps;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{any, delete, get, post};
use roadstead_access::{Action, Identity};
use roadstead_api::Reservation;
use roadstead_api::bastion::BastionConnection;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::kueue::LocalQueue;
use roadstead_api::live::{self, ReservationReview};
use roadstead_api::schedule::{Schedule, ScheduleRun};
use roadstead_api::sweep::Sweep;
use roadstead_runtime::{ObjectKey, Propagation, Resource, Rights, Scope, Watches};
use serde::{Deserialize, Serialize};

pub use self::jobs::JobLists;
use crate::Console;
use crate::failure::{self, Failure, Result};
use crate::shelf::Shelf;

/// Enough for a Kubernetes token with many groups.
const LARGEST_BODY: usize = 64 << 10;

type Shared = State<Arc<Console>>;

pub fn router() -> Router<Arc<Console>> {
    let routes = [
        ("config", get(sign_in::config)),
        ("session", get(sign_in::session).delete(sign_in::sign_out)),
        ("sign-in/token", post(sign_in::by_token)),
        ("sign-in/link", post(sign_in::by_link)),
        ("sign-in/oidc/start", post(sign_in::leave_for_provider)),
        ("sign-in/oidc", post(sign_in::by_provider)),
        ("namespaces", get(permissions::namespaces)),
        ("rights", get(permissions::rights)),
        ("clusters", get(fleet::clusters)),
        ("quotas", get(fleet::quotas)),
        ("queues", get(fleet::queues)),
        ("usage", get(fleet::usage)),
        ("jobs", get(jobs::list)),
        ("jobs/{namespace}/{name}", get(jobs::get).delete(jobs::cancel)),
        ("jobs/{namespace}/{name}/log", get(jobs::log)),
        ("sweeps/{namespace}/{name}/retry", post(sweeps::retry)),
        ("calendar", get(calendar::get)),
        ("reservations", post(bookings::book)),
        ("reservations/{namespace}/{name}", delete(bookings::cancel)),
        ("schedules", get(schedules::list)),
        ("schedules/{namespace}/{name}/run", post(schedules::run)),
        ("bastions", get(bastions::list)),
        ("bastions/{namespace}/{name}", delete(bastions::cut)),
        ("bastion-connections/{namespace}/{name}", delete(bastions::cut_connection)),
        ("{*unknown}", any(async || Failure::not_found("the console's API has no such path"))),
    ];
    (routes.into_iter())
        .fold(Router::new(), |router, (path, handler)| router.route(&format!("/console/api/{path}"), handler))
        .route_layer(DefaultBodyLimit::max(LARGEST_BODY))
        .route_layer(map_response(finish))
}

pub fn rights() -> Rights {
    let edited = |verbs: &[&'static str]| [Rights::READ, verbs].concat();
    let jobs = jobs::kinds().into_iter().fold(Rights::new(), |rights, (_, kind)| rights.allow(&kind, &["delete"]));
    jobs.allow(&Resource::of::<Sweep>(), &["get", "patch"])
        .allow(&Resource::of::<Reservation>(), &edited(&["create", "delete"]))
        .allow(&Resource::of::<ReservationReview>(), &["create"])
        .allow(&Resource::of::<Schedule>(), &edited(&["patch"]))
        .allow(&Resource::of::<ScheduleRun>(), Rights::READ)
        .allow(&Resource::of::<Bastion>(), &edited(&["delete"]))
        .allow(&Resource::of::<BastionConnection>(), &edited(&["delete"]))
        .allow(&Resource::of::<LocalQueue>(), Rights::READ)
        .allow(&Resource::NAMESPACES, Rights::READ)
        .allow_group(live::GROUP, &["queuedjobs", "queuedjobs/log"], &["get", "list"])
        .allow_group(live::GROUP, &["calendars", "clusters", "quotas", "usagereports"], &["list"])
}

/// The stored kinds that pages show.
pub struct Shelves {
    namespaces: Shelf<Named>,
    queues: Shelf<LocalQueue>,
    reservations: Shelf<Reservation>,
    schedules: Shelf<Schedule>,
    runs: Shelf<ScheduleRun>,
    bastions: Shelf<Bastion>,
    connections: Shelf<BastionConnection>,
}

/// An object of which only the name is wanted.
#[derive(Deserialize, PartialEq)]
struct Named {}

impl Shelves {
    pub fn new(watches: &Watches) -> Self {
        Self {
            namespaces: Shelf::new(watches, Scope::all(Resource::NAMESPACES).metadata_only()),
            queues: Shelf::new(watches, Scope::all(Resource::of::<LocalQueue>())),
            reservations: Shelf::new(watches, Scope::all(Resource::of::<Reservation>())),
            schedules: Shelf::new(watches, Scope::all(Resource::of::<Schedule>())),
            runs: Shelf::new(watches, Scope::all(Resource::of::<ScheduleRun>())),
            bastions: Shelf::new(watches, Scope::all(Resource::of::<Bastion>())),
            connections: Shelf::new(watches, Scope::all(Resource::of::<BastionConnection>())),
        }
    }
}

/// The query of a list.
#[derive(Deserialize)]
struct Within {
    /// Empty means all that the person may see.
    #[serde(default)]
    namespace: String,
}

/// The query of a deletion.
#[derive(Deserialize)]
struct Exactly {
    uid: Option<String>,
}

/// Names an object in an answer.
#[derive(Serialize)]
struct Reference {
    namespace: String,
    name: String,
    uid: Option<String>,
}

impl Reference {
    fn new(ObjectKey { namespace, name }: ObjectKey, uid: Option<&String>) -> Self {
        Self { namespace, name, uid: uid.cloned() }
    }
}

#[derive(Serialize)]
struct Condition {
    ok: bool,
    reason: String,
    message: String,
}

impl Condition {
    fn new(status: &str, reason: &str, message: &str) -> Self {
        Self { ok: status == "True", reason: reason.to_owned(), message: message.to_owned() }
    }
}

fn on(verb: &str, resource: &Resource, key: &ObjectKey) -> Action {
    Action::new(verb, resource).in_namespace(&key.namespace).named(&key.name)
}

/// Deletes an object, if `user` may. It is no error if it is gone already.
async fn remove(
    console: &Console,
    user: &Identity,
    resource: &Resource,
    key: &ObjectKey,
    uid: Option<&str>,
) -> Result<StatusCode> {
    let action = on("delete", resource, key);
    console.gate.require(user, action.clone()).await?;
    console.hub.delete(resource, key, uid, Propagation::Background).await?;
    record(user, &action);
    Ok(StatusCode::NO_CONTENT)
}

/// The hub's audit log names only the console's account, so this is where a write's person is on record.
fn record(user: &Identity, action: &Action) {
    tracing::info!(user = ?user.username, action = ?action.to_string(), "done for a user of the console");
}

async fn finish(response: Response) -> Response {
    let mut response = failure::reshape(response).await;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
