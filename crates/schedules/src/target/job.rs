//! Work that is a Job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobStatus;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use roadstead_api::names::{
    ADMISSION_ANNOTATION, ADMITTED_CONDITION, AUTHOR_ANNOTATION, JOB_UID_LABEL, QUEUE_NAME_LABEL, REQUEUE_ANNOTATION,
    RESERVATION_LABEL,
};
use roadstead_api::schedule::{RUN_ANNOTATION, SCHEDULE_LABEL, ScheduleRun, WorkKind};
use roadstead_runtime::{ApiError, ParseError, Propagation, Raw, Resource, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Attempt, dispatched, manifests};
use crate::run::{Findings, Outcome, Progress};
use crate::scheduler::Native;
use crate::{Problem, names, store};

pub(crate) const POD_CANNOT_START: &str = "PodCannotStart";

/// A pod that is not ready sooner than this is not yet worth a question.
const TIME_TO_START: Duration = Duration::from_secs(3);

/// What the kubelet says of a container that is merely on its way.
const ON_ITS_WAY: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// What matters of a Job.
#[derive(Debug)]
pub(crate) struct JobView {
    pub uid: String,
    pub schedule: String,
    /// The attempt that it is stamped for.
    pub attempt: String,
    pub state: State,
    is_queued: bool,
    has_findings: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum State {
    /// The queue's words.
    Held(String),
    NotReady,
    Ready,
    Deleting,
    Complete(Option<Timestamp>),
    Failed(Option<Timestamp>, String),
}

impl JobView {
    pub fn read(object: &Raw) -> Result<Self, ParseError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Job {
            metadata: Metadata,
            status: JobStatus,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            labels: BTreeMap<String, String>,
            annotations: BTreeMap<String, String>,
            deletion_timestamp: Option<String>,
        }

        let Job { metadata: Metadata { mut labels, mut annotations, deletion_timestamp }, status } = object.parse()?;
        let condition = |kind: &str, value: &str| {
            let found = status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == value)?;
            Some((found.last_transition_time.as_ref().map(|time| time.0), found.message.clone().unwrap_or_default()))
        };
        let state = if let Some((time, _)) = condition("Complete", "True") {
            State::Complete(time)
        } else if deletion_timestamp.is_some() {
            State::Deleting
        } else if let Some((time, message)) = condition("Failed", "True") {
            State::Failed(time, message)
        } else if let Some((_, message)) = condition(ADMITTED_CONDITION, "False") {
            State::Held(message)
        } else if status.ready.unwrap_or(0) > 0 {
            State::Ready
        } else {
            State::NotReady
        };
        Ok(Self {
            uid: object.uid().to_owned(),
            is_queued: labels.contains_key(QUEUE_NAME_LABEL),
            has_findings: annotations.contains_key(manifests::FINDINGS_ANNOTATION),
            schedule: labels.remove(SCHEDULE_LABEL).unwrap_or_default(),
            attempt: annotations.remove(RUN_ANNOTATION).unwrap_or_default(),
            state,
        })
    }
}

/// Whether the attempt's own Job has been seen.
pub(super) fn exists(attempt: &Attempt<'_>) -> bool {
    cached(attempt, &attempt.name).is_some()
}

pub(super) async fn start(
    attempt: &Attempt<'_>,
    native: &Native,
    mut job: Value,
    queue: Option<&str>,
) -> Result<Progress, ApiError> {
    let (Attempt { handle, run, name, .. }, namespace) = (attempt, attempt.namespace());
    let booking = attempt.scheduler.registry.lock().bookings.get(&handle.beside(&run.name)).cloned();
    let joins = booking.filter(|it| it.can_be_joined(Timestamp::now())).map(|_| json!({RESERVATION_LABEL: run.name}));
    let mut patches = vec![
        json!({
            "metadata": {
                "name": name,
                "labels": {SCHEDULE_LABEL: names::label_value(&handle.key.name)},
                // The queue takes our word for these, so a template has no say in them.
                "annotations": {
                    ADMISSION_ANNOTATION: null,
                    REQUEUE_ANNOTATION: null,
                    AUTHOR_ANNOTATION: handle.definition.author,
                },
                "ownerReferences": [store::owner(&Resource::of::<ScheduleRun>(), &run.name, &run.uid)],
            },
            // A Job that deletes itself could not be told from one that was never made.
            "spec": {"ttlSecondsAfterFinished": null},
        }),
        json!({"metadata": {"annotations": attempt.stamp()}}),
    ];
    if let Some(queue) = queue.or_else(|| native.default_queue(namespace)) {
        patches.push(json!({"metadata": {"labels": {QUEUE_NAME_LABEL: queue}}, "spec": {"suspend": true}}));
        patches.extend(joins.map(|label| json!({"metadata": {"labels": label}})));
    } else {
        patches.extend(joins.map(|label| json!({"spec": {"template": {"metadata": {"labels": label}}}})));
    }
    patches.iter().for_each(|patch| json_patch::merge(&mut job, patch));

    match attempt.hub().create(&Resource::JOBS, namespace, job).await {
        // This brings another turn, behind those of the schedules that have no Job yet. That turn records it.
        Ok(created) => {
            native.jobs.assume(&created);
            Ok(Progress::UNDER_WAY)
        }
        Err(error) if error.is_already_exists() => Ok(match find(attempt, name).await? {
            Some(_) => dispatched(WorkKind::Job, name),
            None => Progress::failed("Refused", format!("Another Job is called `{name}`")),
        }),
        Err(error) => Err(error),
    }
}

pub(super) async fn follow(attempt: &Attempt<'_>, name: &str) -> Result<Progress, ApiError> {
    let Some(job) = find(attempt, name).await? else { return Ok(Progress::Gone) };
    progress(attempt, name, &job).await
}

/// Deletes the Job, and says whether it is gone, pods and all.
pub(super) async fn stop(attempt: &Attempt<'_>, name: &str) -> Result<bool, ApiError> {
    let Some(job) = find(attempt, name).await? else { return Ok(true) };
    if job.state != State::Deleting {
        let key = attempt.handle.beside(name);
        attempt.hub().delete(&Resource::JOBS, &key, Some(&job.uid), Propagation::Foreground).await?;
    }
    Ok(false)
}

/// What a Job's state means, with its pods' own words where it has stalled or ended.
pub(crate) async fn progress(attempt: &Attempt<'_>, name: &str, job: &JobView) -> Result<Progress, ApiError> {
    Ok(match &job.state {
        State::Held(words) => Progress::Waiting(format!("Job `{name}` waits in its queue: {words}")),
        State::Ready | State::Deleting => Progress::UNDER_WAY,
        State::NotReady => {
            attempt.look_again_soon();
            let pods = if attempt.age() < TIME_TO_START { Vec::new() } else { pods(attempt, job).await? };
            pods.iter().find_map(obstacle).map_or(Progress::UNDER_WAY, Progress::Stuck)
        }
        State::Complete(time) => {
            let pods = if job.has_findings { pods(attempt, job).await? } else { Vec::new() };
            let words =
                pods.iter().flat_map(containers).find_map(|it| it.state.as_ref()?.terminated.as_ref()?.message.clone());
            let findings = words.map_or_else(Findings::default, |words| manifests::findings(&words));
            Progress::Ended(Outcome::Succeeded(findings), *time)
        }
        State::Failed(time, message) => {
            let cause = pods(attempt, job).await?.iter().flat_map(containers).find_map(last_words);
            let message = format!("Job `{name}` failed: {}", cause.as_ref().unwrap_or(message));
            Progress::Ended(Outcome::Failed(Problem::new("JobFailed", message)), *time)
        }
    })
}

fn cached(attempt: &Attempt<'_>, name: &str) -> Option<Arc<JobView>> {
    let job = attempt.scheduler.registry.lock().jobs.get(&attempt.handle.beside(name)).cloned();
    job.filter(|job| job.attempt == attempt.name)
}

/// The shared watch has only labelled Jobs, and may lag. Only the API server's word shows that one is absent.
pub(super) async fn find(attempt: &Attempt<'_>, name: &str) -> Result<Option<Arc<JobView>>, ApiError> {
    if let Some(job) = cached(attempt, name) {
        return Ok(Some(job));
    }
    let job = attempt.observe(&Resource::JOBS, name).await?.as_ref().map(JobView::read).transpose()?;
    Ok(job.filter(|job| job.attempt == attempt.name).map(Arc::new))
}

/// Of its pods on the hub.
async fn pods(attempt: &Attempt<'_>, job: &JobView) -> Result<Vec<PodStatus>, ApiError> {
    #[derive(Deserialize)]
    struct Pod {
        #[serde(default)]
        status: PodStatus,
    }

    let label = if job.is_queued { JOB_UID_LABEL } else { "batch.kubernetes.io/controller-uid" };
    let scope =
        Scope::all(Resource::PODS).in_namespace(attempt.namespace()).with_labels(format!("{label}={}", job.uid));
    attempt.hub().list(&scope).await?.iter().map(|pod| Ok(pod.parse::<Pod>()?.status)).collect()
}

fn containers(pod: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    pod.init_container_statuses.iter().chain(&pod.container_statuses).flatten()
}

fn obstacle(pod: &PodStatus) -> Option<Problem> {
    let waiting = containers(pod).filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let mut waiting = waiting.filter(|state| !ON_ITS_WAY.contains(&state.reason.as_deref().unwrap_or_default()));
    let unbound = || pod.conditions.iter().flatten().find(|it| it.reason.as_deref() == Some("Unschedulable"));
    let words = waiting.find_map(|state| state.message.as_ref().or(state.reason.as_ref()));
    let words = words.or_else(|| unbound()?.message.as_ref())?;
    Some(Problem::new(POD_CANNOT_START, format!("Its pod cannot start: {words}")))
}

fn last_words(container: &ContainerStatus) -> Option<String> {
    /// The cause is at the end of a log.
    const TAIL: usize = 800;

    let ended = container.state.as_ref()?.terminated.as_ref().filter(|ended| ended.exit_code != 0)?;
    let words = ended.message.as_ref().or(ended.reason.as_ref()).map_or("", |words| words.trim());
    Some(format!(
        "exit code {}: {}",
        ended.exit_code,
        &words[words.ceil_char_boundary(words.len().saturating_sub(TAIL))..]
    ))
}
