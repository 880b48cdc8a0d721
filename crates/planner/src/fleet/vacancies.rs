//! Remembers where each kind of pod has no room, so that a full fleet is not searched again and again.
//!
//! For each kind and cluster there is an upper bound on how many such pods fit. Counting lowers it to the truth, room
//! that is taken leaves it valid, and room that comes free raises it. It is a cache: no answer depends on its state.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use slab::Slab;

use super::room::Request;
use super::{NodeId, PodKind, Site, SiteId};

pub type KindId = usize;

/// A kind that is tracked for as long as this is held.
pub struct Tracked {
    pub id: KindId,
    pub kind: Arc<PodKind>,
}

#[derive(Default)]
pub struct Vacancies {
    entries: Slab<Entry>,
    ids: HashMap<Arc<PodKind>, KindId>,
    sites: usize,
    sweep_at: usize,
}

struct Entry {
    kind: Arc<PodKind>,
    /// By site. They are atomic only so that a question can be asked through a shared reference.
    bounds: Vec<AtomicU32>,
}

impl Vacancies {
    pub fn track(&mut self, kind: PodKind) -> Tracked {
        let id = self.ids.get(&kind).copied().unwrap_or_else(|| self.add(kind));
        Tracked { id, kind: self.entries[id].kind.clone() }
    }

    pub fn add_site(&mut self) {
        self.sites += 1;
        self.entries.iter_mut().for_each(|(_, entry)| entry.bounds.push(u32::MAX.into()));
    }

    /// `false` if `pods` pods are known not to fit.
    pub fn may_have(&self, kind: KindId, site: SiteId, pods: u32) -> bool {
        self.entries[kind].bounds[site].load(Relaxed) >= pods
    }

    /// Counts whether `pods` pods fit, rules between pods aside.
    pub fn count(&self, kind: KindId, id: SiteId, site: &Site, pods: u32) -> bool {
        let Entry { kind, bounds } = &self.entries[kind];
        let mut found = 0u32;
        if let Some(request) = site.room().request(&kind.requests) {
            for node in site.room().fitting(&request) {
                found = found.saturating_add(vacancies_on(site, node, kind, &request));
                if found >= pods {
                    return true;
                }
            }
        }
        bounds[id].store(found, Relaxed);
        found >= pods
    }

    /// Takes note of freed nodes. Returns the kinds that can use them, each with its new bound.
    pub fn raise(&mut self, id: SiteId, site: &Site, freed: &[NodeId]) -> Vec<(KindId, u32)> {
        let mut raised = Vec::new();
        let mut request = Request::new();
        for (kind_id, Entry { kind, bounds }) in &mut self.entries {
            let bound = bounds[id].get_mut();
            // Nobody waits for a count that has never been found lacking.
            if *bound == u32::MAX || !site.room().fill_request(&kind.requests, &mut request) {
                continue;
            }
            let gained =
                freed.iter().map(|node| vacancies_on(site, *node, kind, &request)).fold(0, u32::saturating_add);
            if gained > 0 {
                *bound = bound.saturating_add(gained);
                raised.push((kind_id, *bound));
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
        let bounds = (0..self.sites).map(|_| u32::MAX.into()).collect();
        let id = self.entries.insert(Entry { kind: kind.clone(), bounds });
        self.ids.insert(kind, id);
        id
    }
}

fn vacancies_on(site: &Site, node: NodeId, kind: &PodKind, request: &Request) -> u32 {
    kind.vacancies(site.nodes.get(node), request, |column| site.room().free(node, column))
}
