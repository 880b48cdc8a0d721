//! The parts that objects' names are made of.

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

/// The first `length` characters, up to 52, of the lower-case base32 of the SHA-256 of `text`.
pub fn hash(text: &str, length: usize) -> String {
    base32(digest(&SHA256, text.as_bytes()).as_ref(), length)
}

/// Eight hexadecimal digits that follow from `text`.
pub fn hex8(text: &str) -> String {
    HEXLOWER.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..4])
}

/// `length` characters, up to 52, of lower-case base32 that nobody can guess.
pub fn random(length: usize) -> String {
    base32(&random_bytes(), length)
}

/// Bytes that nobody can guess.
pub fn random_bytes() -> [u8; 32] {
    ring::rand::generate(&SystemRandom::new()).expect("the system has random bytes, or TLS would not work").expose()
}

fn base32(bytes: &[u8], length: usize) -> String {
    let mut text = BASE32_NOPAD.encode(bytes).to_ascii_lowercase();
    text.truncate(length);
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_hashed_as_hobbyfarm_hashes_them() {
        assert_eq!(super::hash("learner@example.com", 10), "fwmf62izox");
    }
}
