//! A learner in the demo's class, who makes the calls that a browser would.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures::{SinkExt as _, StreamExt as _};
use reqwest::Method;
use roadstead_api::hobbyfarm::decode;
use roadstead_labs_core::ids;
use serde_json::Value;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Learner {
    api: SocketAddr,
    http: reqwest::Client,
    token: String,
}

impl Learner {
    /// Registers with a password that nobody is told, and signs in.
    pub async fn register(api: SocketAddr, email: &str, code: &str) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
        let (guest, password) = (Self { api, http, token: String::new() }, ids::random(20));
        let form = [("email", email), ("password", &password), ("access_code", code)];
        guest.call(Method::POST, "/auth/registerwithaccesscode", &form).await?;
        let token = guest.call(Method::POST, "/auth/authenticate", &form).await?;
        Ok(Self { token: token.as_str().context("no token came")?.to_owned(), ..guest })
    }

    /// Starts a scenario, and returns the name of its claim.
    pub async fn start(&self, scenario: &str) -> Result<String> {
        let session = self.call(Method::POST, "/session/new", &[("scenario", scenario)]).await?;
        Ok(session["vm_claim"][0].as_str().context("the session has no claim")?.to_owned())
    }

    /// The machine of a claim, if it is ready.
    pub async fn machine(&self, claim: &str) -> Result<String> {
        let claim = self.call(Method::GET, &format!("/vmclaim/{claim}"), &[]).await?;
        ensure!(claim["ready"] == true, "the claim is {claim}");
        Ok(claim["vm"]["box"]["vm_id"].as_str().context("the claim has no machine")?.to_owned())
    }

    /// Types a line into a terminal, and waits until the screen shows `answer`.
    pub async fn type_line<'a>(
        &self,
        shell: SocketAddr,
        machine: &str,
        line: &str,
        answer: &'a str,
    ) -> Result<&'a str> {
        let address = format!("ws://{shell}/shell/{machine}/connect?auth={}", self.token);
        let (mut socket, _) = tokio_tungstenite::connect_async(address).await.context("cannot open a terminal")?;
        socket.send(Message::text(format!("{line}\n"))).await?;
        let mut screen = String::new();
        while !screen.contains(answer) {
            let Ok(Some(frame)) = timeout(PATIENCE, socket.next()).await else {
                bail!("the terminal shows {screen:?}")
            };
            screen.push_str(frame?.to_text()?);
        }
        Ok(answer)
    }

    /// The content of the reply, or else its message.
    async fn call(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<Value> {
        let request = self.http.request(method, format!("http://{}{path}", self.api)).bearer_auth(&self.token);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let response = request.body(serde_urlencoded::to_string(form)?).send().await?;
        let (status, body) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "`{path}` answered {status}: {body}");
        let mut reply: Value = serde_json::from_str(&body)?;
        match reply["content"].as_str().and_then(decode) {
            Some(content) => Ok(serde_json::from_str(&content)?),
            None => Ok(reply["message"].take()),
        }
    }
}
