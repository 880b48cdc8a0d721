//! Runs backups, SQL and Jobs on a calendar, once a slot.
//!
//! ```text
//!  Schedule ──┐                    ┌─ turn ──── follow runs ─▶ claim slots ─▶ start work
//!             ├─▶ Definition ─▶ registry
//!  ConfigMap ─┘                    └─ report ── status ─▶ prune history ─▶ book room
//! ```
//!
//! - **A slot is claimed by creating its run**, under a name that follows from the schedule's UID and the slot. Whoever
//!   comes second finds it there.
//! - **An attempt is recorded before its work is made**, and the work is named or stamped for the attempt. So a new
//!   leader finds what the old one made, and makes only what it did not.
//! - **A run is pruned only after the status has passed its slot**, so a slot is never free to be claimed again.
//!
//! The decisions are pure: `plan` for slots, `run` for attempts and `summary` for the status. Start reading at `turn`.

#![warn(missing_docs)]

mod authority;
mod booking;
mod definition;
pub mod legacy;
mod metrics;
mod names;
mod plan;
mod registry;
mod report;
mod run;
mod scheduler;
mod store;
mod summary;
mod target;
mod turn;
pub mod webhook;

use roadstead_api::Reservation;
use roadstead_api::schedule::{Schedule, ScheduleRun};
use roadstead_runtime::{Resource, Rights};

pub use self::names::{label_value, requested_run};
pub use self::scheduler::{Context, Options, Scheduler};
use self::target::operators::{BACKUPS, POSTGRES_CLUSTERS};

const LOCAL_QUEUES: Resource = Resource::namespaced("kueue.x-k8s.io", "v1beta2", "localqueues", "LocalQueue");

/// What the component needs in the hub.
pub fn rights() -> Rights {
    let schedules = Resource::of::<Schedule>();
    Rights::new()
        .allow(&schedules, Rights::READ)
        .allow_subresource(&schedules, "status", &["update"])
        .allow(&Resource::of::<ScheduleRun>(), &["get", "list", "watch", "create", "patch", "delete"])
        .allow(&Resource::JOBS, &["get", "list", "watch", "create", "delete"])
        .allow(&Resource::of::<Reservation>(), &["list", "watch", "create", "delete"])
        .allow(&LOCAL_QUEUES, &["list", "watch"])
        .allow(&Resource::PODS, &["list"])
        // A WebSocket begins as a GET, and newer API servers ask for `create` too.
        .allow_subresource(&Resource::PODS, "exec", &["get", "create"])
        .allow(&BACKUPS, &["get", "list", "watch", "create"])
        .allow(&POSTGRES_CLUSTERS, &["get", "list", "watch", "patch"])
}

/// Something that its owner may need to mend, as a condition puts it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Problem {
    reason: &'static str,
    message: String,
}

impl Problem {
    fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }
}
