//! The installation's typed settings.

use roadstead_api::hobbyfarm::names::{SETTING_GROUP_LABEL, SETTING_SCOPE_LABEL, SETTING_WEIGHT_LABEL};
use roadstead_api::hobbyfarm::{Property, Scope, Setting};
use roadstead_labs_core::Meta as _;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{edit, null_if_empty, stored};
use crate::access::{self, Needs};
use crate::property;
use crate::server::*;

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /setting/list/{scope}", Needs::ListScope, list, "The settings of a scope"),
        route("PUT /setting/update/{id}", Needs::UpdateScope, update_one, "Changes the setting that the body names")
            .denies(401, 401),
        route(
            "PUT /setting/updatecollection",
            Needs::UpdateScope,
            update_many,
            "Changes settings, up to a first failure",
        )
        .denies(401, 401)
        .large(),
        route("GET /scope/list", Needs::Right("scopes:list"), list_scopes, "Every scope").denies(401, 401),
    ]
}

#[derive(Serialize, JsonSchema)]
struct SettingView {
    name: String,
    #[serde(flatten)]
    property: Property,
    /// Of the type that `dataType` and `valueType` say.
    value: Value,
    scope: String,
    group: String,
    weight: i64,
}

fn view(setting: &Setting) -> SettingView {
    SettingView {
        name: setting.name().to_owned(),
        property: setting.property.clone(),
        // One bad value must not take the sign-in page with it.
        value: property::parse(&setting.property, &setting.value).unwrap_or_default(),
        scope: setting.label(SETTING_SCOPE_LABEL).to_owned(),
        group: setting.label(SETTING_GROUP_LABEL).to_owned(),
        weight: setting.label(SETTING_WEIGHT_LABEL).parse().unwrap_or(0),
    }
}

async fn list(call: Call, _: ()) -> Result<Content<Option<Vec<SettingView>>>> {
    let settings = call.records.settings.labelled(SETTING_SCOPE_LABEL, call.id());
    content(null_if_empty(settings.iter().map(|setting| view(setting)).collect()))
}

#[derive(Deserialize, JsonSchema)]
struct SettingChange {
    name: String,
    value: Value,
}

async fn update_one(call: Call, Json(change): Json<SettingChange>) -> Result<Message> {
    update_many(call, Json(vec![change])).await
}

async fn update_many(call: Call, Json(changes): Json<Vec<SettingChange>>) -> Result<Message> {
    for SettingChange { name, value } in changes {
        let setting = stored(&call.records.settings, &name).await?;
        if !access::may_update(&call, setting.label(SETTING_SCOPE_LABEL)) {
            return Err(Refusal::denied(401, format!("you may not update the scope of `{name}`")));
        }
        let text = property::text(&value);
        property::check(&setting.property, &text).map_err(|fault| Refusal::bad(format!("`{name}`: {fault}")))?;
        edit(&call.records.settings, &setting, |setting| setting.value.clone_from(&text)).await?;
    }
    message("updated", "")
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ScopeView {
    name: String,
    display_name: String,
}

async fn list_scopes(call: Call, _: ()) -> Result<Content<Vec<ScopeView>>> {
    let view = |scope: &Scope| ScopeView { name: scope.name().to_owned(), display_name: scope.display_name.clone() };
    content(call.records.scopes.all().iter().map(|scope| view(scope)).collect())
}
