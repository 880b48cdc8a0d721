//! What the planner is told about jobs, and the bookkeeping as a job moves between waiting, claiming and running.
//!
//! A job is in exactly one of `waiting` and `running`. A waiting job may also have a claim.

use std::sync::Arc;

use super::Planner;
use crate::fleet::{SiteId, Stay};
use crate::quota::{BUILT_IN, Charge, QueueId};
use crate::running::{Claim, Hold, Holding};
use crate::{Allocation, Job, JobKey, PreemptionReason, QueueName, StopPolicy};

impl Planner {
    /// Queues a job, in place of any earlier version. An allocation that it held is released.
    pub fn submit(&mut self, job: Job) {
        let job = self.normalize(job);
        if self.waiting.get(&job.key).is_some_and(|(known, _)| **known == job) {
            return;
        }
        self.release(&job.key);
        self.release_claim(&job.key);
        let key = job.key.clone();
        self.note_waiting(&key);
        self.waiting.put(Arc::new(job), false, &self.quota, &mut self.fleet);
        self.note_waiting(&key);
    }

    /// Charges work that is found running, whether or not it fits.
    ///
    /// With the allocation that the job has already, what [`stopping`](Self::stopping) and [`shrink`](Self::shrink)
    /// have said still holds.
    pub fn restore(&mut self, job: Job, allocation: Allocation) {
        let job = self.normalize(job);
        let known = self.running.get(&job.key).filter(|known| known.allocation == allocation);
        if known.is_some_and(|known| *known.job == job) {
            return;
        }
        let kept = known.map(|known| {
            let counts = (known.job.demand == job.demand).then(|| known.counts.clone());
            (counts, known.is_stopping, known.eviction.clone(), known.displaced.clone())
        });
        let (counts, is_stopping, eviction, displaced) = kept.unwrap_or_default();

        let key = job.key.clone();
        self.vacate(&key);
        self.start(Arc::new(job), allocation, displaced);
        if is_stopping {
            self.running.stop(&key, eviction);
            self.note_leaving(&key);
        }
        counts.into_iter().flatten().enumerate().for_each(|(set, count)| self.shrink(&key, set, count));
        self.notice_if_gone(&key);
    }

    /// Says that a running job is on its way out. It stays charged, but a preemptor waits for it and spares others.
    pub fn stopping(&mut self, job: &JobKey) {
        if self.running.stop(job, None) {
            self.note_leaving(job);
            self.waiting.retries.stir();
        }
    }

    /// Says how many pods a running job's set needs at once from now on. It cannot be more than it was granted.
    pub fn shrink(&mut self, job: &JobKey, pod_set: usize, count: u32) {
        let Some(holding) = self.running.get(job) else { return };
        let Some(count) = holding.job.demand.pod_sets.get(pod_set).map(|set| count.min(set.count)) else { return };
        if holding.counts[pod_set] != count
            && let Some(mut holding) = self.unbook(job)
        {
            holding.counts[pod_set] = count;
            self.fleet.change(holding.site, |site| site.resize_tenant(job, pod_set, count));
            self.room_returned(holding.site, &holding.job.namespace);
            self.enter(holding);
        }
    }

    /// Forgets a job and releases what it held. Pods of it that remain still take room.
    pub fn remove(&mut self, job: &JobKey) {
        self.release(job);
        self.release_claim(job);
        self.note_waiting(job);
        self.waiting.remove(job);
        self.bookings.recharged.remove(job);
    }

    /// Moves a job to `running`.
    pub(super) fn start(&mut self, job: Arc<Job>, allocation: Allocation, displaced: Vec<JobKey>) {
        self.release_claim(&job.key);
        self.note_waiting(&job.key);
        self.waiting.remove(&job.key);

        let site = self.fleet.find_or_add(&allocation.cluster);
        let stay = Stay::new(&job, &allocation, self.options.margin);
        self.fleet.change(site, |site| site.add_tenant(&job, &allocation, Hold::Admitted, stay.clone()));
        if let Some(label) = &stay.joined {
            self.bookings.joiners.entry(label.clone()).or_default().insert(job.key.clone());
        }
        self.allow_notice_for(&job.demand);
        self.pods_changed(site, &job.namespace);
        let counts = job.demand.pod_sets.iter().map(|set| set.count).collect();
        let (queue, cohort, charge, waived, is_stopping, stops_by, eviction) = Default::default();
        self.enter(Holding {
            job,
            allocation,
            site,
            queue,
            cohort,
            stay,
            counts,
            charge,
            waived,
            is_stopping,
            stops_by,
            eviction,
            displaced,
        });
    }

    /// Charges a holding to the quota in force.
    pub(super) fn enter(&mut self, mut holding: Holding) {
        let Holding { job, allocation, counts, .. } = &holding;
        let queue = allocation.cluster_queue.as_ref().map_or(Some(BUILT_IN), |name| self.quota.find_queue(name));
        holding.charge = match queue {
            Some(BUILT_IN) => self.quota.tree_charge(&job.quota_labels, &job.demand, counts),
            Some(queue) => self.quota.queue_charge(queue, &job.demand, counts, &allocation.pod_sets),
            None => Charge::new(),
        };
        (holding.queue, holding.cohort) = (queue, queue.map(|queue| self.quota.root(queue)));
        holding.waived = self.shelter(holding.site, &holding.stay).map(|_| std::mem::take(&mut holding.charge));
        self.unsettle_cohort(holding.cohort);
        self.quota.charge(&holding.charge, Hold::Admitted);
        self.post_holding_to_author(&holding, 1);
        self.draining.extend(self.drain_order(&holding).map(|reason| (holding.job.key.clone(), reason)));
        self.note_queues(&holding.job, holding.queue);
        self.running.insert(holding);
    }

    /// Holds room and quota for a waiting job until its victims are gone.
    pub(super) fn add_claim(&mut self, job: Arc<Job>, allocation: &Allocation, claim: Claim) {
        for victim in &claim.victims {
            if let Some(holding) = self.running.get(victim) {
                self.awaited.entry(victim.clone()).or_insert((holding.site, Vec::new())).1.push(job.key.clone());
            }
        }
        let stay = Stay::new(&job, allocation, self.options.margin);
        self.fleet.change(claim.placement.site, |site| site.add_tenant(&job, allocation, Hold::Promised, stay));
        self.backfilling.disturb();
        self.quota.charge(&claim.charge, Hold::Promised);
        self.waiting.retries.stir();
        self.post_claim_to_author(&job.key, 1);
        self.claims.insert(job.key.clone(), claim);
        self.waiting.put(job, true, &self.quota, &mut self.fleet);
    }

    /// Makes a claimant an ordinary waiting job again.
    pub(super) fn give_up_claim(&mut self, job: &JobKey) {
        self.release_claim(job);
        if let Some((job, _)) = self.waiting.get(job) {
            self.waiting.put(job.clone(), false, &self.quota, &mut self.fleet);
        }
    }

    /// Wakes the preemptors whose last victim this was, once both its allocation and its pods are gone.
    pub(super) fn notice_if_gone(&mut self, victim: &JobKey) {
        let Some((site, _)) = self.awaited.get(victim) else { return };
        let is_gone = match self.running.get(victim) {
            Some(holding) => !holding.is_stopping,
            None => self.fleet[*site].pods_of(victim).next().is_none(),
        };
        let Some((_, claimants)) = is_gone.then(|| self.awaited.remove(victim)).flatten() else { return };
        for claimant in claimants {
            if self.claims.get_mut(&claimant).is_some_and(|it| it.victims.remove(victim) && it.victims.is_empty()) {
                self.waiting.wake_job(&claimant);
            }
        }
    }

    /// A job that is stopping puts no reservation at risk, even if it would not have given way.
    pub(super) fn note_leaving(&mut self, job: &JobKey) {
        if let Some(site) = self.running.get(job).map(|holding| holding.site) {
            self.fleet.change(site, |site| site.tenants.get_mut(job).map(|tenancy| tenancy.stay.gives_way = true));
        }
    }

    fn release(&mut self, job: &JobKey) {
        self.vacate(job);
        self.notice_if_gone(job);
    }

    fn vacate(&mut self, job: &JobKey) {
        if let Some(holding) = self.unbook(job) {
            self.fleet.change(holding.site, |site| site.remove_tenant(job));
            if let Some(label) = &holding.stay.joined
                && self.bookings.joiners.get_mut(label).is_some_and(|jobs| jobs.remove(job) && jobs.is_empty())
            {
                self.bookings.joiners.remove(label);
            }
            self.room_returned(holding.site, &holding.job.namespace);
        }
    }

    pub(super) fn unbook(&mut self, job: &JobKey) -> Option<Holding> {
        let holding = self.running.remove(job)?;
        self.refund(&holding.charge, Hold::Admitted);
        self.post_holding_to_author(&holding, -1);
        self.draining.remove(job);
        self.news.queues.extend(holding.queue);
        self.note_queues(&holding.job, holding.queue);
        Some(holding)
    }

    fn release_claim(&mut self, job: &JobKey) {
        let Some(claim) = self.claims.remove(job) else { return };
        self.refund(&claim.charge, Hold::Promised);
        self.post_claim_to_author(job, -1);
        self.fleet.change(claim.placement.site, |site| site.remove_tenant(job));
        if let Some(job) = self.waiting.get(job).map(|(job, _)| job.clone()) {
            self.room_returned(claim.placement.site, &job.namespace);
        }
    }

    pub(super) fn refund(&mut self, charge: &Charge, hold: Hold) {
        self.quota.refund(charge, hold);
        self.news.pools.extend(charge.iter().map(|(line, _)| self.quota.lines[*line].root));
    }

    fn room_returned(&mut self, site: SiteId, namespace: &str) {
        self.pods_changed(site, namespace);
        self.news.ceilings.extend(self.fleet[site].ceiling().map(|_| site));
    }

    /// Why a running job must stop, if one of its queues is being drained.
    fn drain_order(&self, Holding { job, queue, .. }: &Holding) -> Option<PreemptionReason> {
        let local =
            job.queue.clone().and_then(|name| self.quota.config.local_queues.get(&(job.namespace.clone(), name)));
        if queue.and_then(|id| self.quota.spec(id)).is_some_and(|spec| spec.stop_policy == StopPolicy::HoldAndDrain) {
            Some(PreemptionReason::ClusterQueueStopped)
        } else {
            local.filter(|it| it.stop_policy == StopPolicy::HoldAndDrain).map(|_| PreemptionReason::LocalQueueStopped)
        }
    }

    /// Drops what has no effect under these options, so that more jobs are alike.
    fn normalize(&mut self, mut job: Job) -> Job {
        job.demand = self.demands.intern(&job.demand);
        if !self.options.dynamic_priority || !job.slope.is_finite() {
            job.slope = 0.0;
        }
        if !self.options.quota_trees {
            job.quota_labels.clear();
        }
        job
    }

    /// Notes that the status of a waiting job's queues is about to change, or just has.
    fn note_waiting(&mut self, job: &JobKey) {
        if let Some((job, queue)) = self.waiting.get(job).map(|(job, group)| (job.clone(), group.route.queue)) {
            self.note_queues(&job, queue);
        }
    }

    fn note_queues(&mut self, job: &Job, queue: Option<QueueId>) {
        let local = job.queue.clone().map(|name| (job.namespace.clone(), name));
        let local = local.filter(|key| self.quota.config.local_queues.contains_key(key));
        self.changed_queues.extend(local.map(|(namespace, name)| QueueName::Local { namespace, name }));
        self.changed_queues.extend(queue.map(|queue| match queue {
            BUILT_IN => QueueName::BuiltIn,
            _ => QueueName::Cluster(self.quota.accounts[queue].name.clone()),
        }));
    }
}
