//! The running scheduler: what it keeps, and what wakes it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use roadstead_api::admiralty::{self, ClusterTarget};
use roadstead_ledger::Ledger;
use roadstead_runtime::{LeaderQueue, Metrics, ObjectKey, Resource, Rights, Urgency, Watch, WorkQueue};
use tokio::sync::{Notify, Semaphore};

use crate::Context;
use crate::board::Board;
use crate::follow::Follower;
use crate::metrics::OffloadMetrics;
use crate::proxy::Proxies;
use crate::target::{Catalog, Keeper, NODE_LEASES, Outpost, Target};
use crate::turn::Attempt;

/// Each connection limits its own calls. A limit here would let the pods of a slow target keep out all others.
const WORKERS: usize = 4096;
const KEEPERS: usize = 32;
/// Half of the hub's connection, so that a burst of pods leaves room for the queue's admissions.
const HUB_CALLS: usize = 32;
/// The least pause between two rounds of the pods that wait, and what each of them adds to it.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const RETRY_COST: Duration = Duration::from_millis(2);

/// Places proxies, and keeps them and their delegates in step.
pub struct Offload {
    pub(crate) context: Arc<Context>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) agenda: Arc<Agenda>,
    pub(crate) catalog: Catalog,
    /// By virtual node, for each target that has a link.
    pub(crate) outposts: RwLock<BTreeMap<String, Arc<Outpost>>>,
    /// Taken before the ledger's lock, and after a watch's.
    pub(crate) board: Arc<Mutex<Board>>,
    pub(crate) attempts: Mutex<HashMap<ObjectKey, Attempt>>,
    /// The proxies that no target can take just now.
    pub(crate) waiting: Mutex<HashSet<ObjectKey>>,
    pub(crate) proxy_watch: Watch,
    hub_calls: Semaphore,
}

/// What needs attention. Subscribers only add to it.
#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) proxies: LeaderQueue<ObjectKey>,
    /// By virtual node.
    pub(crate) targets: WorkQueue<String>,
    /// The set of targets may have changed.
    pub(crate) catalog: Notify,
    /// A target may now take pods that it did not.
    pub(crate) opening: Notify,
}

impl Offload {
    /// Starts to watch targets and proxies. Nothing is written until this process leads.
    pub fn start(context: &Arc<Context>, ledger: Arc<Ledger>, follower: Arc<Follower>, metrics: &Metrics) -> Arc<Self> {
        let (agenda, board) = (Arc::<Agenda>::default(), Arc::<Mutex<Board>>::default());
        let (told, counted) = (agenda.clone(), board.clone());
        context.proxies.observe(move |old, new| {
            let Some(proxy) = new.or(old) else { return };
            counted.lock().sight(old.map(|old| &**old), new.map(|new| &**new));
            told.proxies.add(proxy.key.clone(), Urgency::Urgent);
            if new.is_none_or(|new| new.is_finished) {
                told.opening.notify_one();
            }
        });
        let offload = Arc::new(Self {
            catalog: Catalog::watch(context, &agenda),
            proxy_watch: context.watches().subscribe(Proxies::scope(), context.proxies.subscriber()),
            context: context.clone(),
            ledger,
            follower,
            agenda,
            board,
            outposts: RwLock::default(),
            attempts: Mutex::default(),
            waiting: Mutex::default(),
            hub_calls: Semaphore::new(HUB_CALLS),
        });
        let observer = Arc::downgrade(&offload);
        context.targets.observe(move |node, target| {
            observer.upgrade().inspect(|offload| offload.target_changed(node, target));
        });
        metrics.register_collector(Box::new(OffloadMetrics(Arc::downgrade(context))));

        let supervising = offload.clone();
        context.shutdown.spawn_cancellable(async move { supervising.catalog.supervise().await });
        context.shutdown.spawn(offload.clone().lead());
        offload
    }

    async fn lead(self: Arc<Self>) {
        let shutdown = &self.context.shutdown;
        let leading = async { tokio::join!(self.context.leading(), self.ledger.leading()) };
        if shutdown.unless_requested(leading).await.is_none() {
            return;
        }
        let keeper = Arc::new(Keeper::new(self.clone()));
        let proxies = self.agenda.proxies.open();
        self.context.proxies.all().iter().for_each(|proxy| proxies.add(proxy.key.clone(), Urgency::Urgent));
        // A proxy may have gone while this process stood by, and left its delegate.
        let outposts = Vec::from_iter(self.outposts.read().values().cloned());
        outposts.iter().for_each(|outpost| outpost.revisit_parents());
        tokio::join!(
            proxies.run(WORKERS, shutdown, |key| self.clone().turn(key)),
            self.agenda.targets.run(KEEPERS, shutdown, |node| keeper.clone().turn(node)),
            shutdown.unless_requested(self.retry_waiting()),
            shutdown.unless_requested(self.announce_kubelet()),
        );
    }

    fn target_changed(&self, node: &str, target: Option<&Arc<Target>>) {
        let old = self.outpost(node);
        let new = target.and_then(|target| match (&target.link, &old) {
            (Some(link), Some(old)) if Arc::ptr_eq(link, &old.link) => Some(old.clone()),
            (link, _) => Some(Outpost::open(&self.context, &self.agenda, target, link.as_ref()?)),
        });
        old.iter()
            .filter(|old| new.as_ref().is_none_or(|new| !Arc::ptr_eq(old, new)))
            .for_each(|old| old.set_lost(true));
        match new.zip(target) {
            Some((outpost, target)) => {
                outpost.set_lost(target.outage.is_some());
                self.outposts.write().insert(node.to_owned(), outpost.clone());
                outpost.revisit_parents();
            }
            None => drop(self.outposts.write().remove(node)),
        }
        // Any proxy may have the finalizer of a target that is gone.
        for proxy in self.context.proxies.all() {
            if target.is_none() || proxy.target.as_deref() == Some(node) {
                self.agenda.proxies.add(proxy.key.clone(), Urgency::Urgent);
            }
        }
        self.agenda.targets.add(node.to_owned(), Urgency::Urgent);
        self.agenda.opening.notify_one();
    }

    /// Gives the pods that wait another turn whenever there may be room, the most important first.
    async fn retry_waiting(&self) {
        loop {
            tokio::select! {
                () = self.ledger.room_changed() => {}
                () = self.agenda.opening.notified() => {}
            }
            let keys: Vec<_> = self.waiting.lock().iter().cloned().collect();
            let mut waiting: Vec<_> = keys.iter().filter_map(|key| self.context.proxies.get(key)).collect();
            waiting.sort_by_key(|proxy| (std::cmp::Reverse(proxy.priority), proxy.created));
            waiting.iter().for_each(|proxy| self.agenda.proxies.add(proxy.key.clone(), Urgency::Routine));
            tokio::time::sleep(RETRY_PAUSE + RETRY_COST * waiting.len() as u32).await;
        }
    }

    async fn announce_kubelet(&self) {
        let mut address = self.context.kubelet_address.subscribe();
        while address.changed().await.is_ok() {
            self.context.targets.all().iter().for_each(|it| self.agenda.targets.add(it.node.clone(), Urgency::Urgent));
        }
    }

    pub(crate) fn outpost(&self, node: &str) -> Option<Arc<Outpost>> {
        self.outposts.read().get(node).cloned()
    }

    /// Makes a call to the hub on behalf of one pod, when its turn comes.
    pub(crate) async fn on_hub<T>(&self, call: impl Future<Output = T>) -> T {
        let _turn = self.hub_calls.acquire().await;
        call.await
    }
}

/// What placement needs in the hub, beyond the rights of the fleet and the ledger.
pub fn rights() -> Rights {
    let kinds = [Resource::of::<admiralty::Target>(), Resource::of::<ClusterTarget>()];
    let leases = Rights::new().allow(&Resource::LEASES, &["create", "patch", "delete"]).within(NODE_LEASES);
    kinds
        .iter()
        .fold(leases, |rights, kind| {
            rights.allow(kind, &["list", "watch", "patch"]).allow_subresource(kind, "status", &["patch"])
        })
        .allow(&Resource::PODS, &["get", "list", "watch", "create", "patch", "delete"])
        .allow_subresource(&Resource::PODS, "binding", &["create"])
        .allow_subresource(&Resource::PODS, "status", &["patch"])
        .allow(&Resource::NODES, &["list", "watch", "create", "patch", "delete"])
        .allow_subresource(&Resource::NODES, "status", &["update"])
        .allow_group("", &["namespaces", "secrets", "events"], &["list", "watch"])
        .allow(&Resource::of::<admiralty::PodChaperon>(), &["delete"])
        .and(roadstead_fleet::furnishing_rights())
}
