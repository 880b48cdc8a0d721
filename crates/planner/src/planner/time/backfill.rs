//! Which job of a backfill queue is first, and what it is promised.
//!
//! A promise is the earliest start that the running jobs' limits and the reservations allow, with the nodes and quota
//! that the job would then take. It follows from the ledger and the promises of better jobs, and is kept only to save
//! work: after any change it is worked out again, once a job is about to be tried against it. Where a large fleet's
//! budget does not allow that at once, the old one stands in, and the jobs that it holds up are tried again later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Attempt;
use super::future::Future;
use crate::Time;
use crate::fit::Promise;
use crate::fleet::SiteId;
use crate::planner::Planner;
use crate::planner::plan::RETRY_EFFORT;
use crate::quota::QueueId;
use crate::waiting::{Allowance, Effort, Rank, Ticket};

/// The most effort that can be saved up for renewing promises.
const BUDGET: Effort = 2048;

/// How many first jobs, the best by rank, are protected from other queues' jobs as well as from their own.
const PROTECTED: usize = 16;

/// The first job of each backfill queue that has one.
#[derive(Clone, Default)]
pub struct Heads {
    by_queue: BTreeMap<QueueId, Head>,
    by_rank: BTreeSet<Ticket>,
}

#[derive(Clone)]
pub struct Head {
    pub ticket: Ticket,
    pub promise: Option<Arc<Promise>>,
    /// Whether it will borrow from its cohort. If so, it holds up no job that is within its own queue's quota.
    pub borrows: bool,
    /// The number of changes that the promise takes into account, unless it rests on one that is outdated.
    version: Option<u64>,
}

pub struct Backfilling {
    pub heads: Heads,
    /// By queue, when waiting alone makes another job first.
    overdue: BTreeMap<QueueId, Time>,
    /// How many changes there have been, and how many the jobs that are held up have heard of.
    version: u64,
    announced: u64,
    /// The earliest start that has been promised since the last change.
    soonest: Time,
    /// A job has been tried against an outdated promise.
    is_behind: bool,
    is_renumbered: bool,
    allowance: Allowance,
}

impl Default for Backfilling {
    fn default() -> Self {
        let (heads, overdue, version, announced, is_behind, is_renumbered) = Default::default();
        let (soonest, allowance) = (Time::MAX, Allowance::new(BUDGET));
        Self { heads, overdue, version, announced, soonest, is_behind, is_renumbered, allowance }
    }
}

impl Backfilling {
    /// Something has changed that may move a promise.
    pub fn disturb(&mut self) {
        self.version += 1;
        self.soonest = Time::MAX;
    }

    /// A start that has gone by is a change like any other.
    pub fn advance(&mut self, now: Time) {
        if self.soonest < now {
            self.disturb();
        }
    }

    /// A node has changed, which may void the promises on its cluster.
    pub fn start_over_on(&mut self, site: SiteId) {
        self.heads.by_queue.values_mut().for_each(|head| drop(head.promise.take_if(|it| it.site == site)));
        self.disturb();
    }

    /// Something has changed that may void any promise: a cluster, a namespace or a reservation.
    pub fn start_over(&mut self) {
        self.heads.by_queue.values_mut().for_each(|head| head.promise = None);
        self.disturb();
    }

    /// The queues have been numbered anew.
    pub fn reconfigure(&mut self) {
        (self.heads, self.overdue) = Default::default();
        self.is_renumbered = true;
        self.disturb();
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.overdue.values().copied().chain(self.is_behind.then(|| self.allowance.ready_at())).min()
    }
}

impl Heads {
    pub fn get(&self, queue: QueueId) -> Option<&Head> {
        self.by_queue.get(&queue)
    }

    pub fn insert(&mut self, head: Head) {
        self.remove(head.ticket.queue);
        self.by_rank.insert(head.ticket.clone());
        self.by_queue.insert(head.ticket.queue, head);
    }

    /// Those that a job must not delay, quota aside.
    pub fn binding<'a>(&'a self, rank: &'a Rank, queue: QueueId) -> impl Iterator<Item = &'a Head> {
        let others = self.by_rank.iter().take(PROTECTED).map(|ticket| ticket.queue).filter(move |it| *it != queue);
        others.chain([queue]).filter_map(|it| self.get(it)).filter(move |head| head.binds(rank, queue))
    }

    /// The queues whose first jobs bear on a try, the best first. Even one that does not bind the job may turn out to
    /// have no start, and give its place to one that does.
    fn bearing_on(&self, ticket: &Ticket) -> Vec<QueueId> {
        let others = self.by_rank.iter().take(PROTECTED).filter(|first| first.queue != ticket.queue);
        let own = self.get(ticket.queue).filter(|head| head.binds(&ticket.rank, ticket.queue));
        let Some(last) = others.chain(own.map(|head| &head.ticket)).max() else { return Vec::new() };
        self.by_rank.range(..last).take(PROTECTED).chain([last]).map(|ticket| ticket.queue).collect()
    }

    fn remove(&mut self, queue: QueueId) {
        if let Some(head) = self.by_queue.remove(&queue) {
            self.by_rank.remove(&head.ticket);
        }
    }
}

impl Head {
    pub fn new(ticket: Ticket) -> Self {
        Self { ticket, promise: None, borrows: false, version: None }
    }

    /// Whether a job must not delay this one, quota aside. A job of another queue that is ahead of it in line may.
    pub fn binds(&self, rank: &Rank, queue: QueueId) -> bool {
        let first = &self.ticket.rank;
        if queue == self.ticket.queue { rank != first && rank.job.priority <= first.job.priority } else { rank > first }
    }

    /// Works out the promise in `future`, beside those of `heads` that bind this job.
    pub fn renewed(&self, planner: &Planner, future: &mut Future, heads: &Heads) -> Self {
        let Ticket { rank, queue, group, .. } = &self.ticket;
        let attempt = Attempt::new(rank, &planner.waiting.groups[*group], *queue, future.now, heads, &planner.options);
        let (promise, borrows) =
            future.promise(&attempt).map_or((None, false), |(it, borrows)| (Some(Arc::new(it)), borrows));
        Self { ticket: self.ticket.clone(), promise, borrows, version: Some(planner.backfilling.version) }
    }
}

impl Planner {
    /// Finds the first job of each backfill queue whose line has changed.
    pub(in crate::planner) fn find_heads(&mut self, now: Time) {
        let mut queues = self.waiting.take_reordered(std::mem::take(&mut self.backfilling.is_renumbered));
        queues.extend(self.backfilling.overdue.iter().filter(|(_, at)| **at <= now).map(|(queue, _)| *queue));
        for queue in queues {
            let Backfilling { heads, overdue, .. } = &mut self.backfilling;
            let (first, until) = self.waiting.first_in(queue, now);
            overdue.remove(&queue);
            overdue.extend(until.map(|at| (queue, at)));
            if heads.get(queue).map(|head| &head.ticket) != first.as_ref() {
                heads.remove(queue);
                first.iter().for_each(|ticket| heads.insert(Head::new(ticket.clone())));
                self.backfilling.disturb();
                // Until now it may have been held up for the sake of another.
                first.iter().for_each(|ticket| self.waiting.wake(ticket.group));
            }
        }
    }

    /// Looks again at the jobs that a promise held up, and at those without a start, if anything has changed since.
    /// Returns whether that gives the plan more to do.
    pub(in crate::planner) fn review_promises(&mut self, now: Time) -> bool {
        let Backfilling { version, announced, is_behind, allowance, .. } = &mut self.backfilling;
        if std::mem::replace(announced, *version) != *version {
            self.waiting.held_up.stir();
            self.waiting.hopeless.stir();
        }
        if *is_behind && allowance.has_credit(now) {
            *is_behind = false;
            self.waiting.held_up.stir();
        }
        let mut any = false;
        while let Some(group) = self.waiting.hopeless.next(now) {
            let Some(ticket) = self.waiting.agenda.ticket(group).cloned() else { continue };
            let mut future = Future::new(self, now);
            let has_start = Head::new(ticket.clone()).renewed(self, &mut future, &Heads::default()).promise.is_some();
            let effort = future.effort;
            self.waiting.hopeless.spend(RETRY_EFFORT + effort);
            if has_start {
                self.waiting.note_reordered(ticket.queue);
            } else {
                self.waiting.hopeless.enrol(group);
            }
            any |= has_start;
        }
        while let Some(group) = self.waiting.held_up.next(now) {
            self.waiting.held_up.spend(RETRY_EFFORT + self.waiting.groups[group].review_effort);
            self.waiting.wake(group);
            any = true;
        }
        any
    }

    /// Brings up to date the promises that bind a job. Returns `false` if a queue must find another first job.
    pub(in crate::planner) fn renew_promises(&mut self, ticket: &Ticket, now: Time) -> bool {
        self.find_heads(now);
        let group = &self.waiting.groups[ticket.group];
        if self.backfilling.heads.by_rank.is_empty() || !self.could_start(group, ticket.queue) {
            return true;
        }
        let mut is_exact = true;
        for queue in self.backfilling.heads.bearing_on(ticket) {
            let Backfilling { heads, version, allowance, .. } = &self.backfilling;
            let Some(head) = heads.get(queue) else { continue };
            let is_current = head.version == Some(*version);
            if head.promise.is_some() && (is_current || !allowance.has_credit(now)) {
                is_exact &= is_current;
                continue;
            }
            let (mut head, effort) = self.promise_to(head, heads, now);
            self.backfilling.allowance.spend(effort, now);
            let Some(promise) = &head.promise else {
                self.waiting.hopeless.enrol(head.ticket.group);
                self.waiting.note_reordered(queue);
                return false;
            };
            self.backfilling.soonest = self.backfilling.soonest.min(promise.window.start);
            head.version.take_if(|_| !is_exact);
            self.backfilling.heads.insert(head);
        }
        self.backfilling.is_behind |= !is_exact;
        true
    }

    /// The first jobs as the last plan left them, with that of `queue` worked out afresh.
    pub(in crate::planner) fn heads_for(&self, queue: QueueId, now: Time) -> Heads {
        let mut heads = self.backfilling.heads.clone();
        heads.remove(queue);
        if let (Some(first), _) = self.waiting.first_in(queue, now) {
            let (head, _) = self.promise_to(&Head::new(first), &heads, now);
            heads.insert(head);
        }
        heads
    }

    /// Works out a promise, and what that took. Whether there is one never depends on the other `heads`.
    fn promise_to(&self, head: &Head, heads: &Heads, now: Time) -> (Head, Effort) {
        let beside = |heads: &Heads| {
            let mut future = Future::new(self, now);
            (head.renewed(self, &mut future, heads), future.effort)
        };
        let (renewed, effort) = beside(heads);
        if renewed.promise.is_some() || heads.binding(&head.ticket.rank, head.ticket.queue).next().is_none() {
            return (renewed, effort);
        }
        let (alone, more) = beside(&Heads::default());
        (alone, effort + more)
    }
}
