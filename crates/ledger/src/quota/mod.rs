//! Gives the planner the hub's quota, and the tenant what else a job's demand depends on.
//!
//! Objects are converted as they arrive, but the planner takes its quota whole. So one task hands it over: at once
//! after a quiet spell, and otherwise with pauses that grow with the cost, however many objects changed meanwhile.

mod catalog;
mod convert;
mod kueue;
mod priorities;
mod status;
mod users;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::kueue::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor, WorkloadPriorityClass};
use roadstead_api::{legacy, quota};
use roadstead_runtime::{Events, ObjectKey, Raw, Resource, Rights, Scope, Shutdown, Watch};
use tokio::time::Instant;

pub(crate) use self::catalog::Catalog;
pub use self::convert::add_quota_object;
use self::kueue::Detector;
pub use self::kueue::is_kueues_webhook;
pub use self::priorities::UnknownPriorityClass;
use crate::subscriber::each;
use crate::{Ledger, observing};

const SUBTREES: Resource = Resource::namespaced(quota::GROUP, "v1alpha1", "quotasubtrees", "QuotaSubtree");
const LEGACY_SUBTREES: Resource = Resource::namespaced(legacy::QUOTA_GROUP, "v1", "quotasubtrees", "QuotaSubtree");

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A pause is at least this many times as long as the hand-over before it.
const PAUSE_FACTOR: u32 = 10;

/// Takes in an object, or its deletion.
type Sight = fn(&mut Catalog, &ObjectKey, Option<&Raw>);

fn sources() -> [(Resource, Sight); 9] {
    [
        (Resource::of::<ClusterQueue>(), Catalog::sight_cluster_queue),
        (Resource::of::<LocalQueue>(), Catalog::sight_local_queue),
        (Resource::of::<Cohort>(), Catalog::sight_cohort),
        (Resource::of::<ResourceFlavor>(), Catalog::sight_flavor),
        (Resource::of::<WorkloadPriorityClass>(), Catalog::sight_workload_class),
        (Resource::PRIORITY_CLASSES, Catalog::sight_pod_class),
        (Resource::LIMIT_RANGES, Catalog::sight_limit_range),
        (SUBTREES, Catalog::sight_subtree),
        (LEGACY_SUBTREES, Catalog::sight_legacy_subtree),
    ]
}

pub(crate) fn rights() -> Rights {
    reading_rights().and(status::rights()).and(kueue::rights())
}

pub(crate) fn reading_rights() -> Rights {
    sources().iter().fold(Rights::new(), |rights, (resource, _)| rights.allow(resource, Rights::READ))
}

pub(crate) fn start(ledger: &Arc<Ledger>, events: Events, shutdown: &Shutdown) {
    let hub = ledger.fleet.hub_watches();
    let is_wanted = |resource: &Resource| ledger.options.planner.quota_trees || resource.kind != SUBTREES.kind;
    let subscribe = |(resource, sight): (Resource, Sight)| {
        let older = ledger.options.observing.and_then(|observing| observing.older_version_of(&resource));
        let (ledger, is_older, resource) = (ledger.clone(), older.is_some(), older.unwrap_or(resource));
        let subscriber = each(move |key, raw| {
            let upgraded = raw.filter(|_| is_older).and_then(observing::upgrade);
            sight(&mut ledger.catalog.write(), key, upgraded.as_ref().or(raw));
            ledger.signals.catalog_changed.notify_one();
        });
        (resource.clone(), hub.subscribe(Scope::all(resource), subscriber))
    };
    let watches: Vec<_> = sources().into_iter().filter(|(resource, _)| is_wanted(resource)).map(subscribe).collect();

    let signalled = ledger.clone();
    let detect = || Detector::watch(hub, move |_| signalled.signals.catalog_changed.notify_one());
    // One that writes nothing cannot fight with Kueue.
    let (detector, signs) = ledger.options.observing.is_none().then(detect).unzip();
    let all = watches.iter().map(|(_, watch)| watch.clone()).chain(signs.into_iter().flatten()).collect();
    shutdown.spawn_cancellable(hand_over(ledger.clone(), detector, all));
    shutdown.spawn_cancellable(status::write_while_leader(ledger.clone(), events, watches));
}

async fn hand_over(ledger: Arc<Ledger>, detector: Option<Detector>, watches: Vec<Watch>) {
    for watch in &watches {
        watch.synced().await;
    }
    loop {
        let started = Instant::now();
        let evidence = detector.as_ref().and_then(|detector| detector.evidence(Timestamp::now()));
        match (&evidence, ledger.kueue_is_installed()) {
            (Some(evidence), false) => tracing::warn!(
                "Kueue is installed ({}), so its queues and the jobs that name them are left to it",
                evidence.cause
            ),
            (None, true) => tracing::info!("Kueue is gone, so its queues are served from now on"),
            _ => {}
        }

        let (revision, config, news) = {
            let mut catalog = ledger.catalog.write();
            catalog.set_kueue_installed(evidence.is_some());
            let config = catalog.is_ahead_of_planner().then(|| catalog.config());
            (catalog.revision, config, std::mem::take(&mut catalog.news))
        };
        let is_idle = config.is_none() && news.is_empty();
        if let Some(config) = config {
            ledger.change(|planner| planner.set_quota(config));
            ledger.catalog.write().applied = revision;
        }
        ledger.tell(|tenant| news.iter().for_each(|change| tenant.changed(change)));
        let _ = ledger.signals.quota_loaded.set(());
        ledger.signals.quota_applied.notify_one();
        ledger.signals.queues_changed.notify_one();

        if !is_idle {
            tokio::time::sleep(SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
        }
        let changed = ledger.signals.catalog_changed.notified();
        match evidence.and_then(|evidence| evidence.lasts) {
            Some(lasts) => drop(tokio::time::timeout(lasts, changed).await),
            None => changed.await,
        }
    }
}
