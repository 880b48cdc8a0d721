//! The promise of a reservation is kept with real containers, on a full fleet that foreign pods are waiting to enter.

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use roadstead_api::names::{CLUSTER_LABEL, RESERVATION_LABEL};
use roadstead_e2e::{Cluster, Controller, Object, Scene, Testbed, manifest, scenarios, skip};
use roadstead_sandbox::{NodeShape, Nodes, Options};
use serde_json::json;

use crate::reservations::{HOUR, book, end_soon, in_seconds, marked, nodes_of, window};

const FLAGS: &[&str] = &["--leader-elect=false", "--reservation-lead=20s"];
const AHEAD: i64 = 25;
/// How long after the start an owner's container may start, on a machine that runs other tests too.
const LATEST_START: i64 = 15;

#[tokio::test(flavor = "multi_thread")]
async fn with_containers() -> Result<()> {
    let shape = NodeShape { count: 1, cpus: 4, ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { members: 1, nodes: None, shape, ..options }).await?;
    if testbed.sandbox.nodes() != Nodes::Containers {
        skip("this machine cannot run containers");
        return Ok(());
    }
    testbed.play_in_turn(scenarios![owners_start_on_time, owners_start_on_time_across_a_restart]).await
}

async fn owners_start_on_time(scene: &Scene) -> Result<()> {
    story(scene, async |controller| Ok(controller)).await
}

async fn owners_start_on_time_across_a_restart(scene: &Scene) -> Result<()> {
    story(scene, async |controller: Controller| {
        controller.kill().await?;
        scene.testbed.run(FLAGS).await
    })
    .await
}

/// Part of the hub's node is booked for plain pods, and all of the member's for a job. `meanwhile` happens once both
/// are held, and before the borrowers have gone.
async fn story(scene: &Scene, meanwhile: impl AsyncFnOnce(Controller) -> Result<Controller>) -> Result<()> {
    let (hub, member, controller) = (scene.hub(), scene.member(1), scene.testbed.run(FLAGS).await?);
    scene.testbed.join_all().await?;
    scene.queue(8).await?;
    let research = |number| manifest::job(&format!("research-{number}")).in_queue("main").cpu("1800m").runs(RESEARCH);
    let results =
        scene.submit(manifest::object("v1", "ConfigMap", "results").with(json!({"data": {"done": ""}}))).await?;
    let reads_results = json!({"envFrom": [{"configMapRef": {"name": results.name()}}]});
    let jobs =
        try_join_all((0..4).map(|number| scene.start(research(number).container(reads_results.clone()), 1))).await?;
    hub.patch(&results, json!({"data": {"done": "yes"}})).await?;
    let foreign = try_join_all([hub, member].map(|cluster| pending_pod(scene, cluster))).await?;

    let start = in_seconds(AHEAD);
    let on = |name, cluster: &Cluster, cpu| {
        window(name, start, HOUR).spec(json!({
            "queueName": "main",
            "clusterSelector": {"matchLabels": {CLUSTER_LABEL: cluster.name}},
            "podSets": [{"count": 2, "requests": {"cpu": cpu}}],
        }))
    };
    let (part, whole) =
        (book(scene, on("part", hub, "1500m")).await?, book(scene, on("whole", member, "1900m")).await?);
    let student = |name| manifest::pod(name).cpu("1500m").label(RESERVATION_LABEL, "part");
    let students = try_join_all(["ada", "ben"].map(|name| scene.submit(student(name)))).await?;
    let lesson = manifest::job("lesson").in_queue("main").pods(2).cpu("1900m").label(RESERVATION_LABEL, "whole");
    let lesson = scene.submit(lesson).await?;
    let (part_node, whole_node) = (nodes_of(&part).remove(0), nodes_of(&whole).remove(0));
    marked(member, &whole_node, true, 0).await?;
    let controller = meanwhile(controller).await?;

    marked(hub, &part_node, false, 2).await?;
    let mut owners = try_join_all(students.iter().map(|pod| scene.in_phase(pod, "Running"))).await?;
    owners.extend(scene.running(&lesson, 2).await?);
    for pod in &owners {
        let started: Timestamp = pod.text("/status/containerStatuses/0/state/running/startedAt").parse()?;
        let delay = started.as_second() - start.as_second();
        ensure!((0..=LATEST_START).contains(&delay), "{pod} started {delay} s after the window opened");
    }
    for (cluster, pod) in [hub, member].into_iter().zip(&foreign) {
        ensure!(cluster.get(pod).await?.node().is_empty(), "a foreign pod got into {}", cluster.name);
        cluster.delete(pod).await?;
    }

    try_join_all(students.iter().chain([&lesson]).map(|owner| hub.delete(owner))).await?;
    try_join_all([&part, &whole].map(|it| end_soon(scene, it))).await?;
    for job in &jobs {
        scene.succeeded(job).await.context("a displaced job did not finish")?;
    }
    try_join_all([&part, &whole].map(|reservation| scene.in_phase(reservation, "Finished"))).await?;
    marked(hub, &part_node, false, 0).await?;
    marked(member, &whole_node, false, 0).await?;
    controller.stop().await
}

/// The first run of such a job lasts until it is stopped, and a run after that ends at once.
const RESEARCH: &str = r#"[ -n "$done" ] || sleep 100000"#;

/// A pod that fits only in room that is reserved.
async fn pending_pod(scene: &Scene, cluster: &Cluster) -> Result<Object> {
    let pod = cluster.create(manifest::pod("foreign").cpu("1500m").in_namespace(&scene.namespace)).await?;
    cluster.until(&pod, "finds no room", |pod| pod.has_condition("PodScheduled", "Unschedulable")).await
}
