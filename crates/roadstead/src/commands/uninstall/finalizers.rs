//! The finalizers on Roadstead's own kinds. Those on what offloading touches go in `offload`.
//!
//! Several have the names that other projects gave them, so that a take-over needs no migration. Such a one is removed
//! only where its other owner does not run, or where the object shows that it is ours.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use roadstead_api::admiralty::{ClusterTarget, Target};
use roadstead_api::gardener::extensions;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::{SET_FINALIZER, TERRAFORM_FINALIZER};
use roadstead_api::hobbyfarm::terraform::State;
use roadstead_api::names::{
    ADMISSION_ANNOTATION, APPWRAPPER_FINALIZER, MANAGED_BY_APPWRAPPER_CONTROLLER, PART_OF_LABEL, PART_OF_VALUE,
    REQUEUE_ANNOTATION,
};
use roadstead_api::{MemberCluster, workload};
use roadstead_runtime::{ObjectKey, Resource, Rights, Scope};
use serde_json::{Value, json};

use super::cleaner::{Change, Cleaner, Step, has_annotation, items, label, text};
use super::{Removal, registration};
use crate::component::Component;

/// What the names that are Roadstead's alone begin with.
const OWN_PREFIX: &str = "roadstead.dev/";

const MACHINES_DEFINITION: &str = "virtualmachines.hobbyfarm.io";
const HOBBYFARM_LEASE: &str = "controller-manager";
/// Longer than a rival's renewals are apart, with room for a restart and for clocks that differ.
const RIVAL_SILENCE: SignedDuration = SignedDuration::from_secs(60);

/// Only wrappers of this version get a finalizer.
const WRAPPERS: Resource = Resource::namespaced(workload::GROUP, "v1beta2", "appwrappers", "AppWrapper");

pub(super) fn rights(component: Component, labs_namespace: &str) -> Rights {
    let on = |kinds: &[Resource]| kinds.iter().fold(Rights::new(), |all, it| all.allow(it, &["get", "list", "patch"]));
    let members = Resource::of::<MemberCluster>();
    match component {
        Component::Queue => on(&[members, WRAPPERS]).allow(&Resource::of::<MutatingWebhookConfiguration>(), &["list"]),
        Component::Offload => on(&[members, Resource::of::<Target>(), Resource::of::<ClusterTarget>()]),
        Component::Bastion => on(&[Resource::of::<extensions::Bastion>()]),
        Component::Labs => on(&[Resource::of::<VirtualMachine>(), Resource::of::<State>()])
            .allow_named(&Resource::LEASES, HOBBYFARM_LEASE, &["get"])
            .within(labs_namespace)
            .allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, MACHINES_DEFINITION, &["get"]),
        Component::Schedules | Component::Console => Rights::new(),
    }
}

pub(super) async fn remove(hub: &Cleaner<'_>, removal: &Removal) {
    let in_labs = |resource| Scope::all(resource).in_namespace(&removal.labs_namespace);
    let mut own = Vec::from_iter(removal.takes_fleet().then(|| Scope::all(Resource::of::<MemberCluster>())));
    if removal.takes(Component::Offload) {
        own.extend([Resource::of::<Target>(), Resource::of::<ClusterTarget>()].map(Scope::all));
    }
    own.extend(removal.takes(Component::Labs).then(|| in_labs(Resource::of::<State>())));
    for scope in own {
        hub.clean(&scope.metadata_only(), |object| strip(object, |name| name.starts_with(OWN_PREFIX))).await;
    }

    // Where it cannot be told whether a rival runs, it is taken to.
    if removal.takes(Component::Queue) {
        let configurations = hub.tolerate(hub.list(&Scope::all(Resource::of::<MutatingWebhookConfiguration>())).await);
        let has_rival = configurations.is_none_or(|all| all.iter().any(is_rivals_for_wrappers));
        hub.clean(&Scope::all(WRAPPERS), |wrapper| free_wrapper(wrapper, has_rival)).await;
    }
    if removal.takes(Component::Labs) {
        let has_rival = hub.tolerate(hobbyfarm_runs(hub, &removal.labs_namespace).await).unwrap_or(true);
        let machines = in_labs(Resource::of::<VirtualMachine>()).metadata_only();
        hub.clean(&machines, |machine| free_machine(machine, has_rival)).await;
    }
    if removal.takes(Component::Bastion) {
        hub.clean(&Scope::all(Resource::of::<extensions::Bastion>()), free_bastion).await;
    }
}

/// Removes the finalizers that pass `test`.
pub(super) fn strip(object: &Value, test: impl Fn(&str) -> bool) -> Option<Step> {
    let finalizers = items(&object["metadata"]["finalizers"]).iter().map(text);
    let (ours, others): (Vec<_>, Vec<_>) = finalizers.partition(|name| test(name));
    let change = Change::Patch(json!({"metadata": {"finalizers": others}}));
    (!ours.is_empty()).then_some(Step { change, says: "Removed the finalizer from" })
}

/// Whether another project's Lease shows that it runs.
pub(super) fn is_held(lease: &Value, now: Timestamp) -> bool {
    let renewed = text(&lease["spec"]["renewTime"]).parse();
    !text(&lease["spec"]["holderIdentity"]).is_empty() && renewed.is_ok_and(|at| now.duration_since(at) < RIVAL_SILENCE)
}

fn is_rivals_for_wrappers(configuration: &Value) -> bool {
    let mut rules = items(&configuration["webhooks"]).iter().flat_map(|webhook| items(&webhook["rules"]));
    !registration::is_ours(configuration)
        && rules.any(|rule| items(&rule["apiGroups"]).iter().any(|group| group == workload::GROUP))
}

async fn hobbyfarm_runs(hub: &Cleaner<'_>, namespace: &str) -> Result<bool> {
    let definition = hub.get(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &ObjectKey::cluster(MACHINES_DEFINITION)).await?;
    let lease = hub.get(&Resource::LEASES, &ObjectKey::new(namespace, HOBBYFARM_LEASE)).await?;
    Ok(definition.is_some_and(|definition| label(&definition, PART_OF_LABEL) != Some(PART_OF_VALUE))
        || lease.is_some_and(|lease| is_held(&lease, Timestamp::now())))
}

fn free_wrapper(wrapper: &Value, has_rival: bool) -> Option<Step> {
    let was_admitted = has_annotation(wrapper, ADMISSION_ANNOTATION) || has_annotation(wrapper, REQUEUE_ANNOTATION);
    let names_another = wrapper["spec"]["managedBy"].as_str().is_some_and(|it| it != MANAGED_BY_APPWRAPPER_CONTROLLER);
    strip(wrapper, |name| name == APPWRAPPER_FINALIZER && (was_admitted || !(has_rival || names_another)))
}

fn free_machine(machine: &Value, has_rival: bool) -> Option<Step> {
    let is_hobbyfarms = |name: &str| name == SET_FINALIZER || name == TERRAFORM_FINALIZER;
    strip(machine, |name| name.starts_with(OWN_PREFIX) || (is_hobbyfarms(name) && !has_rival))
}

/// Every provider's extension uses this finalizer, but only ours reports a host key.
fn free_bastion(copy: &Value) -> Option<Step> {
    strip(copy, |name| name == extensions::FINALIZER && copy["status"]["providerStatus"]["hostKey"].is_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finalizer_of_a_shared_name_goes_only_where_it_is_ours() {
        let names = [APPWRAPPER_FINALIZER, SET_FINALIZER, extensions::FINALIZER, "roadstead.dev/lab-pod", "a.io/b"];
        let object = |mut object: Value| {
            object["metadata"]["finalizers"] = json!(names);
            object
        };
        let (plain, managed) = (object(json!({})), object(json!({"spec": {"managedBy": "a.io/b"}})));
        let admitted = object(json!({"metadata": {"annotations": {ADMISSION_ANNOTATION: "{}"}}}));
        let answered = object(json!({"status": {"providerStatus": {"hostKey": "k"}}}));
        let cases: [(_, _, &[&str]); 8] = [
            ("a wrapper that was taken over", free_wrapper(&plain, false), &[APPWRAPPER_FINALIZER]),
            ("a rival's wrapper", free_wrapper(&plain, true), &[]),
            ("our wrapper beside a rival", free_wrapper(&admitted, true), &[APPWRAPPER_FINALIZER]),
            ("a wrapper with another manager", free_wrapper(&managed, false), &[]),
            ("a machine", free_machine(&plain, false), &[SET_FINALIZER, "roadstead.dev/lab-pod"]),
            ("a machine beside HobbyFarm", free_machine(&plain, true), &["roadstead.dev/lab-pod"]),
            ("our Bastion", free_bastion(&answered), &[extensions::FINALIZER]),
            ("a provider's Bastion", free_bastion(&plain), &[]),
        ];
        for (case, step, removed) in cases {
            let kept = Vec::from_iter(names.into_iter().filter(|name| !removed.contains(name)));
            let expected = (!removed.is_empty()).then(|| Change::Patch(json!({"metadata": {"finalizers": kept}})));
            assert_eq!(step.map(|step| step.change), expected, "{case}");
        }
    }

    #[test]
    fn a_rival_runs_while_it_renews_its_lease() {
        let now = "2025-01-01T00:10:00Z".parse().unwrap();
        for (holder, renewed, expected) in [("a", "09:30", true), ("a", "08:30", false), ("", "09:30", false)] {
            let spec = json!({"holderIdentity": holder, "renewTime": format!("2025-01-01T00:{renewed}.000000Z")});
            assert_eq!(is_held(&json!({"spec": spec}), now), expected, "{spec}");
        }
    }
}
