//! Jobs, as their objects and the planner describe them together.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use roadstead_access::{Action, Identity};
use roadstead_api::List;
use roadstead_api::live::{JobKind, JobOptions, JobState, ListOptions, PodCounts, QueuedJob, QueuedJobList};
use roadstead_api::names;
use roadstead_api::sweep::Sweep;
use roadstead_ledger::PodPhase;
use roadstead_runtime::{ObjectKey, Resource};
use serde_json::json;

use super::sweeps::Tasks;
use super::{Failure, amounts, authorize, estimate, explanation, loans};
use crate::Queue;
use crate::admission::encode;
use crate::lifecycle::Why;
use crate::workload::{Body, Kind, Stage, Workload};

/// What a name stands for.
pub(super) enum Found {
    Job(Arc<Workload>),
    Sweep(Tasks),
}

pub(super) async fn list_all(state: State<Arc<Queue>>, user: Identity) -> Result<Json<QueuedJobList>, Failure> {
    list(state, Path(String::new()), Query(ListOptions::default()), user).await
}

/// Lists the kinds that the user may list, and fails only if there is none.
pub(super) async fn list(
    State(queue): State<Arc<Queue>>,
    Path(namespace): Path<String>,
    Query(ListOptions { sweep }): Query<ListOptions>,
    user: Identity,
) -> Result<Json<QueuedJobList>, Failure> {
    if let Some(sweep) = sweep
        && let Found::Sweep(tasks) =
            find(&queue, &user, &ObjectKey::new(&namespace, sweep), Some(JobKind::Sweep)).await?
    {
        return Ok(Json(List { items: tasks.list(&queue).await? }));
    }
    let action = |resource: &Resource| Action::new("list", resource).in_namespace(&namespace);
    let Permitted { kinds, sweeps } = permitted(&queue, &user, None, action).await?;
    let is_here = |object: &ObjectKey| namespace.is_empty() || object.namespace == namespace;
    let jobs =
        queue.registry.select(|job| job.stage != Stage::Foreign && kinds.contains(&job.kind) && is_here(&job.object));
    let mut items = describe_all(&queue, &jobs);
    if sweeps {
        let here = queue.sweeps.objects().into_iter().filter(|(key, _)| is_here(key));
        items.extend(here.map(|(_, sweep)| QueuedJob::from_sweep(&sweep)));
    }
    Ok(Json(List { items: QueuedJob::fold_tasks(items) }))
}

pub(super) async fn get(
    State(queue): State<Arc<Queue>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(JobOptions { kind, task }): Query<JobOptions>,
    user: Identity,
) -> Result<Json<QueuedJob>, Failure> {
    let found = find(&queue, &user, &ObjectKey::new(namespace, name), task.map(|_| JobKind::Sweep).or(kind)).await?;
    Ok(Json(match (found, task) {
        (Found::Job(job), _) => explain(&queue, &job),
        (Found::Sweep(tasks), None) => tasks.whole(&queue),
        (Found::Sweep(tasks), Some(index)) => tasks.one(&queue, index).await?,
    }))
}

/// Each job with its position and estimate.
pub(super) fn describe_all(queue: &Queue, jobs: &[Arc<Workload>]) -> Vec<QueuedJob> {
    let keys: Vec<_> = jobs.iter().map(|job| job.key.clone()).collect();
    let now = roadstead_ledger::now();
    let outlooks =
        queue.ledger.read(|planner| planner.positions(&keys, now).into_iter().zip(planner.estimates(&keys, now)));
    let loans = loans::current(queue);
    let items = jobs.iter().zip(outlooks).map(|(job, (position, estimate))| {
        let mut described = QueuedJob { position: position.map(|position| position.place), ..describe(queue, job) };
        estimate::add(queue, job, estimate, &mut described);
        loans::add(job, &loans, &mut described);
        described
    });
    items.collect()
}

/// One job, with the figures of why it waits.
pub(super) fn explain(queue: &Queue, job: &Workload) -> QueuedJob {
    let mut described = describe(queue, job);
    if let Some(explained) = queue.ledger.read(|planner| planner.explain(&job.key, roadstead_ledger::now())) {
        if let Some(reason) = &explained.reason {
            set_reason(&mut described, job, Why::Planner(reason.clone()));
        }
        described.position = explained.position.map(|position| position.place);
        described.explanation = Some(explanation::to_wire(queue, job, explained));
    }
    let estimate = queue.ledger.read(|planner| planner.estimate(&job.key, roadstead_ledger::now()));
    estimate::add(queue, job, estimate, &mut described);
    if job.admission.is_some() {
        loans::add(job, &loans::current(queue), &mut described);
    }
    described
}

/// The job or sweep of this name that the user may read.
pub(super) async fn find(
    queue: &Queue,
    user: &Identity,
    object: &ObjectKey,
    wanted: Option<JobKind>,
) -> Result<Found, Failure> {
    let action = |resource: &Resource| Action::new("get", resource).in_namespace(&object.namespace).named(&object.name);
    let Permitted { kinds, sweeps } = permitted(queue, user, wanted, action).await?;
    let mut jobs = kinds
        .into_iter()
        .filter_map(|kind| queue.registry.named(kind, object))
        .filter(|job| job.stage != Stage::Foreign);
    let (code, message) = match (jobs.next(), sweeps.then(|| Tasks::of(queue, object)).flatten()) {
        (Some(job), None) if jobs.all(|other| wire_kind(other.kind) == wire_kind(job.kind)) => {
            return Ok(Found::Job(job));
        }
        (None, Some(tasks)) => return Ok(Found::Sweep(tasks)),
        (None, None) => (StatusCode::NOT_FOUND, format!("there is no queued job `{object}`")),
        _ => (StatusCode::CONFLICT, format!("jobs of several kinds are named `{object}`; say which `kind`")),
    };
    Err(Failure { name: Some(object.name.clone()), ..Failure::new(code, message) })
}

/// What a user may read.
#[derive(Default)]
struct Permitted {
    kinds: Vec<Kind>,
    sweeps: bool,
}

async fn permitted(
    queue: &Queue,
    user: &Identity,
    wanted: Option<JobKind>,
    action: impl Fn(&Resource) -> Action,
) -> Result<Permitted, Failure> {
    let mut asked: Vec<_> = queue.served_kinds().into_iter().map(Some).chain([None]).collect();
    asked.retain(|kind| wanted.is_none_or(|wanted| wanted == kind.map_or(JobKind::Sweep, wire_kind)));
    let (mut allowed, mut refusal) = (Permitted::default(), None);
    for kind in asked {
        match (authorize(queue, user, action(&kind.map_or_else(Resource::of::<Sweep>, Kind::resource))).await, kind) {
            (Ok(()), Some(kind)) => allowed.kinds.push(kind),
            (Ok(()), None) => allowed.sweeps = true,
            (Err(failure), _) if failure.code == StatusCode::FORBIDDEN => refusal = refusal.or(Some(failure)),
            (Err(failure), _) => return Err(failure),
        }
    }
    refusal.filter(|_| allowed.kinds.is_empty() && !allowed.sweeps).map_or(Ok(allowed), Err)
}

fn wire_kind(kind: Kind) -> JobKind {
    match kind {
        Kind::Job => JobKind::Job,
        Kind::AppWrapper | Kind::AppWrapperV1beta2 | Kind::LegacyAppWrapper => JobKind::AppWrapper,
        Kind::Training(framework) => framework.facts().kind,
    }
}

/// What the job's own object says.
pub(crate) fn as_stored(job: &Workload) -> QueuedJob {
    let stored = QueuedJob::from_object(wire_kind(job.kind), &outline(job));
    let ending = job.ending.as_deref().filter(|_| stored.state.is_finished()).cloned();
    QueuedJob { ending, task: job.task.as_deref().cloned(), ..stored }
}

fn describe(queue: &Queue, job: &Workload) -> QueuedJob {
    let mut described = as_stored(job);
    if let Ok(request) = &job.request {
        described.priority = Some(request.priority);
        described.reservation.clone_from(&request.demand.reservation);
        // A Job that is nearly done asks for few pods, but is known by its full size.
        if let ([pod_set], Kind::Job) = (request.demand.pod_sets.as_slice(), job.kind) {
            described.requests = amounts(&pod_set.requests.times(described.pods.wanted));
        } else {
            described.requests = amounts(&request.demand.total());
            described.pods.wanted = request.demand.pod_sets.iter().map(|set| set.count).fold(0, u32::saturating_add);
        }
    }
    if let Some(admission) = &job.admission {
        described.cluster_queue.clone_from(&admission.allocation.cluster_queue);
    } else if let Some(name) = &job.queue {
        let key = (job.object.namespace.clone(), name.clone());
        let behind = |planner: &mut roadstead_planner::Planner| {
            Some(planner.quota().local_queues.get(&key)?.cluster_queue.clone())
        };
        described.cluster_queue = queue.ledger.read(behind);
    }
    described.time_limit_seconds = time_limit(queue, job, described.cluster_queue.as_deref()).map(|it| it.as_secs());
    match (job.stage, &job.request, &job.body) {
        (Stage::Waiting, Err(invalid), _) => set_reason(&mut described, job, Why::Invalid(invalid.clone())),
        (Stage::Waiting, ..) => {
            if let Some(reason) = queue.ledger.read(|planner| planner.reason(&job.key)) {
                set_reason(&mut described, job, Why::Planner(reason));
            }
        }
        // Its status has no counts.
        (Stage::Admitted, _, Body::Components(_) | Body::Training(_)) if described.state != JobState::Unknown => {
            let pods = queue.ledger.pods_of(&job.key);
            let count = |phase| pods.iter().filter(|pod| pod.phase == phase).count().try_into().unwrap_or(u32::MAX);
            let [pending, running, succeeded, failed] =
                [PodPhase::Pending, PodPhase::Running, PodPhase::Succeeded, PodPhase::Failed].map(count);
            described.pods = PodCounts { pending, running, succeeded, failed, ..described.pods };
        }
        _ => {}
    }
    described
}

/// The limit that the job was admitted with, or would be.
fn time_limit(queue: &Queue, job: &Workload, cluster_queue: Option<&str>) -> Option<Duration> {
    if let Some(admission) = &job.admission {
        return admission.allocation.end.map(|end| end.since(admission.allocation.start));
    }
    job.request.as_ref().ok()?.demand.time_limit.or_else(|| {
        let policy = queue.ledger.read(|planner| Some(planner.quota().cluster_queues.get(cluster_queue?)?.time))?;
        policy.default_time_limit.or(policy.max_time_limit)
    })
}

fn set_reason(described: &mut QueuedJob, job: &Workload, why: Why) {
    let (reason, message) = why.describe(job.requeue.as_deref());
    (described.reason, described.message) = (Some(reason.to_owned()), Some(message));
}

/// As much of the object as the record holds, so that it is read just as the command line reads it without us.
fn outline(job: &Workload) -> serde_json::Value {
    let (spec, status) = match &job.body {
        Body::InPlace(in_place) => (in_place.job.spec_outline(), json!(in_place.job.status())),
        Body::Copied(copied) => (copied.0.spec_outline(), json!(copied.0.status())),
        Body::Mcad(wrapper) => (json!({}), json!(wrapper.status)),
        Body::Components(wrapper) => (json!({"components": []}), json!(wrapper.status)),
        Body::Training(training) => (json!({}), training.status.clone()),
    };
    let standing = if let Body::Training(training) = &job.body { Some(&training.standing) } else { None };
    let metadata = json!({
        "name": job.object.name,
        "namespace": job.object.namespace,
        "uid": job.uid(),
        "creationTimestamp": job.created,
        "deletionTimestamp": (job.stage == Stage::Deleting).then_some(job.created),
        "labels": {names::QUEUE_NAME_LABEL: job.queue},
        "annotations": {
            names::ADMISSION_ANNOTATION: job.admission.as_ref().map(encode),
            names::AUTHOR_ANNOTATION: job.author,
            names::CONDITION_ANNOTATION: standing.map(encode),
            names::REQUEUE_ANNOTATION: job.requeue.as_ref().map(encode),
        },
    });
    json!({"metadata": metadata, "spec": spec, "status": status})
}
