//! Anchors: what makes clean-up across clusters Kubernetes' own job.
//!
//! An owner reference cannot cross clusters. So each attempt of a job has, on its member, a ConfigMap that owns all
//! that was created for it there. The anchor is made before anything else and deleted in the foreground, so while
//! anything of the attempt exists, its anchor does. It names its job, so an orphan can be recognised after any crash.

mod index;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use roadstead_api::names::{ATTEMPT_LABEL, HUB_LABEL, JOB_UID_LABEL};
use roadstead_planner::ClusterName;
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Raw, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::index::Anchors;
use crate::Cluster;

/// Tells an anchor from a job's own ConfigMaps, which carry its other labels too.
const ANCHOR_LABEL: &str = "roadstead.dev/anchor";

/// The attempt that an anchor stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnchorSpec {
    /// The UID of the job on the hub.
    pub job_uid: String,
    /// The API group of its kind.
    pub job_group: String,
    /// The plural of its kind.
    pub job_plural: String,
    /// Its name. Its namespace is the anchor's.
    pub job_name: String,
    /// Which of its admissions this is.
    pub attempt: u32,
}

/// An anchor on a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Anchor {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// What it stands for.
    pub spec: AnchorSpec,
    /// Whether it waits only for what it owns to go.
    pub is_deleting: bool,
}

/// Why an anchor could not be made or deleted.
#[derive(Debug, thiserror::Error)]
pub enum AnchorError {
    /// The cluster is the hub, or has no credentials that work.
    #[error("`{cluster}` is not a connected member")]
    NotConnected {
        /// The cluster.
        cluster: ClusterName,
    },
    /// The member takes nothing new.
    #[error("`{cluster}` is leaving the fleet")]
    Leaving {
        /// The member.
        cluster: ClusterName,
    },
    /// The attempt is being removed, so anything created for it would be deleted.
    #[error("anchor `{key}` is being deleted")]
    Deleting {
        /// The anchor.
        key: ObjectKey,
    },
    /// Something else has the anchor's name.
    #[error("ConfigMap `{key}` exists on the member and is not this job's anchor; delete it")]
    NameTaken {
        /// The ConfigMap.
        key: ObjectKey,
    },
    /// A call to the member failed.
    #[error("cannot write anchor `{key}`")]
    Api {
        /// The anchor.
        key: ObjectKey,
        /// The failure.
        source: ApiError,
    },
}

impl AnchorError {
    /// Whether the same attempt on the same member will never succeed.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::NotConnected { .. } => false,
            Self::Leaving { .. } | Self::Deleting { .. } | Self::NameTaken { .. } => true,
            Self::Api { source, .. } => source.is_refusal(),
        }
    }
}

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    data: JobReference,
}

#[derive(Serialize, Deserialize)]
struct JobReference {
    group: String,
    resource: String,
    name: String,
}

impl Anchor {
    /// Makes the anchor of an attempt, or finds the one that was made before.
    pub async fn ensure(cluster: &Cluster, namespace: &str, spec: AnchorSpec) -> Result<Self, AnchorError> {
        let anchors = index_of(cluster)?;
        let _creating = anchors.creating().await;
        if cluster.is_leaving() {
            return Err(AnchorError::Leaving { cluster: cluster.name().clone() });
        }
        let key = ObjectKey::new(namespace, format!("roadstead-{}-{}", spec.job_uid, spec.attempt));
        let anchor = match anchors.get(&key) {
            Some(known) => Some(known),
            None => {
                let failed = |source| AnchorError::Api { key: key.clone(), source };
                let member = anchors.connection();
                let manifest = manifest(&key, &spec, anchors.hub_id());
                let stored = match member.create(&Resource::CONFIG_MAPS, namespace, manifest).await {
                    Err(error) if error.is_already_exists() => member.get(&Resource::CONFIG_MAPS, &key).await,
                    created => created,
                };
                let stored = stored.map_err(failed)?;
                Self::read(&stored, anchors.hub_id()).inspect(|_| anchors.assume(&stored))
            }
        };
        match anchor.filter(|anchor| anchor.spec == spec) {
            None => Err(AnchorError::NameTaken { key }),
            Some(anchor) if anchor.is_deleting => Err(AnchorError::Deleting { key }),
            Some(anchor) => Ok(anchor),
        }
    }

    /// What an object carries to be deleted with this anchor, and to hold the anchor until it is gone itself.
    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".to_owned(),
            kind: "ConfigMap".to_owned(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            block_owner_deletion: Some(true),
            controller: None,
        }
    }

    /// Starts to delete the anchor and all that it owns. It is no error if it is gone already.
    pub async fn delete(&self, cluster: &Cluster) -> Result<(), AnchorError> {
        let (anchors, key) = (index_of(cluster)?, self.key());
        let member = anchors.connection();
        let deleted = member.delete(&Resource::CONFIG_MAPS, &key, Some(&self.uid), Propagation::Foreground).await;
        deleted.map_err(|source| AnchorError::Api { key: key.clone(), source })?;
        anchors.assume_deleting(self);
        Ok(())
    }

    fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    /// `None` if the ConfigMap is not an anchor of the hub `hub_id`.
    fn read(config_map: &Raw, hub_id: &str) -> Option<Self> {
        let Stored { metadata, data } = config_map.parse().ok()?;
        let labels = metadata.labels.filter(|labels| labels.get(HUB_LABEL).is_some_and(|hub| hub == hub_id))?;
        labels.get(ANCHOR_LABEL)?;
        Some(Self {
            namespace: metadata.namespace?,
            name: metadata.name?,
            uid: metadata.uid?,
            spec: AnchorSpec {
                job_uid: labels.get(JOB_UID_LABEL)?.clone(),
                job_group: data.group,
                job_plural: data.resource,
                job_name: data.name,
                attempt: labels.get(ATTEMPT_LABEL)?.parse().ok()?,
            },
            is_deleting: metadata.deletion_timestamp.is_some(),
        })
    }
}

fn index_of(cluster: &Cluster) -> Result<&Anchors, AnchorError> {
    cluster.anchor_index().ok_or_else(|| AnchorError::NotConnected { cluster: cluster.name().clone() })
}

fn manifest(key: &ObjectKey, spec: &AnchorSpec, hub_id: &str) -> Value {
    let attempt = spec.attempt.to_string();
    let labels = json!({ANCHOR_LABEL: "true", HUB_LABEL: hub_id, JOB_UID_LABEL: spec.job_uid, ATTEMPT_LABEL: attempt});
    let job =
        JobReference { group: spec.job_group.clone(), resource: spec.job_plural.clone(), name: spec.job_name.clone() };
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": key.namespace, "name": key.name, "labels": labels},
        "immutable": true,
        "data": job,
    })
}
