//! The planner itself: the events that it takes, the plans that it makes and the questions that it answers.

mod admission;
mod allocations;
mod explain;
mod fairness;
mod fleet_events;
mod job_events;
mod lone_pods;
mod plan;
mod rights;
mod status;
mod storage_events;
mod time;
mod unqueued;
mod users;
mod victims;

use std::collections::{BTreeMap, BTreeSet};

use self::time::Backfilling;
use crate::bookings::Bookings;
use crate::fleet::{Fleet, SiteId};
use crate::intern::Interner;
use crate::quota::{LineId, QueueId, Quota};
use crate::running::{Claim, Running};
use crate::users::Users;
use crate::waiting::Waiting;
use crate::{Demand, JobKey, Options, PreemptionReason, QueueName, QuotaConfig};

/// The ledger of a fleet's room and quota, and the queue of jobs that wait for them.
///
/// Tell it what happens, in any order, then call [`plan`](Self::plan). No method fails: a name that it does not know
/// is ignored or kept for later, and what is wrong with a job or a queue shows in its reason or status.
pub struct Planner {
    options: Options,
    fleet: Fleet,
    quota: Quota,
    waiting: Waiting,
    running: Running,
    users: Users,
    bookings: Bookings,
    backfilling: Backfilling,
    /// By preemptor.
    claims: BTreeMap<JobKey, Claim>,
    /// By victim: where it ran, and the preemptors that wait for it to be gone.
    awaited: BTreeMap<JobKey, (SiteId, Vec<JobKey>)>,
    /// Running jobs of queues that are being drained, which the next plan will stop.
    draining: BTreeMap<JobKey, PreemptionReason>,
    demands: Interner<Demand>,
    news: News,
    changed_queues: BTreeSet<QueueName>,
}

/// What has happened since the last plan that may let a job in. Events only note it, so a burst is handled once.
#[derive(Default)]
struct News {
    /// Root lines to which quota has been returned.
    pools: BTreeSet<LineId>,
    /// Elastic clusters that a job has left.
    ceilings: BTreeSet<SiteId>,
    /// Queues that a job has left.
    queues: BTreeSet<QueueId>,
    /// Namespaces with a ResourceQuota that may have loosened.
    namespaces: BTreeSet<String>,
}

impl Planner {
    /// A planner with no clusters, quota or jobs.
    pub fn new(options: Options) -> Self {
        let (quota, mut fleet) = (Quota::new(QuotaConfig::default(), &options), Fleet::default());
        let mut waiting = Waiting::default();
        waiting.reconfigure(&quota, &mut fleet, false);
        Self {
            options,
            fleet,
            quota,
            waiting,
            running: Running::default(),
            users: Users::default(),
            bookings: Bookings::default(),
            backfilling: Backfilling::default(),
            claims: BTreeMap::new(),
            awaited: BTreeMap::new(),
            draining: BTreeMap::new(),
            demands: Interner::default(),
            news: News::default(),
            changed_queues: BTreeSet::new(),
        }
    }

    /// The configuration in force.
    pub fn quota(&self) -> &QuotaConfig {
        &self.quota.config
    }

    /// Replaces all quota. Running jobs stay charged, even if they no longer fit.
    ///
    /// Unless nothing has changed, this visits every queue, running job and group of waiting jobs.
    pub fn set_quota(&mut self, config: QuotaConfig) {
        if config == self.quota.config {
            return;
        }
        // The next plan finds the victims stopping, and claims their room again under the new rules.
        self.claims.keys().cloned().collect::<Vec<_>>().iter().for_each(|job| self.give_up_claim(job));

        let old = std::mem::replace(&mut self.quota, Quota::new(config, &self.options));
        let trees_changed = !old.trees.iter().map(|tree| &tree.name).eq(self.quota.trees.iter().map(|tree| &tree.name));
        self.waiting.reconfigure(&self.quota, &mut self.fleet, trees_changed);
        self.news = News::default();
        self.draining.clear();
        self.backfilling.reconfigure();
        self.recharge_bookings();
        self.users.reconfigure(&self.quota);
        std::mem::take(&mut self.running).into_holdings().for_each(|holding| self.enter(holding));
        self.changed_queues = self.queues().into_iter().collect();
    }
}
