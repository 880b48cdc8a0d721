//! Plain Jobs on a hub with no members: held, ordered, and run in place within their queue's quota.

use anyhow::Result;
use roadstead_api::names::{MANAGED_BY_QUEUE, MAX_EXEC_TIME_SECONDS_LABEL, PRIORITY_CLASS_LABEL, RESERVATION_LABEL};
use roadstead_e2e::{Scenario, Scene, manifest, scenarios};
use roadstead_runtime::{ObjectKey, Propagation, Resource};
use serde_json::json;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_job_is_suspended_at_creation_and_then_runs_in_place,
        a_job_with_no_queue_is_left_to_kubernetes,
        the_default_queue_takes_jobs_that_name_none,
        higher_priority_goes_first,
        quota_holds_a_job_that_the_nodes_could_take,
        a_small_job_passes_one_that_does_not_fit,
        failure_and_deletion_give_quota_back,
        only_the_pods_that_run_at_once_are_charged,
        a_job_that_its_owner_suspends_stops,
        a_time_limit_fails_the_job,
        a_time_limit_cannot_be_raised,
        a_reservation_may_be_named_on_the_pods,
        a_copy_goes_even_when_its_job_is_deleted_without_its_dependents,
    ]
}

async fn a_job_is_suspended_at_creation_and_then_runs_in_place(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;

    let job = scene.submit(scene.job("train").pods(2).spec(json!({"suspend": false}))).await?;
    assert_eq!(job["spec"]["suspend"], true);
    assert_eq!(job["spec"].get("managedBy"), None);

    let pods = scene.running(&job, 2).await?;
    assert!(pods.iter().all(|pod| pod.text("/metadata/ownerReferences/0/uid") == job.uid()));
    scene.finish(&job).await?;
    let job = scene.succeeded(&job).await?;
    assert_eq!(job.admission()["cluster"], "hub");
    assert_eq!(scene.hub().list(&Resource::JOBS, &scene.namespace, "").await?.len(), 1);
    Ok(())
}

async fn a_job_with_no_queue_is_left_to_kubernetes(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(0).await?;

    let job = scene.submit(scene.plain_job("free").runs("true")).await?;
    assert_eq!(job["spec"]["suspend"], false);
    assert!(!scene.succeeded(&job).await?.is_admitted());
    Ok(())
}

async fn the_default_queue_takes_jobs_that_name_none(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.named_queue("default", 1, json!({})).await?;

    let first = scene.submit(scene.plain_job("first")).await?;
    scene.running(&first, 1).await?;
    let second = scene.submit(scene.plain_job("second")).await?;
    scene.waiting(&second, "QuotaShort").await?;
    Ok(())
}

async fn higher_priority_goes_first(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(10).await?;
    let pod_class = manifest::object("scheduling.k8s.io/v1", "PriorityClass", &scene.namespace);
    scene.hub().create(pod_class.with(json!({"value": 50, "preemptionPolicy": "Never"}))).await?;
    let urgent_class = scene.priority_class(100).await?;
    let blocker = scene.submit(scene.job("blocker")).await?;
    scene.running(&blocker, 1).await?;

    let earlier = scene.submit(scene.job("a-earlier")).await?;
    let later = scene.submit(scene.job("b-later")).await?;
    let middling = scene.submit(scene.job("middling").pod_spec(json!({"priorityClassName": scene.namespace}))).await?;
    let urgent = scene.submit(scene.job("urgent").label(PRIORITY_CLASS_LABEL, &urgent_class)).await?;
    let order = [urgent, middling, earlier, later];
    for job in &order {
        scene.waiting(job, "NoRoom").await?;
    }

    // The node takes one at a time, and none ends by itself, so any other order would stall.
    scene.finish(&blocker).await?;
    for job in &order {
        scene.running(job, 1).await?;
        scene.finish(job).await?;
    }
    Ok(())
}

async fn quota_holds_a_job_that_the_nodes_could_take(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "8").await?;
    scene.queue(4).await?;
    let first = scene.submit(scene.job("first").pods(3)).await?;
    scene.running(&first, 3).await?;

    let second = scene.submit(scene.job("second").pods(2)).await?;
    scene.waiting(&second, "QuotaShort").await?;

    scene.finish(&first).await?;
    scene.running(&second, 2).await?;
    Ok(())
}

async fn a_small_job_passes_one_that_does_not_fit(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(4).await?;
    scene.start(scene.job("first").cpu("3"), 1).await?;
    let large = scene.submit(scene.job("large").cpu("2")).await?;
    scene.waiting(&large, "QuotaShort").await?;

    scene.start(scene.job("small"), 1).await?;
    scene.waiting(&large, "QuotaShort").await?;
    Ok(())
}

async fn failure_and_deletion_give_quota_back(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(1).await?;
    let failing = scene.submit(scene.job("failing").runs("exit 3").spec(json!({"backoffLimit": 0}))).await?;
    scene.hub().until(&failing, "has failed", |job| job.is("Failed")).await?;

    let deleted = scene.start(scene.job("deleted"), 1).await?;
    let last = scene.submit(scene.job("last")).await?;
    scene.waiting(&last, "QuotaShort").await?;
    scene.hub().delete(&deleted).await?;
    scene.running(&last, 1).await?;
    Ok(())
}

async fn only_the_pods_that_run_at_once_are_charged(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "1").await?;
    scene.queue(2).await?;

    let job = scene.submit(scene.job("sweep").runs("true").spec(json!({"parallelism": 2, "completions": 5}))).await?;
    assert_eq!(scene.succeeded(&job).await?.count("/status/succeeded"), 5);
    Ok(())
}

async fn a_job_that_its_owner_suspends_stops(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.submit(scene.job("paused")).await?;
    let pods = scene.running(&job, 1).await?;

    scene.hub().patch(&job, json!({"spec": {"suspend": true}})).await?;
    scene.hub().until_gone(&pods[0]).await?;
    scene.requeued(&job, "Suspended").await?;
    Ok(())
}

async fn a_time_limit_fails_the_job(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(1).await?;
    let job = scene.submit(scene.job("endless").label(MAX_EXEC_TIME_SECONDS_LABEL, "3")).await?;

    scene.hub().until(&job, "has failed", |job| job.is("Failed")).await?;
    scene.start(scene.job("next"), 1).await.map(drop)
}

async fn a_time_limit_cannot_be_raised(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("limited").spec(json!({"activeDeadlineSeconds": 900})), 1).await?;

    let set = async |seconds| scene.hub().patch(&job, json!({"spec": {"activeDeadlineSeconds": seconds}})).await;
    assert!(set(901).await.is_err_and(|error| format!("{error:#}").contains("can only be lowered")));
    set(899).await.map(drop)
}

async fn a_reservation_may_be_named_on_the_pods(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.job("joiner").pod_template(json!({"metadata": {"labels": {RESERVATION_LABEL: "absent"}}}));
    assert!(scene.held(&scene.submit(job).await?).await?.says("absent"));
    Ok(())
}

/// This is what the API server does to a Job for a client that names no propagation policy.
async fn a_copy_goes_even_when_its_job_is_deleted_without_its_dependents(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("copied").spec(json!({"managedBy": MANAGED_BY_QUEUE})), 1).await?;

    let key = ObjectKey::new(job.namespace(), job.name());
    scene.hub().connection.delete(&Resource::JOBS, &key, None, Propagation::Orphan).await?;
    scene.until_empty(scene.hub()).await
}
