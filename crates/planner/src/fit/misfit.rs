//! Says why a job does not fit a cluster's nodes, from the board as the search left it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::board::Board;
use super::{Gang, View};
use crate::fleet::NodeId;
use crate::fleet::room::needed;
use crate::{Misfit, NodeRule, PODS, Shortfall};

pub fn describe(view: &View, gang: Gang) -> Option<Misfit> {
    let mut board = Board::new(view, gang, None);
    let (set, fitting) = board.first_misfit()?;
    let (pods, kind) = (gang.demand.pod_sets[set].count, gang.kind(set));
    let needs = || needed(&kind.requests).chain([(PODS, 1)]);
    let free = |node: NodeId, resource: &str| view.site.room().column(resource).map_or(0, |it| board.free(node, it));

    let mut ruled_out: BTreeMap<NodeRule, usize> = BTreeMap::new();
    let mut eligible = Vec::new();
    let mut short_nodes = Vec::new();
    for (id, node) in view.site.nodes.iter() {
        let rule = kind.rules.objection(view.id, node).unwrap_or_else(|| {
            eligible.push(id);
            let short: Vec<_> =
                needs().filter_map(|(name, amount)| Shortfall::of(name, amount, free(id, name))).collect();
            let Some(first) = short.first() else {
                // With room to spare and no other objection, the node has its one pod of a set that repels itself.
                return board.neighbours.objection(set, id).unwrap_or(NodeRule::PodAntiAffinity);
            };
            let rule = NodeRule::Short(first.resource.clone());
            short_nodes.push((view.site.nodes.order(id), short));
            rule
        });
        *ruled_out.entry(rule).or_default() += 1;
    }

    let short_in_total = needs().filter(|_| pods > 1 && !eligible.is_empty()).filter_map(|(resource, amount)| {
        let held = amount.saturating_mul(fitting.into());
        let available = eligible.iter().map(|node| free(*node, resource)).fold(held, u64::saturating_add);
        Shortfall::of(resource, amount.saturating_mul(pods.into()), available)
    });
    let distance = |short: &[Shortfall]| {
        short.iter().map(|it| (u128::from(it.missing()) << 20) / u128::from(it.needed)).sum::<u128>()
    };
    let best_node = short_nodes.into_iter().min_by_key(|(order, short)| (distance(short), *order));
    let mut ruled_out: Vec<_> = ruled_out.into_iter().collect();
    ruled_out.sort_by_key(|(_, nodes)| Reverse(*nodes));
    Some(Misfit {
        pod_set: set,
        pods,
        fitting,
        short_on_best_node: best_node.map(|(_, short)| short).unwrap_or_default(),
        short_in_total: short_in_total.collect(),
        nodes: view.site.nodes.iter().count(),
        ruled_out,
    })
}
