//! What the console's pages ask beyond HobbyFarm's routes: one answer for a page, in plain text and RFC 3339.

mod board;
mod fit;
mod home;
mod live;
mod session;

use roadstead_api::hobbyfarm::{self, MachineTasks, QuizEvaluation, ScenarioSpec, Step};
use roadstead_labs_content::{Remark, Severity, lint_spec, progress};
use roadstead_labs_core::report;
use roadstead_runtime::Scope;
use schemars::JsonSchema;
use serde::Serialize;

use super::find;
use super::scenarios::decoded;
use crate::access::Needs::{All, Or, Right, Token};
use crate::access::Tie::{OpenScenario, OwnSession};
use crate::server::*;

pub fn routes() -> Vec<Route> {
    let watch = All(&["scheduledevents:get", "progresses:list", "users:list", "virtualmachines:list"]);
    let export = All(&["scheduledevents:get", "progresses:list", "users:list"]);
    vec![
        route("GET /classroom/home", Token, home::get, "The caller's classes, with their content and progress"),
        route(
            "GET /classroom/session/{id}",
            Or(OwnSession, "sessions:get"),
            session::get,
            "A session, once it changes",
        ),
        route("GET /classroom/scenario/{id}", Or(OpenScenario, "scenarios:get"), read, "A scenario with all its steps"),
        route("GET /classroom/class/{id}", watch, board::get, "An event and its learners, once they change"),
        route("GET /classroom/class/{id}/progress", export, export_progress, "What `lab progress -o csv` prints"),
        route("POST /classroom/fit", Right("scheduledevents:create"), fit::of_new, "Whether a new event has room")
            .requires(&["start_time", "end_time", "required_vms"]),
        route("POST /classroom/class/{id}/fit", Right("scheduledevents:update"), fit::of_edit, "Whether an edit has"),
        route("POST /classroom/lint", Right("scenarios:get"), lint, "What is wrong with a scenario's spec").large(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Reading {
    id: String,
    name: String,
    description: String,
    /// Their titles and contents are not in base64 here.
    steps: Vec<Step>,
    vm_tasks: Vec<MachineTasks>,
}

async fn read(call: Call, _: ()) -> Result<Content<Reading>> {
    let spec = &find(&call.records.scenarios, call.id()).await?.spec;
    let step = |it: &Step| Step { title: decoded(&it.title), content: decoded(&it.content), quiz: it.quiz.clone() };
    content(Reading {
        id: call.id().to_owned(),
        name: decoded(&spec.name),
        description: decoded(&spec.description),
        steps: spec.steps.iter().map(step).collect(),
        vm_tasks: spec.vm_tasks.clone(),
    })
}

async fn export_progress(call: Call, _: ()) -> Result<Csv> {
    let (records, event) = (&call.records, find(&call.records.events, call.id()).await?);
    // They are not cached, and exports are rare.
    let scope = Scope::all(records.quiz_evaluations.resource().clone()).in_namespace(&records.namespace);
    let listed = records.hub.list(&scope).await?;
    let evaluations = listed.iter().filter_map(|raw| hobbyfarm::from_value::<QuizEvaluation>(raw.parse().ok()?).ok());
    let evaluations: Vec<_> = evaluations.map(Into::into).collect();
    Ok(Csv(progress::csv(&report::rows(records, &event, &records.quizzes.all(), &evaluations))))
}

#[derive(Serialize, JsonSchema)]
struct Problem {
    /// From 0, unless it is in the settings.
    step: Option<usize>,
    /// Of the step's text, from 1.
    line: Option<usize>,
    is_error: bool,
    message: String,
}

async fn lint(_: Call, Json(spec): Json<ScenarioSpec>) -> Result<Content<Vec<Problem>>> {
    let remarks = tokio::task::spawn_blocking(move || lint_spec(&spec)).await.map_err(Refusal::failed)?;
    let problem = |Remark { place, severity, message }| {
        let (step, line) = place.unzip();
        Problem { step, line, is_error: severity == Severity::Error, message }
    };
    content(remarks.map_err(Refusal::bad)?.into_iter().map(problem).collect())
}
