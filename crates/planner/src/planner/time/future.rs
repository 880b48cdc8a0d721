//! The ledger as it will stand if every job runs to its limit. Promises and estimates are both read from it.
//!
//! It moves from one instant at which something lets go to the next, and tries jobs there as admission would.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::Attempt;
use super::terms::Supposed;
use crate::fit::{Promise, Span, View};
use crate::fleet::SiteId;
use crate::planner::Planner;
use crate::planner::admission::{Offer, PLACEMENT_EFFORT, VARIANT_EFFORT};
use crate::quota::Books;
use crate::running::Holding;
use crate::timetable::{BookingId, INSTANT, next_window};
use crate::waiting::{Effort, Group};
use crate::{Time, Window};

/// How far ahead it waits for windows to end. A job that fits between none of them by then is given no start.
pub const HORIZON: Duration = Duration::from_secs(35 * 24 * 3600);
/// How many instants a search tries one by one. After that it takes ever longer strides, and may overshoot a little.
const EXACT_INSTANTS: usize = 128;

#[derive(Clone)]
pub struct Future<'a> {
    planner: &'a Planner,
    pub now: Time,
    pub books: Books<'a>,
    pub effort: Effort,
    supposed: Supposed<'a>,
    /// The clusters that differ from the present, each with the instant at which something last came free there.
    views: BTreeMap<SiteId, (View<'a>, Time)>,
    /// Where and when the guests leave.
    checkouts: BinaryHeap<Reverse<(Time, SiteId)>>,
    /// The end of each booking's next window.
    closings: BinaryHeap<Reverse<(Time, BookingId)>>,
    horizon: Time,
}

/// Something that has let go.
pub enum Parting<'a> {
    Job(&'a Holding),
    Window(BookingId),
}

/// By variant, the last instant at which no cluster had room for a group.
pub type Memory = Vec<Option<Time>>;

impl<'a> Future<'a> {
    pub fn new(planner: &'a Planner, now: Time) -> Self {
        let mut books = planner.quota.books();
        planner.bookings.quota.keys().for_each(|cohort| planner.take_off_open_windows(&mut books, *cohort));
        let closings = planner
            .bookings
            .all
            .iter()
            .filter_map(|(id, it)| Some(Reverse((next_window(&it.reservation.windows, now)?.end, id))));
        let (effort, (supposed, views, checkouts)) = (planner.bookings.all.len() as Effort / 16, Default::default());
        Self {
            planner,
            now,
            books,
            effort,
            supposed,
            views,
            checkouts,
            closings: closings.collect(),
            horizon: now + HORIZON,
        }
    }

    /// Moves to the next instant at which something lets go, or to `wake` if that is sooner. Fails if there is neither.
    pub fn advance(&mut self, wake: Option<Time>, mut note: impl FnMut(Parting<'a>)) -> Option<()> {
        let planner = self.planner;
        let mut ending = planner.running.ending_after(self.supposed.settled).peekable();
        let closing = self.closings.peek().map(|Reverse((at, _))| *at).filter(|at| *at <= self.horizon);
        let checkout = self.checkouts.peek().map(|Reverse((at, _))| *at);
        let next = [ending.peek().map(|it| it.stay.gone_by), closing, checkout, wake].into_iter().flatten().min()?;
        // A job that has overrun is taken to leave at any moment.
        let now = Some(next.max(self.now + INSTANT)).filter(|next| *next > self.now)?;
        (self.now, self.supposed.settled) = (now, now);

        while let Some(holding) = ending.next_if(|it| it.stay.gone_by <= now) {
            self.books.remove(&holding.charge);
            self.freed(holding.site).remove(&holding.job.key);
            note(Parting::Job(holding));
        }
        let gone = self.supposed.guests.partition_point(|(at, _)| *at <= now);
        self.supposed.guests.drain(..gone).for_each(|(_, charge)| self.books.remove(charge));
        while let Some(&Reverse((_, site))) = self.checkouts.peek().filter(|Reverse((at, _))| *at <= now) {
            self.checkouts.pop();
            self.freed(site).dismiss_guests(now);
        }
        while let Some(&Reverse((_, id))) = self.closings.peek().filter(|Reverse((at, _))| *at <= now) {
            self.closings.pop();
            let booking = &planner.bookings.all[id];
            self.closings.extend(next_window(&booking.reservation.windows, now).map(|it| Reverse((it.end, id))));
            self.freed(booking.site);
            note(Parting::Window(id));
        }
        Some(())
    }

    /// Tries a job at this instant. Only the clusters that have changed since `memory` was written are looked at.
    pub fn fit(&mut self, attempt: &Attempt, memory: &mut Memory) -> Option<Offer> {
        let (planner, group) = (self.planner, attempt.group);
        memory.resize(group.route.variants.len(), None);
        for (index, variant) in group.route.variants.iter().enumerate() {
            self.effort += VARIANT_EFFORT;
            if !self.books.covers(&variant.charge) {
                continue;
            }
            let span = self.span(attempt, index);
            if planner
                .supposed_quota_hindrance(attempt.queue, &variant.charge, &span, &self.books, &self.supposed)
                .is_some()
            {
                continue;
            }
            for stop in planner.fleet.in_order(group.sites(&planner.fleet)) {
                let site = &planner.fleet[stop.site];
                let is_worth_a_try = match self.views.get(&stop.site) {
                    Some((_, freed)) => memory[index].is_none_or(|tried| *freed > tried),
                    None => {
                        memory[index].is_none()
                            && (stop.is_elastic
                                || !site.withholding.is_empty()
                                || planner.has_vacancies(group, variant, stop.site))
                    }
                };
                if !is_worth_a_try {
                    continue;
                }
                self.effort += PLACEMENT_EFFORT;
                let view = self.view(stop.site);
                view.set_span(&span);
                if let Ok(placement) = view.place(variant.gang(&group.key)) {
                    return Some(Offer { variant: index, placement });
                }
            }
            // A promise can change while the cluster does not.
            memory[index] = span.promises.is_empty().then_some(self.now);
        }
        None
    }

    /// Supposes that a job starts at this instant.
    pub fn start(&mut self, attempt: &Attempt<'_>, group: &'a Group, offer: &Offer) {
        let (variant, gone_by) = (&group.route.variants[offer.variant], attempt.gone_by(self.planner.options.margin));
        self.books.add(&variant.charge);
        let place = self.supposed.guests.partition_point(|(at, _)| *at <= gone_by);
        self.supposed.guests.insert(place, (gone_by, &variant.charge));
        self.checkouts.push(Reverse((gone_by, offer.placement.site)));
        let view = self.view(offer.placement.site);
        view.add_guest(&view.loads(variant.gang(&group.key), &offer.placement), gone_by);
    }

    /// Moves on until a job fits. Returns what it can then be promised, and whether it then borrows from its cohort.
    pub fn promise(&mut self, attempt: &Attempt) -> Option<(Promise, bool)> {
        let (planner, group, mut memory) = (self.planner, attempt.group, Memory::new());
        let mut instants = 0;
        loop {
            let attempt = Attempt::new(attempt.rank, group, attempt.queue, self.now, attempt.heads, &planner.options);
            if let Some(offer) = self.fit(&attempt, &mut memory) {
                let (variant, site) = (&group.route.variants[offer.variant], offer.placement.site);
                let promise = Promise {
                    window: Window { start: self.now, end: attempt.gone_by(planner.options.margin) },
                    guarded_until: attempt.guarded_until,
                    site,
                    nodes: self.view(site).loads(variant.gang(&group.key), &offer.placement),
                    cohort: planner.quota.root(attempt.queue),
                    quota: planner.quota.with_lines_above(&variant.charge),
                };
                return Some((
                    promise,
                    variant.charge.iter().any(|part| self.books.would_borrow(attempt.queue, *part)),
                ));
            }
            let stride = if instants < EXACT_INSTANTS { 1 } else { instants / 16 };
            // It may have to wait for a better job that has yet to start.
            let better = attempt.heads.binding(attempt.rank, attempt.queue).filter_map(|head| head.promise.as_ref());
            self.advance(better.map(|it| it.window.end).filter(|end| *end > self.now).min(), |_| {})?;
            (1..stride).map_while(|_| self.advance(None, |_| {})).count();
            instants += stride;
        }
    }

    fn span(&self, attempt: &Attempt, variant: usize) -> Span {
        Span { is_present: false, ..self.planner.span(attempt, &attempt.group.route.variants[variant], &self.books) }
    }

    fn view(&mut self, site: SiteId) -> &mut View<'a> {
        &mut self.views.entry(site).or_insert_with(|| (View::as_it_is(&self.planner.fleet, site), Time::MIN)).0
    }

    /// The view of a cluster on which something comes free now.
    fn freed(&mut self, site: SiteId) -> &mut View<'a> {
        self.effort += 1;
        let entry = self.views.entry(site).or_insert_with(|| (View::as_it_is(&self.planner.fleet, site), Time::MIN));
        entry.1 = self.now;
        &mut entry.0
    }
}
