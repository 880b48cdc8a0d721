//! Remembers where each kind of pod has no room, so that a full fleet is not searched again and again.
//!
//! For each kind and cluster there is an upper bound on how many such pods fit. Counting lowers it to the truth, room
//! that is taken leaves it valid, and room that comes free raises it. Beside it are the only nodes that
//! can have room, so counting again is short. It is a cache: no answer depends on its state.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fixedbitset::FixedBitSet;
use slab::Slab;

use super::room::Request;
use super::sieves::{SieveId, Sieves};
use super::{NodeId, PodKind, Site, SiteId};

pub type KindId = usize;

/// The bound of a kind that has never been found lacking. Nobody waits for it, so it needs no upkeep.
const UNKNOWN: u32 = u32::MAX;

/// How many kinds are kept although no job waits with them. Where jobs start at once, that is all of them.
const IDLE_KINDS: usize = 1024;

/// A kind that is tracked for as long as this is held.
pub struct Tracked {
    pub id: KindId,
    pub kind: Arc<PodKind>,
    pub(super) sieve: Option<SieveId>,
}

impl Tracked {
    /// A kind for one search of the nodes, of which nothing is remembered. Its id stands for nothing.
    pub fn loose(kind: PodKind) -> Self {
        Self { id: KindId::MAX, kind: Arc::new(kind), sieve: None }
    }
}

#[derive(Default)]
pub struct Vacancies {
    entries: Slab<Entry>,
    ids: HashMap<Arc<PodKind>, KindId>,
    pub sieves: Sieves,
    columns: Vec<Box<str>>,
    sites: usize,
    sweep_at: usize,
}

/// The atomics and locks are there only so that a question can be asked through a shared reference.
struct Entry {
    kind: Arc<PodKind>,
    sieve: SieveId,
    /// On a site with the `columns` that were last met.
    request: OnceLock<Option<Request>>,
    /// By site.
    bounds: Vec<AtomicU32>,
    findings: Vec<Mutex<Findings>>,
}

/// What counting one kind on one site has shown.
#[derive(Default)]
struct Findings {
    /// Where the bound is known: every node that has room, among others that had.
    suspects: FixedBitSet,
    /// This many pods fitted, when the room had seen this many losses.
    at_least: u32,
    losses: u64,
}

impl Vacancies {
    pub fn track(&mut self, kind: PodKind) -> Tracked {
        let id = self.ids.get(&kind).copied().unwrap_or_else(|| self.add(kind));
        Tracked { id, kind: self.entries[id].kind.clone(), sieve: Some(self.entries[id].sieve) }
    }

    pub fn add_site(&mut self) {
        self.sites += 1;
        self.sieves.add_site();
        for (_, entry) in &mut self.entries {
            entry.bounds.push(UNKNOWN.into());
            entry.findings.push(Mutex::default());
        }
    }

    /// A test that fails for the sites on which `pods` pods are known not to fit.
    pub fn may_have(&self, kind: KindId, pods: u32) -> impl Fn(SiteId) -> bool + '_ {
        let bounds = self.entries[kind].bounds.as_slice();
        move |site| bounds[site].load(Relaxed) >= pods
    }

    /// Counts how many pods fit, rules between pods aside, and stops once there are as many as `pods`.
    pub fn count(&self, kind: KindId, id: SiteId, site: &Site, pods: u32) -> u32 {
        let (Entry { kind, sieve, request, bounds, findings }, room) = (&self.entries[kind], site.room());
        let mut findings = findings[id].lock().unwrap_or_else(PoisonError::into_inner);
        if findings.at_least >= pods && findings.losses == room.losses() {
            return findings.at_least;
        }
        let (mut found, mut with_room) = (0u32, FixedBitSet::new());
        let unkept = OnceLock::new();
        let request = if self.columns == room.columns() { request } else { &unkept };
        if let Some(request) = request.get_or_init(|| room.request(&kind.requests)) {
            let allowed = self.sieves.passed(*sieve, id, &site.nodes);
            let is_enough = |node: NodeId| {
                let vacancies = vacancies_on(site, node, kind, request, allowed);
                if vacancies > 0 {
                    with_room.grow_and_insert(node);
                }
                found = found.saturating_add(vacancies);
                found >= pods
            };
            let is_known = bounds[id].load(Relaxed) != UNKNOWN && !room.has_freed();
            let _ =
                if is_known { findings.suspects.ones().any(is_enough) } else { room.fitting(request).any(is_enough) };
        }
        (findings.at_least, findings.losses) = (found, room.losses());
        if found < pods {
            findings.suspects = with_room;
            bounds[id].store(found, Relaxed);
        }
        found
    }

    /// Takes note of freed nodes. Returns the kinds that can use them, each with its new bound.
    pub fn raise(&mut self, id: SiteId, site: &Site, freed: &[NodeId]) -> Vec<(KindId, u32)> {
        let mut raised = Vec::new();
        // The clusters of one fleet tend to have the same columns.
        if self.columns != site.room().columns() {
            self.columns = site.room().columns().to_vec();
            self.entries.iter_mut().for_each(|(_, entry)| drop(entry.request.take()));
        }
        for (kind_id, Entry { kind, sieve, request, bounds, findings }) in &mut self.entries {
            let Some(request) = request.get_or_init(|| site.room().request(&kind.requests)) else { continue };
            let before = *bounds[id].get_mut();
            if before == UNKNOWN {
                continue;
            }
            let (allowed, mut gained) = (self.sieves.passed(*sieve, id, &site.nodes), 0u32);
            for &node in freed {
                let vacancies = vacancies_on(site, node, kind, request, allowed);
                if vacancies > 0 {
                    findings[id].get_mut().unwrap_or_else(PoisonError::into_inner).suspects.grow_and_insert(node);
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
            self.sieves.retain(&self.entries.iter().map(|(_, entry)| entry.sieve).collect());
            self.sweep_at = 2 * self.entries.len() + IDLE_KINDS;
        }
        let (sieve, kind) = (self.sieves.find_or_add(&kind.rules, self.sites), Arc::new(kind));
        let (bounds, findings) = (0..self.sites).map(|_| (UNKNOWN.into(), Mutex::default())).unzip();
        let id = self.entries.insert(Entry { kind: kind.clone(), sieve, request: OnceLock::new(), bounds, findings });
        self.ids.insert(kind, id);
        id
    }
}

fn vacancies_on(site: &Site, node: NodeId, kind: &PodKind, request: &Request, allowed: &FixedBitSet) -> u32 {
    if allowed.contains(node) { kind.vacancies(request, |column| site.room().free(node, column)) } else { 0 }
}
