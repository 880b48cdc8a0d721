//! `operations.gardener.cloud/v1alpha1`: the Bastion that users write.

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::SelectableField;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bastion::{DURATION, Grant, cidr, cidrs, ports};
use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::schema::{keyed_by, object_name, rule};
use crate::{CustomResourceDefinition, TypeOf};

/// The type of the condition that says whether a Bastion can be used.
pub const READY: &str = "BastionReady";

/// SSH access to the nodes of one cluster, for one key, until heartbeats stop.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"], "x-kubernetes-validations" = [
    rule(
        "size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')",
        "metadata.name must be a DNS label: at most 63 characters, and no dots",
    ),
]))]
pub struct Bastion {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Who may connect, from where, and to what.
    pub spec: BastionSpec,
    /// Where to connect, and until when.
    pub status: Option<BastionStatus>,
}
resource!(Bastion, "operations.gardener.cloud" / "v1alpha1", "bastions", NamespaceResourceScope);

impl Bastion {
    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    /// The condition [`READY`].
    pub fn readiness(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.r#type == READY)
    }
}

/// Who may connect, from where, and to what. The fields from `reason` on exist only where Roadstead serves the kind.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["shootRef", "sshPublicKey", "ingress"], "x-kubernetes-validations" = [
    rule("self.shootRef.name == oldSelf.shootRef.name", "spec.shootRef.name cannot change"),
    rule("self.sshPublicKey == oldSelf.sshPublicKey", "spec.sshPublicKey cannot change"),
    rule(
        "!has(oldSelf.seedName) || (has(self.seedName) && self.seedName == oldSelf.seedName)",
        "spec.seedName cannot change: Bastions do not migrate",
    ),
    rule("!has(oldSelf.reason) || (has(self.reason) && self.reason == oldSelf.reason)", "spec.reason cannot change"),
]))]
pub struct BastionSpec {
    /// The cluster: a Shoot in this namespace, or else a MemberCluster, or `hub`.
    pub shoot_ref: ShootRef,
    /// One Ed25519, ECDSA or RSA key, as in a `.pub` file.
    #[schemars(
        length(max = 4096),
        pattern(r"^\s*(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(256|384|521))[ \t]+AAAA[^\r\n]+\s*$")
    )]
    pub ssh_public_key: String,
    /// The addresses that may connect.
    #[schemars(length(min = 1, max = 64))]
    pub ingress: Vec<IngressRule>,
    /// The Shoot's Seed when the Bastion was created. Roadstead sets it.
    #[schemars(length(max = 253))]
    pub seed_name: Option<String>,
    /// The Shoot's provider. Roadstead sets it.
    pub provider_type: Option<String>,
    /// Why access is needed. It goes into every audit record.
    #[schemars(length(max = 256))]
    pub reason: Option<String>,
    /// The nodes that may be reached, by name or address. Absent means all.
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub nodes: Vec<String>,
    /// The ports that may be reached. Absent means all that the namespace allows.
    #[schemars(transform = ports)]
    pub ports: Vec<u16>,
    /// The age at which it ends whatever the heartbeats, such as `30m`, if that is sooner than the namespace's limit.
    #[schemars(pattern(DURATION))]
    pub max_lifetime: Option<String>,
    /// How long a connection may carry nothing, if that is less than the namespace's limit.
    #[schemars(pattern(DURATION))]
    pub idle_timeout: Option<String>,
}

/// Names a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["name"]))]
pub struct ShootRef {
    /// The cluster's name.
    #[schemars(transform = object_name)]
    pub name: String,
}

/// Addresses that may connect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["ipBlock"]))]
pub struct IngressRule {
    /// A range, less some of its parts.
    pub ip_block: IpBlock,
}

impl IngressRule {
    /// All of one range.
    pub fn new(cidr: impl Into<String>) -> Self {
        Self { ip_block: IpBlock { cidr: cidr.into(), except: Vec::new() } }
    }
}

/// A range, less some of its parts.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["cidr"]))]
pub struct IpBlock {
    /// An IPv4 or IPv6 range, such as `192.0.2.0/24`.
    #[schemars(transform = cidr)]
    pub cidr: String,
    /// Parts of that range that may not connect.
    #[schemars(length(max = 16), transform = cidrs)]
    pub except: Vec<String>,
}

/// Where to connect, and until when.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BastionStatus {
    /// The jump host's address and port.
    pub ingress: Option<LoadBalancerIngress>,
    /// `BastionReady` says whether it can be used and, if not, why.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// The last heartbeat. Creation is the first.
    pub last_heartbeat_timestamp: Option<Time>,
    /// When it is deleted, unless another heartbeat comes first.
    pub expiration_timestamp: Option<Time>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The jump host's public key, to pin.
    pub host_key: Option<String>,
    /// What `spec.shootRef` named when the Bastion was created. A later namesake is another cluster.
    pub cluster: Option<ClusterRef>,
    /// What the jump host allows. Absent while it allows nothing.
    pub grant: Option<Grant>,
}

/// One cluster, as opposed to its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRef {
    /// What describes the cluster.
    pub kind: ClusterKind,
    /// That object's UID. The hub needs no object, and has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
}

/// What describes a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterKind {
    /// A Shoot in the Bastion's namespace.
    Shoot,
    /// A member of the fleet, or the hub.
    MemberCluster,
}

/// A condition, as Gardener writes them.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["type", "status"]))]
pub struct Condition {
    /// What it is about.
    pub r#type: String,
    /// `True` or `False`.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, in a sentence.
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
    /// When any of it last changed.
    pub last_update_time: Option<Time>,
    /// `ERR_CONFIGURATION_PROBLEM` where waiting will not help.
    pub codes: Vec<String>,
}

pub(super) fn crd() -> CustomResourceDefinition {
    let version = Version::of::<Bastion>()
        .with_status_subresource()
        .column("Shoot", "string", ".spec.shootRef.name")
        .column("Seed", "string", ".spec.seedName")
        .column("IP", "string", ".status.ingress.ip")
        .column("Heartbeat", "date", ".status.lastHeartbeatTimestamp")
        // A column of type `date` shows a time in the future as `<invalid>`.
        .column("Expires", "string", ".status.expirationTimestamp")
        .wide_column("Ready", "string", r#".status.conditions[?(@.type=="BastionReady")].status"#)
        .wide_column("Reason", "string", ".spec.reason")
        .wide_column("Message", "string", r#".status.conditions[?(@.type=="BastionReady")].message"#);
    let mut definition = define::<Bastion>(&[], [version]);
    definition.spec.names.categories = Some(vec!["all".to_owned()]);
    for version in &mut definition.spec.versions {
        let paths = [".spec.seedName", ".spec.shootRef.name"];
        version.selectable_fields = Some(paths.map(|path| SelectableField { json_path: path.to_owned() }).into());
    }
    definition
}
