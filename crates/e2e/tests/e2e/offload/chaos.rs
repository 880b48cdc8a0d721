//! The controller is killed and both other clusters are cut off, while a Job and a Deployment contend for their room.
//!
//! One cluster is a member, whose room the ledger knows. The other is a Target, which is tried and left again.
//! `SEED=N` picks other moments. They are counted in delegates, so they fall amid the work however fast the machine is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use roadstead_e2e::{Controller, Object, Scenario, Scene, manifest, scenarios};
use roadstead_runtime::{ObjectKey, Raw, Scope, Subscriber, Watches};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::*;

const COMPLETIONS: usize = 60;
const REPLICAS: usize = 6;
const KILLS: usize = 6;
const CUT: Duration = Duration::from_secs(6);
const LONGEST_STALL: Duration = Duration::from_secs(120);

/// One process runs at a time, so a successor need not wait out a Lease.
const FLAGS: &[&str] =
    &["--components=offload", "--leader-elect=false", "--member-timeout=2s", "--target-failover-after=1s"];

/// By the UID of its proxy, every delegate that has ever had a node in any cluster.
type Started = BTreeMap<String, BTreeSet<String>>;

struct Witness(watch::Sender<Started>);

impl Subscriber for Witness {
    fn apply(&self, pod: &Raw) {
        let pod: Object = pod.parse().expect("a pod is JSON");
        if let Some(parent) = pod["metadata"]["labels"][key("parent-uid")].as_str().filter(|_| !pod.node().is_empty()) {
            self.0
                .send_if_modified(|started| started.entry(parent.to_owned()).or_default().insert(pod.uid().to_owned()));
        }
    }

    fn delete(&self, _: &ObjectKey) {}
}

pub fn all() -> Vec<Scenario> {
    scenarios![under_kills_and_cuts_no_pod_runs_twice_and_nothing_is_left]
}

async fn under_kills_and_cuts_no_pod_runs_twice_and_nothing_is_left(scene: &Scene) -> Result<()> {
    let seed = roadstead_e2e::seed()?;
    println!("SEED={seed}");
    let (mut random, hub) = (Rng::with_seed(seed), scene.hub());
    let controller = scene.testbed.run(FLAGS).await?;
    let member = scene.testbed.join(scene.member(1)).await?;
    let other = add_target(scene, "other", scene.member(2), everything()).await?;
    enable(scene).await?;

    let (witness, mut watches) = (Arc::new(Witness(watch::Sender::default())), Vec::new());
    for cluster in scene.testbed.clusters() {
        scene.nodes(cluster, 2, "3").await?;
        let scope = Scope::all(Resource::PODS).in_namespace(&scene.namespace);
        watches.push(Watches::new(cluster.connection.clone()).subscribe(scope, witness.clone()));
        watches[watches.len() - 1].synced().await;
    }
    let service = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    let service = scene.submit(manifest::object("v1", "Service", "web").spec(service)).await?;
    let settings = scene.submit(manifest::object("v1", "ConfigMap", "settings")).await?;
    let deployment = scene.submit(elected(scene.deployment("web").pods(REPLICAS as u32))).await?;
    let job = scene.plain_job("batch").runs("sleep 1").spec(json!({"parallelism": 20, "completions": COMPLETIONS}));
    let job =
        scene.submit(elected(job.container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]})))).await?;

    let cuts = ["member-1", "member-2"].map(|member| cut(scene, member, &witness, random.usize(REPLICAS..COMPLETIONS)));
    let (controller, _) =
        tokio::try_join!(kill(scene, controller, &witness, random), futures::future::try_join_all(cuts))?;
    until_started(&witness, COMPLETIONS + REPLICAS).await?;
    let done = scene.succeeded(&job).await?;
    ensure!(done.count("/status/failed") == 0, "a pod of the Job was given up: {}", done.summary());
    running(scene, "app=web", REPLICAS).await?;
    eventually("each proxy has one delegate, and each delegate its proxy", async || {
        let proxies = hub.list(&Resource::PODS, &scene.namespace, &key("has-finalizer")).await?;
        let mut parents = Vec::new();
        for cluster in scene.testbed.clusters() {
            let pods = cluster.list(&Resource::PODS, &scene.namespace, &key("parent-uid")).await?;
            parents.extend(pods.iter().map(|pod| pod["metadata"]["labels"][key("parent-uid")].clone()));
        }
        let are_paired =
            parents.len() == proxies.len() && proxies.iter().all(|it| parents.contains(&it["metadata"]["uid"]));
        ensure!(are_paired, "there are {} and {}", proxies.len(), parents.len());
        Ok(())
    })
    .await?;

    // The controller that clears up never saw these go.
    controller.kill().await?;
    for object in [&job, &deployment, &service, &settings] {
        hub.delete(object).await?;
    }
    let _controller = scene.testbed.run(FLAGS).await?;
    until_all_empty(scene).await?;
    for (member, original) in scene.testbed.members.iter().zip([&service, &settings]) {
        scene.until_empty(member).await?;
        hub.until_gone(original).await?;
    }
    let twice: Vec<_> = witness.0.borrow().clone().into_iter().filter(|(_, delegates)| delegates.len() > 1).collect();
    ensure!(twice.is_empty(), "these proxies had two delegates on nodes: {twice:?}");
    for target in [&member, &other] {
        hub.delete(target).await?;
        hub.until_gone(target).await?;
    }
    hub.until_gone(&node("roadstead-hub")).await?;
    Ok(())
}

async fn kill(scene: &Scene, mut controller: Controller, witness: &Witness, mut random: Rng) -> Result<Controller> {
    let mut moments: Vec<_> = (0..KILLS).map(|_| random.usize(1..COMPLETIONS)).collect();
    moments.sort_unstable();
    for moment in moments {
        until_started(witness, moment).await?;
        sleep(Duration::from_millis(random.u64(..200))).await;
        controller.kill().await?;
        controller = scene.testbed.spawn(FLAGS)?;
    }
    controller.ready().await
}

async fn cut(scene: &Scene, member: &str, witness: &Witness, moment: usize) -> Result<()> {
    until_started(witness, moment).await?;
    scene.testbed.sandbox.cut(member).await?;
    sleep(CUT).await;
    scene.testbed.sandbox.heal(member).await
}

async fn until_started(witness: &Witness, wanted: usize) -> Result<()> {
    let mut started = witness.0.subscribe();
    loop {
        let seen = started.borrow_and_update().len();
        if seen >= wanted {
            return Ok(());
        }
        timeout(LONGEST_STALL, started.changed())
            .await
            .with_context(|| format!("stalled after {seen} delegates"))??;
    }
}
