//! The task that runs the planner.
//!
//! Nothing stands between a change and the next pass but the lock. A pass is bounded, so watches and questions get
//! their turn, and it decides no more than the tenant can carry out now.

use std::sync::Arc;
use std::time::Duration;

use crate::{Ledger, now, past_use};

/// The most decisions that are made in one hold of the lock.
const BATCH: usize = 64;
/// How often time is moved on while nothing can be decided.
const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn run(ledger: Arc<Ledger>) {
    // A standby decides nothing, but its answers must follow the windows as they open and close.
    let mut recalled = None;
    while tokio::time::timeout(TICK, ledger.leading()).await.is_err() {
        ledger.read(|planner| planner.advance(now()));
        pass_on_changed_reservations(&ledger);
        forget_changed_marks(&ledger);
        let written = ledger.past_use.written().filter(|_| ledger.is_synced() && ledger.signals.opened.initialized());
        if std::mem::replace(&mut recalled, written) != written {
            past_use::recall(&ledger);
        }
    }
    // A standby that has followed all along knows what was used since the last record, too.
    if recalled.is_none() || recalled != ledger.past_use.written() {
        past_use::recall(&ledger);
    }
    let tenant = ledger.tenant.wait().await;
    while ledger.fleet.fence().is_open() {
        let limit = tenant.appetite().min(BATCH);
        let next_wake;
        if limit > 0 {
            let decisions;
            (decisions, next_wake) = ledger.read(|planner| (planner.plan(now(), limit), planner.next_wake()));
            if decisions.len() >= limit {
                ledger.wake();
            }
            decisions.into_iter().for_each(|decision| tenant.decided(decision));
            tenant.reasons_changed();
        } else {
            ledger.read(|planner| planner.advance(now()));
            next_wake = Some(now() + TICK);
        }
        pass_on_changed_reservations(&ledger);
        ledger.signals.planned.notify_one();
        ledger.signals.queues_changed.notify_one();
        ledger.signals.usage_changed.notify_one();
        ledger.signals.room_changed.notify_one();

        let woken = ledger.signals.plan.notified();
        match next_wake.map(|at| at.0.saturating_sub(now().0).max(1).unsigned_abs()) {
            Some(milliseconds) => drop(tokio::time::timeout(Duration::from_millis(milliseconds), woken).await),
            None => woken.await,
        }
        // A wake that is already pending would otherwise keep this thread from the tasks that the pass has readied.
        tokio::task::yield_now().await;
    }
}

/// A standby does this too, since the planner keeps the key of every changed reservation until it is taken.
fn pass_on_changed_reservations(ledger: &Ledger) {
    let reservations = ledger.read(|planner| planner.take_changed_reservations());
    if !reservations.is_empty() {
        ledger.holder.wake();
        ledger.register.review(&reservations);
    }
}

/// A standby need not know which nodes' marks have changed: a new leader visits every node that has any.
fn forget_changed_marks(ledger: &Ledger) {
    let mut books = ledger.books.lock();
    // Asked under the lock, so that no change is lost that follows the first survey.
    if !ledger.fleet.fence().is_open() {
        books.fresh_marks().for_each(|(_, marks)| drop(marks.take_changed()));
    }
}
