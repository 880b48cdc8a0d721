//! A user, as the API server authenticated them.

use std::collections::BTreeMap;

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use roadstead_runtime::{ApiError, Connection, Resource};
use serde::{Deserialize, Serialize};

/// Everything about a user that an authorizer may look at. Its JSON is that of an AdmissionRequest's `userInfo`.
///
/// It is also an axum extractor, on routes under [`FrontProxy::protect`](crate::FrontProxy::protect).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Such as `system:serviceaccount:team:ci`.
    pub username: String,
    /// Empty where the authenticator gives none.
    pub uid: String,
    /// The user's groups.
    pub groups: Vec<String>,
    /// Whatever else the authenticator said, such as a token's scopes.
    pub extra: BTreeMap<String, Vec<String>>,
}

impl From<&UserInfo> for Identity {
    fn from(user: &UserInfo) -> Self {
        let UserInfo { username, uid, groups, extra } = user.clone();
        Self {
            username: username.unwrap_or_default(),
            uid: uid.unwrap_or_default(),
            groups: groups.unwrap_or_default(),
            extra: extra.unwrap_or_default(),
        }
    }
}

/// Asks the API server whom it takes `connection` for. Every authenticated user may.
pub async fn whoami(connection: &Connection) -> Result<Identity, ApiError> {
    let reviews = Resource::of::<SelfSubjectReview>();
    let review: SelfSubjectReview =
        connection.unfenced().create(&reviews, "", SelfSubjectReview::default()).await?.parse()?;
    Ok(Identity::from(&review.status.and_then(|status| status.user_info).unwrap_or_default()))
}
