//! Roles and bindings.
//!
//! They are Kubernetes' own objects, and Kubernetes reads a binding's subject as one of its own users or groups. So a
//! subject must be a User of labs, rules stay within two API groups, and nobody gives or takes what they do not hold.

use std::sync::Arc;

use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::hobbyfarm::GROUP;
use roadstead_api::hobbyfarm::names::MANAGED_LABEL;
use roadstead_labs_core::accounts::{Permissions, RBAC_GROUP};
use roadstead_labs_core::{Kind, Meta, Table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{edit, stored, validate};
use crate::access::Needs::Right;
use crate::server::*;

/// Each request of a user's is checked against every group, resource and verb that their roles multiply out to.
const MOST_PERMISSIONS: usize = 2000;

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /a/roles/list", Right("rbac/roles:list"), list_roles, "The managed roles"),
        route("GET /a/roles/{id}", Right("rbac/roles:get"), get_role, "A role"),
        route("POST /a/roles/create", Right("rbac/roles:create"), create_role, "Creates a role"),
        route("PUT /a/roles/{id}", Right("rbac/roles:update"), update_role, "Changes the role that the body names"),
        route("DELETE /a/roles/{id}", Right("rbac/roles:delete"), delete_role, "Deletes a role"),
        route("GET /a/rolebindings/list", Right("rbac/rolebindings:list"), list_bindings, "The managed bindings"),
        route("GET /a/user/{id}/rolebindings", Right("rbac/rolebindings:list"), list_of_user, "A user's bindings"),
        route("GET /a/rolebindings/{id}", Right("rbac/rolebindings:get"), get_binding, "A binding"),
        route("POST /a/rolebindings/create", Right("rbac/rolebindings:create"), create_binding, "Gives users a role"),
        route("PUT /a/rolebindings/{id}", Right("rbac/rolebindings:update"), update_binding, "Changes a binding"),
        route("DELETE /a/rolebindings/{id}", Right("rbac/rolebindings:delete"), delete_binding, "Deletes a binding"),
    ]
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct RoleView {
    name: String,
    rules: Vec<Rule>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Rule {
    verbs: Vec<String>,
    #[serde(rename = "apiGroups", alias = "apigroups")]
    groups: Vec<String>,
    resources: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct BindingView {
    name: String,
    role: String,
    #[serde(rename = "Subjects", alias = "subjects")]
    subjects: Vec<SubjectView>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SubjectView {
    kind: String,
    name: String,
}

pub fn is_managed(object: &impl Meta) -> bool {
    object.label(MANAGED_LABEL) == "true"
}

async fn managed<K: Kind>(table: &Table<K>, name: &str) -> Result<Arc<K>> {
    let unmanaged = || Refusal::denied(403, format!("the {} `{name}` lacks the label `{MANAGED_LABEL}=true`", K::KIND));
    Some(stored(table, name).await?).filter(|object| is_managed(&**object)).ok_or_else(unmanaged)
}

fn metadata(name: &str) -> ObjectMeta {
    let labels = [(MANAGED_LABEL.to_owned(), "true".to_owned())].into();
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() }
}

fn check_held(call: &Call, rules: &Option<Vec<PolicyRule>>) -> Result<()> {
    match call.permissions().lacks(&Permissions::from_rules(rules.iter().flatten())) {
        Some(lacked) => Err(Refusal::denied(403, format!("the role allows `{lacked}`, which you do not hold"))),
        None => Ok(()),
    }
}

fn check_groups(rules: &Option<Vec<PolicyRule>>) -> Result<()> {
    let mut groups = rules.iter().flatten().flat_map(|rule| rule.api_groups.iter().flatten());
    match groups.find(|group| ![GROUP, RBAC_GROUP].contains(&group.as_str())) {
        Some(group) => Err(Refusal::bad(format!("a role is for `{GROUP}` and `{RBAC_GROUP}` only, not {group:?}"))),
        None => Ok(()),
    }
}

fn role_view(role: &Role) -> RoleView {
    let rule = |rule: &PolicyRule| Rule {
        verbs: rule.verbs.clone(),
        groups: rule.api_groups.clone().unwrap_or_default(),
        resources: rule.resources.clone().unwrap_or_default(),
    };
    RoleView { name: role.name().to_owned(), rules: role.rules.iter().flatten().map(rule).collect() }
}

fn checked_role(call: &Call, view: RoleView) -> Result<Role> {
    if view.rules.iter().map(|it| it.verbs.len() * it.groups.len() * it.resources.len()).sum::<usize>()
        > MOST_PERMISSIONS
    {
        return Err(Refusal::bad(format!("a role can give at most {MOST_PERMISSIONS} permissions")));
    }
    let rule = |Rule { verbs, groups, resources }| PolicyRule {
        verbs,
        api_groups: Some(groups),
        resources: Some(resources),
        ..PolicyRule::default()
    };
    let rules = Some(view.rules.into_iter().map(rule).collect());
    check_groups(&rules).and_then(|()| check_held(call, &rules))?;
    Ok(Role { metadata: metadata(&view.name), rules })
}

async fn list_roles(call: Call, _: ()) -> Result<Content<Vec<RoleView>>> {
    Ok(Content("content", call.records.roles.labelled(MANAGED_LABEL, "true").iter().map(|it| role_view(it)).collect()))
}

async fn get_role(call: Call, _: ()) -> Result<Content<RoleView>> {
    Ok(Content("content", role_view(&*managed(&call.records.roles, call.id()).await?)))
}

async fn create_role(call: Call, Json(view): Json<RoleView>) -> Result<Message> {
    call.records.roles.create(&checked_role(&call, view)?).await?;
    message("created", "created")
}

async fn update_role(call: Call, Json(view): Json<RoleView>) -> Result<Message> {
    let new = checked_role(&call, view)?;
    let old = managed(&call.records.roles, new.name()).await?;
    check_held(&call, &old.rules)?;
    edit(&call.records.roles, &old, |role| role.rules.clone_from(&new.rules)).await?;
    message("updated", "updated")
}

async fn delete_role(call: Call, _: ()) -> Result<Message> {
    let role = managed(&call.records.roles, call.id()).await?;
    check_held(&call, &role.rules)?;
    call.records.roles.delete(&role).await?;
    message("deleted", "deleted")
}

fn binding_view(binding: &RoleBinding) -> BindingView {
    let subject = |it: &Subject| SubjectView { kind: it.kind.clone(), name: it.name.clone() };
    let subjects = binding.subjects.iter().flatten().map(subject).collect();
    BindingView { name: binding.name().to_owned(), role: binding.role_ref.name.clone(), subjects }
}

fn binding_views(bindings: Vec<Arc<RoleBinding>>) -> Result<Content<Vec<BindingView>>> {
    Ok(Content("content", bindings.iter().filter(|it| is_managed(&***it)).map(|it| binding_view(it)).collect()))
}

async fn checked_binding(call: &Call, view: BindingView) -> Result<RoleBinding> {
    validate::exist(&call.records.roles, "role", vec![&view.role], Vec::new()).await?;
    let role = managed(&call.records.roles, &view.role).await?;
    check_groups(&role.rules).and_then(|()| check_held(call, &role.rules))?;
    if view.subjects.iter().any(|subject| subject.kind != "User") {
        return Err(Refusal::bad("each subject must be of kind `User`: labs has no groups"));
    }
    let names = view.subjects.iter().map(|subject| &subject.name).collect();
    validate::exist(&call.records.users, "subjects", names, Vec::new()).await?;
    let subject =
        |SubjectView { kind, name }| Subject { api_group: Some(RBAC_GROUP.into()), kind, name, namespace: None };
    let binding = RoleBinding {
        metadata: metadata(&view.name),
        role_ref: RoleRef { api_group: RBAC_GROUP.to_owned(), kind: "Role".to_owned(), name: view.role },
        subjects: Some(view.subjects.into_iter().map(subject).collect()),
    };
    Ok(binding.owned_by(&*role))
}

/// A binding that the caller may take away.
async fn revocable(call: &Call, name: &str) -> Result<Arc<RoleBinding>> {
    let binding = managed(&call.records.role_bindings, name).await?;
    let rules = match &binding.role_ref {
        role if role.kind == "Role" => call.records.roles.find(&role.name).await?.and_then(|it| it.rules.clone()),
        role => call.records.cluster_roles.find(&role.name).await?.and_then(|it| it.rules.clone()),
    };
    check_held(call, &rules).map(|()| binding)
}

async fn list_bindings(call: Call, _: ()) -> Result<Content<Vec<BindingView>>> {
    binding_views(call.records.role_bindings.all())
}

async fn list_of_user(call: Call, _: ()) -> Result<Content<Vec<BindingView>>> {
    binding_views(call.records.role_bindings.keyed(call.id()))
}

async fn get_binding(call: Call, _: ()) -> Result<Content<BindingView>> {
    Ok(Content("content", binding_view(&*managed(&call.records.role_bindings, call.id()).await?)))
}

async fn create_binding(call: Call, Json(view): Json<BindingView>) -> Result<Message> {
    call.records.role_bindings.create(&checked_binding(&call, view).await?).await?;
    message("created", "created")
}

async fn update_binding(call: Call, Json(view): Json<BindingView>) -> Result<Message> {
    let old = revocable(&call, &view.name).await?;
    let new = checked_binding(&call, view).await?;
    if new.role_ref != old.role_ref {
        return Err(Refusal::bad("Kubernetes lets no binding change its role: create another, and delete this one"));
    }
    edit(&call.records.role_bindings, &old, |binding| binding.subjects.clone_from(&new.subjects)).await?;
    message("updated", "updated")
}

async fn delete_binding(call: Call, _: ()) -> Result<Message> {
    call.records.role_bindings.delete(&*revocable(&call, call.id()).await?).await?;
    message("deleted", "deleted")
}
