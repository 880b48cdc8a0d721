//! How soon a standby takes over, and what all components together cost while there is nothing to do.
//!
//! etcd syncs every write, nodes are simulated, and every setting is at its default.

use std::{
    collections::BTreeMap,
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum};
use futures::TryStreamExt as _;
use nix::sys::signal::Signal;
use roadstead_e2e::{Cluster, Controller, Footprint, NAMESPACE, PATIENCE, Testbed, eventually, labs, manifest};
use roadstead_sandbox::{Durability, NodeShape, Options};
use serde_json::json;
use tokio::time::{sleep, timeout};

/// Of the default Lease.
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);
/// Covers the process's handing back of start-up's memory. What it holds only grows from then on.
const TIME_TO_SETTLE: Duration = Duration::from_secs(35);

const WRITES: [&str; 6] = ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"];
const HEARTBEATS: [&str; 2] = ["leases", "nodes/status"];

/// Measures takeover and idling on a real control plane. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "operations", bin_name = "cargo bench --workspace --bench operations --")]
struct Args {
    /// What to measure [default: both]
    scenario: Option<Scenario>,
    /// How many leaders to stop, and how many to kill
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How long to watch the idle process. A virtual node's status is written once a minute
    #[arg(long, value_name = "N", default_value = "70", value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// From a signal to the leader until the standby has admitted a new Job
    Takeover,
    /// The memory, CPU and writes of one process with every component
    Idle,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let (durability, shape) = (Durability::Synced, NodeShape::default());
    let testbed = Testbed::start_with(|options| Options { members: 1, durability, shape, ..options }).await?;
    let first = testbed.run(&[]).await?;
    configure(&testbed).await?;
    if args.scenario != Some(Scenario::Takeover) {
        idle(&testbed, &first, Duration::from_secs(args.seconds)).await?;
    }
    if args.scenario != Some(Scenario::Idle) {
        takeovers(&testbed, first, args.rounds).await?;
    }
    Ok(())
}

/// A member, and a little for each component to look after.
async fn configure(testbed: &Testbed) -> Result<()> {
    let (hub, member) = (&testbed.hub, &testbed.members[0]);
    testbed.join(member).await?;
    let kubeconfig = fs::read_to_string(testbed.sandbox.cluster_kubeconfig(&member.name)?)?;
    let target = manifest::object("multicluster.admiralty.io/v1alpha1", "Target", "east")
        .spec(json!({"kubeconfigSecret": {"name": "east"}}));
    let schedule = manifest::object("roadstead.dev/v1alpha1", "Schedule", "yearly")
        .spec(json!({"schedule": "@every 8760h", "target": {"job": {"spec": manifest::job("any")["spec"]}}}));
    let queue = manifest::local_queue("main", "main");
    hub.apply([
        manifest::object("v1", "Namespace", "default").label("multicluster-scheduler", "enabled"),
        manifest::object("v1", "Secret", "east").with(json!({"stringData": {"config": kubeconfig}})),
        manifest::object("roadstead.dev/v1alpha1", "BastionPolicy", "ceiling").spec(json!({"maxLifetime": "8h"})),
        manifest::cluster_queue("main", 100),
        queue.clone(),
        target.clone(),
        schedule.clone(),
    ])
    .await?;
    hub.apply(labs::machine_type("shell", "busybox", json!({})).into_iter().chain([labs::scenario("shell")])).await?;
    for (object, condition) in [(queue, "Active"), (target, "Ready"), (schedule, "Ready")] {
        hub.until(&object, "is in force", |it| it.is(condition)).await?;
    }
    Ok(())
}

async fn idle(testbed: &Testbed, controller: &Controller, spell: Duration) -> Result<()> {
    let id = controller.id().context("the controller has ended")?;
    println!("after start-up: {:.1} MiB resident", Footprint::of(id)?.resident);
    sleep(TIME_TO_SETTLE).await;
    let (earlier, before, began) = (writes(testbed).await?, Footprint::of(id)?, Instant::now());
    sleep(spell).await;
    let (Footprint { resident, anonymous, from_files, cpu }, elapsed) = (Footprint::of(id)?, began.elapsed());
    println!(
        "idle memory: {resident:.1} MiB resident, of which {anonymous:.1} anonymous and {from_files:.1} from files"
    );
    println!("idle CPU: {:.2}% of a core", 100.0 * (cpu - before.cpu).div_duration_f64(elapsed));

    println!("writes in {spell:?}, as the API servers count them, with Kubernetes' own Leases:");
    let mut unexpected = Vec::new();
    for (key, count) in writes(testbed).await? {
        let ((cluster, resource), count) = (&key, count - earlier.get(&key).unwrap_or(&0));
        let is_question = resource.ends_with("reviews");
        if count > 0 {
            println!("{count:>5} {resource} in {cluster}{}", if is_question { ", which store nothing" } else { "" });
            unexpected.extend((!is_question && !HEARTBEATS.contains(&resource.as_str())).then(|| resource.clone()));
        }
    }
    ensure!(unexpected.is_empty(), "only Leases and nodes' heartbeats should be written, and not {unexpected:?}");
    Ok(())
}

/// How many writes each API server has answered so far, by cluster and resource.
async fn writes(testbed: &Testbed) -> Result<BTreeMap<(String, String), u64>> {
    let mut counts = BTreeMap::new();
    for cluster in testbed.clusters() {
        let pieces: Vec<_> = cluster.connection.stream("/metrics").await?.try_collect().await?;
        let text = String::from_utf8(pieces.concat())?;
        for sample in text.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")) {
            let (labels, count) = sample.rsplit_once("} ").context("a sample has no value")?;
            let labels: BTreeMap<_, _> = labels.split(',').filter_map(|label| label.split_once('=')).collect();
            let label = |name: &str| labels.get(name).map_or("", |value| value.trim_matches('"'));
            if WRITES.contains(&label("verb")) {
                let resource = format!("{}/{}", label("resource"), label("subresource"));
                let key = (cluster.name.clone(), resource.trim_end_matches('/').to_owned());
                *counts.entry(key).or_default() += count.parse::<f64>()? as u64;
            }
        }
    }
    ensure!(!counts.is_empty(), "the API servers count no writes at all");
    Ok(counts)
}

/// The rounds are spread evenly over the time between two renewals. The worst for a kill is the first.
async fn takeovers(testbed: &Arc<Testbed>, mut leader: Controller, rounds: u32) -> Result<()> {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut times = Vec::new();
        for round in 0..rounds {
            let standby = testbed.run(&[]).await?;
            until_renewed(&testbed.hub).await?;
            sleep(RENEWAL_PERIOD * round / rounds).await;
            times.push(takeover(&testbed.hub, &leader, signal).await?);
            eventually("the standby has counted the admission", async || {
                standby.metric("roadstead_admissions_total", &[]).await
            })
            .await?;
            std::mem::replace(&mut leader, standby).ended().await?;
        }
        times.sort_unstable();
        let (median, worst) = (times[times.len() / 2].as_secs_f64(), times[times.len() - 1].as_secs_f64());
        println!(
            "from {signal} to the standby's first admission: median {median:.2} s, worst {worst:.2} s of {rounds}"
        );
    }
    leader.stop().await
}

/// The webhooks lead to the old leader until the new one has registered itself, so the Job is refused until then.
async fn takeover(hub: &Cluster, leader: &Controller, signal: Signal) -> Result<Duration> {
    let job = manifest::job(&format!("after-{}", leader.id().context("the leader has ended")?));
    let job = job.runs("true").in_queue("main");
    let began = Instant::now();
    leader.signal(signal)?;
    // Or the old leader might still admit it.
    poll(async || signal == Signal::SIGKILL || leader.log().contains("draining")).await?;
    poll(async || hub.create(job.clone()).await.is_ok()).await?;
    poll(async || hub.get(&job).await.is_ok_and(|job| job.is_admitted())).await?;
    Ok(began.elapsed())
}

async fn until_renewed(hub: &Cluster) -> Result<()> {
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "roadstead").in_namespace(NAMESPACE);
    let before = hub.get(&lease).await?;
    poll(async || hub.get(&lease).await.is_ok_and(|now| now != before)).await
}

/// Like `eventually`, with pauses too short to show in a figure.
async fn poll(mut test: impl AsyncFnMut() -> bool) -> Result<()> {
    let passed = async {
        while !test().await {
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, passed).await.context("no leader is at work")
}
