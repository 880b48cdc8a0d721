//! Asking the API server whether a user may do something.
//!
//! Answers are kept for a moment, since one `kubectl apply` of many objects asks the same question many times. A
//! failed review is an error and never a verdict.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use parking_lot::Mutex;
use roadstead_runtime::{ApiError, Connection, Resource};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::Identity;

pub(crate) const REVIEWS: Resource =
    Resource::cluster_scoped("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview");

/// How long a revoked right may still be honoured.
const ALLOWED_LIFETIME: Duration = Duration::from_secs(5);
/// How long a granted right may still be refused.
const DENIED_LIFETIME: Duration = Duration::from_secs(1);
const CACHE_SIZE: usize = 1024;
/// Shorter than the API server waits for a webhook, so that the user hears the cause.
pub(crate) const DEADLINE: Duration = Duration::from_secs(8);

/// Something that a user might do: `Action::new("get", &Resource::PODS).subresource("log").in_namespace("team")`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Action {
    verb: String,
    group: String,
    version: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

impl Action {
    /// `verb` on every object of a kind, in every namespace.
    pub fn new(verb: &str, resource: &Resource) -> Self {
        Self {
            verb: verb.to_owned(),
            group: resource.group.to_string(),
            version: resource.version.to_string(),
            resource: resource.plural.to_string(),
            ..Self::default()
        }
    }

    /// On a subresource instead of the object itself.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { subresource: subresource.to_owned(), ..self }
    }

    /// In one namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// On one object.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }
}

/// Completes the sentence "The user may not".
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        for (before, part, after) in [
            (".", &self.group, ""),
            ("/", &self.subresource, ""),
            (" `", &self.name, "`"),
            (" in namespace `", &self.namespace, "`"),
        ] {
            if !part.is_empty() {
                write!(f, "{before}{part}{after}")?;
            }
        }
        Ok(())
    }
}

/// The API server's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The user may.
    Allowed,
    /// The user may not. The message says who may not do what, and is meant for that user.
    Denied(String),
}

/// Reviews access in one cluster. Clones share a cache.
#[derive(Clone)]
pub struct Reviewer {
    connection: Connection,
    cache: Arc<Mutex<Cache>>,
}

/// Verdicts, and when each expires.
type Cache = HashMap<(Identity, Action), (Verdict, Instant)>;

impl Reviewer {
    /// A review changes nothing and somebody is waiting for it, so it passes the connection's fence and limits.
    pub fn new(connection: Connection) -> Self {
        Self { connection: connection.unfenced().unlimited().with_deadline(DEADLINE), cache: Arc::default() }
    }

    /// Whether `identity` may do `action`.
    pub async fn may(&self, identity: &Identity, action: &Action) -> Result<Verdict, ApiError> {
        let (question, asked) = ((identity.clone(), action.clone()), Instant::now());
        if let Some((verdict, _)) = self.cache.lock().get(&question).filter(|(_, expiry)| asked < *expiry) {
            return Ok(verdict.clone());
        }
        let verdict = self.review(identity, action).await?;
        let lifetime = if verdict == Verdict::Allowed { ALLOWED_LIFETIME } else { DENIED_LIFETIME };
        let mut cache = self.cache.lock();
        if cache.len() >= CACHE_SIZE {
            cache.clear();
        }
        cache.insert(question, (verdict.clone(), asked + lifetime));
        Ok(verdict)
    }

    async fn review(&self, identity: &Identity, action: &Action) -> Result<Verdict, ApiError> {
        let Identity { username, uid, groups, extra } = identity;
        let spec =
            json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": action});
        let review: SubjectAccessReview = self.connection.create(&REVIEWS, "", json!({"spec": spec})).await?.parse()?;
        let status = review.status.unwrap_or_default();
        if status.allowed {
            return Ok(Verdict::Allowed);
        }
        let reason = status.reason.filter(|reason| !reason.is_empty()).map(|reason| format!(": {reason}"));
        Ok(Verdict::Denied(format!("user `{username}` may not {action}{}", reason.unwrap_or_default())))
    }
}
