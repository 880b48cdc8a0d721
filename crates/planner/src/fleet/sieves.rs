//! Remembers which nodes each set of rules lets a pod run on, so that labels and taints are matched once.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use slab::Slab;

use super::{NodeId, NodeRules, Nodes, SiteId};

pub type SieveId = usize;

#[derive(Default)]
pub struct Sieves {
    all: Slab<Sieve>,
    ids: HashMap<Arc<NodeRules>, SieveId>,
}

struct Sieve {
    rules: Arc<NodeRules>,
    /// By site, the nodes that pass, once that has been asked.
    passed: Vec<OnceLock<FixedBitSet>>,
}

impl Sieves {
    pub fn find_or_add(&mut self, rules: &NodeRules, sites: usize) -> SieveId {
        self.ids.get(rules).copied().unwrap_or_else(|| {
            let rules = Arc::new(rules.clone());
            let id = self.all.insert(Sieve { rules: rules.clone(), passed: vec![OnceLock::new(); sites] });
            self.ids.insert(rules, id);
            id
        })
    }

    pub fn retain(&mut self, used: &FixedBitSet) {
        self.all.retain(|id, _| used.contains(id));
        self.ids.retain(|_, id| used.contains(*id));
    }

    pub fn add_site(&mut self) {
        self.all.iter_mut().for_each(|(_, sieve)| sieve.passed.push(OnceLock::new()));
    }

    pub fn passed(&self, id: SieveId, site: SiteId, nodes: &Nodes) -> &FixedBitSet {
        let Sieve { rules, passed } = &self.all[id];
        passed[site]
            .get_or_init(|| nodes.iter().filter(|(_, node)| rules.accepts(site, node)).map(|(id, _)| id).collect())
    }

    /// Matches a node again that has come, changed or gone.
    pub fn review(&mut self, site: SiteId, nodes: &Nodes, node: NodeId) {
        for (_, Sieve { rules, passed }) in &mut self.all {
            if let Some(passed) = passed[site].get_mut() {
                passed.grow(node + 1);
                passed.set(node, nodes.get(node).is_some_and(|node| rules.accepts(site, node)));
            }
        }
    }
}
