//! Settings that hold for a planner's whole life.

use std::time::Duration;

/// Which optional policies are on. All are off by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
}
