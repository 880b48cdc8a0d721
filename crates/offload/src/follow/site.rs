//! One target's copies and mirrors. Each target has workers of its own, so one that is slow or silent delays no other.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::admiralty::keys::PARENT_UID_LABEL;
use roadstead_runtime::{ApiError, ObjectKey, Scope, Shutdown, Urgency, Watch, WorkQueue};

use super::copy::Goal;
use super::courier::Outcome;
use super::item::{Item, Kind};
use super::mirror::Slices;
use super::{Follower, Task};
use crate::marks;
use crate::target::{Link, Target};
use crate::watched::{Version, Watched};

const WORKERS: usize = 8;
/// How often to look for an original that does not exist yet, or for a silent target to answer.
const WHILE_ABSENT: Duration = Duration::from_secs(5);
/// How often to look at what no watch covers: a copy that was refused, and the copy of a Secret.
const WHILE_UNWATCHED: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Errand {
    Copy(Item),
    /// The mirrors of one namespace.
    Mirrors(String),
    /// Looks for copies of Secrets whose originals went while the target was away.
    Secrets,
}

pub(super) struct Site {
    pub link: Arc<Link>,
    pub errands: WorkQueue<Errand>,
    pub services: Watched<Version>,
    pub slices: Slices,
    _other_copies: [Watch; 2],
    stop: Shutdown,
}

impl Site {
    pub fn open(follower: &Arc<Follower>, target: &Target, link: &Arc<Link>) -> Arc<Self> {
        let (context, errands) = (&follower.context, WorkQueue::new());
        let watch = |kind: Kind| {
            let (errands, tasks) = (errands.clone(), follower.tasks.clone());
            Watched::<Version>::start(&link.watches, copies(follower, target, kind), move |key| {
                errands.add(Errand::Copy(kind.item(key)), Urgency::Urgent);
                if kind == Kind::Service {
                    tasks.add(Task::Endpoints(key.namespace.clone()), Urgency::Urgent);
                    tasks.add(Task::Original(kind.item(key)), Urgency::Urgent);
                }
            })
        };
        let (namespace, selector) = (target.namespace.as_deref(), marks::selector(&context.cluster_name));
        let site = Self {
            link: link.clone(),
            services: watch(Kind::Service),
            _other_copies: [Kind::ConfigMap, Kind::Ingress].map(|kind| watch(kind).watch),
            slices: Slices::watch(context, &link.watches, namespace, &selector, &follower.tasks),
            errands: errands.clone(),
            stop: Shutdown::new(),
        };
        errands.add(Errand::Secrets, Urgency::Routine);
        let (follower, node, stop) = (follower.clone(), target.node.clone(), site.stop.clone());
        context.shutdown.spawn_cancellable(async move {
            errands.run(WORKERS, &stop, |errand| run(follower.clone(), node.clone(), errand)).await;
        });
        Arc::new(site)
    }

    /// The UID of the copy there of the hub's Service of this UID.
    pub fn service_uid(&self, key: &ObjectKey, original_uid: &str) -> Option<String> {
        let copy = self.services.store.get(key)?;
        (copy.metadata.labels.get(PARENT_UID_LABEL)? == original_uid).then(|| copy.metadata.uid.clone())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.stop.request();
    }
}

fn copies(follower: &Follower, target: &Target, kind: Kind) -> Scope {
    let scope = Scope::all(kind.resource()).with_labels(marks::selector(&follower.context.cluster_name));
    Scope { namespace: target.namespace.clone(), ..scope.metadata_only() }
}

async fn run(follower: Arc<Follower>, node: String, errand: Errand) -> anyhow::Result<Option<Duration>> {
    // While a target leaves, its copies stay for the pods that are stopping. They are then withdrawn all at once.
    let target = follower.context.targets.get(&node).filter(|target| !target.is_leaving);
    let Some(target) = target else { return Ok(None) };
    // A new site's first errands can run before the follower has it. A closed site's timers end with it.
    let Some(site) = follower.site(&node).filter(|_| target.outage.is_none()) else { return Ok(Some(WHILE_ABSENT)) };
    match errand {
        Errand::Copy(item) => copy(&follower, &target, &site.link, &item).await,
        Errand::Mirrors(namespace) => follower.mirror(&site.slices, &site.link.connection, &node, &namespace).await,
        Errand::Secrets => {
            let secrets = match site.link.connection.list(&copies(&follower, &target, Kind::Secret)).await {
                // A member's account may not list Secrets.
                Err(error) if error.is_forbidden() => Vec::new(),
                listed => listed?,
            };
            secrets.iter().for_each(|it| site.errands.add(Errand::Copy(Kind::Secret.item(it.key())), Urgency::Routine));
            Ok(None)
        }
    }
}

async fn copy(follower: &Follower, target: &Target, link: &Link, item: &Item) -> anyhow::Result<Option<Duration>> {
    let courier = follower.courier(target, link, item);
    let Some(wish) = follower.wish(item).filter(|wish| wish.covers(target, &item.key.namespace)) else {
        let mut left = None;
        let goal = || {
            left = follower.linger(target, item);
            if left.is_some() { Goal::Lingering } else { Goal::Absent }
        };
        courier.deliver(goal).await?;
        if left.is_none() {
            follower.stop_lingering(target, item);
        }
        return Ok(left);
    };
    follower.stop_lingering(target, item);
    // A pod's author can write any node on it, and a member may stop admitting a namespace whose pods run on. So a
    // target that does not serve the namespace keeps what it has, and gets nothing.
    let goal = if target.serves(&item.key.namespace) { Goal::Present(wish.route.as_ref()) } else { Goal::Lingering };
    match courier.deliver(|| goal).await {
        Ok(Outcome::Settled) => Ok((item.kind == Kind::Secret).then_some(WHILE_UNWATCHED)),
        Ok(Outcome::Missing) => Ok(Some(WHILE_ABSENT)),
        Ok(Outcome::Refused) => Ok(Some(WHILE_UNWATCHED)),
        // The original has an Event that says why.
        Err(error) if error.downcast_ref().is_some_and(ApiError::is_refusal) => Ok(Some(WHILE_UNWATCHED)),
        Err(error) => Err(error),
    }
}
