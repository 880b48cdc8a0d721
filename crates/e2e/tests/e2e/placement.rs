//! Which cluster a job goes to.

use anyhow::Result;
use roadstead_api::names::CLUSTER_SELECTOR_ANNOTATION;
use roadstead_e2e::{Object, Scene, Testbed, manifest, scenarios};
use serde_json::{Value, json};

use crate::{commands, dispatch};

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    let testbed = Testbed::start(2).await?;
    let _controller = testbed.run(&["--requeue-backoff=1s"]).await?;
    testbed.join_all().await?;
    // These come first, while the members are as they joined.
    testbed.play(dispatch::scenarios()).await?;
    testbed.play(commands::simulated()).await?;

    configure(&testbed, "member-1", json!({"metadata": {"labels": {"region": "east"}}, "spec": {"preference": 5}}))
        .await?;
    configure(&testbed, "member-2", json!({"metadata": {"labels": {"region": "west"}}, "spec": {"preference": 9}}))
        .await?;
    testbed
        .play(scenarios![
            work_spills_over_in_order_of_preference,
            a_selector_overrides_preference,
            a_job_needs_its_namespace_in_the_member,
            a_wrapper_goes_where_its_kinds_are_served,
            a_resource_quota_sends_a_job_elsewhere,
        ])
        .await?;
    testbed.play_in_turn(scenarios![an_elastic_member_takes_work_up_to_its_ceiling]).await
}

async fn configure(testbed: &Testbed, member: &str, patch: Value) -> Result<()> {
    let changed = testbed.hub.patch(&manifest::member_cluster(member), patch).await?;
    let is_seen =
        |member: &Object| member.condition("Ready")["observedGeneration"] == changed["metadata"]["generation"];
    testbed.hub.until(&changed, "has its new settings", is_seen).await.map(drop)
}

/// Gives each cluster a node. The queue comes last, by when the controller has seen them.
async fn furnish(scene: &Scene, cpu: &str) -> Result<()> {
    for cluster in scene.testbed.clusters() {
        scene.nodes(cluster, 1, cpu).await?;
    }
    scene.queue(100).await.map(drop)
}

async fn work_spills_over_in_order_of_preference(scene: &Scene) -> Result<()> {
    furnish(scene, "2").await?;
    for (number, cluster) in ["member-2", "member-2", "member-1", "member-1", "hub"].into_iter().enumerate() {
        assert_eq!(scene.start(scene.job(&format!("job-{number}")), 1).await?.admission()["cluster"], cluster);
    }
    Ok(())
}

async fn a_selector_overrides_preference(scene: &Scene) -> Result<()> {
    furnish(scene, "1").await?;
    let selecting = |name, selector| scene.job(name).annotate(CLUSTER_SELECTOR_ANNOTATION, selector);

    assert_eq!(scene.start(selecting("east", "region in (east, north)"), 1).await?.admission()["cluster"], "member-1");
    assert_eq!(scene.start(scene.job("home").on_cluster("hub"), 1).await?.admission()["cluster"], "hub");
    scene.waiting(&scene.submit(selecting("east-too", "region=east")).await?, "NoRoom").await?;
    scene.waiting(&scene.submit(selecting("south", "region=south")).await?, "NoUsableCluster").await?;
    Ok(())
}

async fn a_job_needs_its_namespace_in_the_member(scene: &Scene) -> Result<()> {
    furnish(scene, "1").await?;
    let namespace = scene.name("new");
    scene.hub().create_namespace(&namespace).await?;
    let wrapper = manifest::wrapper("early", [scene.plain_job("early").in_namespace(&namespace)]);
    let wrapper = scene.hub().create(wrapper.in_namespace(&namespace).on_cluster("member-1")).await?;
    scene.held(&wrapper).await?;

    scene.member(1).create_namespace(&namespace).await?;
    scene.running(&wrapper, 1).await.map(drop)
}

async fn a_wrapper_goes_where_its_kinds_are_served(scene: &Scene) -> Result<()> {
    furnish(scene, "4").await?;
    let template = json!({"template": scene.plain_job("head")["spec"]["template"]});
    let ray = manifest::object("ray.io/v1", "RayCluster", "ray").in_namespace(&scene.namespace);
    let ray = ray.spec(json!({"headGroupSpec": template}));
    scene.member(1).define("ray.io/v1", "RayCluster").await?;

    let wrapper = scene.submit(scene.wrapper("ray", [ray.clone()])).await?;
    assert_eq!(scene.in_phase(&wrapper, "Running").await?.admission()["cluster"], "member-1");
    scene.member(1).get(&ray).await.map(drop)
}

async fn a_resource_quota_sends_a_job_elsewhere(scene: &Scene) -> Result<()> {
    let preferred = scene.member(2);
    let quota = manifest::object("v1", "ResourceQuota", "share").spec(json!({"hard": {"requests.cpu": "3"}}));
    let quota = preferred.create(quota.in_namespace(&scene.namespace)).await?;
    preferred.until(&quota, "is in force", |quota| quota["status"]["used"].is_object()).await?;
    furnish(scene, "8").await?;

    let first = scene.start(scene.job("first").pods(2), 2).await?;
    assert_eq!(first.admission()["cluster"], "member-2");
    assert_eq!(scene.start(scene.job("second").pods(2), 2).await?.admission()["cluster"], "member-1");

    let bound = scene.submit(scene.job("bound").pods(2).on_cluster("member-2")).await?;
    scene.waiting(&bound, "NamespaceQuotaShort").await?;
    scene.finish(&first).await?;
    scene.running(&bound, 2).await.map(drop)
}

async fn an_elastic_member_takes_work_up_to_its_ceiling(scene: &Scene) -> Result<()> {
    // The ceiling counts the jobs of other scenes too, which are small beside these.
    configure(&scene.testbed, "member-1", json!({"spec": {"elastic": {"ceiling": {"cpu": "1000"}}}})).await?;
    scene.queue(10_000).await?;

    // Pending pods are what an autoscaler acts on.
    let first = scene.submit(scene.job("first").pods(2).cpu("300")).await?;
    scene.pods_in(&first, "Pending", 2).await?;
    let second = scene.submit(scene.job("second").pods(2).cpu("300")).await?;
    scene.waiting(&second, "NoRoom").await?;

    scene.nodes(scene.member(1), 2, "320").await?;
    scene.running(&first, 2).await?;
    scene.finish(&first).await?;
    scene.running(&second, 2).await.map(drop)
}
