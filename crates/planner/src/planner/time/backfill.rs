//! Which job of a backfill queue is first, and what it is promised.
//!
//! A promise is the earliest start that the running jobs' limits and the reservations allow, with the nodes and quota
//! that the job would then take. It stays good while every job that it binds is admitted beside it; a change can only
//! make it later than it need be. So it is worked out again only when a job is about to be tried against it, and on a
//! large fleet no more often than a budget allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Attempt;
use super::future::Future;
use crate::fit::Promise;
use crate::planner::Planner;
use crate::planner::plan::RETRY_EFFORT;
use crate::quota::QueueId;
use crate::waiting::{Allowance, Effort, Rank, Ticket};
use crate::{JobKey, Time};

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
    /// The number of changes that the promise takes into account.
    version: u64,
}

pub struct Backfilling {
    pub heads: Heads,
    /// By queue, when waiting alone makes another job first.
    overdue: BTreeMap<QueueId, Time>,
    /// Jobs for which no start could be found. They do not count as first, so that the next one is protected.
    hopeless: BTreeSet<JobKey>,
    /// How many changes there have been, and how many the jobs that are held up have heard of.
    version: u64,
    announced: u64,
    is_starting_over: bool,
    allowance: Allowance,
}

impl Default for Backfilling {
    fn default() -> Self {
        let (heads, overdue, hopeless) = Default::default();
        Self {
            heads,
            overdue,
            hopeless,
            version: 0,
            announced: 0,
            is_starting_over: false,
            allowance: Allowance::new(BUDGET),
        }
    }
}

impl Backfilling {
    /// Something has changed that may move a promise.
    pub fn disturb(&mut self) {
        self.version += 1;
    }

    /// Something has changed that may void a promise: a node, a cluster or a reservation.
    pub fn start_over(&mut self) {
        self.heads.by_queue.values_mut().for_each(|head| head.promise = None);
        self.is_starting_over |= !std::mem::take(&mut self.hopeless).is_empty();
        self.disturb();
    }

    /// The queues have been numbered anew.
    pub fn reconfigure(&mut self) {
        (self.heads, self.overdue) = Default::default();
        self.is_starting_over = true;
        self.start_over();
    }

    pub fn forget(&mut self, job: &JobKey) {
        self.hopeless.remove(job);
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.overdue.values().min().copied()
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

    fn remove(&mut self, queue: QueueId) {
        if let Some(head) = self.by_queue.remove(&queue) {
            self.by_rank.remove(&head.ticket);
        }
    }
}

impl Head {
    pub fn new(ticket: Ticket) -> Self {
        Self { ticket, promise: None, borrows: false, version: 0 }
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
        Self { ticket: self.ticket.clone(), promise, borrows, version: planner.backfilling.version }
    }
}

impl Planner {
    /// Finds the first job of each backfill queue whose line has changed.
    pub(in crate::planner) fn find_heads(&mut self, now: Time) {
        let mut queues = self.waiting.take_reordered(std::mem::take(&mut self.backfilling.is_starting_over));
        queues.extend(self.backfilling.overdue.iter().filter(|(_, at)| **at <= now).map(|(queue, _)| *queue));
        for queue in queues {
            let Backfilling { heads, overdue, hopeless, version, .. } = &mut self.backfilling;
            let (first, until) = self.waiting.first_in(queue, now, |job| !hopeless.contains(job));
            overdue.remove(&queue);
            overdue.extend(until.map(|at| (queue, at)));
            if heads.get(queue).map(|head| &head.ticket) != first.as_ref() {
                heads.remove(queue);
                first.iter().for_each(|ticket| heads.insert(Head::new(ticket.clone())));
                *version += 1;
                // Until now it may have been held up for the sake of another.
                first.iter().for_each(|ticket| self.waiting.wake(ticket.group));
            }
        }
    }

    /// Wakes the jobs that were held up by a promise, if anything has changed since. Returns whether there were any.
    pub(in crate::planner) fn review_held_up(&mut self, now: Time) -> bool {
        if std::mem::replace(&mut self.backfilling.announced, self.backfilling.version) != self.backfilling.version {
            self.waiting.held_up.stir();
        }
        let mut any = false;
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
        let mut binding: Vec<Head> = self.backfilling.heads.binding(&ticket.rank, ticket.queue).cloned().collect();
        binding.sort_by(|a, b| a.ticket.cmp(&b.ticket));
        for head in binding {
            let is_outdated = |it: &Promise| head.version != self.backfilling.version || it.window.start < now;
            if head.promise.as_deref().is_some_and(|it| !is_outdated(it) || !self.backfilling.allowance.has_credit(now))
            {
                continue;
            }
            let mut future = Future::new(self, now);
            let renewed = head.renewed(self, &mut future, &self.backfilling.heads);
            let effort = future.effort;
            self.backfilling.allowance.spend(effort, now);
            if renewed.promise.is_none() {
                self.backfilling.hopeless.insert(head.ticket.rank.job.key.clone());
                self.waiting.note_reordered(head.ticket.queue);
                return false;
            }
            self.backfilling.heads.insert(renewed);
        }
        true
    }

    /// The first jobs as the last plan left them, with that of `queue` worked out afresh.
    pub(in crate::planner) fn heads_for(&self, queue: QueueId, now: Time) -> Heads {
        let mut heads = self.backfilling.heads.clone();
        heads.remove(queue);
        if let (Some(first), _) = self.waiting.first_in(queue, now, |job| !self.backfilling.hopeless.contains(job)) {
            let head = Head::new(first).renewed(self, &mut Future::new(self, now), &heads);
            heads.insert(head);
        }
        heads
    }
}
