//! All that is under the ledger's lock: the planner, the records of pods, and how each cluster stands.
//!
//! Methods here call nobody. They return what the tenant must be told, for their caller to say once the lock is free.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher as _, RandomState};
use std::sync::Arc;

use roadstead_api::names::GROUP_LABEL;
use roadstead_fleet::{Cluster, HUB, Settings, Stock};
use roadstead_planner::{ClusterName, JobKey, LabelSelector, Labels, NamespaceAccess, Node, Planner, Pod};
use roadstead_runtime::{ObjectKey, Watch};

use super::pods::{OwnedPods, Sighting};
use super::storage::{self, Storage};
use crate::holding::{Joiners, Marks, NodeMarks, Placeholder};

pub(crate) struct Books {
    pub(crate) planner: Planner,
    pub(crate) pods: OwnedPods,
    pub(crate) joiners: Joiners,
    pub(super) sites: BTreeMap<ClusterName, Site>,
    hub_namespaces: BTreeMap<String, Labels>,
    hasher: RandomState,
}

/// One cluster, as seen through one set of credentials.
pub(super) struct Site {
    pub(super) cluster: Arc<Cluster>,
    /// Pods come first, then nodes. Empty without a connection. Dropping these waits for their subscribers, so it is
    /// never done under the lock.
    pub(super) watches: Vec<Watch>,
    pub(super) storage_watches: Vec<Watch>,
    storage: Storage,
    settings: Arc<Settings>,
    is_fresh: bool,
    namespaces: BTreeSet<String>,
    /// A hash of what the planner was last told of each node, by which heartbeats are recognised.
    nodes: HashMap<String, u64>,
    marks: Marks,
    /// The pods that the planner has on a node although they are not bound: see [`Seat`](crate::Seat).
    seated: HashSet<ObjectKey>,
}

impl Site {
    fn failure(&self) -> Option<String> {
        self.watches.iter().find_map(Watch::failure)
    }

    /// What holds for a namespace that nothing is known of. A job proves that its namespace exists on the hub.
    fn default_access(&self) -> NamespaceAccess {
        match (self.cluster.is_hub(), self.settings.namespace_selector == LabelSelector::default()) {
            (true, true) => NamespaceAccess::Usable,
            (false, true) => NamespaceAccess::Missing,
            (_, false) => NamespaceAccess::Forbidden,
        }
    }

    /// `labels` are the namespace's on the hub, if it exists there.
    fn access(&self, namespace: &str, labels: Option<&Labels>) -> NamespaceAccess {
        let selector = &self.settings.namespace_selector;
        if !labels.map_or(*selector == LabelSelector::default(), |labels| selector.matches(labels)) {
            NamespaceAccess::Forbidden
        } else if self.cluster.is_hub() || self.namespaces.contains(namespace) || self.would_create(labels) {
            NamespaceAccess::Usable
        } else {
            NamespaceAccess::Missing
        }
    }

    /// Whether a namespace with these labels on the hub is made here when it is first needed.
    fn would_create(&self, labels: Option<&Labels>) -> bool {
        self.settings.creates_namespaces && labels.is_some_and(|labels| labels.contains_key(GROUP_LABEL))
    }

    fn publish_access(&self, planner: &mut Planner, namespace: &str, labels: Option<&Labels>) {
        let access = Some(self.access(namespace, labels)).filter(|access| *access != self.default_access());
        planner.set_namespace_access(self.cluster.name(), namespace, access);
    }
}

impl Books {
    pub(crate) fn new(planner: Planner) -> Self {
        let (pods, joiners, sites, hub_namespaces, hasher) = Default::default();
        Self { planner, pods, joiners, sites, hub_namespaces, hasher }
    }

    pub(crate) fn is_fresh(&self, cluster: &str) -> bool {
        self.sites.get(cluster).is_some_and(|site| site.is_fresh)
    }

    pub(crate) fn allows(&self, cluster: &str, namespace: &str) -> bool {
        let access = self.sites.get(cluster).map(|site| site.access(namespace, self.hub_namespaces.get(namespace)));
        access.is_some_and(|access| access != NamespaceAccess::Forbidden)
    }

    pub(crate) fn pod_watch(&self, cluster: &str) -> Option<Watch> {
        self.sites.get(cluster)?.watches.first().cloned()
    }

    pub(crate) fn node_watch(&self, cluster: &str) -> Option<Watch> {
        self.sites.get(cluster)?.watches.get(1).cloned()
    }

    /// This hub's taint and placeholders on a node, if its cluster is fresh.
    pub(crate) fn marks_on(&self, cluster: &ClusterName, node: &str) -> Option<(Arc<Cluster>, NodeMarks)> {
        self.sites.get(cluster).filter(|site| site.is_fresh).map(|site| (site.cluster.clone(), site.marks.on(node)))
    }

    pub(crate) fn fresh_marks(&mut self) -> impl Iterator<Item = (&Cluster, &mut Marks)> {
        self.sites.values_mut().filter(|site| site.is_fresh).map(|site| (&*site.cluster, &mut site.marks))
    }

    pub(crate) fn hub_is_known(&self) -> bool {
        self.is_fresh(HUB)
    }

    pub(crate) fn members_have_settled(&self) -> bool {
        let has_failed = |site: &Site| !site.cluster.is_reachable() || site.failure().is_some();
        self.sites.values().all(|site| site.is_fresh || (has_failed(site) && !site.cluster.is_connecting()))
    }

    /// Says whether the planner's view changed.
    pub(crate) fn alias(&mut self, name: ObjectKey, job: JobKey) -> bool {
        let pods = self.pods.alias(name, job);
        self.put_pods(pods)
    }

    /// Says whether the planner's view changed.
    pub(crate) fn unalias(&mut self, name: &ObjectKey, job: &JobKey) -> bool {
        let pods = self.pods.unalias(name, job);
        self.put_pods(pods)
    }

    pub(crate) fn without_pods<T>(&mut self, jobs: &[JobKey], suppose: impl FnOnce(&mut Planner) -> T) -> T {
        let pods: Vec<_> = jobs.iter().flat_map(|job| self.pods.bound_by_alias(job)).collect();
        pods.iter().for_each(|(cluster, pod)| self.planner.remove_pod(cluster, &pod.namespace, &pod.name));
        let outcome = suppose(&mut self.planner);
        self.put_pods(pods);
        outcome
    }

    pub(crate) fn seat(&mut self, cluster: &ClusterName, pod: Pod) {
        if let Some(site) = self.sites.get_mut(cluster) {
            site.seated.insert(ObjectKey::new(&pod.namespace, &pod.name));
            self.planner.put_pod(cluster, pod);
        }
    }

    /// Says whether the planner's view changed.
    pub(crate) fn unseat(&mut self, cluster: &ClusterName, key: &ObjectKey) -> bool {
        let was_seated = self.sites.get_mut(cluster).is_some_and(|site| site.seated.remove(key));
        if was_seated {
            self.planner.remove_pod(cluster, &key.namespace, &key.name);
        }
        was_seated
    }

    fn put_pods(&mut self, pods: Vec<(ClusterName, Pod)>) -> bool {
        let has_any = !pods.is_empty();
        pods.into_iter().for_each(|(cluster, pod)| self.planner.put_pod(&cluster, pod));
        has_any
    }

    /// Whether `cluster` is still the one that its name stands for. A replaced one's watches may have a last word.
    pub(super) fn is_current(&self, cluster: &Arc<Cluster>) -> bool {
        self.sites.get(cluster.name()).is_some_and(|site| Arc::ptr_eq(&site.cluster, cluster))
    }

    pub(super) fn add_site(&mut self, cluster: &Arc<Cluster>) {
        let (watches, storage_watches, storage, namespaces, nodes, marks, seated) = Default::default();
        let site = Site {
            cluster: cluster.clone(),
            settings: cluster.settings(),
            is_fresh: false,
            watches,
            storage_watches,
            storage,
            namespaces,
            nodes,
            marks,
            seated,
        };
        self.sites.insert(cluster.name().clone(), site);
        self.refresh(cluster.name());
        self.publish_all_access(cluster.name());
    }

    /// Returns the site, to be dropped outside the lock, and the jobs that had pods there.
    pub(super) fn remove_site(&mut self, name: &ClusterName) -> (Option<Site>, Vec<JobKey>) {
        self.planner.remove_cluster(name);
        self.joiners.forget_cluster(name);
        (self.sites.remove(name), self.pods.forget_cluster(name))
    }

    /// Tells the planner how a cluster stands now, and says whether its freshness changed.
    pub(super) fn refresh(&mut self, name: &ClusterName) -> bool {
        let Some(site) = self.sites.get_mut(name) else { return false };
        // The first list of its storage is awaited, or a job with volumes would go to whichever cluster was quickest.
        let is_fresh = site.cluster.is_reachable()
            && !site.watches.is_empty()
            && site.watches.iter().all(Watch::is_fresh)
            && (site.is_fresh || site.storage_watches.iter().all(|it| it.is_synced() || it.failure().is_some()));
        self.planner.hide_storage(name, !site.storage_watches.iter().all(Watch::is_fresh));
        let was_fresh = std::mem::replace(&mut site.is_fresh, is_fresh);
        let before = std::mem::replace(&mut site.settings, site.cluster.settings());
        let settings = &site.settings;
        self.planner.put_cluster(roadstead_planner::Cluster {
            name: name.clone(),
            labels: settings.labels.clone(),
            is_hub: site.cluster.is_hub(),
            reachable: is_fresh,
            leaving: !settings.takes_work(),
            preference: settings.preference,
            default_access: site.default_access(),
            kinds: BTreeSet::clone(&site.cluster.kinds()),
            elastic: settings.elastic.clone(),
        });
        if before.namespace_selector != settings.namespace_selector
            || before.creates_namespaces != settings.creates_namespaces
        {
            self.publish_all_access(name);
        }
        was_fresh != is_fresh
    }

    /// What to say in a cluster's status.
    pub(super) fn stock(&self, name: &ClusterName) -> Option<(Arc<Cluster>, Stock)> {
        let site = self.sites.get(name)?;
        let stock = match site.failure() {
            Some(cause) => Stock::Unreadable(format!(
                "Its nodes, pods, namespaces and ResourceQuotas cannot all be watched: {cause}. \
                 If a right is missing, `roadstead cluster add` grants it"
            )),
            None if site.is_fresh => Stock::Known(self.planner.cluster_usage(name)?),
            None => Stock::Loading,
        };
        Some((site.cluster.clone(), stock))
    }

    /// `None` if nothing changed; else the jobs that the change has stranded.
    pub(super) fn sight_node(&mut self, cluster: &ClusterName, name: &str, node: Option<Node>) -> Option<Vec<JobKey>> {
        let nodes = &mut self.sites.get_mut(cluster)?.nodes;
        match node {
            Some(node) => {
                let hash =
                    self.hasher.hash_one((&node.labels, &node.taints, &node.allocatable, node.ready, node.cordoned));
                if nodes.insert(name.to_owned(), hash) == Some(hash) {
                    return None;
                }
                self.planner.put_node(cluster, node);
            }
            None => {
                nodes.remove(name)?;
                self.planner.remove_node(cluster, name);
            }
        }
        Some(self.planner.stranded_on(cluster, name))
    }

    pub(super) fn sight_storage(&mut self, cluster: &ClusterName, key: &ObjectKey, change: storage::Change) {
        if let Some(site) = self.sites.get_mut(cluster) {
            site.storage.sight(&mut self.planner, cluster, key, change);
        }
    }

    /// Says whether it is news.
    pub(super) fn sight_taint(&mut self, cluster: &ClusterName, node: &str, is_tainted: bool) -> bool {
        self.sites.get_mut(cluster).is_some_and(|site| site.marks.sight_taint(node, is_tainted))
    }

    /// Takes in a pod of the placeholders' namespace.
    pub(crate) fn sight_placeholder(&mut self, cluster: &ClusterName, name: &str, placeholder: Option<Placeholder>) {
        if let Some(site) = self.sites.get_mut(cluster) {
            site.marks.sight_placeholder(name, placeholder);
        }
    }

    /// Returns the jobs to which the pod is news.
    pub(super) fn sight_pod(&mut self, cluster: &ClusterName, key: &ObjectKey, sighting: Sighting) -> Vec<JobKey> {
        let (bound, jobs) = self.pods.sight((cluster.clone(), key.clone()), sighting);
        let seated = self.sites.get_mut(cluster).map(|site| &mut site.seated).filter(|seated| seated.contains(key));
        match bound {
            Some(pod) => {
                seated.into_iter().for_each(|seated| _ = seated.remove(key));
                self.planner.put_pod(cluster, pod);
            }
            None if seated.is_some() => {}
            None if self.joiners.is_seated(cluster, key) => {}
            None => self.planner.remove_pod(cluster, &key.namespace, &key.name),
        }
        jobs
    }

    /// The hub's namespaces give the labels that selectors read. A member's say only where jobs can be created.
    pub(super) fn sight_namespace(&mut self, cluster: &ClusterName, name: &str, labels: Option<Labels>) {
        if cluster.as_str() == HUB {
            match &labels {
                Some(labels) => {
                    self.planner.put_namespace(name, labels.clone());
                    self.hub_namespaces.insert(name.to_owned(), labels.clone());
                }
                None => {
                    self.planner.remove_namespace(name);
                    self.hub_namespaces.remove(name);
                }
            }
            self.sites.values().for_each(|site| site.publish_access(&mut self.planner, name, labels.as_ref()));
        } else if let Some(site) = self.sites.get_mut(cluster) {
            match labels {
                Some(_) => site.namespaces.insert(name.to_owned()),
                None => site.namespaces.remove(name),
            };
            site.publish_access(&mut self.planner, name, self.hub_namespaces.get(name));
        }
    }

    fn publish_all_access(&mut self, cluster: &ClusterName) {
        let Some(site) = self.sites.get(cluster) else { return };
        for namespace in self.hub_namespaces.keys().chain(&site.namespaces) {
            site.publish_access(&mut self.planner, namespace, self.hub_namespaces.get(namespace));
        }
    }
}
