//! Marks that only Roadstead can make, and text that only it can read, for what it stores on users' objects.

use anyhow::Context as _;
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use ring::{aead, hmac, rand::SystemRandom};
use roadstead_runtime::{Connection, ObjectKey, Resource};
use serde_json::json;

pub(crate) const SECRET_NAME: &str = "roadstead-seal";
const KEY_BYTES: usize = 32;

/// Signs and verifies with HMAC-SHA256, under a key that all replicas share. Its `Debug` hides the key.
///
/// A seal can be copied, so the sealed parts must name their purpose and everything that the fact depends on.
#[derive(Clone, Debug)]
pub struct Seal(hmac::Key);

impl Seal {
    /// Reads the key from the Secret `roadstead-seal` in `namespace`. The first replica to ask creates it.
    ///
    /// Deleting the Secret and restarting every replica changes the key, and voids all earlier seals.
    pub async fn load(connection: &Connection, namespace: &str) -> anyhow::Result<Self> {
        let key = ObjectKey::new(namespace, SECRET_NAME);
        let secret = read_or_create(&connection.unfenced(), &key)
            .await
            .with_context(|| format!("cannot keep the sealing key in Secret `{key}`"))?;
        let bytes = secret.data.and_then(|mut data| data.remove("key")).filter(|bytes| bytes.0.len() >= KEY_BYTES);
        let bytes = bytes.with_context(|| {
            format!("Secret `{key}` has no `key` of at least {KEY_BYTES} bytes; delete it to have a new one made")
        })?;
        Ok(Self::from_key(&bytes.0))
    }

    /// A seal under a key that the caller keeps.
    pub fn from_key(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// The seal of `parts`, as text fit for an annotation.
    pub fn sign(&self, parts: &[&[u8]]) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, &join(parts)))
    }

    /// Whether `seal` is that of exactly these parts. The comparison takes constant time.
    pub fn verify(&self, parts: &[&[u8]], seal: &str) -> bool {
        BASE64_URL_SAFE_NO_PAD.decode(seal).is_ok_and(|tag| hmac::verify(&self.0, &join(parts), &tag).is_ok())
    }

    /// Hides `secret` with ChaCha20-Poly1305, as text fit for an annotation. Only the same `parts` give it back.
    pub fn encrypt(&self, parts: &[&[u8]], secret: &[u8]) -> Option<String> {
        let nonce = ring::rand::generate::<[u8; aead::NONCE_LEN]>(&SystemRandom::new()).ok()?.expose();
        let (unique, mut hidden) = (aead::Nonce::assume_unique_for_key(nonce), secret.to_vec());
        self.cipher(parts)?.seal_in_place_append_tag(unique, aead::Aad::empty(), &mut hidden).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([nonce.as_slice(), &hidden].concat()))
    }

    /// What [`Self::encrypt`] hid, unless the key or the parts are others, or the text was changed.
    pub fn decrypt(&self, parts: &[&[u8]], text: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, hidden) = bytes.split_at_mut_checked(aead::NONCE_LEN)?;
        let nonce = aead::Nonce::try_assume_unique_for_key(nonce).ok()?;
        Some(self.cipher(parts)?.open_in_place(nonce, aead::Aad::empty(), hidden).ok()?.to_vec())
    }

    /// A key for these parts alone. What [`Self::sign`] signs never begins with such a length, so no seal reveals it.
    fn cipher(&self, parts: &[&[u8]]) -> Option<aead::LessSafeKey> {
        let key = hmac::sign(&self.0, &[u64::MAX.to_be_bytes().as_slice(), &join(parts)].concat());
        aead::UnboundKey::new(&aead::CHACHA20_POLY1305, key.as_ref()).ok().map(aead::LessSafeKey::new)
    }
}

/// Each part follows its length, so that no bytes can be moved from one part to the next.
fn join(parts: &[&[u8]]) -> Vec<u8> {
    let mut message = Vec::new();
    for part in parts {
        message.extend((part.len() as u64).to_be_bytes());
        message.extend_from_slice(part);
    }
    message
}

async fn read_or_create(connection: &Connection, key: &ObjectKey) -> anyhow::Result<Secret> {
    if let Some(secret) = connection.get_opt(&Resource::SECRETS, key).await? {
        return Ok(secret.parse()?);
    }
    let random = ring::rand::generate::<[u8; KEY_BYTES]>(&SystemRandom::new()).ok();
    let random = ByteString(random.context("the system gave no random bytes")?.expose().into());
    let secret = json!({"metadata": {"name": key.name}, "immutable": true, "data": {"key": random}});
    let secret = match connection.create(&Resource::SECRETS, &key.namespace, secret).await {
        Err(error) if error.is_already_exists() => connection.get(&Resource::SECRETS, key).await?,
        created => created?,
    };
    Ok(secret.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_fits_only_its_own_parts_and_key() {
        let seal = Seal::from_key(b"one");
        let mark = seal.sign(&[b"team", b"job"]);
        assert!(seal.verify(&[b"team", b"job"], &mark));
        assert!(!seal.verify(&[b"tea", b"mjob"], &mark));
        assert!(!Seal::from_key(b"two").verify(&[b"team", b"job"], &mark));
        for damaged in ["", "not base64!", &mark[..40]] {
            assert!(!seal.verify(&[b"team", b"job"], damaged));
        }
    }

    #[test]
    fn hidden_text_comes_back_only_with_its_own_parts_and_key() {
        let seal = Seal::from_key(b"one");
        let hidden = seal.encrypt(&[b"team"], b"token=1").unwrap();
        assert_eq!(seal.decrypt(&[b"team"], &hidden).unwrap(), b"token=1");
        assert_ne!(seal.encrypt(&[b"team"], b"token=1").unwrap(), hidden);
        assert_eq!(seal.decrypt(&[b"other"], &hidden), None);
        assert_eq!(Seal::from_key(b"two").decrypt(&[b"team"], &hidden), None);
        for damaged in ["", "not base64!", &hidden[..20], &hidden[..44]] {
            assert_eq!(seal.decrypt(&[b"team"], damaged), None);
        }
    }
}
