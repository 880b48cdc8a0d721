//! What is kept of a proxy.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::admiralty::keys::{NO_PREFIX_ANNOTATION, PREFIX, SOURCE_POD_ANNOTATION, TARGET_ANNOTATION};
use roadstead_api::duration;
use roadstead_api::names::FAILOVER_AFTER_ANNOTATION;
use roadstead_fleet::follow::References;
use roadstead_planner::{Affinity, Labels, PodAffinityTerm};
use roadstead_runtime::{ObjectKey, ObjectRef, ParseError, Raw, Resource};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The taints of a node that is lost.
const LOST_NODE: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// One version of a proxy.
#[derive(Clone, Debug)]
pub struct Proxy {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// Its UID.
    pub uid: String,
    /// Its labels.
    pub labels: Labels,
    /// The pattern of the labels that its delegate has unchanged.
    pub no_prefix: Option<String>,
    /// The virtual node that it is bound to.
    pub node: Option<String>,
    /// The virtual node of the target that it is bound to or is being tried on. It is stored before anything is made.
    pub target: Option<String>,
    /// Whether it is being deleted. It stays until its delegate has stopped.
    pub is_deleting: bool,
    /// Whether it has succeeded or failed.
    pub is_finished: bool,
    /// The ConfigMaps and Secrets that it names.
    pub references: References,
    pub(crate) resource_version: String,
    pub(crate) created: Timestamp,
    pub(crate) priority: i64,
    pub(crate) owner: Option<Owner>,
    pub(crate) finalizers: Vec<String>,
    /// Without the saved manifest.
    pub(crate) annotations: Labels,
    /// It was deleted with a grace period, which only its kubelet would end.
    pub(crate) has_grace: bool,
    pub(crate) is_gated: bool,
    /// The tolerations that it should have, unless it has them.
    pub(crate) due_tolerations: Option<Value>,
    pub(crate) anti_affinity: Vec<PodAffinityTerm>,
    pub(crate) containers: Vec<String>,
    pub(crate) readiness_gates: Vec<String>,
    status: Option<Box<RawValue>>,
    /// The whole pod, kept only until it is bound.
    pub(crate) unbound: Option<Raw>,
}

/// An entry of `ownerReferences`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub(crate) kind: String,
    pub(crate) uid: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Value,
    status: Option<Box<RawValue>>,
}

/// The metadata of a proxy or a delegate.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) owner_references: Vec<Owner>,
    creation_timestamp: Timestamp,
    deletion_grace_period_seconds: i64,
    finalizers: Vec<String>,
}

#[derive(Deserialize)]
struct Phase<'a> {
    phase: &'a str,
}

impl Proxy {
    /// Reads a pod.
    pub fn read(raw: &Raw) -> Result<Self, ParseError> {
        let Pod { mut metadata, spec, status } = raw.parse()?;
        let node = spec["nodeName"].as_str().map(str::to_owned);
        let phase = status.as_ref().and_then(|status| serde_json::from_str::<Phase>(status.get()).ok());
        let texts = |list: &str, field: &str| -> Vec<String> {
            let entries = spec[list].as_array().into_iter().flatten();
            entries.filter_map(|entry| Some(entry[field].as_str()?.to_owned())).collect()
        };
        metadata.annotations.remove(SOURCE_POD_ANNOTATION);
        Ok(Self {
            key: raw.key().clone(),
            uid: raw.uid().to_owned(),
            labels: metadata.labels,
            no_prefix: metadata.annotations.remove(NO_PREFIX_ANNOTATION),
            target: node.clone().or(metadata.annotations.remove(TARGET_ANNOTATION)),
            unbound: node.is_none().then(|| raw.clone()),
            node,
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_finished: phase.is_some_and(|it| matches!(it.phase, "Succeeded" | "Failed")),
            references: References::of_pod_specs([&spec]),
            resource_version: raw.resource_version().to_owned(),
            created: metadata.creation_timestamp,
            priority: spec["priority"].as_i64().unwrap_or(0),
            owner: metadata.owner_references.into_iter().find(|owner| owner.controller),
            finalizers: metadata.finalizers,
            annotations: metadata.annotations,
            has_grace: metadata.deletion_grace_period_seconds > 0,
            is_gated: !texts("schedulingGates", "name").is_empty(),
            due_tolerations: Some(outlasting(&spec["tolerations"]).into()).filter(|due| *due != spec["tolerations"]),
            anti_affinity: Affinity::deserialize(&spec["affinity"]).unwrap_or_default().pod_anti_affinity.required,
            containers: ["initContainers", "containers", "ephemeralContainers"].map(|it| texts(it, "name")).concat(),
            readiness_gates: texts("readinessGates", "conditionType"),
            status,
        })
    }

    /// What its Events are about.
    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(&Resource::PODS, &self.key, &self.uid)
    }

    /// Its `status`, as an object.
    pub(crate) fn status(&self) -> Value {
        super::status::parse(self.status.as_deref())
    }

    /// Its target, while it counts as running there.
    pub(crate) fn live_target(&self) -> Option<&str> {
        self.target.as_deref().filter(|_| !self.is_deleting && !self.is_finished)
    }

    /// Whether a finalizer of ours keeps it.
    pub(crate) fn is_guarded(&self) -> bool {
        self.finalizers.iter().any(|name| name.starts_with(PREFIX))
    }

    /// Whether its target still has to be cleared of it.
    pub(crate) fn needs(&self, node: &str) -> bool {
        self.target.as_deref() == Some(node) && (!self.is_deleting || self.is_guarded())
    }

    /// How long its target may be lost before it is given up, though its delegate may still run. `None` is for ever.
    ///
    /// Unless the pod says otherwise, a ReplicaSet's pod is given up, since its replicas are alike. So is one that is
    /// being deleted anyway, but for a StatefulSet's, whose successor would have the same identity.
    pub(crate) fn patience(&self, usual: Duration) -> Option<Duration> {
        if let Some(stated) = self.annotations.get(FAILOVER_AFTER_ANNOTATION) {
            return duration::parse(stated).ok();
        }
        match self.owner.as_ref().map(|owner| owner.kind.as_str()) {
            Some("ReplicaSet") => Some(usual),
            Some("StatefulSet") if !self.is_finished => None,
            _ => self.is_deleting.then_some(usual),
        }
    }
}

/// `tolerations`, with those of a lost node made to last.
///
/// Kubernetes would evict every pod of a lost target after five minutes, or of every target while Roadstead is down,
/// and their Jobs would start them again beside delegates that still run.
fn outlasting(tolerations: &Value) -> Vec<Value> {
    let mut tolerations = tolerations.as_array().cloned().unwrap_or_default();
    for key in LOST_NODE {
        let lasting = json!({"key": key, "operator": "Exists", "effect": "NoExecute"});
        for toleration in tolerations.iter_mut().filter(|it| it["key"] == key).filter_map(Value::as_object_mut) {
            toleration.remove("tolerationSeconds");
        }
        if !tolerations.contains(&lasting) {
            tolerations.push(lasting);
        }
    }
    tolerations
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_could_run_twice_is_given_up_only_if_its_owner_allows() {
        let cases = [
            ("ReplicaSet", false, None, Some(60)),
            ("Job", false, None, None),
            ("Job", false, Some("5m"), Some(300)),
            ("Job", true, None, Some(60)),
            ("StatefulSet", true, None, None),
            ("StatefulSet", true, Some("10s"), Some(10)),
        ];
        for (kind, is_deleting, stated, expected) in cases {
            let metadata = json!({
                "ownerReferences": [{"kind": kind, "controller": true}],
                "deletionTimestamp": is_deleting.then_some(Timestamp::UNIX_EPOCH),
                "annotations": Labels::from_iter(stated.map(|it: &str| (FAILOVER_AFTER_ANNOTATION.into(), it.into()))),
            });
            let proxy = Proxy::read(&Raw::from_object(json!({"metadata": metadata})).unwrap()).unwrap();
            assert_eq!(proxy.patience(Duration::from_secs(60)), expected.map(Duration::from_secs), "{metadata}");
        }
    }
}
