//! Creating, finding and deleting the objects of an attempt.
//!
//! Every object has an owner that takes it along when it goes: the job itself on the hub, and the attempt's anchor on a
//! member. A name alone proves nothing, so an object counts as the attempt's only by that owner or by its labels, and is
//! deleted only by its UID.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use roadstead_access::Authors;
use roadstead_api::names;
use roadstead_fleet::Cluster;
use roadstead_fleet::anchor::{Anchor, AnchorSpec};
use roadstead_fleet::follow::{References, follow};
use roadstead_fleet::furnish;
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Raw, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Attempt;
use super::index::Created;
use crate::admission::{Stop, Then, reason};
use crate::clock::Trouble;
use crate::manifest::{add_labels, object_at};

/// How often an object is read that no watch shows.
const POLL: Duration = Duration::from_secs(10);

/// How often an object is read that is waiting for its finalizers.
const DELETION_POLL: Duration = Duration::from_secs(1);

/// Names one object of a job, in the job's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Item {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

/// Why the objects of an attempt cannot be created, where asking again would not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// No cluster would take the object.
    #[error("{0}")]
    Invalid(String),
    /// This cluster lacks the kind, or something else there has the name.
    #[error("{0}")]
    Unsuitable(String),
    /// This cluster's rights, policies or quota forbid it.
    #[error("{0}")]
    Forbidden(String),
    /// It has been tried for long enough, and fails each time.
    #[error("{0}")]
    Failing(String),
    /// A ConfigMap, Secret or headless Service that the pods need does not exist.
    #[error("{0}")]
    MissingConfiguration(String),
}

impl Refusal {
    /// The hub took the original, so what a member finds invalid in a copy is that member's own affair.
    pub fn of_a_copy(self, cluster: &Cluster) -> Refusal {
        match self {
            Refusal::Invalid(message) if !cluster.is_hub() => Refusal::Unsuitable(message),
            refusal => refusal,
        }
    }

    /// How the attempt ends, unless its kind has a rule of its own.
    pub fn stop(&self) -> Stop {
        let (then, reason) = match self {
            Refusal::Invalid(_) => (Then::Fail, reason::REFUSED),
            Refusal::Unsuitable(_) | Refusal::Forbidden(_) | Refusal::Failing(_) => (Then::Elsewhere, reason::REFUSED),
            Refusal::MissingConfiguration(_) => (Then::BackOff, reason::MISSING_CONFIGURATION),
        };
        Stop::new(then, reason, self.to_string())
    }
}

impl Attempt<'_> {
    /// Creates the objects in order, after the configuration that they `need`. Those that exist already are kept.
    ///
    /// A failure that might pass is an error, and so is tried again, until it has gone on for longer than `patience`.
    pub async fn deploy(
        &self,
        objects: Vec<(Item, Value)>,
        need: &References,
        patience: Duration,
    ) -> Result<Result<(), Refusal>> {
        let outcome = self.create_all(objects, need).await;
        let has_lasted = self.turn.clock.has_lasted(Trouble::CreationFails, outcome.is_err(), patience);
        outcome.or_else(|error| {
            let message = format!("On cluster {}: {error:#}", self.cluster_name());
            self.turn.warn("CreationFailed", &message);
            if has_lasted { Ok(Err(Refusal::Failing(message))) } else { Err(error) }
        })
    }

    async fn create_all(&self, objects: Vec<(Item, Value)>, need: &References) -> Result<Result<(), Refusal>> {
        let owner = match self.prepare(need).await? {
            Ok(owner) => owner,
            Err(refusal) => return Ok(Err(refusal)),
        };
        for (index, (item, mut manifest)) in objects.into_iter().enumerate() {
            self.claim(&mut manifest, &item, index, &owner);
            let created = self.create(&item, manifest).await;
            if let Err(refusal) = created.with_context(|| format!("cannot create {} {}", item.kind, item.name))? {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(()))
    }

    /// Makes the cluster ready for the attempt's objects, and returns a reference to their owner.
    async fn prepare(&self, need: &References) -> Result<Result<Value, Refusal>> {
        let (workload, cluster) = (&*self.turn.workload, self.cluster_name());
        let resource = workload.kind.resource();
        // The planner has checked this, but without webhooks anyone who can edit a job can write its admission.
        if !self.turn.queue.ledger.allows(cluster.as_str(), self.namespace()) {
            return Ok(Err(Refusal::Forbidden(format!("Cluster {cluster} is not open to this namespace"))));
        }
        if self.cluster.is_hub() {
            return Ok(Ok(json!({
                "apiVersion": resource.api_version(),
                "kind": resource.kind,
                "name": workload.object.name,
                "uid": workload.uid(),
                "controller": true,
                "blockOwnerDeletion": true,
            })));
        }
        let spec = AnchorSpec {
            job_uid: workload.uid().to_owned(),
            job_group: resource.group.into_owned(),
            job_plural: resource.plural.into_owned(),
            job_name: workload.object.name.clone(),
            attempt: self.admission.attempt,
        };
        let refused = |error: anyhow::Error| format!("Cluster {cluster} refused the job: {error:#}");
        match furnish(&self.turn.queue.fleet, &self.cluster, self.namespace(), need.accounts()).await {
            Err(error) if error.is_refusal() => return Ok(Err(Refusal::Forbidden(refused(error.into())))),
            furnished => furnished?,
        }
        let anchor = match Anchor::ensure(&self.cluster, self.namespace(), spec).await {
            Err(error) if error.is_refusal() => return Ok(Err(Refusal::Forbidden(refused(error.into())))),
            anchor => anchor?,
        };
        match follow(&self.turn.queue.fleet, &self.cluster, &anchor, need).await {
            Ok(()) => Ok(Ok(serde_json::to_value(anchor.owner_reference())?)),
            Err(error) if error.is_missing() => Ok(Err(Refusal::MissingConfiguration(error.to_string()))),
            Err(error) if error.is_refusal() => Ok(Err(Refusal::Forbidden(refused(error.into())))),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives a manifest its place, its owner and our labels, and nothing else of the author's metadata but notes.
    fn claim(&self, manifest: &mut Value, item: &Item, index: usize, owner: &Value) {
        let metadata = object_at(manifest, &["metadata"]);
        metadata.retain(|field, _| matches!(field.as_str(), "labels" | "annotations" | "finalizers"));
        metadata.insert("name".to_owned(), item.name.as_str().into());
        metadata.insert("namespace".to_owned(), self.namespace().into());
        metadata.insert("ownerReferences".to_owned(), json!([owner]));
        // The webhooks take Roadstead's word for who an author is, so a wrapped object must not name its own.
        match &self.turn.workload.author {
            Some(author) => Authors::set(manifest, author.as_str()),
            None => Authors::clear(manifest),
        }
        // It has been through a queue, and must not wait in another.
        object_at(manifest, &["metadata", "labels"]).remove(names::QUEUE_NAME_LABEL);
        let (attempt, index) = (self.admission.attempt.to_string(), index.to_string());
        let (hub, uid) = (self.turn.queue.fleet.hub_id(), self.admission.uid.as_str());
        add_labels(
            manifest,
            [
                (names::HUB_LABEL, hub),
                (names::JOB_UID_LABEL, uid),
                (names::ATTEMPT_LABEL, &attempt),
                (names::ITEM_LABEL, &index),
            ],
        );
    }

    async fn create(&self, item: &Item, manifest: Value) -> Result<Result<(), Refusal>> {
        let (Item { api_version, kind, name }, cluster) = (item, self.cluster_name());
        let resource = match self.connection.resolve(api_version, kind).await? {
            Some(resource) if resource.namespaced => resource,
            Some(_) => {
                return Ok(Err(Refusal::Invalid(format!("{kind} is cluster-scoped, and cannot be part of a job"))));
            }
            None => {
                return Ok(Err(Refusal::Unsuitable(format!(
                    "Cluster {cluster} does not serve {kind} at {api_version}"
                ))));
            }
        };
        let refused = |error: &ApiError| format!("Cluster {cluster} refused {kind} {name}: {}", error.message());
        let error = match self.connection.create(&resource, self.namespace(), manifest).await {
            Ok(created) => {
                self.assume(&resource, &created);
                return Ok(Ok(()));
            }
            Err(error) if error.is_invalid() && !is_by_policy(&error) => {
                return Ok(Err(Refusal::Invalid(refused(&error))));
            }
            Err(error) => error,
        };
        // Admission runs before the name is looked at, so a full ResourceQuota refuses even an object that exists.
        if !error.is_already_exists() && !error.is_refusal() {
            return Err(error.into());
        }
        let existing = match self.read(&resource, item).await {
            Err(unread) if error.is_refusal() && unread.is_refusal() => None,
            existing => existing?,
        };
        match existing {
            Some(existing) if self.made(&existing) && !existing.is_deleting => Ok(Ok(())),
            Some(existing) if existing.is_deleting || self.is_left_over(&existing) => {
                bail!("an earlier object of that name has not gone yet")
            }
            Some(_) => Ok(Err(Refusal::Unsuitable(format!("Cluster {cluster} has a {kind} named {name} already")))),
            None if error.is_refusal() => Ok(Err(Refusal::Forbidden(refused(&error)))),
            None => Err(error.into()),
        }
    }

    fn made(&self, object: &Created) -> bool {
        if self.cluster.is_hub() {
            // By owner, so that what MCAD created before us counts too.
            return object.owners.contains(&self.admission.uid);
        }
        object
            .maker
            .as_ref()
            .is_some_and(|(job, attempt)| *job == self.turn.workload.key && *attempt == self.admission.attempt)
    }

    /// Whether we made the object for an attempt that is over, so that it is about to be collected.
    fn is_left_over(&self, object: &Created) -> bool {
        let queue = self.turn.queue;
        let is_over = |(job, attempt): &(_, u32)| {
            queue.registry.get(job).is_none_or(|job| job.admission.as_ref().is_none_or(|it| it.attempt != *attempt))
        };
        object.hub.as_deref() == Some(queue.fleet.hub_id())
            && !object.owners.is_empty()
            && object.maker.as_ref().is_some_and(is_over)
    }

    /// The attempt's object of this name. Only the cluster itself is believed when there is none.
    pub async fn find(&self, item: &Item) -> Result<Option<Arc<Created>>> {
        let Some(resource) = self.resource_of(item).await? else { return Ok(None) };
        let (queue, key) = (self.turn.queue, self.key_of(item));
        let watched = queue.objects.get(&self.cluster, queue.fleet.hub_id(), &resource, &key);
        if let Some(object) = watched.filter(|object| self.made(object)) {
            return Ok(Some(object));
        }
        let object = self.read(&resource, item).await?.filter(|object| self.made(object));
        if object.is_some() {
            self.turn.clock.look_again_in(POLL);
        }
        Ok(object.map(Arc::new))
    }

    /// Deletes the attempt's objects, and says whether they and their pods are all gone.
    pub async fn withdraw(&self, items: &[Item]) -> Result<bool> {
        let mut is_gone = true;
        for item in items.iter().rev() {
            let Some((resource, object)) = self.remaining(item).await? else { continue };
            is_gone = false;
            if object.is_deleting {
                self.turn.clock.look_again_in(DELETION_POLL);
                continue;
            }
            let deleted =
                self.connection.delete(&resource, &self.key_of(item), Some(&object.uid), Propagation::Background).await;
            deleted.with_context(|| format!("cannot delete {} {}", item.kind, item.name))?;
            self.turn.clock.look_again_in(Duration::from_millis(1));
        }
        Ok(is_gone && !self.has_live_pods())
    }

    /// Deletes the attempt's pods with no grace, and once they are gone, its objects likewise.
    pub async fn withdraw_by_force(&self, items: &[Item]) -> Result<()> {
        for pod in &self.pods {
            self.connection
                .delete_now(&Resource::PODS, &ObjectKey::new(self.namespace(), &pod.name), Some(&pod.uid))
                .await?;
        }
        for item in items.iter().filter(|_| self.pods.is_empty()) {
            if let Some((resource, object)) = self.remaining(item).await? {
                self.connection.delete_now(&resource, &self.key_of(item), Some(&object.uid)).await?;
            }
        }
        Ok(())
    }

    async fn remaining(&self, item: &Item) -> Result<Option<(Resource, Created)>> {
        let Some(resource) = self.resource_of(item).await? else { return Ok(None) };
        let object = match self.read(&resource, item).await {
            // What we may not even read, we did not create. On a member, its anchor would take it along in any case.
            Err(error) if error.is_forbidden() => None,
            object => object.with_context(|| format!("cannot read {} {}", item.kind, item.name))?,
        };
        Ok(object.filter(|object| self.made(object)).map(|object| (resource, object)))
    }

    /// Shows the answer to a write on one of the attempt's objects at once.
    pub fn assume(&self, resource: &Resource, written: &Raw) {
        self.turn.queue.objects.assume(self.cluster_name(), resource, written);
    }

    /// Whether a copy made here has another name than its job, and the webhook can make up for that in its pods.
    pub fn is_known_by_another_name(&self) -> bool {
        self.cluster.is_hub() && self.turn.queue.authority.is_some()
    }

    pub fn key_of(&self, item: &Item) -> ObjectKey {
        ObjectKey::new(self.namespace(), &item.name)
    }

    async fn resource_of(&self, item: &Item) -> Result<Option<Resource>> {
        Ok(self.connection.resolve(&item.api_version, &item.kind).await?.filter(|resource| resource.namespaced))
    }

    async fn read(&self, resource: &Resource, item: &Item) -> Result<Option<Created>, ApiError> {
        let raw = self.connection.get_opt(resource, &self.key_of(item)).await?;
        Ok(raw.as_ref().map(Created::read).transpose()?)
    }
}

/// Admission webhooks and policies refuse with the codes of an invalid object, but speak for one cluster only.
fn is_by_policy(error: &ApiError) -> bool {
    ["admission webhook", "ValidatingAdmissionPolicy"].iter().any(|words| error.message().contains(words))
}
