//! Writes a plan into a pod template, so that kube-scheduler carries it out.
//!
//! The scheduler spreads pods, which can strand a gang that fits: of pods of 2, 2 and 4 CPUs on two nodes of 4, it
//! puts the small ones apart. So each pod is held to its planned node. Every edit here only narrows or adds, and
//! touches only the fields that Kubernetes lets change on a suspended Job.

use std::collections::BTreeMap;

use roadstead_api::names;
use roadstead_ledger::pinning::pin_to_node;
use serde::{Deserialize, Serialize};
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

/// The fields of a pod spec that admission edits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Scheduling {
    #[serde(skip_serializing_if = "Value::is_null")]
    node_selector: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    affinity: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    tolerations: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    scheduling_gates: Value,
}

/// Puts back what a template said before admission.
pub(crate) fn unpin(template: &mut Value, original: Option<&Value>) {
    let ours = [names::JOB_UID_LABEL, names::ATTEMPT_LABEL, names::POD_SET_LABEL];
    object_at(template, &["metadata", "labels"]).retain(|key, _| !ours.contains(&key.as_str()));
    let spec = object_at(template, &["spec"]);
    for field in ["nodeSelector", "affinity", "tolerations", "schedulingGates"] {
        match original.and_then(|original| original.get(field)) {
            Some(value) => spec.insert(field.to_owned(), value.clone()),
            None => spec.remove(field),
        };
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

    #[test]
    fn unpinning_undoes_every_placement() {
        let written = json!({
            "metadata": {"labels": {"app": "a"}},
            "spec": {"containers": [{"name": "a"}], "nodeSelector": {"os": "linux"}, "affinity": {"podAffinity": {}}},
        });
        let original = json!(Scheduling::deserialize(&written["spec"]).unwrap());
        for pin in [Pin::Node("n1".into()), Pin::Gate] {
            let mut template = written.clone();
            Placement {
                labels: vec![(names::JOB_UID_LABEL, "u".into())],
                node_selector: [("pool".into(), "spot".into())].into(),
                tolerations: vec![json!({"key": "spot"})],
                pin: Some(pin),
            }
            .apply(&mut template);
            assert_ne!(template, written);
            unpin(&mut template, Some(&original));
            assert_eq!(template, written);
        }
    }
}
