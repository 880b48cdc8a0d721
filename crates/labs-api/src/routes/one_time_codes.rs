//! An event's one-time codes.

use futures::{StreamExt as _, TryStreamExt as _, stream};
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, ONE_TIME_CODE_LABEL, USER_LABEL};
use roadstead_api::hobbyfarm::{OneTimeAccessCode, OneTimeAccessCodeSpec};
use roadstead_labs_core::{Meta as _, codes, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{find, legacy_null};
use crate::access::Needs::Right;
use crate::server::*;

const MOST_AT_ONCE: usize = 1000;
const MOST_IN_AN_EVENT: usize = 10_000;
const WRITES_IN_FLIGHT: usize = 16;
const NEWER: &[&str] = &["max_duration"];

pub fn routes() -> Vec<Route> {
    let update = Right("scheduledevents:update");
    vec![
        route(
            "GET /a/scheduledevent/{id}/otacs/list",
            Right("scheduledevents:list"),
            list,
            "An event's one-time codes",
        )
        .newer(NEWER),
        route("GET /a/scheduledevent/{id}/otacs/add/{count}", update, add_lasting, "Makes one-time codes").newer(NEWER),
        route("POST /a/scheduledevent/{id}/otacs/add/{count}", update, add, "Makes one-time codes, with a lifetime"),
        route("GET /a/scheduledevent/{id}/otacs/delete/{code}", update, delete, "Deletes a one-time code"),
    ]
}

#[derive(Serialize, JsonSchema)]
struct CodeView {
    name: String,
    #[serde(flatten)]
    spec: OneTimeAccessCodeSpec,
}

type Codes = Content<Option<Vec<CodeView>>>;

fn view(code: &OneTimeAccessCode) -> CodeView {
    CodeView { name: code.name().to_owned(), spec: code.spec.clone() }
}

async fn list(call: Call, _: ()) -> Result<Codes> {
    let codes = call.records.one_time_codes.labelled(EVENT_LABEL, call.id());
    content(legacy_null(&call, codes.iter().map(|code| view(code)).collect()))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Lifetime {
    /// How long each works once it is redeemed, such as `36h` or `2d`.
    max_duration: String,
}

async fn add_lasting(call: Call, _: ()) -> Result<Codes> {
    add(call, Form(Lifetime::default())).await
}

async fn add(call: Call, Form(Lifetime { max_duration }): Form<Lifetime>) -> Result<Codes> {
    let table = &call.records.one_time_codes;
    let count: usize = call.parameter(1).parse().map_err(|_| Refusal::missing("count", call.parameter(1)))?;
    let event = find(&call.records.events, call.id()).await?;
    if count > MOST_AT_ONCE || count + table.labelled(EVENT_LABEL, event.name()).len() > MOST_IN_AN_EVENT {
        let limit = format!("make at most {MOST_AT_ONCE} one-time codes at once, and {MOST_IN_AN_EVENT} for an event");
        return Err(Refusal::bad(limit));
    }
    if !max_duration.is_empty() {
        codes::max_duration(&max_duration).map_err(|error| Refusal::bad(format!("`max_duration`: {error}")))?;
    }
    let spec = OneTimeAccessCodeSpec { max_duration, ..OneTimeAccessCodeSpec::default() };
    let make = |_| {
        let name = [(); 3].map(|()| ids::random(4)).join("-");
        let labels = [(ONE_TIME_CODE_LABEL, &*name), (EVENT_LABEL, event.name()), (USER_LABEL, "")];
        let code = OneTimeAccessCode::new(&name, spec.clone()).with_labels(labels).owned_by(&*event);
        async move { table.create(&code).await.map(|code| view(&code)) }
    };
    let made = stream::iter(0..count).map(make).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await?;
    content(legacy_null(&call, made))
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    let table = &call.records.one_time_codes;
    let code = table.find(call.parameter(1)).await?.filter(|code| code.label(EVENT_LABEL) == call.id());
    table.delete(&*code.ok_or_else(|| Refusal::missing("such one-time code in the event", call.id()))?).await?;
    message("success", "deleted OTAC")
}
