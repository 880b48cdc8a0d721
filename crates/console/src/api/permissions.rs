//! What a person may see and do, so that pages offer no more. Each call is checked again when it is made.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Query, State};
use roadstead_access::{Action, Identity};
use roadstead_api::Reservation;
use roadstead_api::bastion::BastionConnection;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::live::JobKind;
use roadstead_api::schedule::Schedule;
use roadstead_api::sweep::Sweep;
use roadstead_runtime::Resource;
use serde::Serialize;

use super::{Shared, Within, jobs};
use crate::Console;
use crate::failure::Result;
use crate::gate::in_turns;
use crate::sessions::Person;

#[derive(Serialize)]
pub struct Namespaces {
    all: bool,
    names: BTreeSet<String>,
}

pub async fn namespaces(State(console): Shared, Person { user, .. }: Person) -> Result<Json<Namespaces>> {
    // Jobs come first.
    let mut kinds = Vec::from_iter(jobs::served(&console).await.into_iter().map(|(_, resource)| resource));
    kinds.extend([Resource::of::<Reservation>(), Resource::of::<Schedule>(), Resource::of::<Bastion>()]);
    let everywhere = in_turns(kinds.iter().map(|kind| console.gate.may(&user, Action::new("list", kind)))).await?;
    let mut names: BTreeSet<_> =
        console.shelves.namespaces.open().await?.objects().into_iter().map(|(key, _)| key.name).collect();
    if !everywhere.contains(&true) {
        let bound = console.gate.bound_in(&user).await?;
        names.retain(|name| bound.contains(name));
        let verdicts = in_turns(names.iter().map(|name| lists_any(&console, &user, &kinds, name))).await?;
        names = names.into_iter().zip(verdicts).filter_map(|(name, may)| may.then_some(name)).collect();
    }
    Ok(Json(Namespaces { all: everywhere.first() == Some(&true), names }))
}

async fn lists_any(console: &Console, user: &Identity, kinds: &[Resource], namespace: &str) -> Result<bool> {
    for kind in kinds {
        if console.gate.may(user, Action::new("list", kind).in_namespace(namespace)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Serialize)]
pub struct Offered {
    /// The kinds of job that they may delete.
    cancel: BTreeSet<JobKind>,
    #[serde(flatten)]
    others: BTreeMap<&'static str, bool>,
}

pub async fn rights(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
) -> Result<Json<Offered>> {
    let [reservations, schedules, bastions] =
        [Resource::of::<Reservation>(), Resource::of::<Schedule>(), Resource::of::<Bastion>()];
    let (names, actions): (Vec<_>, Vec<_>) = [
        ("listJobs", Action::new("list", &Resource::JOBS)),
        ("createJobs", Action::new("create", &Resource::JOBS)),
        ("editSweeps", Action::new("patch", &Resource::of::<Sweep>())),
        ("readLogs", Action::new("get", &Resource::PODS).subresource("log")),
        ("book", Action::new("create", &reservations)),
        ("cancelReservations", Action::new("delete", &reservations)),
        ("listSchedules", Action::new("list", &schedules)),
        ("runSchedules", Action::new("patch", &schedules)),
        ("listBastions", Action::new("list", &bastions)),
        ("cutBastions", Action::new("delete", &bastions)),
        ("cutConnections", Action::new("delete", &Resource::of::<BastionConnection>())),
    ]
    .into_iter()
    .unzip();
    let may = |action: Action| console.gate.may_somewhere(&user, action, &namespace);
    let verdicts = in_turns(actions.into_iter().map(may)).await?;
    let kinds = jobs::served(&console).await;
    let deletions = in_turns(kinds.iter().map(|(_, resource)| Action::new("delete", resource)).map(may)).await?;
    let cancel = kinds.into_iter().zip(deletions).filter_map(|((kind, _), may)| may.then_some(kind)).collect();
    Ok(Json(Offered { cancel, others: names.into_iter().zip(verdicts).collect() }))
}
