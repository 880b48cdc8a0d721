//! Who is asking, and what they may do. The API and the shell server give the same answers from the same objects.

mod password;
mod permissions;
mod token;

use std::sync::Arc;

use roadstead_api::hobbyfarm::{User, UserSpec};
use roadstead_runtime::{ApiError, Rights};

pub use self::password::{PasswordError, Passwords};
pub use self::permissions::{Permissions, RBAC_GROUP};
pub use self::token::{KEY_SECRET, Tokens};
use crate::{Records, ids};

/// The longest email, in bytes.
pub const LONGEST_EMAIL: usize = 254;

/// Opens the tables that tokens and permissions are read from.
pub fn open(records: &Records) {
    records.users.open();
    records.roles.open();
    records.role_bindings.open();
    records.cluster_roles.open();
    records.cluster_role_bindings.open();
}

/// What [`open`] and [`Tokens::load`] need.
pub fn rights(namespace: &str) -> Rights {
    Rights::new()
        .allow_group(roadstead_api::hobbyfarm::GROUP, &["users"], Rights::READ)
        .allow_group(RBAC_GROUP, &["roles", "rolebindings"], Rights::READ)
        .allow_group("", &["secrets"], &["get"])
        .within(namespace)
        .allow_group(RBAC_GROUP, &["clusterroles", "clusterrolebindings"], Rights::READ)
}

/// A user who is yet to be created. Two spellings of one email get one name, so only one of them can be.
pub fn new_user(email: &str, password_hash: String) -> User {
    let settings = [("terminal_theme".to_owned(), "default".to_owned())].into();
    let spec = UserSpec { email: email.to_owned(), password: password_hash, settings, ..UserSpec::default() };
    User::new(name_for(email), spec)
}

fn name_for(email: &str) -> String {
    format!("u-{}", ids::hash(&email.to_lowercase(), 10))
}

/// The cached user with this email, in any case of letters. Of two that differ only in case, the exact one.
pub fn cached_by_email(records: &Records, email: &str) -> Option<Arc<User>> {
    records.users.keyed(&email.to_lowercase()).into_iter().min_by_key(|user| user.spec.email != email)
}

/// Like [`cached_by_email`], and it also finds one who registered with another replica a moment ago.
pub async fn by_email(records: &Records, email: &str) -> Result<Option<Arc<User>>, ApiError> {
    if let Some(user) = cached_by_email(records, email) {
        return Ok(Some(user));
    }
    let named = records.users.find(&name_for(email)).await?;
    Ok(named.filter(|user| user.spec.email.to_lowercase() == email.to_lowercase()))
}
