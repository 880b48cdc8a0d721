//! Removes from members what no job accounts for any more.
//!
//! Everything that an attempt creates on a member is owned by its anchor, so deleting the anchor is all it takes. Since
//! this starts from what is in the member, it needs no finalizer on the job, and it catches up by itself after the
//! controller was down or the member was cut off.

use anyhow::{Context as _, Result};
use roadstead_fleet::Cluster;
use roadstead_fleet::anchor::Anchor;
use roadstead_planner::JobKey;
use roadstead_runtime::{ObjectKey, Propagation, Resource};

use crate::Queue;
use crate::workload::{Stage, Workload, uid_of};

/// Deletes a job's anchors, on every member that answers, but for that of its current attempt.
pub(crate) async fn clear_away(queue: &Queue, job: &JobKey) -> Result<()> {
    for cluster in queue.fleet.clusters().iter().filter(|cluster| cluster.is_reachable()) {
        for anchor in cluster.anchors_of(uid_of(job)).iter().filter(|anchor| !anchor.is_deleting) {
            let known = queue.registry.get(job);
            if !known.is_some_and(|job| accounts_for(&job, cluster, anchor))
                && is_orphan(queue, cluster, anchor).await?
            {
                let context = || format!("cannot clear {} away from cluster {}", anchor.spec.job_name, cluster.name());
                anchor.delete(cluster).await.with_context(context)?;
            }
        }
    }
    Ok(())
}

/// Client libraries delete a Job without its dependents unless told otherwise. A copy is no mere dependent, though.
pub(crate) async fn delete_orphan(queue: &Queue, copy: &ObjectKey, uid: &str) -> Result<()> {
    let deleted = queue.fleet.hub_connection().delete(&Resource::JOBS, copy, Some(uid), Propagation::Background).await;
    deleted.with_context(|| format!("cannot delete {copy}, the copy of a deleted Job"))
}

/// A finished job's objects stay, with their logs, for as long as the job and the cluster do.
fn accounts_for(job: &Workload, cluster: &Cluster, anchor: &Anchor) -> bool {
    let is_current = (job.admission.as_ref())
        .is_some_and(|it| it.allocation.cluster == *cluster.name() && it.attempt == anchor.spec.attempt);
    is_current && (job.holding().is_some() || (job.stage != Stage::Deleting && !cluster.is_leaving()))
}

/// Asks the hub itself, since our watch may be behind the leader that made the anchor.
async fn is_orphan(queue: &Queue, cluster: &Cluster, anchor: &Anchor) -> Result<bool> {
    let Some(kind) = queue.kinds.into_iter().find(|kind| {
        let resource = kind.resource();
        resource.group == anchor.spec.job_group && resource.plural == anchor.spec.job_plural
    }) else {
        return Ok(false);
    };
    let key = ObjectKey::new(&anchor.namespace, &anchor.spec.job_name);
    match queue.fleet.hub_connection().get_opt(&kind.resource(), &key).await? {
        Some(raw) if raw.uid() == anchor.spec.job_uid => {
            Ok(!accounts_for(&Workload::read(&queue.reader, kind, &raw)?, cluster, anchor))
        }
        _ => Ok(true),
    }
}
