//! Proxies: the pods in the hub that stand for delegates, and the index of them.

mod record;
pub(crate) mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use roadstead_api::admiralty::keys::PROXY_SCHEDULER;
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber};
use tokio::sync::SetOnce;

pub(crate) use self::record::Metadata;
pub use self::record::Proxy;

type Observer = Box<dyn Fn(Option<&Arc<Proxy>>, Option<&Arc<Proxy>>) + Send + Sync>;

/// Every proxy in the hub. Clones share them.
#[derive(Clone, Default)]
pub struct Proxies(Arc<Index>);

#[derive(Default)]
struct Index {
    all: RwLock<BTreeMap<ObjectKey, Arc<Proxy>>>,
    observers: RwLock<Vec<Observer>>,
    synced: SetOnce<()>,
}

impl Proxies {
    /// The pods that are proxies.
    pub fn scope() -> Scope {
        Scope::all(Resource::PODS).with_fields(format!("spec.schedulerName={PROXY_SCHEDULER}"))
    }

    /// What a watch on [`scope`](Self::scope) feeds.
    pub fn subscriber(&self) -> Arc<dyn Subscriber> {
        self.0.clone()
    }

    /// One proxy.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Proxy>> {
        self.0.all.read().get(key).cloned()
    }

    /// Those of a namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Proxy>> {
        let all = self.0.all.read();
        let from = all.range(ObjectKey::new(namespace, "")..);
        from.take_while(|(key, _)| key.namespace == namespace).map(|(_, proxy)| proxy.clone()).collect()
    }

    /// All of them.
    pub fn all(&self) -> Vec<Arc<Proxy>> {
        self.0.all.read().values().cloned().collect()
    }

    /// Calls `observer` with the old and the new record at every change from now on.
    ///
    /// Calls are made under the watch's lock, and must be brief. They may read proxies and targets.
    pub fn observe(&self, observer: impl Fn(Option<&Arc<Proxy>>, Option<&Arc<Proxy>>) + Send + Sync + 'static) {
        self.0.observers.write().push(Box::new(observer));
    }

    /// Waits until the proxies have been listed.
    pub async fn synced(&self) {
        self.0.synced.wait().await;
    }
}

impl Index {
    fn announce(&self, old: Option<&Arc<Proxy>>, new: Option<&Arc<Proxy>>) {
        self.observers.read().iter().for_each(|observer| observer(old, new));
    }
}

impl Subscriber for Index {
    fn apply(&self, pod: &Raw) {
        match Proxy::read(pod) {
            Ok(proxy) => {
                let proxy = Arc::new(proxy);
                let old = self.all.write().insert(pod.key().clone(), proxy.clone());
                self.announce(old.as_ref(), Some(&proxy));
            }
            Err(error) => tracing::warn!(pod = %pod.key(), "cannot read a proxy: {error}"),
        }
    }

    fn delete(&self, key: &ObjectKey) {
        let old = self.all.write().remove(key);
        if old.is_some() {
            self.announce(old.as_ref(), None);
        }
    }

    fn synced(&self) {
        let _ = self.synced.set(());
    }
}
