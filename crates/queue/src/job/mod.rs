//! Plain `batch/v1` Jobs that name a LocalQueue.
//!
//! `spec.managedBy` cannot change, so it settles at creation how a Job runs: [in place](InPlace) on the hub, by
//! Kubernetes' own controller, or [as a copy](Copied) on whichever cluster has room.

mod copied;
mod in_place;
mod status;

use k8s_openapi::api::batch::v1::JobStatus;
use roadstead_api::names;
use roadstead_api::sweep::HELD_ANNOTATION;
use roadstead_api::training::Owner;
use roadstead_ledger::podspec::PodTemplate;
use roadstead_runtime::{ParseError, Raw};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) use self::copied::Copied;
pub(crate) use self::in_place::InPlace;
use crate::admission::{Admission, Stop, Then, reason};
use crate::attempt::Attempt;
use crate::clock::seconds;
use crate::lifecycle::Why;
use crate::manifest::Pinning;
use crate::reader::Reader;
use crate::turn::Turn;
use crate::workload::{Body, Invalid, Metadata, Needs, Reading, Stage};

/// What both ways of running a Job know of it.
pub(crate) struct Job {
    is_suspended: bool,
    /// Its `activeDeadlineSeconds`.
    deadline: Option<i64>,
    parallelism: u32,
    completions: Option<u32>,
    pinning: Pinning,
    /// As it came. Parsed, it would take several times the memory, for every Job that waits.
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Object<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Spec<'a>,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(default)]
    suspend: bool,
    managed_by: Option<String>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    active_deadline_seconds: Option<i64>,
    #[serde(borrow)]
    template: &'a RawValue,
}

pub(crate) fn read(reader: &Reader, raw: &Raw) -> Result<Reading, ParseError> {
    let Object { metadata, spec, status } = raw.parse()?;
    let template = read_template(spec.template);
    let is_pinnable = template.as_ref().is_ok_and(|template| template.spec.is_pinnable());
    let job = Job {
        is_suspended: spec.suspend,
        deadline: spec.active_deadline_seconds,
        parallelism: spec.parallelism.unwrap_or(1),
        completions: spec.completions,
        pinning: if is_pinnable { Pinning::Template } else { Pinning::Never },
        status,
    };
    let (status, is_copied) = (job.status(), spec.managed_by.as_deref() == Some(names::MANAGED_BY_QUEUE));
    let is_ours = is_copied || spec.managed_by.as_deref().is_none_or(|by| by == names::MANAGED_BY_JOB_CONTROLLER);
    let stage = match () {
        _ if !is_ours || (!is_copied && reader.ledger.kueue_is_installed() && metadata.admission().is_none()) => {
            Stage::Foreign
        }
        // It has inherited the label of the job that it is part of, and perhaps that job's admission.
        _ if metadata.owner_references.iter().any(Owner::is_a_job)
            && metadata.admission().is_none_or(|admission| admission.uid != raw.uid()) =>
        {
            Stage::Foreign
        }
        // Its sweep has not counted it yet.
        _ if metadata.annotations.contains_key(HELD_ANNOTATION) && spec.suspend && !metadata.is_admitted() => {
            Stage::Foreign
        }
        _ if status::is_finished(&status) => Stage::Finished,
        // Kubernetes runs it already. It may be from before Roadstead was installed, so it is charged and not stopped.
        _ if !is_copied && !spec.suspend => Stage::Direct,
        // It ran before it came to the queue, and its template is locked until its start time is cleared.
        _ if !is_copied && status.start_time.is_some() => Stage::Unqueued,
        _ => Stage::Waiting,
    };
    let own_deadline =
        spec.active_deadline_seconds.filter(|_| !metadata.admission().is_some_and(|it| it.adds_deadline));
    let request = template.and_then(|template| {
        let pod_set = template.pod_set(job.needed(&status), &reader.ledger.defaults(raw.namespace()));
        let needs = Needs {
            pod_sets: vec![pod_set.map_err(|error| Invalid::Spec(format!("in `spec.template`, {error}")))?],
            time_limit: own_deadline.map(seconds),
            grace: template.spec.grace(),
            hub_only: !is_copied,
            pod_priority_class: template.spec.priority_class_name.as_deref(),
            ..Needs::default()
        };
        metadata.request(reader, needs)
    });
    let body = if is_copied { Body::Copied(Copied(job)) } else { Body::InPlace(InPlace::new(job, spec.template)) };
    Ok(Reading { metadata, stage, request, body })
}

fn read_template(template: &RawValue) -> Result<PodTemplate, Invalid> {
    // The slow way names the field.
    serde_json::from_str(template.get()).or_else(|_| {
        let value = serde_json::from_str(template.get()).unwrap_or_default();
        PodTemplate::from_value(&value).map_err(|error| Invalid::Spec(format!("in `spec.template`, {error}")))
    })
}

impl Job {
    pub fn status(&self) -> JobStatus {
        self.status.as_ref().and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default()
    }

    /// The fields of its spec that the record holds.
    pub fn spec_outline(&self) -> Value {
        json!({"suspend": self.is_suspended, "parallelism": self.parallelism, "completions": self.completions})
    }

    /// How many pods it needs at once from here on.
    fn needed(&self, status: &JobStatus) -> u32 {
        self.parallelism.min(self.completions.unwrap_or(self.parallelism).saturating_sub(status::settled(status)))
    }

    /// The hub's status, saying why the Job waits.
    fn waiting(&self, turn: &Turn<'_>, why: &Why) -> JobStatus {
        let (mut status, (reason, message)) = (self.status(), why.describe(turn.workload.requeue.as_deref()));
        status::set(&mut status, names::ADMITTED_CONDITION, "False", reason, &message, turn.clock.now);
        status
    }

    /// The hub's status once an attempt is over. Without its start time, the template can be edited again and
    /// `activeDeadlineSeconds` counts afresh.
    fn stopped(&self, turn: &Turn<'_>, stop: &Stop) -> JobStatus {
        let mut status = JobStatus { start_time: None, ..self.status() };
        status::set(&mut status, names::ADMITTED_CONDITION, "False", &stop.reason, &stop.message, turn.clock.now);
        status
    }

    /// A reason to stop that comes from an edit to the Job.
    fn edited(&self, attempt: &Attempt<'_>, status: &JobStatus) -> Option<Stop> {
        if status::is_finishing(status) {
            None
        } else if self.is_suspended {
            Some(Stop::new(Then::Requeue, reason::SUSPENDED, "The Job was suspended, and goes back to the queue"))
        } else if attempt.admission.planned_pods(0).is_some_and(|planned| self.needed(status) > planned) {
            Some(Stop::new(Then::Requeue, reason::RESIZED, "The Job now runs more pods than it was admitted with"))
        } else {
            None
        }
    }

    /// Looks after the pods of an attempt, given the `status` of the Job that makes them.
    async fn supervise(&self, attempt: &Attempt<'_>, status: &JobStatus) -> Option<Stop> {
        if status::is_finishing(status) {
            return None;
        }
        let needed = self.needed(status);
        if needed < self.parallelism {
            attempt.shrink(0, needed);
        }
        if !attempt.admission.is_planned() {
            return None;
        }
        attempt.lift_gates().await;
        attempt.stall(needed)
    }
}

/// The Job's time limit as `activeDeadlineSeconds`, by which Kubernetes enforces it even while Roadstead is down.
fn deadline_seconds(turn: &Turn<'_>, admission: &Admission) -> Option<u64> {
    turn.workload.time_limit(admission).map(|limit| limit.as_secs().max(1))
}
