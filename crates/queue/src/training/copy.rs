//! A job that runs as a copy, by the operator of whichever cluster has room. Each attempt has a new one.

use anyhow::Result;
use roadstead_api::names;
use roadstead_api::training::Framework;
use serde_json::{Value, json};

use super::Pods;
use crate::admission::Stop;
use crate::attempt::{Attempt, Item, Refusal};
use crate::manifest::{add_labels, derived_name, object_at, shorten};

/// The label and annotation in which a JobSet's pods have its name.
pub(crate) const JOB_SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";

/// On a member the copy has the job's own name.
pub(super) fn item_of(framework: Framework, attempt: &Attempt<'_>) -> Item {
    let name = &attempt.turn.workload.object.name;
    let name = if attempt.cluster.is_hub() { name_on_hub(name, &attempt.admission.uid) } else { name.clone() };
    Item { api_version: framework.api_version(), kind: framework.facts().name.to_owned(), name }
}

/// Each operator has its own limit on the length of a name, so the suffix takes the place of a long name's end.
fn name_on_hub(name: &str, uid: &str) -> String {
    derived_name(&format!("{}-", shorten(name, name.len().saturating_sub(6).max(16))), uid)
}

/// Creates the copy, and then sends `resume` to say so.
pub(super) async fn start(framework: Framework, attempt: &Attempt<'_>, resume: Value) -> Result<Option<Stop>> {
    let turn = attempt.turn;
    let Some(raw) = turn.fetch().await? else { return Ok(None) };
    let mut copy = copy_of(framework, &raw.parse()?);
    if framework == Framework::JobSet && attempt.is_known_by_another_name() {
        keep_host_names(&mut copy, raw.name());
    }
    let pods = match Pods::to_run(framework, copy, &turn.queue.ledger.defaults(attempt.namespace())) {
        Ok(pods) => pods,
        Err(problem) => return Ok(Some(Refusal::Invalid(problem).stop())),
    };
    let (objects, need) = pods.contents.place(attempt);
    let objects = objects.into_iter().map(|(_, copy)| (item_of(framework, attempt), copy)).collect();
    if let Err(refusal) = attempt.deploy(objects, &need, attempt.start_timeout()).await? {
        return Ok(Some(refusal.of_a_copy(&attempt.cluster).stop()));
    }
    turn.patch(resume).await?;
    Ok(None)
}

/// An object that its operator will run, and that does what `job` describes.
fn copy_of(framework: Framework, job: &Value) -> Value {
    let is_ours = |key: &str| key.starts_with("roadstead.dev/") && key != names::AUTHOR_ANNOTATION;
    let mut annotations = job["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !is_ours(key) && key != "kubectl.kubernetes.io/last-applied-configuration");
    let mut copy = json!({
        "apiVersion": job["apiVersion"],
        "kind": job["kind"],
        "metadata": {"name": job["metadata"]["name"], "labels": job["metadata"]["labels"], "annotations": annotations},
        "spec": job["spec"],
    });
    let controls = object_at(&mut copy, framework.facts().controls);
    controls.insert("suspend".to_owned(), false.into());
    controls.remove("managedBy");
    if framework.facts().expires {
        // The copy must outlive its own end, or that could go unseen. The job's time to live takes both.
        controls.remove("ttlSecondsAfterFinished");
    }
    copy
}

/// Has the pods of a renamed JobSet find each other as if it were still `name`. The webhook on pods does the rest.
fn keep_host_names(copy: &mut Value, name: &str) {
    let network = object_at(copy, &["spec", "network"]);
    if network.get("subdomain").and_then(Value::as_str).is_none_or(str::is_empty) {
        network.insert("subdomain".to_owned(), name.into());
    }
    let own_name = ["labels", "annotations"].map(|field| format!("metadata.{field}['{JOB_SET_NAME}']"));
    for jobs in each(&mut copy["spec"], "replicatedJobs") {
        let Some(template) = jobs.pointer_mut("/template/spec/template") else { continue };
        add_labels(template, [(names::KNOWN_AS_LABEL, name)]);
        for list in ["initContainers", "containers"] {
            for variable in each(&mut template["spec"], list).flat_map(|container| each(container, "env")) {
                if own_name.iter().any(|path| variable["valueFrom"]["fieldRef"]["fieldPath"] == *path) {
                    *variable = json!({"name": variable["name"], "value": name});
                }
            }
        }
    }
}

fn each<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(spec: Value) -> Value {
        let annotations = json!({names::ADMISSION_ANNOTATION: "{}", names::CONDITION_ANNOTATION: "{}", "note": "n"});
        let metadata = json!({"name": "a", "uid": "u", "finalizers": ["x"], "annotations": annotations});
        json!({"metadata": metadata, "spec": spec, "status": {}})
    }

    #[test]
    fn a_copy_is_its_operators_and_outlives_its_end() {
        let controls = json!({"suspend": true, "managedBy": "x", "ttlSecondsAfterFinished": 5, "futureField": 1});
        let copy = copy_of(Framework::PyTorchJob, &job(json!({"runPolicy": controls})));
        assert_eq!(copy["spec"], json!({"runPolicy": {"suspend": false, "futureField": 1}}));
        assert_eq!(copy["metadata"], json!({"name": "a", "labels": null, "annotations": {"note": "n"}}));
        // A RayJob's time to live is its cluster's.
        assert_eq!(copy_of(Framework::RayJob, &job(controls))["spec"]["ttlSecondsAfterFinished"], 5);
    }

    #[test]
    fn a_name_that_suits_its_operator_still_does_on_the_hub() {
        assert_eq!(name_on_hub("train", "a"), "train-e40c2");
        assert_eq!(name_on_hub(&"x".repeat(47), "a").len(), 47);
    }

    #[test]
    fn the_pods_of_a_renamed_job_set_are_told_its_own_name() {
        let from = |path: &str| json!({"name": "SET", "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let env = json!([from("metadata.annotations['jobset.sigs.k8s.io/jobset-name']"), from("metadata.name")]);
        let template = json!({"spec": {"template": {"spec": {"containers": [{"env": env}]}}}});
        let mut copy = json!({"spec": {"replicatedJobs": [{"template": template}]}});
        keep_host_names(&mut copy, "train");
        let expected = json!({
            "metadata": {"labels": {names::KNOWN_AS_LABEL: "train"}},
            "spec": {"containers": [{"env": [{"name": "SET", "value": "train"}, from("metadata.name")]}]},
        });
        assert_eq!(copy["spec"]["replicatedJobs"][0]["template"]["spec"]["template"], expected);
        assert_eq!(copy["spec"]["network"]["subdomain"], "train");
    }
}
