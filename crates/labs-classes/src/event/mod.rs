//! An event: its spec is accepted or refused, and the last one that was accepted decides what exists at each moment.

mod admission;
mod booking;
mod children;
mod ending;
mod status;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::names::{BOOKED_CONDITION, EVENT_LABEL};
use roadstead_api::hobbyfarm::{ScheduledEvent, ScheduledEventSpec};
use roadstead_api::names::{CLUSTER_LABEL, READY_CONDITION};
use roadstead_api::timestamp::later;
use roadstead_labs_core::calendar::{Calendar, Stage};
use roadstead_labs_core::rooms::Rooms;
use roadstead_labs_core::{Kind, Meta as _, Records, Table, events, settings};
use roadstead_runtime::ApiError;
use serde_json::json;

use self::children::{Change, Parent};
use self::status::{INACTIVE, REFUSED, Verdict, WAITING};
use crate::controller::{Controller, Outcome, Task, each, until};

/// What is remembered of events, by name.
#[derive(Default)]
pub(crate) struct Memory {
    /// The room that was last asked for, at which generation, and since when.
    asked: HashMap<String, ((Rooms, Option<i64>), Timestamp)>,
    /// Those that were seen to go, and whose progress has not. A standby knows them too, for when it takes over.
    deleted: HashSet<String>,
}

impl Memory {
    pub fn saw_deleted(&mut self, event: &str, has_progress: impl Fn(&str) -> bool) {
        self.asked.remove(event);
        self.deleted.retain(|earlier| has_progress(earlier));
        self.deleted.insert(event.to_owned());
    }

    fn was_deleted(&self, event: &str) -> bool {
        self.deleted.contains(event)
    }

    /// A deletion that came during the sweep is left for the next.
    fn forget(&mut self, event: &str, was_deleted: bool) {
        self.asked.remove(event);
        if was_deleted {
            self.deleted.remove(event);
        }
    }

    fn asked(&mut self, event: &ScheduledEvent, rooms: Rooms, now: Timestamp) -> Timestamp {
        let question = (rooms, event.metadata.generation);
        let since = self.asked.get(event.name()).filter(|(known, _)| *known == question).map_or(now, |it| it.1);
        self.asked.insert(event.name().to_owned(), (question, since));
        since
    }
}

pub(crate) fn is_refused(event: &ScheduledEvent) -> bool {
    event.status.conditions.iter().any(|it| it.type_ == BOOKED_CONDITION && it.status == "False")
}

/// The Reservation that an event's pod machines in a cluster join, if one is booked.
pub(crate) fn booked_reservation(records: &Records, event: &str, cluster: &str) -> Option<String> {
    let reservations = reservations_of(records, event);
    let booked = reservations.iter().find(|it| it.label(CLUSTER_LABEL) == cluster && it.booking().is_some());
    booked.map(|it| it.name().to_owned())
}

fn reservations_of(records: &Records, event: &str) -> Vec<Arc<Reservation>> {
    let mut reservations = records.reservations.labelled(EVENT_LABEL, event);
    reservations.retain(|it| it.owner::<ScheduledEvent>().is_some());
    reservations
}

pub(crate) async fn turn(controller: &Controller, name: &str) -> Outcome {
    let (records, now) = (&controller.records, Timestamp::now());
    let mut event = match records.events.get(name) {
        Some(event) if !event.is_deleting() => event,
        _ if name.is_empty() => return Ok(None),
        _ => return ending::sweep(controller, name).await,
    };
    if !events::is_active(&event) {
        let why = "`status.active` is false, so the event is neither booked, started nor ended";
        let (booked, ready) = (Verdict::yes("NoPodMachines", why), Verdict::no(INACTIVE, why));
        return announce(controller, &event, Some(&booked), &ready, None).await.map(|_| None);
    }

    admission::catch_up(controller, &event, now).await?;
    let before = events::accepted(&event);
    let booked = admission::decide(controller, &event, before.as_ref(), now).await;
    let is_accepted = booked.as_ref().is_some_and(|it| it.holds);
    let spec = match is_accepted {
        true => Some(event.spec.clone()),
        false => before.filter(|spec| !is_refused_late(records, &event, spec, booked.as_ref())),
    };
    let Some((calendar, spec)) = spec.and_then(|it| Some((Calendar::new(&it, controller.options.lead).ok()?, it)))
    else {
        // Nothing is made, and what HobbyFarm may have made stays until the event is over.
        let ready = booked.clone().unwrap_or_else(|| Verdict::no(WAITING, "its Reservation is not decided yet"));
        announce(controller, &event, booked.as_ref(), &ready, None).await?;
        return Ok(Calendar::new(&event.spec, controller.options.lead).ok().and_then(|it| it.last_end()).map(until));
    };
    let (stage, last_end) = (calendar.stage(now), calendar.last_end());
    if let Some(time) = calendar.end_of(stage) {
        controller.wake_after(Task::Event(name.to_owned()), until(time));
    }

    let mut made = claim_code(records, Parent { event: &event, spec: &spec }, last_end, stage, is_accepted).await;
    if made.is_ok() {
        let accept = |it: &mut ScheduledEvent| it.set_annotation(events::ACCEPTED_ANNOTATION, json!((it.uid(), &spec)));
        event = records.events.swap(&event, accept).await?;
        made = make_sources(controller, Parent { event: &event, spec: &spec }, stage).await;
    }
    let ready = match &made {
        Ok(()) => status::readiness(controller, Parent { event: &event, spec: &spec }, stage),
        Err(error) if error.is_refusal() => Verdict::no("CannotCreate", error.message()),
        Err(_) => return made.map(|()| None).map_err(Into::into),
    };
    let event = announce(controller, &event, booked.as_ref(), &ready, made.is_ok().then_some(stage)).await?;
    if !matches!(stage, Stage::Open(_)) {
        ending::end_sessions(records, name, now).await?;
    }
    if stage == Stage::Over {
        ending::end_loose_claims(records, name).await?;
    }
    made?;

    // An event with a refused edit is kept, for its organiser to mend.
    let Some(end) = last_end.filter(|_| stage == Stage::Over && is_accepted) else { return Ok(None) };
    let expiry = later(end, settings::hours(records, settings::EVENT_RETENTION));
    if now < expiry {
        return Ok(Some(until(expiry)));
    }
    records.events.delete_unchanged(&event).await?;
    Ok(None)
}

/// Whether the event went ahead unbooked, has made no machines yet, and has now been refused.
fn is_refused_late(
    records: &Records,
    event: &ScheduledEvent,
    accepted: &ScheduledEventSpec,
    booked: Option<&Verdict>,
) -> bool {
    let is_unbooked = || reservations_of(records, event.name()).iter().all(|it| it.booking().is_none());
    booked.is_some_and(|it| it.reason == REFUSED)
        && *accepted == event.spec
        && !event.status.provisioned
        && is_unbooked()
}

/// Of two events that want one code, only one can create it. The other's next turn finds it taken.
async fn claim_code(
    records: &Records,
    parent: Parent<'_>,
    expires: Option<Timestamp>,
    stage: Stage,
    is_accepted: bool,
) -> Result<(), ApiError> {
    let existing = records.access_codes.labelled(EVENT_LABEL, parent.event.name());
    // An event that has lost its code to another is told so, and must still be run to its end.
    let is_free = || admission::check_code_is_free(records, parent.event.name(), &parent.spec.access_code).is_ok();
    let may_create = stage != Stage::Over && (is_accepted || is_free());
    // One at a time, so that the old code goes only once the new one is there.
    for change in parent.code(&existing, expires, may_create) {
        apply(&records.access_codes, vec![change]).await.map_err(hide_code)?;
    }
    Ok(())
}

async fn make_sources(controller: &Controller, parent: Parent<'_>, stage: Stage) -> Result<(), ApiError> {
    let (Controller { records, options, .. }, name) = (controller, parent.event.name());
    let existing = records.bind_configurations.labelled(EVENT_LABEL, name);
    let configurations = parent.bind_configurations(&existing, &options.dynamic_prefix, stage.has_machines());
    let (existing, machines) = (records.sets.labelled(EVENT_LABEL, name), records.machines.labelled(EVENT_LABEL, name));
    let sets = parent.sets(&existing, &machines, &options.scheduled_prefix, stage.has_machines());
    let made = tokio::join!(apply(&records.bind_configurations, configurations), apply(&records.sets, sets));
    made.0.and(made.1)
}

/// Writes the status. `stage` is absent if the event's objects have not been made to match it.
async fn announce(
    controller: &Controller,
    event: &Arc<ScheduledEvent>,
    booked: Option<&Verdict>,
    ready: &Verdict,
    stage: Option<Stage>,
) -> anyhow::Result<Arc<ScheduledEvent>> {
    let (records, now) = (&controller.records, Timestamp::now());
    let verdicts = || booked.map(|it| (BOOKED_CONDITION, it)).into_iter().chain([(READY_CONDITION, ready)]);
    let sets = records.sets.labelled(EVENT_LABEL, event.name());
    let edit = |event: &mut ScheduledEvent| {
        verdicts().for_each(|(type_, verdict)| verdict.write(event, type_, now));
        let status = &mut event.status;
        status.active.get_or_insert(true);
        status.ready = ready.holds;
        status.vmsets = sets.iter().map(|set| set.name().to_owned()).collect();
        if let Some(stage) = stage {
            (status.provisioned, status.finished) = (!matches!(stage, Stage::Closed(_)), stage == Stage::Over);
        }
    };
    let written = records.events.swap_status(event, edit).await?;
    let is_news = |it: &Verdict| event.status.conditions.iter().all(|known| known.reason != it.reason);
    if let Some((_, trouble)) = verdicts().find(|(_, it)| it.is_trouble() && is_news(it)) {
        controller.warn(&records.events, event, trouble.reason, &trouble.message);
    }
    Ok(written)
}

async fn apply<K: Kind>(table: &Table<K>, changes: Vec<Change<K>>) -> Result<(), ApiError> {
    let write = |change| async move {
        match change {
            Change::Create(object) => table.create(&object).await.map(drop),
            Change::Update(seen, wanted) => table.swap(&seen, |it| *it = wanted).await.map(drop),
            Change::Delete(seen) if seen.is_deleting() => Ok(()),
            Change::Delete(seen) => table.delete(&seen).await,
        }
    };
    each(changes.into_iter().map(write)).await
}

/// The API server's words name the object, and an AccessCode's name is the code.
fn hide_code(error: ApiError) -> ApiError {
    match error {
        ApiError::Status { code, reason, .. } => {
            ApiError::Status { message: format!("cannot write the AccessCode: HTTP {code} {reason}"), code, reason }
        }
        other => other,
    }
}
