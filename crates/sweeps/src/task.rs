//! A task's Job: how it is made from its sweep, and what is read back from it.

use jiff::Timestamp;
use roadstead_api::live::{JobKind, JobState, QueuedJob};
use roadstead_api::names::{
    AUTHOR_ANNOTATION, DEFAULT_QUEUE, ENDING_ANNOTATION, LOG_TAIL_ANNOTATION, QUEUE_NAME_LABEL,
};
use roadstead_api::sweep::{HELD_ANNOTATION, INDEX_VARIABLE, SWEEP_LABEL, Sweep, TASK_LABEL, task_name};
use roadstead_runtime::{Raw, Resource};
use serde_json::{Value, json};

/// The Job of one task, held and not yet owned.
pub fn job_of(sweep: &Sweep, index: u32) -> Value {
    let (name, template) = (sweep.metadata.name.as_deref().unwrap_or_default(), &sweep.spec.job_template);
    let author = sweep.metadata.annotations.as_ref().and_then(|annotations| annotations.get(AUTHOR_ANNOTATION));
    let queue = template.metadata.labels.get(QUEUE_NAME_LABEL).map_or(DEFAULT_QUEUE, String::as_str);
    let mut job = json!(template);
    let ours = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": task_name(name, index),
            "namespace": sweep.metadata.namespace,
            "labels": {QUEUE_NAME_LABEL: queue, SWEEP_LABEL: name, TASK_LABEL: index.to_string()},
            "annotations": {HELD_ANNOTATION: "true", AUTHOR_ANNOTATION: author, ENDING_ANNOTATION: null},
        },
        // A Job that removed itself would count as cancelled. Its pods lack the index as a label, because the queue
        // plans jobs whose pods are alike as one.
        "spec": {"suspend": true, "ttlSecondsAfterFinished": null, "template": {"metadata": {"labels": {SWEEP_LABEL: name}}}},
    });
    json_patch::merge(&mut job, &ours);
    for list in ["/spec/template/spec/initContainers", "/spec/template/spec/containers"] {
        let containers = job.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            let env = container.entry("env").or_insert(Value::Null);
            if env.is_null() {
                *env = json!([]);
            }
            // It goes first, so that the other variables can be made from it.
            if let Some(variables) = env.as_array_mut() {
                variables.retain(|variable| variable["name"] != INDEX_VARIABLE);
                variables.insert(0, json!({"name": INDEX_VARIABLE, "value": index.to_string()}));
            }
        }
    }
    job
}

/// The `ownerReferences` of what goes when the sweep does.
pub(crate) fn owned_by(sweep: &Sweep) -> Value {
    let (resource, metadata) = (Resource::of::<Sweep>(), &sweep.metadata);
    let (api_version, kind) = (resource.api_version(), resource.kind);
    json!([{"apiVersion": api_version, "kind": kind, "name": metadata.name, "uid": metadata.uid, "controller": true}])
}

/// How far a task's Job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Held,
    /// It waits or runs.
    Queued,
    /// It has failed, and the queue has yet to write how.
    Settling(Timestamp),
    Succeeded,
    Failed,
    Deleting,
}

/// What is remembered of a task's Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TaskJob {
    pub uid: String,
    pub phase: Phase,
}

/// All that one version of a task's Job says.
pub(crate) struct Reading {
    /// The UID of its sweep.
    pub owner: String,
    pub job: TaskJob,
    pub summary: QueuedJob,
    pub log_tail: Option<String>,
}

impl Reading {
    /// Nothing, if the Job is no task. A task's copy on the hub has the same labels, but another name and owner.
    pub fn of(raw: &Raw) -> Option<Reading> {
        let object: Value = raw.parse().ok()?;
        let (metadata, summary) = (&object["metadata"], QueuedJob::from_object(JobKind::Job, &object));
        summary.task.as_ref().filter(|task| task_name(&task.sweep, task.index) == raw.name())?;
        let owner = metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["kind"] == "Sweep")?;
        let phase = match (summary.state, &summary.finished_at) {
            _ if metadata["deletionTimestamp"].is_string() => Phase::Deleting,
            (JobState::Succeeded, _) => Phase::Succeeded,
            (JobState::Failed, Some(time)) if summary.ending.is_none() && summary.cluster.is_some() => {
                Phase::Settling(time.0)
            }
            (JobState::Failed, _) => Phase::Failed,
            _ if metadata["annotations"][HELD_ANNOTATION].is_string() => Phase::Held,
            _ => Phase::Queued,
        };
        Some(Reading {
            owner: owner["uid"].as_str()?.to_owned(),
            job: TaskJob { uid: raw.uid().to_owned(), phase },
            summary,
            log_tail: metadata["annotations"][LOG_TAIL_ANNOTATION].as_str().map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep(author: Option<&str>, template: Value) -> Sweep {
        let annotations = author.map(|author| json!({AUTHOR_ANNOTATION: author}));
        let metadata = json!({"namespace": "lab", "name": "grid", "uid": "u", "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"jobTemplate": template}})).unwrap()
    }

    #[test]
    fn every_container_learns_its_index_before_its_own_variables() {
        let env = json!([{"name": "SEED", "value": "$(ROADSTEAD_TASK_INDEX)"}, {"name": INDEX_VARIABLE, "value": "x"}]);
        let pod = json!({"initContainers": [{"name": "a"}], "containers": [{"name": "b", "env": env}]});
        let job = job_of(&sweep(None, json!({"spec": {"template": {"spec": pod}}})), 7);
        let (pod, index) = (&job["spec"]["template"]["spec"], json!({"name": INDEX_VARIABLE, "value": "7"}));
        assert_eq!(pod["initContainers"][0]["env"], json!([index]));
        assert_eq!(pod["containers"][0]["env"], json!([index, env[0]]));
    }

    #[test]
    fn a_template_cannot_name_an_author_skip_the_queue_or_remove_its_job() {
        let template = json!({
            "metadata": {"annotations": {AUTHOR_ANNOTATION: "bob"}, "labels": {TASK_LABEL: "1"}},
            "spec": {"suspend": false, "ttlSecondsAfterFinished": 0, "template": 5},
        });
        for author in [Some("ada"), None] {
            let job = job_of(&sweep(author, template.clone()), 7);
            assert_eq!(job["metadata"]["annotations"][AUTHOR_ANNOTATION].as_str(), author);
            assert_eq!(
                job["metadata"]["labels"],
                json!({QUEUE_NAME_LABEL: "default", SWEEP_LABEL: "grid", TASK_LABEL: "7"})
            );
            assert_eq!((&job["spec"]["suspend"], job["spec"].get("ttlSecondsAfterFinished")), (&json!(true), None));
        }
    }

    #[test]
    fn only_a_job_with_the_tasks_name_and_owner_is_the_task() {
        let sweep = sweep(None, json!({"spec": {}}));
        let read = |patch: Value| {
            let mut job = job_of(&sweep, 7);
            job["metadata"]["ownerReferences"] = owned_by(&sweep);
            json_patch::merge(&mut job, &patch);
            Reading::of(&Raw::from_object(job).unwrap()).map(|it| (it.owner, it.job.phase))
        };
        assert_eq!(read(json!({})), Some(("u".to_owned(), Phase::Held)));
        assert_eq!(read(json!({"metadata": {"name": "grid-7-abcde"}})), None);
        assert_eq!(read(json!({"metadata": {"ownerReferences": null}})), None);
    }
}
