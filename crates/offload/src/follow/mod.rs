//! Takes ConfigMaps, Secrets, Services and Ingresses along to the targets where their pods run.
//!
//! ```text
//! proxies, Services, Ingresses ─> plan ─┬─> original: selector and marks, in the hub
//!                                       └─> site, one a target ─> courier ─> copy
//! EndpointSlices of every cluster ────────> mirror ─> every other cluster
//! ```
//!
//! The plan is derived, and each write starts from a fresh read, so recovery and normal running are one path. Nothing
//! is watched until there is a target or something to undo, and of Secrets only the metadata of those that were copied.

mod copy;
mod courier;
mod item;
mod leader;
mod mirror;
mod original;
mod plan;
mod records;
mod site;
pub mod undo;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context as _;
use futures::future::join_all;
use parking_lot::Mutex;
use roadstead_runtime::{LeaderQueue, ObjectKey, Resource, Rights, Scope, Urgency};
use tokio::sync::Notify;
use tokio::time::Instant;

use self::copy::Goal;
use self::courier::{Courier, Turns};
use self::item::{Item, Kind};
use self::plan::{Plan, Wish};
use self::records::Hub;
use self::site::Site;
use crate::Context;
use crate::proxy::Proxy;
use crate::target::{Link, Target};
use crate::watched::Version;

/// How long an unused copy is kept, so that a pod's replacement finds it, and a Service keeps its addresses.
const LINGER: Duration = Duration::from_secs(10);
/// A plan visits every pod of its namespace, so changes that come this close together share one.
const PLAN_DELAY: Duration = Duration::from_millis(50);

/// What follows, beyond what always does.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Give each cluster a Service's endpoints in the others. Pods must reach each other's addresses.
    pub mirror_endpoints: bool,
    /// Copy every Service that is annotated `io.cilium/global-service`, as Admiralty v0.9 does.
    pub copy_global_services: bool,
}

/// What following needs in the hub.
pub fn rights() -> Rights {
    let originals = |rights: Rights, kind: Kind| rights.allow(&kind.resource(), &["get", "list", "watch", "update"]);
    Kind::ALL.into_iter().fold(Rights::new().allow(&Resource::PODS, &["list", "watch"]), originals).and(mirror_rights())
}

/// What it needs in a target. Secrets are not listed.
pub fn member_rights() -> Rights {
    let copies = |rights: Rights, kind: Kind| match kind {
        Kind::Secret => rights.allow(&kind.resource(), &["get", "create", "update", "delete"]),
        _ => rights.allow(&kind.resource(), &["get", "list", "watch", "create", "update", "delete"]),
    };
    Kind::ALL.into_iter().fold(mirror_rights(), copies)
}

fn mirror_rights() -> Rights {
    Rights::new().allow(&mirror::SLICES, &["list", "watch", "create", "update", "delete"])
}

/// Work on the hub's side.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    /// Some target has changed.
    Targets,
    /// Plan one namespace again.
    Plan(String),
    /// Mark one original, and have its copies looked at.
    Original(Item),
    /// Mirror the endpoints of one namespace.
    Endpoints(String),
}

impl Task {
    fn replan(tasks: &LeaderQueue<Self>, namespace: &str) {
        tasks.add_after(Self::Plan(namespace.to_owned()), PLAN_DELAY, Urgency::Urgent);
    }
}

/// Keeps the copies.
pub struct Follower {
    context: Arc<Context>,
    options: Options,
    tasks: LeaderQueue<Task>,
    /// Set once this process leads and has something to do.
    hub: OnceLock<Hub>,
    /// By namespace.
    plans: Mutex<HashMap<String, Plan>>,
    /// By virtual node.
    sites: Mutex<BTreeMap<String, Arc<Site>>>,
    /// When each unused copy may go, by virtual node.
    lingering: Mutex<HashMap<(String, Item), Instant>>,
    turns: Turns,
}

impl Follower {
    /// Starts to follow, as soon as this process leads.
    pub fn start(context: &Arc<Context>, options: Options) -> Arc<Self> {
        let follower = Arc::new(Self {
            context: context.clone(),
            options,
            tasks: LeaderQueue::new(),
            hub: OnceLock::new(),
            plans: Mutex::default(),
            sites: Mutex::default(),
            lingering: Mutex::default(),
            turns: Turns::default(),
        });
        let has_target = Arc::new(Notify::new());
        let (tasks, bell) = (follower.tasks.clone(), has_target.clone());
        context.targets.observe(move |_, _| {
            tasks.add(Task::Targets, Urgency::Urgent);
            bell.notify_one();
        });
        let tasks = follower.tasks.clone();
        context.proxies.observe(move |old, new| {
            let is_same = old.zip(new).is_some_and(|(old, new)| {
                (&old.labels, &old.target, old.is_finished) == (&new.labels, &new.target, new.is_finished)
            });
            if let Some(proxy) = new.or(old).filter(|_| !is_same) {
                Task::replan(&tasks, &proxy.key.namespace);
            }
        });
        context.shutdown.spawn_cancellable(follower.clone().lead(has_target));
        follower
    }

    /// Copies the ConfigMaps and Secrets that `proxy` names, before its delegate is made. One that the hub lacks is no
    /// error: the delegate waits for it as a local pod would, and it is copied when it appears.
    pub async fn prepare(&self, target: &Target, proxy: &Proxy) -> anyhow::Result<()> {
        let Some(link) = target.link.as_ref().filter(|link| !link.is_self) else { return Ok(()) };
        let key = |name| ObjectKey::new(&proxy.key.namespace, name);
        let items = Vec::from_iter(proxy.references.names().map(|(kind, name)| Kind::from(kind).item(&key(name))));
        // None is cut short by another's failure, since replacing a copy takes two writes.
        join_all(items.iter().map(|item| self.prepare_one(target, link, item))).await.into_iter().collect()
    }

    async fn prepare_one(&self, target: &Target, link: &Link, item: &Item) -> anyhow::Result<()> {
        // The plan may not know of this pod yet.
        self.stop_lingering(target, item);
        self.courier(target, link, item).prepare().await
    }

    /// Deletes every copy in a target that is leaving, and releases the originals.
    pub async fn withdraw(&self, target: &Target) -> anyhow::Result<()> {
        let Some(link) = target.link.as_ref().filter(|link| !link.is_self) else { return Ok(()) };
        let mut outcome = Ok(());
        for kind in Kind::ALL {
            let scope = Scope { namespace: target.namespace.clone(), ..records::marked(kind) };
            for original in self.context.hub().list(&scope).await.context("cannot list what was copied")? {
                if original.parse::<Version>()?.metadata.finalizers.contains(&target.finalizer) {
                    let item = kind.item(original.key());
                    outcome = outcome.and(self.courier(target, link, &item).deliver(|| Goal::Absent).await.map(drop));
                }
            }
        }
        outcome
    }

    fn courier<'a>(&'a self, target: &'a Target, link: &'a Link, item: &'a Item) -> Courier<'a> {
        Courier { context: &self.context, turns: &self.turns, target, link, item }
    }

    fn wish(&self, item: &Item) -> Option<Wish> {
        self.plans.lock().get(&item.key.namespace)?.get(item).cloned()
    }

    fn site(&self, node: &str) -> Option<Arc<Site>> {
        self.sites.lock().get(node).cloned()
    }

    /// How much longer an unused copy is kept, counting from the first time that this is asked.
    fn linger(&self, target: &Target, item: &Item) -> Option<Duration> {
        let now = Instant::now();
        let end = *self.lingering.lock().entry((target.node.clone(), item.clone())).or_insert(now + LINGER);
        (end > now).then(|| end - now)
    }

    fn stop_lingering(&self, target: &Target, item: &Item) {
        self.lingering.lock().remove(&(target.node.clone(), item.clone()));
    }
}
