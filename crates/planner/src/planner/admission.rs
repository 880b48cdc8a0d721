//! Tries one job: each choice of flavors against quota, then against each cluster. Nothing here changes the ledger.

use std::collections::BTreeMap;

use super::Planner;
use super::time::Attempt;
use super::victims::Victims;
use crate::fit::{Hindrance, Placement, Refusal, Span, View};
use crate::fleet::{SiteId, SiteSet, Stop};
use crate::quota::{Books, LineId, QueueId};
use crate::waiting::{Effort, Gate, Group, Variant};
use crate::{FlavorFungibility, FlavorPreference, FlavorSearch, Reason};

/// What trying a variant costs, and what a search of one cluster's nodes adds.
pub(super) const VARIANT_EFFORT: Effort = 3;
pub(super) const PLACEMENT_EFFORT: Effort = 5;

pub enum Outcome {
    Admit(Offer),
    /// With what the search took.
    Preempt(Offer, Victims, Effort),
    Wait(Obstacles),
}

/// A way to admit a job.
pub struct Offer {
    pub variant: usize,
    pub placement: Placement,
}

/// Everything that a failed try ran into.
#[derive(Default)]
pub struct Obstacles {
    /// Unless `needs_review` is set, the job cannot be admitted before one of these opens.
    pub gates: Vec<Gate>,
    pub needs_review: bool,
    /// The search for victims did not look at every candidate.
    pub was_cut_short: bool,
    pub effort: Effort,
    /// What stood in the way of room or quota that is free now. No gate says when it no longer does.
    pub hindrance: Option<Hindrance>,
    /// Whether some variant got past quota.
    had_quota: bool,
    first_short_line: Option<LineId>,
}

impl Planner {
    /// Goes through the flavors as the queue's fungibility says.
    pub(super) fn try_job(&self, attempt: &Attempt) -> Outcome {
        let Attempt { group, queue, .. } = *attempt;
        let fungibility = self.fungibility(queue);
        let prefers_preempting = fungibility.preference == Some(FlavorPreference::PreemptionOverBorrowing);
        let books = self.quota.books();
        let mut obstacles = Obstacles::default();
        let mut by_borrowing = None;
        let mut by_preempting = Vec::new();

        for (index, variant) in group.route.variants.iter().enumerate() {
            let borrows = || variant.charge.iter().any(|part| books.would_borrow(queue, *part));
            match self.try_variant(attempt, index, &books, &mut obstacles) {
                Some(offer) if fungibility.when_can_borrow == FlavorSearch::TryNextFlavor && borrows() => {
                    by_borrowing.get_or_insert(offer);
                }
                Some(offer) => return Outcome::Admit(offer),
                None if by_borrowing.is_some() && !prefers_preempting => {}
                None if fungibility.when_can_preempt == FlavorSearch::TryNextFlavor => by_preempting.push(index),
                None => match self.try_preempting(attempt, index, &mut obstacles) {
                    Some((offer, victims)) => return Outcome::Preempt(offer, victims, obstacles.effort),
                    None => continue,
                },
            }
        }

        if by_borrowing.is_some() && !prefers_preempting {
            by_preempting.clear();
        }
        let preemption = by_preempting.into_iter().find_map(|it| self.try_preempting(attempt, it, &mut obstacles));
        match (preemption, by_borrowing) {
            (Some((offer, victims)), _) => Outcome::Preempt(offer, victims, obstacles.effort),
            (None, Some(offer)) => Outcome::Admit(offer),
            (None, None) => Outcome::Wait(obstacles),
        }
    }

    /// What keeps a job from starting with what is free now, if anything does.
    pub(super) fn obstacles_short_of_preempting(&self, attempt: &Attempt) -> Option<Obstacles> {
        let (books, mut obstacles) = (self.quota.books(), Obstacles::default());
        let mut variants = 0..attempt.group.route.variants.len();
        variants.all(|index| self.try_variant(attempt, index, &books, &mut obstacles).is_none()).then_some(obstacles)
    }

    /// Tries one choice of flavors with what is free now.
    pub(super) fn try_variant(
        &self,
        attempt: &Attempt,
        index: usize,
        books: &Books,
        obstacles: &mut Obstacles,
    ) -> Option<Offer> {
        let (group, variant) = (attempt.group, &attempt.group.route.variants[index]);
        obstacles.effort += VARIANT_EFFORT;
        if let Some((line, amount)) = books.first_short(&variant.charge) {
            obstacles.gates.push(Gate::Quota { line, amount });
            obstacles.first_short_line.get_or_insert(line);
            return None;
        }
        obstacles.had_quota = true;
        let span = self.span(attempt, variant, books);
        let placement = self.find_room(group, variant, group.sites(&self.fleet), &span, obstacles)?;
        // Quota over time is asked last, since a job that lacks room can sleep at a gate until there is some.
        let hindrance = self.quota_hindrance(attempt.queue, &variant.charge, &span, books);
        obstacles.hindrance = obstacles.hindrance.max(hindrance);
        hindrance.is_none().then_some(Offer { variant: index, placement })
    }

    /// The first cluster with room. Among clusters of one preference, nodes that exist beat nodes to be added.
    pub(super) fn find_room(
        &self,
        group: &Group,
        variant: &Variant,
        sites: &SiteSet,
        span: &Span,
        obstacles: &mut Obstacles,
    ) -> Option<Placement> {
        // Each cluster is put down to the first pod set that lacks room there, and most to the largest.
        let (mut for_largest, mut lacking) = (sites.clone(), BTreeMap::<usize, SiteSet>::new());
        let mut growing: Option<(i32, Placement)> = None;
        for stop in self.with_room_for_largest(group, variant, sites) {
            if growing.as_ref().is_some_and(|(preference, _)| *preference > stop.preference) {
                break;
            }
            for_largest.remove(stop.site);
            if let Some(set) = self.other_set_without_room(group, variant, stop) {
                lacking.entry(set).or_insert_with(|| self.fleet.no_sites()).insert(stop.site);
                continue;
            }
            obstacles.effort += PLACEMENT_EFFORT;
            let view = View::as_it_is(&self.fleet, stop.site).during(span);
            match view.place(variant.gang(&group.key)) {
                Ok(placement) if placement.nodes.is_some() => return Some(placement),
                Ok(placement) => drop(growing.get_or_insert((stop.preference, placement))),
                Err(Refusal::Nodes) if view.hindrance().is_some() => {
                    obstacles.hindrance = obstacles.hindrance.max(view.hindrance());
                }
                Err(refusal) => obstacles.add(group, stop.site, refusal),
            }
        }
        if let Some((_, placement)) = growing {
            return Some(placement);
        }
        let largest = group.largest_first.first().filter(|_| !for_largest.is_clear()).map(|set| (*set, for_largest));
        obstacles.gates.extend(largest.into_iter().chain(lacking).map(|(set, sites)| Gate::Room {
            kind: variant.kinds[set].id,
            pods: group.key.demand.pod_sets[set].count,
            sites,
        }));
        None
    }

    /// Whether a variant is within quota, and some cluster has room for each of its pod sets alone. This is quick.
    pub(super) fn is_promising(&self, group: &Group, variant: &Variant) -> bool {
        self.promising_sites(group, variant).next().is_some()
    }

    /// Whether [`Self::try_variant`] would succeed.
    pub(super) fn is_admissible(&self, group: &Group, variant: &Variant) -> bool {
        let gang = variant.gang(&group.key);
        self.promising_sites(group, variant).any(|site| View::as_it_is(&self.fleet, site).takes_with_vacancies(gang))
    }

    fn promising_sites<'a>(&'a self, group: &'a Group, variant: &'a Variant) -> impl Iterator<Item = SiteId> {
        let sites = self.quota.books().covers(&variant.charge).then(|| group.sites(&self.fleet));
        let stops = sites.into_iter().flat_map(|sites| self.with_room_for_largest(group, variant, sites));
        stops.filter(|stop| self.other_set_without_room(group, variant, *stop).is_none()).map(|stop| stop.site)
    }

    /// Whether a try could get as far as looking at the time. This is cheap, and errs towards yes.
    pub(super) fn could_start(&self, group: &Group, queue: QueueId) -> bool {
        self.preemption_policy(queue).is_some() || group.route.variants.iter().any(|it| self.is_promising(group, it))
    }

    /// Whether each pod set on its own has room on a cluster now.
    pub(super) fn has_vacancies(&self, group: &Group, variant: &Variant, site: SiteId) -> bool {
        let mut sets = group.key.demand.pod_sets.iter().zip(&variant.kinds).filter(|(set, _)| set.count > 0);
        sets.all(|(set, kind)| self.fleet.has_vacancies(site, kind.id, set.count))
    }

    pub(super) fn fungibility(&self, queue: QueueId) -> FlavorFungibility {
        self.quota.spec(queue).map(|spec| spec.flavor_fungibility).unwrap_or_default()
    }

    pub(super) fn fits_when_empty(&self, group: &Group) -> bool {
        self.where_it_fits_when_empty(group).is_some()
    }

    pub(super) fn where_it_fits_when_empty(&self, group: &Group) -> Option<SiteId> {
        let (idle, sites) = (self.quota.idle_books(), group.sites(&self.fleet));
        group.route.variants.iter().filter(|variant| idle.covers(&variant.charge)).find_map(|variant| {
            let mut sites = self.fleet.in_order(sites).map(|stop| stop.site);
            sites.find(|site| View::emptied(&self.fleet, *site).has_room_for(variant.gang(&group.key)))
        })
    }

    /// Sums up a failed try. What someone must mend comes before what time will.
    pub(super) fn reason_for(&self, group: &Group, obstacles: &Obstacles, fits_when_empty: bool) -> Reason {
        match obstacles.first_short_line {
            _ if group.sites(&self.fleet).is_clear() => {
                let sites = self.fleet.order().iter().map(|stop| stop.site);
                self.fleet.why_unusable(sites, &group.key.namespace, &group.key.demand)
            }
            _ if !fits_when_empty => Reason::NeverFitsNodes,
            _ if obstacles.hindrance == Some(Hindrance::Promise) => Reason::WouldDelayFirstJob,
            _ if obstacles.hindrance == Some(Hindrance::Reservation) => Reason::RoomReserved,
            Some(line) if !obstacles.had_quota => Reason::QuotaShort { queue: self.quota.owner_name(line).to_owned() },
            _ if obstacles.gates.iter().any(|gate| matches!(gate, Gate::NamespaceQuota(_))) => {
                Reason::NamespaceQuotaShort
            }
            _ if self.fits_but_for_holds(group) => Reason::RoomReserved,
            _ => Reason::NoRoom,
        }
    }

    /// Whether a job would fit if no room were withheld for a window.
    fn fits_but_for_holds(&self, group: &Group) -> bool {
        /// A reason is not worth a search of a whole large fleet.
        const CLUSTERS: usize = 2;
        if self.bookings.imminent.is_empty() {
            return false;
        }
        let holding =
            self.fleet.in_order(group.sites(&self.fleet)).filter(|it| !self.fleet[it.site].withholding.is_empty());
        holding.take(CLUSTERS).any(|stop| {
            let view = View::as_it_is(&self.fleet, stop.site).without_holds();
            group.route.variants.iter().any(|variant| view.has_room_for(variant.gang(&group.key)))
        })
    }

    /// The clusters of `sites` that are elastic, or have room for a job's largest pod set alone.
    fn with_room_for_largest<'a>(
        &'a self,
        group: &Group,
        variant: &Variant,
        sites: &'a SiteSet,
    ) -> impl Iterator<Item = Stop> + use<'a> {
        let need = |set: &usize| (variant.kinds[*set].id, group.key.demand.pod_sets[*set].count);
        let largest = group.largest_first.first().map(need);
        let with_room = largest.map(|(kind, pods)| self.fleet.with_vacancies(sites, kind, pods));
        let without_pods = largest.is_none().then(|| self.fleet.in_order(sites));
        with_room.into_iter().flatten().chain(without_pods.into_iter().flatten())
    }

    fn other_set_without_room(&self, group: &Group, variant: &Variant, stop: Stop) -> Option<usize> {
        let pods = |set: usize| group.key.demand.pod_sets[set].count;
        let mut others = group.largest_first.iter().copied().skip(1).filter(|_| !stop.is_elastic);
        others.find(|&set| !self.fleet.has_vacancies(stop.site, variant.kinds[set].id, pods(set)))
    }
}

impl Outcome {
    /// What the try took. An admission is never rationed, and counts as nothing.
    pub fn effort(&self) -> Effort {
        match self {
            Self::Admit(_) => 0,
            Self::Preempt(.., effort) | Self::Wait(Obstacles { effort, .. }) => *effort,
        }
    }
}

impl Obstacles {
    fn add(&mut self, group: &Group, site: SiteId, refusal: Refusal) {
        match refusal {
            Refusal::NamespaceQuota(..) => self.gates.push(Gate::NamespaceQuota(group.key.namespace.clone())),
            Refusal::Ceiling(shortfalls) => {
                let gates =
                    shortfalls.into_iter().map(|it| Gate::Ceiling { site, resource: it.resource, amount: it.needed });
                self.gates.extend(gates.take(1));
            }
            // Each pod set has room, but not all together or not beside their neighbours. No gate says when they will.
            Refusal::Nodes => self.needs_review = true,
        }
    }
}
