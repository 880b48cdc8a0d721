//! `kueue.x-k8s.io/v1beta2`: Kueue's quota objects, which are also Roadstead's.
//!
//! Every field of Kueue's specs is here, supported or not. A field that the schema lacked would be dropped by the API
//! server without a word; this way it is seen, and its queue is marked inactive with the field's name.

mod cluster_queue;
mod conversion;
mod status;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, WebhookClientConfig, WebhookConversion,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cluster_queue::*;
pub use self::conversion::{ConversionError, convert};
pub use self::status::*;
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::{object_name, rule, toleration_rules};
use crate::{CustomResourceDefinition, TypeOf};

/// The API group.
pub const GROUP: &str = "kueue.x-k8s.io";

/// A class of nodes that quota is given in, such as one model of GPU.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavor {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Which nodes are of this flavor. Absent means all.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: ResourceFlavorSpec,
}
resource!(ResourceFlavor, "kueue.x-k8s.io" / "v1beta2", "resourceflavors", ClusterResourceScope);

/// Which nodes are of a flavor.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavorSpec {
    /// The labels of its nodes. Pods that are given the flavor get these as a node selector.
    #[schemars(extend("maxProperties" = 8, "x-kubernetes-map-type" = "atomic"))]
    pub node_labels: BTreeMap<String, String>,
    /// The taints of its nodes. Only pods that tolerate them are given the flavor.
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = [rule(
        "self.all(taint, taint.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute'])",
        "a taint's effect must be NoSchedule, PreferNoSchedule or NoExecute",
    )]))]
    pub node_taints: Vec<Taint>,
    /// Tolerations for the pods that are given the flavor.
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = toleration_rules()))]
    pub tolerations: Vec<Toleration>,
    /// The Topology of its nodes. Not supported: queues that use this flavor are inactive.
    #[schemars(transform = object_name)]
    pub topology_name: Option<String>,
}

/// A namespace's way into a ClusterQueue. Jobs name it with the label `kueue.x-k8s.io/queue-name`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueue {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Where it leads.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: LocalQueueSpec,
    /// Its jobs, and what they use.
    pub status: Option<LocalQueueStatus>,
}
resource!(LocalQueue, "kueue.x-k8s.io" / "v1beta2", "localqueues", NamespaceResourceScope);

/// Where a LocalQueue leads.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueueSpec {
    /// The ClusterQueue whose quota its jobs use.
    #[schemars(transform = object_name, extend("x-kubernetes-validations" = [
        rule("self == oldSelf", "a LocalQueue cannot move to another ClusterQueue; create a new one"),
    ]))]
    pub cluster_queue: String,
    /// `Hold` admits no more jobs; `HoldAndDrain` also puts running ones back in the queue.
    #[serde_with(skip_apply)]
    pub stop_policy: StopPolicy,
    /// Its weight against the other LocalQueues of the ClusterQueue, where they share by past use.
    pub fair_sharing: Option<FairSharing>,
}

/// A node of the tree through which ClusterQueues lend each other unused quota.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cohort {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Its place in the tree, and quota of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: CohortSpec,
    /// Its share of what is borrowed.
    pub status: Option<CohortStatus>,
}
resource!(Cohort, "kueue.x-k8s.io" / "v1beta2", "cohorts", ClusterResourceScope);

/// A cohort's place in the tree, and quota of its own.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortSpec {
    /// The cohort above this one. Absent makes this one a root.
    #[schemars(transform = object_name)]
    pub parent_name: Option<String>,
    /// Quota that everything under the cohort shares, and the limits on what it borrows and lends as a whole.
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// Its weight against its siblings.
    pub fair_sharing: Option<FairSharing>,
}

/// A priority for jobs that leaves their pods' priority alone. Jobs name it with the label
/// `kueue.x-k8s.io/priority-class`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["value"]))]
pub struct WorkloadPriorityClass {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Jobs of higher value are admitted first, and preempted last.
    pub value: i32,
    /// When to use it.
    #[schemars(length(max = 2048))]
    pub description: Option<String>,
}
resource!(WorkloadPriorityClass, "kueue.x-k8s.io" / "v1beta2", "workloadpriorityclasses", ClusterResourceScope);

/// The definitions of this group, with v1beta2 alone.
pub fn crds() -> Vec<CustomResourceDefinition> {
    definitions(|_, current| vec![current])
}

/// The definitions of this group, with v1beta1 served too. The API server calls `webhook`, which should answer with
/// [`convert`], only for clients that ask for v1beta1: objects are stored as v1beta2.
pub fn crds_with_conversion(webhook: &WebhookClientConfig) -> Vec<CustomResourceDefinition> {
    let mut definitions =
        definitions(|kind, current| vec![current.clone(), conversion::v1beta1_version(kind, current)]);
    for definition in &mut definitions {
        definition.spec.conversion = Some(CustomResourceConversion {
            strategy: "Webhook".to_owned(),
            webhook: Some(WebhookConversion {
                client_config: Some(webhook.clone()),
                conversion_review_versions: vec!["v1".to_owned()],
            }),
        });
    }
    definitions
}

fn definitions(versions: impl Fn(&str, Version) -> Vec<Version>) -> Vec<CustomResourceDefinition> {
    let cluster_queue = Version::of::<ClusterQueue>()
        .with_status_subresource()
        .column("Cohort", "string", ".spec['cohortName','cohort']")
        .wide_column("Strategy", "string", ".spec.queueingStrategy")
        .column("Pending Workloads", "integer", ".status.pendingWorkloads")
        .column("Admitted Workloads", "integer", ".status.admittedWorkloads")
        .column("Active", "string", r#".status.conditions[?(@.type=="Active")].status"#);
    let local_queue = Version::of::<LocalQueue>()
        .with_status_subresource()
        .column("ClusterQueue", "string", ".spec.clusterQueue")
        .column("Pending Workloads", "integer", ".status.pendingWorkloads")
        .column("Admitted Workloads", "integer", ".status.admittedWorkloads");
    let cohort = Version::of::<Cohort>().with_status_subresource().column("Parent", "string", ".spec.parentName");
    let flavor = Version::of::<ResourceFlavor>();
    let priority_class = Version::of::<WorkloadPriorityClass>().column("Value", "integer", ".value");
    vec![
        define::<ResourceFlavor>(&["flavor", "flavors", "rf"], versions("ResourceFlavor", flavor)),
        define::<ClusterQueue>(&["cq"], versions("ClusterQueue", cluster_queue)),
        define::<LocalQueue>(&["queue", "queues", "lq"], versions("LocalQueue", local_queue)),
        define::<Cohort>(&["co"], versions("Cohort", cohort)),
        define::<WorkloadPriorityClass>(&["wpc"], versions("WorkloadPriorityClass", priority_class)),
    ]
}
