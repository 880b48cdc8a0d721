//! Users' objects that stay, but that nobody will finish, and what to do about each sort.

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::terraform::State;
use roadstead_api::names::{
    ADMISSION_ANNOTATION, ADMITTED_CONDITION, AUTHOR_ANNOTATION, CONDITION_ANNOTATION, MANAGED_BY_QUEUE,
    PLACEMENT_GATE, QUEUE_NAME_LABEL,
};
use roadstead_api::schedule::Schedule;
use roadstead_api::sweep::Sweep;
use roadstead_api::training::Framework;
use roadstead_api::{legacy, workload};
use roadstead_runtime::{Resource, Rights, Scope};
use serde_json::Value;

use super::Removal;
use super::cleaner::{Cleaner, has_annotation, is_deleting, items, key_of, text};
use crate::component::Component;

/// How many objects of one sort are named.
const NAMED: usize = 3;

const WAITING: &str = "still suspended for the queue; set `suspend` to false to run with no quota";
const MANAGED: &str = "managed by Roadstead, so no status changes and nothing new starts. A copy that runs goes on, \
                       and in a member outlives its job; reinstall, or create the job again without `managedBy`";
const GATED: &str = "running with a scheduling gate in the template, so a new pod waits; run `roadstead uninstall` \
                     again to let it go";
const WRAPPED: &str = "unfinished, and now neither started nor watched. What was made goes on, and in a member \
                       outlives its wrapper";
const SWEEPING: &str = "unfinished, and no further task starts";
const SCHEDULED: &str = "no longer run";
const RUNNING: &str = "not removed when the class ends; delete the pods, in members too, or reinstall";
const BILLED: &str = "the hosts run on, and deleting a State no longer destroys them; reinstall, or run \
                      `tofu destroy` with the state in the Secret `tfstate-default-*`";
const HALF_DESTROYED: &str = "deleted before the hosts were destroyed; run `tofu destroy` with the state in the \
                              Secret `tfstate-default-*`";

/// Says what is the matter with an object, if anything.
type Judge = Box<dyn Fn(&Value) -> Option<&'static str>>;

pub(super) fn rights(component: Component, labs_namespace: &str) -> Rights {
    sorts(component, labs_namespace).into_iter().fold(Rights::new(), |rights, (scope, _)| {
        let listing = Rights::new().allow(&scope.resource, &["list"]);
        rights.and(match &scope.namespace {
            Some(namespace) => listing.within(namespace),
            None => listing,
        })
    })
}

/// A sentence for each sort that there are objects of.
pub(super) async fn find(hub: &Cleaner<'_>, removal: &Removal) -> Vec<String> {
    let mut sentences = Vec::new();
    for (scope, judge) in removal.components.iter().flat_map(|&it| sorts(it, &removal.labs_namespace)) {
        let objects = hub.tolerate(hub.list(&scope).await).unwrap_or_default();
        let mut judged = Vec::from_iter(objects.iter().filter_map(|object| Some((judge(object)?, key_of(object)))));
        judged.sort();
        for group in judged.chunk_by(|one, next| one.0 == next.0) {
            let names = Vec::from_iter(group.iter().take(NAMED).map(|(_, key)| format!("`{key}`"))).join(", ");
            let more = if group.len() > NAMED { format!(" and {} more", group.len() - NAMED) } else { String::new() };
            let (kind, plural) = (&scope.resource.kind, if group.len() > 1 { "s" } else { "" });
            sentences.push(format!("{kind}{plural} {names}{more}: {}", group[0].0));
        }
    }
    sentences
}

fn sorts(component: Component, labs_namespace: &str) -> Vec<(Scope, Judge)> {
    let queued = |resource| Scope::all(resource).with_labels(QUEUE_NAME_LABEL);
    let in_labs = |resource| Scope::all(resource).in_namespace(labs_namespace);
    match component {
        Component::Queue => {
            let training = Framework::ALL.map(|framework| {
                let facts = framework.facts();
                let resource = Resource::namespaced(facts.group, facts.version, facts.plural, facts.name);
                sort(queued(resource), move |object| training_job(framework, object))
            });
            let others = [
                sort(queued(Resource::JOBS), job),
                sort(Scope::all(Resource::of::<workload::AppWrapper>()), wrapper),
                sort(Scope::all(Resource::of::<legacy::AppWrapper>()), wrapper),
                sort(Scope::all(Resource::of::<Sweep>()), |sweep| (!holds(sweep, "Finished")).then_some(SWEEPING)),
            ];
            others.into_iter().chain(training).collect()
        }
        Component::Schedules => vec![sort(Scope::all(Resource::of::<Schedule>()).metadata_only(), |_| Some(SCHEDULED))],
        Component::Labs => {
            vec![
                sort(in_labs(Resource::of::<VirtualMachine>()), machine),
                sort(in_labs(Resource::of::<State>()), state),
            ]
        }
        Component::Offload | Component::Bastion | Component::Console => Vec::new(),
    }
}

fn sort(scope: Scope, judge: impl Fn(&Value) -> Option<&'static str> + 'static) -> (Scope, Judge) {
    (scope, Box::new(judge))
}

fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}

/// Kueue's jobs have the same label.
fn is_ours(job: &Value) -> bool {
    [AUTHOR_ANNOTATION, ADMISSION_ANNOTATION, CONDITION_ANNOTATION].iter().any(|key| has_annotation(job, key))
        || items(&job["status"]["conditions"]).iter().any(|condition| condition["type"] == ADMITTED_CONDITION)
}

fn job(job: &Value) -> Option<&'static str> {
    let spec = &job["spec"];
    if !is_ours(job) || holds(job, "Complete") || holds(job, "Failed") {
        None
    } else if spec["managedBy"] == MANAGED_BY_QUEUE {
        Some(MANAGED)
    } else if spec["suspend"] == true {
        Some(WAITING)
    } else {
        items(&spec["template"]["spec"]["schedulingGates"])
            .iter()
            .any(|it| it["name"] == PLACEMENT_GATE)
            .then_some(GATED)
    }
}

fn training_job(framework: Framework, job: &Value) -> Option<&'static str> {
    if !is_ours(job) || framework.outcome(&job["status"], None).is_some() {
        None
    } else if *framework.control(job, "managedBy") == framework.facts().delegate {
        Some(MANAGED)
    } else {
        (*framework.control(job, "suspend") == true).then_some(WAITING)
    }
}

fn wrapper(wrapper: &Value) -> Option<&'static str> {
    let has_ended = |field: &str| matches!(text(&wrapper["status"][field]), "Succeeded" | "Completed" | "Failed");
    (is_ours(wrapper) && !has_ended("phase") && !has_ended("state")).then_some(WRAPPED)
}

/// Only a pod machine has a cluster. One that is a host is told of by its State.
fn machine(machine: &Value) -> Option<&'static str> {
    (!text(&machine["status"]["cluster"]).is_empty()).then_some(RUNNING)
}

fn state(state: &Value) -> Option<&'static str> {
    let is_ours = items(&state["metadata"]["finalizers"]).iter().any(|name| text(name).starts_with("roadstead.dev/"));
    is_ours.then_some(if is_deleting(state) { HALF_DESTROYED } else { BILLED })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_unfinished_jobs_are_told_of() {
        let ours = json!({"annotations": {AUTHOR_ANNOTATION: "ada"}});
        let (suspended, managed) = (json!({"suspend": true}), json!({"suspend": true, "managedBy": MANAGED_BY_QUEUE}));
        let gated = json!({"template": {"spec": {"schedulingGates": [{"name": PLACEMENT_GATE}]}}});
        for (case, metadata, spec, condition, expected) in [
            ("waiting", &ours, &suspended, "Suspended", Some(WAITING)),
            ("waiting, with webhooks off", &Value::Null, &suspended, ADMITTED_CONDITION, Some(WAITING)),
            ("Kueue's", &Value::Null, &suspended, "Suspended", None),
            ("run as a copy", &ours, &managed, "", Some(MANAGED)),
            ("finished", &ours, &managed, "Complete", None),
            ("running on several nodes", &ours, &gated, "", Some(GATED)),
            ("running on one", &ours, &Value::Null, "", None),
        ] {
            let status = json!({"conditions": [{"type": condition, "status": "True"}]});
            assert_eq!(job(&json!({"metadata": metadata, "spec": spec, "status": status})), expected, "{case}");
        }
    }
}
