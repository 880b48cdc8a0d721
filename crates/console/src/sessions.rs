//! Who is signed in. Each session is a ConsoleSession in Roadstead's namespace, so replicas share them and need no key.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_access::{Identity, bearer_token, token_holder};
use roadstead_api::console::{ConsoleSession, ConsoleSessionSpec, SignIn};
use roadstead_labs_core::ids;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Raw, Resource, Scope};
use serde_json::json;

use crate::Console;
use crate::failure::{Failure, Result};
use crate::memo::Memo;
use crate::secret::Secret;

/// How long another replica may take to notice that a session, or the token behind it, has ended.
const RECHECK: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);

/// One more ends the oldest, so that nobody can fill the hub by signing in.
const MOST_PER_USER: usize = 32;
/// A hash of the user's name.
const USER_LABEL: &str = "roadstead.dev/console-user";

/// Somebody who is signed in. As an extractor, it refuses everybody else.
#[derive(Clone)]
pub struct Person {
    pub user: Identity,
    pub session: Arc<ConsoleSessionSpec>,
    pub secret: Secret,
}

impl FromRequestParts<Arc<Console>> for Person {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self> {
        let secret = bearer_token(&parts.headers).and_then(Secret::parse);
        console.sessions.find(&secret.ok_or_else(|| Failure::signed_out("sign in first"))?).await
    }
}

/// What a way of signing in has established.
pub struct Proof {
    pub user: Identity,
    pub via: SignIn,
    pub labs_email: Option<String>,
    /// The Kubernetes token that the session lasts no longer than.
    pub token: Option<String>,
}

pub struct Sessions {
    hub: Connection,
    namespace: String,
    known: Memo<Secret, Person>,
}

impl Sessions {
    pub fn new(hub: &Connection, namespace: &str) -> Self {
        // Strangers can cause these calls, so they give way to all others.
        let hub = hub.unfenced().background().with_deadline(DEADLINE);
        Self { hub, namespace: namespace.to_owned(), known: Memo::new(RECHECK) }
    }

    /// Whom the hub takes the bearer of `token` for.
    pub async fn holder(&self, token: &str) -> Result<Option<Identity>> {
        token_holder(&self.hub, token).await.map_err(trouble)
    }

    pub async fn start(&self, proof: Proof, lifetime: Duration) -> Result<Person> {
        let own = self.scope().with_labels(format!("{USER_LABEL}={}", user_label(&proof.user)));
        let mut earlier = self.hub.list(&own).await.map_err(trouble)?;
        earlier.sort_by_cached_key(|session| std::cmp::Reverse(expiry(session)));
        for session in earlier.iter().skip(MOST_PER_USER - 1) {
            self.delete(session.key()).await?;
        }
        self.create(proof, lifetime, false).await
    }

    /// A secret that [`open_link`](Self::open_link) takes once.
    pub async fn make_link(&self, proof: Proof, lifetime: Duration) -> Result<Secret> {
        Ok(self.create(proof, lifetime, true).await?.secret)
    }

    pub async fn open_link(&self, link: &str) -> Result<Proof> {
        let spent =
            || Failure::signed_out("this link has been used, or has expired. `roadstead console link` makes another");
        let link = Secret::parse(link).ok_or_else(spent)?;
        let (stored, spec) = self.read(&link).await?.filter(|(_, spec)| spec.unopened).ok_or_else(spent)?;
        // Of several who open it at once, one wins this swap.
        let expired = json!({
            "metadata": {"resourceVersion": stored.resource_version()},
            "spec": {"expires": Time(Timestamp::UNIX_EPOCH)},
        });
        match self.hub.merge_patch(&resource(), stored.key(), expired).await {
            Err(error) if error.is_conflict() || error.is_not_found() => return Err(spent()),
            swapped => swapped.map_err(trouble)?,
        };
        self.delete(stored.key()).await?;
        Ok(Proof { user: Identity::from(&spec.user), via: spec.via, labs_email: spec.labs_email, token: None })
    }

    pub async fn find(&self, secret: &Secret) -> Result<Person> {
        let ended = || Failure::signed_out("your session has ended. Sign in again");
        let look_up = async {
            let (_, spec) = self.read(secret).await?.filter(|(_, spec)| !spec.unopened).ok_or_else(ended)?;
            let user = match &spec.encrypted_token {
                Some(token) => self.holder(&secret.decrypt(token).ok_or_else(ended)?).await?.ok_or_else(ended)?,
                None => Identity::from(&spec.user),
            };
            Ok(Person { user, session: Arc::new(spec), secret: secret.clone() })
        };
        self.known.get(secret.clone(), look_up).await
    }

    pub async fn end(&self, secret: &Secret) -> Result<()> {
        self.delete(&self.key(secret)).await?;
        self.known.forget(|known| known == secret);
        Ok(())
    }

    pub async fn remove_expired(&self) -> Result<()> {
        let (sessions, now) = (self.hub.list(&self.scope()).await.map_err(trouble)?, Timestamp::now());
        for session in sessions.iter().filter(|session| expiry(session) <= now) {
            self.delete(session.key()).await?;
        }
        Ok(())
    }

    async fn create(&self, proof: Proof, lifetime: Duration, unopened: bool) -> Result<Person> {
        let (secret, Proof { user, via, labs_email, token }) = (Secret::generate()?, proof);
        let encrypt = |token: String| secret.encrypt(&token).ok_or_else(|| Failure::bad("the token cannot be kept"));
        let expires = Timestamp::now().checked_add(lifetime).map_err(|_| Failure::bad("the lifetime is too long"))?;
        let Identity { username, uid, groups, extra } = user.clone();
        let spec = ConsoleSessionSpec {
            user: UserInfo { username: Some(username), uid: Some(uid), groups: Some(groups), extra: Some(extra) },
            via,
            expires: Some(Time(expires)),
            labs_email,
            encrypted_token: token.map(encrypt).transpose()?,
            unopened,
        };
        let mut session = ConsoleSession { spec, ..ConsoleSession::default() };
        session.metadata.name = Some(self.key(&secret).name);
        session.metadata.labels = Some([(USER_LABEL.to_owned(), user_label(&user))].into());
        self.hub.create(&resource(), &self.namespace, &session).await.map_err(trouble)?;
        Ok(Person { user, session: Arc::new(session.spec), secret })
    }

    /// The session of a secret, unless it has expired.
    async fn read(&self, secret: &Secret) -> Result<Option<(Raw, ConsoleSessionSpec)>> {
        let stored = self.hub.get_opt(&resource(), &self.key(secret)).await.map_err(trouble)?;
        let Some(stored) = stored.filter(|stored| Timestamp::now() < expiry(stored)) else { return Ok(None) };
        let session: ConsoleSession = stored.parse()?;
        Ok(Some((stored, session.spec)))
    }

    async fn delete(&self, key: &ObjectKey) -> Result<()> {
        self.hub.delete(&resource(), key, None, Propagation::Background).await.map_err(trouble)
    }

    fn key(&self, secret: &Secret) -> ObjectKey {
        ObjectKey::new(&self.namespace, &secret.derive("name")[..32])
    }

    fn scope(&self) -> Scope {
        Scope::all(resource()).in_namespace(&self.namespace)
    }
}

pub fn resource() -> Resource {
    Resource::of::<ConsoleSession>()
}

fn user_label(user: &Identity) -> String {
    ids::hash(&user.username, 16)
}

/// One that cannot be read has expired.
fn expiry(session: &Raw) -> Timestamp {
    session.parse::<ConsoleSession>().ok().and_then(|it| it.spec.expires).map_or(Timestamp::MIN, |time| time.0)
}

/// None of these is the person's fault.
fn trouble(error: ApiError) -> Failure {
    Failure::unavailable(match error.is_unserved() {
        true => {
            "the hub does not serve ConsoleSessions; run `roadstead crds | kubectl apply --server-side -f -`".into()
        }
        false => format!("cannot keep the console's sessions: {error}"),
    })
}
