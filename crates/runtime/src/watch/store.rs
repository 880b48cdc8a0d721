//! A ready-made subscriber for kinds with few objects, such as configuration.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use serde::de::DeserializeOwned;

use super::Subscriber;
use crate::{ObjectKey, ParseError, Raw};

/// Every object in a scope, read as a `T`. One that cannot be read is kept as its error, and disturbs no other.
pub struct Store<T> {
    objects: RwLock<BTreeMap<ObjectKey, Result<Arc<T>, ParseError>>>,
    on_change: Box<dyn Fn(&ObjectKey) + Send + Sync>,
}

impl<T> Store<T> {
    /// A store to pass to [`Watches::subscribe`](super::Watches::subscribe).
    ///
    /// `on_change` runs after each change to a `T`, and so not for changes to fields that `T` leaves out. It may read
    /// the store, and is otherwise bound by the rules for a [`Subscriber`].
    pub fn new(on_change: impl Fn(&ObjectKey) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { objects: RwLock::default(), on_change: Box::new(on_change) })
    }

    /// The object, if it exists and is readable.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.entry(key)?.ok()
    }

    /// The object or why it is unreadable, if it exists.
    pub fn entry(&self, key: &ObjectKey) -> Option<Result<Arc<T>, ParseError>> {
        self.objects.read().get(key).cloned()
    }

    /// The readable objects, in order of key.
    pub fn objects(&self) -> Vec<(ObjectKey, Arc<T>)> {
        self.objects.read().iter().filter_map(|(key, entry)| Some((key.clone(), entry.clone().ok()?))).collect()
    }

    /// The readable objects of one namespace, in order of name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<(ObjectKey, Arc<T>)> {
        let objects = self.objects.read();
        let within = objects.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        within.filter_map(|(key, entry)| Some((key.clone(), entry.clone().ok()?))).collect()
    }

    /// The unreadable objects, in order of key.
    pub fn unreadable(&self) -> Vec<(ObjectKey, ParseError)> {
        self.objects.read().iter().filter_map(|(key, entry)| Some((key.clone(), entry.clone().err()?))).collect()
    }
}

impl<T: DeserializeOwned + PartialEq + Send + Sync + 'static> Subscriber for Store<T> {
    fn apply(&self, object: &Raw) {
        let entry = object.parse().map(Arc::new);
        let previous = self.objects.write().insert(object.key().clone(), entry.clone());
        if previous.as_ref() != Some(&entry) {
            if let Err(error) = entry {
                tracing::warn!(object = %object.key(), "cannot read an object: {error}");
            }
            (self.on_change)(object.key());
        }
    }

    fn delete(&self, key: &ObjectKey) {
        let previous = self.objects.write().remove(key);
        if previous.is_some() {
            (self.on_change)(key);
        }
    }
}
