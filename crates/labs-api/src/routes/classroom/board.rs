//! A class as its organiser watches it. A keepalive changes nothing here, so it wakes no page.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, SESSION_LABEL};
use roadstead_api::hobbyfarm::{Progress, ScheduledEvent, time};
use roadstead_labs_core::{Meta as _, Records, machines, report, sessions};
use schemars::JsonSchema;
use serde::Serialize;

use super::home::{Window, is_completed, window};
use super::live::{Live, Seen, once_changed};
use super::session::{SessionState, standing};
use crate::routes::events::{EventView, view};
use crate::routes::find;
use crate::routes::scenarios::decoded;
use crate::server::*;

const PACE: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
pub struct Board {
    event: EventView,
    /// The window that is open or next.
    window: Option<Window>,
    /// The titles of the scenarios that learners are on, by id.
    titles: BTreeMap<String, String>,
    machines: MachineCounts,
    /// One for each session, and one for each learner who has none, in order of user.
    seats: Vec<Seat>,
}

#[derive(Default, Serialize, JsonSchema)]
struct MachineCounts {
    free: usize,
    in_use: usize,
    starting: usize,
    failed: usize,
}

#[derive(Serialize, JsonSchema)]
struct Seat {
    user: String,
    /// Empty if the account is gone.
    email: String,
    /// What they are on, or were last on.
    work: Option<Work>,
    session: Option<Sitting>,
}

#[derive(Serialize, JsonSchema)]
struct Work {
    scenario: String,
    /// From 0.
    step: i64,
    steps: i64,
    is_completed: bool,
    /// When they came to that step, or left.
    since: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Sitting {
    id: String,
    state: SessionState,
    place_in_line: u32,
    message: String,
    /// Their ids, by the names that the text calls them.
    machines: BTreeMap<String, String>,
}

pub async fn get(call: Call, Query(seen): Query<Seen>) -> Result<Content<Live<Board>>> {
    let records = &call.records;
    find(&records.events, call.id()).await?;
    let view = |now| match records.events.get(call.id()) {
        Some(event) => Ok(board(records, &event, now)),
        None => Err(Refusal::missing("ScheduledEvent", call.id())),
    };
    once_changed(records, seen, PACE, view).await
}

fn board(records: &Records, event: &ScheduledEvent, now: Timestamp) -> Board {
    let mut learners: BTreeMap<String, Vec<Arc<Progress>>> =
        report::roster(records, event).iter().map(|user| (user.name().to_owned(), Vec::new())).collect();
    for progress in records.progress.labelled(EVENT_LABEL, event.name()) {
        learners.entry(progress.spec.user.clone()).or_default().push(progress);
    }
    let seats: Vec<_> = learners.iter().flat_map(|(user, progress)| seats(records, user, progress, now)).collect();

    let mut titles = BTreeMap::new();
    for Work { scenario, .. } in seats.iter().filter_map(|seat| seat.work.as_ref()) {
        let title = || records.scenarios.get(scenario).map_or_else(|| scenario.clone(), |it| decoded(&it.spec.name));
        titles.entry(scenario.clone()).or_insert_with(title);
    }
    let mut counts = MachineCounts::default();
    for machine in records.machines.labelled(EVENT_LABEL, event.name()) {
        match () {
            () if !machine.status.failure.is_empty() => counts.failed += 1,
            () if !machines::is_sound(&machine) => {}
            () if !machine.spec.vm_claim_id.is_empty() => counts.in_use += 1,
            () if machines::is_running(&machine) => counts.free += 1,
            () => counts.starting += 1,
        }
    }
    Board { event: view(event), window: window(event, now), titles, machines: counts, seats }
}

fn seats(records: &Records, user: &str, progress: &[Arc<Progress>], now: Timestamp) -> Vec<Seat> {
    let email = records.users.get(user).map(|it| it.spec.email.clone()).unwrap_or_default();
    let seat = |progress: Option<&Arc<Progress>>, session| Seat {
        user: user.to_owned(),
        email: email.clone(),
        work: progress.map(|progress| work(progress)),
        session,
    };
    let open = progress.iter().filter(|progress| sessions::is_open(progress));
    let live: Vec<_> = open.filter_map(|it| Some(seat(Some(it), Some(sitting(records, it, now)?)))).collect();
    if live.is_empty() {
        return vec![seat(progress.iter().max_by_key(|it| time::parse(&it.spec.last_update).ok()), None)];
    }
    live
}

fn work(progress: &Progress) -> Work {
    Work {
        scenario: progress.spec.scenario.clone(),
        step: progress.spec.current_step,
        steps: progress.spec.total_step,
        is_completed: is_completed(progress),
        since: time::parse(&progress.spec.last_update).ok().map(|time| time.to_string()),
    }
}

fn sitting(records: &Records, progress: &Progress, now: Timestamp) -> Option<Sitting> {
    let session = records.sessions.get(progress.label(SESSION_LABEL))?;
    let standing = Some(standing(records, &session, now)).filter(|it| it.state != SessionState::Over)?;
    Some(Sitting {
        id: session.name().to_owned(),
        state: standing.state,
        place_in_line: standing.place_in_line,
        message: standing.message,
        machines: standing.machines.into_iter().map(|(name, machine)| (name, machine.name().to_owned())).collect(),
    })
}
