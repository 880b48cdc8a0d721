//! What a pod asks of its node beyond room. The parts deserialize from Kubernetes' own JSON.

use serde::{Deserialize, Serialize};

use super::Volume;
use super::selector::{LabelSelector, Labels, NodeSelector, NodeSelectorTerm, null_as_default};

/// Everything in a pod template that decides where its pods may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    /// `spec.nodeSelector`.
    pub node_selector: Labels,
    /// `spec.affinity.nodeAffinity`.
    pub node_affinity: NodeAffinity,
    /// `spec.tolerations`.
    pub tolerations: Vec<Toleration>,
    /// The pods' own labels. Jobs that differ in them are planned apart, so leave out a label that is generated for
    /// each job unless [`Self::mentions_label`] says that it matters.
    pub labels: Labels,
    /// The required terms of `spec.affinity.podAffinity`.
    pub pod_affinity: Vec<PodAffinityTerm>,
    /// The required terms of `spec.affinity.podAntiAffinity`.
    pub pod_anti_affinity: Vec<PodAffinityTerm>,
    /// `spec.topologySpreadConstraints`.
    pub topology_spread: Vec<TopologySpread>,
    /// The ports that the pods take on their node.
    pub host_ports: Vec<HostPort>,
    /// The persistent volumes that the pods mount.
    pub volumes: Vec<Volume>,
}

impl Constraints {
    /// The names of the volume claims that must exist already.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(Volume::claim)
    }

    /// Whether an affinity, anti-affinity or spread rule reads the pod label `key`.
    pub fn mentions_label(&self, key: &str) -> bool {
        let selects = |selector: &Option<LabelSelector>| selector.as_ref().is_some_and(|it| it.mentions(key));
        let lists = |keys: &[String]| keys.iter().any(|listed| listed == key);
        let mut terms = self.pod_affinity.iter().chain(&self.pod_anti_affinity);
        terms.any(|it| selects(&it.label_selector) || lists(&it.match_label_keys) || lists(&it.mismatch_label_keys))
            || self.topology_spread.iter().any(|it| selects(&it.label_selector) || lists(&it.match_label_keys))
    }
}

/// A pod's `spec.affinity`, less the preferences between pods, which the planner does not weigh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    /// Rules about nodes.
    #[serde(deserialize_with = "null_as_default")]
    pub node_affinity: NodeAffinity,
    /// Pods to be near.
    #[serde(deserialize_with = "null_as_default")]
    pub pod_affinity: PodAffinity,
    /// Pods to keep away from.
    #[serde(deserialize_with = "null_as_default")]
    pub pod_anti_affinity: PodAffinity,
}

/// The nodes that a pod needs, and those that it would rather have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    /// The nodes that it may run on, if it is limited.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    /// The nodes that it prefers.
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", deserialize_with = "null_as_default")]
    pub preferred: Vec<PreferredTerm>,
}

/// A weighted liking for some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PreferredTerm {
    /// From 1 to 100.
    pub weight: i32,
    /// The nodes that are liked.
    pub preference: NodeSelectorTerm,
}

/// A pod's `podAffinity` or `podAntiAffinity`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    /// The terms that must hold.
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "null_as_default")]
    pub required: Vec<PodAffinityTerm>,
}

/// A group of pods, and what counts as near them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    /// The pods that are meant. Without a selector, none are.
    pub label_selector: Option<LabelSelector>,
    /// Namespaces to look in. With neither this nor a selector, the pod's own.
    #[serde(deserialize_with = "null_as_default")]
    pub namespaces: Vec<String>,
    /// Further namespaces to look in.
    pub namespace_selector: Option<LabelSelector>,
    /// Nodes with the same value of this label are near each other.
    pub topology_key: String,
    /// Labels in which the pods must equal this pod.
    #[serde(deserialize_with = "null_as_default")]
    pub match_label_keys: Vec<String>,
    /// Labels in which the pods must differ from this pod.
    #[serde(deserialize_with = "null_as_default")]
    pub mismatch_label_keys: Vec<String>,
}

/// A bound on how unevenly a group of pods may lie across zones, nodes or other domains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopologySpread {
    /// How many more pods a domain may hold than the emptiest.
    pub max_skew: u32,
    /// The node label whose values are the domains.
    pub topology_key: String,
    /// Whether it is a rule or a wish.
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// The pods that are counted. Without a selector, none are.
    pub label_selector: Option<LabelSelector>,
    /// With fewer domains than this, the emptiest counts as holding no pod.
    pub min_domains: Option<u32>,
    /// Whether only nodes that the pod selects form domains. The default is to honour.
    pub node_affinity_policy: Option<InclusionPolicy>,
    /// Whether only nodes that the pod tolerates form domains. The default is to ignore.
    pub node_taints_policy: Option<InclusionPolicy>,
    /// Labels in which the counted pods must equal this pod.
    #[serde(deserialize_with = "null_as_default")]
    pub match_label_keys: Vec<String>,
}

/// What happens to a pod that cannot be spread as asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum WhenUnsatisfiable {
    /// It waits.
    #[default]
    DoNotSchedule,
    /// It runs all the same.
    ScheduleAnyway,
}

/// Whether a pod's other constraints narrow the domains that it is spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum InclusionPolicy {
    /// They do.
    Honor,
    /// They do not.
    Ignore,
}

/// A mark on a node that repels the pods which do not tolerate it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taint {
    /// Its name.
    pub key: String,
    /// Its value, often empty.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// How strongly it repels.
    pub effect: TaintEffect,
}

/// How strongly a [`Taint`] repels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaintEffect {
    /// No new pod may come.
    NoSchedule,
    /// New pods come only for want of another node.
    PreferNoSchedule,
    /// No new pod may come, and those present must go.
    NoExecute,
}

/// A pod's leave to ignore some taints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Empty stands for every key.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Whether the value is compared.
    #[serde(deserialize_with = "null_as_default")]
    pub operator: TolerationOperator,
    /// The taint's value.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The taint's effect. `None` stands for every effect.
    #[serde(deserialize_with = "effect_or_empty", skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
    /// How long a running pod bears a `NoExecute` taint. It has no part in placement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

/// How a [`Toleration`] compares a taint's value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TolerationOperator {
    /// It must be the same.
    #[default]
    #[serde(alias = "")]
    Equal,
    /// Any will do.
    Exists,
}

impl Toleration {
    /// Whether it covers `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == TolerationOperator::Exists || self.value == taint.value)
    }
}

fn effect_or_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<TaintEffect>, D::Error> {
    let text: String = null_as_default(deserializer)?;
    (!text.is_empty()).then(|| TaintEffect::deserialize(serde::de::value::StrDeserializer::new(&text))).transpose()
}

/// A port taken on a node. It deserializes from an entry of a container's `ports`; keep those whose port is not 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct HostPort {
    /// The port number.
    #[serde(rename = "hostPort")]
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`. Empty stands for `TCP`.
    pub protocol: String,
    /// The address that is bound. Empty stands for all of them.
    #[serde(rename = "hostIP")]
    pub ip: String,
}

impl HostPort {
    /// Whether one node cannot give out both.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_tcp = |port: &Self| matches!(port.protocol.as_str(), "" | "TCP");
        let is_wildcard = |port: &Self| matches!(port.ip.as_str(), "" | "0.0.0.0");
        self.port == other.port
            && (self.protocol == other.protocol || (is_tcp(self) && is_tcp(other)))
            && (self.ip == other.ip || is_wildcard(self) || is_wildcard(other))
    }
}
