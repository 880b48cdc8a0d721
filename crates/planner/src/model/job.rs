//! Work that asks for room. Every kind of workload becomes a [`Job`] before it reaches the planner.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{ClusterName, Constraints, JobKey, LabelSelector, Labels, Resources, Time, UserName};

/// Work that is admitted whole or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Its identity.
    pub key: JobKey,
    /// Its namespace, which is the same on every cluster.
    pub namespace: String,
    /// Its name, which breaks ties in the order.
    pub name: String,
    /// Whom it is charged to. The jobs of a queue that have no author count as one user's.
    pub author: Option<UserName>,
    /// Its LocalQueue. Without one it waits in the built-in queue.
    pub queue: Option<String>,
    /// In the built-in queue, its leaf by quota tree. Other keys are ignored, and a missing leaf is `default`.
    pub quota_labels: Labels,
    /// Higher goes first.
    pub priority: i32,
    /// Priority gained each second since `created`, where dynamic priority is on.
    pub slope: f64,
    /// When it was created. Among equal priorities, older goes first.
    pub created: Time,
    /// It is not admitted before this time.
    pub not_before: Option<Time>,
    /// Whether it may be stopped to make room for another job.
    pub preemptible: bool,
    /// What it needs. The planner keeps one copy of equal demands.
    pub demand: Arc<Demand>,
}

impl Job {
    /// A preemptible job of priority 0 in the built-in queue.
    pub fn new(key: JobKey, namespace: &str, name: &str, created: Time, demand: impl Into<Arc<Demand>>) -> Self {
        Self {
            key,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            author: None,
            queue: None,
            quota_labels: Labels::new(),
            priority: 0,
            slope: 0.0,
            created,
            not_before: None,
            preemptible: true,
            demand: demand.into(),
        }
    }
}

/// What a job needs, all at once and on one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    /// Its pods. A pod set is known by its index here.
    pub pod_sets: Vec<PodSet>,
    /// How long it may run. Without a limit, its queue's default applies.
    pub time_limit: Option<Duration>,
    /// Where it may run.
    pub clusters: ClusterFilter,
    /// The reservation of its namespace that it joins. It then runs only in that room, and starts only in a window.
    pub reservation: Option<String>,
    /// It would rather wait than be stopped for a reservation. A job that is not preemptible never borrows either.
    pub never_borrows: bool,
    /// How long its pods may take to stop. The planner allows for at most an hour.
    pub grace: Duration,
}

impl Demand {
    /// The requests of all its pods.
    pub fn total(&self) -> Resources {
        let mut total = Resources::default();
        self.pod_sets.iter().for_each(|set| total.add(&set.requests.times(set.count)));
        total
    }
}

/// Pods made from one template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    /// How many run at once.
    pub count: u32,
    /// The requests of one pod.
    pub requests: Resources,
    /// The limits of one pod. Only a namespace's ResourceQuota counts them.
    pub limits: Resources,
    /// Where the pods may run.
    pub constraints: Constraints,
}

/// The clusters that a job may run on. The default allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClusterFilter {
    /// The job runs in place, so only the hub will do.
    pub hub_only: bool,
    /// The cluster's labels must match.
    pub selector: LabelSelector,
    /// Each must be among the cluster's [`kinds`](super::Cluster::kinds).
    pub kinds: BTreeSet<String>,
    /// Clusters that are ruled out by name.
    pub avoid: BTreeSet<ClusterName>,
    /// Where an earlier attempt left its data. No other cluster will do, for as long as this one is in the fleet and
    /// `selector` matches it.
    pub home: Option<ClusterName>,
}
