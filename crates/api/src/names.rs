//! The fixed strings that Roadstead reads from objects and writes to them. Users and stored objects depend on each.

/// The name of the cluster that Roadstead runs against.
pub const HUB: &str = "hub";

/// The LocalQueue that takes jobs which name none.
pub const DEFAULT_QUEUE: &str = "default";

/// The leaf of a quota tree that takes wrappers which name none.
pub const DEFAULT_QUOTA_LEAF: &str = "default";

/// Comes before a cluster's name in the name of its virtual node.
pub const VIRTUAL_NODE_PREFIX: &str = "roadstead-";

// Label keys.

/// On a job: its LocalQueue.
pub const QUEUE_NAME_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// On a job: its WorkloadPriorityClass.
pub const PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
/// On a job: how many seconds it may run.
pub const MAX_EXEC_TIME_SECONDS_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";

/// On a pod, a copy or an anchor: the UID of the job on the hub.
pub const JOB_UID_LABEL: &str = "roadstead.dev/job-uid";
/// On an anchor and what it owns: the hub that made it.
pub const HUB_LABEL: &str = "roadstead.dev/hub";
/// On an object made from a wrapper: the index of its item.
pub const ITEM_LABEL: &str = "roadstead.dev/item";
/// On a pod: the index of its pod set.
pub const POD_SET_LABEL: &str = "roadstead.dev/pod-set";
/// On a pod, a copy or an anchor: which admission of the job it belongs to.
pub const ATTEMPT_LABEL: &str = "roadstead.dev/attempt";
/// On a pod of a job's copy on the hub: the job's own name, from which the pod's host name is made.
pub const KNOWN_AS_LABEL: &str = "roadstead.dev/known-as";
/// The name of a cluster. A cluster selector sees it on every cluster, beside the MemberCluster's own labels.
pub const CLUSTER_LABEL: &str = "roadstead.dev/cluster";
/// On a job or a pod: the Reservation in its namespace that it joins.
pub const RESERVATION_LABEL: &str = "roadstead.dev/reservation";
/// On a namespace, with the value `true`: a pod that asks for a GPU is refused there, unless it was queued.
pub const REQUIRE_QUEUE_LABEL: &str = "roadstead.dev/require-queue";
/// On every pod that is made for labs: `machine` or `pull`.
pub const LAB_POD_LABEL: &str = "roadstead.dev/lab-pod";
/// On a group's namespace, and on what `roadstead group add` made for it: the group's name.
pub const GROUP_LABEL: &str = "roadstead.dev/group";
/// On a pod that holds reserved room: the hub that made it.
pub const PLACEHOLDER_LABEL: &str = "roadstead.dev/placeholder";

/// On a CustomResourceDefinition, with the value [`PART_OF_VALUE`]: it is ours, and so may be upgraded.
pub const PART_OF_LABEL: &str = "app.kubernetes.io/part-of";
/// The value of [`PART_OF_LABEL`].
pub const PART_OF_VALUE: &str = "roadstead";

/// On the items and pods of a v1beta1 AppWrapper: the wrapper's name.
pub const MCAD_APPWRAPPER_LABEL: &str = "appwrapper.mcad.ibm.com";
/// On the items and pods of a v1beta1 AppWrapper: the item's name.
pub const MCAD_RESOURCE_NAME_LABEL: &str = "resourceName";
/// On a QuotaSubtree: the tree that it is part of.
pub const QUOTA_TREE_LABEL: &str = "tree";

/// On the components and pods of a v1beta2 AppWrapper: the wrapper's name.
pub const APPWRAPPER_LABEL: &str = "workload.codeflare.dev/appwrapper";
/// On a v1beta2 AppWrapper: the name of its author.
pub const APPWRAPPER_USER_LABEL: &str = "workload.codeflare.dev/user";
/// On a v1beta2 AppWrapper: the UID of its author.
pub const APPWRAPPER_USER_ID_LABEL: &str = "workload.codeflare.dev/userid";
/// On a node: the health of its GPUs, as Autopilot reports it.
pub const GPU_HEALTH_LABEL: &str = "autopilot.ibm.com/gpuhealth";

// Annotation keys. Durations are in Go's syntax: see `crate::duration`.

/// On a job: where it was admitted, as JSON. It is removed on requeue and kept when the job finishes.
pub const ADMISSION_ANNOTATION: &str = "roadstead.dev/admission";
/// On a job that was put back in the queue: why and how often, as JSON.
pub const REQUEUE_ANNOTATION: &str = "roadstead.dev/requeue";
/// On a job that has finished: how its pod ended, as JSON.
pub const ENDING_ANNOTATION: &str = "roadstead.dev/ending";
/// On a job that has finished: the end of that pod's log, encrypted, since not all who may read a job may read logs.
pub const LOG_TAIL_ANNOTATION: &str = "roadstead.dev/log-tail";
/// On a kind of job whose status is its operator's: what [`ADMITTED_CONDITION`] says on a Job, as JSON.
pub const CONDITION_ANNOTATION: &str = "roadstead.dev/condition";
/// On a pod: the node that it is planned for.
pub const NODE_ANNOTATION: &str = "roadstead.dev/node";
/// On a placeholder: the requests of the reserved pod that it stands in for.
pub const SLOT_ANNOTATION: &str = "roadstead.dev/slot";
/// On a wrapper, a Schedule or a maintenance Reservation: the seal that shows its author's rights were checked.
pub const SEAL_ANNOTATION: &str = "roadstead.dev/seal";
/// On a job, and on whatever makes jobs: the user whom it is charged to. A webhook sets it, and keeps it as it is.
pub const AUTHOR_ANNOTATION: &str = "roadstead.dev/author";
/// On a job: a label selector, as `kubectl -l` takes it, over the clusters that may run it.
pub const CLUSTER_SELECTOR_ANNOTATION: &str = "roadstead.dev/cluster-selector";
/// On a job: how long its member may be silent before it is placed again. Without this it never is.
pub const FAILOVER_AFTER_ANNOTATION: &str = "roadstead.dev/failover-after";
/// On a job: how long its pods have to start before the whole job is requeued.
pub const START_TIMEOUT_ANNOTATION: &str = "roadstead.dev/start-timeout";
/// On a job: whether it may use room that it would have to give back. By default, only if it has no time limit.
pub const BORROW_RESERVED_ROOM_ANNOTATION: &str = "roadstead.dev/borrow-reserved-room";
/// On a ClusterQueue: `easy` or `balanced`, the order in which it backfills.
pub const BACKFILL_ANNOTATION: &str = "roadstead.dev/backfill";
/// On a ClusterQueue: the time limit of its jobs that state none.
pub const DEFAULT_TIME_LIMIT_ANNOTATION: &str = "roadstead.dev/default-time-limit";
/// On a ClusterQueue: the longest time limit that its jobs may have.
pub const MAX_TIME_LIMIT_ANNOTATION: &str = "roadstead.dev/max-time-limit";
/// On a ClusterQueue: the longest window that its users may book.
pub const MAX_RESERVATION_LENGTH_ANNOTATION: &str = "roadstead.dev/max-reservation-length";
/// On a ClusterQueue: how far ahead its users may book.
pub const MAX_RESERVATION_LEAD_ANNOTATION: &str = "roadstead.dev/max-reservation-lead";
/// On a ClusterQueue: the most that one user's jobs may hold at once, such as `nvidia.com/gpu=4, jobs=10`.
pub const USER_CAPS_ANNOTATION: &str = "roadstead.dev/user-caps";
/// On a ClusterQueue: other caps for named users, one a line, such as `ada: nvidia.com/gpu=16`.
pub const USER_CAP_EXCEPTIONS_ANNOTATION: &str = "roadstead.dev/user-cap-exceptions";
/// On a ClusterQueue that weighs past use: the age at which use counts half.
pub const USAGE_HALF_LIFE_ANNOTATION: &str = "roadstead.dev/usage-half-life";
/// On a ClusterQueue: which fields were written in a form that only v1beta1 has.
pub const V1BETA1_SPELLINGS_ANNOTATION: &str = "roadstead.dev/v1beta1-spellings";

/// On a pod template: the topology level that must hold all of its pods.
pub const REQUIRED_TOPOLOGY_ANNOTATION: &str = "kueue.x-k8s.io/podset-required-topology";

/// On a v1beta2 AppWrapper: how long its pods have to be created.
pub const ADMISSION_GRACE_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/admissionGracePeriodDuration";
/// On a v1beta2 AppWrapper: how long its pods have to start.
pub const WARMUP_GRACE_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/warmupGracePeriodDuration";
/// On a v1beta2 AppWrapper: how long a failed pod is put up with.
pub const FAILURE_GRACE_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/failureGracePeriodDuration";
/// On a v1beta2 AppWrapper: the pause between a reset and the next try.
pub const RETRY_PAUSE_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/retryPausePeriodDuration";
/// On a v1beta2 AppWrapper: how many resets it gets.
pub const RETRY_LIMIT_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/retryLimit";
/// On a v1beta2 AppWrapper: how long deletion may take before it is forced.
pub const FORCEFUL_DELETION_GRACE_ANNOTATION: &str =
    "workload.codeflare.dev.appwrapper/forcefulDeletionGracePeriodDuration";
/// On a v1beta2 AppWrapper: how long its components stay after it fails.
pub const DELETION_ON_FAILURE_GRACE_ANNOTATION: &str =
    "workload.codeflare.dev.appwrapper/deletionOnFailureGracePeriodDuration";
/// On a v1beta2 AppWrapper: how long its components stay after it succeeds.
pub const SUCCESS_TTL_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/successTTLDuration";
/// On a v1beta2 AppWrapper: the exit codes, separated by commas, that rule out another try.
pub const TERMINAL_EXIT_CODES_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/terminalExitCodes";
/// On a v1beta2 AppWrapper: the only exit codes, separated by commas, that allow another try.
pub const RETRYABLE_EXIT_CODES_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/retryableExitCodes";

// Scheduling gates.

/// Holds a pod until it is pinned to its planned node.
pub const PLACEMENT_GATE: &str = "roadstead.dev/placement";
/// Holds a pod that joins a Reservation until the window opens and a slot is free.
pub const RESERVATION_GATE: &str = "roadstead.dev/reservation";

// Taint keys.

/// Keeps other pods off a node whose room is reserved. Its effect is `NoSchedule`, and its value names the hub.
pub const RESERVED_TAINT: &str = "roadstead.dev/reserved";

// Priority classes.

/// Of the pods that hold reserved room: too high to be preempted, and never preempting.
pub const PLACEHOLDER_PRIORITY_CLASS: &str = "roadstead-placeholder";

// Finalizers.

/// Keeps a v1beta2 AppWrapper until its components and pods are gone.
pub const APPWRAPPER_FINALIZER: &str = "workload.codeflare.dev/finalizer";
/// Keeps a MemberCluster or a Target until this hub's work has left its cluster.
pub const WITHDRAW_FINALIZER: &str = "roadstead.dev/withdraw-work";

// Values of `spec.managedBy`.

/// A Job that Roadstead runs as a copy, on whichever cluster has room.
pub const MANAGED_BY_QUEUE: &str = "roadstead.dev/queue";
/// The same, on the kinds whose operators accept no other outside manager.
pub const MANAGED_BY_MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
/// A Job that Kubernetes runs, as if the field were absent.
pub const MANAGED_BY_JOB_CONTROLLER: &str = "kubernetes.io/job-controller";
/// A v1beta2 AppWrapper that Roadstead runs, as if the field were absent.
pub const MANAGED_BY_APPWRAPPER_CONTROLLER: &str = "workload.codeflare.dev/appwrapper-controller";

// Condition types. Those of AppWrappers are in `crate::workload`.

/// On a Job: `False` with the reason while it waits, `True` once admitted if it had waited, and `Unknown` while its
/// member does not answer.
pub const ADMITTED_CONDITION: &str = "roadstead.dev/Admitted";
/// On a MemberCluster: it answers, and its nodes and pods are known.
pub const READY_CONDITION: &str = "Ready";
/// On a ClusterQueue or LocalQueue: it can admit jobs.
pub const ACTIVE_CONDITION: &str = "Active";
/// On a Reservation: whether its spec, as it now reads, is booked.
pub const CONFIRMED_CONDITION: &str = "Confirmed";
/// On a Reservation: it is booked, but something stands in the way of the promise.
pub const AT_RISK_CONDITION: &str = "AtRisk";
