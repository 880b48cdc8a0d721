//! Roadstead beside Admiralty in one hub, and then in its place. The test writes what Admiralty would have.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::{NAMESPACE, Scenario, Scene, manifest, scenarios};
use serde_json::json;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![admiralty_keeps_its_pods_until_it_stops_and_then_they_are_adopted]
}

async fn admiralty_keeps_its_pods_until_it_stops_and_then_they_are_adopted(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let held = json!({"holderIdentity": "admiralty", "renewTime": format!("{:.6}", Timestamp::now())});
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "admiralty-controller-manager").spec(held);
    scene.nodes(member, 1, "4").await?;
    scene.submit(secret(scene, "c2", &kubeconfig(scene, member, everything()).await?.0.to_string())).await?;
    let target = scene.submit(target("c2")).await?;

    // A proxy with v0.9's finalizer, and a delegate that has a generated name and no source's name.
    let old_finalizer = json!({"metadata": {"finalizers": [key("multiclusterForegroundDeletion")]}});
    let proxy = elected(scene.pod("old")).with(old_finalizer).spec(json!({"schedulerName": "admiralty-proxy"}));
    let proxy = scene.submit(proxy).await?;
    let delegate = scene.pod("old-x7k2p").label(&key("parent-uid"), proxy.uid()).label(&key("parent-cluster-name"), "");
    let delegate = member.create(delegate.annotate(&key("parent-name"), proxy.name())).await?;
    member.until(&delegate, "runs", |it| it.phase() == "Running").await?;

    let lease = hub.create(lease.in_namespace(NAMESPACE)).await?;
    let their_node = hub.create(node("admiralty-theirs").label("virtual-kubelet.io/provider", "admiralty")).await?;
    let controller = scene.testbed.run(&["--components=offload"]).await?;
    eventually("Roadstead stands back", async || {
        ensure!(controller.log().contains("Admiralty runs in the hub"), "it has not said so");
        Ok(())
    })
    .await?;
    ensure!(hub.get(&proxy).await?["metadata"] == proxy["metadata"] && hub.get(&target).await?["status"].is_null());

    hub.get(&their_node).await?;
    hub.delete(&lease).await?;
    hub.delete(&their_node).await?;
    let adopted = scene.in_phase(&proxy, "Running").await?;
    let found = delegates(member, &proxy).await?;
    ensure!(found.len() == 1 && found[0].uid() == delegate.uid(), "it has {} delegates", found.len());
    ensure!(!adopted["metadata"]["finalizers"].to_string().contains("ForegroundDeletion"), "{}", adopted["metadata"]);

    hub.delete(&target).await?;
    until_all_empty(scene).await?;
    hub.until_gone(&target).await?;
    controller.stop().await
}
