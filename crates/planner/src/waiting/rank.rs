//! The order of waiting jobs.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::{Job, Time};

/// A job, ordered by priority, then creation, namespace and name. The least goes first.
#[derive(Clone)]
pub struct Rank {
    // These are copied out of the job because they settle most comparisons.
    priority: f64,
    created: Time,
    /// The beginning of the namespace.
    initials: u64,
    pub job: Arc<Job>,
}

impl Rank {
    /// The job's rank at `now`. Age counts in whole seconds of the clock, so that all ranks move together.
    pub fn new(job: Arc<Job>, now: Time) -> Self {
        let age = (second(now) - second(job.created)).max(0);
        let mut initials = [0; 8];
        initials.iter_mut().zip(job.namespace.bytes()).for_each(|(initial, byte)| *initial = byte);
        let priority = f64::from(job.priority) + job.slope * age as f64;
        Self { priority, created: job.created, initials: u64::from_be_bytes(initials), job }
    }
}

pub fn second(time: Time) -> i64 {
    time.0.div_euclid(1000)
}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        other
            .priority
            .total_cmp(&self.priority)
            .then((self.created, self.initials).cmp(&(other.created, other.initials)))
            .then_with(|| {
                let (a, b) = (&self.job, &other.job);
                if Arc::ptr_eq(a, b) {
                    return Ordering::Equal;
                }
                (&a.namespace, &a.name, &a.key).cmp(&(&b.namespace, &b.name, &b.key))
            })
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rank {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rank {}
