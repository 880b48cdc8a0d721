//! Starting a session, and keeping it going.

use std::time::Duration;

use roadstead_api::hobbyfarm::{Session, SessionSpec, SessionStatus, time};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::sessions::{self, Change, StartError, Started, Terms};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flat, find};
use crate::access::Needs::{Only, Or, Token};
use crate::access::Tie::OwnSession;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    vec![
        route("POST /session/new", Token, start, "Starts what one of the caller's codes covers, or returns to it"),
        route("GET /session/{id}", Or(OwnSession, "sessions:get"), get, "A session"),
        route(
            "PUT /session/{id}/keepalive",
            Only(OwnSession),
            keep_alive,
            "Prolongs it, or says what is left of a pause",
        ),
        route("PUT /session/{id}/pause", Only(OwnSession), pause, "Pauses a session"),
        route("PUT /session/{id}/resume", Only(OwnSession), resume, "Ends a pause"),
        route("PUT /session/{id}/finished", Or(OwnSession, "sessions:update"), finish, "Ends a session"),
    ]
}

type SessionView = Flat<SessionSpec>;

fn view(session: &Session) -> SessionView {
    Flat::new(session.name(), session.spec.clone())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Start {
    scenario: String,
    course: String,
    access_code: String,
}

async fn start(
    mut call: Call,
    Form(form): Form<Start>,
) -> Result<Either<Content<SessionView, 201>, Content<SessionView>>> {
    let Start { scenario, course, access_code } = &form;
    let mut may_retry = true;
    loop {
        let request = sessions::Request { scenario, course, access_code, claim_prefix: &call.options.claim_prefix };
        return match sessions::start(&call.records, &call.user, request, call.now).await {
            Ok(Started::Created(session)) => Ok(Either::First(Content("created", view(&session)))),
            Ok(Started::Exists(session)) => Ok(Either::Second(Content("exists", view(&session)))),
            Err(StartError::NotCovered) if std::mem::take(&mut may_retry) && call.refresh_user().await? => continue,
            Err(error @ StartError::NotCovered) => Err(Refusal::denied(403, error)),
            Err(error @ (StartError::NotYet(_) | StartError::Over | StartError::TooMany)) => {
                Err(Refusal::conflict(error))
            }
            Err(error @ (StartError::NoContent | StartError::Missing(..))) => Err(Refusal::failed(error)),
            Err(StartError::Api(error)) => Err(error.into()),
        };
    }
}

async fn get(call: Call, _: ()) -> Result<Content<SessionView>> {
    content(view(&*find(&call.records.sessions, call.id()).await?))
}

/// The status after the change, unless the session is over.
async fn change(call: &Call, change: Change) -> Result<SessionStatus> {
    let session = find(&call.records.sessions, call.id()).await?;
    let status = sessions::change(&call.records, &session, change, call.now).await?;
    let over = || Refusal::new(404, "notfound", "the session is over");
    status.filter(|status| call.now < sessions::deadline(status)).ok_or_else(over)
}

async fn keep_alive(call: Call, _: ()) -> Result<Message<202>> {
    let status = change(&call, Change::KeepAlive).await?;
    if status.paused {
        let left = time::parse(&status.paused_time).map(|end| Duration::try_from(call.now.duration_until(end)));
        match left {
            Ok(Ok(left)) => return message("paused", as_go_prints(left)),
            // The pause was shorter than the time that the session had left.
            _ => change(&call, Change::Resume).await?,
        };
    }
    message("keepalived", "keepalive successful")
}

fn as_go_prints(duration: Duration) -> String {
    let total = duration.as_secs();
    match (total / 3600, total / 60 % 60, total % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

async fn pause(call: Call, _: ()) -> Result<Empty> {
    let session = find(&call.records.sessions, call.id()).await?;
    if Terms::of(&call.records, &session).pause.is_none() {
        return Err(Refusal::failed("not pauseable"));
    }
    change(&call, Change::Pause).await.map(|_| Empty)
}

async fn resume(call: Call, _: ()) -> Result<Empty> {
    change(&call, Change::Resume).await.map(|_| Empty)
}

async fn finish(call: Call, _: ()) -> Result<Message> {
    let session = find(&call.records.sessions, call.id()).await?;
    sessions::change(&call.records, &session, Change::End, call.now).await?;
    message("updated", "updated session")
}
