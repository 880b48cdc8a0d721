//! Signing in and out. A labs account's password goes to the labs API, and not here.

use axum::Json;
use axum::extract::State;
use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::console::SignIn;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Shared;
use crate::failure::{Failure, Result};
use crate::labs::Account;
use crate::secret::Secret;
use crate::sessions::{Person, Proof};
use crate::{Console, Provider, ROOT};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    user: User,
    labs: Option<Account>,
    labs_notice: Option<String>,
    /// Given once, at sign-in.
    token: Option<String>,
}

#[derive(Serialize)]
struct User {
    username: String,
    groups: Vec<String>,
    via: SignIn,
    expires: Option<Time>,
}

#[derive(Deserialize)]
pub struct Token {
    token: String,
}

#[derive(Deserialize)]
pub struct Link {
    link: String,
}

#[derive(Deserialize)]
pub struct Callback {
    flow: String,
    code: String,
    state: String,
}

pub async fn config(State(console): Shared) -> Json<Value> {
    let mut config = json!({"version": env!("CARGO_PKG_VERSION")});
    if let Some(provider) = &console.provider {
        config["oidc"] = json!({"name": provider.name});
    }
    if console.labs.is_some() {
        config["labs"] = json!({"api": ""});
    }
    Json(config)
}

pub async fn session(State(console): Shared, person: Person) -> Result<Json<Session>> {
    describe(&console, person).await.map(Json)
}

pub async fn sign_out(State(console): Shared, person: Person) -> Result<StatusCode> {
    console.sessions.end(&person.secret).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn by_token(State(console): Shared, Json(Token { token }): Json<Token>) -> Result<Json<Session>> {
    let token = as_pasted(&token);
    if token.is_empty() {
        return Err(Failure::bad("paste a token, such as one from `kubectl create token`"));
    }
    let user = console.sessions.holder(&token).await?;
    let user = user.ok_or_else(|| Failure::signed_out("the hub does not accept this token. It may have expired"))?;
    start(&console, Proof { user, via: SignIn::Token, labs_email: None, token: Some(token) }).await
}

pub async fn by_link(State(console): Shared, Json(Link { link }): Json<Link>) -> Result<Json<Session>> {
    start(&console, console.sessions.open_link(&link).await?).await
}

pub async fn leave_for_provider(State(console): Shared, headers: HeaderMap) -> Result<Json<Value>> {
    let flow = Secret::generate()?;
    let url = provider(&console)?.begin(&flow, &callback(&headers)?).await?;
    Ok(Json(json!({"url": url, "flow": flow.reveal()})))
}

pub async fn by_provider(
    State(console): Shared,
    headers: HeaderMap,
    Json(back): Json<Callback>,
) -> Result<Json<Session>> {
    let flow =
        Secret::parse(&back.flow).ok_or_else(|| Failure::bad("this sign-in was not begun here. Sign in again"))?;
    let proof = provider(&console)?.finish(&flow, &callback(&headers)?, &back.code, &back.state).await?;
    start(&console, proof).await
}

async fn start(console: &Console, proof: Proof) -> Result<Json<Session>> {
    let person = console.sessions.start(proof, console.session_lifetime).await?;
    tracing::info!(user = ?person.user.username, via = ?person.session.via, "signed in to the console");
    Ok(Json(Session { token: Some(person.secret.reveal()), ..describe(console, person).await? }))
}

async fn describe(console: &Console, Person { user, session, .. }: Person) -> Result<Session> {
    let (mut account, mut notice) = (None, None);
    match (&console.labs, &session.labs_email, &session.expires) {
        (Some(labs), Some(email), Some(expires)) => {
            account = labs.account(email, expires.0).await?;
            notice =
                account.is_none().then(|| format!("{email} is on no class's roster. Ask your organiser to add it."));
        }
        (Some(_), None, _) if session.via == SignIn::Oidc => {
            notice = Some("The provider gave no verified email, so no class's roster can name you.".to_owned());
        }
        _ => {}
    }
    let user =
        User { username: user.username, groups: user.groups, via: session.via, expires: session.expires.clone() };
    Ok(Session { user, labs: account, labs_notice: notice, token: None })
}

fn provider(console: &Console) -> Result<&Provider> {
    console.provider.as_ref().ok_or_else(|| Failure::not_found("this console has no OpenID Connect provider"))
}

/// The browser knows the console's address better than a server behind a proxy. The provider checks it.
fn callback(headers: &HeaderMap) -> Result<String> {
    let origin = headers.get(ORIGIN).and_then(|origin| origin.to_str().ok()).filter(|origin| origin.contains("://"));
    Ok(format!("{}{ROOT}callback", origin.ok_or_else(|| Failure::bad("the request has no `Origin` header"))?))
}

/// A token that was copied from a terminal has line breaks, and one from a header its scheme.
fn as_pasted(text: &str) -> String {
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    words.skip_while(|word| word.eq_ignore_ascii_case("bearer")).collect()
}
