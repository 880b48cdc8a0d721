//! The reservations that are booked, and which of them need attention when. Their room is staked in `fleet`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::fleet::{NodeId, SiteId, label};
use crate::quota::{AccountId, Charge, LineId, QueueId};
use crate::timetable::{BookingId, Timetable, next_window};
use crate::{JobKey, PodSet, Reservation, ReservationKey, ReservationPlacement, ReservedRoom, Time, Window};

/// By pod set, how many slots are on each node.
pub type Seating = Vec<Vec<(String, u32)>>;

pub struct Booking {
    /// Its windows are sorted and disjoint.
    pub reservation: Reservation,
    pub placement: ReservationPlacement,
    /// `namespace/name`.
    pub label: Arc<str>,
    pub site: SiteId,
    pub nodes: BTreeSet<NodeId>,
    /// `None` if it is not charged, or its ClusterQueue no longer exists.
    pub queue: Option<QueueId>,
    pub phase: Phase,
    /// What is on the books for its open window.
    pub posted: Charge,
    /// When its phase may next change.
    pub alarm: Option<Time>,
    /// When the next job that is in its way must be told to stop.
    pub due: Option<Time>,
}

/// Where a booking stands to its next window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is far off, or there is none.
    Distant,
    /// Jobs that are slow to stop may have to be told.
    Near(Window),
    /// Its room is given to no new job.
    Held(Window),
    Open(Window),
}

/// The reservations that are charged within one cohort, or to one ClusterQueue without a cohort.
#[derive(Default)]
pub struct ReservedQuota {
    /// A stake loads its queue's lines and every line above them, so that the steps of a cohort's sum are found too.
    pub timetable: Timetable,
    /// What the open windows have on the books.
    pub posted: BTreeMap<LineId, i128>,
    /// Whether the reservations exceeded some queue's nominal quota when that was last asked.
    pub was_strained: bool,
}

#[derive(Default)]
pub struct Bookings {
    pub all: Slab<Booking>,
    pub ids: HashMap<ReservationKey, BookingId>,
    /// A reservation that is created again may be booked before the old one is cancelled. The last counts.
    pub by_label: HashMap<Arc<str>, Vec<BookingId>>,
    /// By root account.
    pub quota: BTreeMap<AccountId, ReservedQuota>,
    /// The running jobs that have joined each reservation, whether or not it is booked.
    pub joiners: HashMap<Arc<str>, BTreeSet<JobKey>>,
    /// Those of them that were inside a window, and have been charged anew since the last plan.
    pub recharged: BTreeSet<JobKey>,
    pub alarms: BTreeSet<(Time, BookingId)>,
    pub dues: BTreeSet<(Time, BookingId)>,
    /// Those that are not distant.
    pub imminent: BTreeSet<BookingId>,
    /// The imminent ones whose way may not be clear.
    pub unsettled: BTreeSet<BookingId>,
    /// Cohorts in which a stake has come or gone.
    pub restaked: BTreeSet<AccountId>,
    pub changed: BTreeSet<ReservationKey>,
    /// The longest that any job so far takes to stop.
    pub longest_notice: Duration,
    pub now: Time,
}

impl Bookings {
    pub fn get(&self, key: &ReservationKey) -> Option<(BookingId, &Booking)> {
        self.ids.get(key).map(|id| (*id, &self.all[*id]))
    }

    pub fn labelled(&self, label: &str) -> Option<(BookingId, &Booking)> {
        self.by_label.get(label)?.last().map(|id| (*id, &self.all[*id]))
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<(BookingId, &Booking)> {
        self.labelled(&label(namespace, name))
    }

    pub fn next_wake(&self) -> Option<Time> {
        [self.alarms.first(), self.dues.first()].into_iter().flatten().map(|(at, _)| *at).min()
    }

    pub fn set_alarm(&mut self, id: BookingId, at: Option<Time>) {
        reschedule(&mut self.alarms, id, &mut self.all[id].alarm, at);
    }

    pub fn set_due(&mut self, id: BookingId, at: Option<Time>) {
        reschedule(&mut self.dues, id, &mut self.all[id].due, at);
    }

    pub fn note_change(&mut self, id: BookingId) {
        self.changed.insert(self.all[id].reservation.key.clone());
    }

    /// Has every imminent booking look again at what is in its way.
    pub fn unsettle(&mut self) {
        self.unsettled.extend(&self.imminent);
    }
}

fn reschedule(timers: &mut BTreeSet<(Time, BookingId)>, id: BookingId, timer: &mut Option<Time>, at: Option<Time>) {
    if let Some(old) = std::mem::replace(timer, at) {
        timers.remove(&(old, id));
    }
    timers.extend(at.map(|at| (at, id)));
}

impl Booking {
    /// Its windows that are not over.
    pub fn windows_from(&self, now: Time) -> &[Window] {
        let windows = &self.reservation.windows;
        &windows[windows.partition_point(|window| window.end <= now)..]
    }

    /// Its phase at `now`, and when that ends.
    pub fn phase_at(&self, now: Time, hold_lead: Duration, notice: Duration) -> (Phase, Option<Time>) {
        let Some(window) = next_window(&self.reservation.windows, now) else { return (Phase::Distant, None) };
        let phases = [
            (Phase::Distant, window.start - notice.max(hold_lead)),
            (Phase::Near(window), window.start - hold_lead),
            (Phase::Held(window), window.start),
        ];
        let (phase, until) =
            phases.into_iter().find(|(_, until)| now < *until).unwrap_or((Phase::Open(window), window.end));
        (phase, Some(until))
    }

    /// Its slots in `window`, or in a window in which none were released.
    pub fn seating(&self, window: Option<Window>) -> Seating {
        match &self.placement.released {
            Some(release) if window.is_some_and(|it| it.start == release.window) => release.kept.clone(),
            _ => self.placement.pod_sets.iter().map(|set| set.nodes.clone()).collect(),
        }
    }

    /// Its windows, apart by the slots that it has in them.
    pub fn seatings(&self) -> Vec<(Arc<[Window]>, Seating)> {
        let is_released =
            |window: &Window| self.placement.released.as_ref().is_some_and(|it| it.window == window.start);
        let (released, whole): (Vec<_>, Vec<_>) = self.reservation.windows.iter().copied().partition(is_released);
        let released = released.into_iter().map(|window| (Arc::from([window]), self.seating(Some(window))));
        released.chain([(whole.into(), self.seating(None))]).collect()
    }
}

impl Phase {
    /// The window, unless it is distant.
    pub fn window(self) -> Option<Window> {
        match self {
            Self::Distant => None,
            Self::Near(window) | Self::Held(window) | Self::Open(window) => Some(window),
        }
    }

    /// The window, if it is held or open.
    pub fn engaged(self) -> Option<Window> {
        self.window().filter(|_| !matches!(self, Self::Near(_)))
    }

    pub fn open(self) -> Option<Window> {
        self.window().filter(|_| matches!(self, Self::Open(_)))
    }
}

impl Reservation {
    /// Maintenance has none.
    pub(crate) fn pod_sets(&self) -> &[PodSet] {
        match &self.room {
            ReservedRoom::Pods { pod_sets, .. } => pod_sets,
            ReservedRoom::Maintenance { .. } => &[],
        }
    }

    pub(crate) fn is_maintenance(&self) -> bool {
        matches!(self.room, ReservedRoom::Maintenance { .. })
    }
}
