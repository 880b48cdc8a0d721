//! A cluster as it is, or as it would be. Questions of "what if" are asked of a view, and change nothing.

use std::collections::BTreeMap;

use crate::fleet::room::{POD_COLUMN, Request, needed};
use crate::fleet::{Fleet, NamespaceUse, NodeId, Resident, Site, SiteId, Tenancy};
use crate::sums::clamp;
use crate::{Demand, JobKey, Resources, Shortfall};

#[derive(Clone)]
pub struct View<'a> {
    pub fleet: &'a Fleet,
    pub id: SiteId,
    pub site: &'a Site,
    /// No pod is on it at all.
    pub is_empty: bool,
    /// The tenants that are taken to have left, with their pods.
    absent: BTreeMap<&'a JobKey, &'a Tenancy>,
    /// What they leave behind, by node and column.
    vacated: BTreeMap<NodeId, Vec<i128>>,
}

impl<'a> View<'a> {
    pub fn as_it_is(fleet: &'a Fleet, id: SiteId) -> Self {
        Self { fleet, id, site: &fleet[id], is_empty: false, absent: BTreeMap::new(), vacated: BTreeMap::new() }
    }

    pub fn emptied(fleet: &'a Fleet, id: SiteId) -> Self {
        Self { is_empty: true, ..Self::as_it_is(fleet, id) }
    }

    /// Supposes that `job` has left.
    pub fn remove(&mut self, job: &JobKey) {
        if let Some((job, tenancy)) = self.site.tenants.get_key_value(job)
            && self.absent.insert(job, tenancy).is_none()
        {
            self.vacate(job, tenancy, 1);
        }
    }

    /// Undoes [`Self::remove`].
    pub fn put_back(&mut self, job: &JobKey) {
        if let Some((job, tenancy)) = self.absent.remove_entry(job) {
            self.vacate(job, tenancy, -1);
        }
    }

    /// What a node offers less what is taken. It is negative on an overbooked node.
    pub fn balance(&self, node: NodeId, column: usize) -> i128 {
        self.site.room().balance(node, column) + self.vacated.get(&node).map_or(0, |row| row[column])
    }

    pub fn free(&self, node: NodeId, column: usize) -> u64 {
        match self.vacated.get(&node) {
            _ if self.is_empty => self.site.room().offered(node, column),
            Some(row) => clamp(self.site.room().balance(node, column) + row[column]),
            None => self.site.room().free(node, column),
        }
    }

    /// Every node with room for `request`, among a few others.
    pub fn likely_nodes<'b>(&'b self, request: &'b Request) -> Box<dyn Iterator<Item = NodeId> + 'b> {
        if self.is_empty {
            return Box::new(self.site.nodes.iter().map(|(id, _)| id));
        }
        let untouched = self.site.room().fitting(request).filter(|node| !self.vacated.contains_key(node));
        Box::new(untouched.chain(self.vacated.keys().copied()))
    }

    /// Calls `count` with where the pods that `select` picks are, and how many. Absent pods come again, negated.
    pub fn count_residents(
        &self,
        scope: Scope,
        select: impl Fn(&Resident) -> bool,
        mut count: impl FnMut(&'a Resident, NodeId, i64),
    ) {
        if self.is_empty {
            return;
        }
        let occupancy = &self.site.occupancy;
        let plain = (scope == Scope::All).then_some(&occupancy.plain);
        let mut found = false;
        for (resident, nodes) in occupancy.repelling.iter().chain(plain.into_iter().flatten()) {
            if select(resident) {
                found = true;
                nodes.iter().for_each(|(node, pods)| count(resident, *node, *pods));
            }
        }
        for (job, tenancy) in self.absent.iter().take_while(|_| found) {
            for pod in self.site.pods_of(job).filter(|pod| select(&pod.resident)) {
                count(&pod.resident, pod.node, -1);
            }
            for set in tenancy.sets.iter().filter(|set| select(&set.resident)) {
                set.slots.iter().for_each(|slots| count(&set.resident, slots.node, -i64::from(slots.open)));
            }
        }
    }

    /// What an elastic cluster's ceiling leaves of `resource`.
    pub fn below_ceiling(&self, resource: &str) -> u64 {
        let Some(ceiling) = self.site.ceiling().and_then(|ceiling| ceiling.stated(resource)) else { return u64::MAX };
        let sets = self.absent.values().flat_map(|tenancy| tenancy.sets.iter().zip(&tenancy.demand.pod_sets));
        let absent: i128 =
            sets.map(|(set, spec)| i128::from(spec.requests.get(resource)) * i128::from(set.count)).sum();
        let used = if self.is_empty { 0 } else { self.site.admitted.get(resource) - absent };
        clamp(i128::from(ceiling) - used)
    }

    pub fn over_ceiling(&self, demand: &Demand) -> Vec<Shortfall> {
        if self.site.ceiling().is_none_or(Resources::is_empty) {
            return Vec::new();
        }
        let total = demand.total();
        total
            .iter()
            .filter_map(|(resource, needed)| Shortfall::of(resource, needed, self.below_ceiling(resource)))
            .collect()
    }

    /// The first ResourceQuota that `demand` would exceed.
    ///
    /// The cluster's own figure misses the pods that are admitted but not created, and ours misses those that are
    /// created but not bound. The larger of the two counts no pod twice. The pods of absent tenants are not taken off,
    /// since the cluster's figure would fall only some time after they had gone.
    pub fn over_namespace_quota(&self, namespace: &str, demand: &Demand) -> Option<(&'a str, Vec<Shortfall>)> {
        let quotas = self.site.resource_quotas.get(namespace).filter(|_| !self.is_empty)?;
        let (mut wanted, mut withdrawn) = (NamespaceUse::default(), NamespaceUse::default());
        demand.pod_sets.iter().for_each(|set| wanted.add(&set.requests, &set.limits, set.count.into()));
        for (set, spec) in self.absent.values().flat_map(|tenancy| tenancy.sets.iter().zip(&tenancy.demand.pod_sets)) {
            if set.resident.namespace == namespace {
                withdrawn.add(&spec.requests, &spec.limits, set.awaited.into());
            }
        }
        let ours = self.site.occupancy.namespaces.get(namespace);
        quotas.values().find_map(|quota| {
            let shortfalls = quota.hard.iter().filter_map(|(key, hard)| {
                let used = clamp(ours.map_or(0, |ours| ours.get(key)) - withdrawn.get(key)).max(quota.used.get(key));
                Shortfall::of(key, clamp(wanted.get(key)), hard.saturating_sub(used))
            });
            Some((quota.name.as_str(), shortfalls.collect::<Vec<_>>())).filter(|(_, short)| !short.is_empty())
        })
    }

    fn vacate(&mut self, job: &JobKey, tenancy: &Tenancy, sign: i128) {
        let room = self.site.room();
        let mut give = |node: NodeId, resources: &Resources, times: u32, pods: u32| {
            let row = self.vacated.entry(node).or_insert_with(|| vec![0; room.columns().len()]);
            row[POD_COLUMN] += sign * i128::from(pods);
            for (resource, amount) in needed(resources) {
                if let Some(column) = room.column(resource) {
                    row[column] += sign * i128::from(amount) * i128::from(times);
                }
            }
        };
        self.site.pods_of(job).for_each(|pod| give(pod.node, &pod.size.requests, 1, 1));
        tenancy.unclaimed().for_each(|(node, unclaimed)| give(node, unclaimed, 1, 0));
        for (set, spec) in tenancy.sets.iter().zip(&tenancy.demand.pod_sets) {
            let open = set.slots.iter().filter(|slots| slots.open > 0);
            open.for_each(|slots| give(slots.node, &spec.requests, slots.open, slots.open));
        }
    }
}

/// Which pods a count has to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Only pods with anti-affinity or host ports can be selected.
    Repelling,
}

impl Shortfall {
    /// The shortfall, if there is one.
    pub(crate) fn of(resource: &str, needed: u64, available: u64) -> Option<Self> {
        (needed > available).then(|| Self { resource: resource.to_owned(), needed, available })
    }
}
