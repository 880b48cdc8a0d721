//! Writes a plan into a pod template, so that kube-scheduler carries it out.
//!
//! The scheduler spreads pods, which can strand a gang that fits: of pods of 2, 2 and 4 CPUs on two nodes of 4, it
//! puts the small ones apart. So each pod is held to its planned node. Every edit here only narrows or adds, and
//! touches only the fields that Kubernetes lets change on a suspended Job.

use std::collections::BTreeMap;

use roadstead_api::names;
use roadstead_ledger::pinning::pin_to_node;
use serde_json::{Value, json};

use super::{add_labels, extend_list, object_at};

/// What one pod template gains on admission.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub labels: Vec<(&'static str, String)>,
    /// From the flavors that the pods were given.
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub pin: Option<Pin>,
}

/// How pods reach their planned nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Pin {
    /// All of them go to this one.
    Node(String),
    /// Each is born gated, and given its node as the gate is lifted.
    Gate,
}

impl Placement {
    /// Edits a pod template, or a whole Pod.
    pub fn apply(&self, template: &mut Value) {
        add_labels(template, self.labels.iter().map(|(key, value)| (*key, value.as_str())));
        if !self.node_selector.is_empty() {
            let selector = object_at(template, &["spec", "nodeSelector"]);
            selector.extend(self.node_selector.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
        }
        extend_list(object_at(template, &["spec"]), "tolerations", self.tolerations.iter().cloned());
        match &self.pin {
            Some(Pin::Node(node)) => pin_to_node(template, node),
            Some(Pin::Gate) => {
                extend_list(object_at(template, &["spec"]), "schedulingGates", [json!({"name": names::PLACEMENT_GATE})])
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

    #[test]
    fn a_pin_narrows_every_alternative() {
        let zone = |name| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
        let mut template = json!({"spec": {"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b")]},
        }}}});
        pin_to_node(&mut template, "n1");
        let terms = template.pointer(TERMS).unwrap().as_array().unwrap();
        assert_eq!(terms.len(), 2);
        for (term, name) in terms.iter().zip(["a", "b"]) {
            assert_eq!(term["matchExpressions"], zone(name)["matchExpressions"]);
            assert_eq!(term["matchFields"], json!([{"key": "metadata.name", "operator": "In", "values": ["n1"]}]));
        }
    }

    #[test]
    fn a_placement_keeps_what_the_author_wrote_and_can_be_repeated() {
        let placement = Placement {
            labels: vec![("ours", "1".into())],
            node_selector: [("pool".into(), "spot".into())].into(),
            tolerations: vec![json!({"key": "spot"})],
            pin: Some(Pin::Gate),
        };
        let mut template = json!({
            "metadata": {"labels": {"theirs": "1"}},
            "spec": {"nodeSelector": {"os": "linux"}, "tolerations": [{"key": "gpu"}], "schedulingGates": [{"name": "x"}]},
        });
        placement.apply(&mut template);
        placement.apply(&mut template);
        let expected = json!({
            "metadata": {"labels": {"theirs": "1", "ours": "1"}},
            "spec": {
                "nodeSelector": {"os": "linux", "pool": "spot"},
                "tolerations": [{"key": "gpu"}, {"key": "spot"}],
                "schedulingGates": [{"name": "x"}, {"name": names::PLACEMENT_GATE}],
            },
        });
        assert_eq!(template, expected);
    }
}
