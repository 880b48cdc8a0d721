//! The clusters that pod machines can run in, each with a cache of what we have made there.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use parking_lot::{Mutex, RwLock};
use roadstead_api::names::{HUB, HUB_LABEL, PART_OF_LABEL, PART_OF_VALUE};
use roadstead_fleet::{Cluster, FleetObserver};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_planner::ClusterName;
use roadstead_runtime::{
    ApiError, Connection, LeaderQueue, ObjectKey, Raw, Resource, Scope, Store, Urgency, Watch, Watches,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::home::{HOME_LABEL, Home};
use super::policy::{POLICY_LABEL, Policy};
use super::view::PodView;
use super::{ROLE_LABEL, pull};
use crate::Context;
use crate::controller::Task;

/// A member that falls silent must not keep the workers from the other clusters for long.
const MEMBER_DEADLINE: Duration = Duration::from_secs(10);

/// One cluster, as reached with one set of credentials.
pub(super) struct Site {
    pub(super) name: String,
    pub(super) connection: Connection,
    pub(super) pods: Cache<PodView>,
    pub(super) homes: Cache<Home>,
    pub(super) policies: Cache<Policy>,
    /// Held while the policies are written, so that a hundred machines do not each do it.
    pub(super) guarding: tokio::sync::Mutex<()>,
    /// For a member, itself and this hub's identity, which marks what is ours there.
    member: Option<(Arc<Cluster>, String)>,
}

/// Objects of one kind in a site's labs namespace.
pub(super) struct Cache<T> {
    pub(super) resource: Resource,
    pub(super) watch: Watch,
    namespace: String,
    store: Arc<Store<T>>,
}

impl<T> Cache<T> {
    pub(super) fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.namespace, name)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.store.get(&self.key(name))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (ObjectKey, Arc<T>)> + use<T> {
        self.store.objects().into_iter()
    }
}

impl Site {
    /// Whether what the caches show, and what they lack, is true now.
    pub(super) fn answers(&self) -> bool {
        self.member().is_none_or(Cluster::is_reachable) && self.watches().all(Watch::is_fresh)
    }

    /// Why it does not answer.
    pub(super) fn silence(&self) -> Option<String> {
        self.member().and_then(Cluster::problem).or_else(|| self.watches().find_map(Watch::failure))
    }

    pub(super) fn member(&self) -> Option<&Cluster> {
        self.member.as_ref().map(|(cluster, _)| &**cluster)
    }

    /// Creates `object` as this hub's, and shows it to `cache`.
    pub(super) async fn create<T>(&self, cache: &Cache<T>, mut object: Value) -> Result<Raw, ApiError> {
        object["metadata"]["labels"][PART_OF_LABEL] = PART_OF_VALUE.into();
        if let Some((_, hub_id)) = &self.member {
            object["metadata"]["labels"][HUB_LABEL] = hub_id.as_str().into();
        }
        let created = self.connection.create(&cache.resource, &cache.namespace, object).await?;
        cache.watch.assume(&created);
        Ok(created)
    }

    fn watches(&self) -> impl Iterator<Item = &Watch> {
        [&self.pods.watch, &self.homes.watch, &self.policies.watch].into_iter()
    }
}

pub(super) struct Sites {
    /// A member that has no credentials has no site.
    sites: RwLock<BTreeMap<String, Option<Arc<Site>>>>,
    hub_id: String,
    records: Records,
    pub(super) work: LeaderQueue<Task>,
    /// When each User that still has a home was seen to be deleted.
    pub(super) departed: Mutex<HashMap<String, Timestamp>>,
}

impl Sites {
    pub(super) fn start(context: &Context, work: &LeaderQueue<Task>) -> Arc<Self> {
        let hub_id = context.fleet.as_ref().map(|fleet| fleet.hub_id().to_owned()).unwrap_or_default();
        let (records, work) = (context.records.clone(), work.clone());
        let sites = Arc::new(Self { sites: RwLock::default(), hub_id, records, work, departed: Mutex::default() });
        let hub = sites.open(HUB, context.records.hub.clone(), &context.watches, None);
        sites.sites.write().insert(HUB.to_owned(), Some(hub));
        let known = Arc::downgrade(&sites);
        context.records.users.observe(move |old, new| {
            if let Some((sites, user)) = known.upgrade().zip(new.or(old)) {
                sites.see_user(user.name(), new.is_some());
            }
        });
        if let Some(fleet) = &context.fleet {
            fleet.observe(sites.clone());
        }
        sites
    }

    pub(super) fn is_in_fleet(&self, name: &str) -> bool {
        self.sites.read().contains_key(name)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Site>> {
        self.sites.read().get(name).cloned().flatten()
    }

    pub(super) fn all(&self) -> Vec<Arc<Site>> {
        self.sites.read().values().flatten().cloned().collect()
    }

    fn open(&self, name: &str, connection: Connection, watches: &Watches, member: Option<&Arc<Cluster>>) -> Arc<Site> {
        // A hub may be another's member too.
        let ours = if member.is_some() { format!("{HUB_LABEL}={}", self.hub_id) } else { format!("!{HUB_LABEL}") };
        let always = |task: Task| move |_: &str| task.clone();
        let (homes, policies) = (Resource::of::<PersistentVolumeClaim>(), Resource::of::<NetworkPolicy>());
        Arc::new(Site {
            name: name.to_owned(),
            connection,
            pods: self.cache(watches, Resource::PODS, format!("{ROLE_LABEL},{ours}"), task_of_pod),
            homes: self.cache(watches, homes, format!("{HOME_LABEL},{ours}"), always(Task::Homes(name.into()))),
            policies: self.cache(watches, policies, POLICY_LABEL.to_owned(), always(Task::Policies(name.into()))),
            guarding: tokio::sync::Mutex::default(),
            member: member.map(|cluster| (cluster.clone(), self.hub_id.clone())),
        })
    }

    fn cache<T: DeserializeOwned + PartialEq + Send + Sync + 'static>(
        &self,
        watches: &Watches,
        resource: Resource,
        labels: String,
        task: impl Fn(&str) -> Task + Send + Sync + 'static,
    ) -> Cache<T> {
        let (work, namespace) = (self.work.clone(), self.records.namespace.clone());
        let store = Store::new(move |key| work.add(task(&key.name), Urgency::Urgent));
        let scope = Scope::all(resource.clone()).in_namespace(&namespace).with_labels(labels);
        Cache { resource, watch: watches.subscribe(scope, store.clone()), namespace, store }
    }

    /// Gives a turn to all that has been made in any cluster.
    pub(super) fn wake_all(&self) {
        self.all().iter().for_each(|site| self.wake(site));
    }

    fn wake(&self, site: &Site) {
        let pods = site.pods.all().map(|(key, _)| task_of_pod(&key.name));
        let tasks = pods.chain([Task::Homes(site.name.clone()), Task::Policies(site.name.clone())]);
        tasks.for_each(|task| self.work.add(task, Urgency::Routine));
    }

    /// Gives a turn to the machines that are in a cluster, or may be about to be.
    fn stir(&self, cluster: &str) {
        for machine in self.records.machines.all() {
            if [cluster, ""].contains(&machine.status.cluster.as_str()) {
                self.work.add(Task::Machine(machine.name().into()), Urgency::Routine);
            }
        }
        for reservation in self.records.reservations.all() {
            self.work.add(Task::Pull(reservation.name().into()), Urgency::Routine);
        }
    }
}

fn task_of_pod(pod: &str) -> Task {
    pull::reservation_of(pod).map_or_else(|| Task::Machine(pod.into()), |it| Task::Pull(it.into()))
}

impl FleetObserver for Sites {
    fn joined(&self, cluster: &Arc<Cluster>) {
        if cluster.is_hub() {
            return;
        }
        let name = cluster.name().as_str();
        let site = cluster.connection().zip(cluster.watches()).map(|(connection, watches)| {
            self.open(name, connection.with_deadline(MEMBER_DEADLINE), watches, Some(cluster))
        });
        // Dropping a watch waits for its subscriber, so that happens after the lock is released.
        let _replaced = self.sites.write().insert(name.to_owned(), site.clone());
        // The turns that its watches have asked for so far may have come before it could be found.
        if let Some(site) = &site {
            self.wake(site);
        }
        self.stir(name);
    }

    fn changed(&self, cluster: &Arc<Cluster>) {
        self.stir(cluster.name().as_str());
    }

    fn left(&self, name: &ClusterName) {
        let _removed = self.sites.write().remove(name.as_str());
        self.stir(name.as_str());
    }

    fn has_work_on(&self, name: &ClusterName) -> bool {
        self.get(name.as_str()).is_some_and(|site| site.pods.all().next().is_some())
    }
}
