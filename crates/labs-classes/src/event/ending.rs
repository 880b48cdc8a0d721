//! What goes when a class ends, and when its event does.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{ACCESS_CODE_LABEL, EVENT_LABEL, SESSION_LABEL};
use roadstead_api::hobbyfarm::{Session, VirtualMachineClaim};
use roadstead_labs_core::sessions::{self, Change};
use roadstead_labs_core::{Kind, Meta as _, Records, Table};
use roadstead_runtime::ApiError;

use super::{hide_code, reservations_of};
use crate::controller::{Controller, Outcome, each};

/// Those that go on. HobbyFarm's sessions name no event, and are found through their codes and claims.
fn live_sessions(records: &Records, event: &str, now: Timestamp) -> Vec<Arc<Session>> {
    let (codes, claims) =
        (records.access_codes.labelled(EVENT_LABEL, event), records.claims.labelled(EVENT_LABEL, event));
    let by_code = codes.iter().flat_map(|code| records.sessions.labelled(ACCESS_CODE_LABEL, code.name()));
    let by_claim = claims.iter().filter_map(|claim| records.sessions.get(claim.label(SESSION_LABEL)));
    let unlabelled = by_code.chain(by_claim).filter(|session| session.label(EVENT_LABEL).is_empty());
    let all = records.sessions.labelled(EVENT_LABEL, event).into_iter().chain(unlabelled);
    let live = all.filter(|session| sessions::is_live(records, session, now));
    live.map(|session| (session.name().to_owned(), session)).collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(super) async fn end_sessions(records: &Records, event: &str, now: Timestamp) -> Result<(), ApiError> {
    let live = live_sessions(records, event, now);
    each(live.iter().map(|session| sessions::change(records, session, Change::End, now))).await
}

/// Those that were made by hand, which no session's end would take along.
fn loose_claims(records: &Records, event: &str) -> Vec<Arc<VirtualMachineClaim>> {
    let mut claims = records.claims.labelled(EVENT_LABEL, event);
    claims.retain(|claim| claim.label(SESSION_LABEL).is_empty() && !claim.status.tainted);
    claims
}

pub(super) async fn end_loose_claims(records: &Records, event: &str) -> Result<(), ApiError> {
    let claims = loose_claims(records, event);
    each(claims.iter().map(|claim| records.claims.update_status(claim, |it| it.status.tainted = true))).await
}

/// Clears up after an event that is not in the cache, or is being deleted.
pub(super) async fn sweep(controller: &Controller, name: &str) -> Outcome {
    let (records, now) = (&controller.records, Timestamp::now());
    let was_deleted = controller.event_memory.lock().was_deleted(name);
    // Progress cannot be made again. If its event was not seen to go, it is from before our time, or is being restored.
    let progress = if was_deleted { records.progress.labelled(EVENT_LABEL, name) } else { Vec::new() };
    let configurations = records.bind_configurations.labelled(EVENT_LABEL, name);
    let (sets, codes) = (records.sets.labelled(EVENT_LABEL, name), records.access_codes.labelled(EVENT_LABEL, name));
    let reservations = reservations_of(records, name);

    let left = progress.len() + configurations.len() + sets.len() + codes.len() + reservations.len();
    let has_work = left > 0 || !live_sessions(records, name, now).is_empty() || !loose_claims(records, name).is_empty();
    if has_work && records.events.fresh(name).await?.is_none_or(|event| event.is_deleting()) {
        // The sources go first, so that no machine is made for a learner who is about to leave.
        delete_all(&records.bind_configurations, &configurations).await?;
        delete_all(&records.sets, &sets).await?;
        end_sessions(records, name, now).await?;
        end_loose_claims(records, name).await?;
        delete_all(&records.reservations, &reservations).await?;
        delete_all(&records.access_codes, &codes).await.map_err(hide_code)?;
        delete_all(&records.progress, &progress).await?;
    }
    controller.event_memory.lock().forget(name, was_deleted);
    Ok(None)
}

async fn delete_all<K: Kind>(table: &Table<K>, objects: &[Arc<K>]) -> Result<(), ApiError> {
    each(objects.iter().filter(|it| !it.is_deleting()).map(|it| table.delete(it))).await
}
