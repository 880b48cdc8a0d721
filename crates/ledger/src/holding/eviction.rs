//! Empties a node for maintenance, as `kubectl drain` would: through the Eviction API, which honours disruption budgets.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use roadstead_runtime::{ApiError, Connection, Raw, Resource, Scope};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::PodPhase;

/// Shorter than the pause that a disruption budget asks for, so that its answer comes back instead of being waited out.
const DEADLINE: Duration = Duration::from_secs(5);
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: BTreeMap<String, IgnoredAny>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: PodPhase,
}

impl Pod {
    /// A DaemonSet's pod or a static one would only come back.
    fn must_be_evicted(&self) -> bool {
        let Metadata { annotations, owner_references, deletion_timestamp } = &self.metadata;
        let is_daemon = owner_references.iter().any(|owner| owner.controller && owner.kind == "DaemonSet");
        let is_going = deletion_timestamp.is_some() || self.status.phase.is_finished();
        !(is_daemon || is_going || annotations.contains_key(MIRROR_ANNOTATION))
    }
}

/// Evicts the pods on `node`, but for those that `gives_way` by other means. Returns what kept one from going.
pub(super) async fn empty(
    connection: &Connection,
    node: &str,
    gives_way: impl Fn(&Raw) -> bool,
) -> Result<Option<String>, ApiError> {
    let pods = connection.list(&Scope::all(Resource::PODS).with_fields(format!("spec.nodeName={node}"))).await?;
    let pods = pods.iter().filter(|pod| pod.parse().is_ok_and(|it: Pod| it.must_be_evicted()) && !gives_way(pod));
    let connection = connection.with_deadline(DEADLINE);
    let outcomes = join_all(pods.map(async |pod| (pod, evict(&connection, pod).await))).await;
    let obstacle = |(pod, outcome): (&Raw, Result<(), ApiError>)| {
        Some(format!("pod `{}` cannot be evicted from node `{node}`: {}", pod.key(), outcome.err()?.message()))
    };
    Ok(outcomes.into_iter().find_map(obstacle))
}

async fn evict(connection: &Connection, pod: &Raw) -> Result<(), ApiError> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace(), "name": pod.name()},
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    match connection.post_json::<IgnoredAny>(&(Resource::PODS.object_path(pod.key())? + "/eviction"), eviction).await {
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
        evicted => evicted.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn daemons_static_pods_and_those_that_are_going_are_left() {
        let owned_by = |kind| json!({"metadata": {"ownerReferences": [{"kind": kind, "controller": true}]}});
        for (pod, expected) in [
            (json!({}), true),
            (owned_by("ReplicaSet"), true),
            (owned_by("DaemonSet"), false),
            (json!({"metadata": {"annotations": {MIRROR_ANNOTATION: "1"}}}), false),
            (json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}), false),
            (json!({"status": {"phase": "Succeeded"}}), false),
        ] {
            assert_eq!(Pod::deserialize(&pod).unwrap().must_be_evicted(), expected, "{pod}");
        }
    }
}
