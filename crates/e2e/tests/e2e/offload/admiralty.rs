//! Admiralty's own manifests and stories, with a self Target, a remote one and one whose Secret is missing.

use anyhow::{Result, ensure};
use roadstead_e2e::{Object, Scenario, Scene, manifest, peer_data, scenarios};
use serde_json::json;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        admiraltys_example_spreads_over_both_clusters,
        admiraltys_parallel_pods_finish_in_both_clusters,
        admiraltys_cleanup_leaves_no_finalizer,
        admiraltys_pod_goes_with_its_delegate,
        admiraltys_no_reservation_waits_for_an_uncordoned_node,
    ]
}

struct Setting {
    own: Object,
    remote: Object,
    real_node: Object,
}

async fn set_up(scene: &Scene) -> Result<Setting> {
    let real_node = scene.node_with(scene.hub(), "4", json!({})).await?;
    scene.nodes(scene.member(2), 1, "4").await?;
    scene.submit(target("c3")).await?;
    let own = ready(scene, manifest::object(API_VERSION, "Target", "c1").spec(json!({"self": true}))).await?;
    let remote = add_target(scene, "c2", scene.member(2), everything()).await?;
    enable(scene).await?;
    Ok(Setting { own, remote, real_node })
}

/// For stories that count where pods go: a node that was just made may be passed over.
async fn set_up_for_spreading(scene: &Scene) -> Result<Setting> {
    let setting = set_up(scene).await?;
    for target in [&setting.own, &setting.remote] {
        let selector = format!("{}={}", key("target-name"), target.name());
        until_taken(scene, target.name(), &selector, node_of(target)).await?;
    }
    until_all_empty(scene).await?;
    Ok(setting)
}

/// The one object of a file, on the scene's nodes.
fn read(scene: &Scene, file: &str) -> Result<Option<Object>> {
    let Some(folder) = peer_data::folder("offload") else { return Ok(None) };
    Ok(peer_data::read(&folder.join(file))?.pop().map(|object| scene.place(object)))
}

async fn admiraltys_example_spreads_over_both_clusters(scene: &Scene) -> Result<()> {
    let Some(deployment) = read(scene, "examples/multicluster-deployment.yaml")? else { return Ok(()) };
    let Setting { own, remote, .. } = set_up_for_spreading(scene).await?;
    let deployment = scene.submit(deployment).await?;
    let proxies = running(scene, "app=nginx", 10).await?;
    ensure!(by_node(&proxies) == json!({node_of(&own): 5, node_of(&remote): 5}), "{}", by_node(&proxies));
    ensure!(proxies[0].items("/metadata/finalizers").len() == 3, "{}", proxies[0]["metadata"]["finalizers"]);
    // The ReplicaSet has adopted none of the delegates beside it.
    scene.hub().until(&deployment, "is available", |it| it.count("/status/availableReplicas") == 10).await?;
    running(scene, &format!("{}=nginx", key("app")), 5).await?;
    scene.hub().delete(&deployment).await?;
    until_all_empty(scene).await
}

async fn admiraltys_parallel_pods_finish_in_both_clusters(scene: &Scene) -> Result<()> {
    set_up_for_spreading(scene).await?;
    let job = scene.plain_job("steps").pods(6).cpu("100m").runs("sleep 1").spec(json!({"completionMode": "Indexed"}));
    let job = job.pod_template(json!({"metadata": {"labels": {"workflows.argoproj.io/workflow": "steps"}}}));
    let job = scene.succeeded(&scene.submit(elected(job)).await?).await?;
    ensure!((job.count("/status/succeeded"), job.count("/status/failed")) == (6, 0), "{}", job.summary());
    for cluster in [scene.hub(), scene.member(2)] {
        let pods = cluster.list(&Resource::PODS, &scene.namespace, &key("workflow")).await?;
        ensure!(!pods.is_empty(), "{} has run none", cluster.name);
    }
    scene.hub().delete(&job).await?;
    until_all_empty(scene).await
}

async fn admiraltys_cleanup_leaves_no_finalizer(scene: &Scene) -> Result<()> {
    let Some(deployment) = read(scene, "e2e/cleanup.yaml")? else { return Ok(()) };
    let Setting { own, remote, .. } = set_up(scene).await?;
    scene.submit(deployment.spec(json!({"replicas": 2}))).await?;
    let proxies = running(scene, "app=cleanup", 2).await?;
    scene.hub().delete(&secret(scene, "c2", "")).await?;
    scene.hub().until(&remote, "has lost its Secret", |it| it.has_condition("Ready", "SecretMissing")).await?;
    scene.hub().delete(&remote).await?;
    for gone in
        [&remote, &node(node_of(&remote))].into_iter().chain(proxies.iter().filter(|it| it.node() == node_of(&remote)))
    {
        scene.hub().until_gone(gone).await?;
    }
    ensure!(scene.member(2).list(&Resource::PODS, &scene.namespace, "").await?.is_empty(), "a delegate is left");
    for proxy in running(scene, "app=cleanup", 2).await? {
        ensure!(proxy.node() == node_of(&own));
        scene.hub().until(&proxy, "has lost that finalizer", |it| it.items("/metadata/finalizers").len() == 2).await?;
    }
    Ok(())
}

async fn admiraltys_pod_goes_with_its_delegate(scene: &Scene) -> Result<()> {
    let Some(pod) = read(scene, "e2e/delete-chaperon.yaml")? else { return Ok(()) };
    let Setting { own, .. } = set_up(scene).await?;
    let proxy = scene.in_phase(&scene.submit(pod).await?, "Running").await?;
    let cluster = if proxy.node() == node_of(&own) { scene.hub() } else { scene.member(2) };
    cluster.delete(&delegates(cluster, &proxy).await?[0]).await?;
    until_all_empty(scene).await
}

async fn admiraltys_no_reservation_waits_for_an_uncordoned_node(scene: &Scene) -> Result<()> {
    let Some(deployment) = read(scene, "e2e/no-reservation.yaml")? else { return Ok(()) };
    let Setting { own, remote, real_node } = set_up(scene).await?;
    let cordon = |is_on| json!({"spec": {"unschedulable": is_on}});
    scene.hub().patch(&real_node, cordon(true)).await?;
    scene.hub().patch(&node(node_of(&remote)), cordon(true)).await?;
    // A pod that could never run shows when the controller has seen both.
    let probe = scene.submit(elected(scene.pod("probe").cpu("100"))).await?;
    waits(scene, &probe, "1 cordoned").await?;
    waits(scene, &probe, "its virtual node is cordoned").await?;

    scene.submit(deployment).await?;
    let proxy = eventually("there is a pod", async || {
        let pods = scene.hub().list(&Resource::PODS, &scene.namespace, "app=no-reservation").await?;
        pods.into_iter().next().ok_or_else(|| anyhow::anyhow!("there is none"))
    });
    waits(scene, &proxy.await?, "its virtual node is cordoned").await?;
    scene.hub().patch(&real_node, cordon(false)).await?;
    ensure!(running(scene, "app=no-reservation", 1).await?[0].node() == node_of(&own));
    Ok(())
}
