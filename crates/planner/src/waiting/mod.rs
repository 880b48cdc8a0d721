//! The jobs that wait, arranged so that an event costs what it changes and not the length of the queue.
//!
//! Like jobs form a [`Group`], and only a group's first job is ever tried. A group that fails is parked in the
//! [`Agenda`] until something that it lacked comes free, or enrolled in a [`Review`] if no single thing would show that.

mod agenda;
mod discipline;
mod group;
mod judging;
mod rank;
mod reasons;
mod review;
mod route;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::agenda::{Agenda, Gate, Test, Ticket};
pub use self::discipline::Discipline;
pub use self::group::{Group, GroupId, GroupKey};
pub use self::rank::Rank;
use self::rank::Tier;
pub use self::review::{Allowance, Effort, Review};
pub use self::route::{Route, Variant, find_cluster_queue};
use crate::fleet::{Fleet, label};
use crate::quota::{BUILT_IN, QueueId, Quota};
use crate::users::Standing;
use crate::{ClusterQueue, Holder, Job, JobKey, Reason, Time, UserPolicy};

#[derive(Default)]
pub struct Waiting {
    jobs: FxHashMap<JobKey, Waiter>,
    pub groups: Slab<Group>,
    ids: HashMap<Arc<GroupKey>, GroupId>,
    by_namespace: HashMap<String, BTreeSet<GroupId>>,
    /// By account.
    pub queues: Vec<Queue>,
    pub agenda: Agenda,
    /// Groups to try again after any change in what runs.
    pub retries: Review,
    /// Groups whose `fits_when_empty` may not survive a change in the nodes.
    pub rechecks: Review,
    /// Groups that fit now, but not beside a promise or, in a backfill queue, a reservation.
    pub held_up: Review,
    /// Groups of backfill queues for which no start was found. None counts as first, so that the next is protected.
    pub hopeless: Review,
    /// Groups whose standing and cap have not been looked at since they were routed.
    pub unjudged: BTreeSet<GroupId>,
    /// The groups that join each reservation, by `namespace/name`.
    joiners: HashMap<String, BTreeSet<GroupId>>,
    /// The backfill queues whose first job may have changed.
    reordered: BTreeSet<QueueId>,
    /// The time of the last plan.
    now: Time,
    /// The resting jobs, by the end of their rest.
    alarms: BTreeSet<(Time, JobKey)>,
    /// The jobs whose rank changes with their age.
    aging: BTreeSet<JobKey>,
    /// The job of the built-in queue that nothing may pass, and until when.
    hold: Option<(JobKey, Time)>,
    has_strict_queue: bool,
    /// Whose reason may differ from the one last reported.
    unreported_groups: BTreeSet<GroupId>,
    unreported_jobs: BTreeSet<JobKey>,
    /// The rest of the jobs of the group that is being reported.
    spreading: VecDeque<JobKey>,
}

struct Waiter {
    rank: Rank,
    group: GroupId,
    is_resting: bool,
    has_held_the_line: bool,
    reported: Option<Arc<Reason>>,
}

#[derive(Default)]
pub struct Queue {
    pub groups: BTreeSet<GroupId>,
    /// How many jobs those have.
    pub length: usize,
    /// The tickets of the groups that stand in line.
    heads: BTreeSet<(Tier, Ticket)>,
    /// In a balanced queue, the same by priority, past use and area.
    by_area: BTreeSet<(Reverse<i32>, Standing, u128, Ticket)>,
    pub discipline: Discipline,
    tells_users_apart: bool,
    weighs_past_use: bool,
    /// If it tells users apart, the groups of each user and of each LocalQueue.
    pub by_holder: BTreeMap<Holder, BTreeSet<GroupId>>,
    /// The groups that are out of the line because of a cap.
    capped: BTreeSet<GroupId>,
}

impl Queue {
    fn new(spec: &ClusterQueue) -> Self {
        Self {
            discipline: Discipline::of(spec),
            tells_users_apart: spec.users != UserPolicy::default(),
            weighs_past_use: spec.users.half_life.is_some(),
            ..Self::default()
        }
    }
}

impl Waiting {
    pub fn group_of(&self, job: &JobKey) -> Option<GroupId> {
        self.jobs.get(job).map(|waiter| waiter.group)
    }

    pub fn get(&self, job: &JobKey) -> Option<(&Arc<Job>, &Group)> {
        self.jobs.get(job).map(|waiter| (&waiter.rank.job, &self.groups[waiter.group]))
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = GroupId> + '_ {
        self.by_namespace.get(namespace).into_iter().flatten().copied()
    }

    /// Adds a job, or replaces it. It is not reported again with the reason that it had.
    pub fn put(&mut self, job: Arc<Job>, is_claimant: bool, quota: &Quota, fleet: &mut Fleet) {
        let old = self.take(&job.key);
        let key = GroupKey::new(&job, is_claimant, quota);
        let group = self.ids.get(&key).copied().unwrap_or_else(|| self.add_group(key, quota, fleet));
        let (has_held_the_line, reported) = old.map_or((false, None), |old| (old.has_held_the_line, old.reported));
        self.enter(Waiter { rank: Rank::new(job, self.now), group, is_resting: false, has_held_the_line, reported });
    }

    pub fn remove(&mut self, job: &JobKey) -> Option<Arc<Job>> {
        self.take(job).map(|waiter| waiter.rank.job)
    }

    /// Starts over under a new configuration. With `trees_changed`, jobs may belong in other groups than before.
    pub fn reconfigure(&mut self, quota: &Quota, fleet: &mut Fleet, trees_changed: bool) {
        self.reordered.clear();
        self.unjudged.clear();
        self.queues = (0..quota.accounts.len()).map(|id| quota.spec(id).map(Queue::new).unwrap_or_default()).collect();
        let had_strict_queue = std::mem::replace(&mut self.has_strict_queue, self.queues.iter().any(Queue::is_strict));
        self.agenda = Agenda::default();
        let groups: Vec<GroupId> = self.groups.iter().map(|(id, _)| id).collect();
        for &id in &groups {
            self.groups[id].route = Route::new(&self.groups[id].key, quota, fleet);
            self.enqueue(id);
        }
        if had_strict_queue || self.has_strict_queue {
            self.unreported_groups.extend(groups);
        }
        if trees_changed {
            let built_in = self.queues[BUILT_IN].groups.iter().flat_map(|id| self.groups[*id].jobs());
            let jobs: Vec<_> = built_in.map(|rank| rank.job.clone()).collect();
            jobs.into_iter().for_each(|job| self.put(job, false, quota, fleet));
        }
    }

    /// Routes a namespace's groups again, after its labels have changed.
    pub fn reroute(&mut self, namespace: &str, quota: &Quota, fleet: &mut Fleet) {
        for id in self.in_namespace(namespace).collect::<Vec<_>>() {
            self.reroute_group(id, quota, fleet);
        }
    }

    /// Routes one group again.
    pub fn reroute_group(&mut self, id: GroupId, quota: &Quota, fleet: &mut Fleet) {
        self.set_ticket(id, None);
        self.groups[id].would_fit_on = None;
        self.groups[id].route = Route::new(&self.groups[id].key, quota, fleet);
        self.unjudged.insert(id);
        self.refresh(id);
    }

    /// Tries a group again, after a change in which clusters it may use.
    pub fn forget_sites(&mut self, id: GroupId) {
        // A group that has not looked at the clusters was stopped by something else, or is awake already.
        if self.groups[id].sites.take().is_some() {
            self.groups[id].fits_when_empty = None;
            self.wake(id);
        }
    }

    pub fn wake(&mut self, group: GroupId) {
        self.retries.withdraw(group);
        self.held_up.withdraw(group);
        self.agenda.wake(group);
    }

    /// Wakes the groups that join the reservation `label`.
    pub fn wake_joiners(&mut self, label: &str) {
        self.joiners.get(label).cloned().into_iter().flatten().for_each(|group| self.wake(group));
    }

    pub fn wake_job(&mut self, job: &JobKey) {
        if let Some(waiter) = self.jobs.get(job) {
            self.wake(waiter.group);
        }
    }

    /// Lets the first of a queue's groups that are up for review go before its turn, so that what its own queue has
    /// just freed does not go to a job which it would then preempt.
    pub fn wake_first_for_review(&mut self, queue: QueueId) {
        let first = self.queues[queue].line().take(8).map(|it| it.group).find(|it| self.retries.contains(*it));
        if let Some(group) = first {
            self.wake(group);
        }
    }

    /// Records a failed try.
    pub fn park(&mut self, id: GroupId, reason: Reason, gates: Vec<Gate>) {
        self.retries.withdraw(id);
        self.move_to(id, reason, gates);
    }

    /// As [`Self::park`], but the group keeps its place among the `retries`.
    pub fn move_to(&mut self, id: GroupId, reason: Reason, gates: Vec<Gate>) {
        self.agenda.park(id, gates);
        self.held_up.withdraw(id);
        self.set_reason(id, reason);
    }

    /// The job that one of this rank and standing may not pass.
    pub fn blocker(&self, queue: QueueId, rank: &Rank, standing: Standing) -> Option<&Rank> {
        let (blocker, its_standing) = match &self.hold {
            Some((job, _)) if queue == BUILT_IN => (&self.jobs.get(job)?.rank, standing),
            _ => self.queues[queue].strict_head().map(|first| (&first.rank, first.standing))?,
        };
        ((blocker.tier(its_standing), blocker) < (rank.tier(standing), rank)).then_some(blocker)
    }

    pub fn blocker_of(&self, job: &JobKey) -> Option<&Rank> {
        let waiter = self.jobs.get(job)?;
        let group = &self.groups[waiter.group];
        self.blocker(
            group.route.queue.filter(|_| group.route.is_in_line && !group.joins())?,
            &waiter.rank,
            group.standing,
        )
    }

    /// Lets nothing pass a job of the built-in queue for a while, unless it has had its turn at that.
    pub fn hold_the_line(&mut self, job: &JobKey, duration: Duration) {
        if let Some(waiter) = self.jobs.get_mut(job).filter(|_| self.hold.is_none())
            && !std::mem::replace(&mut waiter.has_held_the_line, true)
        {
            self.hold = Some((job.clone(), self.now + duration));
        }
    }

    /// Ends the rests and the hold that are over, and ages the ranks.
    pub fn advance(&mut self, now: Time) {
        let before = std::mem::replace(&mut self.now, now);
        if self.hold.as_ref().is_some_and(|(_, until)| *until <= now) {
            self.end_hold();
        }
        let mut due: Vec<JobKey> =
            self.alarms.iter().take_while(|(at, _)| *at <= now).map(|(_, job)| job.clone()).collect();
        if rank::second(before) != rank::second(now) {
            due.extend(self.aging.iter().cloned());
        }
        for job in due {
            let Some(waiter) = self.jobs.remove(&job) else { continue };
            self.leave(&waiter);
            self.enter(Waiter { rank: Rank::new(waiter.rank.job, now), ..waiter });
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        // Age alone can admit a job only by bringing it to the head of a strict queue.
        let aging = (self.has_strict_queue && !self.aging.is_empty()).then(|| self.now + Duration::from_secs(1));
        let (alarm, hold) = (self.alarms.first().map(|(at, _)| *at), self.hold.as_ref().map(|(_, until)| *until));
        let reviews = [&self.retries, &self.rechecks, &self.held_up, &self.hopeless].map(Review::next_wake);
        [alarm, hold, aging].into_iter().chain(reviews).flatten().min()
    }

    fn end_hold(&mut self) {
        self.hold = None;
        self.queues[BUILT_IN].groups.clone().into_iter().for_each(|group| self.wake(group));
    }

    fn take(&mut self, job: &JobKey) -> Option<Waiter> {
        let waiter = self.jobs.remove(job)?;
        self.leave(&waiter);
        self.refresh(waiter.group);
        if self.groups[waiter.group].size() == 0 {
            self.remove_group(waiter.group);
        }
        if self.hold.as_ref().is_some_and(|(holder, _)| holder == job) {
            self.end_hold();
        }
        self.unreported_jobs.remove(job);
        Some(waiter)
    }

    fn enter(&mut self, mut waiter: Waiter) {
        let (job, id) = (waiter.rank.job.clone(), waiter.group);
        let rest = job.not_before.filter(|until| *until > self.now);
        waiter.is_resting = rest.is_some();
        let group = &mut self.groups[id];
        if waiter.is_resting { &mut group.resting } else { &mut group.line }.insert(waiter.rank.clone());
        group.route.queue.into_iter().for_each(|queue| self.queues[queue].length += 1);
        self.alarms.extend(rest.map(|until| (until, job.key.clone())));
        self.aging.extend((job.slope != 0.0).then(|| job.key.clone()));
        self.unreported_jobs.insert(job.key.clone());
        self.jobs.insert(job.key.clone(), waiter);
        self.refresh(id);
    }

    /// Undoes [`Self::enter`], but leaves the group's ticket for the caller to refresh.
    fn leave(&mut self, waiter: &Waiter) {
        let (job, group) = (&waiter.rank.job, &mut self.groups[waiter.group]);
        if waiter.is_resting { &mut group.resting } else { &mut group.line }.remove(&waiter.rank);
        group.route.queue.into_iter().for_each(|queue| self.queues[queue].length -= 1);
        if let Some(until) = job.not_before {
            self.alarms.remove(&(until, job.key.clone()));
        }
        self.aging.remove(&job.key);
    }

    fn add_group(&mut self, key: GroupKey, quota: &Quota, fleet: &mut Fleet) -> GroupId {
        let key = Arc::new(key);
        let id = self.groups.insert(Group::new(key.clone(), Route::new(&key, quota, fleet)));
        self.by_namespace.entry(key.namespace.clone()).or_default().insert(id);
        if let Some(name) = &key.demand.reservation {
            self.joiners.entry(label(&key.namespace, name)).or_default().insert(id);
        }
        self.ids.insert(key, id);
        self.enqueue(id);
        id
    }

    /// Enters a newly routed group in its queue.
    fn enqueue(&mut self, id: GroupId) {
        let group = &mut self.groups[id];
        group.fits_when_empty = None;
        if let Some(queue) = group.route.queue {
            self.queues[queue].groups.insert(id);
            self.queues[queue].length += group.size();
        }
        self.list_by_holder(id);
        self.refresh(id);
    }

    fn remove_group(&mut self, id: GroupId) {
        self.unlist_by_holder(id);
        self.unjudged.remove(&id);
        let Group { key, route, .. } = self.groups.remove(id);
        self.ids.remove(&key);
        self.by_namespace.entry(key.namespace.clone()).or_default().remove(&id);
        if self.in_namespace(&key.namespace).next().is_none() {
            self.by_namespace.remove(&key.namespace);
        }
        if let Some(queue) = route.queue {
            self.queues[queue].groups.remove(&id);
        }
        if let Some(label) = key.demand.reservation.as_ref().map(|name| label(&key.namespace, name))
            && self.joiners.get_mut(&label).is_some_and(|groups| groups.remove(&id) && groups.is_empty())
        {
            self.joiners.remove(&label);
        }
        // A group that a new configuration has shut out of the line may still be up for any review.
        for review in [&mut self.retries, &mut self.rechecks, &mut self.held_up, &mut self.hopeless] {
            review.withdraw(id);
        }
        self.unreported_groups.remove(&id);
    }

    /// Brings a group's ticket up to date with its first job and its route.
    fn refresh(&mut self, id: GroupId) {
        let Group { route, line, is_capped, .. } = &self.groups[id];
        let place = route.queue.filter(|_| route.is_in_line && !is_capped).zip(line.first());
        let ticket = place.map(|(queue, rank)| self.ticket(rank, queue, id));
        if let Some(refusal) = route.refusal.clone() {
            self.set_reason(id, refusal);
        }
        self.set_ticket(id, ticket);
    }

    fn set_ticket(&mut self, id: GroupId, ticket: Option<Ticket>) {
        let old = self.agenda.ticket(id).cloned();
        let Some(queue) = ticket.as_ref().or(old.as_ref()).filter(|_| old != ticket).map(|it| it.queue) else { return };
        let first = |queue: &Queue| queue.strict_head().cloned();
        let first_before = first(&self.queues[queue]);
        if !self.groups[id].joins() {
            self.queues[queue].replace(old.as_ref(), ticket.as_ref(), self.groups[id].route.area);
            self.note_reordered(queue);
        }
        let first_after = first(&self.queues[queue]);

        // Gates hold for any job of the group, but a better one may have more right to preempt, or may pass the hold.
        let is_better = ticket.as_ref().is_some_and(|new| old.as_ref().is_none_or(|old| new < old));
        let is_held = queue == BUILT_IN && self.hold.is_some();
        let needs_a_try =
            old.is_none() || is_held || (is_better && (self.retries.contains(id) || self.held_up.contains(id)));
        match ticket {
            Some(ticket) => self.agenda.seat(ticket),
            None => {
                self.agenda.unseat(id);
                self.retries.withdraw(id);
                self.held_up.withdraw(id);
            }
        }
        if self.retries.contains(id) {
            self.retries.stir();
        }
        if needs_a_try {
            self.wake(id);
        }
        if first_before != first_after {
            first_after.iter().for_each(|first| self.wake(first.group));
            let jobs = [first_before, first_after].into_iter().flatten().map(|it| it.rank.job.key.clone());
            self.unreported_jobs.extend(jobs.filter(|job| self.jobs.contains_key(job)));
        }
    }
}
