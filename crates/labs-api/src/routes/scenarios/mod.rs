//! Scenarios, as learners and authors read them.

mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use roadstead_api::hobbyfarm::{self, MachineGroup, MachineTasks, Scenario, ScenarioSpec, Step};
use roadstead_labs_core::{Meta as _, codes};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Flat, find, find_or_fail, legacy_null, null_if_empty};
use crate::access::Needs::{Both, Only, Or, Right};
use crate::access::{self, Tie};
use crate::server::*;

const NEWER: &[&str] = &["vm_tasks", "quiz"];

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /scenario/list/{code}", Only(Tie::HeldCode), cards, "The scenarios that a code lists").newer(NEWER),
        route("GET /scenario/{id}", Or(Tie::SeenScenario, "scenarios:get"), get_card, "A scenario's card").newer(NEWER),
        route("GET /scenario/{id}/step/{n}", Or(Tie::OpenScenario, "scenarios:get"), step, "A step, counted from 0")
            .newer(NEWER),
        route(
            "GET /scenario/{id}/printable",
            Only(Tie::PrintableScenario),
            print_for_learner,
            "A scenario as one text",
        ),
        route("GET /a/scenario/list", Right("scenarios:list"), list, "Every scenario, without steps").newer(NEWER),
        route("GET /a/scenario/list/{category}", Right("scenarios:list"), list, "A category's scenarios").newer(NEWER),
        route("GET /a/scenario/categories", Right("scenarios:list"), categories, "Every category"),
        route("GET /a/scenario/{id}", Right("scenarios:get"), get, "A whole scenario").newer(NEWER),
        route("GET /a/scenario/{id}/printable", Right("scenarios:get"), print_for_author, "A scenario as one text"),
        route("POST /a/scenario/new", Right("scenarios:create"), write::create, "Creates a scenario")
            .requires(&["name", "description"])
            .large(),
        route("PUT /a/scenario/{id}", Right("scenarios:update"), write::update, "Changes a scenario").large(),
        route(
            "POST /a/scenario/copy/{id}",
            Both("scenarios:create", "scenarios:get"),
            write::copy,
            "Copies a scenario",
        ),
        route(
            "DELETE /a/scenario/{id}",
            Right("scenarios:delete"),
            write::delete,
            "Deletes a scenario that is not in use",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Card {
    id: String,
    name: String,
    description: String,
    stepcount: usize,
    virtualmachines: Vec<MachineGroup>,
    pauseable: bool,
    printable: bool,
    vm_tasks: Vec<MachineTasks>,
}

fn card(call: &Call, scenario: &Scenario) -> Card {
    Card {
        id: scenario.name().to_owned(),
        name: scenario.spec.name.clone(),
        description: scenario.spec.description.clone(),
        stepcount: scenario.spec.steps.len(),
        virtualmachines: scenario.spec.virtualmachines.clone(),
        pauseable: scenario.spec.pauseable,
        printable: access::may_print(call, scenario.name()),
        vm_tasks: scenario.spec.vm_tasks.clone(),
    }
}

async fn cards(call: Call, _: ()) -> Result<Content<Option<Vec<Card>>>> {
    let grant = codes::resolve(&call.records, &call.user, call.id(), call.now);
    let scenarios = grant.iter().flat_map(|it| &it.code.spec.scenarios).filter_map(|it| call.records.scenarios.get(it));
    content(null_if_empty(scenarios.map(|scenario| card(&call, &scenario)).collect()))
}

async fn get_card(call: Call, _: ()) -> Result<Content<Card>> {
    content(card(&call, &*find(&call.records.scenarios, call.id()).await?))
}

async fn step(call: Call, _: ()) -> Result<Content<Step>> {
    let scenario = find(&call.records.scenarios, call.id()).await?;
    let step = call.parameter(1).parse().ok().and_then(|number: usize| scenario.spec.steps.get(number));
    content(step.cloned().ok_or_else(|| Refusal::missing("step", call.parameter(1)))?)
}

async fn print_for_learner(call: Call, _: ()) -> Result<Markdown> {
    Ok(print(&find(&call.records.scenarios, call.id()).await?.spec, "\n"))
}

async fn print_for_author(call: Call, _: ()) -> Result<Markdown> {
    Ok(print(&find_or_fail(&call.records.scenarios, call.id()).await?.spec, ""))
}

fn print(scenario: &ScenarioSpec, gap: &str) -> Markdown {
    let mut text = format!("# {}\n{}\n\n", decoded(&scenario.name), decoded(&scenario.description));
    for (number, step) in (1..).zip(&scenario.steps) {
        text += &format!("{gap}## Step {number}: {}\n{}\n", decoded(&step.title), decoded(&step.content));
    }
    Markdown(text)
}

/// Text that was stored without being encoded is taken as it is.
pub fn decoded(stored: &str) -> String {
    hobbyfarm::decode(stored).unwrap_or_else(|| stored.to_owned())
}

#[derive(Serialize, JsonSchema)]
struct Outline {
    id: String,
    name: String,
    description: String,
    steps: (),
    categories: Vec<String>,
    tags: Vec<String>,
    virtualmachines: Vec<MachineGroup>,
    keepalive_duration: String,
    pause_duration: String,
    pauseable: bool,
    vm_tasks: Vec<MachineTasks>,
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<Outline>>> {
    let outline = |scenario: Arc<Scenario>| Outline {
        id: scenario.name().to_owned(),
        name: scenario.spec.name.clone(),
        description: scenario.spec.description.clone(),
        steps: (),
        categories: scenario.spec.categories.clone(),
        tags: scenario.spec.tags.clone(),
        virtualmachines: scenario.spec.virtualmachines.clone(),
        keepalive_duration: scenario.spec.keepalive_duration.clone(),
        pause_duration: scenario.spec.pause_duration.clone(),
        pauseable: scenario.spec.pauseable,
        vm_tasks: scenario.spec.vm_tasks.clone(),
    };
    let is_wanted = |it: &Arc<Scenario>| call.id().is_empty() || it.spec.categories.iter().any(|it| it == call.id());
    content(call.records.scenarios.all().into_iter().filter(is_wanted).map(outline).collect())
}

async fn categories(call: Call, _: ()) -> Result<Content<Option<Vec<String>>>> {
    let categories: BTreeSet<_> =
        call.records.scenarios.all().iter().flat_map(|it| it.spec.categories.clone()).collect();
    content(legacy_null(&call, categories.into_iter().collect()))
}

async fn get(call: Call, _: ()) -> Result<Content<Flat<ScenarioSpec>>> {
    let scenario = find_or_fail(&call.records.scenarios, call.id()).await?;
    content(Flat::new(scenario.name(), scenario.spec.clone()))
}
