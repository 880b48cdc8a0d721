//! The API groups that belong to a project which runs in the hub. Their definitions are never written.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use roadstead_api::{CustomResourceDefinition, gardener, kueue};
use roadstead_ledger::is_kueues_webhook;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights, Scope};
use serde_json::Value;

/// Finds those groups among the groups of `wanted`, each with a sentence that says whose it is.
pub(super) async fn find(
    hub: &Connection,
    wanted: &[CustomResourceDefinition],
) -> Result<BTreeMap<String, &'static str>, ApiError> {
    let mut rivals = BTreeMap::new();
    for (group, service) in gardeners_apis(wanted) {
        let found = hub.get_opt(&Resource::of::<APIService>(), &ObjectKey::cluster(service)).await?;
        if found.map(|found| found.parse::<APIService>()).transpose()?.and_then(|it| it.spec?.service).is_some() {
            rivals.insert(group, "Gardener serves it");
        }
    }
    // Kueue's definitions outlive it, and keep our label if they were applied over ours. Its webhook goes with it.
    if has_kueues(wanted) {
        for configuration in hub.list(&Scope::all(Resource::of::<MutatingWebhookConfiguration>())).await? {
            if mutates_workloads(&configuration.parse()?) {
                rivals.insert(kueue::GROUP.to_owned(), "Kueue is installed");
            }
        }
    }
    Ok(rivals)
}

/// What [`find`] needs.
pub(super) fn rights(wanted: &[CustomResourceDefinition]) -> Rights {
    let mut rights = Rights::new();
    for (_, service) in gardeners_apis(wanted) {
        rights = rights.allow_named(&Resource::of::<APIService>(), &service, &["get"]);
    }
    if has_kueues(wanted) { rights.allow(&Resource::of::<MutatingWebhookConfiguration>(), &["list"]) } else { rights }
}

/// Each group, and the APIService by which Gardener would serve it.
fn gardeners_apis(wanted: &[CustomResourceDefinition]) -> Vec<(String, String)> {
    let specs = gardener::crds().into_iter().map(|definition| definition.spec);
    specs
        .filter(|spec| wanted.iter().any(|definition| definition.spec.group == spec.group))
        .filter_map(|spec| Some((spec.group.clone(), format!("{}.{}", spec.versions.first()?.name, spec.group))))
        .collect()
}

fn has_kueues(wanted: &[CustomResourceDefinition]) -> bool {
    wanted.iter().any(|definition| definition.spec.group == kueue::GROUP)
}

fn mutates_workloads(configuration: &Value) -> bool {
    configuration["webhooks"].as_array().into_iter().flatten().any(is_kueues_webhook)
}
