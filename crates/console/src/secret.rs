//! A random value that only a browser keeps, and what is derived from it.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use data_encoding::HEXLOWER;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::SystemRandom;

use crate::failure::{Failure, Result};

const BYTES: usize = 32;

/// It has no `Debug` or `Display`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret([u8; BYTES]);

impl Secret {
    pub fn generate() -> Result<Self> {
        let bytes = ring::rand::generate(&SystemRandom::new());
        Ok(Self(bytes.map_err(|_| Failure::unavailable("the system gave no random bytes"))?.expose()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Self)
    }

    /// The text that the browser is given.
    pub fn reveal(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0)
    }

    /// 64 hexadecimal digits that say nothing of the secret, or of those for another purpose.
    pub fn derive(&self, purpose: &str) -> String {
        HEXLOWER.encode(self.bytes_for(purpose).as_ref())
    }

    /// Encrypts one text. The nonce is fixed, so a secret must never encrypt a second.
    pub fn encrypt(&self, text: &str) -> Option<String> {
        let (mut bytes, (key, nonce)) = (text.as_bytes().to_vec(), self.cipher()?);
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn decrypt(&self, encrypted: &str) -> Option<String> {
        let (mut bytes, (key, nonce)) = (BASE64_URL_SAFE_NO_PAD.decode(encrypted).ok()?, self.cipher()?);
        String::from_utf8(key.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?.to_vec()).ok()
    }

    fn cipher(&self) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, self.bytes_for("encryption").as_ref()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }

    fn bytes_for(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), purpose.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_reads_what_it_encrypted() {
        let [one, other] = [(); 2].map(|()| Secret::generate().unwrap());
        let encrypted = one.encrypt("a token").unwrap();
        assert_eq!(Secret::parse(&one.reveal()).unwrap().decrypt(&encrypted).as_deref(), Some("a token"));
        assert_eq!(other.decrypt(&encrypted), None);
        assert_eq!(one.decrypt(&encrypted[4..]), None);
        assert!(one.derive("a") != one.derive("b") && one.derive("a") != other.derive("a"));
        assert!(["", "short", "not base64!"].into_iter().all(|text| Secret::parse(text).is_none()));
    }
}
