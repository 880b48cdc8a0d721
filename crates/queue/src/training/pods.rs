//! The pods that an operator makes for a job: those of its templates, and those that it adds unasked.

use roadstead_api::training::Framework;
use roadstead_ledger::podspec::Defaults;
use serde_json::{Value, json};

use crate::manifest::{Header, Pinning, Site, extend_list, object_at, sites_of};
use crate::wrapper::Contents;

const HEAD: &str = "/spec/rayClusterSpec/headGroupSpec/template";

pub(crate) struct Pods {
    pub contents: Contents,
    /// Where the template of each pod set is.
    pub(super) pointers: Vec<String>,
    /// How many are made at once. The others wait for some of those.
    pub(super) first: u32,
}

impl Pods {
    /// What `object` asks room for, or why that cannot be told.
    pub fn of(framework: Framework, object: &Value, defaults: &Defaults) -> Result<Pods, String> {
        let mut counted = object.clone();
        if framework == Framework::RayJob
            && object["spec"]["submissionMode"] == "SidecarMode"
            && let Some(head) = counted.pointer_mut(HEAD)
        {
            extend_list(object_at(head, &["spec"]), "containers", [submitter(object)]);
        }
        let cluster = if framework == Framework::RayJob { "/spec/rayClusterSpec" } else { "/spec" };
        if let Some(spec) = object.pointer(cluster).filter(|spec| spec["enableInTreeAutoscaling"] == true)
            && let Some(head) = counted.pointer_mut(&format!("{cluster}/headGroupSpec/template"))
        {
            extend_list(object_at(head, &["spec"]), "containers", [autoscaler(spec)]);
        }
        Pods::to_run(framework, counted, defaults)
    }

    /// The same pods, in an object that is fit to hand to its operator.
    pub(super) fn to_run(framework: Framework, mut object: Value, defaults: &Defaults) -> Result<Pods, String> {
        let kind = framework.facts().name;
        let problem = |problem: String| match problem.starts_with('`') {
            true => problem,
            false => format!("the {kind} {problem}"),
        };
        check(framework, &object["spec"])?;
        let header = Header::read(&object).map_err(problem)?;
        let mut sites = sites_of(&header, &object).map_err(problem)?.unwrap_or_default();
        if sites.is_empty() {
            return Err(format!("the {kind} has no pod template"));
        }
        let at_once = sites.iter().enumerate().filter(|(index, _)| !is_deferred(&object["spec"], *index));
        let first = at_once.map(|(_, site)| site.count).fold(0, u32::saturating_add);
        if framework == Framework::RayJob && object["spec"]["submissionMode"] == "K8sJobMode" {
            // Spelled out, so that the pod can be labelled and pinned like the others.
            if object["spec"]["submitterPodTemplate"].is_null() {
                let spec = json!({"restartPolicy": "Never", "containers": [submitter(&object)]});
                object["spec"]["submitterPodTemplate"] = json!({"spec": spec});
            }
            sites.push(Site { pinning: Pinning::Template, ..Site::declared("template.spec.submitterPodTemplate", 1)? });
        }
        for site in &mut sites {
            site.path = site.path.trim_start_matches("template.").to_owned();
        }
        let pointers = sites.iter().map(|site| site.pointer.clone()).collect();
        Ok(Pods { contents: Contents::unwrapped(header, object, sites, defaults).map_err(problem)?, pointers, first })
    }
}

/// Refuses what would run other pods than those that are counted.
fn check(framework: Framework, spec: &Value) -> Result<(), String> {
    match framework {
        Framework::PyTorchJob => {
            let mut roles = spec["pytorchReplicaSpecs"].as_object().into_iter().flatten().map(|(role, _)| role);
            if let Some(role) = roles.find(|role| !matches!(role.as_str(), "Master" | "Worker")) {
                return Err(format!("`spec.pytorchReplicaSpecs` has the role {role:?}; write `Master` or `Worker`"));
            }
            if spec["elasticPolicy"]["metrics"].as_array().is_some_and(|metrics| !metrics.is_empty()) {
                return Err("`spec.elasticPolicy.metrics` scales the workers, so they cannot be counted".to_owned());
            }
        }
        Framework::RayJob if spec["shutdownAfterJobFinishes"] != true => {
            return Err("`spec.shutdownAfterJobFinishes` must be true, or KubeRay cannot suspend the job".to_owned());
        }
        _ => {}
    }
    Ok(())
}

/// Whether a JobSet's `index`th replicated job waits for another.
fn is_deferred(spec: &Value, index: usize) -> bool {
    let is_in_order = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    (is_in_order && index > 0) || spec["replicatedJobs"][index]["dependsOn"][0].is_object()
}

/// The container in which KubeRay submits a job to its cluster, at the size that KubeRay gives it.
fn submitter(job: &Value) -> Value {
    json!({
        "name": "ray-job-submitter",
        "image": job.pointer(HEAD).map(|head| &head["spec"]["containers"][0]["image"]),
        "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
    })
}

/// The container that KubeRay adds to the head of a cluster that autoscales, even between equal bounds.
fn autoscaler(cluster: &Value) -> Value {
    let usual = json!({"requests": {"cpu": "500m", "memory": "512Mi"}});
    json!({"name": "autoscaler", "resources": cluster.pointer("/autoscalerOptions/resources").unwrap_or(&usual)})
}

#[cfg(test)]
mod tests {
    use Framework::*;

    use super::*;

    fn template() -> Value {
        json!({"spec": {"containers": [{"image": "ray", "resources": {"requests": {"cpu": 1}}}]}})
    }

    fn ray_job(mode: &str) -> Value {
        let cluster = json!({
            "headGroupSpec": {"template": template()},
            "workerGroupSpecs": [{"replicas": 2, "template": template()}],
        });
        json!({"shutdownAfterJobFinishes": true, "submissionMode": mode, "rayClusterSpec": cluster})
    }

    fn job_set(policy: &str, depends_on: Value) -> Value {
        let job = json!({"spec": {"parallelism": 2, "template": template()}});
        json!({
            "startupPolicy": {"startupPolicyOrder": policy},
            "replicatedJobs": [{"template": job}, {"replicas": 3, "dependsOn": depends_on, "template": job}],
        })
    }

    /// The count and millicores of each set, and how many pods come first.
    fn counted(framework: Framework, spec: Value) -> Result<(Vec<(u32, u64)>, u32), String> {
        let (api_version, kind) = (framework.api_version(), framework.facts().name);
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let pods = Pods::of(framework, &object, &Defaults::default())?;
        Ok((pods.contents.pod_sets().iter().map(|set| (set.count, set.requests.get("cpu"))).collect(), pods.first))
    }

    #[test]
    fn pods_that_an_operator_adds_or_holds_back_are_counted() {
        let mut own_submitter = ray_job("K8sJobMode");
        own_submitter["submitterPodTemplate"] = template();
        let scaling = json!({"enableInTreeAutoscaling": true, "headGroupSpec": {"template": template()}});
        let mut own_autoscaler = ray_job("HTTPMode");
        own_autoscaler["rayClusterSpec"] = scaling.clone();
        own_autoscaler["rayClusterSpec"]["autoscalerOptions"] = json!({"resources": {"requests": {"cpu": 2}}});
        for (case, framework, spec, sets, first) in [
            ("KubeRay's autoscaler", RayCluster, scaling, vec![(1, 1500)], 1),
            ("the author's autoscaler", RayJob, own_autoscaler, vec![(1, 3000)], 1),
            ("no submitter", RayJob, ray_job("HTTPMode"), vec![(1, 1000), (2, 1000)], 3),
            ("KubeRay's submitter", RayJob, ray_job("K8sJobMode"), vec![(1, 1000), (2, 1000), (1, 500)], 3),
            ("the author's submitter", RayJob, own_submitter, vec![(1, 1000), (2, 1000), (1, 1000)], 3),
            ("a sidecar", RayJob, ray_job("SidecarMode"), vec![(1, 1500), (2, 1000)], 3),
            ("any order", JobSet, job_set("AnyOrder", json!([])), vec![(2, 1000), (6, 1000)], 8),
            ("in order", JobSet, job_set("InOrder", json!(null)), vec![(2, 1000), (6, 1000)], 2),
            ("a dependency", JobSet, job_set("AnyOrder", json!([{"name": "a"}])), vec![(2, 1000), (6, 1000)], 2),
        ] {
            assert_eq!(counted(framework, spec), Ok((sets, first)), "{case}");
        }
    }

    #[test]
    fn what_cannot_be_counted_is_refused_by_its_field() {
        let worker = |template: Value| json!({"pytorchReplicaSpecs": {"Worker": {"template": template}}});
        for (framework, spec, problem) in [
            (JobSet, json!({}), "the JobSet has no pod template"),
            (JobSet, json!("text"), "the JobSet has no pod template"),
            (JobSet, json!({"replicatedJobs": [{"replicas": -1}]}), "`spec.replicatedJobs[0].replicas` must be"),
            (RayCluster, json!({}), "the RayCluster has no pod template at `spec.headGroupSpec.template`"),
            (RayJob, json!({}), "`spec.shutdownAfterJobFinishes` must be true"),
            (PyTorchJob, json!({"pytorchReplicaSpecs": {"worker": {}}}), "has the role \"worker\""),
            (PyTorchJob, json!({"elasticPolicy": {"metrics": [{}]}}), "`spec.elasticPolicy.metrics`"),
            (
                PyTorchJob,
                worker(json!({"spec": {"resourceClaims": [{"name": "gpu"}]}})),
                "at `spec.pytorchReplicaSpecs.Worker.template`: `spec.resourceClaims`: the claim `gpu`",
            ),
        ] {
            let error = counted(framework, spec).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
