//! Which running jobs can expect to give way to a window.
//!
//! A job that is admitted into reserved room has a loan in its allocation. One that ran before the room was booked has
//! none, yet is stopped all the same. So the choice of `clearing` is made here ahead of time, and binds nobody.

use std::collections::BTreeMap;

use crate::planner::Planner;
use crate::timetable::next_window;
use crate::{JobKey, Loan, Time};

/// How many windows that have jobs in their way are looked at, the soonest first. Each may cost a sort of the jobs.
const CONTESTED_WINDOWS: usize = 32;

impl Planner {
    /// The running jobs that are on reserved room or quota, each with the first window that will need it.
    ///
    /// Jobs that run inside an open window are left out.
    pub fn loans(&self, now: Time) -> BTreeMap<JobKey, Loan> {
        let mut loans = BTreeMap::<JobKey, Loan>::new();
        if self.bookings.all.is_empty() {
            return loans;
        }
        let agreed =
            self.running.ending_after(now).filter_map(|it| Some((&it.job.key, it.allocation.borrowed.as_ref()?)));
        loans
            .extend(agreed.filter(|(_, loan)| self.is_still_due(loan, now)).map(|(job, it)| (job.clone(), it.clone())));

        let next_windows = self.bookings.all.iter().filter_map(|(id, booking)| {
            Some((*booking.windows_from(now).iter().find(|window| window.start > now)?, &booking.label, id))
        });
        let mut next_windows: Vec<_> = next_windows.collect();
        next_windows.sort_unstable();
        let contested =
            next_windows.into_iter().map(|(window, label, id)| (window, label, self.in_the_way(id, window, now)));
        for (window, label, jobs) in contested.filter(|(.., jobs)| !jobs.is_empty()).take(CONTESTED_WINDOWS) {
            for holding in jobs.iter().filter_map(|(_, job)| self.running.get(job)) {
                let is_news = loans.get(&holding.job.key).is_none_or(|known| window.start < known.until);
                if is_news && holding.stay.gone_by > window.start && holding.waived.is_none() {
                    loans.insert(holding.job.key.clone(), Loan { until: window.start, reservation: label.to_string() });
                }
            }
        }
        loans
    }

    /// Whether the window that a loan names is still booked, and not over.
    fn is_still_due(&self, loan: &Loan, now: Time) -> bool {
        let windows = self.bookings.labelled(&loan.reservation).map_or(&[][..], |(_, it)| it.windows_from(now));
        next_window(windows, loan.until).is_some_and(|window| window.contains(loan.until))
    }
}
