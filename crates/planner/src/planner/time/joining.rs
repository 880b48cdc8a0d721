//! Where a job goes that joins a reservation: into its slots and nowhere else, and past every job that waits in line.
//!
//! The slots on one node are one pool, so a pod may be smaller than a slot or take several.

use std::collections::BTreeMap;

use crate::bookings::Booking;
use crate::fit::{Placement, View};
use crate::fleet::NodeId;
use crate::fleet::plots::Row;
use crate::fleet::room::POD_COLUMN;
use crate::planner::Planner;
use crate::planner::admission::Offer;
use crate::quota::QueueId;
use crate::timetable::{BookingId, INSTANT, Timetable, overlapping};
use crate::waiting::Group;
use crate::{Reason, Window};

impl Planner {
    /// Tries a job that joins a reservation.
    pub(in crate::planner) fn try_joining(&self, group: &Group, queue: QueueId) -> Result<Offer, Reason> {
        let reservation = group.key.demand.reservation.clone().unwrap_or_default();
        let Some((id, booking)) = self.bookings.named(&group.key.namespace, &reservation) else {
            return Err(Reason::UnknownReservation { reservation });
        };
        if booking.windows_from(self.bookings.now).is_empty() {
            return Err(Reason::ReservationOver { reservation });
        }
        if !group.sites(&self.fleet).contains(booking.site) {
            return Err(self.fleet.why_unusable([booking.site].into_iter(), &group.key.namespace, &group.key.demand));
        }

        let is_open = booking.phase.open().is_some_and(|window| !self.is_too_late_to_join(group, booking, window));
        if is_open {
            let view = View::limited_to(&self.fleet, booking.site, self.free_slots(id));
            if let Some(offer) = self.seat_joiner(group, queue, booking, &view) {
                let over_quota = view.over_namespace_quota(&group.key.namespace, &group.key.demand);
                return over_quota.map_or(Ok(offer), |_| Err(Reason::NamespaceQuotaShort));
            }
        }
        let view = View::limited_to(&self.fleet, booking.site, self.all_slots(booking)).without_pods();
        Err(match self.seat_joiner(group, queue, booking, &view) {
            None => Reason::ReservationTooSmall { reservation },
            Some(_) if is_open => Reason::ReservationFull { reservation },
            Some(_) => Reason::WaitingForWindow { reservation },
        })
    }

    /// Whether a job that started now could not be gone in time for a window that follows this one.
    fn is_too_late_to_join(&self, group: &Group, booking: &Booking, window: Window) -> bool {
        let stops_by = self.bookings.now + group.key.demand.notice(self.options.margin);
        if stops_by < window.end {
            return false;
        }
        let plots = booking.nodes.iter().filter_map(|node| Some(&self.fleet[booking.site].plots.get(node)?.timetable));
        let quota = group.route.queue.and_then(|queue| self.bookings.quota.get(&self.quota.root(queue)));
        let stakes = plots.chain(quota.map(|reserved| &reserved.timetable)).flat_map(Timetable::stakes);
        let after = Window { start: window.end, end: stops_by + INSTANT };
        stakes.flat_map(|stake| overlapping(&stake.windows, after)).any(|next| next.start >= window.end)
    }

    /// By node, what work that joins could have now. The number of pods is limited only by the node.
    pub(super) fn free_slots(&self, id: BookingId) -> BTreeMap<NodeId, Row> {
        let booking = &self.bookings.all[id];
        let (site, admitted) = (&self.fleet[booking.site], self.without_claims(booking.site));
        let free = booking.nodes.iter().filter(|_| !booking.reservation.is_maintenance()).filter_map(|&node| {
            let mut left = site.left_of(node, site.engagement(node, id)?);
            left[POD_COLUMN] = i128::MAX;
            left.iter_mut().enumerate().for_each(|(column, it)| *it = (*it).min(admitted.balance(node, column)));
            Some((node, left))
        });
        free.collect()
    }

    fn all_slots(&self, booking: &Booking) -> BTreeMap<NodeId, Row> {
        let (site, mut rows) = (&self.fleet[booking.site], BTreeMap::new());
        for (set, planned) in booking.reservation.pod_sets().iter().zip(&booking.placement.pod_sets) {
            let nodes = planned.nodes.iter().filter_map(|(name, slots)| Some((site.nodes.id(name)?, *slots)));
            for (node, slots) in nodes.filter(|(node, _)| booking.nodes.contains(node)) {
                let row = rows.entry(node).or_insert_with(|| site.empty_row());
                site.add_pods(row, &set.requests, slots.into());
                row[POD_COLUMN] = site.room().offered(node, POD_COLUMN).into();
            }
        }
        rows
    }

    /// The reservation's own flavors are tried first: the job is charged to them once the window is over.
    fn seat_joiner(&self, group: &Group, queue: QueueId, booking: &Booking, view: &View) -> Option<Offer> {
        let is_reserved =
            |flavor: &str| booking.placement.pod_sets.iter().any(|set| set.flavors.values().any(|it| it == flavor));
        let mut variants: Vec<_> = group.route.variants.iter().enumerate().collect();
        variants.sort_by_cached_key(|(_, variant)| {
            let flavors = (0..variant.kinds.len()).flat_map(|set| self.quota.flavors_of(queue, &variant.choice, set));
            flavors.filter(|(name, _)| !is_reserved(name)).count()
        });
        variants.into_iter().find_map(|(index, variant)| {
            let nodes = view.seat(variant.gang(&group.key))?;
            Some(Offer { variant: index, placement: Placement { site: booking.site, nodes: Some(nodes) } })
        })
    }
}
