//! Whether one job fits one cluster, and on which nodes. Admission, preemption and explanations all ask here.
//!
//! Pods are pinned to the nodes that are chosen, so a choice must be one that kube-scheduler accepts.

mod board;
mod misfit;
mod neighbours;
mod span;
mod view;

use self::board::Board;
pub use self::neighbours::Neighbours;
pub use self::span::{Hindrance, Promise, Span};
pub use self::view::View;
use crate::fleet::room::Request;
use crate::fleet::{NodeId, PodKind, SiteId, Tracked};
use crate::{ClusterVerdict, Demand, JobKey, Misfit, Shortfall};

/// A job's pods, with their flavors chosen.
#[derive(Clone, Copy)]
pub struct Gang<'a> {
    pub namespace: &'a str,
    pub demand: &'a Demand,
    /// By pod set.
    pub kinds: &'a [Tracked],
}

/// By pod set, how many pods go on each node.
pub type Nodes = Vec<Vec<(NodeId, u32)>>;

/// Where a job's pods go.
#[derive(Clone)]
pub struct Placement {
    pub site: SiteId,
    /// `None` where an autoscaler has yet to add the nodes.
    pub nodes: Option<Nodes>,
}

/// Why a cluster cannot take a job now.
pub enum Refusal<'a> {
    NamespaceQuota(&'a str, Vec<Shortfall>),
    Ceiling(Vec<Shortfall>),
    Nodes,
}

impl<'a> Gang<'a> {
    fn kind(&self, set: usize) -> &'a PodKind {
        &self.kinds[set].kind
    }
}

impl<'a> View<'a> {
    pub fn place(&self, gang: Gang) -> Result<Placement, Refusal<'a>> {
        self.check_limits(gang)?;
        let is_elastic = self.site.ceiling().is_some();
        // Pods that wait for new nodes will take whatever room appears, so none can be promised until they are bound.
        let is_contested = is_elastic && self.site.unplaced > 0;
        let nodes = if is_contested { None } else { self.seat(gang) };
        if nodes.is_none() && !is_elastic {
            return Err(Refusal::Nodes);
        }
        Ok(Placement { site: self.id, nodes })
    }

    /// Finds nodes that exist for every pod, whatever the namespace's quota or the cluster's ceiling say.
    pub fn seat(&self, gang: Gang) -> Option<Nodes> {
        Board::new(self, gang, None).solve()
    }

    /// Why [`Self::seat`] fails.
    pub fn misfit(&self, gang: Gang) -> Option<Misfit> {
        misfit::describe(self, gang)
    }

    /// Whether an earlier placement is still good.
    pub fn confirms(&self, gang: Gang, placement: &Placement) -> bool {
        self.check_limits(gang).is_ok()
            && match &placement.nodes {
                Some(nodes) => Board::new(self, gang, Some(nodes)).solve().is_some(),
                None => self.site.ceiling().is_some(),
            }
    }

    /// Whether [`Self::place`] would succeed.
    pub fn has_room_for(&self, gang: Gang) -> bool {
        (self.site.ceiling().is_some() || self.has_vacancies(gang)) && self.takes_with_vacancies(gang)
    }

    /// As [`Self::has_room_for`], given that each pod set has room alone. For a job of like pods, that is nearly all.
    pub fn takes_with_vacancies(&self, gang: Gang) -> bool {
        if self.site.ceiling().is_some() || (gang.kinds.len() == 1 && Neighbours::are_moot(self, gang)) {
            return self.check_limits(gang).is_ok();
        }
        self.place(gang).is_ok()
    }

    /// Whether each pod set has room alone.
    pub fn has_vacancies(&self, gang: Gang) -> bool {
        gang.demand.pod_sets.iter().enumerate().all(|(index, set)| self.vacancies(gang, index) >= set.count.into())
    }

    /// How many pods of a set have room, rules between pods aside. Counting stops once there are enough.
    pub fn vacancies(&self, gang: Gang, set: usize) -> u64 {
        let Some(request) = self.site.room().request(&gang.kind(set).requests) else { return 0 };
        let (mut nodes, mut found) = (self.likely_nodes(&request), 0);
        while found < gang.demand.pod_sets[set].count.into()
            && let Some(node) = nodes.next()
        {
            found += u64::from(self.vacancies_on(node, gang.kind(set), &request));
        }
        found
    }

    /// Supposes that `job` has left, and returns how many [`Self::vacancies`] that adds.
    pub fn remove_for(&mut self, job: &JobKey, gang: Gang, set: usize) -> u64 {
        let (kind, nodes) = (gang.kind(set), self.site.nodes_of(job));
        let request = self.site.room().request(&kind.requests);
        let count = |view: &Self| -> u64 {
            let on = |node: &NodeId| request.as_ref().map_or(0, |request| view.vacancies_on(*node, kind, request));
            nodes.iter().map(on).map(u64::from).sum()
        };
        let before = count(self);
        self.remove(job);
        count(self) - before
    }

    fn vacancies_on(&self, node: NodeId, kind: &PodKind, request: &Request) -> u32 {
        kind.vacancies(self.site.nodes.get(node), request, |column| self.free(node, column))
    }

    /// The outcome of [`Self::place`], with its figures.
    pub fn verdict(&self, gang: Gang) -> ClusterVerdict {
        match self.place(gang) {
            Ok(Placement { nodes: Some(_), .. }) => ClusterVerdict::Fits,
            Ok(Placement { nodes: None, .. }) => ClusterVerdict::WouldGrow,
            Err(Refusal::NamespaceQuota(name, shortfalls)) => {
                ClusterVerdict::NamespaceQuota { name: name.to_owned(), shortfalls }
            }
            Err(Refusal::Ceiling(shortfalls)) => ClusterVerdict::Ceiling(shortfalls),
            Err(Refusal::Nodes) => self.misfit(gang).map_or(ClusterVerdict::Fits, ClusterVerdict::NoFit),
        }
    }

    fn check_limits(&self, gang: Gang) -> Result<(), Refusal<'a>> {
        if let Some((name, shortfalls)) = self.over_namespace_quota(gang.namespace, gang.demand) {
            return Err(Refusal::NamespaceQuota(name, shortfalls));
        }
        match self.over_ceiling(gang.demand) {
            shortfalls if shortfalls.is_empty() => Ok(()),
            shortfalls => Err(Refusal::Ceiling(shortfalls)),
        }
    }
}
