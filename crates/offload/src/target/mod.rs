//! Targets: the clusters that take pods, however they were named, each behind one virtual node.
//!
//! A [`Target`] is a snapshot, and any change makes a new one. Its [`Link`] lasts as long as its credentials do.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use roadstead_runtime::{Connection, Watches};
use tokio::sync::SetOnce;

/// One target as it now stands.
#[derive(Clone)]
pub struct Target {
    /// The name of its virtual node, by which it is known.
    pub node: String,
    /// What keeps an object in the hub until its counterpart in this target is gone.
    pub finalizer: String,
    /// The only namespace that it serves, and that its credentials are good for. `None` if it is not so confined.
    pub namespace: Option<String>,
    /// For a member of the fleet that admits only some namespaces: those.
    pub admitted: Option<Arc<std::collections::BTreeSet<String>>>,
    /// Its connection, once credentials have worked. It is kept while the target is merely silent.
    pub link: Option<Arc<Link>>,
    /// Why it cannot be used, if it cannot.
    pub outage: Option<Outage>,
    /// Its object is gone or going, and what this hub has there is being withdrawn.
    pub is_leaving: bool,
}

/// A target as reached with one set of credentials.
pub struct Link {
    /// The fenced connection.
    pub connection: Connection,
    /// The watches on it. They are restarted when the target returns from an outage.
    pub watches: Watches,
    /// How pods get there.
    pub protocol: Protocol,
    /// Whether it leads to the hub itself.
    pub is_self: bool,
    /// Which cluster answers: the UID of its `kube-system`, or the server's address where that may not be read.
    /// Several targets may lead to one cluster.
    pub identity: String,
}

/// How a delegate is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// As a plain pod. The target needs no agent.
    Direct,
    /// Through a PodChaperon, since the credentials may not create pods.
    Chaperon,
}

/// Why a target cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// One word, for conditions.
    pub reason: &'static str,
    /// The cause, and how to mend it.
    pub message: String,
    /// When this process found it so.
    pub since: Timestamp,
}

impl Target {
    /// Whether the pods of `namespace` may go there.
    pub fn serves(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|only| only == namespace)
            && self.admitted.as_ref().is_none_or(|admitted| admitted.contains(namespace))
    }

    /// Its link, while it answers.
    pub fn reachable(&self) -> Option<&Arc<Link>> {
        self.link.as_ref().filter(|_| self.outage.is_none())
    }
}

type Observer = Box<dyn Fn(&str, Option<&Arc<Target>>) + Send + Sync>;

/// Every target, by the name of its node.
#[derive(Default)]
pub struct Targets {
    all: RwLock<BTreeMap<String, Arc<Target>>>,
    /// Held while a change is made and announced, so that all observers see one history.
    observers: Mutex<Vec<Observer>>,
    synced: SetOnce<()>,
}

impl Targets {
    /// The target behind a virtual node.
    pub fn get(&self, node: &str) -> Option<Arc<Target>> {
        self.all.read().get(node).cloned()
    }

    /// All of them, usable or not.
    pub fn all(&self) -> Vec<Arc<Target>> {
        self.all.read().values().cloned().collect()
    }

    /// Calls `observer` with each target now, then with each new snapshot, and with `None` when one is gone.
    ///
    /// Calls must be brief. They may read targets and proxies, and are made under no watch's lock.
    pub fn observe(&self, observer: impl Fn(&str, Option<&Arc<Target>>) + Send + Sync + 'static) {
        let mut observers = self.observers.lock();
        self.all().iter().for_each(|target| observer(&target.node, Some(target)));
        observers.push(Box::new(observer));
    }

    /// Waits until every target is known by name. From then on, a finalizer that none has is a stray.
    pub async fn synced(&self) {
        self.synced.wait().await;
    }

    /// Says that every target is known by name.
    pub fn mark_synced(&self) {
        let _ = self.synced.set(());
    }

    /// Replaces or removes a target, and tells the observers.
    pub fn set(&self, node: &str, target: Option<Arc<Target>>) {
        let observers = self.observers.lock();
        match &target {
            Some(target) => self.all.write().insert(node.to_owned(), target.clone()),
            None => self.all.write().remove(node),
        };
        observers.iter().for_each(|observer| observer(node, target.as_ref()));
    }
}
