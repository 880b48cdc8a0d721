//! What one reservation's status should say now, and whether that takes new room.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::Reservation;
use roadstead_api::names::{CONFIRMED_CONDITION, DEFAULT_QUEUE, HUB};
use roadstead_api::reservation::{HORIZON, Placement, ReservationSpec, ReservationStatus, Window};
use roadstead_api::timestamp::later;
use roadstead_planner::{Refusal, ReservationKey};
use roadstead_runtime::ObjectKey;

use super::status::{self, Cause};
use super::{Entry, convert, reservation_key, webhook, windows};
use crate::Ledger;

/// Bad news is looked at again after this long before it is acted on. The queue or the nodes that a reservation needs
/// may have come in the same `kubectl apply`, and a watch that breaks is usually back at once.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// The longest that a refusal is put off for changes of quota that have been seen, but not yet given to the planner.
const QUOTA_WAIT: Duration = Duration::from_secs(10);
/// The least time between two attempts to move a reservation that is at risk.
const MOVE_INTERVAL: Duration = Duration::from_secs(2);
/// A new leader gives waiting work this long to join before it calls any room unused.
const TIME_TO_JOIN: Duration = Duration::from_secs(10);

/// What the leader remembers between reviews. Losing it costs a moment's delay, and nothing else.
#[derive(Default)]
pub(super) struct Memory {
    /// The generation that would have been refused, and when that was first found.
    refusable: Option<(Option<i64>, Timestamp)>,
    at_risk_since: Option<Timestamp>,
    next_move: Timestamp,
    /// The start of the last window in which unused room was looked for.
    release_checked: Option<Timestamp>,
}

/// One look at one reservation.
pub(super) struct Review<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) key: &'a ObjectKey,
    pub(super) entry: &'a mut Entry,
    pub(super) now: Timestamp,
    pub(super) leading_since: Timestamp,
    /// How many reservations there are.
    pub(super) population: usize,
}

pub(super) struct Refused {
    pub(super) cause: Cause,
    pub(super) earliest_start: Option<Timestamp>,
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        let earliest_start = refusal.earliest_start.map(convert::timestamp);
        Self { cause: Cause::new(refusal.cause.code(), &refusal), earliest_start }
    }
}

fn refused(reason: &'static str, message: impl ToString) -> Refused {
    Refused { cause: Cause::new(reason, message), earliest_start: None }
}

/// A spec that makes sense, with the queue that it is charged to.
pub(super) fn completed(
    ledger: &Ledger,
    namespace: &str,
    spec: &ReservationSpec,
    now: Timestamp,
) -> Result<ReservationSpec, Refused> {
    let mut spec = spec.clone();
    let schedule = spec.schedule().map_err(|error| refused("Invalid", error))?;
    convert::release_after(&spec).map_err(|error| refused("Invalid", error))?;
    if schedule.next(now).is_some_and(|next| next.end > later(now, HORIZON)) {
        return Err(refused("TooFarAhead", "Nothing is booked more than 366 days ahead; book later, or end sooner"));
    }
    if spec.maintenance.is_none() && spec.queue_name.is_none() {
        spec.queue_name = default_queue(ledger, namespace)?;
    }
    Ok(spec)
}

/// Where there is quota, leaving out the queue must not be a way around it.
fn default_queue(ledger: &Ledger, namespace: &str) -> Result<Option<String>, Refused> {
    let catalog = ledger.catalog.read();
    if catalog.has_local_queue(namespace, DEFAULT_QUEUE) {
        Ok(Some(DEFAULT_QUEUE.to_owned()))
    } else if catalog.has_cluster_queues() {
        // Organisers and the console's users read this too, and their field for the queue has another name.
        let message = format!(
            "A reservation is charged to a queue, and namespace `{namespace}` has no LocalQueue `{DEFAULT_QUEUE}`; \
             create that, or name another queue"
        );
        Err(refused("NoQueue", message))
    } else {
        Ok(None)
    }
}

/// What `spec` asks of the planner from `now` on.
pub(super) fn request(
    key: &ObjectKey,
    spec: &ReservationSpec,
    now: Timestamp,
) -> Result<roadstead_planner::Reservation, Refused> {
    let windows = windows(&spec.schedule().map_err(|error| refused("Invalid", error))?, now);
    convert::reservation(key, spec, &windows).map_err(|error| refused("Invalid", error))
}

impl Review<'_> {
    /// Returns the status to be. If that takes new room, the planner holds it already and the entry `is_proposed`.
    pub(super) fn run(mut self) -> Option<ReservationStatus> {
        let object = self.entry.object.clone();
        let mut status = ReservationStatus { proposal: None, ..object.status.clone().unwrap_or_default() };
        let generation = object.metadata.generation;
        if status.observed_generation != generation {
            let is_quota_stale = self.ledger.catalog.read().is_ahead_of_planner();
            let is_hub_fresh = self.ledger.is_fresh(HUB);
            match self.decide(&object) {
                Ok((spec, placement)) => status::confirm(&mut status, generation, spec, placement, self.now),
                // A refusal is final, and the hub's nodes count for nothing until their watch is back.
                Err(_) if !is_hub_fresh => {
                    self.entry.come_due(later(self.now, SECOND_LOOK));
                    return None;
                }
                Err(_) if !self.refusal_stands(generation, is_quota_stale) => return None,
                Err(Refused { cause, earliest_start }) => {
                    status::refuse(&mut status, generation, cause, earliest_start, self.now);
                }
            }
        }

        let next = status.booked.as_ref().and_then(|spec| spec.schedule().ok()?.next(self.now));
        status::set_phase(&mut status, next, self.now);
        match next {
            Some(window) => {
                self.entry.come_due(if window.start > self.now { window.start } else { window.end });
                self.keep_safe(&mut status);
                self.release_unused(&mut status, window);
            }
            None => status::clear_risk(&mut status),
        }
        Some(status)
    }

    fn planner_key(&self) -> ReservationKey {
        reservation_key(&self.key.namespace, &self.key.name)
    }

    fn decide(&mut self, object: &Reservation) -> Result<(ReservationSpec, Placement), Refused> {
        if let Some(fault) = &self.entry.fault {
            return Err(refused("Invalid", format!("The spec cannot be read: {fault}")));
        }
        let spec = completed(self.ledger, &self.key.namespace, &object.spec, self.now)?;
        if spec.maintenance.is_some() {
            self.check_author(object)?;
        }
        let placement = self.propose(&spec, None)?;
        Ok((spec, placement))
    }

    fn check_author(&self, object: &Reservation) -> Result<(), Refused> {
        let remedy = match &self.ledger.options.seal {
            Some(seal) if webhook::is_sealed(seal, object) => return Ok(()),
            Some(_) => "delete it and create it again, now that Roadstead's webhooks are on",
            None => "that takes Roadstead's webhooks, which are off",
        };
        let message = format!("Nobody checked that the author of this maintenance may patch Nodes; {remedy}");
        Err(refused("AuthorNotChecked", message))
    }

    /// Finds room for `spec`, and has the planner hold it unless it is the `present` placement.
    fn propose(&mut self, spec: &ReservationSpec, present: Option<&Placement>) -> Result<Placement, Refused> {
        let request = request(self.key, spec, self.now)?;
        let now = convert::time(self.now);
        let placement = self.ledger.read(|planner| {
            let placement = convert::stored(&planner.propose(&request, now)?);
            if present != Some(&placement) {
                planner.book(request, convert::restored(&placement), now);
            }
            Ok::<_, Refusal>(placement)
        })?;
        if present != Some(&placement) {
            (self.entry.is_proposed, self.entry.in_planner) = (true, Some((spec.clone(), placement.clone())));
            self.ledger.wake();
        }
        Ok(placement)
    }

    fn refusal_stands(&mut self, generation: Option<i64>, is_quota_stale: bool) -> bool {
        let known = self.entry.memory.refusable.filter(|(refusable, _)| *refusable == generation);
        let (_, since) = *self.entry.memory.refusable.insert(known.unwrap_or((generation, self.now)));
        let waits_for_quota = is_quota_stale && self.now < later(since, QUOTA_WAIT);
        self.has_come(later(if waits_for_quota { self.now } else { since }, SECOND_LOOK))
    }

    /// Whether `time` has come. If not, the reservation is reviewed again then.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.entry.come_due(time);
        }
        time <= self.now
    }

    /// Moves the reservation if its room is threatened, and otherwise says what the threat is.
    fn keep_safe(&mut self, status: &mut ReservationStatus) {
        let (key, now) = (self.planner_key(), convert::time(self.now));
        let (mut risk, held) = self.ledger.read(|planner| (planner.risk(&key, now), planner.held_room(&key)));
        if risk.is_none() {
            self.entry.memory.at_risk_since = None;
        } else {
            let since = *self.entry.memory.at_risk_since.get_or_insert(self.now);
            if !self.has_come(later(since, SECOND_LOOK)) {
                return;
            }
            if self.try_to_move(status) {
                risk = self.ledger.read(|planner| planner.risk(&key, now));
            }
        }
        let obstacle = || self.ledger.holder.obstacle(&held?).map(|it| Cause::new(it.reason, it.message));
        status::set_risk(status, risk.map(|risk| Cause::new(risk.code(), risk)).or_else(obstacle), self.now);
    }

    fn try_to_move(&mut self, status: &mut ReservationStatus) -> bool {
        let Some(spec) = status.booked.as_ref().filter(|spec| spec.maintenance.is_none()) else { return false };
        if self.entry.is_proposed || !self.has_come(self.entry.memory.next_move) {
            return false;
        }
        let started = Instant::now();
        if let Ok(placement) = self.propose(spec, status.placement.as_ref()) {
            status.placement = Some(placement);
        }
        // Even with every reservation at risk, the search takes no more than a tenth of the planner's time.
        let fair_pause = started.elapsed().saturating_mul(self.population.saturating_mul(10).try_into().unwrap_or(!0));
        self.entry.memory.next_move = later(self.now, MOVE_INTERVAL.max(fair_pause));
        self.entry.come_due(self.entry.memory.next_move);
        self.entry.is_proposed
    }

    /// Looks once in each window. This only gives room up, so the planner hears of it from the status.
    fn release_unused(&mut self, status: &mut ReservationStatus, window: Window) {
        let Some(after) = status.booked.as_ref().and_then(|spec| convert::release_after(spec).ok()?) else { return };
        if self.entry.is_proposed || self.entry.memory.release_checked == Some(window.start) {
            return;
        }
        let confirmed = status.condition(CONFIRMED_CONDITION).map(|condition| &condition.last_transition_time);
        let usable_since = confirmed.map_or(window.start, |Time(confirmed)| window.start.max(*confirmed));
        if self.has_come(later(usable_since, after).max(later(self.leading_since, TIME_TO_JOIN))) {
            let (key, now) = (self.planner_key(), convert::time(self.now));
            match self.ledger.read(|planner| planner.without_unused_slots(&key, now)) {
                Some(placement) => status.placement = Some(convert::stored(&placement)),
                None => self.entry.memory.release_checked = Some(window.start),
            }
        }
    }
}
