//! Feeds the tasks of a sweep to the queue, a few at a time. Each task is an ordinary queued Job.
//!
//! ```text
//!            create the Job,     count it            release     the queue     count it      delete the Job, when
//!  to come ──── held ─────────▶ as active ─────────▶ the Job ──▶ runs it ───▶ as ended ────▶ its place is needed
//! ```
//!
//! The sweep's status is the only record of tasks whose Jobs are gone, and three rules keep it true across any crash:
//!
//! - **A Job is held until the status counts it.** So one that was made twice, or late, never runs, and an active task
//!   whose Job is missing was deleted by somebody.
//! - **A Job is deleted only after the status has its outcome.**
//! - **What the status learns comes from the hub's own answers**, never from a watch, and is written by compare-and-swap.
//!
//! The decisions are pure, in `plan` and `tally`. Start reading at `turn`.

#![warn(missing_docs)]

mod controller;
#[cfg(test)]
mod crashes;
mod plan;
mod records;
mod tally;
mod task;
mod turn;
pub mod webhook;

use roadstead_api::sweep::Sweep;
use roadstead_runtime::{Resource, Rights};

pub use self::controller::{Context, Sweeps};
pub use self::task::job_of;

/// What sweeps need in the hub.
pub fn rights() -> Rights {
    let sweeps = Resource::of::<Sweep>();
    Rights::new()
        .allow(&sweeps, Rights::READ)
        .allow_subresource(&sweeps, "status", &["update"])
        .allow(&Resource::JOBS, &["get", "list", "watch", "create", "patch", "delete"])
        .allow(&Resource::CONFIG_MAPS, &["get", "create", "update"])
}
