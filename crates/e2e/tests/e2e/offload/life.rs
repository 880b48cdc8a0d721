//! One proxy from its creation to its end, in a fleet.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use roadstead_runtime::ObjectKey;
use serde_json::json;

use super::*;
use crate::reservations::announced;

pub fn all() -> Vec<Scenario> {
    scenarios![
        status_annotations_and_events_come_back,
        a_deleted_proxy_stays_until_its_delegate_has_stopped,
        a_refusal_shows_on_the_proxy_until_it_is_mended,
        a_gated_pod_waits_and_bad_constraints_are_refused,
        a_pod_that_squats_on_a_virtual_node_can_be_deleted,
        an_orphan_is_swept_by_uid_and_other_sources_pods_are_not,
        a_proxy_written_by_hand_gets_no_member_where_offloading_is_not_enabled,
        the_hook_of_admiraltys_older_chart_is_answered,
    ]
}

/// Starts a pod in the second member, and returns it and its delegate.
async fn start(scene: &Scene, pod: Object) -> Result<(Object, Object)> {
    enable(scene).await?;
    scene.nodes(scene.member(2), 1, "4").await?;
    let proxy = scene.in_phase(&scene.submit(elected(pod)).await?, "Running").await?;
    let delegate = delegates(scene.member(2), &proxy).await?.remove(0);
    Ok((proxy, delegate))
}

async fn status_annotations_and_events_come_back(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(2));
    let gated = scene
        .pod("lone")
        .annotate("owner", "first")
        .pod_spec(json!({"readinessGates": [{"conditionType": "a.io/lb"}]}));
    let (proxy, delegate) = start(scene, gated).await?;
    ensure!(proxy["status"]["podIP"] == delegate["status"]["podIP"] && !proxy.is("Ready"), "{}", proxy.summary());
    let mut conditions = proxy.items("/status/conditions").to_vec();
    conditions.push(json!({"type": "a.io/lb", "status": "True"}));
    hub.patch_status(&proxy, json!({"conditions": conditions})).await?;
    hub.until(&proxy, "is ready", |it| it.is("Ready")).await?;

    hub.patch(&proxy, json!({"metadata": {"annotations": {"owner": "second"}}})).await?;
    member.patch(&delegate, json!({"metadata": {"annotations": {"result": "42"}}})).await?;
    let annotated =
        hub.until(&proxy, "has the annotation", |it| it["metadata"]["annotations"]["result"] == "42").await?;
    ensure!(annotated["metadata"]["annotations"]["owner"] == "second", "an edit of the proxy was undone");

    let about = json!({"kind": "Pod", "namespace": scene.namespace, "name": delegate.name(), "uid": delegate.uid()});
    let event = json!({"involvedObject": about, "type": "Warning", "reason": "BackOff", "message": "cannot pull"});
    member.create(manifest::object("v1", "Event", "pull").in_namespace(&scene.namespace).with(event)).await?;
    announced(scene, &proxy, "BackOff").await?;
    announced(scene, &proxy, "Scheduled").await?;

    member.patch_status(&delegate, json!({"phase": "Failed", "reason": "Evicted"})).await?;
    ensure!(scene.in_phase(&proxy, "Failed").await?.text("/status/reason") == "Evicted");
    Ok(())
}

async fn a_deleted_proxy_stays_until_its_delegate_has_stopped(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(2));
    let (proxy, delegate) = start(scene, scene.pod("slow").slow_to_stop()).await?;
    // With a grace period, which only a kubelet would end.
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(hub.client(), &scene.namespace);
    pods.delete(proxy.name(), &kube::api::DeleteParams::default().grace_period(3600)).await?;
    let stopping = member.until(&delegate, "is stopping", Object::is_terminating).await?;
    ensure!(stopping.count("/metadata/deletionGracePeriodSeconds") == 3600, "it lost its own grace period");
    ensure!(!hub.get(&proxy).await?.items("/metadata/finalizers").is_empty(), "the proxy was let go first");
    member.connection.delete_now(&Resource::PODS, &ObjectKey::new(&scene.namespace, delegate.name()), None).await?;
    until_all_empty(scene).await
}

async fn a_refusal_shows_on_the_proxy_until_it_is_mended(scene: &Scene) -> Result<()> {
    let (first, second) = (scene.member(1), scene.member(2));
    enable(scene).await?;
    scene.nodes(first, 1, "4").await?;
    scene.nodes(second, 1, "4").await?;
    first.delete(&namespace(scene)).await?;
    let policy = |level| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    second.patch(&namespace(scene), policy("restricted")).await?;
    let quota = manifest::object("v1", "ResourceQuota", "none").spec(json!({"hard": {"pods": "0"}}));
    let quota = second.create(quota.in_namespace(&scene.namespace)).await?;

    let proxy = scene.submit(elected(scene.pod("lone"))).await?;
    waits(scene, &proxy, "`roadstead-member-1`: this namespace does not exist there").await?;
    waits(scene, &proxy, "`roadstead-member-2`: in ResourceQuota `none`").await?;
    second.delete(&quota).await?;
    waits(scene, &proxy, "violates PodSecurity").await?;
    announced(scene, &proxy, "Refused").await?;
    second.patch(&namespace(scene), policy("privileged")).await?;
    ensure!(scene.in_phase(&proxy, "Running").await?.node() == "roadstead-member-2");
    Ok(())
}

async fn a_gated_pod_waits_and_bad_constraints_are_refused(scene: &Scene) -> Result<()> {
    enable(scene).await?;
    let gated =
        scene.submit(elected(scene.pod("gated")).pod_spec(json!({"schedulingGates": [{"name": "a.io/go"}]}))).await?;
    start(scene, scene.pod("later")).await?;
    ensure!(delegates(scene.member(2), &gated).await?.is_empty(), "a gated pod has a delegate");
    scene.hub().patch(&gated, json!({"spec": {"schedulingGates": null}})).await?;
    scene.in_phase(&gated, "Running").await?;

    let typo = annotated(elected(scene.pod("typo")), &key("proxy-pod-scheduling-constraints"), "nodeSelecter: {a: b}");
    let refusal = scene.hub().refusal(typo).await?;
    ensure!(refusal.contains("`nodeSelecter` is not a field"), "{refusal}");
    ensure!(scene.submit(scene.pod("plain")).await?.text("/spec/schedulerName") == "default-scheduler");
    Ok(())
}

async fn a_pod_that_squats_on_a_virtual_node_can_be_deleted(scene: &Scene) -> Result<()> {
    let (proxy, _) = start(scene, scene.pod("lone")).await?;
    // The sandbox would end a pod that it plays, so this one is slow to stop.
    let squatter =
        scene.submit(scene.pod("squatter").slow_to_stop().pod_spec(json!({"nodeName": proxy.node()}))).await?;
    scene.hub().delete(&squatter).await?;
    scene.hub().until_gone(&squatter).await
}

async fn an_orphan_is_swept_by_uid_and_other_sources_pods_are_not(scene: &Scene) -> Result<()> {
    let ((proxy, delegate), member) = (start(scene, scene.pod("db-0")).await?, scene.member(2));
    // As if an earlier pod of that name had left them.
    let plant = async |name: &str, source: &str| {
        let marked = scene.pod(name).label(&key("parent-uid"), "earlier").label(&key("parent-cluster-name"), source);
        member.create(marked.annotate(&key("parent-name"), proxy.name())).await
    };
    let others = [plant("unnamed", "").await?, plant("foreign", "elsewhere").await?];
    let ours = delegate["metadata"]["labels"][key("parent-cluster-name")].as_str().unwrap_or_default();
    member.until_gone(&plant("orphan", ours).await?).await?;
    for kept in others.iter().chain([&delegate]) {
        ensure!(!member.get(kept).await?.is_terminating(), "{kept} is being deleted");
    }
    futures::future::try_join_all(others.iter().map(|pod| member.delete(pod))).await.map(drop)
}

async fn a_proxy_written_by_hand_gets_no_member_where_offloading_is_not_enabled(scene: &Scene) -> Result<()> {
    let other = manifest::object("v1", "Namespace", &scene.name("other"));
    scene.hub().create(other.label("multicluster-scheduler", "enabled")).await?;
    scene.hub().until(&node("roadstead-member-1"), "is ready", |node| node.is("Ready")).await?;
    let spec = json!({"schedulerName": "admiralty-proxy", "tolerations": [{"operator": "Exists"}]});
    let proxy = scene.submit(manifest::pod("by-hand").spec(spec)).await?;
    waits(scene, &proxy, "No target serves").await?;
    scene.hub().delete(&proxy).await
}

/// It calls another path, and asks in another version.
async fn the_hook_of_admiraltys_older_chart_is_answered(scene: &Scene) -> Result<()> {
    let configuration =
        |name| manifest::object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", name);
    let ours = scene.hub().get(&configuration("roadstead")).await?;
    let hook = ours.items("/webhooks").iter().find(|hook| hook["name"] == "pods.offload.roadstead.dev");
    let hook = Object(hook.context("the hook is not registered")?.clone());
    let theirs = hook.clone().with(json!({
        "clientConfig": {"url": hook.text("/clientConfig/url").replace("/mutate--v1-pod", "/mutate-v1-pod")},
        "admissionReviewVersions": ["v1beta1"],
        "namespaceSelector": {"matchLabels": {"multicluster-scheduler": null, "kubernetes.io/metadata.name": scene.namespace}},
    }));
    ensure!(theirs.text("/clientConfig/url").ends_with("/mutate-v1-pod"));
    scene.hub().create(configuration(&scene.namespace).with(json!({"webhooks": [theirs]}))).await?;
    until_proxies_are_made(scene).await
}
