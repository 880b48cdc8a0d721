//! An allocation on its cluster: the slots that were planned, and the pods that have come to fill them.
//!
//! A real pod is always charged as itself. A tenancy holds only the rest: the slots that are still open, and the
//! part of a filled slot that its pod does not ask for. What it holds follows from the pods that exist, never from
//! the order in which they came.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::{BoundPod, NodeId, Occupancy, Resident, Stay};
use crate::{Demand, Resources};

pub struct Tenancy {
    pub demand: Arc<Demand>,
    pub sets: Vec<SetTenancy>,
    pub stay: Stay,
    /// The nodes that have pods of the job.
    tallies: BTreeMap<NodeId, Tally>,
    /// Kept from when it is first asked for until the next change.
    pub(super) footprint: OnceLock<Box<[Footprint]>>,
}

/// What a job takes of one column of one node.
pub struct Footprint {
    pub node: NodeId,
    pub column: usize,
    pub amount: i128,
}

pub struct SetTenancy {
    pub resident: Arc<Resident>,
    pub slots: Vec<Slots>,
    /// How many pods it needs at once.
    pub count: u32,
    /// How many of those are on no node yet.
    pub awaited: u32,
    /// How many pods it has, on any node.
    present: u32,
    /// How many of those named no set, and were taken for its own.
    guessed: u32,
}

/// One pod set's share of one node.
pub struct Slots {
    pub node: NodeId,
    pub open: u32,
    planned: u32,
    filled: u32,
}

struct Tally {
    /// By set, what it adds to `present` and to `guessed`.
    pods_by_set: Vec<(u32, u32)>,
    /// What the filled slots hold beyond their pods' requests.
    unclaimed: Resources,
}

impl SetTenancy {
    pub fn new(resident: Arc<Resident>, planned: impl Iterator<Item = (NodeId, u32)>) -> Self {
        let slots = planned.map(|(node, planned)| Slots { node, planned, open: 0, filled: 0 }).collect();
        Self { resident, slots, count: 0, awaited: 0, present: 0, guessed: 0 }
    }
}

impl Tenancy {
    /// A tenancy that holds nothing until its counts are set and it is balanced.
    pub fn new(demand: Arc<Demand>, sets: Vec<SetTenancy>, stay: Stay) -> Self {
        Self { demand, sets, stay, tallies: BTreeMap::new(), footprint: OnceLock::new() }
    }

    /// How many of its pods wait for an autoscaler to add nodes.
    pub fn unplaced(&self) -> u64 {
        self.sets.iter().filter(|set| set.slots.is_empty()).map(|set| u64::from(set.awaited)).sum()
    }

    fn unclaimed(&self) -> impl Iterator<Item = (NodeId, &Resources)> {
        self.tallies.iter().map(|(node, tally)| (*node, &tally.unclaimed))
    }

    pub fn unclaimed_on(&self, node: NodeId) -> Option<&Resources> {
        self.tallies.get(&node).map(|tally| &tally.unclaimed)
    }

    /// Takes note of the job's pods on one node. Call [`Self::balance`] afterwards.
    pub fn recount(&mut self, node: NodeId, pods: &[Arc<BoundPod>], occupancy: &mut Occupancy) {
        if let Some(old) = self.tallies.remove(&node) {
            occupancy.room.take(node, &old.unclaimed, -1);
            for (set, (pods, guessed)) in self.sets.iter_mut().zip(old.pods_by_set) {
                set.present -= pods;
                set.guessed -= guessed;
            }
        }
        let tally = self.tally(node, pods);
        for (set, (mut pods, guessed)) in self.sets.iter_mut().zip(tally.pods_by_set.iter().copied()) {
            set.present += pods;
            set.guessed += guessed;
            for slots in set.slots.iter_mut().filter(|slots| slots.node == node) {
                slots.filled = pods.min(slots.planned);
                pods -= slots.filled;
            }
        }
        if !pods.is_empty() {
            occupancy.room.take(node, &tally.unclaimed, 1);
            self.tallies.insert(node, tally);
        }
    }

    /// Keeps open as many slots as pods are awaited, the earliest planned first.
    pub fn balance(&mut self, occupancy: &mut Occupancy) {
        self.footprint.take();
        // Pods that name no set may all have been guessed into one. Its excess then stands in for the other sets.
        let sets = self.sets.iter().zip(&self.demand.pod_sets);
        let mut excess: u32 = sets.map(|(set, spec)| set.present.saturating_sub(spec.count).min(set.guessed)).sum();

        for (set, spec) in self.sets.iter_mut().zip(&self.demand.pod_sets) {
            let missing = set.count.saturating_sub(set.present);
            let awaited = missing.saturating_sub(excess);
            excess -= missing - awaited;
            if awaited != set.awaited {
                let change = i64::from(awaited) - i64::from(set.awaited);
                occupancy.bill(&set.resident.namespace, &spec.requests, &spec.limits, change);
                set.awaited = awaited;
            }
            let mut left = awaited;
            for slots in &mut set.slots {
                let open = left.min(slots.planned - slots.filled);
                left -= open;
                if open != slots.open {
                    occupancy.seat(slots.node, &set.resident, &spec.requests, i64::from(open) - i64::from(slots.open));
                    slots.open = open;
                }
            }
        }
    }

    /// Gives back all that it holds.
    pub fn end(&mut self, occupancy: &mut Occupancy) {
        self.sets.iter_mut().for_each(|set| set.count = 0);
        self.balance(occupancy);
        self.unclaimed().for_each(|(node, unclaimed)| occupancy.room.take(node, unclaimed, -1));
    }

    fn tally(&self, node: NodeId, pods: &[Arc<BoundPod>]) -> Tally {
        let planned_here = |set: &SetTenancy| {
            set.slots.iter().filter(|slots| slots.node == node).fold(0u32, |sum, it| sum.saturating_add(it.planned))
        };
        let mut vacant: Vec<u32> = self.sets.iter().map(planned_here).collect();
        let mut tally = Tally { pods_by_set: vec![(0, 0); self.sets.len()], unclaimed: Resources::default() };
        for pod in pods {
            let named = pod.owner.as_ref().and_then(|owner| owner.pod_set).filter(|set| *set < self.sets.len());
            let Some(set) = named.or_else(|| self.likeliest_set(pod, &vacant)) else { continue };
            tally.pods_by_set[set].0 += 1;
            tally.pods_by_set[set].1 += u32::from(named.is_none());
            let slot = &self.demand.pod_sets[set].requests;
            if vacant[set] > 0 && *slot != pod.size.requests {
                let mut rest = slot.clone();
                rest.subtract(&pod.size.requests);
                tally.unclaimed.add(&rest);
            }
            vacant[set] = vacant[set].saturating_sub(1);
        }
        tally
    }

    fn likeliest_set(&self, pod: &BoundPod, vacant: &[u32]) -> Option<usize> {
        (0..self.sets.len()).min_by_key(|&set| {
            let (slot, asked) = (&self.demand.pod_sets[set].requests, &pod.size.requests);
            (slot != asked, vacant[set] == 0, slot.get("cpu").abs_diff(asked.get("cpu")))
        })
    }
}
