//! What the planner is told about clusters, nodes, pods and namespaces.

use super::Planner;
use crate::fleet::SiteId;
use crate::{Cluster, ClusterName, Labels, NamespaceAccess, Node, Pod, ResourceQuota};

impl Planner {
    /// Adds or updates a cluster. Its nodes and pods may come before it.
    pub fn put_cluster(&mut self, cluster: Cluster) {
        let site = self.fleet.find_or_add(&cluster.name);
        if self.fleet[site].cluster.as_ref() != Some(&cluster) {
            self.fleet.change(site, |site| site.cluster = Some(cluster));
            self.shake_bookings(site, None);
            self.clusters_changed();
        }
    }

    /// Forgets a cluster and all that was observed on it. Allocations there stay charged.
    pub fn remove_cluster(&mut self, cluster: &ClusterName) {
        let Some(site) = self.fleet.find(cluster) else { return };
        self.fleet.change(site, |site| site.clear());
        self.shake_bookings(site, None);
        self.clusters_changed();
        self.awaited.keys().cloned().collect::<Vec<_>>().iter().for_each(|victim| self.notice_if_gone(victim));
    }

    /// Adds or updates a node. This is cheap if nothing has changed.
    pub fn put_node(&mut self, cluster: &ClusterName, node: Node) {
        let (site, name) = (self.fleet.find_or_add(cluster), node.name.clone());
        if self.fleet.change(site, |site| site.put_node(node)) {
            self.shake_bookings(site, Some(&name));
            self.nodes_changed(Some(site));
        }
    }

    /// Removes a node.
    pub fn remove_node(&mut self, cluster: &ClusterName, name: &str) {
        if let Some(site) = self.fleet.find(cluster) {
            self.fleet.change(site, |site| site.remove_node(name));
            self.shake_bookings(site, Some(name));
            self.nodes_changed(Some(site));
        }
    }

    /// Adds or updates a pod that is bound and has not finished.
    pub fn put_pod(&mut self, cluster: &ClusterName, pod: Pod) {
        let (site, namespace) = (self.fleet.find_or_add(cluster), pod.namespace.clone());
        if self.fleet.change(site, |site| site.put_pod(pod)) {
            self.pods_changed(site, &namespace);
        }
    }

    /// Removes a pod that has finished or is gone.
    pub fn remove_pod(&mut self, cluster: &ClusterName, namespace: &str, name: &str) {
        let Some(site) = self.fleet.find(cluster) else { return };
        let Some(pod) = self.fleet.change(site, |site| site.remove_pod(namespace, name)) else { return };
        self.pods_changed(site, namespace);
        if let Some(owner) = &pod.owner {
            self.notice_if_gone(&owner.job);
        }
    }

    /// States whether a namespace's jobs can run on a cluster. `None` returns it to the cluster's default.
    pub fn set_namespace_access(&mut self, cluster: &ClusterName, namespace: &str, access: Option<NamespaceAccess>) {
        let site = self.fleet.find_or_add(cluster);
        let before = self.fleet.change(site, |site| match access {
            Some(access) => site.access.insert(namespace.to_owned(), access),
            None => site.access.remove(namespace),
        });
        if before != access {
            let groups: Vec<_> = self.waiting.in_namespace(namespace).collect();
            groups.into_iter().for_each(|group| self.waiting.forget_sites(group));
            self.backfilling.start_over();
            self.shake_bookings(site, None);
        }
    }

    /// Adds or updates a namespace's ResourceQuota on a cluster.
    pub fn put_resource_quota(&mut self, cluster: &ClusterName, quota: ResourceQuota) {
        let site = self.fleet.find_or_add(cluster);
        self.news.namespaces.insert(quota.namespace.clone());
        self.waiting.retries.stir();
        self.backfilling.disturb();
        self.fleet.change(site, |site| {
            site.resource_quotas.entry(quota.namespace.clone()).or_default().insert(quota.name.clone(), quota);
        });
    }

    /// Removes a ResourceQuota.
    pub fn remove_resource_quota(&mut self, cluster: &ClusterName, namespace: &str, name: &str) {
        let Some(site) = self.fleet.find(cluster) else { return };
        self.pods_changed(site, namespace);
        self.fleet.change(site, |site| {
            let Some(quotas) = site.resource_quotas.get_mut(namespace) else { return };
            quotas.remove(name);
            if quotas.is_empty() {
                site.resource_quotas.remove(namespace);
            }
        });
    }

    /// States the labels of a namespace of the hub. A namespace that is not known has none.
    pub fn put_namespace(&mut self, name: &str, labels: Labels) {
        if self.fleet.namespaces.get(name) != Some(&labels) {
            self.fleet.namespaces.insert(name.to_owned(), labels);
            self.namespace_changed(name);
        }
    }

    /// Forgets the labels of a namespace.
    pub fn remove_namespace(&mut self, name: &str) {
        if self.fleet.namespaces.remove(name).is_some() {
            self.namespace_changed(name);
        }
    }

    /// Notes that a namespace has more or fewer pods, real or planned, on a site. The fleet itself notes freed room.
    pub(super) fn pods_changed(&mut self, site: SiteId, namespace: &str) {
        self.waiting.retries.stir();
        self.backfilling.disturb();
        if self.fleet[site].resource_quotas.contains_key(namespace) {
            self.news.namespaces.insert(namespace.to_owned());
        }
    }

    /// Notes a change in where jobs can run, on one site or on any.
    fn nodes_changed(&mut self, site: Option<SiteId>) {
        self.waiting.retries.stir();
        self.waiting.rechecks.stir();
        match site {
            Some(site) => self.backfilling.start_over_on(site),
            None => self.backfilling.start_over(),
        }
    }

    fn clusters_changed(&mut self) {
        self.fleet.reorder();
        self.nodes_changed(None);
        let groups: Vec<_> = self.waiting.groups.iter().map(|(id, _)| id).collect();
        groups.into_iter().for_each(|group| self.waiting.forget_sites(group));
    }

    fn namespace_changed(&mut self, name: &str) {
        let claimants = self.waiting.in_namespace(name).filter_map(|id| self.waiting.groups[id].key.claimant.clone());
        claimants.collect::<Vec<_>>().iter().for_each(|job| self.give_up_claim(job));
        self.waiting.reroute(name, &self.quota, &mut self.fleet);
        self.nodes_changed(None);
    }
}
