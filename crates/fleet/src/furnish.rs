//! Makes a group's namespace and service accounts in a member that has opted in, when work there first needs them.
//!
//! Only what the hub has is made, and nothing is ever changed or deleted: a namespace may have come to hold data. An
//! account comes with no rights and none of the hub's cloud identities. Those are for the member's administrator to give.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::names::{GROUP_LABEL, HUB_LABEL};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Rights};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Cluster, Fleet};

/// A namespace that lacked these labels would let a group's pods do on the member what they may not on the hub.
const POD_SECURITY: &str = "pod-security.kubernetes.io/";

/// A call failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot make {kind} `{key}` in the member")]
pub struct FurnishError {
    kind: &'static str,
    key: ObjectKey,
    source: ApiError,
}

impl FurnishError {
    /// Whether trying again will not help until somebody acts.
    pub fn is_refusal(&self) -> bool {
        self.source.is_refusal()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Original {
    metadata: Metadata,
    automount_service_account_token: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

/// What [`furnish`] takes in the hub.
pub fn furnishing_rights() -> Rights {
    Rights::new().allow_group("", &["namespaces", "serviceaccounts"], &["get"])
}

/// What it adds to the rights of the hub's account in a member.
pub(crate) fn member_rights() -> Rights {
    Rights::new().allow_group("", &["namespaces", "serviceaccounts"], &["get", "create"])
}

/// Sees to it that `member` has `namespace`, and `accounts` in it, if it has opted in and that is a group's.
///
/// Where they exist, this costs one read an account.
pub async fn furnish(
    fleet: &Fleet,
    member: &Cluster,
    namespace: &str,
    accounts: &BTreeSet<String>,
) -> Result<(), FurnishError> {
    let Some(member) = member.connection().filter(|_| member.settings().creates_namespaces) else { return Ok(()) };
    let (hub, space) = (fleet.hub_connection(), ObjectKey::cluster(namespace));
    // Kubernetes makes `default` too, but a moment after the namespace, and refuses pods until then.
    let names = accounts.iter().map(String::as_str).chain(accounts.is_empty().then_some("default"));
    for account in names.map(|name| ObjectKey::new(namespace, name)) {
        let at_space = |source| FurnishError { kind: "Namespace", key: space.clone(), source };
        let at_account = |source| FurnishError { kind: "ServiceAccount", key: account.clone(), source };
        match member.get_opt(&Resource::SERVICE_ACCOUNTS, &account).await {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            // The setting was turned on without the rights. Work whose namespace is there runs as it did before.
            Err(error)
                if error.is_forbidden()
                    && read(member, &Resource::NAMESPACES, &space).await.map_err(at_space)?.is_some() =>
            {
                return Ok(());
            }
            Err(error) => return Err(at_account(error)),
        }
        let original = read(hub, &Resource::NAMESPACES, &space).await.map_err(at_space)?;
        let mut labels = original.unwrap_or_default().metadata.labels;
        if !labels.contains_key(GROUP_LABEL) {
            return Ok(());
        }
        labels.retain(|key, _| key == GROUP_LABEL || key.starts_with(POD_SECURITY));
        labels.insert(HUB_LABEL.to_owned(), fleet.hub_id().to_owned());
        let copy = json!({"metadata": {"name": namespace, "labels": labels}});
        create(member, &Resource::NAMESPACES, "", copy).await.map_err(at_space)?;

        let Some(original) = read(hub, &Resource::SERVICE_ACCOUNTS, &account).await.map_err(at_account)? else {
            continue;
        };
        let copy = json!({
            "metadata": {"name": account.name, "labels": {HUB_LABEL: fleet.hub_id()}},
            "automountServiceAccountToken": original.automount_service_account_token,
        });
        create(member, &Resource::SERVICE_ACCOUNTS, namespace, copy).await.map_err(at_account)?;
    }
    Ok(())
}

async fn read(cluster: &Connection, resource: &Resource, key: &ObjectKey) -> Result<Option<Original>, ApiError> {
    Ok(cluster.get_opt(resource, key).await?.map(|object| object.parse()).transpose()?)
}

async fn create(member: &Connection, resource: &Resource, namespace: &str, object: Value) -> Result<(), ApiError> {
    match member.create(resource, namespace, object).await {
        Err(error) if error.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}
