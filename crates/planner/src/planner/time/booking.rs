//! What booking, cancelling and the passing of time do to the ledger.
//!
//! While a window is open its quota is on the books like a job's, and the jobs that have joined it are charged nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::bookings::{Booking, Bookings, Phase, Seating};
use crate::fleet::room::needed;
use crate::fleet::{NodeId, SiteId, Stay, label};
use crate::planner::Planner;
use crate::quota::{AccountId, Charge, QueueId};
use crate::running::{Hold, Holding};
use crate::timetable::{BookingId, INSTANT, Stake, tidy};
use crate::{
    Demand, PODS, PodSet, PodSetAllocation, PreemptionReason, QueueName, Reservation, ReservationKey,
    ReservationPlacement, ReservedRoom, Resources, Time,
};

/// Maintenance reserves this many pods of a node, which leaves none for anything else whatever the node offers.
const EVERY_POD: u64 = u64::MAX;

impl Planner {
    /// Holds a reservation's room and quota in all its windows, whether or not they fit, in place of any earlier version.
    pub fn book(&mut self, mut reservation: Reservation, placement: ReservationPlacement, now: Time) {
        self.advance(now);
        reservation.windows = tidy(&reservation.windows);
        if self.booking(&reservation.key) == Some((&reservation, &placement)) {
            return;
        }
        let old_label = self.strike_out(&reservation.key);
        let (key, name): (_, Arc<str>) =
            (reservation.key.clone(), label(&reservation.namespace, &reservation.name).into());
        let site = self.fleet.find_or_add(&placement.cluster);
        let (nodes, queue, posted, alarm, due) = Default::default();
        let phase = Phase::Distant;
        let booking =
            Booking { reservation, placement, label: name.clone(), site, nodes, queue, phase, posted, alarm, due };
        let id = self.bookings.all.insert(booking);
        self.bookings.ids.insert(key, id);
        self.bookings.by_label.entry(name.clone()).or_default().push(id);
        self.stake_nodes(id);
        self.stake_quota(id);
        self.update_phase(id);
        self.bookings.note_change(id);
        self.bookings.unsettle();
        self.backfilling.start_over();
        old_label.iter().chain([&name]).for_each(|label| self.reservation_changed(label));
    }

    /// Gives up a reservation's room and quota. Jobs that have joined it run on like any other.
    pub fn cancel(&mut self, reservation: &ReservationKey) {
        if let Some(label) = self.strike_out(reservation) {
            self.bookings.unsettle();
            self.backfilling.start_over();
            self.reservation_changed(&label);
            // It may have been the window for which others were too late to join theirs.
            self.bookings.imminent.iter().for_each(|id| self.waiting.wake_joiners(&self.bookings.all[*id].label));
        }
    }

    /// What a reservation is booked with.
    pub fn booking(&self, reservation: &ReservationKey) -> Option<(&Reservation, &ReservationPlacement)> {
        self.bookings.get(reservation).map(|(_, booking)| (&booking.reservation, &booking.placement))
    }

    /// Opens and closes the windows whose time has come, counts what users have held, and decides nothing.
    ///
    /// [`plan`](Self::plan) does this. A planner that only answers questions must be told the time here.
    pub fn advance(&mut self, now: Time) {
        self.bookings.now = now;
        while let Some(&(_, id)) = self.bookings.alarms.first().filter(|(at, _)| *at <= now) {
            self.update_phase(id);
        }
        self.review_users(now);
        // Only a plan takes this news, and a planner that makes none would keep every namespace that it has heard of.
        self.news.namespaces.retain(|namespace| self.waiting.in_namespace(namespace).next().is_some());
    }

    /// The reservations whose risk, phase or held room may have changed since the last call.
    pub fn take_changed_reservations(&mut self) -> Vec<ReservationKey> {
        self.notice_stirred_plots();
        for cohort in std::mem::take(&mut self.bookings.restaked) {
            let is_strained = self.is_quota_strained(cohort);
            let Some(reserved) = self.bookings.quota.get_mut(&cohort) else { continue };
            if std::mem::replace(&mut reserved.was_strained, is_strained) || is_strained {
                let ids: Vec<_> = reserved.timetable.stakes().iter().map(|stake| stake.booking).collect();
                ids.into_iter().for_each(|id| self.bookings.note_change(id));
            }
        }
        std::mem::take(&mut self.bookings.changed).into_iter().collect()
    }

    /// Marks the jobs that have outlived their window in a queue with no quota to spare, as few as suffice. This waits
    /// until every window of the instant has opened or closed, and those in its way have been told.
    pub(in crate::planner) fn find_outstayers(&mut self) {
        let recharged = std::mem::take(&mut self.bookings.recharged);
        let mut staying: Vec<_> =
            recharged.iter().filter_map(|job| self.running.get(job)).filter(|it| !it.is_stopping).collect();
        if staying.is_empty() {
            return;
        }
        let mut books = self.quota.books();
        self.running.stopping().for_each(|holding| books.remove(&holding.charge));
        staying.sort_by_cached_key(|holding| holding.seniority());
        for Holding { job, charge, .. } in staying {
            if charge.iter().any(|(line, _)| books.available(*line) < 0) {
                books.remove(charge);
                self.draining.insert(job.key.clone(), PreemptionReason::WindowOver);
            }
        }
    }

    /// Follows up on what has happened on reserved nodes.
    pub(in crate::planner) fn notice_stirred_plots(&mut self) {
        for (site, node) in self.fleet.take_stirred_plots() {
            let is_strained = self.is_node_strained(site, node);
            let Some(plot) = self.fleet[site].plots.get(&node) else { continue };
            let (was_strained, bookings) = (plot.was_strained, &mut self.bookings);
            for id in plot.timetable.stakes().iter().map(|stake| stake.booking) {
                let Booking { phase, label, .. } = &bookings.all[id];
                bookings.unsettled.extend(phase.window().map(|_| id));
                if phase.open().is_some() {
                    self.waiting.wake_joiners(label);
                }
                if was_strained || is_strained || phase.engaged().is_some() {
                    bookings.note_change(id);
                }
            }
            if was_strained != is_strained {
                self.fleet.change(site, |site| site.plots.get_mut(&node).map(|plot| plot.was_strained = is_strained));
            }
        }
    }

    /// Notes that the bookings of a cluster, or of one of its nodes, may have been put at risk or relieved of it.
    pub(in crate::planner) fn shake_bookings(&mut self, site: SiteId, node: Option<&str>) {
        let site = &self.fleet[site];
        let plots: Vec<_> = match node {
            Some(name) => site.nodes.id(name).and_then(|id| site.plots.get(&id)).into_iter().collect(),
            None => site.plots.values().collect(),
        };
        for stake in plots.into_iter().flat_map(|plot| plot.timetable.stakes()) {
            self.bookings.note_change(stake.booking);
        }
    }

    /// Charges every booking to a configuration that has just replaced the old one.
    pub(in crate::planner) fn recharge_bookings(&mut self) {
        self.bookings.quota.clear();
        self.bookings.unsettle();
        for id in self.bookings.all.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.bookings.all[id].posted.clear();
            self.stake_quota(id);
            self.post(id);
            self.bookings.note_change(id);
        }
    }

    /// Takes note of a job that starts to run, which may be slower to stop than any before it.
    pub(in crate::planner) fn allow_notice_for(&mut self, demand: &Demand) {
        let notice = demand.notice(self.options.margin);
        if notice > self.bookings.longest_notice {
            self.bookings.longest_notice = notice;
            let ids: Vec<_> = self.bookings.all.iter().map(|(id, _)| id).collect();
            ids.into_iter().for_each(|id| self.update_phase(id));
        }
    }

    /// Has the imminent bookings of a cohort look again at what is in their way.
    pub(in crate::planner) fn unsettle_cohort(&mut self, cohort: Option<AccountId>) {
        let Bookings { all, quota, unsettled, .. } = &mut self.bookings;
        let stakes = cohort.and_then(|it| quota.get(&it)).into_iter().flat_map(|it| it.timetable.stakes());
        unsettled.extend(stakes.map(|stake| stake.booking).filter(|id| all[*id].phase != Phase::Distant));
    }

    /// The booking whose open window a job runs in.
    pub(in crate::planner) fn shelter(&self, site: SiteId, stay: &Stay) -> Option<&Booking> {
        let (_, booking) = self.bookings.labelled(stay.joined.as_ref()?)?;
        (booking.site == site && booking.phase.open()?.contains(stay.start)).then_some(booking)
    }

    /// What `seating` costs a queue, in the flavors of `recorded`.
    pub(super) fn cost_of(
        &self,
        queue: QueueId,
        sets: &[PodSet],
        recorded: &[PodSetAllocation],
        seating: &Seating,
    ) -> Charge {
        let count = |nodes: &Vec<(String, u32)>| nodes.iter().map(|(_, slots)| *slots).fold(0, u32::saturating_add);
        let counts: Vec<u32> = seating.iter().map(count).collect();
        let demand = Demand { pod_sets: sets.to_vec(), ..Demand::default() };
        let mut charge = self.quota.queue_charge(queue, &demand, &counts, recorded);
        // A reservation never draws on a cohort, not even for a flavor that its queue has lost.
        charge.retain(|(line, _)| self.quota.lines[*line].account == queue);
        charge
    }

    /// Takes a booking out of the ledger, and returns its label.
    fn strike_out(&mut self, key: &ReservationKey) -> Option<Arc<str>> {
        let id = self.bookings.ids.remove(key)?;
        self.bookings.all[id].phase = Phase::Distant;
        self.post(id);
        self.bookings.set_alarm(id, None);
        self.bookings.set_due(id, None);
        self.bookings.imminent.remove(&id);
        self.bookings.unsettled.remove(&id);
        self.bookings.note_change(id);

        let Booking { label, site, nodes, queue, .. } = self.bookings.all.remove(id);
        self.fleet.change(site, |site| nodes.iter().for_each(|node| site.unstake(*node, id)));
        if let Some(cohort) = queue.map(|queue| self.quota.root(queue))
            && let Some(reserved) = self.bookings.quota.get_mut(&cohort)
        {
            reserved.timetable.remove(id);
            self.bookings.restaked.insert(cohort);
        }
        let namesakes = self.bookings.by_label.entry(label.clone()).or_default();
        namesakes.retain(|other| *other != id);
        if namesakes.is_empty() {
            self.bookings.by_label.remove(&label);
        }
        Some(label)
    }

    fn stake_nodes(&mut self, id: BookingId) {
        let booking = &self.bookings.all[id];
        let nodes: BTreeSet<NodeId> = self.fleet.change(booking.site, |site| {
            let mut nodes = BTreeSet::new();
            for (windows, seating) in booking.seatings() {
                for (name, share) in shares(&booking.reservation.room, &seating) {
                    nodes.insert(site.stake(name, id, windows.clone(), &share));
                }
            }
            nodes
        });
        self.bookings.all[id].nodes = nodes;
    }

    fn stake_quota(&mut self, id: BookingId) {
        let queue = self.bookings.all[id].placement.cluster_queue.as_ref().and_then(|name| self.quota.find_queue(name));
        self.bookings.all[id].queue = queue;
        let Some(queue) = queue else { return };
        let cohort = self.quota.root(queue);
        for (windows, seating) in self.bookings.all[id].seatings() {
            let Booking { reservation, placement, .. } = &self.bookings.all[id];
            let load = self.quota.with_lines_above(&self.cost_of(
                queue,
                reservation.pod_sets(),
                &placement.pod_sets,
                &seating,
            ));
            self.bookings.quota.entry(cohort).or_default().timetable.add(Stake { booking: id, windows, load });
        }
        self.bookings.restaked.insert(cohort);
    }

    fn update_phase(&mut self, id: BookingId) {
        let (now, booking) = (self.bookings.now, &self.bookings.all[id]);
        let (phase, until) = booking.phase_at(now, self.options.hold_lead, self.bookings.longest_notice);
        // A whole window may have passed since the last look.
        let has_closed = booking
            .alarm
            .is_some_and(|alarm| booking.windows_from(alarm - INSTANT).len() > booking.windows_from(now).len());
        self.bookings.set_alarm(id, until);
        let before = std::mem::replace(&mut self.bookings.all[id].phase, phase);
        if before == phase && !has_closed {
            return;
        }

        let Booking { label, site, nodes, queue, .. } = &self.bookings.all[id];
        let (label, cohort) = (label.clone(), queue.map(|queue| self.quota.root(queue)));
        self.fleet.change(*site, |site| {
            for &node in nodes {
                site.plots.get_mut(&node).into_iter().filter(|_| has_closed).for_each(|plot| plot.timetable.expire());
                site.engage(node, id, &label, phase.engaged());
            }
        });
        if let Some(reserved) = cohort.filter(|_| has_closed).and_then(|cohort| self.bookings.quota.get_mut(&cohort)) {
            reserved.timetable.expire();
        }
        self.bookings.set_due(id, None);
        for set in [&mut self.bookings.imminent, &mut self.bookings.unsettled] {
            if phase == Phase::Distant {
                set.remove(&id);
            } else {
                set.insert(id);
            }
        }
        self.bookings.note_change(id);
        if before.open() != phase.open() || has_closed {
            self.post(id);
            self.reservation_changed(&label);
        }
    }

    /// Brings the books up to date with a booking's phase.
    fn post(&mut self, id: BookingId) {
        let booking = &self.bookings.all[id];
        let Some(queue) = booking.queue else { return };
        let cost = |window| {
            self.cost_of(
                queue,
                booking.reservation.pod_sets(),
                &booking.placement.pod_sets,
                &booking.seating(Some(window)),
            )
        };
        let charge = booking.phase.open().map(cost).unwrap_or_default();
        let old = std::mem::replace(&mut self.bookings.all[id].posted, charge.clone());
        self.refund(&old, Hold::Admitted);
        self.quota.charge(&charge, Hold::Admitted);

        let posted = &mut self.bookings.quota.entry(self.quota.root(queue)).or_default().posted;
        old.iter().for_each(|(line, amount)| *posted.entry(*line).or_default() -= amount);
        charge.iter().for_each(|(line, amount)| *posted.entry(*line).or_default() += amount);
        posted.retain(|_, amount| *amount != 0);
        self.changed_queues.insert(QueueName::Cluster(self.quota.accounts[queue].name.clone()));
    }

    /// Charges anew the jobs that have joined a reservation, and tries again whatever it may have held up.
    fn reservation_changed(&mut self, label: &str) {
        for job in self.bookings.joiners.get(label).cloned().unwrap_or_default() {
            let Some(holding) = self.unbook(&job) else { continue };
            self.bookings.recharged.extend(holding.waived.as_ref().map(|_| job));
            self.enter(holding);
        }
        self.waiting.wake_joiners(label);
        self.waiting.retries.stir();
        self.backfilling.disturb();
    }
}

/// What a reservation takes of each node, with its pods counted among the resources.
fn shares<'a>(room: &'a ReservedRoom, seating: &'a Seating) -> BTreeMap<&'a str, Resources> {
    let mut shares: BTreeMap<&str, Resources> = BTreeMap::new();
    match room {
        ReservedRoom::Maintenance { nodes, .. } => {
            shares.extend(nodes.iter().map(|node| (node.as_str(), [(PODS, EVERY_POD)].into_iter().collect())));
        }
        ReservedRoom::Pods { pod_sets, .. } => {
            for (set, nodes) in pod_sets.iter().zip(seating) {
                let slot: Resources = needed(&set.requests).chain([(PODS, 1)]).collect();
                for (node, slots) in nodes.iter().filter(|(_, slots)| *slots > 0) {
                    shares.entry(node).or_default().add(&slot.times(*slots));
                }
            }
        }
    }
    shares
}
