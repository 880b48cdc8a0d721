//! One admission of one job, as it is carried out on its cluster.

mod gates;
mod index;
mod objects;
mod stall;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::names;
use roadstead_fleet::{Cluster, hold};
use roadstead_ledger::PodRecord;
use roadstead_planner::ClusterName;
use roadstead_runtime::Connection;

pub(crate) use self::index::{Created, ObjectIndex};
pub(crate) use self::objects::{Item, Refusal};
use crate::Queue;
use crate::admission::{Admission, Stop, Then, reason};
use crate::manifest::{Pin, Pinning, Placement};
use crate::turn::Turn;

/// How long after the end of its grace period a pod is given up on.
const OVERDUE: Duration = Duration::from_mins(2);

pub(crate) struct Attempt<'a> {
    pub turn: &'a Turn<'a>,
    pub admission: &'a Admission,
    pub cluster: Arc<Cluster>,
    pub connection: Connection,
    /// The attempt's own pods, finished ones included.
    pub pods: Vec<PodRecord>,
}

/// Whether the cluster of an attempt can be judged.
pub(crate) enum Reach<'a> {
    Seen(Attempt<'a>),
    /// It answers, but its pods are not all known yet. Its jobs get a turn when they are.
    CatchingUp,
    Lost {
        since: Timestamp,
        message: String,
    },
}

impl<'a> Attempt<'a> {
    /// Tells the job's owner where it runs, and on what terms.
    pub fn summary(&self) -> String {
        self.admission.summary(&self.turn.workload.object.namespace)
    }

    pub fn reach(turn: &'a Turn<'a>, admission: &'a Admission) -> Reach<'a> {
        let (queue, name) = (turn.queue, &admission.allocation.cluster);
        let Some(cluster) = queue.fleet.cluster(name.as_str()) else {
            let message = format!(
                "Cluster {name} was removed from the fleet while the job was there; add it again, or cancel the job"
            );
            return Reach::Lost { since: queue.left.lock().get(name).copied().unwrap_or(queue.started), message };
        };
        if let Some(since) = cluster.unreachable_since().filter(|_| !cluster.is_hub()) {
            return Reach::Lost {
                since,
                message: format!("Cluster {name} does not answer; the job may still be running"),
            };
        }
        let Some(connection) = cluster.connection().filter(|_| queue.ledger.is_fresh(name.as_str())).cloned() else {
            return Reach::CatchingUp;
        };
        let mut pods = queue.ledger.pods_of(&turn.workload.key);
        pods.retain(|pod| pod.cluster == *name && pod.attempt.is_none_or(|attempt| attempt == admission.attempt));
        Reach::Seen(Attempt { turn, admission, cluster, connection, pods })
    }

    pub fn cluster_name(&self) -> &ClusterName {
        &self.admission.allocation.cluster
    }

    pub fn namespace(&self) -> &str {
        &self.turn.workload.object.namespace
    }

    /// A reason to stop that comes from the cluster, not from the job.
    pub fn must_leave(&self) -> Option<Stop> {
        let message = || format!("Cluster {} is being removed from the fleet", self.cluster_name());
        self.cluster.is_leaving().then(|| Stop::new(Then::Requeue, reason::CLUSTER_LEAVING, message()))
    }

    pub fn has_live_pods(&self) -> bool {
        self.live_pods().next().is_some()
    }

    /// The pods that may still be running. One that should have gone long ago is on a dead node, and would be waited
    /// for until somebody deleted that node. It still counts against its node, as any pod does.
    fn live_pods(&self) -> impl Iterator<Item = &PodRecord> {
        let is_overdue = |due| self.turn.clock.has_passed(due, OVERDUE);
        self.pods.iter().filter(move |pod| !pod.phase.is_finished() && !pod.due_to_go.is_some_and(is_overdue))
    }

    /// Gives back the room of pods that have done their work and will not be replaced.
    pub fn shrink(&self, pod_set: usize, needed: u32) {
        self.turn.queue.ledger.change(|planner| planner.shrink(&self.turn.workload.key, pod_set, needed));
    }

    /// How long its pods have to start.
    pub fn start_timeout(&self) -> Duration {
        let own = self.turn.workload.request.as_ref().ok().and_then(|request| request.start_timeout);
        own.unwrap_or(self.turn.queue.options.start_timeout)
    }
}

impl Admission {
    /// What the template of a pod set gains. One that the plan does not know as a set gets the first set's flavors.
    pub fn placement(&self, queue: &Queue, pod_set: Option<usize>, pinning: Pinning) -> Placement {
        let mut placement = Placement {
            labels: vec![(names::JOB_UID_LABEL, self.uid.clone()), (names::ATTEMPT_LABEL, self.attempt.to_string())],
            ..Placement::default()
        };
        placement.labels.extend(pod_set.map(|index| (names::POD_SET_LABEL, index.to_string())));
        let Some(planned) = self.allocation.pod_sets.get(pod_set.unwrap_or(0)) else { return placement };
        let (node_labels, tolerations) = queue.ledger.read(|planner| planner.quota().additions(planned));
        placement.node_selector = node_labels;
        placement.tolerations = tolerations.iter().filter_map(|it| serde_json::to_value(it).ok()).collect();
        // Reserved room is guarded against every pod that is not pinned, so work that joins it always is.
        let has_joined = self.allocation.reservation.is_some();
        let pinning = match pinning {
            Pinning::Never if has_joined => Pinning::Template,
            _ if self.unpinned && !has_joined => Pinning::Never,
            pinning => pinning,
        };
        placement.pin = match (pinning, planned.nodes.as_slice()) {
            (Pinning::Never, _) | (_, []) => None,
            (Pinning::Template, [(node, _)]) => Some(Pin::Node(node.clone())),
            _ => Some(Pin::Gate),
        };
        // The plan has made sure that these pods take no reserved room. A gated one gets this as its gate is lifted.
        if let Some(Pin::Node(_)) = placement.pin {
            placement.tolerations.push(hold::toleration(queue.fleet.hub_id()));
        }
        placement
    }

    /// How many pods of a set have a planned node, if any has.
    pub fn planned_pods(&self, pod_set: usize) -> Option<u32> {
        let nodes = &self.allocation.pod_sets.get(pod_set)?.nodes;
        nodes.iter().map(|(_, count)| *count).reduce(u32::saturating_add)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use roadstead_ledger::PodPhase;

    use super::*;

    /// A pod that waits to be scheduled.
    pub fn pod(name: &str) -> PodRecord {
        PodRecord {
            cluster: "hub".into(),
            name: name.to_owned(),
            uid: name.to_owned(),
            resource_version: String::new(),
            node: None,
            planned_node: None,
            phase: PodPhase::Pending,
            has_started: false,
            is_terminating: false,
            due_to_go: None,
            pod_set: Some(0),
            attempt: Some(1),
            is_gated: false,
            requests: Default::default(),
            is_ready: false,
            unschedulable: None,
            exit_codes: Vec::new(),
            containers: Vec::new(),
            created: Default::default(),
        }
    }
}
