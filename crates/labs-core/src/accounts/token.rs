//! Sign-in tokens: JWTs with the claims `email`, `nbf` and `exp`, which HobbyFarm's UIs read.
//!
//! Each is signed with a key made from a server secret and the user's password hash. So reading a User is not enough
//! to act as one, and changing a password voids that user's tokens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use ring::hmac;
use roadstead_api::hobbyfarm::User;
use roadstead_runtime::{ApiError, Backoff, ObjectKey, Raw, Resource};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::by_email;
use crate::{Meta as _, Records, ids};

/// The Secret in the labs namespace that holds the server secret. Deleting it and restarting signs everybody out.
pub const KEY_SECRET: &str = "roadstead-labs-key";
/// How far the clocks of two replicas may differ, in seconds.
const SKEW: i64 = 30;
const LONGEST_TOKEN: usize = 2048;

#[derive(Serialize, Deserialize)]
struct Claims {
    email: String,
    nbf: i64,
    exp: i64,
}

/// Issues and checks tokens.
#[derive(Clone)]
pub struct Tokens {
    secret: hmac::Key,
    accepts_hobbyfarm_tokens: bool,
}

impl Tokens {
    /// Reads the server secret, and makes it if it is absent.
    pub async fn ensure(records: &Records) -> anyhow::Result<Self> {
        let (hub, key) = (&records.hub, ObjectKey::new(&records.namespace, KEY_SECRET));
        let read_or_create = async || {
            if let Some(secret) = hub.get_opt(&Resource::SECRETS, &key).await? {
                return Ok(secret);
            }
            let data = json!({"key": ByteString(ids::random_bytes().into())});
            let secret = json!({"metadata": {"name": KEY_SECRET}, "immutable": true, "data": data});
            match hub.create(&Resource::SECRETS, &key.namespace, secret).await {
                Err(error) if error.is_already_exists() => hub.get(&Resource::SECRETS, &key).await,
                created => created,
            }
        };
        Self::read(&read_or_create().await.with_context(|| format!("cannot keep the signing key in Secret `{key}`"))?)
    }

    /// Reads the server secret, and waits for the API server of labs to make it if it is absent.
    pub async fn load(records: &Records) -> anyhow::Result<Self> {
        let key = ObjectKey::new(&records.namespace, KEY_SECRET);
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
        loop {
            let found = records.hub.get_opt(&Resource::SECRETS, &key).await;
            match found.with_context(|| format!("cannot read the signing key in Secret `{key}`"))? {
                Some(secret) => return Self::read(&secret),
                None => tracing::info!("waiting for the labs API to make the Secret `{key}`"),
            }
            backoff.wait().await;
        }
    }

    fn read(secret: &Raw) -> anyhow::Result<Self> {
        let bytes = secret.parse::<Secret>()?.data.and_then(|mut data| data.remove("key"));
        let bytes = bytes.filter(|bytes| bytes.0.len() >= 32).with_context(|| {
            format!("Secret `{}` has no `key` of at least 32 bytes; delete it to have a new one made", secret.key())
        })?;
        Ok(Self::from_secret(&bytes.0))
    }

    /// Tokens under a secret that the caller keeps.
    pub fn from_secret(secret: &[u8]) -> Self {
        Self { secret: hmac::Key::new(hmac::HMAC_SHA256, secret), accepts_hobbyfarm_tokens: false }
    }

    /// Whether to also accept tokens signed with the password hash alone, as HobbyFarm signs them.
    pub fn accepting_hobbyfarm_tokens(self, accepts_hobbyfarm_tokens: bool) -> Self {
        Self { accepts_hobbyfarm_tokens, ..self }
    }

    /// A key for signing something of `user`'s. Keys for different purposes have nothing in common, and all of them
    /// change with the password.
    pub fn key(&self, purpose: &str, user: &User) -> Vec<u8> {
        let message = [purpose, user.name(), &user.spec.password].join("\0");
        hmac::sign(&self.secret, message.as_bytes()).as_ref().to_vec()
    }

    /// A token for `user` that works from `now`.
    pub fn issue(&self, user: &User, now: Timestamp, lifetime: Duration) -> String {
        let exp = now.as_second().saturating_add_unsigned(lifetime.as_secs());
        let claims = Claims { email: user.spec.email.clone(), nbf: now.as_second(), exp };
        sign(&claims, &self.key("token", user)).expect("any claims can be signed with a key of 32 bytes")
    }

    /// The user whom `token` stands for, if it is genuine and in time.
    pub async fn verify(&self, records: &Records, token: &str) -> Result<Option<Arc<User>>, ApiError> {
        let now = Timestamp::now();
        let Some(claims) = unverified(token, now) else { return Ok(None) };
        let Some(user) = by_email(records, &claims.email).await? else { return Ok(None) };
        if self.is_signed_for(&user, token) {
            return Ok(Some(user));
        }
        // Another replica may have changed the password, and issued this, a moment ago.
        if (now.as_second() - claims.nbf).abs() > SKEW {
            return Ok(None);
        }
        records.users.find_where(user.name(), |user| self.is_signed_for(user, token)).await
    }

    fn is_signed_for(&self, user: &User, token: &str) -> bool {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.algorithms.extend([Algorithm::HS384, Algorithm::HS512]);
        validation.validate_exp = false;
        let is_signed = |key: &[u8]| {
            DecodingKey::from_secret(key)
                .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation))
                .is_ok()
        };
        let hash = user.spec.password.as_bytes();
        is_signed(&self.key("token", user)) || (self.accepts_hobbyfarm_tokens && !hash.is_empty() && is_signed(hash))
    }
}

fn sign(claims: &Claims, key: &[u8]) -> jsonwebtoken::errors::Result<String> {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(key)?)
}

/// What a token claims, if that would be in time.
fn unverified(token: &str, now: Timestamp) -> Option<Claims> {
    if token.len() > LONGEST_TOKEN {
        return None;
    }
    let claims: Claims = jsonwebtoken::dangerous::insecure_decode(token).ok()?.claims;
    ((0..=now.as_second() + SKEW).contains(&claims.nbf) && now.as_second() < claims.exp).then_some(claims)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::new_user;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_token_needs_the_secret_the_user_and_the_password() {
        let (tokens, user) = (Tokens::from_secret(b"one"), new_user("ada", "hash".into()));
        let token = tokens.issue(&user, Timestamp::now(), HOUR);
        assert!(tokens.is_signed_for(&user, &token));
        assert!(!Tokens::from_secret(b"two").is_signed_for(&user, &token));
        assert!(!tokens.is_signed_for(&new_user("ada", "new hash".into()), &token));
        assert!(!tokens.is_signed_for(&new_user("bob", "hash".into()), &token));
    }

    #[test]
    fn a_token_works_only_in_its_time() {
        let now = Timestamp::now();
        let token = Tokens::from_secret(b"one").issue(&new_user("ada", "hash".into()), now, HOUR);
        let works = [now - HOUR, now, now + HOUR / 2, now + HOUR].map(|time| unverified(&token, time).is_some());
        assert_eq!(works, [false, true, true, false]);
    }

    #[test]
    fn hobbyfarm_tokens_are_accepted_by_choice_and_never_without_a_password() {
        let claims = Claims { email: "ada".into(), nbf: 0, exp: i64::MAX };
        let sign = |hash: &str| sign(&claims, hash.as_bytes());
        let hash = "h".repeat(60);
        let (strict, user) = (Tokens::from_secret(b"one"), new_user("ada", hash.clone()));
        let lenient = strict.clone().accepting_hobbyfarm_tokens(true);
        assert!(!strict.is_signed_for(&user, &sign(&hash).unwrap()));
        assert!(lenient.is_signed_for(&user, &sign(&hash).unwrap()));
        assert!(!sign("").is_ok_and(|token| lenient.is_signed_for(&new_user("ada", String::new()), &token)));
    }
}
