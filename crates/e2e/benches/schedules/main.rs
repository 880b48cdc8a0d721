//! What idle schedules cost, how soon a lone slot is claimed, and how fast many that are due together get their Jobs.
//!
//! etcd syncs every write. There are no nodes, and every Job is suspended, so no pod is ever made.

mod burst;
mod idle;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_e2e::{Cluster, Controller, Object, PATIENCE, Testbed, eventually_within, manifest};
use roadstead_runtime::{ObjectKey, Raw, Scope, Subscriber, Watch, Watches};
use roadstead_sandbox::{Durability, Options};
use serde_json::{Value, json};

const API: &str = "roadstead.dev/v1alpha1";

/// Measures schedules on a real control plane. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "schedules", bin_name = "cargo bench --workspace --bench schedules --")]
struct Args {
    /// What to measure [default: both]
    #[command(subcommand)]
    scenario: Option<Scenario>,
    /// How many schedules [default: 10000 when idle, and 1000 in a burst]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    schedules: Option<u32>,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", global = true, hide = true)]
    _bench: bool,
}

#[derive(Subcommand)]
enum Scenario {
    /// CPU and memory with many schedules loaded, and then the delay of lone slots among them
    Idle,
    /// Many schedules that are due together, beside as many CronJobs a minute later
    Burst {
        /// Give the CronJobs the first minute
        #[arg(long)]
        cron_jobs_first: bool,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let all = || vec![Scenario::Idle, Scenario::Burst { cron_jobs_first: false }];
    for scenario in args.scenario.map_or_else(all, |one| vec![one]) {
        let testbed = Testbed::start_with(|options| Options { durability: Durability::Synced, ..options }).await?;
        let controller = testbed.run(&["--components=schedules", "--webhooks=off"]).await?;
        match scenario {
            Scenario::Idle => idle::measure(&testbed.hub, &controller, args.schedules.unwrap_or(10_000)).await?,
            Scenario::Burst { cron_jobs_first } => {
                burst::measure(&testbed.hub, args.schedules.unwrap_or(1000), cron_jobs_first).await?;
            }
        }
        Controller::stop(controller).await?;
    }
    Ok(())
}

fn job_template() -> Value {
    json!({"spec": manifest::job("any").spec(json!({"suspend": true}))["spec"]})
}

fn schedule(name: &str, expression: &str) -> Object {
    manifest::object(API, "Schedule", name).spec(json!({"schedule": expression, "target": {"job": job_template()}}))
}

async fn create_all(hub: &Cluster, objects: impl Iterator<Item = Object>) -> Result<()> {
    stream::iter(objects).map(|object| hub.create(object)).buffer_unordered(32).map_ok(drop).try_collect().await
}

/// When a watch first showed each object that passes a test.
struct Arrivals {
    times: Mutex<HashMap<ObjectKey, Timestamp>>,
    test: fn(&Raw) -> bool,
}

impl Arrivals {
    async fn watch(hub: &Cluster, scope: Scope, test: fn(&Raw) -> bool) -> (Arc<Self>, Watch) {
        let arrivals = Arc::new(Self { times: Mutex::default(), test });
        let watch = Watches::new(hub.connection.clone()).subscribe(scope, arrivals.clone());
        watch.synced().await;
        (arrivals, watch)
    }

    /// Waits for so many, and returns their times in order.
    async fn until(&self, count: u32) -> Result<Vec<Timestamp>> {
        eventually_within(PATIENCE * 10, &format!("{count} objects have come"), async || {
            let mut times = Vec::from_iter(self.times.lock().values().copied());
            ensure!(times.len() >= count as usize, "{} have", times.len());
            times.sort();
            Ok(times)
        })
        .await
    }
}

impl Subscriber for Arrivals {
    fn apply(&self, object: &Raw) {
        if (self.test)(object) {
            self.times.lock().entry(object.key().clone()).or_insert_with(Timestamp::now);
        }
    }

    fn delete(&self, _: &ObjectKey) {}
}

/// Delays in milliseconds, of which there is at least one.
struct Delays(Vec<i128>);

impl fmt::Display for Delays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        let (first, median, last) = (sorted[0], sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
        write!(f, "least {first} ms, median {median} ms, most {last} ms")
    }
}
