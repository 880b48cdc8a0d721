//! `roadstead console link`: a way into the console for those whose kubeconfig has no token to paste.

use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::http::Uri;
use roadstead_access::{Identity, whoami};
use roadstead_api::duration;

use crate::controller::settings::period;
use crate::error::UserError;
use crate::hub::HubArgs;
use crate::output::{self, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a link that signs in once. It takes the right to create ConsoleSessions in Roadstead's namespace
    #[command(mut_arg("namespace", |flag| flag.help("Roadstead's own namespace").default_value("roadstead-system")))]
    Link(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Where browsers reach the console
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000", value_parser = origin)]
    url: String,
    /// The user to sign in as [default: you]
    #[arg(long = "as", value_name = "USER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// A group of that user. Repeat it for more
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// Sign in to this labs account too
    #[arg(long, value_name = "EMAIL")]
    labs_account: Option<String>,
    /// How long the link waits to be opened
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = period)]
    valid_for: Duration,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(Command::Link(args): Command) -> Result<()> {
    let hub = args.hub.connect().await?;
    let user = match args.user {
        Some(username) => {
            let groups = [args.groups, vec!["system:authenticated".to_owned()]].concat();
            Identity { username, groups, ..Identity::default() }
        }
        None => whoami(&hub.connection).await.context("cannot ask the hub who you are")?,
    };
    let name = printable(&user.username).to_string();
    let link = roadstead_console::link(&hub.connection, &hub.namespace, user, args.labs_account, args.valid_for).await;
    let link = link.with_context(|| UserError::new(format!("cannot make a link in namespace `{}`", hub.namespace)))?;
    output::note(format_args!("This signs in as {name}, once, within {}:", duration::format(args.valid_for)));
    output::print(format!("{}{link}\n", args.url))
}

/// Reads an address as it stands in a browser, and keeps its scheme and host.
fn origin(text: &str) -> Result<String, &'static str> {
    let parts = text.parse::<Uri>().unwrap_or_default().into_parts();
    let origin = parts.scheme.filter(|scheme| ["http", "https"].contains(&scheme.as_str())).zip(parts.authority);
    origin.map(|(scheme, host)| format!("{scheme}://{host}")).ok_or("write it as https://HOST or http://HOST:PORT")
}
