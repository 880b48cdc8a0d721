//! Registering, signing in, and a user's own account.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::hobbyfarm::{User, time};
use roadstead_labs_core::codes::{self, CodeError};
use roadstead_labs_core::sessions::{self, Change};
use roadstead_labs_core::{Meta as _, accounts, settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codes::try_code;
use super::{edit, stored, users};
use crate::access::Needs;
use crate::limits::Code;
use crate::server::*;

/// The most that a user's settings can hold: keys, and bytes of keys and values.
const MOST_SETTINGS: usize = 100;
const MOST_SETTING_BYTES: usize = 8 << 10;
const SHORTEST_SIGN_IN: Duration = Duration::from_secs(3600);

pub fn routes() -> Vec<Route> {
    vec![
        route("POST /auth/registerwithaccesscode", Needs::Nothing, register, "Creates an account").requires(&[
            "email",
            "password",
            "access_code",
        ]),
        route("POST /auth/authenticate", Needs::Nothing, sign_in, "Signs in. The message is the token"),
        route("GET /auth/access", Needs::Token, access, "The caller's permissions").denies(401, 403),
        route("POST /auth/changepassword", Needs::Token, change_password, "Changes the password, and voids tokens"),
        route("GET /auth/settings", Needs::Token, get_settings, "The caller's preferences"),
        route("POST /auth/settings", Needs::Token, set_settings, "Sets some of the caller's preferences"),
        route("GET /auth/delete", Needs::Token, delete, "Deletes the caller's account").denies(401, 403),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Registration {
    email: String,
    password: String,
    access_code: String,
}

async fn register(call: Call, Form(form): Form<Registration>) -> Result<Message<201>> {
    if settings::is_on(&call.records, settings::REGISTRATION_DISABLED) {
        return Err(Refusal::new(409, "disabled", "registration disabled"));
    }
    users::check_email(&form.email)?;
    let (code, found) = try_code(&call, &form.access_code).await?;
    if accounts::by_email(&call.records, &form.email).await?.is_some() {
        return Err(users::email_taken());
    }
    call.limits.try_registration(call.address, &code)?;
    let mut user = accounts::new_user(&form.email, users::hash(&call, &form.password).await?);
    if found != Code::OneTime {
        user.spec.access_codes.push(code.clone());
    }
    let user = accounts::create(&call.records, user).await?.ok_or_else(users::email_taken)?;
    // The account exists whatever becomes of the code, and its owner can add another.
    if found == Code::OneTime
        && let Err(CodeError::Api(error)) = codes::add(&call.records, &user, &code, call.now).await
    {
        tracing::warn!(user = user.name(), status = error.code(), "cannot redeem a new user's one-time code");
    }
    message("info", "created user")
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Credentials {
    email: String,
    password: String,
}

async fn sign_in(call: Call, Form(form): Form<Credentials>) -> Result<Message> {
    let user = prove(&call, &form.email, &form.password).await?.ok_or_else(|| Refusal::denied(401, "login failed"))?;
    let stamp = |user: &mut User| user.spec.last_login_timestamp = time::format(call.now);
    if let Err(error) = call.records.users.update(&user, stamp).await {
        tracing::warn!(user = user.name(), "cannot record a sign-in: {error}");
    }
    let lifetime = settings::hours(&call.records, settings::TOKEN_EXPIRATION).max(SHORTEST_SIGN_IN);
    // The wait for bcrypt may have been long.
    message("authorized", call.tokens.issue(&user, jiff::Timestamp::now(), lifetime))
}

/// The user whose password this is.
async fn prove(call: &Call, email: &str, password: &str) -> Result<Option<Arc<User>>> {
    let known = accounts::by_email(&call.records, email).await?;
    let _turn = call.limits.password_turn(call.address).await?;
    // Another replica may have just changed the password.
    let user = match known {
        Some(user) => call.records.users.fresh(user.name()).await?,
        None => None,
    };
    call.limits.try_password(call.address, email, user.is_some())?;
    let is_right = call.passwords.verify(password, user.as_ref().map(|user| user.spec.password.as_str())).await;
    call.limits.end_password_try(call.address, email, is_right);
    Ok(user.filter(|_| is_right))
}

#[derive(Serialize, JsonSchema)]
struct AccessSet {
    subject: String,
    /// `true` for each `/GROUP/RESOURCE/VERB` that is allowed. Any part may be `*`.
    access: BTreeMap<String, bool>,
}

async fn access(call: Call, _: ()) -> Result<Content<AccessSet>> {
    let access = call.permissions().keys().map(|key| (key, true)).collect();
    Ok(Content("access_set", AccessSet { subject: call.user.name().to_owned(), access }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PasswordChange {
    old_password: String,
    new_password: String,
}

async fn change_password(call: Call, Form(form): Form<PasswordChange>) -> Result<Message> {
    if form.old_password.is_empty() || form.new_password.is_empty() {
        return Err(Refusal::failed("`old_password` and `new_password` are required"));
    }
    let proven = prove(&call, &call.user.spec.email, &form.old_password).await?;
    let proven = proven.filter(|user| user.uid() == call.user.uid());
    let user = proven.ok_or_else(|| Refusal::failed("the old password is wrong"))?;
    let hash = users::hash(&call, &form.new_password).await?;
    edit(&call.records.users, &user, |user| user.spec.password.clone_from(&hash)).await?;
    message("success", "password changed")
}

async fn get_settings(call: Call, _: ()) -> Result<Content<Option<BTreeMap<String, String>>>> {
    // Only `null` makes the UIs fall back on their defaults.
    content(Some(call.user.spec.settings.clone()).filter(|settings| !settings.is_empty()))
}

async fn set_settings(call: Call, Fields(given): Fields) -> Result<Message> {
    let user = stored(&call.records.users, call.user.name()).await?;
    let mut fits = true;
    let set = |user: &mut User| {
        let mut settings = if call.options.legacy_replies { BTreeMap::new() } else { user.spec.settings.clone() };
        settings.extend(given.clone());
        let bytes: usize = settings.iter().map(|(key, value)| key.len() + value.len()).sum();
        fits = settings.len() <= MOST_SETTINGS && bytes <= MOST_SETTING_BYTES;
        if fits {
            user.spec.settings = settings;
        }
    };
    edit(&call.records.users, &user, set).await?;
    if !fits {
        let limit = format!("settings can have at most {MOST_SETTINGS} keys and {MOST_SETTING_BYTES} bytes in all");
        return Err(Refusal::new(413, "toolarge", limit));
    }
    message("success", "settings updated")
}

async fn delete(call: Call, _: ()) -> Result<Empty<200>> {
    for session in call.records.sessions.keyed(call.user.name()) {
        sessions::change(&call.records, &session, Change::End, call.now).await?;
    }
    users::remove(&call, &call.user).await.map(|()| Empty)
}
