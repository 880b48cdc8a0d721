//! What is expected to happen: when waiting jobs start, and what the coming days hold.

use serde::{Deserialize, Serialize};

use super::{ClusterName, JobKey, Loan, ReservationKey, Resources, Time, Window};

/// When a waiting job is expected to start, if every job runs to its limit and no other arrives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// The time, or why there is none.
    pub start: ExpectedStart,
    /// Where it would run.
    pub cluster: Option<ClusterName>,
    /// Up to [`Self::NAMED`] jobs whose end it waits for, the last to end first.
    pub after: Vec<JobKey>,
    /// Up to [`Self::NAMED`] waiting jobs of its queue that start before it, the last to start first.
    pub ahead: Vec<JobKey>,
    /// How many such jobs there are in all.
    pub ahead_count: usize,
    /// The reservation that it joins, or up to [`Self::NAMED`] whose end it waits for, as `namespace/name`.
    pub reservations: Vec<String>,
}

impl Estimate {
    /// The most jobs or reservations that one list names.
    pub const NAMED: usize = 5;
}

/// The start of an [`Estimate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ExpectedStart {
    /// At this time.
    At(Time),
    /// Once jobs end that have no time limit. [`Estimate::after`] names them.
    AfterUnlimited,
    /// Once pods end that were never queued. No queued job and no window is in its way.
    AfterUnqueued,
    /// Once the windows of [`Estimate::reservations`] leave it a gap, which they do not as far as estimates look.
    AfterGap,
    /// If slots come free in the reservation that it joins, whose last window is open.
    AfterSlots,
    /// It is further back than estimates reach.
    TooFarBack,
    /// Waiting alone will not start it. Its reason says what is wrong.
    Blocked,
}

/// What one cluster holds during an interval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterCalendar {
    /// The cluster.
    pub cluster: ClusterName,
    /// What its usable nodes offer.
    pub capacity: Resources,
    /// The running jobs whose limit does not run out before the interval, by start.
    pub jobs: Vec<CalendarJob>,
    /// The windows that overlap the interval, by start.
    pub reservations: Vec<CalendarWindow>,
}

/// A running job in a [`ClusterCalendar`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CalendarJob {
    /// The job.
    pub job: JobKey,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// When it was admitted.
    pub start: Time,
    /// When its limit runs out.
    pub end: Option<Time>,
    /// The requests of all its pods.
    pub requests: Resources,
    /// Set if it runs on reserved room.
    pub borrowed: Option<Loan>,
    /// The reservation of its namespace whose room it runs in.
    pub reservation: Option<String>,
}

/// One window of a reservation in a [`ClusterCalendar`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CalendarWindow {
    /// The reservation.
    pub reservation: ReservationKey,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The window, in full.
    pub window: Window,
    /// The requests of all its slots, or for maintenance what its nodes offer.
    pub requests: Resources,
    /// Whether it empties nodes.
    pub is_maintenance: bool,
}
