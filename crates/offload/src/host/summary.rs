//! The ClusterSummary, by which a source that may not read nodes sizes and labels its virtual node.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context as _;
use roadstead_api::admiralty::ClusterSummary;
use roadstead_planner::{Labels, Resources};
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde::Deserialize;
use serde_json::json;

use crate::document::Document;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct NodeSize {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    capacity: Resources,
    allocatable: Resources,
}

pub(super) async fn update(cluster: &Connection, nodes: &[(ObjectKey, Arc<NodeSize>)]) -> anyhow::Result<()> {
    let (resource, key) = (Resource::of::<ClusterSummary>(), ObjectKey::cluster(ClusterSummary::NAME));
    let failed = || format!("cannot keep the ClusterSummary of `{}`", cluster.cluster());
    let present = Document::fetch(cluster, &resource, &key).await.with_context(failed)?;
    let mut summary = present.clone().unwrap_or_default();
    summary.metadata.name = key.name.clone();
    summary.set("apiVersion", resource.api_version().into());
    summary.set("kind", json!(resource.kind));
    let (mut capacity, mut allocatable, mut labels) = (Resources::default(), Resources::default(), BTreeMap::new());
    for (_, node) in nodes {
        capacity.add(&node.status.capacity);
        allocatable.add(&node.status.allocatable);
        for (key, value) in &node.metadata.labels {
            let agreed = labels.entry(key).or_insert(Some(value));
            *agreed = agreed.filter(|agreed| *agreed == value);
        }
    }
    summary.metadata.labels = labels.into_iter().filter_map(|(k, v)| Some((k.clone(), v?.clone()))).collect();
    summary.set("capacity", json!(capacity));
    summary.set("allocatable", json!(allocatable));
    match present {
        Some(present) if present == summary => Ok(()),
        Some(_) => cluster.replace(&resource, &key, summary).await.map(drop).with_context(failed),
        None => cluster.create(&resource, "", summary).await.map(drop).with_context(failed),
    }
}
