//! Gives the nodes of a cluster small numbers.
//!
//! A pod or an allocation may name a node before it appears or after it has gone, so a name keeps its number for as
//! long as anything refers to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::Node;

pub type NodeId = usize;

/// For how many labels the domains are remembered. Jobs can name any.
const TOPOLOGY_KEYS: usize = 32;

#[derive(Default)]
pub struct Nodes {
    entries: Slab<Entry>,
    ids: HashMap<String, NodeId>,
    /// Those that have come, changed or gone since [`Self::take_changed`].
    changed: Vec<NodeId>,
    changes: u64,
    /// By label, as far as that has been asked. The lock lets it be asked through a shared reference.
    domains: Mutex<HashMap<String, Arc<Domains>>>,
}

/// A division of the nodes, such as into zones.
pub struct Domains {
    by_node: Vec<Option<u32>>,
    pub count: usize,
}

impl Domains {
    pub fn of(&self, node: NodeId) -> Option<usize> {
        Some((*self.by_node.get(node)?)? as usize)
    }
}

struct Entry {
    name: String,
    node: Option<Node>,
    order: u64,
    references: usize,
}

impl Node {
    pub(crate) fn is_usable(&self) -> bool {
        self.ready && !self.cordoned
    }
}

impl Nodes {
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, id: NodeId) -> &str {
        &self.entries[id].name
    }

    /// The node, if it exists now.
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.entries.get(id)?.node.as_ref()
    }

    /// Sorts as the names do. Ties are broken by this and never by number, which depends on the order of arrival.
    pub fn order(&self, id: NodeId) -> u64 {
        self.entries[id].order
    }

    /// The nodes that exist now.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.entries.iter().filter_map(|(id, entry)| Some((id, entry.node.as_ref()?)))
    }

    /// A number above every id.
    pub fn bound(&self) -> usize {
        self.entries.capacity()
    }

    /// Divides the nodes by `name_of`. A node without a name is in no domain.
    pub fn divide<'a>(&'a self, name_of: impl Fn(&'a Node) -> Option<&'a String>) -> Domains {
        let (mut numbers, mut by_node) = (FxHashMap::default(), vec![None; self.bound()]);
        for (id, node) in self.iter() {
            let next = numbers.len() as u32;
            by_node[id] = name_of(node).map(|name| *numbers.entry(name).or_insert(next));
        }
        Domains { by_node, count: numbers.len() }
    }

    /// Divides the nodes by a label.
    pub fn domains(&self, key: &str) -> Arc<Domains> {
        let mut known = self.domains.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(key).cloned().unwrap_or_else(|| {
            if known.len() == TOPOLOGY_KEYS {
                known.clear();
            }
            let domains = Arc::new(self.divide(|node| node.labels.get(key)));
            known.insert(key.to_owned(), domains.clone());
            domains
        })
    }

    pub fn take_changed(&mut self) -> Vec<NodeId> {
        self.changes += self.changed.len() as u64;
        std::mem::take(&mut self.changed)
    }

    /// How often a node has come, changed or gone.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The number of `name`, which stays valid until a matching [`Self::release`].
    pub fn refer(&mut self, name: &str) -> NodeId {
        let id = self.id(name).unwrap_or_else(|| self.add(name));
        self.entries[id].references += 1;
        id
    }

    pub fn release(&mut self, id: NodeId) {
        self.entries[id].references -= 1;
        if self.entries[id].references == 0 {
            self.ids.remove(&self.entries.remove(id).name);
        }
    }

    pub fn put(&mut self, node: Node) -> NodeId {
        let id = self.refer(&node.name);
        self.changed.push(id);
        if self.get(id).is_none_or(|old| old.labels != node.labels) {
            self.domains = Mutex::default();
        }
        if self.entries[id].node.replace(node).is_some() {
            self.release(id);
        }
        id
    }

    pub fn remove(&mut self, id: NodeId) {
        if self.entries[id].node.take().is_some() {
            self.changed.push(id);
            self.domains = Mutex::default();
            self.release(id);
        }
    }

    fn add(&mut self, name: &str) -> NodeId {
        let mut order = 0;
        for (_, entry) in &mut self.entries {
            if entry.name.as_str() < name {
                order = order.max(entry.order + 1);
            } else {
                entry.order += 1;
            }
        }
        let id = self.entries.insert(Entry { name: name.to_owned(), node: None, order, references: 0 });
        self.ids.insert(name.to_owned(), id);
        id
    }
}
