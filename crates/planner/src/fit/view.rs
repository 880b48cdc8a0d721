//! A cluster as it is, or as it would be. Questions of "what if" are asked of a view, and change nothing.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::span::Outlook;
use crate::fleet::plots::{Departures, Row};
use crate::fleet::room::Request;
use crate::fleet::{Fleet, NamespaceUse, NodeId, Resident, Scope, Site, SiteId, Tenancy};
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
    pub(super) vacated: BTreeMap<NodeId, Row>,
    /// The jobs that are taken to have come, with what they take. That is deducted in `vacated`.
    pub(super) guests: FxHashMap<NodeId, Departures>,
    pub(super) outlook: Option<Outlook>,
    /// Room that is withheld for a reservation just now counts as free.
    pub(super) lifts_holds: bool,
    /// If set, this is all that is free.
    limits: Option<BTreeMap<NodeId, Row>>,
}

impl<'a> View<'a> {
    pub fn as_it_is(fleet: &'a Fleet, id: SiteId) -> Self {
        let (is_empty, absent, vacated, guests, outlook, lifts_holds, limits) = Default::default();
        Self { fleet, id, site: &fleet[id], is_empty, absent, vacated, guests, outlook, lifts_holds, limits }
    }

    /// A cluster on which exactly `free` is free.
    pub fn limited_to(fleet: &'a Fleet, id: SiteId, free: BTreeMap<NodeId, Row>) -> Self {
        Self { limits: Some(free), ..Self::as_it_is(fleet, id) }
    }

    /// The same, with no pod to be near to or to keep away from.
    pub fn without_pods(self) -> Self {
        Self { is_empty: true, ..self }
    }

    /// The same, as if no reservation were open or about to be.
    pub fn without_holds(self) -> Self {
        Self { lifts_holds: true, ..self }
    }

    /// Whether just that is free which the cluster's index says.
    pub(super) fn is_plain(&self) -> bool {
        self.vacated.is_empty()
            && self.outlook.is_none()
            && self.limits.is_none()
            && !self.is_empty
            && !self.lifts_holds
    }

    pub fn is_absent(&self, job: &JobKey) -> bool {
        self.absent.contains_key(job)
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
        let room = self.site.room();
        let at_first = match (&self.limits, self.vacated.get(&node)) {
            (Some(limits), _) => limits.get(&node).map_or(0, |row| clamp(row[column])),
            _ if self.is_empty => room.offered(node, column),
            _ if self.lifts_holds => clamp(self.balance(node, column)),
            (_, Some(row)) => clamp(room.balance(node, column) - room.withheld(node, column) + row[column]),
            (_, None) => room.free(node, column),
        };
        match &self.outlook {
            Some(outlook) if at_first > 0 => at_first.min(clamp(self.allowance(outlook, node, column))),
            _ => at_first,
        }
    }

    /// Every node with room for `request`, among a few others.
    pub fn likely_nodes<'b>(&'b self, request: &'b Request) -> Box<dyn Iterator<Item = NodeId> + 'b> {
        if let Some(limits) = &self.limits {
            return Box::new(limits.keys().copied());
        }
        if self.is_empty {
            return Box::new(self.site.nodes.iter().map(|(id, _)| id));
        }
        let untouched = self.site.room().fitting(request).filter(|node| !self.vacated.contains_key(node));
        if !self.lifts_holds {
            return Box::new(untouched.chain(self.vacated.keys().copied()));
        }
        let held = &self.site.withholding;
        let others = untouched.chain(self.vacated.keys().copied()).filter(|node| !held.contains(node));
        Box::new(others.chain(held.iter().copied()))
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
        let mut found = false;
        for (resident, nodes) in self.site.occupancy.residents(scope) {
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
        self.outlook.iter_mut().for_each(Outlook::forget);
        for on_node in self.site.footprint(job, tenancy).chunk_by(|a, b| a.node == b.node) {
            let row = self.vacated.entry(on_node[0].node).or_insert_with(|| self.site.empty_row());
            on_node.iter().for_each(|part| row[part.column] += sign * part.amount);
        }
    }
}

impl Shortfall {
    /// The shortfall, if there is one.
    pub(crate) fn of(resource: &str, needed: u64, available: u64) -> Option<Self> {
        (needed > available).then(|| Self { resource: resource.to_owned(), needed, available })
    }
}
