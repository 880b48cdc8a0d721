//! The flags, facts and wiring of the schedules component.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use roadstead_api::schedule::{Schedule, ScheduleRun};
use roadstead_api::{crunchy, schedule};
use roadstead_runtime::{Resource, Rights};
use roadstead_schedules::{Context, Options, Scheduler, webhook};

use super::Facts;
use crate::controller::{Process, Running};

pub const FACTS: Facts = Facts {
    family: "roadstead-schedules",
    crds: || [schedule::crds(), crunchy::crds()].concat(),
    main_kinds: &[("roadstead.dev/v1alpha1", "Schedule"), ("roadstead.dev/v1alpha1", "ScheduleRun")],
    rights: |_| roadstead_schedules::rights(),
    viewers: || {
        let schedules = Rights::new().allow(&Resource::of::<Schedule>(), Rights::READ);
        schedules.allow(&Resource::of::<ScheduleRun>(), Rights::READ)
    },
    // Only Roadstead creates runs, since a run makes its schedule's work happen. Deleting one stops its Job.
    editors: || {
        Rights::new()
            .allow(&Resource::of::<Schedule>(), &["create", "update", "patch", "delete", "deletecollection"])
            .allow(&Resource::of::<ScheduleRun>(), &["delete"])
    },
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "schedules")]
pub struct Settings {
    /// The image with psql, for SQL schedules that name none
    #[arg(long, env = "ROADSTEAD_SQL_IMAGE", value_name = "IMAGE", default_value = "docker.io/library/postgres:17")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub sql_image: String,
}

pub(super) async fn start(process: &Process) -> Result<Running> {
    let authority = process.authority().await?;
    let sql_image = process.settings.schedules.sql_image.clone();
    let options = Options { sql_image, seal: authority.as_ref().map(|authority| authority.seal.clone()) };
    let scheduler = Scheduler::start(context(process), options);
    process.health.wait_for("schedules", move || scheduler.is_synced());
    let serve =
        |authority| Running { router: webhook::router(authority), hooks: webhook::hooks(), ..Running::default() };
    Ok(authority.map(serve).unwrap_or_default())
}

pub fn context(process: &Process) -> Context {
    Context {
        hub: process.hub.clone(),
        watches: process.watches.clone(),
        events: process.events.clone(),
        fence: process.fence.clone(),
        metrics: process.metrics.clone(),
        shutdown: process.shutdown.clone(),
    }
}
