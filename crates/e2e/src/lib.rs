//! The harness for tests and benchmarks of the whole product, which it drives as a user does: through the `roadstead`
//! binary and the API servers of a sandbox.
//!
//! A [`Testbed`] is a sandbox with Roadstead installed, on which [`Controller`]s run under their own account. Starting
//! one is the main cost, so several [`Scenario`]s share it, each in a [`Scene`] with its own namespace, nodes and quota.
//! The [`checker`] watches for what must never happen.

pub mod checker;
mod cluster;
mod command;
mod controller;
mod footprint;
pub mod kuttl;
pub mod labs;
pub mod manifest;
mod object;
pub mod peer_data;
mod scenario;
mod scene;
pub mod ssh;
mod testbed;
mod wait;

pub use cluster::Cluster;
pub use command::{Output, binary};
pub use controller::{Controller, Listener};
pub use footprint::Footprint;
pub use object::Object;
pub use scenario::{Scenario, seed, skip};
pub use scene::Scene;
pub use testbed::{NAMESPACE, Testbed};
pub use wait::{PATIENCE, eventually, eventually_within};
