//! A member with no agent, whose sources the hub serves. The scenarios speak as Admiralty's source does.

use anyhow::{Result, ensure};
use roadstead_e2e::{Object, Scene, eventually, manifest};
use serde_json::json;

use super::stage::{ADMIRALTY, admit, key, named};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn candidate(scene: &Scene, pod: Object) -> Object {
    let chaperon = named(scene, ADMIRALTY, "PodChaperon", pod.name()).label(&key("parent-uid"), "proxy");
    chaperon.spec(pod["spec"].clone()).spec(json!({"schedulerName": "admiralty-candidate"}))
}

fn is_reserved(chaperon: &Object) -> bool {
    chaperon["metadata"]["annotations"][key("is-reserved")] == "true"
}

pub async fn a_source_gets_its_rights_and_loses_them(scene: &Scene) -> Result<()> {
    let member = scene.member(2);
    let source = admit(scene, member).await?;
    let summary = source.get(&manifest::object(ADMIRALTY, "ClusterSummary", "singleton")).await?;
    assert_eq!([&summary["allocatable"]["cpu"], &summary["metadata"]["labels"]["kubernetes.io/os"]], ["32", "linux"]);
    ensure!(source.refusal(manifest::pod("direct").in_namespace(&scene.namespace)).await?.contains("forbidden"));

    let binding = named(scene, RBAC, "RoleBinding", "admiralty-source-c1");
    member.patch(&binding, json!({"subjects": [{"kind": "User", "name": "intruder"}]})).await?;
    member.until(&binding, "is repaired", |binding| binding["subjects"][0]["name"] == "c1").await?;

    let name = scene.name("wide");
    let spec = json!({"userName": "user", "serviceAccount": {"namespace": scene.namespace, "name": "wide"}});
    let wide = member.create(manifest::object(ADMIRALTY, "ClusterSource", &name).spec(spec)).await?;
    let wide_binding = manifest::object(RBAC, "ClusterRoleBinding", &format!("admiralty-cluster-source-{name}"));
    member.until(&wide_binding, "has both subjects", |binding| binding.items("/subjects").len() == 2).await?;
    member.get(&named(scene, "v1", "ServiceAccount", "wide")).await?;

    member.delete(&wide).await?;
    member.delete(&named(scene, ADMIRALTY, "Source", "c1")).await?;
    member.until_gone(&binding).await?;
    let bindings = member.resource(RBAC, "ClusterRoleBinding").await?;
    eventually("no ClusterRoleBinding is left", async || {
        let all = member.list(&bindings, "", "").await?;
        let left = Vec::from_iter(all.iter().map(Object::name).filter(|name| name.contains(&scene.namespace)));
        ensure!(left.is_empty(), "there are {left:?}");
        Ok(())
    })
    .await
}

pub async fn a_candidate_is_reserved_then_allowed(scene: &Scene) -> Result<()> {
    let member = scene.member(2);
    let source = admit(scene, member).await?;
    let offer = async |pod: Object| source.create(candidate(scene, pod)).await;
    let refused = async |chaperon: &Object, words: &str| {
        let is_refused = |it: &Object| it.has_condition("PodScheduled", "Unschedulable") && it.says(words);
        let found = source.until(chaperon, &format!("is refused with `{words}`"), is_refused).await?;
        ensure!(!is_reserved(&found) && found.phase().is_empty(), "it has {}", found.summary());
        anyhow::Ok(())
    };
    let stranger = offer(manifest::pod("stranger").pod_spec(json!({"serviceAccountName": "absent"}))).await?;
    refused(&stranger, "serviceaccount \"absent\" not found").await?;

    // The node has room for one of these.
    let first = offer(manifest::pod("first").cpu("20")).await?;
    source.until(&first, "is reserved", is_reserved).await?;
    let second = offer(manifest::pod("second").cpu("20")).await?;
    refused(&second, "cpu").await?;
    source.delete(&first).await?;
    source.until(&second, "is reserved", |it| is_reserved(it) && it.condition("PodScheduled").is_null()).await?;
    let pod = named(scene, "v1", "Pod", "second");
    ensure!(member.find(&pod).await?.is_none(), "a candidate has a pod before it is allowed");

    source.patch(&second, json!({"metadata": {"annotations": {key("is-allowed"): "true"}}})).await?;
    source.until(&second, "runs", |chaperon| chaperon.is("PodScheduled") && chaperon.phase() == "Running").await?;
    member.patch(&pod, json!({"metadata": {"annotations": {"from": "the pod"}}})).await?;
    source.until(&second, "has the pod's annotation", |it| it["metadata"]["annotations"]["from"] == "the pod").await?;
    source.delete(&second).await?;
    member.until_gone(&pod).await
}

pub async fn admiralty_keeps_its_own_cluster(scene: &Scene) -> Result<()> {
    let member = scene.member(2);
    let lease = named(scene, "coordination.k8s.io/v1", "Lease", "admiralty-controller-manager");
    let spec = json!({"holderIdentity": "admiralty", "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    let lease = member.create(lease.spec(spec)).await?;
    eventually("the hub has seen the Lease", async || {
        ensure!(scene.testbed.log().contains("Admiralty runs there"));
        Ok(())
    })
    .await?;
    // The other member serves a candidate that came later, which shows that there was time to serve this one.
    let chaperon = member.create(candidate(scene, manifest::pod("left"))).await?;
    let served = scene.member(1).create(candidate(scene, manifest::pod("served"))).await?;
    scene.member(1).until(&served, "is reserved", is_reserved).await?;
    ensure!(!is_reserved(&member.get(&chaperon).await?), "Admiralty's candidate was served");
    member.delete(&lease).await?;
    member.until(&chaperon, "is reserved", is_reserved).await.map(drop)
}
