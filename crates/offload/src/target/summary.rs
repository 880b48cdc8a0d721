//! A whole cluster as one node: its size, and the labels on which its nodes agree.

use std::collections::BTreeMap;

use roadstead_api::admiralty::keys::{PROVIDER, PROVIDER_KEY};
use roadstead_planner::{Labels, Resources};
use serde::Deserialize;

/// The size and labels of a Node, or of a ClusterSummary, which has them at its top level.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSize {
    metadata: Metadata,
    status: Amounts,
    capacity: Resources,
    allocatable: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Amounts {
    capacity: Resources,
    allocatable: Resources,
}

/// All of a cluster's real nodes, cordoned and lost ones included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// The labels that have one value on all the nodes that have them.
    pub labels: Labels,
    /// The sum of their capacity.
    pub capacity: Resources,
    /// The sum of what they can give to pods.
    pub allocatable: Resources,
}

impl Summary {
    /// Sums up `nodes`, but for virtual ones.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeSize>) -> Self {
        let (mut summary, mut labels) = (Self::default(), BTreeMap::new());
        for node in nodes {
            if node.metadata.labels.get(PROVIDER_KEY).is_some_and(|provider| provider == PROVIDER) {
                continue;
            }
            [&node.capacity, &node.status.capacity].into_iter().for_each(|it| summary.capacity.add(it));
            [&node.allocatable, &node.status.allocatable].into_iter().for_each(|it| summary.allocatable.add(it));
            for (key, value) in &node.metadata.labels {
                labels.entry(key).or_insert(Some(value)).take_if(|agreed| *agreed != value);
            }
        }
        summary.labels = labels.into_iter().filter_map(|(key, value)| Some((key.clone(), value?.clone()))).collect();
        summary
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn real_nodes_are_summed_and_keep_the_labels_that_none_contradicts() {
        let node = |labels| json!({"metadata": {"labels": labels}, "status": {"capacity": {"cpu": "2"}}});
        let nodes: Vec<NodeSize> = serde_json::from_value(json!([
            node(json!({"region": "eu", "zone": "a", "gpu": "yes"})),
            node(json!({"region": "eu", "zone": "b"})),
            node(json!({"region": "eu", "zone": "a"})),
            node(json!({"region": "us", PROVIDER_KEY: PROVIDER})),
        ]))
        .unwrap();
        let summary = Summary::of(&nodes);
        assert_eq!(json!([summary.labels, summary.capacity]), json!([{"region": "eu", "gpu": "yes"}, {"cpu": "6"}]));
    }
}
