//! The running planner: fed by watches on the whole fleet, and asked for room for jobs and for lone pods.
//!
//! ```text
//! nodes, pods, namespaces ─> inventory ─┐              ┌─> planning ─> Tenant::decided
//! queues, flavors, trees ──> quota ─────┼─> Planner ───┼─> holding ─> taints, placeholders
//! Reservations <──────> reservations ───┤              │
//! lone pods ───────────────> seat() ────┤              │
//! the tenant's jobs ───────> change() ──┘              └─> queue status, cluster use, gauges
//! ```
//!
//! The planner and the records of pods are under one lock, which is never held while the tenant is called or anything
//! is awaited. Every replica keeps a warm ledger and can answer questions; only the leader plans and writes.

#![warn(missing_docs)]

mod holding;
mod inventory;
mod ledger;
mod metrics;
pub mod observing;
mod past_use;
pub mod pinning;
mod planning;
pub mod podspec;
mod quota;
mod reservations;
mod seats;
mod subscriber;

use roadstead_planner::{JobKey, Time};
use roadstead_runtime::Rights;

pub use crate::inventory::{PodPhase, PodRecord};
pub use crate::ledger::{Change, Ledger, LedgerOptions, Tenant};
pub use crate::metrics::BUILT_IN_QUEUE;
pub use crate::quota::{UnknownPriorityClass, add_quota_object, is_kueues_webhook};
pub use crate::reservations::{reservation, reservation_key, webhook};
pub use crate::seats::Seat;

/// The time, as the planner takes it.
pub fn now() -> Time {
    Time(jiff::Timestamp::now().as_millisecond())
}

/// The key of the job with this UID. The namespace is part of it, so that a pod cannot claim another namespace's job.
pub fn job_key(namespace: &str, uid: &str) -> JobKey {
    format!("{namespace}/{uid}").into()
}

/// What the ledger needs in the hub, when Roadstead's own namespace is `namespace`.
pub fn rights(namespace: &str) -> Rights {
    inventory::rights()
        .and(quota::rights())
        .and(reservations::rights(namespace))
        .and(holding::rights(namespace))
        .and(past_use::rights(namespace))
}
