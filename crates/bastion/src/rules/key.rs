//! Keys: reading the one that a user gives, and making new ones.

use std::ops::RangeInclusive;

use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PublicKey};

const TYPES: [&str; 5] =
    ["ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"];
const RSA_BITS: RangeInclusive<u32> = 2048..=8192;

/// One public key, with no options and no comment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(KeyData);

impl Key {
    /// Reads the line of a `.pub` file. An error never quotes the text, which may be a private key.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains("PRIVATE KEY") {
            return Err("this is a private key; give the line in its `.pub` file".to_owned());
        }
        if text.contains(['\n', '\r']) {
            return Err("it must be one key on one line".to_owned());
        }
        let mut words = text.split_whitespace();
        let (Some(kind), Some(data)) = (words.next().filter(|kind| TYPES.contains(kind)), words.next()) else {
            return Err(format!(
                "it must be a key's type and data, with no options; the types are {}",
                TYPES.join(", ")
            ));
        };
        let key = PublicKey::from_openssh(&format!("{kind} {data}"));
        let key = key.map_err(|_| format!("what follows `{kind}` is not such a key; it may have been cut short"))?;
        match key.key_data() {
            KeyData::Rsa(rsa) if !RSA_BITS.contains(&rsa.key_size()) => Err(format!(
                "an RSA key must have {} to {} bits, not {}",
                RSA_BITS.start(),
                RSA_BITS.end(),
                rsa.key_size()
            )),
            data => Ok(Self(data.clone())),
        }
    }

    /// The key as one line, written afresh.
    pub fn text(&self) -> String {
        // Encoding fails only for a key too large to have been read.
        PublicKey::from(self.0.clone()).to_openssh().unwrap_or_default()
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }
}

impl From<&PublicKey> for Key {
    fn from(key: &PublicKey) -> Self {
        Self(key.key_data().clone())
    }
}

/// A new Ed25519 key, as OpenSSH keeps it in files.
pub struct KeyPair {
    /// The private half.
    pub private: String,
    /// The public half.
    pub public: String,
}

impl KeyPair {
    /// Makes one.
    pub fn generate() -> anyhow::Result<Self> {
        let key = PrivateKey::random(&mut russh::keys::key::safe_rng(), Algorithm::Ed25519)?;
        Ok(Self { private: key.to_openssh(LineEnding::LF)?.to_string(), public: key.public_key().to_openssh()? })
    }
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::Mpint;
    use russh::keys::ssh_key::public::RsaPublicKey;

    use super::*;

    fn rsa(bits: usize) -> String {
        let number = |bytes: &[u8]| Mpint::from_bytes(bytes).unwrap();
        Key(KeyData::Rsa(RsaPublicKey::new(number(&[1, 0, 1]), number(&vec![0xc3; bits / 8])).unwrap())).text()
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        for line in [KeyPair::generate().unwrap().public, rsa(3072)] {
            let tabbed = line.replace(' ', "\t");
            for saved in [format!("{line} me@laptop; rm -rf /\n"), format!("\u{feff} {line}\r\n"), tabbed] {
                assert_eq!(Key::parse(&saved).unwrap().text(), line, "{saved:?}");
            }
        }
    }

    #[test]
    fn anything_but_one_sound_key_is_refused_and_never_quoted() {
        let KeyPair { private, public } = KeyPair::generate().unwrap();
        let data = public.split(' ').nth(1).unwrap();
        for (text, problem) in [
            (private.clone(), "private key"),
            (format!("{public}\n{public}"), "one line"),
            (format!("command=\"id\" {public}"), "no options"),
            (data.to_owned(), "type and data"),
            (String::new(), "type and data"),
            (format!("ssh-dss {data}"), "the types are"),
            (format!("ssh-rsa {data}"), "not such a key"),
            (public[..public.len() - 8].to_owned(), "cut short"),
            (rsa(1024), "not 1024"),
        ] {
            let error = Key::parse(&text).unwrap_err();
            assert!(error.contains(problem) && !error.contains("AAAA"), "{text}: {error}");
        }
    }
}
