//! Schedules that are due together, beside CronJobs that are. One watch times the Jobs of each.
//!
//! The sandbox's controller manager may make 5,000 calls a second, so its rate limit plays no part.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::{Cluster, manifest};
use roadstead_runtime::{Resource, Scope};
use serde_json::json;

use crate::{Arrivals, Delays, create_all, job_template, schedule};

/// Time for an object of each kind to be created and first looked at.
const SET_UP_EACH: Duration = Duration::from_millis(15);

pub async fn measure(hub: &Cluster, count: u32, cron_jobs_first: bool) -> Result<()> {
    let ready = (Timestamp::now() + Duration::from_secs(3) + SET_UP_EACH * count).as_second();
    let first = Timestamp::from_second(ready - ready % 60 + 60)?;
    let names = if cron_jobs_first { ["cronjobs", "schedules"] } else { ["schedules", "cronjobs"] };
    let contestants = [(names[0], first), (names[1], first + Duration::from_mins(1))];

    let mut watches = Vec::new();
    for (name, slot) in contestants {
        hub.create_namespace(name).await?;
        let expression = slot.strftime("%-M %-H * * *").to_string();
        let cron_job = json!({
            "schedule": expression, "timeZone": "UTC", "concurrencyPolicy": "Forbid", "jobTemplate": job_template(),
        });
        let numbered = |number| match (name, format!("burst-{number}")) {
            ("schedules", own) => schedule(&own, &expression),
            (_, own) => manifest::object("batch/v1", "CronJob", &own).spec(cron_job.clone()),
        };
        create_all(hub, (0..count).map(|number| numbered(number).in_namespace(name))).await?;
        watches
            .push(Arrivals::watch(hub, Scope::all(Resource::JOBS).in_namespace(name).metadata_only(), |_| true).await);
    }
    ensure!(Timestamp::now() < first, "the objects took too long to create; the machine is busy");

    for ((name, slot), (jobs, _watch)) in contestants.into_iter().zip(watches) {
        let delays =
            Delays(jobs.until(count).await?.iter().map(|seen| seen.duration_since(slot).as_millis()).collect());
        println!("{count} {name}, from their slot until a watch shows each Job: {delays}");
    }
    Ok(())
}
