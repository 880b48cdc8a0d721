//! What each cluster holds over an interval.

use std::collections::BTreeMap;

use crate::bookings::Booking;
use crate::fleet::SiteId;
use crate::planner::Planner;
use crate::running::Holding;
use crate::timetable::overlapping;
use crate::{CalendarJob, CalendarWindow, ClusterCalendar, Resources, Time, Window};

impl Planner {
    /// The running jobs and the reserved windows within `interval`, for each cluster in order of preference.
    pub fn calendar(&self, interval: Window) -> Vec<ClusterCalendar> {
        let mut jobs: BTreeMap<SiteId, Vec<CalendarJob>> = BTreeMap::new();
        for holding in self.running.ending_after(Time::MIN) {
            let run = Window { start: holding.allocation.start, end: holding.allocation.end.unwrap_or(Time::MAX) };
            if run.overlaps(interval) {
                jobs.entry(holding.site).or_default().push(calendar_job(holding));
            }
        }
        let mut windows: BTreeMap<SiteId, Vec<CalendarWindow>> = BTreeMap::new();
        for (_, booking) in &self.bookings.all {
            let within = overlapping(&booking.reservation.windows, interval).iter();
            windows
                .entry(booking.site)
                .or_default()
                .extend(within.map(|window| self.calendar_window(booking, *window)));
        }

        let calendars = self.fleet.order().iter().map(|stop| {
            let cluster = self.fleet[stop.site].name.clone();
            let (mut jobs, mut reservations) =
                (jobs.remove(&stop.site).unwrap_or_default(), windows.remove(&stop.site).unwrap_or_default());
            jobs.sort_by(|a, b| (a.start, &a.job).cmp(&(b.start, &b.job)));
            reservations.sort_by(|a, b| (a.window, &a.reservation).cmp(&(b.window, &b.reservation)));
            let capacity = self.cluster_usage(&cluster).unwrap_or_default().capacity;
            ClusterCalendar { cluster, capacity, jobs, reservations }
        });
        calendars.collect()
    }

    fn calendar_window(&self, booking: &Booking, window: Window) -> CalendarWindow {
        let (reservation, mut requests) = (&booking.reservation, Resources::default());
        for (set, nodes) in reservation.pod_sets().iter().zip(booking.seating(Some(window))) {
            nodes.iter().for_each(|(_, slots)| requests.add(&set.requests.times(*slots)));
        }
        if reservation.is_maintenance() {
            let nodes = booking.nodes.iter().filter_map(|node| self.fleet[booking.site].nodes.get(*node));
            nodes.for_each(|node| requests.add(&node.allocatable));
        }
        CalendarWindow {
            reservation: reservation.key.clone(),
            namespace: reservation.namespace.clone(),
            name: reservation.name.clone(),
            window,
            requests,
            is_maintenance: reservation.is_maintenance(),
        }
    }
}

fn calendar_job(Holding { job, allocation, counts, .. }: &Holding) -> CalendarJob {
    let mut requests = Resources::default();
    job.demand.pod_sets.iter().zip(counts).for_each(|(set, count)| requests.add(&set.requests.times(*count)));
    CalendarJob {
        job: job.key.clone(),
        namespace: job.namespace.clone(),
        name: job.name.clone(),
        start: allocation.start,
        end: allocation.end,
        requests,
        borrowed: allocation.borrowed.clone(),
        reservation: allocation.reservation.clone(),
    }
}
