//! The fleet as it is observed: clusters, their nodes, and the pods on those.

use std::collections::BTreeSet;

use super::{ClusterName, HostPort, JobKey, Labels, PodAffinityTerm, Resources, Taint};

/// A cluster that can run jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// Its name in the fleet.
    pub name: ClusterName,
    /// What a job's cluster selector is matched against.
    pub labels: Labels,
    /// Whether jobs are submitted here.
    pub is_hub: bool,
    /// Whether it answers, and its nodes and pods are known.
    pub reachable: bool,
    /// It keeps its work but takes no more.
    pub leaving: bool,
    /// Work goes to the highest preference that has room.
    pub preference: i32,
    /// The access of each namespace for which none was set.
    pub default_access: NamespaceAccess,
    /// The kinds that it serves, spelled as in [`ClusterFilter::kinds`](super::ClusterFilter::kinds).
    pub kinds: BTreeSet<String>,
    /// Set if an autoscaler adds nodes to it.
    pub elastic: Option<Elastic>,
}

impl Cluster {
    /// A reachable member of fixed size that every namespace may use.
    pub fn new(name: impl Into<ClusterName>) -> Self {
        Self {
            name: name.into(),
            labels: Labels::new(),
            is_hub: false,
            reachable: true,
            leaving: false,
            preference: 0,
            default_access: NamespaceAccess::Usable,
            kinds: BTreeSet::new(),
            elastic: None,
        }
    }
}

/// A cluster that grows on demand, so that a job need not fit its present nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Elastic {
    /// The most that admitted jobs may request there in all. A resource that is not stated has no ceiling.
    pub ceiling: Resources,
}

/// Whether a namespace's jobs can run on a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceAccess {
    /// They can.
    Usable,
    /// The cluster is not shared with the namespace.
    Forbidden,
    /// The namespace does not exist there.
    Missing,
}

/// A machine of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: Labels,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// `status.allocatable`, which must state `pods` for the node to take any.
    pub allocatable: Resources,
    /// Whether its Ready condition is true.
    pub ready: bool,
    /// `spec.unschedulable`.
    pub cordoned: bool,
}

/// A pod that is bound to a node and has not finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The node that it is bound to.
    pub node: String,
    /// What it takes from the node.
    pub requests: Resources,
    /// Its limits. Only a namespace's ResourceQuota counts them.
    pub limits: Resources,
    /// Its labels.
    pub labels: Labels,
    /// The required terms of its anti-affinity.
    pub anti_affinity: Vec<PodAffinityTerm>,
    /// The ports that it takes on the node.
    pub host_ports: Vec<HostPort>,
    /// The volume claims that it mounts.
    pub claims: Vec<String>,
    /// The job that it belongs to. While that job holds no allocation on this cluster, the pod is like any other.
    pub owner: Option<PodOwner>,
    /// The reservation of its namespace whose slots it fills. This is ignored on a pod that has an owner.
    pub reservation: Option<String>,
}

/// The job that a pod belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodOwner {
    /// The job.
    pub job: JobKey,
    /// The index of the pod's set, where it is known.
    pub pod_set: Option<usize>,
}

/// A namespace's ResourceQuota on one cluster, keyed as Kubernetes keys it: `requests.cpu`, `limits.memory`, `pods`.
///
/// Keys that are not about pods are ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceQuota {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The limits.
    pub hard: Resources,
    /// The use that the cluster reports.
    pub used: Resources,
}
