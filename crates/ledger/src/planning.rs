//! The task that runs the planner.
//!
//! Nothing stands between a change and the next pass but the lock. A pass is bounded, so watches and questions get
//! their turn, and it decides no more than the tenant can carry out now.

use std::sync::Arc;
use std::time::Duration;

use crate::{Ledger, now};

/// The most decisions that are made in one hold of the lock.
const BATCH: usize = 64;

pub(crate) async fn run(ledger: Arc<Ledger>) {
    ledger.leading().await;
    let tenant = ledger.tenant.wait().await;
    while ledger.fleet.fence().is_open() {
        let limit = tenant.appetite().min(BATCH);
        let mut next_wake = None;
        if limit > 0 {
            let decisions;
            (decisions, next_wake) = ledger.read(|planner| (planner.plan(now(), limit), planner.next_wake()));
            if decisions.len() >= limit {
                ledger.wake();
            }
            decisions.into_iter().for_each(|decision| tenant.decided(decision));
            tenant.reasons_changed();
        }
        ledger.signals.queues_changed.notify_one();
        ledger.signals.usage_changed.notify_one();

        let woken = ledger.signals.plan.notified();
        match next_wake.map(|at| at.0.saturating_sub(now().0).max(1).unsigned_abs()) {
            Some(milliseconds) => drop(tokio::time::timeout(Duration::from_millis(milliseconds), woken).await),
            None => woken.await,
        }
        // A wake that is already pending would otherwise keep this thread from the tasks that the pass has readied.
        tokio::task::yield_now().await;
    }
}
