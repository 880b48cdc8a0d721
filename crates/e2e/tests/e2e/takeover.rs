//! Work that another controller started, or that no webhook guards, is still charged and held to its terms.

use anyhow::Result;
use roadstead_api::names::{MAX_EXEC_TIME_SECONDS_LABEL, PRIORITY_CLASS_LABEL};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use serde_json::json;

/// It starts a controller of its own.
pub fn before_a_controller() -> Vec<Scenario> {
    scenarios![wrappers_are_taken_as_they_were_left]
}

pub fn webhooks_off() -> Vec<Scenario> {
    scenarios![a_job_that_runs_already_is_charged_and_can_be_preempted, a_raised_deadline_is_put_back]
}

async fn wrappers_are_taken_as_they_were_left(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    let queue = hub.create(manifest::cluster_queue(&scene.name("main"), 2)).await?;
    scene.submit(manifest::local_queue("main", queue.name())).await?;
    let left = async |wrapper: Object, status| hub.patch_status(&scene.submit(wrapper).await?, status).await;

    let component = scene.plain_job("work").pods(2);
    scene.submit(component.clone()).await?;
    let held = |kind| json!({"type": kind, "status": "True", "reason": "Running", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"phase": "Failed", "conditions": [held("QuotaReserved"), held("ResourcesDeployed")]});
    let kept = scene.wrapper_v1beta2("kept", [component]);
    let kept = kept.annotate("workload.codeflare.dev.appwrapper/deletionOnFailureGracePeriodDuration", "1h");
    let kept = left(kept, status).await?;
    let half = scene.wrapper("half-dispatched", [scene.plain_job("half")]);
    let half = left(half, json!({"state": "Pending", "canrun": true})).await?;
    let away = scene.wrapper("at-an-agent", [scene.plain_job("away")]);
    let away = left(away, json!({"state": "Running", "canrun": true, "isdispatched": true})).await?;
    let late = scene.wrapper("late", [scene.plain_job("late").cpu("99")]);
    let late = late.spec(json!({"schedulingSpec": {"dispatchDuration": {"limit": 60}}}));
    let late = left(late, json!({"state": "Pending", "controllerfirsttimestamp": "2020-01-01T00:00:00.000000Z", "controllerfirstdispatchtimestamp": "2020-01-01T00:00:00.000000Z"})).await?;

    let controller = scene.testbed.run(&["--webhooks=off"]).await?;
    assert_eq!(hub.until(&kept, "is adopted", Object::is_admitted).await?.admission()["clusterQueue"], queue.name());
    scene.waiting(&scene.submit(scene.job("next")).await?, "QuotaShort").await?;
    scene.running(&half, 1).await?;
    assert!(scene.in_phase(&late, "Failed").await?.says("ran past its limit"));
    assert_eq!(hub.get(&away).await?, away);
    controller.stop().await
}

async fn a_job_that_runs_already_is_charged_and_can_be_preempted(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    scene.queue_with(2, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    let found = scene.submit(scene.job("found").pods(2).spec(json!({"suspend": false}))).await?;
    hub.until(&found, "runs", |job| job.count("/status/ready") == 2 && job.says("was not suspended")).await?;
    let next = scene.submit(scene.job("next").cpu("2")).await?;
    scene.waiting(&next, "QuotaShort").await?;

    let class = scene.priority_class(100).await?;
    hub.patch(&next, json!({"metadata": {"labels": {PRIORITY_CLASS_LABEL: class}}})).await?;
    scene.requeued(&found, "Preempted").await?;
    scene.running(&next, 1).await?;
    scene.finish(&next).await?;
    scene.running(&found, 2).await.map(drop)
}

async fn a_raised_deadline_is_put_back(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("limited").label(MAX_EXEC_TIME_SECONDS_LABEL, "900"), 1).await?;
    for deadline in [json!(9000), json!(null)] {
        scene.hub().patch(&job, json!({"spec": {"activeDeadlineSeconds": deadline}})).await?;
        scene.hub().until(&job, "has its limit", |job| job["spec"]["activeDeadlineSeconds"] == 900).await?;
    }
    Ok(())
}
