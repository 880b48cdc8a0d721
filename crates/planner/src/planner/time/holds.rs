//! The room that must be guarded now, and which of its slots are in use.

use crate::bookings::{Booking, Seating};
use crate::fit::{Gang, View};
use crate::fleet::room::{POD_COLUMN, pods_in};
use crate::fleet::{NodeId, PodKind, Tracked};
use crate::planner::Planner;
use crate::sums::clamp;
use crate::timetable::{BookingId, Step};
use crate::{
    Demand, HeldNode, HeldRoom, HeldSlots, PodSet, PodSetAllocation, Release, ReservationKey, ReservationPlacement,
    Resources, Time,
};

impl Planner {
    /// A reservation's room, from [`hold_lead`](crate::Options::hold_lead) before a window until its end.
    pub fn held_room(&self, reservation: &ReservationKey) -> Option<HeldRoom> {
        self.room_held_by(self.bookings.get(reservation)?.0)
    }

    /// The [held room](Self::held_room) of every reservation, by key.
    pub fn all_held_room(&self) -> Vec<HeldRoom> {
        let mut held: Vec<_> = self.bookings.imminent.iter().filter_map(|id| self.room_held_by(*id)).collect();
        held.sort_by(|a, b| a.reservation.cmp(&b.reservation));
        held
    }

    /// The node on which a plain pod can join an open window now, beside the pods that are there. With `only`, no
    /// other node will do.
    pub fn reserved_seat(&self, namespace: &str, name: &str, pod: &PodSet, only: Option<&str>) -> Option<String> {
        let (id, booking) = self.bookings.named(namespace, name).filter(|(_, it)| it.phase.open().is_some())?;
        let (nodes, mut free) = (&self.fleet[booking.site].nodes, self.free_slots(id));
        free.retain(|node, _| only.is_none_or(|only| only == nodes.name(*node)));
        let demand = Demand { pod_sets: vec![PodSet { count: 1, ..pod.clone() }], ..Demand::default() };
        let kind = PodKind::new(pod, &[]).within(self.fleet.reaches(namespace, pod));
        let gang = Gang { namespace, demand: &demand, kinds: &[Tracked::loose(kind)] };
        let seats = View::limited_to(&self.fleet, booking.site, free).seat(gang)?;
        seats.iter().flatten().next().map(|(node, _)| nodes.name(*node).to_owned())
    }

    /// The placement to [`book`](Self::book) so as to give up, for the open window, the slots that nothing has joined.
    ///
    /// There is none if no window is open, every slot is in use, or this window has been released before.
    pub fn without_unused_slots(&self, reservation: &ReservationKey, now: Time) -> Option<ReservationPlacement> {
        let (id, booking) = self.bookings.get(reservation)?;
        let window = booking.phase.open().filter(|window| window.contains(now))?;
        let is_released = booking.placement.released.as_ref().is_some_and(|it| it.window == window.start);
        let held = self.room_held_by(id).filter(|_| !is_released)?;
        let has_unused = held.nodes.iter().flat_map(|node| &node.slots).any(|slots| slots.filled < slots.count);
        let released = Some(Release { window: window.start, kept: self.filled_slots(id) });
        has_unused.then(|| ReservationPlacement { released, ..booking.placement.clone() })
    }

    /// The slots that joined work is in.
    pub(super) fn filled_slots(&self, id: BookingId) -> Seating {
        let mut filled = vec![Vec::new(); self.bookings.all[id].reservation.pod_sets().len()];
        for node in self.room_held_by(id).into_iter().flat_map(|held| held.nodes) {
            for slots in node.slots.iter().filter(|slots| slots.filled > 0) {
                filled[slots.pod_set].push((node.node.clone(), slots.filled));
            }
        }
        filled
    }

    /// The rules about nodes of a reservation's pods, in the flavors that they were given.
    pub(super) fn reserved_kind(&self, set: &PodSet, recorded: &PodSetAllocation) -> PodKind {
        let flavors =
            recorded.flavors.values().filter_map(|name| Some((name.as_str(), self.quota.config.flavors.get(name)?)));
        PodKind::new(set, &flavors.collect::<Vec<_>>())
    }

    fn room_held_by(&self, id: BookingId) -> Option<HeldRoom> {
        let booking = &self.bookings.all[id];
        let window = booking.phase.engaged()?;
        let seating = booking.seating(Some(window));
        let mut nodes: Vec<_> =
            booking.nodes.iter().filter_map(|node| self.held_node(id, booking, &seating, *node)).collect();
        nodes.sort_by(|a, b| a.node.cmp(&b.node));
        Some(HeldRoom {
            reservation: booking.reservation.key.clone(),
            cluster: booking.placement.cluster.clone(),
            window,
            is_open: booking.phase.open().is_some(),
            nodes,
        })
    }

    fn held_node(&self, id: BookingId, booking: &Booking, seating: &Seating, node: NodeId) -> Option<HeldNode> {
        let site = &self.fleet[booking.site];
        let (room, name, engagement) = (site.room(), site.nodes.name(node), site.engagement(node, id)?);
        if booking.reservation.is_maintenance() {
            let is_free = site.lodgers(node).next().is_none();
            return Some(HeldNode {
                node: name.to_owned(),
                is_whole: true,
                slots: Vec::new(),
                is_free,
                unused: Resources::default(),
                awaits_pods: false,
            });
        }

        let mut left = site.left_of(node, engagement);
        let admitted = self.without_claims(booking.site);
        let is_free =
            left.iter().enumerate().all(|(column, left)| *left == 0 || *left <= admitted.balance(node, column));
        let amounts = engagement.load.iter().filter(|(column, _)| *column != POD_COLUMN);
        let unused = amounts.map(|(column, _)| (&*room.columns()[*column], clamp(left[*column]))).collect();
        let joiners = site.lodgers(node).filter(|(_, stay)| stay.is_some_and(|stay| engagement.shelters(stay)));
        let sets = joiners.filter_map(|(job, _)| site.tenants.get(job)).flat_map(|tenancy| &tenancy.sets);
        let awaits_pods = sets.flat_map(|set| &set.slots).any(|slots| slots.node == node && slots.open > 0);

        let mut slots = Vec::new();
        for (pod_set, (set, nodes)) in booking.reservation.pod_sets().iter().zip(seating).enumerate() {
            let count = nodes.iter().filter(|(it, _)| it == name).map(|(_, slots)| *slots).fold(0, u32::saturating_add);
            let Some(request) = room.request(&set.requests).filter(|_| count > 0) else { continue };
            let open = pods_in(&request, |column| clamp(left[column])).min(count);
            site.add_pods(&mut left, &set.requests, -i128::from(open));
            slots.push(HeldSlots { pod_set, requests: set.requests.clone(), count, filled: count - open });
        }

        let without_jobs = site.least_left(node, Some(&booking.label), &[Step::empty(Time::MIN)], |_| Time::MIN);
        let is_whole = engagement.load.iter().any(|&(column, amount)| {
            (column == POD_COLUMN || matches!(&*room.columns()[column], "cpu" | "memory"))
                && (without_jobs[column] - amount) * 10 < room.offered(node, column).into()
        });
        Some(HeldNode { node: name.to_owned(), is_whole, slots, is_free, unused, awaits_pods })
    }
}
