//! Placing a booked reservation again, with as little moved as can be.

use std::collections::BTreeMap;

use super::{Proposal, Way};
use crate::bookings::{Booking, Seating};
use crate::fleet::Stay;
use crate::fleet::room::pods_in;
use crate::sums::clamp;
use crate::timetable::intersection;
use crate::{ClusterFilter, Demand, PodSet, Release, ReservationPlacement, Window};

impl Proposal<'_> {
    /// The present placement, with only those slots moved that are neither fine nor in use.
    pub(super) fn mend(
        &self,
        sets: &[PodSet],
        filter: &ClusterFilter,
        windows: &[Window],
    ) -> Option<ReservationPlacement> {
        let (_, own) =
            self.own.filter(|(_, own)| own.queue == self.queue && own.placement.pod_sets.len() == sets.len())?;
        let same_flavors =
            |way: &&Way| way.recorded.iter().zip(&own.placement.pod_sets).all(|(a, b)| a.flavors == b.flavors);
        let way = self.ways.iter().find(same_flavors).filter(|_| self.objection(own.site, sets, filter).is_none())?;
        // What was released of a window may have been given to others.
        // It stays released only while the request asks no more of that window than was checked for it.
        let release = own.placement.released.as_ref().filter(|it| {
            let booked = own.reservation.windows.iter().find(|window| window.start == it.window);
            let is_asked = self.reservation.windows.iter().any(|window| window.start == it.window);
            let is_within = |booked: &Window| {
                windows.first().is_some_and(|first| booked.start <= first.start && first.end <= booked.end)
            };
            is_asked && booked.is_some_and(is_within) && own.reservation.pod_sets() == sets
        });
        let (open, windows) = windows.split_at(usize::from(release.is_some()));
        let released = release.map(|release| self.mend_release(own, way, release, open));
        if windows.is_empty() {
            return Some(ReservationPlacement { released, ..own.placement.clone() });
        }
        self.check_quota(way, windows).ok()?;

        let seating = self.reseat(own, way, sets.to_vec(), own.seating(None), windows)?;
        let placement = ReservationPlacement { released, ..self.placement(own.site, way, seating) };
        Some(placement).filter(|placement| has_booked(own, windows) || self.keeps_what_is_in_use(placement))
    }

    /// The slots that joined work is in. The pods of a dead node linger, but use nothing.
    pub(super) fn in_use(&self) -> Seating {
        let Some((id, own)) = self.own else { return Seating::new() };
        let (nodes, mut filled) = (&self.planner.fleet[own.site].nodes, self.planner.filled_slots(id));
        let is_alive = |name: &str| nodes.id(name).and_then(|id| nodes.get(id)).is_some_and(|node| node.ready);
        filled.iter_mut().for_each(|set| set.retain(|(name, _)| is_alive(name)));
        filled
    }

    pub(super) fn keeps_what_is_in_use(&self, placement: &ReservationPlacement) -> bool {
        let has = |name: &String| placement.pod_sets.iter().flat_map(|set| &set.nodes).any(|(it, _)| it == name);
        self.in_use().iter().flatten().all(|(name, _)| has(name))
    }

    /// What is kept of a released window moves too, if it must and can.
    fn mend_release(&self, own: &Booking, way: &Way, release: &Release, open: &[Window]) -> Release {
        let count = |nodes: &Vec<(String, u32)>| nodes.iter().map(|(_, slots)| *slots).fold(0, u32::saturating_add);
        let kept =
            |(index, set): (usize, &PodSet)| PodSet { count: release.kept.get(index).map_or(0, count), ..set.clone() };
        let sets = own.reservation.pod_sets().iter().enumerate().map(kept).collect();
        let kept = self.reseat(own, way, sets, release.kept.clone(), open);
        Release { window: release.window, kept: kept.unwrap_or_else(|| release.kept.clone()) }
    }

    /// Seats `sets` throughout `windows`, where they are `seated` now as far as that will do.
    fn reseat(
        &self,
        own: &Booking,
        way: &Way,
        sets: Vec<PodSet>,
        seated: Seating,
        windows: &[Window],
    ) -> Option<Seating> {
        let (site, mut room) = (&self.planner.fleet[own.site], self.room(own.site, windows, Stay::cleared_by));
        // Being in use gives a slot no right to time that it has not booked.
        let filled = if has_booked(own, windows) { self.in_use() } else { Seating::new() };
        let mut seating: Vec<BTreeMap<String, u32>> = vec![BTreeMap::new(); sets.len()];
        let mut rest = Demand { pod_sets: sets, ..Demand::default() };
        for (index, (set, mut seated)) in rest.pod_sets.iter_mut().zip(seated).enumerate() {
            let is_same_size = own.reservation.pod_sets().get(index).is_some_and(|it| it.requests == set.requests);
            let filled = filled.get(index).filter(|_| is_same_size);
            let in_use = |name: &String| filled.into_iter().flatten().find(|(it, _)| it == name).map_or(0, |it| it.1);
            seated.sort_by_key(|(name, _)| in_use(name) == 0);
            for (name, slots) in seated {
                let node = site.nodes.id(&name).and_then(|id| Some((site.nodes.get(id)?, room.get_mut(&id)?)));
                let Some(((node, left), request)) = node.zip(site.room().request(&set.requests)) else { continue };
                let is_suitable = way.kinds[index].kind.rules.accepts(own.site, node);
                let fine = if is_suitable { pods_in(&request, |column| clamp(left[column])) } else { 0 };
                let kept = slots.min(fine.max(in_use(&name))).min(set.count);
                site.add_pods(left, &set.requests, -i128::from(kept));
                set.count -= kept;
                seating[index].extend((kept > 0).then_some((name, kept)));
            }
        }
        let moved = self.named(own.site, self.view(own.site, room).seat(self.gang(way, &rest))?);
        for (seats, moved) in seating.iter_mut().zip(moved) {
            moved.into_iter().for_each(|(name, slots)| *seats.entry(name).or_default() += slots);
        }
        Some(seating.into_iter().map(|seats| seats.into_iter().collect()).collect())
    }
}

/// Whether `windows` ask for no time that `booking` does not have.
fn has_booked(booking: &Booking, windows: &[Window]) -> bool {
    intersection(&booking.reservation.windows, windows).eq(windows.iter().copied())
}
