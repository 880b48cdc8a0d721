//! The objects that a watch has shown, by name, by label and by key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use roadstead_runtime::{ObjectKey, Raw, Subscriber};
use tokio::sync::Notify;

use super::{Kind, read};

type Observer<K> = Arc<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

pub(super) struct Cache<K> {
    rows: RwLock<Rows<K>>,
    /// Held across each change, so that a new observer misses none and hears of none twice.
    observers: Mutex<Vec<Observer<K>>>,
    pub changed: Notify,
}

struct Rows<K> {
    by_name: BTreeMap<String, Arc<K>>,
    /// A label is the term `KEY=VALUE`, and a key the term `=KEY`.
    by_term: HashMap<String, BTreeSet<String>>,
}

impl<K: Kind> Cache<K> {
    pub fn new() -> Self {
        let rows = Rows { by_name: BTreeMap::new(), by_term: HashMap::new() };
        Self { rows: RwLock::new(rows), observers: Mutex::default(), changed: Notify::new() }
    }

    pub fn observe(&self, observer: Observer<K>) {
        let mut observers = self.observers.lock();
        self.all().iter().for_each(|object| observer(None, Some(object)));
        observers.push(observer);
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.rows.read().by_name.get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.rows.read().by_name.values().cloned().collect()
    }

    pub fn labelled(&self, label: &str, value: &str) -> Vec<Arc<K>> {
        let rows = self.rows.read();
        let names = rows.by_term.get(&term(label, value)).into_iter().flatten();
        names.filter_map(|name| rows.by_name.get(name).cloned()).collect()
    }

    pub fn keyed(&self, key: &str) -> Vec<Arc<K>> {
        self.labelled("", key)
    }

    fn put(&self, name: &str, new: Option<Arc<K>>) {
        let observers = self.observers.lock();
        let old = self.rows.write().replace(name, new.clone());
        if old.is_some() || new.is_some() {
            observers.iter().for_each(|observer| observer(old.as_deref(), new.as_deref()));
            self.changed.notify_waiters();
        }
    }
}

impl<K: Kind> Rows<K> {
    fn replace(&mut self, name: &str, new: Option<Arc<K>>) -> Option<Arc<K>> {
        let after = terms(new.as_deref());
        let old = match new {
            Some(new) => self.by_name.insert(name.to_owned(), new),
            None => self.by_name.remove(name),
        };
        let before = terms(old.as_deref());
        for lost in before.difference(&after) {
            if self.by_term.get_mut(lost).is_some_and(|names| names.remove(name) && names.is_empty()) {
                self.by_term.remove(lost);
            }
        }
        for gained in after.difference(&before) {
            self.by_term.entry(gained.clone()).or_default().insert(name.to_owned());
        }
        old
    }
}

fn terms<K: Kind>(object: Option<&K>) -> BTreeSet<String> {
    let Some(object) = object else { return BTreeSet::new() };
    let labels = object.metadata().labels.iter().flatten().map(|(label, value)| term(label, value));
    labels.chain(object.keys().iter().map(|key| term("", key))).collect()
}

fn term(label: &str, value: &str) -> String {
    format!("{label}={value}")
}

impl<K: Kind> Subscriber for Cache<K> {
    fn apply(&self, raw: &Raw) {
        let object = read(raw).inspect_err(|error| {
            tracing::warn!(kind = K::KIND, object = %raw.key(), "ignoring an object that cannot be read: {error}");
        });
        self.put(raw.name(), object.ok());
    }

    fn delete(&self, key: &ObjectKey) {
        self.put(&key.name, None);
    }
}
