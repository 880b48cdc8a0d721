//! The pods of a job start together or not at all, whatever the scheduler would rather do.

use anyhow::Result;
use futures::future::try_join_all;
use roadstead_api::names::{MANAGED_BY_QUEUE, PLACEMENT_GATE, START_TIMEOUT_ANNOTATION};
use roadstead_e2e::{Object, Scenario, Scene, scenarios};
use serde_json::json;

/// Left to itself, the scheduler spreads the small pods over two nodes of 4 CPUs and strands the large one.
const ORDERS: [[&str; 3]; 4] = [["2", "2", "4"], ["2", "4", "2"], ["4", "2", "2"], ["2", "2", "4"]];

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        two_two_and_four_start_as_one_wrapper,
        two_two_and_four_start_as_three_jobs,
        a_gang_gets_no_pods_until_all_fit,
        a_gang_over_several_nodes_is_gated_and_leaves_a_whole_node_free,
        a_slow_gang_in_place_is_requeued_whole,
        a_slow_gang_that_runs_as_a_copy_is_requeued_whole,
    ]
}

async fn two_two_and_four_start_as_one_wrapper(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    for (round, sizes) in ORDERS.iter().enumerate() {
        let items = sizes.iter().enumerate().map(|(index, cpu)| scene.plain_job(&format!("r{round}-{index}")).cpu(cpu));
        let wrapper = scene.start(scene.wrapper(&format!("round-{round}"), items), 3).await?;
        scene.finish(&wrapper).await?;
    }
    Ok(())
}

async fn two_two_and_four_start_as_three_jobs(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    for (round, sizes) in ORDERS.iter().enumerate() {
        let mut jobs = Vec::new();
        for (index, cpu) in sizes.iter().enumerate() {
            jobs.push(scene.submit(scene.job(&format!("r{round}-{index}")).cpu(cpu)).await?);
        }
        try_join_all(jobs.iter().map(|job| scene.running(job, 1))).await?;
        try_join_all(jobs.iter().map(|job| scene.finish(job))).await?;
        try_join_all(jobs.iter().map(|job| scene.succeeded(job))).await?;
    }
    Ok(())
}

async fn a_gang_gets_no_pods_until_all_fit(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(100).await?;
    let single = scene.start(scene.job("single"), 1).await?;

    let gang = scene.submit(scene.job("gang").pods(4).cpu("2")).await?;
    scene.waiting(&gang, "NoRoom").await?;
    scene.finish(&single).await?;
    scene.running(&gang, 4).await?;
    Ok(())
}

async fn a_gang_over_several_nodes_is_gated_and_leaves_a_whole_node_free(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 3, "4").await?;
    scene.queue(12).await?;
    let gang = scene.submit(scene.job("gang").pods(4).cpu("2")).await?;
    let large = scene.submit(scene.job("large").cpu("4")).await?;

    let pods = scene.running(&gang, 4).await?;
    scene.running(&large, 1).await?;
    let gang = scene.hub().get(&gang).await?;
    assert_eq!(gang["spec"]["template"]["spec"]["schedulingGates"], json!([{"name": PLACEMENT_GATE}]));

    // A replacement is born gated, and must be let into the slot that its forerunner left.
    scene.hub().delete(&pods[0]).await?;
    scene.hub().until_gone(&pods[0]).await?;
    scene.running(&gang, 4).await?;
    Ok(())
}

async fn a_slow_gang_in_place_is_requeued_whole(scene: &Scene) -> Result<()> {
    slow_gang_is_requeued_whole(scene, scene.job("slow")).await
}

async fn a_slow_gang_that_runs_as_a_copy_is_requeued_whole(scene: &Scene) -> Result<()> {
    slow_gang_is_requeued_whole(scene, scene.job("slow").spec(json!({"managedBy": MANAGED_BY_QUEUE}))).await
}

async fn slow_gang_is_requeued_whole(scene: &Scene, job: Object) -> Result<()> {
    let hub = scene.hub();
    scene.queue(2).await?;
    scene.nodes(hub, 2, "1").await?;
    let job = job.pods(2).never_starts().annotate(START_TIMEOUT_ANNOTATION, "10s").spec(json!({"backoffLimit": 0}));
    let job = scene.submit(job).await?;
    let first_pods = scene.pods_in(&job, "Pending", 2).await?;
    hub.until(&first_pods[0], "is bound", |pod| !pod.node().is_empty()).await?;
    hub.patch_status(&first_pods[0], json!({"phase": "Running"})).await?;

    scene.requeued(&job, "StartTimeout").await?;
    for pod in &first_pods {
        assert!(hub.find(pod).await?.is_none_or(|pod| pod.has_stopped()), "the pod that did start must go too");
        hub.until_gone(pod).await?;
    }

    scene.pods_in(&job, "Pending", 2).await?;
    scene.finish(&job).await?;
    assert_eq!(scene.succeeded(&job).await?.count("/status/failed"), 0, "a requeue is not a failure");
    Ok(())
}
