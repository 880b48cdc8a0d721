//! Reservations: every replica gives the planner what their statuses say is booked, and the leader decides the rest.
//!
//! ```text
//! hub watch ─> register ─> Planner::book          (every replica)
//!                 │
//!                 └─> review ─> rounds ─> status  (the leader, through the turnstile)
//! ```
//!
//! The planner holds exactly what the statuses say, but for the bookings of the round that is under way. So a restart,
//! a failed write and a write by an earlier leader are all mended in one way: by looking at the object again.
//!
//! The register's lock is taken before the planner's, and never while a watch is told anything.

mod convert;
mod review;
mod rounds;
mod status;
mod trial;
mod turnstile;
pub mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use roadstead_api::Reservation;
use roadstead_api::reservation::{HORIZON, Phase, Placement, ReservationSpec, ReservationStatus, Schedule, Window};
use roadstead_api::timestamp::later;
use roadstead_planner::ReservationKey;
use roadstead_runtime::{Events, Metrics, ObjectKey, Raw, Resource, Rights, Scope, Shutdown, Watch};
use serde::Deserialize;
use tokio::sync::{Notify, SetOnce};

pub(crate) use self::convert::object_key;
pub use self::convert::{reservation, reservation_key};
use crate::Ledger;
use crate::subscriber::each;

/// How often the windows of a repeating reservation are extended.
const ROLL_INTERVAL: Duration = Duration::from_hours(12);
/// Repeats are booked this far past the horizon, so that between two extensions nothing can be booked in their way.
const SLACK: SignedDuration = SignedDuration::from_hours(48);

/// Every Reservation on the hub.
#[derive(Default)]
pub(crate) struct Register {
    entries: Mutex<BTreeMap<ObjectKey, Entry>>,
    watch: SetOnce<Watch>,
    /// An entry may have come due.
    changed: Notify,
    /// Some reservation, or its room, may have changed. This is for the tenant.
    stirred: Notify,
}

struct Entry {
    object: Arc<Reservation>,
    /// Why the spec cannot be read, in which case `object` has an empty one.
    fault: Option<String>,
    /// What the planner was last given.
    in_planner: Option<(ReservationSpec, Placement)>,
    /// The planner holds a booking that is not in the status yet.
    is_proposed: bool,
    /// When the leader is to review it next.
    due: Option<Timestamp>,
    memory: review::Memory,
}

impl Entry {
    fn come_due(&mut self, at: Timestamp) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    /// Makes the planner hold what the status says.
    fn restore(&mut self, ledger: &Ledger, key: &ObjectKey) {
        let booking = self.object.booking();
        if !self.is_proposed && booking != self.in_planner.as_ref().map(|(spec, placement)| (spec, placement)) {
            self.in_planner = booking.map(|(spec, placement)| (spec.clone(), placement.clone()));
            book(ledger, key, booking);
        }
    }
}

/// Gives the planner a booking with its windows from now on, or takes it away.
fn book(ledger: &Ledger, key: &ObjectKey, booking: Option<(&ReservationSpec, &Placement)>) {
    let now = Timestamp::now();
    let booking = booking.and_then(|(spec, placement)| {
        let request = reservation(key, spec, &windows(&spec.schedule().ok()?, now)).ok()?;
        Some((request, convert::restored(placement)))
    });
    ledger.change(|planner| match booking {
        Some((request, placement)) => planner.book(request, placement, convert::time(now)),
        None => planner.cancel(&reservation_key(&key.namespace, &key.name)),
    });
}

fn windows(schedule: &Schedule, now: Timestamp) -> Vec<Window> {
    schedule.between(now, later(now, HORIZON + SLACK))
}

impl Ledger {
    /// Waits until a reservation or its room may have changed since the last call. Only one task may wait.
    pub async fn reservations_changed(&self) {
        self.register.stirred.notified().await;
    }
}

impl Register {
    pub(crate) fn objects(&self) -> Vec<Arc<Reservation>> {
        self.entries.lock().values().map(|entry| entry.object.clone()).collect()
    }

    /// `None` if there is no such Reservation.
    pub(crate) fn phase(&self, key: &ObjectKey) -> Option<Phase> {
        Some(self.entries.lock().get(key)?.object.status.as_ref().map(|status| status.phase).unwrap_or_default())
    }

    /// Has the leader look at these reservations again.
    pub(crate) fn review<'a>(&self, keys: impl IntoIterator<Item = &'a ReservationKey>) {
        let (mut entries, now) = (self.entries.lock(), Timestamp::now());
        for key in keys {
            entries.entry(object_key(key)).and_modify(|entry| entry.come_due(now));
        }
        self.changed.notify_one();
        self.stirred.notify_one();
    }

    pub(crate) async fn synced(&self) {
        self.watch.wait().await.synced().await;
    }

    fn sight(&self, ledger: &Ledger, key: &ObjectKey, raw: Option<&Raw>) {
        let found = raw.map(read);
        let mut entries = self.entries.lock();
        match found {
            Some((object, fault)) => {
                let object = Arc::new(object);
                let entry = entries.entry(key.clone()).or_insert_with(|| Entry {
                    object: object.clone(),
                    fault: None,
                    in_planner: None,
                    is_proposed: false,
                    due: None,
                    memory: review::Memory::default(),
                });
                (entry.object, entry.fault) = (object, fault);
                entry.restore(ledger, key);
                entry.come_due(Timestamp::now());
            }
            None => {
                entries.remove(key);
                book(ledger, key, None);
            }
        }
        self.changed.notify_one();
        self.stirred.notify_one();
        ledger.holder.wake();
    }
}

/// The schema lets through a few specs that cannot be read, such as one that starts on the last day of the year 9999.
fn read(raw: &Raw) -> (Reservation, Option<String>) {
    #[derive(Default, Deserialize)]
    struct Rest {
        metadata: ObjectMeta,
        status: Option<ReservationStatus>,
    }
    match raw.parse() {
        Ok(object) => (object, None),
        Err(error) => {
            let Rest { metadata, status } = raw.parse().unwrap_or_default();
            (Reservation { metadata, status, ..Reservation::default() }, Some(error.to_string()))
        }
    }
}

pub(crate) fn rights(namespace: &str) -> Rights {
    let reservations = Resource::of::<Reservation>();
    Rights::new()
        .allow(&Resource::CONFIG_MAPS, &["get", "create", "patch"])
        .within(namespace)
        .allow(&reservations, Rights::READ)
        .allow_subresource(&reservations, "status", &["update"])
}

pub(crate) fn start(ledger: &Arc<Ledger>, events: Events, metrics: &Metrics, shutdown: &Shutdown) {
    let weak = Arc::downgrade(ledger);
    let subscriber = each(move |key, raw| {
        if let Some(ledger) = weak.upgrade() {
            ledger.register.sight(&ledger, key, raw);
        }
    });
    let watch = ledger.fleet.hub_watches().subscribe(Scope::all(Resource::of::<Reservation>()), subscriber);
    let _ = ledger.register.watch.set(watch);
    shutdown.spawn_cancellable(roll_horizon(ledger.clone()));
    shutdown.spawn_cancellable(rounds::run(ledger.clone(), status::Announcer::new(events, metrics)));
}

async fn roll_horizon(ledger: Arc<Ledger>) {
    loop {
        tokio::time::sleep(ROLL_INTERVAL).await;
        let keys: Vec<_> = ledger.register.entries.lock().keys().cloned().collect();
        for key in keys {
            if let Some(entry) = ledger.register.entries.lock().get(&key)
                && let Some((spec, placement)) = entry.in_planner.as_ref().filter(|(spec, _)| spec.repeat.is_some())
            {
                book(&ledger, &key, Some((spec, placement)));
            }
            tokio::task::yield_now().await;
        }
    }
}
