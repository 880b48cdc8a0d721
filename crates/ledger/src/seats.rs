//! Room for pods that are part of no job, from the moment that they are given a node until they are bound.
//!
//! The planner is told at once that such a pod is on its node, so neither a job nor another pod is given that room.

use std::sync::Arc;

use roadstead_planner::{ClusterName, ClusterVerdict, Pod, PodSet};
use roadstead_runtime::ObjectKey;

use crate::{Ledger, now};

/// A pod's room on one node. Dropping it gives the room back, unless the pod has been seen bound.
pub struct Seat {
    /// The node.
    pub node: String,
    /// Whether the cluster has reserved room, which the pod could take if it were not pinned to `node`.
    pub is_near_reservations: bool,
    /// Whether the pod's volumes all exist, so that `node` is sure to reach them.
    pub has_bound_volumes: bool,
    ledger: Arc<Ledger>,
    cluster: ClusterName,
    pod: ObjectKey,
}

impl Ledger {
    /// Takes room on `cluster` for a pod that is about to be created there as `key`, and that has no seat yet.
    pub fn seat(
        self: &Arc<Self>,
        cluster: &ClusterName,
        key: &ObjectKey,
        set: &PodSet,
    ) -> Result<Seat, ClusterVerdict> {
        let mut books = self.books.lock();
        let node = books.planner.node_for(cluster, &key.namespace, set, now())?.to_owned();
        let pod = Pod {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            node: node.clone(),
            requests: set.requests.clone(),
            limits: set.limits.clone(),
            labels: set.constraints.labels.clone(),
            anti_affinity: set.constraints.pod_anti_affinity.clone(),
            host_ports: set.constraints.host_ports.clone(),
            claims: set.constraints.claims().map(str::to_owned).collect(),
            ..Pod::default()
        };
        books.seat(cluster, pod);
        let is_near_reservations = books.planner.has_reservations_on(cluster);
        let has_bound_volumes = books.planner.are_bound(cluster, &key.namespace, &set.constraints.volumes);
        Ok(Seat {
            node,
            is_near_reservations,
            has_bound_volumes,
            ledger: self.clone(),
            cluster: cluster.clone(),
            pod: key.clone(),
        })
    }

    /// Waits until the planner has run since the last call, as it does whenever room may have come free. It has one
    /// caller.
    pub async fn room_changed(&self) {
        self.signals.room_changed.notified().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.ledger.books.lock().unseat(&self.cluster, &self.pod) {
            self.ledger.wake();
        }
    }
}
