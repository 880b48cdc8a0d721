//! What each user holds of a ClusterQueue, and has held. It knows nothing of waiting jobs.
//!
//! Only a queue with a [`UserPolicy`] has a [`Roll`], so the others cost nothing. Events carry no time: they mark a
//! holder stale, and the next plan settles it.

mod meter;
mod roll;

use std::collections::{BTreeMap, BTreeSet};

pub use self::roll::Roll;
use crate::quota::{QueueId, Quota};
use crate::running::{Hold, Holding, Running};
use crate::sums::{Sums, clamp};
use crate::{Demand, Holder, JOBS, Job, PODS, PastUse, Resources, Shortfall, Time, UserName, UserPolicy};

/// Where past use puts a job among those of its queue and priority: by its LocalQueue, then its author. Lower is first.
pub type Standing = [u64; 2];

#[derive(Default)]
pub struct Users {
    rolls: BTreeMap<QueueId, Roll>,
    /// The rolls that have stale holders.
    stale: BTreeSet<QueueId>,
    /// The earliest sample of any roll.
    next_sample: Option<Time>,
    /// Whether a sample has taken in use that the caller has not been given.
    has_news: bool,
}

/// What a job takes of its author's cap, with so many pods in each set.
pub fn take_of(demand: &Demand, counts: impl IntoIterator<Item = u32>) -> Resources {
    let mut take = Resources::from_iter([(JOBS, 1)]);
    for (set, count) in demand.pod_sets.iter().zip(counts) {
        take.add(&set.requests.times(count));
        take.add(&Resources::from_iter([(PODS, count.into())]));
    }
    take
}

/// The two holders that a job counts against, in the order of a [`Standing`].
pub fn holders(namespace: &str, local_queue: Option<&str>, author: Option<&UserName>) -> [Holder; 2] {
    let name = local_queue.unwrap_or_default().to_owned();
    [Holder::LocalQueue { namespace: namespace.to_owned(), name }, Holder::User(author.cloned())]
}

impl Users {
    /// Starts over with nothing held, and keeps past use.
    pub fn reconfigure(&mut self, quota: &Quota) {
        let mut before: BTreeMap<String, Roll> =
            std::mem::take(&mut self.rolls).into_values().map(|roll| (roll.name.clone(), roll)).collect();
        for queue in 0..quota.accounts.len() {
            let Some(spec) = quota.spec(queue).filter(|spec| spec.users != UserPolicy::default()) else { continue };
            let before = before.remove(&quota.accounts[queue].name);
            self.rolls.insert(queue, Roll::new(queue, &spec.users, quota, before));
        }
        self.stale = self.rolls.keys().copied().collect();
    }

    pub fn roll(&self, queue: QueueId) -> Option<&Roll> {
        self.rolls.get(&queue)
    }

    /// Charges a job that has so many pods in each set, or with a `sign` of -1 refunds it.
    pub fn post(&mut self, queue: QueueId, job: &Job, counts: impl IntoIterator<Item = u32>, hold: Hold, sign: i64) {
        let Some(roll) = self.rolls.get_mut(&queue) else { return };
        let take = take_of(&job.demand, counts);
        for holder in holders(&job.namespace, job.queue.as_deref(), job.author.as_ref()) {
            roll.post(holder, &take, hold, sign);
        }
        self.stale.insert(queue);
    }

    /// Where `take` is more than a user's cap leaves, once what the user holds has changed by `supposed`.
    pub fn shortfalls(
        &self,
        queue: QueueId,
        user: Option<&UserName>,
        take: &Resources,
        supposed: &Sums,
    ) -> Vec<Shortfall> {
        let Some(roll) = self.roll(queue) else { return Vec::new() };
        let tally = roll.tallies.get(&Holder::User(user.cloned()));
        let short = |(resource, most): (&str, u64)| {
            let held = tally.map_or(0, |tally| tally.promised.get(resource)) + supposed.get(resource);
            Shortfall::of(resource, take.get(resource), clamp(i128::from(most) - held))
        };
        roll.policy.cap_of(user).iter().filter_map(short).collect()
    }

    /// Takes in the changes so far, as of `now`. Returns the holders whose holdings or standing have changed.
    pub fn settle(&mut self, now: Time) -> Vec<(QueueId, Holder)> {
        let is_due = self.next_sample.take_if(|at| *at <= now).is_some();
        let queues = if is_due { self.rolls.keys().copied().collect() } else { self.stale.clone() };
        self.stale.clear();
        let mut changed = Vec::new();
        for queue in queues {
            let Some(roll) = self.rolls.get_mut(&queue) else { continue };
            self.has_news |= roll.is_in_use && roll.next_sample <= now;
            changed.extend(roll.settle(now).into_iter().map(|holder| (queue, holder)));
            self.next_sample = Some(self.next_sample.unwrap_or(Time::MAX).min(roll.next_sample));
        }
        changed
    }

    /// While nothing is held all use fades alike, which changes no order and needs no storing.
    pub fn next_wake(&self) -> Option<Time> {
        self.rolls.values().filter(|roll| roll.is_in_use).map(|roll| roll.next_sample).min()
    }

    /// Every holder's past use, the heaviest first, if a sample has added to it since the last call.
    pub fn take_past_use(&mut self, now: Time) -> Option<Vec<PastUse>> {
        std::mem::take(&mut self.has_news).then_some(())?;
        let mut all = Vec::new();
        for roll in self.rolls.values() {
            let Some(half_life) = roll.policy.half_life else { continue };
            for (holder, tally) in &roll.tallies {
                let (cluster_queue, average) = (roll.name.clone(), tally.meter.read(now, half_life));
                let share = roll.share(holder, now).unwrap_or_default();
                all.push((share, PastUse { cluster_queue, holder: holder.clone(), average }));
            }
        }
        all.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        Some(all.into_iter().map(|(_, past)| past).collect())
    }

    /// Replaces all past use by what it was `at` some time, and what the running jobs have held since. Every holder
    /// must be settled.
    pub fn restore(&mut self, past: &[PastUse], at: Time, running: &Running, now: Time) {
        for (queue, roll) in &mut self.rolls {
            let Some(half_life) = roll.policy.half_life else { continue };
            roll.tallies.values_mut().for_each(|tally| tally.meter.reset(BTreeMap::new(), at, now, half_life));
            for PastUse { holder, average, .. } in past.iter().filter(|it| it.cluster_queue == roll.name) {
                roll.tallies.entry(holder.clone()).or_default().meter.reset(average.clone(), at, now, half_life);
            }
            for holding in running.in_queue(*queue).filter(|it| it.charged_queue().is_some()) {
                let Holding { job, counts, allocation, .. } = holding;
                let held = roll.metered(&take_of(&job.demand, counts.iter().copied()));
                for holder in holders(&job.namespace, job.queue.as_deref(), job.author.as_ref()) {
                    roll.tallies.entry(holder).or_default().meter.backdate(&held, allocation.start.max(at), half_life);
                }
            }
            roll.next_sample = Time::MIN;
            self.stale.insert(*queue);
        }
    }
}
