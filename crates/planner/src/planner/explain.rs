//! Questions about waiting jobs. The answers are computed when asked, by the code that admits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Planner;
use super::admission::Obstacles;
use super::time::Attempt;
use crate::fit::{Hindrance, View};
use crate::fleet::SiteId;
use crate::quota::{BUILT_IN, Books, LineId, QueueId};
use crate::sums::{Sums, clamp};
use crate::waiting::{Group, Rank, Variant};
use crate::{
    ClusterExplanation, ClusterVerdict, Explanation, Job, JobKey, Position, QuotaShortfall, Reason, Shortfall, Time,
};

impl Planner {
    /// Why a job waited when it was last tried. `None` if it is not waiting, or has not been tried.
    pub fn reason(&self, job: &JobKey) -> Option<Reason> {
        self.waiting.reason(job)
    }

    /// Up to `limit` waiting jobs whose reason differs from the one last taken. Call it after [`plan`](Self::plan).
    pub fn take_changed_reasons(&mut self, limit: usize) -> Vec<(JobKey, Reason)> {
        self.waiting.take_changed_reasons(limit)
    }

    /// Everything that stands between a waiting job and its start. `None` if it is not waiting.
    pub fn explain(&self, key: &JobKey, now: Time) -> Option<Explanation> {
        let (job, group) = self.waiting.get(key)?;
        let (claim, queue) = (self.claims.get(key), group.route.queue);
        let cap_reached = self.cap_reached(group);
        let blocker = self.waiting.blocker_of(key).filter(|_| cap_reached.is_none());
        let mut books = self.quota.books();
        claim.iter().for_each(|claim| books.remove(&claim.charge));
        let (rank, heads) = (Rank::new(job.clone(), now), self.heads_for(queue.unwrap_or(BUILT_IN), now));
        let attempt = Attempt::new(&rank, group, queue.unwrap_or(BUILT_IN), now, &heads, &self.options);

        let reason = match &group.route.refusal {
            Some(refusal) => Some(refusal.clone()),
            None if claim.is_some() => Some(Reason::WaitingForVictims),
            None if job.not_before.is_some_and(|until| until > now) => Some(Reason::BackingOff),
            None if cap_reached.is_some() => cap_reached,
            None if blocker.is_some() => Some(Reason::BehindAnotherJob),
            None if group.joins() => self.try_joining(group, attempt.queue).err(),
            None => self.present_reason(&attempt, &books),
        };
        let delayed = heads.binding(&rank, attempt.queue).map(|head| &head.ticket.rank).min();
        let blocker = blocker.or(delayed.filter(|_| reason == Some(Reason::WouldDelayFirstJob)));
        Some(Explanation {
            reason,
            cluster_queue: queue
                .filter(|id| self.quota.spec(*id).is_some())
                .map(|id| self.quota.accounts[id].name.clone()),
            position: self.positions(std::slice::from_ref(key), now).pop().flatten(),
            waiting_on: match claim {
                Some(claim) => claim.victims.iter().cloned().collect(),
                None => blocker.map(|rank| rank.job.key.clone()).into_iter().collect(),
            },
            user_cap: self.cap_shortfalls(group, &Sums::default()),
            past_use: queue.and_then(|queue| self.past_use_of(queue, job.author.as_ref(), now)),
            // A job that joins a reservation draws on neither.
            quota: if group.joins() { Vec::new() } else { self.quota_shortfalls(group, &books) },
            clusters: if group.joins() { Vec::new() } else { self.verdicts(&attempt, &books) },
        })
    }

    /// The place of each job in its queue. Each queue is passed over once, however many of its jobs are asked about.
    pub fn positions(&self, jobs: &[JobKey], now: Time) -> Vec<Option<Position>> {
        let place = |job: &Arc<Job>, group: &Group| {
            let rank = Rank::new(job.clone(), now);
            (rank.tier(group.standing), rank)
        };
        let mut asked: BTreeMap<QueueId, Vec<_>> = BTreeMap::new();
        for (index, (job, group)) in jobs.iter().enumerate().filter_map(|(i, key)| Some((i, self.waiting.get(key)?))) {
            if let Some(queue) = group.route.queue {
                asked.entry(queue).or_default().push((place(job, group), index));
            }
        }
        let mut positions = vec![None; jobs.len()];
        for (queue, mut asked) in asked {
            asked.sort_unstable();
            let queue = &self.waiting.queues[queue];
            // For each job asked about, how many are ahead of it but not ahead of the one before.
            let mut between = vec![0; asked.len() + 1];
            for group in queue.groups.iter().map(|id| &self.waiting.groups[*id]) {
                for other in group.jobs().map(|rank| place(&rank.job, group)) {
                    between[asked.partition_point(|(asked, _)| *asked <= other)] += 1;
                }
            }
            let mut place = 1;
            for ((_, index), ahead) in asked.iter().zip(between) {
                place += ahead;
                positions[*index] = Some(Position { place, length: queue.length });
            }
        }
        positions
    }

    /// The namespace and name of a job that waits or runs.
    pub fn job_name(&self, job: &JobKey) -> Option<(&str, &str)> {
        let job = self.waiting.get(job).map(|(job, _)| job).or_else(|| Some(&self.running.get(job)?.job))?;
        Some((&job.namespace, &job.name))
    }

    /// What a try would say now, preemption aside.
    fn present_reason(&self, attempt: &Attempt, books: &Books) -> Option<Reason> {
        let (group, mut obstacles) = (attempt.group, Obstacles::default());
        let fits =
            (0..group.route.variants.len()).any(|it| self.try_variant(attempt, it, books, &mut obstacles).is_some());
        (!fits).then(|| self.reason_for(group, &obstacles, self.fits_when_empty(group)))
    }

    /// What is short in each flavor, unless some choice of flavors has enough.
    fn quota_shortfalls(&self, group: &Group, books: &Books) -> Vec<QuotaShortfall> {
        if group.route.variants.iter().any(|variant| books.covers(&variant.charge)) {
            return Vec::new();
        }
        let mut shortfalls: BTreeMap<LineId, QuotaShortfall> = BTreeMap::new();
        for &(id, amount) in group.route.variants.iter().flat_map(|variant| &variant.charge) {
            let line = &self.quota.lines[id];
            let Some(shortfall) = Shortfall::of(&line.resource, clamp(amount), clamp(books.available(id))) else {
                continue;
            };
            let name = &self.quota.accounts[line.account].name;
            shortfalls.entry(id).or_insert(QuotaShortfall {
                queue: self
                    .quota
                    .tree_of(line.account)
                    .map_or_else(|| name.clone(), |tree| format!("{}/{name}", tree.name)),
                flavor: line.flavor.clone(),
                shortfall,
                most: clamp(self.quota.idle_books().available(id)),
            });
        }
        shortfalls.into_values().collect()
    }

    /// Each cluster's best answer, among the flavors that have quota or else among all.
    fn verdicts(&self, attempt: &Attempt, books: &Books) -> Vec<ClusterExplanation> {
        let group = attempt.group;
        let mut variants: Vec<_> = group.route.variants.iter().collect();
        if variants.iter().any(|variant| books.covers(&variant.charge)) {
            variants.retain(|variant| books.covers(&variant.charge));
        }
        let explain = |site: SiteId| {
            let verdict = match self.fleet.exclusion(site, &group.key.namespace, &group.key.demand) {
                Some(exclusion) => ClusterVerdict::Excluded(exclusion),
                None => {
                    variants.iter().map(|variant| self.verdict(attempt, variant, site, books)).min_by_key(distance)?
                }
            };
            Some(ClusterExplanation { cluster: self.fleet[site].name.clone(), verdict })
        };
        self.fleet.order().iter().filter_map(|stop| explain(stop.site)).collect()
    }

    fn verdict(&self, attempt: &Attempt, variant: &Variant, site: SiteId, books: &Books) -> ClusterVerdict {
        let (gang, mut view) = (variant.gang(&attempt.group.key), View::as_it_is(&self.fleet, site));
        attempt.group.key.claimant.iter().for_each(|claimant| view.remove(claimant));
        let over_time = view.clone().during(&self.span(attempt, variant, books));
        match over_time.verdict(gang) {
            ClusterVerdict::NoFit(_) if view.without_holds().has_room_for(gang) => match over_time.hindrance() {
                Some(Hindrance::Promise) => ClusterVerdict::Promised,
                _ => ClusterVerdict::Reserved,
            },
            verdict => verdict,
        }
    }
}

/// How far a verdict is from yes.
fn distance(verdict: &ClusterVerdict) -> (u32, bool) {
    match verdict {
        ClusterVerdict::Fits => (0, false),
        ClusterVerdict::NoFit(misfit) => (misfit.pods - misfit.fitting, misfit.short_on_best_node.is_empty()),
        _ => (0, true),
    }
}
