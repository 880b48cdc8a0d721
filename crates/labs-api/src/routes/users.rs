//! Managing other people's accounts.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{RoleBinding, Subject};
use roadstead_api::hobbyfarm::{User, time};
use roadstead_labs_core::accounts::{self, LONGEST_EMAIL, Permissions};
use roadstead_labs_core::codes::{self, CodeError, MOST_CODES};
use roadstead_labs_core::{Meta as _, sessions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{edit, find_or_fail, put, roles};
use crate::access::Needs::Right;
use crate::server::*;

const NEWER: &[&str] = &["last_login_timestamp", "registered_timestamp"];

pub fn routes() -> Vec<Route> {
    vec![
        route("GET /a/user/list", Right("users:list"), list, "Every user").newer(NEWER),
        route("GET /a/user/{id}", Right("users:get"), get, "A user").newer(NEWER),
        route("PUT /a/user", Right("users:update"), update, "Changes a user who has no permission beyond the caller's")
            .requires(&["id"]),
        route(
            "DELETE /a/user/{id}",
            Right("users:delete"),
            delete,
            "Deletes a user with no permission beyond the caller's",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct UserView {
    id: String,
    email: String,
    access_codes: Vec<String>,
    last_login_timestamp: String,
    registered_timestamp: String,
    /// In legacy replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    settings: Option<BTreeMap<String, String>>,
}

fn view(call: &Call, user: &User) -> UserView {
    UserView {
        id: user.name().to_owned(),
        email: user.spec.email.clone(),
        access_codes: user.spec.access_codes.clone(),
        last_login_timestamp: user.spec.last_login_timestamp.clone(),
        registered_timestamp: time::format(user.created()),
        settings: call.options.legacy_replies.then(|| user.spec.settings.clone()),
    }
}

async fn list(call: Call, _: ()) -> Result<Content<Vec<UserView>>> {
    content(call.records.users.all().iter().map(|user| view(&call, user)).collect())
}

async fn get(call: Call, _: ()) -> Result<Content<UserView>> {
    content(view(&call, &*find_or_fail(&call.records.users, call.id()).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct UserForm {
    id: String,
    email: String,
    password: String,
    accesscodes: Embedded<Vec<String>>,
}

async fn update(call: Call, Form(mut form): Form<UserForm>) -> Result<Message> {
    let records = &call.records;
    let mut user = records.users.fresh(&form.id).await?.ok_or_else(|| Refusal::unknown("User", &form.id))?;
    check_rank(&call, &user)?;
    if !form.email.is_empty() && form.email != user.spec.email {
        check_email(&form.email)?;
        if accounts::by_email(records, &form.email).await?.is_some_and(|other| other.name() != user.name()) {
            return Err(email_taken());
        }
    }
    if form.accesscodes.0.as_ref().is_some_and(|codes| codes.len() > MOST_CODES) {
        return Err(CodeError::TooMany.into());
    }
    let mut added = Vec::new();
    for code in form.accesscodes.0.iter_mut().flatten().filter(|code| !codes::holds(&user, code)) {
        *code = codes::normalize(code)?;
        added.push(code.clone());
    }
    let hash = if form.password.is_empty() { String::new() } else { hash(&call, &form.password).await? };
    for code in &added {
        if records.one_time_codes.find(code).await?.is_some() {
            codes::add(records, &user, code, call.now).await?;
            user = records.users.get(user.name()).filter(|cached| cached.uid() == user.uid()).unwrap_or(user);
        }
    }
    let change = |user: &mut User| {
        put(&form.email, &mut user.spec.email);
        put(&hash, &mut user.spec.password);
        form.accesscodes.put(&mut user.spec.access_codes);
    };
    edit(&records.users, &user, change).await?;
    message("updated", "")
}

async fn delete(call: Call, _: ()) -> Result<Message> {
    let user = find_or_fail(&call.records.users, call.id()).await?;
    check_rank(&call, &user)?;
    if call.records.sessions.keyed(user.name()).iter().any(|it| sessions::is_live(&call.records, it, call.now)) {
        return Err(Refusal::conflict("the user has a session that goes on; finish it first"));
    }
    remove(&call, &user).await?;
    message("success", "user deleted")
}

/// Deletes a user, and takes them out of the bindings that are ours to change.
pub async fn remove(call: &Call, user: &User) -> Result<()> {
    let bindings = &call.records.role_bindings;
    call.records.users.delete(user).await?;
    let is_other = |subject: &Subject| subject.kind != "User" || subject.name != user.name();
    for binding in bindings.keyed(user.name()).iter().filter(|binding| roles::is_managed(&***binding)) {
        if binding.subjects.iter().flatten().any(is_other) {
            let leave = |binding: &mut RoleBinding| binding.subjects.iter_mut().for_each(|it| it.retain(is_other));
            bindings.update(binding, leave).await?;
        } else {
            bindings.delete(binding).await?;
        }
    }
    Ok(())
}

/// Whoever sets a user's password can act as them.
fn check_rank(call: &Call, user: &User) -> Result<()> {
    match call.permissions().lacks(&Permissions::of(&call.records, user.name())) {
        Some(lacked) => Err(Refusal::denied(403, format!("this user has `{lacked}`, and you do not"))),
        None => Ok(()),
    }
}

pub fn check_email(email: &str) -> Result<()> {
    if email.len() > LONGEST_EMAIL || email.is_empty() || email.trim() != email || email.contains(char::is_control) {
        return Err(Refusal::bad(format!(
            "`email` must be one line of at most {LONGEST_EMAIL} bytes, with no space around it"
        )));
    }
    Ok(())
}

pub fn email_taken() -> Refusal {
    Refusal::new(409, "error", "user already exists")
}

pub async fn hash(call: &Call, password: &str) -> Result<String> {
    let _turn = call.limits.password_turn(call.address).await?;
    Ok(call.passwords.hash(password).await?)
}
