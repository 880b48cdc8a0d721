//! A Job that runs as a copy, and whose status on the hub is ours to write.
//!
//! The hub's `status.startTime` says that the attempt's copy was created. After that, a copy that is missing was
//! deleted by somebody, and is not silently made again.

use anyhow::{Context as _, Result};
use k8s_openapi::api::batch::v1::JobStatus;
use roadstead_api::names;
use roadstead_fleet::follow::References;
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use super::{Job, deadline_seconds, status};
use crate::admission::{Admission, Stop, Then};
use crate::attempt::{Attempt, Item};
use crate::lifecycle::{Lifecycle, Why};
use crate::manifest::{add_labels, derived_name, object_at};
use crate::turn::{Turn, Write};

pub(crate) struct Copied(pub Job);

/// The labels by which Kubernetes ties pods to one Job. It refuses a new Job that carries those of another.
const GENERATED_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

impl Lifecycle for Copied {
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()> {
        let mut status = self.0.waiting(turn, why);
        status::set_suspended(&mut status, turn.clock.now);
        turn.write_status(&self.0.status(), &status).await.map(drop)
    }

    fn admit(&self, _turn: &Turn<'_>, _admission: &mut Admission) -> Value {
        json!({"spec": {"suspend": false}})
    }

    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>> {
        let (turn, hub, item) = (attempt.turn, self.0.status(), item_of(attempt));
        if let Some(stop) = self.0.edited(attempt, &hub) {
            return Ok(Some(stop));
        }
        let found = match hub.start_time {
            Some(_) => attempt.find(&item).await?,
            None => match start(&self.0, attempt, &item, &hub).await? {
                Start::Created => attempt.find(&item).await?,
                Start::Refused(stop) => return Ok(Some(stop)),
                Start::Stale => return Ok(None),
            },
        };
        let Some(copy) = found else {
            let message = format!("The Job's copy on cluster {} was deleted", attempt.cluster_name());
            return Ok(Some(Stop::new(Then::Fail, "CopyDeleted", message)));
        };
        let theirs: JobStatus = copy.status();
        if let Some(stop) = self.0.supervise(attempt, &theirs).await {
            return Ok(Some(stop));
        }
        let mut mirrored = status::mirror(&hub, &theirs, turn.clock.now);
        status::set_admitted(&mut mirrored, &attempt.summary(), turn.clock.now);
        turn.write_status(&hub, &mirrored).await?;
        Ok(None)
    }

    async fn show_unknown(&self, turn: &Turn<'_>, message: &str) -> Result<()> {
        let mut status = self.0.status();
        status::set(&mut status, names::ADMITTED_CONDITION, "Unknown", "ClusterUnreachable", message, turn.clock.now);
        turn.write_status(&self.0.status(), &status).await.map(drop)
    }

    /// The copy is suspended before it is deleted, so that whatever it finished meanwhile is not done twice.
    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool> {
        let (hub, item) = (self.0.status(), item_of(attempt));
        if let Some(copy) = attempt.find(&item).await?.filter(|copy| !copy.is_deleting) {
            let theirs: JobStatus = copy.status();
            if !copy.is_suspended && !status::is_finishing(&theirs) {
                return set_suspend(attempt, &item, &copy.uid, true).await.map(|()| false);
            }
            let mirrored = status::mirror(&hub, &theirs, attempt.turn.clock.now);
            let is_mirrored = attempt.turn.write_status(&hub, &mirrored).await? == Write::Unneeded;
            if !is_mirrored || !status::is_at_rest(&theirs) || attempt.has_live_pods() {
                return Ok(false);
            }
        }
        attempt.withdraw(&[item]).await
    }

    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write> {
        let mut status = self.0.stopped(turn, stop);
        status::clear_pods(&mut status);
        if stop.then == Then::Fail {
            status.start_time = self.0.status().start_time;
            status::fail(&mut status, &stop.reason, &stop.message, turn.clock.now);
        } else {
            status::set_suspended(&mut status, turn.clock.now);
        }
        turn.write_status(&self.0.status(), &status).await
    }
}

/// On a member the copy has the Job's own name, which the host names of an Indexed Job's pods are made from.
fn item_of(attempt: &Attempt<'_>) -> Item {
    let name = &attempt.turn.workload.object.name;
    let name =
        if attempt.cluster.is_hub() { derived_name(&format!("{name}-"), &attempt.admission.uid) } else { name.clone() };
    Item { api_version: "batch/v1".to_owned(), kind: "Job".to_owned(), name }
}

enum Start {
    Created,
    Refused(Stop),
    Stale,
}

/// Creates the copy. If earlier attempts got anywhere, it is told so before it may make a pod.
async fn start(job: &Job, attempt: &Attempt<'_>, item: &Item, hub: &JobStatus) -> Result<Start> {
    let turn = attempt.turn;
    let Some(raw) = turn.fetch().await? else { return Ok(Start::Stale) };
    let has_progress = hub.succeeded.max(hub.failed).is_some_and(|count| count > 0);
    let mut copy = copy_of(raw.parse()?, attempt.cluster.is_hub());
    copy["spec"]["suspend"] = has_progress.into();
    copy["spec"]["activeDeadlineSeconds"] = deadline_seconds(turn, attempt.admission).into();
    attempt.admission.placement(turn.queue, Some(0), job.pinning).apply(&mut copy["spec"]["template"]);
    let mut need = References::of_pod_specs([&copy["spec"]["template"]["spec"]]);
    if let Some(service) = peer_service(&copy) {
        need.add_service(service);
        if attempt.is_known_by_another_name() {
            add_labels(&mut copy["spec"]["template"], [(names::KNOWN_AS_LABEL, raw.name())]);
        }
    }
    if let Err(refusal) = attempt.deploy(vec![(item.clone(), copy)], &need, attempt.start_timeout()).await? {
        return Ok(Start::Refused(refusal.of_a_copy(&attempt.cluster).stop()));
    }
    if has_progress && let Some(copy) = attempt.find(item).await?.filter(|copy| copy.is_suspended) {
        let progress = json!({"metadata": {"uid": copy.uid}, "status": {
            "succeeded": hub.succeeded,
            "failed": hub.failed,
            "completedIndexes": hub.completed_indexes,
            "failedIndexes": hub.failed_indexes,
        }});
        let seeded = attempt.connection.merge_patch_status(&Resource::JOBS, &attempt.key_of(item), progress).await;
        seeded.context("cannot pass the Job's progress to its copy")?;
        set_suspend(attempt, item, &copy.uid, false).await?;
    }
    Ok(Start::Created)
}

/// The headless Service under which the pods of an Indexed Job find each other.
fn peer_service(job: &Value) -> Option<&str> {
    let subdomain = job["spec"]["template"]["spec"]["subdomain"].as_str();
    subdomain.filter(|name| !name.is_empty() && job["spec"]["completionMode"] == "Indexed")
}

async fn set_suspend(attempt: &Attempt<'_>, item: &Item, uid: &str, suspend: bool) -> Result<()> {
    let patch = json!({"metadata": {"uid": uid}, "spec": {"suspend": suspend}});
    let written = attempt.connection.merge_patch(&Resource::JOBS, &attempt.key_of(item), patch).await;
    attempt.assume(&Resource::JOBS, &written.context("cannot suspend or resume the Job's copy")?);
    Ok(())
}

/// A Job that Kubernetes will run, and that does what `job` describes.
fn copy_of(mut job: Value, is_on_hub: bool) -> Value {
    let ours =
        [names::ADMISSION_ANNOTATION, names::REQUEUE_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"];
    object_at(&mut job, &["metadata", "annotations"]).retain(|key, _| !ours.contains(&key.as_str()));
    object_at(&mut job, &["metadata", "labels"]).retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
    let spec = object_at(&mut job, &["spec"]);
    spec.remove("managedBy");
    // The copy must outlive its own end, or that could go unseen. The Job's time to live takes both.
    spec.remove("ttlSecondsAfterFinished");
    if is_on_hub {
        // Its pods keep the Job's labels, so `kubectl logs job/NAME` and Services that select the Job find them.
        spec.insert("manualSelector".to_owned(), true.into());
    } else if spec.get("manualSelector") != Some(&Value::Bool(true)) {
        spec.remove("selector");
        let labels = object_at(&mut job, &["spec", "template", "metadata", "labels"]);
        labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
    }
    let metadata = json!({"labels": job["metadata"]["labels"], "annotations": job["metadata"]["annotations"]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job["spec"]})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job() -> Value {
        let generated = json!({"batch.kubernetes.io/controller-uid": "u", "job-name": "a", "app": "a"});
        json!({
            "metadata": {"uid": "u", "finalizers": ["x"], "labels": generated, "annotations": {names::ADMISSION_ANNOTATION: "{}", "note": "n"}},
            "spec": {
                "managedBy": "roadstead.dev/queue",
                "ttlSecondsAfterFinished": 0,
                "futureField": 1,
                "selector": {"matchLabels": {"batch.kubernetes.io/controller-uid": "u"}},
                "template": {"metadata": {"labels": generated}},
            },
            "status": {"succeeded": 1},
        })
    }

    #[test]
    fn a_copy_for_a_member_keeps_only_what_the_author_wrote() {
        let expected = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"labels": {"app": "a"}, "annotations": {"note": "n"}},
            "spec": {"futureField": 1, "template": {"metadata": {"labels": {"app": "a"}}}},
        });
        assert_eq!(copy_of(job(), false), expected);
    }

    #[test]
    fn the_pods_of_a_copy_on_the_hub_match_the_selector_of_the_original() {
        let copy = copy_of(job(), true);
        assert_eq!(copy["spec"]["manualSelector"], true);
        assert_eq!(copy["spec"]["selector"], job()["spec"]["selector"]);
        assert_eq!(copy["spec"]["template"], job()["spec"]["template"]);
    }
}
