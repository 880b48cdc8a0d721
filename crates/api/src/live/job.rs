//! A job as the queue sees it, whichever kind of object it is.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use super::{Ending, Explanation, SweepProgress, Task};
use crate::object::resource;
use crate::{List, Quantities, TypeOf};

/// The jobs of one namespace, or of all.
pub type QueuedJobList = List<QueuedJob>;

/// A job of any kind that Roadstead queues. Its metadata is the object's name, namespace, UID and creation time.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueuedJob {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// The kind of the object.
    pub job_kind: JobKind,
    /// The user whom it is charged to.
    pub author: Option<String>,
    /// Its LocalQueue. A v1beta1 AppWrapper may have none.
    pub queue: Option<String>,
    /// The ClusterQueue behind that.
    pub cluster_queue: Option<String>,
    /// Its priority.
    pub priority: Option<i32>,
    /// How far it has come.
    pub state: JobState,
    /// Why, as a CamelCase word.
    pub reason: Option<String>,
    /// Why, as a sentence.
    pub message: Option<String>,
    /// The cluster that it runs on, or ran on.
    pub cluster: Option<String>,
    /// Its place in its queue while it waits, from 1.
    pub position: Option<usize>,
    /// Its pods.
    pub pods: PodCounts,
    /// What its pods request in all.
    pub requests: Quantities,
    /// How many times it was admitted.
    pub attempts: u32,
    /// When it was last admitted.
    pub admitted_at: Option<Time>,
    /// When it finished.
    pub finished_at: Option<Time>,
    /// How long it may run: by its own limit, or else by its queue's.
    pub time_limit_seconds: Option<u64>,
    /// While it waits: when it will start, if every job runs to its limit and no other arrives.
    pub expected_start: Option<Time>,
    /// What that start depends on, or why none is known, as phrases. They name nothing of another namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub start_depends_on: Vec<String>,
    /// While it runs: when its time limit runs out.
    pub expected_end: Option<Time>,
    /// The Reservation that it joins.
    pub reservation: Option<String>,
    /// Set while it runs on room that is reserved for others.
    pub borrowed: Option<Loan>,
    /// What last displaced it, in words. A job of its own namespace is given as `namespace/name`.
    pub preempted_by: Option<String>,
    /// Once it has finished: how its pod ended.
    pub ending: Option<Ending>,
    /// Set on a sweep. Its requests and time limit are those of one task.
    pub sweep: Option<SweepProgress>,
    /// Set on a task of a sweep.
    pub task: Option<Task>,
    /// Why it waits, in figures. It is given only when the job is asked for by name.
    pub explanation: Option<Explanation>,
}
resource!(QueuedJob, "live.roadstead.dev" / "v1alpha1", "queuedjobs", NamespaceResourceScope);

/// The terms on which a job borrows reserved room.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    /// When the job must be gone. It is told to stop early enough for that, and is queued again.
    pub until: Time,
    /// The Reservation's name, if it is in the job's own namespace.
    pub reservation: Option<String>,
}

/// The kinds of object that are queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JobKind {
    /// A `batch/v1` Job.
    #[default]
    Job,
    /// An AppWrapper of any group and version.
    AppWrapper,
    /// A JobSet.
    JobSet,
    /// Kubeflow's PyTorchJob.
    PyTorchJob,
    /// KubeRay's RayJob.
    RayJob,
    /// KubeRay's RayCluster.
    RayCluster,
    /// A Sweep, whose tasks are Jobs.
    Sweep,
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    /// It is in the queue.
    #[default]
    Waiting,
    /// It is admitted, and no pod runs yet.
    Starting,
    /// Its pods run.
    Running,
    /// Its pods are being removed.
    Stopping,
    /// Its cluster does not answer.
    Unknown,
    /// It finished well.
    Succeeded,
    /// It finished badly.
    Failed,
}

impl JobState {
    /// Whether the state is final.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl fmt::Display for JobKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// How many pods a job has in each phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodCounts {
    /// How many it runs at once. 0 where that is not known.
    pub wanted: u32,
    /// Created, and not yet running.
    pub pending: u32,
    /// Running.
    pub running: u32,
    /// Finished well.
    pub succeeded: u32,
    /// Finished badly.
    pub failed: u32,
}

/// The query of a request for a list of jobs.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListOptions {
    /// A sweep whose tasks are wanted, in place of the namespace's jobs.
    pub sweep: Option<String>,
}

/// The query of a request for one job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOptions {
    /// The kind of the job, where several share the name.
    pub kind: Option<JobKind>,
    /// One task of a sweep, in place of the whole.
    pub task: Option<u32>,
}

/// The query of a request for a job's log.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogOptions {
    /// The kind of the job, where a Job and an AppWrapper share the name.
    pub kind: Option<JobKind>,
    /// One task of a sweep, in place of all.
    pub task: Option<u32>,
    /// One pod, in place of all.
    pub pod: Option<String>,
    /// A container, in place of each pod's first.
    pub container: Option<String>,
    /// Whether to go on until the pods end.
    pub follow: bool,
    /// How many of each pod's last lines to start from, in place of all.
    pub tail_lines: Option<u32>,
}
