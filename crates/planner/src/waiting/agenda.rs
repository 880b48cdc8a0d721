//! Which group of waiting jobs to try next.
//!
//! A group that fails is parked at *gates*: conditions that are false now, of which one must come true before another
//! try could succeed. An event *calls* the gates that it may have opened. Called gates are served in order of rank and
//! tested again each time, so when the first job takes what came free, the rest are dismissed a gate at a time.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::ops::Range;

use slab::Slab;

use super::{GroupId, Rank};
use crate::fleet::{KindId, Opening, SiteId, SiteSet};
use crate::quota::{LineId, QueueId};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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

/// A group's place in line, which is that of its first job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub rank: Rank,
    pub queue: QueueId,
    pub group: GroupId,
    /// In a queue that tries its shortest jobs first, one more than the time limit in milliseconds.
    pub length: Option<NonZeroU64>,
}

impl Ticket {
    /// The order in which two tickets of one queue are tried, unless one is the first job of a backfill queue.
    pub fn order_in_queue(&self, other: &Self) -> Ordering {
        let key = |it: &Self| it.length.map(|length| (Reverse(it.rank.job.priority), length));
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

/// How many of a queue's tickets [`Agenda::fronts`] takes from one gate.
const FRONT: usize = 8;

#[derive(Default)]
pub struct Agenda {
    /// Only gates at which a group waits.
    ids: BTreeMap<Gate, GateId>,
    crowds: Slab<Crowd>,
    /// The gates that may be open, by their first ticket.
    called: BTreeSet<(Ticket, GateId)>,
    /// By group.
    seats: Vec<Option<Seat>>,
}

/// The groups at one gate.
struct Crowd {
    gate: Gate,
    is_called: bool,
    by_rank: BTreeSet<Ticket>,
    /// `None` is never stored. It bounds a search for a queue's first ticket.
    by_queue: BTreeSet<(QueueId, Option<InQueue>)>,
}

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

    pub fn groups_at(&self, gate: &Gate) -> Vec<GroupId> {
        self.ids.get(gate).into_iter().flat_map(|id| &self.crowds[*id].by_rank).map(|ticket| ticket.group).collect()
    }

    pub fn call_for_quota(&mut self, line: LineId, available: i128) {
        let at = |amount| Gate::Quota { line, amount };
        self.call(at(0)..at(available.max(0) + 1), |_| true);
    }

    pub fn call_for_room(&mut self, Opening { site, kind, pods }: Opening) {
        let at = |kind, pods| Gate::Room { kind, pods, sites: SiteSet::new() };
        let end = pods.checked_add(1).map_or(at(kind + 1, 0), |more| at(kind, more));
        self.call(at(kind, 0)..end, |gate| matches!(gate, Gate::Room { sites, .. } if sites.contains(site)));
    }

    pub fn call_for_ceiling(&mut self, site: SiteId) {
        let at = |site| Gate::Ceiling { site, resource: String::new(), amount: 0 };
        self.call(at(site)..at(site + 1), |_| true);
    }

    /// The best ticket at an open gate.
    pub fn first(&mut self, is_open: impl Fn(&Gate) -> bool) -> Option<Ticket> {
        loop {
            let (ticket, gate) = self.called.first()?;
            if is_open(&self.crowds[*gate].gate) {
                return Some(ticket.clone());
            }
            self.crowds[*gate].is_called = false;
            self.called.pop_first();
        }
    }

    /// Whether a group waits at an open gate.
    pub fn is_due(&self, group: GroupId, is_open: impl Fn(&Gate) -> bool) -> bool {
        let gates = self.seats.get(group).into_iter().flatten().flat_map(|seat| &seat.gates);
        gates.map(|gate| &self.crowds[*gate]).any(|crowd| crowd.is_called && is_open(&crowd.gate))
    }

    /// For each of `queues`, in their order, the best few of its tickets at open gates.
    pub fn fronts(&mut self, queues: Range<QueueId>, is_open: impl Fn(&Gate) -> bool) -> Vec<Vec<Ticket>> {
        let mut fronts = vec![Vec::new(); queues.len()];
        self.called.retain(|(_, gate)| {
            let Crowd { gate, is_called, by_queue, .. } = &mut self.crowds[*gate];
            let from = |queue: QueueId| {
                by_queue.range((queue, None)..(queues.end, None)).filter_map(|(_, it)| Some(&it.as_ref()?.0))
            };
            let mut next = from(queues.start).next();
            *is_called = next.is_none() || is_open(gate);
            while let Some(&Ticket { queue, .. }) = next.filter(|_| *is_called) {
                fronts[queue - queues.start]
                    .extend(from(queue).take_while(|it| it.queue == queue).take(FRONT).cloned());
                next = from(queue + 1).next();
            }
            *is_called
        });
        fronts.retain(|front| !front.is_empty());
        for front in &mut fronts {
            front.sort_unstable_by(Ticket::order_in_queue);
            front.dedup();
        }
        fronts
    }

    fn call(&mut self, gates: Range<Gate>, concerns: impl Fn(&Gate) -> bool) {
        for (_, &id) in self.ids.range(gates).filter(|(gate, _)| concerns(gate)) {
            let crowd = &mut self.crowds[id];
            if !std::mem::replace(&mut crowd.is_called, true) {
                self.called.extend(crowd.by_rank.first().map(|first| (first.clone(), id)));
            }
        }
    }

    fn find_or_add(&mut self, gate: Gate) -> GateId {
        *self.ids.entry(gate).or_insert_with_key(|gate| {
            let (by_rank, by_queue) = Default::default();
            self.crowds.insert(Crowd { gate: gate.clone(), is_called: *gate == Gate::Ready, by_rank, by_queue })
        })
    }

    fn join(&mut self, gate: GateId, ticket: &Ticket) {
        self.change(gate, |crowd| {
            crowd.by_rank.insert(ticket.clone());
            crowd.by_queue.insert((ticket.queue, Some(InQueue(ticket.clone()))));
        });
    }

    fn leave(&mut self, gate: GateId, ticket: &Ticket) {
        self.change(gate, |crowd| {
            crowd.by_rank.remove(ticket);
            crowd.by_queue.remove(&(ticket.queue, Some(InQueue(ticket.clone()))));
        });
        if self.crowds[gate].by_rank.is_empty() {
            self.ids.remove(&self.crowds.remove(gate).gate);
        }
    }

    /// Changes a crowd, and keeps its entry among the called gates in step.
    fn change(&mut self, gate: GateId, change: impl FnOnce(&mut Crowd)) {
        let crowd = &mut self.crowds[gate];
        let entry =
            |crowd: &Crowd| crowd.by_rank.first().filter(|_| crowd.is_called).map(|first| (first.clone(), gate));
        let before = entry(crowd);
        change(crowd);
        let after = entry(crowd);
        if before != after {
            if let Some(before) = before {
                self.called.remove(&before);
            }
            self.called.extend(after);
        }
    }
}
