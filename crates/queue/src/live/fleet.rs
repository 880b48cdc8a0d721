//! The clusters and the quota trees. Their totals name no job, so the hub's RBAC on this group is their only guard.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use roadstead_access::Identity;
use roadstead_api::{List, live};
use roadstead_fleet::Cluster;
use roadstead_planner::{QuotaKind, QuotaUsage, QuotaView};

use super::{Failure, amount, amounts, fairness, named};
use crate::Queue;

pub(super) async fn clusters(State(queue): State<Arc<Queue>>) -> Json<live::ClusterList> {
    let describe = |cluster: &Arc<Cluster>| {
        let usage = queue.ledger.read(|planner| planner.cluster_usage(cluster.name())).unwrap_or_default();
        let is_fresh = queue.ledger.is_fresh(cluster.name().as_str());
        let message = (cluster.problem())
            .or_else(|| cluster.is_leaving().then(|| "It is leaving the fleet".to_owned()))
            .or_else(|| (!is_fresh).then(|| "Its nodes and pods are not known at present".to_owned()));
        live::Cluster {
            metadata: named(cluster.name().to_string()),
            ready: message.is_none(),
            message,
            version: cluster.version(),
            nodes: usage.nodes,
            jobs: usage.jobs,
            capacity: amounts(&usage.capacity),
            used: amounts(&usage.used),
            ..Default::default()
        }
    };
    Json(List { items: queue.fleet.clusters().iter().map(describe).collect() })
}

pub(super) async fn quotas(State(queue): State<Arc<Queue>>, user: Identity) -> Result<Json<live::QuotaList>, Failure> {
    let mut items: Vec<_> = queue.ledger.read(|planner| planner.quota_view()).into_iter().map(quota).collect();
    fairness::add_users(&queue, &user, &mut items).await?;
    Ok(Json(List { items }))
}

fn quota(view: QuotaView) -> live::Quota {
    let usage = |usage: QuotaUsage| {
        let [nominal, used, borrowed] =
            [usage.nominal, usage.used, usage.borrowed].map(|it| amount(&usage.resource, it));
        live::QuotaUsage { flavor: usage.flavor, resource: usage.resource, nominal, used, borrowed }
    };
    live::Quota {
        types: Default::default(),
        metadata: named(view.name),
        quota_kind: match view.kind {
            QuotaKind::Cohort => live::QuotaKind::Cohort,
            QuotaKind::ClusterQueue => live::QuotaKind::ClusterQueue,
            QuotaKind::Tree => live::QuotaKind::Tree,
            QuotaKind::SoftNode => live::QuotaKind::SoftNode,
            QuotaKind::HardNode => live::QuotaKind::HardNode,
        },
        waiting: view.pending,
        admitted: view.admitted,
        usage: view.usage.into_iter().map(usage).collect(),
        users: Vec::new(),
        problems: view.problems,
        children: view.children.into_iter().map(quota).collect(),
    }
}
