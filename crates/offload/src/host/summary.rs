//! The ClusterSummary, by which a source that may not read nodes sizes and labels its virtual node.

use std::sync::Arc;

use anyhow::Context as _;
use roadstead_api::admiralty::ClusterSummary;
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde_json::json;

use crate::document::Document;
use crate::target::summary::{NodeSize, Summary};

pub(super) async fn update(cluster: &Connection, nodes: &[(ObjectKey, Arc<NodeSize>)]) -> anyhow::Result<()> {
    let (resource, key) = (Resource::of::<ClusterSummary>(), ObjectKey::cluster(ClusterSummary::NAME));
    let failed = || format!("cannot keep the ClusterSummary of `{}`", cluster.cluster());
    let present = Document::fetch(cluster, &resource, &key).await.with_context(failed)?;
    let mut summary = present.clone().unwrap_or_default();
    summary.metadata.name = key.name.clone();
    summary.set("apiVersion", resource.api_version().into());
    summary.set("kind", json!(resource.kind));
    let Summary { labels, capacity, allocatable } = Summary::of(nodes.iter().map(|(_, node)| &**node));
    summary.metadata.labels = labels;
    summary.set("capacity", json!(capacity));
    summary.set("allocatable", json!(allocatable));
    match present {
        Some(present) if present == summary => Ok(()),
        Some(_) => cluster.replace(&resource, &key, summary).await.map(drop).with_context(failed),
        None => cluster.create(&resource, "", summary).await.map(drop).with_context(failed),
    }
}
