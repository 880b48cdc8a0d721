//! Waiting jobs that are alike in all but rank. If the first cannot be admitted, neither can the rest.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::{Effort, Rank, Route};
use crate::fleet::{Fleet, SiteSet};
use crate::quota::Quota;
use crate::{Demand, Job, JobKey, Labels, Reason};

pub type GroupId = usize;

/// What the jobs of a group have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub namespace: String,
    pub local_queue: Option<String>,
    pub demand: Arc<Demand>,
    /// By quota tree.
    pub leaves: Labels,
    /// Dynamic priority can rank a job ahead of one with more right to preempt, so such jobs are kept apart.
    aging_from: Option<i32>,
    /// A job that waits for its victims is in a group of its own.
    pub claimant: Option<JobKey>,
}

pub struct Group {
    pub key: Arc<GroupKey>,
    pub route: Route,
    pub line: BTreeSet<Rank>,
    /// The jobs whose `not_before` has not come.
    pub resting: BTreeSet<Rank>,
    /// The outcome of the last try.
    pub reason: Option<Arc<Reason>>,
    /// Whether it would fit some cluster that had no other pods, once that has been asked.
    pub fits_when_empty: Option<bool>,
    /// Its next try has been paid for by a review, and may take as long as it needs.
    pub is_under_review: bool,
    /// What its next review is expected to cost.
    pub review_effort: Effort,
    pub(super) sites: OnceLock<SiteSet>,
}

impl GroupKey {
    pub fn new(job: &Job, is_claimant: bool, quota: &Quota) -> Self {
        let leaves = quota.trees.iter().filter_map(|tree| job.quota_labels.get_key_value(&tree.name));
        Self {
            namespace: job.namespace.clone(),
            local_queue: job.queue.clone(),
            demand: job.demand.clone(),
            leaves: leaves.map(|(tree, leaf)| (tree.clone(), leaf.clone())).collect(),
            aging_from: (job.slope != 0.0).then_some(job.priority),
            claimant: is_claimant.then(|| job.key.clone()),
        }
    }
}

impl Group {
    pub fn new(key: Arc<GroupKey>, route: Route) -> Self {
        let (line, resting, sites) = Default::default();
        Self {
            key,
            route,
            line,
            resting,
            reason: None,
            fits_when_empty: None,
            is_under_review: false,
            review_effort: 0,
            sites,
        }
    }

    /// The clusters that it could run on if they had room.
    pub fn sites(&self, fleet: &Fleet) -> &SiteSet {
        self.sites.get_or_init(|| fleet.usable_by(&self.key.namespace, &self.key.demand.clusters))
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Rank> {
        self.line.iter().chain(&self.resting)
    }

    pub fn size(&self) -> usize {
        self.line.len() + self.resting.len()
    }
}
