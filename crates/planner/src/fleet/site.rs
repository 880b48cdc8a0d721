//! One cluster as the planner knows it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::plots::Plot;
use super::{Footprint, NodeId, Nodes, Occupancy, Resident, Room, SetTenancy, Stay, Storage, Tenancy, label};
use crate::intern::Interner;
use crate::running::Hold;
use crate::sums::Sums;
use crate::{
    Allocation, Cluster, ClusterFilter, ClusterName, Exclusion, Job, JobKey, NamespaceAccess, Node, Pod, PodOwner,
    ResourceQuota, Resources,
};

/// A cluster and all that is on it. It exists from the first mention of its name, so that events may come in any order.
pub struct Site {
    pub name: ClusterName,
    /// `None` until the cluster joins, and after it has left.
    pub cluster: Option<Cluster>,
    pub access: HashMap<String, NamespaceAccess>,
    /// By namespace, then name.
    pub resource_quotas: HashMap<String, BTreeMap<String, ResourceQuota>>,
    pub storage: Storage,
    pub nodes: Nodes,
    pub occupancy: Occupancy,
    /// What the tenants request in all.
    pub admitted: Sums,
    /// How many pods wait for an autoscaler to add nodes.
    pub unplaced: u64,
    pub tenants: FxHashMap<JobKey, Tenancy>,
    /// The nodes on which something is reserved.
    pub plots: FxHashMap<NodeId, Plot>,
    /// Those of them on which a reservation is engaged.
    pub withholding: BTreeSet<NodeId>,
    /// Those of them on which something has changed that the planner has not heard of.
    pub(super) stirred: BTreeSet<NodeId>,
    /// By node, the jobs that have slots or pods there, and how many.
    pub(super) lodgers: FxHashMap<NodeId, Vec<(JobKey, i64)>>,
    /// By node, the plain pods that have joined a reservation.
    pub(super) joined: FxHashMap<NodeId, Vec<Arc<BoundPod>>>,
    pods: HashMap<Arc<str>, Arc<BoundPod>>,
    /// The pods of each owner by node, sorted by id.
    owned: FxHashMap<JobKey, BTreeMap<NodeId, Vec<Arc<BoundPod>>>>,
    residents: Interner<Resident>,
    sizes: Interner<Size>,
}

#[derive(PartialEq)]
pub struct BoundPod {
    /// `namespace/name`.
    pub id: Arc<str>,
    pub node: NodeId,
    pub size: Arc<Size>,
    pub resident: Arc<Resident>,
    pub owner: Option<PodOwner>,
    /// The reservation that it has joined, as `namespace/name`.
    pub joined: Option<Arc<str>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Size {
    pub requests: Resources,
    limits: Resources,
}

impl Site {
    pub fn new(name: ClusterName) -> Self {
        Self {
            name,
            cluster: None,
            access: HashMap::new(),
            resource_quotas: HashMap::new(),
            storage: Storage::default(),
            nodes: Nodes::default(),
            occupancy: Occupancy::default(),
            admitted: Sums::default(),
            unplaced: 0,
            tenants: FxHashMap::default(),
            plots: FxHashMap::default(),
            withholding: BTreeSet::new(),
            stirred: BTreeSet::new(),
            lodgers: FxHashMap::default(),
            joined: FxHashMap::default(),
            pods: HashMap::new(),
            owned: FxHashMap::default(),
            residents: Interner::default(),
            sizes: Interner::default(),
        }
    }

    pub fn room(&self) -> &Room {
        &self.occupancy.room
    }

    pub fn is_reachable(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.reachable)
    }

    /// The ceiling, if the cluster is elastic.
    pub fn ceiling(&self) -> Option<&Resources> {
        Some(&self.cluster.as_ref()?.elastic.as_ref()?.ceiling)
    }

    /// Why a job cannot run here, whatever room there is.
    pub fn exclusion(&self, namespace: &str, filter: &ClusterFilter) -> Option<Exclusion> {
        let Some(cluster) = &self.cluster else { return Some(Exclusion::Unreachable) };
        let access = self.access.get(namespace).copied().unwrap_or(cluster.default_access);
        Some(if filter.hub_only && !cluster.is_hub {
            Exclusion::HubOnly
        } else if !filter.selector.matches(&cluster.labels) {
            Exclusion::NotSelected
        } else if filter.avoid.contains(&self.name) {
            Exclusion::Avoided
        } else if access == NamespaceAccess::Forbidden {
            Exclusion::NamespaceForbidden
        } else if cluster.leaving {
            Exclusion::Leaving
        } else if !cluster.reachable {
            Exclusion::Unreachable
        } else if access == NamespaceAccess::Missing {
            Exclusion::NamespaceMissing
        } else {
            Exclusion::KindNotServed(filter.kinds.difference(&cluster.kinds).next()?.clone())
        })
    }

    /// Returns whether anything changed.
    pub fn put_node(&mut self, node: Node) -> bool {
        if self.nodes.id(&node.name).and_then(|id| self.nodes.get(id)) == Some(&node) {
            return false;
        }
        let (allocatable, usable) = (node.allocatable.clone(), node.is_usable());
        let id = self.nodes.put(node);
        self.occupancy.room.offer(id, &allocatable, usable);
        true
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.nodes.id(name) {
            self.occupancy.room.offer(id, &Resources::default(), false);
            self.nodes.remove(id);
        }
    }

    /// Returns whether anything changed.
    pub fn put_pod(&mut self, pod: Pod) -> bool {
        let Pod {
            namespace,
            name,
            node,
            requests,
            limits,
            labels,
            anti_affinity,
            host_ports,
            claims,
            owner,
            reservation,
        } = pod;
        let pod = Arc::new(BoundPod {
            id: label(&namespace, &name).into(),
            joined: reservation.filter(|_| owner.is_none()).map(|name| label(&namespace, &name).into()),
            node: self.nodes.refer(&node),
            size: self.sizes.intern(&Size { requests, limits }),
            resident: self.residents.intern(&Resident {
                namespace,
                labels,
                anti_affinity,
                host_ports,
                claims,
                is_tentative: false,
            }),
            owner,
        });
        match self.pods.insert(pod.id.clone(), pod.clone()) {
            Some(old) if old == pod => {
                self.nodes.release(old.node);
                return false;
            }
            Some(old) => self.unbind(&old),
            None => {}
        }
        self.count_pod(&pod, 1);
        true
    }

    pub fn remove_pod(&mut self, namespace: &str, name: &str) -> Option<Arc<BoundPod>> {
        self.pods.remove(label(namespace, name).as_str()).inspect(|pod| self.unbind(pod))
    }

    /// Forgets all that was observed. Tenants stay.
    pub fn clear(&mut self) {
        self.cluster = None;
        self.access.clear();
        self.resource_quotas.clear();
        self.storage = Storage::default();
        std::mem::take(&mut self.pods).values().for_each(|pod| self.unbind(pod));
        let names: Vec<String> = self.nodes.iter().map(|(_, node)| node.name.clone()).collect();
        names.iter().for_each(|name| self.remove_node(name));
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<BoundPod>> {
        self.pods.values()
    }

    pub fn pods_of(&self, job: &JobKey) -> impl Iterator<Item = &Arc<BoundPod>> {
        self.owned.get(job).into_iter().flat_map(|nodes| nodes.values().flatten())
    }

    pub fn pods_of_on(&self, job: &JobKey, node: NodeId) -> &[Arc<BoundPod>] {
        self.owned.get(job).and_then(|nodes| nodes.get(&node)).map_or(&[], Vec::as_slice)
    }

    /// This visits every pod of the cluster.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<BoundPod>> {
        self.pods.values().filter(move |pod| pod.node == node)
    }

    /// The nodes on which a tenant has pods or open slots.
    pub fn nodes_of(&self, job: &JobKey) -> BTreeSet<NodeId> {
        let sets = self.tenants.get(job).into_iter().flat_map(|tenancy| &tenancy.sets);
        let open = sets.flat_map(|set| &set.slots).filter(|slots| slots.open > 0).map(|slots| slots.node);
        open.chain(self.owned.get(job).into_iter().flat_map(|nodes| nodes.keys().copied())).collect()
    }

    /// All that a tenant takes, by node.
    pub fn footprint<'a>(&self, job: &JobKey, tenancy: &'a Tenancy) -> &'a [Footprint] {
        tenancy.footprint.get_or_init(|| {
            let on = |node: NodeId| {
                let mut row = self.empty_row();
                self.add_use(&mut row, job, node);
                row.into_iter().enumerate().map(move |(column, amount)| Footprint { node, column, amount })
            };
            self.nodes_of(job).into_iter().flat_map(on).filter(|it| it.amount != 0).collect()
        })
    }

    /// Holds the room of an allocation.
    pub fn add_tenant(&mut self, job: &Job, allocation: &Allocation, hold: Hold, stay: Stay) {
        let sets = job.demand.pod_sets.iter().enumerate().map(|(index, spec)| {
            let resident = self.residents.intern(&Resident {
                namespace: job.namespace.clone(),
                labels: spec.constraints.labels.clone(),
                anti_affinity: spec.constraints.pod_anti_affinity.clone(),
                host_ports: spec.constraints.host_ports.clone(),
                claims: spec.constraints.claims().map(str::to_owned).collect(),
                is_tentative: hold == Hold::Promised,
            });
            let planned = allocation.pod_sets.get(index).into_iter().flat_map(|set| &set.nodes);
            let mut set = SetTenancy::new(resident, planned.map(|(name, pods)| (self.nodes.refer(name), *pods)));
            set.count = spec.count;
            self.admitted.add(&spec.requests, spec.count.into());
            set
        });
        let mut tenancy = Tenancy::new(job.demand.clone(), sets.collect(), stay);
        tenancy.sets.iter().flat_map(|set| &set.slots).for_each(|slots| self.lodge(slots.node, &job.key, 1));
        for (node, pods) in self.owned.get(&job.key).into_iter().flatten() {
            tenancy.recount(*node, pods, &mut self.occupancy);
        }
        tenancy.balance(&mut self.occupancy);
        self.unplaced += tenancy.unplaced();
        self.tenants.insert(job.key.clone(), tenancy);
    }

    /// States how many pods a tenant's set needs at once.
    pub fn resize_tenant(&mut self, job: &JobKey, set: usize, count: u32) {
        let Some(tenancy) = self.tenants.get_mut(job) else { return };
        let before = std::mem::replace(&mut tenancy.sets[set].count, count);
        self.admitted.add(&tenancy.demand.pod_sets[set].requests, i64::from(count) - i64::from(before));
        self.unplaced -= tenancy.unplaced();
        tenancy.balance(&mut self.occupancy);
        self.unplaced += tenancy.unplaced();
    }

    pub fn remove_tenant(&mut self, job: &JobKey) {
        let Some(mut tenancy) = self.tenants.remove(job) else { return };
        self.unplaced -= tenancy.unplaced();
        for (set, spec) in tenancy.sets.iter().zip(&tenancy.demand.pod_sets) {
            self.admitted.add(&spec.requests, -i64::from(set.count));
        }
        tenancy.end(&mut self.occupancy);
        for slots in tenancy.sets.iter().flat_map(|set| &set.slots) {
            self.lodge(slots.node, job, -1);
            self.nodes.release(slots.node);
        }
    }

    /// The tenants that still expect a pod on `node`.
    pub fn expected_on(&self, node: NodeId) -> BTreeSet<&JobKey> {
        let expects = |set: &SetTenancy| set.slots.iter().any(|slots| slots.node == node && slots.open > 0);
        self.tenants.iter().filter(|(_, tenancy)| tenancy.sets.iter().any(expects)).map(|(job, _)| job).collect()
    }

    fn unbind(&mut self, pod: &Arc<BoundPod>) {
        self.count_pod(pod, -1);
        self.nodes.release(pod.node);
    }

    /// Counts a pod in (1) or out (-1), and lets its owner's slots give way or take its place.
    fn count_pod(&mut self, pod: &Arc<BoundPod>, change: i64) {
        self.occupancy.seat(pod.node, &pod.resident, &pod.size.requests, change);
        self.occupancy.bill(&pod.resident.namespace, &pod.size.requests, &pod.size.limits, change);
        if pod.joined.is_some() {
            let joined = self.joined.entry(pod.node).or_default();
            joined.retain(|other| other.id != pod.id);
            joined.extend((change > 0).then(|| pod.clone()));
        }
        let Some(PodOwner { job, .. }) = &pod.owner else { return };
        self.lodge(pod.node, job, change);

        let nodes = self.owned.entry(job.clone()).or_default();
        let pods = nodes.entry(pod.node).or_default();
        match pods.binary_search_by(|other| other.id.cmp(&pod.id)) {
            Ok(index) => drop(pods.remove(index)),
            Err(index) => pods.insert(index, pod.clone()),
        }
        if let Some(tenancy) = self.tenants.get_mut(job) {
            self.unplaced -= tenancy.unplaced();
            tenancy.recount(pod.node, pods, &mut self.occupancy);
            tenancy.balance(&mut self.occupancy);
            self.unplaced += tenancy.unplaced();
        }
        if pods.is_empty() {
            nodes.remove(&pod.node);
        }
        if nodes.is_empty() {
            self.owned.remove(job);
        }
    }
}
