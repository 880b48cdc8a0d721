//! The clusters, their nodes, and what is on them. It knows nothing of quota or of waiting jobs.

mod kind;
mod nodes;
mod occupancy;
pub mod plots;
pub mod room;
mod sieves;
mod site;
mod stay;
mod storage;
mod tenancy;
mod vacancies;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::Index;

use fixedbitset::FixedBitSet;

pub use self::kind::{NodeRules, PodKind, barring_taint};
pub use self::nodes::{Domains, NodeId, Nodes};
pub use self::occupancy::{NamespaceUse, Occupancy, Resident, Scope};
pub use self::room::Room;
pub use self::site::{BoundPod, Site};
pub use self::stay::{Stay, gone_by, label};
pub use self::storage::{Reach, Storage};
pub use self::tenancy::{Footprint, SetTenancy, Tenancy};
use self::vacancies::Vacancies;
pub use self::vacancies::{KindId, Tracked};
use crate::{ClusterName, Demand, Labels};

pub type SiteId = usize;
pub type SiteSet = FixedBitSet;

#[derive(Default)]
pub struct Fleet {
    sites: Vec<Site>,
    ids: HashMap<ClusterName, SiteId>,
    order: Vec<Stop>,
    /// The sites with freed nodes that `vacancies` has not heard of.
    unreported: BTreeSet<SiteId>,
    /// The sites on whose reserved nodes something has changed.
    stirred: BTreeSet<SiteId>,
    vacancies: Vacancies,
    /// The labels of the hub's namespaces.
    pub namespaces: HashMap<String, Labels>,
}

/// A cluster's place in the order in which they are tried.
#[derive(Clone, Copy)]
pub struct Stop {
    pub site: SiteId,
    pub preference: i32,
    pub is_elastic: bool,
}

/// Room that has come free: up to `pods` pods of `kind` may now fit `site`.
pub struct Opening {
    pub site: SiteId,
    pub kind: KindId,
    pub pods: u32,
}

impl Fleet {
    pub fn find(&self, name: &ClusterName) -> Option<SiteId> {
        self.ids.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &ClusterName) -> SiteId {
        self.find(name).unwrap_or_else(|| {
            self.ids.insert(name.clone(), self.sites.len());
            self.sites.push(Site::new(name.clone()));
            self.vacancies.add_site();
            self.sites.len() - 1
        })
    }

    /// The only way to change a site. It leaves the index of its room up to date.
    pub fn change<T>(&mut self, id: SiteId, change: impl FnOnce(&mut Site) -> T) -> T {
        let site = &mut self.sites[id];
        let outcome = change(site);
        site.nodes.take_changed().into_iter().for_each(|node| self.vacancies.sieves.review(id, &site.nodes, node));
        site.review_plots();
        site.occupancy.room.commit();
        if !site.stirred.is_empty() {
            self.stirred.insert(id);
        }
        if site.room().has_freed() {
            self.unreported.insert(id);
        }
        outcome
    }

    /// Sorts the clusters by preference, then name. Filling them in a fixed order keeps the last free for large jobs.
    pub fn reorder(&mut self) {
        let stops = self.sites.iter().enumerate().filter_map(|(site, Site { cluster, .. })| {
            cluster.as_ref().map(|it| Stop { site, preference: it.preference, is_elastic: it.elastic.is_some() })
        });
        self.order = stops.collect();
        self.order.sort_by_key(|stop| (Reverse(stop.preference), &self.sites[stop.site].name));
    }

    pub fn order(&self) -> &[Stop] {
        &self.order
    }

    /// The clusters of `sites`, in the order in which they are tried.
    pub fn in_order<'a>(&'a self, sites: &'a SiteSet) -> impl Iterator<Item = Stop> + 'a {
        self.order.iter().copied().filter(|stop| sites.contains(stop.site))
    }

    pub fn no_sites(&self) -> SiteSet {
        SiteSet::with_capacity(self.sites.len())
    }

    /// The clusters that a job could run on if they had room.
    pub fn usable_by(&self, namespace: &str, demand: &Demand) -> SiteSet {
        let mut usable = self.no_sites();
        usable.extend((0..self.sites.len()).filter(|id| self.exclusion(*id, namespace, demand).is_none()));
        usable
    }

    pub fn namespace_labels(&self, namespace: &str) -> &Labels {
        static NONE: Labels = Labels::new();
        self.namespaces.get(namespace).unwrap_or(&NONE)
    }

    pub fn track(&mut self, kind: PodKind) -> Tracked {
        self.vacancies.track(kind)
    }

    /// The nodes of `site` that a kind may run on, unless it is loose.
    pub fn allowed_nodes(&self, site: SiteId, kind: &Tracked) -> Option<&FixedBitSet> {
        Some(self.vacancies.sieves.passed(kind.sieve?, site, &self[site].nodes))
    }

    /// Whether the nodes of `site` have room for `pods` pods of `kind`, rules between pods aside.
    pub fn has_vacancies(&self, site: SiteId, kind: KindId, pods: u32) -> bool {
        self.may_have(kind, pods)(site) && self.vacancies.count(kind, site, &self[site], pods) >= pods
    }

    /// How many such pods have room, unless the kind is loose. Counting stops once there are `enough`.
    pub fn count_vacancies(&self, site: SiteId, kind: &Tracked, enough: u32) -> Option<u32> {
        kind.sieve?;
        Some(if self.may_have(kind.id, 1)(site) { self.vacancies.count(kind.id, site, &self[site], enough) } else { 0 })
    }

    /// The clusters of `sites` that are elastic or have such vacancies, in the order in which they are tried.
    pub fn with_vacancies<'a>(
        &'a self,
        sites: &'a SiteSet,
        kind: KindId,
        pods: u32,
    ) -> impl Iterator<Item = Stop> + 'a {
        let may_have = self.may_have(kind, pods);
        let likely = self.order.iter().copied().filter(move |stop| may_have(stop.site) || stop.is_elastic);
        likely.filter(move |&Stop { site, is_elastic, .. }| {
            sites.contains(site) && (is_elastic || self.vacancies.count(kind, site, &self[site], pods) >= pods)
        })
    }

    /// A test that fails for the sites on which `pods` pods of `kind` are known not to fit.
    fn may_have(&self, kind: KindId, pods: u32) -> impl Fn(SiteId) -> bool + '_ {
        let (may_have, is_current) = (self.vacancies.may_have(kind, pods), self.unreported.is_empty());
        move |site| may_have(site) || (!is_current && self.unreported.contains(&site))
    }

    /// The reserved nodes on which something has changed since the last call.
    pub fn take_stirred_plots(&mut self) -> Vec<(SiteId, NodeId)> {
        let mut plots = Vec::new();
        while let Some(site) = self.stirred.pop_first() {
            plots.extend(std::mem::take(&mut self.sites[site].stirred).into_iter().map(|node| (site, node)));
        }
        plots
    }

    /// What has come free since the last call, wherever [`Self::has_vacancies`] has said no.
    pub fn take_openings(&mut self) -> Vec<Opening> {
        let mut openings = Vec::new();
        while let Some(site) = self.unreported.pop_first() {
            let freed = self.sites[site].occupancy.room.take_freed();
            let raised = self.vacancies.raise(site, &self.sites[site], &freed);
            openings.extend(raised.into_iter().map(|(kind, pods)| Opening { site, kind, pods }));
        }
        openings
    }
}

impl Index<SiteId> for Fleet {
    type Output = Site;

    fn index(&self, id: SiteId) -> &Site {
        &self.sites[id]
    }
}
