//! A job is admitted only when each of its pods fits a real node.

use std::collections::BTreeSet;

use anyhow::Result;
use roadstead_e2e::{Object, Scenario, Scene, scenarios};
use serde_json::json;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_node_selector_narrows_the_room,
        node_affinity_narrows_the_room,
        anti_affinity_needs_a_node_for_each_pod,
        a_taint_admits_only_those_that_tolerate_it,
        a_cordoned_node_takes_nothing,
        pods_that_are_not_ours_take_room,
        room_that_is_split_between_nodes_is_not_enough,
        every_resource_counts,
        an_init_container_counts_where_it_is_the_largest,
    ]
}

async fn a_node_selector_narrows_the_room(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.nodes(scene.hub(), 1, "8").await?;
    let fast = scene.node_with(scene.hub(), "1", json!({"metadata": {"labels": {"disk": "ssd"}}})).await?;
    let on = |name, disk| scene.job(name).pod_spec(json!({"nodeSelector": {"disk": disk}}));

    let first = scene.submit(on("first", "ssd")).await?;
    assert_eq!(scene.running(&first, 1).await?[0].node(), fast.name());
    scene.waiting(&scene.submit(on("second", "ssd")).await?, "NoRoom").await?;
    scene.waiting(&scene.submit(on("nowhere", "tape")).await?, "NeverFitsNodes").await?;
    Ok(())
}

async fn node_affinity_narrows_the_room(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.node_with(scene.hub(), "8", json!({"metadata": {"labels": {"generation": "2"}}})).await?;
    let newer = scene.node_with(scene.hub(), "2", json!({"metadata": {"labels": {"generation": "4"}}})).await?;
    let term = json!({"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["3"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let picky = |name| scene.job(name).pod_spec(json!({"affinity": {"nodeAffinity": required}}));

    let first = scene.submit(picky("first").pods(2)).await?;
    assert_eq!(nodes_of(&scene.running(&first, 2).await?), [newer.name()].into());
    scene.waiting(&scene.submit(picky("second")).await?, "NoRoom").await?;
    Ok(())
}

async fn anti_affinity_needs_a_node_for_each_pod(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.nodes(scene.hub(), 2, "8").await?;
    let term = json!({"labelSelector": {"matchLabels": {"app": "apart"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({
        "metadata": {"labels": {"app": "apart"}},
        "spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}},
    });
    let job = scene.submit(scene.job("apart").pods(3).pod_template(apart)).await?;
    scene.waiting(&job, "NeverFitsNodes").await?;

    scene.nodes(scene.hub(), 1, "8").await?;
    assert_eq!(nodes_of(&scene.running(&job, 3).await?).len(), 3);
    Ok(())
}

async fn a_taint_admits_only_those_that_tolerate_it(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    let taint = json!({"key": "reserved", "value": "physics", "effect": "NoSchedule"});
    let node = scene.node_with(scene.hub(), "4", json!({"spec": {"taints": [taint]}})).await?;

    let stranger = scene.submit(scene.job("stranger")).await?;
    scene.start(scene.job("guest").pod_spec(json!({"tolerations": [taint]})), 1).await?;
    scene.waiting(&stranger, "NeverFitsNodes").await?;

    scene.hub().patch(&node, json!({"spec": {"taints": null}})).await?;
    scene.running(&stranger, 1).await?;
    Ok(())
}

async fn a_cordoned_node_takes_nothing(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    let node = scene.node_with(scene.hub(), "4", json!({"spec": {"unschedulable": true}})).await?;
    let job = scene.submit(scene.job("patient")).await?;
    scene.held(&job).await?;

    scene.hub().patch(&node, json!({"spec": {"unschedulable": false}})).await?;
    scene.running(&job, 1).await?;
    Ok(())
}

async fn pods_that_are_not_ours_take_room(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.nodes(scene.hub(), 1, "4").await?;
    let foreign = scene.submit(scene.pod("foreign").cpu("3")).await?;
    scene.in_phase(&foreign, "Running").await?;

    let job = scene.submit(scene.job("ours").cpu("2")).await?;
    scene.waiting(&job, "NoRoom").await?;
    scene.hub().delete(&foreign).await?;
    scene.running(&job, 1).await?;
    Ok(())
}

async fn room_that_is_split_between_nodes_is_not_enough(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.start(scene.job("filler").pods(2).cpu("3"), 2).await?;

    let whole = scene.submit(scene.job("whole").cpu("2")).await?;
    scene.waiting(&whole, "NoRoom").await?;
    scene.start(scene.job("halves").pods(2), 2).await?;
    Ok(())
}

async fn every_resource_counts(scene: &Scene) -> Result<()> {
    let limited = [("memory", "3Gi"), ("nvidia.com/gpu", "2"), ("example.com/licence", "1")];
    let allocatable = json!({"memory": "4Gi", "nvidia.com/gpu": "3", "example.com/licence": "1"});
    scene
        .node_with(scene.hub(), "16", json!({"status": {"allocatable": allocatable, "capacity": allocatable}}))
        .await?;

    for (index, (resource, amount)) in limited.into_iter().enumerate() {
        let limits = json!({"resources": {"limits": {resource: amount}}});
        let wrapper = |name: String| scene.wrapper(&name, [scene.plain_job(&name).container(limits.clone())]);
        let first = scene.start(wrapper(format!("first-{index}")), 1).await?;
        let second = scene.submit(wrapper(format!("second-{index}"))).await?;
        scene.held(&second).await?;
        scene.finish(&first).await?;
        scene.running(&second, 1).await?;
    }
    Ok(())
}

async fn an_init_container_counts_where_it_is_the_largest(scene: &Scene) -> Result<()> {
    scene.queue(100).await?;
    scene.nodes(scene.hub(), 1, "2").await?;
    let init = json!({"name": "init", "image": "busybox", "command": ["true"], "resources": {"requests": {"cpu": 3}}});

    let job = scene.submit(scene.job("unpack").pod_spec(json!({"initContainers": [init]}))).await?;
    scene.waiting(&job, "NeverFitsNodes").await?;
    Ok(())
}

fn nodes_of(pods: &[Object]) -> BTreeSet<&str> {
    pods.iter().map(Object::node).collect()
}
