//! Courses.

use roadstead_api::hobbyfarm::{Course, CourseSpec, MachineGroup};
use roadstead_labs_core::{Meta as _, catalog, codes, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flat, edit, events, find, legacy_null, null_if_empty, put, stored, validate};
use crate::access::Needs::{Only, Right, Token};
use crate::access::Tie;
use crate::server::*;

const NEWER: &[&str] = &["is_learnpath", "is_learnpath_strict", "in_catalog", "header_image_path"];

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /course/list/{code}", Only(Tie::HeldCode), list_of_code, "The courses of a code").newer(NEWER),
        route("GET /course/list/catalog", Token, list_catalog, "The courses in the catalog").denies(401, 403),
        route("GET /course/{id}", Right("courses:get"), get, "A course, with its queries unexpanded").newer(NEWER),
        route("GET /a/course/list", Right("courses:list"), list, "Every course").newer(NEWER),
        route("GET /a/course/{id}", Right("courses:get"), get, "A course").newer(NEWER),
        route("POST /a/course/new", Right("courses:create"), create, "Creates a course")
            .requires(&["name", "description"])
            .large(),
        route("PUT /a/course/{id}", Right("courses:update"), update, "Changes a course").large(),
        route("DELETE /a/course/{id}", Right("courses:delete"), delete, "Deletes a course that is not in use"),
        route("POST /a/course/previewDynamicScenarios", Right("scenarios:list"), preview, "What queries would match"),
    ]
}

type CourseView = Flat<CourseSpec, Picture>;

/// A spec leaves this out when it is empty, and the admin UI cannot do without it.
#[derive(Serialize, JsonSchema)]
struct Picture {
    header_image_path: String,
}

fn view(course: &Course) -> CourseView {
    let mut spec = course.spec.clone();
    spec.virtualmachines.get_or_insert_default();
    let status = Picture { header_image_path: std::mem::take(&mut spec.header_image_path) };
    Flat { id: course.name().to_owned(), spec, status }
}

fn expanded(call: &Call, course: &Course) -> CourseView {
    let mut view = view(course);
    view.spec.scenarios = catalog::scenarios_of(&call.records, course);
    view
}

async fn list_of_code(call: Call, _: ()) -> Result<Content<Option<Vec<CourseView>>>> {
    let grant = codes::resolve(&call.records, &call.user, call.id(), call.now);
    let courses = grant.iter().flat_map(|it| &it.code.spec.courses).filter_map(|name| call.records.courses.get(name));
    content(null_if_empty(courses.map(|course| expanded(&call, &course)).collect()))
}

async fn list_catalog(call: Call, _: ()) -> Result<Content<Vec<CourseView>>> {
    content(call.records.courses.all().iter().filter(|it| it.spec.in_catalog).map(|it| expanded(&call, it)).collect())
}

async fn list(call: Call, _: ()) -> Result<Content<Option<Vec<CourseView>>>> {
    content(legacy_null(&call, call.records.courses.all().iter().map(|course| view(course)).collect()))
}

async fn get(call: Call, _: ()) -> Result<Content<CourseView>> {
    content(view(&*find(&call.records.courses, call.id()).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct CourseForm {
    /// In base64.
    name: String,
    /// In base64.
    description: String,
    scenarios: Embedded<Vec<String>>,
    /// Queries, such as `linux&!advanced`.
    categories: Embedded<Vec<String>>,
    virtualmachines: Embedded<Vec<MachineGroup>>,
    keepalive_duration: String,
    pause_duration: String,
    pauseable: Flag,
    keep_vm: Flag,
    is_learnpath: Flag,
    is_learnpath_strict: Flag,
    in_catalog: Flag,
    header_image_path: String,
}

impl CourseForm {
    fn apply(&self, spec: &mut CourseSpec) {
        put(&self.name, &mut spec.name);
        put(&self.description, &mut spec.description);
        put(&self.keepalive_duration, &mut spec.keepalive_duration);
        put(&self.pause_duration, &mut spec.pause_duration);
        self.scenarios.put(&mut spec.scenarios);
        self.categories.put(&mut spec.categories);
        self.pauseable.put(&mut spec.pauseable);
        self.keep_vm.put(&mut spec.keep_vm);
        self.is_learnpath.put(&mut spec.is_learnpath);
        self.is_learnpath_strict.put(&mut spec.is_learnpath_strict);
        self.in_catalog.put(&mut spec.in_catalog);
        // A course that uses its scenarios' machines is shown with `[]`, and sending that back must not take them away.
        if let Some(groups) =
            self.virtualmachines.0.as_ref().filter(|it| !it.is_empty() || spec.virtualmachines.is_some())
        {
            spec.virtualmachines = Some(groups.clone());
        }
        // The admin UI sends this one as a JSON string.
        match serde_json::from_str(&self.header_image_path) {
            Ok(unquoted) => spec.header_image_path = unquoted,
            Err(_) => put(&self.header_image_path, &mut spec.header_image_path),
        }
    }

    /// What `old` would become.
    async fn check(&mut self, call: &Call, old: &CourseSpec) -> Result<CourseSpec> {
        validate::encoded("name", &mut self.name)?;
        validate::encoded("description", &mut self.description)?;
        let mut new = old.clone();
        self.apply(&mut new);
        validate::duration("keepalive_duration", &new.keepalive_duration, &old.keepalive_duration)?;
        validate::duration("pause_duration", &new.pause_duration, &old.pause_duration)?;
        let [wanted, had] = [&new, old].map(|spec| spec.virtualmachines.as_deref().unwrap_or_default());
        validate::machines(call, wanted, had).await?;
        let [wanted, had] = [&new, old].map(|spec| spec.scenarios.iter().collect());
        validate::exist(&call.records.scenarios, "scenarios", wanted, had).await?;
        Ok(new)
    }
}

async fn create(call: Call, Form(mut form): Form<CourseForm>) -> Result<Message<201>> {
    let spec = form.check(&call, &CourseSpec { virtualmachines: Some(Vec::new()), ..CourseSpec::default() }).await?;
    let course = Course::new(format!("c-{}", ids::hash(&spec.name, 10)), spec);
    message("created", call.records.courses.create(&course).await?.name())
}

async fn update(call: Call, Form(mut form): Form<CourseForm>) -> Result<Message> {
    let old = stored(&call.records.courses, call.id()).await?;
    form.check(&call, &old.spec).await?;
    edit(&call.records.courses, &old, |course| form.apply(&mut course.spec)).await?;
    message("updated", "")
}

async fn delete(call: Call, _: ()) -> Result<Empty> {
    let (records, id) = (&call.records, call.id().to_owned());
    let course = stored(&records.courses, &id).await?;
    let user = validate::used_by(events::unfinished(&call), |event| event.spec.courses.contains(&id))
        .or_else(|| validate::used_by(records.sessions.all(), |session| session.spec.course == id));
    if let Some(user) = user {
        return Err(Refusal::new(403, "badrequest", user));
    }
    records.courses.delete(&course).await?;
    Ok(Empty)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Queries {
    categories: Embedded<Vec<String>>,
}

async fn preview(call: Call, Form(form): Form<Queries>) -> Result<Content<Option<Vec<String>>>> {
    let matched = catalog::expand(&[], &form.categories.0.unwrap_or_default(), &call.records.scenarios.all());
    content(legacy_null(&call, matched))
}
