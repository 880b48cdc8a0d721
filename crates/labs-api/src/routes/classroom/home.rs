//! What a learner can start, and how far they have come in it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::{Course, Progress, ScheduledEvent};
use roadstead_labs_core::codes::{self, Grant};
use roadstead_labs_core::{Meta as _, catalog, events, sessions};
use schemars::JsonSchema;
use serde::Serialize;

use super::session::{SessionState, standing};
use crate::routes::scenarios::decoded;
use crate::server::*;

#[derive(Serialize, JsonSchema)]
pub struct Home {
    /// The server's clock.
    now: String,
    classes: Vec<HeldClass>,
    /// Codes that the caller holds, and that are mistyped, used by another or over.
    idle_codes: Vec<String>,
    /// Those of the classes and of the sessions, by id.
    scenarios: BTreeMap<String, Lesson>,
    sessions: Vec<OwnSession>,
}

#[derive(Serialize, JsonSchema)]
pub struct Window {
    start: String,
    end: String,
}

#[derive(Serialize, JsonSchema)]
struct HeldClass {
    /// The code that the caller holds.
    code: String,
    name: String,
    description: String,
    /// The window that is open or next.
    window: Option<Window>,
    is_printable: bool,
    scenarios: Vec<String>,
    courses: Vec<Path>,
}

#[derive(Serialize, JsonSchema)]
struct Path {
    id: String,
    name: String,
    description: String,
    /// Whether each scenario must be completed before the next.
    is_strict: bool,
    scenarios: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Lesson {
    name: String,
    description: String,
    steps: usize,
    /// How many of them the caller has opened.
    steps_seen: i64,
    is_completed: bool,
}

#[derive(Serialize, JsonSchema)]
struct OwnSession {
    id: String,
    scenario: String,
    course: String,
    state: SessionState,
}

pub fn window(event: &ScheduledEvent, now: Timestamp) -> Option<Window> {
    let window = events::schedule(&events::spec_in_force(event)).ok()?.next(now)?;
    Some(Window { start: window.start.to_string(), end: window.end.to_string() })
}

/// As a report has it: the learner came to the last step, and is no longer on the scenario.
pub fn is_completed(progress: &Progress) -> bool {
    let total = progress.spec.total_step;
    !sessions::is_open(progress) && total > 0 && progress.spec.max_step >= total - 1
}

pub async fn get(mut call: Call, _: ()) -> Result<Content<Home>> {
    // The page asks right after it has added a code, perhaps through another replica.
    call.refresh_user().await?;
    let Call { user, now, .. } = &call;
    let records = &call.records;
    let grants = codes::grants(records, user, *now);
    let is_idle = |code: &&String| !grants.iter().any(|grant| grant.held.eq_ignore_ascii_case(code));
    let classes: Vec<_> = grants.iter().map(|grant| class(&call, grant)).collect();

    let mut sessions = Vec::new();
    for session in records.sessions.keyed(user.name()) {
        let (scenario, course) = (session.spec.scenario.clone(), session.spec.course.clone());
        let state = standing(records, &session, *now).state;
        let own = OwnSession { id: session.name().to_owned(), scenario, course, state };
        sessions.extend((state != SessionState::Over).then_some(own));
    }

    let progress = records.progress.keyed(user.name());
    let lesson = |id: &String| {
        let spec = &records.scenarios.get(id)?.spec;
        let tries = || progress.iter().filter(|it| it.spec.scenario == *id);
        let lesson = Lesson {
            name: decoded(&spec.name),
            description: decoded(&spec.description),
            steps: spec.steps.len(),
            steps_seen: tries().map(|it| it.spec.max_step.saturating_add(1).min(it.spec.total_step)).max().unwrap_or(0),
            is_completed: tries().any(|it| is_completed(it)),
        };
        Some((id.clone(), lesson))
    };
    let listed = classes.iter().flat_map(|it| it.courses.iter().flat_map(|it| &it.scenarios).chain(&it.scenarios));
    let scenarios = listed.chain(sessions.iter().map(|session| &session.scenario)).filter_map(lesson).collect();
    let idle_codes = user.spec.access_codes.iter().filter(is_idle).cloned().collect();
    content(Home { now: now.to_string(), classes, idle_codes, scenarios, sessions })
}

fn class(call: &Call, grant: &Grant) -> HeldClass {
    let (records, spec, event) = (&call.records, &grant.code.spec, grant.event.as_deref());
    let path = |course: &Course| Path {
        id: course.name().to_owned(),
        name: decoded(&course.spec.name),
        description: decoded(&course.spec.description),
        is_strict: course.spec.is_learnpath && course.spec.is_learnpath_strict,
        scenarios: catalog::scenarios_of(records, course),
    };
    HeldClass {
        code: grant.held.clone(),
        name: event.map_or(&grant.held, |event| &event.spec.event_name).clone(),
        description: event.map_or(&spec.description, |event| &event.spec.description).clone(),
        window: event.and_then(|event| window(event, call.now)),
        is_printable: spec.printable,
        scenarios: spec.scenarios.clone(),
        courses: spec.courses.iter().filter_map(|name| records.courses.get(name)).map(|it| path(&it)).collect(),
    }
}
