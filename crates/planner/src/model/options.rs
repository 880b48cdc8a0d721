//! Settings that hold for a planner's whole life.

use std::time::Duration;

/// Which optional policies are on. All are off by default, and the times suit real clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Within a cohort, admit and preempt by weighted share of borrowed quota.
    pub fair_sharing: bool,
    /// Order by priority plus slope times age. This turns off preemption by priority alone in the built-in queue.
    pub dynamic_priority: bool,
    /// Limit the built-in queue by the quota trees.
    pub quota_trees: bool,
    /// Let jobs of the built-in queue preempt each other: by the quota trees if there are any, else by priority.
    pub preemption: bool,
    /// For how long nothing may pass a job that reaches the head of the built-in queue and does not fit.
    pub head_of_line_hold: Duration,
    /// From how long before a window its room is given to no new job. No job borrows for less than this, either.
    pub hold_lead: Duration,
    /// What is allowed, beyond a job's grace period, between telling it to stop and its room being free.
    pub margin: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fair_sharing: false,
            dynamic_priority: false,
            quota_trees: false,
            preemption: false,
            head_of_line_hold: Duration::ZERO,
            hold_lead: Duration::from_secs(60),
            margin: Duration::from_secs(10),
        }
    }
}
