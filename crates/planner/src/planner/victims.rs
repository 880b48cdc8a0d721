//! Chooses whom to preempt: whole jobs, none that could be spared, and only if the preemptor then fits both its quota
//! and real nodes.
//!
//! Jobs that are stopping anyway count as gone from the start, so nobody is preempted for a need that is already met.

use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use super::admission::{Obstacles, Offer, PLACEMENT_EFFORT};
use super::rights::{Candidate, Preemptor, Right};
use crate::fit::{Gang, Placement, View};
use crate::fleet::SiteId;
use crate::quota::{Books, QueueId};
use crate::running::Holding;
use crate::waiting::{Effort, Group, Variant};
use crate::{Job, JobKey, PreemptionReason};

/// How many sets of victims that make room may turn out to break the rules before the search gives up.
const FALSE_LEADS: usize = 8;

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
}

/// The victims gathered so far on one cluster.
struct Clearing<'a> {
    view: View<'a>,
    victims: Vec<Index>,
    /// How many there were when the job was last tried here.
    tried_with: usize,
}

impl Planner {
    pub(super) fn try_preempting(
        &self,
        job: &Job,
        group: &Group,
        queue: QueueId,
        index: usize,
        obstacles: &mut Obstacles,
    ) -> Option<(Offer, Victims)> {
        let variant = &group.route.variants[index];
        let policy = self.preemption_policy(queue)?;
        obstacles.needs_review = true;
        if group.fits_when_empty == Some(false) {
            return None;
        }
        let preemptor = Preemptor { planner: self, job, queue, charge: &variant.charge, policy };
        let books = self.quota.books();
        preemptor.rights(&books).into_iter().find_map(|right| {
            let candidates = preemptor.candidates(right, &books);
            obstacles.effort += 1 + candidates.len() as Effort / 2;
            if candidates.is_empty() {
                return None;
            }
            let mut search = Search::new(&preemptor, right, group, variant, candidates);
            let found = search.run();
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
        let (stopping, mut books) = (jobs.len(), quota.books());
        jobs.iter().for_each(|(holding, _)| books.remove(&holding.charge));
        jobs.extend(candidates.iter().filter(|it| !it.holding.is_stopping).map(|it| (it.holding, Some(it.reason))));
        Self { preemptor, right, group, variant, jobs, stopping, books, effort: 0 }
    }

    fn run(&mut self) -> Option<(Placement, Vec<Index>)> {
        let for_quota = self.complete(Vec::new()).ok()?;
        let (placement, victims) = match self.place_without(&for_quota) {
            Some(placement) => (placement, for_quota),
            None => self.make_room()?,
        };
        // A victim that was added for its quota may be the very pod that the job has to be near.
        let is_good = self.view(placement.site, &victims).confirms(self.gang(), &placement);
        is_good.then(|| self.spare_the_rest(placement, (0..self.stopping).chain(victims).collect()))
    }

    /// Adds to `victims` until the quota fits. The error is the one of them that the rules protect, if that is why not.
    fn complete(&self, mut victims: Vec<Index>) -> Result<Vec<Index>, Option<Index>> {
        let (preemptor, mut books) = (self.preemptor, self.books.clone());
        let take = |index: Index, books: &mut Books| {
            let holding = self.jobs[index].0;
            preemptor.may_take(self.right, holding, books).then(|| books.remove(&holding.charge)).is_some()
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
            planner.find_room(self.group, self.variant, &others, &mut Obstacles::default())
        })
    }

    /// Takes the candidates in order, each on its own cluster, until one cluster has room.
    fn make_room(&mut self) -> Option<(Placement, Vec<Index>)> {
        let sites = self.group.sites(&self.preemptor.planner.fleet);
        let useful: Vec<Index> =
            (self.stopping..self.jobs.len()).filter(|it| sites.contains(self.jobs[*it].0.site)).collect();
        let last_on: BTreeMap<SiteId, Index> = useful.iter().map(|index| (self.jobs[*index].0.site, *index)).collect();
        let mut clearings: BTreeMap<SiteId, Clearing> = BTreeMap::new();
        let mut false_leads = 0;

        for index in useful {
            let Holding { job, site, .. } = self.jobs[index].0;
            let new = || Clearing { view: self.view(*site, &[]), victims: Vec::new(), tried_with: 0 };
            let clearing = clearings.entry(*site).or_insert_with(new);
            clearing.view.remove(&job.key);
            clearing.victims.push(index);
            // Trying after every victim would be quadratic. Any too many are spared afterwards.
            if clearing.victims.len() <= clearing.tried_with + clearing.tried_with / 4 && last_on[site] != index {
                continue;
            }
            clearing.tried_with = clearing.victims.len();
            self.effort += 1 + clearing.victims.len() as Effort / 4;

            while let Ok(mut placement) = clearing.view.place(self.gang()) {
                let mut view = clearing.view.clone();
                let mut needed = clearing.victims.iter().rev().copied().collect::<Vec<_>>();
                needed.retain(|index| !self.leaves_room(*index, &mut view, &mut placement));
                needed.reverse();
                false_leads += 1;
                match self.complete(needed) {
                    Ok(victims) => return Some((placement, victims)),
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

    /// Spares every victim that the job can do without, the most deserving first.
    fn spare_the_rest(&self, mut placement: Placement, mut victims: Vec<Index>) -> (Placement, Vec<Index>) {
        let (mut books, mut view) = (self.books.clone(), self.view(placement.site, &victims));
        victims.iter().filter(|it| **it >= self.stopping).for_each(|it| books.remove(&self.jobs[*it].0.charge));
        victims.reverse();
        victims.retain(|&index| {
            let charge = &self.jobs[index].0.charge;
            books.add(charge);
            let is_spared = self.preemptor.lacking(self.right, &books).is_empty()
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
        if placement.nodes.is_some() && view.confirms(self.gang(), placement) {
            return true;
        }
        match view.place(self.gang()) {
            Ok(other) => *placement = other,
            Err(_) => {
                view.remove(&job.key);
                return false;
            }
        }
        true
    }

    /// A cluster without the stopping jobs and `victims`.
    fn view(&self, site: SiteId, victims: &[Index]) -> View<'a> {
        let mut view = View::as_it_is(&self.preemptor.planner.fleet, site);
        let gone = (0..self.stopping).chain(victims.iter().copied()).map(|index| self.jobs[index].0);
        gone.filter(|holding| holding.site == site).for_each(|holding| view.remove(&holding.job.key));
        view
    }

    fn gang(&self) -> Gang<'a> {
        self.variant.gang(&self.group.key)
    }
}
