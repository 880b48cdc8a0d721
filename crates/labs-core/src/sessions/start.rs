//! Starting a session. The Session is written first and names its claims, so a crash after it leaks nothing.

use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::*;
use roadstead_api::hobbyfarm::*;
use roadstead_runtime::ApiError;

use super::{finish_progress, is_live, is_open, open_progress};
use crate::codes::{self, Grant};
use crate::events::{self, Moment};
use crate::{Meta as _, Records, catalog, ids};

/// The most sessions that one user can have at once.
const MOST_SESSIONS: usize = 10;

/// What a learner asks to start. What is not given is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// A Scenario.
    pub scenario: &'a str,
    /// A Course, which has that scenario.
    pub course: &'a str,
    /// One of the learner's codes. Empty means the one that covers the content and expires soonest.
    pub access_code: &'a str,
    /// What the names of claims begin with.
    pub claim_prefix: &'a str,
}

/// A session that goes on.
#[derive(Clone, Debug)]
pub enum Started {
    /// It is new.
    Created(Arc<Session>),
    /// The learner had it already.
    Exists(Arc<Session>),
}

/// Why no session was started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Neither was named.
    #[error("name a scenario or a course")]
    NoContent,
    /// The kind and the name of what does not exist.
    #[error("there is no {0} `{1}`")]
    Missing(&'static str, String),
    /// The learner has no right to it.
    #[error("you hold no live access code that covers this")]
    NotCovered,
    /// The code's event is gone or over.
    #[error("the event of this access code is over")]
    Over,
    /// The code's event has no open window.
    #[error("the class is not in session; it starts on {}", time::format(*.0))]
    NotYet(Timestamp),
    /// The learner has too many.
    #[error("you have {MOST_SESSIONS} sessions already; finish one first")]
    TooMany,
    /// The hub did not answer, or refused.
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Starts what `user` asks for, or returns the session that they have for it. Two calls at once give one session.
pub async fn start(
    records: &Records,
    user: &User,
    request: Request<'_>,
    now: Timestamp,
) -> Result<Started, StartError> {
    let grant = grant_for(records, user, request, now)?;
    let course = named(&records.courses, "course", request.course)?;
    let scenario = named(&records.scenarios, "scenario", request.scenario)?;
    let is_same =
        |course: &str, scenario: &str| course == request.course && (!course.is_empty() || scenario == request.scenario);

    let mut live = records.sessions.keyed(user.name());
    live.retain(|session| is_live(records, session, now));
    if let Some(session) = live.iter().find(|it| is_same(&it.spec.course, &it.spec.scenario)) {
        return Ok(Started::Exists(resume(records, session, scenario.as_deref(), now).await?));
    }
    if live.len() >= MOST_SESSIONS {
        return Err(StartError::TooMany);
    }

    let groups = machine_groups(course.as_deref(), scenario.as_deref());
    let spec = SessionSpec {
        scenario: request.scenario.to_owned(),
        course: request.course.to_owned(),
        keep_course_vm: course.as_ref().is_some_and(|course| course.spec.keep_vm),
        user: user.name().to_owned(),
        vm_claim: groups.iter().map(|_| format!("{}-{}", request.claim_prefix, ids::random(10))).collect(),
        access_code: String::new(),
    };
    let event = grant.event.as_ref().map_or("", |event| event.name());
    let labels = [(ACCESS_CODE_LABEL, grant.code.name()), (USER_LABEL, user.name()), (EVENT_LABEL, event)];

    // The name follows from what two racing replicas both see, so only one of them can create it.
    let content = if request.course.is_empty() { request.scenario } else { request.course };
    let mut turn = records.progress.keyed(user.name()).iter().filter(|progress| !is_open(progress)).count();
    loop {
        let name = format!("ss-{}", ids::hash(&format!("{}/{content}/{turn}", user.uid()), 10));
        match records.sessions.create(&Session::new(&name, spec.clone()).with_labels(labels)).await {
            Ok(session) => {
                let progress = begin_progress(records, &session, scenario.as_deref(), now);
                try_join(ensure_claims(records, &session), progress).await?;
                return Ok(Started::Created(session));
            }
            Err(error) if error.is_already_exists() => match records.sessions.fresh(&name).await? {
                // The call that made it may have failed before it began the progress.
                Some(session) if is_live(records, &session, now) => {
                    return Ok(Started::Exists(resume(records, &session, scenario.as_deref(), now).await?));
                }
                _ => turn += 1,
            },
            Err(error) => return Err(error.into()),
        }
    }
}

fn grant_for(records: &Records, user: &User, request: Request<'_>, now: Timestamp) -> Result<Grant, StartError> {
    let Request { scenario, course, access_code, .. } = request;
    if scenario.is_empty() && course.is_empty() {
        return Err(StartError::NoContent);
    }
    let is_in_course = || {
        let scenarios = records.courses.get(course).map(|course| catalog::scenarios_of(records, &course));
        scenario.is_empty() || scenarios.is_none_or(|scenarios| scenarios.iter().any(|it| it == scenario))
    };
    let covers = |grant: &Grant| match course {
        "" => grant.covers_scenario(records, scenario),
        _ => grant.covers_course(course) && is_in_course(),
    };
    let mut refusal = StartError::NotCovered;
    for grant in codes::grants(records, user, now) {
        if (access_code.is_empty() || grant.held.eq_ignore_ascii_case(access_code)) && covers(&grant) {
            let schedule = grant.event.as_ref().and_then(|event| events::schedule(&events::spec_in_force(event)).ok());
            refusal = match schedule.map_or(Moment::After, |schedule| events::moment(&schedule, now)) {
                Moment::During(_) => return Ok(grant),
                Moment::Before(start) => StartError::NotYet(start),
                Moment::After => StartError::Over,
            };
        }
    }
    Err(refusal)
}

fn named<K: crate::Kind>(
    table: &crate::Table<K>,
    kind: &'static str,
    name: &str,
) -> Result<Option<Arc<K>>, StartError> {
    let find = || table.get(name).ok_or_else(|| StartError::Missing(kind, name.to_owned()));
    (!name.is_empty()).then(find).transpose()
}

/// Returns to a session, and in a course moves it on to `scenario`.
async fn resume(
    records: &Records,
    session: &Arc<Session>,
    scenario: Option<&Scenario>,
    now: Timestamp,
) -> Result<Arc<Session>, ApiError> {
    let Some(scenario) = scenario else { return Ok(session.clone()) };
    let moved = records.sessions.update(session, |session| scenario.name().clone_into(&mut session.spec.scenario));
    let session = moved.await?.unwrap_or_else(|| session.clone());
    let (same, others): (Vec<_>, Vec<_>) =
        open_progress(records, session.name()).into_iter().partition(|it| it.spec.scenario == scenario.name());
    try_join_all(others.iter().map(|progress| finish_progress(records, progress, now))).await?;
    if same.is_empty() {
        begin_progress(records, &session, Some(scenario), now).await?;
    }
    Ok(session)
}

async fn begin_progress(
    records: &Records,
    session: &Session,
    scenario: Option<&Scenario>,
    now: Timestamp,
) -> Result<(), ApiError> {
    let SessionSpec { course, user, .. } = &session.spec;
    let spec = ProgressSpec {
        total_step: scenario.map_or(0, |scenario| scenario.spec.steps.len() as i64),
        course: course.clone(),
        scenario: session.spec.scenario.clone(),
        user: user.clone(),
        started: time::format(now),
        last_update: time::format(now),
        finished: "false".to_owned(),
        steps: vec![Visit { step: 0, timestamp: time::format(now) }],
        ..ProgressSpec::default()
    };
    let turn = records.progress.labelled(SESSION_LABEL, session.name()).iter().filter(|it| !is_open(it)).count();
    let name = format!("progress-{}", ids::hash(&format!("{}/{}/{turn}", session.uid(), spec.scenario), 16));
    let event = records.access_codes.get(session.label(ACCESS_CODE_LABEL));
    let event = event.as_ref().map_or(session.label(EVENT_LABEL), |code| code.label(EVENT_LABEL));
    let labels = [(SESSION_LABEL, session.name()), (EVENT_LABEL, event), (USER_LABEL, user), (FINISHED_LABEL, "false")];
    records.progress.ensure(&Progress::new(name, spec).with_labels(labels)).await.map(drop)
}

/// Creates those of a session's claims that are missing. The session's controller calls it too, after a crash.
pub async fn ensure_claims(records: &Records, session: &Session) -> Result<(), ApiError> {
    let (course, scenario) = (records.courses.get(&session.spec.course), records.scenarios.get(&session.spec.scenario));
    let Some(code) = records.access_codes.get(session.label(ACCESS_CODE_LABEL)) else { return Ok(()) };
    let groups = machine_groups(course.as_deref(), scenario.as_deref());
    let claims: Vec<_> =
        session.spec.vm_claim.iter().zip(groups).map(|(name, group)| claim(name, session, &code, group)).collect();
    try_join_all(claims.iter().map(|claim| records.claims.ensure(claim))).await.map(drop)
}

/// The course's, or if it lists none the scenario's. The admin UI stores `[]` for a course that was given none.
fn machine_groups<'a>(course: Option<&'a Course>, scenario: Option<&'a Scenario>) -> Vec<&'a MachineGroup> {
    let of_course = course.and_then(|course| course.spec.virtualmachines.as_ref()).filter(|it| !it.is_empty());
    let groups = of_course.or(scenario.map(|scenario| &scenario.spec.virtualmachines));
    groups.into_iter().flatten().collect()
}

fn claim(name: &str, session: &Session, code: &AccessCode, group: &MachineGroup) -> VirtualMachineClaim {
    let wanted = |template: &String| ClaimedMachine { template: template.clone(), vm_id: String::new() };
    let spec = VirtualMachineClaimSpec {
        user: session.spec.user.clone(),
        restricted_bind: code.spec.restricted_bind,
        restricted_bind_value: code.spec.restricted_bind_value.clone(),
        vm: group.iter().map(|(name, template)| (name.clone(), wanted(template))).collect(),
        dynamic_bind_capable: true,
        base_name: name.to_owned(),
    };
    let mut claim = VirtualMachineClaim::new(name, spec).owned_by(session).with_labels([
        (SESSION_LABEL, session.name()),
        (USER_LABEL, &session.spec.user),
        (ACCESS_CODE_LABEL, code.name()),
        (EVENT_LABEL, code.owner::<ScheduledEvent>().map_or("", |event| &event.name)),
    ]);
    group.values().for_each(|template| claim.set_label(uses_template_label(template), true));
    claim
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_course_that_lists_no_machines_has_those_of_its_scenario() {
        let groups = |template: &str| vec![MachineGroup::from([("node".to_owned(), template.to_owned())])];
        let scenario = Scenario::new("s", ScenarioSpec { virtualmachines: groups("small"), ..Default::default() });
        for (virtualmachines, expected) in [(None, "small"), (Some(vec![]), "small"), (Some(groups("big")), "big")] {
            let course = Course::new("c", CourseSpec { virtualmachines, ..Default::default() });
            assert_eq!(machine_groups(Some(&course), Some(&scenario)), Vec::from_iter(&groups(expected)));
        }
    }
}
