//! The accounts and bindings that Sources and ClusterSources ask for. They are few, so each pass covers all.

use anyhow::{Context as _, ensure};
use roadstead_api::admiralty::{ClusterSource, Source};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Raw, Resource, Scope};
use serde_json::{Value, json};

use super::Options;
use crate::document::{Document, controller};
use crate::names::Part::{Chosen, Fixed};
use crate::names::{LONGEST_NAME, join};

const RBAC: &str = "rbac.authorization.k8s.io";
pub(super) const CLUSTER_ROLES: Resource = Resource::cluster_scoped(RBAC, "v1", "clusterroles", "ClusterRole");
pub(super) const BINDINGS: Resource = Resource::namespaced(RBAC, "v1", "rolebindings", "RoleBinding");
pub(super) const CLUSTER_BINDINGS: Resource =
    Resource::cluster_scoped(RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding");

/// On an account or a binding: the UID of the source that it was made for.
const SOURCE_LABEL: &str = "roadstead.dev/source-uid";
const VIEWER: &str = "cluster-summary-viewer";

/// The objects of a kind that were made for sources.
pub(super) fn granted(resource: Resource) -> Scope {
    Scope::all(resource).with_labels(SOURCE_LABEL)
}

/// A Source, or with no namespace a ClusterSource.
struct Request {
    key: ObjectKey,
    uid: String,
    account: Option<ObjectKey>,
    user: String,
}

struct Binding {
    key: ObjectKey,
    role: String,
}

impl Binding {
    fn resource(&self) -> Resource {
        if self.key.namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS }
    }
}

impl Request {
    /// A field of the wrong type, which Admiralty's own definitions would refuse, names nobody.
    fn read(source: &Raw) -> Option<Self> {
        let object = source.parse::<Document>().ok().filter(|object| !object.is_deleting())?;
        let text = |pointer| object.get("spec").pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let account = match source.namespace() {
            "" => ObjectKey::new(text("/serviceAccount/namespace"), text("/serviceAccount/name")),
            namespace => ObjectKey::new(namespace, text("/serviceAccountName")),
        };
        let (account, user) = (Some(account).filter(|it| !it.name.is_empty()), text("/userName").to_owned());
        (account.is_some() || !user.is_empty()).then(|| Self {
            key: source.key().clone(),
            uid: source.uid().to_owned(),
            account,
            user,
        })
    }

    fn resource(&self) -> Resource {
        if self.key.namespace.is_empty() { Resource::of::<ClusterSource>() } else { Resource::of::<Source>() }
    }

    fn bindings(&self, options: &Options) -> [Binding; 2] {
        let ObjectKey { namespace, name } = &self.key;
        let (source, viewer) = match namespace.as_str() {
            "" => {
                let prefix = Fixed("admiralty-cluster-source");
                (vec![prefix, Chosen(name)], vec![prefix, Chosen(name), Fixed(VIEWER)])
            }
            _ => {
                let prefix = Fixed("admiralty-source");
                (vec![prefix, Chosen(name)], vec![prefix, Chosen(namespace), Chosen(name), Fixed(VIEWER)])
            }
        };
        [
            Binding { key: ObjectKey::new(namespace, join(&source, LONGEST_NAME)), role: options.source_role.clone() },
            Binding { key: ObjectKey::cluster(join(&viewer, LONGEST_NAME)), role: options.summary_role.clone() },
        ]
    }

    fn subjects(&self) -> Value {
        let account =
            self.account.iter().map(|it| json!({"kind": "ServiceAccount", "name": it.name, "namespace": it.namespace}));
        let user = (!self.user.is_empty()).then(|| json!({"apiGroup": RBAC, "kind": "User", "name": self.user}));
        account.chain(user).collect()
    }

    /// Marks `object` as made for this source. Kubernetes never collects a cluster-wide object for an owner in a
    /// namespace, so a Source's ClusterRoleBinding has no owner, and is deleted by [`update`].
    fn claim(&self, object: &mut Document, key: &ObjectKey) {
        object.metadata.name = key.name.clone();
        object.metadata.labels.insert(SOURCE_LABEL.to_owned(), self.uid.clone());
        if key.namespace.is_empty() && !self.key.namespace.is_empty() {
            object.metadata.rest.remove("ownerReferences");
        } else if !object.is_owned_by(&self.uid) {
            let owner = controller(&self.resource(), &self.key.name, &self.uid);
            object.metadata.rest.insert("ownerReferences".to_owned(), json!([owner]));
        }
    }

    async fn grant(&self, cluster: &Connection, options: &Options) -> anyhow::Result<()> {
        if let Some(key) = &self.account
            && cluster.get_opt(&Resource::SERVICE_ACCOUNTS, key).await?.is_none()
        {
            let mut account = Document::default();
            self.claim(&mut account, key);
            cluster.create(&Resource::SERVICE_ACCOUNTS, &key.namespace, account).await?;
        }
        for binding in self.bindings(options) {
            self.bind(cluster, &binding).await?;
        }
        Ok(())
    }

    async fn bind(&self, cluster: &Connection, binding: &Binding) -> anyhow::Result<()> {
        let (resource, key) = (&binding.resource(), &binding.key);
        let role = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": binding.role});
        let complete = |mut object: Document| {
            self.claim(&mut object, key);
            object.set("roleRef", role.clone());
            object.set("subjects", self.subjects());
            object
        };
        if let Some(present) = Document::fetch(cluster, resource, key).await? {
            // Admiralty's have an owner, and no label.
            let is_ours = present.label(SOURCE_LABEL) == Some(&self.uid) || present.is_owned_by(&self.uid);
            ensure!(is_ours, "{} `{key}` exists, and was not made for this source", resource.kind);
            if *present.get("roleRef") == role {
                let wanted = complete(present.clone());
                if wanted != present {
                    cluster.replace(resource, key, wanted).await?;
                }
                return Ok(());
            }
            // A binding's role cannot be changed.
            cluster.delete(resource, key, Some(&present.metadata.uid), Propagation::Background).await?;
        }
        Ok(cluster.create(resource, &key.namespace, complete(Document::default())).await.map(drop)?)
    }
}

/// Takes back what no source asks for, and grants the rest. One source that fails does not hold up the others.
pub(super) async fn update(cluster: &Connection, options: &Options) -> anyhow::Result<()> {
    // Bindings are listed first, so the source of each is in the later list unless it is gone.
    let mut present = Vec::new();
    for resource in [BINDINGS, CLUSTER_BINDINGS] {
        present.extend(list(cluster, granted(resource.clone())).await?.into_iter().map(|it| (resource.clone(), it)));
    }
    let mut requests = Vec::new();
    for resource in [Resource::of::<Source>(), Resource::of::<ClusterSource>()] {
        requests.extend(list(cluster, Scope::all(resource)).await?.iter().filter_map(Request::read));
    }
    for (resource, binding) in present {
        let made_for = binding.parse::<Document>()?;
        if !requests.iter().any(|request| made_for.label(SOURCE_LABEL) == Some(&request.uid)) {
            cluster.delete(&resource, binding.key(), Some(binding.uid()), Propagation::Background).await?;
        }
    }
    let mut outcome = Ok(());
    for request in &requests {
        let failed =
            || format!("cannot admit {} `{}` in `{}`", request.resource().kind, request.key, cluster.cluster());
        outcome = outcome.and(request.grant(cluster, options).await.with_context(failed));
    }
    outcome
}

/// A kind that is not installed has no objects.
async fn list(cluster: &Connection, scope: Scope) -> Result<Vec<Raw>, ApiError> {
    cluster.list(&scope).await.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_have_admiraltys_names_and_the_account_comes_first() {
        let describe = |namespace: &str, spec: Value| {
            let source = json!({"metadata": {"namespace": namespace, "name": "c1"}, "spec": spec});
            let request = Request::read(&Raw::from_object(source).unwrap())?;
            let [source, viewer] = request.bindings(&Options::default()).map(|binding| binding.key);
            let subjects = request.subjects();
            let subjects = subjects.as_array().unwrap().iter().map(|it| format!("{}/{}", it["namespace"], it["name"]));
            Some(format!("{source} {viewer} {}", Vec::from_iter(subjects).join(" ")).replace('"', ""))
        };
        assert_eq!(
            describe("team", json!({"userName": "u", "serviceAccountName": "a"})).unwrap(),
            "team/admiralty-source-c1 admiralty-source-team-c1-cluster-summary-viewer team/a null/u"
        );
        assert_eq!(
            describe("", json!({"serviceAccount": {"namespace": "n", "name": "a"}})).unwrap(),
            "admiralty-cluster-source-c1 admiralty-cluster-source-c1-cluster-summary-viewer n/a"
        );
        assert_eq!(describe("team", json!({})), None);
    }
}
