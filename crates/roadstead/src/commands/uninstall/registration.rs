//! Everything by which the API server calls Roadstead: webhooks, the live API, and the conversion of Kueue's kinds.

use anyhow::{Result, bail};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use roadstead_api::kueue;
use roadstead_queue::webhook::{self, leads_elsewhere};
use roadstead_runtime::{ObjectKey, Resource, Rights};
use serde_json::Value;

use super::Removal;
use super::cleaner::{Change, Cleaner, Step, items, label};
use crate::component::{Component, queue};
use crate::error::UserError;

/// Stands in for a controller that runs outside the cluster.
const STAND_IN_SERVICE: &str = "roadstead-external";

pub(super) fn rights(component: Component, namespace: &str) -> Rights {
    const VERBS: &[&str] = &["get", "delete"];
    let allow =
        |rights: Rights, (resource, key): (Resource, ObjectKey)| rights.allow_named(&resource, &key.name, VERBS);
    let rights = webhooks(component).into_iter().fold(Rights::new(), allow);
    if component != Component::Queue {
        return rights;
    }
    let stand_in = Rights::new().allow_named(&Resource::SERVICES, STAND_IN_SERVICE, VERBS).within(namespace);
    api_services().fold(rights, allow).and(stand_in).and(webhook::conversion_rights())
}

/// Fails if the webhooks lead to another namespace, since the Lease that was to be waited for is there.
pub(super) async fn check_namespace(hub: &Cleaner<'_>, removal: &Removal) -> Result<()> {
    for (resource, key) in removal.components.iter().flat_map(|&component| webhooks(component)) {
        let Some(configuration) = hub.get(&resource, &key).await?.filter(is_ours) else { continue };
        for hook in items(&configuration["webhooks"]) {
            if let Some(namespace) = leads_elsewhere(&hook["clientConfig"], &removal.namespace) {
                let message = format!("Roadstead's namespace is `{namespace}`, and not `{}`", removal.namespace);
                bail!(UserError::new(message).with_hint(format!("pass `-n {namespace}`")));
            }
        }
    }
    Ok(())
}

pub(super) async fn remove(hub: &Cleaner<'_>, removal: &Removal) {
    // A process that stays has written the configurations that it shares anew.
    let is_shared = |it: &Component| removal.staying.iter().any(|other| other.facts().family == it.facts().family);
    let mut objects =
        Vec::from_iter(removal.components.iter().filter(|it| !is_shared(it)).flat_map(|it| webhooks(*it)));
    if removal.takes(Component::Queue) {
        objects.extend(api_services());
        objects.push((Resource::SERVICES, ObjectKey::new(&removal.namespace, STAND_IN_SERVICE)));
    }
    objects.sort();
    objects.dedup();
    for (resource, key) in objects {
        hub.clean_one(&resource, &key, |object| is_ours(object).then_some(Step::DELETE)).await;
    }
    if removal.takes(Component::Queue) {
        for key in kueue::crds().into_iter().filter_map(|it| it.metadata.name).map(ObjectKey::cluster) {
            let decide = |definition: &Value| stop_converting(definition, &removal.namespace);
            hub.clean_one(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &key, decide).await;
        }
    }
}

fn webhooks(component: Component) -> [(Resource, ObjectKey); 2] {
    [Resource::of::<MutatingWebhookConfiguration>(), Resource::of::<ValidatingWebhookConfiguration>()]
        .map(|resource| (resource, ObjectKey::cluster(component.facts().family)))
}

fn api_services() -> impl Iterator<Item = (Resource, ObjectKey)> {
    let names = queue::APIS.iter().map(|api| format!("{}.{}", api.version, api.group));
    names.map(|name| (Resource::of::<APIService>(), ObjectKey::cluster(name)))
}

/// Whether a controller registered it.
pub(super) fn is_ours(object: &Value) -> bool {
    label(object, "app.kubernetes.io/managed-by") == Some("roadstead")
}

fn stop_converting(definition: &Value, namespace: &str) -> Option<Step> {
    let patch = webhook::conversion_patch(definition, None, namespace)?;
    Some(Step { change: Change::Patch(patch), says: "Removed v1beta1 and its conversion from" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_own_conversion_is_removed() {
        let service = |namespace| json!({"service": {"namespace": namespace, "name": "any"}});
        let cases = [(service("own"), true), (json!({"url": "https://a"}), true), (service("kueue-system"), false)];
        for (config, is_removed) in cases {
            let definitions = kueue::crds_with_conversion(&serde_json::from_value(config.clone()).unwrap());
            assert_eq!(stop_converting(&json!(definitions[0]), "own").is_some(), is_removed, "{config}");
        }
        assert_eq!(stop_converting(&json!(kueue::crds()[0]), "own"), None);
    }
}
