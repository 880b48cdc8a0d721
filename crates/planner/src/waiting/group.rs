//! Waiting jobs that are alike in all but rank. If the first cannot be admitted, neither can the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::{Effort, Rank, Route};
use crate::fleet::{Fleet, SiteId, SiteSet};
use crate::quota::Quota;
use crate::users::{Standing, holders, take_of};
use crate::{Demand, Holder, Job, JobKey, Labels, Reason, Resources, UserName};

pub type GroupId = usize;

/// What the jobs of a group have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub namespace: String,
    pub local_queue: Option<String>,
    pub author: Option<UserName>,
    pub demand: Arc<Demand>,
    /// By quota tree.
    pub leaves: Labels,
    /// Dynamic priority can rank a job ahead of one with more right to preempt, so such jobs are kept apart.
    aging_from: Option<i32>,
    /// Whether it may run on room that it will have to give back to a reservation.
    pub may_borrow: bool,
    /// A job that waits for its victims is in a group of its own.
    pub claimant: Option<JobKey>,
}

pub struct Group {
    pub key: Arc<GroupKey>,
    pub route: Route,
    /// The pod sets that have pods. The first is the likeliest to lack room, and so the best one to wait for.
    pub largest_first: Vec<usize>,
    pub line: BTreeSet<Rank>,
    /// The jobs whose `not_before` has not come.
    pub resting: BTreeSet<Rank>,
    pub standing: Standing,
    /// Its author is at a cap, so it is out of the line for now.
    pub is_capped: bool,
    /// The outcome of the last try.
    pub reason: Option<Arc<Reason>>,
    /// Whether it would fit some cluster that had no other pods, once that has been asked.
    pub fits_when_empty: Option<bool>,
    /// If so, that cluster, and how many changes its nodes had then seen.
    pub would_fit_on: Option<(SiteId, u64)>,
    /// Its next try has been paid for by a review, and may take as long as it needs.
    pub is_under_review: bool,
    /// What its next review is expected to cost.
    pub review_effort: Effort,
    pub(super) sites: OnceLock<SiteSet>,
    // These are copied out of the key, because every turn asks for them.
    joins: bool,
    pub is_claimant: bool,
}

impl GroupKey {
    pub fn new(job: &Job, is_claimant: bool, quota: &Quota) -> Self {
        let leaves = quota.trees.iter().filter_map(|tree| job.quota_labels.get_key_value(&tree.name));
        Self {
            namespace: job.namespace.clone(),
            local_queue: job.queue.clone(),
            author: job.author.clone(),
            demand: job.demand.clone(),
            leaves: leaves.map(|(tree, leaf)| (tree.clone(), leaf.clone())).collect(),
            aging_from: (job.slope != 0.0).then_some(job.priority),
            may_borrow: job.may_borrow(),
            claimant: is_claimant.then(|| job.key.clone()),
        }
    }

    pub fn holders(&self) -> [Holder; 2] {
        holders(&self.namespace, self.local_queue.as_deref(), self.author.as_ref())
    }

    /// What one job takes of its author's cap.
    pub fn take(&self) -> Resources {
        take_of(&self.demand, self.demand.pod_sets.iter().map(|set| set.count))
    }
}

impl Group {
    pub fn new(key: Arc<GroupKey>, route: Route) -> Self {
        let (line, resting, sites) = Default::default();
        let sets = &key.demand.pod_sets;
        let mut largest_first: Vec<usize> = (0..sets.len()).filter(|set| sets[*set].count > 0).collect();
        largest_first.sort_by_key(|set| Reverse((sets[*set].count, sets[*set].requests.get("cpu"))));
        Self {
            joins: key.demand.reservation.is_some(),
            is_claimant: key.claimant.is_some(),
            key,
            route,
            largest_first,
            line,
            resting,
            standing: Standing::default(),
            is_capped: false,
            reason: None,
            fits_when_empty: None,
            would_fit_on: None,
            is_under_review: false,
            review_effort: 0,
            sites,
        }
    }

    /// The clusters that it could run on if they had room.
    pub fn sites(&self, fleet: &Fleet) -> &SiteSet {
        self.sites.get_or_init(|| fleet.usable_by(&self.key.namespace, &self.key.demand))
    }

    /// Whether only other jobs and reservations stand between it and its start, as far as is known.
    pub fn is_in_the_running(&self) -> bool {
        let is_held_back = |reason: &Reason| {
            matches!(
                reason,
                Reason::NoUsableCluster
                    | Reason::VolumeUnavailable { .. }
                    | Reason::NamespaceQuotaShort
                    | Reason::NeverFitsNodes
            )
        };
        self.route.refusal.is_none() && !self.is_claimant && !self.reason.as_deref().is_some_and(is_held_back)
    }

    /// A job that joins a reservation stands in no line: it holds up no job, and none holds it up.
    pub fn joins(&self) -> bool {
        self.joins
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Rank> {
        self.line.iter().chain(&self.resting)
    }

    pub fn size(&self) -> usize {
        self.line.len() + self.resting.len()
    }
}
