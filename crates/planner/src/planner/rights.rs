//! Whom a waiting job may preempt. Which of those it then does is up to [`victims`](super::victims).

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Planner;
use crate::fit::Span;
use crate::quota::{AccountId, BUILT_IN, Books, Charge, LineId, Occupant, QueueId, Share, Tree};
use crate::running::Holding;
use crate::{Job, Preemption, PreemptionPolicy, PreemptionReason};

/// A rule under which a job may preempt. Each also covers the jobs that it outranks in its own queue.
#[derive(Clone, Copy)]
pub enum Right {
    /// Only those.
    OwnQueue,
    /// Borrowers outside this account, provided that the account then borrows nothing.
    Reclaim(AccountId),
    /// Borrowers of lower priority, although the job will itself borrow.
    WhileBorrowing,
    /// Borrowers whose share, even without the victim, is no lower than the job's queue will have.
    FairAfterwards,
    /// Borrowers whose share is now higher than the job's queue will have.
    FairAtPresent,
    /// Whatever the quota trees allow.
    Trees,
}

/// A running job that a right covers.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub holding: &'a Holding,
    pub reason: PreemptionReason,
}

/// A job that looks for victims, under one choice of flavors.
pub struct Preemptor<'a> {
    pub planner: &'a Planner,
    pub job: &'a Job,
    pub queue: QueueId,
    pub charge: &'a Charge,
    pub policy: Preemption,
    /// The time for which it needs the room that it makes.
    pub span: &'a Span,
    /// The books, with the quota taken that reservations need within that time.
    pub books: &'a Books<'a>,
    /// How many candidates of other queues, and of its own, are listed.
    pub most: usize,
}

impl Planner {
    /// The preemption policy of a queue, unless it never preempts.
    pub(super) fn preemption_policy(&self, queue: QueueId) -> Option<Preemption> {
        if queue == BUILT_IN {
            let is_on = self.options.preemption && (!self.quota.trees.is_empty() || !self.options.dynamic_priority);
            return is_on.then(|| Preemption {
                within_cluster_queue: PreemptionPolicy::LowerPriority,
                ..Preemption::default()
            });
        }
        let spec = self.quota.spec(queue)?;
        let mut policy = spec.preemption;
        // An older job would otherwise take back the place that past use has just given to a newer one.
        if spec.users.half_life.is_some() && policy.within_cluster_queue != PreemptionPolicy::Never {
            policy.within_cluster_queue = PreemptionPolicy::LowerPriority;
        }
        if self.quota.accounts[queue].parent.is_none() {
            policy.reclaim_within_cohort = PreemptionPolicy::Never;
        }
        let is_on = [policy.within_cluster_queue, policy.reclaim_within_cohort] != [PreemptionPolicy::Never; 2];
        is_on.then_some(policy)
    }
}

impl<'a> Preemptor<'a> {
    /// The job's rights, in the order in which they are tried.
    pub fn rights(&self, books: &Books) -> Vec<Right> {
        let quota = &self.planner.quota;
        if self.queue == BUILT_IN {
            return vec![if quota.trees.is_empty() { Right::OwnQueue } else { Right::Trees }];
        }
        let idle = quota.idle_books();
        let could_own = |account| !self.charge.iter().any(|part| idle.would_borrow(account, *part));
        // As in Kueue, a job may not preempt its way past its nominal quota unless a policy says so.
        let is_entitled =
            self.charge.iter().all(|part| part.1 <= books.available(part.0) || !idle.would_borrow(self.queue, *part));
        let own_queue = is_entitled.then_some(Right::OwnQueue);
        if self.policy.reclaim_within_cohort == PreemptionPolicy::Never {
            return own_queue.into_iter().collect();
        }

        let owners = quota.path(self.queue).filter(|it| quota.accounts[*it].parent.is_some() && could_own(*it));
        let (now, once_own_jobs_yield): (Vec<_>, Vec<_>) =
            owners.partition(|account| !self.charge.iter().any(|part| books.would_borrow(*account, *part)));
        let as_borrower = match self.policy.borrow_within_cohort.policy {
            _ if self.planner.options.fair_sharing => vec![Right::FairAfterwards, Right::FairAtPresent],
            PreemptionPolicy::Never => own_queue.into_iter().collect(),
            _ => vec![Right::WhileBorrowing],
        };
        let reclaims = |accounts: Vec<AccountId>| accounts.into_iter().map(Right::Reclaim);
        reclaims(now).chain(as_borrower).chain(reclaims(once_own_jobs_yield)).collect()
    }

    /// The jobs that `right` covers, in the order in which they should go: other queues' first.
    pub fn candidates(&self, right: Right, books: &Books) -> Vec<Candidate<'a>> {
        let (others, reason) = match right {
            Right::Trees => return self.candidates_in_trees(books),
            Right::OwnQueue => (Vec::new(), PreemptionReason::Priority),
            Right::Reclaim(account) if !self.can_stop_borrowing(account, books) => return Vec::new(),
            Right::Reclaim(account) => (self.borrowers_by_seniority(account, books, None), PreemptionReason::Reclaim),
            Right::WhileBorrowing => {
                let threshold = self.policy.borrow_within_cohort.max_priority_threshold.unwrap_or(i32::MAX);
                let highest = i64::from(threshold).min(i64::from(self.job.priority) - 1);
                (self.borrowers_by_seniority(self.queue, books, Some(highest)), PreemptionReason::ReclaimWhileBorrowing)
            }
            Right::FairAfterwards | Right::FairAtPresent => {
                (self.borrowers_by_share(right, books), PreemptionReason::FairSharing)
            }
        };
        let own =
            self.outranked().take(self.most).map(|holding| Candidate { holding, reason: PreemptionReason::Priority });
        others.into_iter().map(|holding| Candidate { holding, reason }).chain(own).collect()
    }

    /// Whether `right` still covers a candidate, once the victims so far are off the `books`.
    pub fn may_take(&self, right: Right, victim: &Holding, books: &mut Books) -> bool {
        let Some(queue) = victim.queue.filter(|queue| *queue != self.queue) else { return true };
        let quota = &self.planner.quota;
        if !victim.charge.iter().any(|(line, _)| self.is_borrowed_from_us(*line, books)) {
            return false;
        }
        let (ours, theirs) = (quota.side(self.queue, queue), quota.side(queue, self.queue));
        match right {
            Right::FairAtPresent => books.share_with(ours, self.charge) < books.share(theirs),
            Right::FairAfterwards => {
                books.remove(&victim.charge);
                let left = books.share(theirs);
                books.add(&victim.charge);
                books.share_with(ours, self.charge) <= left
            }
            _ => true,
        }
    }

    /// Whether `right` does not cover a candidate now, and no victim that goes before it could change that.
    pub fn must_spare(&self, right: Right, victim: &Holding, books: &mut Books) -> bool {
        // Only a victim on the job's own side of the cohort lowers its share, and those of its own queue go last.
        victim.queue.is_some_and(|queue| self.planner.quota.side(self.queue, queue) == self.queue)
            && !self.may_take(right, victim, books)
    }

    /// The parts of the job's charge that do not yet fit as `right` demands.
    pub fn lacking(&self, right: Right, books: &Books) -> Vec<LineId> {
        let must_own = |part| matches!(right, Right::Reclaim(account) if books.would_borrow(account, part));
        self.charge
            .iter()
            .filter(|part| part.1 > books.available(part.0) || must_own(**part))
            .map(|part| part.0)
            .collect()
    }

    fn outranked(&self) -> impl Iterator<Item = &'a Holding> {
        self.covered_in(self.queue, self.policy.within_cluster_queue)
    }

    /// The jobs of `queue` that `policy` gives up to this job.
    fn covered_in(&self, queue: QueueId, policy: PreemptionPolicy) -> impl Iterator<Item = &'a Holding> {
        let job = self.job;
        let in_reach = move |other: &Job| match policy {
            PreemptionPolicy::Never => false,
            PreemptionPolicy::LowerPriority => other.priority < job.priority,
            // Kueue allows no `Any` within a queue, where jobs would preempt each other in turn.
            PreemptionPolicy::Any if queue != self.queue => true,
            PreemptionPolicy::Any | PreemptionPolicy::LowerOrNewerEqualPriority => other.priority <= job.priority,
        };
        let takes_any = policy == PreemptionPolicy::Any && queue != self.queue;
        let yields = move |other: &Job| takes_any || other.priority < job.priority || other.created > job.created;
        let jobs = self.planner.running.in_queue(queue).take_while(move |it| in_reach(&it.job));
        jobs.filter(move |it| yields(&it.job) && self.can_be_stopped(it))
    }

    fn can_be_stopped(&self, holding: &Holding) -> bool {
        holding.job.preemptible
            && holding.waived.is_none()
            && self.planner.fleet[holding.site].is_reachable()
            && holding.displaced.binary_search(&self.job.key).is_err()
    }

    /// Whether the job's own queue has enough to give up for `account` to be within its quota.
    fn can_stop_borrowing(&self, account: AccountId, books: &Books) -> bool {
        let mut books = books.clone();
        let borrows = |books: &Books| self.charge.iter().any(|part| books.would_borrow(account, *part));
        let mut outranked = self.outranked();
        while borrows(&books) {
            let Some(holding) = outranked.next() else { return false };
            books.remove(&holding.charge);
        }
        true
    }

    /// Whether another queue's line draws on a pool that the job needs, and is over quota up to where it meets ours.
    fn is_borrowed_from_us(&self, line: LineId, books: &Books) -> bool {
        let quota = &self.planner.quota;
        let is_theirs = |line: &LineId| !quota.accounts[quota.lines[*line].account].subtree.contains(&self.queue);
        self.charge.iter().any(|(ours, _)| quota.lines[*ours].root == quota.lines[line].root)
            && is_theirs(&line)
            && quota.line_path(line).take_while(is_theirs).all(|line| books.is_borrowing(line))
    }

    /// The queues of the cohort, outside `account`, that borrow what the job needs.
    fn borrowing_queues(&self, account: AccountId, books: &Books) -> Vec<QueueId> {
        let quota = &self.planner.quota;
        let lines = self.charge.iter().flat_map(|(line, _)| quota.pool(quota.lines[*line].root));
        let borrowed = lines.filter(|line| books.is_borrowing(**line) && self.is_borrowed_from_us(**line, books));
        let mut queues: Vec<QueueId> = borrowed.map(|line| quota.lines[*line].account).collect();
        queues.retain(|queue| !quota.accounts[account].subtree.contains(queue));
        queues.sort_unstable();
        queues.dedup();
        queues
    }

    fn borrowers_by_seniority(&self, account: AccountId, books: &Books, highest: Option<i64>) -> Vec<&'a Holding> {
        let is_low_enough = |it: &&Holding| highest.is_none_or(|highest| i64::from(it.job.priority) <= highest);
        let of = |queue| self.covered_in(queue, self.policy.reclaim_within_cohort).take_while(is_low_enough);
        let queues =
            self.borrowing_queues(account, books).into_iter().map(|queue| of(queue).map(|it| (it.seniority(), it)));
        merge(queues).take(self.most).collect()
    }

    /// Sorted by the share that a job's queue has once those before it are gone, so that the richest gives first.
    fn borrowers_by_share(&self, right: Right, books: &Books) -> Vec<&'a Holding> {
        let quota = &self.planner.quota;
        let mut with_ours = books.clone();
        with_ours.add(self.charge);
        let queues = self.borrowing_queues(self.queue, books).into_iter().filter_map(|queue| {
            let (ours, theirs) = (with_ours.share(quota.side(self.queue, queue)), quota.side(queue, self.queue));
            if ours > books.share(theirs) || (matches!(right, Right::FairAtPresent) && ours == books.share(theirs)) {
                return None;
            }
            let (mut books, mut shares) = (books.clone(), (Share::MAX, Share::MAX));
            Some(self.covered_in(queue, self.policy.reclaim_within_cohort).map(move |holding| {
                // Past the job's own share the order no longer matters, but a later job may be the one that makes room.
                if shares.0 >= ours {
                    shares = (books.share(theirs), books.share(queue));
                    books.remove(&holding.charge);
                }
                ((Reverse(shares), holding.seniority()), holding)
            }))
        });
        merge(queues).take(self.most).collect()
    }

    /// Asks each tree that is short, or every tree if it is nodes that are.
    fn candidates_in_trees(&self, books: &Books) -> Vec<Candidate<'a>> {
        let quota = &self.planner.quota;
        let lacking = self.lacking(Right::Trees, books);
        let is_short = |tree: &Tree| lacking.iter().any(|line| quota.root(quota.lines[*line].account) == tree.root);
        let running: Vec<&Holding> = self.planner.running.in_queue(BUILT_IN).rev().collect();
        let mut reasons = vec![None; running.len()];
        for tree in quota.trees.iter().filter(|tree| lacking.is_empty() || is_short(tree)) {
            for (reason, found) in reasons.iter_mut().zip(self.reasons_in_tree(tree, &running)) {
                *reason = reason.or(found);
            }
        }
        let covered = running.into_iter().zip(reasons).rev().filter(|(holding, _)| self.can_be_stopped(holding));
        let mut candidates: Vec<_> =
            covered.filter_map(|(holding, it)| Some(Candidate { holding, reason: it? })).collect();
        candidates.sort_by_key(|it| it.reason != PreemptionReason::Reclaim);
        candidates.truncate(self.most);
        candidates
    }

    /// For each of `running`, which is sorted from the most senior, why the job may preempt it.
    fn reasons_in_tree(&self, tree: &Tree, running: &[&Holding]) -> Vec<Option<PreemptionReason>> {
        let (quota, job) = (&self.planner.quota, self.job);
        let occupant = |job: &Job, charge| Occupant { leaf: tree.node_of(&job.quota_labels), charge };
        let mut occupants: Vec<_> = running.iter().map(|it| occupant(&it.job, &it.charge)).collect();
        let place = running.partition_point(|it| it.job.priority >= job.priority);
        occupants.insert(place, occupant(job, self.charge));
        let mut seats = quota.seats(&occupants);
        let (our_leaf, our_seat) = (occupants.remove(place).leaf, seats.remove(place));

        let reason = |((other, occupant), seat): ((&&Holding, Occupant), AccountId)| {
            let is_on_our_path = quota.accounts[seat].subtree.contains(&our_leaf);
            let is_above_us = is_on_our_path && seat < our_seat;
            let is_outranked = other.job.priority < job.priority;
            if is_above_us && occupant.leaf != our_leaf {
                Some(PreemptionReason::Reclaim)
            } else {
                // MCAD lets only a positive priority preempt jobs that are not borrowing.
                (is_outranked && (is_above_us || (is_on_our_path && job.priority > 0)))
                    .then_some(PreemptionReason::Priority)
            }
        };
        running.iter().zip(occupants).zip(seats).map(reason).collect()
    }
}

/// Merges lists that are sorted by a unique key, reading no further than is asked for.
fn merge<K: Ord, T, L: Iterator<Item = (K, T)>>(lists: impl Iterator<Item = L>) -> impl Iterator<Item = T> {
    let front = |mut list: L| list.next().map(|(key, item)| (key, (item, list)));
    let mut fronts: BTreeMap<K, (T, L)> = lists.filter_map(front).collect();
    std::iter::from_fn(move || {
        let (_, (item, rest)) = fronts.pop_first()?;
        fronts.extend(front(rest));
        Some(item)
    })
}
