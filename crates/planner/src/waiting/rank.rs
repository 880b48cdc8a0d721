//! The order of waiting jobs.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use crate::users::Standing;
use crate::{Job, Time};

/// A job, ordered by priority, then creation, namespace and name. The least goes first.
#[derive(Clone)]
pub struct Rank {
    pub brief: Brief,
    pub job: Arc<Job>,
}

/// The part of a rank that settles most comparisons, without a look at the job.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Brief {
    /// The bits of a float, changed so that they sort as [`f64::total_cmp`] does.
    priority: Reverse<i64>,
    created: Time,
    /// The beginning of the namespace.
    initials: u64,
}

/// What orders the jobs of one queue before their rank does: priority, then past use.
pub type Tier = (Reverse<i64>, Standing);

impl Rank {
    /// The job's rank at `now`. Age counts in whole seconds of the clock, so that all ranks move together.
    pub fn new(job: Arc<Job>, now: Time) -> Self {
        let age = (second(now) - second(job.created)).max(0);
        let bits = (f64::from(job.priority) + job.slope * age as f64).to_bits().cast_signed();
        let priority = Reverse(if bits < 0 { bits ^ i64::MAX } else { bits });
        let mut initials = [0; 8];
        initials.iter_mut().zip(job.namespace.bytes()).for_each(|(initial, byte)| *initial = byte);
        Self { brief: Brief { priority, created: job.created, initials: u64::from_be_bytes(initials) }, job }
    }

    pub fn tier(&self, standing: Standing) -> Tier {
        (self.brief.priority, standing)
    }
}

pub fn second(time: Time) -> i64 {
    time.0.div_euclid(1000)
}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        self.brief.cmp(&other.brief).then_with(|| {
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
