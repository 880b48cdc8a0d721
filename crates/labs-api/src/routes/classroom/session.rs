//! A session as its page shows it: what it waits for, or its machines.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{ACCESS_CODE_LABEL, EVENT_LABEL};
use roadstead_api::hobbyfarm::{Session, VirtualMachine, VirtualMachineClaim, time};
use roadstead_labs_core::events::{self, Moment};
use roadstead_labs_core::sessions::{self, Terms};
use roadstead_labs_core::{Meta as _, Records, catalog, codes, machines};
use schemars::JsonSchema;
use serde::Serialize;

use super::live::{Live, Seen, once_changed};
use crate::routes::find;
use crate::routes::machines::{MachineView, view as machine_view};
use crate::server::*;

const PACE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    /// In line for machines.
    Waiting,
    /// Its machines are on their way.
    Starting,
    /// It cannot have machines as things are.
    Failed,
    Ready,
    Paused,
    Over,
}

/// Where a session stands with its machines.
pub struct Standing {
    pub state: SessionState,
    /// 0 unless it waits.
    pub place_in_line: u32,
    pub message: String,
    /// By the names that the text calls them.
    pub machines: Vec<(String, Arc<VirtualMachine>)>,
}

pub fn standing(records: &Records, session: &Session, now: Timestamp) -> Standing {
    let claims = session.spec.vm_claim.iter().filter_map(|name| records.claims.get(name));
    let claims: Vec<_> = claims.map(|claim| machines::current(records, &claim)).collect();
    let wanted = claims.iter().flat_map(|claim| &claim.spec.vm);
    let held = wanted.filter_map(|(name, it)| Some((name.clone(), records.machines.get(&it.vm_id)?)));
    let (state, holdup) = match sessions::status(session, Terms::of(records, session)) {
        _ if !sessions::is_live(records, session, now) => (SessionState::Over, None),
        status if status.paused => (SessionState::Paused, None),
        _ => by_claims(&claims, session.spec.vm_claim.len()),
    };
    Standing {
        state,
        place_in_line: holdup.map_or(0, |claim| claim.status.place_in_line),
        message: holdup.map(|claim| claim.status.message.clone()).unwrap_or_default(),
        machines: held.collect(),
    }
}

/// The worst of the claims decides, and is returned.
fn by_claims(claims: &[VirtualMachineClaim], expected: usize) -> (SessionState, Option<&VirtualMachineClaim>) {
    let unready = claims.iter().filter(|claim| !claim.status.ready);
    match unready.max_by_key(|claim| (claim.status.error, claim.status.place_in_line)) {
        Some(claim) if claim.status.error => (SessionState::Failed, Some(claim)),
        Some(claim) if claim.status.place_in_line > 0 => (SessionState::Waiting, Some(claim)),
        None if claims.len() == expected => (SessionState::Ready, None),
        claim => (SessionState::Starting, claim),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SessionPage {
    id: String,
    state: SessionState,
    /// From 1 while it waits. Behind the first four it is exact to within a quarter.
    place_in_line: u32,
    /// What it waits for.
    message: String,
    /// Whether it is the caller's.
    is_own: bool,
    /// Empty unless the caller may read it.
    email: String,
    event: String,
    /// The code by which the caller is in that class, if the session is theirs and the code is live.
    access_code: Option<String>,
    scenario: String,
    course: String,
    /// What follows the scenario in the course.
    next_scenario: Option<String>,
    /// Whether the machines go on to that.
    keeps_machines: bool,
    /// Where the learner is, and the furthest that they have been, from 0.
    step: i64,
    furthest_step: i64,
    /// How long it lasts without a keepalive.
    keepalive_seconds: u64,
    /// How long a pause lasts, if there may be one.
    pause_seconds: Option<u64>,
    paused_until: Option<String>,
    /// When the class closes, which ends it.
    class_ends: Option<String>,
    /// Empty unless the caller may read them.
    machines: Vec<NamedMachine>,
}

#[derive(Serialize, JsonSchema)]
struct NamedMachine {
    name: String,
    /// What `GET /vm/{id}` gives.
    fields: MachineView,
    /// The template's `webinterfaces`, which is JSON text or empty.
    web_interfaces: String,
}

pub async fn get(call: Call, Query(seen): Query<Seen>) -> Result<Content<Live<SessionPage>>> {
    let first = find(&call.records.sessions, call.id()).await?;
    let view = |now| {
        let same = call.records.sessions.get(call.id()).filter(|session| session.uid() == first.uid());
        let session = same.ok_or_else(|| Refusal::missing("Session", call.id()))?;
        Ok(page(&call, &session, now))
    };
    once_changed(&call.records, seen, PACE, view).await
}

fn page(call: &Call, session: &Session, now: Timestamp) -> SessionPage {
    let (records, spec) = (&call.records, &session.spec);
    let is_own = spec.user == call.user.name();
    let may_get = |resource| is_own || call.permissions().allows(resource, "get");
    let Standing { state, place_in_line, message, mut machines } = standing(records, session, now);
    if !may_get("virtualmachines") {
        machines.clear();
    }
    let named = |(name, machine): (String, Arc<VirtualMachine>)| {
        let template = records.templates.get(&machine.spec.vm_template_id);
        let web_interfaces = template.and_then(|it| it.spec.config_map.get("webinterfaces").cloned());
        NamedMachine { name, fields: machine_view(call, &machine), web_interfaces: web_interfaces.unwrap_or_default() }
    };

    let code = records.access_codes.get(session.label(ACCESS_CODE_LABEL));
    let event = code.as_ref().map_or(session.label(EVENT_LABEL), |code| code.label(EVENT_LABEL));
    let schedule = records.events.get(event).and_then(|it| events::schedule(&events::spec_in_force(&it)).ok());
    let course = records.courses.get(&spec.course).map(|course| catalog::scenarios_of(records, &course));
    let progress = sessions::open_progress(records, session.name());
    let progress = progress.iter().find(|it| it.spec.scenario == spec.scenario);
    let terms = Terms::of(records, session);
    let grants = if is_own { codes::grants(records, &call.user, now) } else { Vec::new() };
    let grant = grants.into_iter().find(|grant| grant.code.name() == session.label(ACCESS_CODE_LABEL));
    SessionPage {
        id: session.name().to_owned(),
        state,
        place_in_line,
        message,
        is_own,
        email: records
            .users
            .get(&spec.user)
            .filter(|_| may_get("users"))
            .map(|it| it.spec.email.clone())
            .unwrap_or_default(),
        event: event.to_owned(),
        access_code: grant.map(|grant| grant.held),
        scenario: spec.scenario.clone(),
        course: spec.course.clone(),
        next_scenario: course.into_iter().flatten().skip_while(|it| *it != spec.scenario).nth(1),
        keeps_machines: spec.keep_course_vm,
        step: progress.map_or(0, |it| it.spec.current_step),
        furthest_step: progress.map_or(0, |it| it.spec.max_step),
        keepalive_seconds: terms.keepalive.as_secs(),
        pause_seconds: terms.pause.map(|pause| pause.as_secs()),
        paused_until: time::parse(&session.status.paused_time).ok().map(|time| time.to_string()),
        class_ends: match schedule.map(|schedule| events::moment(&schedule, now)) {
            Some(Moment::During(end)) => Some(end.to_string()),
            _ => None,
        },
        machines: machines.into_iter().map(named).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::SessionState::*;
    use super::*;

    #[test]
    fn the_worst_claim_decides() {
        let claim = |&(ready, error, place_in_line): &(bool, bool, u32)| {
            let mut claim = VirtualMachineClaim::default();
            (claim.status.ready, claim.status.error, claim.status.place_in_line) = (ready, error, place_in_line);
            claim
        };
        let (ready, starting, failed) = ((true, false, 0), (false, false, 0), (false, true, 0));
        let table: [(&[_], _, _, _); 6] = [
            (&[], 0, Ready, 0),
            (&[ready], 1, Ready, 0),
            (&[ready], 2, Starting, 0),
            (&[ready, starting], 2, Starting, 0),
            (&[(false, false, 7), starting, (false, false, 2)], 3, Waiting, 7),
            (&[failed, (false, false, 2)], 2, Failed, 0),
        ];
        for (claims, expected, state, place) in table {
            let claims: Vec<_> = claims.iter().map(claim).collect();
            let (found, worst) = by_claims(&claims, expected);
            assert_eq!((found, worst.map_or(0, |it| it.status.place_in_line)), (state, place));
        }
    }
}
