//! Small records of watched objects, for code that reads the whole object afresh before it writes.

use std::sync::Arc;

use roadstead_planner::Labels;
use roadstead_runtime::{ObjectKey, Scope, Store, Watch, Watches};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A store, and the watch that feeds it.
pub(crate) struct Watched<T> {
    pub store: Arc<Store<T>>,
    pub watch: Watch,
}

impl<T: DeserializeOwned + PartialEq + Send + Sync + 'static> Watched<T> {
    pub fn start(watches: &Watches, scope: Scope, on_change: impl Fn(&ObjectKey) + Send + Sync + 'static) -> Self {
        let store = Store::new(on_change);
        Self { watch: watches.subscribe(scope, store.clone()), store }
    }
}

/// An object of any kind, every change to which is news.
#[derive(PartialEq, Deserialize)]
pub(crate) struct Version {
    pub metadata: VersionMetadata,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VersionMetadata {
    pub uid: String,
    pub labels: Labels,
    pub finalizers: Vec<String>,
    resource_version: String,
}
