//! Bad input is answered with its cause, and holds up nothing else.

use anyhow::Result;
use roadstead_api::names::{CLUSTER_SELECTOR_ANNOTATION, PRIORITY_CLASS_LABEL, START_TIMEOUT_ANNOTATION};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use serde_json::json;

/// These hold whether the webhooks are off or on.
pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_malformed_template,
        an_unknown_queue,
        an_absurd_quantity,
        a_negative_quantity,
        a_job_that_can_never_fit,
        a_setting_that_cannot_be_read,
    ]
}

async fn a_malformed_template(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    let item = || scene.plain_job("item");
    for (name, item, cause) in [
        ("no-name", item().with(json!({"metadata": {"name": null}})), "name"),
        ("no-kind", item().with(json!({"kind": null})), "kind"),
        ("containers", item().pod_spec(json!({"containers": "busybox"})), "containers"),
        ("no-image", item().container(json!({"image": null})), "image"),
        ("elsewhere", item().in_namespace("kube-system"), "kube-system"),
        ("words", item().cpu("plenty"), "plenty"),
    ] {
        is_answered(scene, scene.wrapper(name, [item]), cause).await?;
    }
    others_go_on(scene).await
}

async fn an_unknown_queue(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    let job = scene.submit(scene.job("lost").in_queue("mian")).await?;
    assert!(scene.waiting(&job, "UnknownQueue").await?.says("mian"));
    others_go_on(scene).await?;

    let queue = scene.submit(manifest::local_queue("mian", "nowhere")).await?;
    assert!(scene.waiting(&job, "InactiveQueue").await?.says("nowhere"));
    scene.hub().delete(&queue).await?;
    scene.named_queue("mian", 1, json!({})).await?;
    scene.running(&job, 1).await?;
    Ok(())
}

async fn an_absurd_quantity(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    is_answered(scene, scene.job("job").cpu("1E"), "1E").await?;
    is_answered(scene, scene.wrapper("template", [scene.plain_job("item").cpu("1E")]), "1E").await?;
    is_answered(scene, declaring(scene, "1E"), "1E").await?;
    others_go_on(scene).await
}

async fn a_negative_quantity(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    is_answered(scene, scene.wrapper("template", [scene.plain_job("item").cpu("-1")]), "-1").await?;
    is_answered(scene, declaring(scene, "-1"), "-1").await?;
    let queue = manifest::cluster_queue(&format!("{}-negative", scene.namespace), 0);
    let queue = queue.with_at("/spec/resourceGroups/0/flavors/0/resources/0", json!({"nominalQuota": "-1"}));
    is_answered(scene, queue, "-1").await?;
    others_go_on(scene).await
}

async fn a_job_that_can_never_fit(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    let memory = json!({"resources": {"requests": {"memory": "1Gi"}}});
    for (job, reason, cause) in [
        (scene.job("wide").cpu("5"), "NeverFitsNodes", "nodes"),
        (scene.job("many").pods(100_000), "NeverFitsQuota", "cpu"),
        (scene.job("uncovered").container(memory), "ResourceNotCovered", "memory"),
    ] {
        let job = scene.waiting(&scene.submit(job).await?, reason).await?;
        assert!(job.says(cause), "{}", job.summary());
    }
    others_go_on(scene).await
}

async fn a_setting_that_cannot_be_read(scene: &Scene) -> Result<()> {
    furnish(scene).await?;
    let selector = scene.job("selector").annotate(CLUSTER_SELECTOR_ANNOTATION, "zone in (a");
    is_answered(scene, selector, CLUSTER_SELECTOR_ANNOTATION).await?;
    is_answered(scene, scene.job("timeout").annotate(START_TIMEOUT_ANNOTATION, "soon"), "soon").await?;
    is_answered(scene, scene.job("class").label(PRIORITY_CLASS_LABEL, "imaginary"), "imaginary").await?;
    others_go_on(scene).await
}

async fn furnish(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    Ok(())
}

fn declaring(scene: &Scene, cpu: &str) -> Object {
    let declared = json!({"custompodresources": [{"replicas": 1, "requests": {"cpu": cpu}}]});
    scene.wrapper("declared", [scene.plain_job("item")]).with_at("/spec/resources/GenericItems/0", declared)
}

/// The object is refused, or it is stored and gets a condition. Either way the answer holds `cause`.
async fn is_answered(scene: &Scene, manifest: Object, cause: &str) -> Result<()> {
    match scene.submit(manifest).await {
        Ok(stored) => drop(scene.hub().until(&stored, &format!("names `{cause}`"), |found| found.says(cause)).await?),
        Err(refusal) => assert!(refusal.root_cause().to_string().contains(cause), "{refusal:#}"),
    }
    Ok(())
}

async fn others_go_on(scene: &Scene) -> Result<()> {
    scene.start(scene.job("sound"), 1).await?;
    scene.start(scene.wrapper("sound", [scene.pod("sound")]), 1).await?;
    Ok(())
}
