//! Slim views of a pod template, and what the planner needs to know of it.
//!
//! The views read JSON bytes or a [`serde_json::Value`], and keep only what decides a pod's size and node. A template
//! inside a custom resource is stored as written, so `null` reads as absent and a quantity may be a bare number.

mod bound;
mod footprint;
mod quantities;
#[cfg(test)]
mod tests;
mod volumes;

use roadstead_api::names::REQUIRED_TOPOLOGY_ANNOTATION;
use roadstead_planner::{
    Affinity, Constraints, Labels, NodeSelector, NodeSelectorTerm, Operator, PodSet, Requirement, Resources,
    Toleration, TopologySpread,
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use bound::BoundSpec;
pub use footprint::Defaults;
pub(crate) use footprint::{Container, Footprint, Requirements, Source, fill_gaps};
pub use quantities::Quantities;
pub(crate) use quantities::Written;
pub(crate) use volumes::VolumeSource;

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// A field that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}`: {problem}")]
pub struct SpecError {
    /// Its path from the template, such as `spec.containers[0].resources.requests.cpu`.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl SpecError {
    /// Reads `value`, which stands at the path `field`. At the top, `field` is empty.
    pub(crate) fn read<'de, T: Deserialize<'de>>(value: &'de Value, field: &str) -> Result<T, Self> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let field = match (field, error.path().iter().next()) {
                ("", None) => "template".to_owned(),
                (field, None) => field.to_owned(),
                ("", Some(_)) => error.path().to_string(),
                (field, Some(_)) => format!("{field}.{}", error.path()).replace(".[", "["),
            };
            Self { field, problem: error.into_inner().to_string() }
        })
    }
}

/// A pod template, or a whole Pod.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "a pod template")]
pub struct PodTemplate {
    /// Its `metadata`.
    #[serde(deserialize_with = "or_default")]
    pub metadata: PodMetadata,
    /// Its `spec`.
    #[serde(deserialize_with = "or_default")]
    pub spec: PodSpec,
}

/// The metadata of a [`PodTemplate`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodMetadata {
    /// The labels that its pods get.
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "or_default")]
    annotations: Annotations,
}

/// The annotations that would have a say in placement.
#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kueue.x-k8s.io/podset-required-topology")]
    required_topology: Option<String>,
}

/// The spec of a [`PodTemplate`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a pod spec")]
pub struct PodSpec {
    /// The PriorityClass of its pods.
    pub priority_class_name: Option<String>,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    resources: Requirements,
    overhead: Quantities,
    #[serde(deserialize_with = "or_default")]
    host_network: bool,
    #[serde(deserialize_with = "or_default")]
    node_selector: Labels,
    #[serde(deserialize_with = "or_default")]
    affinity: Affinity,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "or_default")]
    topology_spread_constraints: Vec<TopologySpread>,
    #[serde(deserialize_with = "or_default")]
    node_name: String,
    #[serde(deserialize_with = "or_default")]
    scheduler_name: String,
    #[serde(deserialize_with = "or_default")]
    runtime_class_name: String,
    #[serde(deserialize_with = "or_default")]
    resource_claims: Vec<ResourceClaim>,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<VolumeSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ResourceClaim {
    name: String,
}

impl PodTemplate {
    /// Reads a template. A value of the wrong type is reported with its field.
    pub fn from_value(value: &Value) -> Result<Self, SpecError> {
        SpecError::read(value, "")
    }

    /// `count` pods of this template, in a namespace whose LimitRanges give `defaults`.
    pub fn pod_set(&self, count: u32, defaults: &Defaults) -> Result<PodSet, SpecError> {
        self.spec.refuse_claims()?;
        let size = self.spec.footprint().size(Source::Template(defaults))?;
        Ok(PodSet { count, requests: size.requests, limits: size.limits, constraints: self.constraints()? })
    }

    /// Where its pods may run.
    pub fn constraints(&self) -> Result<Constraints, SpecError> {
        let spec = &self.spec;
        spec.check_topology()?;
        if self.metadata.annotations.required_topology.is_some() {
            let problem = "Kueue's topology levels are not supported; use a required pod affinity".to_owned();
            return Err(SpecError { field: format!("metadata.annotations.{REQUIRED_TOPOLOGY_ANNOTATION}"), problem });
        }
        let mut node_affinity = spec.affinity.node_affinity.clone();
        if !spec.node_name.is_empty() {
            node_affinity.required = Some(only_on(&spec.node_name, node_affinity.required));
        }
        Ok(Constraints {
            node_selector: spec.node_selector.clone(),
            node_affinity,
            tolerations: spec.tolerations.clone(),
            labels: self.metadata.labels.clone(),
            pod_affinity: spec.affinity.pod_affinity.required.clone(),
            pod_anti_affinity: spec.affinity.pod_anti_affinity.required.clone(),
            topology_spread: spec.topology_spread_constraints.clone(),
            host_ports: spec.footprint().host_ports(),
            volumes: spec.volumes.iter().filter_map(VolumeSource::volume).collect(),
        })
    }
}

impl PodSpec {
    /// How long its pods may take to stop.
    pub fn grace(&self) -> std::time::Duration {
        /// Kubernetes' own.
        const DEFAULT: i64 = 30;
        std::time::Duration::from_secs(self.termination_grace_period_seconds.unwrap_or(DEFAULT).try_into().unwrap_or(1))
    }

    /// What one pod takes from its node. A container's absent or zero request is its limit.
    pub fn requests(&self, defaults: &Defaults) -> Result<Resources, SpecError> {
        Ok(self.footprint().size(Source::Template(defaults))?.requests)
    }

    /// The limits of one pod, as a ResourceQuota counts them.
    pub fn limits(&self, defaults: &Defaults) -> Result<Resources, SpecError> {
        Ok(self.footprint().size(Source::Template(defaults))?.limits)
    }

    /// Whether its pods may be held to their planned nodes. They may not if something that the planner does not model
    /// has a say in the node, since the planned one could then be impossible. Whether their volumes allow it
    /// depends on the cluster: see [`Planner::are_bound`](roadstead_planner::Planner::are_bound).
    pub fn is_pinnable(&self) -> bool {
        matches!(self.scheduler_name.as_str(), "" | DEFAULT_SCHEDULER)
            && self.node_name.is_empty()
            && self.runtime_class_name.is_empty()
    }

    /// Fails if its pods get devices by dynamic resource allocation. They would count as needing none.
    pub fn refuse_claims(&self) -> Result<(), SpecError> {
        let Some(ResourceClaim { name }) = self.resource_claims.first() else { return Ok(()) };
        let problem = format!(
            "the claim `{name}` cannot be counted, since dynamic resource claims are not supported; \
             request the devices as a resource, such as `nvidia.com/gpu`"
        );
        Err(SpecError { field: "spec.resourceClaims".to_owned(), problem })
    }

    fn footprint(&self) -> Footprint<'_> {
        Footprint {
            containers: &self.containers,
            init_containers: &self.init_containers,
            resources: &self.resources,
            overhead: &self.overhead,
            host_network: self.host_network,
        }
    }

    /// Kubernetes refuses pods with these mistakes. The planner would only report that they never fit.
    fn check_topology(&self) -> Result<(), SpecError> {
        let refuse = |field: String, problem: &str| Err(SpecError { field, problem: problem.to_owned() });
        let no_key = "it is empty; name a node label, such as `kubernetes.io/hostname`";
        let Affinity { pod_affinity, pod_anti_affinity, .. } = &self.affinity;
        for (kind, affinity) in [("podAffinity", pod_affinity), ("podAntiAffinity", pod_anti_affinity)] {
            if let Some(index) = affinity.required.iter().position(|term| term.topology_key.is_empty()) {
                let terms = "requiredDuringSchedulingIgnoredDuringExecution";
                return refuse(format!("spec.affinity.{kind}.{terms}[{index}].topologyKey"), no_key);
            }
        }
        for (index, spread) in self.topology_spread_constraints.iter().enumerate() {
            if spread.topology_key.is_empty() {
                return refuse(format!("spec.topologySpreadConstraints[{index}].topologyKey"), no_key);
            }
            if spread.max_skew == 0 {
                return refuse(format!("spec.topologySpreadConstraints[{index}].maxSkew"), "it must be at least 1");
            }
        }
        Ok(())
    }
}

/// Narrows `selector`, or all nodes, to the one named `node`.
fn only_on(node: &str, selector: Option<NodeSelector>) -> NodeSelector {
    let name = Requirement { key: "metadata.name".to_owned(), operator: Operator::In, values: vec![node.to_owned()] };
    let mut selector = selector.unwrap_or(NodeSelector { node_selector_terms: vec![NodeSelectorTerm::default()] });
    for term in &mut selector.node_selector_terms {
        term.match_fields.push(name.clone());
    }
    selector
}

/// Reads `null` as the default, as Go does.
pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
