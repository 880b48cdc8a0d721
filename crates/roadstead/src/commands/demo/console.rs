//! The demo's last step: the console, with a class that anybody can join.

use std::env;
use std::io::{self, IsTerminal as _};
use std::net::SocketAddr;
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use reqwest::Client;
use roadstead_console::ROOT;
use roadstead_labs_core::ids;
use serde_json::{Value, json};
use tokio::process::Command;

use super::learner::Learner;
use super::screen;
use super::shell::Shell;
use super::tour::until;

const ORGANISER: &str = "organiser";
const CODE: &str = "lighthouse";

/// Prints a link that signs in as the sandbox's administrator. If the demo is to `exit`, it tries the link and
/// the class itself.
pub async fn run(shell: &Shell<'_>, address: SocketAddr, exit: bool) -> Result<()> {
    screen::heading("Open the console")?;
    shell.run_one(&format!("roadstead lab admin {ORGANISER} --password-stdin"), ids::random(20).into()).await?;
    let make_link = format!("roadstead console link --url http://{address} --labs-account {ORGANISER} --valid-for 24h");
    let link = shell.show(&make_link).await?;

    let http = Client::builder().no_proxy().tls_certs_only([]).build()?;
    let page = http.get(format!("http://{address}{ROOT}")).send().await?;
    let has_pages = page.status().is_success();
    if !has_pages {
        screen::text(page.text().await?)?;
    }
    shell.run_one("kubectl apply -n hobbyfarm -f -", open_class()?.to_string().into()).await?;
    if exit {
        sign_in(&http, link.trim()).await?;
        return join(address).await;
    }

    screen::text("That link signs you in once, as operator and organiser. To be a learner, open a private window at")?;
    screen::text(format_args!("http://{address}{ROOT}register?code={CODE}"))?;
    if has_pages && has_desktop() {
        // A link of its own, so that the one on the screen still works.
        open_in_browser(shell.run(&make_link).await?.trim());
    }
    Ok(())
}

/// Makes the calls that a browser would.
async fn sign_in(http: &Client, link: &str) -> Result<()> {
    let (home, secret) = link.split_once("#link=").context("the link has no secret")?;
    let request = http.post(format!("{home}api/sign-in/link")).header("content-type", "application/json");
    let response = request.body(json!({"link": secret}).to_string()).send().await?;
    let session: Value = serde_json::from_str(&response.text().await?)?;
    let name =
        session["user"]["username"].as_str().with_context(|| format!("the link failed: {}", session["message"]))?;
    ensure!(session["labs"]["email"] == ORGANISER, "the link signs in to no labs account");
    screen::text(format_args!("It signs in as {name}, and as {ORGANISER} in labs."))
}

/// Any code registers, so only a scenario that starts shows that the class is open.
async fn join(address: SocketAddr) -> Result<()> {
    let visitor = Learner::register(address, "visitor", CODE).await?;
    until("the open class takes a learner", async || visitor.start("first-steps").await).await?;
    screen::text(format_args!("The code {CODE} lets a visitor into the open class."))
}

/// It is small, so that the room for the things to try is still there.
fn open_class() -> Result<Value> {
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    Ok(json!({
        "apiVersion": "hobbyfarm.io/v1",
        "kind": "ScheduledEvent",
        "metadata": {"name": "open-lab"},
        "spec": {
            "event_name": "Open lab",
            "access_code": CODE,
            "start_time": now,
            "end_time": now + SignedDuration::from_hours(8),
            "scenarios": ["first-steps"],
            "required_vms": {"pods": {"busybox": 3}},
        },
    }))
}

fn has_desktop() -> bool {
    io::stdout().is_terminal() && ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| env::var_os(name).is_some())
}

/// If that fails, the link is on the screen.
fn open_in_browser(link: &str) {
    let mut opener = Command::new("xdg-open");
    // In a group of its own, so that Ctrl-C here does not close the browser.
    let _ = opener.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn();
}
