//! Booking a free window, and asking first whether it would fit.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use roadstead_access::{Action, Identity};
use roadstead_api::live::{ReservationReview, ReservationVerdict};
use roadstead_api::names::{AUTHOR_ANNOTATION, CLUSTER_LABEL, CONFIRMED_CONDITION};
use roadstead_api::reservation::{Phase, Repeat, Reservation, ReservationSpec, ReservationStatus, ReservedPodSet};
use roadstead_runtime::{ObjectKey, Propagation, Raw, Resource};
use serde::Deserialize;

use super::{Exactly, Shared, record, remove};
use crate::failure::{Failure, Result};
use crate::sessions::Person;
use crate::{Console, live};

const PATIENCE: Duration = Duration::from_secs(20);

/// It has no place for maintenance, which takes a right that the console could not pass on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Booking {
    namespace: String,
    #[serde(default)]
    name: String,
    start: Time,
    end: Time,
    pod_sets: Vec<ReservedPodSet>,
    queue: Option<String>,
    cluster: Option<String>,
    repeat: Option<Repeat>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mode {
    #[serde(default)]
    dry_run: bool,
}

pub async fn book(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Mode { dry_run }): Query<Mode>,
    Json(booking): Json<Booking>,
) -> Result<Json<ReservationVerdict>> {
    let Booking { namespace, name, start, end, pod_sets, queue, cluster, repeat } = booking;
    if namespace.is_empty() || (name.is_empty() && !dry_run) {
        return Err(Failure::bad("a booking needs a namespace and a name"));
    }
    if end <= start {
        return Err(Failure::bad("the end must be after the start"));
    }
    let action = Action::new("create", &Resource::of::<Reservation>()).in_namespace(&namespace);
    console.gate.require(&user, action.clone()).await?;
    let on = |cluster| LabelSelector {
        match_labels: Some([(CLUSTER_LABEL.to_owned(), cluster)].into()),
        ..Default::default()
    };
    let spec = ReservationSpec {
        start: Some(start),
        end: Some(end),
        repeat,
        pod_sets,
        queue_name: queue,
        cluster_selector: cluster.map(on),
        ..ReservationSpec::default()
    };
    if dry_run {
        return review(&console, &namespace, spec).await.map(Json);
    }
    // A task of its own, so that a refused booking is taken away even if the browser has left.
    let booked = tokio::spawn(create(console, user, action.named(&name), ObjectKey::new(namespace, name), spec)).await;
    booked.map_err(|_| Failure::unavailable("the server is stopping"))?.map(Json)
}

pub async fn cancel(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(Exactly { uid }): Query<Exactly>,
) -> Result<StatusCode> {
    remove(&console, &user, &Resource::of::<Reservation>(), &ObjectKey::new(namespace, name), uid.as_deref()).await
}

async fn review(console: &Console, namespace: &str, spec: ReservationSpec) -> Result<ReservationVerdict> {
    let path = Resource::of::<ReservationReview>().collection_path(namespace)?;
    let review = ReservationReview { spec, ..ReservationReview::default() };
    let review: ReservationReview = console.live().post_json(&path, review).await.map_err(live::trouble)?;
    review.status.ok_or_else(|| Failure::unavailable("the live API gave no verdict"))
}

async fn create(
    console: Arc<Console>,
    user: Identity,
    action: Action,
    key: ObjectKey,
    spec: ReservationSpec,
) -> Result<ReservationVerdict> {
    let (resource, mut reservation) =
        (Resource::of::<Reservation>(), Reservation::new(&key.namespace, &key.name, spec));
    reservation.metadata.annotations = Some([(AUTHOR_ANNOTATION.to_owned(), user.username.clone())].into());
    console.shelves.reservations.open().await?;
    let created = match console.hub.create(&resource, &key.namespace, reservation).await {
        Err(error) if error.is_already_exists() => {
            return Err(Failure::new(StatusCode::CONFLICT, format!("reservation `{key}` exists; choose another name")));
        }
        created => created?,
    };
    record(&user, &action);
    console.shelves.reservations.assume(&created);

    let status = tokio::time::timeout(PATIENCE, decision(&console, &created)).await.map_err(|_| {
        let message = format!("nothing has decided reservation `{key}` yet. It is kept, and may still be confirmed");
        Failure::new(StatusCode::GATEWAY_TIMEOUT, message)
    })??;
    let fits = status.phase != Phase::Refused;
    if !fits {
        console.hub.delete(&resource, &key, Some(created.uid()), Propagation::Background).await?;
    }
    let refusal = status.condition(CONFIRMED_CONDITION).filter(|_| !fits);
    let (reason, message) = refusal.map(|it| (it.reason.clone(), it.message.clone())).unzip();
    let (cluster, earliest_start) = (status.placement.map(|placement| placement.cluster), status.earliest_start);
    Ok(ReservationVerdict { fits, cluster, reason, message, earliest_start })
}

async fn decision(console: &Console, created: &Raw) -> Result<ReservationStatus> {
    let shelf = &console.shelves.reservations;
    loop {
        let changed = shelf.changed();
        let found = shelf.open().await?.get(created.key());
        let status =
            found.filter(|it| it.metadata.uid.as_deref() == Some(created.uid())).and_then(|it| it.status.clone());
        match status.filter(|status| status.phase != Phase::Pending) {
            Some(status) => return Ok(status),
            None => changed.await,
        }
    }
}
