//! Room for slots. The ledger is met only through Reservations: one for the next slot, named as its run will be, which
//! stays until that run ends.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::names::CONFIRMED_CONDITION;
use roadstead_api::reservation::ReservationSpec;
use roadstead_api::schedule::SCHEDULE_LABEL;
use roadstead_api::timestamp::{later, stored};
use roadstead_runtime::{ApiError, Connection, ParseError, Propagation, Raw, Resource};
use serde_json::json;

use crate::plan::Tally;
use crate::registry::owned;
use crate::run::Run;
use crate::store::Handle;
use crate::summary::Verdict;
use crate::{Scheduler, names};

/// A digest of the spec as it was written, which tells an edit of the schedule from the API server's respelling.
const INTENT_ANNOTATION: &str = "roadstead.dev/intent";

/// A Reservation of ours.
#[derive(Debug)]
pub(crate) struct Booking {
    pub schedule: String,
    uid: String,
    intent: String,
    end: Option<Timestamp>,
    /// Absent until the ledger has decided.
    verdict: Option<Verdict>,
}

impl Booking {
    pub fn read(object: &Raw) -> Result<Self, ParseError> {
        let Reservation { metadata, spec, status, .. } = object.parse()?;
        let confirmed = status.as_ref().and_then(|status| status.condition(CONFIRMED_CONDITION));
        Ok(Self {
            schedule: metadata.labels.and_then(|mut labels| labels.remove(SCHEDULE_LABEL)).unwrap_or_default(),
            uid: object.uid().to_owned(),
            intent: metadata.annotations.and_then(|mut all| all.remove(INTENT_ANNOTATION)).unwrap_or_default(),
            end: spec.end.map(|end| end.0),
            verdict: confirmed.map(|it| Verdict::new(it.status == "True", &it.reason, &it.message)),
        })
    }

    /// Whether a Job that joins it now will get its room.
    pub fn can_be_joined(&self, now: Timestamp) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.holds) && self.end.is_some_and(|end| end > now)
    }
}

/// What one schedule has booked, and what it should have.
pub(crate) struct Bookings<'a> {
    scheduler: &'a Scheduler,
    handle: &'a Handle,
    wanted: Option<Wanted>,
    /// The one that is as wanted.
    current: Option<Arc<Booking>>,
    surplus: Vec<(String, Arc<Booking>)>,
}

struct Wanted {
    name: String,
    spec: ReservationSpec,
    intent: String,
}

impl<'a> Bookings<'a> {
    pub fn of(scheduler: &'a Scheduler, handle: &'a Handle, tally: &Tally, runs: &[Arc<Run>]) -> Self {
        let Handle { key, definition, .. } = handle;
        let wanted = definition.in_force().and_then(|rules| {
            let (room, slot) = (rules.room.as_ref()?, tally.next_slot(rules)?);
            let spec = ReservationSpec {
                start: Some(stored(rules.due(slot))),
                end: Some(stored(later(rules.due(slot), room.length))),
                pod_sets: room.pod_sets.clone(),
                queue_name: room.queue.clone(),
                ..ReservationSpec::default()
            };
            let intent = names::short_hash(&json!(spec).to_string());
            Some(Wanted { name: names::slot_run(&key.name, &definition.uid, slot), spec, intent })
        });
        let mut bookings = Self { scheduler, handle, wanted, current: None, surplus: Vec::new() };
        for (found, booking) in owned(&scheduler.registry.lock().bookings, key, definition) {
            if bookings.wanted.as_ref().is_some_and(|it| it.name == found.name && it.intent == booking.intent) {
                bookings.current = Some(booking.clone());
            } else if !runs.iter().any(|run| run.name == found.name && !run.status.phase.is_finished()) {
                bookings.surplus.push((found.name.clone(), booking.clone()));
            }
        }
        bookings
    }

    pub async fn realize(&self, hub: &Connection) -> Result<(), ApiError> {
        let resource = Resource::of::<Reservation>();
        for (name, booking) in &self.surplus {
            hub.delete(&resource, &self.handle.beside(name), Some(&booking.uid), Propagation::Background).await?;
        }
        // The next is booked once the watch has shown those gone, so that it is not refused for the room they held.
        let wanted = self.wanted.as_ref().filter(|_| self.current.is_none() && self.surplus.is_empty());
        let Some((Wanted { name, spec, intent }, native)) = wanted.zip(self.scheduler.native()) else { return Ok(()) };
        let mut object = json!(Reservation { spec: spec.clone(), ..Reservation::default() });
        object["metadata"] = self.handle.child(name);
        object["metadata"]["annotations"] = json!({INTENT_ANNOTATION: intent});
        native.bookings.assume(&hub.create(&resource, &self.handle.key.namespace, object).await?);
        Ok(())
    }

    /// The condition `Reserved`, if the schedule books at all.
    pub fn verdict(&self, error: Option<&ApiError>) -> Option<Verdict> {
        let name = &self.wanted.as_ref()?.name;
        let decided = self.current.as_ref().and_then(|booking| booking.verdict.clone());
        Some(decided.unwrap_or_else(|| match error {
            Some(error) => Verdict::new(false, "CannotBook", format!("Cannot create Reservation `{name}`: {error}")),
            None => Verdict::new(false, "Pending", format!("Reservation `{name}` is not decided yet")),
        }))
    }
}
