//! For how long a job needs room and quota, whether quota stays free that long, and whether the job borrows.

use std::sync::Arc;
use std::time::Duration;

use super::Heads;
use crate::fit::{Hindrance, Span, View};
use crate::fleet::gone_by;
use crate::planner::Planner;
use crate::planner::admission::{Obstacles, Offer};
use crate::quota::{AccountId, Books, Charge, LineId, QueueId};
use crate::timetable::{INSTANT, Step, Timetable};
use crate::waiting::{Group, Rank, Ticket, Variant};
use crate::{Loan, Options, Time, Window};

/// How often a borrower looks for room that it could keep for longer.
const BETTER_LOANS: usize = 2;

/// One try of one job.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub rank: &'a Rank,
    pub group: &'a Group,
    pub queue: QueueId,
    pub now: Time,
    /// It must keep clear of reservations until then.
    pub guarded_until: Time,
    /// The first jobs of the backfill queues.
    pub heads: &'a Heads,
}

/// How a future that is supposed differs from the ledger, beyond its books.
#[derive(Clone)]
pub struct Supposed<'a> {
    /// The running jobs that are gone by this time are off the books already.
    pub settled: Time,
    /// The waiting jobs that have been started, by the time at which they are gone.
    pub guests: Vec<(Time, &'a Charge)>,
}

/// A running job that gives back quota. They come in the order of `earliest`, which is never later than `at`.
struct Leaver<'a> {
    earliest: Time,
    at: Time,
    charge: &'a Charge,
}

impl Default for Supposed<'_> {
    fn default() -> Self {
        Self { settled: Time::MIN, guests: Vec::new() }
    }
}

impl<'a> Attempt<'a> {
    /// A try that settles for borrowing, if the job may.
    pub fn new(
        rank: &'a Rank,
        group: &'a Group,
        queue: QueueId,
        now: Time,
        heads: &'a Heads,
        options: &Options,
    ) -> Self {
        let firm = Self { rank, group, queue, now, guarded_until: now, heads }.firm(options);
        let shortest_loan = now + options.hold_lead + group.key.demand.notice(options.margin) + INSTANT;
        Self {
            guarded_until: firm.guarded_until.min(if group.key.may_borrow { shortest_loan } else { Time::MAX }),
            ..firm
        }
    }

    /// The same try, but only for room that the job can keep.
    pub fn firm(self, options: &Options) -> Self {
        Self { guarded_until: self.gone_by(options.margin).max(self.now + options.hold_lead + INSTANT), ..self }
    }

    pub fn gone_by(&self, margin: Duration) -> Time {
        // The extra instant puts a job without a limit behind those that started just now.
        let end = self.group.route.time_limit.map(|limit| self.now + limit);
        gone_by(self.now + INSTANT, end, self.group.key.demand.notice(margin)).max(self.now + INSTANT)
    }
}

impl Planner {
    pub(in crate::planner) fn attempt<'a>(&'a self, ticket: &'a Ticket, now: Time) -> Attempt<'a> {
        Attempt::new(
            &ticket.rank,
            &self.waiting.groups[ticket.group],
            ticket.queue,
            now,
            &self.backfilling.heads,
            &self.options,
        )
    }

    /// The time for which a try needs its room, and the promises that bind it.
    pub(in crate::planner) fn span(&self, attempt: &Attempt, variant: &Variant, books: &Books) -> Span {
        let is_entitled = || !variant.charge.iter().any(|part| books.would_borrow(attempt.queue, *part));
        let binding = attempt.heads.binding(attempt.rank, attempt.queue);
        let binding = binding.filter(|head| head.ticket.queue == attempt.queue || !head.borrows || !is_entitled());
        Span {
            guarded: Window { start: attempt.now, end: attempt.guarded_until },
            gone_by: attempt.gone_by(self.options.margin),
            is_present: true,
            promises: binding.filter_map(|head| head.promise.as_ref().map(Arc::clone)).collect(),
        }
    }

    /// Whether quota that is free at the start of a span is needed for something else within it.
    pub(in crate::planner) fn quota_hindrance(
        &self,
        queue: QueueId,
        charge: &Charge,
        span: &Span,
        books: &Books,
    ) -> Option<Hindrance> {
        self.supposed_quota_hindrance(queue, charge, span, books, &Supposed::default())
    }

    pub(super) fn supposed_quota_hindrance(
        &self,
        queue: QueueId,
        charge: &Charge,
        span: &Span,
        books: &Books,
        supposed: &Supposed,
    ) -> Option<Hindrance> {
        if self.first_quota_clash(queue, charge, span, books, supposed).is_some() {
            return Some(Hindrance::Reservation);
        }
        let mut checkpoints = span.checkpoints().filter(|(promise, _)| self.share_a_pool(&promise.quota, charge));
        let delays = checkpoints.any(|(promise, window)| {
            let stakes = self.bookings.quota.get(&promise.cohort).map_or(&[][..], |it| it.timetable.stakes());
            let steps = span.steps_with_promises(stakes, |it| Some(&it.quota), window);
            let running = self.running.ending_in(promise.cohort, supposed.settled).map(|it| Leaver {
                earliest: it.stay.gone_by,
                at: it.stay.gone_by,
                charge: &it.charge,
            });
            let books = self.without_open_windows(books, promise.cohort, span);
            self.first_short_step(books, charge, steps.iter(), running, supposed).is_some()
        });
        delays.then_some(Hindrance::Promise)
    }

    /// `books` with the most that reservations take within `span` of each pool that `charge` draws on.
    pub(in crate::planner) fn at_their_tightest<'a>(
        &self,
        books: Books<'a>,
        queue: QueueId,
        charge: &Charge,
        span: &Span,
    ) -> Books<'a> {
        let cohort = self.quota.root(queue);
        let Some(reserved) = self.bookings.quota.get(&cohort) else { return books };
        let steps = reserved.timetable.ahead(span.guarded.start, span.guarded.end);
        let mut books = self.without_open_windows(&books, cohort, span);
        for &part in charge {
            let loads = steps.iter().map(|step| self.queues_part(step, &[part]));
            let tightest = loads.min_by_key(|load| {
                books.add(load);
                let available = books.available(part.0);
                books.remove(load);
                available
            });
            tightest.iter().for_each(|load| books.add(load));
        }
        books
    }

    /// What a job would borrow, and until when.
    pub(in crate::planner) fn loan(&self, attempt: &Attempt, offer: &Offer) -> Option<Loan> {
        if self.bookings.all.is_empty() || !attempt.group.key.may_borrow || attempt.group.joins() {
            return None;
        }
        let (variant, job) = (&attempt.group.route.variants[offer.variant], &attempt.rank.job.key);
        let (mut books, mut view) = (self.quota.books(), View::as_it_is(&self.fleet, offer.placement.site));
        if self.claims.contains_key(job) {
            (books, view) = (self.quota.admitted_books(), self.without_claims(offer.placement.site));
        }
        let span = self.span(&attempt.firm(&self.options), variant, &books);
        let view = view.during(&span);

        let on_nodes = view.first_clash(variant.gang(&attempt.group.key), &offer.placement);
        let on_nodes = on_nodes.and_then(|(at, node)| Some((at, &view.site.plots.get(&node)?.timetable)));
        let in_quota = self.first_quota_clash(attempt.queue, &variant.charge, &span, &books, &Supposed::default());
        let in_quota =
            in_quota.and_then(|at| Some((at, &self.bookings.quota.get(&self.quota.root(attempt.queue))?.timetable)));
        let (until, timetable) = on_nodes.into_iter().chain(in_quota).min_by_key(|(at, _)| *at)?;
        Some(Loan { until, reservation: self.latest_to_open(timetable, until)?.to_owned() })
    }

    /// Trades an offer of borrowed room for room that the job can keep, or else keep for longer.
    pub(in crate::planner) fn most_lasting(&self, attempt: &Attempt, mut offer: Offer) -> Offer {
        let Some(mut loan) = self.loan(attempt, &offer) else { return offer };
        let (books, variants) = (self.quota.books(), &attempt.group.route.variants);
        let borrows = |index: usize| variants[index].charge.iter().any(|part| books.would_borrow(attempt.queue, *part));
        let as_good: Vec<usize> =
            (offer.variant..variants.len()).filter(|it| borrows(offer.variant) || !borrows(*it)).collect();
        let find = |attempt: Attempt| {
            as_good.iter().find_map(|index| self.try_variant(&attempt, *index, &books, &mut Obstacles::default()))
        };
        if let Some(firm) = find(attempt.firm(&self.options)) {
            return firm;
        }
        for _ in 0..BETTER_LOANS {
            let Some(better) = find(Attempt { guarded_until: loan.until + INSTANT, ..*attempt }) else { break };
            let Some(longer) = self.loan(attempt, &better) else { return better };
            (offer, loan) = (better, longer);
        }
        offer
    }

    /// The parts of a step that queues are charged, in the pools that `charge` draws on.
    pub(super) fn queues_part(&self, step: &Step, charge: &[(LineId, i128)]) -> Charge {
        let is_a_queues = |line: LineId| self.quota.accounts[self.quota.lines[line].account].subtree.len() == 1;
        step.load.iter().copied().filter(|part| is_a_queues(part.0) && self.share_a_pool(&[*part], charge)).collect()
    }

    pub(super) fn share_a_pool(&self, a: &[(LineId, i128)], b: &[(LineId, i128)]) -> bool {
        a.iter().any(|(a, _)| b.iter().any(|(b, _)| self.quota.lines[*a].root == self.quota.lines[*b].root))
    }

    /// Takes the open windows of a cohort off `books`.
    pub(super) fn take_off_open_windows(&self, books: &mut Books, cohort: AccountId) {
        if let Some(reserved) = self.bookings.quota.get(&cohort) {
            books.remove(&reserved.posted.iter().map(|(line, amount)| (*line, *amount)).collect());
        }
    }

    /// The steps count the open windows, so the books must not. Those of a supposed future never do.
    fn without_open_windows<'a>(&self, books: &Books<'a>, cohort: AccountId, span: &Span) -> Books<'a> {
        let mut books = books.clone();
        if span.is_present {
            self.take_off_open_windows(&mut books, cohort);
        }
        books
    }

    /// The first instant within a span at which reservations leave too little quota.
    fn first_quota_clash(
        &self,
        queue: QueueId,
        charge: &Charge,
        span: &Span,
        books: &Books,
        supposed: &Supposed,
    ) -> Option<Time> {
        if self.bookings.all.is_empty() {
            return None;
        }
        let cohort = self.quota.root(queue);
        let all_steps = self.bookings.quota.get(&cohort)?.timetable.within(span.guarded, span.is_present);
        if all_steps.is_empty() {
            return None;
        }
        // Where a queue keeps quota to itself, the steps of the sums above it do not tell the whole story.
        let mut pools = charge.iter().flat_map(|(line, _)| self.quota.pool(self.quota.lines[*line].root));
        let keeps_some = pools.any(|line| self.quota.line_path(*line).any(|it| self.quota.lines[it].guaranteed > 0));
        let ours = self.quota.with_lines_above(charge);
        let bears_on_us = |line: &LineId| keeps_some || ours.iter().any(|(ours, _)| ours == line);
        let steps = all_steps.iter().filter(|step| step.raised.iter().any(bears_on_us));
        let running = self.running.yielding_in(cohort).filter(|it| it.stay.gone_by > supposed.settled);
        let running = running.map(|it| {
            let at = it.stay.yields_as_of(span.guarded.start);
            Leaver { earliest: it.stay.yields_by, at, charge: &it.charge }
        });
        let mut books = self.without_open_windows(books, cohort, span);
        // A job that has joined a window, and can no longer be gone by its end, will need quota of its own.
        for holding in self.running.yielding_in(cohort).take_while(|it| it.stay.yields_by == Time::MIN) {
            let window = self.shelter(holding.site, &holding.stay).and_then(|booking| booking.phase.open());
            let at = holding.stay.yields_as_of(span.guarded.start);
            let matters = |window: Window| span.is_present && window.end < at && all_steps.iter().any(|it| it.at < at);
            holding.waived.iter().filter(|_| window.is_some_and(matters)).for_each(|waived| books.add(waived));
        }
        self.first_short_step(books, charge, steps, running, supposed)
    }

    /// The first step at which `books` do not cover `charge`, though the jobs that leave by then have left.
    fn first_short_step<'a>(
        &self,
        mut books: Books,
        charge: &Charge,
        mut steps: impl Iterator<Item = &'a Step>,
        running: impl Iterator<Item = Leaver<'a>>,
        supposed: &Supposed<'a>,
    ) -> Option<Time> {
        let (mut running, mut later) = (running.peekable(), supposed.guests.clone());
        let short = steps.find(|step| {
            let load = self.queues_part(step, charge);
            books.add(&load);
            later.extract_if(.., |(at, _)| *at <= step.at).for_each(|(_, freed)| books.remove(freed));
            // Running jobs are taken off only as far as it takes, which is usually not at all.
            while !books.covers(charge) {
                match running.next_if(|leaver| leaver.earliest <= step.at) {
                    Some(Leaver { at, charge, .. }) if at <= step.at => books.remove(charge),
                    Some(Leaver { at, charge, .. }) => later.push((at, charge)),
                    None => return true,
                }
            }
            books.remove(&load);
            false
        });
        short.map(|step| step.at)
    }

    /// Of the reservations that hold something at `time`, the one whose window began last.
    fn latest_to_open(&self, timetable: &Timetable, time: Time) -> Option<&str> {
        let open = timetable.open_at(time).map(|stake| &self.bookings.all[stake.booking]);
        let latest = open.max_by_key(|booking| (booking.windows_from(time).first().map(|it| it.start), &booking.label));
        latest.map(|booking| &*booking.label)
    }
}
