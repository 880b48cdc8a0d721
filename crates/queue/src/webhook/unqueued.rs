//! Refuses pods with GPUs that were not queued, in the namespaces that ask for it.
//!
//! The API server itself sorts out the pods that ask for none, so they never depend on Roadstead. A pod that names a
//! queued job is let in while Roadstead is down, so that running work can replace its pods. If it lied, it shows as
//! unqueued use.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use roadstead_api::names::{
    APPWRAPPER_LABEL, JOB_UID_LABEL, MCAD_APPWRAPPER_LABEL, QUEUE_NAME_LABEL, REQUIRE_QUEUE_LABEL, RESERVATION_LABEL,
};
use roadstead_ledger::job_key;
use roadstead_planner::{Resources, is_gpu, quantity};
use roadstead_runtime::{FailurePolicy, Hook, HookKind, Resource};
use serde_json::{Value, json};

use super::{Review, Verdict, WRAPPERS, rules, with_label, wrapper};
use crate::Queue;
use crate::admission::Admission;
use crate::workload::{Kind, Workload};

pub(super) const PATH: &str = "/validate-queued-gpus";

/// The labels by which a pod names its job.
const JOB_LABELS: [&str; 3] = [JOB_UID_LABEL, APPWRAPPER_LABEL, MCAD_APPWRAPPER_LABEL];

/// How long a replica waits to hear of an admission that the leader has only just written.
const LAG: Duration = Duration::from_secs(2);

/// Whether a container has a limit of something that [`is_gpu`]. Kubernetes takes no request for a device without one.
const HAS_GPUS: &str = "has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name, \
    (name.contains('gpu') || name.startsWith('nvidia.com/mig-')) && c.resources.limits[name] != '0')";

pub(super) fn hooks() -> [Hook; 4] {
    let hook = |name: &str, resource, failure_policy| Hook {
        kind: HookKind::Validating,
        name: format!("{name}.queue.roadstead.dev"),
        path: PATH.to_owned(),
        rules: vec![Hook::rule(resource, &["CREATE"])],
        namespace_selector: Some(LabelSelector {
            match_labels: Some([(REQUIRE_QUEUE_LABEL.to_owned(), "true".to_owned())].into()),
            match_expressions: None,
        }),
        failure_policy,
        ..Hook::default()
    };
    let has_gpus = format!(
        "object.spec.containers.exists(c, {HAS_GPUS}) || \
         (has(object.spec.initContainers) && object.spec.initContainers.exists(c, {HAS_GPUS}))"
    );
    let has_gpus = Hook::condition("asks-for-gpus", has_gpus);
    let names_a_job =
        format!("has(object.metadata.labels) && {}.exists(key, key in object.metadata.labels)", json!(JOB_LABELS));
    // Only a v1beta1 wrapper's templates can be edited.
    let has_new_templates = "request.operation == 'CREATE' || (has(object.spec) && has(object.spec.resources) && \
        !(has(oldObject.spec) && has(oldObject.spec.resources) && object.spec.resources == oldObject.spec.resources))";
    [
        Hook {
            match_conditions: vec![has_gpus.clone(), Hook::condition("names-no-job", format!("!({names_a_job})"))],
            ..hook("unqueued-gpus", Resource::PODS, FailurePolicy::Fail)
        },
        Hook {
            match_conditions: vec![has_gpus, Hook::condition("names-a-job", names_a_job)],
            ..hook("queued-gpus", Resource::PODS, FailurePolicy::Ignore)
        },
        // A Job is refused too, since its author would hardly notice that its pods are.
        Hook {
            object_selector: with_label(QUEUE_NAME_LABEL, "DoesNotExist"),
            ..hook("unqueued-jobs", Resource::JOBS, FailurePolicy::Ignore)
        },
        // A wrapper runs without a LocalQueue, and may do so on a member, where no hook sees its pods.
        Hook {
            rules: rules(WRAPPERS, &["CREATE", "UPDATE"]),
            object_selector: with_label(QUEUE_NAME_LABEL, "DoesNotExist"),
            match_conditions: vec![Hook::condition("has-new-templates", has_new_templates)],
            ..hook("unqueued-appwrappers", Kind::AppWrapper.resource(), FailurePolicy::Fail)
        },
    ]
}

pub(super) async fn validate(queue: &Queue, review: &Review) -> Verdict {
    let (object, namespace) = (&review.object, &review.namespace);
    let kind = object["kind"].as_str().unwrap_or_default();
    let (gpus, labels) = match kind {
        "AppWrapper" => (wrapper::requests(queue, review).gpus(), &Value::Null),
        // A JobSet makes its Jobs while it waits. Their pods are checked when they come.
        "Job" if review.is_part_of_something() && object["spec"]["suspend"] == true => return Ok(()),
        "Job" => (gpus_of(&object["spec"]["template"]), &object["spec"]["template"]["metadata"]["labels"]),
        _ => (gpus_of(object), &object["metadata"]["labels"]),
    };
    let is_job = matches!(kind, "Job" | "AppWrapper");
    let joins = |name: &str| {
        let is = |field: &Option<String>, value: &str| field.as_deref() == Some(value);
        queue
            .ledger
            .reservations()
            .iter()
            .any(|it| is(&it.metadata.namespace, namespace) && is(&it.metadata.name, name))
    };
    if gpus.is_empty() || queue.ledger.kueue_is_installed() {
        return Ok(());
    }
    let rule = format!("namespace `{namespace}` requires that work with GPUs is queued");
    if JOB_LABELS.iter().any(|key| labels[key].is_string()) {
        return match is_job || is_granted(queue, namespace, labels, &gpus).await {
            true => Ok(()),
            false => Err(format!("{rule}, and the job that this pod's labels name is not admitted with {gpus}")),
        };
    }
    if labels[RESERVATION_LABEL].as_str().is_some_and(joins) {
        return Ok(());
    }
    let local_queue = queue.ledger.read(|planner| {
        let mut local_queues = planner.quota().local_queues.keys();
        local_queues.find(|(within, _)| within == namespace).map(|(_, name)| name.clone())
    });
    let Some(name) = local_queue else {
        return Err(format!("{rule}, but it has no LocalQueue; ask an administrator for one"));
    };
    let label = format!("the label `{QUEUE_NAME_LABEL}: {name}`");
    Err(match is_job {
        true => format!("{rule}, and this {kind} asks for {gpus}: give it {label}"),
        false => format!(
            "{rule}, and this pod asks for {gpus}: run it with `roadstead submit --queue {name}`, \
             or in a Job or an AppWrapper with {label}"
        ),
    })
}

/// The most GPUs that any one container asks for.
fn gpus_of(pod: &Value) -> Resources {
    let containers = ["containers", "initContainers"].into_iter().filter_map(|it| pod["spec"][it].as_array()).flatten();
    let limits = containers.filter_map(|container| container["resources"]["limits"].as_object()).flatten();
    let mut gpus = Resources::default();
    for (resource, limit) in limits.filter(|(resource, _)| is_gpu(resource)) {
        let amount = limit.as_str().and_then(|text| quantity::parse(resource, text).ok()).unwrap_or(1);
        gpus.set(resource, amount.max(gpus.get(resource)));
    }
    gpus.gpus()
}

/// Whether a ClusterQueue granted at least `gpus` to the job that `labels` name. Work that starts as it is never waited
/// in one.
async fn is_granted(queue: &Queue, namespace: &str, labels: &Value, gpus: &Resources) -> bool {
    let job = || match labels[JOB_UID_LABEL].as_str() {
        Some(uid) => queue.registry.get(&job_key(namespace, uid)),
        None => queue.registry.wrapper_labelled(namespace, JOB_LABELS.iter().find_map(|key| labels[key].as_str())?),
    };
    let admitted = async {
        loop {
            let changed = queue.activity.notified();
            match job().filter(|job| job.holding().is_some()) {
                Some(job) => return job,
                None => changed.await,
            }
        }
    };
    let holds = |job: &Workload| job.request.as_ref().ok().is_none_or(|request| request.demand.total().covers(gpus));
    let was_charged = |it: &Admission| it.is_planned() && it.allocation.cluster_queue.is_some();
    let has_queued = |job: &Workload| job.holding().is_some_and(was_charged);
    tokio::time::timeout(LAG, admitted).await.is_ok_and(|job| has_queued(&job) && holds(&job))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_found_in_any_container_and_nothing_else_is() {
        let with = |limits| json!({"resources": {"limits": limits}});
        let pod = json!({"spec": {
            "initContainers": [with(json!({"nvidia.com/mig-1g.5gb": "1", "amd.com/gpu": "2"}))],
            "containers": [{}, with(json!({"cpu": "4", "amd.com/gpu": "1", "nvidia.com/gpu": "0", "a.io/fpga": "1"}))],
        }});
        assert_eq!(gpus_of(&pod).to_string(), "amd.com/gpu=2, nvidia.com/mig-1g.5gb=1");
        assert!(gpus_of(&json!({})).is_empty());
    }
}
