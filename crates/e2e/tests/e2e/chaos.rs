//! The controller is killed again and again, and a member is cut off, while jobs go through the fleet.
//!
//! `SEED=N` picks other jobs and other moments. The moments are counted in pods, so they fall amid the work however
//! fast the machine is.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use roadstead_api::names::MANAGED_BY_JOB_CONTROLLER;
use roadstead_e2e::{
    Controller, Object, Scene, Testbed,
    checker::{Checker, JOB_LABEL, Limits, QUEUE_LABEL},
    eventually, manifest, scenarios,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const QUEUES: [(&str, u32); 2] = [("physics", 12), ("biology", 8)];
const NODE_CPUS: u64 = 4;
const CUT: Duration = Duration::from_secs(12);

/// How long the fleet may go without a new pod.
const LONGEST_STALL: Duration = Duration::from_secs(90);

/// One process runs at a time, so a successor need not wait out a Lease.
const FLAGS: &[&str] = &["--leader-elect=false", "--member-timeout=4s"];

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    Testbed::start(2).await?.play(scenarios![every_job_runs_once_and_leaves_nothing]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a soak: `make chaos` runs it"]
async fn at_length() -> Result<()> {
    Testbed::start(2).await?.play(scenarios![so_do_two_hundred]).await
}

async fn every_job_runs_once_and_leaves_nothing(scene: &Scene) -> Result<()> {
    run_through_chaos(scene, 60, 6).await
}

async fn so_do_two_hundred(scene: &Scene) -> Result<()> {
    run_through_chaos(scene, 200, 12).await
}

async fn run_through_chaos(scene: &Scene, jobs: usize, kills: usize) -> Result<()> {
    let seed = roadstead_e2e::seed()?;
    println!("SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let controller = scene.testbed.run(FLAGS).await?;
    let mut limits = furnish(scene).await?;
    let jobs: Vec<_> = (0..jobs).map(|number| random_job(scene, number, &mut random, &mut limits)).collect();
    let pods: usize = limits.pods.values().sum();

    let checker = Checker::new(limits);
    let progress = checker.progress();
    let clusters: Vec<_> = scene.testbed.clusters().collect();
    let story = async {
        let ((), controller, ()) = tokio::try_join!(
            submit(scene, &jobs),
            kill_now_and_then(scene, controller, progress.clone(), kills, pods, random),
            cut_for_a_while(scene, progress.clone(), pods / 3),
        )?;
        until_pods(&mut progress.clone(), pods).await?;
        for job in &jobs {
            scene.succeeded(job).await?;
        }
        delete_with_no_controller(scene, controller, &jobs).await
    };
    tokio::try_join!(checker.watch(&clusters, &scene.namespace), story).map(drop)
}

async fn furnish(scene: &Scene) -> Result<Limits> {
    let mut limits = Limits::default();
    scene.testbed.join_all().await?;
    for cluster in scene.testbed.clusters() {
        for node in scene.nodes(cluster, 2, &NODE_CPUS.to_string()).await? {
            limits.nodes.insert((cluster.name.clone(), node.name().to_owned()), NODE_CPUS);
        }
    }
    for (queue, cpus) in QUEUES {
        scene.named_queue(queue, cpus, json!({})).await?;
        limits.queues.insert(queue.to_owned(), cpus.into());
    }
    scene.submit(settings(scene)).await?;
    Ok(limits)
}

fn settings(scene: &Scene) -> Object {
    manifest::object("v1", "ConfigMap", "settings").in_namespace(&scene.namespace)
}

fn random_job(scene: &Scene, number: usize, random: &mut Rng, limits: &mut Limits) -> Object {
    let name = format!("job-{number}");
    let (pods, cpus) = [(1, 1), (1, 1), (1, 2), (1, 3), (2, 1), (3, 2)][random.usize(..6)];
    limits.pods.insert(name.clone(), pods as usize);
    let labels = |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}});
    let mut job = (scene.plain_job(&name).pods(pods).cpu(&cpus.to_string()))
        .runs(&format!("sleep {:.1}", random.f32()))
        .pod_template(labels(JOB_LABEL, &name));
    if random.u8(..4) == 0 {
        job = job.container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    }
    let (queue, _) = QUEUES[random.usize(..QUEUES.len())];
    let charged = job.clone().pod_template(labels(QUEUE_LABEL, queue));
    match random.u8(..8) {
        0 | 1 => scene.wrapper(&name, [job]),
        2 => scene.wrapper_v1beta2(&name, [charged]).in_queue(queue),
        3 => charged.in_queue(queue).spec(json!({"managedBy": MANAGED_BY_JOB_CONTROLLER})),
        _ => charged.in_queue(queue),
    }
}

/// While no controller answers the webhooks, the hub refuses queued jobs and a client tries again.
async fn submit(scene: &Scene, jobs: &[Object]) -> Result<()> {
    for job in jobs {
        eventually(&format!("{job} is accepted"), async || scene.submit(job.clone()).await).await?;
    }
    Ok(())
}

async fn kill_now_and_then(
    scene: &Scene,
    mut controller: Controller,
    mut progress: watch::Receiver<usize>,
    kills: usize,
    pods: usize,
    mut random: Rng,
) -> Result<Controller> {
    let mut moments: Vec<_> = (0..kills).map(|_| random.usize(1..pods)).collect();
    moments.sort_unstable();
    for moment in moments {
        until_pods(&mut progress, moment).await?;
        // Moments that lie close together catch a controller as it starts.
        sleep(Duration::from_millis(random.u64(..400))).await;
        controller.kill().await?;
        controller = scene.testbed.spawn(FLAGS)?;
    }
    controller.ready().await
}

async fn cut_for_a_while(scene: &Scene, mut progress: watch::Receiver<usize>, moment: usize) -> Result<()> {
    until_pods(&mut progress, moment).await?;
    scene.testbed.sandbox.cut("member-1").await?;
    sleep(CUT).await;
    scene.testbed.sandbox.heal("member-1").await
}

async fn until_pods(progress: &mut watch::Receiver<usize>, wanted: usize) -> Result<()> {
    loop {
        let seen = *progress.borrow_and_update();
        if seen >= wanted {
            return Ok(());
        }
        timeout(LONGEST_STALL, progress.changed()).await.with_context(|| format!("stalled after {seen} pods"))??;
    }
}

/// The controller that clears up never saw these jobs go.
async fn delete_with_no_controller(scene: &Scene, controller: Controller, jobs: &[Object]) -> Result<()> {
    controller.kill().await?;
    for job in jobs.iter().chain([&settings(scene)]) {
        scene.hub().delete(job).await?;
    }
    let _controller = scene.testbed.run(FLAGS).await?;
    for cluster in scene.testbed.clusters() {
        scene.until_empty(cluster).await?;
    }
    let wrappers = scene.hub().resource("workload.codeflare.dev/v1beta2", "AppWrapper").await?;
    eventually("no wrapper is left", async || {
        ensure!(scene.hub().list(&wrappers, &scene.namespace, "").await?.is_empty(), "some are");
        Ok(())
    })
    .await
}
