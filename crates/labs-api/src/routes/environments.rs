//! Environments, and the room in them.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::{Counts, Environment, EnvironmentSpec, ScheduledEventSpec, Weekly};
use roadstead_labs_core::{Meta as _, events, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{edit, find_or_fail, put, stored, validate};
use crate::access::Needs::{Both, Right};
use crate::availability;
use crate::server::*;

type Settings = BTreeMap<String, String>;

pub fn routes() -> Vec<Route> {
    let plan = Both("environments:list", "virtualmachinetemplates:list");
    vec![
        route("GET /a/environment/list", Right("environments:list"), list, "Every environment, without its settings"),
        route("GET /a/environment/{id}", Right("environments:get"), get, "An environment"),
        route("POST /a/environment/create", Right("environments:create"), create, "Creates an environment")
            .requires(&["display_name", "provider", "template_mapping", "environment_specifics", "ip_translation_map"])
            .large(),
        route("PUT /a/environment/{id}/update", Right("environments:update"), update, "Changes an environment").large(),
        route("POST /a/environment/{id}/available", plan, available, "How many machines events leave free at a time")
            .requires(&["start", "end"]),
    ]
}

/// Where browsers reach the machines of an environment.
pub fn shell_endpoint(call: &Call, environment: Option<&Environment>) -> String {
    let own = environment.map(|it| &it.spec.ws_endpoint).filter(|endpoint| !endpoint.is_empty());
    own.unwrap_or(&call.options.shell_endpoint).clone()
}

/// What stands for the server's default in an environment's form. The admin UI will not save an address with a port.
fn shown_default(call: &Call) -> &str {
    let endpoint = call.options.shell_endpoint.as_str();
    endpoint.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(endpoint, |(host, _)| host)
}

#[derive(Serialize, JsonSchema)]
struct EnvironmentOutline {
    name: String,
    display_name: String,
    provider: String,
    template_mapping: BTreeMap<String, Settings>,
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<EnvironmentOutline>>> {
    let outline = |environment: &Environment| EnvironmentOutline {
        name: environment.name().to_owned(),
        display_name: environment.spec.display_name.clone(),
        provider: environment.spec.provider.clone(),
        template_mapping: environment
            .spec
            .template_mapping
            .keys()
            .map(|name| (name.clone(), Settings::new()))
            .collect(),
    };
    content(call.records.environments.all().iter().map(|environment| outline(environment)).collect())
}

#[derive(Serialize, JsonSchema)]
struct EnvironmentView {
    name: String,
    #[serde(flatten)]
    spec: EnvironmentSpec,
}

async fn get(call: Call, _: ()) -> Result<Content<EnvironmentView>> {
    let environment = find_or_fail(&call.records.environments, call.id()).await?;
    let mut spec = environment.spec.clone();
    if spec.ws_endpoint.is_empty() {
        shown_default(&call).clone_into(&mut spec.ws_endpoint);
    }
    content(EnvironmentView { name: call.id().to_owned(), spec })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct EnvironmentForm {
    display_name: String,
    provider: String,
    /// Required, unless the server has a default. The default's host alone stands for the default.
    ws_endpoint: String,
    /// Leaving it out clears it.
    dnssuffix: String,
    template_mapping: Embedded<BTreeMap<String, Settings>>,
    environment_specifics: Embedded<Settings>,
    ip_translation_map: Embedded<Settings>,
    count_capacity: Embedded<Counts>,
}

impl EnvironmentForm {
    fn apply(&self, call: &Call, spec: &mut EnvironmentSpec) {
        put(&self.display_name, &mut spec.display_name);
        put(&self.provider, &mut spec.provider);
        // Storing what only stands for the default would lose its port, and outlive a change of it.
        if !spec.ws_endpoint.is_empty() || self.ws_endpoint != shown_default(call) {
            put(&self.ws_endpoint, &mut spec.ws_endpoint);
        }
        spec.dnssuffix.clone_from(&self.dnssuffix);
        self.template_mapping.put(&mut spec.template_mapping);
        self.environment_specifics.put(&mut spec.environment_specifics);
        self.ip_translation_map.put(&mut spec.ip_translation_map);
        self.count_capacity.put(&mut spec.count_capacity);
    }

    async fn check(&self, call: &Call, old: &EnvironmentSpec) -> Result<EnvironmentSpec> {
        let mut new = old.clone();
        self.apply(call, &mut new);
        self.count_capacity.0.iter().try_for_each(|it| validate::counts("count_capacity", it, i32::MAX.into()))?;
        let [wanted, had] = [&new, old].map(|spec| spec.template_mapping.keys().collect());
        validate::exist(&call.records.templates, "template_mapping", wanted, had).await?;
        Ok(new)
    }
}

async fn create(call: Call, Form(form): Form<EnvironmentForm>) -> Result<Message<201>> {
    if form.ws_endpoint.is_empty() && call.options.shell_endpoint.is_empty() {
        return Err(Refusal::bad("`ws_endpoint` is required"));
    }
    let spec = form.check(&call, &EnvironmentSpec::default()).await?;
    let environment = Environment::new(format!("env-{}", ids::random(10)), spec);
    message("created", call.records.environments.create(&environment).await?.name())
}

async fn update(call: Call, Form(form): Form<EnvironmentForm>) -> Result<Message> {
    let old = stored(&call.records.environments, call.id()).await?;
    form.check(&call, &old.spec).await?;
    edit(&call.records.environments, &old, |environment| form.apply(&call, &mut environment.spec)).await?;
    message("updated", "")
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Wanted {
    start: String,
    end: String,
    repeat: Embedded<Option<Weekly>>,
}

#[derive(Serialize, JsonSchema)]
struct Available {
    available_count: Counts,
}

async fn available(call: Call, Form(form): Form<Wanted>) -> Result<Content<Available>> {
    let environment = find_or_fail(&call.records.environments, call.id()).await?;
    let (start_time, end_time, repeat) = (form.start, form.end, form.repeat.0.flatten());
    let wanted = ScheduledEventSpec { start_time, end_time, repeat, ..ScheduledEventSpec::default() };
    let wanted = events::schedule(&wanted).map_err(|error| Refusal::bad(error.to_string().replace("_time`", "`")))?;
    let available_count = availability::spare(&environment, &call.records.events.all(), &wanted, call.now);
    content(Available { available_count })
}
