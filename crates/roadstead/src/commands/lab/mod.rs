//! `roadstead lab`: what authors and organisers do, with their own rights in the labs namespace.

mod admin;
mod enroll;
mod lint;
mod progress;
mod roster;
mod scenario;
mod test;

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use roadstead_api::hobbyfarm::{ScheduledEvent, User};
use roadstead_labs_core::{Kind, Meta as _, Records, Table, accounts};
use roadstead_runtime::{ApiError, Watches};
use serde::de::IgnoredAny;

use crate::error::UserError;
use crate::hub::{HubArgs, INSTALL_HINT};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check scenario folders, and name the file and line of each mistake. It needs no cluster
    Lint(lint::Args),
    /// Create or update a Scenario from a folder
    Apply(scenario::ApplyArgs),
    /// Write a Scenario to a folder
    Export(scenario::ExportArgs),
    /// Play a scenario on real machines, and run its checks
    Test(test::Args),
    /// Make an administrator, or set one's password
    Admin(admin::Args),
    /// Give a list of learners their accounts
    #[command(subcommand)]
    Roster(roster::Command),
    /// Show how far the learners of an event have come
    Progress(progress::Args),
    /// Ready a member for pod machines: make the labs namespace there, and an account for the shell server
    Enroll(enroll::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Lint(args) => lint::run(&args),
        Command::Apply(args) => scenario::apply(args).await,
        Command::Export(args) => scenario::export(args).await,
        Command::Test(args) => test::run(args).await,
        Command::Admin(args) => admin::run(args).await,
        Command::Roster(roster::Command::Import(args)) => roster::import(args).await,
        Command::Progress(args) => progress::run(args).await,
        Command::Enroll(args) => enroll::run(args).await,
    }
}

/// The flags that say where the labs are.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |namespace| namespace
    .help("The labs namespace [default: $ROADSTEAD_LABS_NAMESPACE, else $HF_NAMESPACE, else hobbyfarm]")))]
pub struct LabsArgs {
    #[command(flatten)]
    hub: HubArgs,
}

impl LabsArgs {
    /// Reads the kubeconfig. Nothing is sent yet.
    async fn connect(&self) -> Result<Records> {
        let variables = ["ROADSTEAD_LABS_NAMESPACE", "HF_NAMESPACE"].map(|name| std::env::var(name).ok());
        let namespace = self.hub.namespace.iter().chain(variables.iter().flatten()).find(|name| !name.is_empty());
        let watches = Watches::new(self.hub.connect().await?.connection);
        Ok(Records::new(&watches, namespace.map_or("hobbyfarm", String::as_str)))
    }
}

/// Fills a table.
async fn open<K: Kind>(records: &Records, table: &Table<K>) -> Result<()> {
    // A watch would try for ever where the user lacks the right.
    let first = format!("{}?limit=1", table.resource().collection_path(&records.namespace)?);
    let listed = records.hub.get_json::<IgnoredAny>(&first).await;
    listed.map_err(|error| failure(error, format!("cannot list the {}", table.resource().plural)))?;
    table.open();
    records.synced().await;
    Ok(())
}

/// Fills the tables that [`create_user`] reads. What a deleted user left behind is looked for as far as rights allow.
async fn open_accounts(records: &Records) -> Result<()> {
    async fn if_allowed<K: Kind>(records: &Records, table: &Table<K>) {
        if open(records, table).await.is_err() {
            table.leave_empty();
        }
    }
    open(records, &records.users).await?;
    tokio::join!(
        if_allowed(records, &records.role_bindings),
        if_allowed(records, &records.cluster_role_bindings),
        if_allowed(records, &records.progress),
    );
    Ok(())
}

async fn create_user(records: &Records, user: User) -> Result<Arc<User>> {
    accounts::create(records, user).await?.context(UserError::new("somebody has just registered this email"))
}

/// A call to the hub failed while `doing` something.
fn failure(error: ApiError, doing: String) -> anyhow::Error {
    match error.is_unserved() {
        true => anyhow::Error::new(error).context(UserError::new(doing).with_hint(INSTALL_HINT)),
        false => anyhow::Error::new(error).context(doing),
    }
}

/// The event with this name, or else the only one with this title.
async fn find_event(records: &Records, name: &str) -> Result<Arc<ScheduledEvent>> {
    open(records, &records.events).await?;
    let events = records.events.all();
    let titled: Vec<_> = events.iter().filter(|event| event.spec.event_name == name).collect();
    let list = |events: &[&Arc<ScheduledEvent>]| {
        Vec::from_iter(events.iter().take(10).map(|it| format!("`{}` ({})", it.name(), it.spec.event_name))).join(", ")
    };
    let named = records.events.get(name);
    if named.is_none() && titled.len() > 1 {
        bail!(
            UserError::new(format!("several events are titled `{name}`"))
                .with_hint(format!("name one: {}", list(&titled)))
        );
    }
    named.or(titled.first().map(|event| Arc::clone(event))).with_context(|| {
        let hint = match events.is_empty() {
            true => "it has none; `-n` names another namespace".to_owned(),
            false => format!("it has {}", list(&Vec::from_iter(&events))),
        };
        UserError::new(format!("namespace `{}` has no event `{name}`", records.namespace)).with_hint(hint)
    })
}
