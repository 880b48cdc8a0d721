//! One write under review, and the edits and refusals that every kind of job shares.

use roadstead_access::Identity;
use roadstead_api::names::{self, DEFAULT_QUEUE};
use serde_json::Value;

use crate::Queue;
use crate::admission::Admission;
use crate::manifest::{add_labels, object_at};

/// One write that is under review. A hook edits `object`, adds warnings, or refuses with a sentence for the user.
pub(super) struct Review {
    pub user: Identity,
    pub namespace: String,
    pub object: Value,
    /// Absent when the object is being created.
    pub old: Option<Value>,
    pub warnings: Vec<String>,
}

pub(super) type Verdict = Result<(), String>;

/// The annotations in which the queue keeps its state.
const STATE: [&str; 5] = [
    names::ADMISSION_ANNOTATION,
    names::CONDITION_ANNOTATION,
    names::ENDING_ANNOTATION,
    names::LOG_TAIL_ANNOTATION,
    names::REQUEUE_ANNOTATION,
];

impl Review {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["labels"][key].as_str()
    }

    /// Whether the write changes the field at `path`.
    pub fn changes(&self, path: &[&str]) -> bool {
        let at = |object| path.iter().fold(object, |value: &Value, step| &value[*step]);
        self.old.as_ref().is_some_and(|old| at(old) != at(&self.object))
    }

    pub fn is_admitted(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old["metadata"]["annotations"][names::ADMISSION_ANNOTATION].is_string())
    }

    /// A new object may have been made from a dump of an old one.
    pub fn start_afresh(&mut self) {
        if let Some(annotations) = self.object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !STATE.contains(&key.as_str()));
        }
    }

    /// Charges a new job to its creator, and keeps it so. Nobody guarded the author of an object that was outside the
    /// queue, so one that gets its label later is charged to whoever gives it that.
    pub fn stamp_author(&mut self, queue: &Queue) -> Verdict {
        let Some(authority) = &queue.authority else { return Ok(()) };
        let is_queued = |object: &Value| object["metadata"]["labels"][names::QUEUE_NAME_LABEL].is_string();
        let old = self.old.as_ref().filter(|old| is_queued(old) || !is_queued(&self.object));
        authority.authors.stamp(&self.user, &mut self.object, old)
    }

    /// Records the creator of an object that names a queue but is not the queue's. An edit to its owner or its spec can
    /// make it so, and no mutating hook sees that edit.
    pub fn stamp_outsider(&mut self, queue: &Queue) -> Verdict {
        let may_join = self.label(names::QUEUE_NAME_LABEL).is_some() && !queue.ledger.kueue_is_installed();
        if may_join { self.stamp_author(queue) } else { Ok(()) }
    }

    /// What another workload makes is its owner's business. A CronJob only starts jobs, and is no such owner.
    pub fn is_part_of_something(&self) -> bool {
        let mut owners = self.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.any(|owner| owner["controller"] == true && owner["kind"] != "CronJob" && owner["kind"] != "RayCronJob")
    }

    /// Puts a new job that names no queue into the namespace's `default` one, if there is one.
    pub fn use_default_queue(&mut self, queue: &Queue) {
        if self.label(names::QUEUE_NAME_LABEL).is_none() && queue.ledger.has_local_queue(&self.namespace, DEFAULT_QUEUE)
        {
            add_labels(&mut self.object, [(names::QUEUE_NAME_LABEL, DEFAULT_QUEUE)]);
        }
    }

    /// The LocalQueue that the job names, with a warning if it does not exist.
    pub fn queue_name(&mut self, queue: &Queue) -> Option<String> {
        let name = self.label(names::QUEUE_NAME_LABEL).filter(|_| !queue.ledger.kueue_is_installed())?.to_owned();
        if !queue.ledger.has_local_queue(&self.namespace, &name) {
            self.warnings.push(format!("LocalQueue `{name}` does not exist; the job waits until it does"));
        }
        Some(name)
    }

    /// Kueue's annotations that only allow or prefer something. The job can do without, but its author should know.
    pub fn warn_of_wishes(&mut self) {
        let wishes = [
            (&self.object, "kueue.x-k8s.io/job-min-parallelism", "the Job is admitted only whole"),
            (&self.object["spec"]["template"], "kueue.x-k8s.io/podset-preferred-topology", "its pods may be far apart"),
        ];
        for (holder, key, consequence) in wishes {
            if holder["metadata"]["annotations"][key].is_string() {
                self.warnings.push(format!("the annotation `{key}` is not supported: {consequence}"));
            }
        }
    }

    pub fn suspend(&mut self) {
        object_at(&mut self.object, &["spec"]).insert("suspend".to_owned(), true.into());
    }

    /// Refuses an admission that Roadstead did not write, also on an object that is not the queue's: it would be believed
    /// once the object was. No hook guards an object without the label, so none may bring an admission along.
    pub fn guard_admission(&self) -> Verdict {
        let (key, metadata) = (names::ADMISSION_ANNOTATION, &self.object["metadata"]);
        let admission = metadata["annotations"][key].as_str().and_then(|it| serde_json::from_str::<Admission>(it).ok());
        let was_guarded = |old: &Value| old["metadata"]["labels"][names::QUEUE_NAME_LABEL].is_string();
        let is_kept = self.old.as_ref().is_some_and(was_guarded) && !self.changes(&["metadata", "annotations", key]);
        if admission.is_some_and(|admission| metadata["uid"] == admission.uid) && !is_kept {
            return Err(format!("the annotation `{key}` is Roadstead's own record, and cannot be supplied or edited"));
        }
        Ok(())
    }

    /// Refuses the edits by which a job could give itself room, or escape being charged for it.
    pub fn guard_state(&self) -> Verdict {
        if let Some(key) = STATE.into_iter().find(|key| self.changes(&["metadata", "annotations", key])) {
            return Err(format!("the annotation `{key}` is Roadstead's own record, and cannot be edited"));
        }
        let key = names::QUEUE_NAME_LABEL;
        if self.label(key).is_none() && self.changes(&["metadata", "labels", key]) {
            return Err(format!("a waiting job may move to another queue, but the label `{key}` cannot be removed"));
        }
        let mut fixed = [names::QUEUE_NAME_LABEL, names::RESERVATION_LABEL].into_iter().filter(|_| self.is_admitted());
        if let Some(key) = fixed.find(|key| self.changes(&["metadata", "labels", key])) {
            return Err(format!("the label `{key}` cannot change once the job is admitted"));
        }
        Ok(())
    }

    /// Refuses to let anyone but the queue resume a queued job.
    pub fn guard_suspension(&self) -> Verdict {
        self.guard_suspension_in(&["spec"])
    }

    /// The same, for a kind whose `suspend` is in the object at `path`.
    pub fn guard_suspension_in(&self, path: &[&str]) -> Verdict {
        let is_suspended = |job: &Value| path.iter().fold(job, |value, step| &value[*step])["suspend"] == true;
        if self.old.as_ref().is_some_and(is_suspended)
            && !is_suspended(&self.object)
            && self.label(names::QUEUE_NAME_LABEL).is_some()
        {
            return Err("a queued job is resumed by being admitted; `roadstead why` says what it waits for".to_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A job whose UID is `own`, with an admission for the job that has the UID `admitted`.
    fn job(queue: Option<&str>, admitted: Option<&str>) -> Value {
        let admission = admitted.map(|uid| json!({"uid": uid, "attempt": 1, "cluster": "hub", "start": 0}).to_string());
        json!({"metadata": {
            "uid": "own",
            "labels": {names::QUEUE_NAME_LABEL: queue},
            "annotations": {names::ADMISSION_ANNOTATION: admission},
        }})
    }

    #[test]
    fn no_job_brings_its_own_admission_into_the_queue() {
        let queued = Some("main");
        for (case, old, admitted, is_allowed) in [
            ("keeps the queue's", job(queued, Some("own")), Some("own"), true),
            ("joins with none", job(None, None), None, true),
            ("inherits its owner's", job(queued, None), Some("another"), true),
            ("writes one", job(queued, None), Some("own"), false),
            ("makes its owner's its own", job(queued, Some("another")), Some("own"), false),
            ("wrote one before it joined", job(None, Some("own")), Some("own"), false),
        ] {
            let (user, namespace, warnings) = Default::default();
            let review = Review { user, namespace, object: job(queued, admitted), old: Some(old), warnings };
            assert_eq!(review.guard_admission().is_ok(), is_allowed, "{case}");
        }
    }
}
