//! Jobs and wrappers that run away from where they were submitted, and what goes there and back.

use anyhow::Result;
use roadstead_api::names::{MANAGED_BY_JOB_CONTROLLER, MANAGED_BY_QUEUE, START_TIMEOUT_ANNOTATION};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_job_runs_as_a_copy_on_a_member_and_its_status_comes_back,
        a_job_runs_as_a_copy_on_the_hub,
        a_job_that_kubernetes_manages_stays_on_the_hub,
        a_failure_comes_back,
        work_spreads_over_the_fleet_under_one_quota,
        a_gang_is_never_split_between_clusters,
        config_maps_and_secrets_go_along_and_are_removed,
        what_two_jobs_share_stays_until_both_are_gone,
        a_missing_config_map_is_named_and_waited_for,
        a_deadline_and_a_time_to_live_apply_to_a_copy,
        a_copy_that_is_deleted_in_the_member_does_not_strand_the_job,
        a_wrapper_has_its_items_created_in_the_member,
        a_v1beta2_wrapper_runs_in_a_member,
        a_slow_gang_is_taken_back_from_its_member,
        a_job_of_the_same_name_in_the_member_is_left_alone,
    ]
}

async fn a_job_runs_as_a_copy_on_a_member_and_its_status_comes_back(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    scene.nodes(member, 2, "1").await?;
    scene.queue(2).await?;

    let job = scene.start(scene.job("train").pods(2).spec(json!({"suspend": false})), 2).await?;
    assert_eq!(job["spec"]["managedBy"], MANAGED_BY_QUEUE);
    assert_eq!(member.get(&job).await?["spec"].get("managedBy"), None);
    assert_eq!(hub.list(&Resource::PODS, &scene.namespace, "").await?, []);
    let running = hub.until(&job, "counts its pods", |job| job.count("/status/ready") == 2).await?;
    assert_eq!(running.admission()["cluster"], "member-1");
    assert_eq!(running.count("/status/active"), 2);

    scene.finish(&job).await?;
    let done = scene.succeeded(&job).await?;
    assert_eq!((done.count("/status/succeeded"), done.count("/status/active")), (2, 0));
    assert_ne!(done.text("/status/completionTime"), "");

    hub.delete(&job).await?;
    scene.until_empty(member).await
}

async fn a_job_runs_as_a_copy_on_the_hub(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "1").await?;
    scene.queue(1).await?;

    let job = scene.start(scene.job("train"), 1).await?;
    assert_eq!(hub.list(&Resource::JOBS, &scene.namespace, "").await?.len(), 2);
    hub.until(&job, "counts its pod", |job| job.count("/status/ready") == 1).await?;

    hub.delete(&job).await?;
    scene.until_empty(hub).await
}

async fn a_job_that_kubernetes_manages_stays_on_the_hub(scene: &Scene) -> Result<()> {
    scene.nodes(scene.member(1), 1, "8").await?;
    scene.queue(1).await?;
    let job = scene.submit(scene.job("homely").spec(json!({"managedBy": MANAGED_BY_JOB_CONTROLLER}))).await?;
    scene.waiting(&job, "NeverFitsNodes").await?;

    scene.nodes(scene.hub(), 1, "1").await?;
    assert_eq!(scene.running(&job, 1).await?[0].text("/metadata/ownerReferences/0/uid"), job.uid());
    Ok(())
}

async fn a_failure_comes_back(scene: &Scene) -> Result<()> {
    scene.nodes(scene.member(2), 1, "1").await?;
    scene.queue(1).await?;

    let job = scene.submit(scene.job("doomed").runs("exit 3").spec(json!({"backoffLimit": 0}))).await?;
    let failed = scene.hub().until(&job, "has failed", |job| job.is("Failed")).await?;
    assert_eq!(failed.condition("Failed")["reason"], "BackoffLimitExceeded");
    assert_eq!(failed.count("/status/failed"), 1);
    scene.start(scene.job("next"), 1).await?;
    Ok(())
}

async fn work_spreads_over_the_fleet_under_one_quota(scene: &Scene) -> Result<()> {
    for cluster in scene.testbed.clusters() {
        scene.nodes(cluster, 1, "3").await?;
    }
    scene.queue(6).await?;

    let mut clusters = Vec::new();
    for name in ["first", "second", "third"] {
        let job = scene.start(scene.job(name).cpu("2"), 1).await?;
        clusters.push(job.admission()["cluster"].as_str().unwrap_or_default().to_owned());
    }
    clusters.sort();
    assert_eq!(clusters, ["hub", "member-1", "member-2"]);
    scene.waiting(&scene.submit(scene.job("fourth")).await?, "QuotaShort").await?;
    Ok(())
}

async fn a_gang_is_never_split_between_clusters(scene: &Scene) -> Result<()> {
    scene.nodes(scene.member(1), 1, "2").await?;
    scene.nodes(scene.member(2), 1, "2").await?;
    scene.queue(4).await?;
    let gang = scene.submit(scene.job("gang").pods(3)).await?;
    scene.waiting(&gang, "NeverFitsNodes").await?;

    scene.nodes(scene.member(2), 1, "1").await?;
    scene.running(&gang, 3).await?;
    assert_eq!(scene.member(2).list(&Resource::PODS, &scene.namespace, "").await?.len(), 3);
    Ok(())
}

async fn config_maps_and_secrets_go_along_and_are_removed(scene: &Scene) -> Result<()> {
    let member = scene.member(1);
    scene.nodes(member, 1, "1").await?;
    scene.queue(1).await?;
    let settings = scene.submit(settings()).await?;
    let secret = |name| manifest::object("v1", "Secret", name).with(json!({"stringData": {"token": "sesame"}}));
    let (token, unrelated) = (scene.submit(secret("token")).await?, scene.submit(secret("unrelated")).await?);

    let volumes = json!({"volumes": [{"name": "token", "secret": {"secretName": "token"}}]});
    let job = scene.start(reading_settings(scene, "reader").pod_spec(volumes), 1).await?;
    assert_eq!(member.get(&settings).await?["data"], settings["data"]);
    assert_eq!(member.get(&token).await?["data"], token["data"]);
    assert_eq!(member.find(&unrelated).await?, None);

    scene.hub().delete(&job).await?;
    scene.until_empty(member).await?;
    assert_eq!(scene.hub().get(&settings).await?, settings);
    Ok(())
}

async fn what_two_jobs_share_stays_until_both_are_gone(scene: &Scene) -> Result<()> {
    let member = scene.member(2);
    scene.nodes(member, 1, "2").await?;
    scene.queue(2).await?;
    let settings = scene.submit(settings()).await?;
    let first = scene.start(reading_settings(scene, "first"), 1).await?;
    let second = scene.start(reading_settings(scene, "second"), 1).await?;

    scene.hub().delete(&first).await?;
    member.until_gone(&first).await?;
    let is_owned_once = |found: &Object| found.items("/metadata/ownerReferences").len() == 1;
    assert!(!member.until(&settings, "has one owner", is_owned_once).await?.is_terminating());

    scene.hub().delete(&second).await?;
    scene.until_empty(member).await
}

async fn a_missing_config_map_is_named_and_waited_for(scene: &Scene) -> Result<()> {
    scene.nodes(scene.member(1), 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.submit(reading_settings(scene, "reader")).await?;
    scene.hub().until(&job, "names the ConfigMap", |job| job.says("settings")).await?;

    scene.submit(settings()).await?;
    scene.running(&job, 1).await.map(drop)
}

async fn a_deadline_and_a_time_to_live_apply_to_a_copy(scene: &Scene) -> Result<()> {
    scene.nodes(scene.member(2), 1, "2").await?;
    scene.queue(2).await?;
    let late = scene.submit(scene.job("late").spec(json!({"activeDeadlineSeconds": 2}))).await?;
    scene.hub().until(&late, "is past its deadline", |job| job.has_condition("Failed", "DeadlineExceeded")).await?;
    scene.hub().delete(&late).await?;

    let brief = scene.start(scene.job("brief").spec(json!({"ttlSecondsAfterFinished": 0})), 1).await?;
    scene.finish(&brief).await?;
    scene.hub().until_gone(&brief).await?;
    scene.until_empty(scene.member(2)).await
}

async fn a_copy_that_is_deleted_in_the_member_does_not_strand_the_job(scene: &Scene) -> Result<()> {
    let member = scene.member(1);
    scene.nodes(member, 1, "1").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("meddled"), 1).await?;
    let job = scene.hub().until(&job, "counts its pod", |job| job.count("/status/ready") == 1).await?;

    member.delete(&job).await?;
    let is_accounted_for = |job: &Object| job.is("Failed") || job.requeue().is_object();
    scene.hub().until(&job, "says what became of its copy", is_accounted_for).await.map(drop)
}

async fn a_wrapper_has_its_items_created_in_the_member(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    scene.nodes(member, 1, "2").await?;
    let service = manifest::object("v1", "Service", "peers").spec(json!({"clusterIP": "None"}));
    let items = [service.in_namespace(&scene.namespace), scene.plain_job("work").pods(2)];

    let wrapper = scene.start(scene.wrapper("bundle", items.clone()), 2).await?;
    for item in &items {
        member.get(item).await?;
        assert_eq!(hub.find(item).await?, None);
    }
    let running = hub.until(&wrapper, "counts its pods", |wrapper| wrapper.count("/status/running") == 2).await?;
    assert_eq!(running["status"]["isdispatched"], true);

    scene.finish(&wrapper).await?;
    scene.in_phase(&wrapper, "Completed").await?;
    hub.delete(&wrapper).await?;
    scene.until_empty(member).await
}

async fn a_v1beta2_wrapper_runs_in_a_member(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(2));
    scene.nodes(member, 1, "2").await?;
    scene.queue(2).await?;

    let wrapper = scene.start(scene.wrapper_v1beta2("bundle", [scene.plain_job("work").pods(2)]), 2).await?;
    hub.until(&wrapper, "has its pods ready", |wrapper| wrapper.is("PodsReady")).await?;
    scene.finish(&wrapper).await?;
    scene.in_phase(&wrapper, "Succeeded").await?;

    hub.delete(&wrapper).await?;
    hub.until_gone(&wrapper).await?;
    scene.until_empty(member).await
}

async fn a_slow_gang_is_taken_back_from_its_member(scene: &Scene) -> Result<()> {
    let nodes = scene.nodes(scene.member(1), 1, "2").await?;
    scene.queue(2).await?;
    let job = scene.submit(scene.job("slow").pods(2).never_starts().annotate(START_TIMEOUT_ANNOTATION, "10s")).await?;
    scene.pods_in(&job, "Pending", 2).await?;
    scene.member(1).patch(&nodes[0], json!({"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}})).await?;

    scene.requeued(&job, "StartTimeout").await?;
    scene.until_empty(scene.member(1)).await?;
    scene.nodes(scene.member(2), 1, "2").await?;
    scene.pods_in(&job, "Pending", 2).await?;
    scene.finish(&job).await?;
    assert_eq!(scene.succeeded(&job).await?.admission()["cluster"], "member-2");
    Ok(())
}

async fn a_job_of_the_same_name_in_the_member_is_left_alone(scene: &Scene) -> Result<()> {
    let member = scene.member(1);
    scene.nodes(member, 1, "2").await?;
    scene.queue(2).await?;
    let theirs = member.create(scene.plain_job("namesake")).await?;

    let ours = scene.submit(scene.job("namesake")).await?;
    scene.requeued(&ours, "Refused").await?;
    scene.hub().delete(&ours).await?;

    let other = scene.start(scene.job("other"), 1).await?;
    scene.hub().delete(&other).await?;
    member.until_gone(&other).await?;
    assert_eq!(member.get(&theirs).await?["metadata"]["uid"], theirs.uid());
    Ok(())
}

fn settings() -> Object {
    manifest::object("v1", "ConfigMap", "settings").with(json!({"data": {"RATE": "0.1"}}))
}

fn reading_settings(scene: &Scene, name: &str) -> Object {
    scene.job(name).container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}))
}
