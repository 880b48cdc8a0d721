//! Whether an event would be accepted, with nothing written. Saving decides, since others may book in between.

use std::time::Duration;

use futures::future::join_all;
use roadstead_api::hobbyfarm::ScheduledEvent;
use roadstead_api::hobbyfarm::names::EVENT_LABEL;
use roadstead_api::live::{ReservationReview, ReservationVerdict};
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_api::reservation::ReservationSpec;
use roadstead_labs_core::calendar::Calendar;
use roadstead_labs_core::{Meta as _, events, rooms};
use roadstead_runtime::{ApiError, Resource};
use schemars::JsonSchema;
use serde::Serialize;

use crate::availability;
use crate::routes::events::{EventForm, check_code};
use crate::routes::stored;
use crate::server::*;

/// Somebody is typing, and waits for it.
const ASKING_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize, JsonSchema)]
pub struct Fit {
    verdict: Verdict,
    /// Why it is refused, or could not be judged.
    reasons: Vec<String>,
    /// The first start at which the cluster that is short the longest has room.
    earliest_start: Option<String>,
    /// Counts above what other events leave of an Environment's `count_capacity`. They do not stop a save.
    crowded: Vec<Crowding>,
}

/// The worst of the clusters' is the event's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    /// It has no pod machines, or booking is off.
    NothingToBook,
    Fits,
    /// No ledger answered.
    Unknown,
    Refused,
}

#[derive(Serialize, JsonSchema)]
struct Crowding {
    environment: String,
    template: String,
    spare: i64,
}

pub async fn of_new(call: Call, Form(form): Form<EventForm>) -> Result<Content<Fit>> {
    judge(&call, form, &ScheduledEvent::default()).await
}

pub async fn of_edit(call: Call, Form(form): Form<EventForm>) -> Result<Content<Fit>> {
    judge(&call, form, &*stored(&call.records.events, call.id()).await?).await
}

async fn judge(call: &Call, mut form: EventForm, old: &ScheduledEvent) -> Result<Content<Fit>> {
    let event = form.check(call, old).await?;
    if event.spec.access_code != old.spec.access_code {
        check_code(call, &event).await?;
    }
    let crowded = crowded(call, &event)?;
    let pods = rooms::pods(&call.records, &event.spec).map_err(Refusal::bad)?;
    let mut fit = Fit { verdict: Verdict::NothingToBook, reasons: Vec::new(), earliest_start: None, crowded };
    let Some(lead) = call.options.booking_lead else { return content(fit) };

    let times = Calendar::new(&event.spec, lead).map_err(Refusal::bad)?.booked_times();
    let rooms = rooms::rooms(&times, &event.spec.queue_name, pods).map_err(Refusal::bad)?;
    let answers = join_all(rooms.iter().map(|(cluster, room)| ask(call, old, cluster, room))).await;
    let mut starts = Vec::new();
    for (cluster, answer) in rooms.keys().zip(answers) {
        let (verdict, reason) = match answer {
            Ok(answer) if answer.fits => (Verdict::Fits, None),
            Ok(ReservationVerdict { message, earliest_start, .. }) => {
                starts.push(earliest_start.and_then(|opens| opens.0.checked_add(lead).ok()));
                (Verdict::Refused, Some(rooms::refusal(cluster, &message.unwrap_or_default(), None, lead)))
            }
            Err(error) => (Verdict::Unknown, Some(format!("no ledger answered about cluster `{cluster}`: {error}"))),
        };
        fit.verdict = fit.verdict.max(verdict);
        fit.reasons.extend(reason);
    }
    // If one cluster never has room, no start helps.
    let starts: Option<Vec<_>> = starts.into_iter().collect();
    fit.earliest_start = starts.into_iter().flatten().max().map(|start| start.to_string());
    content(fit)
}

async fn ask(
    call: &Call,
    old: &ScheduledEvent,
    cluster: &str,
    room: &ReservationSpec,
) -> Result<ReservationVerdict, ApiError> {
    let (records, hub) = (&call.records, call.records.hub.with_deadline(ASKING_TIME));
    let mut review = ReservationReview { spec: room.clone(), ..ReservationReview::default() };
    if !old.name().is_empty() {
        let own = records.reservations.through(&hub).fresh_labelled(EVENT_LABEL, old.name()).await?;
        review.metadata.name = own.iter().find(|it| it.label(CLUSTER_LABEL) == cluster).map(|it| it.name().to_owned());
    }
    let path = Resource::of::<ReservationReview>().collection_path(&records.namespace)?;
    Ok(hub.post_json::<ReservationReview>(&path, review).await?.status.unwrap_or_default())
}

fn crowded(call: &Call, event: &ScheduledEvent) -> Result<Vec<Crowding>> {
    let schedule = events::schedule(&event.spec).map_err(Refusal::bad)?;
    let mut others = call.records.events.all();
    others.retain(|other| other.name() != event.name());
    let crowding = |(name, template, count): (&str, &str, i64)| {
        let environment = call.records.environments.get(name)?;
        // Only machines that are made on demand are held to it, and for them no entry means none.
        let spare = availability::spare(&environment, &others, &schedule, call.now).get(template).copied();
        let spare = spare.filter(|_| environment.spec.count_capacity.contains_key(template));
        let spare = spare.or(event.spec.on_demand.then_some(0)).filter(|spare| *spare < count)?;
        Some(Crowding { environment: name.to_owned(), template: template.to_owned(), spare: spare.max(0) })
    };
    Ok(rooms::required(&event.spec).filter_map(crowding).collect())
}
