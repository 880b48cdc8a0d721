//! The controller as a process: probes, metrics, logs, signals and leadership.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::Signal;
use roadstead_api::names::{ADMISSION_ANNOTATION, PRIORITY_CLASS_LABEL};
use roadstead_e2e::{Controller, Listener, NAMESPACE, Object, Scene, Testbed, eventually, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

#[tokio::test(flavor = "multi_thread")]
async fn on_a_lone_hub() -> Result<()> {
    let scenarios = scenarios![
        it_is_not_ready_until_it_can_read_the_nodes,
        logs_are_json_on_request,
        metrics_follow_the_queue,
        a_restart_keeps_the_ledger,
        a_standby_takes_over,
        a_frozen_leader_exits_when_it_wakes,
        a_late_admission_that_overbooks_is_undone,
    ];
    Testbed::start(0).await?.play_in_turn(scenarios).await
}

async fn it_is_not_ready_until_it_can_read_the_nodes(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let rights = hub.roadstead(&["rbac", "-n", NAMESPACE]).await?;
    hub.apply(Object::from_yaml(&rights.replace("- nodes\n", "- nothing\n"))?).await?;
    eventually("the right is gone", async || {
        scene.testbed.account.list(&Resource::NODES, "", "").await.err().context("it is not")
    })
    .await?;

    let controller = scene.testbed.spawn(&["--webhooks=off"])?;
    eventually("the log names the missing right", async || {
        controller
            .log()
            .lines()
            .any(|line| line.contains("nodes") && line.contains("forbidden"))
            .then_some(())
            .context("no")
    })
    .await?;
    assert_eq!(controller.get(Listener::Health, "/healthz").await?.0, 200);
    assert_eq!(controller.get(Listener::Health, "/readyz").await?.0, 503);

    hub.apply(Object::from_yaml(&rights)?).await?;
    controller.ready().await?.stop().await
}

async fn logs_are_json_on_request(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&["--log-format=json", "--log-level=debug"]).await?;
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("logged"), 1).await?;

    let log = controller.log();
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let record: Value = serde_json::from_str(line).with_context(|| format!("not JSON: {line}"))?;
        assert!(["timestamp", "level", "message"].iter().all(|field| record[field].is_string()), "{line}");
    }
    assert!(log.contains(job.name()), "the admission is not logged");
    scene.hub().delete(&job).await?;
    controller.stop().await
}

async fn metrics_follow_the_queue(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&[]).await?;
    scene.nodes(scene.hub(), 1, "4").await?;
    let urgent = scene.priority_class(10).await?;
    let queue = scene.queue_with(2, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    let low = scene.start(scene.job("low").cpu("2"), 1).await?;
    scene.start(scene.job("high").cpu("2").label(PRIORITY_CLASS_LABEL, &urgent), 1).await?;
    scene.requeued(&low, "Preempted").await?;

    let (in_queue, on_hub) = (("queue", queue.name()), ("cluster", "hub"));
    for (name, labels, value) in [
        ("roadstead_admissions_total", &[in_queue, on_hub][..], 2.0),
        ("roadstead_admission_wait_seconds_count", &[in_queue], 2.0),
        ("roadstead_preemptions_total", &[in_queue, on_hub], 1.0),
        ("roadstead_queue_pending_jobs", &[in_queue], 1.0),
        ("roadstead_queue_quota_used", &[in_queue, ("resource", "cpu")], 2.0),
        ("roadstead_cluster_used", &[on_hub, ("resource", "cpu")], 2.0),
    ] {
        eventually(&format!("{name} is {value}"), async || {
            let found = controller.metric(name, labels).await?;
            ensure!(found == value, "it is {found}");
            Ok(())
        })
        .await?;
    }
    controller.stop().await
}

async fn a_restart_keeps_the_ledger(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&[]).await?;
    let (running, waiting) = one_runs_and_one_waits(scene).await?;
    controller.stop().await?;
    assert_eq!(leader(scene).await?, "", "a clean stop gives the Lease up");

    let controller = scene.testbed.run(&[]).await?;
    the_ledger_is_whole(scene, &running, &waiting).await?;
    controller.stop().await
}

async fn a_standby_takes_over(scene: &Scene) -> Result<()> {
    let (first, second) = leader_and_standby(scene).await?;
    let (running, waiting) = one_runs_and_one_waits(scene).await?;
    assert!(!second.log().contains(running.name()), "the standby acted");
    let leads = async |controller: &Controller| controller.metric("roadstead_leader", &[]).await;
    assert_eq!((leads(&first).await?, leads(&second).await?), (1.0, 0.0));

    first.kill().await?;
    the_ledger_is_whole(scene, &running, &waiting).await?;
    assert_eq!(leads(&second).await?, 1.0);
    second.stop().await
}

async fn a_frozen_leader_exits_when_it_wakes(scene: &Scene) -> Result<()> {
    let (mut first, second) = leader_and_standby(scene).await?;
    let (running, waiting) = one_runs_and_one_waits(scene).await?;

    first.signal(Signal::SIGSTOP)?;
    the_ledger_is_whole(scene, &running, &waiting).await?;
    let admitted = scene.hub().get(&waiting).await?.admission();
    first.signal(Signal::SIGCONT)?;
    assert!(!first.ended().await?.success());
    assert_eq!(scene.hub().get(&waiting).await?.admission(), admitted);
    second.stop().await
}

/// A leader can freeze with a write on the wire. No signal can be timed so well, so this makes the write in its name.
async fn a_late_admission_that_overbooks_is_undone(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&["--webhooks=off"]).await?;
    let (running, waiting) = one_runs_and_one_waits(scene).await?;
    let write = json!({
        "metadata": {"annotations": {ADMISSION_ANNOTATION: running.admission().to_string()}},
        "spec": {"suspend": false, "template": running["spec"]["template"]},
    });
    let write = write.to_string().replace(running.uid(), waiting.uid()).replace(running.name(), waiting.name());
    let sent = Instant::now();
    assert!(scene.testbed.account.patch(&waiting, serde_json::from_str(&write)?).await?.is_admitted());

    scene.requeued(&waiting, "Overbooked").await?;
    println!("a late admission was undone in {:.1?}", sent.elapsed());
    the_ledger_is_whole(scene, &running, &waiting).await?;
    controller.stop().await
}

/// On one host the webhooks can lead to only one process, so these two do without.
async fn leader_and_standby(scene: &Scene) -> Result<(Controller, Controller)> {
    let flags = ["--webhooks=off", "--lease-duration=8s"];
    let first = scene.testbed.run(&flags).await?;
    eventually("the first leads", async || (!leader(scene).await?.is_empty()).then_some(()).context("nobody does"))
        .await?;
    Ok((first, scene.testbed.run(&flags).await?))
}

async fn leader(scene: &Scene) -> Result<String> {
    let leases = scene.hub().list(&Resource::LEASES, NAMESPACE, "").await?;
    Ok(leases.iter().map(|lease| lease.text("/spec/holderIdentity")).collect())
}

async fn one_runs_and_one_waits(scene: &Scene) -> Result<(Object, Object)> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(3).await?;
    let running = scene.start(scene.job("first-in-line").cpu("2"), 1).await?;
    Ok((running, scene.waiting(&scene.submit(scene.job("second-in-line").cpu("2")).await?, "QuotaShort").await?))
}

async fn the_ledger_is_whole(scene: &Scene, running: &Object, waiting: &Object) -> Result<()> {
    // That a later job is admitted shows that the earlier one has been looked at.
    scene.start(scene.job("third-in-line"), 1).await?;
    scene.waiting(waiting, "QuotaShort").await?;
    assert_eq!(scene.hub().get(running).await?.admission(), running.admission());

    scene.finish(running).await?;
    scene.running(waiting, 1).await.map(drop)
}
