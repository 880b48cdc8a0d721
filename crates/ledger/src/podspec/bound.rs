//! The spec of a pod that an API server has accepted, for readers who need only its size and place.

use roadstead_planner::Resources;
use serde::Deserialize;

use super::{Container, Footprint, Quantities, Requirements, Source};

/// Narrower than a template's view, so that no field which cannot matter to a bound pod keeps it from being read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BoundSpec {
    /// Its node, or empty.
    pub node_name: String,
    /// Its scheduler.
    pub scheduler_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Quantities,
}

impl BoundSpec {
    /// What it takes from its node.
    pub fn requests(&self) -> Resources {
        let Self { containers, init_containers, resources, overhead, .. } = self;
        let footprint = Footprint { containers, init_containers, resources, overhead, host_network: false };
        footprint.size(Source::Pod).unwrap_or_default().requests
    }
}
