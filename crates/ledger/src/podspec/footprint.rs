//! What one pod takes from its node, by Kubernetes' pod formula.
//!
//! A pod takes the greater of what runs together for good (its containers and sidecars) and of its hungriest init
//! step (one init container, and the sidecars started before it). Pod-level resources replace that sum, and the
//! overhead comes on top.

use std::fmt;

use roadstead_planner::{HostPort, Resources};
use serde::Deserialize;

use super::{Quantities, SpecError, or_default};

/// The container defaults of a namespace's LimitRanges. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    /// What a container requests of a resource that it does not mention.
    pub requests: Resources,
    /// A container's limit of a resource for which it states none.
    pub limits: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    #[serde(deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(deserialize_with = "or_default")]
    resources: Requirements,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<Port>,
    restart_policy: Option<String>,
}

impl Container {
    /// Whether this init container goes on running beside the others.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Requirements {
    requests: Quantities,
    limits: Quantities,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: Option<u16>,
    host_port: Option<u16>,
    protocol: Option<String>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
}

/// The requests and limits of a container or a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) requests: Resources,
    pub(crate) limits: Resources,
}

impl Size {
    fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        self.limits.add(&other.limits);
    }

    fn raise_to(&mut self, other: &Self) {
        self.requests.raise_to(&other.requests);
        self.limits.raise_to(&other.limits);
    }
}

/// Where a spec comes from, which decides how it is read.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A user's template, which nothing has checked or defaulted yet.
    Template(&'a Defaults),
    /// A pod that an API server has accepted, and that is counted as it stands. Reading one never fails.
    Pod,
}

impl Source<'_> {
    fn amounts(self, quantities: &Quantities, field: fmt::Arguments<'_>) -> Result<Resources, SpecError> {
        match self {
            Self::Template(_) => quantities.parse_at(field),
            Self::Pod => Ok(quantities.observed()),
        }
    }

    fn stated(self, requirements: &Requirements, owner: fmt::Arguments<'_>) -> Result<Size, SpecError> {
        Ok(Size {
            requests: self.amounts(&requirements.requests, format_args!("{owner}.resources.requests"))?,
            limits: self.amounts(&requirements.limits, format_args!("{owner}.resources.limits"))?,
        })
    }

    fn container(self, container: &Container, list: &str, index: usize) -> Result<Size, SpecError> {
        let mut size = self.stated(&container.resources, format_args!("spec.{list}[{index}]"))?;
        if let Self::Template(defaults) = self {
            // In the API server's order: a stated limit stands in for its request before any LimitRange is applied.
            fill_zeroes(&mut size.requests, &size.limits);
            fill_gaps(&mut size.requests, &defaults.requests);
            fill_gaps(&mut size.limits, &defaults.limits);
        }
        Ok(size)
    }
}

/// The parts of a pod's spec that decide what it takes from its node.
pub(crate) struct Footprint<'a> {
    pub(crate) containers: &'a [Container],
    pub(crate) init_containers: &'a [Container],
    pub(crate) resources: &'a Requirements,
    pub(crate) overhead: &'a Quantities,
    pub(crate) host_network: bool,
}

impl Footprint<'_> {
    pub(crate) fn size(&self, source: Source<'_>) -> Result<Size, SpecError> {
        let (mut total, mut init_peak) = (Size::default(), Size::default());
        for (index, container) in self.init_containers.iter().enumerate() {
            let mut size = source.container(container, "initContainers", index)?;
            if container.is_sidecar() {
                total.add(&size);
            } else {
                size.add(&total);
                init_peak.raise_to(&size);
            }
        }
        for (index, container) in self.containers.iter().enumerate() {
            total.add(&source.container(container, "containers", index)?);
        }
        total.raise_to(&init_peak);

        let pod_level = source.stated(self.resources, format_args!("spec"))?;
        for (resource, amount) in pod_level.requests.iter().filter(|(_, amount)| *amount > 0) {
            total.requests.set(resource, amount);
        }
        for (resource, amount) in pod_level.limits.iter() {
            total.limits.set(resource, amount);
        }
        if let Source::Template(_) = source {
            fill_zeroes(&mut total.requests, &pod_level.limits);
        }

        let overhead = source.amounts(self.overhead, format_args!("spec.overhead"))?;
        total.requests.add(&overhead);
        // What has no limit stays without one.
        let limited: Resources = overhead.iter().filter(|(resource, _)| total.limits.get(resource) > 0).collect();
        total.limits.add(&limited);
        // A stated zero would make a queue refuse the job for a resource that it does not cover.
        Ok(Size { requests: without_zeroes(&total.requests), limits: without_zeroes(&total.limits) })
    }

    pub(crate) fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(self.containers).flat_map(|container| &container.ports);
        ports
            .filter_map(|port| {
                let implied = port.container_port.filter(|_| self.host_network);
                Some(HostPort {
                    port: [port.host_port, implied].into_iter().flatten().find(|number| *number != 0)?,
                    protocol: port.protocol.clone().unwrap_or_default(),
                    ip: port.host_ip.clone().unwrap_or_default(),
                })
            })
            .collect()
    }
}

/// Takes from `source` each amount that `target` does not state.
pub(crate) fn fill_gaps(target: &mut Resources, source: &Resources) {
    for (resource, amount) in source.iter() {
        if target.stated(resource).is_none() {
            target.set(resource, amount);
        }
    }
}

fn fill_zeroes(target: &mut Resources, source: &Resources) {
    for (resource, amount) in source.iter() {
        if target.get(resource) == 0 {
            target.set(resource, amount);
        }
    }
}

fn without_zeroes(resources: &Resources) -> Resources {
    resources.iter().filter(|(_, amount)| *amount > 0).collect()
}
