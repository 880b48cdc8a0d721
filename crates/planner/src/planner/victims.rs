//! Chooses whom to preempt: whole jobs, none that could be spared, and only if the preemptor then fits both its quota
//! and real nodes.
//!
//! Jobs that are stopping anyway count as gone from the start, so nobody is preempted for a need that is already met.
//! A first search looks only at the likeliest candidates. The full search is made under review, where it is rationed.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use super::admission::{Obstacles, Offer, PLACEMENT_EFFORT};
use super::rights::{Candidate, Preemptor, Right};
use super::time::Attempt;
use crate::fit::{Gang, Placement, View};
use crate::fleet::SiteId;
use crate::quota::Books;
use crate::running::Holding;
use crate::waiting::{Effort, Group, Variant};
use crate::{JobKey, PreemptionReason};

/// How many sets of victims that make room may turn out to break the rules before the search gives up.
const FALSE_LEADS: usize = 4;

/// How many candidates of other queues, and of its own, a job considers when it is not under review.
const QUICK_CANDIDATES: usize = 32;
/// What it costs to consider one candidate.
pub const CANDIDATE_EFFORT: Effort = 2;

/// The jobs to wait for. One without a reason is stopping already.
pub type Victims = Vec<(JobKey, Option<PreemptionReason>)>;

/// An index into a search's `jobs`.
type Index = usize;

struct Search<'a> {
    preemptor: &'a Preemptor<'a>,
    right: Right,
    group: &'a Group,
    variant: &'a Variant,
    /// The jobs that are stopping, then the candidates in the order in which they should go.
    jobs: Vec<(&'a Holding, Option<PreemptionReason>)>,
    stopping: usize,
    /// With the stopping jobs taken off.
    books: Books<'a>,
    effort: Effort,
    /// Whether the right turned out not to cover a candidate.
    was_refused: Cell<bool>,
}

/// Victims with whom the job fits, though perhaps more than it needs.
struct Solution {
    placement: Placement,
    victims: Vec<Index>,
    /// Those without whom it has no room. They are sorted.
    for_room: Vec<Index>,
}

/// The victims gathered so far on one cluster.
struct Clearing<'a> {
    view: View<'a>,
    victims: Vec<Index>,
    /// How many pods of the job's largest set now have room.
    vacancies: u64,
    /// How many victims there were when the job was last tried here.
    tried_with: usize,
}

impl Planner {
    pub(super) fn try_preempting(
        &self,
        attempt: &Attempt,
        index: usize,
        obstacles: &mut Obstacles,
    ) -> Option<(Offer, Victims)> {
        let Attempt { rank, group, queue, heads, .. } = *attempt;
        let (job, variant) = (&*rank.job, &group.route.variants[index]);
        // In a backfill queue, whom to preempt is for the first job to say.
        let is_behind = heads.get(queue).is_some_and(|first| first.binds(rank, queue));
        let policy = self.preemption_policy(queue).filter(|_| !is_behind)?;
        obstacles.needs_review = true;
        if group.fits_when_empty == Some(false) {
            return None;
        }
        let most = if group.is_under_review { usize::MAX } else { QUICK_CANDIDATES };
        let span = self.span(attempt, variant, &self.quota.books());
        let books = self.at_their_tightest(self.quota.books(), queue, &variant.charge, &span);
        let preemptor =
            Preemptor { planner: self, job, queue, charge: &variant.charge, policy, most, span: &span, books: &books };
        let mut was_fair_enough = false;
        preemptor.rights(&books).into_iter().find_map(|right| {
            // The looser test of fairness can do better only where the stricter one turned a victim down.
            if matches!(right, Right::FairAtPresent) && was_fair_enough {
                return None;
            }
            let candidates = preemptor.candidates(right, &books);
            obstacles.effort += 1 + CANDIDATE_EFFORT * candidates.len() as Effort;
            obstacles.was_cut_short |= candidates.len() >= most;
            if candidates.is_empty() {
                return None;
            }
            let mut search = Search::new(&preemptor, right, group, variant, candidates);
            let found = search.run();
            was_fair_enough = matches!(right, Right::FairAfterwards) && !search.was_refused.get();
            obstacles.effort += search.effort;
            let (placement, victims) = found.filter(|(_, victims)| !victims.is_empty())?;
            let victims = victims.into_iter().map(|it| (search.jobs[it].0.job.key.clone(), search.jobs[it].1));
            Some((Offer { variant: index, placement }, victims.collect()))
        })
    }
}

impl<'a> Search<'a> {
    fn new(
        preemptor: &'a Preemptor<'a>,
        right: Right,
        group: &'a Group,
        variant: &'a Variant,
        candidates: Vec<Candidate<'a>>,
    ) -> Self {
        let Planner { quota, fleet, running, .. } = preemptor.planner;
        let cohort = &quota.accounts[quota.root(preemptor.queue)].subtree;
        let is_ours =
            |it: &&Holding| it.queue.is_some_and(|queue| cohort.contains(&queue)) && fleet[it.site].is_reachable();
        let mut jobs: Vec<_> = running.stopping().filter(is_ours).map(|holding| (holding, None)).collect();
        let (stopping, mut books) = (jobs.len(), preemptor.books.clone());
        jobs.iter().for_each(|(holding, _)| books.remove(&holding.charge));
        jobs.extend(candidates.iter().filter(|it| !it.holding.is_stopping).map(|it| (it.holding, Some(it.reason))));
        Self { preemptor, right, group, variant, jobs, stopping, books, effort: 0, was_refused: Cell::new(false) }
    }

    fn run(&mut self) -> Option<(Placement, Vec<Index>)> {
        let for_quota = self.complete(Vec::new()).ok()?;
        let Solution { placement, victims, for_room } = match self.place_without(&for_quota) {
            Some(placement) => Solution { placement, victims: for_quota, for_room: Vec::new() },
            None => self.make_room()?,
        };
        self.effort += PLACEMENT_EFFORT * victims.len() as Effort;
        // A victim that was added for its quota may be the very pod that the job has to be near.
        let is_good = self.view(placement.site, &victims).confirms(self.gang(), &placement);
        // Once others go for their quota as well, even a victim that made room might be spared.
        let settled = if victims.len() == for_room.len() { for_room } else { Vec::new() };
        let found =
            is_good.then(|| self.spare_the_rest(placement, (0..self.stopping).chain(victims).collect(), &settled));
        found.filter(|(placement, victims)| self.outlasts_the_stopping(placement, victims))
    }

    /// Whether `placement` still holds when every job that is stopping has gone, in any cohort. One of those may be
    /// the very pod that the job has to be near.
    fn outlasts_the_stopping(&self, placement: &Placement, victims: &[Index]) -> bool {
        let chosen = victims.iter().filter(|index| **index >= self.stopping).map(|index| self.jobs[*index].0);
        let gone = self.preemptor.planner.running.stopping().chain(chosen);
        self.view_without(placement.site, gone).confirms(self.gang(), placement)
    }

    /// Adds to `victims` until the quota fits. The error is the one of them that the rules protect, if that is why not.
    fn complete(&self, mut victims: Vec<Index>) -> Result<Vec<Index>, Option<Index>> {
        let (preemptor, mut books) = (self.preemptor, self.books.clone());
        let take = |index: Index, books: &mut Books| {
            let holding = self.jobs[index].0;
            let is_covered = preemptor.may_take(self.right, holding, books);
            if is_covered {
                books.remove(&holding.charge);
            } else {
                self.was_refused.set(true);
            }
            is_covered
        };
        if let Some(protected) = victims.iter().find(|index| !take(**index, &mut books)) {
            return Err(Some(*protected));
        }

        let lines = &preemptor.planner.quota.lines;
        let given: BTreeSet<Index> = victims.iter().copied().collect();
        let mut rest = (self.stopping..self.jobs.len()).filter(|index| !given.contains(index));
        loop {
            let lacking = preemptor.lacking(self.right, &books);
            if lacking.is_empty() {
                victims.sort_unstable();
                return Ok(victims);
            }
            let is_wanted = |line: usize| lacking.iter().any(|lacking| lines[*lacking].root == lines[line].root);
            let helps = |index: Index| self.jobs[index].0.charge.iter().any(|(line, _)| is_wanted(*line));
            victims.push(rest.find(|index| helps(*index) && take(*index, &mut books)).ok_or(None)?);
        }
    }

    /// Where the job fits once `victims` have gone. A cluster that they leave comes first.
    fn place_without(&mut self, victims: &[Index]) -> Option<Placement> {
        let planner = self.preemptor.planner;
        let freed: BTreeSet<SiteId> =
            (0..self.stopping).chain(victims.iter().copied()).map(|it| self.jobs[it].0.site).collect();
        self.effort += PLACEMENT_EFFORT * freed.len() as Effort;
        let mut stops =
            planner.fleet.in_order(self.group.sites(&planner.fleet)).filter(|stop| freed.contains(&stop.site));
        let where_victims_ran = stops.find_map(|stop| self.view(stop.site, victims).place(self.gang()).ok());
        where_victims_ran.or_else(|| {
            let mut others = self.group.sites(&planner.fleet).clone();
            others.difference_with(&freed.iter().copied().collect());
            planner.find_room(self.group, self.variant, &others, self.preemptor.span, &mut Obstacles::default())
        })
    }

    /// Takes the candidates in order, each on its own cluster, until one cluster has room.
    fn make_room(&mut self) -> Option<Solution> {
        let sites = self.group.sites(&self.preemptor.planner.fleet);
        let mut useful: Vec<Index> =
            (self.stopping..self.jobs.len()).filter(|it| sites.contains(self.jobs[*it].0.site)).collect();
        let (mut books, listed) = (self.books.clone(), useful.len());
        useful.retain(|index| !self.preemptor.must_spare(self.right, self.jobs[*index].0, &mut books));
        self.was_refused.set(self.was_refused.get() || useful.len() < listed);
        let last_on: BTreeMap<SiteId, Index> = useful.iter().map(|index| (self.jobs[*index].0.site, *index)).collect();
        let mut clearings: BTreeMap<SiteId, Clearing> = BTreeMap::new();
        let (gang, largest) = (self.gang(), *self.group.largest_first.first()?);
        let mut false_leads = 0;

        for index in useful {
            let Holding { job, site, .. } = self.jobs[index].0;
            let clearing = clearings.entry(*site).or_insert_with(|| {
                let view = self.view(*site, &[]);
                Clearing { vacancies: view.vacancies(gang, largest), view, victims: Vec::new(), tried_with: 0 }
            });
            clearing.vacancies += clearing.view.remove_for(&job.key, gang, largest);
            clearing.victims.push(index);
            let may_fit = clearing.vacancies >= gang.demand.pod_sets[largest].count.into()
                || clearing.view.site.ceiling().is_some();
            // Trying after every victim would be quadratic. Any too many are spared afterwards.
            let is_due =
                clearing.victims.len() > clearing.tried_with + clearing.tried_with / 4 || last_on[site] == index;
            if !may_fit || !is_due {
                continue;
            }
            clearing.tried_with = clearing.victims.len();
            self.effort += PLACEMENT_EFFORT + clearing.victims.len() as Effort;

            while let Ok(mut placement) = clearing.view.place(gang) {
                let needed = self.needed_for(&mut placement, &clearing.victims);
                self.effort += PLACEMENT_EFFORT * needed.len() as Effort;
                false_leads += 1;
                match self.complete(needed.clone()) {
                    Ok(victims) => return Some(Solution { placement, victims, for_room: needed }),
                    Err(_) if false_leads == FALSE_LEADS => return None,
                    Err(None) => break,
                    Err(Some(protected)) => {
                        clearing.view.put_back(&self.jobs[protected].0.job.key);
                        clearing.victims.retain(|index| *index != protected);
                    }
                }
            }
        }
        None
    }

    /// Those of `victims` without whom there is no room, where `placement` fits once all have gone.
    fn needed_for(&self, placement: &mut Placement, victims: &[Index]) -> Vec<Index> {
        // Usually only the jobs on the chosen nodes matter, and the rest can be spared at a stroke.
        let chosen: BTreeSet<_> = placement.nodes.iter().flatten().flatten().map(|(node, _)| *node).collect();
        let site = &self.preemptor.planner.fleet[placement.site];
        let is_in_the_way = |index: &Index| !site.nodes_of(&self.jobs[*index].0.job.key).is_disjoint(&chosen);
        let mut needed: Vec<Index> = victims.iter().copied().filter(is_in_the_way).collect();
        let mut view = self.view(placement.site, &needed);
        if !view.confirms(self.gang(), placement) {
            (needed, view) = (victims.to_vec(), self.view(placement.site, victims));
        }
        needed.reverse();
        needed.retain(|index| !self.leaves_room(*index, &mut view, placement));
        needed.reverse();
        needed
    }

    /// Spares every victim that the job can do without, the most deserving first. `settled` are known to be needed.
    fn spare_the_rest(
        &self,
        mut placement: Placement,
        mut victims: Vec<Index>,
        settled: &[Index],
    ) -> (Placement, Vec<Index>) {
        let (mut books, mut view) = (self.books.clone(), self.view(placement.site, &victims));
        victims.iter().filter(|it| **it >= self.stopping).for_each(|it| books.remove(&self.jobs[*it].0.charge));
        victims.reverse();
        victims.retain(|&index| {
            let charge = &self.jobs[index].0.charge;
            books.add(charge);
            let is_spared = settled.binary_search(&index).is_err()
                && self.preemptor.lacking(self.right, &books).is_empty()
                && self.leaves_room(index, &mut view, &mut placement);
            if !is_spared {
                books.remove(charge);
            }
            !is_spared
        });
        victims.reverse();
        (placement, victims)
    }

    /// Whether the job still fits if this victim stays. If so, `view` and `placement` take that into account.
    fn leaves_room(&self, index: Index, view: &mut View<'a>, placement: &mut Placement) -> bool {
        let Holding { job, site, .. } = self.jobs[index].0;
        if *site != view.id {
            return true;
        }
        view.put_back(&job.key);
        let (gang, is_elastic) = (self.gang(), view.site.ceiling().is_some());
        let may_fit = is_elastic || view.has_vacancies(gang);
        if may_fit && placement.nodes.is_some() && view.confirms(gang, placement) {
            return true;
        }
        let Some(other) = may_fit.then(|| view.place(gang).ok()).flatten() else {
            view.remove(&job.key);
            return false;
        };
        *placement = other;
        true
    }

    /// A cluster without the stopping jobs and `victims`.
    fn view(&self, site: SiteId, victims: &[Index]) -> View<'a> {
        self.view_without(site, (0..self.stopping).chain(victims.iter().copied()).map(|index| self.jobs[index].0))
    }

    fn view_without(&self, site: SiteId, gone: impl Iterator<Item = &'a Holding>) -> View<'a> {
        let mut view = View::as_it_is(&self.preemptor.planner.fleet, site).during(self.preemptor.span);
        gone.filter(|holding| holding.site == site).for_each(|holding| view.remove(&holding.job.key));
        view
    }

    fn gang(&self) -> Gang<'a> {
        self.variant.gang(&self.group.key)
    }
}
