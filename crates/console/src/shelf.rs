//! The objects of one kind, watched from when a page first asks. A console that nobody opens watches nothing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use roadstead_runtime::{Raw, Resource, Scope, Store, Watch, Watches};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::failure::{Failure, Result};

const PATIENCE: Duration = Duration::from_secs(8);

pub struct Shelf<T> {
    watches: Watches,
    scope: Scope,
    store: Arc<Store<T>>,
    changed: Arc<Notify>,
    watch: OnceLock<Watch>,
}

impl<T: DeserializeOwned + PartialEq + Send + Sync + 'static> Shelf<T> {
    pub fn new(watches: &Watches, scope: Scope) -> Self {
        let changed = Arc::new(Notify::new());
        let bell = changed.clone();
        let store = Store::new(move |_| bell.notify_waiters());
        Self { watches: watches.clone(), scope, store, changed, watch: OnceLock::new() }
    }

    pub fn resource(&self) -> &Resource {
        &self.scope.resource
    }

    /// The objects, once all are loaded. A kind that is not installed has none.
    pub async fn open(&self) -> Result<&Store<T>> {
        let watch = self.watch.get_or_init(|| self.watches.subscribe(self.scope.clone(), self.store.clone()));
        if tokio::time::timeout(PATIENCE, watch.synced()).await.is_err() {
            let cause = watch.failure().unwrap_or_else(|| "the hub is slow to answer".to_owned());
            return Err(Failure::unavailable(format!("the console cannot read {}: {cause}", self.scope.resource)));
        }
        Ok(&self.store)
    }

    /// Shows one of our own writes at once.
    pub fn assume(&self, written: &Raw) {
        if let Some(watch) = self.watch.get() {
            watch.assume(written);
        }
    }

    /// Ends at the next change after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }
}
