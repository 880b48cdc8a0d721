//! Targets: the clusters that take pods, however they were named, each behind one virtual node.
//!
//! A [`Target`] is a snapshot, and any change makes a new one. Its [`Link`] lasts as long as its credentials do.

mod catalog;
mod grants;
mod keeper;
mod node;
mod outpost;
pub mod summary;
mod supervisor;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use roadstead_planner::{ClusterName, Labels};
use roadstead_runtime::{Connection, ObjectKey, Watches};
use tokio::sync::SetOnce;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::keeper::{Keeper, NODE_LEASES};
pub use self::node::OWN_LABELS_ANNOTATION;
pub(crate) use self::node::as_planned;
pub(crate) use self::outpost::Outpost;
pub(crate) use self::supervisor::server;

/// The reason of the outage that a target starts with.
const CONNECTING: &str = "Connecting";

/// One target as it now stands.
#[derive(Clone)]
pub struct Target {
    /// The name of its virtual node, by which it is known.
    pub node: String,
    /// What keeps an object in the hub until its counterpart in this target is gone.
    pub finalizer: String,
    /// The only namespace that it serves, and that its credentials are good for. `None` if it is not so confined.
    pub namespace: Option<String>,
    /// For a member or a ClusterTarget: the enabled namespaces that it admits.
    pub admitted: Option<Arc<BTreeSet<String>>>,
    /// Its connection, once credentials have worked. It is kept while the target is merely silent.
    pub link: Option<Arc<Link>>,
    /// Why it cannot be used, if it cannot.
    pub outage: Option<Outage>,
    /// Its object is gone or going, and what this hub has there is being withdrawn.
    pub is_leaving: bool,
    /// What an administrator or its namespace's users have said about it.
    pub settings: Arc<Settings>,
}

/// What has been said about a target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Where it was said.
    pub origin: Origin,
    /// The labels that its virtual node has, whatever the target's own nodes have.
    pub labels: Labels,
    /// The pattern of the labels of the target's nodes that its virtual node does not get.
    pub excluded_labels: Option<String>,
    /// Pods go to the highest preference that has room.
    pub preference: i32,
    /// It keeps its pods, but takes no more.
    pub is_closed: bool,
}

/// What names a target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// A Target.
    Target(ObjectKey),
    /// A ClusterTarget.
    ClusterTarget(ObjectKey),
    /// The fleet.
    Member(ClusterName),
    /// Admiralty v0.9's configuration file.
    #[default]
    File,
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
    pub(crate) grants: grants::Grants,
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

    /// Whether the first attempt to reach it is still under way.
    pub fn is_connecting(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.reason == CONNECTING)
    }

    /// For how long it has been known to be of no use.
    pub fn lost_for(&self) -> Option<std::time::Duration> {
        let outage = self.outage.as_ref().filter(|_| !self.is_connecting())?;
        Some(Timestamp::now().duration_since(outage.since).try_into().unwrap_or_default())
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
    are_admiraltys: AtomicBool,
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

    /// Whether Admiralty itself runs in the hub. Its pods and targets are then left to it.
    pub(crate) fn are_admiraltys(&self) -> bool {
        self.are_admiraltys.load(Ordering::Relaxed)
    }

    /// Says that every target is known by name.
    fn mark_synced(&self) {
        let _ = self.synced.set(());
    }

    /// Replaces or removes a target, and tells the observers.
    fn set(&self, node: &str, target: Option<Arc<Target>>) {
        let observers = self.observers.lock();
        match &target {
            Some(target) => self.all.write().insert(node.to_owned(), target.clone()),
            None => self.all.write().remove(node),
        };
        observers.iter().for_each(|observer| observer(node, target.as_ref()));
    }
}
