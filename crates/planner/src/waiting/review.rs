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

/// The most that can be saved up, and so the most that one plan spends.
const BUDGET: Effort = 256;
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
    credit: Effort,
    credited_at: Time,
}

impl Default for Review {
    fn default() -> Self {
        let (line, numbers, credited_at) = Default::default();
        Self { line, numbers, enrolments: 0, stale_below: FIRST_NUMBER, credit: BUDGET, credited_at }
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
        let income = now.0.saturating_sub(self.credited_at.0).max(0).saturating_mul(INCOME);
        self.credit = self.credit.saturating_add(income).min(BUDGET);
        self.credited_at = now;
        let group = self.first_due().filter(|_| self.credit > 0)?;
        self.withdraw(group);
        Some(group)
    }

    /// Pays for a look in advance. A long one runs into debt, and delays the next.
    pub fn spend(&mut self, effort: Effort) {
        self.credit -= effort;
    }

    /// When the budget will be full again, if a group is waiting for it.
    pub fn next_wake(&self) -> Option<Time> {
        self.first_due().map(|_| Time(self.credited_at.0.saturating_add((BUDGET - self.credit) / INCOME + 1)))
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
