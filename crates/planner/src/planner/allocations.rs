//! Questions about running jobs.

use super::Planner;
use crate::fleet::barring_taint;
use crate::running::Holding;
use crate::{Allocation, ClusterName, Eviction, JobKey, PodSet};

struct OpenSlots<'a> {
    node: &'a str,
    open: u32,
    is_usable: bool,
}

impl Planner {
    /// What a job has been granted or restored with.
    pub fn allocation(&self, job: &JobKey) -> Option<&Allocation> {
        Some(&self.running.get(job)?.allocation)
    }

    /// Why a running job has been chosen to stop, if it has.
    pub fn preemption(&self, job: &JobKey) -> Option<&Eviction> {
        self.running.get(job)?.eviction.as_ref()
    }

    /// The planned slots of a pod set that no bound pod fills, by node. Nodes that cannot take the pod are left out.
    pub fn open_slots(&self, job: &JobKey, pod_set: usize) -> Vec<(String, u32)> {
        let slots = self.running.get(job).into_iter().flat_map(|holding| self.slots(holding, pod_set));
        slots.filter(|slots| slots.is_usable).map(|slots| (slots.node.to_owned(), slots.open)).collect()
    }

    /// Whether a running job still expects a pod on a node that is gone, unusable or newly tainted against it.
    pub fn is_stranded(&self, job: &JobKey) -> bool {
        self.running.get(job).is_some_and(|holding| self.stranded_nodes(holding).next().is_some())
    }

    /// The jobs that are [stranded](Self::is_stranded) by one node.
    pub fn stranded_on(&self, cluster: &ClusterName, node: &str) -> Vec<JobKey> {
        let Some(site) = self.fleet.find(cluster).map(|id| &self.fleet[id]) else { return Vec::new() };
        let is_plainly_usable = |id| site.nodes.get(id).is_some_and(|node| node.is_usable() && node.taints.is_empty());
        let expecting =
            site.nodes.id(node).filter(|id| !is_plainly_usable(*id)).into_iter().flat_map(|id| site.expected_on(id));
        let is_stranded =
            |job: &&JobKey| self.running.get(job).is_some_and(|it| self.stranded_nodes(it).any(|name| name == node));
        expecting.filter(is_stranded).cloned().collect()
    }

    /// Whether a running job draws on quota that is overdrawn, or was given a node that has too little for all on it.
    pub fn is_overbooked(&self, job: &JobKey) -> bool {
        let Some(holding) = self.running.get(job) else { return false };
        let (books, view) = (self.quota.admitted_books(), self.without_claims(holding.site));
        let (nodes, room) = (&view.site.nodes, view.site.room());
        let is_over = |name: &str, set: &PodSet| {
            let Some(node) = nodes.id(name).filter(|id| nodes.get(*id).is_some()) else { return false };
            room.request(&set.requests).is_none_or(|it| it.iter().any(|(column, _)| view.balance(node, *column) < 0))
        };
        let mut sets = holding.allocation.pod_sets.iter().zip(&holding.job.demand.pod_sets);
        holding.charge.iter().any(|(line, _)| books.available(*line) < 0)
            || sets.any(|(planned, set)| planned.nodes.iter().any(|(name, _)| is_over(name, set)))
    }

    fn stranded_nodes<'a>(&'a self, holding: &'a Holding) -> impl Iterator<Item = &'a str> {
        let slots = (0..holding.counts.len()).flat_map(|set| self.slots(holding, set));
        slots.filter(|slots| !slots.is_usable).map(|slots| slots.node)
    }

    fn slots<'a>(&'a self, holding: &'a Holding, set: usize) -> Vec<OpenSlots<'a>> {
        let site = &self.fleet[holding.site];
        let Some(tenancy) = site.tenants.get(&holding.job.key).and_then(|it| it.sets.get(set)) else {
            return Vec::new();
        };
        let own = &holding.job.demand.pod_sets[set].constraints.tolerations;
        let (_, added) =
            holding.allocation.pod_sets.get(set).map(|it| self.quota.config.additions(it)).unwrap_or_default();
        let open = tenancy.slots.iter().filter(|slots| slots.open > 0).map(|slots| OpenSlots {
            node: site.nodes.name(slots.node),
            open: slots.open,
            is_usable: site.nodes.get(slots.node).is_some_and(|node| {
                node.is_usable() && barring_taint(&node.taints, own.iter().chain(&added)).is_none()
            }),
        });
        open.collect()
    }
}
