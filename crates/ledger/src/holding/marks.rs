//! The taints and placeholders that this hub has in one cluster, as its watches show them.
//!
//! They are kept from the planner, which holds the same room in its own books.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A pod that stands in for one reserved pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placeholder {
    pub(crate) name: String,
    pub(crate) uid: String,
    /// The node that it was made for.
    pub(crate) node: String,
    /// The requests that it was made for, which a LimitRange may have added to.
    pub(crate) slot: String,
    pub(crate) state: PlaceholderState,
}

/// In order of how well it holds room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PlaceholderState {
    Bound,
    Unbound,
    /// Its kubelet refused or evicted it.
    Ended,
    Terminating,
}

/// The marks on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeMarks {
    pub(crate) is_tainted: bool,
    pub(crate) placeholders: BTreeMap<String, Placeholder>,
}

#[derive(Default)]
pub(crate) struct Marks {
    nodes: BTreeMap<String, NodeMarks>,
    node_of_placeholder: HashMap<String, String>,
    /// The nodes whose marks have changed since the holder last asked.
    changed: BTreeSet<String>,
}

impl Marks {
    pub(crate) fn on(&self, node: &str) -> NodeMarks {
        self.nodes.get(node).cloned().unwrap_or_default()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&String, &NodeMarks)> {
        self.nodes.iter()
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    /// Says whether it is news.
    pub(crate) fn sight_taint(&mut self, node: &str, is_tainted: bool) -> bool {
        let is_news = self.nodes.get(node).is_some_and(|marks| marks.is_tainted) != is_tainted;
        if is_news {
            self.change(node, |marks| marks.is_tainted = is_tainted);
        }
        is_news
    }

    /// Takes in a pod of the placeholders' namespace.
    pub(crate) fn sight_placeholder(&mut self, name: &str, placeholder: Option<Placeholder>) {
        if let Some(node) = self.node_of_placeholder.remove(name) {
            self.change(&node, |marks| drop(marks.placeholders.remove(name)));
        }
        if let Some(placeholder) = placeholder {
            let node = placeholder.node.clone();
            self.change(&node, |marks| drop(marks.placeholders.insert(name.to_owned(), placeholder)));
            self.node_of_placeholder.insert(name.to_owned(), node);
        }
    }

    fn change(&mut self, node: &str, change: impl FnOnce(&mut NodeMarks)) {
        let marks = self.nodes.entry(node.to_owned()).or_default();
        change(marks);
        if *marks == NodeMarks::default() {
            self.nodes.remove(node);
        }
        self.changed.insert(node.to_owned());
    }
}
