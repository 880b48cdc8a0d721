//! Second looks that no gate can call for, rationed so that they never crowd out the events.
//!
//! Whether a job could now preempt, or now suits its neighbours, can turn on almost any change. Such groups are
//! enrolled here and looked at again in turn after every change, as fast as a budget allows. A small system is
//! reviewed in full at once; a very large one can take minutes.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::GroupId;
use crate::Time;

/// Work, in units of about a microsecond. It is estimated from counts, so that planning stays deterministic.
pub type Effort = i64;

/// The most that can be saved up, and so the most that one plan spends: enough for a few hundred kinds of job.
const BUDGET: Effort = 4096;
/// The least that is worth waking up for.
const PORTION: Effort = 256;
/// What each millisecond adds.
const INCOME: Effort = 32;

/// Numbers below this one are for groups that go ahead of the line.
const FIRST_NUMBER: u64 = 1 << 63;

pub struct Review {
    /// In the order of enrolment.
    line: BTreeMap<u64, GroupId>,
    numbers: FxHashMap<GroupId, u64>,
    enrolments: u64,
    /// Groups with a lower number have not seen the latest change.
    stale_below: u64,
    allowance: Allowance,
}

/// Effort that accrues with time, up to a budget.
pub struct Allowance {
    budget: Effort,
    credit: Effort,
    credited_at: Time,
}

impl Allowance {
    pub fn new(budget: Effort) -> Self {
        Self { budget, credit: budget, credited_at: Time::default() }
    }

    pub fn has_credit(&self, now: Time) -> bool {
        self.credit_at(now) > 0
    }

    pub fn spend(&mut self, effort: Effort, now: Time) {
        (self.credit, self.credited_at) = (self.credit_at(now) - effort, now);
    }

    fn credit_at(&self, now: Time) -> Effort {
        let income = now.0.saturating_sub(self.credited_at.0).max(0).saturating_mul(INCOME);
        self.credit.saturating_add(income).min(self.budget)
    }

    /// When there is enough to be worth a plan.
    pub fn ready_at(&self) -> Time {
        Time(self.credited_at.0.saturating_add((PORTION - self.credit).max(0) / INCOME + 1))
    }
}

impl Default for Review {
    fn default() -> Self {
        let (line, numbers) = Default::default();
        Self { line, numbers, enrolments: 0, stale_below: FIRST_NUMBER, allowance: Allowance::new(BUDGET) }
    }
}

impl Review {
    /// Makes a group due after the next change.
    pub fn enrol(&mut self, group: GroupId) {
        self.insert(group, FIRST_NUMBER + self.enrolments);
    }

    /// Makes a group due now, ahead of those that wait for a change.
    pub fn enrol_ahead(&mut self, group: GroupId) {
        self.insert(group, self.enrolments);
    }

    /// Returns whether the group was enrolled.
    pub fn withdraw(&mut self, group: GroupId) -> bool {
        self.numbers.remove(&group).and_then(|number| self.line.remove(&number)).is_some()
    }

    pub fn contains(&self, group: GroupId) -> bool {
        self.numbers.contains_key(&group)
    }

    /// Something has changed, so every enrolled group is due.
    pub fn stir(&mut self) {
        self.stale_below = FIRST_NUMBER + self.enrolments;
    }

    /// Withdraws and returns the next group that is due, if there is anything left to spend.
    pub fn next(&mut self, now: Time) -> Option<GroupId> {
        self.allowance.spend(0, now);
        let group = self.first_due().filter(|_| self.allowance.has_credit(now))?;
        self.withdraw(group);
        Some(group)
    }

    pub fn has_credit(&self, now: Time) -> bool {
        self.allowance.has_credit(now)
    }

    /// Pays for a look. A long one runs into debt, and delays the next.
    pub fn spend(&mut self, effort: Effort) {
        self.allowance.credit -= effort;
    }

    /// When there will be enough to go on with, if a group is waiting for it.
    pub fn next_wake(&self) -> Option<Time> {
        self.first_due().map(|_| self.allowance.ready_at())
    }

    fn first_due(&self) -> Option<GroupId> {
        self.line.range(..self.stale_below).next().map(|(_, group)| *group)
    }

    fn insert(&mut self, group: GroupId, number: u64) {
        self.withdraw(group);
        self.line.insert(number, group);
        self.numbers.insert(group, number);
        self.enrolments += 1;
    }
}
