//! Where a pod fits that is part of no job. Such a pod has no time limit and never gives way, so it borrows nothing.

use std::cmp::Reverse;

use super::Planner;
use crate::fit::{Gang, Neighbours, Placement, Span, View};
use crate::fleet::room::POD_COLUMN;
use crate::fleet::{NodeId, PodKind, Tracked, gone_by};
use crate::{ClusterFilter, ClusterName, ClusterVerdict, Demand, Exclusion, Node, NodeRule, PodSet, Time, Window};

impl Planner {
    /// The node of `cluster` that one more `pod` should have: as kube-scheduler would choose, the emptiest of those
    /// that it likes best. Report the pod with [`put_pod`](Self::put_pod) to take the room.
    ///
    /// Whether the namespace may use the cluster is the caller's business.
    pub fn node_for(
        &self,
        cluster: &ClusterName,
        namespace: &str,
        pod: &PodSet,
        now: Time,
    ) -> Result<&str, ClusterVerdict> {
        let site = self.fleet.find(cluster).filter(|site| self.fleet[*site].is_reachable());
        let site = site.ok_or(ClusterVerdict::Excluded(Exclusion::Unreachable))?;
        if self.fleet[site].exclusion(namespace, &ClusterFilter::default()) == Some(Exclusion::NamespaceMissing) {
            return Err(ClusterVerdict::Excluded(Exclusion::NamespaceMissing));
        }
        let (demand, kinds) = self.alone(namespace, pod);
        if let Some(fault) = self.fleet[site].storage.faults(namespace, &demand).next() {
            return Err(ClusterVerdict::Excluded(Exclusion::Volume(fault)));
        }
        let gang = Gang { namespace, demand: &demand, kinds: &kinds };
        let end = gone_by(now, None, self.options.margin);
        let span = Span { guarded: Window { start: now, end }, gone_by: end, is_present: true, promises: Vec::new() };
        let view = View::as_it_is(&self.fleet, site).during(&span);
        if let Ok(Placement { nodes: Some(_), .. }) = view.place(gang)
            && let Some(node) = emptiest(&view, gang)
        {
            return Ok(self.fleet[site].nodes.name(node));
        }
        Err(match view.verdict(gang) {
            ClusterVerdict::NoFit(_) if View::as_it_is(&self.fleet, site).without_holds().has_room_for(gang) => {
                ClusterVerdict::Reserved
            }
            verdict => verdict,
        })
    }

    /// Whether anything is reserved on `cluster`, now or later.
    pub fn has_reservations_on(&self, cluster: &ClusterName) -> bool {
        self.fleet.find(cluster).is_some_and(|site| !self.fleet[site].plots.is_empty())
    }

    /// Each node of `cluster`, with the first rule that keeps `pod` off it. Room is not looked at.
    pub fn objections(&self, cluster: &ClusterName, namespace: &str, pod: &PodSet) -> Vec<(&Node, Option<NodeRule>)> {
        let Some(site) = self.fleet.find(cluster) else { return Vec::new() };
        let (demand, kinds) = self.alone(namespace, pod);
        let view = View::as_it_is(&self.fleet, site);
        let neighbours = Neighbours::new(&view, Gang { namespace, demand: &demand, kinds: &kinds });
        let nodes = self.fleet[site].nodes.iter();
        let rules = &kinds[0].kind.rules;
        nodes.map(|(id, node)| (node, rules.objection(site, node).or_else(|| neighbours.objection(0, id)))).collect()
    }

    fn alone(&self, namespace: &str, pod: &PodSet) -> (Demand, [Tracked; 1]) {
        let demand = Demand { pod_sets: vec![PodSet { count: 1, ..pod.clone() }], ..Demand::default() };
        (demand, [Tracked::loose(PodKind::new(pod, &[]).within(self.fleet.reaches(namespace, pod)))])
    }
}

fn emptiest(view: &View, gang: Gang) -> Option<NodeId> {
    let (pod, kind, room) = (&gang.demand.pod_sets[0], &gang.kinds[0].kind, view.site.room());
    let (request, neighbours) = (room.request(&pod.requests)?, Neighbours::new(view, gang));
    let columns = [Some(POD_COLUMN), room.column("cpu"), room.column("memory")];
    let ranked = view.likely_nodes(&request).filter_map(|id| {
        let node = view.site.nodes.get(id)?;
        let vacancies = kind.vacancies(&request, |column| view.free(id, column)).min(neighbours.allowance(0, id));
        if vacancies == 0 || !kind.rules.accepts(view.id, node) {
            return None;
        }
        let preferred = pod.constraints.node_affinity.preferred.iter();
        let met = preferred.filter(|term| term.preference.matches(&node.name, &node.labels));
        let liking: i64 = met.map(|term| i64::from(term.weight)).sum();
        let part = |column| (u128::from(view.free(id, column)) << 16) / u128::from(room.offered(id, column).max(1));
        let free: u128 = columns.into_iter().flatten().map(part).sum();
        Some((kind.rules.discouragements(node), Reverse(liking), Reverse(free), view.site.nodes.order(id), id))
    });
    ranked.min().map(|(.., id)| id)
}
