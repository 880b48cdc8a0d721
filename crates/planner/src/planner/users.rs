//! Fairness among the users of a queue: whose jobs are in line at all, and where.
//!
//! A group whose author is at a cap leaves the line, so it holds up nobody under any discipline. A change in what one
//! user holds is brought to that user's groups, and to no others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use super::Planner;
use crate::quota::QueueId;
use crate::running::{Hold, Holding};
use crate::sums::Sums;
use crate::users::take_of;
use crate::waiting::{Group, GroupId};
use crate::{CapEntry, Holder, JobKey, PastUse, Reason, Shortfall, Time, UserName, UserView};

impl Planner {
    /// The users who wait in a ClusterQueue, hold some of it or have used it, by name. Without a policy there are none.
    pub fn users_of(&self, cluster_queue: &str, now: Time) -> Vec<UserView> {
        let Some((queue, roll)) = self.quota.find_queue(cluster_queue).and_then(|id| Some((id, self.users.roll(id)?)))
        else {
            return Vec::new();
        };
        let waiting = &self.waiting.queues[queue].by_holder;
        let view = |holder: &Holder| {
            let Holder::User(user) = holder else { return None };
            let view = UserView {
                user: user.clone(),
                pending: waiting.get(holder).into_iter().flatten().map(|id| self.waiting.groups[*id].size()).sum(),
                held: roll.tallies.get(holder).map(|tally| tally.admitted.to_resources()).unwrap_or_default(),
                cap: roll.policy.cap_of(user.as_ref()),
                past_use: self.past_use_of(queue, user.as_ref(), now),
            };
            (view.pending > 0 || !view.held.is_empty() || view.past_use > Some(0)).then_some(view)
        };
        BTreeSet::from_iter(roll.tallies.keys().chain(waiting.keys())).into_iter().filter_map(view).collect()
    }

    /// All past use as of `now`, the heaviest first, if there is more to store than at the last call. That is so at most
    /// a hundred times in a half-life, and at least once a minute while anything is held.
    pub fn take_past_use(&mut self, now: Time) -> Option<Vec<PastUse>> {
        self.review_users(now);
        self.users.take_past_use(now)
    }

    /// Takes up what [`take_past_use`](Self::take_past_use) gave `at` an earlier time. Call it once the quota is set
    /// and the running jobs are restored: what they have held since is added.
    pub fn restore_past_use(&mut self, past: &[PastUse], at: Time, now: Time) {
        self.review_users(now);
        self.users.restore(past, at, &self.running, now);
        self.review_users(now);
    }

    /// Counts a running job against its author, or with a `sign` of -1 no longer.
    pub(super) fn post_holding_to_author(&mut self, holding: &Holding, sign: i64) {
        if let Some(queue) = holding.charged_queue() {
            self.users.post(queue, &holding.job, holding.counts.iter().copied(), Hold::Admitted, sign);
        }
    }

    /// The same for a job that waits for its victims.
    pub(super) fn post_claim_to_author(&mut self, job: &JobKey, sign: i64) {
        if let Some((job, group)) = self.waiting.get(job)
            && let Some(queue) = group.route.queue
        {
            self.users.post(queue, job, job.demand.pod_sets.iter().map(|set| set.count), Hold::Promised, sign);
        }
    }

    /// Brings the line up to date with what users hold and have used.
    pub(super) fn review_users(&mut self, now: Time) {
        let mut groups = std::mem::take(&mut self.waiting.unjudged);
        for (queue, holder) in self.users.settle(now) {
            groups.extend(self.waiting.queues[queue].by_holder.get(&holder).into_iter().flatten());
        }
        for id in groups {
            let group = &self.waiting.groups[id];
            let Some(roll) = group.route.queue.and_then(|queue| self.users.roll(queue)) else { continue };
            let standing = group.key.holders().map(|holder| roll.standing(&holder));
            self.waiting.judge(id, standing, self.cap_reached(group));
        }
    }

    /// Why a group must wait for its author's other jobs, if it must.
    pub(super) fn cap_reached(&self, group: &Group) -> Option<Reason> {
        let Shortfall { resource, .. } = self.cap_shortfalls(group, &Sums::default()).into_iter().next()?;
        let (roll, user) = (self.users.roll(group.route.queue?)?, group.key.author.clone());
        let most = roll.policy.cap_of(user.as_ref()).get(&resource);
        let reason = Reason::UserCapReached { queue: roll.name.clone(), cap: CapEntry { user, resource, most } };
        group.route.refusal.is_none().then_some(reason)
    }

    /// A claimant has its part of the cap already, and a job that joins a reservation is not charged.
    pub(super) fn cap_shortfalls(&self, group: &Group, supposed: &Sums) -> Vec<Shortfall> {
        let queue = group.route.queue.filter(|_| !group.is_claimant && !group.joins());
        let short = |queue| self.users.shortfalls(queue, group.key.author.as_ref(), &group.key.take(), supposed);
        queue.filter(|queue| self.users.roll(*queue).is_some()).map(short).unwrap_or_default()
    }

    /// A user's largest mean share of any resource, in millionths.
    pub(super) fn past_use_of(&self, queue: QueueId, user: Option<&UserName>, now: Time) -> Option<u64> {
        Some((self.users.roll(queue)?.share(&Holder::User(user.cloned()), now)? * 1e6).round() as u64)
    }
}

/// How what users hold will differ from the present, as an estimate is played forward.
#[derive(Default)]
pub struct SupposedHoldings {
    changes: HashMap<(QueueId, Option<UserName>), Sums>,
    /// When the jobs end that are supposed to start.
    endings: BinaryHeap<Reverse<(Time, GroupId)>>,
}

impl SupposedHoldings {
    /// Whether a job of `group` would be over its author's cap at `now`.
    pub fn is_capped(&mut self, planner: &Planner, group: &Group, now: Time) -> bool {
        let Some(queue) = group.route.queue.filter(|queue| planner.users.roll(*queue).is_some()) else { return false };
        while let Some(&Reverse((_, ended))) = self.endings.peek().filter(|Reverse((at, _))| *at <= now) {
            self.endings.pop();
            self.post(&planner.waiting.groups[ended], -1);
        }
        !planner.cap_shortfalls(group, self.changes.entry((queue, group.key.author.clone())).or_default()).is_empty()
    }

    pub fn start(&mut self, planner: &Planner, id: GroupId, gone_by: Time) {
        let group = &planner.waiting.groups[id];
        if group.route.queue.is_some_and(|queue| planner.users.roll(queue).is_some()) {
            self.post(group, 1);
            self.endings.push(Reverse((gone_by, id)));
        }
    }

    pub fn end(&mut self, planner: &Planner, holding: &Holding) {
        if let Some(queue) = holding.charged_queue().filter(|queue| planner.users.roll(*queue).is_some()) {
            let take = take_of(&holding.job.demand, holding.counts.iter().copied());
            self.changes.entry((queue, holding.job.author.clone())).or_default().add(&take, -1);
        }
    }

    fn post(&mut self, group: &Group, sign: i64) {
        if let Some(queue) = group.route.queue {
            self.changes.entry((queue, group.key.author.clone())).or_default().add(&group.key.take(), sign);
        }
    }
}
