//! One cluster's volume claims, volumes and storage classes, joined into what the planner needs to know of each claim.
//!
//! The three come by separate watches, in any order. A record keeps only what decides where a pod can mount it.

use std::collections::{BTreeMap, HashMap};

use roadstead_planner::{
    Binding, ClusterName, NodeSelector, NodeSelectorTerm, Operator, Planner, Requirement, Sharing, VolumeClaim,
};
use roadstead_runtime::{ObjectKey, Resource};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(super) const CLAIMS: Resource = Resource::namespaced("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim");
pub(super) const VOLUMES: Resource = Resource::cluster_scoped("", "v1", "persistentvolumes", "PersistentVolume");
pub(super) const CLASSES: Resource = Resource::cluster_scoped("storage.k8s.io", "v1", "storageclasses", "StorageClass");

#[derive(Default)]
pub(super) struct Storage {
    claims: HashMap<ObjectKey, Claim>,
    volumes: HashMap<String, Volume>,
    classes: BTreeMap<String, Class>,
    /// How many volumes have each class. One that an administrator made by hand needs no StorageClass.
    stock: BTreeMap<String, usize>,
}

/// A change to one object. `None` says that it is gone.
pub(super) enum Change {
    Claim(Option<ClaimView>),
    Volume(Option<VolumeView>),
    Class(Option<ClassView>),
}

struct Claim {
    /// Empty until it has one, or has asked for one by name.
    volume: String,
    is_bound: bool,
    class: String,
    sharing: Sharing,
}

struct Volume {
    claim: Option<ObjectKey>,
    class: String,
    reach: Option<NodeSelector>,
}

struct Class {
    is_default: bool,
    waits_for_pod: bool,
    reach: Option<NodeSelector>,
}

impl Storage {
    /// Takes in a change to the object `key`, and tells the planner what follows from it.
    pub(super) fn sight(&mut self, planner: &mut Planner, cluster: &ClusterName, key: &ObjectKey, change: Change) {
        let bears_on_classes = !matches!(change, Change::Claim(_));
        for claim in self.record(key, change) {
            planner.set_volume_claim(cluster, &claim.namespace, &claim.name, self.claim(&claim));
        }
        if bears_on_classes {
            planner.set_storage_classes(cluster, self.classes());
        }
    }

    /// Returns the claims that the change bears on.
    fn record(&mut self, key: &ObjectKey, change: Change) -> Vec<ObjectKey> {
        match change {
            Change::Claim(view) => {
                match view.and_then(ClaimView::into_claim) {
                    Some(claim) => self.claims.insert(key.clone(), claim),
                    None => self.claims.remove(key),
                };
                vec![key.clone()]
            }
            Change::Volume(view) => {
                let (old, new) = (self.volumes.remove(&key.name), view.map(VolumeView::into_volume));
                let claims = old.iter().chain(&new).filter_map(|volume| volume.claim.clone()).collect();
                if let Some(count) = old.and_then(|old| self.stock.get_mut(&old.class)) {
                    *count -= 1;
                }
                if let Some(new) = new {
                    *self.stock.entry(new.class.clone()).or_default() += 1;
                    self.volumes.insert(key.name.clone(), new);
                }
                self.stock.retain(|_, count| *count > 0);
                claims
            }
            Change::Class(view) => {
                match view {
                    Some(view) => self.classes.insert(key.name.clone(), view.into_class()),
                    None => self.classes.remove(&key.name),
                };
                let of_class = self.claims.iter().filter(|(_, claim)| !claim.is_bound && claim.class == key.name);
                of_class.map(|(key, _)| key.clone()).collect()
            }
        }
    }

    fn claim(&self, key: &ObjectKey) -> Option<VolumeClaim> {
        let claim = self.claims.get(key)?;
        let volume = self.volumes.get(&claim.volume).filter(|it| claim.is_bound && it.claim.as_ref() == Some(key));
        let class = self.classes.get(&claim.class).filter(|class| class.waits_for_pod && claim.volume.is_empty());
        let (binding, reach) = match (volume, class) {
            (Some(volume), _) => (Binding::Bound, volume.reach.clone()),
            (_, Some(class)) => (Binding::OnFirstUse, class.reach.clone()),
            _ => (Binding::Pending, None),
        };
        Some(VolumeClaim { binding, reach, sharing: claim.sharing })
    }

    fn classes(&self) -> BTreeMap<String, Option<NodeSelector>> {
        let by_hand = self.stock.keys().map(|name| (name.clone(), None));
        let named = self.classes.iter().map(|(name, class)| (name.clone(), class.reach.clone()));
        let default = self.classes.values().find(|it| it.is_default).map(|it| (String::new(), it.reach.clone()));
        let mut classes = BTreeMap::from_iter(by_hand);
        classes.extend(named.chain(default));
        classes
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<IgnoredAny>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    is_default_class: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimView {
    metadata: Metadata,
    spec: ClaimSpec,
    status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: Vec<String>,
    storage_class_name: String,
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    phase: String,
    /// Those of its volume, which may allow more than it asked for.
    access_modes: Vec<String>,
}

impl ClaimView {
    /// `None` for one that is being deleted, which no new pod may mount.
    fn into_claim(self) -> Option<Claim> {
        let Self { metadata, spec, status } = self;
        let sharing = if spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            Sharing::OnePod
        } else if spec.access_modes.iter().chain(&status.access_modes).any(|mode| mode.ends_with("Many")) {
            Sharing::Any
        } else {
            Sharing::OneNode
        };
        let (volume, class) = (spec.volume_name, spec.storage_class_name);
        metadata.deletion_timestamp.is_none().then(|| Claim {
            volume,
            is_bound: status.phase == "Bound",
            class,
            sharing,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct VolumeView {
    spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<ClaimReference>,
    storage_class_name: String,
    node_affinity: VolumeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimReference {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

impl VolumeView {
    fn into_volume(self) -> Volume {
        let VolumeSpec { claim_ref, storage_class_name: class, node_affinity } = self.spec;
        Volume {
            claim: claim_ref.map(|it| ObjectKey::new(it.namespace, it.name)),
            class,
            reach: node_affinity.required,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClassView {
    metadata: Metadata,
    volume_binding_mode: String,
    allowed_topologies: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

impl ClassView {
    fn into_class(self) -> Class {
        let requirement = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
        let terms = self.allowed_topologies.into_iter().map(|topology| NodeSelectorTerm {
            match_expressions: topology.match_label_expressions.into_iter().map(requirement).collect(),
            match_fields: Vec::new(),
        });
        Class {
            is_default: self.metadata.annotations.is_default_class.as_deref() == Some("true"),
            waits_for_pod: self.volume_binding_mode == "WaitForFirstConsumer",
            reach: Some(NodeSelector { node_selector_terms: terms.collect() })
                .filter(|it| !it.node_selector_terms.is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn zone() -> Value {
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]})
    }

    fn class(mode: &str) -> Value {
        let topology = json!({"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]});
        json!({"volumeBindingMode": mode, "allowedTopologies": [topology]})
    }

    /// What would have been published of the claim, whichever of it, its volume and its class comes first.
    fn published(claim: &Value, volume: &Value, class: &Value) -> Option<VolumeClaim> {
        let key = ObjectKey::new("team", "data");
        let outcomes = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].map(|order| {
            let (mut storage, mut said) = (Storage::default(), None);
            for object in order {
                let touched = match object {
                    0 => storage.record(&key, Change::Claim(from_value(claim.clone()).unwrap())),
                    1 => {
                        storage.record(&ObjectKey::cluster("disk"), Change::Volume(from_value(volume.clone()).unwrap()))
                    }
                    _ => storage.record(&ObjectKey::cluster("ssd"), Change::Class(from_value(class.clone()).unwrap())),
                };
                if touched.contains(&key) {
                    said = storage.claim(&key);
                }
            }
            said
        });
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
        outcomes[0].clone()
    }

    #[test]
    fn a_claim_takes_its_reach_from_its_volume_or_else_its_class() {
        let claim = |volume: &str, phase: &str| json!({"spec": {"volumeName": volume, "storageClassName": "ssd"}, "status": {"phase": phase}});
        let volume =
            json!({"spec": {"claimRef": {"namespace": "team", "name": "data"}, "nodeAffinity": {"required": zone()}}});
        let (waiting, none) = (class("WaitForFirstConsumer"), Value::Null);
        for (case, claim, volume, class, binding, is_limited) in [
            ("bound", claim("disk", "Bound"), &volume, &none, Binding::Bound, true),
            ("its volume is not seen yet", claim("disk", "Bound"), &none, &waiting, Binding::Pending, false),
            ("lost", claim("disk", "Lost"), &none, &waiting, Binding::Pending, false),
            ("waits for a pod", claim("", "Pending"), &none, &waiting, Binding::OnFirstUse, true),
            ("waits for a volume by name", claim("disk", "Pending"), &volume, &waiting, Binding::Pending, false),
            ("waits for a provisioner", claim("", "Pending"), &none, &class("Immediate"), Binding::Pending, false),
            ("has no class", claim("", "Pending"), &none, &none, Binding::Pending, false),
        ] {
            let found = published(&claim, volume, class).unwrap();
            assert_eq!(
                (found.binding, found.reach),
                (binding, is_limited.then(|| from_value(zone()).unwrap())),
                "{case}"
            );
        }
        assert_eq!(published(&json!({"metadata": {"deletionTimestamp": "now"}}), &volume, &waiting), None);
    }

    #[test]
    fn a_claim_is_shared_as_widely_as_its_volume_allows() {
        for (asked, given, sharing) in [
            ("ReadWriteOnce", "ReadWriteOnce", Sharing::OneNode),
            ("ReadWriteOnce", "ReadWriteMany", Sharing::Any),
            ("ReadOnlyMany", "ReadOnlyMany", Sharing::Any),
            ("ReadWriteOncePod", "ReadWriteOncePod", Sharing::OnePod),
        ] {
            let claim = json!({"spec": {"accessModes": [asked]}, "status": {"accessModes": [given]}});
            assert_eq!(published(&claim, &Value::Null, &Value::Null).unwrap().sharing, sharing, "{asked} {given}");
        }
    }

    #[test]
    fn classes_come_from_objects_and_from_volumes_made_by_hand() {
        let (mut storage, disk) = (Storage::default(), ObjectKey::cluster("disk"));
        let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
        storage.record(&ObjectKey::cluster("ssd"), Change::Class(from_value(default).unwrap()));
        for _ in 0..2 {
            storage.record(&disk, Change::Volume(from_value(json!({"spec": {"storageClassName": "manual"}})).unwrap()));
        }
        assert_eq!(Vec::from_iter(storage.classes().into_keys()), ["", "manual", "ssd"]);
        storage.record(&disk, Change::Volume(None));
        assert_eq!(Vec::from_iter(storage.classes().into_keys()), ["", "ssd"]);
    }
}
