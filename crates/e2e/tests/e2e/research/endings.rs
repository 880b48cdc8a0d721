//! What is kept of a job when its pods are gone.

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use roadstead_e2e::{Object, Scenario, Scene, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use super::sweeps::{account, ensure_encrypted, until_answer};

const ENDING: &str = "roadstead.dev/ending";
const LOG_TAIL: &str = "roadstead.dev/log-tail";

pub fn simulated() -> Vec<Scenario> {
    scenarios![an_ending_outlasts_the_pods_of_every_sort_of_job]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![]
}

pub fn real() -> Vec<Scenario> {
    scenarios![an_ending_keeps_the_end_of_the_log_for_those_who_may_read_it, an_ending_at_the_deadline_keeps_the_log]
}

async fn an_ending_outlasts_the_pods_of_every_sort_of_job(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.nodes(scene.member(1), 1, "4").await?;
    scene.queue(8).await?;
    let once = |job: Object, script: &str| job.runs(script).spec(json!({"backoffLimit": 0}));
    let in_place = json!({"managedBy": "kubernetes.io/job-controller"});
    let wrapper = scene
        .wrapper_v1beta2("wrapped", [once(scene.plain_job("inner"), "exit 5")])
        .annotate("workload.codeflare.dev.appwrapper/failureGracePeriodDuration", "1s")
        .annotate("workload.codeflare.dev.appwrapper/retryLimit", "0");
    let rows = [
        (once(scene.job("here"), "exit 3").spec(in_place), "Error", 3),
        (once(scene.job("there"), "exit 4").on_cluster("member-1"), "Error", 4),
        (once(scene.job("fine"), "exit 0"), "Completed", 0),
        (wrapper, "Error", 5),
    ];
    try_join_all(rows.map(async |(job, reason, code)| {
        let job = until_kept(scene, &scene.submit(job).await?).await?;
        delete_pods(scene, &job).await?;
        let ending = &until_answer(scene, job.name(), |answer| answer["ending"].is_object()).await?["ending"];
        ensure!(ending["reason"] == reason && ending["exitCode"] == code && ending["node"].is_string(), "{ending}");
        Ok(())
    }))
    .await?;

    let table = scene.hub().roadstead(&["jobs", "-n", &scene.namespace]).await?;
    ensure!(table.lines().any(|line| line.starts_with("job/there") && line.ends_with("ExitCode:4")), "{table}");
    let forged = json!({"metadata": {"annotations": {ENDING: "{}"}}});
    let refusal = scene.hub().patch(&scene.job("here"), forged).await.err().context("an ending was edited")?;
    ensure!(format!("{refusal:#}").contains("Roadstead's own record"), "{refusal:#}");
    Ok(())
}

async fn an_ending_keeps_the_end_of_the_log_for_those_who_may_read_it(scene: &Scene) -> Result<()> {
    scene.queue(1).await?;
    let (reader, onlooker) = (scene.user().await?, account(scene, "onlooker", &["jobs"]).await?);
    let namespace = scene.namespace.as_str();
    try_join_all(["hub", "member-1"].map(async |cluster| {
        let script = "for n in `seq 500`; do printf 'step %060d\\n' $n; done; echo the disk is full; exit 9";
        let job = until_kept(scene, &scene.submit(real_job(cluster, script).on_cluster(cluster)).await?).await?;
        ensure_encrypted(&job["metadata"]["annotations"][LOG_TAIL], "the disk is full")?;
        delete_pods(scene, &job).await?;

        let log = eventually("the log is the one that was kept", async || {
            let log = reader.roadstead(&["logs", "-n", namespace, cluster]).await?;
            ensure!(log.starts_with("roadstead: only the end of this log is kept"), "{log:.200}");
            Ok(log)
        })
        .await?;
        ensure!(log.contains("the disk is full\n") && log.contains("500\n") && log.len() < 4300, "{log}");
        ensure!(reader.roadstead(&["logs", "-n", namespace, cluster, "--tail", "2"]).await?.lines().count() == 3);
        let told = reader.roadstead(&["why", "-n", namespace, cluster]).await?;
        ensure!(told.contains("exit code 9, in container main") && told.contains("The end of its log:"), "{told}");

        let told = onlooker.roadstead(&["why", "-n", namespace, cluster]).await?;
        ensure!(told.contains("exit code 9") && !told.contains("its log"), "{told}");
        let refusal = onlooker.roadstead_error(&["logs", "-n", namespace, cluster]).await?;
        ensure!(!refusal.contains("disk") && refusal.contains("pods"), "{refusal}");
        Ok(())
    }))
    .await
    .map(drop)
}

/// Kubernetes deletes the pods first, and calls the Job failed only when they have stopped.
async fn an_ending_at_the_deadline_keeps_the_log(scene: &Scene) -> Result<()> {
    scene.queue(1).await?;
    let job = real_job("slow", "echo epoch 1; sleep 100000").spec(json!({"managedBy": "kubernetes.io/job-controller"}));
    let job = scene.start(job.pod_spec(json!({"terminationGracePeriodSeconds": 5})), 1).await?;
    scene.hub().patch(&job, json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
    until_kept(scene, &job).await?;
    delete_pods(scene, &job).await?;
    let told = scene.hub().roadstead(&["why", "-n", &scene.namespace, "slow"]).await?;
    let has_reason = told.lines().any(|line| line.starts_with("Ended with:") && line.contains("DeadlineExceeded"));
    ensure!(has_reason && told.ends_with("  epoch 1\n"), "{told}");
    Ok(())
}

fn real_job(name: &str, script: &str) -> Object {
    manifest::job(name).in_queue("main").cpu("10m").runs(script).spec(json!({"backoffLimit": 0}))
}

async fn until_kept(scene: &Scene, job: &Object) -> Result<Object> {
    scene.hub().until(job, "has its ending", |job| job["metadata"]["annotations"][ENDING].is_string()).await
}

async fn delete_pods(scene: &Scene, job: &Object) -> Result<()> {
    for cluster in scene.testbed.clusters() {
        let labels = format!("roadstead.dev/job-uid={}", job.uid());
        for pod in cluster.list(&Resource::PODS, &scene.namespace, &labels).await? {
            cluster.delete(&pod).await?;
            cluster.until_gone(&pod).await?;
        }
    }
    Ok(())
}
