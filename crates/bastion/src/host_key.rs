//! The jump host's key, which all replicas share through a Secret.
//!
//! The controller makes it, so that the jump host needs no right to create Secrets.

use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use roadstead_runtime::{Backoff, Connection, ObjectKey, Raw, Resource, Rights};
use russh::keys::PrivateKey;
use serde_json::json;

use crate::rules::key::KeyPair;

const SECRET: &str = "roadstead-ssh-host-key";
/// The field that Secrets of type `kubernetes.io/ssh-auth` have.
const FIELD: &str = "ssh-privatekey";

/// A private key. Its `Debug` hides it.
#[derive(Clone, Debug)]
pub struct HostKey(pub(crate) PrivateKey);

impl HostKey {
    /// Reads the key from its Secret in `namespace`. The first to ask creates it.
    pub async fn ensure(hub: &Connection, namespace: &str) -> Result<Self> {
        let key = ObjectKey::new(namespace, SECRET);
        let context = || format!("cannot keep the jump host's key in Secret `{key}`");
        if let Some(secret) = hub.get_opt(&Resource::SECRETS, &key).await.with_context(context)? {
            return Self::read(&secret);
        }
        let secret = json!({
            "metadata": {"name": SECRET},
            "type": "kubernetes.io/ssh-auth",
            "immutable": true,
            "stringData": {FIELD: KeyPair::generate()?.private},
        });
        let secret = match hub.create(&Resource::SECRETS, namespace, secret).await {
            Err(error) if error.is_already_exists() => hub.get(&Resource::SECRETS, &key).await,
            created => created,
        };
        Self::read(&secret.with_context(context)?)
    }

    /// Waits until a controller has made the key.
    pub async fn wait(hub: &Connection, namespace: &str) -> Result<Self> {
        let key = ObjectKey::new(namespace, SECRET);
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            let found = hub.get_opt(&Resource::SECRETS, &key).await;
            match found.with_context(|| format!("cannot read the jump host's key from Secret `{key}`"))? {
                Some(secret) => return Self::read(&secret),
                None => tracing::info!("waiting for the bastion controller to make Secret `{key}`"),
            }
            backoff.wait().await;
        }
    }

    /// The public half, as in a `.pub` file.
    pub fn public(&self) -> Result<String> {
        Ok(russh::keys::PublicKey::from(self.0.public_key().key_data().clone()).to_openssh()?)
    }

    fn read(secret: &Raw) -> Result<Self> {
        let text = secret.parse::<Secret>()?.data.and_then(|mut data| data.remove(FIELD)).unwrap_or_default();
        let key = PrivateKey::from_openssh(text.0).ok().filter(|key| !key.is_encrypted());
        key.map(Self).with_context(|| {
            format!(
                "`{FIELD}` of Secret `{}` is not an OpenSSH private key without a passphrase; \
                 delete the Secret to have a new key made",
                secret.key()
            )
        })
    }
}

/// What [`HostKey::wait`] needs.
pub(crate) fn read_rights(namespace: &str) -> Rights {
    Rights::new().allow_named(&Resource::SECRETS, SECRET, &["get"]).within(namespace)
}

/// What [`HostKey::ensure`] needs.
pub(crate) fn write_rights(namespace: &str) -> Rights {
    Rights::new().allow(&Resource::SECRETS, &["create"]).within(namespace).and(read_rights(namespace))
}
