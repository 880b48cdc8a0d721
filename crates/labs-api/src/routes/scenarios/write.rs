//! Writing scenarios.

use roadstead_api::hobbyfarm::names::category_label;
use roadstead_api::hobbyfarm::{self, MachineGroup, MachineTasks, Scenario, ScenarioSpec, Step, Task};
use roadstead_labs_content::{RETURN_TYPES, check_pattern};
use roadstead_labs_core::{Meta as _, ids};
use schemars::JsonSchema;
use serde::Deserialize;

use super::decoded;
use crate::routes::{edit, events, put, stored, validate};
use crate::server::*;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScenarioForm {
    /// In base64.
    name: String,
    /// In base64.
    description: String,
    steps: Embedded<Vec<Step>>,
    categories: Embedded<Vec<String>>,
    tags: Embedded<Vec<String>>,
    virtualmachines: Embedded<Vec<MachineGroup>>,
    vm_tasks: Embedded<Vec<MachineTasks>>,
    keepalive_duration: String,
    pause_duration: String,
    pauseable: Flag,
}

impl ScenarioForm {
    fn apply(&self, scenario: &mut Scenario) {
        let before = scenario.spec.categories.clone();
        let spec = &mut scenario.spec;
        put(&self.name, &mut spec.name);
        put(&self.description, &mut spec.description);
        put(&self.keepalive_duration, &mut spec.keepalive_duration);
        put(&self.pause_duration, &mut spec.pause_duration);
        self.steps.put(&mut spec.steps);
        self.categories.put(&mut spec.categories);
        self.tags.put(&mut spec.tags);
        self.virtualmachines.put(&mut spec.virtualmachines);
        self.vm_tasks.put(&mut spec.vm_tasks);
        self.pauseable.put(&mut spec.pauseable);
        label_categories(scenario, &before);
    }

    /// What `old` would become.
    async fn check(&mut self, call: &Call, old: &Scenario) -> Result<Scenario> {
        validate::encoded("name", &mut self.name)?;
        validate::encoded("description", &mut self.description)?;
        for (index, step) in self.steps.0.iter_mut().flatten().enumerate() {
            validate::encoded(&format!("steps[{index}].title"), &mut step.title)?;
            validate::encoded(&format!("steps[{index}].content"), &mut step.content)?;
        }
        let mut scenario = old.clone();
        self.apply(&mut scenario);
        let (new, old) = (&scenario.spec, &old.spec);
        validate::duration("keepalive_duration", &new.keepalive_duration, &old.keepalive_duration)?;
        validate::duration("pause_duration", &new.pause_duration, &old.pause_duration)?;
        for category in new.categories.iter().filter(|category| !old.categories.contains(category)) {
            validate::label("categories", &category_label(""), category)?;
        }
        for tasks in new.vm_tasks.iter().filter(|tasks| !old.vm_tasks.contains(tasks)) {
            tasks.tasks.iter().try_for_each(check_task)?;
        }
        validate::machines(call, &new.virtualmachines, &old.virtualmachines).await?;
        let [new, old] = [new, old].map(|it| it.steps.iter().map(|it| &it.quiz).filter(|it| !it.is_empty()).collect());
        validate::exist(&call.records.quizzes, "steps", new, old).await?;
        Ok(scenario)
    }
}

fn check_task(task: &Task) -> Result<()> {
    let refuse = |fault: String| Err(Refusal::bad(format!("`vm_tasks`: the task {:?} {fault}", task.name)));
    if !RETURN_TYPES.contains(&task.return_type.as_str()) {
        return refuse(format!("needs a `return_type` among {}", RETURN_TYPES.join(", ")));
    }
    match (task.return_type == "Match_Regex").then(|| check_pattern(&task.expected_output_value)) {
        Some(Err(error)) => refuse(format!("expects no regular expression: {error}")),
        _ => Ok(()),
    }
}

/// We go by the spec, but HobbyFarm and `kubectl get -l` go by these.
fn label_categories(scenario: &mut Scenario, before: &[String]) {
    let now = scenario.spec.categories.clone();
    for category in before.iter().chain(&now).filter(|category| validate::is_label(&category_label(category))) {
        scenario.set_label(category_label(category), now.contains(category));
    }
}

pub async fn create(call: Call, Form(mut form): Form<ScenarioForm>) -> Result<Message<201>> {
    message("created", add(&call, form.check(&call, &Scenario::default()).await?.spec).await?)
}

pub async fn copy(call: Call, _: ()) -> Result<Message> {
    let mut spec = stored(&call.records.scenarios, call.id()).await?.spec.clone();
    spec.name = hobbyfarm::encode(&(decoded(&spec.name) + " - Copy"));
    add(&call, spec).await?;
    message("copied scenario", "")
}

async fn add(call: &Call, spec: ScenarioSpec) -> Result<String> {
    let mut scenario = Scenario::new(format!("s-{}", ids::hash(&spec.name, 10)), spec);
    label_categories(&mut scenario, &[]);
    Ok(call.records.scenarios.create(&scenario).await?.name().to_owned())
}

pub async fn update(call: Call, Form(mut form): Form<ScenarioForm>) -> Result<Message> {
    let old = stored(&call.records.scenarios, call.id()).await?;
    form.check(&call, &old).await?;
    edit(&call.records.scenarios, &old, |scenario| form.apply(scenario)).await?;
    message("updated", "")
}

pub async fn delete(call: Call, _: ()) -> Result<Message> {
    let (records, id) = (&call.records, call.id().to_owned());
    let scenario = stored(&records.scenarios, &id).await?;
    let user = validate::used_by(events::unfinished(&call), |event| event.spec.scenarios.contains(&id))
        .or_else(|| validate::used_by(records.sessions.all(), |session| session.spec.scenario == id))
        .or_else(|| validate::used_by(records.courses.all(), |course| course.spec.scenarios.contains(&id)));
    if let Some(user) = user {
        return Err(Refusal::new(403, "badrequest", user));
    }
    records.scenarios.delete(&scenario).await?;
    message("success", "scenario deleted")
}
