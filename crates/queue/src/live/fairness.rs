//! The users of each queue, and the GPUs in use outside the queues. Unlike totals, these are not for everyone to see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_access::{Action, Identity};
use roadstead_api::kueue::ClusterQueue;
use roadstead_api::{List, live};
use roadstead_planner::{JOBS, UnqueuedUse, UserView};
use roadstead_runtime::Resource;

use super::{Failure, amounts, authorize, may, named};
use crate::Queue;

/// Gives each ClusterQueue in `trees` its users: all of them if the caller may get the queue, or else the caller.
pub(super) async fn add_users(queue: &Queue, caller: &Identity, trees: &mut [live::Quota]) -> Result<(), Failure> {
    let mut unvisited: Vec<&mut live::Quota> = trees.iter_mut().collect();
    while let Some(live::Quota { metadata, quota_kind, users, children, .. }) = unvisited.pop() {
        unvisited.extend(children);
        let Some(name) = metadata.name.as_deref().filter(|_| *quota_kind == live::QuotaKind::ClusterQueue) else {
            continue;
        };
        let mut views = queue.ledger.read(|planner| planner.users_of(name, roadstead_ledger::now()));
        let getting = Action::new("get", &Resource::of::<ClusterQueue>()).named(name);
        if !views.is_empty() && !may(queue, caller, getting).await? {
            views.retain(|view| view.user.as_ref().is_some_and(|user| user.as_str() == caller.username));
        }
        *users = views.into_iter().map(user).collect();
    }
    Ok(())
}

fn user(UserView { user, pending, held, cap, past_use }: UserView) -> live::QuotaUser {
    live::QuotaUser {
        name: user.map(|name| name.to_string()),
        waiting: pending,
        admitted: held.get(JOBS),
        used: amounts(&held.iter().filter(|(resource, _)| *resource != JOBS).collect()),
        cap: amounts(&cap),
        past_use: past_use.map(share),
    }
}

pub(super) fn share(millionths: u64) -> f64 {
    millionths as f64 / 1e6
}

pub(super) async fn all_unqueued(
    state: State<Arc<Queue>>,
    caller: Identity,
) -> Result<Json<live::UnqueuedUseList>, Failure> {
    unqueued(state, Path(String::new()), caller).await
}

pub(super) async fn unqueued(
    State(queue): State<Arc<Queue>>,
    Path(wanted): Path<String>,
    caller: Identity,
) -> Result<Json<live::UnqueuedUseList>, Failure> {
    let listing = |namespace: &str| Action::new("list", &Resource::PODS).in_namespace(namespace);
    if !wanted.is_empty() {
        authorize(&queue, &caller, listing(&wanted)).await?;
    }
    let may_see_all = !wanted.is_empty() || may(&queue, &caller, listing("")).await?;
    let (mut verdicts, mut items) = (HashMap::new(), Vec::new());
    let all = queue.ledger.read(|planner| planner.unqueued_use());
    for UnqueuedUse { namespace, cluster, pods, gpus } in
        all.into_iter().filter(|it| wanted.is_empty() || it.namespace == wanted)
    {
        if !may_see_all && !verdicts.contains_key(&namespace) {
            verdicts.insert(namespace.clone(), may(&queue, &caller, listing(&namespace)).await?);
        }
        if may_see_all || verdicts[&namespace] {
            let metadata = ObjectMeta { namespace: Some(namespace), ..named(cluster.to_string()) };
            items.push(live::UnqueuedUse { types: Default::default(), metadata, pods, gpus: amounts(&gpus) });
        }
    }
    Ok(Json(List { items }))
}
