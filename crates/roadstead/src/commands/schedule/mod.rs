//! `roadstead schedule`: Schedules and pgo-scheduler's ConfigMaps alike, read with the user's own rights.

mod next;
mod stored;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use roadstead_api::List;
use roadstead_api::schedule::{READY_CONDITION, RUN_NOW_ANNOTATION, RunPhase, RunStatus};
use roadstead_runtime::{ObjectKey, Raw, Scope, Subscriber, Watches};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use self::stored::Stored;
use crate::error::UserError;
use crate::hub::{Hub, HubArgs};
use crate::output::{self, DataFormat, ListFormat, printable};

/// Until a request has its run, another can overwrite it. That is checked for this often.
const RECHECK: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print when an expression fires. It needs no cluster
    Next(next::Args),
    /// List the schedules, with their next slots and last successes
    List {
        /// List the schedules of every namespace
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// Print more columns, names alone, or data
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<ListFormat>,
        #[command(flatten)]
        hub: HubArgs,
    },
    /// Run a schedule now, even if it is suspended
    Run {
        /// The schedule
        name: String,
        /// Wait for the run to end, and exit with 0 only if it succeeded
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        hub: HubArgs,
    },
    /// List the runs that a schedule has kept, oldest first
    History {
        /// The schedule
        name: String,
        /// Print data
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<DataFormat>,
        #[command(flatten)]
        hub: HubArgs,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Next(args) => next::run(&args),
        Command::List { all_namespaces, output, hub } => list(&hub.connect().await?, all_namespaces, output).await,
        Command::Run { name, wait, hub } => run_now(&hub.connect().await?, &name, wait).await,
        Command::History { name, output, hub } => history(&hub.connect().await?, &name, output).await,
    }
}

async fn list(hub: &Hub, all_namespaces: bool, format: Option<ListFormat>) -> Result<()> {
    let namespace = if all_namespaces { "" } else { &hub.namespace };
    let found = Stored::list(hub, namespace).await?;
    if let Some(format) = format.and_then(ListFormat::data) {
        return output::print(format.render(&List { items: found.into_iter().map(|it| it.schedule).collect() })?);
    }
    if found.is_empty() {
        let place = if all_namespaces { "any namespace".into() } else { format!("namespace `{namespace}`") };
        output::note(format_args!("No schedules in {place}."));
        return Ok(());
    }
    output::print(match format {
        Some(ListFormat::Name) => found.iter().map(|stored| format!("{stored}\n")).collect(),
        _ => tables::schedules(&found, all_namespaces, format == Some(ListFormat::Wide), Timestamp::now()),
    })
}

async fn history(hub: &Hub, name: &str, format: Option<DataFormat>) -> Result<()> {
    let stored = Stored::find(hub, name).await?;
    let runs = stored.runs(hub).await?;
    match format {
        Some(format) => output::print(format.render(&List { items: runs })?),
        None if runs.is_empty() => {
            output::note(format_args!("{stored} has no runs yet."));
            Ok(())
        }
        None => output::print(tables::runs(&runs)),
    }
}

async fn run_now(hub: &Hub, name: &str, waits: bool) -> Result<()> {
    let stored = Stored::find(hub, name).await?;
    let ready = stored.status().and_then(|status| status.condition(READY_CONDITION));
    let may_run = ["Scheduled", "Suspended", "NeverFires"];
    if let Some(ready) = ready.filter(|ready| !may_run.contains(&ready.reason.as_str())) {
        bail!(UserError::new(format!("{stored} cannot run: {}", ready.message)));
    }
    let request = Timestamp::now().to_string();
    let patch = json!({"metadata": {"uid": stored.uid, "annotations": {RUN_NOW_ANNOTATION: request}}});
    let patched = hub.connection.merge_patch(&stored.resource(), &stored.key, patch).await;
    patched.with_context(|| format!("cannot ask for a run of {stored}"))?;
    let run = roadstead_schedules::requested_run(&stored.key.name, &stored.uid, &request);
    output::confirm(format!("{run} requested\n"))?;
    if !waits {
        return Ok(());
    }

    let status = until_finished(hub, &stored, &run, &request).await?;
    if status.phase != RunPhase::Succeeded {
        bail!(UserError::new(format!("run `{run}` is {}: {}", status.phase.as_str(), status.message)));
    }
    output::confirm(format!("{run} succeeded in {}\n", status.duration))?;
    match tables::details(&status).as_str() {
        "" => Ok(()),
        details => output::confirm(format!("{}\n", printable(details))),
    }
}

/// Says what the run waits for meanwhile.
async fn until_finished(hub: &Hub, stored: &Stored, name: &str, request: &str) -> Result<RunStatus> {
    let (sender, mut latest) = watch::channel(None);
    let scope = Scope::object(stored.run_resource(), &ObjectKey::new(&stored.key.namespace, name));
    // A watch would try for ever where the user lacks the right.
    hub.connection.list(&scope).await.context("cannot follow the run")?;
    let _watch = Watches::new(hub.connection.clone()).subscribe(scope, Arc::new(Latest(sender)));
    while timeout(RECHECK, latest.changed()).await.is_err() {
        let now = Stored::find(hub, &stored.to_string()).await?.schedule.metadata.annotations.unwrap_or_default();
        if now.get(RUN_NOW_ANNOTATION).is_none_or(|it| it != request) && latest.borrow().is_none() {
            bail!(UserError::new(format!(
                "a later request or edit took the place of this one, before {stored} saw it"
            )));
        }
    }
    let mut said = String::new();
    loop {
        let run = latest.borrow_and_update().clone();
        let status =
            stored.read_run(&run.with_context(|| UserError::new(format!("run `{name}` was deleted")))?)?.status;
        if status.phase.is_finished() {
            return Ok(status);
        }
        if status.message != said && !status.message.is_empty() {
            output::note(printable(&status.message));
        }
        said = status.message;
        latest.changed().await?;
    }
}

/// Passes on the latest version of one object.
struct Latest(watch::Sender<Option<Raw>>);

impl Subscriber for Latest {
    fn apply(&self, object: &Raw) {
        self.0.send_replace(Some(object.clone()));
    }

    fn delete(&self, _: &ObjectKey) {
        self.0.send_replace(None);
    }
}
