//! `roadstead compat mcad`, under MCAD's own kuttl suites and with its flags.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::{
    Controller, Listener, NAMESPACE, Object, Scene, Testbed, eventually,
    kuttl::{self, Step},
    manifest, peer_data, scenarios,
};
use roadstead_sandbox::{GPU_RESOURCE, Options, TimeScale};
use serde_json::json;

/// What MCAD's chart passes, in Go's spelling.
const CHART_FLAGS: &[&str] = &["--v", "4", "-logtostderr", "-backofftime=1", "-healthProbeListenAddr", "127.0.0.1:0"];

const WITH_QUOTA: &[&str] = &["-quotaEnabled", "-preemption=true"];

#[tokio::test(flavor = "multi_thread")]
async fn the_quota_forest_suites() -> Result<()> {
    testbed(0).await?.play_in_turn(scenarios![a_tree_of_the_old_group_applies, quota_forest, borrowing]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn in_place_of_mcad() -> Result<()> {
    let scenarios = scenarios![
        // First, since its pods would take any scene's nodes.
        deployment,
        dynamic_priority_lets_an_old_wrapper_overtake,
        the_head_of_the_line_is_held,
        the_dispatcher_sends_wrappers_to_its_agents,
        the_definitions_that_mcad_installed_will_do,
    ];
    testbed(1).await?.play_in_turn(scenarios).await
}

async fn testbed(members: u8) -> Result<Arc<Testbed>> {
    let time_scale = TimeScale::new(8.0)?;
    Testbed::start_with(|options| Options { members, time_scale, ..options }).await
}

async fn mcad(scene: &Scene, flags: &[&str]) -> Result<Controller> {
    Controller::spawn(&scene.testbed, &[&["compat", "mcad"], CHART_FLAGS, flags].concat())?.ready().await
}

async fn a_tree_of_the_old_group_applies(scene: &Scene) -> Result<()> {
    let controller = mcad(scene, WITH_QUOTA).await?;
    assert_eq!(controller.get(Listener::Health, "/healthz").await?.1.trim(), "ok");
    scene.nodes(scene.hub(), 1, "8").await?;
    let subtree = |name: &str, parent: &str| {
        let children = json!([{"name": name, "quotas": {"hardLimit": true, "requests": {"cpu": "1"}}}]);
        let subtree = manifest::object("ibm.com/v1", "QuotaSubtree", name).in_namespace(NAMESPACE);
        subtree.label("tree", "teams").spec(json!({"parent": parent, "children": children}))
    };
    let tree = [subtree("root", ""), subtree("blue", "root")];
    scene.hub().apply(tree.clone()).await?;
    controller.stop().await?;

    // A tree that is there at start is in force before the first wrapper is looked at.
    let controller = mcad(scene, WITH_QUOTA).await?;
    let old = |name| {
        scene
            .wrapper(name, [scene.plain_job(name)])
            .with(json!({"apiVersion": "mcad.ibm.com/v1beta1"}))
            .label("teams", "blue")
    };
    let first = scene.start(old("first"), 1).await?;
    let second = scene.held(&scene.submit(old("second")).await?).await?;
    assert!(second.has_condition("Backoff", "quota limit exceeded"));

    delete(scene, &tree).await?;
    scene.running(&second, 1).await?;
    delete(scene, &[first, second]).await?;
    controller.stop().await
}

fn sized(scene: &Scene, name: &str, cpu: &str) -> Object {
    scene.wrapper(name, [scene.plain_job(name).cpu(cpu)])
}

async fn dynamic_priority_lets_an_old_wrapper_overtake(scene: &Scene) -> Result<()> {
    let controller = mcad(scene, &["-dynamicpriority"]).await?;
    scene.nodes(scene.hub(), 1, "1").await?;
    let blocker = scene.start(sized(scene, "blocker", "1"), 1).await?;
    let steady = scene.submit(sized(scene, "steady", "1").spec(json!({"priority": 10}))).await?;
    let rising = scene.submit(sized(scene, "rising", "1").spec(json!({"priorityslope": 1000}))).await?;
    scene.held(&rising).await?;
    // Age counts in whole seconds, so for up to one of them the wrapper has not risen.
    let created: Timestamp = rising.text("/metadata/creationTimestamp").parse()?;
    eventually("it is a second old", async || {
        ensure!(Timestamp::now().as_second() > created.as_second(), "it was made at {created}");
        Ok(())
    })
    .await?;

    scene.finish(&blocker).await?;
    scene.running(&rising, 1).await?;
    scene.held(&steady).await?;
    delete(scene, &[steady]).await?;
    controller.stop().await
}

async fn the_head_of_the_line_is_held(scene: &Scene) -> Result<()> {
    let controller = mcad(scene, &["-headoflineholdingtime=3600"]).await?;
    scene.nodes(scene.hub(), 1, "2").await?;
    let blocker = scene.start(sized(scene, "blocker", "1"), 1).await?;
    let large = scene.submit(sized(scene, "large", "2")).await?;
    scene.hub().until(&large, "is at the head", |wrapper| wrapper.is("HeadOfLine")).await?;
    let small = scene.in_phase(&scene.submit(sized(scene, "small", "1")).await?, "Pending").await?;

    // Had the small one passed, the large one would never fit.
    scene.finish(&blocker).await?;
    scene.running(&large, 1).await?;
    delete(scene, &[small]).await?;
    controller.stop().await
}

async fn the_dispatcher_sends_wrappers_to_its_agents(scene: &Scene) -> Result<()> {
    let agent = format!("-agentconfigs={}:agent", scene.testbed.sandbox.cluster_kubeconfig("member-1")?.display());
    let controller = mcad(scene, &["-dispatcher", &agent]).await?;
    scene.nodes(scene.member(1), 1, "1").await?;

    let wrapper = scene.start(sized(scene, "sent", "1"), 1).await?;
    scene.hub().until(&wrapper, "is dispatched", |wrapper| wrapper["status"]["isdispatched"] == true).await?;
    delete(scene, &[wrapper]).await?;
    scene.until_empty(scene.member(1)).await?;
    controller.stop().await
}

async fn the_definitions_that_mcad_installed_will_do(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("queue/mcad/config/crd/bases") else { return Ok(()) };
    let hub = scene.hub();
    for ours in Object::from_yaml(&hub.roadstead(&["crds"]).await?)? {
        hub.delete(&ours).await?;
        hub.until_gone(&ours).await?;
    }
    hub.apply(peer_data::read(&folder.join("workload.codeflare.dev_appwrappers.yaml"))?).await?;
    let controller = mcad(scene, &[]).await?;
    scene.nodes(hub, 1, "1").await?;

    let first = scene.start(sized(scene, "first", "1"), 1).await?;
    let second = scene.held(&scene.submit(sized(scene, "second", "1")).await?).await?;
    scene.finish(&first).await?;
    scene.in_phase(&first, "Completed").await?;
    scene.running(&second, 1).await?;
    controller.stop().await
}

async fn quota_forest(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("queue/mcad/test/e2e-kuttl") else { return Ok(()) };
    let (hub, suite) = (scene.hub(), folder.join("quota-forest"));
    scene.nodes(hub, 2, "2").await?;
    hub.apply(peer_data::read(&folder.join("install-quota-subtree.yaml"))?).await?;
    let controller = mcad(scene, WITH_QUOTA).await?;

    kuttl::play(hub, &suite, 0..=8).await?;
    clear(scene, "test").await?;
    kuttl::play(hub, &suite, 9..=10).await?;
    endless(Step::read(&suite, 11)?, "sleep 30")?.play(hub).await?;
    clear(scene, "test").await?;
    controller.stop().await
}

async fn borrowing(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("queue/mcad/test/e2e-kuttl-borrowing") else { return Ok(()) };
    let hub = scene.hub();
    let gpus = json!({"status": {"allocatable": {GPU_RESOURCE: "8"}, "capacity": {GPU_RESOURCE: "8"}}});
    for _ in 0..2 {
        scene.node_with(hub, "2", gpus.clone()).await?;
    }
    hub.apply(peer_data::read(&folder.join("install-quota-subtree.yaml"))?).await?;
    let controller = mcad(scene, WITH_QUOTA).await?;

    kuttl::play(hub, &folder.join("steps"), 0..=4).await?;
    scene.in_phase(&manifest::wrapper("my-job-1", []).in_namespace("test"), "Pending").await?;
    controller.stop().await
}

async fn deployment(scene: &Scene) -> Result<()> {
    let Some(suite) = peer_data::folder("queue/mcad/test/e2e-kuttl-deployment-01/steps") else { return Ok(()) };
    let hub = scene.hub();
    scene.nodes(hub, 2, "2").await?;
    let controller = mcad(scene, &[]).await?;
    kuttl::play(hub, &suite, 0..=3).await?;

    // Step 4 installs the chart again with quota on. Here the controller is a process, and no Deployment.
    controller.stop().await?;
    let mut restart = Step::read(&suite, 4)?;
    restart.assert.retain(|expected| expected.kind() != "Deployment");
    restart.play(hub).await?;
    // It starts once the tree is there, or it might hear of the next wrapper first and admit it.
    kuttl::play(hub, &suite, 5..=5).await?;
    let controller = mcad(scene, WITH_QUOTA).await?;

    endless(Step::read(&suite, 6)?, "sleep 5")?.play(hub).await?;
    let waiting = manifest::wrapper("no-quota-job-06", []).in_namespace("start-up");
    let is_short = |wrapper: &Object| wrapper.has_condition("Backoff", "quota limit exceeded");
    let waiting = hub.until(&waiting, "is short of quota", is_short).await?;
    for step in 1..=3 {
        delete(scene, &Step::read(&suite, step)?.install).await?;
    }
    kuttl::play(hub, &suite, 7..=7).await?;
    scene.running(&waiting, 1).await?;
    scene.finish(&waiting).await?;
    kuttl::play(hub, &suite, 8..=8).await?;
    controller.stop().await
}

/// Keeps a step's pods running, where the suite asserts a state that would last only as long as their `sleep`.
fn endless(mut step: Step, sleep: &str) -> Result<Step> {
    let text = serde_json::to_string(&step.install)?;
    ensure!(text.contains(sleep), "step {} has no `{sleep}`", step.number);
    step.install = serde_json::from_str(&text.replace(sleep, "sleep infinity"))?;
    Ok(step)
}

async fn delete(scene: &Scene, objects: &[Object]) -> Result<()> {
    for object in objects {
        scene.hub().delete(object).await?;
    }
    Ok(())
}

/// Stands for `kubectl delete appwrappers --all`.
async fn clear(scene: &Scene, namespace: &str) -> Result<()> {
    let wrappers = scene.hub().resource("workload.codeflare.dev/v1beta1", "AppWrapper").await?;
    delete(scene, &scene.hub().list(&wrappers, namespace, "").await?).await
}
