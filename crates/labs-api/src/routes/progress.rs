//! How far learners have come.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::hobbyfarm::names::{EVENT_LABEL, SESSION_LABEL};
use roadstead_api::hobbyfarm::{Progress, ProgressSpec, Visit, time};
use roadstead_labs_core::{Meta as _, sessions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flat, count_by_event, edit};
use crate::access::Needs::{Right, Token};
use crate::server::*;

/// How many moves a Progress keeps. The oldest go first.
const MOST_VISITS: usize = 500;

pub fn routes() -> Vec<Route> {
    let list = Right("progresses:list");
    vec![
        route("GET /progress/list", Token, list_own, "The caller's progress"),
        route("POST /progress/update/{session}", Token, update, "Records a move to a step").requires(&["step"]),
        route("GET /a/progress/scheduledevent/{id}", list, list_of_event, "The progress in an event"),
        route("GET /a/progress/user/{id}", list, list_of_user, "A user's progress"),
        route("GET /a/progress/range", list, list_in_range, "The progress that began between two times"),
        route("GET /a/progress/count", list, count, "How many learners are at work, by event"),
    ]
}

type Row = Flat<ProgressSpec, Origin>;

#[derive(Serialize, JsonSchema)]
struct Origin {
    session: String,
    /// In a list by time.
    #[serde(skip_serializing_if = "Option::is_none")]
    scheduled_event: Option<String>,
}

fn row(progress: &Progress, scheduled_event: Option<String>) -> Row {
    // The UIs parse it as JSON.
    let finished = (!sessions::is_open(progress)).to_string();
    let status = Origin { session: progress.label(SESSION_LABEL).to_owned(), scheduled_event };
    Flat { id: progress.name().to_owned(), spec: ProgressSpec { finished, ..progress.spec.clone() }, status }
}

fn rows(all: Vec<Arc<Progress>>) -> Result<Content<Vec<Row>>> {
    content(all.iter().map(|progress| row(progress, None)).collect())
}

async fn list_own(call: Call, _: ()) -> Result<Content<Vec<Row>>> {
    rows(call.records.progress.keyed(call.user.name()))
}

async fn list_of_user(call: Call, _: ()) -> Result<Content<Vec<Row>>> {
    rows(call.records.progress.keyed(call.id()))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    /// Anything but `false` includes what is finished.
    include_finished: Option<String>,
}

async fn list_of_event(call: Call, Query(filter): Query<Filter>) -> Result<Content<Vec<Row>>> {
    let includes_finished = filter.include_finished.is_some_and(|text| text != "false");
    let mut all = call.records.progress.labelled(EVENT_LABEL, call.id());
    all.retain(|progress| includes_finished || sessions::is_open(progress));
    rows(all)
}

#[derive(Deserialize, JsonSchema)]
struct Range {
    from: String,
    to: String,
}

async fn list_in_range(call: Call, Query(Range { from, to }): Query<Range>) -> Result<Content<Vec<Row>>> {
    let range = time::parse(&from).map_err(Refusal::failed)?..=time::parse(&to).map_err(Refusal::failed)?;
    let all = call.records.progress.all().into_iter().filter(|progress| range.contains(&progress.created()));
    content(all.map(|progress| row(&progress, Some(progress.label(EVENT_LABEL).to_owned()))).collect())
}

async fn count(call: Call, _: ()) -> Result<Content<BTreeMap<String, usize>>> {
    content(count_by_event(call.records.progress.all().into_iter().filter(|progress| sessions::is_open(progress))))
}

#[derive(Deserialize, JsonSchema)]
struct Move {
    /// A number.
    step: String,
}

async fn update(call: Call, Form(form): Form<Move>) -> Result<Message> {
    let step = form.step.parse::<u16>().map_err(|_| Refusal::failed("`step` must be a number from 0 to 65535"))?.into();
    let table = &call.records.progress;
    let own =
        |all: Vec<Arc<Progress>>| all.into_iter().find(|it| it.spec.user == call.user.name() && sessions::is_open(it));
    let found = match own(table.labelled(SESSION_LABEL, call.id())) {
        None => own(table.fresh_labelled(SESSION_LABEL, call.id()).await?),
        cached => cached,
    };
    let progress = found.ok_or_else(|| Refusal::missing("open progress of yours in the session", call.id()))?;
    let visit = |progress: &mut Progress| {
        let spec = &mut progress.spec;
        (spec.current_step, spec.max_step, spec.last_update) = (step, spec.max_step.max(step), time::format(call.now));
        spec.steps.push(Visit { step, timestamp: time::format(call.now) });
        spec.steps.drain(..spec.steps.len().saturating_sub(MOST_VISITS));
    };
    edit(table, &progress, visit).await?;
    message("success", "Progress was updated")
}
