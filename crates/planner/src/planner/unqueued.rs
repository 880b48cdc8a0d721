//! GPUs that are in use although no quota was charged for them.

use std::collections::{BTreeMap, HashMap};

use super::Planner;
use crate::fleet::SiteId;
use crate::running::Holding;
use crate::{JobKey, Resources, UnqueuedUse};

impl Planner {
    /// The pods with GPUs that belong to no job under a quota and fill no reservation, by namespace and cluster. A
    /// pod that names such a job counts too, if that job was not granted so many. This visits every pod of the fleet.
    pub fn unqueued_use(&self) -> Vec<UnqueuedUse> {
        let mut all: Vec<_> = self.fleet.order().iter().flat_map(|stop| self.unqueued_on(stop.site)).collect();
        all.sort_by(|a, b| (&a.namespace, &a.cluster).cmp(&(&b.namespace, &b.cluster)));
        all
    }

    fn unqueued_on(&self, id: SiteId) -> impl Iterator<Item = UnqueuedUse> {
        let site = &self.fleet[id];
        let unreserved =
            site.pods().filter(|pod| pod.joined.as_ref().is_none_or(|it| self.bookings.labelled(it).is_none()));
        let mut pods: Vec<_> =
            unreserved.map(|pod| (pod, pod.size.requests.gpus())).filter(|it| !it.1.is_empty()).collect();
        pods.sort_unstable_by(|(a, _), (b, _)| a.id.cmp(&b.id));

        let mut granted: HashMap<&JobKey, Resources> = HashMap::new();
        let mut by_namespace: BTreeMap<&str, (usize, Resources)> = BTreeMap::new();
        for (pod, gpus) in pods {
            let holding = pod.owner.as_ref().and_then(|owner| self.running.get(&owner.job));
            let holding = holding.filter(|it| it.site == id && is_accounted_for(it));
            let left = holding.map(|it| granted.entry(&it.job.key).or_insert_with(|| it.job.demand.total()));
            match left.filter(|left| left.covers(&gpus)) {
                Some(left) => left.subtract(&gpus),
                None => {
                    let (count, total) = by_namespace.entry(&pod.resident.namespace).or_default();
                    *count += 1;
                    total.add(&gpus);
                }
            }
        }
        by_namespace.into_iter().map(|(namespace, (pods, gpus))| UnqueuedUse {
            namespace: namespace.to_owned(),
            cluster: site.name.clone(),
            pods,
            gpus,
        })
    }
}

/// The built-in queue limits only those of its jobs that a quota tree charges.
fn is_accounted_for(holding: &Holding) -> bool {
    let allocation = &holding.allocation;
    allocation.cluster_queue.is_some() || allocation.reservation.is_some() || !holding.charge.is_empty()
}
