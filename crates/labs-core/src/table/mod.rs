//! One kind of object: read from a cache that shows our own writes at once, and written by compare-and-swap.

mod cache;
mod patch;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use roadstead_api::hobbyfarm;
use roadstead_api::syntax::{LONGEST_NAME, is_label_value};
use roadstead_runtime::{ApiError, Backoff, Connection, ObjectKey, Propagation, Raw, Resource, Scope, Watch, Watches};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::sync::futures::Notified;

use self::cache::Cache;
use crate::Meta;

/// How often an update is tried against others' writes.
const ATTEMPTS: usize = 12;
/// How many reads past the cache a table makes at once on a caller's say-so. Anybody can name what does not exist, and
/// a flood of that must not take the whole connection from the writes.
const LOOK_UPS_AT_ONCE: usize = 4;
/// How long a deletion waits for the watch to show it. That can lag by seconds while a whole class signs in.
const ECHO_TIME: Duration = Duration::from_secs(10);

/// A kind that can be kept in a [`Table`].
pub trait Kind: Meta + Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// What [`Table::keyed`] finds the object by.
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The objects of one kind in the labs namespace. Clones share the cache.
#[derive(Clone)]
pub struct Table<K> {
    shared: Arc<Shared<K>>,
    connection: Connection,
}

struct Shared<K> {
    scope: Scope,
    watches: Watches,
    cache: Arc<Cache<K>>,
    /// Unset until the table is opened, or is left empty.
    watch: OnceLock<Option<Watch>>,
    look_ups: Semaphore,
}

impl<K: Kind> Table<K> {
    /// A table of the objects in `scope`. Nothing is read until it is [opened](Self::open).
    pub fn new(watches: &Watches, scope: Scope) -> Self {
        let (cache, look_ups) = (Arc::new(Cache::new()), Semaphore::new(LOOK_UPS_AT_ONCE));
        let shared = Shared { scope, watches: watches.clone(), cache, watch: OnceLock::new(), look_ups };
        Self { shared: Arc::new(shared), connection: watches.connection().clone() }
    }

    /// The same table, with calls made through another connection to the same cluster.
    pub fn through(&self, connection: &Connection) -> Self {
        Self { shared: self.shared.clone(), connection: connection.clone() }
    }

    /// Starts to fill the cache, unless that has been done, and returns its [`watch`](Self::watch).
    pub fn open(&self) -> Option<&Watch> {
        let Shared { scope, watches, cache, watch, .. } = &*self.shared;
        watch.get_or_init(|| Some(watches.subscribe(scope.clone(), cache.clone()))).as_ref()
    }

    /// Makes [`open`](Self::open) do nothing from now on, for a kind that may be out of this account's reach.
    pub fn leave_empty(&self) {
        self.shared.watch.get_or_init(|| None);
    }

    /// The watch, if the table is open.
    pub fn watch(&self) -> Option<&Watch> {
        self.shared.watch.get()?.as_ref()
    }

    /// Opens the table, and calls `observer` with the old and the new state of each object: now for those that are
    /// there, and then at every change. It may read any table, and must not block or write.
    pub fn observe(&self, observer: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.shared.cache.observe(Arc::new(observer));
        self.open();
    }

    /// The kind, as RBAC and paths name it.
    pub fn resource(&self) -> &Resource {
        &self.shared.scope.resource
    }

    /// The cached object.
    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.cache().get(name)
    }

    /// Every cached object, in order of name.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.cache().all()
    }

    /// The cached objects that have a label, in order of name.
    pub fn labelled(&self, label: &str, value: &str) -> Vec<Arc<K>> {
        self.cache().labelled(label, value)
    }

    /// The cached objects that have `key` among their [`Kind::keys`], in order of name.
    pub fn keyed(&self, key: &str) -> Vec<Arc<K>> {
        self.cache().keyed(key)
    }

    /// The cached object, or else the stored one, which another replica may have made a moment ago.
    pub async fn find(&self, name: &str) -> Result<Option<Arc<K>>, ApiError> {
        self.find_where(name, |_| true).await
    }

    /// Like [`find`](Self::find), for an object that `fits`, which another replica may have just made it do.
    pub async fn find_where(&self, name: &str, fits: impl Fn(&K) -> bool) -> Result<Option<Arc<K>>, ApiError> {
        let cached = || self.get(name).filter(|object| fits(object));
        if let Some(object) = cached() {
            return Ok(Some(object));
        }
        let _turn = self.shared.look_ups.acquire().await;
        match cached() {
            None => Ok(self.fresh(name).await?.filter(|object| fits(object))),
            arrived => Ok(arrived),
        }
    }

    /// The stored object. What cannot be a name finds nothing.
    pub async fn fresh(&self, name: &str) -> Result<Option<Arc<K>>, ApiError> {
        let key = self.key(name);
        if name.len() > LONGEST_NAME || self.resource().object_path(&key).is_err() {
            return Ok(None);
        }
        self.connection.get_opt(self.resource(), &key).await?.map(|raw| self.assume(&raw)).transpose()
    }

    /// The stored objects that have a label, for when another replica may have made one a moment ago.
    pub async fn fresh_labelled(&self, label: &str, value: &str) -> Result<Vec<Arc<K>>, ApiError> {
        // Anything else is no label's value, and could add terms to the selector.
        if !is_label_value(value) {
            return Ok(Vec::new());
        }
        self.list(&self.shared.scope.clone().with_labels(format!("{label}={value}"))).await
    }

    /// Shows the cache every stored object, ahead of its watch. It still learns of deletions from the watch alone.
    pub async fn catch_up(&self) -> Result<(), ApiError> {
        self.list(&self.shared.scope).await.map(drop)
    }

    /// Waits until `judge` makes something of the cached object, or of its absence.
    pub async fn until<T>(&self, name: &str, mut judge: impl FnMut(Option<Arc<K>>) -> Option<T>) -> T {
        loop {
            let changed = self.shared.cache.changed.notified();
            if let Some(outcome) = judge(self.get(name)) {
                return outcome;
            }
            changed.await;
        }
    }

    /// Ends at the first change of any cached object after this call, whenever it is awaited.
    pub fn changed(&self) -> Notified<'_> {
        self.shared.cache.changed.notified()
    }

    /// Creates an object. Where the kind has a status subresource, its status is dropped.
    pub async fn create(&self, object: &K) -> Result<Arc<K>, ApiError> {
        self.assume(&self.connection.create(self.resource(), self.namespace(), object).await?)
    }

    /// The object of this one's name, which is created if there is none.
    pub async fn ensure(&self, object: &K) -> Result<Arc<K>, ApiError> {
        if let Some(cached) = self.shared.cache.get(object.name()) {
            return Ok(cached);
        }
        match self.create(object).await {
            Err(error) if error.is_already_exists() => self.fresh(object.name()).await?.ok_or(error),
            created => created,
        }
    }

    /// Edits the metadata and spec of exactly this version: if the object has changed since, the error is a conflict.
    ///
    /// Only what `edit` changes is sent, so fields that we do not know stay. If it changes nothing, nothing is sent.
    pub async fn swap(&self, seen: &Arc<K>, edit: impl FnOnce(&mut K)) -> Result<Arc<K>, ApiError> {
        self.write(seen, Part::Spec, patch::of(&**seen, edit)).await
    }

    /// Like [`swap`](Self::swap), for the status subresource.
    pub async fn swap_status(&self, seen: &Arc<K>, edit: impl FnOnce(&mut K)) -> Result<Arc<K>, ApiError> {
        self.write(seen, Part::Status, patch::of(&**seen, edit)).await
    }

    /// Like [`swap`](Self::swap), but after a conflict `edit` is given the stored version. `None` if the object is gone.
    pub async fn update(&self, seen: &Arc<K>, edit: impl FnMut(&mut K)) -> Result<Option<Arc<K>>, ApiError> {
        self.persist(seen, Part::Spec, edit).await
    }

    /// Like [`update`](Self::update), for the status subresource.
    pub async fn update_status(&self, seen: &Arc<K>, edit: impl FnMut(&mut K)) -> Result<Option<Arc<K>>, ApiError> {
        self.persist(seen, Part::Status, edit).await
    }

    /// Deletes this very object, and what it owns. It is no error if it is gone already.
    pub async fn delete(&self, seen: &K) -> Result<(), ApiError> {
        let key = self.key(seen.name());
        self.connection.delete(self.resource(), &key, Some(seen.uid()), Propagation::Background).await?;
        self.hear_of_deletion(seen).await;
        Ok(())
    }

    /// Deletes exactly this version: if the object has changed since, the error is a conflict.
    pub async fn delete_unchanged(&self, seen: &K) -> Result<(), ApiError> {
        let (key, version) = (self.key(seen.name()), seen.metadata().resource_version.as_deref().unwrap_or_default());
        self.connection.delete_unchanged(self.resource(), &key, version, Propagation::Background).await?;
        self.hear_of_deletion(seen).await;
        Ok(())
    }

    async fn list(&self, scope: &Scope) -> Result<Vec<Arc<K>>, ApiError> {
        Ok(self.connection.list(scope).await?.iter().filter_map(|raw| self.assume(raw).ok()).collect())
    }

    async fn hear_of_deletion(&self, deleted: &K) {
        if self.watch().is_some() {
            let is_gone = |now: Option<Arc<K>>| now.is_none_or(|it| it.uid() != deleted.uid() || it.is_deleting());
            let _ = tokio::time::timeout(ECHO_TIME, self.until(deleted.name(), |now| is_gone(now).then_some(()))).await;
        }
    }

    async fn persist(
        &self,
        seen: &Arc<K>,
        part: Part,
        mut edit: impl FnMut(&mut K),
    ) -> Result<Option<Arc<K>>, ApiError> {
        let (mut current, mut attempts) = (seen.clone(), 1);
        let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
        loop {
            match self.write(&current, part, patch::of(&*current, &mut edit)).await {
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error) if error.is_conflict() && attempts < ATTEMPTS => attempts += 1,
                written => return written.map(Some),
            }
            backoff.wait().await;
            match self.fresh(seen.name()).await? {
                Some(stored) if stored.uid() == seen.uid() => current = stored,
                _ => return Ok(None),
            }
        }
    }

    async fn write(&self, seen: &Arc<K>, part: Part, patch: Option<Value>) -> Result<Arc<K>, ApiError> {
        let Some(patch) = patch else { return Ok(seen.clone()) };
        let (resource, key) = (self.resource(), self.key(seen.name()));
        self.assume(&match part {
            Part::Spec => self.connection.merge_patch(resource, &key, patch).await?,
            Part::Status => self.connection.merge_patch_status(resource, &key, patch).await?,
        })
    }

    fn assume(&self, raw: &Raw) -> Result<Arc<K>, ApiError> {
        if let Some(watch) = self.watch() {
            watch.assume(raw);
        }
        let is_same = |cached: &Arc<K>| cached.metadata().resource_version.as_deref() == Some(raw.resource_version());
        self.shared.cache.get(raw.name()).filter(is_same).map_or_else(|| read(raw), Ok)
    }

    fn cache(&self) -> &Cache<K> {
        debug_assert!(
            self.shared.watch.get().is_some(),
            "the table of {} is read but was never opened",
            self.resource()
        );
        &self.shared.cache
    }

    fn namespace(&self) -> &str {
        self.shared.scope.namespace.as_deref().unwrap_or_default()
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.namespace(), name)
    }
}

#[derive(Clone, Copy)]
enum Part {
    Spec,
    Status,
}

fn read<K: Kind>(raw: &Raw) -> Result<Arc<K>, ApiError> {
    // HobbyFarm's own definitions let `null` be stored.
    let mut object: K = raw.parse().or_else(|error| hobbyfarm::from_value(raw.parse()?).map_err(|_| error))?;
    let metadata = object.metadata_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(Arc::new(object))
}
