//! Where a target's credentials come from, and the connection that is made from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use roadstead_planner::ClusterName;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource, Scope, Store, Trust, Watches};
use serde::Deserialize;

use super::{Supervisor, outage};
use crate::FileTarget;
use crate::target::{CONNECTING, Outage};

/// Where a target's credentials come from.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::target) enum Access {
    Hub,
    Member(ClusterName),
    Secret {
        secret: ObjectKey,
        entry: String,
        context: Option<String>,
        trust: Trust,
    },
    File(FileTarget),
    /// With what is wrong.
    Invalid(&'static str),
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Secret {
    data: BTreeMap<String, ByteString>,
}

/// A connection, and what it was made from.
pub(super) struct Credentials {
    access: Access,
    pub source: Source,
    pub connection: Connection,
    pub watches: Watches,
    pub is_linked: bool,
}

#[derive(PartialEq)]
pub(super) enum Source {
    Kubeconfig(Vec<u8>),
    /// The fleet makes a new [`Cluster`](roadstead_fleet::Cluster) for new credentials.
    Fleet(ByAddress),
}

pub(super) struct ByAddress(pub Arc<roadstead_fleet::Cluster>);

impl PartialEq for ByAddress {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Supervisor {
    /// Connects anew if the credentials are not those of the last round.
    pub(super) async fn refresh_credentials(&mut self) -> Result<(), Outage> {
        let (access, fleet) = (self.spec.access.clone(), self.context.fleet.clone());
        let source = match &access {
            Access::Invalid(fault) => return Err(outage("InvalidSpec", *fault)),
            Access::Hub => Source::Fleet(ByAddress(fleet.hub())),
            Access::Member(name) => {
                let cluster =
                    fleet.cluster(name.as_str()).ok_or_else(|| outage("MemberLost", "It has left the fleet"))?;
                Source::Fleet(ByAddress(cluster))
            }
            Access::Secret { secret, entry, .. } => Source::Kubeconfig(self.read_secret(secret, entry).await?),
            Access::File(FileTarget { kubeconfig: None, .. }) => Source::Kubeconfig(Vec::new()),
            Access::File(FileTarget { kubeconfig: Some(path), .. }) => {
                let unreadable = |error| outage("BadKubeconfig", format!("Cannot read `{}`: {error}", path.display()));
                Source::Kubeconfig(tokio::fs::read(path).await.map_err(unreadable)?)
            }
        };
        if self.credentials.as_ref().is_some_and(|known| known.access == access && known.source == source) {
            return Ok(());
        }

        let (connection, watches) = match &source {
            Source::Fleet(ByAddress(cluster)) => {
                let reason = if cluster.is_connecting() { CONNECTING } else { "MemberLost" };
                let link = cluster.connection().cloned().zip(cluster.watches().cloned());
                link.ok_or_else(|| outage(reason, cluster.problem().unwrap_or_default()))?
            }
            Source::Kubeconfig(content) => {
                let options = ClientOptions { cluster: self.spec.node.clone(), ..fleet.options().client.clone() };
                let unusable = |error| outage("BadKubeconfig", format!("Its kubeconfig cannot be used: {error:#}"));
                let connection = connect(&access, content, options).await.map_err(unusable)?;
                (connection.clone(), Watches::new(connection))
            }
        };
        self.credentials = Some(Credentials { access, source, connection, watches, is_linked: false });
        Ok(())
    }

    async fn read_secret(&mut self, key: &ObjectKey, entry: &str) -> Result<Vec<u8>, Outage> {
        /// A watch that takes longer than this to start has failed.
        const LISTING: Duration = Duration::from_secs(10);
        self.secret.take_if(|(watched, ..)| watched != key);
        let (_, store, watch) = self.secret.get_or_insert_with(|| {
            let wake = self.wake.clone();
            let store = Store::new(move |_| wake.notify_one());
            let watch = self.context.watches().subscribe(Scope::object(Resource::SECRETS, key), store.clone());
            (key.clone(), store, watch)
        });
        if tokio::time::timeout(LISTING, watch.synced()).await.is_err() {
            let cause = watch.failure().unwrap_or("the hub does not answer".to_owned());
            return Err(outage("KubeconfigUnreadable", format!("Cannot read Secret `{key}`: {cause}")));
        }
        let secret = store.get(key).ok_or_else(|| outage("SecretMissing", format!("Secret `{key}` does not exist")))?;
        let mend = "put the kubeconfig there, or change `spec.kubeconfigSecret.key`";
        let content = secret.data.get(entry).map(|content| content.0.clone());
        content.ok_or_else(|| outage("KeyMissing", format!("Secret `{key}` has no key `{entry}`; {mend}")))
    }
}

async fn connect(access: &Access, content: &[u8], options: ClientOptions) -> anyhow::Result<Connection> {
    match access {
        // By its path, so that the files it names are found relative to it.
        Access::File(file) => Connection::infer(file.kubeconfig.as_deref(), file.context.as_deref(), options).await,
        Access::Secret { context, trust, .. } => {
            let text = str::from_utf8(content).map_err(|_| anyhow::anyhow!("it is not text in UTF-8"))?;
            Connection::from_kubeconfig_context(text, context.as_deref(), *trust, options).await
        }
        Access::Hub | Access::Member(_) | Access::Invalid(_) => anyhow::bail!("there is none"),
    }
}
