//! The register of clusters, and the order in which its observers hear of changes.
//!
//! Every change and its announcement happen under one lock, `order`, so all observers see the same history. The
//! register has a lock of its own that is never held during an announcement, so observers may read the fleet.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use roadstead_api::MemberCluster;
use roadstead_planner::ClusterName;
use roadstead_runtime::{
    Connection, Fence, Metrics, ObjectKey, Resource, Scope, Shutdown, Store, Urgency, Watch, Watches, WorkQueue,
};
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;

use crate::anchor::Anchor;
use crate::cluster::{Cluster, Link, Settings, State, Stock};
use crate::credentials::Origin;
use crate::metrics::FleetMetrics;
use crate::problem::Problem;
use crate::{FleetOptions, HUB, identify, status, supervisor};

/// Hears of the fleet's clusters. Calls are synchronous and must be brief. They may read the fleet.
pub trait FleetObserver: Send + Sync + 'static {
    /// A cluster is new, or replaces one of the same name whose watches should now be dropped.
    fn joined(&self, _cluster: &Arc<Cluster>) {}

    /// Its reachability, settings or kinds changed, it began to leave, or the watch on its anchors broke or caught up.
    fn changed(&self, _cluster: &Arc<Cluster>) {}

    /// It is no longer a member.
    fn left(&self, _name: &ClusterName) {}

    /// An anchor appeared, began to be deleted, or is gone.
    fn anchor_changed(&self, _cluster: &ClusterName, _anchor: &Anchor) {}

    /// Whether something holds room there, or may. A job has no anchor at first, and a member must not leave under it.
    fn has_work_on(&self, _name: &ClusterName) -> bool {
        false
    }
}

/// The hub and its members.
pub struct Fleet {
    hub: Arc<Cluster>,
    hub_connection: Connection,
    hub_watches: Watches,
    hub_id: String,
    fence: Fence,
    shutdown: Shutdown,
    seats: RwLock<BTreeMap<ClusterName, Arc<Seat>>>,
    observers: RwLock<Vec<Arc<dyn FleetObserver>>>,
    order: Mutex<()>,
    pub(crate) options: FleetOptions,
    pub(crate) objects: Arc<Store<MemberCluster>>,
    pub(crate) objects_watch: SetOnce<Watch>,
    /// The MemberClusters whose status or finalizer may be out of date.
    pub(crate) to_write: WorkQueue<String>,
}

/// A name's place in the fleet, which outlasts the [`Cluster`]s that fill it in turn.
pub(crate) struct Seat {
    /// When its MemberCluster was made. The hub and static members have no such time.
    created: Option<Timestamp>,
    cluster: RwLock<Arc<Cluster>>,
    /// Which cluster last answered under this name.
    identity: Mutex<Option<String>>,
    vacated: CancellationToken,
    pub(crate) origin: Mutex<Origin>,
    /// Makes its supervisor look again at once.
    pub(crate) wake: Arc<Notify>,
}

impl Seat {
    pub(crate) fn cluster(&self) -> Arc<Cluster> {
        self.cluster.read().clone()
    }

    pub(crate) fn is_static(&self) -> bool {
        matches!(*self.origin.lock(), Origin::File(_))
    }
}

impl Fleet {
    /// Reads the hub's identity, and starts to look after it and its members. No member is waited for.
    pub async fn start(
        watches: Watches,
        fence: Fence,
        metrics: &Metrics,
        shutdown: &Shutdown,
        options: FleetOptions,
    ) -> anyhow::Result<Arc<Self>> {
        let mut names = vec![HUB];
        for member in &options.static_members {
            ensure!(!names.contains(&&*member.name), "two clusters are named `{}`; rename one", member.name);
            names.push(&member.name);
        }
        let hub = watches.connection().clone();
        let hub_id = identify(&hub).await.context("cannot read the hub's `kube-system` namespace")?;
        let mut state = State::new(Arc::new(Settings { unschedulable: options.members_only, ..Settings::plain(HUB) }));
        let survey = supervisor::Survey::take(&hub, None).await.context("cannot ask which kinds the hub serves")?;
        survey.record(&mut state);

        let connection = hub.fenced(fence.clone());
        let link = Link {
            identity: hub_id.clone(),
            connection: connection.clone(),
            watches: watches.clone(),
            anchors: None,
            turns: Default::default(),
        };
        let fleet = Arc::new_cyclic(|fleet: &Weak<Self>| {
            let fleet = fleet.clone();
            Self {
                hub: Cluster::new(HUB.into(), Some(link), state),
                hub_connection: connection,
                hub_watches: watches,
                hub_id,
                fence,
                shutdown: shutdown.clone(),
                seats: RwLock::default(),
                observers: RwLock::default(),
                order: Mutex::default(),
                options,
                objects: Store::new(move |key| {
                    if let Some(fleet) = fleet.upgrade() {
                        fleet.object_changed(key);
                    }
                }),
                objects_watch: SetOnce::new(),
                to_write: WorkQueue::new(),
            }
        });

        let hub_seat = fleet.add_seat(fleet.hub(), None, Origin::Hub);
        *hub_seat.identity.lock() = Some(fleet.hub_id.clone());
        for member in &fleet.options.static_members {
            let cluster = unconnected(&member.name, Settings::plain(&member.name));
            fleet.add_seat(cluster, None, Origin::File(member.kubeconfig.clone()));
        }
        // Only now, so that a MemberCluster finds the hub's and the static members' seats taken.
        let scope = Scope::all(Resource::of::<MemberCluster>());
        let _ = fleet.objects_watch.set(fleet.hub_watches.subscribe(scope, fleet.objects.clone()));
        shutdown.spawn_cancellable(status::write_while_leader(fleet.clone(), shutdown.clone()));
        metrics.register_collector(Box::new(FleetMetrics(Arc::downgrade(&fleet))));
        Ok(fleet)
    }

    /// Waits until the MemberClusters have been listed. From then on, a name that has no cluster was removed.
    pub async fn synced(&self) {
        self.objects_watch.wait().await.synced().await;
    }

    /// The cluster of this name, reachable or not.
    pub fn cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        Some(self.seat(name)?.cluster())
    }

    /// Every cluster, the hub included, by name.
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.seats.read().values().map(|seat| seat.cluster()).collect()
    }

    /// Whether there is any cluster besides the hub.
    pub fn has_members(&self) -> bool {
        self.seats.read().len() > 1
    }

    /// The cluster that Roadstead runs against.
    pub fn hub(&self) -> Arc<Cluster> {
        self.hub.clone()
    }

    /// The fenced connection to the hub.
    pub fn hub_connection(&self) -> &Connection {
        &self.hub_connection
    }

    /// The watches on the hub.
    pub fn hub_watches(&self) -> &Watches {
        &self.hub_watches
    }

    /// The UID of the hub's `kube-system` namespace. It tells this hub's objects on a member from another hub's.
    pub fn hub_id(&self) -> &str {
        &self.hub_id
    }

    /// How it treats its members.
    pub fn options(&self) -> &FleetOptions {
        &self.options
    }

    /// Whether this process may write.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    pub(crate) fn has_work_on(&self, name: &ClusterName) -> bool {
        let observers = self.observers.read().clone();
        observers.iter().any(|observer| observer.has_work_on(name))
    }

    /// Tells `observer` of the present clusters, and from then on of every change.
    pub fn observe(&self, observer: Arc<dyn FleetObserver>) {
        let _order = self.order.lock();
        self.observers.write().push(observer.clone());
        for cluster in self.clusters() {
            observer.joined(&cluster);
        }
    }

    /// Takes what the ledger knows of `cluster`, for its status. An observer may call this.
    pub fn report(&self, cluster: &Cluster, stock: Stock) {
        let stock = Some(stock);
        let mut state = cluster.state.write();
        if state.stock != stock {
            state.stock = stock;
            self.rewrite(cluster.name());
        }
    }

    pub(crate) fn seat(&self, name: &str) -> Option<Arc<Seat>> {
        self.seats.read().get(name).cloned()
    }

    /// Changes the state of the cluster in `seat`.
    pub(crate) fn update(&self, seat: &Seat, change: impl FnOnce(&mut State)) {
        let _order = self.order.lock();
        let cluster = seat.cluster();
        let has_changed = {
            let mut state = cluster.state.write();
            let before = state.clone();
            change(&mut state);
            *state != before
        };
        if has_changed && !seat.vacated.is_cancelled() {
            self.announce(|observer| observer.changed(&cluster));
            self.rewrite(cluster.name());
        }
    }

    /// Puts a new cluster in `seat`. It inherits the settings and the outage, to which `change` is applied.
    pub(crate) fn replace(&self, seat: &Seat, link: Option<Link>, change: impl FnOnce(&mut State)) {
        let _order = self.order.lock();
        let old = seat.cluster();
        let mut state = State::new(old.settings());
        state.outage = old.state.read().outage.clone();
        change(&mut state);
        let new = Cluster::new(old.name().clone(), link, state);
        if seat.vacated.is_cancelled() {
            return retire(&new);
        }
        *seat.cluster.write() = new.clone();
        retire(&old);
        self.announce(|observer| observer.joined(&new));
        self.rewrite(new.name());
    }

    /// Records which cluster answers for `seat`, and returns the name that has a better right to it, if any.
    ///
    /// The name that the cluster's work was placed under keeps it, even while it cannot connect: under another name
    /// that work would look like orphans. Otherwise the older name wins, so that every replica chooses alike.
    pub(crate) fn claim(&self, seat: &Seat, identity: &str) -> Option<ClusterName> {
        let is_news = seat.identity.lock().replace(identity.to_owned()).as_deref() != Some(identity);
        let seats = self.seats.read();
        let claims = seats.iter().filter_map(|(name, rival)| {
            let is_recorded = rival.cluster.read().settings().identity.as_deref() == Some(identity);
            if !rival.identity.lock().as_deref().map_or(is_recorded, |answered| answered == identity) {
                return None;
            }
            if is_news {
                rival.wake.notify_one();
            }
            Some((name.as_str() != HUB, rival.created.is_some() && !is_recorded, rival.created, name))
        });
        let (.., first) = claims.min()?;
        (first != seat.cluster.read().name()).then(|| first.clone())
    }

    /// Called under a watch's lock, and so without `order`, whose holder may be dropping that watch.
    pub(crate) fn anchor_changed(&self, name: &ClusterName, anchor: &Anchor) {
        self.announce(|observer| observer.anchor_changed(name, anchor));
        if self.seat(name.as_str()).is_some_and(|seat| seat.cluster.read().is_leaving()) {
            self.rewrite(name);
        }
    }

    fn announce(&self, news: impl Fn(&dyn FleetObserver)) {
        let observers = self.observers.read().clone();
        observers.iter().for_each(|observer| news(&**observer));
    }

    fn rewrite(&self, name: &ClusterName) {
        self.to_write.add(name.to_string(), Urgency::Routine);
    }

    fn object_changed(self: &Arc<Self>, key: &ObjectKey) {
        let name = key.name.as_str();
        let entry = self.objects.entry(key);
        let mut settings = match &entry {
            None => Settings::plain(name),
            Some(Ok(object)) => Settings::of(name, object),
            Some(Err(error)) => Settings { fault: Some(error.to_string()), ..Settings::plain(name) },
        };
        settings.unschedulable |= name == HUB && self.options.members_only;
        let object = entry.clone().and_then(Result::ok);
        let origin = Origin::Secret(object.as_ref().and_then(|object| object.spec.kubeconfig_secret.clone()));
        match self.seat(name) {
            Some(seat) if seat.is_static() => {}
            Some(seat) if name == HUB => self.update(&seat, |state| state.settings = Arc::new(settings)),
            Some(seat) if entry.is_some() => {
                self.update(&seat, |state| state.settings = Arc::new(settings));
                if std::mem::replace(&mut *seat.origin.lock(), origin.clone()) != origin {
                    seat.wake.notify_one();
                }
            }
            Some(seat) => self.remove_seat(&seat),
            None if entry.is_some() => {
                let created = object.and_then(|object| Some(object.metadata.creation_timestamp.as_ref()?.0));
                self.add_seat(unconnected(name, settings), created.or(Some(Timestamp::MAX)), origin);
            }
            None => {}
        }
        self.to_write.add(key.name.clone(), Urgency::Routine);
    }

    fn add_seat(self: &Arc<Self>, cluster: Arc<Cluster>, created: Option<Timestamp>, origin: Origin) -> Arc<Seat> {
        let _order = self.order.lock();
        let seat = Arc::new(Seat {
            created,
            cluster: RwLock::new(cluster.clone()),
            identity: Mutex::default(),
            vacated: CancellationToken::new(),
            origin: Mutex::new(origin),
            wake: Arc::default(),
        });
        self.seats.write().insert(cluster.name().clone(), seat.clone());
        self.announce(|observer| observer.joined(&cluster));
        let task = seat.vacated.clone().run_until_cancelled_owned(supervisor::run(self.clone(), seat.clone()));
        self.shutdown.spawn_cancellable(async {
            task.await;
        });
        seat
    }

    fn remove_seat(&self, seat: &Seat) {
        let _order = self.order.lock();
        let cluster = seat.cluster();
        seat.vacated.cancel();
        self.seats.write().remove(cluster.name());
        retire(&cluster);
        tracing::info!(cluster = %cluster.name(), "a member has left the fleet");
        self.announce(|observer| observer.left(cluster.name()));
    }
}

fn unconnected(name: &str, settings: Settings) -> Arc<Cluster> {
    let mut state = State::new(Arc::new(settings));
    state.fail(Problem::Connecting);
    Cluster::new(name.into(), None, state)
}

/// Ends a cluster's own watch now, instead of wherever its last handle happens to be dropped.
fn retire(cluster: &Cluster) {
    if let Some(anchors) = cluster.anchor_index() {
        anchors.stop();
    }
}
