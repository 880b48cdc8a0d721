//! Accounts, and the codes that let them into an event.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{kind, plain, version};
use crate::CustomResourceDefinition;
use crate::definition::define;
use crate::object::is_default;
use crate::schema::properties;

kind! {
    /// An account.
    User, "hobbyfarm.io" / "v2", "users", UserSpec
}

/// An account's credentials, codes and preferences.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UserSpec {
    /// What the user signs in with, in any case of letters. It need not be an address.
    pub email: String,
    /// A bcrypt hash.
    pub password: String,
    /// The access codes and one-time codes that the user has added.
    pub access_codes: Vec<String>,
    /// Preferences, which only the UIs read.
    pub settings: BTreeMap<String, String>,
    /// When the user last signed in.
    #[serde(skip_serializing_if = "is_default")]
    pub last_login_timestamp: String,
}

/// Leaves out the hash and the codes.
impl fmt::Debug for UserSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserSpec").field("email", &self.email).finish_non_exhaustive()
    }
}

kind! {
    /// What an event's code gives. Its event makes and owns it.
    AccessCode, "accesscodes", AccessCodeSpec
}

/// The content that a code covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AccessCodeSpec {
    /// What learners type.
    pub code: String,
    /// Words for people.
    pub description: String,
    /// Scenarios, by name.
    pub scenarios: Vec<String>,
    /// Courses, by name.
    pub courses: Vec<String>,
    /// When it stops working. Empty is never.
    pub expiration: String,
    /// Whether machines are kept for the claims that have the same `restricted_bind_value`.
    pub restricted_bind: bool,
    /// Usually the name of the event.
    pub restricted_bind_value: String,
    /// Whether its holders may print the scenarios.
    pub printable: bool,
}

kind! {
    /// Lets one user into the event that owns it. Its name is the code.
    OneTimeAccessCode, "onetimeaccesscodes", OneTimeAccessCodeSpec
}

/// Who has used a one-time code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OneTimeAccessCodeSpec {
    /// The User who redeemed it. Empty until then.
    pub user: String,
    /// When that was.
    pub redeemed_timestamp: String,
    /// How long it works from then, such as `36h` or `2d`. Empty is until the event ends.
    pub max_duration: String,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    let users = version::<User>(&[("Email", ".spec.email")]);
    // The versions differ only in two fields that nothing reads, so pruning is all the conversion that they need.
    let mut users_v1 = users.clone().named("v1");
    let unused = [("id".to_owned(), json!({"type": "string"})), ("admin".to_owned(), json!({"type": "boolean"}))];
    properties(&mut users_v1.schema, &["spec"]).extend(unused);
    vec![
        define::<User>(&[], [users_v1, users]),
        plain::<AccessCode>(&[("AccessCode", ".spec.code"), ("Expiration", ".spec.expiration")]),
        plain::<OneTimeAccessCode>(&[("User", ".spec.user"), ("Redeemed", ".spec.redeemed_timestamp")]),
    ]
}
