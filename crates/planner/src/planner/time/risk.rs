//! Whether a booking can still count on its room and quota.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::bookings::Booking;
use crate::fleet::room::{POD_COLUMN, needed};
use crate::fleet::{BoundPod, NodeId, SiteId, Stay, label};
use crate::planner::Planner;
use crate::quota::{AccountId, Line, LineId};
use crate::sums::clamp;
use crate::timetable::{BookingId, Step, intersection, tidy};
use crate::{Estimate, QuotaShortfall, ReservationKey, ReservedRoom, Risk, Shortfall, Time, Window};

const OTHERS: &str = "work of another namespace";

impl Planner {
    /// What stands between a booked reservation and its room in the windows to come. [`propose`](Self::propose) it
    /// again to find other room.
    pub fn risk(&self, reservation: &ReservationKey, now: Time) -> Option<Risk> {
        let (id, booking) = self.bookings.get(reservation)?;
        let (site, windows) = (&self.fleet[booking.site], clipped(booking.windows_from(now), now));
        if windows.is_empty() {
            return None;
        }
        if !site.is_reachable() {
            return Some(Risk::ClusterUnreachable(site.name.clone()));
        }
        if let ReservedRoom::Pods { clusters, .. } = &booking.reservation.room
            && let Some(cause) = site.exclusion(&booking.reservation.namespace, clusters)
        {
            return Some(Risk::ClusterClosed { cluster: site.name.clone(), cause });
        }
        let mut nodes: Vec<NodeId> = booking.nodes.iter().copied().collect();
        nodes.sort_by_key(|node| site.nodes.order(*node));
        self.lost_node(booking, now)
            .or_else(|| nodes.into_iter().find_map(|node| self.risk_on(id, node, &windows)))
            .or_else(|| self.quota_risk(id, &windows))
    }

    /// Whether the reservations alone, with this one, come to more than a node offers or than its queue owns.
    pub fn is_reservation_overbooked(&self, reservation: &ReservationKey, now: Time) -> bool {
        let Some((id, booking)) = self.bookings.get(reservation) else { return false };
        let (site, windows) = (&self.fleet[booking.site], clipped(booking.windows_from(now), now));
        let mut nodes = booking.nodes.iter().filter(|node| site.nodes.get(**node).is_some());
        nodes.any(|node| match booking.reservation.is_maintenance() {
            true => !self.reservations_on(booking.site, *node, &windows).is_empty(),
            false => !self.overbooked_on(id, *node, &windows).is_empty(),
        }) || matches!(self.quota_risk(id, &windows), Some(Risk::QuotaShort(_)))
    }

    /// Whether some window may lack room on a node. This is cheap, and errs towards yes.
    pub(super) fn is_node_strained(&self, site: SiteId, node: NodeId) -> bool {
        let site = &self.fleet[site];
        let Some(plot) = site.plots.get(&node) else { return false };
        let steps = plot.timetable.ahead(self.bookings.now, Time::MAX);
        site.least_left(node, None, steps, Stay::cleared_by).iter().any(|left| *left < 0)
    }

    /// Whether the reservations of a cohort ever exceed the nominal quota of one of its queues.
    pub(super) fn is_quota_strained(&self, cohort: AccountId) -> bool {
        let timetable = self.bookings.quota.get(&cohort).map(|reserved| &reserved.timetable);
        let steps = timetable.into_iter().flat_map(|it| it.ahead(self.bookings.now, Time::MAX));
        steps.flat_map(|step| &step.load).any(|(line, amount)| *amount > self.quota.lines[*line].quota)
    }

    /// The reservations, other than maintenance, that hold some of a node within `windows`.
    pub(super) fn reservations_on(&self, site: SiteId, node: NodeId, windows: &[Window]) -> BTreeSet<BookingId> {
        let stakes = self.fleet[site].plots.get(&node).into_iter().flat_map(|plot| plot.timetable.stakes());
        let stakes = stakes.filter(|stake| intersection(&stake.windows, windows).next().is_some());
        stakes.map(|stake| stake.booking).filter(|id| !self.bookings.all[*id].reservation.is_maintenance()).collect()
    }

    /// The jobs on a node that will not have left or given way by `time`.
    pub(super) fn immovable_on(&self, site: SiteId, node: NodeId, time: Time) -> BTreeSet<String> {
        let jobs = self.fleet[site].lodgers(node).filter(|(_, stay)| stay.is_some_and(|it| it.cleared_by() > time));
        jobs.filter_map(|(job, _)| self.job_name(job)).map(|(namespace, name)| label(namespace, name)).collect()
    }

    pub(super) fn quota_shortfall(&self, id: LineId, needed: i128, available: i128) -> Option<QuotaShortfall> {
        let line = &self.quota.lines[id];
        Some(QuotaShortfall {
            queue: self.quota.accounts[line.account].name.clone(),
            flavor: line.flavor.clone(),
            shortfall: Shortfall::of(&line.resource, clamp(needed), clamp(available))?,
            most: clamp(line.quota),
        })
    }

    fn lost_node(&self, booking: &Booking, now: Time) -> Option<Risk> {
        let (nodes, windows) = (&self.fleet[booking.site].nodes, booking.windows_from(now));
        // Only the first window can have been released, and so have slots of its own.
        let seatings: Vec<_> = windows.iter().take(2).map(|window| booking.seating(Some(*window))).collect();
        let mut sets = booking.reservation.pod_sets().iter().zip(&booking.placement.pod_sets).enumerate();
        sets.find_map(|(index, (set, planned))| {
            let kind = self.reserved_kind(set, planned);
            let will_do = |name: &str| {
                nodes.id(name).and_then(|id| nodes.get(id)).is_some_and(|it| kind.rules.accepts(booking.site, it))
            };
            let mut seats = seatings.iter().filter_map(|seating| seating.get(index)).flatten();
            seats.find(|(name, _)| !will_do(name)).map(|(name, _)| Risk::NodeLost(name.clone()))
        })
    }

    fn risk_on(&self, id: BookingId, node: NodeId, windows: &[Window]) -> Option<Risk> {
        let booking = &self.bookings.all[id];
        let (site, start) = (&self.fleet[booking.site], windows.first()?.start);
        let name = site.nodes.name(node).to_owned();
        let mut by = self.immovable_on(booking.site, node, start);
        if !booking.reservation.is_maintenance() {
            if !self.is_node_strained(booking.site, node) {
                return None;
            }
            let shortfalls = self.overbooked_on(id, node, windows);
            if !shortfalls.is_empty() {
                return Some(Risk::NodeShort { node: name, shortfalls });
            }
            let left = site.least_left(node, Some(&booking.label), &self.steps_on(id, node, windows), Stay::cleared_by);
            let short: Vec<usize> = self.columns_of(id, node).into_iter().filter(|column| left[*column] < 0).collect();
            if short.is_empty() {
                return None;
            }
            let pods =
                site.pods_on(node).filter(|pod| pod.owner.is_none() && pod.joined.as_ref() != Some(&booking.label));
            // The largest are the likeliest to be the news, and not the node's daemons.
            let size = |pod: &BoundPod| short.iter().map(|it| pod.size.requests.get(&site.room().columns()[*it])).max();
            let mut pods: Vec<_> = pods.map(|pod| (Reverse(size(pod)), pod.id.to_string())).collect();
            pods.retain(|(Reverse(size), _)| *size > Some(0) || short.contains(&POD_COLUMN));
            pods.sort_unstable();
            by.extend(pods.into_iter().take(Estimate::NAMED).map(|(_, name)| name));
            // Whoever reads the reservation may have no right in other namespaces. Maintenance takes wider rights.
            let own = label(&booking.reservation.namespace, "");
            by = by.into_iter().map(|name| if name.starts_with(&own) { name } else { OTHERS.to_owned() }).collect();
        }
        (!by.is_empty()).then(|| Risk::InTheWay { node: name, by: by.into_iter().take(Estimate::NAMED).collect() })
    }

    /// What a node lacks for the reservations alone.
    fn overbooked_on(&self, id: BookingId, node: NodeId, windows: &[Window]) -> Vec<Shortfall> {
        let (room, steps) = (self.fleet[self.bookings.all[id].site].room(), self.steps_on(id, node, windows));
        let shortfalls = self.columns_of(id, node).into_iter().filter_map(|column| {
            let most = steps.iter().map(|step| step.amount(column)).max()?;
            Shortfall::of(&room.columns()[column], clamp(most), room.offered(node, column))
        });
        shortfalls.collect()
    }

    /// The steps of a node in those of `windows` in which a booking has slots there.
    fn steps_on(&self, id: BookingId, node: NodeId, windows: &[Window]) -> Vec<Step> {
        let Some(plot) = self.fleet[self.bookings.all[id].site].plots.get(&node) else { return Vec::new() };
        let own = plot.timetable.stakes().iter().filter(|stake| stake.booking == id);
        let own: Vec<Window> = own.flat_map(|stake| intersection(&stake.windows, windows)).collect();
        plot.timetable.during(&tidy(&own), None)
    }

    fn columns_of(&self, id: BookingId, node: NodeId) -> BTreeSet<usize> {
        let plot = self.fleet[self.bookings.all[id].site].plots.get(&node);
        let own = plot.into_iter().flat_map(|plot| plot.timetable.stakes()).filter(|stake| stake.booking == id);
        own.flat_map(|stake| &stake.load).map(|(column, _)| *column).collect()
    }

    fn quota_risk(&self, id: BookingId, windows: &[Window]) -> Option<Risk> {
        let Booking { reservation, placement, queue, .. } = &self.bookings.all[id];
        let name = placement.cluster_queue.as_ref()?;
        let Some(queue) = *queue else { return Some(Risk::QueueLost(name.clone())) };
        let (cohort, sets) = (self.quota.root(queue), reservation.pod_sets());
        let charge = self.cost_of(queue, sets, &placement.pod_sets, &self.bookings.all[id].seating(None));

        let mut shortfalls = Vec::new();
        for (set, planned) in sets.iter().zip(&placement.pod_sets) {
            for (resource, amount) in needed(&set.requests) {
                let flavor = planned.flavors.get(resource);
                let is_it = |line: &Line| line.resource == resource && line.flavor.as_ref() == flavor;
                if flavor.is_some() && !charge.iter().any(|(line, _)| is_it(&self.quota.lines[*line])) {
                    let lost = Shortfall::of(resource, amount.saturating_mul(set.count.into()), 0);
                    shortfalls.extend(lost.map(|shortfall| QuotaShortfall {
                        queue: name.clone(),
                        flavor: flavor.cloned(),
                        shortfall,
                        most: 0,
                    }));
                }
            }
        }
        if self.is_quota_strained(cohort) {
            let steps = self.bookings.quota.get(&cohort)?.timetable.during(windows, None);
            shortfalls.extend(charge.iter().filter_map(|&(line, _)| {
                self.quota_shortfall(
                    line,
                    steps.iter().map(|step| step.amount(line)).max()?,
                    self.quota.lines[line].quota,
                )
            }));
        }
        (!shortfalls.is_empty()).then_some(Risk::QuotaShort(shortfalls))
    }
}

/// What is left of `windows` at `now`.
pub fn clipped(windows: &[Window], now: Time) -> Vec<Window> {
    intersection(windows, &[Window { start: now, end: Time::MAX }]).collect()
}
