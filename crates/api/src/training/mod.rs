//! Other projects' kinds for multi-node training, which are queued as they are.
//!
//! Their operators own the definitions, and versions differ. So there are no types here: only a table of where each
//! kind keeps the few fields that a queue needs, and of how its status is worded.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::Sign::{Condition, Counted, Field};
use crate::live::JobKind;
use crate::names::{MANAGED_BY_MULTIKUEUE, MANAGED_BY_QUEUE};

/// A kind of job that an operator runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Framework {
    /// `jobset.x-k8s.io/v1alpha2`.
    JobSet,
    /// `kubeflow.org/v1`.
    PyTorchJob,
    /// `ray.io/v1`.
    RayJob,
    /// `ray.io/v1`. It has no end of its own.
    RayCluster,
}

/// What differs between frameworks.
pub struct Facts {
    /// The kind, as the live API has it.
    pub kind: JobKind,
    /// The kind, as its objects spell it.
    pub name: &'static str,
    /// The API group.
    pub group: &'static str,
    /// The version that is read and written.
    pub version: &'static str,
    /// The resource's name.
    pub plural: &'static str,
    /// The path to the object that holds `suspend`, `managedBy`, `activeDeadlineSeconds` and the time to live.
    pub controls: &'static [&'static str],
    /// The `managedBy` that means the same as none.
    pub operator: &'static str,
    /// A `managedBy` that the operator accepts, and leaves alone. Kubeflow and KubeRay know only one such name.
    pub delegate: &'static str,
    /// Whether `ttlSecondsAfterFinished` is the life of the object itself. A RayJob's is that of its cluster.
    pub expires: bool,
    suspended: &'static [Sign],
    running: &'static [Sign],
    succeeded: &'static [Sign],
    failed: &'static [Sign],
    /// A failure that only the operator reports.
    rejected: &'static [Sign],
    /// The field that says when it ended, where its conditions alone do not.
    end_time: Option<&'static str>,
}

const JOB_SET: Facts = Facts {
    kind: JobKind::JobSet,
    name: "JobSet",
    group: "jobset.x-k8s.io",
    version: "v1alpha2",
    plural: "jobsets",
    controls: &["spec"],
    operator: "jobset.sigs.k8s.io/jobset-controller",
    delegate: MANAGED_BY_QUEUE,
    expires: true,
    suspended: &[Condition("Suspended")],
    running: &[Counted("replicatedJobsStatus", "ready"), Counted("replicatedJobsStatus", "succeeded")],
    succeeded: &[Condition("Completed")],
    failed: &[Condition("Failed"), Field("terminalState", "Failed")],
    rejected: &[],
    end_time: None,
};

const PYTORCH_JOB: Facts = Facts {
    kind: JobKind::PyTorchJob,
    name: "PyTorchJob",
    group: "kubeflow.org",
    version: "v1",
    plural: "pytorchjobs",
    controls: &["spec", "runPolicy"],
    operator: "kubeflow.org/training-operator",
    delegate: MANAGED_BY_MULTIKUEUE,
    expires: true,
    suspended: &[Condition("Suspended")],
    running: &[Condition("Running")],
    succeeded: &[Condition("Succeeded")],
    failed: &[Condition("Failed")],
    rejected: &[],
    end_time: Some("completionTime"),
};

const RAY_JOB: Facts = Facts {
    kind: JobKind::RayJob,
    name: "RayJob",
    group: "ray.io",
    version: "v1",
    plural: "rayjobs",
    controls: &["spec"],
    operator: "ray.io/kuberay-operator",
    delegate: MANAGED_BY_MULTIKUEUE,
    expires: false,
    suspended: &[Field("jobDeploymentStatus", "Suspended")],
    running: &[Field("jobDeploymentStatus", "Running")],
    succeeded: &[Field("jobDeploymentStatus", "Complete")],
    failed: &[Field("jobDeploymentStatus", "Failed")],
    rejected: &[Field("jobDeploymentStatus", "ValidationFailed")],
    end_time: Some("endTime"),
};

const RAY_CLUSTER: Facts = Facts {
    kind: JobKind::RayCluster,
    name: "RayCluster",
    plural: "rayclusters",
    suspended: &[Field("state", "suspended"), Condition("RayClusterSuspended")],
    running: &[Field("state", "ready"), Condition("RayClusterProvisioned")],
    succeeded: &[],
    failed: &[],
    rejected: &[],
    end_time: None,
    ..RAY_JOB
};

/// How a job ended, in its operator's words.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// Whether it ended well.
    pub has_succeeded: bool,
    /// Why, as a CamelCase word.
    pub reason: Option<String>,
    /// Why, as a sentence.
    pub message: Option<String>,
    /// When.
    pub time: Option<Time>,
}

/// The annotation `roadstead.dev/condition`. It says what a Job's condition `roadstead.dev/Admitted` does, for kinds
/// whose status is their operator's and may have no conditions at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Standing {
    /// `False` while it waits, `True` once it is admitted, and `Unknown` while its member does not answer.
    pub status: String,
    /// Why, as a CamelCase word.
    pub reason: String,
    /// Why, as a sentence.
    pub message: String,
    /// This attempt has resumed the job or created its copy. If that is undone later, somebody meant it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_started: bool,
    /// When the queue ended it for good, if its status has no way to say so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Time>,
}

impl Framework {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::JobSet, Self::PyTorchJob, Self::RayJob, Self::RayCluster];

    /// Its row of the table.
    pub const fn facts(self) -> &'static Facts {
        match self {
            Self::JobSet => &JOB_SET,
            Self::PyTorchJob => &PYTORCH_JOB,
            Self::RayJob => &RAY_JOB,
            Self::RayCluster => &RAY_CLUSTER,
        }
    }

    /// The framework whose jobs are of this kind.
    pub fn of(kind: JobKind) -> Option<Self> {
        Self::ALL.into_iter().find(|framework| framework.facts().kind == kind)
    }

    /// The framework of objects that have this API group and kind.
    pub fn named(group: &str, kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.facts().group == group && it.facts().name == kind)
    }

    /// Its `apiVersion`.
    pub fn api_version(self) -> String {
        format!("{}/{}", self.facts().group, self.facts().version)
    }

    /// One of the [controls](Facts::controls) of `object`, or null.
    pub fn control<'a>(self, object: &'a Value, field: &str) -> &'a Value {
        &self.facts().controls.iter().fold(object, |value, step| &value[*step])[field]
    }

    /// A merge patch that sets one of the [controls](Facts::controls).
    pub fn setting(self, field: &str, value: impl Into<Value>) -> Value {
        self.facts().controls.iter().rfold(json!({field: value.into()}), |inner, step| json!({*step: inner}))
    }

    /// Whether `object` has pods of its own to ask room for. A RayJob may instead select a cluster that exists.
    pub fn needs_room(self, object: &Value) -> bool {
        let selector = object["spec"]["clusterSelector"].as_object().filter(|_| self == Self::RayJob);
        selector.is_none_or(|selector| selector.is_empty()) && !is_part_of_a_job(object)
    }

    /// Whether the status says that the operator has acted on `suspend`.
    pub fn is_suspended(self, status: &Value) -> bool {
        find(self.facts().suspended, status).is_some()
    }

    /// Whether the status says that pods run, or have.
    pub fn is_running(self, status: &Value) -> bool {
        find(self.facts().running, status).is_some()
    }

    /// How the job ended, if it has.
    pub fn outcome(self, status: &Value, standing: Option<&Standing>) -> Option<Outcome> {
        if let Some(Standing { reason, message, failed_at: time @ Some(_), .. }) = standing.cloned() {
            return Some(Outcome { has_succeeded: false, reason: Some(reason), message: Some(message), time });
        }
        let Facts { succeeded, failed, rejected, end_time, .. } = self.facts();
        let failure = find(failed, status).or_else(|| find(rejected, status));
        let cause = failure.or_else(|| find(succeeded, status))?;
        let text = |field| cause[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let time = |value: &Value| Time::deserialize(value).ok();
        // KubeRay calls a job complete that somebody stopped through Ray's own API.
        let was_stopped = status["jobStatus"] == "STOPPED";
        Some(Outcome {
            has_succeeded: failure.is_none() && !was_stopped,
            reason: text("reason").or_else(|| was_stopped.then(|| "Stopped".to_owned())),
            message: text("message"),
            time: end_time.and_then(|field| time(&status[field])).or_else(|| time(&cause["lastTransitionTime"])),
        })
    }

    /// The status that its operator would give a job which is suspended.
    pub fn suspended_status(self, now: &Time) -> Value {
        let cause = json!({"reason": "Suspended", "message": "The job is suspended"});
        worded(self.facts().suspended, &cause, now)
    }

    /// The status of a job that has failed, unless the kind has none.
    pub fn failed_status(self, reason: &str, message: &str, now: &Time) -> Option<Value> {
        let Facts { failed, end_time, .. } = self.facts();
        let cause = json!({"reason": reason, "message": message});
        let mut status = worded(failed, &cause, now);
        if let Field(..) = failed.first()? {
            (status["reason"], status["message"]) = (reason.into(), message.into());
        }
        if let Some(field) = end_time {
            status[field] = json!(now);
        }
        Some(status)
    }
}

/// One of an object's `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    api_version: String,
    kind: String,
    controller: Option<bool>,
}

impl Owner {
    /// Whether it makes the object a part of itself, which is never queued in its own right, whatever labels it has
    /// inherited: a JobSet's Job, a RayJob's cluster, or what a wrapper holds.
    pub fn is_a_job(&self) -> bool {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        self.controller == Some(true) && (self.kind == "AppWrapper" || Framework::named(group, &self.kind).is_some())
    }
}

/// Whether `object` is [part of a job](Owner::is_a_job).
pub fn is_part_of_a_job(object: &Value) -> bool {
    let owners = Vec::<Owner>::deserialize(&object["metadata"]["ownerReferences"]);
    owners.is_ok_and(|owners| owners.iter().any(Owner::is_a_job))
}

/// Something that a status may say.
enum Sign {
    /// The condition of this type is true.
    Condition(&'static str),
    /// This field has this value.
    Field(&'static str, &'static str),
    /// Some entry of this list has this count above zero.
    Counted(&'static str, &'static str),
}

/// The first of `signs` that `status` shows, as the object that has its `reason` and `message`.
fn find<'a>(signs: &[Sign], status: &'a Value) -> Option<&'a Value> {
    let items = |list: &str| status[list].as_array().into_iter().flatten();
    signs.iter().find_map(|sign| match *sign {
        Condition(name) => items("conditions").find(|it| it["type"] == name && it["status"] == "True"),
        Field(field, value) => (status[field] == value).then_some(status),
        Counted(list, count) => items(list).find(|entry| entry[count].as_u64() > Some(0)),
    })
}

/// A status that shows each of `signs`, and nothing else.
fn worded(signs: &[Sign], cause: &Value, now: &Time) -> Value {
    let mut status = json!({});
    for sign in signs {
        match *sign {
            Condition(name) => {
                status["conditions"] = json!([{
                    "type": name,
                    "status": "True",
                    "reason": cause["reason"],
                    "message": cause["message"],
                    "lastTransitionTime": now,
                }]);
            }
            Field(field, value) => status[field] = value.into(),
            Counted(..) => {}
        }
    }
    status
}

#[cfg(test)]
mod tests;
