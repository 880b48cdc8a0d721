//! Installing the definitions as Gargantua does at its start, over its own if they are there.

use std::time::Duration;

use anyhow::Context as _;
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceConversion;
use roadstead_api::{CustomResourceDefinition, hobbyfarm};
use roadstead_labs_core::Meta as _;
use roadstead_runtime::{ApiError, Backoff, Connection, ObjectKey, Resource, Rights};

const DEFINITIONS: Resource = Resource::CUSTOM_RESOURCE_DEFINITIONS;
const PATIENCE: Duration = Duration::from_secs(60);

/// Creates or updates every definition of labs, and waits until each is served. Stored objects stay as they are.
pub async fn install_crds(hub: &Connection) -> anyhow::Result<()> {
    let install = async |wanted: CustomResourceDefinition| {
        let installed = tokio::time::timeout(PATIENCE, install(hub, &wanted)).await;
        let installed = installed.with_context(|| format!("`{}` is not served after {PATIENCE:?}", wanted.name()))?;
        installed.with_context(|| format!("cannot install the CustomResourceDefinition `{}`", wanted.name()))
    };
    try_join_all(hobbyfarm::crds().into_iter().map(install)).await.map(drop)
}

/// What [`install_crds`] needs.
pub fn crd_rights() -> Rights {
    let rights = Rights::new().allow(&DEFINITIONS, &["create"]);
    hobbyfarm::crds()
        .iter()
        .fold(rights, |rights, crd| rights.allow_named(&DEFINITIONS, crd.name(), &["get", "update"]))
}

async fn install(hub: &Connection, wanted: &CustomResourceDefinition) -> Result<(), ApiError> {
    let key = ObjectKey::cluster(wanted.name());
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    let mut is_written = false;
    loop {
        let found: Option<CustomResourceDefinition> =
            hub.get_opt(&DEFINITIONS, &key).await?.map(|it| it.parse()).transpose()?;
        let update = found.as_ref().filter(|_| !is_written).and_then(|found| updated(found, wanted));
        let written = match (found, update) {
            (None, _) => hub.create(&DEFINITIONS, "", wanted).await.map(|_| true),
            (_, Some(update)) => hub.replace(&DEFINITIONS, &key, update).await.map(|_| true),
            (Some(found), None) if is_established(&found) => return Ok(()),
            _ => Ok(false),
        };
        match written {
            Ok(wrote) => is_written |= wrote,
            // Another replica is doing the same.
            Err(error) if error.is_lost_race() => {}
            Err(error) => return Err(error),
        }
        backoff.wait().await;
    }
}

/// `found` with our versions, unless it has them already.
fn updated(found: &CustomResourceDefinition, wanted: &CustomResourceDefinition) -> Option<CustomResourceDefinition> {
    let mut update = found.clone();
    // A version that objects may be stored in cannot be taken away.
    update.spec.versions.retain(|version| wanted.spec.versions.iter().all(|ours| ours.name != version.name));
    update.spec.versions.iter_mut().for_each(|version| version.storage = false);
    update.spec.versions.splice(..0, wanted.spec.versions.iter().cloned());
    // HobbyFarm's Users are converted by a webhook that goes away with it, and until it is unhooked none can be read.
    update.spec.conversion = Some(CustomResourceConversion { strategy: "None".to_owned(), webhook: None });
    update.metadata.labels.get_or_insert_default().extend(wanted.metadata.labels.clone().unwrap_or_default());
    (update != *found).then_some(update)
}

fn is_established(definition: &CustomResourceDefinition) -> bool {
    let mut conditions = definition.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
}
