//! The codes that a user holds.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::names::{ACCESS_CODE_LABEL, EVENT_LABEL};
use roadstead_api::hobbyfarm::{ScheduledEvent, User, time};
use roadstead_labs_core::codes::{self, CodeError};
use roadstead_labs_core::{Meta as _, events, settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{edit, null_if_empty, stored};
use crate::access::Needs;
use crate::limits::Code;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /auth/accesscode", Needs::Token, list, "The caller's codes"),
        route("POST /auth/accesscode", Needs::Token, add, "Adds a code, or redeems a one-time code")
            .requires(&["access_code"]),
        route("DELETE /auth/accesscode/{code}", Needs::Token, remove_one, "Removes a code"),
        route("DELETE /auth/accesscodes", Needs::Token, remove_many, "Removes several codes"),
        route("GET /auth/scheduledevents", Needs::Token, list_events, "The events of the caller's codes, by code"),
    ]
}

impl From<CodeError> for Refusal {
    fn from(error: CodeError) -> Self {
        match error {
            CodeError::Malformed | CodeError::TooMany => Self::bad(error),
            CodeError::Redeemed => Self::failed(error),
            CodeError::Api(error) => error.into(),
        }
    }
}

/// Looks up a code that the caller has typed, within the limits on guessing.
pub async fn try_code(call: &Call, typed: &str) -> Result<(String, Code)> {
    let (records, code) = (&call.records, codes::normalize(typed)?);
    let is_shared =
        !records.events.keyed(&code).is_empty() || !records.access_codes.labelled(ACCESS_CODE_LABEL, &code).is_empty();
    let found = match records.one_time_codes.find(&code).await? {
        Some(_) => Code::OneTime,
        None if is_shared => Code::Shared,
        None => Code::Unknown,
    };
    call.limits.try_code(call.address, Some(call.user.name()).filter(|name| !name.is_empty()), &code, found)?;
    if found == Code::Unknown && settings::is_on(records, settings::STRICT_ACCESS_CODES) {
        return Err(Refusal::bad("no event has this access code"));
    }
    Ok((code, found))
}

async fn list(call: Call, _: ()) -> Result<Content<Option<Vec<String>>>> {
    content(null_if_empty(call.user.spec.access_codes.clone()))
}

#[derive(Deserialize, JsonSchema)]
struct NewCode {
    access_code: String,
}

async fn add(mut call: Call, Form(form): Form<NewCode>) -> Result<Message> {
    let (code, _) = try_code(&call, &form.access_code).await?;
    call.refresh_user().await?;
    if codes::holds(&call.user, &code) {
        return Err(Refusal::failed("you have this access code already"));
    }
    codes::add(&call.records, &call.user, &code, call.now).await?;
    message("success", code)
}

async fn remove_one(call: Call, _: ()) -> Result<Message> {
    let code = call.id().to_lowercase();
    remove(&call, std::slice::from_ref(&code)).await?;
    message("success", code)
}

async fn remove_many(call: Call, Json(codes): Json<Vec<String>>) -> Result<Message> {
    remove(&call, &codes).await?;
    message("success", "access codes have been deleted")
}

async fn remove(call: &Call, codes: &[String]) -> Result<()> {
    let user = stored(&call.records.users, call.user.name()).await?;
    if user.spec.access_codes.is_empty() {
        return Err(Refusal::failed("you have no access codes"));
    }
    let stays = |held: &String| !codes.iter().any(|code| code.eq_ignore_ascii_case(held));
    edit(&call.records.users, &user, |user: &mut User| user.spec.access_codes.retain(stays)).await.map(drop)
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum HeldEvent {
    Described {
        id: String,
        name: String,
        description: String,
        /// When the class that is on or next ends, or the code stops working if that is sooner.
        end_timestamp: String,
    },
    /// In legacy replies.
    Named(String),
}

async fn list_events(call: Call, _: ()) -> Result<Content<BTreeMap<String, HeldEvent>>> {
    let held = |code: &String| {
        let (event, own_end) = match call.records.one_time_codes.get(&code.to_lowercase()) {
            Some(once) if once.spec.user != call.user.name() => return None,
            Some(once) => (call.records.events.get(once.label(EVENT_LABEL))?, codes::end_of(&once)),
            None => (codes::resolve(&call.records, &call.user, code, call.now)?.event?, None),
        };
        Some((code.clone(), describe(&call, &event, own_end)))
    };
    content(call.user.spec.access_codes.iter().filter_map(held).collect())
}

fn describe(call: &Call, event: &ScheduledEvent, own_end: Option<jiff::Timestamp>) -> HeldEvent {
    let (id, name) = (event.name().to_owned(), event.spec.event_name.clone());
    if call.options.legacy_replies {
        return HeldEvent::Named(name);
    }
    let window = events::schedule(&event.spec).ok().and_then(|schedule| schedule.next(call.now));
    let end = window.map(|window| own_end.map_or(window.end, |own| own.min(window.end)));
    let end_timestamp = end.map_or_else(|| event.spec.end_time.clone(), time::format);
    HeldEvent::Described { id, name, description: event.spec.description.clone(), end_timestamp }
}
