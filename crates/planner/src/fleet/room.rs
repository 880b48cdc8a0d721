//! What each node of a cluster offers and what is taken of it, indexed by what is free.
//!
//! The table has a row for each node and a column for each resource. Above the rows stands a binary tree in which
//! every vertex holds the column-wise maximum of what is free below it, so a search skips full nodes in bulk.

use std::collections::BTreeSet;

use super::NodeId;
use crate::sums::clamp;
use crate::{PODS, Resources};

/// The column of [`PODS`].
pub const POD_COLUMN: usize = 0;

/// One pod's needs as pairs of column and amount. No amount is zero, and the first is the pod itself.
pub type Request = Vec<(usize, u64)>;

pub struct Room {
    columns: Vec<Box<str>>,
    rows: Vec<Row>,
    /// By column, the most that any node offers.
    largest: Vec<u64>,
    /// Vertex `v` has the children `2v` and `2v + 1`; node `n` is the vertex `leaves + n`.
    index: Vec<u64>,
    leaves: usize,
    /// Rows that the index does not reflect until [`Self::commit`].
    touched: Vec<NodeId>,
    /// Nodes on which something has come free since [`Self::take_freed`].
    freed: BTreeSet<NodeId>,
    /// How often a node has lost free room, or may have.
    losses: u64,
}

#[derive(Default)]
struct Row {
    usable: bool,
    offered: Vec<u64>,
    taken: Vec<i128>,
    /// What is held for a reservation and not taken. It may be shorter than a row.
    withheld: Vec<i128>,
}

impl Default for Room {
    fn default() -> Self {
        let (touched, freed) = Default::default();
        Self {
            columns: vec![PODS.into()],
            rows: Vec::new(),
            largest: vec![0],
            index: vec![0; 2],
            leaves: 1,
            touched,
            freed,
            losses: 0,
        }
    }
}

impl Room {
    pub fn columns(&self) -> &[Box<str>] {
        &self.columns
    }

    pub fn column(&self, resource: &str) -> Option<usize> {
        self.columns.iter().position(|name| **name == *resource)
    }

    /// The request of a pod, unless it needs something that no node here has.
    pub fn request(&self, requests: &Resources) -> Option<Request> {
        let mut request = Request::with_capacity(self.columns.len());
        request.push((POD_COLUMN, 1));
        for (name, amount) in needed(requests) {
            request.push((self.column(name)?, amount));
        }
        Some(request)
    }

    pub fn offered(&self, node: NodeId, column: usize) -> u64 {
        self.rows[node].offered[column]
    }

    pub fn largest(&self, column: usize) -> u64 {
        self.largest[column]
    }

    /// What is offered less what is taken. It is negative on an overbooked node.
    pub fn balance(&self, node: NodeId, column: usize) -> i128 {
        let row = &self.rows[node];
        i128::from(row.offered[column]) - row.taken[column]
    }

    pub fn withheld(&self, node: NodeId, column: usize) -> i128 {
        self.rows[node].withheld.get(column).copied().unwrap_or(0)
    }

    /// States what is to count as not free on a node, although no pod takes it.
    pub fn withhold(&mut self, node: NodeId, amounts: Vec<i128>) {
        self.touch(node);
        self.rows[node].withheld = amounts;
    }

    /// `amounts` by column, for use on `node`.
    pub fn load(&mut self, node: NodeId, amounts: &Resources) -> Vec<(usize, i128)> {
        self.touch(node);
        amounts
            .iter()
            .filter(|(_, amount)| *amount > 0)
            .map(|(name, amount)| (self.add_column(name), amount.into()))
            .collect()
    }

    /// The nodes that have changed since [`Self::commit`].
    pub fn touched(&self) -> impl Iterator<Item = NodeId> {
        self.touched.iter().copied()
    }

    /// What a new pod could have. An unusable node has nothing free.
    pub fn free(&self, node: NodeId, column: usize) -> u64 {
        self.vertex(self.leaves + node)[column]
    }

    /// The nodes that have room for `request`.
    pub fn fitting<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = NodeId> + 'a {
        let mut vertex = 1usize;
        std::iter::from_fn(move || {
            while vertex != 0 {
                let (current, most) = (vertex, self.vertex(vertex));
                let fits = request.iter().all(|&(column, amount)| most[column] >= amount);
                if fits && current < self.leaves {
                    vertex *= 2;
                    continue;
                }
                // Climb while this is a right child, then step to the right. Climbing past the root ends the walk.
                vertex >>= vertex.trailing_ones();
                vertex += usize::from(vertex != 0);
                if fits {
                    return Some(current - self.leaves);
                }
            }
            None
        })
    }

    /// States what a node offers. Its labels may have changed too, so it counts as freed.
    pub fn offer(&mut self, node: NodeId, allocatable: &Resources, usable: bool) {
        self.touch(node);
        self.losses += 1;
        self.rows[node].usable = usable;
        self.rows[node].offered.fill(0);
        for (resource, amount) in allocatable.iter().filter(|(_, amount)| *amount > 0) {
            let column = self.add_column(resource);
            self.rows[node].offered[column] = amount;
        }
        for (column, largest) in self.largest.iter_mut().enumerate() {
            *largest = self.rows.iter().map(|row| row.offered[column]).max().unwrap_or(0);
        }
        if usable {
            self.freed.insert(node);
        }
    }

    /// Takes room for `pods` pods, or gives it back if that is negative.
    pub fn take_pods(&mut self, node: NodeId, requests: &Resources, pods: i64) {
        self.take(node, requests, pods);
        self.rows[node].taken[POD_COLUMN] += i128::from(pods);
    }

    /// Takes `resources`, `times` times, without counting a pod.
    pub fn take(&mut self, node: NodeId, resources: &Resources, times: i64) {
        self.touch(node);
        for (resource, amount) in needed(resources) {
            let column = self.add_column(resource);
            self.rows[node].taken[column] += i128::from(amount) * i128::from(times);
        }
    }

    /// Brings the index up to date. A pod that merely replaces its slot has by now cancelled out, and frees nothing.
    pub fn commit(&mut self) {
        let width = self.columns.len();
        while let Some(node) = self.touched.pop() {
            for column in 0..width {
                let free = if self.rows[node].usable {
                    clamp(self.balance(node, column) - self.withheld(node, column))
                } else {
                    0
                };
                if free > self.free(node, column) {
                    self.freed.insert(node);
                }
                self.losses += u64::from(free < self.free(node, column));
                self.set_free(node, column, free);
            }
        }
    }

    /// For as long as this stays the same, whatever fitted still does.
    pub fn losses(&self) -> u64 {
        self.losses
    }

    pub fn has_freed(&self) -> bool {
        !self.freed.is_empty()
    }

    pub fn take_freed(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.freed).into_iter().collect()
    }

    fn vertex(&self, vertex: usize) -> &[u64] {
        &self.index[vertex * self.columns.len()..][..self.columns.len()]
    }

    fn set_free(&mut self, node: NodeId, column: usize, free: u64) {
        let width = self.columns.len();
        let (mut vertex, mut most) = (self.leaves + node, free);
        while vertex > 0 && self.index[vertex * width + column] != most {
            self.index[vertex * width + column] = most;
            most = most.max(self.index[(vertex ^ 1) * width + column]);
            vertex /= 2;
        }
    }

    fn touch(&mut self, node: NodeId) {
        let width = self.columns.len();
        while self.rows.len() <= node {
            self.rows.push(Row { offered: vec![0; width], taken: vec![0; width], ..Row::default() });
        }
        if node >= self.leaves {
            self.reshape(self.rows.len().next_power_of_two(), width);
        }
        self.touched.push(node);
    }

    fn add_column(&mut self, resource: &str) -> usize {
        self.column(resource).unwrap_or_else(|| {
            let column = self.columns.len();
            self.columns.push(resource.into());
            self.largest.push(0);
            for row in &mut self.rows {
                row.offered.push(0);
                row.taken.push(0);
            }
            self.reshape(self.leaves, column);
            column
        })
    }

    /// Lays the index out anew for more leaves or more columns.
    fn reshape(&mut self, leaves: usize, old_width: usize) {
        let old = std::mem::replace(&mut self.index, vec![0; 2 * leaves * self.columns.len()]);
        let old_leaves = std::mem::replace(&mut self.leaves, leaves);
        for (node, row) in old.chunks(old_width).skip(old_leaves).enumerate() {
            row.iter().enumerate().for_each(|(column, free)| self.set_free(node, column, *free));
        }
    }
}

/// The part of a pod's requests that takes room.
pub fn needed(requests: &Resources) -> impl Iterator<Item = (&str, u64)> {
    requests.iter().filter(|(resource, amount)| *amount > 0 && *resource != PODS)
}

/// How many pods of `request` go into what `free` gives by column.
pub fn pods_in(request: &Request, free: impl Fn(usize) -> u64) -> u32 {
    let mut pods = u64::from(u32::MAX);
    // The count of pods, which comes first, is the least likely to be short.
    for &(column, amount) in request.iter().rev() {
        match free(column) {
            free if free < amount => return 0,
            free => pods = pods.min(free / amount),
        }
    }
    pods as u32
}
