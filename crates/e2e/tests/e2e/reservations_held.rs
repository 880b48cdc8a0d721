//! Reserved room is held, handed over and let go, on simulated nodes and whatever happens to the controller.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use roadstead_api::names::{CLUSTER_LABEL, NODE_ANNOTATION, RESERVATION_LABEL, SEAL_ANNOTATION};
use roadstead_e2e::{NAMESPACE, Object, Scene, Testbed, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use crate::reservations::{
    HOUR, after, announced, book, decided, end_soon, in_seconds, marked, nodes_of, refused, reservation, window,
};

/// One process runs at a time, so a successor need not wait out a Lease.
const FLAGS: &[&str] = &["--leader-elect=false"];

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    let testbed = Testbed::start(1).await?;
    let controller = testbed.run(FLAGS).await?;
    testbed.join_all().await?;
    testbed
        .play(scenarios![
            part_of_a_node_is_held_and_handed_to_plain_pods,
            a_pod_that_never_binds_closes_its_node_only_for_a_while,
            replicas_that_repel_each_other_join_on_different_nodes,
            it_leaves_the_hub_only_if_it_selects_clusters,
            a_job_joins_room_that_is_held_in_a_member,
            unused_room_is_released,
            maintenance_empties_a_node_as_budgets_allow,
            maintenance_needs_the_right_to_patch_nodes,
        ])
        .await?;
    controller.stop().await?;
    testbed
        .play_in_turn(scenarios![
            what_a_killed_leader_left_is_cleaned_up,
            a_member_is_cleaned_when_it_returns_and_before_it_leaves,
            a_frozen_leader_confirms_nothing_that_its_successor_gave_away,
        ])
        .await
}

/// A window that is about to open, and so is held at once.
fn soon(name: &str) -> Object {
    window(name, in_seconds(8), HOUR)
}

async fn unschedulable(scene: &Scene, pod: Object) -> Result<Object> {
    let pod = scene.submit(pod).await?;
    scene.hub().until(&pod, "finds no room", |pod| pod.has_condition("PodScheduled", "Unschedulable")).await
}

async fn part_of_a_node_is_held_and_handed_to_plain_pods(scene: &Scene) -> Result<()> {
    let (hub, node) = (scene.hub(), scene.nodes(scene.hub(), 1, "8").await?.remove(0));
    scene.queue(8).await?;
    let class = book(scene, reservation(scene, soon("class"), 2, "2")).await?;
    marked(hub, node.name(), false, 2).await?;
    let owner = |name| scene.pod(name).cpu("2").label(RESERVATION_LABEL, "class");
    let first = scene.submit(owner("first")).await?;
    assert_eq!(first.items("/spec/schedulingGates").len(), 1);

    scene.in_phase(&scene.submit(scene.pod("beside").cpu("3")).await?, "Running").await?;
    let foreign = unschedulable(scene, scene.pod("foreign").cpu("2")).await?;
    scene.in_phase(&first, "Running").await?;
    assert!(Timestamp::now() >= class.text("/spec/start").parse::<Timestamp>()?, "it runs before the window");
    scene.in_phase(&class, "Active").await?;
    marked(hub, node.name(), false, 1).await?;

    let second = scene.in_phase(&scene.submit(owner("second")).await?, "Running").await?;
    let third = scene.submit(owner("third")).await?;
    announced(scene, &third, "WaitingForReservation").await?;
    marked(hub, node.name(), false, 0).await?;
    assert_eq!((hub.get(&foreign).await?.node(), hub.get(&class).await?.is("AtRisk")), ("", false));

    hub.delete(&foreign).await?;
    hub.delete(&first).await?;
    scene.in_phase(&third, "Running").await?;
    hub.delete(&second).await?;
    marked(hub, node.name(), false, 1).await?;
    hub.delete(&class).await?;
    marked(hub, node.name(), false, 0).await
}

async fn a_pod_that_never_binds_closes_its_node_only_for_a_while(scene: &Scene) -> Result<()> {
    let (hub, node) = (scene.hub(), scene.nodes(scene.hub(), 1, "8").await?.remove(0));
    scene.queue(8).await?;
    book(scene, reservation(scene, window("class", in_seconds(0), HOUR), 2, "1")).await?;
    marked(hub, node.name(), false, 2).await?;
    let stuck = |name, cpu| {
        scene.pod(name).cpu(cpu).label(RESERVATION_LABEL, "class").pod_spec(json!({"schedulerName": "absent"}))
    };

    // A pod that is larger than the room gets none of it, even if its author says that it was sent there.
    let large = scene.submit(stuck("large", "3")).await?;
    announced(scene, &large, "WaitingForReservation").await?;
    let sent = json!({"metadata": {"annotations": {NODE_ANNOTATION: node.name()}}, "spec": {"schedulingGates": null}});
    hub.patch(&large, sent).await?;

    let before = Timestamp::now();
    scene.submit(stuck("small", "1")).await?;
    marked(hub, node.name(), true, 1).await?;
    marked(hub, node.name(), false, 1).await?;
    let closed_for = Timestamp::now().duration_since(before);
    ensure!(closed_for.as_secs() >= 29, "the pod had only {closed_for:#} to bind");
    Ok(())
}

async fn replicas_that_repel_each_other_join_on_different_nodes(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "2").await?;
    scene.queue(4).await?;
    book(scene, reservation(scene, window("class", in_seconds(0), HOUR), 4, "1")).await?;
    let replica = async |name| {
        let port = json!({"ports": [{"containerPort": 80, "hostPort": 8080}]});
        let pod = scene.submit(scene.pod(name).container(port).label(RESERVATION_LABEL, "class")).await?;
        scene.in_phase(&pod, "Running").await
    };
    let (first, second) = tokio::try_join!(replica("first"), replica("second"))?;
    assert_ne!(first.node(), second.node());
    Ok(())
}

async fn it_leaves_the_hub_only_if_it_selects_clusters(scene: &Scene) -> Result<()> {
    let (hub, node) = (scene.hub(), scene.nodes(scene.hub(), 1, "4").await?.remove(0));
    scene.nodes(scene.member(1), 1, "4").await?;
    scene.queue(8).await?;
    let class = book(scene, reservation(scene, window("class", in_seconds(HOUR), HOUR), 1, "3")).await?;
    scene.submit(scene.pod("intruder").cpu("2").pod_spec(json!({"nodeName": node.name()}))).await?;
    let at_risk = hub.until(&class, "is at risk", |it| it.has_condition("AtRisk", "RoomTaken")).await?;
    assert_eq!(nodes_of(&at_risk), [node.name()]);

    let anywhere = json!({"matchExpressions": [{"key": CLUSTER_LABEL, "operator": "Exists"}]});
    hub.patch(&class, json!({"spec": {"clusterSelector": anywhere}})).await?;
    let has_left = |it: &Object| it.text("/status/placement/cluster") == scene.member(1).name && !it.is("AtRisk");
    hub.until(&class, "is safe on the member", has_left).await.map(drop)
}

async fn a_job_joins_room_that_is_held_in_a_member(scene: &Scene) -> Result<()> {
    let (member, node) = (scene.member(1), scene.nodes(scene.member(1), 1, "8").await?.remove(0));
    scene.queue(6).await?;
    let class = book(scene, reservation(scene, soon("class"), 3, "2")).await?;
    assert_eq!(class.text("/status/placement/cluster"), member.name);
    marked(member, node.name(), false, 3).await?;
    let foreign = member.create(scene.pod("foreign").cpu("3")).await?;

    let job = scene.submit(scene.job("lesson").pods(2).cpu("2").label(RESERVATION_LABEL, "class")).await?;
    scene.running(&job, 2).await?;
    marked(member, node.name(), false, 1).await?;
    assert_eq!(member.get(&foreign).await?.node(), "");

    member.delete(&foreign).await?;
    scene.finish(&job).await?;
    marked(member, node.name(), false, 3).await?;
    end_soon(scene, &class).await?;
    scene.in_phase(&class, "Finished").await?;
    marked(member, node.name(), false, 0).await
}

async fn unused_room_is_released(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    let owner = scene.submit(scene.pod("owner").cpu("4").label(RESERVATION_LABEL, "class")).await?;
    let class = reservation(scene, window("class", in_seconds(0), HOUR), 2, "4");
    let class = book(scene, class.spec(json!({"releaseUnusedAfter": "5s"}))).await?;
    let job = scene.submit(scene.job("research").cpu("4")).await?;

    let owner = scene.in_phase(&owner, "Running").await?;
    let pods = scene.running(&job, 1).await?;
    let kept = scene.hub().get(&class).await?["status"]["placement"]["podSets"][0]["kept"].clone();
    assert_eq!(kept, json!({owner.node(): 1}));
    announced(scene, &class, "Released").await?;
    marked(scene.hub(), owner.node(), true, 0).await?;
    marked(scene.hub(), pods[0].node(), false, 0).await
}

fn maintenance(name: &str, node: &Object) -> Object {
    soon(name).spec(json!({"maintenance": {"nodes": [node.name()]}}))
}

async fn maintenance_empties_a_node_as_budgets_allow(scene: &Scene) -> Result<()> {
    let (hub, node) = (scene.hub(), scene.nodes(scene.hub(), 1, "8").await?.remove(0));
    scene.queue(8).await?;
    let job = scene.start(scene.job("research"), 1).await?;
    let daemons = scene.place(manifest::replicated("DaemonSet", "agent"));
    let budget = manifest::object("policy/v1", "PodDisruptionBudget", "guard")
        .spec(json!({"minAvailable": 1, "selector": {"matchLabels": {"guarded": "yes"}}}));
    let (daemons, budget) = (scene.submit(daemons).await?, scene.submit(budget).await?);
    let plain = scene.submit(scene.pod("plain")).await?;
    let guarded = scene.submit(scene.pod("guarded").label("guarded", "yes")).await?;
    try_join_all([&plain, &guarded].map(|pod| scene.in_phase(pod, "Running"))).await?;
    hub.until(&daemons, "runs", |daemons| daemons.count("/status/numberReady") == 1).await?;

    let repair = book(scene, maintenance("repair", &node)).await?;
    marked(hub, node.name(), true, 0).await?;
    hub.until_gone(&plain).await?;
    scene.requeued(&job, "Preempted").await?;
    let is_blocked = |it: &Object| it.has_condition("AtRisk", "EvictionBlocked") && it.says("/guarded`");
    hub.until(&repair, "names the pod that stays", is_blocked).await?;

    hub.delete(&budget).await?;
    hub.until_gone(&guarded).await?;
    hub.until(&repair, "is under way", |it| it.phase() == "Active" && !it.is("AtRisk")).await?;
    scene.running(&job, 0).await?;
    let left = hub.list(&Resource::PODS, &scene.namespace, "app=agent").await?;
    assert!(matches!(&left[..], [daemon] if daemon.node() == node.name() && !daemon.is_terminating()));

    hub.delete(&repair).await?;
    marked(hub, node.name(), false, 0).await?;
    scene.running(&job, 1).await.map(drop)
}

async fn maintenance_needs_the_right_to_patch_nodes(scene: &Scene) -> Result<()> {
    let nodes = scene.nodes(scene.hub(), 2, "4").await?;
    scene.queue(8).await?;
    let binding = manifest::object("rbac.authorization.k8s.io/v1", "RoleBinding", "editor").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }));
    scene.submit(binding).await?;
    let editor = scene.testbed.as_account(&scene.namespace, "default").await?;
    let own = reservation(scene, window("own", in_seconds(2 * HOUR), HOUR), 1, "1");
    let own = eventually("an editor may book", async || editor.create(own.clone()).await).await?;
    assert!(editor.patch_status(&own, json!({"phase": "Active"})).await.is_err());

    let refusal = editor.refusal(maintenance("mine", &nodes[0])).await?;
    assert!(refusal.contains("may not patch nodes"), "{refusal}");
    let repair = book(scene, maintenance("repair", &nodes[0])).await?;
    assert!(editor.patch(&repair, json!({"spec": {"maintenance": {"nodes": [nodes[1].name()]}}})).await.is_err());
    let labelled = editor.patch(&repair, json!({"metadata": {"annotations": {SEAL_ANNOTATION: "me"}}})).await?;
    assert_eq!(labelled["metadata"]["annotations"], repair["metadata"]["annotations"]);
    scene.hub().delete(&repair).await
}

async fn what_a_killed_leader_left_is_cleaned_up(scene: &Scene) -> Result<()> {
    let (hub, controller) = (scene.hub(), scene.testbed.run(FLAGS).await?);
    scene.nodes(hub, 3, "4").await?;
    scene.queue(12).await?;
    let whole = book(scene, reservation(scene, soon("whole"), 1, "4")).await?;
    let kept = book(scene, reservation(scene, soon("kept"), 1, "3")).await?;
    let part = book(scene, reservation(scene, soon("part"), 1, "2")).await?;
    let [whole_node, kept_node, part_node] = [&whole, &kept, &part].map(|it| nodes_of(it).remove(0));
    marked(hub, &whole_node, true, 0).await?;
    marked(hub, &kept_node, false, 1).await?;
    marked(hub, &part_node, false, 1).await?;

    controller.kill().await?;
    hub.delete(&whole).await?;
    hub.delete(&part).await?;
    let controller = scene.testbed.run(FLAGS).await?;
    marked(hub, &whole_node, false, 0).await?;
    marked(hub, &part_node, false, 0).await?;
    marked(hub, &kept_node, false, 1).await?;
    refused(scene, reservation(scene, soon("greedy"), 3, "3"), "NoRoom").await?;
    controller.stop().await
}

async fn a_member_is_cleaned_when_it_returns_and_before_it_leaves(scene: &Scene) -> Result<()> {
    let (member, controller) = (scene.member(1), scene.testbed.run(&[FLAGS, &["--member-timeout=5s"]].concat()).await?);
    scene.nodes(member, 2, "4").await?;
    scene.queue(8).await?;
    let whole = book(scene, reservation(scene, soon("whole"), 1, "4")).await?;
    let part = book(scene, reservation(scene, soon("part"), 2, "1")).await?;
    let [whole_node, part_node] = [&whole, &part].map(|it| nodes_of(it).remove(0));
    marked(member, &whole_node, true, 0).await?;
    marked(member, &part_node, false, 2).await?;

    scene.testbed.sandbox.cut(&member.name).await?;
    scene.hub().until(&whole, "is at risk", |it| it.has_condition("AtRisk", "ClusterUnreachable")).await?;
    scene.hub().delete(&part).await?;
    scene.testbed.sandbox.heal(&member.name).await?;
    marked(member, &part_node, false, 0).await?;
    scene.hub().until(&whole, "is safe", |it| !it.is("AtRisk")).await?;

    let others_only = json!({"matchLabels": {"team": "other"}});
    for (setting, value) in [("unschedulable", json!(true)), ("namespaceSelector", others_only)] {
        let settings = manifest::member_cluster(&member.name);
        scene.hub().patch(&settings, json!({"spec": {setting: value}})).await?;
        scene.hub().until(&whole, "is shut out", |it| it.has_condition("AtRisk", "ClusterClosed")).await?;
        scene.hub().patch(&settings, json!({"spec": {setting: null}})).await?;
        scene.hub().until(&whole, "is safe again", |it| !it.is("AtRisk")).await?;
    }

    scene.hub().roadstead(&["cluster", "remove", &member.name]).await?;
    let node = member.get(&manifest::object("v1", "Node", &whole_node)).await?;
    assert_eq!(node.items("/spec/taints").len(), 0);
    scene.hub().until(&whole, "is at risk", |it| it.is("AtRisk")).await?;
    controller.stop().await
}

/// The first leader is frozen amid a burst of bookings, some of which it has proposed and not yet confirmed.
async fn a_frozen_leader_confirms_nothing_that_its_successor_gave_away(scene: &Scene) -> Result<()> {
    const HOURS: i64 = 40;
    let mut first = scene.testbed.run(&["--webhooks=off", "--lease-duration=7s"]).await?;
    let node = scene.nodes(scene.hub(), 1, "4").await?.remove(0);
    scene.queue(100).await?;
    let unchecked = refused(scene, maintenance("unchecked", &node), "AuthorNotChecked").await?;
    assert!(unchecked.says("webhooks, which are off"));
    let second = scene.testbed.run(&["--webhooks=off"]).await?;

    let start = in_seconds(HOUR);
    let burst = async |name: &str| {
        let hourly = |hour| window(&format!("{name}-{hour}"), after(start, hour * HOUR), HOUR);
        try_join_all((0..HOURS).map(|hour| scene.submit(reservation(scene, hourly(hour), 1, "3")))).await
    };
    let turnstile = manifest::object("v1", "ConfigMap", "roadstead-reservations").in_namespace(NAMESPACE);
    let before = scene.hub().get(&turnstile).await?;
    let freeze = async {
        scene.hub().until(&turnstile, "is swapped", |it| it["data"] != before["data"]).await?;
        first.signal(Signal::SIGSTOP)
    };
    let (early, ()) = tokio::try_join!(burst("early"), freeze)?;
    let late = burst("late").await?;
    try_join_all(late.iter().map(|it| decided(scene, it))).await?;
    first.signal(Signal::SIGCONT)?;
    assert!(!first.ended().await?.success());

    for (early, late) in early.iter().zip(&late) {
        let (early, late) = (decided(scene, early).await?, decided(scene, late).await?);
        ensure!(early.is("Confirmed") != late.is("Confirmed"), "{} and {}", early.summary(), late.summary());
    }
    second.stop().await
}
