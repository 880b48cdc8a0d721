//! `/healthz` and `/readyz`.
//!
//! Liveness says only that the process answers, since a restart cures no trouble with a cluster. Readiness does not
//! depend on leading: a standby serves webhooks and questions too.

use std::sync::Arc;

use axum::{Router, routing::get};
use http::StatusCode;
use parking_lot::Mutex;

use crate::Shutdown;

type Probe = Box<dyn Fn() -> bool + Send>;

/// The parts of the process that are not ready yet. Clones share them.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Vec<(String, Probe)>>>);

impl Health {
    /// Ready until a part is added, so add one before serving.
    pub fn new() -> Self {
        Self::default()
    }

    /// Holds readiness back until `is_ready` has once returned true. It is called on each probe, and must be quick.
    pub fn wait_for(&self, part: impl Into<String>, is_ready: impl Fn() -> bool + Send + 'static) {
        self.0.lock().push((part.into(), Box::new(is_ready)));
    }

    /// Holds readiness back until the returned value is dropped: over start-up, for one, while parts are being added.
    #[must_use = "the part is ready once this is dropped"]
    pub fn hold(&self, part: &str) -> impl Send + use<> {
        let held = Arc::new(());
        let holder = Arc::downgrade(&held);
        self.wait_for(part, move || holder.strong_count() == 0);
        held
    }

    /// The names of the parts that are not ready.
    pub fn unready(&self) -> Vec<String> {
        let mut parts = self.0.lock();
        parts.retain(|(_, is_ready)| !is_ready());
        parts.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Serves both paths. `/readyz` fails from the moment that `shutdown` is requested.
    pub fn router(&self, shutdown: &Shutdown) -> Router {
        let (health, shutdown) = (self.clone(), shutdown.clone());
        let ready = move || std::future::ready(health.readiness(&shutdown));
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
    }

    fn readiness(&self, shutdown: &Shutdown) -> (StatusCode, String) {
        match self.unready().as_slice() {
            _ if shutdown.is_requested() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".to_owned()),
            [] => (StatusCode::OK, "ok\n".to_owned()),
            parts => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for: {}\n", parts.join(", "))),
        }
    }
}
