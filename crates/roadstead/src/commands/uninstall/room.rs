//! What keeps pods from running in the hub or a member: reservations' taints and placeholders, and scheduling gates.
//!
//! Several hubs may share a cluster, and a hub may be another's member, so each mark is checked for whose it is.

use std::collections::HashMap;

use anyhow::Result;
use roadstead_api::names::{
    HUB_LABEL, JOB_UID_LABEL, PLACEHOLDER_LABEL, PLACEMENT_GATE, RESERVATION_GATE, RESERVED_TAINT,
};
use roadstead_runtime::{Resource, Rights, Scope};
use serde_json::{Value, json};

use super::Removal;
use super::cleaner::{Change, Cleaner, Step, is_deleting, items, label, text};
use crate::component::Component;

pub(super) fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow(&Resource::PODS, &["delete"])
        .within(namespace)
        .allow(&Resource::NODES, &["get", "list", "patch"])
        .allow(&Resource::PODS, &["get", "list", "patch"])
        .allow(&Resource::CONFIG_MAPS, &["list"])
}

/// `namespace` is where the hub keeps its placeholders in this cluster.
pub(super) async fn release(cluster: &Cleaner<'_>, removal: &Removal, hub_id: &str, namespace: &str) -> Result<()> {
    let mut gates = Vec::from_iter(removal.takes(Component::Queue).then_some(PLACEMENT_GATE));
    if removal.takes_fleet() {
        gates.push(RESERVATION_GATE);
        let nodes = cluster.list(&Scope::all(Resource::NODES)).await?;
        cluster.change(&Resource::NODES, &nodes, |node| untaint(node, hub_id)).await;
        let placeholders = Scope::all(Resource::PODS).in_namespace(namespace).metadata_only();
        let placeholders = placeholders.with_labels(format!("{PLACEHOLDER_LABEL}={hub_id}"));
        cluster.clean(&placeholders, |pod| (!is_deleting(pod)).then_some(Step::DELETE)).await;
    }
    if gates.is_empty() {
        return Ok(());
    }

    // Pods first: an anchor is made before its job's pods, so none of these lacks its own.
    let unbound = cluster.list(&Scope::all(Resource::PODS).with_fields("spec.nodeName=")).await?;
    let anchors = Scope::all(Resource::CONFIG_MAPS).with_labels(format!("{HUB_LABEL},{JOB_UID_LABEL}"));
    let anchors = cluster.list(&anchors.metadata_only()).await?;
    let hubs = anchors.iter().filter_map(|anchor| label(anchor, JOB_UID_LABEL).zip(label(anchor, HUB_LABEL))).collect();
    let is_ours = |pod: &Value| hub_of(pod, &hubs).map_or(cluster.is_hub(), |hub| hub == hub_id);
    cluster.change(&Resource::PODS, &unbound, |pod| ungate(pod, &gates).filter(|_| is_ours(pod))).await;
    Ok(())
}

/// The hub that sent a pod to this cluster, given the hub of each job that has an anchor here.
fn hub_of<'a>(pod: &'a Value, hubs: &HashMap<&str, &'a str>) -> Option<&'a str> {
    label(pod, HUB_LABEL).or_else(|| hubs.get(label(pod, JOB_UID_LABEL)?).copied())
}

fn untaint(node: &Value, hub_id: &str) -> Option<Step> {
    let is_ours = |taint: &&Value| taint["key"] == RESERVED_TAINT && taint["value"] == hub_id;
    let (ours, others): (Vec<_>, Vec<_>) = items(&node["spec"]["taints"]).iter().partition(is_ours);
    let change = Change::Patch(json!({"spec": {"taints": others}}));
    (!ours.is_empty()).then_some(Step { change, says: "Removed the reservation's taint from" })
}

fn ungate(pod: &Value, gates: &[&str]) -> Option<Step> {
    let is_ours = |gate: &&Value| gates.contains(&text(&gate["name"]));
    let (ours, others): (Vec<_>, Vec<_>) = items(&pod["spec"]["schedulingGates"]).iter().partition(is_ours);
    let change = Change::Patch(json!({"spec": {"schedulingGates": others}}));
    (!ours.is_empty()).then_some(Step { change, says: "Lifted the scheduling gate of" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_peoples_taints_and_gates_stay() {
        let (theirs, ours) =
            (json!({"key": RESERVED_TAINT, "value": "b"}), json!({"key": RESERVED_TAINT, "value": "a"}));
        let untainted = untaint(&json!({"spec": {"taints": [{"key": "gpu"}, ours]}}), "a").unwrap();
        assert_eq!(untainted.change, Change::Patch(json!({"spec": {"taints": [{"key": "gpu"}]}})));
        assert_eq!(untaint(&json!({"spec": {"taints": [theirs]}}), "a"), None);

        let pod = json!({"spec": {"schedulingGates": [{"name": PLACEMENT_GATE}, {"name": "other"}]}});
        let ungated = ungate(&pod, &[PLACEMENT_GATE]).unwrap();
        assert_eq!(ungated.change, Change::Patch(json!({"spec": {"schedulingGates": [{"name": "other"}]}})));
        assert_eq!(ungate(&pod, &[RESERVATION_GATE]), None);
    }

    #[test]
    fn a_pod_is_known_by_its_label_or_by_its_jobs_anchor() {
        let hubs = HashMap::from([("job", "b")]);
        for (labels, expected) in [
            (json!({HUB_LABEL: "a", JOB_UID_LABEL: "job"}), Some("a")),
            (json!({JOB_UID_LABEL: "job"}), Some("b")),
            (json!({JOB_UID_LABEL: "local"}), None),
            (Value::Null, None),
        ] {
            assert_eq!(hub_of(&json!({"metadata": {"labels": labels}}), &hubs), expected, "{labels}");
        }
    }
}
