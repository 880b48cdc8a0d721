//! Which group of waiting jobs to try next.
//!
//! A group that fails is parked at *gates*: conditions that are false now, of which one must come true before another
//! try could succeed. An event *calls* the gates that it may have opened. Called gates are served in order of rank and
//! tested again each time, so when the first job takes what came free, the rest are dismissed a gate at a time.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::num::NonZeroU64;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::rank::{Brief, Tier};
use super::{GroupId, Rank};
use crate::fleet::{KindId, Opening, SiteId, SiteSet};
use crate::quota::{LineId, QueueId};
use crate::users::Standing;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Gate {
    /// Always open: the group is new, or something about it has changed.
    Ready,
    /// The line has this much available.
    Quota { line: LineId, amount: i128 },
    /// One of the sites has room for this many pods of the kind.
    Room { kind: KindId, pods: u32, sites: SiteSet },
    /// This much is left below the site's ceiling.
    Ceiling { site: SiteId, resource: String, amount: u64 },
    /// Something changes in a ResourceQuota of the namespace. Its groups are woken directly, never called.
    NamespaceQuota(String),
}

/// What an event can free, and so what gates are called by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Supply {
    Quota(LineId),
    Room(KindId),
    Ceiling(SiteId),
}

impl Gate {
    /// What it waits for, and how much of that must be free for it to be called.
    fn need(&self) -> Option<(Supply, i128)> {
        match *self {
            Self::Quota { line, amount } => Some((Supply::Quota(line), amount)),
            Self::Room { kind, pods, .. } => Some((Supply::Room(kind), pods.into())),
            Self::Ceiling { site, .. } => Some((Supply::Ceiling(site), 0)),
            Self::Ready | Self::NamespaceQuota(_) => None,
        }
    }
}

/// A group's place in line, which is that of its first job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub rank: Rank,
    pub queue: QueueId,
    pub group: GroupId,
    /// In a queue that tries its shortest jobs first, one more than the time limit in milliseconds.
    pub length: Option<NonZeroU64>,
    pub standing: Standing,
}

impl Ticket {
    pub fn tier(&self) -> Tier {
        self.rank.tier(self.standing)
    }

    /// The order in which two tickets of one queue are tried, unless one is the first job of a backfill queue.
    pub fn order_in_queue(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.length.map(|length| (Reverse(it.rank.job.priority), it.standing, length)), it.tier());
        key(self).cmp(&key(other)).then_with(|| self.cmp(other))
    }
}

/// A ticket, sorted by [`Ticket::order_in_queue`].
#[derive(PartialEq, Eq)]
struct InQueue(Ticket);

impl Ord for InQueue {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.order_in_queue(&other.0)
    }
}

impl PartialOrd for InQueue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

type GateId = usize;

/// How many of a queue's tickets [`Agenda::front`] gives.
const FRONT: usize = 8;

#[derive(Default)]
pub struct Agenda {
    /// Only gates at which a group waits.
    ids: FxHashMap<Gate, GateId>,
    by_need: FxHashMap<Supply, BTreeSet<(i128, GateId)>>,
    crowds: Slab<Crowd>,
    /// The gates that may be open, by their first ticket.
    called: BTreeSet<(Brief, GateId)>,
    is_called: FixedBitSet,
    /// By queue, its tickets at each gate.
    by_queue: Vec<FxHashMap<GateId, BTreeSet<InQueue>>>,
    /// By group.
    seats: Vec<Option<Seat>>,
}

/// The groups at one gate.
struct Crowd {
    gate: Gate,
    by_rank: BTreeSet<Ticket>,
    /// That of its first ticket. A call visits many gates, and so should touch little of each.
    first: Brief,
    /// While it is called: the site on which room has come free, if there is only one. It is still shut on all others.
    opening: Option<SiteId>,
}

/// Says whether a gate is open. If a site is given, only that one need be looked at.
pub trait Test: Fn(&Gate, Option<SiteId>) -> bool {}

impl<T: Fn(&Gate, Option<SiteId>) -> bool> Test for T {}

struct Seat {
    ticket: Ticket,
    gates: Vec<GateId>,
}

impl Agenda {
    /// Gives a group its place in line, at the gates where it already waits.
    pub fn seat(&mut self, ticket: Ticket) {
        if self.seats.len() <= ticket.group {
            self.seats.resize_with(ticket.group + 1, || None);
        }
        let mut gates = Vec::new();
        if let Some(old) = self.seats[ticket.group].take() {
            for &gate in &old.gates {
                self.join(gate, &ticket);
                self.leave(gate, &old.ticket);
            }
            gates = old.gates;
        }
        let group = ticket.group;
        self.seats[group] = Some(Seat { ticket, gates });
    }

    pub fn unseat(&mut self, group: GroupId) {
        if let Some(seat) = self.seats.get_mut(group).and_then(Option::take) {
            seat.gates.iter().for_each(|gate| self.leave(*gate, &seat.ticket));
        }
    }

    pub fn ticket(&self, group: GroupId) -> Option<&Ticket> {
        Some(&self.seats.get(group)?.as_ref()?.ticket)
    }

    /// Makes a group wait at `gates`, and at no others.
    pub fn park(&mut self, group: GroupId, gates: Vec<Gate>) {
        let Some(Seat { ticket, gates: old }) = self.seats[group].take() else { return };
        let mut new: Vec<GateId> = gates.into_iter().map(|gate| self.find_or_add(gate)).collect();
        new.sort_unstable();
        new.dedup();
        new.iter().filter(|gate| !old.contains(gate)).for_each(|gate| self.join(*gate, &ticket));
        old.iter().filter(|gate| !new.contains(gate)).for_each(|gate| self.leave(*gate, &ticket));
        self.seats[group] = Some(Seat { ticket, gates: new });
    }

    /// Has a group tried again, whatever its gates say.
    pub fn wake(&mut self, group: GroupId) {
        let Some(mut seat) = self.seats.get_mut(group).and_then(Option::take) else { return };
        let ready = self.find_or_add(Gate::Ready);
        if !seat.gates.contains(&ready) {
            seat.gates.push(ready);
            self.join(ready, &seat.ticket);
        }
        self.seats[group] = Some(seat);
    }

    pub fn has_woken(&self) -> bool {
        self.ids.contains_key(&Gate::Ready)
    }

    pub fn groups_at(&self, gate: &Gate) -> Vec<GroupId> {
        self.ids.get(gate).into_iter().flat_map(|id| &self.crowds[*id].by_rank).map(|ticket| ticket.group).collect()
    }

    pub fn call_for_quota(&mut self, line: LineId, available: i128) {
        self.call(Supply::Quota(line), available.max(0), None);
    }

    pub fn call_for_room(&mut self, Opening { site, kind, pods }: Opening) {
        self.call(Supply::Room(kind), pods.into(), Some(site));
    }

    pub fn call_for_ceiling(&mut self, site: SiteId) {
        self.call(Supply::Ceiling(site), 0, None);
    }

    /// The best ticket at an open gate.
    pub fn first(&mut self, test: impl Test) -> Option<Ticket> {
        loop {
            let &(brief, gate) = self.called.first()?;
            if self.is_open(gate, &test) {
                let tied = self.called.iter().take_while(|(other, _)| *other == brief).map(|(_, gate)| *gate);
                let open = tied.filter(|other| *other == gate || self.is_open(*other, &test));
                return open.filter_map(|gate| self.crowds[gate].by_rank.first()).min().cloned();
            }
            self.is_called.remove(gate);
            self.called.pop_first();
        }
    }

    /// Whether a group waits at an open gate.
    pub fn is_due(&self, group: GroupId, test: impl Test) -> bool {
        let mut gates = self.seats.get(group).into_iter().flatten().flat_map(|seat| &seat.gates);
        gates.any(|gate| self.is_open(*gate, &test))
    }

    /// The best few of a queue's tickets at open gates.
    pub fn front(&self, queue: QueueId, test: impl Test) -> Vec<&Ticket> {
        let open = self.by_queue.get(queue).into_iter().flatten().filter(|(gate, _)| self.is_open(**gate, &test));
        let mut front: Vec<&Ticket> =
            open.flat_map(|(_, tickets)| tickets.iter().take(FRONT)).map(|it| &it.0).collect();
        front.sort_unstable_by(|a, b| a.order_in_queue(b));
        front.dedup_by_key(|ticket| ticket.group);
        front.truncate(FRONT);
        front
    }

    fn is_open(&self, id: GateId, test: &impl Test) -> bool {
        self.is_called.contains(id) && test(&self.crowds[id].gate, self.crowds[id].opening)
    }

    /// Calls the gates that need no more of a supply than is `free`, if it is on a `site` that they can use.
    fn call(&mut self, supply: Supply, free: i128, site: Option<SiteId>) {
        for &(_, id) in self.by_need.get(&supply).into_iter().flatten().take_while(|(need, _)| *need <= free) {
            let Crowd { gate, first, opening, .. } = &mut self.crowds[id];
            if matches!((gate, site), (Gate::Room { sites, .. }, Some(site)) if !sites.contains(site)) {
                continue;
            }
            if self.is_called.put(id) {
                opening.take_if(|earlier| site != Some(*earlier));
            } else {
                *opening = site;
                self.called.insert((*first, id));
            }
        }
    }

    fn find_or_add(&mut self, gate: Gate) -> GateId {
        *self.ids.entry(gate).or_insert_with_key(|gate| {
            let (by_rank, first, opening) = Default::default();
            let id = self.crowds.insert(Crowd { gate: gate.clone(), by_rank, first, opening });
            self.is_called.grow(id + 1);
            self.is_called.set(id, *gate == Gate::Ready);
            if let Some((supply, need)) = gate.need() {
                self.by_need.entry(supply).or_default().insert((need, id));
            }
            id
        })
    }

    fn join(&mut self, gate: GateId, ticket: &Ticket) {
        self.change(gate, |tickets| tickets.insert(ticket.clone()));
        if self.by_queue.len() <= ticket.queue {
            self.by_queue.resize_with(ticket.queue + 1, FxHashMap::default);
        }
        self.by_queue[ticket.queue].entry(gate).or_default().insert(InQueue(ticket.clone()));
    }

    fn leave(&mut self, gate: GateId, ticket: &Ticket) {
        self.change(gate, |tickets| tickets.remove(ticket));
        let of_queue = &mut self.by_queue[ticket.queue];
        if of_queue.get_mut(&gate).is_some_and(|it| it.remove(&InQueue(ticket.clone())) && it.is_empty()) {
            of_queue.remove(&gate);
        }
        if self.crowds[gate].by_rank.is_empty() {
            let empty = self.crowds.remove(gate).gate;
            self.ids.remove(&empty);
            if let Some((supply, need)) = empty.need() {
                self.by_need.entry(supply).or_default().remove(&(need, gate));
            }
        }
    }

    /// Changes a crowd, and keeps its entry among the called gates in step.
    fn change(&mut self, gate: GateId, change: impl FnOnce(&mut BTreeSet<Ticket>) -> bool) {
        let Crowd { by_rank, first, .. } = &mut self.crowds[gate];
        let before = (!by_rank.is_empty()).then_some(*first);
        change(by_rank);
        let after = by_rank.first().map(|ticket| ticket.rank.brief);
        *first = after.unwrap_or_default();
        if before != after && self.is_called.contains(gate) {
            if let Some(before) = before {
                self.called.remove(&(before, gate));
            }
            self.called.extend(after.map(|after| (after, gate)));
        }
    }
}
