//! The persistent volumes in a pod's spec.

use roadstead_planner::Volume;
use serde::Deserialize;

use super::or_default;

/// An entry of `spec.volumes`. Most are of kinds that have no say in where the pod runs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSource {
    persistent_volume_claim: Option<ClaimReference>,
    ephemeral: Option<Ephemeral>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    #[serde(deserialize_with = "or_default")]
    claim_name: String,
    #[serde(deserialize_with = "or_default")]
    read_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ephemeral {
    #[serde(deserialize_with = "or_default")]
    volume_claim_template: ClaimTemplate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimTemplate {
    #[serde(deserialize_with = "or_default")]
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(deserialize_with = "or_default")]
    storage_class_name: String,
}

impl VolumeSource {
    pub(super) fn volume(&self) -> Option<Volume> {
        match (&self.persistent_volume_claim, &self.ephemeral) {
            (Some(claim), _) => Some(Volume::Claim { name: claim.claim_name.clone(), is_read_only: claim.read_only }),
            (_, Some(Ephemeral { volume_claim_template: template })) => {
                Some(Volume::New { class: template.spec.storage_class_name.clone(), outlasts_attempt: false })
            }
            _ => None,
        }
    }

    pub(crate) fn into_claim(self) -> Option<String> {
        self.persistent_volume_claim.map(|claim| claim.claim_name)
    }
}
