//! What a stored job says of itself, with no help from the running queue.
//!
//! That is everything but the position, the estimate, the explanation, the requests, the ClusterQueue and a priority that comes
//! from a class. A field of the wrong shape counts as absent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{JobKind, JobState, Loan, PodCounts, QueuedJob, StoredEnding, Task};
use crate::names::{
    ADMISSION_ANNOTATION, ADMITTED_CONDITION, AUTHOR_ANNOTATION, CONDITION_ANNOTATION, ENDING_ANNOTATION,
    QUEUE_NAME_LABEL, REQUEUE_ANNOTATION, RESERVATION_LABEL,
};
use crate::sweep::{SWEEP_LABEL, TASK_LABEL};
use crate::training::{Framework, Outcome};
use crate::workload::v1beta1::State;
use crate::workload::v1beta2::{self, Phase};

impl QueuedJob {
    /// Reads a job from its object on the hub.
    pub fn from_object(kind: JobKind, object: &Value) -> Self {
        let metadata = &object["metadata"];
        // A job made from a dump of another carries that one's admission, which grants it nothing.
        let admission = Some(annotation(metadata, ADMISSION_ANNOTATION))
            .filter(|admission| admission["uid"] == metadata["uid"])
            .unwrap_or_default();
        let requeue = annotation(metadata, REQUEUE_ANNOTATION);
        let mut job = Self {
            metadata: ObjectMeta {
                name: read(&metadata["name"]),
                namespace: read(&metadata["namespace"]),
                uid: read(&metadata["uid"]),
                creation_timestamp: read(&metadata["creationTimestamp"]),
                ..ObjectMeta::default()
            },
            job_kind: kind,
            author: read(&metadata["annotations"][AUTHOR_ANNOTATION]),
            queue: read(&metadata["labels"][QUEUE_NAME_LABEL]),
            reservation: read(&metadata["labels"][RESERVATION_LABEL]),
            task: Task::from_labels(metadata["labels"][SWEEP_LABEL].as_str(), metadata["labels"][TASK_LABEL].as_str()),
            cluster: read(&admission["cluster"]),
            attempts: read(&admission["attempt"]).or_else(|| read(&requeue["attempts"])).unwrap_or(0),
            preempted_by: read(&admission["stop"]["preemptedBy"]).or_else(|| read(&requeue["preemptedBy"])),
            ..Self::default()
        };
        let is_admitted = admission.is_object();
        match kind {
            JobKind::Job => job.read_job(object, is_admitted),
            JobKind::Sweep => return Self::from_sweep(&read(object).unwrap_or_default()),
            JobKind::AppWrapper if object["spec"]["components"].is_array() => job.read_v1beta2(object),
            JobKind::AppWrapper => job.read_v1beta1(object, is_admitted),
            JobKind::JobSet | JobKind::PyTorchJob | JobKind::RayJob | JobKind::RayCluster => {
                job.read_training(object, &admission);
            }
        }
        job.admitted_at = instant(&admission["start"]).or(job.admitted_at);
        if job.state.is_finished() {
            let stored: Option<StoredEnding> = read(&annotation(metadata, ENDING_ANNOTATION));
            job.ending = stored.filter(|stored| metadata["uid"] == stored.uid).map(|stored| stored.ending);
            return job;
        }
        if !admission["stop"].is_object() {
            job.expected_end = instant(&admission["end"]);
            job.borrowed = loan(&admission["borrowed"], &metadata["namespace"]);
        }

        let standing = annotation(metadata, CONDITION_ANNOTATION);
        let admitted = if standing.is_object() { &standing } else { condition(object, ADMITTED_CONDITION) };
        if admission["stop"].is_object() {
            job.set(JobState::Stopping, &admission["stop"]);
        } else if metadata["deletionTimestamp"].is_string() {
            job.set(JobState::Stopping, &Value::Null);
        } else if is_admitted && admitted["status"] == "Unknown" {
            job.set(JobState::Unknown, admitted);
        } else if job.state == JobState::Waiting && admitted["status"] == "False" {
            job.set(JobState::Waiting, admitted);
        } else if job.state == JobState::Waiting && job.reason.is_none() {
            job.set(JobState::Waiting, &requeue);
        }
        job
    }

    fn read_job(&mut self, object: &Value, is_admitted: bool) {
        let (spec, status) = (&object["spec"], &object["status"]);
        let parallelism = read(&spec["parallelism"]).unwrap_or(1);
        let running = count(&status["ready"]);
        self.pods = PodCounts {
            wanted: read(&spec["completions"]).map_or(parallelism, |completions: u32| completions.min(parallelism)),
            pending: count(&status["active"]).saturating_sub(running),
            running,
            succeeded: count(&status["succeeded"]),
            failed: count(&status["failed"]),
        };
        // A labelled Job that was created unsuspended, with no webhook to stop it, runs without ever being admitted.
        if is_admitted || (spec["suspend"] != true && status["startTime"].is_string()) {
            self.state = self.starting_or_running();
            self.admitted_at = read(&status["startTime"]);
        }
        for (name, state) in [("Complete", JobState::Succeeded), ("Failed", JobState::Failed)] {
            let end = condition(object, name);
            if end["status"] == "True" {
                self.finish(state, end, &end["lastTransitionTime"]);
            }
        }
    }

    fn read_v1beta1(&mut self, object: &Value, is_admitted: bool) {
        let (spec, status) = (&object["spec"], &object["status"]);
        self.priority = Some(read(&spec["priority"]).unwrap_or(0));
        self.pods = PodCounts {
            wanted: count(&spec["schedulingSpec"]["minAvailable"]),
            pending: count(&status["pending"]),
            running: count(&status["running"]),
            succeeded: count(&status["Succeeded"]),
            failed: count(&status["failed"]),
        };
        let step = condition(object, status["queuejobstate"].as_str().unwrap_or_default());
        let state = read(&status["state"]).unwrap_or(State::Pending);
        if is_admitted || state != State::Pending {
            self.admitted_at = read(&status["controllerfirstdispatchtimestamp"]);
        }
        match state {
            State::Completed => self.finish(JobState::Succeeded, step, &step["lastTransitionMicroTime"]),
            State::Failed | State::Deleted => self.finish(JobState::Failed, step, &step["lastTransitionMicroTime"]),
            State::Pending | State::Unknown if !is_admitted => self.set(JobState::Waiting, step),
            _ => self.state = self.starting_or_running(),
        }
    }

    fn read_v1beta2(&mut self, object: &Value) {
        let status = &object["status"];
        let pod_sets = items(&status["componentStatus"]).flat_map(|component| items(&component["podSets"]));
        self.pods.wanted = pod_sets.map(|set| read(&set["replicas"]).unwrap_or(1)).fold(0, u32::saturating_add);

        let quota = condition(object, v1beta2::condition::QUOTA_RESERVED);
        let unhealthy = condition(object, v1beta2::condition::UNHEALTHY);
        if quota["status"] == "True" {
            self.admitted_at = read(&quota["lastTransitionTime"]);
        }
        match read(&status["phase"]).unwrap_or(Phase::Suspended) {
            Phase::Suspended | Phase::Unknown if self.cluster.is_none() => self.state = JobState::Waiting,
            Phase::Running if condition(object, v1beta2::condition::PODS_READY)["status"] == "True" => {
                self.state = JobState::Running;
                self.pods.running = self.pods.wanted;
            }
            Phase::Suspended | Phase::Unknown | Phase::Resuming | Phase::Running => self.state = JobState::Starting,
            Phase::Resetting => self.set(JobState::Starting, unhealthy),
            Phase::Suspending | Phase::Terminating => self.state = JobState::Stopping,
            Phase::Succeeded => {
                self.finish(JobState::Succeeded, &Value::Null, &quota["lastTransitionTime"]);
                self.pods.succeeded = self.pods.wanted;
            }
            Phase::Failed => self.finish(JobState::Failed, unhealthy, &unhealthy["lastTransitionTime"]),
        }
    }

    /// Only its admission says how many pods it has, and its status whether they run.
    fn read_training(&mut self, object: &Value, admission: &Value) {
        let (Some(framework), status) = (Framework::of(self.job_kind), &object["status"]) else { return };
        let nodes = items(&admission["podSets"]).flat_map(|set| items(&set["nodes"]));
        self.pods.wanted = nodes.map(|node| count(&node[1])).fold(0, u32::saturating_add);
        let standing = read(&annotation(&object["metadata"], CONDITION_ANNOTATION));
        if let Some(Outcome { has_succeeded, reason, message, time }) = framework.outcome(status, standing.as_ref()) {
            self.state = if has_succeeded { JobState::Succeeded } else { JobState::Failed };
            self.pods.succeeded = if has_succeeded { self.pods.wanted } else { 0 };
            (self.reason, self.message, self.finished_at) = (reason, message, time);
        } else if admission.is_object() && framework.is_running(status) && !framework.is_suspended(status) {
            (self.state, self.pods.running) = (JobState::Running, self.pods.wanted);
        } else if admission.is_object() {
            self.state = JobState::Starting;
        }
    }

    fn starting_or_running(&self) -> JobState {
        let PodCounts { running, succeeded, failed, .. } = self.pods;
        if [running, succeeded, failed] == [0; 3] { JobState::Starting } else { JobState::Running }
    }

    /// Takes the reason and message from `cause`, which is a condition or shaped like one.
    fn set(&mut self, state: JobState, cause: &Value) {
        let text = |field: &str| read(&cause[field]).filter(|text: &String| !text.is_empty());
        (self.state, self.reason, self.message) = (state, text("reason"), text("message"));
    }

    fn finish(&mut self, state: JobState, cause: &Value, time: &Value) {
        self.set(state, cause);
        self.finished_at = read::<Time>(time);
    }
}

fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    Deserialize::deserialize(value).ok()
}

/// An admission counts time in milliseconds.
fn instant(value: &Value) -> Option<Time> {
    Timestamp::from_millisecond(read(value)?).ok().map(Time)
}

fn loan(borrowed: &Value, namespace: &Value) -> Option<Loan> {
    let lender = borrowed["reservation"].as_str().and_then(|lender| lender.split_once('/'));
    let reservation = lender.filter(|(lenders, _)| namespace == lenders).map(|(_, name)| name.to_owned());
    Some(Loan { until: instant(&borrowed["until"])?, reservation })
}

fn count(value: &Value) -> u32 {
    read(value).unwrap_or(0)
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn annotation(metadata: &Value, key: &str) -> Value {
    metadata["annotations"][key].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The newest condition of a type, or null. Only a v1beta1 wrapper repeats types, and only it has these times.
fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .filter(|condition| condition["type"] == name)
        .max_by_key(|condition| condition["lastUpdateMicroTime"].as_str())
        .unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::JobState::*;
    use super::*;

    const ADMITTED: &str = r#"{"cluster": "east", "attempt": 2}"#;
    const STOPPING: &str = r#"{"cluster": "east", "attempt": 2, "stop": {"reason": "Preempted"}}"#;

    fn object(admission: &str, spec: &Value, status: Value) -> Value {
        json!({ "metadata": { "annotations": { ADMISSION_ANNOTATION: admission } }, "spec": spec, "status": status })
    }

    fn one(name: &str, status: &str, reason: &str) -> Value {
        json!([{ "type": name, "status": status, "reason": reason }])
    }

    #[track_caller]
    fn check(
        kind: JobKind,
        spec: Value,
        rows: impl IntoIterator<Item = (&'static str, Value, JobState, &'static str)>,
    ) {
        for (admission, status, state, reason) in rows {
            let job = QueuedJob::from_object(kind, &object(admission, &spec, status.clone()));
            assert_eq!((job.state, job.reason.as_deref().unwrap_or_default()), (state, reason), "{status}");
            assert_eq!(job.cluster.as_deref(), (!admission.is_empty()).then_some("east"));
        }
    }

    #[test]
    fn a_job_goes_through_every_state() {
        let rows = [
            ("", json!({}), Waiting, ""),
            ("", json!({ "conditions": one(ADMITTED_CONDITION, "False", "NoRoom") }), Waiting, "NoRoom"),
            (ADMITTED, json!({ "conditions": one(ADMITTED_CONDITION, "False", "NoRoom") }), Starting, ""),
            (ADMITTED, json!({ "active": 2, "ready": 1 }), Running, ""),
            (STOPPING, json!({ "active": 2, "ready": 1 }), Stopping, "Preempted"),
            (ADMITTED, json!({ "conditions": one(ADMITTED_CONDITION, "Unknown", "Silent") }), Unknown, "Silent"),
            (STOPPING, json!({ "conditions": one("Complete", "True", "") }), Succeeded, ""),
            (ADMITTED, json!({ "conditions": one("Failed", "True", "DeadlineExceeded") }), Failed, "DeadlineExceeded"),
        ];
        check(JobKind::Job, json!({ "suspend": true }), rows);
    }

    #[test]
    fn a_v1beta1_wrapper_is_read_by_its_state_and_newest_step() {
        let backoffs = json!([
            { "type": "Backoff", "reason": "New", "lastUpdateMicroTime": "2030-01-02T00:00:00.000000Z" },
            { "type": "Backoff", "reason": "Old", "lastUpdateMicroTime": "2030-01-01T00:00:00.000000Z" },
        ]);
        let rows = [
            ("", json!({ "state": "Pending", "queuejobstate": "Backoff", "conditions": backoffs }), Waiting, "New"),
            (ADMITTED, json!({ "state": "Running", "pending": 2 }), Starting, ""),
            (ADMITTED, json!({ "state": "RunningHoldCompletion", "running": 1 }), Running, ""),
            (ADMITTED, json!({ "state": "Completed" }), Succeeded, ""),
            ("", json!({ "state": "Deleted" }), Failed, ""),
        ];
        check(JobKind::AppWrapper, json!({ "resources": {} }), rows);
    }

    #[test]
    fn a_v1beta2_wrapper_is_read_by_its_phase() {
        let rows = [
            ("", json!({ "phase": "Suspended" }), Waiting, ""),
            (ADMITTED, json!({ "phase": "Running" }), Starting, ""),
            (ADMITTED, json!({ "phase": "Running", "conditions": one("PodsReady", "True", "") }), Running, ""),
            (ADMITTED, json!({ "phase": "Suspending" }), Stopping, ""),
            (ADMITTED, json!({ "phase": "Failed", "conditions": one("Unhealthy", "True", "Lost") }), Failed, "Lost"),
        ];
        check(JobKind::AppWrapper, json!({ "components": [] }), rows);
    }

    #[test]
    fn a_training_job_is_read_by_its_operators_status_and_our_annotation() {
        let rows = [
            ("", json!({ "conditions": one("Suspended", "True", "Suspended") }), Waiting, ""),
            (ADMITTED, json!({ "conditions": one("Created", "True", "") }), Starting, ""),
            (ADMITTED, json!({ "conditions": one("Running", "True", "") }), Running, ""),
            (STOPPING, json!({ "conditions": one("Running", "True", "") }), Stopping, "Preempted"),
            (ADMITTED, json!({ "conditions": one("Failed", "True", "PyTorchJobFailed") }), Failed, "PyTorchJobFailed"),
        ];
        check(JobKind::PyTorchJob, json!({}), rows);
        let standing = r#"{"status": "False", "reason": "NoRoom"}"#;
        let object = json!({ "metadata": { "annotations": { CONDITION_ANNOTATION: standing } } });
        assert_eq!(QueuedJob::from_object(JobKind::RayJob, &object).reason.as_deref(), Some("NoRoom"));
    }

    #[test]
    fn a_requeued_job_says_who_displaced_it() {
        let requeue = r#"{"attempts": 3, "reason": "Preempted", "preemptedBy": "lab/urgent"}"#;
        let object = json!({ "metadata": { "annotations": { REQUEUE_ANNOTATION: requeue } } });
        let job = QueuedJob::from_object(JobKind::Job, &object);
        assert_eq!((job.state, job.attempts, job.preempted_by.as_deref()), (Waiting, 3, Some("lab/urgent")));
    }

    #[test]
    fn an_admission_counts_only_on_the_job_that_it_was_written_for() {
        let mut object = object(r#"{"uid": "a", "cluster": "east", "start": 5000}"#, &json!({}), json!({}));
        for (uid, state, admitted_at) in [("a", Starting, Some(5)), ("b", Waiting, None)] {
            object["metadata"]["uid"] = uid.into();
            let job = QueuedJob::from_object(JobKind::Job, &object);
            assert_eq!((job.state, job.admitted_at.map(|time| time.0.as_second())), (state, admitted_at));
        }
    }

    #[test]
    fn a_lender_is_named_only_in_its_own_namespace() {
        let admission = r#"{"end": 9000, "borrowed": {"until": 7000, "reservation": "lab/class"}}"#;
        let mut object = object(admission, &json!({}), json!({}));
        for (namespace, named) in [("lab", Some("class")), ("other", None)] {
            object["metadata"]["namespace"] = namespace.into();
            let job = QueuedJob::from_object(JobKind::Job, &object);
            let (loan, end) = (job.borrowed.unwrap(), job.expected_end.unwrap());
            assert_eq!((loan.reservation.as_deref(), loan.until.0.as_second(), end.0.as_second()), (named, 7, 9));
        }
    }

    #[test]
    fn fields_of_the_wrong_shape_count_as_absent() {
        let job = QueuedJob::from_object(JobKind::Job, &object("[", &json!({ "parallelism": -1 }), json!("text")));
        assert_eq!((job.state, job.pods.wanted), (Waiting, 1));
    }
}
