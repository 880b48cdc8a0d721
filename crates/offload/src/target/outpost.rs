//! What is watched in one target, and the calls that are made to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use roadstead_api::admiralty::keys::{ALLOWED_ANNOTATION, PARENT_UID_LABEL, PROXY_SCHEDULER};
use roadstead_api::admiralty::{ClusterSummary, PodChaperon};
use roadstead_runtime::{ApiError, ObjectKey, Propagation, Raw, Resource, Scope, Store, Subscriber, Urgency, Watch};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::summary::{NodeSize, Summary};
use super::{Link, Protocol, Target};
use crate::delegate::Delegate;
use crate::offload::Agenda;
use crate::proxy::Proxy;
use crate::{Context, marks, names};

const LOST: &str = "the target is lost";

/// This hub's presence in a target, through one link.
pub(crate) struct Outpost {
    pub(crate) link: Arc<Link>,
    /// Pods or chaperons.
    kind: Resource,
    delegates: Arc<Delegates>,
    watch: Watch,
    sizes: Option<(Arc<Store<NodeSize>>, Watch)>,
    /// The pods in the hub that are bound to its virtual node although they are no proxies.
    pub(super) squatters: Arc<Store<Value>>,
    _watches: Vec<Watch>,
    is_lost: watch::Sender<bool>,
    broken_since: Mutex<Option<Instant>>,
}

impl Outpost {
    pub(crate) fn open(context: &Arc<Context>, agenda: &Arc<Agenda>, target: &Target, link: &Arc<Link>) -> Arc<Self> {
        let scope = |kind| Scope { namespace: target.namespace.clone(), ..Scope::all(kind) };
        let kind = if link.protocol == Protocol::Direct { Resource::PODS } else { Resource::of::<PodChaperon>() };
        let delegates = Arc::new(Delegates {
            context: context.clone(),
            agenda: agenda.clone(),
            node: target.node.clone(),
            namespace: target.namespace.clone(),
            protocol: link.protocol,
            index: RwLock::default(),
        });
        let ours = scope(kind.clone()).with_labels(marks::selector(&context.cluster_name));
        let watch = link.watches.subscribe(ours, delegates.clone());

        let upkeep = || {
            let (agenda, node) = (agenda.clone(), target.node.clone());
            move |_: &ObjectKey| agenda.targets.add(node.clone(), Urgency::Routine)
        };
        let sized_by =
            [(link.grants.nodes, Resource::NODES), (link.grants.summaries, Resource::of::<ClusterSummary>())];
        let sizes = sized_by.into_iter().find(|(is_granted, _)| *is_granted).map(|(_, kind)| {
            let store = Store::new(upkeep());
            (store.clone(), link.watches.subscribe(Scope::all(kind), store))
        });

        let squatters = Store::new(upkeep());
        let on_node = format!("spec.nodeName={},spec.schedulerName!={PROXY_SCHEDULER}", target.node);
        let on_node = Scope::all(Resource::PODS).with_fields(on_node).metadata_only();
        let mut watches = vec![context.watches().subscribe(on_node, squatters.clone())];
        if link.grants.events {
            let relay = Arc::new(EventRelay { delegates: delegates.clone(), is_live: AtomicBool::new(false) });
            // The proxy gets a `Scheduled` Event of its own.
            let events = scope(Resource::EVENTS).with_fields("involvedObject.kind=Pod,reason!=Scheduled");
            watches.push(link.watches.subscribe(events, relay));
        }
        let (is_lost, broken_since) = (watch::Sender::new(false), Mutex::default());
        Arc::new(Self {
            link: link.clone(),
            kind,
            delegates,
            watch,
            sizes,
            squatters,
            _watches: watches,
            is_lost,
            broken_since,
        })
    }

    /// While it is lost, calls fail at once.
    pub(crate) fn set_lost(&self, is_lost: bool) {
        self.is_lost.send_replace(is_lost);
    }

    /// Whether it answers, and its delegates are known.
    pub(crate) fn is_fresh(&self) -> bool {
        !*self.is_lost.borrow() && self.watch.is_fresh()
    }

    /// Whether its delegates have ever been listed.
    pub(crate) fn is_synced(&self) -> bool {
        self.watch.is_synced()
    }

    /// Why and for how long its delegates could not be watched, once that is as bad as silence.
    pub(crate) fn failure(&self) -> Option<(String, Duration)> {
        let (cause, mut since) = (self.watch.failure(), self.broken_since.lock());
        since.take_if(|_| cause.is_none());
        let cause = cause?;
        let lasted = since.get_or_insert_with(Instant::now).elapsed();
        (lasted >= self.delegates.context.fleet.options().probe.lost_after).then_some((cause, lasted))
    }

    /// What it has for the proxy of this name, and for earlier ones of that name.
    pub(crate) fn delegates_of(&self, proxy: &ObjectKey) -> Vec<Arc<Delegate>> {
        self.delegates.index.read().by_parent.get(proxy).cloned().unwrap_or_default()
    }

    /// Whether any delegate that was made through this target is left.
    pub(super) fn has_delegates(&self) -> bool {
        let index = self.delegates.index.read();
        index.by_parent.values().flatten().any(|delegate| delegate.target.as_ref() == Some(&self.delegates.node))
    }

    /// Gives a turn to every proxy that it has a delegate of, gone or not.
    pub(crate) fn revisit_parents(&self) {
        self.delegates.revisit_parents();
    }

    /// `None` while its size is unknown.
    pub(super) fn summary(&self) -> Option<Summary> {
        let (store, _) = self.sizes.as_ref().filter(|(_, watch)| watch.is_synced())?;
        Some(Summary::of(store.objects().iter().map(|(_, node)| &**node)))
    }

    /// Whether a call failed only because its target was found lost, which gives all its pods another turn.
    pub(crate) fn cut_short(error: &ApiError) -> bool {
        matches!(error, ApiError::Unreachable(cause) if cause == LOST)
    }

    /// Makes a call, but does not wait out its deadline once the target is known to be lost.
    pub(crate) async fn call<T, E: From<ApiError>>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let mut is_lost = self.is_lost.subscribe();
        tokio::select! {
            biased;
            () = async { drop(is_lost.wait_for(|is_lost| *is_lost).await) } => {
                Err(ApiError::Unreachable(LOST.to_owned()).into())
            }
            outcome = call => outcome,
        }
    }

    /// Creates a delegate. It is no error if an earlier try did.
    pub(crate) async fn create(&self, key: &ObjectKey, object: &Value, parent_uid: &str) -> Result<(), ApiError> {
        let connection = &self.link.connection;
        let created = match self.call(connection.create(&self.kind, &key.namespace, object)).await {
            Err(error) if error.is_already_exists() => self.call(connection.get(&self.kind, key)).await?,
            created => created?,
        };
        if marks::Parent::of(&created).is_none_or(|parent| parent.uid != parent_uid) {
            return Err(ApiError::BadRequest(format!("another {} is called `{key}` there", self.kind.kind)));
        }
        self.watch.assume(&created);
        Ok(())
    }

    /// Lets a reserved chaperon run.
    pub(crate) async fn allow(&self, chaperon: &Delegate) -> Result<(), ApiError> {
        let metadata =
            json!({"resourceVersion": chaperon.resource_version, "annotations": {ALLOWED_ANNOTATION: "true"}});
        let patch = self.link.connection.merge_patch(&self.kind, &chaperon.key, json!({"metadata": metadata}));
        self.watch.assume(&self.call(patch).await?);
        Ok(())
    }

    /// Deletes a delegate, which then stops in its own time.
    pub(crate) async fn delete(&self, delegate: &Delegate) -> Result<(), ApiError> {
        let (connection, key) = (&self.link.connection, &delegate.key);
        if delegate.is_deleting {
            return Ok(());
        }
        // Admiralty would make the pod again.
        if let Some(uid) = &delegate.chaperon {
            let chaperons = Resource::of::<PodChaperon>();
            match self.call(connection.delete(&chaperons, key, Some(uid), Propagation::Background)).await {
                Err(error) if !error.is_forbidden() => return Err(error),
                _ => {}
            }
        }
        self.call(connection.delete(&self.kind, key, Some(&delegate.uid), Propagation::Background)).await
    }

    /// Deletes a delegate that has no node. If it has changed since, the error is a conflict.
    pub(crate) async fn take_back(&self, delegate: &Delegate) -> Result<(), ApiError> {
        let Delegate { key, resource_version, .. } = delegate;
        self.call(self.link.connection.delete_unchanged(&self.kind, key, resource_version, Propagation::Background))
            .await
    }

    /// Asks the target itself whether anything is left of the delegate of `proxy`.
    pub(crate) async fn is_clear_of(&self, proxy: &Proxy) -> Result<bool, ApiError> {
        let (connection, namespace) = (&self.link.connection, &proxy.key.namespace);
        if self.link.protocol == Protocol::Direct {
            let key = ObjectKey::new(namespace, names::delegate(&proxy.key.name, &proxy.uid));
            let found = self.call(connection.get_opt(&self.kind, &key)).await?;
            return Ok(found.and_then(|it| marks::Parent::of(&it)).is_none_or(|parent| parent.uid != proxy.uid));
        }
        // A chaperon's pod outlives it, and a source may list pods but neither get nor watch them.
        for kind in [self.kind.clone(), Resource::PODS] {
            let scope =
                Scope::all(kind).in_namespace(namespace).with_labels(format!("{PARENT_UID_LABEL}={}", proxy.uid));
            if !self.call(connection.list(&scope.metadata_only())).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Delegates {
    context: Arc<Context>,
    agenda: Arc<Agenda>,
    node: String,
    namespace: Option<String>,
    protocol: Protocol,
    index: RwLock<Index>,
}

#[derive(Default)]
struct Index {
    by_key: HashMap<ObjectKey, Arc<Delegate>>,
    by_parent: HashMap<ObjectKey, Vec<Arc<Delegate>>>,
}

impl Delegates {
    fn set(&self, key: &ObjectKey, new: Option<Arc<Delegate>>) {
        let mut index = self.index.write();
        let old = index.by_key.remove(key);
        if let Some(parent) = old.as_ref().map(|old| &old.parent.key) {
            let mut siblings = index.by_parent.remove(parent).unwrap_or_default();
            siblings.retain(|sibling| sibling.key != *key);
            index.by_parent.extend((!siblings.is_empty()).then(|| (parent.clone(), siblings)));
        }
        if let Some(new) = &new {
            index.by_key.insert(key.clone(), new.clone());
            index.by_parent.entry(new.parent.key.clone()).or_default().push(new.clone());
        }
        drop(index);
        old.iter().chain(&new).for_each(|it| self.agenda.proxies.add(it.parent.key.clone(), Urgency::Urgent));
    }

    fn revisit_parents(&self) {
        self.index.read().by_parent.keys().for_each(|parent| self.agenda.proxies.add(parent.clone(), Urgency::Urgent));
    }
}

impl Subscriber for Delegates {
    fn apply(&self, object: &Raw) {
        // A tenant chooses the server, which must have no say in other namespaces whatever it sends.
        if self.namespace.as_deref().is_none_or(|only| only == object.namespace()) {
            self.set(object.key(), Delegate::read(object, self.protocol).map(Arc::new));
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.set(key, None);
    }

    fn condition_changed(&self) {
        self.revisit_parents();
        for proxy in self.context.proxies.all().iter().filter(|proxy| proxy.target.as_ref() == Some(&self.node)) {
            self.agenda.proxies.add(proxy.key.clone(), Urgency::Urgent);
        }
        self.agenda.targets.add(self.node.clone(), Urgency::Urgent);
        self.agenda.opening.notify_one();
    }
}

/// Repeats the Events of delegates on their proxies.
struct EventRelay {
    delegates: Arc<Delegates>,
    /// The first list holds what an earlier process has repeated already.
    is_live: AtomicBool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: Involved,
    r#type: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Involved {
    name: String,
}

impl Subscriber for EventRelay {
    fn apply(&self, object: &Raw) {
        let Delegates { context, node, index, .. } = &*self.delegates;
        if !self.is_live.load(Ordering::Relaxed) || !context.fleet.fence().is_open() {
            return;
        }
        let Ok(event) = object.parse::<Event>() else { return };
        let delegate =
            index.read().by_key.get(&ObjectKey::new(object.namespace(), event.involved_object.name)).cloned();
        let proxy =
            delegate.and_then(|it| context.proxies.get(&it.parent.key).filter(|proxy| proxy.uid == it.parent.uid));
        let Some(proxy) = proxy.filter(|proxy| proxy.target.as_ref() == Some(node)) else { return };
        let message = format!("In `{node}`: {}", event.message);
        match event.r#type.as_str() {
            "Warning" => context.events.warning(&proxy.reference(), &event.reason, message),
            _ => context.events.normal(&proxy.reference(), &event.reason, message),
        }
    }

    fn delete(&self, _: &ObjectKey) {}

    fn synced(&self) {
        self.is_live.store(true, Ordering::Relaxed);
    }
}
