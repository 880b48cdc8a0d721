//! Gives the nodes of a cluster small numbers.
//!
//! A pod or an allocation may name a node before it appears or after it has gone, so a name keeps its number for as
//! long as anything refers to it.

use std::collections::HashMap;

use slab::Slab;

use crate::Node;

pub type NodeId = usize;

#[derive(Default)]
pub struct Nodes {
    entries: Slab<Entry>,
    ids: HashMap<String, NodeId>,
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
        if self.entries[id].node.replace(node).is_some() {
            self.release(id);
        }
        id
    }

    pub fn remove(&mut self, id: NodeId) {
        if self.entries[id].node.take().is_some() {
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
