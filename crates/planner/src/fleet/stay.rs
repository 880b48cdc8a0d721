//! How long a job keeps its room.

use std::sync::Arc;
use std::time::Duration;

use crate::{Allocation, Demand, Job, Time};

/// The longest grace period that is allowed for.
const LONGEST_GRACE: Duration = Duration::from_secs(3600);

/// Jobs without a limit are taken to end this long after they start. So they outlast every window and every limit,
/// yet end in the order in which they began, and a job that waits for them is not passed by more of them for ever.
const UNLIMITED: Duration = Duration::from_millis(1 << 61);

#[derive(Clone)]
pub struct Stay {
    pub start: Time,
    /// When its room is free again, if it runs to its limit.
    pub gone_by: Time,
    /// From when on reservations need not reckon with it: it will have ended, or it knows that it must give way.
    pub yields_by: Time,
    /// How long it takes to stop.
    pub notice: Duration,
    /// Whether it may be stopped for a reservation.
    pub gives_way: bool,
    /// The reservation that it has joined, as `namespace/name`.
    pub joined: Option<Arc<str>>,
}

impl Stay {
    pub fn new(job: &Job, allocation: &Allocation, margin: Duration) -> Self {
        let notice = job.demand.notice(margin);
        let gone_by = gone_by(allocation.start, allocation.end, notice);
        let joined = allocation.reservation.as_ref().map(|name| label(&job.namespace, name).into());
        let yields_by = match &allocation.borrowed {
            _ if joined.is_some() => Time::MIN,
            Some(loan) => loan.until.min(gone_by),
            None => gone_by,
        };
        let gives_way = job.may_borrow() || yields_by < gone_by;
        Self { start: allocation.start, gone_by, yields_by, notice, gives_way, joined }
    }

    /// As `yields_by`, for a job that was in nobody's way until `now`, and so has not been told.
    pub fn yields_as_of(&self, now: Time) -> Time {
        self.yields_by.max(now + self.notice).min(self.gone_by)
    }

    /// From when on a reservation can have its room, if need be by stopping it.
    pub fn cleared_by(&self) -> Time {
        if self.gives_way { Time::MIN } else { self.gone_by }
    }
}

impl Job {
    pub(crate) fn may_borrow(&self) -> bool {
        self.preemptible && !self.demand.never_borrows
    }
}

impl Demand {
    /// How long it takes from telling the job to stop until its room is free.
    pub(crate) fn notice(&self, margin: Duration) -> Duration {
        self.grace.min(LONGEST_GRACE).saturating_add(margin)
    }
}

impl Time {
    /// Whether this comes only with the end of a job that has no limit.
    pub(crate) fn is_indefinite(self) -> bool {
        self >= Self(0) + UNLIMITED / 2
    }
}

/// When a job's room is free again, if it runs to its limit.
pub fn gone_by(start: Time, end: Option<Time>, notice: Duration) -> Time {
    end.map_or(Time::MAX, |end| end + notice).min(start + UNLIMITED)
}

/// Names a reservation or a job, to people and to the work that joins it.
pub fn label(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}
