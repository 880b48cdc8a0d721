//! The edits of a sweep: running its failed tasks again, and cancelling one task.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use roadstead_access::{Action, Identity};
use roadstead_api::sweep::{IndexSet, Sweep};
use roadstead_runtime::{ObjectKey, Resource};
use serde_json::{Value, json};

use super::{Shared, on, record};
use crate::Console;
use crate::failure::{Failure, Result};
use crate::sessions::Person;

/// A busy sweep's status changes all the time, and each change fails a swap.
const TRIES: usize = 8;

pub async fn retry(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    // The sweeps' webhook leaves this check to us.
    console.gate.require(&user, Action::new("create", &Resource::JOBS).in_namespace(&namespace)).await?;
    edit(&console, &user, &ObjectKey::new(namespace, name), |Sweep { spec, status, .. }| {
        let status = status.unwrap_or_default();
        if status.failed_indexes.iter().all(|index| spec.cancelled.contains(index)) {
            return Err(Failure::new(StatusCode::CONFLICT, "no task has failed, other than by being cancelled"));
        }
        // Counted from the status, so that two who ask at once cause one more run.
        Ok(json!({"reruns": spec.reruns.max(status.reruns.saturating_add(1))}))
    })
    .await
}

pub async fn cancel_task(console: &Console, user: &Identity, sweep: &ObjectKey, index: u32) -> Result<StatusCode> {
    edit(console, user, sweep, |Sweep { mut spec, .. }| {
        if !spec.indexes.parse().is_ok_and(|all: IndexSet| all.contains(index)) {
            return Err(Failure::not_found(format!("sweep `{sweep}` has no task {index}")));
        }
        spec.cancelled.insert(index);
        Ok(json!({"cancelled": spec.cancelled}))
    })
    .await
}

/// Merges what `change` makes of the sweep into its spec, if `user` may.
async fn edit(
    console: &Console,
    user: &Identity,
    key: &ObjectKey,
    change: impl Fn(Sweep) -> Result<Value>,
) -> Result<StatusCode> {
    let resource = Resource::of::<Sweep>();
    let action = on("patch", &resource, key);
    console.gate.require(user, action.clone()).await?;
    for _ in 0..TRIES {
        let stored = console.hub.get(&resource, key).await?;
        let patch =
            json!({"metadata": {"resourceVersion": stored.resource_version()}, "spec": change(stored.parse()?)?});
        match console.hub.merge_patch(&resource, key, patch).await {
            Err(error) if error.is_conflict() => continue,
            patched => patched?,
        };
        record(user, &action);
        console.jobs.forget(&key.namespace);
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Failure::new(StatusCode::CONFLICT, format!("sweep `{key}` keeps changing; try again")))
}
