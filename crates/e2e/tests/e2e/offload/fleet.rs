//! Pods over the members of a fleet: spreading, preference, the ledger's room, and members that go.

use anyhow::{Result, ensure};
use roadstead_e2e::{Scenario, Scene, manifest, scenarios};
use serde_json::json;

use super::*;
use crate::reservations::{HOUR, book, in_seconds, nodes_of, reservation, window};

const HUB: &str = "roadstead-hub";
const FIRST: &str = "roadstead-member-1";
const SECOND: &str = "roadstead-member-2";

pub fn side_by_side() -> Vec<Scenario> {
    scenarios![
        a_deployment_spreads_and_leaves_nothing,
        a_pod_prefers_one_cluster_and_spills_over,
        pods_and_queued_jobs_wait_for_each_others_room,
        pods_keep_off_room_that_is_reserved_for_tomorrow,
    ]
}

pub fn in_turn() -> Vec<Scenario> {
    scenarios![
        a_lost_member_gives_up_only_the_pods_that_may_move,
        an_elastic_member_keeps_a_pod_pending_until_it_has_grown,
        a_preferred_member_fills_first_and_is_emptied_when_it_leaves,
        with_no_namespace_enabled_the_members_have_no_nodes,
    ]
}

/// Gives the hub and each member one node of so many CPUs, and waits until the controller would use them.
async fn furnish(scene: &Scene, cpus: [u32; 3]) -> Result<()> {
    enable(scene).await?;
    for (cluster, cpus) in scene.testbed.clusters().zip(cpus).filter(|(_, cpus)| *cpus > 0) {
        scene.nodes(cluster, 1, &cpus.to_string()).await?;
        let selector = format!("roadstead.dev/cluster={}", cluster.name);
        until_taken(scene, &cluster.name, &selector, &format!("roadstead-{}", cluster.name)).await?;
    }
    until_all_empty(scene).await
}

async fn a_deployment_spreads_and_leaves_nothing(scene: &Scene) -> Result<()> {
    furnish(scene, [8, 8, 8]).await?;
    let deployment = scene.submit(elected(scene.deployment("web").pods(9))).await?;
    let proxies = running(scene, "app=web", 9).await?;
    ensure!(by_node(&proxies) == json!({HUB: 3, FIRST: 3, SECOND: 3}), "{}", by_node(&proxies));
    scene.hub().until(&deployment, "is available", |it| it.count("/status/availableReplicas") == 9).await?;

    // As `kubectl drain` does.
    let evicted = proxies.iter().find(|proxy| proxy.node() == FIRST).expect("it has three");
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", scene.namespace, evicted.name());
    let _: Value =
        scene.hub().connection.post_json(&path, manifest::object("policy/v1", "Eviction", evicted.name())).await?;
    scene.hub().until_gone(evicted).await?;
    ensure!(delegates(scene.member(1), evicted).await?.is_empty(), "its delegate is left");
    running(scene, "app=web", 9).await?;

    scene.hub().delete(&deployment).await?;
    until_all_empty(scene).await
}

async fn a_pod_prefers_one_cluster_and_spills_over(scene: &Scene) -> Result<()> {
    furnish(scene, [0, 8, 3]).await?;
    let constraints = "affinity:\n  nodeAffinity:\n    preferredDuringSchedulingIgnoredDuringExecution:\n    - weight: 1\n      \
                       preference:\n        matchExpressions: [{key: roadstead.dev/cluster, operator: In, values: [member-2]}]\n";
    let deployment = elected(scene.deployment("web").pods(4));
    scene.submit(annotated(deployment, &key("proxy-pod-scheduling-constraints"), constraints)).await?;
    let proxies = running(scene, "app=web", 4).await?;
    ensure!(by_node(&proxies) == json!({FIRST: 1, SECOND: 3}), "{}", by_node(&proxies));
    Ok(())
}

async fn pods_and_queued_jobs_wait_for_each_others_room(scene: &Scene) -> Result<()> {
    furnish(scene, [0, 4, 0]).await?;
    scene.queue(100).await?;
    // Its pods are gated, so the member's own scheduler finds the node empty.
    let gate = json!({"schedulingGates": [{"name": "a.io/never"}]});
    let job = scene.submit(scene.job("holder").cpu("3").pod_spec(gate)).await?;
    scene.hub().until(&job, "is admitted", |job| job.is_admitted()).await?;
    let proxy = scene.submit(elected(scene.pod("lone").cpu("2"))).await?;
    waits(scene, &proxy, "cpu is short by 1").await?;
    ensure!(delegates(scene.member(1), &proxy).await?.is_empty(), "a delegate lies in wait for room");

    scene.hub().delete(&job).await?;
    scene.in_phase(&proxy, "Running").await?;
    let next = scene.submit(scene.job("next").cpu("3")).await?;
    scene.waiting(&next, "NoRoom").await?;
    scene.hub().delete(&proxy).await?;
    scene.running(&next, 1).await.map(drop)
}

async fn pods_keep_off_room_that_is_reserved_for_tomorrow(scene: &Scene) -> Result<()> {
    furnish(scene, [0, 2, 0]).await?;
    // The member's own scheduler would choose this one.
    let large = scene.node_with(scene.member(1), "16", json!({})).await?;
    scene.queue(100).await?;
    let class = reservation(scene, window("class", in_seconds(24 * HOUR), HOUR), 1, "16");
    let class = eventually("the class is booked", async || {
        scene.hub().delete(&class.clone().in_namespace(&scene.namespace)).await?;
        book(scene, class.clone()).await
    });
    let class = class.await?;
    ensure!(nodes_of(&class) == [large.name()]);

    let first = scene.in_phase(&scene.submit(elected(scene.pod("first").cpu("2"))).await?, "Running").await?;
    ensure!(delegates(scene.member(1), &first).await?[0].node() != large.name(), "it is on reserved room");
    let second = scene.submit(elected(scene.pod("second"))).await?;
    waits(scene, &second, "its free room is reserved").await?;
    scene.hub().delete(&class).await?;
    scene.in_phase(&second, "Running").await.map(drop)
}

async fn a_lost_member_gives_up_only_the_pods_that_may_move(scene: &Scene) -> Result<()> {
    let (hub, sandbox) = (scene.hub(), &scene.testbed.sandbox);
    furnish(scene, [0, 8, 8]).await?;
    let in_first = |pod| annotated(elected(pod), "roadstead.dev/cluster-selector", "roadstead.dev/cluster=member-1");
    let lone = scene.in_phase(&scene.submit(in_first(scene.pod("lone"))).await?, "Running").await?;
    let lasts = |it: &Value| it["key"] == "node.kubernetes.io/not-ready" && it["tolerationSeconds"].is_null();
    ensure!(lone.items("/spec/tolerations").iter().any(lasts), "Kubernetes would evict it: {}", lone["spec"]);
    let deployment = scene.submit(elected(scene.deployment("web").pods(4))).await?;
    ensure!(by_node(&running(scene, "app=web", 4).await?) == json!({FIRST: 2, SECOND: 2}));

    sandbox.cut("member-1").await?;
    hub.until(&node(FIRST), "is not ready", |node| node.condition("Ready")["status"] == "False").await?;
    ensure!(scene.in_phase(&scene.submit(elected(scene.pod("new"))).await?, "Running").await?.node() == SECOND);
    eventually("the Deployment has moved", async || {
        let pods = hub.list(&Resource::PODS, &scene.namespace, "app=web").await?;
        ensure!(by_node(&pods) == json!({SECOND: 4}), "{}", by_node(&pods));
        Ok(())
    })
    .await?;
    let stayed = hub.until(&lone, "says so", |it| it.has_condition("Ready", "TargetLost")).await?;
    ensure!(!stayed.is_terminating(), "a pod that nothing may replace was given up");

    sandbox.heal("member-1").await?;
    hub.until(&node(FIRST), "is ready", |node| node.is("Ready")).await?;
    hub.until(&lone, "is ready again", |it| it.is("Ready") && it.uid() == lone.uid()).await?;
    eventually("the old delegates are swept", async || {
        let pods = scene.member(1).list(&Resource::PODS, &scene.namespace, "").await?;
        ensure!(pods.len() == 1, "there are {}", pods.len());
        Ok(())
    })
    .await?;
    hub.delete(&deployment).await
}

async fn an_elastic_member_keeps_a_pod_pending_until_it_has_grown(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), manifest::member_cluster("member-1"));
    enable(scene).await?;
    hub.patch(&member, json!({"spec": {"elastic": {"ceiling": {"cpu": "1000"}}}})).await?;
    let proxy = scene.submit(elected(scene.pod("lone"))).await?;
    waits(scene, &proxy, "`roadstead-member-1` is expected to add a node").await?;
    let pending = delegates(scene.member(1), &proxy).await?.remove(0);

    scene.nodes(scene.member(1), 1, "1").await?;
    scene.in_phase(&proxy, "Running").await?;
    ensure!(scene.member(1).get(&pending).await?.uid() == pending.uid(), "the delegate was made again");
    hub.patch(&member, json!({"spec": {"elastic": null}})).await.map(drop)
}

async fn a_preferred_member_fills_first_and_is_emptied_when_it_leaves(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), manifest::member_cluster("member-2"));
    hub.patch(&member, json!({"metadata": {"labels": {"tier": "cheap"}}, "spec": {"preference": 10}})).await?;
    furnish(scene, [0, 8, 3]).await?;
    hub.until(&node(SECOND), "has the member's label", |node| node["metadata"]["labels"]["tier"] == "cheap").await?;
    scene.submit(elected(scene.deployment("web").pods(4))).await?;
    ensure!(by_node(&running(scene, "app=web", 4).await?) == json!({FIRST: 1, SECOND: 3}));

    hub.delete(&member).await?;
    hub.until_gone(&member).await?;
    let left = scene.member(2).list(&Resource::PODS, &scene.namespace, "").await?;
    ensure!(left.is_empty() && hub.find(&node(SECOND)).await?.is_none(), "{} pods or the node are left", left.len());
    ensure!(by_node(&running(scene, "app=web", 4).await?) == json!({FIRST: 4}));
    Ok(())
}

async fn with_no_namespace_enabled_the_members_have_no_nodes(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    furnish(scene, [0, 1, 0]).await?;
    let last = scene.in_phase(&scene.submit(elected(scene.pod("last"))).await?, "Running").await?;
    let deployments = hub.resource("apps/v1", "Deployment").await?;
    for namespace in hub.list(&Resource::NAMESPACES, "", "multicluster-scheduler").await? {
        for deployment in hub.list(&deployments, namespace.name(), "").await? {
            hub.delete(&deployment).await?;
        }
        hub.patch(&namespace, json!({"metadata": {"labels": {"multicluster-scheduler": null}}})).await?;
    }
    let proxies = hub.list(&Resource::PODS, "", &key("has-finalizer")).await?;
    for proxy in proxies.iter().filter(|proxy| proxy.uid() != last.uid()) {
        hub.delete(proxy).await?;
    }
    hub.until_gone(&node(HUB)).await?;
    ensure!(hub.get(&last).await?.is("Ready") && hub.get(&node(FIRST)).await?.is("Ready"), "a running pod was hurt");
    hub.delete(&last).await?;
    hub.until_gone(&node(FIRST)).await?;

    // Whatever the scenarios before this one did, no finalizer and no delegate is left.
    for cluster in scene.testbed.clusters() {
        for label in [key("has-finalizer"), key("parent-uid")] {
            eventually(&format!("{} has no pod with `{label}`", cluster.name), async || {
                let left = cluster.list(&Resource::PODS, "", &label).await?;
                ensure!(left.is_empty(), "it has {}", left[0]["metadata"]);
                Ok(())
            })
            .await?;
        }
    }
    Ok(())
}
