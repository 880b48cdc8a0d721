//! Resource-hours. A caller sees those of the namespaces whose Jobs they may list.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use jiff::Timestamp;
use jiff::tz::Offset;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_access::{Action, Identity};
use roadstead_api::List;
use roadstead_api::live::{UsageOptions, UsageReport, UsageReportList};
use roadstead_api::usage::UsageRecord;
use roadstead_runtime::Resource;

use super::{Failure, authorize, may, named};
use crate::Queue;

/// Access reviews that one question has under way at once.
const REVIEWS: usize = 8;

type Options = Result<Query<UsageOptions>, QueryRejection>;

pub(super) async fn list_all(
    state: State<Arc<Queue>>,
    options: Options,
    user: Identity,
) -> Result<Json<UsageReportList>, Failure> {
    list(state, Path(String::new()), options, user).await
}

pub(super) async fn list(
    State(queue): State<Arc<Queue>>,
    Path(namespace): Path<String>,
    options: Options,
    user: Identity,
) -> Result<Json<UsageReportList>, Failure> {
    let bad = |message: String| Failure::new(StatusCode::BAD_REQUEST, message);
    let Query(options) = options.map_err(|rejection| bad(rejection.body_text()))?;
    let query = roadstead_usage::Query::new(&options, Offset::UTC.to_datetime(Timestamp::now()).date()).map_err(bad)?;

    // Whoever may read the records could add them up.
    let sees_all = may(&queue, &user, listing("")).await?
        || may(&queue, &user, Action::new("list", &Resource::of::<UsageRecord>())).await?;
    let group = Some(namespace).filter(|namespace| !namespace.is_empty());
    if let Some(group) = group.as_ref().filter(|_| !sees_all) {
        authorize(&queue, &user, listing(group)).await?;
    }

    let (usage, asked) = (queue.usage.clone(), group.clone());
    let reading = tokio::task::spawn_blocking(move || usage.read(&query, asked.as_deref())).await.ok().flatten();
    let reading = reading.ok_or_else(|| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, "Roadstead has not read the UsageRecords yet; its log says why")
    })?;
    let visible = if sees_all { None } else { Some(visible(&queue, &user, reading.groups()).await?) };
    let metadata = ObjectMeta { namespace: group, ..named("usage".to_owned()) };
    Ok(Json(List { items: vec![UsageReport { metadata, ..reading.report(visible.as_deref()) }] }))
}

async fn visible(queue: &Queue, user: &Identity, groups: Vec<String>) -> Result<Vec<String>, Failure> {
    let review =
        |group: String| async move { Ok::<_, Failure>(may(queue, user, listing(&group)).await?.then_some(group)) };
    let verdicts: Vec<Option<String>> = stream::iter(groups).map(review).buffered(REVIEWS).try_collect().await?;
    Ok(verdicts.into_iter().flatten().collect())
}

fn listing(namespace: &str) -> Action {
    Action::new("list", &Resource::JOBS).in_namespace(namespace)
}
