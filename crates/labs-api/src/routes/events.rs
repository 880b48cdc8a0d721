//! Events. Only the event is written here: its controller makes and removes all that follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::hobbyfarm::names::BOOKED_CONDITION;
use roadstead_api::hobbyfarm::{self, Counts, ScheduledEvent, ScheduledEventSpec, ScheduledEventStatus, Weekly, time};
use roadstead_labs_core::machines::{MachineConfig, Provisioner};
use roadstead_labs_core::{Meta as _, codes, events, ids};
use roadstead_runtime::Scope;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flat, edit, find, put, stored, validate};
use crate::access::Needs::Right;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /a/scheduledevent/list", Right("scheduledevents:list"), list, "Every event"),
        route("GET /a/scheduledevent/{id}", Right("scheduledevents:get"), get, "An event"),
        route(
            "POST /a/scheduledevent/new",
            Right("scheduledevents:create"),
            create,
            "Creates an event, if it has room",
        )
        .requires(&["name", "description", "start_time", "end_time", "required_vms", "access_code"]),
        route(
            "PUT /a/scheduledevent/{id}",
            Right("scheduledevents:update"),
            update,
            "Changes an event, if it has room",
        ),
        route("DELETE /a/scheduledevent/delete/{id}", Right("scheduledevents:delete"), delete, "Deletes an event"),
    ]
}

/// The events that are on, or are yet to be.
pub fn unfinished(call: &Call) -> Vec<Arc<ScheduledEvent>> {
    call.records.events.all().into_iter().filter(|event| is_unfinished(call, event)).collect()
}

fn is_unfinished(call: &Call, event: &ScheduledEvent) -> bool {
    let schedule = events::schedule(&event.spec);
    !event.is_deleting() && schedule.map_or(!event.status.finished, |schedule| schedule.next(call.now).is_some())
}

pub type EventView = Flat<ScheduledEventSpec, ScheduledEventStatus>;

pub fn view(event: &ScheduledEvent) -> EventView {
    let status = ScheduledEventStatus { active: Some(events::is_active(event)), ..event.status.clone() };
    Flat { id: event.name().to_owned(), spec: event.spec.clone(), status }
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<EventView>>> {
    content(call.records.events.all().iter().map(|event| view(event)).collect())
}

async fn get(call: Call, _: ()) -> Result<Content<EventView>> {
    content(view(&*find(&call.records.events, call.id()).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventForm {
    name: String,
    description: String,
    /// Such as `Tue Mar  2 08:00:00 UTC 2027`, or RFC 3339.
    start_time: String,
    end_time: String,
    /// The most machines at once, by environment and template.
    required_vms: Embedded<BTreeMap<String, Counts>>,
    access_code: String,
    scenarios: Embedded<Vec<String>>,
    courses: Embedded<Vec<String>>,
    on_demand: Flag,
    printable: Flag,
    /// Lets it share machines with other such events.
    disable_restriction: Flag,
    /// `null` removes it.
    repeat: Embedded<Option<Weekly>>,
    /// The LocalQueue that is charged for its pod machines.
    queue_name: String,
}

impl EventForm {
    fn apply(&self, event: &mut ScheduledEvent) {
        let name = event.name().to_owned();
        let spec = &mut event.spec;
        put(&self.name, &mut spec.event_name);
        put(&self.description, &mut spec.description);
        put(&self.start_time, &mut spec.start_time);
        put(&self.end_time, &mut spec.end_time);
        put(&self.access_code, &mut spec.access_code);
        put(&self.queue_name, &mut spec.queue_name);
        self.required_vms.put(&mut spec.required_vms);
        self.scenarios.put(&mut spec.scenarios);
        self.courses.put(&mut spec.courses);
        self.on_demand.put(&mut spec.on_demand);
        self.printable.put(&mut spec.printable);
        self.repeat.put(&mut spec.repeat);
        if self.disable_restriction.0 == Some(spec.restricted_bind) {
            spec.restricted_bind = !spec.restricted_bind;
            spec.restricted_bind_value = if spec.restricted_bind { name } else { String::new() };
        }
    }

    /// What `old` would become.
    pub async fn check(&mut self, call: &Call, old: &ScheduledEvent) -> Result<ScheduledEvent> {
        if self.access_code.eq_ignore_ascii_case(&old.spec.access_code) {
            self.access_code.clear();
        } else if !self.access_code.is_empty() {
            self.access_code = codes::normalize(&self.access_code)?;
        }
        if ["..", ".-", "-."].iter().any(|pair| self.access_code.contains(pair)) {
            return Err(Refusal::bad("`access_code` names an object, so a dot must be between letters or digits"));
        }
        if !self.queue_name.is_empty() {
            validate::label("queue_name", "", &self.queue_name)?;
        }
        let mut event = old.clone();
        self.apply(&mut event);
        events::schedule(&event.spec).map_err(Refusal::bad)?;
        for (given, had) in [(&mut self.start_time, &old.spec.start_time), (&mut self.end_time, &old.spec.end_time)] {
            let changed = time::parse(given).ok().filter(|time| time::parse(had) != Ok(*time));
            *given = changed.map(time::format).unwrap_or_default();
        }
        event.clone_from(old);
        self.apply(&mut event);
        check_references(call, &event.spec, &old.spec).await?;
        Ok(event)
    }
}

async fn check_references(call: &Call, new: &ScheduledEventSpec, old: &ScheduledEventSpec) -> Result<()> {
    let (records, both) = (&call.records, [new, old]);
    if new.scenarios.is_empty() && new.courses.is_empty() {
        return Err(Refusal::bad("an event needs `scenarios` or `courses`"));
    }
    for (environment, counts) in new.required_vms.iter().filter(|_| new.required_vms != old.required_vms) {
        validate::counts("required_vms", counts, validate::MOST_MACHINES)?;
        counts.keys().chain([environment]).try_for_each(|name| validate::label("required_vms", "", name))?;
    }
    let [wanted, had] = both.map(|spec| spec.required_vms.keys().collect());
    validate::exist(&records.environments, "required_vms", wanted, had).await?;
    let [wanted, had] = both.map(|spec| spec.required_vms.values().flat_map(Counts::keys).collect());
    validate::exist(&records.templates, "required_vms", wanted, had).await?;
    let [wanted, had] = both.map(|spec| spec.scenarios.iter().collect());
    validate::exist(&records.scenarios, "scenarios", wanted, had).await?;
    let [wanted, had] = both.map(|spec| spec.courses.iter().collect());
    validate::exist(&records.courses, "courses", wanted, had).await
}

async fn create(call: Call, Form(mut form): Form<EventForm>) -> Result<Message<201>> {
    let name = format!("se-se-{}", ids::random(10));
    let (creator, restricted_bind_value) = (call.user.name().to_owned(), name.clone());
    let blank = ScheduledEventSpec { creator, restricted_bind: true, restricted_bind_value, ..Default::default() };
    let event = form.check(&call, &ScheduledEvent::new(&name, blank)).await?;
    to_the_end(async move {
        let turn = call.event_turn.lock().await;
        check_code(&call, &event).await?;
        let event = call.records.events.create(&event).await?;
        drop(turn);
        if let Err(refusal) = confirm(&call, &event, true).await {
            call.records.events.delete(&event).await?;
            return Err(refusal);
        }
        Ok(())
    })
    .await?;
    message("created", name)
}

async fn update(call: Call, Form(mut form): Form<EventForm>) -> Result<Message> {
    let old = stored(&call.records.events, call.id()).await?;
    let new = form.check(&call, &old).await?;
    if new.spec == old.spec {
        return message("updated", "");
    }
    let takes_code = new.spec.access_code != old.spec.access_code || !is_unfinished(&call, &old);
    to_the_end(async move {
        let (table, mut before) = (&call.records.events, old.spec.clone());
        let turn = call.event_turn.lock().await;
        if takes_code {
            check_code(&call, &new).await?;
        }
        let change = |event: &mut ScheduledEvent| {
            before.clone_from(&event.spec);
            form.apply(event);
        };
        let written = edit(table, &old, change).await?;
        drop(turn);
        if let Err(refusal) = confirm(&call, &written, takes_code).await {
            // Somebody else's later edit gets an answer of its own.
            let restore = |event: &mut ScheduledEvent| {
                if event.spec == written.spec {
                    event.spec.clone_from(&before);
                }
            };
            table.update(&written, restore).await?;
            return Err(refusal);
        }
        Ok(())
    })
    .await?;
    message("updated", "")
}

/// A write that is refused must be undone even if the organiser has closed the page. `booking_wait` bounds the task.
async fn to_the_end(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    tokio::spawn(work).await.map_err(Refusal::failed)?
}

/// Asks the API server, since another replica may have just given the code away.
pub async fn check_code(call: &Call, event: &ScheduledEvent) -> Result<()> {
    let scope = Scope::all(call.records.events.resource().clone()).in_namespace(&call.records.namespace);
    let listed = call.records.hub.list(&scope).await?;
    let others = listed.iter().filter(|raw| raw.name() != event.name());
    let mut others = others.filter_map(|raw| hobbyfarm::from_value::<ScheduledEvent>(raw.parse().ok()?).ok());
    let has_code = |it: &ScheduledEvent| it.spec.access_code.eq_ignore_ascii_case(&event.spec.access_code);
    match others.find(|other| has_code(other) && is_unfinished(call, other) && is_unfinished(call, event)) {
        Some(other) => Err(Refusal::conflict(format!("the event {:?} has this access code", other.spec.event_name))),
        None => Ok(()),
    }
}

/// Refuses an event that has just been written if it lost a race for its code, or if its controller finds no room.
/// With no word in time the event stays, and its conditions will tell.
async fn confirm(call: &Call, event: &ScheduledEvent, takes_code: bool) -> Result<()> {
    if takes_code {
        check_code(call, event).await?;
    }
    let is_pod = |environment: &str, template: &str| {
        MachineConfig::of(&call.records, environment, template).is_ok_and(|it| it.provisioner == Provisioner::Pod)
    };
    let mut wanted = event.spec.required_vms.iter();
    if !wanted.any(|(place, counts)| counts.iter().any(|(template, count)| *count > 0 && is_pod(place, template))) {
        return Ok(());
    }
    let verdict = call.records.events.until(event.name(), |now| {
        // Gone, or edited again: the answer is no longer ours to act on.
        let Some(now) = now.filter(|now| now.metadata.generation == event.metadata.generation) else {
            return Some(None);
        };
        let booked = now.status.conditions.iter().find(|condition| condition.type_ == BOOKED_CONDITION)?;
        let is_decided = booked.observed_generation == event.metadata.generation && booked.status != "Unknown";
        is_decided.then(|| (booked.status == "False").then(|| booked.message.clone()))
    });
    match tokio::time::timeout(call.options.booking_wait, verdict).await {
        Ok(Some(reason)) => Err(Refusal::conflict(reason)),
        Ok(None) | Err(_) => Ok(()),
    }
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    call.records.events.delete(&*stored(&call.records.events, call.id()).await?).await?;
    message("deleted", format!("Deleted: {}", call.id()))
}
