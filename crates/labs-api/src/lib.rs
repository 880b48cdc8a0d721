//! The HTTP API of labs, which HobbyFarm's learner and admin UIs speak. `/classroom` is for our own pages.
//!
//! Each route is declared once, in `routes`, with its method, path, permission and a handler whose types say what it
//! takes and gives. `server` derives the router, the permission check and `/openapi.json` from that table.
//!
//! A replica keeps nothing but caches and rate limits, so any number of them can serve at once.

#![warn(missing_docs)]

mod access;
mod availability;
mod limits;
mod marking;
mod property;
mod routes;
mod server;
pub mod setup;
pub mod webhook;

use std::time::Duration;

use axum::Router;
use ipnet::IpNet;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::GROUP;
use roadstead_api::live::ReservationReview;
use roadstead_labs_core::Records;
use roadstead_labs_core::accounts::{self, RBAC_GROUP, Tokens};
use roadstead_runtime::{Metrics, Resource, Rights};

/// How the API behaves.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to answer in the shapes of HobbyFarm 3.0, whose learner UI cannot read the newer ones.
    pub legacy_replies: bool,
    /// Where browsers reach the shell server, as `HOST[:PORT]`, for an Environment that has no `ws_endpoint`.
    pub shell_endpoint: String,
    /// What the names of claims begin with.
    pub claim_prefix: String,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// How long saving an event waits to hear whether its pod machines have room.
    pub booking_wait: Duration,
    /// How long before a class its room is booked from, as the controllers have it. `None` if they book nothing.
    pub booking_lead: Option<Duration>,
    /// Takes every request whose path is not the API's, untouched: no CORS, and no cleaning of the path. It is how the
    /// shell server shares a listener with the API.
    pub fallback: Option<Router>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            legacy_replies: false,
            shell_endpoint: String::new(),
            claim_prefix: "vmc".to_owned(),
            trusted_proxies: Vec::new(),
            booking_wait: Duration::from_secs(8),
            booking_lead: Some(Duration::from_secs(5 * 60)),
            fallback: None,
        }
    }
}

/// Opens the tables that the API reads, and returns its routes. Serve them once `records` is synced.
///
/// The router sees every path, so it cannot be merged with another or given a fallback: use [`Options::fallback`].
pub fn router(records: Records, tokens: Tokens, metrics: &Metrics, options: Options) -> Router {
    accounts::open(&records);
    records.access_codes.open();
    records.one_time_codes.open();
    records.scenarios.open();
    records.courses.open();
    records.quizzes.open();
    records.events.open();
    records.sessions.open();
    records.progress.open();
    records.environments.open();
    records.templates.open();
    records.services.open();
    records.machines.open();
    records.sets.open();
    records.claims.open();
    records.scopes.open();
    records.settings.open();
    server::router(server::Api::new(records, tokens, options), routes::all(), metrics)
}

/// What [`router`], [`Tokens::ensure`], [`setup::start`] and [`webhook::router`] need.
pub fn rights(namespace: &str) -> Rights {
    const EDIT: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
    let edited =
        ["users", "onetimeaccesscodes", "scenarios", "courses", "quizes", "scheduledevents", "virtualmachinetemplates"];
    Rights::new()
        .allow_group(GROUP, &edited, EDIT)
        .allow_group(GROUP, &["environments", "sessions", "progresses"], &["get", "list", "watch", "create", "patch"])
        .allow_group(GROUP, &["sessions/status"], &["patch"])
        .allow_group(GROUP, &["quizevaluations"], &["get", "list", "create", "patch", "delete"])
        .allow_group(GROUP, &["virtualmachineclaims"], &["get", "list", "watch", "create"])
        .allow_group(GROUP, &["virtualmachines"], &["get", "list", "watch", "patch", "delete"])
        .allow_group(GROUP, &["settings"], &["get", "list", "watch", "patch"])
        .allow_group(GROUP, &["accesscodes", "predefinedservices", "virtualmachinesets", "scopes"], Rights::READ)
        .allow(&Resource::of::<Reservation>(), &["list"])
        .allow(&Resource::of::<ReservationReview>(), &["create"])
        .allow_group(RBAC_GROUP, &["roles", "rolebindings"], EDIT)
        // A labs role says `*`, which is more than this account holds. The routes make their own check, of the caller.
        .allow_group(RBAC_GROUP, &["roles"], &["escalate", "bind"])
        .allow_group("", &["secrets"], &["create"])
        .within(namespace)
        .and(accounts::rights(namespace))
        .and(setup::rights(namespace))
        .and(webhook::rights(namespace))
}
