//! A session ends at its deadline, and takes its claims with it. Its progress stays.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::hobbyfarm::Session;
use roadstead_api::hobbyfarm::names::SESSION_LABEL;
use roadstead_api::timestamp::later;
use roadstead_labs_core::sessions::{self, Change, Terms};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::ApiError;

use crate::controller::{Controller, GRACE, Outcome, each, until};
use crate::report::Report;

#[derive(Debug, PartialEq)]
enum Step {
    WaitUntil(Timestamp),
    MakeClaims,
    Finish,
}

fn step(session: &Session, terms: Terms, has_claims: bool, now: Timestamp) -> Step {
    let (deadline, written) = (sessions::deadline(&sessions::status(session, terms)), later(session.created(), GRACE));
    if deadline <= now || session.is_deleting() {
        Step::Finish
    } else if has_claims {
        Step::WaitUntil(deadline)
    } else if now < written {
        Step::WaitUntil(written.min(deadline))
    } else {
        Step::MakeClaims
    }
}

pub(crate) async fn turn(controller: &Controller, name: &str) -> Outcome {
    let (records, now) = (&controller.records, Timestamp::now());
    let Some(session) = records.sessions.get(name) else {
        let open = sessions::open_progress(records, name);
        if !open.is_empty() && !name.is_empty() && records.sessions.fresh(name).await?.is_none() {
            each(open.iter().map(|progress| sessions::finish_progress(records, progress, now))).await?;
        }
        return Ok(None);
    };
    let terms = Terms::of(records, &session);
    match step(&session, terms, has_claims(records, &session), now) {
        Step::WaitUntil(time) => {
            controller.report(Report::Session(name.to_owned()));
            Ok(Some(until(time)))
        }
        Step::MakeClaims => {
            make_claims(records, &session, now).await?;
            Ok(Some(GRACE.min(until(sessions::deadline(&sessions::status(&session, terms))))))
        }
        Step::Finish => {
            finish(records, &session, terms, now).await?;
            Ok(None)
        }
    }
}

fn has_claims(records: &Records, session: &Session) -> bool {
    session.spec.vm_claim.iter().all(|claim| records.claims.get(claim).is_some())
}

/// The API names the claims as we do, so it does no harm if it is only slow.
async fn make_claims(records: &Records, seen: &Session, now: Timestamp) -> Result<(), ApiError> {
    let stored = records.sessions.fresh(seen.name()).await?;
    let Some(session) = stored.filter(|it| it.uid() == seen.uid() && sessions::is_live(records, it, now)) else {
        return Ok(());
    };
    if !has_moved_on(records, &session) {
        sessions::ensure_claims(records, &session).await?;
    }
    for claim in &session.spec.vm_claim {
        if records.claims.find(claim).await?.is_none() {
            // Nothing says any more what the claim was for. Ending the session lets the learner start another.
            return sessions::change(records, &session, Change::End, now).await.map(drop);
        }
    }
    Ok(())
}

/// Whether the session's claims were for the machines of another scenario than its present one.
fn has_moved_on(records: &Records, session: &Session) -> bool {
    let progress = records.progress.labelled(SESSION_LABEL, session.name());
    let is_elsewhere = progress.iter().any(|it| it.spec.scenario != session.spec.scenario);
    is_elsewhere
        && records
            .courses
            .get(&session.spec.course)
            .is_some_and(|it| it.spec.virtualmachines.as_ref().is_none_or(Vec::is_empty))
}

async fn finish(records: &Records, session: &Arc<Session>, terms: Terms, now: Timestamp) -> Result<(), ApiError> {
    // Only the version that was judged is finished, so a keepalive at the last moment wins.
    let close = |session: &mut Session| {
        session.status = sessions::status(session, terms);
        (session.status.active, session.status.finished) = (false, true);
    };
    let session = records.sessions.swap_status(session, close).await?;
    let claims: Vec<_> = session.spec.vm_claim.iter().filter_map(|claim| records.claims.get(claim)).collect();
    each(claims.iter().map(|claim| records.claims.update_status(claim, |it| it.status.tainted = true))).await?;
    let open = sessions::open_progress(records, session.name());
    each(open.iter().map(|progress| sessions::finish_progress(records, progress, now))).await?;
    records.sessions.delete(&session).await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_session_is_left_to_the_api_at_first_and_finished_at_its_deadline() {
        let terms = Terms { keepalive: Duration::from_secs(60), pause: None };
        let at = |second| Timestamp::from_second(second).unwrap();
        for (has_claims, now, expected) in [
            (true, 0, Step::WaitUntil(at(60))),
            (false, 0, Step::WaitUntil(at(3))),
            (false, 3, Step::MakeClaims),
            (false, 60, Step::Finish),
            (true, 60, Step::Finish),
        ] {
            assert_eq!(step(&Session::default(), terms, has_claims, at(now)), expected);
        }
    }
}
