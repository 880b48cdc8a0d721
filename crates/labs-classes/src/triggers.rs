//! Which change gives what a turn.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::*;
use roadstead_labs_core::{Kind, Meta, Table, events, machines, sessions, settings};
use roadstead_runtime::Urgency::{Routine, Urgent};

use crate::controller::{Controller, GRACE, Task};
use crate::line::Item;
use crate::seats::Owner;
use crate::{event, machine};

/// A set's turn reads all of its machines, so their changes are gathered for this long.
const SET_DELAY: Duration = Duration::from_millis(50);
/// An event's turn writes how many run as well.
const EVENT_DELAY: Duration = Duration::from_millis(500);

/// Given the latest state of an object, and then its old and its new state.
type Reaction<K> = fn(&Controller, &K, Option<&K>, Option<&K>);

pub(crate) fn observe(controller: &Arc<Controller>) {
    let records = &controller.records;
    on(controller, &records.events, event_changed);
    on(controller, &records.sets, set_changed);
    on(controller, &records.sessions, session_changed);
    on(controller, &records.claims, claim_changed);
    on(controller, &records.machines, machine_changed);
    on(controller, &records.progress, |controller, progress, old, _| {
        if old.is_none() {
            check_parents(controller, progress);
        }
    });
    on(controller, &records.bind_configurations, |controller, configuration, _, _| {
        wake_event_of(controller, configuration);
        wake_claims(controller, &controller.records.claims.labelled(EVENT_LABEL, configuration.label(EVENT_LABEL)));
    });
    on(controller, &records.reservations, |controller, reservation, _, _| {
        wake_event_of(controller, reservation);
        wake_each(
            controller,
            &controller.records.sets.labelled(EVENT_LABEL, reservation.label(EVENT_LABEL)),
            Task::Set,
        );
    });
    on(controller, &records.access_codes, |controller, code, _, _| {
        wake_event_of(controller, code);
        for wanted in [code.name(), code.label(ACCESS_CODE_LABEL)] {
            wake_each(controller, &controller.records.events.keyed(wanted), Task::Event);
        }
    });
    on(controller, &records.environments, |controller, _, _, _| config_changed(controller));
    on(controller, &records.templates, |controller, _, _, _| config_changed(controller));
    on(controller, &records.scenarios, content_changed);
    on(controller, &records.courses, content_changed);
    on(controller, &records.settings, |controller, setting, _, _| {
        if setting.name() == settings::EVENT_RETENTION {
            wake_each(controller, &controller.records.events.all(), Task::Event);
        }
    });
}

/// Gives everything a turn, and also whatever an object names as its parent, which may be gone.
pub(crate) fn wake_all(controller: &Controller) {
    let records = &controller.records;
    config_changed(controller);
    wake_each(controller, &records.sessions.all(), Task::Session);
    wake_each(controller, &records.machines.all(), Task::Machine);
    wake_events_of(controller, &records.access_codes);
    wake_events_of(controller, &records.bind_configurations);
    wake_events_of(controller, &records.claims);
    wake_events_of(controller, &records.reservations);
    wake_events_of(controller, &records.sessions);
    wake_events_of(controller, &records.sets);
    records.progress.all().iter().for_each(|progress| check_parents(controller, progress));
}

fn on<K: Kind>(controller: &Arc<Controller>, table: &Table<K>, react: Reaction<K>) {
    // The controller owns the tables, so they must not own it.
    let controller = Arc::downgrade(controller);
    table.observe(move |old, new| {
        if let Some((controller, latest)) = controller.upgrade().zip(new.or(old)) {
            react(&controller, latest, old, new);
        }
    });
}

fn event_changed(
    controller: &Controller,
    it: &ScheduledEvent,
    old: Option<&ScheduledEvent>,
    new: Option<&ScheduledEvent>,
) {
    if new.is_none() {
        let has_progress = |event: &str| !controller.records.progress.labelled(EVENT_LABEL, event).is_empty();
        controller.event_memory.lock().saw_deleted(it.name(), has_progress);
    }
    controller.wake(Task::Event(it.name().to_owned()), Urgent);
    let terms = |it: &ScheduledEvent| (events::spec_in_force(it), event::is_refused(it), it.status.finished);
    if old.map(terms) != new.map(terms) {
        wake_claims(controller, &controller.records.claims.labelled(EVENT_LABEL, it.name()));
    }
}

fn set_changed(
    controller: &Controller,
    set: &VirtualMachineSet,
    old: Option<&VirtualMachineSet>,
    new: Option<&VirtualMachineSet>,
) {
    controller.wake(Task::Set(set.name().to_owned()), Routine);
    if old.map(|it| (&it.spec, it.is_deleting())) != new.map(|it| (&it.spec, it.is_deleting())) {
        wake_event_of(controller, set);
        wake_claims(controller, &controller.records.claims.all());
    }
    if new.is_none() {
        controller.seats.lock().forget(&Owner::Set(set.name().to_owned()));
    }
    if new.is_none_or(Meta::is_deleting) {
        wake_each(controller, &controller.records.machines.labelled(SET_LABEL, set.name()), Task::Machine);
    }
}

fn session_changed(controller: &Controller, session: &Session, old: Option<&Session>, new: Option<&Session>) {
    controller.wake(Task::Session(session.name().to_owned()), Routine);
    if new.is_none() {
        wake_claims(controller, &controller.records.claims.labelled(SESSION_LABEL, session.name()));
    }
    // It may have started just as its class ended.
    let event = controller.records.events.get(session.label(EVENT_LABEL));
    if old.is_none() && event.is_none_or(|it| it.status.finished || !it.status.provisioned) {
        wake_event_of(controller, session);
    }
}

fn claim_changed(
    controller: &Controller,
    claim: &VirtualMachineClaim,
    old: Option<&VirtualMachineClaim>,
    new: Option<&VirtualMachineClaim>,
) {
    if old.is_none() {
        controller.line.lock().arrive(claim.name(), claim.created(), (!claim.status.ready).then(Timestamp::now));
    }
    if new.is_none() {
        controller.line.lock().forget(claim.name());
        let had_trouble = controller.seats.lock().forget(&Owner::Claim(claim.name().to_owned()));
        if had_trouble {
            wake_event_of(controller, claim);
        }
        wake_each(controller, &controller.records.machines.keyed(claim.name()), Task::Machine);
        controller.wake(Task::Session(claim.label(SESSION_LABEL).to_owned()), Routine);
        controller.wake(Task::Line, Urgent);
    }
    wake_claim(controller, claim.name());
}

fn machine_changed(
    controller: &Controller,
    it: &VirtualMachine,
    old: Option<&VirtualMachine>,
    new: Option<&VirtualMachine>,
) {
    let (records, claim, set) = (&controller.records, &it.spec.vm_claim_id, it.label(SET_LABEL));
    controller.seats.lock().observe(old, new, Timestamp::now());
    if new.is_none() && records.claims.get(claim).is_none() {
        controller.seats.lock().forget(&Owner::Claim(claim.clone()));
    }
    if new.is_none() && records.sets.get(set).is_none() {
        controller.seats.lock().forget(&Owner::Set(set.to_owned()));
    }

    controller.line.lock().stock.see(it.name(), new.map(Item::of));
    if new.is_none_or(machine::is_free) {
        controller.wake(Task::Line, Urgent);
    }
    if !claim.is_empty() {
        wake_claim(controller, claim);
    }
    let is_awaited = !claim.is_empty() && it.status.status.is_empty();
    controller.wake(Task::Machine(it.name().to_owned()), if is_awaited { Urgent } else { Routine });

    let health = |it: &VirtualMachine| (it.status.status.clone(), machines::is_sound(it), it.is_deleting());
    if old.map(health) != new.map(health) {
        if !set.is_empty() {
            controller.wake_after(Task::Set(set.to_owned()), SET_DELAY);
        }
        if !it.label(EVENT_LABEL).is_empty() {
            controller.wake_after(Task::Event(it.label(EVENT_LABEL).to_owned()), EVENT_DELAY);
        }
    }
}

fn config_changed(controller: &Controller) {
    wake_each(controller, &controller.records.events.all(), Task::Event);
    wake_each(controller, &controller.records.sets.all(), Task::Set);
    wake_claims(controller, &controller.records.claims.all());
}

fn content_changed<K>(controller: &Controller, _: &K, old: Option<&K>, new: Option<&K>) {
    if old.is_some() != new.is_some() {
        wake_each(controller, &controller.records.events.all(), Task::Event);
    }
}

fn check_parents(controller: &Controller, progress: &Progress) {
    let (records, session) = (&controller.records, progress.label(SESSION_LABEL));
    if records.events.get(progress.label(EVENT_LABEL)).is_none() {
        wake_event_of(controller, progress);
    }
    if sessions::is_open(progress) && !session.is_empty() && records.sessions.get(session).is_none() {
        controller.wake_after(Task::Session(session.to_owned()), GRACE);
    }
}

/// Clearing up after one class must not hold up the start of another.
fn wake_claim(controller: &Controller, name: &str) {
    let is_wanted = controller.records.claims.get(name).is_some_and(|claim| !claim.status.tainted);
    controller.wake(Task::Claim(name.to_owned()), if is_wanted { Urgent } else { Routine });
}

fn wake_claims(controller: &Controller, claims: &[Arc<VirtualMachineClaim>]) {
    claims.iter().for_each(|claim| wake_claim(controller, claim.name()));
}

fn wake_each<K: Kind>(controller: &Controller, objects: &[Arc<K>], task: fn(String) -> Task) {
    objects.iter().for_each(|object| controller.wake(task(object.name().to_owned()), Routine));
}

fn wake_events_of<K: Kind>(controller: &Controller, table: &Table<K>) {
    table.all().iter().for_each(|child| wake_event_of(controller, &**child));
}

fn wake_event_of(controller: &Controller, child: &impl Meta) {
    match child.label(EVENT_LABEL) {
        "" => {}
        event => controller.wake(Task::Event(event.to_owned()), Urgent),
    }
}
