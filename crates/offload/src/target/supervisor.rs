//! The task that looks after one target: it reads the credentials, probes, and publishes what it found.
//!
//! Each round starts from the credentials and is never told what changed, so first contact, rotation and recovery are
//! one path. A member's connection and health are the fleet's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use roadstead_planner::ClusterName;
use roadstead_runtime::{
    ApiError, ClientOptions, Connection, ObjectKey, Resource, Scope, Store, Trust, Watch, Watches,
};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::grants::Grants;
use super::{CONNECTING, Link, Outage, Protocol, Settings, Target};
use crate::{Context, FileTarget};

const UNREACHABLE: &str = "Unreachable";
const MOVED: &str = "ClusterChanged";

/// A target as it is described, before it is reached. The fields are those of [`Target`].
#[derive(Clone, PartialEq)]
pub(super) struct Spec {
    pub(super) node: String,
    pub(super) finalizer: String,
    pub(super) namespace: Option<String>,
    pub(super) admitted: Option<Arc<BTreeSet<String>>>,
    pub(super) is_leaving: bool,
    pub(super) settings: Arc<Settings>,
    pub(super) access: Access,
}

/// Where a target's credentials come from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Access {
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

/// A running supervisor.
pub(super) struct Supervised {
    spec: watch::Sender<Spec>,
    wake: Arc<Notify>,
    task: JoinSet<()>,
}

impl Supervised {
    /// The target is known by name when this returns.
    pub(super) fn start(context: &Arc<Context>, spec: Spec) -> Self {
        let (sender, wake, mut task) = (watch::Sender::new(spec.clone()), Arc::<Notify>::default(), JoinSet::new());
        let supervisor = Supervisor {
            context: context.clone(),
            wake: wake.clone(),
            outage: Some(outage(CONNECTING, "It has not answered yet")),
            spec,
            secret: None,
            credentials: None,
            link: None,
            answered: Instant::now(),
            surveyed: Instant::now(),
        };
        supervisor.publish();
        task.spawn(supervisor.run(sender.subscribe()));
        Self { spec: sender, wake, task }
    }

    /// A member's health may have changed although its spec has not.
    pub(super) fn update(&self, spec: Spec) {
        if matches!(spec.access, Access::Member(_)) || *self.spec.borrow() != spec {
            self.spec.send_replace(spec);
            self.wake.notify_one();
        }
    }

    /// Nothing more is published once this returns.
    pub(super) async fn stop(mut self) {
        self.task.shutdown().await;
    }
}

struct Supervisor {
    context: Arc<Context>,
    wake: Arc<Notify>,
    spec: Spec,
    secret: Option<(ObjectKey, Arc<Store<Secret>>, Watch)>,
    credentials: Option<Credentials>,
    link: Option<Arc<Link>>,
    outage: Option<Outage>,
    answered: Instant,
    surveyed: Instant,
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Secret {
    data: BTreeMap<String, ByteString>,
}

/// A connection, and what it was made from.
struct Credentials {
    access: Access,
    source: Source,
    connection: Connection,
    watches: Watches,
    is_linked: bool,
}

#[derive(PartialEq)]
enum Source {
    Kubeconfig(Vec<u8>),
    /// The fleet makes a new [`Cluster`](roadstead_fleet::Cluster) for new credentials.
    Fleet(ByAddress),
}

struct ByAddress(Arc<roadstead_fleet::Cluster>);

impl PartialEq for ByAddress {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

fn outage(reason: &'static str, message: impl Into<String>) -> Outage {
    Outage { reason, message: message.into(), since: Timestamp::now() }
}

impl Supervisor {
    async fn run(mut self, specs: watch::Receiver<Spec>) {
        let timing = self.context.fleet.options().probe;
        loop {
            self.spec = specs.borrow().clone();
            let outcome = self.round().await;
            let pause =
                if outcome.as_ref().is_err_and(|it| it.reason == UNREACHABLE) { timing.retry } else { timing.interval };
            match outcome {
                Ok(()) => self.answers(),
                Err(outage) => self.failed(outage),
            }
            self.publish();
            let _ = tokio::time::timeout(pause, self.wake.notified()).await;
        }
    }

    async fn round(&mut self) -> Result<(), Outage> {
        match self.refresh_credentials().await {
            // A Target and its Secret are often deleted together, and the pods must still be withdrawn.
            Err(_) if self.spec.is_leaving && self.link.is_some() => {}
            Err(outage) if matches!(self.spec.access, Access::Member(_)) => {
                (self.credentials, self.link) = (None, None);
                return Err(outage);
            }
            // The link is kept for that alone, since the Secret may be the first to go.
            Err(outage) => return Err(outage),
            Ok(()) => {}
        }
        let (timing, namespace) = (self.context.fleet.options().probe, self.namespace());
        let Some(credentials) = &self.credentials else { return Ok(()) };
        let probe = credentials.connection.unfenced().unlimited().with_deadline(timing.deadline);
        let failed = |error| of_call(&probe, &error);
        let link = self.link.as_ref().filter(|_| credentials.is_linked);

        let is_due = self.surveyed.elapsed() >= timing.survey_interval || self.outage.is_some();
        if let Source::Fleet(ByAddress(cluster)) = &credentials.source {
            if let Some(problem) = cluster.problem() {
                return Err(outage(if cluster.is_connecting() { CONNECTING } else { "MemberLost" }, problem));
            }
            if link.is_some() && !is_due {
                self.answered = Instant::now();
                return Ok(());
            }
        } else if let Some(link) = link.filter(|_| !is_due) {
            let is_direct = Grants::probe(&probe, namespace.as_deref()).await.map_err(failed)?;
            if is_direct == (link.protocol == Protocol::Direct) {
                self.answered = Instant::now();
                return Ok(());
            }
        }

        let grants = Grants::survey(&probe, namespace.as_deref()).await.map_err(failed)?;
        (self.answered, self.surveyed) = (Instant::now(), Instant::now());
        let Some(protocol) = grants.protocol() else {
            let place = namespace.map_or("every namespace".to_owned(), |it| format!("namespace `{it}`"));
            return Err(outage(
                "Forbidden",
                format!("Its credentials may create neither pods nor PodChaperons in {place}"),
            ));
        };
        if link.is_none_or(|link| link.grants != grants) {
            let identity = identify(&probe).await.map_err(failed)?;
            if self.would_strand_pods(&identity) {
                let mend =
                    "Its kubeconfig leads to another cluster than its pods are in; restore it, or delete the target";
                return if self.spec.is_leaving { Ok(()) } else { Err(outage(MOVED, mend)) };
            }
            let fleet = &self.context.fleet;
            self.link = Some(Arc::new(Link {
                connection: credentials.connection.fenced(fleet.fence().clone()),
                watches: credentials.watches.clone(),
                protocol,
                is_self: identity == fleet.hub_id() || identity == server(fleet.hub_connection()),
                identity,
                grants,
            }));
            self.credentials.iter_mut().for_each(|credentials| credentials.is_linked = true);
            tracing::info!(node = self.spec.node, ?protocol, "connected to a target");
        }
        Ok(())
    }

    /// Whether the cluster that now answers is surely not the one that the target has pods in. An address proves nothing.
    fn would_strand_pods(&self, identity: &str) -> bool {
        let (Some(old), Some(new)) = (&self.link, &self.credentials) else { return false };
        let are_uids = old.identity != server(&old.connection) && identity != server(&new.connection);
        let is_in_use = || {
            self.spec.is_leaving
                || self.outage.as_ref().is_some_and(|outage| outage.reason == MOVED)
                || self.context.proxies.all().iter().any(|proxy| proxy.needs(&self.spec.node))
        };
        are_uids && old.identity != identity && !matches!(self.spec.access, Access::Member(_)) && is_in_use()
    }

    async fn refresh_credentials(&mut self) -> Result<(), Outage> {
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

    fn namespace(&self) -> Option<String> {
        match (&self.spec.access, &self.credentials) {
            (Access::File(FileTarget { is_namespaced: true, .. }), Some(credentials)) => {
                Some(credentials.connection.default_namespace().to_owned())
            }
            _ => self.spec.namespace.clone(),
        }
    }

    fn answers(&mut self) {
        let Some(outage) = self.outage.take().filter(|outage| outage.reason != CONNECTING) else { return };
        tracing::info!(node = self.spec.node, was = outage.reason, "the target can be used");
        // Before it is published, so that nobody finds it reachable and its stale watches fresh. The fleet does its own.
        let own = self.credentials.iter().filter(|it| matches!(it.source, Source::Kubeconfig(_)));
        own.for_each(|credentials| credentials.watches.restart());
    }

    fn failed(&mut self, new: Outage) {
        let is_hiccup =
            new.reason == UNREACHABLE && self.answered.elapsed() < self.context.fleet.options().probe.lost_after;
        match &mut self.outage {
            None if is_hiccup => {}
            // The words of a network failure vary from one try to the next, and each change would be a write.
            Some(known) if known.reason == new.reason && new.reason == UNREACHABLE => {}
            Some(known) if known.reason == new.reason => known.message = new.message,
            known => {
                tracing::warn!(node = self.spec.node, "{}", new.message);
                let since = known.as_ref().filter(|known| known.reason != CONNECTING).map_or(new.since, |it| it.since);
                *known = Some(Outage { since, ..new });
            }
        }
    }

    fn publish(&self) {
        let Spec { node, finalizer, admitted, is_leaving, settings, .. } = self.spec.clone();
        let (namespace, link, outage) = (self.namespace(), self.link.clone(), self.outage.clone());
        let new = Target { node, finalizer, namespace, admitted, link, outage, is_leaving, settings };
        let is_same = |old: Arc<Target>| {
            old.link.as_ref().map(Arc::as_ptr) == new.link.as_ref().map(Arc::as_ptr)
                && (&old.namespace, &old.admitted, &old.outage) == (&new.namespace, &new.admitted, &new.outage)
                && (&old.finalizer, old.is_leaving, &old.settings) == (&new.finalizer, new.is_leaving, &new.settings)
        };
        if !self.context.targets.get(&new.node).is_some_and(is_same) {
            self.context.targets.set(&self.spec.node, Some(Arc::new(new)));
        }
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

async fn identify(connection: &Connection) -> Result<String, ApiError> {
    match connection.get(&Resource::NAMESPACES, &ObjectKey::cluster("kube-system")).await {
        Ok(namespace) => Ok(namespace.uid().to_owned()),
        Err(error) if error.is_refusal() => Ok(server(connection)),
        Err(error) => Err(error),
    }
}

/// A server's address. The whole URL may hold a password.
pub(crate) fn server(connection: &Connection) -> String {
    let url = &connection.config().cluster_url;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}{}", url.host().unwrap_or_default(), url.path().trim_end_matches('/'))
}

/// A tenant chooses the address and reads the message, so the answers of what is no API server are not quoted.
fn of_call(connection: &Connection, error: &ApiError) -> Outage {
    let server = server(connection);
    match error {
        _ if error.is_unauthorized() || error.is_forbidden() => {
            outage("Unauthorized", format!("`{server}` rejects the credentials; renew the kubeconfig"))
        }
        ApiError::Status { code, .. } => outage(UNREACHABLE, format!("`{server}` answers with HTTP {code}")),
        ApiError::Unreadable(_) => outage(UNREACHABLE, format!("`{server}` is not a Kubernetes API server")),
        _ => outage(UNREACHABLE, format!("`{server}` does not answer: {error}")),
    }
}
