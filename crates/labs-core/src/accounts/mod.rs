//! Who is asking, and what they may do. The API and the shell server give the same answers from the same objects.

mod password;
mod permissions;
mod token;

use std::sync::Arc;

use roadstead_api::hobbyfarm::{User, UserSpec};
use roadstead_runtime::{ApiError, Resource, Rights};

pub use self::password::{PasswordError, Passwords};
pub use self::permissions::{Permissions, RBAC_GROUP};
pub use self::token::{KEY_SECRET, Tokens};
use crate::{Meta as _, Records, ids};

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
        .allow_named(&Resource::SECRETS, KEY_SECRET, &["get"])
        .within(namespace)
        .allow_group(RBAC_GROUP, &["clusterroles", "clusterrolebindings"], Rights::READ)
}

/// A user who is yet to be created. Two spellings of one email get one name, so only one of them can be.
pub fn new_user(email: &str, password_hash: String) -> User {
    let settings = [("terminal_theme".to_owned(), "default".to_owned())].into();
    let spec = UserSpec { email: email.to_owned(), password: password_hash, settings, ..UserSpec::default() };
    User::new(name_for(email), spec)
}

/// Stores a [new user](new_user). `None` if the email is taken. It reads the tables of bindings and of progress.
///
/// Those go by a user's name, and anybody can register any email. So a name that somebody else has, or has left them
/// behind under, is passed over for the next of a series that every replica agrees on.
pub async fn create(records: &Records, mut user: User) -> Result<Option<Arc<User>>, ApiError> {
    let email = user.spec.email.to_lowercase();
    loop {
        let name = user.name();
        let has_history = !records.role_bindings.keyed(name).is_empty()
            || !records.cluster_role_bindings.keyed(name).is_empty()
            || !records.progress.keyed(name).is_empty();
        if !has_history {
            match records.users.create(&user).await {
                Err(error) if error.is_already_exists() => {}
                created => return created.map(Some),
            }
        }
        if records.users.fresh(name).await?.is_some_and(|other| other.spec.email.to_lowercase() == email) {
            return Ok(None);
        }
        user.metadata.name = Some(format!("u-{}", ids::hash(&format!("{name}\0{email}"), 10)));
    }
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
