//! The calls that HobbyFarm's UIs make.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use reqwest::{Method, RequestBuilder, redirect::Policy};
use serde_json::Value;

use super::{PASSWORD, Terminal};
use crate::{Controller, Listener, Object, PATIENCE, eventually};

/// An API and a shell server.
#[derive(Clone)]
pub struct Site {
    /// The API.
    pub api: SocketAddr,
    /// The shell server.
    pub shell: SocketAddr,
    /// A client that follows no redirect.
    pub http: reqwest::Client,
}

/// What the API answered.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The envelope's message, or else the whole body.
    pub message: String,
    /// The envelope's content, decoded.
    pub content: Object,
}

/// A user who has signed in.
#[derive(Clone)]
pub struct Account {
    /// Where the calls go. A token works on every replica.
    pub site: Site,
    /// The token.
    pub token: String,
}

impl Site {
    /// The API of one process and the shell server of another, or of the same.
    pub async fn of(api: &Controller, shell: &Controller) -> Result<Self> {
        Self::at(api.reach(Listener::Http).await?, shell.reach(Listener::Shell).await?)
    }

    /// The servers at these addresses.
    pub fn at(api: SocketAddr, shell: SocketAddr) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
        Ok(Self { api, shell, http: http.timeout(PATIENCE).build()? })
    }

    /// Registers with a code, and signs in.
    pub async fn register(&self, email: &str, code: &str) -> Result<Account> {
        let form = [("email", email), ("password", PASSWORD), ("access_code", code)];
        Reply::to(self.request(Method::POST, "/auth/registerwithaccesscode", &form)?).await?.success()?;
        self.sign_in(email).await
    }

    /// Signs in with [`PASSWORD`].
    pub async fn sign_in(&self, email: &str) -> Result<Account> {
        let request = self.request(Method::POST, "/auth/authenticate", &[("email", email), ("password", PASSWORD)])?;
        Ok(Account { site: self.clone(), token: Reply::to(request).await?.success()?.message })
    }

    fn request(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<RequestBuilder> {
        let request = self.http.request(method, format!("http://{}{path}", self.api));
        Ok(request.header("content-type", "application/x-www-form-urlencoded").body(serde_urlencoded::to_string(form)?))
    }
}

impl Reply {
    /// Sends a request.
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let (status, body) = (response.status().as_u16(), response.text().await?);
        let envelope: Value = serde_json::from_str(&body).unwrap_or_default();
        let content = match envelope["content"].as_str() {
            Some(encoded) => serde_json::from_slice(&BASE64_STANDARD.decode(encoded)?)?,
            None => Value::Null,
        };
        let message = envelope["message"].as_str().map_or(body.clone(), str::to_owned);
        Ok(Self { status, message, content: Object(content) })
    }

    /// Fails unless the status says that it worked.
    pub fn success(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "the server answered {}: {}", self.status, self.message);
        Ok(self)
    }
}

impl Account {
    /// Calls the API with a form, whatever comes of it.
    pub async fn call(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<Reply> {
        Reply::to(self.site.request(method, path, form)?.bearer_auth(&self.token)).await
    }

    /// The content at a path.
    pub async fn get(&self, path: &str) -> Result<Object> {
        Ok(self.call(Method::GET, path, &[]).await?.success().with_context(|| format!("GET {path}"))?.content)
    }

    /// Starts a scenario, and returns the session.
    pub async fn start(&self, scenario: &str, code: &str) -> Result<Object> {
        let reply = self.call(Method::POST, "/session/new", &[("scenario", scenario), ("access_code", code)]).await?;
        Ok(reply.success()?.content)
    }

    /// Like [`start`](Self::start), at an API that may not have heard of the class yet.
    pub async fn start_eventually(&self, scenario: &str, code: &str) -> Result<Object> {
        eventually("the learner has a session", async || self.start(scenario, code).await).await
    }

    /// A session's first claim.
    pub async fn claim(&self, session: &Object) -> Result<Object> {
        self.get(&format!("/vmclaim/{}", session.text("/vm_claim/0"))).await
    }

    /// Waits until a session's first claim is ready, and returns the name of its machine `box`.
    pub async fn machine(&self, session: &Object) -> Result<String> {
        eventually("the learner's machine is ready", async || {
            let claim = self.claim(session).await?;
            ensure!(claim.0["ready"] == true, "the claim is {}", claim.0);
            Ok(claim.text("/vm/box/vm_id").to_owned())
        })
        .await
    }

    /// Ends a session.
    pub async fn finish(&self, session: &Object) -> Result<()> {
        self.call(Method::PUT, &format!("/session/{}/finished", session.text("/id")), &[]).await?.success().map(drop)
    }

    /// Opens a terminal on a machine.
    pub async fn terminal(&self, machine: &str) -> Result<Terminal> {
        Terminal::open(&format!("ws://{}/shell/{machine}/connect?auth={}", self.site.shell, self.token)).await
    }
}
