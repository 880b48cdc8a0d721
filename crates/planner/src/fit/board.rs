//! The search for a node for every pod of a job.
//!
//! Packing is NP-hard, so the search is greedy first: the hardest pod set first, on as few nodes as will take it,
//! each as tight as can be. If that fails it is tried again from other starts, and a small job is then searched with
//! backtracking. Every step is bounded, so a placement that exists may be missed, but none is ever wrong.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::neighbours::Neighbours;
use super::{Gang, Nodes, View};
use crate::fleet::NodeId;
use crate::fleet::room::{Request, pods_in};

/// How often the greedy search starts afresh.
const RESTARTS: usize = 16;
/// The largest job, in pods, that is searched with backtracking.
const BACKTRACKING_PODS: u64 = 64;
/// How many nodes backtracking may try in all.
const BACKTRACKING_STEPS: u32 = 4096;
/// How many more nodes than pods are looked at first, when the only question is whether a job fits.
const SAMPLE: usize = 16;

/// A job's pods, part way to being placed.
pub struct Board<'a> {
    pub view: &'a View<'a>,
    pub gang: Gang<'a>,
    pub neighbours: Neighbours,
    sets: Vec<Set>,
    /// What the placed pods take, by node and column.
    taken: FxHashMap<NodeId, Vec<u64>>,
}

struct Set {
    count: u32,
    request: Request,
    spots: Vec<Spot>,
    placed: u32,
    /// How many pods its nodes could take if it were alone.
    capacity: u64,
}

/// A node that can take a pod of a set.
struct Spot {
    node: NodeId,
    /// Lower is better: soft taints that are not tolerated, then the weight of the preferences that are met.
    dislike: (usize, Reverse<i64>),
    limit: u32,
    placed: u32,
}

impl<'a> Board<'a> {
    /// With `within`, each set may use only what it has there.
    pub fn new(view: &'a View<'a>, gang: Gang<'a>, within: Option<&Nodes>) -> Self {
        Self::of(view, gang, |set| Set::new(view, gang, set, within.map(|it| &it[set][..]), usize::MAX))
    }

    /// Whether the job fits, wherever that may be. Where there is plenty of room, a few of the nodes will show it.
    pub fn has_solution(view: &'a View<'a>, gang: Gang<'a>) -> bool {
        let enough = gang.demand.pod_sets.iter().map(|set| set.count as usize).fold(SAMPLE, usize::saturating_add);
        let mut sample = Self::of(view, gang, |set| Set::new(view, gang, set, None, enough));
        if sample.sets.iter().all(|set| set.spots.len() < enough) {
            return sample.solve().is_some();
        }
        sample.first_misfit().is_none() || Self::new(view, gang, None).solve().is_some()
    }

    fn of(view: &'a View<'a>, gang: Gang<'a>, set: impl Fn(usize) -> Set) -> Self {
        let sets = (0..gang.kinds.len()).map(set).collect();
        Self { view, gang, neighbours: Neighbours::none(), sets, taken: FxHashMap::default() }
    }

    pub fn solve(mut self) -> Option<Nodes> {
        if self.sets.iter().any(|set| set.capacity < set.count.into()) {
            return None;
        }
        let order = self.prepare();
        (self.greedy_with_restarts(order.clone()) || self.backtrack(&order)).then(|| self.into_nodes())
    }

    /// Places what the greedy search can, and returns the set at which it stops with how many of its pods fit.
    pub fn first_misfit(&mut self) -> Option<(usize, u32)> {
        let order = self.prepare();
        self.greedy(&order, &[]).err().map(|set| (set, self.sets[set].placed))
    }

    /// What is left on a node.
    pub fn free(&self, node: NodeId, column: usize) -> u64 {
        self.view.free(node, column) - self.taken.get(&node).map_or(0, |row| row[column])
    }

    /// Gathers the rules between pods, and returns the order in which to place the sets.
    fn prepare(&mut self) -> Vec<usize> {
        self.neighbours = Neighbours::new(self.view, self.gang);
        let mut order: Vec<usize> = (0..self.sets.len()).filter(|set| self.sets[*set].count > 0).collect();
        order.sort_by_key(|&set| (self.neighbours.follows_others(set), self.sets[set].capacity));
        order
    }

    fn greedy_with_restarts(&mut self, mut order: Vec<usize>) -> bool {
        let mut shunned: Vec<(usize, NodeId)> = Vec::new();
        let mut promotions = order.len().saturating_sub(1);
        for _ in 0..RESTARTS {
            let Err(failed) = self.greedy(&order, &shunned) else { return true };
            let settled = self.surroundings_of_first_magnet(&order);
            self.clear();
            if !settled.is_empty() {
                shunned.extend(settled);
                shunned.sort_unstable();
            } else if promotions > 0 && order[0] != failed && !self.neighbours.follows_others(failed) {
                order.retain(|set| *set != failed);
                order.insert(0, failed);
                promotions -= 1;
            } else {
                break;
            }
        }
        false
    }

    /// Pods that keep together go wherever the first of them went. This is that zone, to be shunned next time.
    fn surroundings_of_first_magnet(&self, order: &[usize]) -> Vec<(usize, NodeId)> {
        let found = order.iter().find_map(|&set| {
            let spots = &self.sets[set].spots;
            let is_near = self.neighbours.surroundings(set, spots.iter().find(|spot| spot.placed > 0)?.node)?;
            Some(spots.iter().filter(|spot| is_near(spot.node)).map(|spot| (set, spot.node)).collect())
        });
        found.unwrap_or_default()
    }

    /// Fails with the first set that does not fit. `shunned` is sorted.
    fn greedy(&mut self, order: &[usize], shunned: &[(usize, NodeId)]) -> Result<(), usize> {
        for &set in order {
            self.sort_spots(set);
            let spots = &self.sets[set].spots;
            let open: Vec<usize> =
                (0..spots.len()).filter(|i| shunned.binary_search(&(set, spots[*i].node)).is_err()).collect();
            // Topology spread lets a node take more only once others have caught up, hence several rounds.
            while self.left(set) > 0 {
                if !self.place_round(set, &open) {
                    return Err(set);
                }
            }
        }
        Ok(())
    }

    /// Visits the spots once. Returns whether any pod was placed.
    fn place_round(&mut self, set: usize, spots: &[usize]) -> bool {
        let before = self.left(set);
        for (position, &spot) in spots.iter().enumerate() {
            let (left, room) = (self.left(set), self.room(set, spot));
            if room >= left {
                let last = if left == self.sets[set].count { spot } else { self.tightest(set, &spots[position..]) };
                self.place(set, last, left.into());
                break;
            }
            if room > 0 {
                self.place(set, spot, room.into());
            }
        }
        self.left(set) < before
    }

    /// The best fit for the rest of a set among `spots`, of which the first will do.
    fn tightest(&self, set: usize, spots: &[usize]) -> usize {
        let all = &self.sets[set].spots;
        let as_good = spots.iter().copied().take_while(|spot| all[*spot].dislike == all[spots[0]].dislike);
        let enough = as_good.filter(|spot| self.room(set, *spot) >= self.left(set));
        enough.min_by_key(|spot| self.slack(all[*spot].node)).unwrap_or(spots[0])
    }

    /// Best first: liked, then taking the most of the set, then tightest, then by name.
    fn sort_spots(&mut self, set: usize) {
        let mut spots = std::mem::take(&mut self.sets[set].spots);
        let Set { count, request, .. } = &self.sets[set];
        spots.sort_by_cached_key(|spot| {
            let pods = pods_in(request, |column| self.free(spot.node, column)).min(spot.limit).min(*count);
            (spot.dislike, Reverse(pods), self.slack(spot.node), self.view.site.nodes.order(spot.node))
        });
        self.sets[set].spots = spots;
    }

    /// What a node has free, in parts of the largest node, summed over all resources. So idle GPUs put off a job that
    /// needs none.
    fn slack(&self, node: NodeId) -> u64 {
        let room = self.view.site.room();
        let part = |column| self.free(node, column) as f64 / room.largest(column).max(1) as f64;
        (0..room.columns().len()).map(|column| (part(column) * 65536.0) as u64).sum()
    }

    fn backtrack(&mut self, order: &[usize]) -> bool {
        let pods: u64 = self.sets.iter().map(|set| u64::from(set.count)).sum();
        if pods > BACKTRACKING_PODS {
            return false;
        }
        order.iter().for_each(|set| self.sort_spots(*set));
        self.extend(order, 0, &mut { BACKTRACKING_STEPS })
    }

    /// Places the next pod on each spot from `first` on, until the rest can follow.
    fn extend(&mut self, order: &[usize], first: usize, steps: &mut u32) -> bool {
        let Some((&set, later)) = order.split_first() else { return true };
        if self.left(set) == 0 {
            return self.extend(later, 0, steps);
        }
        for spot in first..self.sets[set].spots.len() {
            let Some(fewer) = steps.checked_sub(1) else { break };
            *steps = fewer;
            if self.room(set, spot) > 0 {
                self.place(set, spot, 1);
                // Pods of a set are alike, so their order matters only to the rules between pods.
                if self.extend(order, if self.neighbours.is_empty() { spot } else { 0 }, steps) {
                    return true;
                }
                self.place(set, spot, -1);
            }
        }
        false
    }

    fn left(&self, set: usize) -> u32 {
        self.sets[set].count - self.sets[set].placed
    }

    /// How many more pods of `set` a spot can take.
    fn room(&self, set: usize, spot: usize) -> u32 {
        let Spot { node, limit, placed, .. } = self.sets[set].spots[spot];
        let pods = pods_in(&self.sets[set].request, |column| self.free(node, column));
        pods.min(limit - placed).min(self.neighbours.allowance(set, node))
    }

    /// Places `pods` pods, or takes them back if that is negative.
    fn place(&mut self, index: usize, spot: usize, pods: i64) {
        let set = &mut self.sets[index];
        let spot = &mut set.spots[spot];
        spot.placed = (i64::from(spot.placed) + pods) as u32;
        set.placed = (i64::from(set.placed) + pods) as u32;
        let row = self.taken.entry(spot.node).or_insert_with(|| vec![0; self.view.site.room().columns().len()]);
        for &(column, amount) in &set.request {
            row[column] = (i128::from(row[column]) + i128::from(amount) * i128::from(pods)) as u64;
        }
        self.neighbours.add(index, spot.node, pods);
    }

    fn clear(&mut self) {
        for set in 0..self.sets.len() {
            for spot in 0..self.sets[set].spots.len() {
                match self.sets[set].spots[spot].placed {
                    0 => {}
                    placed => self.place(set, spot, -i64::from(placed)),
                }
            }
        }
    }

    fn into_nodes(self) -> Nodes {
        let used = |set: &Set| {
            let mut nodes: Vec<_> =
                set.spots.iter().filter(|it| it.placed > 0).map(|it| (it.node, it.placed)).collect();
            nodes.sort_by_key(|(node, _)| self.view.site.nodes.order(*node));
            nodes
        };
        self.sets.iter().map(used).collect()
    }
}

impl Set {
    /// It stops looking for nodes once it has the `most` that are wanted.
    fn new(view: &View, gang: Gang, set: usize, within: Option<&[(NodeId, u32)]>, most: usize) -> Self {
        let (spec, kind) = (&gang.demand.pod_sets[set], gang.kind(set));
        let mut this = Self { count: spec.count, request: Request::new(), spots: Vec::new(), placed: 0, capacity: 0 };
        let Some(pod) = view.applicant(gang, set).filter(|_| spec.count > 0) else { return this };

        let spot = |(id, limit): (NodeId, u32)| {
            let limit = Some(view.vacancies_on(id, &pod).min(limit)).filter(|limit| *limit > 0)?;
            let node = view.site.nodes.get(id)?;
            let preferred = spec.constraints.node_affinity.preferred.iter();
            let met = preferred.filter(|term| term.preference.matches(&node.name, &node.labels));
            let dislike = (kind.rules.discouragements(node), Reverse(met.map(|term| i64::from(term.weight)).sum()));
            Some(Spot { node: id, dislike, limit, placed: 0 })
        };
        this.spots = match within {
            Some(nodes) => nodes.iter().copied().filter_map(spot).collect(),
            None => view.likely_nodes(&pod.request).filter_map(|node| spot((node, u32::MAX))).take(most).collect(),
        };
        this.capacity = this.spots.iter().map(|spot| u64::from(spot.limit)).sum();
        Self { request: pod.request, ..this }
    }
}
