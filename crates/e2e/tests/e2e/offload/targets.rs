//! Targets that are no members: their conditions and nodes, trial placement, and the source's side of chaperons.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Object, Scenario, Scene, eventually, manifest, scenarios};
use serde_json::json;

use super::*;

pub fn side_by_side() -> Vec<Scenario> {
    scenarios![
        a_target_says_what_is_wrong_and_is_mended_live,
        a_tenants_kubeconfig_runs_no_program_and_reads_no_file,
        a_virtual_node_is_kept_with_its_lease_and_others_labels,
        a_full_target_is_left_for_another_and_the_last_keeps_a_pending_pod,
        a_target_with_pods_cannot_be_turned_to_another_cluster,
        a_chaperon_is_allowed_once_reserved_and_bound_once_scheduled,
    ]
}

/// These would offer a target to the other scenarios' pods.
pub fn in_turn() -> Vec<Scenario> {
    scenarios![a_cluster_target_serves_any_namespace_but_a_target_only_its_own]
}

async fn has_reason(scene: &Scene, target: &Object, reason: &str) -> Result<Object> {
    scene.hub().until(target, &format!("is {reason}"), |it| it.has_condition("Ready", reason)).await
}

async fn a_target_says_what_is_wrong_and_is_mended_live(scene: &Scene) -> Result<()> {
    let (hub, target) = (scene.hub(), scene.submit(target("east").spec(json!({"self": true}))).await?);
    ensure!(has_reason(scene, &target, "InvalidSpec").await?.says("exactly one"));
    hub.patch(&target, json!({"spec": {"self": null}})).await?;
    has_reason(scene, &target, "SecretMissing").await?;

    let powerless = kubeconfig(scene, scene.member(1), json!([])).await?;
    let stranger = powerless.clone().with(json!({"users": [{"name": "source", "user": {"token": "hunter2"}}]}));
    for (text, reason) in [
        ("{".to_owned(), "BadKubeconfig"),
        (stranger.0.to_string(), "Unauthorized"),
        (powerless.0.to_string(), "Forbidden"),
    ] {
        hub.apply([secret(scene, "east", &text)]).await?;
        let unready = has_reason(scene, &target, reason).await?;
        ensure!(hub.find(&node(node_of(&unready))).await?.is_none(), "a target that never worked has a node");
    }
    kubeconfig(scene, scene.member(1), everything()).await?;
    let mended = has_reason(scene, &target, "Connected").await?;
    hub.until(&node(node_of(&mended)), "is ready", |node| node.is("Ready")).await?;
    ensure!(!scene.testbed.log().contains("hunter2"), "a token is in the log");
    Ok(())
}

async fn a_tenants_kubeconfig_runs_no_program_and_reads_no_file(scene: &Scene) -> Result<()> {
    let good = kubeconfig(scene, scene.member(1), everything()).await?;
    let token = scene.testbed.write("tenant-token", good.text("/users/0/user/token"))?;
    let trace = format!("{token}.ran");
    let program = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    for (name, field, value) in [("program", "exec", program), ("file", "tokenFile", json!(token))] {
        let kubeconfig = good.clone().with(json!({"users": [{"name": "source", "user": {field: value}}]}));
        scene.submit(secret(scene, name, &kubeconfig.0.to_string())).await?;
        let refused = has_reason(scene, &scene.submit(target(name)).await?, "BadKubeconfig").await?;
        ensure!(refused.says(&format!("`{field}`")), "{}", refused.summary());
    }
    ensure!(!std::path::Path::new(&trace).exists(), "the program ran");
    Ok(())
}

async fn a_virtual_node_is_kept_with_its_lease_and_others_labels(scene: &Scene) -> Result<()> {
    let (hub, label) = (scene.hub(), format!("example.com/{}", scene.namespace));
    let administrator = std::fs::read_to_string(scene.testbed.sandbox.cluster_kubeconfig("member-2")?)?;
    scene.submit(secret(scene, "west", &administrator)).await?;
    let target = ready(scene, target("west")).await?;
    let first = hub.get(&node(node_of(&target))).await?;
    let labels = &first["metadata"]["labels"];
    ensure!(labels[key("target-namespace")] == scene.namespace && labels["type"] == "virtual-kubelet", "{labels}");
    ensure!(first["spec"]["taints"][0]["key"] == "virtual-kubelet.io/provider", "{}", first["spec"]);

    let has_label = |node: &Object| node["metadata"]["labels"][&label] == "yes";
    hub.patch(&first, json!({"metadata": {"labels": {"set-by": "hand"}}})).await?;
    let room = json!({"example.com/widget": "3"});
    let real = json!({"metadata": {"labels": {&label: "yes"}}, "status": {"capacity": room, "allocatable": room}});
    scene.node_with(scene.member(2), "1", real).await?;
    hub.until(&first, "sums up", |it| has_label(it) && it["status"]["allocatable"]["example.com/widget"] == "3")
        .await?;
    hub.patch(&target, json!({"spec": {"excludedLabelsRegexp": "^example.com/"}})).await?;
    let without = hub.until(&first, "has lost the label", |node| !has_label(node)).await?;
    ensure!(without["metadata"]["labels"]["set-by"] == "hand", "an administrator's label is gone");

    hub.delete(&first).await?;
    let second = hub.until(&first, "is back", |node| node.uid() != first.uid() && node.is("Ready")).await?;
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", first.name()).in_namespace("kube-node-lease");
    let held =
        hub.until(&lease, "is the new node's", |it| it.text("/metadata/ownerReferences/0/uid") == second.uid()).await?;
    ensure!(held.count("/spec/leaseDurationSeconds") == 40);
    hub.until(&lease, "is renewed", |it| it["spec"]["renewTime"] != held["spec"]["renewTime"]).await?;

    hub.delete(&target).await?;
    for object in [&target, &first, &lease] {
        hub.until_gone(object).await?;
    }
    Ok(())
}

async fn a_full_target_is_left_for_another_and_the_last_keeps_a_pending_pod(scene: &Scene) -> Result<()> {
    enable(scene).await?;
    scene.nodes(scene.member(1), 1, "1").await?;
    scene.nodes(scene.member(2), 1, "3").await?;
    let small = add_target(scene, "small", scene.member(1), everything()).await?;
    let large = add_target(scene, "large", scene.member(2), everything()).await?;
    let deployment = scene.submit(elected(scene.deployment("web").pods(4))).await?;
    let proxies = running(scene, "app=web", 4).await?;
    ensure!(by_node(&proxies) == json!({node_of(&small): 1, node_of(&large): 3}), "{}", by_node(&proxies));

    let late = scene.submit(elected(scene.pod("late"))).await?;
    waits(scene, &late, "Insufficient cpu").await?;
    eventually("one delegate is pending, for autoscalers to see", async || {
        let found = [delegates(scene.member(1), &late).await?, delegates(scene.member(2), &late).await?].concat();
        ensure!(found.len() == 1 && found[0].node().is_empty(), "there are {}", found.len());
        Ok(())
    })
    .await?;
    scene.hub().delete(&deployment).await?;
    scene.in_phase(&late, "Running").await?;
    scene.hub().delete(&late).await?;
    until_all_empty(scene).await
}

async fn a_cluster_target_serves_any_namespace_but_a_target_only_its_own(scene: &Scene) -> Result<()> {
    enable(scene).await?;
    scene.nodes(scene.member(1), 1, "4").await?;
    let pod = scene.submit(elected(scene.pod("lone"))).await?;
    waits(scene, &pod, "No target serves").await?;

    let name = scene.name("all");
    let administrator = std::fs::read_to_string(scene.testbed.sandbox.cluster_kubeconfig("member-1")?)?;
    scene.submit(secret(scene, "all", &administrator)).await?;
    let spec = json!({"kubeconfigSecret": {"namespace": scene.namespace, "name": "all", "context": "absent"}});
    let target = scene.hub().create(manifest::object(API_VERSION, "ClusterTarget", &name).spec(spec)).await?;
    let target = has_reason(scene, &target, "BadKubeconfig").await?;
    ensure!(target.says("no context `absent`"), "{}", target.summary());
    scene.hub().patch(&target, json!({"spec": {"kubeconfigSecret": {"context": null}}})).await?;

    let proxy = scene.in_phase(&pod, "Running").await?;
    ensure!(
        proxy.node() == node_of(&target) && proxy.items("/metadata/finalizers").len() == 1,
        "{}",
        proxy["metadata"]
    );
    scene.hub().delete(&target).await?;
    scene.hub().until_gone(&target).await?;
    until_all_empty(scene).await
}

async fn a_target_with_pods_cannot_be_turned_to_another_cluster(scene: &Scene) -> Result<()> {
    let lead_to = async |member| {
        let kubeconfig = std::fs::read_to_string(scene.testbed.sandbox.cluster_kubeconfig(member)?)?;
        scene.hub().apply([secret(scene, "east", &kubeconfig)]).await
    };
    enable(scene).await?;
    scene.nodes(scene.member(1), 1, "4").await?;
    lead_to("member-1").await?;
    let target = ready(scene, target("east")).await?;
    scene.in_phase(&scene.submit(elected(scene.pod("lone"))).await?, "Running").await?;
    lead_to("member-2").await?;
    has_reason(scene, &target, "ClusterChanged").await?;
    scene.hub().delete(&target).await?;
    until_all_empty(scene).await
}

/// The test plays Admiralty's controllers in the target.
async fn a_chaperon_is_allowed_once_reserved_and_bound_once_scheduled(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let definitions = Object::from_yaml(&hub.roadstead(&["crds", "--components=offload"]).await?)?;
    member.apply(definitions.into_iter().filter(|it| it.name().starts_with("podchaperons"))).await?;
    let rules = json!([
        {"apiGroups": ["multicluster.admiralty.io"], "resources": ["podchaperons"], "verbs": ["*"]},
        {"apiGroups": ["", "networking.k8s.io"], "resources": ["services", "secrets", "configmaps", "ingresses"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
    ]);
    let target = add_target(scene, "theirs", member, rules).await?;
    ensure!(target.says("PodChaperons"), "{}", target.summary());
    enable(scene).await?;

    let chaperons = member.resource(API_VERSION, "PodChaperon").await?;
    let chaperon_of = async |proxy: &Object| {
        let labels = format!("{}={}", key("parent-uid"), proxy.uid());
        eventually("there is a chaperon", async || {
            member.list(&chaperons, &scene.namespace, &labels).await?.pop().context("none is")
        })
        .await
    };
    let is_allowed = |chaperon: &Object| chaperon["metadata"]["annotations"][key("is-allowed")] == "true";
    let scheduled =
        |status| json!({"type": "PodScheduled", "status": status, "reason": "Unschedulable", "message": "no GPU"});
    for loses_its_pod in [false, true] {
        let proxy = scene.submit(elected(scene.pod("lone"))).await?;
        let chaperon = chaperon_of(&proxy).await?;
        ensure!(chaperon.text("/spec/schedulerName") == "admiralty-candidate", "{}", chaperon["spec"]);
        member.patch_status(&chaperon, json!({"conditions": [scheduled("False")]})).await?;
        waits(scene, &proxy, "no GPU").await?;
        ensure!(!is_allowed(&member.get(&chaperon).await?), "it is allowed before it is reserved");

        member.patch(&chaperon, json!({"metadata": {"annotations": {key("is-reserved"): "true"}}})).await?;
        member.until(&chaperon, "is allowed", is_allowed).await?;
        ensure!(hub.get(&proxy).await?.node().is_empty(), "the proxy is bound before its delegate");
        member
            .patch_status(
                &chaperon,
                json!({"phase": "Running", "podIP": "10.1.2.3", "conditions": [scheduled("True")]}),
            )
            .await?;
        let bound = scene.in_phase(&proxy, "Running").await?;
        ensure!((bound.node(), bound.text("/status/podIP")) == (node_of(&target), "10.1.2.3"), "{}", bound.summary());

        if loses_its_pod {
            let mark = json!({key("pod-missing-since"): "2025-01-01T00:00:00Z"});
            member.patch(&chaperon, json!({"metadata": {"annotations": mark}})).await?;
        } else {
            member.delete(&chaperon).await?;
        }
        hub.until_gone(&proxy).await?;
        member.until_gone(&chaperon).await?;
    }
    Ok(())
}
