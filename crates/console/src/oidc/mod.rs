//! OpenID Connect: the authorization code flow, with PKCE.
//!
//! The server keeps nothing between the two halves. The tab that began a sign-in keeps one [`Secret`], from which the
//! state, the nonce and the verifier all follow, so a code is of no use in any other browser.

mod claims;
mod id_token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use axum::http::StatusCode;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder, Url};
use ring::digest::{SHA256, digest};
use roadstead_api::console::SignIn;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::claims::Mapping;
use self::claims::{Claims, text};
use self::id_token::Expected;
use crate::failure::{Failure, Result};
use crate::memo::Memo;
use crate::secret::Secret;
use crate::sessions::Proof;

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(300);

/// How to reach a provider, and what to make of its word.
#[derive(Clone)]
pub struct ProviderOptions {
    /// Its issuer, exactly as its tokens spell it.
    pub issuer: String,
    /// What people know it as. Absent means its host.
    pub name: Option<String>,
    /// What it knows the console as.
    pub client_id: String,
    /// Absent for a public client.
    pub client_secret: Option<String>,
    /// The only authorities to trust, as PEM. Absent means the system's.
    pub authorities: Option<Vec<u8>>,
    /// What to ask for beside `openid`.
    pub scopes: Vec<String>,
    /// Which claims make a user.
    pub mapping: Mapping,
}

/// An OpenID Connect provider. It is first called when somebody signs in, so its outage stops nothing else.
pub struct Provider {
    pub(crate) name: String,
    options: ProviderOptions,
    http: Client,
    endpoints: Memo<(), Arc<Endpoints>>,
}

#[derive(Deserialize)]
struct Endpoints {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Grant {
    id_token: String,
    access_token: Option<String>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Provider {
    /// Checks the options.
    pub fn new(options: ProviderOptions) -> anyhow::Result<Self> {
        let issuer = safe_url(&options.issuer)?;
        // A provider may close an idle connection just as it is used again, and a code cannot be sent a second time.
        let mut http = Client::builder().timeout(PATIENCE).redirect(Policy::none()).pool_max_idle_per_host(0);
        if is_loopback(&issuer) {
            http = http.no_proxy();
        }
        if let Some(pem) = &options.authorities {
            let authorities = Certificate::from_pem_bundle(pem).unwrap_or_default();
            ensure!(!authorities.is_empty(), "the file of authorities holds no PEM certificate");
            http = http.tls_certs_only(authorities);
        }
        let name = options.name.clone().unwrap_or_else(|| issuer.host_str().unwrap_or_default().to_owned());
        Ok(Self { name, options, http: http.build()?, endpoints: Memo::new(DISCOVERY_LIFETIME) })
    }

    /// Where to send the browser. The provider sends it back to `callback`, if it has that address on record.
    pub(crate) async fn begin(&self, flow: &Secret, callback: &str) -> Result<String> {
        let mut url = safe_url(&self.endpoints().await?.authorization_endpoint).map_err(trouble)?;
        let scopes = self.options.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, flow.derive("verifier").as_bytes()));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.options.client_id),
            ("redirect_uri", callback),
            ("scope", &Vec::from_iter(["openid"].into_iter().chain(scopes)).join(" ")),
            ("state", &flow.derive("state")),
            ("nonce", &flow.derive("nonce")),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    /// Redeems the code that the browser came back with.
    pub(crate) async fn finish(&self, flow: &Secret, callback: &str, code: &str, state: &str) -> Result<Proof> {
        if state != flow.derive("state") {
            return Err(Failure::bad("the provider's answer is for another sign-in. Sign in again"));
        }
        let claims = self.claims(&*self.endpoints().await?, flow, callback, code).await.map_err(trouble)?;
        let (user, labs_email) = (self.options.mapping.identity(&claims)?, claims::email(&claims).map(str::to_owned));
        Ok(Proof { user, via: SignIn::Oidc, labs_email, token: None })
    }

    async fn claims(&self, at: &Endpoints, flow: &Secret, callback: &str, code: &str) -> anyhow::Result<Claims> {
        let grant: Grant = ask(self.redemption(at, flow, callback, code)?).await.context("cannot redeem the code")?;
        // Read each time, so that a new key works at once. Only a code that the provider took gets this far.
        let KeySet { keys } = ask(self.http.get(safe_url(&at.jwks_uri)?)).await.context("cannot read its keys")?;
        let expected = Expected { issuer: &at.issuer, client: &self.options.client_id, nonce: &flow.derive("nonce") };
        let claims = id_token::verify(&grant.id_token, &keys, &expected).map_err(anyhow::Error::msg);
        let claims = claims.context("its ID token is not valid")?;

        // Many providers keep the email and the groups out of the token.
        let more = at.userinfo_endpoint.as_ref().zip(grant.access_token);
        let Some((endpoint, token)) = more.filter(|_| !self.options.mapping.finds_all_in(&claims)) else {
            return Ok(claims);
        };
        let request = self.http.get(safe_url(endpoint)?).bearer_auth(token);
        let mut all: Claims = ask(request).await.context("cannot read the user's details")?;
        ensure!(text(&all, "sub") == text(&claims, "sub"), "the user's details are another user's");
        all.extend(claims);
        Ok(all)
    }

    fn redemption(&self, at: &Endpoints, flow: &Secret, callback: &str, code: &str) -> anyhow::Result<RequestBuilder> {
        let (ProviderOptions { client_id, client_secret, .. }, verifier) = (&self.options, flow.derive("verifier"));
        let mut request = self.http.post(safe_url(&at.token_endpoint)?);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", &verifier),
        ];
        let methods = at.token_endpoint_auth_methods_supported.as_ref();
        match client_secret {
            Some(secret) if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) => {
                let [id, secret] = [client_id, secret].map(|it| form_urlencoded::byte_serialize(it.as_bytes()));
                request = request.basic_auth(String::from_iter(id), Some(String::from_iter(secret)));
            }
            Some(secret) => form.extend([("client_id", client_id.as_str()), ("client_secret", secret)]),
            None => form.push(("client_id", client_id)),
        }
        Ok(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(serde_urlencoded::to_string(form)?))
    }

    async fn endpoints(&self) -> Result<Arc<Endpoints>> {
        let discover = async {
            let own = self.options.issuer.trim_end_matches('/');
            let found: Endpoints = ask(self.http.get(format!("{own}/.well-known/openid-configuration"))).await?;
            ensure!(found.issuer.trim_end_matches('/') == own, "it calls itself `{}`, and not `{own}`", found.issuer);
            Ok(Arc::new(found))
        };
        self.endpoints.get((), discover).await.context("cannot read its settings").map_err(trouble)
    }
}

async fn ask<T: DeserializeOwned>(request: RequestBuilder) -> anyhow::Result<T> {
    let mut response = request.header(ACCEPT, "application/json").send().await?;
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        body.extend_from_slice(&piece);
        ensure!(body.len() <= LARGEST_ANSWER, "its answer is larger than {LARGEST_ANSWER} bytes");
    }
    if !response.status().is_success() {
        let refusal: Claims = serde_json::from_slice(&body).unwrap_or_default();
        let cause = text(&refusal, "error_description").or(text(&refusal, "error")).unwrap_or("no reason given");
        anyhow::bail!("it answered {} ({cause})", response.status());
    }
    // The parser's own words could quote a token.
    serde_json::from_slice(&body).ok().context("its answer is not the JSON that OpenID Connect prescribes")
}

fn safe_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).with_context(|| format!("`{text}` is not a URL"))?;
    let is_safe = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url));
    ensure!(is_safe, "`{text}` must begin with `https://`; only loopback may do without");
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn trouble(error: anyhow::Error) -> Failure {
    let message = format!("the provider did not sign you in: {error:#}");
    tracing::warn!(cause = ?format!("{error:#}"), "a sign-in by OpenID Connect failed");
    Failure::new(StatusCode::BAD_GATEWAY, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_spoken_to_in_the_clear() {
        for url in ["https://sso.test/realm", "http://127.0.0.1:9", "http://[::1]", "http://localhost"] {
            assert!(safe_url(url).is_ok(), "{url}");
        }
        for url in ["http://sso.test", "http://127.0.0.1.sso.test", "javascript:alert(1)", "sso.test", ""] {
            assert!(safe_url(url).is_err(), "{url}");
        }
    }
}
