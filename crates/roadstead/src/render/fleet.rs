//! What there is to share: the clusters, and the quota trees.

use std::collections::BTreeSet;

use roadstead_api::live::{Cluster, Quota, QuotaKind};

use super::{NONE, amount, or_none};
use crate::output::{Table, printable};

/// The clusters, with what is used of each resource out of their capacity.
///
/// Besides CPU and memory, the usual columns are for devices such as GPUs; `wide` shows every resource.
pub fn clusters(clusters: &[Cluster], wide: bool) -> String {
    let offered = clusters.iter().flat_map(|cluster| &cluster.capacity).filter(|(_, exact)| exact.as_str() != "0");
    let others: BTreeSet<_> = offered
        .map(|(resource, _)| resource.as_str())
        .filter(|resource| resource.contains('/') || (wide && !["cpu", "memory"].contains(resource)))
        .collect();
    let resources: Vec<_> = ["cpu", "memory"].into_iter().chain(others).collect();
    let has_message = clusters.iter().any(|cluster| cluster.message.is_some());

    let mut headings = ["NAME", "READY", "VERSION", "NODES"].map(str::to_owned).to_vec();
    headings.extend(resources.iter().map(|resource| resource.to_uppercase()));
    headings.extend(has_message.then(|| "MESSAGE".to_owned()));
    let mut table = Table::new(headings);
    for cluster in clusters {
        let mut cells = vec![
            or_none(cluster.metadata.name.as_ref()),
            if cluster.ready { "yes" } else { "no" }.to_owned(),
            or_none(cluster.version.as_ref()),
            cluster.nodes.to_string(),
        ];
        cells.extend(resources.iter().map(|&resource| {
            let used = cluster.used.get(resource).map_or_else(|| "0".to_owned(), |used| amount(resource, used));
            or_none(cluster.capacity.get(resource).map(|capacity| format!("{used}/{}", amount(resource, capacity))))
        }));
        cells.extend(cluster.message.clone());
        table.row(cells);
    }
    table.take()
}

/// The quota trees, a line for each flavor and resource, and then whatever is wrong with them.
pub fn quotas(roots: &[Quota]) -> String {
    let headings = ["NAME", "KIND", "WAITING", "ADMITTED", "FLAVOR", "RESOURCE", "NOMINAL", "USED", "BORROWED"];
    let mut forest = Forest { table: Table::new(headings), problems: String::new() };
    for root in roots {
        forest.add(root, "", "");
    }
    let gap = if forest.problems.is_empty() { "" } else { "\n" };
    format!("{}{gap}{}", forest.table.take(), forest.problems)
}

struct Forest {
    table: Table,
    problems: String,
}

impl Forest {
    /// `branch` leads the node's own name, and `indent` everything below it.
    fn add(&mut self, quota: &Quota, branch: &str, indent: &str) {
        let name = or_none(quota.metadata.name.as_ref());
        let kind = match quota.quota_kind {
            QuotaKind::Cohort => "Cohort",
            QuotaKind::ClusterQueue => "ClusterQueue",
            QuotaKind::Tree => "Tree",
            QuotaKind::SoftNode => "Soft",
            QuotaKind::HardNode => "Hard",
        };
        let first = [format!("{branch}{name}"), kind.to_owned(), quota.waiting.to_string(), quota.admitted.to_string()];
        let trunk = if quota.children.is_empty() { "" } else { "│" };
        let further = [format!("{indent}{trunk}"), String::new(), String::new(), String::new()];
        if quota.usage.is_empty() {
            self.table.row(&first);
        }
        for (index, usage) in quota.usage.iter().enumerate() {
            let [nominal, used, borrowed] =
                [&usage.nominal, &usage.used, &usage.borrowed].map(|exact| amount(&usage.resource, exact));
            let borrowed = if borrowed == "0" { NONE.to_owned() } else { borrowed };
            let figures = [or_none(usage.flavor.as_ref()), usage.resource.clone(), nominal, used, borrowed];
            self.table.row(if index == 0 { &first } else { &further }.iter().chain(&figures));
        }
        for problem in &quota.problems {
            self.problems += &format!("{}: {}\n", printable(&name), printable(problem));
        }
        for (index, child) in quota.children.iter().enumerate() {
            let (branch, below) =
                if index + 1 == quota.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            self.add(child, &format!("{indent}{branch}"), &format!("{indent}{below}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::tests::fixture;

    #[test]
    fn devices_get_a_column_where_some_cluster_has_them() {
        let fleet: Vec<Cluster> = fixture(
            "
- metadata: {name: east}
  ready: true
  version: v1.34.3
  nodes: 2
  capacity: {cpu: 16, memory: 65325584Ki, nvidia.com/gpu: 8, pods: 220, example.com/fpga: 0}
  used: {cpu: 2500m, memory: 4Gi}
- {metadata: {name: west}, message: it does not answer}
",
        );
        insta::assert_snapshot!(clusters(&fleet, false) + "\n" + &clusters(&fleet, true));
    }

    #[test]
    fn a_tree_shows_use_borrowing_and_problems() {
        let roots: Vec<Quota> = fixture(
            "
- metadata: {name: campus}
  quotaKind: Cohort
  waiting: 2
  admitted: 5
  usage:
  - {flavor: any, resource: cpu, nominal: 20, used: 14, borrowed: 0}
  - {flavor: any, resource: memory, nominal: 80Gi, used: 24Gi, borrowed: 0}
  children:
  - metadata: {name: research}
    waiting: 2
    admitted: 5
    usage:
    - {flavor: any, resource: cpu, nominal: 10, used: 14, borrowed: 4}
    - {flavor: any, resource: memory, nominal: 40Gi, used: 24Gi, borrowed: 0}
  - metadata: {name: teaching}
    problems: [ResourceFlavor `spot` does not exist; create it]
- metadata: {name: projects}
  quotaKind: Tree
  children: [{metadata: {name: root}, quotaKind: HardNode, usage: [{resource: cpu, nominal: 1, used: 0, borrowed: 0}]}]
",
        );
        insta::assert_snapshot!(quotas(&roots));
    }
}
