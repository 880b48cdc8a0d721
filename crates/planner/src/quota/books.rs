//! The arithmetic of lending and borrowing. It is Kueue's, and a quota tree is a special case of it.
//!
//! Each [`Line`] keeps a guaranteed part of its quota to itself and lends the rest to the line above. Use within the
//! guarantee stays on the line; use beyond it is passed up, and counts against what was lent there.

use rustc_hash::FxHashMap;

use super::{AccountId, Quota};

pub type LineId = usize;

/// What a job takes from the lines of its queue.
pub type Charge = Vec<(LineId, i128)>;

/// One account's quota of one resource in one flavor.
pub struct Line {
    pub account: AccountId,
    /// Quota trees have none.
    pub flavor: Option<String>,
    pub resource: String,
    pub parent: Option<LineId>,
    /// Lines with the same root draw on the same pool.
    pub root: LineId,
    /// Its own, and what the lines below lend to it.
    pub quota: i128,
    pub guaranteed: i128,
    pub borrowing_limit: Option<i128>,
}

/// The use of every line, with changes that are only supposed.
#[derive(Clone)]
pub struct Books<'a> {
    quota: &'a Quota,
    /// By line. Empty stands for no use at all.
    base: &'a [i128],
    changed: FxHashMap<LineId, i128>,
}

/// A weighted dominant share, in billionths. Lower is served first.
pub type Share = u128;

impl<'a> Books<'a> {
    pub fn new(quota: &'a Quota, base: &'a [i128]) -> Self {
        Self { quota, base, changed: FxHashMap::default() }
    }

    pub fn usage(&self, line: LineId) -> i128 {
        self.changed.get(&line).or_else(|| self.base.get(line)).copied().unwrap_or(0)
    }

    /// How much more a line can give, borrowing included. It is negative if the line is overdrawn.
    pub fn available(&self, id: LineId) -> i128 {
        let (line, usage) = (&self.quota.lines[id], self.usage(id));
        let Some(parent) = line.parent else { return line.quota - usage };
        let kept = line.guaranteed - usage;
        let above = self.available(parent);
        // A guarantee holds even when the line above is overdrawn.
        let unlimited = if kept >= 0 { kept + above.max(0) } else { above };
        line.borrowing_limit.map_or(unlimited, |limit| unlimited.min(line.quota + limit - usage))
    }

    /// The first part of `charge` that is not available.
    pub fn first_short(&self, charge: &Charge) -> Option<(LineId, i128)> {
        charge.iter().copied().find(|&(line, amount)| amount > self.available(line))
    }

    pub fn covers(&self, charge: &Charge) -> bool {
        self.first_short(charge).is_none()
    }

    pub fn is_borrowing(&self, line: LineId) -> bool {
        self.usage(line) > self.quota.lines[line].quota
    }

    /// Whether `account` would be over its own quota on the way of this part of a charge.
    pub fn would_borrow(&self, account: AccountId, (mut id, mut amount): (LineId, i128)) -> bool {
        loop {
            let (line, usage) = (&self.quota.lines[id], self.usage(id));
            match line.parent {
                _ if line.account == account => return usage + amount > line.quota,
                Some(parent) => (id, amount) = (parent, line.passed_up(usage, amount)),
                None => return false,
            }
        }
    }

    /// The largest fraction of a resource that `account` borrows of what its cohort can lend, over its weight.
    pub fn share(&self, account: AccountId) -> Share {
        let account = &self.quota.accounts[account];
        let shares = account.lendable.iter().map(|(lendable, lines)| {
            let borrowed: i128 = lines.iter().map(|id| (self.usage(*id) - self.quota.lines[*id].quota).max(0)).sum();
            match lendable.unsigned_abs().saturating_mul(account.weight.0.into()) {
                _ if borrowed == 0 => 0,
                0 => Share::MAX,
                whole => borrowed.unsigned_abs().saturating_mul(1_000_000_000_000).div_ceil(whole),
            }
        });
        shares.max().unwrap_or(0)
    }

    /// The share of `account` once `charge` is added.
    pub fn share_with(&mut self, account: AccountId, charge: &Charge) -> Share {
        self.add(charge);
        let share = self.share(account);
        self.remove(charge);
        share
    }

    pub fn add(&mut self, charge: &Charge) {
        charge.iter().for_each(|&(line, amount)| self.post(line, amount));
    }

    pub fn remove(&mut self, charge: &Charge) {
        charge.iter().for_each(|&(line, amount)| self.post(line, -amount));
    }

    fn post(&mut self, id: LineId, amount: i128) {
        let (line, usage) = (&self.quota.lines[id], self.usage(id));
        self.changed.insert(id, usage + amount);
        if let Some(parent) = line.parent {
            self.post(parent, line.passed_up(usage, amount));
        }
    }
}

impl Line {
    /// How much of a change in use reaches the line above.
    pub fn passed_up(&self, usage: i128, change: i128) -> i128 {
        (usage + change - self.guaranteed).max(0) - (usage - self.guaranteed).max(0)
    }
}
