//! What a person may see and do, so that pages offer no more. Each call is checked again when it is made.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Query, State};
use futures::future::try_join_all;
use roadstead_access::Action;
use roadstead_api::Reservation;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::schedule::Schedule;
use roadstead_runtime::Resource;
use serde::Serialize;

use super::{Shared, Within};
use crate::failure::Result;
use crate::gate::Reach;
use crate::sessions::Person;

#[derive(Serialize)]
pub struct Namespaces {
    all: bool,
    names: BTreeSet<String>,
}

pub async fn namespaces(State(console): Shared, Person { user, .. }: Person) -> Result<Json<Namespaces>> {
    let kinds = [Resource::JOBS, Resource::of::<Reservation>(), Resource::of::<Schedule>(), Resource::of::<Bastion>()];
    let reaches =
        try_join_all(kinds.iter().map(|kind| console.gate.reach(&user, Action::new("list", kind), ""))).await?;
    let names = console.shelves.namespaces.open().await?.objects().into_iter().map(|(key, _)| key.name);
    let names = names.filter(|name| reaches.iter().any(|reach| reach.covers(name))).collect();
    Ok(Json(Namespaces { all: reaches.first() == Some(&Reach::All), names }))
}

pub async fn rights(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
) -> Result<Json<BTreeMap<&'static str, bool>>> {
    let [reservations, schedules, bastions] =
        [Resource::of::<Reservation>(), Resource::of::<Schedule>(), Resource::of::<Bastion>()];
    let (names, actions): (Vec<_>, Vec<_>) = [
        ("listJobs", Action::new("list", &Resource::JOBS)),
        ("cancelJobs", Action::new("delete", &Resource::JOBS)),
        ("readLogs", Action::new("get", &Resource::PODS).subresource("log")),
        ("book", Action::new("create", &reservations)),
        ("cancelReservations", Action::new("delete", &reservations)),
        ("listSchedules", Action::new("list", &schedules)),
        ("runSchedules", Action::new("patch", &schedules)),
        ("listBastions", Action::new("list", &bastions)),
        ("cutBastions", Action::new("delete", &bastions)),
    ]
    .into_iter()
    .unzip();
    let reaches = try_join_all(actions.into_iter().map(|action| console.gate.reach(&user, action, &namespace))).await?;
    Ok(Json(names.into_iter().zip(reaches.iter().map(|reach| !reach.is_empty())).collect()))
}
