//! The time to come. Everybody sees how full each cluster is, and the names of only what they may list.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::{IntoResponse as _, Response};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_access::{Action, Identity};
use roadstead_api::live::{self, CalendarOptions, JobState, QueuedJob};
use roadstead_api::names::{AUTHOR_ANNOTATION, CONFIRMED_CONDITION};
use roadstead_api::reservation::{Period, Phase, Reservation, ReservationStatus};
use roadstead_runtime::{ObjectKey, Resource};
use serde::Serialize;

use super::{Reference, Shared, Within, jobs};
use crate::Console;
use crate::failure::Result;
use crate::gate::{Reach, in_turns};
use crate::sessions::Person;

const MOST_JOBS: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Calendar<'a> {
    clusters: Vec<live::Calendar>,
    jobs: Vec<&'a QueuedJob>,
    more_jobs: usize,
    reservations: Vec<Booked>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Booked {
    #[serde(flatten)]
    reference: Reference,
    purpose: &'static str,
    owner: Option<String>,
    author: Option<String>,
    phase: Phase,
    message: Option<String>,
    start: Option<Time>,
    end: Option<Time>,
    repeats: Option<Period>,
    cluster: Option<String>,
    queue: Option<String>,
}

pub async fn get(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
    Query(options): Query<CalendarOptions>,
) -> Result<Response> {
    let (clusters, visible, reservations) = tokio::try_join!(
        clusters(&console, &user, &namespace, &options),
        jobs::visible(&console, &user, &namespace),
        console.gate.visible(&user, &console.shelves.reservations, &namespace),
    )?;
    let mut jobs = visible.jobs();
    jobs.retain(|job| job.state != JobState::Waiting && !job.state.is_finished());
    jobs.sort_by_key(|&job| {
        (job.expected_end.is_some(), Reverse(&job.expected_end), &job.metadata.namespace, &job.metadata.name)
    });
    let more_jobs = jobs.len().saturating_sub(MOST_JOBS);
    jobs.truncate(MOST_JOBS);
    let reservations = reservations.into_iter().map(|(key, reservation)| describe(key, &reservation)).collect();
    Ok(Json(Calendar { clusters, jobs, more_jobs, reservations }).into_response())
}

/// The live API names the windows of one namespace or of all. For somebody who has several, they are put together.
async fn clusters(
    console: &Console,
    user: &Identity,
    namespace: &str,
    options: &CalendarOptions,
) -> Result<Vec<live::Calendar>> {
    let resource = Resource::of::<live::Calendar>();
    let places = match console.gate.reach(user, Action::new("list", &Resource::of::<Reservation>()), namespace).await? {
        Reach::Only(places) if !places.is_empty() => places,
        _ => [namespace.to_owned()].into(),
    };
    let mut all: Vec<live::Calendar> = Vec::new();
    let lists = in_turns(places.iter().map(|it| console.live_list::<live::Calendar>(user, &resource, it, options)));
    let lists = lists.await?;
    for more in lists.into_iter().flatten() {
        match all.iter_mut().find(|calendar| calendar.metadata == more.metadata) {
            Some(calendar) => calendar.windows.get_or_insert_default().extend(more.windows.into_iter().flatten()),
            None => all.push(more),
        }
    }
    all.iter_mut().filter_map(|it| it.windows.as_mut()).for_each(|windows| windows.sort_by_key(|it| it.start.0));
    Ok(all)
}

fn describe(key: ObjectKey, Reservation { metadata, spec, status, .. }: &Reservation) -> Booked {
    let undecided = ReservationStatus::default();
    let status = status.as_ref().unwrap_or(&undecided);
    let owner = metadata.owner_references.iter().flatten().find_map(|owner| match owner.kind.as_str() {
        "ScheduledEvent" => Some(("Class", owner.name.clone())),
        "Schedule" => Some(("Schedule", owner.name.clone())),
        _ => None,
    });
    let (purpose, owner) = owner.unzip();
    Booked {
        reference: Reference::new(key, metadata.uid.as_ref()),
        purpose: if spec.maintenance.is_some() { "Maintenance" } else { purpose.unwrap_or("Work") },
        owner,
        author: metadata.annotations.as_ref().and_then(|annotations| annotations.get(AUTHOR_ANNOTATION).cloned()),
        phase: status.phase,
        message: status.condition(CONFIRMED_CONDITION).map(|condition| condition.message.clone()),
        start: status.next_start.clone().or(spec.start.clone()),
        end: status.next_end.clone().or(spec.end.clone()),
        repeats: spec.repeat.as_ref().map(|repeat| repeat.every),
        cluster: status.placement.as_ref().map(|placement| placement.cluster.clone()),
        queue: spec.queue_name.clone(),
    }
}
