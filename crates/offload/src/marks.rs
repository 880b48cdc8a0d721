//! Parent marks: how an object in a target names the object in the source that it stands for.

use roadstead_api::admiralty::keys::{
    PARENT_CLUSTER_LABEL, PARENT_NAME_ANNOTATION, PARENT_NAMESPACE_ANNOTATION, PARENT_UID_LABEL,
};
use roadstead_planner::Labels;
use roadstead_runtime::{ObjectKey, Raw};
use serde::Deserialize;
use serde_json::Value;

/// The object in the source that an object in a target stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    /// The name of the source. Admiralty leaves it empty unless it is given one.
    pub cluster: String,
    /// Its namespace and name.
    pub key: ObjectKey,
    /// Its UID.
    pub uid: String,
}

impl Parent {
    /// Reads the marks of an object in a target.
    pub fn of(child: &Raw) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            labels: Labels,
            annotations: Labels,
        }
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let Metadata { labels, annotations } = child.parse::<Object>().ok()?.metadata;
        Self::read(child.namespace(), &labels, &annotations)
    }

    /// Like [`of`](Self::of), for an object that is parsed already.
    ///
    /// A parent is always in its child's namespace, so a mark that says otherwise is not believed.
    pub fn read(namespace: &str, labels: &Labels, annotations: &Labels) -> Option<Self> {
        // Admiralty v0.9 has the name in a label.
        let name = annotations.get(PARENT_NAME_ANNOTATION).or_else(|| labels.get(PARENT_NAME_ANNOTATION))?;
        Some(Self {
            cluster: labels.get(PARENT_CLUSTER_LABEL).cloned().unwrap_or_default(),
            key: ObjectKey::new(namespace, name),
            uid: labels.get(PARENT_UID_LABEL)?.clone(),
        })
    }

    /// Adds the marks to an object's `metadata`, which must be an object or null.
    pub fn mark(&self, metadata: &mut Value) {
        metadata["labels"][PARENT_UID_LABEL] = self.uid.as_str().into();
        metadata["labels"][PARENT_CLUSTER_LABEL] = self.cluster.as_str().into();
        metadata["annotations"][PARENT_NAME_ANNOTATION] = self.key.name.as_str().into();
        metadata["annotations"][PARENT_NAMESPACE_ANNOTATION] = self.key.namespace.as_str().into();
    }
}

/// Selects the objects that the source called `cluster_name` has made, and those of sources that have no name.
///
/// One of the latter is ours only while its parent's UID is found here, and so must never be swept as an orphan.
pub fn selector(cluster_name: &str) -> String {
    format!("{PARENT_CLUSTER_LABEL} in ({cluster_name},)")
}
