//! Writes the status of queues and cohorts, and reports what is wrong with QuotaSubtrees as Events.
//!
//! Admissions compete with these writes for the API server. So they go one at a time on the background lane, in rounds
//! that write each object at most once and only if it differs, and a round that was slow is followed by a long pause.
//! Only an object that is new or edited is answered at once, since somebody is waiting to see whether it is sound.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use roadstead_api::kueue::{self, FairSharingStatus, FlavorUsage, ResourceUsage};
use roadstead_api::names::ACTIVE_CONDITION;
use roadstead_api::set_condition;
use roadstead_planner::{QueueName, QueueStatus, quantity};
use roadstead_runtime::{ApiError, Connection, Events, ObjectKey, Resource, Rights, Watch};
use serde::Deserialize as _;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Ledger;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pause is this many times as long as the round before it.
const PAUSE_FACTOR: u32 = 4;

/// An object that has a status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reporter {
    ClusterQueue(ObjectKey),
    LocalQueue(ObjectKey),
    Cohort(ObjectKey),
}

impl Reporter {
    fn of(queue: QueueName) -> Option<Self> {
        match queue {
            QueueName::BuiltIn => None,
            QueueName::Cluster(name) => Some(Self::ClusterQueue(ObjectKey::cluster(name))),
            QueueName::Local { namespace, name } => Some(Self::LocalQueue(ObjectKey::new(namespace, name))),
        }
    }

    fn address(&self) -> (Resource, &ObjectKey) {
        match self {
            Self::ClusterQueue(key) => (Resource::of::<kueue::ClusterQueue>(), key),
            Self::LocalQueue(key) => (Resource::of::<kueue::LocalQueue>(), key),
            Self::Cohort(key) => (Resource::of::<kueue::Cohort>(), key),
        }
    }
}

/// What a status is compared with, and written over.
#[derive(Clone, Default)]
pub(super) struct Stored {
    resource_version: String,
    generation: Option<i64>,
    /// A Cohort's has only `fair_sharing`.
    status: kueue::QueueStatus,
    /// The catalog's revision when its spec last changed. The planner can speak for it once that is applied.
    pub(super) revision: u64,
}

impl Stored {
    pub(super) fn of(object: &Value, revision: u64) -> Self {
        Self {
            resource_version: object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned(),
            generation: object["metadata"]["generation"].as_i64(),
            status: kueue::QueueStatus::deserialize(&object["status"]).unwrap_or_default(),
            revision,
        }
    }
}

pub(super) fn rights() -> Rights {
    Rights::new().allow_group(
        kueue::GROUP,
        &["clusterqueues/status", "localqueues/status", "cohorts/status"],
        &["patch"],
    )
}

pub(super) async fn write_while_leader(ledger: Arc<Ledger>, events: Events, watches: Vec<(Resource, Watch)>) {
    ledger.leading().await;
    tokio::join!(answer_edits(&ledger, &watches), write_in_rounds(&ledger, &events, &watches));
}

async fn answer_edits(ledger: &Ledger, watches: &[(Resource, Watch)]) {
    let next = || {
        let catalog = ledger.catalog.read();
        let is_applied = |it: &&Reporter| catalog.stored.get(it).is_some_and(|it| it.revision <= catalog.applied);
        catalog.edited.iter().find(is_applied).cloned()
    };
    loop {
        while let Some(reporter) = next() {
            // The next round looks at it again, and so retries and reports a failure.
            let _ = write(ledger, ledger.fleet.hub_connection(), &reporter, watches).await;
            let mut catalog = ledger.catalog.write();
            catalog.edited.remove(&reporter);
            catalog.to_report.insert(reporter);
            ledger.signals.queues_changed.notify_one();
        }
        ledger.signals.quota_applied.notified().await;
    }
}

async fn write_in_rounds(ledger: &Ledger, events: &Events, watches: &[(Resource, Watch)]) {
    let hub = ledger.fleet.hub_connection().background();
    let (mut reported, mut reported_at) = (BTreeSet::new(), 0);
    loop {
        let started = Instant::now();
        let applied = ledger.catalog.read().applied;
        if std::mem::replace(&mut reported_at, applied) != applied {
            reported = report_subtrees(ledger, events, &reported);
        }

        let mut failure = None;
        for reporter in due(ledger) {
            match write(ledger, &hub, &reporter, watches).await {
                // The watch will bring the newer version, which is then due.
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => {
                    ledger.catalog.write().to_report.insert(reporter.clone());
                    failure = Some((reporter, error));
                }
                Ok(()) => {}
            }
        }
        let mut pause = (started.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if let Some((reporter, error)) = failure {
            let (resource, key) = reporter.address();
            tracing::warn!("cannot write the status of {} `{key}`: {error}", resource.kind);
            pause = pause.max(5 * SHORTEST_PAUSE);
            ledger.signals.queues_changed.notify_one();
        }
        tokio::time::sleep(pause).await;
        ledger.signals.queues_changed.notified().await;
    }
}

/// Records an Event for each problem that is not among `reported`, and returns all the present ones.
fn report_subtrees(
    ledger: &Ledger,
    events: &Events,
    reported: &BTreeSet<(ObjectKey, String)>,
) -> BTreeSet<(ObjectKey, String)> {
    let in_trees: Vec<_> = ledger.read(|planner| {
        let problems = planner.subtree_problems().iter();
        problems.map(|problem| (ObjectKey::new(&problem.namespace, &problem.name), problem.message.clone())).collect()
    });
    let problems = ledger.catalog.read().subtree_problems(&in_trees);
    let mut present = BTreeSet::new();
    for (key, object, message) in problems {
        let problem = (key, message);
        if !reported.contains(&problem) {
            tracing::warn!("QuotaSubtree `{}`: {}", problem.0, problem.1);
            events.warning(&object, "InvalidQuotaSubtree", &problem.1);
        }
        present.insert(problem);
    }
    present
}

fn due(ledger: &Ledger) -> BTreeSet<Reporter> {
    let changed = ledger.read(|planner| planner.take_changed_queues());
    let mut catalog = ledger.catalog.write();
    let mut due = std::mem::take(&mut catalog.to_report);
    if !changed.is_empty() {
        due.extend(catalog.stored.range(Reporter::Cohort(ObjectKey::default())..).map(|(cohort, _)| cohort.clone()));
    }
    due.extend(changed.into_iter().filter_map(Reporter::of));
    due.retain(|reporter| !catalog.edited.contains(reporter));
    due
}

async fn write(
    ledger: &Ledger,
    hub: &Connection,
    reporter: &Reporter,
    watches: &[(Resource, Watch)],
) -> Result<(), ApiError> {
    let stored = {
        let mut catalog = ledger.catalog.write();
        let stored = catalog.stored.get(reporter).filter(|_| !catalog.kueue_is_installed).cloned();
        let Some(stored) = stored else { return Ok(()) };
        if stored.revision > catalog.applied {
            catalog.to_report.insert(reporter.clone());
            return Ok(());
        }
        stored
    };
    let of_queue = |name: QueueName| {
        let status = ledger.read(|planner| planner.queue_status(&name))?;
        queue_patch(&stored, &status, &name, Timestamp::now())
    };
    let patch = match reporter {
        Reporter::ClusterQueue(key) => of_queue(QueueName::Cluster(key.name.clone())),
        Reporter::LocalQueue(key) => {
            of_queue(QueueName::Local { namespace: key.namespace.clone(), name: key.name.clone() })
        }
        Reporter::Cohort(key) => {
            let share = fair_sharing(ledger.read(|planner| planner.cohort_share(&key.name)));
            (share != stored.status.fair_sharing).then(|| json!({"fairSharing": share}))
        }
    };
    let Some(status) = patch else { return Ok(()) };

    let (resource, key) = reporter.address();
    let patch = json!({"metadata": {"resourceVersion": stored.resource_version}, "status": status});
    let written = hub.merge_patch_status(&resource, key, patch).await?;
    watches.iter().filter(|(watched, _)| *watched == resource).for_each(|(_, watch)| watch.assume(&written));
    Ok(())
}

/// The merge patch that brings a queue's status up to date, unless it is.
fn queue_patch(stored: &Stored, queue: &QueueStatus, name: &QueueName, now: Timestamp) -> Option<Value> {
    let is_cluster_queue = matches!(name, QueueName::Cluster(_));
    let (is_active, reason, message) = match &queue.inactive {
        None => ("True", "Ready", "Can admit new workloads".to_owned()),
        Some(cause) => ("False", cause.code(), format!("Cannot admit new workloads: {cause}")),
    };
    let mut conditions = stored.status.conditions.clone();
    let active = Condition {
        type_: ACTIVE_CONDITION.to_owned(),
        status: is_active.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: stored.generation,
        last_transition_time: Time(now),
    };
    set_condition(&mut conditions, active);

    let mut flavors: Vec<FlavorUsage> = Vec::new();
    for usage in &queue.usage {
        let amount = |amount| quantity::format(&usage.resource, amount).into();
        let borrowed = is_cluster_queue.then(|| amount(usage.borrowed));
        let resource = ResourceUsage { name: usage.resource.clone(), total: amount(usage.used), borrowed };
        let name = usage.flavor.clone().unwrap_or_default();
        match flavors.iter_mut().find(|flavor| flavor.name == name) {
            // Both lists are keyed by name, and a queue that is inactive for covering a resource twice must say so.
            Some(flavor) if flavor.resources.iter().any(|listed| listed.name == resource.name) => {}
            Some(flavor) => flavor.resources.push(resource),
            None => flavors.push(FlavorUsage { name, resources: vec![resource] }),
        }
    }

    // With no admission checks, to reserve quota is to be admitted.
    let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let status = kueue::QueueStatus {
        conditions,
        pending_workloads: count(queue.pending),
        reserving_workloads: count(queue.admitted),
        admitted_workloads: count(queue.admitted),
        flavors_reservation: flavors.clone(),
        flavors_usage: flavors,
        fair_sharing: fair_sharing(queue.weighted_share.filter(|_| is_cluster_queue)),
    };
    (status != stored.status).then(|| {
        let mut patch = json!(status);
        // A merge patch leaves alone what it does not mention, and indexing writes `null` for what is absent.
        for field in ["flavorsReservation", "flavorsUsage", "fairSharing"] {
            patch[field] = patch[field].take();
        }
        patch
    })
}

fn fair_sharing(share: Option<u64>) -> Option<FairSharingStatus> {
    share.map(|share| FairSharingStatus { weighted_share: share.try_into().unwrap_or(i64::MAX) })
}

#[cfg(test)]
mod tests {
    use roadstead_planner::{Inactive, QuotaUsage};

    use super::*;

    fn busy() -> QueueStatus {
        let usage = |resource: &str, used, borrowed| QuotaUsage {
            flavor: Some("any".to_owned()),
            resource: resource.to_owned(),
            used,
            borrowed,
            ..QuotaUsage::default()
        };
        let usage = vec![usage("cpu", 1500, 500), usage("memory", 1 << 30, 0)];
        QueueStatus { inactive: None, pending: 3, admitted: 2, usage, weighted_share: Some(250) }
    }

    fn patch(stored: &Stored, queue: &QueueStatus, now: Timestamp) -> Option<Value> {
        queue_patch(stored, queue, &QueueName::Cluster("q".to_owned()), now)
    }

    #[test]
    fn a_cluster_queue_shows_its_borrowing_and_a_local_queue_does_not() {
        let status = patch(&Stored::default(), &busy(), Timestamp::UNIX_EPOCH).unwrap();
        let resources = json!([
            {"name": "cpu", "total": "1500m", "borrowed": "500m"},
            {"name": "memory", "total": "1Gi", "borrowed": "0"},
        ]);
        assert_eq!(status["flavorsUsage"], json!([{"name": "any", "resources": resources}]));
        assert_eq!((&status["pendingWorkloads"], &status["fairSharing"]["weightedShare"]), (&json!(3), &json!(250)));

        let local = QueueName::Local { namespace: "team".to_owned(), name: "q".to_owned() };
        let status = queue_patch(&Stored::default(), &busy(), &local, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(status["flavorsUsage"][0]["resources"][0], json!({"name": "cpu", "total": "1500m"}));
    }

    #[test]
    fn only_a_change_is_written_and_what_has_gone_is_cleared() {
        let written = patch(&Stored::default(), &busy(), Timestamp::UNIX_EPOCH);
        let stored = Stored::of(&json!({"status": written}), 0);
        let later = Timestamp::from_second(60).unwrap();
        assert_eq!(patch(&stored, &busy(), later), None);

        let broken =
            QueueStatus { inactive: Some(Inactive::FlavorMissing("any".to_owned())), ..QueueStatus::default() };
        let status = patch(&stored, &broken, later).unwrap();
        assert_eq!(status["conditions"][0]["reason"], "FlavorNotFound");
        assert_eq!([status.get("flavorsUsage"), status.get("fairSharing")], [Some(&Value::Null); 2]);
    }
}
