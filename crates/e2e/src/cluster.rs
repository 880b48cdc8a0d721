//! One cluster as one identity sees it. Objects are named by a manifest or by an earlier copy of themselves.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use futures::future::try_join_all;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Propagation, Raw, Resource, Scope};
use serde_json::{Value, json};

use crate::{Object, PATIENCE, eventually, eventually_within, manifest};

/// A client of one cluster.
#[derive(Clone)]
pub struct Cluster {
    /// Its name in the fleet.
    pub name: String,
    /// The kubeconfig that this client uses.
    pub kubeconfig: PathBuf,
    /// For calls that this type does not offer.
    pub connection: Connection,
}

impl Cluster {
    /// Uses the current context of a kubeconfig.
    pub async fn connect(name: &str, kubeconfig: &Path) -> Result<Self> {
        let options = ClientOptions { cluster: name.to_owned(), ..ClientOptions::default() };
        let connection = Connection::infer(Some(kubeconfig), None, options).await?;
        Ok(Self { name: name.to_owned(), kubeconfig: kubeconfig.to_owned(), connection })
    }

    /// A client for kube's typed API.
    pub fn client(&self) -> kube::Client {
        self.connection.client()
    }

    /// Makes sure that a namespace exists, and waits until it can take pods.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply([manifest::object("v1", "Namespace", name)]).await?;
        let account = manifest::object("v1", "ServiceAccount", "default").in_namespace(name);
        self.until(&account, "exists", |_| true).await.map(drop)
    }

    /// Creates an object.
    pub async fn create(&self, manifest: Object) -> Result<Object> {
        let (resource, key) = self.locate(&manifest).await?;
        let created = self.connection.create(&resource, &key.namespace, &manifest).await;
        read(&resource, &created.with_context(|| format!("cannot create {manifest} in {}", self.name))?)
    }

    /// The object as it would be created, with nothing stored. A refusal is the API server's own error.
    pub async fn dry_run(&self, manifest: &Object) -> Result<Object> {
        let (resource, key) = self.locate(manifest).await?;
        let path = resource.collection_path(&key.namespace)? + "?dryRun=All";
        Ok(self.connection.post_json(&path, manifest).await?)
    }

    /// The API server's words when it refuses to create an object. It is an error if it does create it.
    pub async fn refusal(&self, manifest: Object) -> Result<String> {
        let (resource, key) = self.locate(&manifest).await?;
        match self.connection.create(&resource, &key.namespace, &manifest).await {
            Ok(_) => bail!("{manifest} was accepted"),
            Err(error) if error.is_refusal() => Ok(error.message()),
            Err(error) => Err(error.into()),
        }
    }

    /// Creates or updates objects in order, and waits until the kinds that they define are served.
    pub async fn apply(&self, manifests: impl IntoIterator<Item = Object>) -> Result<()> {
        let mut definitions = Vec::new();
        for manifest in manifests {
            let (resource, key) = self.locate(&manifest).await?;
            let applied = self.connection.apply(&resource, &key, &manifest).await;
            applied.with_context(|| format!("cannot apply {manifest} in {}", self.name))?;
            definitions.extend((resource == Resource::CUSTOM_RESOURCE_DEFINITIONS).then_some(manifest));
        }
        for definition in &definitions {
            self.until(definition, "is established", |found| found.is("Established")).await?;
        }
        Ok(())
    }

    /// Defines a kind that takes any fields, and waits until it can be used.
    pub async fn define(&self, api_version: &str, kind: &str) -> Result<()> {
        self.install(&[manifest::definition(api_version, kind)]).await
    }

    /// Applies definitions, and waits until their kinds can be used.
    pub async fn install(&self, definitions: &[Object]) -> Result<()> {
        self.apply(definitions.iter().cloned()).await?;
        try_join_all(definitions.iter().map(|definition| self.open_storage(definition))).await.map(drop)
    }

    /// An API server opens a kind's storage at the first request, and in Kubernetes 1.34 those that come meanwhile can
    /// hang for over a minute. So this waits for a list from the server's cache, which is filled from that storage.
    async fn open_storage(&self, definition: &Object) -> Result<()> {
        let [group, version, kind] =
            ["/spec/group", "/spec/versions/0/name", "/spec/names/kind"].map(|field| definition.text(field));
        let cached =
            self.resource(&format!("{group}/{version}"), kind).await?.collection_path("")? + "?resourceVersion=0";
        eventually_within(2 * PATIENCE, &format!("{} has opened the storage of {kind}", self.name), async || {
            Ok(self.connection.get_json::<Value>(&cached).await.map(drop)?)
        })
        .await
    }

    /// The object as it is now, if it exists.
    pub async fn find(&self, object: &Object) -> Result<Option<Object>> {
        let (resource, key) = self.locate(object).await?;
        self.connection.get_opt(&resource, &key).await?.map(|found| read(&resource, &found)).transpose()
    }

    /// The object as it is now.
    pub async fn get(&self, object: &Object) -> Result<Object> {
        self.find(object).await?.with_context(|| format!("{} has no {object}", self.name))
    }

    /// The objects of a kind in a namespace that match a label selector. Empty strings match all.
    pub async fn list(&self, resource: &Resource, namespace: &str, labels: &str) -> Result<Vec<Object>> {
        let scope = Scope::all(resource.clone()).in_namespace(namespace).with_labels(labels);
        self.connection.list(&scope).await?.iter().map(|found| read(resource, found)).collect()
    }

    /// Changes an object by a merge patch.
    pub async fn patch(&self, object: &Object, patch: Value) -> Result<Object> {
        let (resource, key) = self.locate(object).await?;
        read(&resource, &self.connection.merge_patch(&resource, &key, patch).await?)
    }

    /// Merges `status` into an object's status, as its kubelet or operator would.
    pub async fn patch_status(&self, object: &Object, status: Value) -> Result<Object> {
        let (resource, key) = self.locate(object).await?;
        read(&resource, &self.connection.merge_patch_status(&resource, &key, json!({"status": status})).await?)
    }

    /// Deletes an object as kubectl does, without waiting.
    pub async fn delete(&self, object: &Object) -> Result<()> {
        let (resource, key) = self.locate(object).await?;
        Ok(self.connection.delete(&resource, &key, None, Propagation::Background).await?)
    }

    /// Waits until an object passes a test, and returns it as it was then. `what` follows the object's name.
    pub async fn until(&self, object: &Object, what: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
        eventually(&format!("{object} in {} {what}", self.name), async || {
            let found = self.get(object).await?;
            ensure!(test(&found), "it has {}", found.summary());
            Ok(found)
        })
        .await
    }

    /// Waits until an object no longer exists.
    pub async fn until_gone(&self, object: &Object) -> Result<()> {
        eventually(&format!("{object} is gone from {}", self.name), async || match self.find(object).await? {
            Some(found) => bail!("it has {}", found.summary()),
            None => Ok(()),
        })
        .await
    }

    /// The resource that serves a kind. Discovery lags a new definition, so this waits for it.
    pub async fn resource(&self, api_version: &str, kind: &str) -> Result<Resource> {
        eventually(&format!("{} serves {kind} at {api_version}", self.name), async || {
            self.connection.resolve(api_version, kind).await?.context("it does not")
        })
        .await
    }

    async fn locate(&self, object: &Object) -> Result<(Resource, ObjectKey)> {
        let resource = self.resource(object.text("/apiVersion"), object.kind()).await?;
        let namespace = match object.namespace() {
            _ if !resource.namespaced => "",
            "" => self.connection.default_namespace(),
            given => given,
        };
        Ok((resource, ObjectKey::new(namespace, object.name())))
    }
}

/// The items of a built-in list do not say their kind, so it is filled in.
fn read(resource: &Resource, raw: &Raw) -> Result<Object> {
    Ok(raw.parse::<Object>()?.with(json!({"apiVersion": resource.api_version(), "kind": resource.kind})))
}
