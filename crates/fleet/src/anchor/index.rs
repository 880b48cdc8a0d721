//! This hub's anchors on one member, kept by a watch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use roadstead_api::names::HUB_LABEL;
use roadstead_planner::ClusterName;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use tokio::sync::{Notify, RwLock, RwLockReadGuard};

use super::{ANCHOR_LABEL, Anchor};
use crate::Fleet;

pub(crate) struct Anchors {
    connection: Connection,
    scope: Scope,
    index: Arc<Index>,
    /// `None` once the cluster has been replaced or has left.
    watch: Mutex<Option<Watch>>,
    /// Shared by those who create anchors, and taken alone by whoever declares that none is left.
    creation: RwLock<()>,
}

struct Index {
    fleet: Weak<Fleet>,
    cluster: ClusterName,
    hub_id: String,
    known: Mutex<Known>,
    supervisor: Arc<Notify>,
}

#[derive(Default)]
struct Known {
    by_key: BTreeMap<ObjectKey, Anchor>,
    by_job: BTreeSet<(String, ObjectKey)>,
    epoch: u64,
}

impl Known {
    fn remove(&mut self, key: &ObjectKey) -> Option<Anchor> {
        let anchor = self.by_key.remove(key)?;
        self.by_job.remove(&(anchor.spec.job_uid.clone(), key.clone()));
        Some(anchor)
    }
}

impl Anchors {
    pub(crate) fn watch(
        fleet: &Arc<Fleet>,
        cluster: &ClusterName,
        connection: Connection,
        watches: &Watches,
        supervisor: Arc<Notify>,
    ) -> Self {
        let hub_id = fleet.hub_id().to_owned();
        let scope = Scope::all(Resource::CONFIG_MAPS).with_labels(format!("{HUB_LABEL}={hub_id},{ANCHOR_LABEL}"));
        let (fleet, cluster) = (Arc::downgrade(fleet), cluster.clone());
        let index = Arc::new(Index { fleet, cluster, hub_id, known: Mutex::default(), supervisor });
        let watch = Mutex::new(Some(watches.subscribe(scope.clone(), index.clone())));
        Self { connection, scope, index, watch, creation: RwLock::default() }
    }

    pub(crate) fn stop(&self) {
        let watch = self.watch.lock().take();
        drop(watch);
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.watch.lock().as_ref().is_some_and(Watch::is_fresh)
    }

    /// Counts the times that the watch has broken or caught up.
    pub(crate) fn epoch(&self) -> u64 {
        self.index.known.lock().epoch
    }

    pub(crate) fn all(&self) -> Vec<Anchor> {
        self.index.known.lock().by_key.values().cloned().collect()
    }

    pub(crate) fn of(&self, job_uid: &str) -> Vec<Anchor> {
        let known = self.index.known.lock();
        let keys = known.by_job.range((job_uid.to_owned(), ObjectKey::default())..);
        keys.take_while(|(uid, _)| uid == job_uid).filter_map(|(_, key)| known.by_key.get(key).cloned()).collect()
    }

    /// On a leaving member: whether no anchor is left or being made. The member is asked, since a watch may lag.
    pub(crate) async fn are_gone_for_good(&self) -> Result<bool, ApiError> {
        if !self.index.known.lock().by_key.is_empty() {
            return Ok(false);
        }
        let _nobody_creates = self.creation.write().await;
        let listed = self.connection.list(&self.scope).await?;
        Ok(listed.iter().all(|config_map| Anchor::read(config_map, self.hub_id()).is_none()))
    }

    pub(super) async fn creating(&self) -> RwLockReadGuard<'_, ()> {
        self.creation.read().await
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn hub_id(&self) -> &str {
        &self.index.hub_id
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<Anchor> {
        self.index.known.lock().by_key.get(key).cloned()
    }

    pub(super) fn assume(&self, written: &Raw) {
        let watch = self.watch.lock().clone();
        watch.inspect(|watch| watch.assume(written));
    }

    /// A deletion has no answer that the watch could assume. Marking is as safe, since it is never undone.
    pub(super) fn assume_deleting(&self, anchor: &Anchor) {
        let mut known = self.index.known.lock();
        let marked = known.by_key.get_mut(&anchor.key()).filter(|it| it.uid == anchor.uid && !it.is_deleting);
        let Some(marked) = marked else { return };
        marked.is_deleting = true;
        let marked = marked.clone();
        drop(known);
        self.index.announce(&marked);
    }
}

impl Index {
    fn announce(&self, anchor: &Anchor) {
        if let Some(fleet) = self.fleet.upgrade() {
            fleet.anchor_changed(&self.cluster, anchor);
        }
    }
}

impl Subscriber for Index {
    fn apply(&self, config_map: &Raw) {
        let key = config_map.key();
        let Some(mut anchor) = Anchor::read(config_map, &self.hub_id) else { return self.delete(key) };
        let mut known = self.known.lock();
        let previous = known.remove(key);
        anchor.is_deleting |= previous.as_ref().is_some_and(|previous| previous.is_deleting);
        known.by_job.insert((anchor.spec.job_uid.clone(), key.clone()));
        known.by_key.insert(key.clone(), anchor.clone());
        drop(known);
        if previous.as_ref() != Some(&anchor) {
            self.announce(&anchor);
        }
    }

    fn delete(&self, key: &ObjectKey) {
        let removed = self.known.lock().remove(key);
        removed.inspect(|anchor| self.announce(anchor));
    }

    fn condition_changed(&self) {
        self.known.lock().epoch += 1;
        self.supervisor.notify_one();
    }
}
