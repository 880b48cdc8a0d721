//! Keeps the planner's picture of every cluster: its nodes, pods, namespaces, ResourceQuotas and storage.
//!
//! A cluster takes work only while it answers and the watches on the first four are up to date. What was last seen of
//! one that does not stays in the books, since its work may well still be running. Storage that cannot be watched keeps
//! out only the work that has volumes.

mod books;
mod pods;
mod storage;
mod views;

use std::sync::{Arc, Weak};
use std::time::Duration;

use roadstead_fleet::{Cluster, FleetObserver};
use roadstead_planner::ClusterName;
use roadstead_runtime::{ObjectKey, Raw, Resource, Rights, Scope, Shutdown, Subscriber};

pub(crate) use self::books::Books;
pub use self::pods::{PodPhase, PodRecord};
use self::views::{NamespaceView, NodeView, PodView, QuotaView};
use crate::observing::Operator;
use crate::subscriber::read;
use crate::{Change, Ledger, holding};

/// Each report of a busy cluster's use is a write to its MemberCluster.
const USAGE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) fn rights() -> Rights {
    Rights::new()
        .allow_group("", &["nodes", "pods", "namespaces", "resourcequotas"], Rights::READ)
        .and(roadstead_fleet::storage_rights())
}

pub(crate) fn start(ledger: &Arc<Ledger>, shutdown: &Shutdown) {
    ledger.fleet.observe(Arc::new(Observer(Arc::downgrade(ledger))));
    let (ledger, stopping) = (ledger.clone(), shutdown.clone());
    shutdown.spawn(async move {
        stopping.unless_requested(report_usage(&ledger)).await;
        // The watches hold the ledger, which holds them.
        let sites = std::mem::take(&mut ledger.books.lock().sites);
        drop(sites);
    });
}

async fn report_usage(ledger: &Ledger) {
    ledger.fleet.fence().opened().await;
    loop {
        for cluster in ledger.fleet.clusters() {
            report(ledger, &ledger.books.lock(), cluster.name());
        }
        tokio::time::sleep(USAGE_INTERVAL).await;
        ledger.signals.usage_changed.notified().await;
    }
}

/// Done under the lock, so that an older report cannot overtake a newer one.
fn report(ledger: &Ledger, books: &Books, name: &ClusterName) {
    if let Some((cluster, stock)) = books.stock(name) {
        ledger.fleet.report(&cluster, stock);
    }
}

/// Looks again at how `cluster` stands.
fn refresh(ledger: &Ledger, cluster: &Arc<Cluster>) {
    let mut books = ledger.books.lock();
    if !books.is_current(cluster) {
        return;
    }
    let freshness_changed = books.refresh(cluster.name());
    report(ledger, &books, cluster.name());
    drop(books);
    ledger.wake();
    ledger.holder.wake();
    ledger.signals.sites_changed.notify_one();
    if freshness_changed {
        ledger.tell(|tenant| tenant.changed(&Change::Freshness { cluster: cluster.name().clone() }));
    }
}

struct Observer(Weak<Ledger>);

impl FleetObserver for Observer {
    fn has_work_on(&self, name: &ClusterName) -> bool {
        self.0.upgrade().is_some_and(|ledger| {
            let usage = ledger.read(|planner| planner.cluster_usage(name));
            !ledger.signals.opened.initialized() || usage.is_some_and(|usage| usage.jobs > 0)
        })
    }

    fn joined(&self, cluster: &Arc<Cluster>) {
        let Some(ledger) = self.0.upgrade() else { return };
        let mut books = ledger.books.lock();
        let was_fresh = books.is_fresh(cluster.name().as_str());
        // The jobs are not told that their pods have gone: the new watches will find them again.
        let (replaced, _) = books.remove_site(cluster.name());
        books.add_site(cluster);
        drop(books);
        drop(replaced);
        if was_fresh {
            ledger.tell(|tenant| tenant.changed(&Change::Freshness { cluster: cluster.name().clone() }));
        }

        if let Some(watches) = cluster.watches() {
            let feeds: [(Scope, Sight); 4] = [
                (Scope::all(Resource::PODS), Feed::pod),
                (Scope::all(Resource::NODES), Feed::node),
                (Scope::all(Resource::NAMESPACES).metadata_only(), Feed::namespace),
                (Scope::all(Resource::RESOURCE_QUOTAS), Feed::resource_quota),
            ];
            let storage: [(Resource, Sight); 3] = [
                (storage::CLAIMS, |feed, key, raw| {
                    feed.storage(key, storage::Change::Claim(read("PersistentVolumeClaim", raw)))
                }),
                (storage::VOLUMES, |feed, key, raw| {
                    feed.storage(key, storage::Change::Volume(read("PersistentVolume", raw)))
                }),
                (storage::CLASSES, |feed, key, raw| {
                    feed.storage(key, storage::Change::Class(read("StorageClass", raw)))
                }),
            ];
            let feed = |sight| Arc::new(Feed { ledger: ledger.clone(), cluster: cluster.clone(), sight });
            let mut on_storage =
                Vec::from(storage.map(|(kind, sight)| watches.subscribe(Scope::all(kind), feed(sight))));
            let mut on_room = Vec::from(feeds.map(|(scope, sight)| watches.subscribe(scope, feed(sight))));
            if let Some(site) = ledger.books.lock().sites.get_mut(cluster.name()) {
                site.watches.append(&mut on_room);
                site.storage_watches.append(&mut on_storage);
            }
        }
        refresh(&ledger, cluster);
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        if let Some(ledger) = self.0.upgrade() {
            refresh(&ledger, cluster);
        }
    }

    fn left(&self, name: &ClusterName) {
        let Some(ledger) = self.0.upgrade() else { return };
        let (site, jobs) = ledger.books.lock().remove_site(name);
        drop(site);
        ledger.wake();
        ledger.holder.wake();
        ledger.signals.sites_changed.notify_one();
        ledger.tell(|tenant| {
            tenant.changed(&Change::Freshness { cluster: name.clone() });
            jobs.iter().for_each(|job| tenant.pods_changed(job));
        });
    }
}

/// Takes in an object, or its deletion.
type Sight = fn(&Feed, &ObjectKey, Option<&Raw>);

/// Carries one kind of object from one cluster into the books. Objects are parsed before the lock is taken.
struct Feed {
    ledger: Arc<Ledger>,
    cluster: Arc<Cluster>,
    sight: Sight,
}

impl Feed {
    fn book<T>(&self, entry: impl FnOnce(&mut Books, &ClusterName) -> T) -> Option<T> {
        let mut books = self.ledger.books.lock();
        books.is_current(&self.cluster).then(|| entry(&mut books, self.cluster.name()))
    }

    fn pod(&self, key: &ObjectKey, raw: Option<&Raw>) {
        let view = read::<PodView>("Pod", raw).zip(raw);
        let is_ours = key.namespace == holding::namespace(&self.ledger, &self.cluster);
        let hub_id = self.ledger.fleet.hub_id();
        let placeholder = view.as_ref().filter(|_| is_ours).and_then(|(view, raw)| view.placeholder(hub_id, raw));
        let joiner = view.as_ref().and_then(|(view, raw)| view.joiner(self.cluster.name(), hub_id, raw));
        let view = view.filter(|_| placeholder.is_none());
        let operators = if self.ledger.options.observing.is_some() { Operator::ALL } else { &[] };
        let sighting = view.map(|(view, raw)| view.into_sighting(self.cluster.name(), raw, operators));
        let jobs = self.book(|books, cluster| {
            if is_ours {
                books.sight_placeholder(cluster, &key.name, placeholder);
            }
            if books.joiners.sight(cluster, key, joiner) || is_ours {
                self.ledger.holder.wake();
            }
            books.sight_pod(cluster, key, sighting.unwrap_or_default())
        });
        self.ledger.wake();
        self.ledger.tell(|tenant| jobs.iter().flatten().for_each(|job| tenant.pods_changed(job)));
    }

    fn node(&self, key: &ObjectKey, raw: Option<&Raw>) {
        let mut view = read::<NodeView>("Node", raw).filter(|view| !view.is_virtual());
        let is_tainted = view.as_mut().is_some_and(|view| view.take_taint(self.ledger.fleet.hub_id()));
        let node = view.map(|view| view.into_node(&key.name));
        let jobs = self.book(|books, cluster| {
            if books.sight_taint(cluster, &key.name, is_tainted) {
                self.ledger.holder.wake();
            }
            books.sight_node(cluster, &key.name, node)
        });
        let Some(jobs) = jobs.flatten() else { return };
        self.ledger.wake();
        if !jobs.is_empty() {
            self.ledger.tell(|tenant| tenant.changed(&Change::Stranded { jobs }));
        }
    }

    fn namespace(&self, key: &ObjectKey, raw: Option<&Raw>) {
        let metadata = read::<NamespaceView>("Namespace", raw).map(|view| view.metadata);
        // Nothing can be created in a namespace that is being deleted.
        let metadata = metadata.filter(|metadata| self.cluster.is_hub() || metadata.deletion_timestamp.is_none());
        self.book(|books, cluster| books.sight_namespace(cluster, &key.name, metadata.map(|it| it.labels)));
        self.ledger.wake();
    }

    fn storage(&self, key: &ObjectKey, change: storage::Change) {
        self.book(|books, cluster| books.sight_storage(cluster, key, change));
        self.ledger.wake();
    }

    fn resource_quota(&self, key: &ObjectKey, raw: Option<&Raw>) {
        let quota = read::<QuotaView>("ResourceQuota", raw).and_then(|view| view.into_quota(key));
        self.book(|books, cluster| match quota {
            Some(quota) => books.planner.put_resource_quota(cluster, quota),
            None => books.planner.remove_resource_quota(cluster, &key.namespace, &key.name),
        });
        self.ledger.wake();
    }
}

impl Subscriber for Feed {
    fn apply(&self, object: &Raw) {
        (self.sight)(self, object.key(), Some(object));
    }

    fn delete(&self, key: &ObjectKey) {
        (self.sight)(self, key, None);
    }

    fn condition_changed(&self) {
        refresh(&self.ledger, &self.cluster);
    }
}
