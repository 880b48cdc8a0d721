//! The web console's server: its pages, sign-in and the API that the pages call. The pages themselves are in `web/`.
//!
//! ```text
//! browser ─▶ /console/      pages ─▶ the binary
//!         ─▶ /console/api/  sessions ─▶ gate ─▶ watches, the live API, writes ─▶ hub
//!         ─▶ anything else  the labs API, where this process runs it
//! ```
//!
//! - The hub's RBAC decides everything. The console reads and writes under its own account, and first asks the hub
//!   whether the person may. It cannot impersonate anybody.
//! - A session's secret travels only in the `Authorization` header. Cookies ignore ports, so a lab machine's pages on
//!   the same host could ride one.
//! - A replica keeps nothing but caches, so any number can serve at once.

#![warn(missing_docs)]

mod api;
mod failure;
mod gate;
mod labs;
mod live;
mod memo;
mod oidc;
mod pages;
mod secret;
mod sessions;
mod shelf;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::{REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::get;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::rbac::v1::RoleBinding;
use roadstead_access::{Authenticator, Identity, delegation};
use roadstead_api::console::SignIn;
use roadstead_runtime::{Connection, Resource, Rights, Shutdown, Watches};

use crate::gate::Gate;
pub use crate::labs::Labs;
pub use crate::oidc::{Mapping, Provider, ProviderOptions};
use crate::sessions::{Proof, Sessions};

/// Where the console is served.
pub const ROOT: &str = "/console/";

const TIDY_PERIOD: Duration = Duration::from_secs(300);

/// How the console behaves.
pub struct Options {
    /// Where sessions are kept.
    pub namespace: String,
    /// How long a sign-in lasts.
    pub session_lifetime: Duration,
    /// A folder to serve the pages from, in place of this build's.
    pub pages: Option<PathBuf>,
    /// Absent if nobody signs in by OpenID Connect.
    pub provider: Option<Provider>,
    /// Absent if labs is off.
    pub labs: Option<Labs>,
}

/// What all requests share.
struct Console {
    hub: Connection,
    sessions: Sessions,
    session_lifetime: Duration,
    gate: Gate,
    shelves: api::Shelves,
    jobs: api::JobLists,
    files: pages::Files,
    provider: Option<Provider>,
    labs: Option<Labs>,
}

/// The routes under [`ROOT`], and a redirect to it from `/`. They can be given a fallback.
pub fn router(watches: &Watches, shutdown: &Shutdown, options: Options) -> Router {
    let Options { namespace, session_lifetime, pages, provider, labs } = options;
    let hub = watches.connection().unfenced();
    let console = Arc::new(Console {
        sessions: Sessions::new(&hub, &namespace),
        gate: Gate::new(watches),
        shelves: api::Shelves::new(watches),
        jobs: api::JobLists::default(),
        files: pages::Files::new(pages),
        hub,
        session_lifetime,
        provider,
        labs,
    });
    shutdown.spawn_cancellable(tidy(console.clone()));
    let home = get(async || Redirect::temporary(ROOT));
    Router::new()
        .route("/", home.clone())
        .route("/console", home)
        .route(ROOT, get(pages::serve))
        .route("/console/{*page}", get(pages::serve))
        .merge(api::router())
        .route_layer(map_response(harden))
        .with_state(console)
}

/// What [`router`] needs, given the namespace of its sessions.
pub fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow(&sessions::resource(), &["get", "list", "create", "patch", "delete"])
        .within(namespace)
        .allow(&Resource::of::<SubjectAccessReview>(), &["create"])
        .allow(&Resource::of::<RoleBinding>(), Rights::READ)
        .and(Authenticator::rights())
        .and(delegation::rights())
        .and(api::rights())
}

/// Makes a link that signs `user` in once, if it is opened within `lifetime`. Returns what follows the origin.
///
/// `hub` must be allowed to create ConsoleSessions in `namespace`.
pub async fn link(
    hub: &Connection,
    namespace: &str,
    user: Identity,
    labs_email: Option<String>,
    lifetime: Duration,
) -> anyhow::Result<String> {
    let proof = Proof { user, via: SignIn::Link, labs_email, token: None };
    let link = Sessions::new(hub, namespace).make_link(proof, lifetime).await;
    // A browser sends a fragment to no server, so the secret reaches no proxy's log.
    Ok(format!("{ROOT}#link={}", link.map_err(|failure| anyhow::anyhow!(failure.message))?.reveal()))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // A machine's page that was opened in a tab of its own gets no handle on ours.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Every replica does this, since deleting a session twice does no harm.
async fn tidy(console: Arc<Console>) {
    loop {
        tokio::time::sleep(TIDY_PERIOD).await;
        console.jobs.prune();
        if let Err(failure) = console.sessions.remove_expired().await {
            tracing::debug!("expired sessions are left: {}", failure.message);
        }
    }
}
