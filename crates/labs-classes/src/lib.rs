//! The controllers of events, sessions, claims and sets.
//!
//! ```text
//! event ─┬─▶ Reservation, AccessCode
//!        ├─▶ set ──────────────────── makes ─▶ machine ─▶ stock
//!        └─▶ DynamicBindConfiguration ─┐          ▲         │
//! session ─▶ claim ─▶ line ◀───────────┴──────────┼─────────┘
//!                       └────── takes, or makes ──┘
//! ```
//!
//! - **A machine's `vm_claim_id` is set once**, by compare-and-swap, and never cleared. A machine that a claim cannot
//!   keep is destroyed.
//! - **Every name follows from what all replicas see**, so two that overlap create the same objects.
//! - **An object counts as gone only after a live read**, wherever its absence would destroy something.
//!
//! Each kind has a `turn`, which reads the caches, asks a pure function what to do, and does it. What no learner waits
//! for is left to `report`. Start reading at `claim` and `event`.

#![warn(missing_docs)]

mod claim;
mod controller;
mod event;
mod line;
mod machine;
mod metrics;
mod names;
mod report;
mod seats;
mod session;
mod set;
mod triggers;

use std::time::Duration;

use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::*;
use roadstead_labs_core::Records;
use roadstead_runtime::{Events, Fence, Metrics, Resource, Rights, Shutdown};

/// What the controllers share with the rest of their process.
#[derive(Clone)]
pub struct Context {
    /// The labs namespace. The controllers fence their own writes.
    pub records: Records,
    /// Events on the hub.
    pub events: Events,
    /// Open while this process leads.
    pub fence: Fence,
    /// Where their metrics go.
    pub metrics: Metrics,
    /// Ends their tasks.
    pub shutdown: Shutdown,
}

/// Settings for the controllers.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long before a class its room is held and its machines are made.
    pub lead: Duration,
    /// Whether pod machines need a Reservation.
    pub booking: Booking,
    /// How long a Reservation may stay undecided before the ledger counts as absent.
    pub booking_patience: Duration,
    /// The delay before a lost machine is replaced. It doubles while the replacements are lost too.
    pub replacement_delay: Duration,
    /// What the names of pooled machines begin with.
    pub scheduled_prefix: String,
    /// What the `base_name` of a DynamicBindConfiguration begins with.
    pub dynamic_prefix: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lead: Duration::from_secs(5 * 60),
            booking: Booking::default(),
            booking_patience: Duration::from_secs(5),
            replacement_delay: Duration::from_secs(1),
            scheduled_prefix: "scheduled".to_owned(),
            dynamic_prefix: "dynamic".to_owned(),
        }
    }
}

/// Whether events with pod machines book their room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Booking {
    /// They do, and go ahead unbooked if no ledger answers.
    #[default]
    Auto,
    /// They do not start until a ledger has confirmed.
    Required,
    /// They do not.
    Off,
}

/// Opens the tables that the controllers read, and runs them once the fence opens.
pub fn start(context: Context, options: Options) {
    controller::Controller::start(context, options);
}

/// What the controllers need in the hub.
pub fn rights(namespace: &str) -> Rights {
    const KEEP: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
    const END: &[&str] = &["get", "list", "watch", "patch", "delete"];
    const FOLLOW: &[&str] = &["list", "watch"];
    let with_status = [
        (Resource::of::<ScheduledEvent>(), END),
        (Resource::of::<Session>(), &["get", "list", "watch", "delete"]),
        (Resource::of::<VirtualMachine>(), KEEP),
        (Resource::of::<VirtualMachineClaim>(), KEEP),
        (Resource::of::<VirtualMachineSet>(), KEEP),
    ];
    let add = |rights: Rights, (kind, verbs): &(Resource, &[&str])| {
        rights.allow(kind, verbs).allow_subresource(kind, "status", &["patch"])
    };
    with_status
        .iter()
        .fold(Rights::new(), add)
        .allow(&Resource::of::<AccessCode>(), KEEP)
        .allow(&Resource::of::<DynamicBindConfiguration>(), KEEP)
        .allow(&Resource::of::<Reservation>(), KEEP)
        .allow(&Resource::of::<Progress>(), END)
        .allow(&Resource::of::<Course>(), FOLLOW)
        .allow(&Resource::of::<Environment>(), FOLLOW)
        .allow(&Resource::of::<Scenario>(), FOLLOW)
        .allow(&Resource::of::<Setting>(), FOLLOW)
        .allow(&Resource::of::<VirtualMachineTemplate>(), FOLLOW)
        .within(namespace)
}
