//! The serving certificate, kept current: made by us and shared through a Secret, or given in a folder.
//!
//! Once there is a good certificate, a later failure only leaves it in use.

use std::{
    collections::BTreeSet,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use parking_lot::RwLock;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{authority::Material, changes::Changes};
use crate::{ApiError, Backoff, Connection, ObjectKey, Resource, Rights, Scope, Shutdown};

const SECRET_NAME: &str = "roadstead-tls";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// The kubelet swaps a mounted Secret by renaming a link above the files, which file watches tend to miss.
const FOLDER_POLL: Duration = Duration::from_secs(2);

/// What a certificate of our own making is for.
#[derive(Clone, Debug)]
pub struct SelfMade {
    /// Where the Secret `roadstead-tls` is kept.
    pub namespace: String,
    /// The host names and addresses that it must cover: see [`Endpoint::names`](super::Endpoint::names).
    pub names: BTreeSet<String>,
    /// How long each authority lasts. It is replaced well before.
    pub lifetime: Duration,
}

impl SelfMade {
    /// With a lifetime of a year.
    pub fn new(namespace: impl Into<String>, names: BTreeSet<String>) -> Self {
        Self { namespace: namespace.into(), names, lifetime: YEAR }
    }
}

/// The current serving certificate, and the authorities by which to trust it. Clones share them.
#[derive(Clone)]
pub struct Certificates {
    serving: Arc<Serving>,
    bundle: watch::Sender<String>,
}

#[derive(Debug)]
struct Serving(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

impl Certificates {
    /// Loads or makes the certificate that all replicas share, and rotates it until shutdown. Any replica may do
    /// that, leader or not, since each step is a compare-and-swap.
    pub async fn self_made(connection: &Connection, options: SelfMade, shutdown: &Shutdown) -> anyhow::Result<Self> {
        ensure!(
            (Duration::from_secs(10)..=10 * YEAR).contains(&options.lifetime),
            "a certificate's lifetime must be from 10 seconds to 10 years"
        );
        let (connection, key) = (connection.unfenced(), ObjectKey::new(&options.namespace, SECRET_NAME));
        let certificates = Self::new(&renew_secret(&connection, &key, &options).await?)?;
        let updated = certificates.clone();
        shutdown.spawn_cancellable(async move {
            let changes = Changes::of(&connection, [Scope::object(Resource::SECRETS, &key)]);
            let period = (options.lifetime / 32).min(Duration::from_secs(3600));
            let mut backoff = Backoff::new(Duration::from_millis(200), period);
            loop {
                match renew_secret(&connection, &key, &options).await.and_then(|material| updated.install(&material)) {
                    Ok(()) => {
                        backoff.reset();
                        let _ = tokio::time::timeout(period, changes.next()).await;
                    }
                    Err(error) => {
                        tracing::warn!("will retry: {error:#}");
                        backoff.wait().await;
                    }
                }
            }
        });
        Ok(certificates)
    }

    /// Like [`from_files`](Self::from_files), for a folder that a TLS Secret is mounted on.
    pub async fn from_folder(folder: impl AsRef<Path>, shutdown: &Shutdown) -> anyhow::Result<Self> {
        Self::from_files(CertificateFiles::in_folder(folder.as_ref()), shutdown).await
    }

    /// Reads `files`, and again whenever they change.
    pub async fn from_files(files: CertificateFiles, shutdown: &Shutdown) -> anyhow::Result<Self> {
        let context = format!("cannot use the certificate `{}`", files.certificate.display());
        let certificates = files.read().await.and_then(|material| Self::new(&material)).context(context.clone())?;
        let updated = certificates.clone();
        shutdown.spawn_cancellable(async move {
            let mut failing = false;
            loop {
                tokio::time::sleep(FOLDER_POLL).await;
                let outcome = files.read().await.and_then(|material| updated.install(&material));
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!("{context}, so the last good one stays in use: {error:#}");
                }
                failing = outcome.is_err();
            }
        });
        Ok(certificates)
    }

    /// Serves a chain and its key, both in PEM, until they are [replaced](Self::replace).
    pub fn from_pem(chain: &str, key: &str) -> anyhow::Result<Self> {
        Self::new(&given(chain, key))
    }

    /// Serves another chain and key from now on.
    pub fn replace(&self, chain: &str, key: &str) -> anyhow::Result<()> {
        self.install(&given(chain, key))
    }

    /// The authorities that clients should trust, in PEM, now and as they change.
    pub fn ca_bundle(&self) -> watch::Receiver<String> {
        self.bundle.subscribe()
    }

    /// What [`self_made`](Self::self_made) needs.
    pub fn rights(namespace: &str) -> Rights {
        Rights::new()
            .allow(&Resource::SECRETS, &["create"])
            .allow_named(&Resource::SECRETS, SECRET_NAME, &["get", "list", "watch", "patch"])
            .within(namespace)
    }

    pub(super) fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.serving.clone()
    }

    fn new(material: &Material) -> anyhow::Result<Self> {
        let serving = Arc::new(Serving(RwLock::new(load(material)?)));
        Ok(Self { serving, bundle: watch::Sender::new(material.bundle.clone()) })
    }

    fn install(&self, material: &Material) -> anyhow::Result<()> {
        let loaded = load(material)?;
        self.bundle.send_if_modified(|bundle| std::mem::replace(bundle, material.bundle.clone()) != material.bundle);
        if std::mem::replace(&mut *self.serving.0.write(), loaded.clone()).cert != loaded.cert {
            tracing::info!("serving a new certificate");
        }
        Ok(())
    }
}

fn given(chain: &str, key: &str) -> Material {
    Material { bundle: chain.to_owned(), certificate: chain.to_owned(), key: key.to_owned(), ..Material::default() }
}

fn load(material: &Material) -> anyhow::Result<Arc<CertifiedKey>> {
    let certificates = |name: &str, pem: &str| {
        let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        found.ok().filter(|found| !found.is_empty()).with_context(|| format!("`{name}` is not a certificate in PEM"))
    };
    let chain = certificates("tls.crt", &material.certificate)?;
    certificates("ca.crt", &material.bundle)?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_slice(material.key.as_bytes())
        .map_err(|_| anyhow!("`tls.key` is not an unencrypted private key in PEM"))?;
    let provider = crate::crypto_provider();
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &provider).context("`tls.key` is not a usable key for `tls.crt`")?))
}

/// Where a certificate that others issue is kept, in PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateFiles {
    /// The chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authorities. If there is no such file, clients are told to trust the chain itself.
    pub authorities: PathBuf,
}

impl CertificateFiles {
    /// `tls.crt`, `tls.key` and `ca.crt`.
    pub fn in_folder(folder: &Path) -> Self {
        Self { certificate: folder.join("tls.crt"), key: folder.join("tls.key"), authorities: folder.join("ca.crt") }
    }

    async fn read(&self) -> anyhow::Result<Material> {
        let read = async |path: &Path| {
            let text = tokio::fs::read_to_string(path).await?;
            std::io::Result::Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
        };
        let cannot_read = |path: &Path| format!("cannot read `{}`", path.display());
        let certificate = read(&self.certificate).await.with_context(|| cannot_read(&self.certificate))?;
        let key = read(&self.key).await.with_context(|| cannot_read(&self.key))?;
        let bundle = match read(&self.authorities).await {
            Ok(bundle) if !bundle.trim().is_empty() => bundle,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).context(cannot_read(&self.authorities));
            }
            _ => certificate.clone(),
        };
        // The bundle is published, and some tools save the key in the certificate's file.
        ensure!(!bundle.contains("PRIVATE KEY"), "a certificate's file holds a private key; keep that in its own file");
        Ok(Material { bundle, certificate, key, authority_key: String::new() })
    }
}

/// Brings the Secret up to date, and returns what it then holds.
async fn renew_secret(connection: &Connection, key: &ObjectKey, options: &SelfMade) -> anyhow::Result<Material> {
    let context = || format!("cannot keep the serving certificate in Secret `{key}`");
    loop {
        let secret = connection.get_opt(&Resource::SECRETS, key).await.with_context(context)?;
        let stored = secret.as_ref().map(|secret| secret.parse().map(|json| decode(&json))).transpose()?;
        let stored = stored.unwrap_or_default();
        let renewed = stored.renewed(&options.names, options.lifetime, jiff::Timestamp::now().as_second())?;
        if renewed == stored {
            return Ok(stored);
        }
        match store(connection, key, secret.as_ref().map(|secret| secret.resource_version()), &renewed).await {
            Ok(()) => return Ok(renewed),
            // Another replica was quicker.
            Err(error) if error.is_lost_race() => {}
            Err(error) => return Err(error).with_context(context),
        }
    }
}

fn decode(secret: &Value) -> Material {
    let entry = |name: &str| {
        let bytes = secret["data"][name].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    };
    Material {
        bundle: entry("ca.crt"),
        authority_key: entry("ca.key"),
        certificate: entry("tls.crt"),
        key: entry("tls.key"),
    }
}

async fn store(
    connection: &Connection,
    key: &ObjectKey,
    version: Option<&str>,
    material: &Material,
) -> Result<(), ApiError> {
    let secret = json!({
        "metadata": {"name": key.name, "resourceVersion": version},
        "stringData": {
            "ca.crt": material.bundle,
            "ca.key": material.authority_key,
            "tls.crt": material.certificate,
            "tls.key": material.key,
        },
    });
    match version {
        Some(_) => connection.merge_patch(&Resource::SECRETS, key, secret).await.map(drop),
        None => connection.create(&Resource::SECRETS, &key.namespace, secret).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn material() -> Material {
        Material::default().renewed(&BTreeSet::from(["localhost".to_owned()]), YEAR, 1_800_000_000).unwrap()
    }

    fn save(folder: &Path, certificate: &Material, key: &Material) {
        for (name, pem) in [("tls.crt", &certificate.certificate), ("tls.key", &key.key)] {
            std::fs::write(folder.join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_folder_is_read_again_when_it_changes_and_must_be_consistent() {
        let (folder, shutdown) = (tempfile::tempdir().unwrap(), Shutdown::new());
        let (first, second) = (material(), material());
        save(folder.path(), &first, &second);
        let mismatch = Certificates::from_folder(folder.path(), &shutdown).await.err().unwrap();
        assert!(format!("{mismatch:#}").contains("not a usable key for `tls.crt`"), "{mismatch:#}");

        save(folder.path(), &first, &first);
        let certificates = Certificates::from_folder(folder.path(), &shutdown).await.unwrap();
        let mut bundle = certificates.ca_bundle();
        assert_eq!(*bundle.borrow(), first.certificate);

        save(folder.path(), &second, &second);
        bundle.changed().await.unwrap();
        assert_eq!(certificates.serving.0.read().cert, load(&second).unwrap().cert);
    }
}
