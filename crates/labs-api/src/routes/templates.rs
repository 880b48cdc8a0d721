//! Machine templates.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::{PredefinedServiceSpec, VirtualMachineTemplate, VirtualMachineTemplateSpec};
use roadstead_labs_core::{Meta as _, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::validate::used_by;
use super::{Flat, edit, events, find_or_fail, put, stored};
use crate::access::Needs::Right;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    vec![
        route(
            "GET /a/vmtemplate/list",
            Right("virtualmachinetemplates:list"),
            list,
            "Every template, without settings",
        ),
        route("GET /a/vmtemplate/{id}", Right("virtualmachinetemplates:get"), get, "A template"),
        route("POST /a/vmtemplate/create", Right("virtualmachinetemplates:create"), create, "Creates a template")
            .requires(&["name", "image"])
            .large(),
        route("PUT /a/vmtemplate/{id}/update", Right("virtualmachinetemplates:update"), update, "Changes a template")
            .large(),
        route(
            "DELETE /a/vmtemplate/{id}/delete",
            Right("virtualmachinetemplates:delete"),
            delete,
            "Deletes a template",
        ),
        route(
            "GET /a/predefinedservices/list",
            Right("virtualmachinetemplates:list"),
            services,
            "Services to add to one",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct TemplateOutline {
    id: String,
    name: String,
    image: String,
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<TemplateOutline>>> {
    let outline = |template: &VirtualMachineTemplate| TemplateOutline {
        id: template.name().to_owned(),
        name: template.spec.name.clone(),
        image: template.spec.image.clone(),
    };
    content(call.records.templates.all().iter().map(|template| outline(template)).collect())
}

async fn get(call: Call, _: ()) -> Result<Content<Flat<VirtualMachineTemplateSpec>>> {
    content(Flat::new(call.id(), find_or_fail(&call.records.templates, call.id()).await?.spec.clone()))
}

async fn services(call: Call, _: ()) -> Result<Content<Vec<Flat<PredefinedServiceSpec>>>> {
    content(call.records.services.all().iter().map(|service| Flat::new(service.name(), service.spec.clone())).collect())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TemplateForm {
    name: String,
    image: String,
    config_map: Embedded<BTreeMap<String, String>>,
}

impl TemplateForm {
    fn apply(&self, spec: &mut VirtualMachineTemplateSpec) {
        put(&self.name, &mut spec.name);
        put(&self.image, &mut spec.image);
        self.config_map.put(&mut spec.config_map);
    }

    fn check(&self) -> Result<()> {
        let listed = self.config_map.0.as_ref().and_then(|map| map.get("webinterfaces")).filter(|it| !it.is_empty());
        let read = listed.map(|text| serde_json::from_str::<Vec<Map<String, Value>>>(text)).transpose();
        read.map(drop).map_err(|error| Refusal::bad(format!("`webinterfaces` must be a JSON list of objects: {error}")))
    }
}

async fn create(call: Call, Form(form): Form<TemplateForm>) -> Result<Message<201>> {
    form.check()?;
    let mut template = VirtualMachineTemplate::new(format!("vmt-{}", ids::hash(&form.name, 10)), Default::default());
    form.apply(&mut template.spec);
    message("created", call.records.templates.create(&template).await?.name())
}

async fn update(call: Call, Form(form): Form<TemplateForm>) -> Result<Message> {
    let old = stored(&call.records.templates, call.id()).await?;
    form.check()?;
    edit(&call.records.templates, &old, |template| form.apply(&mut template.spec)).await?;
    message("updated", "")
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    let (records, id) = (&call.records, call.id());
    let template = stored(&records.templates, id).await?;
    let user = used_by(events::unfinished(&call), |it| it.spec.required_vms.values().any(|it| it.contains_key(id)))
        .or_else(|| used_by(records.sets.all(), |set| set.spec.vm_template == id))
        .or_else(|| used_by(records.claims.all(), |claim| claim.spec.vm.values().any(|it| it.template == id)))
        .or_else(|| used_by(records.machines.all(), |machine| machine.spec.vm_template_id == id));
    if let Some(user) = user {
        return Err(Refusal::conflict(user));
    }
    records.templates.delete(&template).await?;
    message("deleted", "vmtemplate deleted")
}
