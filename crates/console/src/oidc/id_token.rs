//! Checking an ID token.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize as _;
use serde_json::Value;

use super::claims::{Claims, text};

/// What the token must say.
pub struct Expected<'a> {
    pub issuer: &'a str,
    pub client: &'a str,
    pub nonce: &'a str,
}

/// The claims of a token that one of the provider's `keys` has signed for this very sign-in, or what is wrong with it.
pub fn verify(token: &str, keys: &[Value], expected: &Expected) -> Result<Claims, String> {
    let header = jsonwebtoken::decode_header(token).map_err(|error| error.to_string())?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    validation.set_issuer(&[expected.issuer]);
    validation.set_audience(&[expected.client]);
    validation.validate_nbf = true;

    // A set may hold keys of kinds that we do not know. A shared secret in it would be no secret.
    let keys = keys.iter().filter_map(|key| Jwk::deserialize(key).ok());
    let keys = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    let keys =
        keys.filter_map(|key| DecodingKey::from_jwk(&key).ok()).filter(|key| key.family() != AlgorithmFamily::Hmac);
    let mut outcome = Err("the provider lists no key for it".to_owned());
    for key in keys {
        let decoded = || jsonwebtoken::decode::<Claims>(token, &key, &validation).map_err(|error| error.to_string());
        outcome = outcome.or_else(|_| decoded());
    }
    let claims = outcome?.claims;
    if text(&claims, "nonce") != Some(expected.nonce) {
        return Err("it is for another sign-in".to_owned());
    }
    if text(&claims, "azp").is_some_and(|party| party != expected.client) {
        return Err("it was issued to another client".to_owned());
    }
    Ok(claims)
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
    use ring::hmac;
    use ring::signature::{Ed25519KeyPair, KeyPair as _};
    use serde_json::json;

    use super::*;

    const EXPECTED: Expected = Expected { issuer: "https://sso.test", client: "console", nonce: "n" };

    fn pair(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn token(algorithm: &str, changes: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
        let exp = jiff::Timestamp::now().as_second() + 600;
        let mut claims = json!({"iss": EXPECTED.issuer, "aud": "console", "sub": "1", "nonce": "n", "exp": exp});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({"alg": algorithm}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
    }

    fn is_accepted(token: &str) -> bool {
        let public = |seed| json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair(seed).public_key())});
        let keys = [json!({"kty": "new"}), json!({"kty": "oct", "k": BASE64.encode([7; 32])}), public(9), public(1)];
        verify(token, &keys, &EXPECTED).is_ok()
    }

    #[test]
    fn a_token_must_be_the_providers_for_this_client_and_this_sign_in() {
        let signed = |seed, changes| token("EdDSA", &changes, |bytes| pair(seed).sign(bytes).as_ref().to_vec());
        assert!(is_accepted(&signed(1, json!({}))));
        assert!(is_accepted(&signed(1, json!({"aud": ["other", "console"], "azp": "console"}))));
        assert!(!is_accepted(&signed(2, json!({}))));
        for changes in [
            json!({"iss": "https://other.test"}),
            json!({"aud": "other"}),
            json!({"aud": ["other", "console"], "azp": "other"}),
            json!({"nonce": "m"}),
            json!({"nonce": null}),
            json!({"sub": null}),
            json!({"exp": 1}),
        ] {
            assert!(!is_accepted(&signed(1, changes.clone())), "{changes}");
        }
    }

    #[test]
    fn no_signature_or_one_that_anybody_could_make_is_refused() {
        assert!(!is_accepted(&token("none", &json!({}), |_| Vec::new())));
        for key in [&[7; 32], pair(1).public_key().as_ref()] {
            let sign = |bytes: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), bytes).as_ref().to_vec();
            assert!(!is_accepted(&token("HS256", &json!({}), sign)));
        }
    }
}
