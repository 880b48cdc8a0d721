//! What every component needs to be a Kubernetes controller.
//!
//! Objects flow one way: [`Watches`] feed [`Subscriber`]s, which keep compact records and add keys to a [`WorkQueue`],
//! whose workers write through a [`Connection`] that a [`Fence`] closes when leadership ends. Objects travel as
//! [`Raw`] JSON, so that each reader pays only for the fields it names and unknown fields survive.
//!
//! This crate knows nothing of queues, fleets or any other feature.

mod backoff;
mod connection;
mod error;
mod fence;
mod object;
mod resource;
mod rights;
mod shutdown;
mod watch;
mod work_queue;

pub use backoff::Backoff;
pub use connection::{ByteStream, ClientOptions, Connection, Propagation, RateLimit, Trust};
pub use error::ApiError;
pub use fence::Fence;
pub use object::{ObjectKey, ParseError, Raw};
pub use resource::{Resource, Scope};
pub use rights::Rights;
pub use shutdown::Shutdown;
pub use watch::{Store, Subscriber, Watch, Watches};
pub use work_queue::{Urgency, WorkQueue};

/// Makes `ring` the process's TLS provider. Call it before any use of TLS; calling it again is harmless.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is kube's provider and a small build")]
pub fn install_crypto() {
    // The only failure is that a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
