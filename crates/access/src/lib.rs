//! Who is asking, and what they may do.
//!
//! Roadstead holds wide rights, so whatever it does for a user is first checked against that user's own. This crate
//! decides neither question itself: an [`Identity`] is the API server's word, and a [`Reviewer`] asks the API server.

mod author;
mod caller;
pub mod delegation;
mod front_proxy;
mod identity;
mod review;
mod seal;

pub use author::Authors;
pub use caller::{Authenticator, bearer_token, token_holder};
pub use front_proxy::{FrontProxy, Unauthenticated};
pub use identity::{Identity, whoami};
pub use review::{Action, Reviewer, Verdict};
use roadstead_runtime::{Resource, Rights};
pub use seal::Seal;

/// The means to check what users may do, which exist only where the API server calls Roadstead.
#[derive(Clone)]
pub struct Authority {
    /// Asks the hub.
    pub reviewer: Reviewer,
    /// Marks the objects whose authors were checked.
    pub seal: Seal,
    /// Says whose work an object is.
    pub authors: Authors,
}

/// What this crate needs, for a controller that keeps its keys in `namespace`.
pub fn rights(namespace: &str) -> Rights {
    let seal = Rights::new().allow(&Resource::SECRETS, &["create"]);
    let seal = seal.allow_named(&Resource::SECRETS, seal::SECRET_NAME, &["get"]);
    let front_proxy = Rights::new().allow_named(&Resource::CONFIG_MAPS, front_proxy::SETTINGS_NAME, Rights::READ);
    Rights::new()
        .allow(&review::REVIEWS, &["create"])
        .and(seal.within(namespace))
        .and(front_proxy.within(front_proxy::SETTINGS_NAMESPACE))
}
