//! Whether one job fits one cluster, and on which nodes. Admission, preemption and explanations all ask here.
//!
//! Pods are pinned to the nodes that are chosen, so a choice must be one that kube-scheduler accepts.

mod board;
mod misfit;
mod neighbours;
mod span;
mod view;

use fixedbitset::FixedBitSet;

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

/// One pod of a set, as one cluster sees it.
struct Applicant<'a> {
    kind: &'a PodKind,
    request: Request,
    /// The nodes that its rules allow, if that is remembered.
    allowed: Option<&'a FixedBitSet>,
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
        self.check_limits(gang).is_ok()
            && (self.site.ceiling().is_some()
                || (gang.kinds.len() == 1 && Neighbours::are_moot(self, gang))
                || Board::has_solution(self, gang))
    }

    /// Whether each pod set has room alone.
    pub fn has_vacancies(&self, gang: Gang) -> bool {
        gang.demand.pod_sets.iter().enumerate().all(|(index, set)| self.vacancies(gang, index) >= set.count.into())
    }

    /// How many pods of a set have room, rules between pods aside. Counting stops once there are enough.
    pub fn vacancies(&self, gang: Gang, set: usize) -> u64 {
        let enough = gang.demand.pod_sets[set].count;
        if self.is_plain()
            && let Some(found) = self.fleet.count_vacancies(self.id, &gang.kinds[set], enough)
        {
            return found.into();
        }
        let Some(pod) = self.applicant(gang, set) else { return 0 };
        let (mut nodes, mut found) = (self.likely_nodes(&pod.request), 0);
        while found < enough.into()
            && let Some(node) = nodes.next()
        {
            found += u64::from(self.vacancies_on(node, &pod));
        }
        found
    }

    /// Supposes that `job` has left, and returns how many [`Self::vacancies`] that adds.
    pub fn remove_for(&mut self, job: &JobKey, gang: Gang, set: usize) -> u64 {
        let (pod, site) = (self.applicant(gang, set), self.site);
        let footprint = site.tenants.get(job).map_or(&[][..], |tenancy| site.footprint(job, tenancy));
        let count = |view: &Self| -> u64 {
            let on = |node: NodeId| pod.as_ref().map_or(0, |pod| view.vacancies_on(node, pod));
            footprint.chunk_by(|a, b| a.node == b.node).map(|parts| u64::from(on(parts[0].node))).sum()
        };
        let before = count(self);
        self.remove(job);
        count(self) - before
    }

    /// `None` if the pod needs something that no node here has.
    fn applicant<'b>(&self, gang: Gang<'b>, set: usize) -> Option<Applicant<'b>>
    where
        'a: 'b,
    {
        let (kind, allowed) = (gang.kind(set), self.fleet.allowed_nodes(self.id, &gang.kinds[set]));
        Some(Applicant { kind, request: self.site.room().request(&kind.requests)?, allowed })
    }

    fn vacancies_on(&self, node: NodeId, Applicant { kind, request, allowed }: &Applicant) -> u32 {
        let accepts = || self.site.nodes.get(node).is_some_and(|node| kind.rules.accepts(self.id, node));
        let is_allowed = allowed.map_or_else(accepts, |allowed| allowed.contains(node));
        if is_allowed { kind.vacancies(request, |column| self.free(node, column)) } else { 0 }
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
