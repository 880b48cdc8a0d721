//! Second looks that no gate can call for, rationed so that they never crowd out the events.
//!
//! Whether a job could now preempt, or now suits its neighbours, can turn on almost any change. Such groups are
//! enrolled here and looked at again in turn after every change, as fast as a budget allows. A small system is
//! reviewed in full at once; a very large one takes some seconds.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::GroupId;
use crate::Time;

/// Work, in units of about a microsecond. It is estimated from counts, so that planning stays deterministic.
pub type Effort = i64;

/// The most that can be saved up, and so the most that one plan spends.
pub const BUDGET: Effort = 256;
/// What each millisecond adds.
const INCOME: Effort = 32;

pub struct Review {
    /// In the order of enrolment, with what the last look cost.
    line: BTreeMap<u64, (GroupId, Effort)>,
    numbers: FxHashMap<GroupId, u64>,
    next_number: u64,
    /// Groups with a lower number have not seen the latest change.
    stale_below: u64,
    credit: Effort,
    credited_at: Time,
}

impl Default for Review {
    fn default() -> Self {
        let (line, numbers, credited_at) = Default::default();
        Self { line, numbers, next_number: 0, stale_below: 0, credit: BUDGET, credited_at }
    }
}

impl Review {
    pub fn enrol(&mut self, group: GroupId, effort: Effort) {
        self.withdraw(group);
        self.line.insert(self.next_number, (group, effort));
        self.numbers.insert(group, self.next_number);
        self.next_number += 1;
    }

    /// Returns whether the group was enrolled.
    pub fn withdraw(&mut self, group: GroupId) -> bool {
        self.numbers.remove(&group).and_then(|number| self.line.remove(&number)).is_some()
    }

    /// What the last look at an enrolled group cost.
    pub fn effort(&self, group: GroupId) -> Option<Effort> {
        Some(self.line.get(self.numbers.get(&group)?)?.1)
    }

    /// Something has changed, so every enrolled group is due.
    pub fn stir(&mut self) {
        self.stale_below = self.next_number;
    }

    /// Withdraws and returns the next group that is due, if the budget allows.
    pub fn next(&mut self, now: Time) -> Option<GroupId> {
        let income = now.0.saturating_sub(self.credited_at.0).max(0).saturating_mul(INCOME);
        self.credit = self.credit.saturating_add(income).min(BUDGET);
        self.credited_at = now;
        let (group, effort) = self.first_due().filter(|_| self.credit > 0)?;
        self.credit -= effort;
        self.withdraw(group);
        Some(group)
    }

    /// When the budget will be full again, if a group is waiting for it.
    pub fn next_wake(&self) -> Option<Time> {
        self.first_due().map(|_| Time(self.credited_at.0.saturating_add((BUDGET - self.credit) / INCOME + 1)))
    }

    fn first_due(&self) -> Option<(GroupId, Effort)> {
        self.line.range(..self.stale_below).next().map(|(_, entry)| *entry)
    }
}
