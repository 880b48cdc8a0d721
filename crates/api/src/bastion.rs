//! Roadstead's own part of SSH access, in `roadstead.dev/v1alpha1`. The Bastion itself is in [`crate::gardener`].

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::definition::{Version, define};
use crate::gardener::operations::IngressRule;
use crate::object::{is_default, resource};
use crate::schema::rule;
use crate::{CustomResourceDefinition, TypeOf};

/// The user that everyone logs in to the jump host as.
pub const USER: &str = "gardener";
/// On a Bastion whose schema is Gardener's: the jump host's public key.
pub const HOST_KEY_ANNOTATION: &str = "roadstead.dev/ssh-host-key";
/// On a Bastion whose schema is Gardener's: the jump host's port.
pub const PORT_ANNOTATION: &str = "roadstead.dev/ssh-port";
/// On a Bastion whose schema is Gardener's: what `spec.reason` would say.
pub const REASON_ANNOTATION: &str = "roadstead.dev/reason";
/// On a Bastion: the webhook's word that it checked the creator.
pub const SEAL_ANNOTATION: &str = "roadstead.dev/seal";
/// On a MemberCluster: ranges, separated by commas, whose addresses count as its nodes even if they have not joined.
pub const NODE_RANGES_ANNOTATION: &str = "roadstead.dev/node-ranges";

/// A duration in Go's syntax.
pub(crate) const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

/// Declares that a string is a range of addresses.
pub(crate) fn cidr(schema: &mut Schema) {
    let rules = [rule("isCIDR(self)", "must be a range such as 192.0.2.0/24, or 192.0.2.7/32 for one address")];
    schema.insert("maxLength".into(), 49.into());
    schema.insert("x-kubernetes-validations".into(), json!(rules));
}

/// Declares that a list holds ranges of addresses.
pub(crate) fn cidrs(schema: &mut Schema) {
    let mut item = schemars::json_schema!({"type": "string"});
    cidr(&mut item);
    schema.insert("items".into(), item.to_value());
}

/// Declares that a list holds TCP ports.
pub(crate) fn ports(schema: &mut Schema) {
    schema.insert("maxItems".into(), 64.into());
    schema.insert("items".into(), json!({"type": "integer", "format": "int32", "minimum": 1, "maximum": 65535}));
}

/// What the jump host allows for one Bastion. It is complete, so that the jump host needs to read nothing else.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    /// The UID of the user's Bastion.
    pub uid: String,
    /// The cluster's name.
    pub cluster: String,
    /// Who created the Bastion.
    pub created_by: String,
    /// Whether admission vouches for `createdBy`. Otherwise it is the creator's own word.
    pub creator_verified: bool,
    /// Why access is needed.
    pub reason: String,
    /// The key, without its comment.
    pub public_key: String,
    /// The addresses that may connect, as far as the Bastion's spec still has them.
    #[schemars(length(max = 64))]
    pub ingress: Vec<IngressRule>,
    /// The nodes that may be reached.
    pub nodes: Vec<Node>,
    /// Ranges whose addresses count as nodes.
    pub node_ranges: Vec<String>,
    /// The ports that may be reached.
    #[schemars(transform = ports)]
    pub ports: Vec<u16>,
    /// How long a connection may carry nothing.
    pub idle_timeout: Option<String>,
    /// When connections are cut: the expiry, or the end of the lifetime if that is sooner.
    pub not_after: Option<Time>,
}

/// A node that may be reached.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Node {
    /// Its name in its cluster.
    pub name: String,
    /// Its IP addresses, internal ones first, and its host names.
    pub addresses: Vec<String>,
}

impl Node {
    /// Whether `host` is its name or one of its addresses.
    pub fn answers_to(&self, host: &str) -> bool {
        std::iter::once(&self.name).chain(&self.addresses).any(|known| known.eq_ignore_ascii_case(host))
    }
}

/// A ceiling on the Bastions of its namespace. Where there are several, all of them hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BastionPolicy {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The limits.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: BastionPolicySpec,
}
resource!(BastionPolicy, "roadstead.dev" / "v1alpha1", "bastionpolicies", NamespaceResourceScope);

/// Limits on Bastions. Durations can only shorten those that Roadstead was started with.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BastionPolicySpec {
    /// The age at which a Bastion ends whatever its heartbeats, such as `8h`.
    #[schemars(pattern(DURATION))]
    pub max_lifetime: Option<String>,
    /// How long a Bastion lasts after a heartbeat.
    #[schemars(pattern(DURATION))]
    pub time_to_live: Option<String>,
    /// How long a connection may carry nothing.
    #[schemars(pattern(DURATION))]
    pub idle_timeout: Option<String>,
    /// The ports that may be reached, in place of those that Roadstead was started with.
    #[schemars(transform = ports)]
    pub ports: Vec<u16>,
    /// Each range in a Bastion's `ingress` must lie within one of these. Absent means anywhere.
    #[schemars(length(max = 64), transform = cidrs)]
    pub source_ranges: Vec<String>,
    /// How narrow each range in a Bastion's `ingress` must be.
    pub min_prefix_length: PrefixLengths,
    /// Whether a Bastion must give `spec.reason`.
    pub require_reason: bool,
    /// Whether only its creator may change a Bastion's spec or keep it alive. This needs webhooks.
    pub owner_only: bool,
}

/// The fewest bits that a range may fix.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrefixLengths {
    /// For IPv4, where 32 is one address.
    #[schemars(range(max = 32), extend("format" = "int32"))]
    pub ipv4: u8,
    /// For IPv6, where 128 is one address.
    #[schemars(range(max = 128), extend("format" = "int32"))]
    pub ipv6: u8,
}

/// A live connection through the jump host, which writes it. Deleting it cuts the connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BastionConnection {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Who is connected to what.
    #[serde(skip_serializing_if = "is_default")]
    pub spec: BastionConnectionSpec,
}
resource!(BastionConnection, "roadstead.dev" / "v1alpha1", "bastionconnections", NamespaceResourceScope);

/// Who is connected to what.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BastionConnectionSpec {
    /// The Bastion that allows it.
    pub bastion: String,
    /// Who created that Bastion.
    pub created_by: String,
    /// Whether admission vouches for `createdBy`.
    pub creator_verified: bool,
    /// Why access was needed.
    pub reason: String,
    /// The key's fingerprint.
    pub fingerprint: String,
    /// The client's address and port.
    pub source: String,
    /// The cluster's name.
    pub cluster: String,
    /// The node's name, or its address if it has none.
    pub node: String,
    /// The address and port that were dialled.
    pub target: String,
    /// When it was opened.
    pub open_time: Option<Time>,
    /// The process that carries it.
    pub jump_host: String,
    /// Each jump host moves this on one of its records now and then, to show that it is alive.
    pub renew_time: Option<Time>,
}

/// The definitions of these kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let policy = Version::of::<BastionPolicy>()
        .column("Max Lifetime", "string", ".spec.maxLifetime")
        .column("Ports", "string", ".spec.ports")
        .column("Sources", "string", ".spec.sourceRanges");
    let connection = Version::of::<BastionConnection>()
        .column("Bastion", "string", ".spec.bastion")
        .column("Creator", "string", ".spec.createdBy")
        .column("Source", "string", ".spec.source")
        .column("Cluster", "string", ".spec.cluster")
        .column("Node", "string", ".spec.node")
        .wide_column("Reason", "string", ".spec.reason")
        .wide_column("Jump Host", "string", ".spec.jumpHost");
    vec![define::<BastionPolicy>(&[], [policy]), define::<BastionConnection>(&[], [connection])]
}
