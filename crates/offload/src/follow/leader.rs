//! The leader's work on the hub's side: planning, marking originals, and handing errands to the targets' sites.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use roadstead_api::admiralty::keys::{IS_DELEGATE_ANNOTATION, PREFIX};
use roadstead_fleet::HUB;
use roadstead_runtime::{Connection, ObjectKey, ObjectRef, Urgency};
use tokio::sync::Notify;

use super::courier::edit;
use super::item::{Item, Kind};
use super::mirror::{Share, Slices, Survey};
use super::plan::Wish;
use super::records::{self, Hub};
use super::site::{Errand, Site};
use super::{Follower, Task, original};
use crate::document::Document;
use crate::target::Target;

const WORKERS: usize = 8;
/// How long a target may hold up the deletion of an original. Its copy is then swept when the target answers.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// How long a target that has never answered keeps the endpoints that an earlier leader mirrored from it.
const FIRST_ANSWER: Duration = Duration::from_secs(15);
const WHILE_UNHEARD: Duration = Duration::from_secs(1);
const WHILE_UNREADABLE: Duration = Duration::from_secs(300);

type Next = anyhow::Result<Option<Duration>>;

impl Follower {
    pub(super) async fn lead(self: Arc<Self>, has_target: Arc<Notify>) {
        self.context.leading().await;
        if self.context.targets.all().is_empty() && !self.has_something_to_undo().await {
            has_target.notified().await;
        }
        let tasks = self.tasks.open();
        tasks.add(Task::Targets, Urgency::Urgent);
        let hub = Hub::watch(&self.context, &self.tasks).await;
        let hub = self.hub.get_or_init(|| hub);

        // No original may be looked at before its namespace is planned, or it would seem unused.
        let services = hub.services();
        let mut namespaces = BTreeSet::from_iter(services.iter().map(|(key, _)| key.namespace.clone()));
        namespaces.extend(self.context.proxies.all().iter().map(|proxy| proxy.key.namespace.clone()));
        namespaces.iter().for_each(|namespace| self.plan(hub, namespace));
        // Admiralty v0.9 has a finalizer, but no label to find it by.
        for (key, _) in services.iter().filter(|(_, it)| it.metadata.finalizers.iter().any(|it| it.starts_with(PREFIX)))
        {
            tasks.add(Task::Original(Kind::Service.item(key)), Urgency::Routine);
        }
        tasks.run(WORKERS, &self.context.shutdown, |task| self.clone().run(task)).await;
    }

    /// The last target may have gone while no process was leading.
    async fn has_something_to_undo(&self) -> bool {
        for kind in Kind::ALL {
            if !self.context.hub().background().list(&records::marked(kind)).await.is_ok_and(|found| found.is_empty()) {
                return true;
            }
        }
        false
    }

    async fn run(self: Arc<Self>, task: Task) -> Next {
        let hub = self.hub.get().context("the hub is not watched yet")?;
        match task {
            Task::Targets => self.update_sites(hub),
            Task::Plan(namespace) => self.plan(hub, &namespace),
            Task::Original(item) => {
                self.send_errands(hub, &item);
                return self.mark(&item).await.with_context(|| format!("cannot mark {item}"));
            }
            Task::Endpoints(namespace) => {
                for site in self.sites.lock().values() {
                    site.errands.add(Errand::Mirrors(namespace.clone()), Urgency::Urgent);
                }
                return self.mirror(&hub.slices, self.context.hub(), HUB, &namespace).await;
            }
        }
        Ok(None)
    }

    fn update_sites(self: &Arc<Self>, hub: &Hub) {
        let site = |target: Arc<Target>| {
            let link = target.link.as_ref().filter(|link| !link.is_self)?;
            let kept = self.site(&target.node).filter(|site| Arc::ptr_eq(&site.link, link));
            Some((target.node.clone(), kept.unwrap_or_else(|| Site::open(self, &target, link))))
        };
        let sites: BTreeMap<_, _> = self.context.targets.all().into_iter().filter_map(site).collect();
        self.lingering.lock().retain(|(node, _), _| sites.contains_key(node));
        let _closed = std::mem::replace(&mut *self.sites.lock(), sites);

        let planned = Vec::from_iter(self.plans.lock().values().flat_map(|plan| plan.keys().cloned()));
        planned.into_iter().chain(hub.marked()).for_each(|item| self.revisit(item));
    }

    fn plan(&self, hub: &Hub, namespace: &str) {
        let new = hub.namespace(&self.context, namespace).plan(&self.options);
        let old = match new.is_empty() {
            true => self.plans.lock().remove(namespace),
            false => self.plans.lock().insert(namespace.to_owned(), new.clone()),
        };
        let old = old.unwrap_or_default();
        let changed = old.keys().chain(new.keys()).filter(|item| old.get(item) != new.get(item));
        changed.for_each(|item| self.revisit(item.clone()));
    }

    fn revisit(&self, item: Item) {
        if item.kind == Kind::Service {
            self.tasks.add(Task::Endpoints(item.key.namespace.clone()), Urgency::Urgent);
        }
        self.tasks.add(Task::Original(item), Urgency::Urgent);
    }

    /// Wakes the site of each target that should have a copy, or may have one.
    fn send_errands(&self, hub: &Hub, item: &Item) {
        let (wish, finalizers) = (self.wish(item), hub.finalizers(item));
        for target in self.context.targets.all() {
            let is_wanted = wish.as_ref().is_some_and(|wish| wish.covers(&target, &item.key.namespace));
            if let Some(site) = self.site(&target.node).filter(|_| is_wanted || finalizers.contains(&target.finalizer))
            {
                site.errands.add(Errand::Copy(item.clone()), Urgency::Urgent);
            }
        }
    }

    /// Brings an original's marks up to date, and frees it from targets that are gone or take too long.
    async fn mark(&self, item: &Item) -> Next {
        let hub = self.context.hub();
        let Some(found) = Document::fetch(hub, &item.kind.resource(), &item.key).await? else { return Ok(None) };
        // The marks on another source's copy are that source's.
        if found.annotation(IS_DELEGATE_ANNOTATION).is_some() {
            return Ok(None);
        }
        let left = found.metadata.deletion_timestamp.map(|deleted| LONGEST_HOLD.saturating_sub(since(deleted)));
        let targets = self.context.targets.all();
        let may_have_copy = |target: &Arc<Target>| !target.link.as_ref().is_some_and(|link| link.is_self);
        let is_stray = |finalizer: &str| !targets.iter().any(|it| it.finalizer == finalizer && may_have_copy(it));
        let mut wish = self.wish(item);
        let recheck = wish.as_mut().and_then(|wish| self.check_mirrors(item, wish));
        let change = |it: &mut Document| {
            original::release(it, |finalizer| left == Some(Duration::ZERO) || is_stray(finalizer));
            original::mark(item.kind, it, wish.as_ref());
        };
        edit(hub, item, Some(&found), change).await?;
        Ok(left.filter(|left| !left.is_zero()).or(recheck))
    }

    /// Makes a Service keep its selector while a target that runs its pods has no endpoints to mirror. Returns when to
    /// look again, if no watch would tell.
    fn check_mirrors(&self, item: &Item, wish: &mut Wish) -> Option<Duration> {
        let route = wish.route.as_mut().filter(|_| wish.is_mirrored)?;
        let mut recheck = None;
        for (node, site) in wish.nodes.iter().filter_map(|node| Some((node, self.site(node)?))) {
            if site.slices.are_unreadable() {
                let about = ObjectRef::new(&item.kind.resource(), &item.key, &wish.uid);
                let message = format!("cannot list the EndpointSlices of the target behind `{node}`");
                self.context.events.warning(&about, "NotMirrored", message);
                (route.keeps_selector, recheck) = (true, recheck.or(Some(WHILE_UNREADABLE)));
            } else if site.slices.is_synced() && site.services.watch.is_synced() {
                route.keeps_selector |= site.service_uid(&item.key, &wish.uid).is_none();
            } else {
                recheck = Some(WHILE_UNHEARD);
            }
        }
        recheck
    }

    /// Updates the mirrors of one namespace in the cluster called `name`.
    pub(super) async fn mirror(&self, slices: &Slices, cluster: &Connection, name: &str, namespace: &str) -> Next {
        let survey = self.survey(self.hub.get().context("the hub is not watched yet")?, namespace);
        let updated = slices.update(cluster, namespace, (&survey, name), self.context.fleet.hub_id()).await;
        updated.with_context(|| format!("cannot mirror the endpoints of namespace `{namespace}` to `{name}`"))?;
        Ok((!survey.unheard.is_empty()).then_some(WHILE_UNHEARD))
    }

    fn survey(&self, hub: &Hub, namespace: &str) -> Survey {
        let plan = self.plans.lock().get(namespace).cloned().unwrap_or_default();
        let mirrored = plan.into_iter().filter(|(_, wish)| wish.is_mirrored);
        let services: BTreeMap<_, _> = mirrored.map(|(item, wish)| (item.key.name, wish.uid)).collect();
        let mut survey = Survey::default();
        if hub.slices.is_synced() {
            let natives = hub.slices.natives(namespace);
            survey.shares.push(Share { name: HUB.to_owned(), services: services.clone(), natives });
        } else if !hub.slices.are_unreadable() {
            survey.unheard.insert(HUB.to_owned());
        }
        let is_remote = |target: &Arc<Target>| !target.link.as_ref().is_some_and(|link| link.is_self);
        for target in self.context.targets.all().into_iter().filter(is_remote) {
            survey.remote_nodes.insert(target.node.clone());
            let is_lost =
                target.outage.as_ref().is_some_and(|it| target.link.is_some() || since(it.since) > FIRST_ANSWER);
            match self.site(&target.node) {
                // Its node is not ready, and so neither are its pods.
                _ if is_lost || !target.serves(namespace) => {}
                Some(site) if site.slices.are_unreadable() => {}
                Some(site) if site.slices.is_synced() && site.services.watch.is_synced() => {
                    let there = |(name, uid): (&String, &String)| {
                        Some((name.clone(), site.service_uid(&ObjectKey::new(namespace, name), uid)?))
                    };
                    let (services, natives) =
                        (services.iter().filter_map(there).collect(), site.slices.natives(namespace));
                    survey.shares.push(Share { name: target.node.clone(), services, natives });
                }
                _ => drop(survey.unheard.insert(target.node.clone())),
            }
        }
        survey
    }
}

fn since(moment: Timestamp) -> Duration {
    Timestamp::now().duration_since(moment).try_into().unwrap_or_default()
}
