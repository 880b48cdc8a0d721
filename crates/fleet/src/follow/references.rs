//! Finds the ConfigMaps, Secrets and service accounts that pod specs name.
//!
//! Specs are read as JSON, and anything of an unexpected shape names nothing: the member's API server refuses a
//! malformed template later, with a better message than we could give.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use ConfigKind::{ConfigMap, Secret};

/// Every cluster publishes its own certificate authority under this name, in every namespace.
const CLUSTER_AUTHORITY: &str = "kube-root-ca.crt";

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// Where a name may stand: the kind named, a JSON pointer to the reference, and its field that holds the name.
type Place = (ConfigKind, &'static str, &'static str);

const IN_ENV: &[Place] =
    &[(ConfigMap, "/valueFrom/configMapKeyRef", "name"), (Secret, "/valueFrom/secretKeyRef", "name")];
const IN_ENV_FROM: &[Place] = &[(ConfigMap, "/configMapRef", "name"), (Secret, "/secretRef", "name")];
const IN_PROJECTION: &[Place] = &[(ConfigMap, "/configMap", "name"), (Secret, "/secret", "name")];
const IN_VOLUME: &[Place] = &[
    (ConfigMap, "/configMap", "name"),
    (Secret, "/secret", "secretName"),
    (Secret, "/csi/nodePublishSecretRef", "name"),
    (Secret, "/azureFile", "secretName"),
    (Secret, "/cephfs/secretRef", "name"),
    (Secret, "/cinder/secretRef", "name"),
    (Secret, "/flexVolume/secretRef", "name"),
    (Secret, "/iscsi/secretRef", "name"),
    (Secret, "/rbd/secretRef", "name"),
    (Secret, "/scaleIO/secretRef", "name"),
    (Secret, "/storageos/secretRef", "name"),
];

/// The kinds of object that go along with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ConfigKind {
    /// A `v1` ConfigMap.
    ConfigMap,
    /// A `v1` Secret.
    Secret,
    /// A `v1` Service that is headless.
    Service,
}

impl ConfigKind {
    /// What the author of a job can do about one that is missing.
    pub(super) fn remedy(self) -> &'static str {
        match self {
            ConfigMap | Secret => "create it, or mark it optional",
            ConfigKind::Service => "create it, or take `subdomain` out of the pod template",
        }
    }
}

impl fmt::Display for ConfigKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            ConfigMap => "ConfigMap",
            Secret => "Secret",
            ConfigKind::Service => "headless Service",
        })
    }
}

/// Whether a pod can start without the object. The stricter need is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Optional,
    Required,
}

/// The ConfigMaps, Secrets and service accounts that some pod specs name, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct References {
    configuration: BTreeMap<(ConfigKind, String), Need>,
    accounts: BTreeSet<String>,
}

impl References {
    /// Collects the names in `specs`, each the `spec` of a pod or pod template.
    pub fn of_pod_specs<'a>(specs: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut references = Self::default();
        for spec in specs {
            references.read_pod_spec(spec);
        }
        references.exclude(ConfigMap, CLUSTER_AUTHORITY);
        references
    }

    /// Adds the headless Service under which the pods find each other.
    pub fn add_service(&mut self, name: &str) {
        self.configuration.insert((ConfigKind::Service, name.to_owned()), Need::Required);
    }

    /// Leaves out an object that the caller creates itself.
    pub fn exclude(&mut self, kind: ConfigKind, name: &str) {
        self.configuration.remove(&(kind, name.to_owned()));
    }

    /// Leaves out a service account that the caller creates itself.
    pub fn exclude_account(&mut self, name: &str) {
        self.accounts.remove(name);
    }

    /// The service accounts that the pods run as.
    pub fn accounts(&self) -> &BTreeSet<String> {
        &self.accounts
    }

    /// Whether no ConfigMap or Secret needs to go along.
    pub fn is_empty(&self) -> bool {
        self.configuration.is_empty()
    }

    /// Each object, by kind and name.
    pub fn names(&self) -> impl Iterator<Item = (ConfigKind, &str)> {
        self.iter().map(|(kind, name, _)| (kind, name))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ConfigKind, &str, Need)> {
        self.configuration.iter().map(|((kind, name), need)| (*kind, name.as_str(), *need))
    }

    fn read_pod_spec(&mut self, spec: &Value) {
        let mut named = ["serviceAccountName", "serviceAccount"].into_iter().filter_map(|field| spec[field].as_str());
        self.accounts.insert(named.find(|name| !name.is_empty()).unwrap_or("default").to_owned());
        for container in CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list])) {
            self.read_each(&container["env"], IN_ENV);
            self.read_each(&container["envFrom"], IN_ENV_FROM);
        }
        self.read_each(&spec["volumes"], IN_VOLUME);
        for volume in items(&spec["volumes"]) {
            self.read_each(&volume["projected"]["sources"], IN_PROJECTION);
        }
        // The kubelet only warns of a missing pull secret, and tries the registry without it.
        for pull_secret in items(&spec["imagePullSecrets"]) {
            self.insert(Secret, &pull_secret["name"], Need::Optional);
        }
    }

    fn read_each(&mut self, list: &Value, places: &[Place]) {
        for item in items(list) {
            for (kind, pointer, name_field) in places {
                if let Some(reference) = item.pointer(pointer) {
                    let need = if reference["optional"] == true { Need::Optional } else { Need::Required };
                    self.insert(*kind, &reference[name_field], need);
                }
            }
        }
    }

    fn insert(&mut self, kind: ConfigKind, name: &Value, need: Need) {
        if let Some(name) = name.as_str().filter(|name| !name.is_empty()) {
            let known = self.configuration.entry((kind, name.to_owned())).or_insert(need);
            *known = need.max(*known);
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(references: &References) -> String {
        let entries = references.iter().map(|(kind, name, need)| match need {
            Need::Required => format!("{kind}/{name}"),
            Need::Optional => format!("{kind}/{name}?"),
        });
        entries.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn finds_every_way_to_name_one() {
        let cases = [
            (
                "variables",
                json!({"containers": [{"env": [
                    {"name": "A", "value": "plain"},
                    {"name": "B", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "k"}}},
                    {"name": "C", "valueFrom": {"secretKeyRef": {"name": "b", "key": "k", "optional": true}}},
                ]}]}),
                "ConfigMap/a Secret/b?",
            ),
            (
                "init and ephemeral containers",
                json!({
                    "initContainers": [{"envFrom": [{"configMapRef": {"name": "a"}}]}],
                    "ephemeralContainers": [{"envFrom": [{"secretRef": {"name": "b"}}]}],
                }),
                "ConfigMap/a Secret/b",
            ),
            (
                "volumes",
                json!({"volumes": [
                    {"configMap": {"name": "a", "optional": true}},
                    {"secret": {"secretName": "b"}},
                    {"csi": {"driver": "d", "nodePublishSecretRef": {"name": "c"}}},
                    {"azureFile": {"secretName": "d"}},
                    {"rbd": {"secretRef": {"name": "e"}}},
                    {"emptyDir": {}},
                ]}),
                "ConfigMap/a? Secret/b Secret/c Secret/d Secret/e",
            ),
            (
                "projections, but never the cluster's authority",
                json!({"volumes": [{"projected": {"sources": [
                    {"configMap": {"name": "kube-root-ca.crt"}},
                    {"configMap": {"name": "a"}},
                    {"secret": {"name": "a"}},
                ]}}]}),
                "ConfigMap/a Secret/a",
            ),
            ("pull secrets are optional", json!({"imagePullSecrets": [{"name": "a"}]}), "Secret/a?"),
            (
                "one required use makes it required",
                json!({"imagePullSecrets": [{"name": "a"}], "volumes": [{"secret": {"secretName": "a"}}]}),
                "Secret/a",
            ),
            ("an empty name", json!({"imagePullSecrets": [{"name": ""}]}), ""),
            ("wrong shapes", json!({"containers": {"env": 1}, "volumes": [null, 7, {"secret": "a"}]}), ""),
            ("not a spec", json!([1]), ""),
        ];
        for (case, spec, expected) in cases {
            assert_eq!(names(&References::of_pod_specs([&spec])), expected, "{case}");
        }
    }

    #[test]
    fn excludes_by_kind_and_name() {
        let spec = json!({"volumes": [{"configMap": {"name": "a"}}, {"secret": {"secretName": "a"}}]});
        let mut references = References::of_pod_specs([&spec]);
        references.exclude(ConfigMap, "a");
        assert_eq!(names(&references), "Secret/a");
    }
}
