//! The cluster that a Bastion names, and whether it is still the one that the Bastion was made for.

use roadstead_api::MemberCluster;
use roadstead_api::bastion::NODE_RANGES_ANNOTATION;
use roadstead_api::gardener::operations::{Bastion, ClusterKind, ClusterRef};
use roadstead_api::gardener::shoot::Shoot;
use serde::Deserialize;

use super::Invalid;
use super::lifetime::End;

/// What access depends on, of a Shoot or a member.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Shoot")]
pub(crate) struct Cluster {
    pub identity: ClusterRef,
    pub is_leaving: bool,
    pub seed: Option<String>,
    pub provider: Option<String>,
    pub node_ranges: Vec<String>,
    /// Why it takes no SSH connections.
    #[serde(skip)]
    obstacle: Option<&'static str>,
}

impl From<Shoot> for Cluster {
    fn from(Shoot { metadata, spec, status }: Shoot) -> Self {
        let obstacle = if spec.seed_name.is_none() {
            Some("the Shoot has no `spec.seedName` yet")
        } else if spec.provider.workers.is_empty() {
            Some("the Shoot has no workers")
        } else if spec.provider.workers_settings.ssh_access.is_some_and(|access| !access.enabled) {
            Some("SSH access is disabled for the Shoot")
        } else {
            None
        };
        let mut node_ranges = status.networking.nodes;
        node_ranges.extend(spec.networking.nodes.filter(|range| !node_ranges.contains(range)));
        Self {
            identity: ClusterRef { kind: ClusterKind::Shoot, uid: metadata.uid.unwrap_or_default() },
            is_leaving: metadata.deletion_timestamp.is_some(),
            seed: spec.seed_name,
            provider: spec.provider.r#type,
            node_ranges,
            obstacle,
        }
    }
}

impl Cluster {
    /// The hub exists whatever becomes of the MemberCluster that holds its settings.
    pub fn member(object: &MemberCluster, is_hub: bool) -> Self {
        let metadata = &object.metadata;
        let ranges = metadata.annotations.as_ref().and_then(|all| all.get(NODE_RANGES_ANNOTATION));
        let ranges = ranges.into_iter().flat_map(|list| list.split([',', ' ', '\n'])).filter(|it| !it.is_empty());
        let uid = metadata.uid.clone().filter(|_| !is_hub).unwrap_or_default();
        Self {
            identity: ClusterRef { kind: ClusterKind::MemberCluster, uid },
            is_leaving: !is_hub && metadata.deletion_timestamp.is_some(),
            seed: None,
            provider: None,
            node_ranges: ranges.map(str::to_owned).collect(),
            obstacle: None,
        }
    }

    pub fn is_shoot(&self) -> bool {
        self.identity.kind == ClusterKind::Shoot
    }

    /// Fails if the cluster takes no SSH connections at present.
    pub fn check_open(&self) -> Result<(), Invalid> {
        self.obstacle.map_or(Ok(()), |obstacle| Err(Invalid::new(FIELD, obstacle)))
    }
}

/// The field that names the cluster.
pub(crate) const FIELD: &str = "spec.shootRef.name";

/// What a Bastion is tied to. A part that is `None` has not been settled yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tie {
    pub identity: Option<ClusterRef>,
    pub seed: Option<Option<String>>,
}

impl Tie {
    /// Anyone who may edit a Bastion may edit its owners, so they count only until the status has the cluster.
    pub fn of(bastion: &Bastion) -> Self {
        let mut owners = bastion.metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.kind == "Shoot" && owner.name == bastion.spec.shoot_ref.name);
        let owner = owner.map(|owner| ClusterRef { kind: ClusterKind::Shoot, uid: owner.uid.clone() });
        Self {
            identity: bastion.status.as_ref().and_then(|status| status.cluster.clone()).or(owner),
            seed: bastion.spec.seed_name.clone().map(Some),
        }
    }

    /// The cluster, if it is the one tied to and has stayed where it was. Otherwise, why the Bastion must end.
    pub fn check<'a>(&self, cluster: Option<&'a Cluster>) -> Result<&'a Cluster, End> {
        let is_same = |cluster: &&Cluster| self.identity.as_ref().is_none_or(|identity| *identity == cluster.identity);
        match cluster.filter(is_same) {
            None => Err(End::ClusterGone),
            Some(cluster) if cluster.is_leaving => Err(End::ClusterLeaving),
            Some(cluster) if cluster.is_shoot() && self.seed.as_ref().is_some_and(|seed| *seed != cluster.seed) => {
                Err(End::ShootMoved)
            }
            Some(cluster) => Ok(cluster),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rules::fixture;

    /// A Shoot that takes SSH connections, with `patch` merged in.
    pub fn shoot(patch: &Value) -> Cluster {
        let mut shoot = json!({"metadata": {"uid": "first"}, "spec": {
            "seedName": "north", "provider": {"type": "local", "workers": [{}]}, "networking": {"nodes": "10.0.0.0/16"},
        }});
        json_patch::merge(&mut shoot, patch);
        fixture(shoot)
    }

    #[test]
    fn a_bastion_ends_when_its_shoot_goes_or_moves() {
        let owner =
            json!({"apiVersion": "core.gardener.cloud/v1beta1", "kind": "Shoot", "name": "dev", "uid": "first"});
        let spec = json!({"shootRef": {"name": "dev"}, "seedName": "north"});
        let tie = Tie::of(&fixture(json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})));
        assert_eq!(tie.check(None).err(), Some(End::ClusterGone));
        for (change, end) in [
            (json!({}), None),
            (json!({"spec": {"provider": {"workers": []}}}), None),
            (json!({"metadata": {"uid": "second"}}), Some(End::ClusterGone)),
            (json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}), Some(End::ClusterLeaving)),
            (json!({"spec": {"seedName": "south"}}), Some(End::ShootMoved)),
            (json!({"spec": {"seedName": null}}), Some(End::ShootMoved)),
        ] {
            assert_eq!(tie.check(Some(&shoot(&change))).err(), end, "{change}");
        }
    }

    #[test]
    fn a_member_does_not_stand_in_for_a_shoot_of_its_name() {
        let bastion = fixture(json!({"status": {"cluster": {"kind": "Shoot", "uid": "first"}}}));
        let hub = Cluster::member(&MemberCluster::default(), true);
        assert_eq!(Tie::of(&bastion).check(Some(&hub)).err(), Some(End::ClusterGone));
        assert_eq!(Tie::default().check(Some(&hub)), Ok(&hub));
    }

    #[test]
    fn a_shoot_is_open_with_a_seed_and_workers_unless_access_is_disabled() {
        let access = |enabled| json!({"provider": {"workersSettings": {"sshAccess": {"enabled": enabled}}}});
        for (spec, is_open) in [
            (json!({}), true),
            (access(true), true),
            (access(false), false),
            (json!({"seedName": null}), false),
            (json!({"provider": {"workers": null}}), false),
        ] {
            assert_eq!(shoot(&json!({"spec": spec})).check_open().is_ok(), is_open, "{spec}");
        }
    }
}
