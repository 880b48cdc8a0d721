//! What is kept of a proxy.

use roadstead_api::admiralty::keys::{NO_PREFIX_ANNOTATION, TARGET_ANNOTATION};
use roadstead_fleet::follow::References;
use roadstead_planner::Labels;
use roadstead_runtime::{ObjectKey, ObjectRef, ParseError, Raw, Resource};
use serde::Deserialize;
use serde_json::Value;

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
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Value,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: Labels,
    annotations: Labels,
    deletion_timestamp: Option<jiff::Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Proxy {
    /// Reads a pod.
    pub fn read(raw: &Raw) -> Result<Self, ParseError> {
        let Pod { mut metadata, spec, status } = raw.parse()?;
        let node = spec["nodeName"].as_str().map(str::to_owned);
        Ok(Self {
            key: raw.key().clone(),
            uid: raw.uid().to_owned(),
            labels: metadata.labels,
            no_prefix: metadata.annotations.remove(NO_PREFIX_ANNOTATION),
            target: node.clone().or_else(|| metadata.annotations.remove(TARGET_ANNOTATION)),
            node,
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            references: References::of_pod_specs([&spec]),
        })
    }

    /// What its Events are about.
    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(&Resource::PODS, &self.key, &self.uid)
    }
}
