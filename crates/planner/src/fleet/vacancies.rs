//! Remembers where each kind of pod has no room, so that a full fleet is not searched again and again.
//!
//! For each kind and cluster there is an upper bound on how many such pods fit. Counting lowers it to the truth, room
//! that is taken leaves it valid, and room that comes free raises it. Beside it are the only nodes that
//! can have room, so counting again is short. It is a cache: no answer depends on its state.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use fixedbitset::FixedBitSet;
use slab::Slab;

use super::room::Request;
use super::{NodeId, PodKind, Site, SiteId};

pub type KindId = usize;

/// The bound of a kind that has never been found lacking. Nobody waits for it, so it needs no upkeep.
const UNKNOWN: u32 = u32::MAX;

/// A kind that is tracked for as long as this is held.
pub struct Tracked {
    pub id: KindId,
    pub kind: Arc<PodKind>,
}

impl Tracked {
    /// A kind for one search of the nodes, of which nothing is remembered. Its id stands for nothing.
    pub fn loose(kind: PodKind) -> Self {
        Self { id: KindId::MAX, kind: Arc::new(kind) }
    }
}

#[derive(Default)]
pub struct Vacancies {
    entries: Slab<Entry>,
    ids: HashMap<Arc<PodKind>, KindId>,
    sites: usize,
    sweep_at: usize,
}

/// The atomics and locks are there only so that a question can be asked through a shared reference.
struct Entry {
    kind: Arc<PodKind>,
    /// By site.
    bounds: Vec<AtomicU32>,
    /// By site, where the bound is known: every node that has room, among others that had.
    suspects: Vec<Mutex<FixedBitSet>>,
}

impl Vacancies {
    pub fn track(&mut self, kind: PodKind) -> Tracked {
        let id = self.ids.get(&kind).copied().unwrap_or_else(|| self.add(kind));
        Tracked { id, kind: self.entries[id].kind.clone() }
    }

    pub fn add_site(&mut self) {
        self.sites += 1;
        for (_, entry) in &mut self.entries {
            entry.bounds.push(UNKNOWN.into());
            entry.suspects.push(Mutex::default());
        }
    }

    /// `false` if `pods` pods are known not to fit.
    pub fn may_have(&self, kind: KindId, site: SiteId, pods: u32) -> bool {
        self.entries[kind].bounds[site].load(Relaxed) >= pods
    }

    /// Counts whether `pods` pods fit, rules between pods aside.
    pub fn count(&self, kind: KindId, id: SiteId, site: &Site, pods: u32) -> bool {
        let Entry { kind, bounds, suspects } = &self.entries[kind];
        let mut suspects = suspects[id].lock().unwrap_or_else(PoisonError::into_inner);
        let (mut found, mut with_room) = (0u32, FixedBitSet::new());
        if let Some(request) = site.room().request(&kind.requests) {
            let is_enough = |node: NodeId| {
                let vacancies = vacancies_on(site, node, kind, &request);
                if vacancies > 0 {
                    with_room.grow_and_insert(node);
                }
                found = found.saturating_add(vacancies);
                found >= pods
            };
            let is_known = bounds[id].load(Relaxed) != UNKNOWN && !site.room().has_freed();
            let fits =
                if is_known { suspects.ones().any(is_enough) } else { site.room().fitting(&request).any(is_enough) };
            if fits {
                return true;
            }
        }
        *suspects = with_room;
        bounds[id].store(found, Relaxed);
        found >= pods
    }

    /// Takes note of freed nodes. Returns the kinds that can use them, each with its new bound.
    pub fn raise(&mut self, id: SiteId, site: &Site, freed: &[NodeId]) -> Vec<(KindId, u32)> {
        let mut raised = Vec::new();
        let mut request = Request::new();
        for (kind_id, Entry { kind, bounds, suspects }) in &mut self.entries {
            let before = *bounds[id].get_mut();
            if before == UNKNOWN || !site.room().fill_request(&kind.requests, &mut request) {
                continue;
            }
            let mut gained = 0u32;
            for &node in freed {
                let vacancies = vacancies_on(site, node, kind, &request);
                if vacancies > 0 {
                    suspects[id].get_mut().unwrap_or_else(PoisonError::into_inner).grow_and_insert(node);
                    gained = gained.saturating_add(vacancies);
                }
            }
            if gained > 0 {
                let bound = before.saturating_add(gained);
                bounds[id] = bound.into();
                raised.push((kind_id, bound));
            }
        }
        raised
    }

    fn add(&mut self, kind: PodKind) -> KindId {
        if self.entries.len() >= self.sweep_at {
            // Two references are our own.
            self.ids.retain(|kind, _| Arc::strong_count(kind) > 2);
            self.entries.retain(|_, entry| Arc::strong_count(&entry.kind) > 1);
            self.sweep_at = 2 * self.entries.len() + 64;
        }
        let kind = Arc::new(kind);
        let (bounds, suspects) = (0..self.sites).map(|_| (UNKNOWN.into(), Mutex::default())).unzip();
        let id = self.entries.insert(Entry { kind: kind.clone(), bounds, suspects });
        self.ids.insert(kind, id);
        id
    }
}

fn vacancies_on(site: &Site, node: NodeId, kind: &PodKind, request: &Request) -> u32 {
    kind.vacancies(site.nodes.get(node), request, |column| site.room().free(node, column))
}
