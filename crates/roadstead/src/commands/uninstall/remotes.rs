//! The other clusters that the hub has credentials for: members, and the targets of offloading.

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::MemberCluster;
use roadstead_api::admiralty::{ClusterTarget, Target};
use roadstead_api::roadstead::KubeconfigSecret;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource, Rights, Scope, Trust};
use serde_json::Value;

use super::cleaner::{Cleaner, key_of, text};
use crate::output;

/// A lost cluster costs this much time, once.
const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// The key of a target's Secret that is read when none is named.
const TARGET_ENTRY: &str = "config";

/// A cluster, and the way to it.
#[derive(Debug, PartialEq)]
pub(super) struct Remote {
    /// Such as ``member `east` ``.
    name: String,
    pub is_member: bool,
    /// The one namespace that a Target serves.
    pub namespace: Option<String>,
    secret: ObjectKey,
    entry: String,
    context: Option<String>,
    trust: Trust,
}

/// What reaching members needs. A kubeconfig may be in any namespace.
pub(super) fn rights() -> Rights {
    Rights::new().allow(&Resource::of::<MemberCluster>(), &["list"]).allow(&Resource::SECRETS, &["get"])
}

/// `trust` is for the kubeconfigs that only an administrator can name.
pub(super) async fn find(hub: &Cleaner<'_>, with_targets: bool, trust: Trust) -> Result<Vec<Remote>> {
    let mut kinds = vec![Resource::of::<MemberCluster>()];
    if with_targets {
        kinds.extend([Resource::of::<Target>(), Resource::of::<ClusterTarget>()]);
    }
    let mut remotes = Vec::new();
    for kind in kinds {
        let objects = hub.list(&Scope::all(kind.clone())).await?;
        remotes.extend(objects.iter().filter_map(|object| Remote::of(&kind, object, trust)));
    }
    Ok(remotes)
}

impl Remote {
    /// `None` for one that stands for the hub itself.
    fn of(kind: &Resource, object: &Value, trust: Trust) -> Option<Self> {
        let (key, is_member) = (key_of(object), *kind == Resource::of::<MemberCluster>());
        let field = |name: &str| Some(text(&object["spec"]["kubeconfigSecret"][name])).filter(|it| !it.is_empty());
        // A tenant's Target reads only that tenant's Secrets, and its kubeconfig is never trusted.
        let namespace = kind.namespaced.then(|| key.namespace.clone());
        let usual_entry = if is_member { KubeconfigSecret::DEFAULT_KEY } else { TARGET_ENTRY };
        Some(Self {
            name: format!("{} `{key}`", if is_member { "member" } else { "target" }),
            is_member,
            secret: ObjectKey::new(namespace.as_deref().or_else(|| field("namespace"))?, field("name")?),
            entry: field("key").unwrap_or(usual_entry).to_owned(),
            context: field("context").map(str::to_owned),
            trust: if kind.namespaced { Trust::Tenant } else { trust },
            namespace,
        })
    }

    /// Whether a tenant chose its address, which a dry run from an operator's machine should not dial.
    pub fn is_tenants(&self) -> bool {
        self.namespace.is_some()
    }

    /// Says that a dry run leaves it out.
    pub fn skip(&self) {
        output::warn(format_args!("a dry run does not look into {}, which is a tenant's", self.name));
    }

    /// Reads its kubeconfig. Nothing is sent to it yet.
    pub async fn connect<'a>(&self, hub: &Cleaner<'a>) -> Result<Cleaner<'a>> {
        let Self { name, secret, entry, context, trust, .. } = self;
        let found = hub.connection.get(&Resource::SECRETS, secret).await;
        let found: Secret = found.with_context(|| format!("cannot read Secret `{secret}`"))?.parse()?;
        let content = found.data.and_then(|mut data| String::from_utf8(data.remove(entry)?.0).ok());
        let content = content.with_context(|| format!("Secret `{secret}` has no kubeconfig under `{entry}`"))?;
        let options = ClientOptions { cluster: name.clone(), deadline: CALL_DEADLINE, ..ClientOptions::default() };
        let connection = Connection::from_kubeconfig_context(&content, context.as_deref(), *trust, options).await;
        Ok(hub.at(name.clone(), connection.with_context(|| format!("cannot use the kubeconfig in `{secret}`"))?))
    }

    /// Says that it could not be cleaned, and what follows from that.
    pub fn give_up(&self, error: &anyhow::Error, may_have_delegates: bool) {
        let doubled = if may_have_delegates { ", so a pod that was offloaded there may run twice" } else { "" };
        output::warn(format_args!(
            "cannot clean {}: {error:#}. It keeps what this hub put there{doubled}; run `roadstead uninstall` again \
             once it can be reached",
            self.name
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenants_target_is_kept_to_its_own_namespace_and_never_trusted() {
        let reach = |kind: Resource, reference: Value| {
            let metadata = json!({"name": "east", "namespace": kind.namespaced.then_some("team")});
            let object = json!({"metadata": metadata, "spec": {"kubeconfigSecret": reference}});
            let Remote { secret, entry, trust, namespace, .. } = Remote::of(&kind, &object, Trust::Operator)?;
            Some(format!("{secret} {entry} {trust:?} {namespace:?}"))
        };
        let elsewhere = || json!({"namespace": "admin", "name": "s"});
        for (kind, reference, expected) in [
            (Resource::of::<MemberCluster>(), elsewhere(), Some("admin/s kubeconfig Operator None")),
            (Resource::of::<MemberCluster>(), Value::Null, None),
            (Resource::of::<ClusterTarget>(), elsewhere(), Some("admin/s config Operator None")),
            (Resource::of::<Target>(), elsewhere(), Some("team/s config Tenant Some(\"team\")")),
            (Resource::of::<Target>(), json!({"name": "s", "key": "k"}), Some("team/s k Tenant Some(\"team\")")),
        ] {
            assert_eq!(reach(kind, reference).as_deref(), expected);
        }
    }
}
