//! `roadstead.dev/v1alpha1` ConsoleSession: who is signed in to the web console.

use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::definition::{Version, define};
use crate::object::{is_default, resource};
use crate::{CustomResourceDefinition, TypeOf};

/// One sign-in to the console, or a link to one. It is named after the hash of a secret that only the browser has, so
/// reading it gives no access. Deleting it signs the person out. Whoever may create one can sign in as anybody.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["spec"]))]
pub struct ConsoleSession {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Who is signed in, and until when.
    pub spec: ConsoleSessionSpec,
}
resource!(ConsoleSession, "roadstead.dev" / "v1alpha1", "consolesessions", NamespaceResourceScope);

/// Who is signed in, and until when.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["user", "via", "expires"]))]
pub struct ConsoleSessionSpec {
    /// Whose rights the console goes by.
    pub user: UserInfo,
    /// How they signed in.
    #[serde_with(skip_apply)]
    pub via: SignIn,
    /// When it ends.
    pub expires: Option<Time>,
    /// The email of the labs account that is theirs, if there is one.
    pub labs_email: Option<String>,
    /// Their Kubernetes token, encrypted under the browser's secret. The session ends when the token does.
    pub encrypted_token: Option<String>,
    /// Whether this is a link that is yet to be opened. Its secret is good only for starting one session.
    pub unopened: bool,
}

/// The ways to sign in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SignIn {
    /// A bearer token that the hub accepts.
    #[default]
    Token,
    /// An OpenID Connect provider.
    Oidc,
    /// A one-time link.
    Link,
}

/// The definitions of these kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let version = Version::of::<ConsoleSession>()
        .column("User", "string", ".spec.user.username")
        .column("Via", "string", ".spec.via")
        .column("Expires", "string", ".spec.expires")
        .wide_column("Groups", "string", ".spec.user.groups");
    vec![define::<ConsoleSession>(&[], [version])]
}
