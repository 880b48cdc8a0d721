//! Tells running jobs that their room is reserved. One that was admitted after the booking has heard so already.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_api::live::{self, QueuedJob};
use roadstead_planner::{JobKey, Loan};

use super::instant;
use crate::Queue;
use crate::admission::{ELSEWHERE, name_within};
use crate::workload::Workload;

/// The least time between two looks. A burst of bookings is then announced once.
const PAUSE: Duration = Duration::from_secs(1);
/// However long a look takes, the planner is left alone for this many times as long.
const REST: u32 = 50;

/// As [`Planner::loans`](roadstead_planner::Planner::loans) gives them.
pub(super) type Loans = BTreeMap<JobKey, Loan>;

pub(super) fn current(queue: &Queue) -> Loans {
    queue.ledger.read(|planner| planner.loans(roadstead_ledger::now()))
}

/// Says in `described` until when `job` has its room. The loan in its admission may be out of date.
pub(super) fn add(job: &Workload, loans: &Loans, described: &mut QueuedJob) {
    described.borrowed = loans.get(&job.key).and_then(|Loan { until, reservation }| {
        let own = reservation.split_once('/').filter(|(namespace, _)| *namespace == job.object.namespace);
        Some(live::Loan { until: instant(*until)?, reservation: own.map(|(_, name)| name.to_owned()) })
    });
}

/// Gives each job an Event for every loan that is news to it. Only the leader runs this, and a new one tells it again.
pub(crate) async fn announce_loans(queue: &Queue) {
    let mut told = Loans::new();
    loop {
        queue.ledger.reservations_changed().await;
        let started = Instant::now();
        let loans = current(queue);
        let pause = PAUSE.max(started.elapsed() * REST);
        for (job, loan) in loans.iter().filter(|(job, loan)| told.get(*job) != Some(*loan)) {
            queue.registry.get(job).inspect(|job| announce(queue, job, loan));
        }
        told = loans;
        tokio::time::sleep(pause).await;
    }
}

fn announce(queue: &Queue, job: &Workload, loan: &Loan) {
    let was_told = job.admission.as_ref().is_some_and(|it| it.allocation.borrowed.as_ref() == Some(loan));
    if let Some(until) = instant(loan.until).filter(|_| !was_told) {
        let message = format!(
            "Its room is now reserved for {} from {:.0}; if it has not finished, it is requeued in time to be gone by then",
            name_within(&job.object.namespace, &loan.reservation).unwrap_or(ELSEWHERE),
            until.0
        );
        queue.events.warning(&job.reference(), "Borrowing", message);
    }
}
