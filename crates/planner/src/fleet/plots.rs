//! The nodes on which something is reserved, and who is on them.
//!
//! A reservation counts in full for as long as its window is open, and the work that has joined it counts as inside
//! it. While it is *engaged*, from shortly before a window to its end, the part that such work does not fill is also
//! withheld from the index of free room. That changes no answer: it lets waiting jobs sleep through the window.

use std::sync::Arc;

use super::room::{POD_COLUMN, needed};
use super::{BoundPod, NodeId, Site, Stay};
use crate::timetable::{self, BookingId, Load, Stake, Step, Timetable};
use crate::{JobKey, Resources, Time, Window};

/// An amount for each column of a cluster's room.
pub type Row = Vec<i128>;

/// What comes free on a node, and when.
pub type Departures = Vec<(Time, Row)>;

#[derive(Default)]
pub struct Plot {
    pub timetable: Timetable,
    pub engaged: Vec<Engagement>,
    /// Whether some window lacked room here when that was last asked.
    pub was_strained: bool,
}

/// A reservation whose window is open or about to be.
pub struct Engagement {
    pub booking: BookingId,
    pub label: Arc<str>,
    pub window: Window,
    pub load: Load,
}

impl Engagement {
    /// Whether a job runs inside it. One that joined an earlier window does not.
    pub fn shelters(&self, stay: &Stay) -> bool {
        stay.joined.as_ref() == Some(&self.label) && self.window.contains(stay.start)
    }
}

impl Site {
    /// Reserves `share` of a node, with its pods counted among the resources.
    pub fn stake(&mut self, name: &str, booking: BookingId, windows: Arc<[Window]>, share: &Resources) -> NodeId {
        let node =
            self.nodes.id(name).filter(|id| self.plots.contains_key(id)).unwrap_or_else(|| self.nodes.refer(name));
        let load = self.occupancy.room.load(node, share);
        self.plots.entry(node).or_default().timetable.add(Stake { booking, windows, load });
        node
    }

    pub fn unstake(&mut self, node: NodeId, booking: BookingId) {
        let Some(plot) = self.plots.get_mut(&node) else { return };
        plot.timetable.remove(booking);
        plot.engaged.retain(|it| it.booking != booking);
        self.occupancy.room.withhold(node, Row::new());
        if plot.timetable.stakes().is_empty() {
            self.plots.remove(&node);
            self.withholding.remove(&node);
            self.nodes.release(node);
        }
    }

    /// States which window of a booking is open or about to be, if any.
    pub fn engage(&mut self, node: NodeId, booking: BookingId, label: &Arc<str>, window: Option<Window>) {
        let Some(plot) = self.plots.get_mut(&node) else { return };
        plot.engaged.retain(|it| it.booking != booking);
        if let Some(window) = window
            && let Some(stake) = plot.timetable.open_at(window.start).find(|stake| stake.booking == booking)
        {
            plot.engaged.push(Engagement { booking, label: label.clone(), window, load: stake.load.clone() });
        }
        self.occupancy.room.withhold(node, Row::new());
    }

    /// Brings what is withheld up to date on the nodes that have changed.
    pub(super) fn review_plots(&mut self) {
        if self.plots.is_empty() {
            return;
        }
        let mut nodes: Vec<NodeId> = self.room().touched().filter(|node| self.plots.contains_key(node)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            self.stirred.insert(node);
            if self.plots[&node].engaged.is_empty() {
                self.withholding.remove(&node);
            } else {
                let unfilled = self.unfilled(node);
                self.occupancy.room.withhold(node, unfilled);
                self.withholding.insert(node);
            }
        }
    }

    pub fn engagement(&self, node: NodeId, booking: BookingId) -> Option<&Engagement> {
        self.plots.get(&node)?.engaged.iter().find(|it| it.booking == booking)
    }

    /// What the work that has joined leaves of a reservation's share of a node.
    pub fn left_of(&self, node: NodeId, engagement: &Engagement) -> Row {
        let mut used = self.empty_row();
        let pods = self.joined_pods(node).filter(|pod| pod.joined.as_ref() == Some(&engagement.label));
        pods.for_each(|pod| self.add_pods(&mut used, &pod.size.requests, 1));
        let jobs = self.lodgers(node).filter(|(_, stay)| stay.is_some_and(|stay| engagement.shelters(stay)));
        jobs.for_each(|(job, _)| self.add_use(&mut used, job, node));
        let mut left = self.empty_row();
        engagement.load.iter().for_each(|&(column, amount)| left[column] = (amount - used[column]).max(0));
        left
    }

    /// The jobs with a slot or a pod on a node. One without a stay has lost its allocation, and its pods are leaving.
    pub fn lodgers(&self, node: NodeId) -> impl Iterator<Item = (&JobKey, Option<&Stay>)> {
        let jobs = self.lodgers.get(&node).into_iter().flatten();
        jobs.map(|(job, _)| (job, self.tenants.get(job).map(|tenancy| &tenancy.stay)))
    }

    /// What the lodgers give back up to `horizon`, where `leaves` says when each does, if at all.
    pub fn departures(
        &self,
        node: NodeId,
        horizon: Time,
        leaves: impl Fn(&JobKey, &Stay) -> Option<Time>,
    ) -> Departures {
        let departures = self.lodgers(node).filter_map(|(job, stay)| {
            let at = stay.map_or(Some(Time::MIN), |stay| leaves(job, stay)).filter(|at| *at <= horizon)?;
            let mut row = self.empty_row();
            self.add_use(&mut row, job, node);
            Some((at, row))
        });
        departures.collect()
    }

    /// A node's balance, with the plain pods left out that are inside an engaged reservation or inside `own`.
    pub fn balance_outside_reservations(&self, node: NodeId, own: Option<&str>) -> Row {
        let mut row: Row = (0..self.room().columns().len()).map(|column| self.room().balance(node, column)).collect();
        let own_pods = self.joined_pods(node).filter(|pod| own.is_some() && pod.joined.as_deref() == own);
        own_pods.for_each(|pod| self.add_pods(&mut row, &pod.size.requests, 1));
        for (_, inside) in self.inside_others(node, own) {
            row.iter_mut().zip(inside).for_each(|(balance, inside)| *balance += inside);
        }
        row
    }

    /// What the plain pods of each engaged reservation but `own` take within its share, and when its window ends.
    fn inside_others(&self, node: NodeId, own: Option<&str>) -> impl Iterator<Item = (Time, Row)> {
        let engaged = self.plots.get(&node).into_iter().flat_map(|plot| &plot.engaged);
        engaged.filter(move |it| own != Some(&*it.label)).map(move |engagement| {
            let (mut used, mut inside) = (self.empty_row(), self.empty_row());
            let pods = self.joined_pods(node).filter(|pod| pod.joined.as_ref() == Some(&engagement.label));
            pods.for_each(|pod| self.add_pods(&mut used, &pod.size.requests, 1));
            engagement.load.iter().for_each(|&(column, share)| inside[column] = used[column].min(share));
            (engagement.window.end, inside)
        })
    }

    /// What a node has left at the worst of `steps`, where `leaves` says when each job is out of the way.
    pub fn least_left(&self, node: NodeId, own: Option<&str>, steps: &[Step], leaves: fn(&Stay) -> Time) -> Row {
        let horizon = steps.last().map_or(Time::MIN, |step| step.at);
        let mut departures = self.departures(node, horizon, |_, stay| Some(leaves(stay)));
        // Plain pods do not leave with their window. From its end they are in the way like any others.
        departures.extend(self.inside_others(node, own).map(|(end, row)| (end, row.iter().map(|it| -it).collect())));
        let mut least = vec![i128::MAX; self.room().columns().len()];
        left_at(self.balance_outside_reservations(node, own), departures, steps)
            .for_each(|(_, left)| lower(&mut least, &left));
        least
    }

    /// Adds what a job takes on a node: its pods, and what its slots hold beyond them.
    pub fn add_use(&self, row: &mut Row, job: &JobKey, node: NodeId) {
        self.pods_of_on(job, node).iter().for_each(|pod| self.add_pods(row, &pod.size.requests, 1));
        let Some(tenancy) = self.tenants.get(job) else { return };
        tenancy.unclaimed_on(node).into_iter().for_each(|unclaimed| self.add_resources(row, unclaimed, 1));
        for (set, spec) in tenancy.sets.iter().zip(&tenancy.demand.pod_sets) {
            let open = set.slots.iter().filter(|slots| slots.node == node && slots.open > 0);
            open.for_each(|slots| self.add_pods(row, &spec.requests, slots.open.into()));
        }
    }

    /// Adds `pods` pods to a row, or takes them off if that is negative.
    pub fn add_pods(&self, row: &mut Row, requests: &Resources, pods: i128) {
        row[POD_COLUMN] += pods;
        self.add_resources(row, requests, pods);
    }

    pub fn empty_row(&self) -> Row {
        vec![0; self.room().columns().len()]
    }

    /// Counts one more reason for a job to be a lodger of a node, or one fewer.
    pub(super) fn lodge(&mut self, node: NodeId, job: &JobKey, change: i64) {
        let lodgers = self.lodgers.entry(node).or_default();
        match lodgers.iter().position(|(known, _)| known == job) {
            Some(index) if lodgers[index].1 + change == 0 => drop(lodgers.swap_remove(index)),
            Some(index) => lodgers[index].1 += change,
            None => lodgers.push((job.clone(), change)),
        }
    }

    fn joined_pods(&self, node: NodeId) -> impl Iterator<Item = &Arc<BoundPod>> {
        self.joined.get(&node).into_iter().flatten()
    }

    fn add_resources(&self, row: &mut Row, resources: &Resources, times: i128) {
        for (resource, amount) in needed(resources) {
            if let Some(column) = self.room().column(resource) {
                row[column] += i128::from(amount) * times;
            }
        }
    }

    /// The most that the engaged reservations hold at once, less what their own work takes.
    fn unfilled(&self, node: NodeId) -> Row {
        let (engaged, mut unfilled) = (&self.plots[&node].engaged, self.empty_row());
        let uses = engaged.iter().map(|it| (std::slice::from_ref(&it.window), &it.load));
        for step in timetable::steps(uses, &[Window { start: Time::MIN, end: Time::MAX }]) {
            step.load.iter().for_each(|&(column, amount)| unfilled[column] = unfilled[column].max(amount));
        }
        for engagement in engaged {
            let left = self.left_of(node, engagement);
            for &(column, amount) in &engagement.load {
                unfilled[column] = (unfilled[column] - (amount - left[column])).max(0);
            }
        }
        unfilled
    }
}

/// What is left at each step, starting from `balance`. It is negative where too much is promised.
pub fn left_at(mut balance: Row, mut departures: Departures, steps: &[Step]) -> impl Iterator<Item = (Time, Row)> {
    departures.sort_unstable_by_key(|(at, _)| std::cmp::Reverse(*at));
    steps.iter().map(move |step| {
        while let Some((_, freed)) = departures.pop_if(|(at, _)| *at <= step.at) {
            balance.iter_mut().zip(freed).for_each(|(balance, freed)| *balance += freed);
        }
        let mut left = balance.clone();
        step.load.iter().for_each(|&(column, amount)| left[column] -= amount);
        (step.at, left)
    })
}

/// Lowers each amount of `row` to at most that in `bound`.
pub fn lower(row: &mut Row, bound: &[i128]) {
    row.iter_mut().zip(bound).for_each(|(amount, bound)| *amount = (*amount).min(*bound));
}
