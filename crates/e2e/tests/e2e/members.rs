//! Members come, change, fall silent and go while the controller runs.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::names::{ADMITTED_CONDITION, FAILOVER_AFTER_ANNOTATION, MANAGED_BY_QUEUE};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scene, Testbed, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    let testbed = Testbed::start(1).await?;
    let _controller = testbed.run(&["--member-timeout=5s", "--requeue-backoff=1s"]).await?;
    testbed
        .play_in_turn(scenarios![
            a_new_member_takes_waiting_work,
            the_account_in_a_member_can_do_little_else,
            a_member_with_bad_credentials_says_so,
            a_member_is_closed_and_opened_by_its_settings,
            work_on_a_silent_member_stays_there_unless_it_may_fail_over,
            a_member_that_leaves_gives_its_work_back,
        ])
        .await
}

/// The webhook would say the same once the fleet has a member.
fn portable_job(scene: &Scene, name: &str) -> Object {
    scene.job(name).spec(json!({"managedBy": MANAGED_BY_QUEUE}))
}

async fn a_new_member_takes_waiting_work(scene: &Scene) -> Result<()> {
    scene.queue(8).await?;
    scene.nodes(scene.member(1), 2, "4").await?;
    let job = scene.submit(portable_job(scene, "early").cpu("3")).await?;
    scene.waiting(&job, "NeverFitsNodes").await?;

    let member = scene.testbed.join(scene.member(1)).await?;
    scene.running(&job, 1).await?;
    let member = scene.hub().until(&member, "shows its use", |member| member.text("/status/used/cpu") == "3").await?;
    assert_eq!((member.count("/status/nodes"), member.text("/status/capacity/cpu")), (2, "8"));
    assert!(member.text("/status/version").contains(roadstead_sandbox::KUBERNETES_VERSION));
    scene.hub().delete(&job).await
}

async fn the_account_in_a_member_can_do_little_else(scene: &Scene) -> Result<()> {
    let stored = scene.testbed.join(scene.member(1)).await?;
    let text = |field: &str| stored.text(&format!("/spec/kubeconfigSecret/{field}"));
    let secret = kube::Api::<Secret>::namespaced(scene.hub().client(), text("namespace")).get(text("name")).await?;
    let kubeconfig = String::from_utf8(secret.data.unwrap_or_default()[text("key")].0.clone())?;
    let account = Cluster::connect("member-1", scene.testbed.write("stored", &kubeconfig)?.as_ref()).await?;

    let role = manifest::object("rbac.authorization.k8s.io/v1", "ClusterRole", "more");
    for manifest in [role, manifest::object("v1", "Namespace", "more"), manifest::object("v1", "Node", "more")] {
        let refusal = account.refusal(manifest).await?;
        assert!(refusal.contains("forbidden"), "{refusal}");
    }
    assert!(account.list(&Resource::SECRETS, "", "").await.is_err(), "it can list every Secret");
    Ok(())
}

async fn a_member_with_bad_credentials_says_so(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let reference = json!({"kubeconfigSecret": {"namespace": NAMESPACE, "name": "mislaid"}});
    let member = hub.create(manifest::member_cluster("broken").spec(reference)).await?;
    let missing =
        hub.until(&member, "names its Secret", |member| !member.is("Ready") && member.says("mislaid")).await?;

    let garbage = json!({"stringData": {"kubeconfig": "token: [sesame"}});
    hub.create(manifest::object("v1", "Secret", "mislaid").in_namespace(NAMESPACE).with(garbage)).await?;
    let has_changed = |member: &Object| member.condition("Ready")["message"] != missing.condition("Ready")["message"];
    let unreadable = hub.until(&member, "has read its Secret", has_changed).await?;
    assert!(!unreadable.is("Ready") && unreadable.says("kubeconfig"), "{}", unreadable.summary());
    assert!(!unreadable.says("sesame") && !scene.testbed.log().contains("sesame"), "the Secret is quoted");

    scene.queue(1).await?;
    scene.nodes(hub, 1, "1").await?;
    scene.start(scene.job("undisturbed"), 1).await?;
    hub.delete(&member).await?;
    hub.until_gone(&member).await
}

async fn a_member_is_closed_and_opened_by_its_settings(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let member = scene.testbed.join(scene.member(1)).await?;
    scene.queue(8).await?;
    scene.nodes(scene.member(1), 1, "8").await?;
    let running = scene.start(portable_job(scene, "running"), 1).await?;

    let others_only = json!({"matchLabels": {"team": "other"}});
    for (name, setting, value) in
        [("cordon", "unschedulable", json!(true)), ("fence", "namespaceSelector", others_only)]
    {
        let changed = hub.patch(&member, json!({"spec": {setting: value}})).await?;
        let is_seen =
            |member: &Object| member.condition("Ready")["observedGeneration"] == changed["metadata"]["generation"];
        hub.until(&member, "has its new settings", is_seen).await?;
        let job = scene.submit(portable_job(scene, name).on_cluster("member-1")).await?;
        scene.waiting(&job, "NoUsableCluster").await?;

        hub.patch(&member, json!({"spec": {setting: null}})).await?;
        scene.running(&job, 1).await?;
    }
    assert_eq!(hub.get(&running).await?.admission(), running.admission(), "running work stays");
    Ok(())
}

async fn work_on_a_silent_member_stays_there_unless_it_may_fail_over(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let registration = scene.testbed.join(member).await?;
    scene.queue(8).await?;
    scene.nodes(member, 1, "8").await?;
    let staying = scene.start(portable_job(scene, "staying"), 1).await?;
    let moving = scene.start(portable_job(scene, "moving").annotate(FAILOVER_AFTER_ANNOTATION, "2s"), 1).await?;
    let cancelled = scene.start(portable_job(scene, "cancelled"), 1).await?;
    scene.nodes(hub, 1, "8").await?;

    scene.testbed.sandbox.cut("member-1").await?;
    let silent = hub.until(&registration, "is not ready", |member| !member.is("Ready")).await?;
    assert_ne!(silent.condition("Ready")["message"], "");
    let is_unknown = |job: &Object| job.condition(ADMITTED_CONDITION)["status"] == "Unknown";
    assert!(hub.until(&staying, "is unknown", is_unknown).await?.says("member-1"));
    assert_eq!(scene.start(portable_job(scene, "new"), 1).await?.admission()["cluster"], "hub");
    hub.until(&moving, "has moved", |job| job.admission()["cluster"] == "hub").await?;
    scene.running(&moving, 2).await?;
    hub.delete(&cancelled).await?;
    scene.finish(&staying).await?;

    scene.testbed.sandbox.heal("member-1").await?;
    assert_eq!(scene.succeeded(&staying).await?.admission(), staying.admission());
    member.until_gone(&cancelled).await?;
    member.until_gone(&moving).await?;
    scene.running(&moving, 1).await?;
    scene.finish(&moving).await?;
    scene.succeeded(&moving).await.map(drop)
}

async fn a_member_that_leaves_gives_its_work_back(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let registration = scene.testbed.join(member).await?;
    scene.queue(1).await?;
    scene.nodes(member, 1, "1").await?;
    let job = scene.start(portable_job(scene, "displaced"), 1).await?;

    let kubeconfig = scene.testbed.sandbox.kubeconfig().to_string_lossy();
    hub.roadstead(&["cluster", "remove", "member-1", "--member-context=member-1", "--kubeconfig", &kubeconfig]).await?;
    assert_eq!(hub.find(&registration).await?, None);
    scene.requeued(&job, "ClusterLeaving").await?;
    scene.until_empty(member).await?;
    let secret = manifest::object("v1", "Secret", registration.text("/spec/kubeconfigSecret/name"));
    assert_eq!(hub.find(&secret.in_namespace(NAMESPACE)).await?, None);

    scene.nodes(hub, 1, "1").await?;
    scene.running(&job, 1).await?;
    eventually("new jobs run in place again", async || {
        let job = scene.submit(scene.job("in-place")).await?;
        hub.delete(&job).await?;
        ensure!(job["spec"].get("managedBy").is_none(), "they are still copied");
        Ok(())
    })
    .await
}
