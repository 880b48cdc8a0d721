//! Admiralty's scenarios of placement and clean-up, one after another in one namespace, as its own suite plays them.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Object, Scene, eventually, manifest, peer_data};
use roadstead_runtime::Resource;
use serde_json::json;

use super::stage::{ADMIRALTY, key, named, prints, run, target_first_member};

/// The hub must have no member yet, so that the Targets are the only places.
pub async fn admiraltys_placement_and_cleanup(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("offload/e2e") else { return Ok(()) };
    let read = |file: &str| peer_data::read(&folder.join(file))?.pop().context("the file is empty");
    scene.submit(target(scene, "c1").spec(json!({"self": true}))).await?;
    scene.submit(target(scene, "c3").spec(json!({"kubeconfigSecret": {"name": "absent"}}))).await?;
    target_first_member(scene).await?;
    let (own, remote) = (virtual_node(scene, "c1").await?, virtual_node(scene, "c2").await?);

    parallel_pods_finish_in_both_clusters(scene).await?;
    node_labels_come_and_go(scene, &remote).await?;
    a_proxy_goes_with_its_chaperon(scene, read("delete-chaperon.yaml")?).await?;
    a_pod_waits_for_an_uncordoned_node(scene, read("no-reservation.yaml")?, (&own, &remote)).await?;
    deleted_targets_leave_no_finalizer(scene, read("cleanup.yaml")?, &remote).await
}

fn target(scene: &Scene, name: &str) -> Object {
    named(scene, ADMIRALTY, "Target", name)
}

async fn virtual_node(scene: &Scene, name: &str) -> Result<Object> {
    let target = scene.hub().until(&target(scene, name), "is ready", |target| target.is("Ready")).await?;
    Ok(manifest::object("v1", "Node", target.text("/status/node")))
}

/// Only the first member's node has this label.
fn pinned(manifest: Object) -> Object {
    manifest.pod_spec(json!({"nodeSelector": {"a": "b"}}))
}

/// Waits until the hub has a pod with these labels that passes `test`.
async fn proxy(scene: &Scene, labels: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
    eventually(&format!("a pod with `{labels}` is as wanted"), async || {
        let pods = scene.hub().list(&Resource::PODS, &scene.namespace, labels).await?;
        let seen = json!(Vec::from_iter(pods.iter().map(Object::summary)));
        pods.into_iter().find(&test).with_context(|| format!("there are {seen}"))
    })
    .await
}

async fn parallel_pods_finish_in_both_clusters(scene: &Scene) -> Result<()> {
    let marks = json!({"labels": {"workflows.argoproj.io/workflow": "steps"}, "annotations": {key("elect"): ""}});
    let job = manifest::job("steps").pods(4).cpu("10m").runs("sleep 2").pod_template(json!({"metadata": marks}));
    let job = scene.succeeded(&scene.submit(job).await?).await?;
    for cluster in [scene.hub(), scene.member(1)] {
        let pods = cluster.list(&Resource::PODS, &scene.namespace, &key("workflow")).await?;
        ensure!(!pods.is_empty(), "{} has run none", cluster.name);
    }
    scene.hub().delete(&job).await
}

async fn node_labels_come_and_go(scene: &Scene, remote: &Object) -> Result<()> {
    let (hub, has_label) = (scene.hub(), |node: &Object| node["metadata"]["labels"]["a"] == "b");
    hub.until(remote, "has the label of the target's nodes", has_label).await?;
    hub.patch(&target(scene, "c2"), json!({"spec": {"excludedLabelsRegexp": "^a="}})).await?;
    hub.until(remote, "has lost the label", |node| !has_label(node)).await.map(drop)
}

async fn a_proxy_goes_with_its_chaperon(scene: &Scene, pod: Object) -> Result<()> {
    let (proxy, member) = (scene.in_phase(&scene.submit(pinned(pod)).await?, "Running").await?, scene.member(1));
    let (chaperons, labels) = (member.resource(ADMIRALTY, "PodChaperon").await?, key("parent-uid"));
    let found = member.list(&chaperons, &scene.namespace, &format!("{labels}={}", proxy.uid())).await?;
    member.delete(found.first().context("there is no chaperon")?).await?;
    scene.hub().until_gone(&proxy).await
}

async fn a_pod_waits_for_an_uncordoned_node(
    scene: &Scene,
    deployment: Object,
    nodes: (&Object, &Object),
) -> Result<()> {
    let (own, remote) = (nodes.0.name(), nodes.1.name());
    run(scene, &format!("kubectl cordon hub-node-1 {remote}")).await?;
    // A pod that could never run shows when the controller has seen both.
    let probe = scene.submit(manifest::pod("probe").cpu("100").annotate(&key("elect"), "")).await?;
    let has_seen = |pod: &Object| pod.says("1 cordoned") && pod.says("its virtual node is cordoned");
    scene.hub().until(&probe, "names both cordons", has_seen).await?;
    scene.hub().delete(&probe).await?;

    let deployment = scene.submit(deployment).await?;
    proxy(scene, "app=no-reservation", |pod| pod.has_condition("PodScheduled", "Unschedulable")).await?;
    run(scene, "kubectl uncordon hub-node-1").await?;
    prints(scene, "kubectl rollout status deployment/no-reservation", "successfully rolled out").await?;
    proxy(scene, "app=no-reservation", |pod| pod.node() == own).await?;
    run(scene, &format!("kubectl uncordon {remote}")).await?;
    scene.hub().delete(&deployment).await
}

async fn deleted_targets_leave_no_finalizer(scene: &Scene, deployment: Object, remote: &Object) -> Result<()> {
    let deployment = scene.submit(pinned(deployment)).await?;
    let hosted = proxy(scene, "app=cleanup", |pod| pod.is("Ready") && pod.node() == remote.name()).await?;
    run(scene, "kubectl delete targets --all").await?;
    scene.hub().until_gone(&hosted).await?;
    scene.hub().until_gone(remote).await?;
    eventually("nothing is left", async || {
        let left = scene.member(1).list(&Resource::PODS, &scene.namespace, "").await?;
        ensure!(left.is_empty(), "the target has {}", left[0]);
        let list = "kubectl get pods,services,ingresses,configmaps,secrets -o 'jsonpath={..finalizers}'";
        let finalizers = run(scene, list).await?;
        ensure!(!finalizers.contains(&key("")), "the hub has {finalizers}");
        Ok(())
    })
    .await?;
    scene.hub().delete(&deployment).await
}
