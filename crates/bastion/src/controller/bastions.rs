//! Users' Bastions and their Shoots, as watched; and the deletion of a Bastion.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use roadstead_api::gardener::operations::Bastion;
use roadstead_api::gardener::shoot::Shoot;
use roadstead_runtime::{
    ApiError, Connection, Events, LeaderQueue, ObjectKey, ObjectRef, Propagation, Raw, Resource, Scope, Store,
    Subscriber, Urgency, Watch,
};

use super::Context;
use crate::rules::cluster::Cluster;
use crate::rules::lifetime::End;

/// One version of a Bastion.
pub(super) struct Record {
    pub key: ObjectKey,
    pub bastion: Bastion,
    /// Its Seed when this process first saw it. Gardener rewrites the field at each heartbeat, which would hide a move.
    pub first_seed: Option<String>,
}

impl Record {
    pub fn cluster_name(&self) -> &str {
        &self.bastion.spec.shoot_ref.name
    }

    pub fn shoot_key(&self) -> ObjectKey {
        ObjectKey::new(&self.key.namespace, self.cluster_name())
    }

    pub fn version(&self) -> &str {
        self.bastion.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(&Resource::of::<Bastion>(), &self.key, self.bastion.metadata.uid.as_deref().unwrap_or_default())
    }
}

/// The Bastions, by key and by the name of their cluster, and the queue of those that need a turn.
#[derive(Default)]
pub(super) struct Index {
    pub queue: LeaderQueue<ObjectKey>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    records: BTreeMap<ObjectKey, Arc<Record>>,
    by_cluster: BTreeSet<(String, ObjectKey)>,
}

impl Index {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Record>> {
        self.state.lock().records.get(key).cloned()
    }

    /// Gives a turn to every Bastion that names a cluster. A key with no namespace is a member's, which any may name.
    pub fn wake_cluster(&self, ObjectKey { namespace, name }: &ObjectKey) {
        let state = self.state.lock();
        let from_first = state.by_cluster.range((name.clone(), ObjectKey::new(namespace, ""))..);
        from_first
            .take_while(|(cluster, key)| cluster == name && (namespace.is_empty() || key.namespace == *namespace))
            .for_each(|(_, key)| self.queue.add(key.clone(), Urgency::Urgent));
    }

    pub fn wake_all(&self) {
        self.state.lock().records.keys().for_each(|key| self.queue.add(key.clone(), Urgency::Urgent));
    }

    pub fn wake_namespace(&self, namespace: &str) {
        let state = self.state.lock();
        let from_first = state.records.range(ObjectKey::new(namespace, "")..).map(|(key, _)| key);
        from_first
            .take_while(|key| key.namespace == namespace)
            .for_each(|key| self.queue.add(key.clone(), Urgency::Urgent));
    }
}

impl Subscriber for Index {
    fn apply(&self, object: &Raw) {
        let mut bastion: Bastion = match object.parse() {
            Ok(bastion) => bastion,
            Err(error) => return tracing::warn!(bastion = %object.key(), "cannot read a Bastion: {error}"),
        };
        bastion.metadata.managed_fields = None;
        let (key, mut state) = (object.key().clone(), self.state.lock());
        let first_seed = state.records.get(&key).map_or(&bastion.spec.seed_name, |known| &known.first_seed).clone();
        state.by_cluster.insert((bastion.spec.shoot_ref.name.clone(), key.clone()));
        state.records.insert(key.clone(), Arc::new(Record { key: key.clone(), bastion, first_seed }));
        self.queue.add(key, Urgency::Urgent);
    }

    fn delete(&self, key: &ObjectKey) {
        let mut state = self.state.lock();
        if let Some(record) = state.records.remove(key) {
            state.by_cluster.remove(&(record.cluster_name().to_owned(), key.clone()));
        }
    }
}

/// What the controller has wherever it deletes Bastions.
pub(super) struct Bastions {
    pub index: Arc<Index>,
    pub watch: Watch,
    pub shoots: Arc<Store<Cluster>>,
    pub shoots_watch: Watch,
    hub: Connection,
    events: Events,
    deleted: Family<[(&'static str, String); 1], Counter>,
}

impl Bastions {
    pub fn start(Context { hub, watches, events, metrics, .. }: &Context) -> Self {
        let index = Arc::new(Index::default());
        let woken = index.clone();
        let shoots = Store::new(move |key| woken.wake_cluster(key));
        let deleted = Family::default();
        metrics.register("bastions_deleted", "Bastions that the controller deleted", deleted.clone());
        Self {
            watch: watches.subscribe(Scope::all(Resource::of::<Bastion>()), index.clone()),
            shoots_watch: watches.subscribe(Scope::all(Resource::of::<Shoot>()), shoots.clone()),
            index,
            shoots,
            hub: hub.clone(),
            events: events.clone(),
            deleted,
        }
    }

    /// A Shoot as it is now. The watch may lag, so nothing is refused or deleted on its word alone.
    pub async fn read_shoot(&self, key: &ObjectKey) -> Result<Option<Cluster>, ApiError> {
        Ok(self.hub.get_opt(&Resource::of::<Shoot>(), key).await?.map(|shoot| shoot.parse()).transpose()?)
    }

    /// Deletes this very version, and so neither one that has had a heartbeat since, nor a namesake.
    pub async fn delete(&self, record: &Record, end: End) -> anyhow::Result<()> {
        let bastions = Resource::of::<Bastion>();
        let deleted = self.hub.delete_unchanged(&bastions, &record.key, record.version(), Propagation::Background);
        deleted.await.context("cannot delete the Bastion")?;
        self.deleted.get_or_create(&[("reason", format!("{end:?}"))]).inc();
        tracing::info!(bastion = %record.key, "deleted a Bastion, because {end}");
        Ok(())
    }

    /// Of a Bastion that is being deleted: which finalizers keep it. A Shoot that waits for it is told too.
    pub fn explain_delay(&self, record: &Record) -> String {
        let finalizers = record.bastion.metadata.finalizers.as_deref().unwrap_or_default().join(", ");
        let delay =
            format!("Bastion `{}` is being deleted, and waits for its finalizers: {finalizers}", record.key.name);
        let key = record.shoot_key();
        if let Some(shoot) = self.shoots.get(&key).filter(|shoot| shoot.is_leaving || shoot.seed != record.first_seed) {
            let shoot = ObjectRef::new(&Resource::of::<Shoot>(), &key, &shoot.identity.uid);
            self.events.normal(&shoot, "WaitingForBastion", &delay);
        }
        delay
    }
}
