//! The task that looks after one target: it reads the credentials, probes, and publishes what it found.
//!
//! Each round starts from the credentials and is never told what changed, so first contact, rotation and recovery are
//! one path. A member's connection and health are the fleet's.

mod credentials;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource, Store, Watch};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(super) use self::credentials::Access;
use self::credentials::{ByAddress, Credentials, Secret, Source};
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
