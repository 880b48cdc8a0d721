//! The jobs that hold an allocation, and those that have been promised one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::fit::Placement;
use crate::fleet::{SiteId, Stay};
use crate::quota::{AccountId, Charge, QueueId};
use crate::{Allocation, Eviction, Job, JobKey, Time};

/// How firmly room and quota are held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// By a [`Claim`].
    Promised,
    /// By a [`Holding`].
    Admitted,
}

/// A job with its allocation.
pub struct Holding {
    pub job: Arc<Job>,
    pub allocation: Allocation,
    pub site: SiteId,
    /// `None` if its ClusterQueue no longer exists.
    pub queue: Option<QueueId>,
    /// By pod set, how many pods it needs now.
    pub counts: Vec<u32>,
    pub charge: Charge,
    /// What it would be charged, while it runs in a window that it has joined.
    pub waived: Option<Charge>,
    /// The root of its queue's accounts.
    pub cohort: Option<AccountId>,
    pub stay: Stay,
    pub is_stopping: bool,
    /// When it will be gone, if the planner has told it to stop.
    pub stops_by: Option<Time>,
    /// Set if the planner is why it is stopping.
    pub eviction: Option<Eviction>,
    /// The jobs that it preempted, and those that they had. None may preempt it, which rules out cycles. Sorted.
    pub displaced: Vec<JobKey>,
}

/// Room and quota that are held for a preemptor while its victims stop.
pub struct Claim {
    pub variant: usize,
    pub placement: Placement,
    pub charge: Charge,
    /// The victims that are not yet gone.
    pub victims: BTreeSet<JobKey>,
    pub displaced: Vec<JobKey>,
}

/// The order in which jobs are preempted: lowest priority first, then the most recently started.
pub type Seniority = (i32, Reverse<Time>, Reverse<Time>, JobKey);

#[derive(Default)]
pub struct Running {
    holdings: Slab<Holding>,
    ids: FxHashMap<JobKey, usize>,
    by_queue: BTreeMap<QueueId, BTreeMap<Seniority, usize>>,
    stopping: BTreeMap<JobKey, usize>,
    /// By [`Stay::gone_by`].
    by_end: BTreeSet<(Time, usize)>,
    /// The same, by cohort.
    by_cohort: BTreeSet<(AccountId, Time, usize)>,
    /// By cohort and [`Stay::yields_by`], where that is definite.
    by_yield: BTreeSet<(AccountId, Time, usize)>,
}

impl Holding {
    pub fn seniority(&self) -> Seniority {
        (self.job.priority, Reverse(self.allocation.start), Reverse(self.job.created), self.job.key.clone())
    }

    /// The queue that it is charged to at present.
    pub fn charged_queue(&self) -> Option<QueueId> {
        self.queue.filter(|_| self.waived.is_none())
    }

    fn yield_entry(&self, id: usize) -> Option<(AccountId, Time, usize)> {
        Some((self.cohort.filter(|_| !self.stay.yields_by.is_indefinite())?, self.stay.yields_by, id))
    }
}

impl Running {
    pub fn get(&self, job: &JobKey) -> Option<&Holding> {
        self.ids.get(job).map(|id| &self.holdings[*id])
    }

    pub fn insert(&mut self, holding: Holding) {
        let id = self.holdings.vacant_key();
        self.ids.insert(holding.job.key.clone(), id);
        if let Some(queue) = holding.queue {
            self.by_queue.entry(queue).or_default().insert(holding.seniority(), id);
        }
        if holding.is_stopping {
            self.stopping.insert(holding.job.key.clone(), id);
        }
        self.by_end.insert((holding.stay.gone_by, id));
        self.by_cohort.extend(holding.cohort.map(|cohort| (cohort, holding.stay.gone_by, id)));
        self.by_yield.extend(holding.yield_entry(id));
        self.holdings.insert(holding);
    }

    pub fn remove(&mut self, job: &JobKey) -> Option<Holding> {
        let id = self.ids.remove(job)?;
        let holding = self.holdings.remove(id);
        self.by_end.remove(&(holding.stay.gone_by, id));
        if let Some(cohort) = holding.cohort {
            self.by_cohort.remove(&(cohort, holding.stay.gone_by, id));
        }
        if let Some(entry) = holding.yield_entry(id) {
            self.by_yield.remove(&entry);
        }
        if let Some(jobs) = holding.queue.and_then(|queue| self.by_queue.get_mut(&queue)) {
            jobs.remove(&holding.seniority());
        }
        self.stopping.remove(job);
        Some(holding)
    }

    /// Marks a job as on its way out. Returns whether that is news.
    pub fn stop(&mut self, job: &JobKey, eviction: Option<Eviction>) -> bool {
        let Some(&id) = self.ids.get(job).filter(|id| !self.holdings[**id].is_stopping) else { return false };
        self.holdings[id].is_stopping = true;
        self.holdings[id].eviction = eviction;
        self.stopping.insert(job.clone(), id);
        true
    }

    /// Records when a job was told to stop.
    pub fn told(&mut self, job: &JobKey, now: Time) {
        if let Some(holding) = self.ids.get(job).map(|id| &mut self.holdings[*id]) {
            holding.stops_by = Some(now + holding.stay.notice);
        }
    }

    pub fn into_holdings(self) -> impl Iterator<Item = Holding> {
        self.holdings.into_iter().map(|(_, holding)| holding)
    }

    /// A queue's jobs, in the order in which they are preempted.
    pub fn in_queue(&self, queue: QueueId) -> impl DoubleEndedIterator<Item = &Holding> {
        self.by_queue.get(&queue).into_iter().flat_map(BTreeMap::values).map(|id| &self.holdings[*id])
    }

    pub fn count_in(&self, queue: QueueId) -> usize {
        self.by_queue.get(&queue).map_or(0, BTreeMap::len)
    }

    /// The jobs that are gone later than `time` if they run to their limits, the soonest first.
    pub fn ending_after(&self, time: Time) -> impl Iterator<Item = &Holding> {
        self.by_end.range((Bound::Excluded((time, usize::MAX)), Bound::Unbounded)).map(|(_, id)| &self.holdings[*id])
    }

    /// Those of them that are charged within a cohort.
    pub fn ending_in(&self, cohort: AccountId, after: Time) -> impl Iterator<Item = &Holding> {
        let later = self.by_cohort.range((cohort, after, usize::MAX)..(cohort + 1, Time::MIN, 0));
        later.map(|(.., id)| &self.holdings[*id])
    }

    /// The jobs of a cohort that will end or give way at a known time, the soonest first.
    pub fn yielding_in(&self, cohort: AccountId) -> impl Iterator<Item = &Holding> {
        self.by_yield.range((cohort, Time::MIN, 0)..(cohort + 1, Time::MIN, 0)).map(|(.., id)| &self.holdings[*id])
    }

    pub fn stopping(&self) -> impl Iterator<Item = &Holding> {
        self.stopping.values().map(|id| &self.holdings[*id])
    }
}
