//! Clusters, quota, queues and usage.

use axum::Json;
use axum::extract::{Query, State};
use roadstead_api::live::{Cluster, Quota, UsageOptions, UsageReport};
use roadstead_runtime::Resource;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Shared, Within};
use crate::failure::{Failure, Result};
use crate::sessions::Person;

/// An object of the live API, passed on as it came.
type Verbatim = Box<RawValue>;

pub async fn clusters(State(console): Shared, Person { user, .. }: Person) -> Result<Json<Vec<Verbatim>>> {
    console.live_list(&user, &Resource::of::<Cluster>(), "", &()).await.map(Json)
}

pub async fn quotas(State(console): Shared, Person { user, .. }: Person) -> Result<Json<Vec<Verbatim>>> {
    console.live_list(&user, &Resource::of::<Quota>(), "", &()).await.map(Json)
}

pub async fn queues(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
) -> Result<Json<Vec<Value>>> {
    let queues = console.gate.visible(&user, &console.shelves.queues, &namespace).await?.into_iter();
    let queues = queues.map(
        |(key, queue)| json!({"namespace": key.namespace, "name": key.name, "clusterQueue": queue.spec.cluster_queue}),
    );
    Ok(Json(queues.collect()))
}

pub async fn usage(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
    Query(options): Query<UsageOptions>,
) -> Result<Json<Verbatim>> {
    let mut reports = console.live_list(&user, &Resource::of::<UsageReport>(), &namespace, &options).await?;
    reports.pop().map(Json).ok_or_else(|| Failure::unavailable("the live API gave no report"))
}
