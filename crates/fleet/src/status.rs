//! What the leader writes on MemberClusters: their status, and the finalizer that holds one while work is left there.
//!
//! The finalizer is added at first contact, and a member takes no work before it has it. So a MemberCluster without
//! one never had work, and may go at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use roadstead_api::names::{READY_CONDITION, WITHDRAW_FINALIZER};
use roadstead_api::roadstead::MemberClusterStatus;
use roadstead_api::{MemberCluster, Quantities, set_condition};
use roadstead_planner::{Resources, quantity};
use roadstead_runtime::{ApiError, ObjectKey, Raw, Resource, Shutdown, Urgency};
use serde_json::json;

use crate::cluster::{Cluster, State, Stock};
use crate::problem::Problem;
use crate::{Fleet, IDENTITY_KEY, hold};

/// The last anchors of a leaving member are checked by a call to it, so one slow member must not hold the only worker.
const WORKERS: usize = 4;
const RELEASE_POLL: Duration = Duration::from_secs(1);

/// Observers do not say when their last work has left a member, so they are asked.
const LEAVING_POLL: Duration = Duration::from_millis(500);

pub(crate) async fn write_while_leader(fleet: Arc<Fleet>, shutdown: Shutdown) {
    fleet.fence().opened().await;
    let handler = |name: String| {
        let fleet = fleet.clone();
        async move {
            let is_leaving = fleet.cluster(&name).is_some_and(|cluster| cluster.is_leaving());
            match reconcile(&fleet, &name).await {
                // The watch will bring the newer version, and with it another turn.
                Err(error) if error.is_conflict() || error.is_not_found() => Ok(None),
                outcome => outcome
                    .map(|()| is_leaving.then_some(LEAVING_POLL))
                    .with_context(|| format!("cannot update MemberCluster `{name}`")),
            }
        }
    };
    fleet.to_write.run(WORKERS, &shutdown, handler).await;
}

async fn reconcile(fleet: &Fleet, name: &str) -> Result<(), ApiError> {
    let (resource, key) = (Resource::of::<MemberCluster>(), ObjectKey::cluster(name));
    let (Some(object), Some(seat)) = (fleet.objects.get(&key), fleet.seat(name)) else { return Ok(()) };
    let assume = |written: Raw| fleet.objects_watch.get().into_iter().for_each(|watch| watch.assume(&written));
    let cluster = seat.cluster();

    let mut finalizers = object.metadata.finalizers.clone().unwrap_or_default();
    let is_guarded = finalizers.iter().any(|name| name == WITHDRAW_FINALIZER);
    let needs_guard = match (seat.is_static() || cluster.is_hub(), &object.metadata.deletion_timestamp) {
        (true, _) => false,
        (false, None) => is_guarded || cluster.link.is_some(),
        (false, Some(_)) => is_guarded && !has_no_work(fleet, &cluster).await?,
    };
    let recorded = object.metadata.annotations.as_ref().and_then(|annotations| annotations.get(IDENTITY_KEY));
    let identity = cluster.link.as_ref().filter(|_| needs_guard).map(|link| &link.identity).or(recorded);
    if (needs_guard, identity) != (is_guarded, recorded) {
        finalizers.retain(|name| name != WITHDRAW_FINALIZER);
        finalizers.extend(needs_guard.then(|| WITHDRAW_FINALIZER.to_owned()));
        let patch = json!({"metadata": {
            "resourceVersion": object.metadata.resource_version,
            "finalizers": finalizers,
            "annotations": {IDENTITY_KEY: identity},
        }});
        assume(fleet.hub_connection().merge_patch(&resource, &key, patch).await?);
        return Ok(());
    }

    let mut state = cluster.state.read().clone();
    if seat.is_static() {
        state = State::new(state.settings);
        state.fail(Problem::NameTaken);
    }
    let status = status_of(&object, &state, cluster.anchors().len(), Timestamp::now());
    if status.is_some() && status != object.status {
        let object = MemberCluster { status, ..MemberCluster::clone(&object) };
        assume(fleet.hub_connection().background().replace_status(&resource, &key, object).await?);
    }
    Ok(())
}

async fn has_no_work(fleet: &Fleet, cluster: &Cluster) -> Result<bool, ApiError> {
    let problem = cluster.state.read().outage.as_ref().map(|outage| outage.problem.clone());
    match (problem, cluster.anchor_index()) {
        // It is a copy of another MemberCluster, finalizer and all, and the work is that one's.
        (Some(Problem::Duplicate(first)), _) => {
            Ok(fleet.cluster(&first).is_some_and(|first| first.settings().identity == cluster.settings().identity))
        }
        (None, Some(anchors)) if cluster.is_leaving() && !fleet.has_work_on(cluster.name()) => {
            Ok(anchors.are_gone_for_good().await? && holds_nothing(fleet, cluster).await?)
        }
        _ => Ok(false),
    }
}

/// The ledger lets go of a leaving member's reserved room, but says nothing when it has.
async fn holds_nothing(fleet: &Fleet, cluster: &Cluster) -> Result<bool, ApiError> {
    let Some(member) = cluster.connection() else { return Ok(false) };
    let is_released = hold::is_released(member, fleet.hub_id()).await?;
    if !is_released {
        fleet.to_write.add_after(cluster.name().to_string(), RELEASE_POLL, Urgency::Routine);
    }
    Ok(is_released)
}

/// `None` while too little is known, so that a restart does not make every member look lost for a moment.
fn status_of(object: &MemberCluster, state: &State, anchors: usize, now: Timestamp) -> Option<MemberClusterStatus> {
    let problem = state.outage.as_ref().map(|outage| outage.problem.clone());
    let problem = problem.or_else(|| state.settings.fault.clone().map(Problem::InvalidSettings));
    let name = object.metadata.name.as_deref().unwrap_or_default();
    let (is_ready, reason, message) = match (problem, &state.stock) {
        (Some(Problem::Connecting), _) => return None,
        (Some(problem), _) if state.settings.is_leaving && state.outage.is_some() => {
            let force = format!("`roadstead cluster remove {name} --force` leaves its work behind instead");
            (false, "Leaving", format!("Removal waits for the cluster to answer; {force}. {problem}"))
        }
        _ if state.settings.is_leaving => {
            (false, "Leaving", format!("Removal waits for jobs to be withdrawn from the cluster: {anchors} to go"))
        }
        (Some(problem), _) => (false, problem.reason(), problem.to_string()),
        (None, Some(Stock::Loading)) => return None,
        (None, Some(Stock::Unreadable(cause))) => (false, "InventoryUnreadable", cause.clone()),
        (None, _) if state.settings.unschedulable => {
            (true, "Unschedulable", "It answers, but is set to take no new jobs".to_owned())
        }
        (None, _) => (true, "Connected", "It answers, and can take jobs".to_owned()),
    };

    // What was last known stays, so an outage does not hide how large the lost cluster is.
    let mut status = object.status.clone().unwrap_or_default();
    let ready = Condition {
        type_: READY_CONDITION.to_owned(),
        status: if is_ready { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: object.metadata.generation,
        last_transition_time: Time(now),
    };
    set_condition(&mut status.conditions, ready);
    status.version = state.version.clone().or(status.version);
    if let Some(Stock::Known(usage)) = &state.stock {
        status.nodes = Some(usage.nodes.try_into().unwrap_or(i32::MAX));
        (status.capacity, status.used) = (quantities(&usage.capacity), quantities(&usage.used));
    }
    Some(status)
}

fn quantities(resources: &Resources) -> Quantities {
    resources.iter().map(|(name, amount)| (name.to_owned(), quantity::format(name, amount).into())).collect()
}

#[cfg(test)]
mod tests {
    use roadstead_planner::ClusterUsage;

    use super::*;
    use crate::Settings;

    fn state(settings: Settings, problem: Option<Problem>, stock: Option<Stock>) -> State {
        let mut state = State { stock, ..State::new(Arc::new(settings)) };
        problem.into_iter().for_each(|problem| state.fail(problem));
        state
    }

    fn rejected() -> Option<Problem> {
        Some(Problem::Unauthorized("east:6443".to_owned()))
    }

    #[test]
    fn the_ready_condition_gives_the_most_pressing_cause() {
        let plain = Settings::default;
        let leaving = || Settings { is_leaving: true, ..plain() };
        let faulty = Settings { fault: Some("`spec.elastic`".to_owned()), ..plain() };
        let cases = [
            (state(plain(), Some(Problem::Connecting), None), None),
            (state(plain(), None, Some(Stock::Loading)), None),
            (state(plain(), None, None), Some(("True", "Connected", "can take jobs"))),
            (state(Settings { unschedulable: true, ..plain() }, None, None), Some(("True", "Unschedulable", "no new"))),
            (state(plain(), rejected(), Some(Stock::Loading)), Some(("False", "Unauthorized", "cluster add"))),
            (state(faulty, None, None), Some(("False", "InvalidSettings", "`spec.elastic`"))),
            (state(plain(), None, Some(Stock::Unreadable("no".into()))), Some(("False", "InventoryUnreadable", "no"))),
            (state(leaving(), None, None), Some(("False", "Leaving", "3 to go"))),
            (state(leaving(), rejected(), None), Some(("False", "Leaving", "remove east --force"))),
        ];
        let object = MemberCluster::new("east", Default::default());
        for (state, expected) in cases {
            let ready = status_of(&object, &state, 3, Timestamp::UNIX_EPOCH).map(|it| it.conditions[0].clone());
            assert_eq!(ready.as_ref().map(|it| (&*it.status, &*it.reason)), expected.map(|it| (it.0, it.1)));
            assert!(
                ready.iter().zip(expected).all(|(ready, expected)| ready.message.contains(expected.2)),
                "{ready:?}"
            );
        }
    }

    #[test]
    fn an_unchanged_cluster_has_an_unchanged_status_and_a_lost_one_keeps_its_size() {
        let usage = ClusterUsage { nodes: 2, capacity: [("cpu", 8000)].into_iter().collect(), ..Default::default() };
        let healthy = state(Settings::default(), None, Some(Stock::Known(usage)));
        let mut object = MemberCluster::new("east", Default::default());
        object.status = status_of(&object, &healthy, 0, Timestamp::UNIX_EPOCH);
        assert_eq!(status_of(&object, &healthy, 0, Timestamp::MAX), object.status);

        let lost = status_of(&object, &state(Settings::default(), rejected(), None), 0, Timestamp::MAX).unwrap();
        assert_eq!((lost.nodes, lost.capacity["cpu"].as_str()), (Some(2), "8"));
        assert_eq!(lost.conditions[0].last_transition_time.0, Timestamp::MAX);
    }
}
