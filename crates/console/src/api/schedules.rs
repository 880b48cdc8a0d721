//! Schedules with their history, and running one now.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_access::delegation;
use roadstead_api::schedule::{
    HEALTHY_CONDITION, READY_CONDITION, RUN_NOW_ANNOTATION, RunSpec, RunStatus, Schedule, ScheduleStatus,
};
use roadstead_runtime::{ObjectKey, Resource};
use serde::Serialize;
use serde_json::json;

use super::{Condition, Reference, Shared, Within, on, record};
use crate::failure::{Failure, Result};
use crate::sessions::Person;

const MOST_RUNS: usize = 100;

/// The reasons of `Ready` under which a request gets its run.
const RUNNABLE: [&str; 3] = ["Scheduled", "Suspended", "NeverFires"];

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    reference: Reference,
    schedule: String,
    time_zone: Option<String>,
    suspended: bool,
    target: String,
    ready: Option<Condition>,
    healthy: Option<Condition>,
    next_time: Option<Time>,
    last_success_time: Option<Time>,
    missed: u64,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    name: String,
    #[serde(flatten)]
    spec: RunSpec,
    #[serde(flatten)]
    status: RunStatus,
}

pub async fn list(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
) -> Result<Json<Vec<Listed>>> {
    let (gate, shelves) = (&console.gate, &console.shelves);
    let (schedules, mut runs) = tokio::try_join!(
        gate.visible(&user, &shelves.schedules, &namespace),
        gate.visible(&user, &shelves.runs, &namespace),
    )?;
    runs.sort_by_key(|(_, run)| Reverse(run.spec.slot.clone()));
    let mut by_owner: HashMap<&str, Vec<Run>> = HashMap::new();
    for (key, run) in &runs {
        for owner in run.metadata.owner_references.iter().flatten() {
            let own = by_owner.entry(&owner.uid).or_default();
            if own.len() < MOST_RUNS {
                own.push(Run { name: key.name.clone(), spec: run.spec.clone(), status: run.status.clone() });
            }
        }
    }
    let listed = schedules.into_iter().map(|(key, schedule)| {
        let runs = schedule.metadata.uid.as_deref().and_then(|uid| by_owner.remove(uid));
        describe(key, &schedule, runs.unwrap_or_default())
    });
    Ok(Json(listed.collect()))
}

/// The webhook then checks that the person may do what the schedule does.
pub async fn run(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let (resource, key) = (Resource::of::<Schedule>(), ObjectKey::new(namespace, name));
    let action = on("patch", &resource, &key);
    console.gate.require(&user, action.clone()).await?;
    let schedule: Schedule = console.hub.get(&resource, &key).await?.parse()?;
    let ready = schedule.status.as_ref().and_then(|status| status.condition(READY_CONDITION));
    if let Some(ready) = ready.filter(|ready| !RUNNABLE.contains(&ready.reason.as_str())) {
        return Err(Failure::new(StatusCode::CONFLICT, format!("schedule `{key}` cannot run: {}", ready.message)));
    }
    let (now, mut claim) = (Timestamp::now().to_string(), json!(user));
    // It must differ from a claim that was stored while webhooks were off.
    claim["at"] = now.clone().into();
    let annotations = json!({RUN_NOW_ANNOTATION: now, delegation::ANNOTATION: claim.to_string()});
    let patch = json!({"metadata": {"uid": schedule.metadata.uid, "annotations": annotations}});
    console.hub.merge_patch(&resource, &key, patch).await?;
    record(&user, &action);
    Ok(StatusCode::NO_CONTENT)
}

fn describe(key: ObjectKey, Schedule { metadata, spec, status, .. }: &Schedule, runs: Vec<Run>) -> Listed {
    let unseen = ScheduleStatus::default();
    let status = status.as_ref().unwrap_or(&unseen);
    let condition = |name| status.condition(name).map(|it| Condition::new(&it.status, &it.reason, &it.message));
    Listed {
        reference: Reference::new(key, metadata.uid.as_ref()),
        schedule: spec.schedule.clone(),
        time_zone: spec.time_zone.clone(),
        suspended: spec.suspend,
        target: json!(spec.target).as_object().and_then(|target| target.keys().next().cloned()).unwrap_or_default(),
        ready: condition(READY_CONDITION),
        healthy: condition(HEALTHY_CONDITION),
        next_time: status.next_time.clone(),
        last_success_time: status.last_success_time.clone(),
        missed: status.missed,
        runs,
    }
}
