//! The fixed strings of offloading. Users, stored objects and Admiralty's own controllers depend on each.

/// What this group's label keys, annotation keys and finalizers begin with.
pub const PREFIX: &str = "multicluster.admiralty.io/";

// Label keys.

/// On a namespace, with the value [`NAMESPACE_ENABLED`]: its pods may be offloaded.
pub const NAMESPACE_LABEL: &str = "multicluster-scheduler";
/// The value of [`NAMESPACE_LABEL`].
pub const NAMESPACE_ENABLED: &str = "enabled";
/// On an object in a target: the UID of the object in the source that it stands for.
pub const PARENT_UID_LABEL: &str = "multicluster.admiralty.io/parent-uid";
/// On an object in a target: the name of its source, which may be empty.
pub const PARENT_CLUSTER_LABEL: &str = "multicluster.admiralty.io/parent-cluster-name";
/// On an object in the source, as `true`: it may have finalizers of this group.
pub const HAS_FINALIZER_LABEL: &str = "multicluster.admiralty.io/has-finalizer";
/// On a virtual node: its Target's namespace.
pub const TARGET_NAMESPACE_LABEL: &str = "multicluster.admiralty.io/target-namespace";
/// On a virtual node: its Target's name.
pub const TARGET_NAME_LABEL: &str = "multicluster.admiralty.io/target-name";
/// On a virtual node: its ClusterTarget's name.
pub const CLUSTER_TARGET_NAME_LABEL: &str = "multicluster.admiralty.io/cluster-target-name";
/// On a virtual node, as a label and as a taint, with the value [`PROVIDER`].
pub const PROVIDER_KEY: &str = "virtual-kubelet.io/provider";
/// The value of [`PROVIDER_KEY`].
pub const PROVIDER: &str = "admiralty";

// Annotation keys. A flag counts by its presence, whatever its value.

/// On a pod, as a flag: offload it.
pub const ELECT_ANNOTATION: &str = "multicluster.admiralty.io/elect";
/// On a pod, as a flag: its delegate goes straight to the scheduler that the pod names.
pub const NO_RESERVATION_ANNOTATION: &str = "multicluster.admiralty.io/no-reservation";
/// On a pod: a pod spec in YAML, whose constraints choose among virtual nodes.
pub const PROXY_CONSTRAINTS_ANNOTATION: &str = "multicluster.admiralty.io/proxy-pod-scheduling-constraints";
/// On a pod, as a flag: its own constraints choose among virtual nodes, and not among the target's.
pub const USE_SPEC_CONSTRAINTS_ANNOTATION: &str =
    "multicluster.admiralty.io/use-constraints-from-spec-for-proxy-pod-scheduling";
/// On a pod or a Service: the labels whose `key=value` matches this keep their keys in the target.
pub const NO_PREFIX_ANNOTATION: &str = "multicluster.admiralty.io/no-prefix-label-regexp";
/// On a proxy: the pod as it was received, in YAML.
pub const SOURCE_POD_ANNOTATION: &str = "multicluster.admiralty.io/sourcepod-manifest";
/// On an object in a target: the name of the object that it stands for.
pub const PARENT_NAME_ANNOTATION: &str = "multicluster.admiralty.io/parent-name";
/// On an object in a target: the namespace of the object that it stands for.
pub const PARENT_NAMESPACE_ANNOTATION: &str = "multicluster.admiralty.io/parent-namespace";
/// On a chaperon, as `true`: the target has found a node for it.
pub const RESERVED_ANNOTATION: &str = "multicluster.admiralty.io/is-reserved";
/// On a chaperon, as `true`: the source lets it run.
pub const ALLOWED_ANNOTATION: &str = "multicluster.admiralty.io/is-allowed";
/// On a chaperon: when its pod vanished, in RFC 3339.
pub const POD_MISSING_SINCE_ANNOTATION: &str = "multicluster.admiralty.io/pod-missing-since";
/// On a Service or an Ingress, as `true`: it follows pods to their targets.
pub const GLOBAL_ANNOTATION: &str = "multicluster.admiralty.io/global";
/// On a rerouted Service: its own selector, as `k=v,k=v`.
pub const ORIGINAL_SELECTOR_ANNOTATION: &str = "multicluster.admiralty.io/original-selector";
/// On a Service or an Ingress, as a flag: it is a copy.
pub const IS_DELEGATE_ANNOTATION: &str = "multicluster.admiralty.io/is-delegate";
/// On a proxy: the virtual node of the only target where its delegate may run.
pub const TARGET_ANNOTATION: &str = "roadstead.dev/target";

// Values of `spec.schedulerName`.

/// Makes a pod a proxy.
pub const PROXY_SCHEDULER: &str = "admiralty-proxy";
/// Makes a chaperon wait for [`ALLOWED_ANNOTATION`] before its pod is bound.
pub const CANDIDATE_SCHEDULER: &str = "admiralty-candidate";
