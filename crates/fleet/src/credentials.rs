//! Where a member's kubeconfig comes from, and when it has changed.
//!
//! Only the named Secret is watched, and only its metadata: the watch says when to read it again.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use roadstead_api::roadstead::KubeconfigSecret;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Raw, Resource, Scope, Subscriber, Watch};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Fleet;
use crate::problem::Problem;

/// How often a Secret is read while it cannot be watched.
const UNWATCHED_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub(crate) enum Origin {
    /// The process's own credentials.
    Hub,
    File(PathBuf),
    /// `None` if the MemberCluster names no Secret, which only a foreign schema lets happen.
    Secret(Option<KubeconfigSecret>),
}

/// A kubeconfig as it was read. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq)]
pub(crate) struct Kubeconfig {
    content: Vec<u8>,
    file: Option<PathBuf>,
}

impl Kubeconfig {
    pub(crate) async fn connect(&self, fleet: &Fleet, cluster: &str) -> Result<Connection, Problem> {
        let options = ClientOptions { cluster: cluster.to_owned(), ..fleet.options.client.clone() };
        let connection = match (&self.file, str::from_utf8(&self.content)) {
            // By its path, so that the files it names are found relative to it.
            (Some(path), _) => Connection::infer(Some(path), None, options).await,
            (None, Ok(text)) => Connection::from_kubeconfig(text, fleet.options.secret_trust, options).await,
            (None, Err(_)) => Err(anyhow::anyhow!("it is not text in UTF-8")),
        };
        connection.map_err(|error| Problem::BadKubeconfig(format!("{error:#}")))
    }
}

/// Reads one member's kubeconfig, as often as it is asked and at little cost.
#[derive(Default)]
pub(crate) struct Reader(Option<WatchedSecret>);

struct WatchedSecret {
    reference: KubeconfigSecret,
    watch: Watch,
    signal: Arc<Signal>,
    last: Option<(Instant, Result<Kubeconfig, Problem>)>,
}

struct Signal {
    /// The Secret has changed, or the last read failed.
    is_due: AtomicBool,
    wake: Arc<Notify>,
}

impl Subscriber for Signal {
    fn apply(&self, secret: &Raw) {
        self.delete(secret.key());
    }

    fn delete(&self, _: &ObjectKey) {
        self.is_due.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }
}

impl Reader {
    pub(crate) async fn file(path: PathBuf) -> Result<Kubeconfig, Problem> {
        let origin = format!("`{}`", path.display());
        match tokio::fs::read(&path).await {
            Ok(content) => Ok(Kubeconfig { content, file: Some(path) }),
            Err(error) => Err(Problem::KubeconfigUnreadable { origin, cause: error.to_string() }),
        }
    }

    /// `wake` is notified when the Secret changes.
    pub(crate) async fn secret(
        &mut self,
        fleet: &Fleet,
        reference: KubeconfigSecret,
        wake: &Arc<Notify>,
    ) -> Result<Kubeconfig, Problem> {
        let key = ObjectKey::new(&reference.namespace, &reference.name);
        self.0.take_if(|watched| watched.reference != reference);
        let watched = self.0.get_or_insert_with(|| {
            let signal = Arc::new(Signal { is_due: AtomicBool::new(false), wake: wake.clone() });
            let scope = Scope::object(Resource::SECRETS, &key).metadata_only();
            WatchedSecret { reference, watch: fleet.hub_watches().subscribe(scope, signal.clone()), signal, last: None }
        });
        let is_due = watched.signal.is_due.swap(false, Ordering::SeqCst);
        if let Some((at, last)) = &watched.last
            && !is_due
            && (watched.watch.is_fresh() || at.elapsed() < UNWATCHED_INTERVAL)
        {
            return last.clone();
        }

        let hub = fleet.hub_connection().unlimited().with_deadline(fleet.options.probe.deadline);
        let unreadable = |cause| Problem::KubeconfigUnreadable { origin: format!("Secret `{key}`"), cause };
        let read = match hub.get_opt(&Resource::SECRETS, &key).await {
            Ok(None) => Err(Problem::SecretMissing(key.clone())),
            Ok(Some(secret)) => {
                let content = secret.parse::<Secret>().ok().and_then(|it| it.data?.remove(&watched.reference.key));
                let missing = || Problem::KeyMissing { secret: key.clone(), key: watched.reference.key.clone() };
                content.map(|content| Kubeconfig { content: content.0, file: None }).ok_or_else(missing)
            }
            Err(error) => {
                // The watch will not say when a right is granted, or when the hub is well again.
                watched.signal.is_due.store(true, Ordering::SeqCst);
                if !error.is_refusal() {
                    // The hub's trouble is no reason to give up a member.
                    return watched.last.as_ref().map_or(Err(unreadable(error.message())), |(_, last)| last.clone());
                }
                Err(unreadable(format!("{error}. Keep the Secret in Roadstead's namespace, or grant that right")))
            }
        };
        watched.last = Some((Instant::now(), read.clone()));
        read
    }
}
