//! Who gives way to a window, and when.
//!
//! A job is told its grace period and a margin before the window, and only if it is still in the way then: a loan says
//! who goes first, and obliges nobody. The choice is made afresh after every change, from the ledger alone.

use std::collections::BTreeMap;

use crate::bookings::Booking;
use crate::fleet::NodeId;
use crate::fleet::plots::{Row, left_at};
use crate::planner::Planner;
use crate::quota::{Books, Charge, LineId};
use crate::running::Holding;
use crate::timetable::BookingId;
use crate::{Decision, Eviction, JobKey, PreemptionReason, Time, Window};

/// What a window lacks at its start, as jobs are supposed to go or to stay.
struct Lack<'a> {
    planner: &'a Planner,
    booking: &'a Booking,
    at: Time,
    /// The start is past, so it no longer matters who is quick to stop.
    is_late: bool,
    /// What is left on its nodes that lack something, and the columns that it needs there.
    nodes: BTreeMap<NodeId, (Row, Vec<usize>)>,
    books: Books<'a>,
    /// Its lines of quota that are overdrawn.
    lines: Charge,
}

impl Planner {
    /// Stops the jobs whose time to give way has come.
    pub(in crate::planner) fn clear_the_way(&mut self, now: Time, limit: usize, decisions: &mut Vec<Decision>) {
        self.notice_stirred_plots();
        let due = self.bookings.dues.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| *id);
        self.bookings.unsettled.extend(due);
        let mut ids: Vec<BookingId> = self.bookings.unsettled.iter().copied().collect();
        ids.sort_by_key(|id| (self.bookings.all[*id].phase.window(), &self.bookings.all[*id].label));
        for id in ids {
            if decisions.len() >= limit {
                return;
            }
            self.bookings.unsettled.remove(&id);
            // The next window may follow so closely that jobs must be told before this one is over.
            let (windows, notice) = (self.bookings.all[id].windows_from(now), self.bookings.longest_notice);
            let (near, rest) = windows.split_at(windows.partition_point(|window| window.start - notice <= now));
            let mut next_due = rest.first().map(|window| window.start - notice);
            for window in Vec::from(near) {
                for (due, victim) in self.in_the_way(id, window, now) {
                    if due > now {
                        next_due = next_due.into_iter().chain([due]).min();
                        continue;
                    }
                    let reservation = Some(self.bookings.all[id].label.to_string());
                    self.evict(
                        victim,
                        Eviction { by: None, reason: PreemptionReason::Reservation, reservation },
                        decisions,
                    );
                }
            }
            self.bookings.set_due(id, next_due);
        }
    }

    /// The jobs that must go for a window, each with the time at which to tell it.
    pub(super) fn in_the_way(&self, id: BookingId, window: Window, now: Time) -> Vec<(Time, JobKey)> {
        let mut lack = Lack::new(self, id, window, now);
        let (mut victims, mut others): (Vec<_>, Vec<_>) =
            lack.candidates().into_iter().partition(|it| lack.is_eased_by(it, false) && lack.suppose(it, 1));
        // Jobs that will not give way may have borrowed the quota, and then only the innocent can return it.
        others.retain(|holding| !lack.is_late && lack.is_eased_by(holding, true) && lack.suppose(holding, 1));
        victims.append(&mut others);

        // Spare whoever is not needed after all, the most deserving first.
        let least = lack.shortages();
        victims.reverse();
        victims.retain(|holding| {
            lack.suppose(holding, -1);
            lack.shortages() != least && lack.suppose(holding, 1)
        });
        let due = |it: &Holding| window.start - it.stay.notice;
        // A job that does not give way is stopped only for having overrun.
        let due =
            |it: &Holding| it.allocation.end.filter(|_| !it.stay.gives_way).map_or(due(it), |end| end.max(due(it)));
        victims
            .into_iter()
            .rev()
            .filter(|it| !it.is_stopping)
            .map(|holding| (due(holding), holding.job.key.clone()))
            .collect()
    }
}

impl<'a> Lack<'a> {
    fn new(planner: &'a Planner, id: BookingId, window: Window, now: Time) -> Self {
        let (at, is_late) = (window.start.max(now), window.start < now);
        let (booking, books) = (&planner.bookings.all[id], planner.quota.admitted_books());
        let mut lack = Self { planner, booking, at, is_late, nodes: BTreeMap::new(), books, lines: Charge::new() };
        lack.nodes = booking.nodes.iter().filter_map(|node| Some((*node, lack.on_node(id, *node)?))).collect();
        lack.find_overdrawn_lines(id);
        lack
    }

    fn on_node(&self, id: BookingId, node: NodeId) -> Option<(Row, Vec<usize>)> {
        let site = &self.planner.fleet[self.booking.site];
        let timetable = &site.plots.get(&node)?.timetable;
        let own = timetable.open_at(self.at).find(|stake| stake.booking == id)?;
        let columns: Vec<usize> = own.load.iter().map(|(column, _)| *column).collect();
        // Emptying a node that cannot take the reserved pods would serve nobody.
        if !self.booking.reservation.is_maintenance() && !site.nodes.get(node)?.is_usable() {
            return None;
        }
        // A tenant that does not run is a claimant, which checks the windows itself before it starts.
        let is_gone = |job: &JobKey| self.planner.running.get(job).is_none_or(|it| self.is_out_of_the_way(it));
        let departures = site.departures(node, self.at, |job, _| is_gone(job).then_some(Time::MIN));
        let balance = site.balance_outside_reservations(node, Some(&self.booking.label));
        let (_, left) = left_at(balance, departures, &timetable.during(&[Window::at(self.at)], None)).next()?;
        columns.iter().any(|column| left[*column] < 0).then_some((left, columns))
    }

    fn find_overdrawn_lines(&mut self, id: BookingId) -> Option<()> {
        let planner = self.planner;
        let cohort = planner.quota.root(self.booking.queue?);
        let timetable = &planner.bookings.quota.get(&cohort)?.timetable;
        let mut own = timetable.open_at(self.at).find(|stake| stake.booking == id)?.load.clone();
        own.retain(|(line, _)| Some(planner.quota.lines[*line].account) == self.booking.queue);

        planner.take_off_open_windows(&mut self.books, cohort);
        self.books.add(&planner.queues_part(timetable.during(&[Window::at(self.at)], None).first()?, &own));
        let leaving: Vec<_> = planner.running.stopping().filter(|it| self.is_leaving_in_time(it)).collect();
        leaving.into_iter().for_each(|holding| self.books.remove(&holding.charge));
        let closing = planner.bookings.imminent.iter().map(|id| &planner.bookings.all[*id]);
        let closing = closing.filter(|it| it.phase.open().is_some_and(|window| window.end <= self.at));
        let joiners = closing.filter_map(|it| planner.bookings.joiners.get(&it.label)).flatten();
        let staying = joiners.filter_map(|job| planner.running.get(job)).filter(|it| !self.is_leaving_in_time(it));
        let waived: Vec<&Charge> = staying.filter_map(|holding| holding.waived.as_ref()).collect();
        waived.into_iter().for_each(|charge| self.books.add(charge));
        own.retain(|(line, _)| self.is_overdrawn(*line));
        self.lines = own;
        Some(())
    }

    /// The jobs that could go, in the order in which they should.
    fn candidates(&self) -> Vec<&'a Holding> {
        let (planner, site) = (self.planner, &self.planner.fleet[self.booking.site]);
        let on_nodes =
            self.nodes.keys().flat_map(|node| site.lodgers(*node)).filter_map(|(job, _)| planner.running.get(job));
        let cohort = self.booking.queue.filter(|_| !self.lines.is_empty()).map(|queue| planner.quota.root(queue));
        let queues = cohort.into_iter().flat_map(|root| planner.quota.accounts[root].subtree.clone());
        let mut jobs: Vec<&Holding> =
            on_nodes.chain(queues.flat_map(|queue| planner.running.in_queue(queue))).collect();
        jobs.retain(|it| {
            it.stay.cleared_by() <= self.at && !self.is_out_of_the_way(it) && planner.fleet[it.site].is_reachable()
        });
        jobs.sort_by_cached_key(|it| {
            let (stays, now) = (it.stay.gone_by > self.at, planner.bookings.now);
            let is_too_slow = stays && !self.is_late && (it.is_stopping || now + it.stay.notice > self.at);
            let was_promised = it.stay.yields_by > self.at;
            (is_too_slow, !it.is_stopping, stays, was_promised, it.queue == self.booking.queue, it.seniority())
        });
        jobs.dedup_by(|a, b| a.job.key == b.job.key);
        jobs
    }

    fn is_out_of_the_way(&self, holding: &Holding) -> bool {
        let shelter = self.planner.shelter(holding.site, &holding.stay).and_then(|booking| booking.phase.open());
        self.is_leaving_in_time(holding) || shelter.is_some_and(|window| window.contains(self.at))
    }

    fn is_leaving_in_time(&self, holding: &Holding) -> bool {
        holding.is_stopping && (self.is_late || holding.stops_by.is_none_or(|it| it <= self.at))
    }

    fn is_eased_by(&self, holding: &Holding, is_last_resort: bool) -> bool {
        let frees_room = self.uses(holding).iter().any(|(node, used)| {
            let (left, columns) = &self.nodes[node];
            columns.iter().any(|column| left[*column] < 0 && used[*column] > 0)
        });
        let (charge, quota) = (cost(holding), &self.planner.quota);
        // A job of another queue that is within its own quota has been promised nothing less than this reservation.
        let is_liable = |line: LineId| {
            holding.queue == self.booking.queue || holding.stay.yields_by <= self.at || self.books.is_borrowing(line)
        };
        let is_wanted = |line: LineId| {
            self.lines
                .iter()
                .any(|(ours, _)| quota.lines[*ours].root == quota.lines[line].root && self.is_overdrawn(*ours))
        };
        frees_room || charge.iter().any(|(line, _)| is_wanted(*line) && (is_last_resort || is_liable(*line)))
    }

    /// Supposes that a job goes (1), or stays after all (-1). Returns `true`, for use in a filter.
    fn suppose(&mut self, holding: &Holding, sign: i128) -> bool {
        for (node, used) in self.uses(holding) {
            let left = self.nodes.get_mut(&node).into_iter().flat_map(|(left, _)| left);
            left.zip(used).for_each(|(left, used)| *left += sign * used);
        }
        if sign > 0 {
            self.books.remove(cost(holding))
        } else {
            self.books.add(cost(holding))
        }
        true
    }

    /// What a job takes of the nodes that lack something.
    fn uses(&self, holding: &Holding) -> Vec<(NodeId, Row)> {
        let site = &self.planner.fleet[self.booking.site];
        let nodes = site.nodes_of(&holding.job.key).into_iter().filter(|node| self.nodes.contains_key(node));
        let use_on = |node| {
            let mut row = site.empty_row();
            site.add_use(&mut row, &holding.job.key, node);
            (node, row)
        };
        nodes.map(use_on).collect()
    }

    fn is_overdrawn(&self, line: LineId) -> bool {
        self.books.available(line) < 0
    }

    /// The sum of all that is lacking. Only whether it changes has a meaning.
    fn shortages(&self) -> i128 {
        let on_nodes = self.nodes.values().flat_map(|(left, columns)| columns.iter().map(|column| left[*column]));
        on_nodes.chain(self.lines.iter().map(|(line, _)| self.books.available(*line))).map(|left| left.min(0)).sum()
    }
}

/// What a job is charged outside any window that it has joined.
fn cost(holding: &Holding) -> &Charge {
    holding.waived.as_ref().unwrap_or(&holding.charge)
}
