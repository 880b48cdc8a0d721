//! The marks by which a hub keeps reserved room from pods that it does not queue: a taint, and placeholder pods.
//!
//! Both carry the hub's identity, so hubs that share a member leave each other's alone. What to hold, and when, is the
//! ledger's business.

use k8s_openapi::api::core::v1::{Node, Taint};
use roadstead_api::names::{
    NODE_ANNOTATION, PART_OF_LABEL, PART_OF_VALUE, PLACEHOLDER_LABEL, PLACEHOLDER_PRIORITY_CLASS, RESERVED_TAINT,
    SLOT_ANNOTATION,
};
use roadstead_planner::{PODS, Resources, quantity};
use roadstead_runtime::{ApiError, Connection, ObjectKey, Raw, Resource, Rights, Scope};
use serde_json::{Map, Value, json};

/// The image of placeholders, unless another is chosen. Most nodes have it already.
pub const DEFAULT_PLACEHOLDER_IMAGE: &str = "registry.k8s.io/pause:3.10";

/// The highest that Kubernetes allows a class that is not its own.
const PLACEHOLDER_PRIORITY: i32 = 1_000_000_000;
const NO_SCHEDULE: &str = "NoSchedule";

/// What it takes to hold room and to empty nodes, beyond the rights to run jobs.
pub fn rights() -> Rights {
    Rights::new().allow(&Resource::NODES, &["patch"]).allow_subresource(&Resource::PODS, "eviction", &["create"])
}

/// Lets a pod past this hub's taint, and no other hub's.
pub fn toleration(hub_id: &str) -> Value {
    json!({"key": RESERVED_TAINT, "operator": "Equal", "value": hub_id, "effect": NO_SCHEDULE})
}

/// The PriorityClass of placeholders. Hubs that share a cluster share it.
pub fn priority_class() -> Value {
    json!({
        "apiVersion": Resource::PRIORITY_CLASSES.api_version(),
        "kind": Resource::PRIORITY_CLASSES.kind,
        "metadata": {"name": PLACEHOLDER_PRIORITY_CLASS, "labels": {PART_OF_LABEL: PART_OF_VALUE}},
        "description": "For the pods with which Roadstead holds reserved room.",
        "value": PLACEHOLDER_PRIORITY,
        "preemptionPolicy": "Never",
    })
}

/// A pod that takes `requests` on some node and does nothing. It meets the restricted Pod Security Standard.
///
/// The caller pins it to `node`. It goes through the scheduler, so it is bound only once the room is really free.
pub fn placeholder(hub_id: &str, image: &str, node: &str, requests: &Resources) -> Value {
    let amounts = requests.iter().filter(|(name, _)| *name != PODS);
    let amounts: Map<_, _> =
        amounts.map(|(name, amount)| (name.into(), quantity::format(name, amount).into())).collect();
    json!({
        "metadata": {
            "generateName": "reserved-",
            "labels": {PLACEHOLDER_LABEL: hub_id, PART_OF_LABEL: PART_OF_VALUE},
            "annotations": {NODE_ANNOTATION: node, SLOT_ANNOTATION: requests.to_string()},
        },
        "spec": {
            "priorityClassName": PLACEHOLDER_PRIORITY_CLASS,
            "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "pause",
                "image": image,
                // Devices and huge pages must have limits, and a ResourceQuota may ask for the others.
                "resources": {"requests": amounts, "limits": amounts},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

/// Puts this hub's taint on a node or takes it off. Returns the node as it then is, unless it is gone.
///
/// A node can have one taint of a key and effect, so while another hub's is there this one is not added.
pub async fn set_taint(
    connection: &Connection,
    hub_id: &str,
    node: &str,
    is_wanted: bool,
) -> Result<Option<Raw>, ApiError> {
    let key = ObjectKey::cluster(node);
    loop {
        let Some(raw) = connection.get_opt(&Resource::NODES, &key).await? else { return Ok(None) };
        let before = taints_of(&raw)?;
        let mut taints = before.clone();
        if !is_wanted {
            taints.retain(|taint| !is_ours(taint, hub_id));
        } else if !taints.iter().any(|taint| taint.key == RESERVED_TAINT && taint.effect == NO_SCHEDULE) {
            let (key, value, effect) = (RESERVED_TAINT.to_owned(), Some(hub_id.to_owned()), NO_SCHEDULE.to_owned());
            taints.push(Taint { key, value, effect, time_added: None });
        }
        if taints == before {
            return Ok(Some(raw));
        }
        let patch = json!({"metadata": {"resourceVersion": raw.resource_version()}, "spec": {"taints": taints}});
        match connection.merge_patch(&Resource::NODES, &key, patch).await {
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            written => return written.map(Some),
        }
    }
}

/// Whether a member has neither a taint nor a placeholder of this hub. It is asked, since a watch may lag.
pub(crate) async fn is_released(member: &Connection, hub_id: &str) -> Result<bool, ApiError> {
    let placeholders = Scope::all(Resource::PODS).in_namespace(member.default_namespace()).metadata_only();
    if !member.list(&placeholders.with_labels(format!("{PLACEHOLDER_LABEL}={hub_id}"))).await?.is_empty() {
        return Ok(false);
    }
    for node in member.list(&Scope::all(Resource::NODES)).await? {
        if taints_of(&node)?.iter().any(|taint| is_ours(taint, hub_id)) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn taints_of(node: &Raw) -> Result<Vec<Taint>, ApiError> {
    Ok(node.parse::<Node>()?.spec.and_then(|spec| spec.taints).unwrap_or_default())
}

fn is_ours(taint: &Taint, hub_id: &str) -> bool {
    taint.key == RESERVED_TAINT && taint.value.as_deref() == Some(hub_id)
}
