//! Fit over time: what a node has free for a job, given the reservations and promises that fall within its run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Gang, Placement, View};
use crate::fleet::plots::{Departures, Row, left_at, lower};
use crate::fleet::{NodeId, SiteId, Stay};
use crate::timetable::{self, INSTANT, Load, Stake, Step};
use crate::{Time, Window};

/// The time for which a job needs its room.
#[derive(Clone)]
pub struct Span {
    /// It must keep clear of every reservation in this time. For a job that may borrow, that is only its beginning.
    pub guarded: Window,
    /// When its room is free again at the latest.
    pub gone_by: Time,
    /// Whether it starts now, and not in a future that is supposed.
    pub is_present: bool,
    /// The starts that it must not delay.
    pub promises: Vec<Arc<Promise>>,
}

/// The start that the first job of a backfill queue is given, with the room and quota that it then takes.
pub struct Promise {
    pub window: Window,
    /// The end of the job's own [`Span::guarded`].
    pub guarded_until: Time,
    pub site: SiteId,
    pub nodes: BTreeMap<NodeId, Load>,
    /// The root of its queue's accounts, and what it takes of each line up to there.
    pub cohort: usize,
    pub quota: Load,
}

/// What has kept a job from something that is free now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    Reservation,
    Promise,
}

/// The span that a view answers for, and the answers so far.
#[derive(Clone)]
pub(super) struct Outlook {
    span: Span,
    /// The nodes that its promises name.
    promised: FxHashSet<NodeId>,
    allowances: RefCell<FxHashMap<NodeId, Row>>,
    hindrance: Cell<Option<Hindrance>>,
}

impl Span {
    /// The promises that fall within it, each with the time in which to look at the reservations beside it.
    pub fn checkpoints(&self) -> impl Iterator<Item = (&Promise, Window)> {
        let run = Window { start: self.guarded.start, end: self.gone_by };
        self.promises.iter().filter(move |it| it.window.overlaps(run)).map(|promise| {
            let start = promise.window.start.max(self.guarded.start);
            (&**promise, Window { start, end: promise.guarded_until.min(self.guarded.end).max(start + INSTANT) })
        })
    }

    /// The steps within `window` of `stakes` and of what `load` picks from the promises.
    pub fn steps_with_promises<'a>(
        &'a self,
        stakes: &'a [Stake],
        load: impl Fn(&'a Promise) -> Option<&'a Load>,
        window: Window,
    ) -> Vec<Step> {
        let promised = self.promises.iter().filter_map(|it| Some((std::slice::from_ref(&it.window), load(it)?)));
        timetable::steps(stakes.iter().map(Stake::as_use).chain(promised), &[window])
    }
}

impl Outlook {
    pub(super) fn forget(&mut self) {
        self.allowances.get_mut().clear();
    }
}

impl View<'_> {
    /// From now on, only what stays free throughout `span` counts as free.
    pub fn during(mut self, span: &Span) -> Self {
        self.set_span(span);
        self
    }

    pub fn set_span(&mut self, span: &Span) {
        let promises = span.checkpoints().filter(|(promise, _)| promise.site == self.id);
        let promised: FxHashSet<NodeId> = promises.flat_map(|(promise, _)| promise.nodes.keys().copied()).collect();
        let matters = !self.site.plots.is_empty() || !promised.is_empty();
        let (allowances, hindrance) = Default::default();
        self.lifts_holds = !span.is_present;
        self.outlook = matters.then(|| Outlook { span: span.clone(), promised, allowances, hindrance });
    }

    /// What has made a node count as less free than it is, among the nodes looked at so far.
    pub fn hindrance(&self) -> Option<Hindrance> {
        self.outlook.as_ref()?.hindrance.get()
    }

    /// The first instant within the span at which a reservation needs room of a placement, and the node.
    pub fn first_clash(&self, gang: Gang, placement: &Placement) -> Option<(Time, NodeId)> {
        let span = &self.outlook.as_ref()?.span;
        let clashes = self.loads(gang, placement).into_iter().filter_map(|(node, load)| {
            let steps = self.site.plots.get(&node)?.timetable.within(span.guarded, span.is_present);
            let mut left = self.left_at(node, &steps, |stay| self.yields_by(node, stay, span));
            let (at, _) = left.find(|(_, left)| load.iter().any(|&(column, amount)| left[column] < amount))?;
            Some((at, node))
        });
        clashes.min_by_key(|(at, node)| (*at, self.site.nodes.order(*node)))
    }

    /// What a placement takes of each node.
    pub fn loads(&self, gang: Gang, placement: &Placement) -> BTreeMap<NodeId, Load> {
        let mut rows: BTreeMap<NodeId, Row> = BTreeMap::new();
        for (nodes, set) in placement.nodes.iter().flatten().zip(&gang.demand.pod_sets) {
            for &(node, pods) in nodes {
                self.site.add_pods(
                    rows.entry(node).or_insert_with(|| self.site.empty_row()),
                    &set.requests,
                    pods.into(),
                );
            }
        }
        let sparse = |row: Row| row.into_iter().enumerate().filter(|(_, amount)| *amount > 0).collect();
        rows.into_iter().map(|(node, row)| (node, sparse(row))).collect()
    }

    /// What the span leaves a job of one column of a node.
    pub(super) fn allowance(&self, outlook: &Outlook, node: NodeId, column: usize) -> i128 {
        if !self.site.plots.contains_key(&node) && !outlook.promised.contains(&node) {
            return i128::MAX;
        }
        outlook.allowances.borrow_mut().entry(node).or_insert_with(|| self.allowances(outlook, node))[column]
    }

    fn allowances(&self, outlook: &Outlook, node: NodeId) -> Row {
        let (span, plot) = (&outlook.span, self.site.plots.get(&node));
        let mut least: Row = (0..self.site.room().columns().len()).map(|column| self.balance(node, column)).collect();
        let mut limit = |left: Row, by: Hindrance| {
            if left.iter().zip(&least).any(|(left, least)| left < least) {
                outlook.hindrance.set(outlook.hindrance.get().max(Some(by)));
                lower(&mut least, &left);
            }
        };
        if let Some(steps) =
            plot.map(|it| it.timetable.within(span.guarded, span.is_present)).filter(|it| !it.is_empty())
        {
            self.left_at(node, &steps, |stay| self.yields_by(node, stay, span))
                .for_each(|(_, left)| limit(left, Hindrance::Reservation));
        }
        let is_here = |promise: &Promise| promise.site == self.id && promise.nodes.contains_key(&node);
        for (_, window) in span.checkpoints().filter(|(promise, _)| is_here(promise)) {
            let stakes = plot.map_or(&[][..], |plot| plot.timetable.stakes());
            let steps = span.steps_with_promises(stakes, |it| it.nodes.get(&node).filter(|_| is_here(it)), window);
            // A borrower gives way to reservations only, so here every job counts until its limit.
            let engaged = || plot.into_iter().flat_map(|plot| &plot.engaged).filter(|it| it.window.end > window.start);
            let leaves = |stay: &Stay| if engaged().any(|it| it.shelters(stay)) { Time::MIN } else { stay.gone_by };
            self.left_at(node, &steps, leaves).for_each(|(_, left)| limit(left, Hindrance::Promise));
        }
        least
    }

    /// From when on reservations need not reckon with a job. One inside a window counts as part of that.
    fn yields_by(&self, node: NodeId, stay: &Stay, span: &Span) -> Time {
        let yields_by = stay.yields_as_of(span.guarded.start);
        let mut engaged = self.site.plots.get(&node).into_iter().flat_map(|plot| &plot.engaged);
        if engaged.any(|it| it.shelters(stay) && yields_by <= it.window.end) { Time::MIN } else { yields_by }
    }

    fn left_at<'s>(
        &self,
        node: NodeId,
        steps: &'s [Step],
        leaves: impl Fn(&Stay) -> Time,
    ) -> Box<dyn Iterator<Item = (Time, Row)> + 's> {
        let horizon = steps.last().map_or(Time::MIN, |step| step.at);
        let mut departures: Departures =
            self.site.departures(node, horizon, |job, stay| (!self.is_absent(job)).then(|| leaves(stay)));
        departures.extend(self.guests.get(&node).into_iter().flatten().cloned());
        let mut balance = self.site.balance_outside_reservations(node, None);
        balance.iter_mut().zip(self.vacated.get(&node).into_iter().flatten()).for_each(|(it, freed)| *it += freed);
        Box::new(left_at(balance, departures, steps))
    }

    /// Supposes that a job takes `loads` until `gone_by`.
    pub fn add_guest(&mut self, loads: &BTreeMap<NodeId, Load>, gone_by: Time) {
        for (&node, load) in loads {
            let mut row = self.site.empty_row();
            load.iter().for_each(|&(column, amount)| row[column] = amount);
            let vacated = self.vacated.entry(node).or_insert_with(|| self.site.empty_row());
            vacated.iter_mut().zip(&row).for_each(|(vacated, taken)| *vacated -= taken);
            self.guests.entry(node).or_default().push((gone_by, row));
        }
        self.outlook = None;
    }

    /// Supposes that the guests have left whose time is up at `now`.
    pub fn dismiss_guests(&mut self, now: Time) {
        for (node, guests) in &mut self.guests {
            for (_, row) in guests.extract_if(.., |(gone_by, _)| *gone_by <= now) {
                self.vacated.get_mut(node).into_iter().flatten().zip(row).for_each(|(it, freed)| *it += freed);
            }
        }
        self.outlook = None;
    }
}
