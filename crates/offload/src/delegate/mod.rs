//! Delegates: what is kept of each, whether it is a pod or a chaperon.

mod build;

use roadstead_api::admiralty::keys::{
    ALLOWED_ANNOTATION, POD_MISSING_SINCE_ANNOTATION, PREFIX, RESERVED_ANNOTATION, TARGET_ANNOTATION,
};
use roadstead_api::names::NODE_ANNOTATION;
use roadstead_planner::Labels;
use roadstead_runtime::{ObjectKey, Raw};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use self::build::Blueprint;
use crate::marks::Parent;
use crate::proxy::{Metadata, status};
use crate::target::Protocol;

/// On a delegate: the keys of the annotations that came from its proxy, separated by commas. The others go back.
const INHERITED_ANNOTATION: &str = "roadstead.dev/inherited-annotations";

/// One version of a delegate.
pub(crate) struct Delegate {
    pub(crate) key: ObjectKey,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) parent: Parent,
    /// The virtual node that it was made through. One that Admiralty made does not say.
    pub(crate) target: Option<String>,
    pub(crate) progress: Progress,
    pub(crate) is_deleting: bool,
    /// It is a chaperon whose pod has vanished.
    pub(crate) has_lost_its_pod: bool,
    /// It is held to the node that the ledger chose.
    pub(crate) is_pinned: bool,
    /// The UID of the chaperon that owns it, if it is a pod that Admiralty made.
    pub(crate) chaperon: Option<String>,
    /// The annotations that it was given in the target.
    pub(crate) gained: Labels,
    status: Option<Box<RawValue>>,
}

/// How far the target's scheduler has come.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Waiting,
    /// A chaperon has a node, and waits to be allowed.
    Reserved,
    /// With the target's own words.
    Unschedulable(String),
    Scheduled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

/// Whether an annotation is Roadstead's or Admiralty's, and so stays in its own cluster.
fn is_private(key: &str) -> bool {
    key.starts_with(PREFIX) || key.starts_with("roadstead.dev/") || key.starts_with("kubectl.kubernetes.io/last-")
}

impl Delegate {
    /// `None` if it has no parent marks.
    pub(crate) fn read(raw: &Raw, protocol: Protocol) -> Option<Self> {
        let Object { metadata, spec, status } = raw.parse().ok()?;
        let Metadata { labels, mut annotations, deletion_timestamp, owner_references, .. } = metadata;
        let has = |key: &str| annotations.contains_key(key);
        let is_chaperon = protocol == Protocol::Chaperon;
        let progress = if !is_chaperon && !spec.node_name.is_empty() {
            Progress::Scheduled
        } else {
            let status = status::parse(status.as_deref());
            let scheduled = status::condition(&status, "PodScheduled");
            match scheduled["status"].as_str() {
                Some("True") => Progress::Scheduled,
                // An earlier failure stays in the status until the pod is bound.
                _ if is_chaperon && has(RESERVED_ANNOTATION) && !has(ALLOWED_ANNOTATION) => Progress::Reserved,
                // One that is nominated waits only for the pods that it has preempted.
                Some("False") if status["nominatedNodeName"].is_null() => {
                    let words = scheduled["message"].as_str().or(scheduled["reason"].as_str());
                    Progress::Unschedulable(words.unwrap_or("its scheduler finds no node").to_owned())
                }
                _ => Progress::Waiting,
            }
        };
        let inherited = annotations.get(INHERITED_ANNOTATION).cloned().unwrap_or_default();
        Some(Self {
            key: raw.key().clone(),
            uid: raw.uid().to_owned(),
            resource_version: raw.resource_version().to_owned(),
            parent: Parent::read(raw.namespace(), &labels, &annotations)?,
            progress,
            is_deleting: deletion_timestamp.is_some(),
            has_lost_its_pod: is_chaperon && has(POD_MISSING_SINCE_ANNOTATION),
            is_pinned: has(NODE_ANNOTATION),
            chaperon: owner_references.into_iter().find(|owner| owner.kind == "PodChaperon").map(|owner| owner.uid),
            target: annotations.remove(TARGET_ANNOTATION),
            gained: annotations
                .into_iter()
                .filter(|(key, _)| !is_private(key) && !inherited.split(',').any(|it| it == key))
                .collect(),
            status,
        })
    }

    /// Its `status`, as an object.
    pub(crate) fn status(&self) -> Value {
        status::parse(self.status.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chaperon_is_scheduled_only_when_its_status_says_so() {
        let full = Progress::Unschedulable("full".to_owned());
        let cases = [
            (&[][..], None, Progress::Waiting),
            (&[RESERVED_ANNOTATION], None, Progress::Reserved),
            (&[RESERVED_ANNOTATION], Some("False"), Progress::Reserved),
            (&[RESERVED_ANNOTATION, ALLOWED_ANNOTATION], None, Progress::Waiting),
            (&[], Some("False"), full),
            (&[RESERVED_ANNOTATION, ALLOWED_ANNOTATION], Some("True"), Progress::Scheduled),
        ];
        for (flags, scheduled, expected) in cases {
            let mut metadata = json!({"annotations": Value::from_iter(flags.iter().map(|flag| (*flag, "true")))});
            Parent { cluster: "hub".into(), key: ObjectKey::new("n", "p"), uid: "1".into() }.mark(&mut metadata);
            let status = json!({"conditions": [{"type": "PodScheduled", "status": scheduled, "message": "full"}]});
            let raw = Raw::from_object(json!({"metadata": metadata, "status": status})).unwrap();
            assert_eq!(Delegate::read(&raw, Protocol::Chaperon).unwrap().progress, expected, "{flags:?} {scheduled:?}");
        }
    }
}
