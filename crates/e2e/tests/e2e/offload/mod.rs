//! Ordinary pods run in other clusters, on simulated nodes: first through Targets alone, then in a fleet.

mod admiralty;
mod chaos;
mod fleet;
mod life;
mod takeover;
mod targets;

use anyhow::{Result, ensure};
use roadstead_e2e::{Cluster, Object, Scene, Testbed, eventually, manifest};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

const API_VERSION: &str = "multicluster.admiralty.io/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[tokio::test(flavor = "multi_thread")]
async fn on_simulated_nodes() -> Result<()> {
    let testbed = Testbed::start(2).await?;
    // These start controllers of their own.
    let mut outcomes =
        vec![testbed.play_in_turn([takeover::all(), chaos::all()].into_iter().flatten().collect()).await];
    let _controller = testbed.run(&["--target-failover-after=3s"]).await?;
    // The hub's pods have another priority, which this cluster would refuse.
    let class = json!({"value": 1000, "globalDefault": true, "preemptionPolicy": "Never"});
    testbed.members[1].create(manifest::object("scheduling.k8s.io/v1", "PriorityClass", "usual").with(class)).await?;

    outcomes.push(testbed.play([targets::side_by_side(), admiralty::all()].into_iter().flatten().collect()).await);
    outcomes.push(testbed.play_in_turn(targets::in_turn()).await);
    testbed.join_all().await?;
    outcomes.push(testbed.play([life::all(), fleet::side_by_side()].into_iter().flatten().collect()).await);
    outcomes.push(testbed.play_in_turn(fleet::in_turn()).await);
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// A key or a finalizer of Admiralty's.
fn key(name: &str) -> String {
    format!("multicluster.admiralty.io/{name}")
}

fn annotated(manifest: Object, key: &str, value: &str) -> Object {
    manifest.pod_template(json!({"metadata": {"annotations": {key: value}}}))
}

fn elected(manifest: Object) -> Object {
    annotated(manifest, &key("elect"), "")
}

fn namespace(scene: &Scene) -> Object {
    manifest::object("v1", "Namespace", &scene.namespace)
}

fn node(name: &str) -> Object {
    manifest::object("v1", "Node", name)
}

async fn enable(scene: &Scene) -> Result<()> {
    scene.hub().apply([namespace(scene).label("multicluster-scheduler", "enabled")]).await?;
    until_proxies_are_made(scene).await
}

async fn until_proxies_are_made(scene: &Scene) -> Result<()> {
    until_elected(scene.hub(), &elected(scene.pod("probe"))).await
}

/// Waits until `pod` would be created as a proxy. The API server chooses webhooks by its own caches.
pub async fn until_elected(hub: &Cluster, pod: &Object) -> Result<()> {
    eventually("the webhook is called", async || {
        let pod = hub.dry_run(pod).await?;
        ensure!(pod.text("/spec/schedulerName") == "admiralty-proxy", "it is not");
        Ok(())
    })
    .await
}

/// Waits until the target that `selector` finds runs a pod on the scene's nodes, and so can take more. The pod, which
/// needs no room, is then deleted.
async fn until_taken(scene: &Scene, name: &str, selector: &str, virtual_node: &str) -> Result<()> {
    let probe = annotated(elected(scene.pod(name).cpu("0")), "roadstead.dev/cluster-selector", selector);
    let probe = scene.in_phase(&scene.submit(probe).await?, "Running").await?;
    ensure!(probe.node() == virtual_node, "{probe} is on {}", probe.node());
    scene.hub().delete(&probe).await
}

/// Waits until the hub has exactly so many running proxies with these labels, and returns them.
async fn running(scene: &Scene, labels: &str, count: usize) -> Result<Vec<Object>> {
    eventually(&format!("{count} pods with `{labels}` run"), async || {
        let pods = scene.hub().list(&Resource::PODS, &scene.namespace, labels).await?;
        let (running, others): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|it| it.is("Ready") && !it.is_terminating());
        let other = others.first().map(|it| it["status"].to_string()).unwrap_or_default();
        ensure!(running.len() == count, "{} do, and {} do not: {other}", running.len(), others.len());
        Ok(running)
    })
    .await
}

/// How many of `proxies` each virtual node has.
fn by_node(proxies: &[Object]) -> Value {
    let mut counts = json!({});
    proxies.iter().for_each(|proxy| counts[proxy.node()] = json!(counts[proxy.node()].as_u64().unwrap_or(0) + 1));
    counts
}

/// The pods in a cluster that stand for a proxy.
async fn delegates(cluster: &Cluster, proxy: &Object) -> Result<Vec<Object>> {
    cluster.list(&Resource::PODS, proxy.namespace(), &format!("{}={}", key("parent-uid"), proxy.uid())).await
}

/// Waits until a proxy says that it has no place, in these words.
async fn waits(scene: &Scene, proxy: &Object, words: &str) -> Result<Object> {
    let says_so =
        |it: &Object| it.has_condition("PodScheduled", "Unschedulable") && it.says(words) && it.node().is_empty();
    scene.hub().until(proxy, &format!("waits with `{words}`"), says_so).await
}

async fn until_all_empty(scene: &Scene) -> Result<()> {
    for cluster in scene.testbed.clusters() {
        eventually(&format!("{} has no pods", cluster.name), async || {
            let pods = cluster.list(&Resource::PODS, &scene.namespace, "").await?;
            ensure!(pods.is_empty(), "it has {}, such as {}", pods.len(), pods[0]["metadata"]);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// A kubeconfig for an account of `member` that has `rules` in the scene's namespace.
async fn kubeconfig(scene: &Scene, member: &Cluster, rules: Value) -> Result<Object> {
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "source"},
        "subjects": [{"kind": "ServiceAccount", "name": "source"}],
    });
    let objects = [
        manifest::object("v1", "ServiceAccount", "source"),
        manifest::object(RBAC, "Role", "source").with(json!({"rules": rules})),
        manifest::object(RBAC, "RoleBinding", "source").with(binding),
    ];
    member.apply(objects.map(|object| object.in_namespace(&scene.namespace))).await?;
    let path = format!("/api/v1/namespaces/{}/serviceaccounts/source/token", scene.namespace);
    let request: Value = member.connection.post_json(&path, json!({"spec": {}})).await?;

    let administrator = std::fs::read_to_string(scene.testbed.sandbox.cluster_kubeconfig(&member.name)?)?;
    let user = json!({"users": [{"name": "source", "user": {"token": request["status"]["token"]}}]});
    Ok(Object::from_yaml(&administrator)?
        .remove(0)
        .with(user)
        .with_at("/contexts/0/context", json!({"user": "source"})))
}

fn everything() -> Value {
    json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
}

fn secret(scene: &Scene, name: &str, kubeconfig: &str) -> Object {
    manifest::object("v1", "Secret", name)
        .in_namespace(&scene.namespace)
        .with(json!({"stringData": {"config": kubeconfig}}))
}

/// A Target that reads the Secret of its own name.
fn target(name: &str) -> Object {
    manifest::object(API_VERSION, "Target", name).spec(json!({"kubeconfigSecret": {"name": name}}))
}

/// Creates a Target, and returns it once it is ready.
async fn ready(scene: &Scene, target: Object) -> Result<Object> {
    scene.hub().until(&scene.submit(target).await?, "is ready", |target| target.is("Ready")).await
}

/// Makes `member` a Target whose credentials have `rules` in the scene's namespace.
async fn add_target(scene: &Scene, name: &str, member: &Cluster, rules: Value) -> Result<Object> {
    scene.submit(secret(scene, name, &kubeconfig(scene, member, rules).await?.0.to_string())).await?;
    // The protocol follows from several questions about rights, which must not come on both sides of the grant.
    let action = json!({"verb": "list", "resource": "pods", "namespace": scene.namespace});
    let user = format!("system:serviceaccount:{}:source", scene.namespace);
    let question = json!({"spec": {"user": user, "resourceAttributes": action}});
    eventually("the Role is in force", async || {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let review: Value = member.connection.post_json(path, &question).await?;
        ensure!(review["status"]["allowed"] == true, "{review}");
        Ok(())
    })
    .await?;
    ready(scene, target(name)).await
}

fn node_of(target: &Object) -> &str {
    target.text("/status/node")
}
