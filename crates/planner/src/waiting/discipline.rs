//! How each queue orders its jobs, and which of a backfill queue's jobs is first.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeSet, BinaryHeap};
use std::num::NonZeroU64;
use std::time::Duration;

use super::{Group, GroupId, Queue, Rank, Ticket, Waiting};
use crate::quota::QueueId;
use crate::{Backfill, ClusterQueue, QueueingStrategy, Time};

/// After this long, a job of a balanced queue goes by its arrival, however large it is.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How many kinds of job that cannot start are passed over in looking for the first.
const PASSED_OVER: usize = 64;

/// Whether a job may pass one that does not fit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Discipline {
    #[default]
    BestEffort,
    Strict,
    Backfill(Backfill),
}

impl Discipline {
    pub fn of(queue: &ClusterQueue) -> Self {
        match (queue.time.backfill, queue.strategy) {
            (Some(order), _) => Self::Backfill(order),
            (None, QueueingStrategy::StrictFifo) => Self::Strict,
            (None, QueueingStrategy::BestEffortFifo) => Self::BestEffort,
        }
    }

    pub fn backfills(self) -> bool {
        matches!(self, Self::Backfill(_))
    }
}

impl Queue {
    pub fn is_strict(&self) -> bool {
        self.discipline == Discipline::Strict
    }

    pub fn is_balanced(&self) -> bool {
        self.discipline == Discipline::Backfill(Backfill::Balanced)
    }

    /// Whether its jobs are tried in the order that holds between queues.
    pub fn goes_by_rank(&self) -> bool {
        !self.is_balanced() && !self.weighs_past_use
    }

    /// The tickets of the groups that stand in line, from the first.
    pub(super) fn line(&self) -> impl Iterator<Item = &Ticket> {
        self.heads.iter().map(|(_, ticket)| ticket)
    }

    /// The ticket that nothing may pass.
    pub(super) fn strict_head(&self) -> Option<&Ticket> {
        self.is_strict().then(|| self.line().next()).flatten()
    }

    /// Exchanges a group's ticket.
    pub(super) fn replace(&mut self, old: Option<&Ticket>, new: Option<&Ticket>, area: u128) {
        let is_balanced = self.is_balanced();
        let by_area = |it: &Ticket| is_balanced.then(|| (Reverse(it.rank.job.priority), it.standing, area, it.clone()));
        if let Some(old) = old {
            self.heads.remove(&(old.tier(), old.clone()));
        }
        if let Some(entry) = old.and_then(by_area) {
            self.by_area.remove(&entry);
        }
        self.heads.extend(new.map(|it| (it.tier(), it.clone())));
        self.by_area.extend(new.and_then(by_area));
    }
}

impl Waiting {
    pub fn note_reordered(&mut self, queue: QueueId) {
        if self.queues[queue].discipline.backfills() {
            self.reordered.insert(queue);
        }
    }

    /// The backfill queues whose first job may have changed since the last call, or else `all` of them.
    pub fn take_reordered(&mut self, all: bool) -> BTreeSet<QueueId> {
        if all {
            (0..self.queues.len()).for_each(|queue| self.note_reordered(queue));
        }
        std::mem::take(&mut self.reordered)
    }

    /// The first job of a backfill queue, and when waiting alone will change that.
    pub fn first_in(&self, queue: QueueId, now: Time) -> (Option<Ticket>, Option<Time>) {
        let queue = &self.queues[queue];
        let counts = |it: &&Ticket| self.groups[it.group].is_in_the_running() && !self.hopeless.contains(it.group);
        let oldest = queue.line().take(PASSED_OVER).find(counts).filter(|_| queue.discipline.backfills());
        match oldest.map(|ticket| ticket.rank.job.created + PATIENCE) {
            Some(overdue) if queue.is_balanced() && now < overdue => {
                let least = queue.by_area.iter().map(|(.., ticket)| ticket).take(PASSED_OVER).find(counts);
                (least.or(oldest).cloned(), Some(overdue).filter(|_| least != oldest))
            }
            _ => (oldest.cloned(), None),
        }
    }

    /// The order of two jobs of one queue, of which [`Self::first_in`] finds the least.
    pub fn order_for_first(&self, a: &Ticket, b: &Ticket, now: Time) -> Ordering {
        let key = |it: &Ticket| {
            let is_patient = now < it.rank.job.created + PATIENCE;
            (Reverse(it.rank.job.priority), it.standing, is_patient.then(|| self.groups[it.group].route.area))
        };
        let by_area = if self.queues[a.queue].is_balanced() { key(a).cmp(&key(b)) } else { Ordering::Equal };
        by_area.then_with(|| (a.tier(), a).cmp(&(b.tier(), b)))
    }

    /// Up to `most` jobs of a queue that are likely to start soonest, each with a ticket of its own.
    pub fn front_of(&self, id: QueueId, most: usize) -> Vec<Ticket> {
        let queue = &self.queues[id];
        let jobs = |group: GroupId| {
            let ranks = self.groups[group].line.iter().filter(move |_| self.groups[group].is_in_the_running());
            ranks.map(move |rank| self.ticket(rank, id, group))
        };
        let mut front: BTreeSet<Ticket> =
            queue.by_area.iter().take(most).flat_map(|(.., it)| jobs(it.group)).take(most / 2).collect();

        let mut lines: Vec<_> = queue.line().take(most).map(|ticket| jobs(ticket.group)).collect();
        let entry = |ticket: Ticket, index: usize| Reverse((ticket.tier(), ticket, index));
        let mut next: BinaryHeap<_> =
            lines.iter_mut().enumerate().filter_map(|(index, line)| Some(entry(line.next()?, index))).collect();
        while let Some(Reverse((_, ticket, index))) = next.pop().filter(|_| front.len() < most) {
            front.insert(ticket);
            next.extend(lines[index].next().map(|ticket| entry(ticket, index)));
        }
        let portion = most.div_ceil(2 * queue.capped.len().max(1));
        front.extend(queue.capped.iter().take(most).flat_map(|group| jobs(*group).take(portion)));

        let resting = self.alarms.iter().take(most).filter_map(|(_, job)| self.jobs.get(job));
        let is_in_line = |group: &Group| group.route.queue == Some(id) && group.is_in_the_running() && !group.joins();
        front.extend(
            resting.filter(|it| is_in_line(&self.groups[it.group])).map(|it| self.ticket(&it.rank, id, it.group)),
        );
        front.into_iter().collect()
    }

    pub(super) fn ticket(&self, rank: &Rank, queue: QueueId, group: GroupId) -> Ticket {
        let limit = self.groups[group].route.time_limit.and_then(|limit| limit.as_millis().try_into().ok());
        let length =
            self.queues[queue].is_balanced().then(|| NonZeroU64::MIN.saturating_add(limit.unwrap_or(u64::MAX)));
        Ticket { rank: rank.clone(), queue, group, length, standing: self.groups[group].standing }
    }
}
