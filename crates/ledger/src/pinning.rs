//! Holds pods to the nodes that were planned for them, since kube-scheduler and not the planner binds them.
//!
//! Pods and templates stay JSON, so that fields which this build does not know survive. Every edit only narrows or
//! adds, which is all that Kubernetes allows on a suspended Job or a gated pod.

use roadstead_api::names::NODE_ANNOTATION;
use roadstead_fleet::{Cluster, hold};
use roadstead_runtime::{ApiError, ObjectKey, Resource};
use serde_json::{Map, Value, json};

use crate::Ledger;

impl Ledger {
    /// Takes `gate` off the pod with this key and UID. Given a node, it pins the pod there and lets it past the taint
    /// that guards reserved room. The tenant is called from within.
    pub async fn lift_gate(
        &self,
        cluster: &Cluster,
        (key, uid): (&ObjectKey, &str),
        gate: &str,
        node: Option<&str>,
    ) -> Result<(), ApiError> {
        let Some(connection) = cluster.connection() else { return Ok(()) };
        let Some(raw) = connection.get_opt(&Resource::PODS, key).await? else { return Ok(()) };
        let current: Value = raw.parse()?;
        let spec = &current["spec"];
        let gates = spec["schedulingGates"].as_array().into_iter().flatten();
        let (ours, others): (Vec<_>, Vec<_>) = gates.partition(|it| it["name"] == gate);
        if raw.uid() != uid || ours.is_empty() {
            self.assume_pod(cluster.name().as_str(), &raw);
            return Ok(());
        }
        let mut patch = json!({
            "metadata": {"resourceVersion": raw.resource_version(), "annotations": {NODE_ANNOTATION: node}},
            "spec": {"schedulingGates": others, "affinity": spec["affinity"], "tolerations": spec["tolerations"]},
        });
        if let Some(node) = node {
            pin_to_node(&mut patch, node);
            extend_list(object_at(&mut patch, &["spec"]), "tolerations", [hold::toleration(self.fleet.hub_id())]);
        }
        self.assume_pod(cluster.name().as_str(), &connection.merge_patch(&Resource::PODS, key, patch).await?);
        Ok(())
    }
}

/// Narrows a pod or a template to one node.
pub fn pin_to_node(template: &mut Value, node: &str) {
    require_of_nodes(template, "matchFields", &json!({"key": "metadata.name", "operator": "In", "values": [node]}));
}

/// Adds a requirement to the required node affinity. Its terms are alternatives, so each of them gets it.
pub fn require_of_nodes(template: &mut Value, list: &str, requirement: &Value) {
    let required =
        object_at(template, &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]);
    let given = required.get("nodeSelectorTerms").and_then(Value::as_array).filter(|terms| !terms.is_empty());
    let mut terms = given.cloned().unwrap_or_else(|| vec![json!({})]);
    for term in &mut terms {
        extend_list(object_at(term, &[]), list, [requirement.clone()]);
    }
    required.insert("nodeSelectorTerms".to_owned(), Value::Array(terms));
}

/// The object at `path` below `value`. Whatever stands in the way is replaced, `null` above all.
pub fn object_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path) {
        (Value::Object(object), []) => object,
        (Value::Object(object), [key, rest @ ..]) => object_at(object.entry(*key).or_insert(Value::Null), rest),
        (other, _) => {
            *other = Value::Object(Map::new());
            object_at(other, path)
        }
    }
}

/// Adds to the list `key` of `object` those of `entries` that it lacks.
pub fn extend_list(object: &mut Map<String, Value>, key: &str, entries: impl IntoIterator<Item = Value>) {
    let mut list = object.get(key).and_then(Value::as_array).cloned().unwrap_or_default();
    for entry in entries {
        if !list.contains(&entry) {
            list.push(entry);
        }
    }
    if !list.is_empty() {
        object.insert(key.to_owned(), Value::Array(list));
    }
}
