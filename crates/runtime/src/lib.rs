//! What every component needs to be a Kubernetes controller.
//!
//! Objects flow one way: [`Watches`] feed [`Subscriber`]s, which keep compact records and add keys to a [`WorkQueue`],
//! whose workers write through a [`Connection`] that a [`Fence`] closes when leadership ends. Objects travel as
//! [`Raw`] JSON, so that each reader pays only for the fields it names and unknown fields survive.
//!
//! This crate knows nothing of queues, fleets or any other feature.

mod backoff;
mod connection;
mod election;
mod error;
mod events;
mod fence;
mod health;
pub mod logging;
mod metrics;
mod object;
mod resource;
mod rights;
mod server;
mod shutdown;
mod watch;
mod work_queue;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use backoff::Backoff;
pub use connection::{ByteStream, ClientOptions, Connection, Propagation, RateLimit, Trust};
pub use election::{Election, ElectionOptions, Leadership};
pub use error::ApiError;
pub use events::{Events, ObjectRef};
pub use fence::Fence;
pub use health::Health;
pub use metrics::Metrics;
pub use object::{ObjectKey, ParseError, Raw};
pub use resource::{Resource, Scope};
pub use rights::Rights;
pub use server::{
    AggregatedApi, CertificateFiles, Certificates, Endpoint, FailurePolicy, Hook, HookCall, HookKind, PeerCertificates,
    Registration, SelfMade, TlsOptions, TlsServer, serve_http,
};
pub use shutdown::Shutdown;
pub use watch::{Store, Subscriber, Watch, Watches};
pub use work_queue::{LeaderQueue, Urgency, WorkQueue};

/// The cryptography behind all of our TLS.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is kube's provider and a small build")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Makes [`crypto_provider`] the one that libraries use. Call it before they do; calling it again is harmless.
pub fn install_crypto() {
    // The only failure is that a provider is installed already.
    let _ = Arc::unwrap_or_clone(crypto_provider()).install_default();
}

/// This machine's name, which in a pod is the pod's.
pub fn host_name() -> String {
    nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok()).unwrap_or_else(|| "roadstead".to_owned())
}

/// What elections and Events need, for a controller that keeps its Leases in `namespace`.
///
/// A controller that serves webhooks also needs [`Certificates::rights`] and [`Registration::rights`].
pub fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow(&Resource::LEASES, &["get", "list", "watch", "create", "update"])
        .within(namespace)
        .allow(&Resource::EVENTS, &["create", "patch"])
}
