//! The reservations of a replay. Their windows are booked a year ahead, as on a hub, for as long as any job is left.

use std::time::Duration;

use roadstead_planner::{
    ClusterFilter, Demand, ExpectedStart, Job, Planner, PodSet, Refusal, Reservation, ReservedRoom, Time, Window,
};

use crate::machine::Machine;
use crate::setup::{MACHINE, cpus};
use crate::{Booking, Setup, SetupError};

const YEAR: Duration = Duration::from_hours(366 * 24);

pub(crate) struct Diary<'a> {
    setup: &'a Setup,
    /// Every window that opens before this is booked.
    until: Time,
    /// A planner with no jobs, and only those reservations that go on past `until`, if there are any.
    idle: Option<Planner>,
}

impl<'a> Diary<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self { setup, until: Time::MIN, idle: None }
    }

    /// When [`extend`](Self::extend) is next due.
    pub fn next_extension(&self) -> Time {
        self.until - YEAR
    }

    /// Books more windows, unless a year of them is booked still.
    pub fn extend(&mut self, now: Time, planner: &mut Planner, machine: &mut Machine) -> Result<(), SetupError> {
        if now < self.next_extension() {
            return Ok(());
        }
        let until = now + 2 * YEAR;
        let known = std::mem::replace(&mut self.until, until);
        let next_year = Window { start: until, end: until + YEAR };
        self.idle = None;
        for (index, booking) in self.setup.bookings.iter().enumerate() {
            let windows = booking.windows.within(Window { start: now, end: until });
            if windows.is_empty() {
                continue;
            }
            machine.expect(booking.processors, windows.iter().copied().filter(|window| window.start >= known));
            let reservation = self.reservation(index, booking, windows);
            let refused = |why: Refusal| SetupError::Refused { name: booking.name.clone(), cause: why.to_string() };
            let placement = match planner.booking(&reservation.key) {
                Some((_, placement)) => placement.clone(),
                None => planner.propose(&reservation, now).map_err(refused)?,
            };
            if !booking.windows.within(next_year).is_empty() {
                let idle = self.idle.get_or_insert_with(|| self.setup.planner());
                idle.book(reservation.clone(), placement.clone(), now);
            }
            planner.book(reservation, placement, now);
        }
        Ok(())
    }

    /// Whether reservations without an end leave `job` no stretch of `length`, even with the machine to itself.
    pub fn leaves_no_gap(&mut self, job: &Job, length: Duration, now: Time) -> bool {
        let Some(idle) = &mut self.idle else { return false };
        let demand = Demand { time_limit: Some(length), never_borrows: true, ..Demand::clone(&job.demand) };
        idle.advance(now);
        idle.submit(Job { demand: demand.into(), ..job.clone() });
        let estimate = idle.estimate(&job.key, now);
        idle.remove(&job.key);
        estimate.is_some_and(|estimate| estimate.start == ExpectedStart::AfterGap)
    }

    fn reservation(&self, index: usize, booking: &Booking, windows: Vec<Window>) -> Reservation {
        let (namespace, queue) = self.setup.charged_for(booking).unzip();
        let slot = PodSet { count: 1, requests: cpus(booking.processors), ..PodSet::default() };
        Reservation {
            key: index.to_string().into(),
            namespace: namespace.unwrap_or(MACHINE).to_owned(),
            name: booking.name.clone(),
            queue: queue.map(str::to_owned),
            windows,
            room: ReservedRoom::Pods { pod_sets: vec![slot], clusters: ClusterFilter::default() },
        }
    }
}
