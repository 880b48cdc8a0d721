//! Whether an event's spec is accepted: it must make sense, and its pod machines must have room.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::names::{ACCESS_CODE_LABEL, EVENT_LABEL};
use roadstead_api::hobbyfarm::{ScheduledEvent, ScheduledEventSpec};
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_api::syntax::{is_label_value, is_short_name};
use roadstead_api::timestamp::later;
use roadstead_labs_core::calendar::{Calendar, Stage};
use roadstead_labs_core::rooms::{self, Rooms, required};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ApiError, Watch};

use super::booking::{self, Answer};
use super::children::Parent;
use super::status::{INVALID, REFUSED, Verdict};
use super::{apply, reservations_of};
use crate::Booking;
use crate::controller::{Controller, Task, until};

/// How soon a Reservation that could not be written is tried again.
const AFTER_FAILURE: Duration = Duration::from_secs(15);
/// A table does not say when its kind appears. Looking costs no call.
const WHILE_UNSERVED: Duration = Duration::from_secs(2);
/// A ledger's webhook that is down can take longer to fail than an organiser is kept waiting.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

/// Asks the API server for environments and templates before a spec is first called invalid. They come by other watches
/// than their event, and on that verdict the HTTP API undoes what the organiser has saved.
pub(super) async fn catch_up(controller: &Controller, event: &ScheduledEvent, now: Timestamp) -> Result<(), ApiError> {
    let (records, generation) = (&controller.records, event.metadata.generation);
    let is_told = event.status.conditions.iter().any(|it| it.reason == INVALID && it.observed_generation == generation);
    if !is_told && needs(controller, event, &event.spec, now).is_err() {
        records.environments.catch_up().await?;
        records.templates.catch_up().await?;
    }
    Ok(())
}

/// The condition `Booked`, or nothing while the ledger is waited for. `accepted` is the spec in force.
pub(super) async fn decide(
    controller: &Controller,
    event: &ScheduledEvent,
    accepted: Option<&ScheduledEventSpec>,
    now: Timestamp,
) -> Option<Verdict> {
    let Controller { records, options, .. } = controller;
    let (existing, wake) = (reservations_of(records, event.name()), Task::Event(event.name().to_owned()));
    let is_served = records.reservations.watch().is_some_and(Watch::is_served);
    let can_book = is_served && options.booking != Booking::Off;
    let bookable = |rooms: Rooms| if can_book { rooms } else { Rooms::new() };

    let wanted = needs(controller, event, &event.spec, now);
    let kept = accepted.map(|spec| needs(controller, event, spec, now).unwrap_or_else(|_| as_they_are(&existing)));
    let kept = kept.unwrap_or_default();
    let (answer, aims) = match &wanted {
        Ok(wanted) => booking::review(wanted, &kept, &existing, options.lead),
        Err(_) => (Answer::Undecided, kept),
    };
    let changes = Parent { event, spec: &event.spec }.reservations(&existing, &bookable(aims));
    let reservations = records.reservations.through(&records.hub.with_deadline(WRITE_DEADLINE));
    let failure = apply(&reservations, changes).await.err();
    if let Some(error) = &failure {
        tracing::debug!(event = event.name(), "cannot write a Reservation: {error}");
        let delay = if error.is_conflict() { Duration::from_millis(50) } else { AFTER_FAILURE };
        controller.wake_after(wake.clone(), delay);
    }

    let wanted = match wanted {
        Ok(wanted) => wanted,
        Err(problem) => return Some(Verdict::no(INVALID, problem)),
    };
    let unanswered = |why: &str| match options.booking {
        Booking::Required => Verdict::no(REFUSED, format!("{why}, and booking is required: run the component `queue`")),
        Booking::Auto | Booking::Off => Verdict::yes("NoLedger", format!("{why}, so the event goes ahead unbooked")),
    };
    Some(match (answer, failure) {
        _ if wanted.is_empty() => Verdict::yes("NoPodMachines", "there are no pod machines to book room for"),
        _ if options.booking == Booking::Off => unanswered("booking is off"),
        _ if !is_served => {
            controller.wake_after(wake, WHILE_UNSERVED);
            unanswered("the hub has no Reservations")
        }
        (Answer::Confirmed, _) => {
            Verdict::yes("Confirmed", booking::risk(&existing).unwrap_or_else(|| "the room is booked".to_owned()))
        }
        (Answer::Refused(why), _) => Verdict::no(REFUSED, why),
        (Answer::Undecided, Some(error)) if error.is_invalid() || error.is_forbidden() => {
            Verdict::no(INVALID, format!("its Reservation is not accepted: {error}"))
        }
        (Answer::Undecided, _) => {
            let asked = controller.event_memory.lock().asked(event, wanted, now);
            let deadline = later(asked, options.booking_patience);
            if now < deadline {
                controller.wake_after(wake, until(deadline));
                return None;
            }
            unanswered("no ledger has decided its Reservation")
        }
    })
}

fn as_they_are(existing: &[Arc<Reservation>]) -> Rooms {
    existing.iter().map(|it| (it.label(CLUSTER_LABEL).to_owned(), it.spec.clone())).collect()
}

/// The room that a spec needs from now on, or what is wrong with it.
fn needs(
    controller: &Controller,
    event: &ScheduledEvent,
    spec: &ScheduledEventSpec,
    now: Timestamp,
) -> Result<Rooms, String> {
    let calendar = Calendar::new(spec, controller.options.lead).map_err(|error| error.to_string())?;
    if calendar.stage(now) == Stage::Over {
        return Ok(Rooms::new());
    }
    check_names(event.name(), spec)?;
    check_code_is_free(&controller.records, event.name(), &spec.access_code)?;
    match rooms::rooms(&calendar.booked_times(), &spec.queue_name, rooms::pods(&controller.records, spec)?) {
        Err(_) if controller.options.booking == Booking::Off => Ok(Rooms::new()),
        rooms => rooms,
    }
}

fn check_names(event: &str, spec: &ScheduledEventSpec) -> Result<(), String> {
    const RULE: &str = "at most 63 letters, digits, dots and dashes, with a letter or digit at each end";
    if !is_short_name(&spec.access_code.to_lowercase()) {
        return Err(format!("`access_code` must have {RULE}"));
    }
    let labels = [("the event's name", event), ("`restricted_bind_value`", &spec.restricted_bind_value)];
    let environments = spec.required_vms.keys().map(|name| ("each environment in `required_vms`", name.as_str()));
    let templates = required(spec).map(|(_, name, _)| ("each template in `required_vms`", name));
    match labels.into_iter().chain(environments).chain(templates).find(|(_, value)| !is_label_value(value)) {
        Some((what, _)) => Err(format!("{what} is used as a label, so it must have {RULE}")),
        None => Ok(()),
    }
}

pub(super) fn check_code_is_free(records: &Records, event: &str, code: &str) -> Result<(), String> {
    let code = &code.to_lowercase();
    let mut holders =
        records.access_codes.get(code).into_iter().chain(records.access_codes.labelled(ACCESS_CODE_LABEL, code));
    match holders.find(|it| it.label(EVENT_LABEL) != event).as_deref().map(|it| it.label(EVENT_LABEL)) {
        None => Ok(()),
        Some("") => Err("an AccessCode of no event has this `access_code`: choose another, or delete it".to_owned()),
        Some(other) => Err(format!("event `{other}` has this `access_code`: choose another, or delete that event")),
    }
}
