//! The environment and the heartbeat file of Crunchy's pgo-scheduler.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::builder::BoolishValueParser;
use clap::{CommandFactory as _, FromArgMatches as _};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use roadstead_schedules::legacy::{self, Generation, Legacy, Options, is_name};

use crate::component::{Component, schedules};
use crate::controller::{self, Process, Settings};
use crate::error::UserError;

const LEASE: &str = "pgo-scheduler";

/// What the installer's liveness probe allows.
const OLDEST_HEARTBEAT: Duration = Duration::from_secs(61);

/// How soon a heartbeat that was withheld is tried again.
const WHILE_UNHEALTHY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "It reads PGO_INSTALLATION_NAME, PGO_OPERATOR_NAMESPACE, NAMESPACE, TIMEOUT, CRUNCHY_DEBUG and TZ."
)]
pub struct Args {
    /// Carry out backup Pgtasks, where no operator is running
    #[arg(long, env = "ROADSTEAD_PGO_RUN_BACKUPS", value_parser = BoolishValueParser::new())]
    run_backups: bool,
    /// Whose images to use [default: as each Pgcluster's label `pgo-version` says]
    #[arg(long, env = "ROADSTEAD_PGO_VERSION", value_name = "VERSION")]
    pgo_version: Option<Version>,
    /// The file that is written every minute, while the watches work
    #[arg(long, env = "ROADSTEAD_PGO_HEARTBEAT_FILE", value_name = "FILE", default_value = "/tmp/scheduler.hb")]
    heartbeat_file: PathBuf,
    /// Only check that file's age, as a liveness probe in an image without a shell
    #[arg(long)]
    check_heartbeat: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Version {
    #[value(name = "4.5")]
    Early,
    #[value(name = "4.7", alias = "4.6")]
    Late,
}

pub(super) async fn run(args: Args) -> Result<()> {
    if args.check_heartbeat {
        return check_heartbeat(&args.heartbeat_file);
    }
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    let options = options(&args, variable)?;
    let settings = settings(&options, variable("CRUNCHY_DEBUG") == "true")?;
    controller::host(settings, async move |process: &Process| {
        let mode = legacy::Mode::of(&process.hub).await?;
        let legacy = legacy::start(schedules::context(process), options, mode).await;
        let legacy = legacy.context(UserError::new("cannot read the operator's settings"))?;
        let watched = legacy.clone();
        process.health.wait_for("watches", move || watched.is_healthy());
        process.shutdown.spawn_cancellable(beat(legacy.clone(), args.heartbeat_file));
        Ok(legacy)
    })
    .await
}

fn options(args: &Args, variable: impl Fn(&str) -> String) -> Result<Options, UserError> {
    let required = |name| {
        Some(variable(name)).filter(|it| !it.is_empty()).ok_or_else(|| UserError::new(format!("{name} is not set")))
    };
    let (installation, operator_namespace) = (required("PGO_INSTALLATION_NAME")?, required("PGO_OPERATOR_NAMESPACE")?);
    if crate::commands::label_value(&installation).is_err() {
        return Err(UserError::new(format!("PGO_INSTALLATION_NAME must be a label's value, not {installation:?}")));
    }
    // pgo-scheduler checks this, and then makes no use of it.
    let timeout = variable("TIMEOUT");
    if !timeout.is_empty() && timeout.parse::<i64>().is_err() {
        return Err(UserError::new(format!("TIMEOUT must be a whole number of seconds, not {timeout:?}")));
    }
    let listed = required("NAMESPACE").unwrap_or_else(|_| operator_namespace.clone());
    let namespaces = Vec::from_iter(listed.split(',').map(str::to_owned));
    if let Some(name) = namespaces.iter().find(|name| !is_name(name) || name.contains('.')) {
        let error = UserError::new(format!("{name:?} in NAMESPACE is not the name of a namespace"));
        return Err(error.with_hint("part the names by commas, with no spaces"));
    }
    // An image without a shell has no zone files either.
    let zone = roadstead_cron::zone(variable("TZ").trim_start_matches(':')).ok();
    Ok(Options {
        installation,
        operator_namespace,
        namespaces,
        zone: zone.or_else(|| TimeZone::try_system().ok()).unwrap_or(TimeZone::UTC),
        generation: args.pgo_version.map(|version| match version {
            Version::Early => Generation::Early,
            Version::Late => Generation::Late,
        }),
        runs_backups: args.run_backups,
    })
}

/// pgo-scheduler has no port and no Lease, and its account has no right to one. `ROADSTEAD_*` variables add either.
fn settings(options: &Options, debugs: bool) -> Result<Settings> {
    let own = Settings::command().try_get_matches_from(["roadstead"]);
    let own = own.context(UserError::new("cannot use the ROADSTEAD_* variables"))?;
    let is_unset = super::unset_in(&own);
    let mut settings = Settings::from_arg_matches(&own)?;
    let listeners = &mut settings.listeners;
    for (id, address) in
        [("health_listen", &mut listeners.health_listen), ("metrics_listen", &mut listeners.metrics_listen)]
    {
        if is_unset(id) {
            *address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        }
    }
    settings.components = vec![Component::Schedules];
    settings.clusters.leader_elect &= !is_unset("leader_elect");
    settings.clusters.lease = Some(LEASE.to_owned());
    settings.namespace.get_or_insert_with(|| options.operator_namespace.clone());
    if debugs && is_unset("log_level") {
        "debug".clone_into(&mut settings.log_level);
    }
    Ok(settings)
}

/// Writes the time once the watches work, and from then on at each whole minute.
async fn beat(legacy: Arc<Legacy>, file: PathBuf) {
    loop {
        if !legacy.is_healthy() {
            tokio::time::sleep(WHILE_UNHEALTHY).await;
            continue;
        }
        let now = Timestamp::now();
        if let Err(error) = tokio::fs::write(&file, format!("{now:.0}\n")).await {
            tracing::warn!("cannot write the heartbeat to `{}`: {error}", file.display());
        }
        tokio::time::sleep(Duration::from_millis(60_000 - now.as_millisecond().rem_euclid(60_000).unsigned_abs()))
            .await;
    }
}

fn check_heartbeat(file: &Path) -> Result<()> {
    let written = std::fs::metadata(file).and_then(|metadata| metadata.modified());
    let written = written.with_context(|| UserError::new(format!("there is no heartbeat in `{}`", file.display())))?;
    match written.elapsed().unwrap_or_default() {
        age if age < OLDEST_HEARTBEAT => Ok(()),
        age => bail!(UserError::new(format!("the last heartbeat was {} s ago", age.as_secs()))),
    }
}
