//! The users of one ClusterQueue, and the LocalQueues that they come through.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::meter::Meter;
use crate::quota::{QueueId, Quota};
use crate::running::Hold;
use crate::sums::{Sums, clamp};
use crate::{Holder, Resources, Time, UserPolicy, Weight};

/// Standings are brought up to date this many times in a half-life, within the bounds below.
const SAMPLES: u32 = 100;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// A holder of nothing is forgotten once its share is below this.
const NEGLIGIBLE: f64 = 1e-7;

pub struct Roll {
    pub name: String,
    pub policy: UserPolicy,
    pub tallies: BTreeMap<Holder, Tally>,
    /// Those whose holdings have changed since they were last settled.
    pub stale: BTreeSet<Holder>,
    /// When every standing is next worked out.
    pub next_sample: Time,
    /// Whether anything has been held since the last sample.
    pub is_in_use: bool,
    /// The most that the queue can grant of each resource, over all flavors. Shares are parts of this.
    size: Resources,
    weights: BTreeMap<Holder, Weight>,
}

#[derive(Default)]
pub struct Tally {
    /// With what is held for preemptors. Caps go by this.
    pub promised: Sums,
    pub admitted: Sums,
    pub meter: Meter,
    /// The weighted share that it is heading for.
    score: f64,
    standing: u64,
}

impl Roll {
    /// `before` is the queue's roll under the last configuration, whose past use is kept.
    pub fn new(queue: QueueId, policy: &UserPolicy, quota: &Quota, before: Option<Self>) -> Self {
        let (account, idle) = (&quota.accounts[queue], quota.idle_books());
        let mut size = Resources::default();
        for &line in &account.lines {
            size.add(&Resources::from_iter([(quota.lines[line].resource.as_str(), clamp(idle.available(line)))]));
        }
        let doors = quota.config.local_queues.iter().filter(|(_, local)| local.cluster_queue == account.name);
        let weights = doors.map(|((namespace, name), local)| {
            (Holder::LocalQueue { namespace: namespace.clone(), name: name.clone() }, local.weight)
        });
        let past = before.filter(|_| policy.half_life.is_some()).into_iter().flat_map(|roll| roll.tallies);
        let tallies: BTreeMap<_, _> =
            past.map(|(holder, tally)| (holder, Tally { meter: tally.meter, ..Tally::default() })).collect();
        Self {
            name: account.name.clone(),
            policy: policy.clone(),
            stale: tallies.keys().cloned().collect(),
            tallies,
            next_sample: if policy.half_life.is_some() { Time::MIN } else { Time::MAX },
            is_in_use: false,
            size,
            weights: weights.collect(),
        }
    }

    /// Adds `take` to what a holder has, or with a `sign` of -1 takes it away.
    pub fn post(&mut self, holder: Holder, take: &Resources, hold: Hold, sign: i64) {
        let tally = self.tallies.entry(holder.clone()).or_default();
        tally.promised.add(take, sign);
        if hold == Hold::Admitted {
            tally.admitted.add(take, sign);
        }
        self.stale.insert(holder);
    }

    /// The part of `held` that counts as use: what the queue has quota for.
    pub fn metered(&self, held: &Resources) -> Resources {
        held.iter().filter(|(resource, amount)| *amount > 0 && self.size.get(resource) > 0).collect()
    }

    /// Lower goes first. Only standings of one kind of holder can be compared.
    pub fn standing(&self, holder: &Holder) -> u64 {
        match self.weights.get(holder) {
            Some(Weight(0)) if self.policy.half_life.is_some() => u64::MAX,
            _ => self.tallies.get(holder).map_or(0, |tally| tally.standing),
        }
    }

    /// A holder's largest mean share of any resource, if past use is weighed.
    pub fn share(&self, holder: &Holder, time: Time) -> Option<f64> {
        let half_life = self.policy.half_life?;
        let average = self.tallies.get(holder).map(|tally| tally.meter.read(time, half_life)).unwrap_or_default();
        let sizes = self.size.iter().filter(|(_, size)| *size > 0);
        Some(sizes.filter_map(|(resource, size)| Some(average.get(resource)? / size as f64)).fold(0.0, f64::max))
    }

    /// Takes in the changes so far, as of `now`. Returns the users whose holdings have changed, and whoever has moved.
    pub fn settle(&mut self, now: Time) -> BTreeSet<Holder> {
        let mut changed = std::mem::take(&mut self.stale);
        let Some(half_life) = self.policy.half_life else {
            for holder in &changed {
                self.forget_if(holder, |tally| tally.promised.is_empty());
            }
            changed.retain(|holder| matches!(holder, Holder::User(_)));
            return changed;
        };
        for holder in &changed {
            let held = self.tallies.get(holder).map(|tally| self.metered(&tally.admitted.to_resources()));
            let Some((tally, held)) = self.tallies.get_mut(holder).zip(held) else { continue };
            tally.meter.hold(held, now, half_life);
            self.is_in_use = true;
        }

        let interval = (half_life / SAMPLES).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        if self.next_sample <= now {
            self.next_sample = Time(now.0 - now.0.rem_euclid(interval.as_millis() as i64)) + interval;
            self.is_in_use = self.tallies.values().any(|tally| tally.meter.is_running());
            changed.extend(self.tallies.keys().cloned());
        }
        // All are judged at one instant a little ahead, so a job counts against its author the moment that it starts.
        let horizon = self.next_sample + interval;
        for holder in &changed {
            let share = self.share(holder, horizon).unwrap_or_default();
            self.forget_if(holder, |tally| tally.promised.is_empty() && share < NEGLIGIBLE);
            let Weight(weight) = self.weights.get(holder).copied().unwrap_or_default();
            let Some(tally) = self.tallies.get_mut(holder) else { continue };
            tally.score = share / weight.max(1) as f64;
            if matches!(holder, Holder::User(_)) {
                // The bits of a float that is not negative sort as it does.
                tally.standing = tally.score.to_bits();
            }
        }
        changed.retain(|holder| matches!(holder, Holder::User(_)) || !self.tallies.contains_key(holder));
        changed.extend(self.rank_local_queues());
        changed
    }

    /// A LocalQueue's score moves with every job of its users. So its standing is its place among the others, which
    /// seldom does. Returns those whose place has changed.
    fn rank_local_queues(&mut self) -> Vec<Holder> {
        let mut doors: Vec<_> = self.tallies.range_mut(..Holder::User(None)).collect();
        doors.sort_by(|(_, a), (_, b)| a.score.total_cmp(&b.score));
        let (mut place, mut score, mut moved) = (0, 0.0, Vec::new());
        for (holder, tally) in doors {
            place += u64::from(std::mem::replace(&mut score, tally.score) < tally.score);
            if std::mem::replace(&mut tally.standing, place) != place {
                moved.push(holder.clone());
            }
        }
        moved
    }

    fn forget_if(&mut self, holder: &Holder, is_spent: impl Fn(&Tally) -> bool) {
        if self.tallies.get(holder).is_some_and(is_spent) {
            self.tallies.remove(holder);
        }
    }
}
